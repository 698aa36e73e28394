//! An executor's side: doing one task, with the code that does the same work locally.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{LargeBinaryArray, RecordBatch};
use datafusion::logical_expr::Expr;
use datafusion_proto::bytes::Serializeable;
use tfarrow_bridge::Declarations;

use super::jobs::{Choice, Duty, Job, Part, Task, VERSION, observations_schema};
use super::reports::{Receipt, Report, Stretch};
use super::{decode, encode, other_version};
use crate::files::Pass;
use crate::output::SentTarget;
use crate::sample::SentSample;
use crate::scan::{Event, Request};
use crate::selection::{ByDefault, Plan};
use crate::table::Table;
use crate::{Error, Monitor, Result, Selection, Session, events};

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
    (job, task): (&[u8], &[u8]),
    call: &Call,
    monitor: &Monitor,
    deliver: &mut dyn FnMut(Product),
) -> Result<()> {
    if decode::<String>(job)? != VERSION {
        return Err(other_version());
    }
    let (Job { number, options, duty, .. }, Task { mut files, parts }) = (decode(job)?, decode(task)?);
    let session = Session::for_task(options.arrive()?, monitor);
    let options = &session.options.read;
    let mut performer = Performer { job: number, call, monitor, deliver };
    match duty {
        Duty::Observe(declared) => {
            let (files, declared) = (files.take_files(options)?, Declarations::from_steps(&declared)?);
            let found = encode(&SentSample::from(session.opener.sampler(&files, options, &declared).all()?))?;
            let column = Arc::new(LargeBinaryArray::from_iter_values([found]));
            performer.give(RecordBatch::try_new(observations_schema(), vec![column])?)?;
        }
        Duty::Scan { table, wants_new_features, tag_filters } => {
            let table = table.arrive(files, options, monitor)?;
            let mut request = Request { wants_new_features, ..Request::default() };
            (request.columns, request.limit, request.batch_size) =
                (call.columns.clone(), call.limit, call.batch_size);
            if !tag_filters.is_empty() {
                let state = session.engine()?.context.state();
                let filters =
                    tag_filters.iter().map(|filter| Expr::from_bytes_with_ctx(filter, &state.task_ctx()));
                request.tags = events::tag_filter(&state, &filters.flatten().collect::<Vec<_>>());
            }
            let plan = Plan::for_request(&session, &table, request)?;
            parts.iter().try_for_each(|part| performer.read(&plan, part))?;
        }
        Duty::Select { table, choice: Choice { columns, filter }, target } => {
            let table = table.arrive(files, options, monitor)?;
            let by_default =
                if columns.is_some() { ByDefault::Columns(&|_| true) } else { ByDefault::Payloads };
            let selection = Selection { columns, filter, ..Selection::default() };
            let plan = Plan::new(&session, &table, &selection, by_default)?;
            parts.iter().try_for_each(|part| match &target {
                Some(target) => performer.write(&plan, part, target),
                None => performer.read(&plan, part),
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

    fn read(&mut self, plan: &Plan<'_>, part: &Part) -> Result<()> {
        match &part.range {
            Some(range) if !self.call.whole_files => self.read_range(plan, part, range),
            Some(range) if range.start > 0 => Ok(()),
            _ => plan.batches(vec![part.file], 1, None).try_for_each(|rows| self.give(rows?)),
        }
    }

    fn read_range(&mut self, plan: &Plan<'_>, part: &Part, range: &Range<u64>) -> Result<()> {
        let mut stretch =
            Stretch { job: self.job, file: part.number, range: range.clone(), first: 0, next: None };
        for event in plan.range(part.file, range.clone()) {
            match event {
                Ok(Event::Batch(rows, _)) => {
                    self.give(rows)?;
                    continue;
                }
                Ok(Event::Start(offset)) => stretch.first = offset,
                Ok(Event::End(next)) => stretch.next = Some(next.offset),
                Err(error) if error.position().is_none() => return Err(error),
                // After a wrong guess the error means nothing, and the client will not confirm the stretch.
                Err(error) => {
                    let before = records_before(plan.table, part.file, stretch.first)?;
                    return before.map_or(Ok(()), |before| Err(error.after_records(before)));
                }
            }
            self.report(&Report::Stretch(stretch.clone()))?;
        }
        Ok(())
    }

    fn write(&mut self, plan: &Plan<'_>, part: &Part, target: &SentTarget) -> Result<()> {
        let slot = part.slot.as_ref().ok_or_else(other_version)?;
        let (written, filled) =
            target.fill(slot, (plan.table.options.anonymous, self.monitor), |target, staging| {
                let batches = plan.batches(vec![part.file], 1, None);
                let written = target.write_file((staging, &slot.name), &plan.schema, batches, (1, 0));
                written.map_err(|error| error.in_file(plan.table.files[part.file].name()))
            })?;
        self.report(&Report::Receipt(part.number, Receipt::new(written, filled)))
    }
}

/// How many records come before the one at `offset`, if one starts there.
fn records_before(table: &Table, file: usize, offset: u64) -> Result<Option<u64>> {
    let file = &table.files[file];
    let (mut records, _) = file.records(Pass::Preview, &table.options, &table.monitor)?;
    while records.position().offset < offset {
        if records.next_record().map_err(|error| Error::from(error).in_file(file.name()))?.is_none() {
            break;
        }
    }
    Ok(Some(records.position()).filter(|next| next.offset == offset).map(|next| next.record))
}
