//! Finds all the damage in a data set, and copies out what is intact.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use flate2::write::{GzEncoder, ZlibEncoder};
use serde::Serialize;
use tfarrow_bridge::{Inference, Likeness};
use tfarrow_core::{Compression, Record, RecordWriter};

use crate::find::{Found, Survey};
use crate::records::{Records, Skipped};
use crate::session::to_paths;
use crate::sink::{Inputs, Permission, Staging, Supersedes, check_distinct};
use crate::source::{Sampler, load_declarations};
use crate::store::names::without_compression;
use crate::store::{InputFile, Pass, Place, Prefetch, lookers, total_size};
use crate::{Error, ErrorKind, OnCorrupt, ReadOptions, Result, Session, parallel};

/// One thing that is wrong with a data set.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The file that is damaged, unreadable or missing.
    pub file: String,
    /// The number of the damaged record, unless the fault is the whole file's.
    pub record: Option<u64>,
    /// Where that record starts in the uncompressed stream.
    pub offset: Option<u64>,
    /// The length of the stretch in the uncompressed stream, as far as it can be known.
    pub bytes: u64,
    /// What is wrong.
    pub cause: String,
}

/// What [`Session::check`] has found. It serializes as `tfarrow check --json` prints it.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// How many files were read.
    pub files: u64,
    /// How many of them have a finding.
    pub damaged_files: u64,
    /// How many shards are missing from their series.
    pub missing_shards: u64,
    /// How many records are intact.
    pub records: u64,
    /// The damage in file and record order, then what is wrong with folders, then the missing shards. Empty if all is well.
    pub findings: Vec<Finding>,
}

const MISSING: &str = "this shard is missing";

impl CheckReport {
    /// How many findings are not missing shards. Shared with the command; not a stable interface.
    #[doc(hidden)]
    pub fn faults(&self) -> u64 {
        self.findings.iter().filter(|finding| !finding.cause.starts_with(MISSING)).count() as u64
    }
}

struct Checker<'a> {
    session: &'a Session,
    options: ReadOptions,
    inference: Inference,
}

impl Session {
    /// Reads every record of `inputs` and reports all the damage.
    ///
    /// With `salvage`, each file's intact records are copied unchanged to a file of the same
    /// relative path in that folder. No existing file is ever replaced.
    pub fn check(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        salvage: Option<&Path>,
    ) -> Result<CheckReport> {
        let options = ReadOptions { on_corrupt: OnCorrupt::Skip, ..self.options.clone() };
        let (monitor, threads) = (self.monitor(), self.opener.threads);
        let Survey { found, faults, flaws } =
            self.opener.finder.survey(&to_paths(inputs), &options, monitor)?;
        found.refuse_other_format()?;
        let Found { files, missing, .. } = found;
        // A file that cannot be read is a finding, and must not stop the look at the others.
        let readable: Vec<_> =
            files.iter().filter(|file| file.open(0, Pass::Preview, monitor).is_ok()).cloned().collect();
        let (declared, opening) = (&load_declarations(&options, monitor)?, &self.opener.opening(&options));
        let inference = Sampler { files: &readable, declared, opening }.some()?.inference;
        let checker = Checker { session: self, options, inference };

        let staging = salvage.map(|folder| checker.stage(folder, &files)).transpose()?;
        monitor.start_step(total_size(&files));
        let numbered: Vec<_> = files.iter().enumerate().collect();
        let prefetch = Prefetch::of_files(&files, monitor);
        let checked = parallel::map(&numbered, threads, |&(nth, file)| {
            let _fetched = prefetch.begin(nth);
            match &staging {
                Some((staging, copies)) => {
                    staging.write(&copies[nth].0, |sink| checker.salvage(file, copies[nth].1, sink))
                }
                None => checker.check(file, &mut |_| Ok(())),
            }
        })?;
        if let Some((staging, _)) = staging {
            staging.commit()?;
        }

        let mut report = CheckReport { files: files.len() as u64, ..CheckReport::default() };
        for (records, findings) in checked {
            report.records += records;
            report.damaged_files += u64::from(!findings.is_empty());
            report.findings.extend(findings);
        }
        for error in faults.iter().chain(&flaws) {
            let (file, cause) = (error.file().unwrap_or_default().to_owned(), error.message().to_owned());
            report.damaged_files += 1;
            report.findings.push(Finding { file, record: None, offset: None, bytes: 0, cause });
        }
        for series in missing {
            report.missing_shards += series.names.len() as u64 + series.unnamed;
            report.findings.extend(series.names.iter().map(|name| {
                let (file, cause) = (name.display().to_string(), MISSING.to_owned());
                Finding { file, record: None, offset: None, bytes: 0, cause }
            }));
            if let Some(last) = report.findings.last_mut().filter(|_| series.unnamed > 0) {
                last.cause += &format!(", with {} more of its series", series.unnamed);
            }
        }
        Ok(report)
    }
}

