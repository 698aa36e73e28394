//! Compares rows where a ledger cannot tell which input a file of the output was made of.

use arrow::array::RecordBatch;

use super::convert::Export;
use crate::exec::PerFile;
use crate::sink::{Adopted, EarlierRows, Job, Keys, Probes, Survey, has_values, keys_of};
use crate::store::InputFile;
use crate::{Error, Infer, Result, Session, parallel};

/// Equal for the same rows in any order.
#[derive(Default, PartialEq)]
struct Checksum {
    rows: usize,
    sum: u64,
}

impl Checksum {
    fn add(&mut self, digests: &[u64]) {
        self.rows += digests.len();
        self.sum = digests.iter().fold(self.sum, |sum, digest| sum.wrapping_add(*digest));
    }
}

/// The error for `output`, which has the name for the output of `input`.
pub(super) fn refuse(input: &InputFile, output: &InputFile) -> Error {
    let why = format!("this has the name for the output of {}, and other rows than that gives", input.name());
    Error::occupied(why).in_file(output.name()).with_hint(
        "if it was made of another input, give the files of this name another; if of this one, give the options \
         that it was written with, or remove them, and it is converted again",
    )
}

impl Session {
    /// Refuses to record files from before the ledger as an input's output, unless they have just its rows.
    pub(super) fn check_adopted(&self, export: &Export, adopted: &[Adopted]) -> Result<()> {
        let pipeline = &export.pipeline;
        let threads = self.opener.threads;
        // A filter may have ruled out an input by its path.
        let read: Vec<_> =
            adopted.iter().map(|own| own.file).filter(|file| pipeline.files.contains(file)).collect();
        let per_file = PerFile::new(pipeline.of_files(read.clone()), threads)?;
        self.monitor().start_step(per_file.pipeline().stored_bytes());
        parallel::map(adopted, threads, |Adopted { file, outputs }| {
            let rows = read.contains(file).then(|| per_file.batches(*file, 1)).into_iter().flatten();
            if self.has_same_rows(export, rows, outputs)? {
                Ok(())
            } else {
                Err(refuse(&pipeline.table.files[*file], &outputs[0]))
            }
        })?;
        Ok(())
    }

    fn has_same_rows(
        &self,
        export: &Export,
        mut rows: impl Iterator<Item = Result<RecordBatch>>,
        outputs: &[InputFile],
    ) -> Result<bool> {
        let filled: Vec<_> = outputs.iter().filter(|file| file.size > 0).cloned().collect();
        if filled.is_empty() {
            return rows.try_fold(true, |is_empty, batch| Ok(is_empty && batch?.num_rows() == 0));
        }
        let EarlierRows { compared, lacking, batches, .. } =
            export.writer.read_earlier(&filled, Keys::Ignored, Infer::All)?;
        let mut old = Checksum::default();
        for batch in batches {
            self.monitor().check_cancelled()?;
            old.add(&compared.digests(&batch?)?);
        }
        let mut new = Checksum::default();
        for batch in rows {
            let batch = batch?;
            if lacking.iter().filter_map(|name| batch.column_by_name(name)).any(has_values) {
                return Ok(false);
            }
            new.add(&compared.digests(&batch)?);
        }
        Ok(old == new)
    }

    /// Refuses an input whose rows the folder has from when they were in a file of another name.
    pub(super) fn check_renamed(&self, export: &Export, jobs: &[&Job], survey: &Survey) -> Result<()> {
        let Export { pipeline, writer, .. } = export;
        let probes = Probes::of(&survey.suspects, writer, Keys::Compared, self.monitor())?;
        if probes.is_empty() {
            return Ok(());
        }
        parallel::map(jobs, self.opener.threads, |&&Job { file, .. }| {
            let input = &pipeline.table.files[file];
            let rows = PerFile::new(pipeline.of_files(vec![file]), 1)?;
            let tally = probes.tally_start(rows.batches(file, 1))?;
            let keys = keys_of(&input.relative);
            let Some(suspect) =
                probes.repeated(&tally, |suspect| keys.iter().all(|key| suspect.keys.contains(key)))
            else {
                return Ok(());
            };
            let why =
                format!("the folder may get the same rows twice: this file has rows of {}", input.name());
            Err(Error::occupied(why).in_file(suspect.file.name()).with_hint(
                "if that input had another name once, remove the files of this name from the output; if the rows \
                 belong there twice, move those files out of the folder for one run",
            ))
        })?;
        Ok(())
    }
}
