//! An executor's side: doing one task, with the code that does the same work locally.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{LargeBinaryArray, RecordBatch, UInt64Array};
use arrow::datatypes::SchemaRef;
use tfarrow_bridge::Declarations;

use super::job::{Duty, Job, Part, Task, counts_schema, observations_schema};
use super::reports::{Receipt, Report, Stretch};
use super::{WIRE_FORMAT, decode, encode, other_version};
use crate::filter::{FilterLanguage, RowFilter};
use crate::records::Records;
use crate::scan::{ByDefault, Plan, Request, Scan};
use crate::sink::{Delegation, Encoding};
use crate::source::{Observed, Opening, Sampler, Step};
use crate::store::Pass;
use crate::table::Table;
use crate::{Monitor, Result, Selection};

/// Makes filters of what a client has sent.
pub trait TaskFilters: FilterLanguage {
    /// `None` if it cannot be read, which only costs work.
    fn hint(&self, sent: &[u8], schema: &SchemaRef) -> Option<Arc<dyn RowFilter>>;
}

/// What the plan around a task wants of it.
#[derive(Debug, Clone)]
pub struct Call {
    /// Positions in the schema of its [`Work`](super::Work).
    pub columns: Vec<usize>,
    /// No more rows are needed.
    pub limit: Option<u64>,
    /// The most rows in a batch.
    pub batch_size: Option<usize>,
    /// Whether the task for the first range of a file reads all of it, and the others nothing.
    pub whole_files: bool,
}

/// What a task gives.
#[derive(Debug)]
pub enum Product {
    /// For the plan.
    Rows(RecordBatch),
    /// For [`settle`](super::settle), even if the plan wants no more rows after it.
    Report(String),
}

/// Hands the task's products to `deliver`. `monitor` cancels it.
pub fn perform(
    job: &[u8],
    task: &[u8],
    call: &Call,
    filters: &dyn TaskFilters,
    monitor: &Monitor,
    deliver: &mut dyn FnMut(Product),
) -> Result<()> {
    if decode::<String>(job)? != WIRE_FORMAT {
        return Err(other_version());
    }
    let (Job { number, options, duty, .. }, mut task): (Job, Task) = (decode(job)?, decode(task)?);
    let (parts, mut performer) =
        (std::mem::take(&mut task.parts), Performer { job: number, call, monitor, deliver });
    match duty {
        Duty::Observe(declared) => {
            let files: Vec<_> = task.files.into_iter().map(Arc::new).collect();
            let opening = Opening {
                options: &options,
                monitor,
                threads: 1,
                can_restart: false,
                observer: None,
                glance: None,
            };
            let sampler =
                Sampler { files: &files, declared: &Declarations::from_steps(&declared)?, opening: &opening };
            let column =
                Arc::new(LargeBinaryArray::from_iter_values([encode(&Observed::from(sampler.all()?))?]));
            performer.give(RecordBatch::try_new(observations_schema(), vec![column])?)?;
        }
        Duty::Count(table) => {
            let table = table.make(task, &options, monitor)?;
            let files: Vec<_> = parts.iter().map(|part| part.file).collect();
            let scan = Scan::new(&table, Request { prefetch: table.prefetch(&files), ..Request::default() })?;
            let counts = files.iter().map(|&file| scan.count(file, 1)).collect::<Result<Vec<_>>>()?;
            let column = Arc::new(UInt64Array::from(counts));
            performer.give(RecordBatch::try_new(counts_schema(), vec![column])?)?;
        }
        Duty::Scan { table, wants_new_features, hints } => {
            let table = table.make(task, &options, monitor)?;
            let request = Request {
                columns: call.columns.clone(),
                wants_new_features,
                hints: hints.iter().filter_map(|hint| filters.hint(hint, &table.schema)).collect(),
                limit: call.limit,
                batch_size: call.batch_size,
                prefetch: table.prefetch(&parts.iter().map(|part| part.file).collect::<Vec<_>>()),
                ..Request::default()
            };
            let scan = Scan::new(&table, request)?;
            parts.iter().try_for_each(|part| performer.read(&table, &scan, part))?;
        }
        Duty::Select { table, payloads, columns, exclude, set, dealing, filter, output } => {
            let table = table.make(task, &options, monitor)?;
            let by_default = if payloads { ByDefault::Payloads } else { ByDefault::Columns(&|_| true) };
            let selection =
                Selection { columns: Some(columns), exclude, set, filter, ..Selection::default() };
            let Plan { scan, .. } = Plan::new(&table, &selection, filters, by_default, dealing)?;
            parts.iter().try_for_each(|part| match &output {
                Some(output) => performer.write(&table, &scan, part, output),
                None => performer.read(&table, &scan, part),
            })?;
        }
    }
    performer.pass_on_notices()
}