impl Checker<'_> {
    /// Stages the copies, and says what each is called and how it is compressed: as its source is, if TensorFlow reads that.
    fn stage(
        &self,
        folder: &Path,
        files: &[std::sync::Arc<InputFile>],
    ) -> Result<(Staging, Vec<(PathBuf, Compression)>)> {
        let (monitor, folder) = (self.session.monitor(), Place::parse_output(folder, &self.options)?);
        let copies = parallel::map(files, lookers(files.iter().map(|file| &**file)), |file| {
            Ok(
                match file
                    .decompress(Pass::Preview, monitor)
                    .map_or(Compression::None, |bytes| bytes.compression())
                {
                    kept @ (Compression::None | Compression::Gzip | Compression::Zlib) => {
                        (file.relative.clone(), kept)
                    }
                    _ => (without_compression(&file.relative), Compression::None),
                },
            )
        })?;
        let names: Vec<_> = copies.iter().map(|(name, _)| name.clone()).collect();
        check_distinct(&names, &files.iter().map(|file| &**file).collect::<Vec<_>>())?;
        let permission = Permission { overwrite: false, inputs: Inputs::of(files, &self.options) };
        let staging = Staging::new(&folder, &names, Supersedes::Nothing, permission, monitor);
        Ok((staging.map_err(|error| error.with_hint("salvage into a new or empty folder"))?, copies))
    }

    fn salvage(
        &self,
        file: &InputFile,
        compression: Compression,
        sink: &mut (dyn Write + Send),
    ) -> Result<(u64, Vec<Finding>)> {
        let fault =
            |error: std::io::Error| Error::from(error).in_file(format_args!("the copy of {}", file.name()));
        let copy = |sink: &mut dyn Write| {
            let mut writer = RecordWriter::new(BufWriter::with_capacity(256 << 10, sink));
            let checked = self.check(file, &mut |payload| writer.write(payload).map_err(fault))?;
            writer.finish().map(|_| checked).map_err(fault)
        };
        match compression {
            Compression::Gzip => {
                let mut encoder = GzEncoder::new(sink, Default::default());
                copy(&mut encoder).and_then(|checked| encoder.finish().map(|_| checked).map_err(fault))
            }
            Compression::Zlib => {
                let mut encoder = ZlibEncoder::new(sink, Default::default());
                copy(&mut encoder).and_then(|checked| encoder.finish().map(|_| checked).map_err(fault))
            }
            _ => copy(sink),
        }
    }

    /// Hands each intact record to `keep`, and returns their number and the findings.
    fn check(
        &self,
        file: &InputFile,
        keep: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<(u64, Vec<Finding>)> {
        let finding = |Skipped { error, bytes }| match error.kind() {
            ErrorKind::Cancelled => Err(error),
            // A network that fails is no finding about a file, and a salvaged copy would lack records.
            _ if error.may_pass() => Err(error.in_file(file.name())),
            _ => Ok(Finding {
                file: file.name().to_string(),
                record: error.position().map(|position| position.record),
                offset: error.position().map(|position| position.offset),
                bytes,
                cause: error.message().to_owned(),
            }),
        };
        let mut records = match Records::open(file, Pass::Final, &self.options, self.session.monitor()) {
            Ok(records) => records.collecting_damage(usize::MAX),
            Err(error) => return Ok((0, vec![finding(Skipped { error, bytes: 0 })?])),
        };
        let mut intact = 0;
        let outcome = records.for_each(|Record { payload, position, .. }| {
            let expected = || self.inference.record_name();
            match self.inference.judge(payload) {
                Likeness::Like => keep(payload).inspect(|()| intact += 1),
                Likeness::Malformed(cause) => Err(Error::malformed(position, expected(), cause)),
                _ => Err(Error::malformed(position, expected(), "it is of some other message")),
            }
        });
        let mut skipped = records.into_skipped();
        match outcome {
            Ok(_) => {}
            // A file that cannot be read on has a position. A copy that cannot be written has none.
            Err(error) if error.position().is_some() => skipped.push(Skipped { error, bytes: 0 }),
            Err(error) => return Err(error),
        }
        Ok((intact, skipped.into_iter().map(finding).collect::<Result<_>>()?))
    }
}
