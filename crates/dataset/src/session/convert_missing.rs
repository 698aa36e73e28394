//! Converts only the inputs that the folder's ledger lacks, and puts each one's files in place once they are finished.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use tfarrow_bridge::Written;

use super::adoption;
use super::convert::{Export, has_file_for_each_input};
use super::{Input, InputRows};
use crate::exec::PerFile;
use crate::find::Found;
use crate::plan::Step;
use crate::sink::{Job, Ledger, Staging, Survey, Target, Terms, grown_by_records, sum_up};
use crate::source::Table;
use crate::store::InputFile;
use crate::{Error, Infer, Output, Plan, ReadOptions, Result, Session, lock, parallel};

/// A cluster reports its files only when a job ends. So it gets them in rounds that grow: a kill loses one
/// round, and a large cluster is soon busy.
const FIRST_ROUND_FILES: usize = 16;
const MOST_ROUND_FILES: usize = 1024;
/// How much of a folder's copied records is read for their columns, if its ledger does not have those.
const MOST_EARLIER_BYTES: u64 = 1 << 30;

/// What lasts through the fresh starts of one run, since what has been put in place stays there.
struct Run<'a> {
    target: &'a Target,
    output: &'a Output,
    survey: Survey,
    /// Commits to one folder would wait for each other's markers, so they take turns at this too.
    ledger: Mutex<Ledger>,
    rows: AtomicU64,
}

impl Run<'_> {
    fn unfinished_jobs(&self) -> Vec<&Job> {
        let ledger = lock(&self.ledger);
        self.survey.jobs.iter().filter(|job| !ledger.is_done(job)).collect()
    }
}

/// Whether the files have neither rows nor columns.
fn is_empty(table: &Table) -> bool {
    let sampled = table.source.sampled();
    table.source.schema().fields().is_empty()
        && table.options.schema.is_none()
        && sampled.rows == 0
        && sampled.is_complete
}

/// The files that are skipped would keep values that the new inputs have made wrong.
fn refuse_column_across_files(name: &str) -> Error {
    let message =
        format!("`--skip-existing` converts each input by itself, and {name:?} depends on the other inputs");
    Error::usage(message).with_hint(format!(
        "leave it out with `--exclude {name}`, and use it in no other option; `--provenance` identifies a record \
         by `_file` and `_record`. Or write all the files again, with `--overwrite` and no `--skip-existing`"
    ))
}

impl Session {
    /// Returns the number of rows that it has written. No input is opened if none is new.
    pub(super) fn convert_missing(&self, mut input: Input, target: &Target, output: &Output) -> Result<u64> {
        // The inputs are listed after the wait for another run, during which they may change.
        let (mut ledger, listing, found) =
            Ledger::open(target, self.monitor(), || self.find_outside(&input, target))?;
        if let (Err(_), InputRows::Paths(paths)) = (&found, &input.rows) {
            ledger.save_absences(paths, &self.options)?;
        }
        let found = found?;
        let (files, root, options) = match (&found, &input.rows) {
            (Some(found), _) => (&found.files[..], &found.root, &self.options),
            (None, InputRows::Plan(plan)) if plan.table().can_be_read_twice() => {
                let table = plan.table();
                (&table.files[..], &table.root, &table.options)
            }
            _ => return Err(Target::refuse_to_skip()),
        };
        if found.as_ref().is_some_and(|found| found.media.is_some())
            || files.iter().any(|file| file.is_bundle())
        {
            let error = Error::usage(
                "`--skip-existing` needs a file for each input, and many pictures or sounds share one",
            );
            return Err(error.with_hint("`--overwrite`, with no `--skip-existing`, writes them all again"));
        }
        if files.iter().any(|file| file.is_pipe()) {
            return Err(Target::refuse_to_skip());
        }
        let mut terms = Terms::of(options, &input.all_steps(), target, self.monitor())?;
        let typed_steps = input.steps.clone();
        let subquery_inputs =
            Step::inline_subqueries(&mut input.steps, self.language.as_deref(), self.monitor())?;
        if input.steps != typed_steps {
            terms.add_subquery_values(&input.steps);
        }
        let survey = ledger.survey(files, root, listing, terms, options)?;
        ledger.check(&survey, files, options)?;

        let has_work = !survey.jobs.is_empty() || !survey.adopted.is_empty() || ledger.lacks_schema()?;
        let run = Run { target, output, survey, ledger: Mutex::new(ledger), rows: AtomicU64::new(0) };
        if has_work {
            let mut opened = self.open_found(input, found)?;
            opened.plan.add_subquery_inputs(&subquery_inputs);
            // Other readers refuse a file with no columns, and no option can name a column of it.
            if is_empty(opened.plan.table()) {
                // An input with no columns is given no files, so one of its name is another's.
                for adopted in &run.survey.adopted {
                    if let Some(output) = adopted.outputs.iter().find(|output| output.size > 0) {
                        return Err(adoption::refuse(&opened.plan.table().files[adopted.file], output));
                    }
                }
                let jobs = run.unfinished_jobs();
                lock(&run.ledger).commit_empty(&jobs, opened.plan.inputs())?;
            } else {
                self.with_plan(&mut opened, |plan, _| self.add_files(plan, &run))?;
            }
        }
        lock(&run.ledger).finish(self.cluster.is_some())?;
        Ok(run.rows.load(Relaxed))
    }

