//! An executor's side: doing one task, with the code that does the same work locally.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{LargeBinaryArray, RecordBatch, UInt64Array};
use arrow::datatypes::SchemaRef;
use tfarrow_bridge::Declarations;

use super::job::{Consumer, Duty, FileWork, Job, Task, counts_schema, observations_schema};
use super::reports::{Receipt, Report, Stretch};
use super::{WIRE_FORMAT, decode, encode, other_version};
use crate::exec::{PerFile, Scan, apply_by_file};
use crate::plan::{Language, Pipeline};
use crate::sink::Delegation;
use crate::source::{FirstRows, Observed, Opening, ReadEvent, Records, RowFilter, Sampler, Table};
use crate::store::Pass;
use crate::{Monitor, Result};

/// Compiles what a client has sent.
pub trait TaskLanguage {
    /// For the steps of its plan.
    fn language(&self) -> Arc<dyn Language>;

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
    sql: &dyn TaskLanguage,
    monitor: &Monitor,
    deliver: &mut dyn FnMut(Product),
) -> Result<()> {
    if decode::<String>(job)? != WIRE_FORMAT {
        return Err(other_version());
    }
    let Job { number, options, duty, .. } = decode(job)?;
    let mut task: Task = decode(task)?;
    let parts = std::mem::take(&mut task.parts);
    let files: Vec<_> = parts.iter().map(|part| part.file).collect();
    let mut performer = Performer { job: number, call, monitor, deliver };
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
            let observed = Observed::from(sampler.with_cache(|others| others.all())?.sample);
            let column = Arc::new(LargeBinaryArray::from_iter_values([encode(&observed)?]));
            performer.give(RecordBatch::try_new(observations_schema(), vec![column])?)?;
        }
        Duty::Count(plan) => {
            let plan = plan.bind(task, &options, sql.language(), monitor)?;
            let column = Arc::new(UInt64Array::from(Scan::count_rows(plan.table(), &files)?));
            performer.give(RecordBatch::try_new(counts_schema(), vec![column])?)?;
        }
        Duty::Run { plan, mut demand, consumer } => {
            let first_rows = FirstRows::Sent(std::mem::take(&mut task.first_rows));
            let plan = plan.bind(task, &options, sql.language(), monitor)?;
            if let Consumer::Query { hints } = &consumer {
                demand.columns.clone_from(&call.columns);
                demand.hints = hints.iter().filter_map(|hint| sql.hint(hint, plan.schema())).collect();
                demand.limit = call.limit;
                demand.batch_size = call.batch_size;
            }
            let mut pipeline = Pipeline::new(&plan, *demand)?.of_files(files).without_numbering();
            pipeline.request.first_rows = Arc::new(first_rows);
            let rows = PerFile::new(pipeline, 1)?;
            for part in &parts {
                match &consumer {
                    Consumer::Files(output) => performer.write(&rows, part, output)?,
                    Consumer::Client | Consumer::Query { .. } => performer.read(&rows, part)?,
                }
            }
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

    fn read(&mut self, rows: &PerFile, part: &FileWork) -> Result<()> {
        match &part.range {
            Some(range) if !self.call.whole_files => self.read_range(rows, part, range),
            Some(range) if range.start > 0 => Ok(()),
            _ => rows.batches(part.file, 1).try_for_each(|batch| self.give(batch?)),
        }
    }

    fn read_range(&mut self, rows: &PerFile, part: &FileWork, range: &Range<u64>) -> Result<()> {
        let mut stretch =
            Stretch { job: self.job, file: part.number, range: range.clone(), first: 0, next: None };
        let pipeline = rows.pipeline();
        for event in Arc::clone(rows.scan()).range(part.file, range.clone()) {
            match event {
                Ok(ReadEvent::Rows(decoded)) => {
                    let scanned = Box::new([Ok(decoded.rows)].into_iter());
                    for batch in apply_by_file(&pipeline.stages, scanned, self.monitor) {
                        self.give(batch?)?;
                    }
                    continue;
                }
                Ok(ReadEvent::Start(offset)) => stretch.first = offset,
                Ok(ReadEvent::End(next)) => stretch.next = Some(next.offset),
                Err(error) if error.position().is_none() => return Err(error),
                // After a wrong guess the error means nothing, and the client will not confirm the stretch.
                Err(error) => {
                    let before = records_before(&pipeline.table, part.file, stretch.first)?;
                    return before.map_or(Ok(()), |before| Err(error.after_records(before)));
                }
            }
            self.report(&Report::Stretch(stretch.clone()))?;
        }
        Ok(())
    }

    fn write(&mut self, rows: &PerFile, part: &FileWork, output: &Delegation) -> Result<()> {
        let slot = part.slot.as_ref().ok_or_else(other_version)?;
        let write = |staging: &_| output.writer.write_input(rows, part.file, staging, &slot.name, 1);
        let (written, filled) = output.fill(slot, self.monitor, write)?;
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