struct Performer<'a> {
    job: u64,
    call: &'a Call,
    monitor: &'a Monitor,
    deliver: &'a mut dyn FnMut(Product),
}

impl Performer<'_> {
    fn report(&mut self, report: &Report) -> Result<()> {
        report.pack().map(|text| (self.deliver)(Product::Report(text)))
    }

    fn pass_on_notices(&mut self) -> Result<()> {
        self.monitor.take_log().map_or(Ok(()), |log| self.report(&Report::Log(log)))
    }

    fn give(&mut self, rows: RecordBatch) -> Result<()> {
        self.pass_on_notices()?;
        (self.deliver)(Product::Rows(rows));
        self.monitor.check_cancelled()
    }

    fn read(&mut self, table: &Table, scan: &Arc<Scan>, part: &Part) -> Result<()> {
        match &part.range {
            Some(range) if !self.call.whole_files => self.read_range(table, scan, part, range),
            Some(range) if range.start > 0 => Ok(()),
            _ => scan.batches(vec![part.file], 1).try_for_each(|rows| self.give(rows?)),
        }
    }

    fn read_range(&mut self, table: &Table, scan: &Arc<Scan>, part: &Part, range: &Range<u64>) -> Result<()> {
        let mut stretch =
            Stretch { job: self.job, file: part.number, range: range.clone(), first: 0, next: None };
        for step in scan.range(part.file, range.clone()) {
            match step {
                Ok(Step::Rows(decoded)) => {
                    self.give(decoded.rows)?;
                    continue;
                }
                Ok(Step::Start(offset)) => stretch.first = offset,
                Ok(Step::End(next)) => stretch.next = Some(next.offset),
                Err(error) if error.position().is_none() => return Err(error),
                // After a wrong guess the error means nothing, and the client will not confirm the stretch.
                Err(error) => {
                    let before = records_before(table, part.file, stretch.first)?;
                    return before.map_or(Ok(()), |before| Err(error.after_records(before)));
                }
            }
            self.report(&Report::Stretch(stretch.clone()))?;
        }
        Ok(())
    }

    fn write(&mut self, table: &Table, scan: &Arc<Scan>, part: &Part, output: &Delegation) -> Result<()> {
        let slot = part.slot.as_ref().ok_or_else(other_version)?;
        let (written, filled) = output.fill(slot, self.monitor, |staging| {
            let encoding = Encoding { schema: scan.schema(), threads: 1, first_row: 0 };
            let written =
                output.target.write_file(staging, &slot.name, scan.batches(vec![part.file], 1), encoding);
            written.map_err(|error| error.in_file(table.files[part.file].name()))
        })?;
        self.report(&Report::Receipt(part.number, Receipt { written, filled }))
    }
}

/// How many records come before the one at `offset`, if one starts there.
fn records_before(table: &Table, file: usize, offset: u64) -> Result<Option<u64>> {
    let mut records =
        Records::open(&table.files[file], Pass::Preview, &table.options, &table.monitor)?.until(offset);
    let count = records.for_each(|_| Ok(()))?;
    Ok((records.position().offset == offset).then_some(count))
}