    fn add_files(&self, plan: &Plan, run: &Run<'_>) -> Result<()> {
        let monitor = self.monitor();
        let table = plan.table();
        let target = run.target;
        if !target.is_grouped() && !has_file_for_each_input(plan, target) {
            return Err(Target::refuse_to_skip());
        }
        let mut export = self.export(plan, target, run.output)?;
        if let Some(name) = export.pipeline.column_across_files()? {
            return Err(refuse_column_across_files(&name));
        }
        if export.writer.copies_records() && table.records().is_some_and(|records| records.tfds.is_some()) {
            let error =
                Error::usage("a TFDS folder's metadata is about all its shards, so none can be skipped");
            return Err(error.with_hint("`--record example` copies the records without making a TFDS folder"));
        }
        let jobs = run.unfinished_jobs();
        let has_begun = jobs.len() < run.survey.jobs.len();
        let recorded = lock(&run.ledger).schema()?;
        let kept = match (recorded, &run.survey.example) {
            (Some(schema), example) if example.is_some() || has_begun => Some(schema),
            (None, Some(example)) => export.writer.schema_of_example(example, monitor)?,
            _ => None,
        };
        // The first files settle what each column means, which a sample may get wrong.
        if kept.is_none()
            && !target.holds_records()
            && table.can_widen()
            && table.options.infer != Infer::Sample
        {
            return self.add_files(&plan.on(self.opener.widen(table)?)?, run);
        }

        let (writer, growth) = export.writer.joining(kept.clone());
        export.writer = writer;
        // A filter may have ruled out an input by its path.
        let read: HashSet<_> = export.pipeline.files.iter().collect();
        let (jobs, ruled_out): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| read.contains(&job.file));
        if !has_begun {
            self.check_adopted(&export, &run.survey.adopted)?;
            self.check_renamed(&export, &jobs, &run.survey)?;
        }
        if export.writer.copies_records()
            && let Some(schema) = self.schema_of_copies(table, &jobs, kept, &run.survey.earlier_records)?
        {
            lock(&run.ledger).set_schema(&schema)?;
        }
        if growth.depends_on_values {
            self.check_fit(&export, &jobs)?;
        }
        let replaces_schema_file = lock(&run.ledger).owns_schema_file();
        let writer = export.writer.overwriting_if(replaces_schema_file);
        let export = Export { writer, ..export };
        let schema_file = self.stage_schema(&export)?;
        lock(&run.ledger).begin(&export.writer, !run.survey.jobs.is_empty())?;
        if let Some(file) = schema_file {
            file.commit()?;
        }
        growth.tell(export.writer.format(), monitor);

        if !ruled_out.is_empty() {
            let nothing = Ledger::stage(&export.writer, &ruled_out, &export.inputs, monitor)?;
            lock(&run.ledger).commit(&ruled_out, nothing)?;
        }
        let outcome = self.write_jobs(&export, &jobs, run);
        outcome.and(lock(&run.ledger).save())
    }

    /// The columns that the folder's records have once those of `jobs` are copied there. Refuses a change of meaning.
    fn schema_of_copies(
        &self,
        table: &Table,
        jobs: &[&Job],
        kept: Option<SchemaRef>,
        earlier: &[InputFile],
    ) -> Result<Option<SchemaRef>> {
        let infer = if table.options.infer == Infer::Sample { Infer::Sample } else { Infer::All };
        let options = ReadOptions { infer, ..table.options.clone() };
        let open = |files: Vec<Arc<InputFile>>| {
            let found =
                Found { files, format: None, media: None, root: table.root.clone(), missing: Vec::new() };
            self.opener.open_found(found, &options)
        };
        // Records that have no schema can still be copied, and have none to keep.
        let kept = kept.or_else(|| {
            let mut bytes = 0;
            let is_affordable = |file: &&InputFile| {
                let has_room = bytes < MOST_EARLIER_BYTES;
                bytes += file.size;
                has_room
            };
            let latest: Vec<_> = earlier.iter().take_while(is_affordable).cloned().map(Arc::new).collect();
            let opened = (!latest.is_empty()).then(|| open(latest))?;
            Some(Arc::clone(opened.ok()?.source.schema()))
        });
        if jobs.is_empty() {
            return Ok(kept);
        }
        let new = open(jobs.iter().map(|job| Arc::clone(&table.files[job.file])).collect());
        let Some(kept) = kept else { return Ok(new.ok().map(|new| Arc::clone(new.source.schema()))) };
        let new = new?;
        grown_by_records(&kept, new.source.schema(), || self.stream(&self.plan_of(Arc::clone(&new))))
            .map(Some)
    }

    /// Reads the rows of `jobs` once more, so that a change of meaning is refused before the folder has changed.
    fn check_fit(&self, Export { pipeline, writer, .. }: &Export, jobs: &[&Job]) -> Result<()> {
        let threads = self.opener.threads;
        let per_file = PerFile::new(pipeline.of_files(jobs.iter().map(|job| job.file).collect()), threads)?;
        let total = per_file.pipeline().stored_bytes();
        self.monitor().start_step(total);
        parallel::map(jobs, threads, |job| {
            let file = &pipeline.table.files[job.file];
            let mut batches = per_file.batches(job.file, parallel::thread_share(threads, file.size, total));
            batches
                .try_for_each(|batch| writer.check_fit(&batch?))
                .map_err(|error| error.in_file(file.name()))
        })?;
        Ok(())
    }

    fn write_jobs(
        &self,
        Export { pipeline, writer, inputs }: &Export,
        jobs: &[&Job],
        run: &Run<'_>,
    ) -> Result<()> {
        let monitor = self.monitor();
        let stage = |jobs: &[&Job]| Ledger::stage(writer, jobs, inputs, monitor);
        let finish = |jobs: &[&Job], staging: Staging, written: Vec<Written>| {
            lock(&run.ledger).commit(jobs, staging)?;
            run.rows.fetch_add(sum_up(&written, monitor), Relaxed);
            Ok(())
        };
        let only = |jobs: &[&Job]| pipeline.of_files(jobs.iter().map(|job| job.file).collect());
        let threads = writer.threads(&self.opener);

        // Grouping takes the whole memory budget, so the inputs take turns.
        if writer.target.is_grouped() {
            let can_restart = Cell::new(true);
            for job in jobs.chunks(1) {
                let staging = stage(job)?;
                let batches = self.batches(only(job), writer.spill_dir(monitor), &can_restart);
                let names = std::slice::from_ref(&job[0].name);
                let written = writer.fill_partitions(batches, &staging, names, threads, monitor)?;
                finish(job, staging, written)?;
            }
            return Ok(());
        }

        if let Some(cluster) = self.cluster_for(pipeline) {
            let mut rest = jobs;
            let mut size = FIRST_ROUND_FILES;
            while let Some(round) = rest.split_off(..size.min(rest.len())).filter(|round| !round.is_empty()) {
                let staging = stage(round)?;
                let names: Vec<_> = round.iter().map(|job| job.name.clone()).collect();
                let written = cluster.write_files(&only(round), writer, &staging, &names)?;
                finish(round, staging, written)?;
                size = (2 * size).min(MOST_ROUND_FILES);
            }
            return Ok(());
        }

        let per_file = PerFile::new(only(jobs), threads)?;
        let total = per_file.pipeline().stored_bytes();
        monitor.start_step(total);
        parallel::map(jobs, threads, |&job| {
            let staging = stage(&[job])?;
            let threads = parallel::thread_share(threads, pipeline.table.files[job.file].size, total);
            let written = writer.write_input(&per_file, job.file, &staging, &job.name, threads)?;
            finish(&[job], staging, written)
        })?;
        Ok(())
    }
}
