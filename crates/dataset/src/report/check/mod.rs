//! Finds all the damage in a data set and the records that break its schema, and copies out the rest.

mod breaches;
mod images;
mod media;
mod report;
mod table;

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::write::{GzEncoder, ZlibEncoder};
use tfarrow_bridge::pixels::contains_image;
use tfarrow_bridge::validate::{Validation, Validator};
use tfarrow_bridge::{Declarations, Inference, Likeness, RecordKind};
use tfarrow_core::container::Format;
use tfarrow_core::{Compression, Position, Record, RecordWriter, riegeli};

pub use report::{BrokenRule, CheckReport, Finding, ImageColumn};

use self::breaches::Breaches;
use self::report::{DECODE, MISSING};
use crate::error::redact;
use crate::find::{Found, SPLIT, Survey, is_ignite_cache, partition_pairs};
use crate::session::InputRows;
use crate::sink::{Permission, Staging, Supersedes, check_distinct};
use crate::source::{Inputs, Opener, Records, Skipped};
use crate::source::{Sampler, load_declarations, tfds};
use crate::store::names::without_compression;
use crate::store::{InputFile, Pass, Place, Prefetch, Storage, lookers, total_size};
use crate::suggest::quote_name;
use crate::{Error, ErrorKind, Input, OnCorrupt, ReadOptions, Result, Session, parallel};

const FOREIGN: &str = "it is of some other message";

/// What a check does besides looking for damage and holding the records to a schema.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CheckOptions {
    /// Decodes every JPEG, PNG and WebP image, and reports the values in columns of images that do not decode.
    pub images: bool,
    /// Each file's records that pass are copied unchanged to a file of the same relative path in this folder.
    /// No existing file is ever replaced.
    pub salvage: Option<PathBuf>,
}

/// Where the records that pass are copied.
#[derive(Clone, Copy)]
struct Salvage<'a> {
    folder: &'a Path,
    /// Those with a broken image, by the name of their file and their number.
    left_out: &'a HashSet<(&'a str, u64)>,
}

/// Takes the bytes of a record that passes.
type Keep<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// What the check of one file has found.
struct Checked {
    intact: u64,
    findings: Vec<Finding>,
    breaches: Breaches,
    format: Format,
    starts_with_image: bool,
}

struct Checker<'a> {
    session: &'a Session,
    options: &'a ReadOptions,
    inference: Inference,
    validation: Option<Arc<Validation>>,
    salvage: Option<Salvage<'a>>,
}

impl Session {
    /// Reads all of `input`, which may be any table, and reports all the damage. If the session has a schema or types,
    /// it also reports the records that break those.
    ///
    /// For `salvage`, see [`CheckOptions`].
    pub fn check(&self, input: impl Into<Input>, salvage: Option<&Path>) -> Result<CheckReport> {
        self.check_with(input, &CheckOptions { salvage: salvage.map(Path::to_owned), images: false })
    }

    /// Like [`check`](Self::check), with all its options.
    pub fn check_with(&self, input: impl Into<Input>, wanted: &CheckOptions) -> Result<CheckReport> {
        let input = input.into();
        let title = input.title();
        let mut report = self.check_input(input, wanted)?;
        if report.lacks_images() {
            let cause = "no column holds JPEG, PNG or WebP files, so `--images` has nothing to decode";
            report.findings.push(Finding { rule: Some(DECODE), ..Finding::of_file(title, cause.to_owned()) });
        }
        for remark in std::mem::take(&mut report.remarks) {
            self.monitor().note(remark);
        }
        Ok(report)
    }

    fn check_input(&self, input: Input, wanted: &CheckOptions) -> Result<CheckReport> {
        let options = &ReadOptions { on_corrupt: OnCorrupt::Skip, ..self.options.clone() };
        let refuse_salvage = |what: &str| {
            if wanted.salvage.is_none() {
                return Ok(());
            }
            let error =
                Error::usage(format!("only files of records can be salvaged, and this input is {what}"));
            Err(error.with_hint(
                "`convert --where 'image_error(image) IS NULL'` copies the rows whose images decode",
            ))
        };
        let paths = match &input.rows {
            InputRows::Paths(paths)
                if input.steps.is_empty() && !paths.iter().any(|path| is_ignite_cache(path)) =>
            {
                paths
            }
            _ => return refuse_salvage("a table").and_then(|()| self.check_table(input, wanted.images)),
        };
        let Survey { found, faults, flaws } = self.opener.finder.survey(paths, options, self.monitor())?;
        let mut report = if let Some(folder) = &found.media {
            refuse_salvage(&format!("a folder of {}s", folder.kind.noun()))?;
            self.check_media(paths, &found, folder.kind, wanted.images)?
        } else if found.format.is_some() {
            refuse_salvage("a table")?;
            self.check_table_files(paths, &found, wanted.images)?
        } else {
            self.check_records(paths, &found, options, wanted)?
        };
        for error in faults.iter().chain(&flaws) {
            report.damaged_files += 1;
            report.findings.push(Finding::of_file(
                error.file().unwrap_or_default().to_owned(),
                error.message().to_owned(),
            ));
        }
        for series in found.missing {
            report.missing_shards += series.names.len() as u64 + series.unnamed;
            let missing = |name: &PathBuf| Finding::of_file(name.display().to_string(), MISSING.to_owned());
            report.findings.extend(series.names.iter().map(missing));
            if let Some(last) = report.findings.last_mut().filter(|_| series.unnamed > 0) {
                last.cause += &format!(", with {} more of its series", series.unnamed);
            }
        }
        Ok(report)
    }

    /// `found` are the files of `paths`.
    fn check_records(
        &self,
        paths: &[PathBuf],
        found: &Found,
        options: &ReadOptions,
        wanted: &CheckOptions,
    ) -> Result<CheckReport> {
        let of_images = if wanted.images {
            self.check_images_of_records(found, options)?
        } else {
            CheckReport::default()
        };
        let broken = of_images.findings.iter().filter(|finding| finding.rule == Some(DECODE));
        let left_out: HashSet<_> =
            broken.filter_map(|finding| Some((finding.file.as_str(), finding.record?))).collect();
        let salvage = wanted.salvage.as_deref().map(|folder| Salvage { folder, left_out: &left_out });
        let (checked, validation) = self.check_files(found, options, salvage)?;
        let mut report = CheckReport { files: found.files.len() as u64, ..CheckReport::default() };
        let mut all_breaches = Breaches::default();
        for Checked { intact, mut findings, breaches, starts_with_image, .. } in checked {
            report.has_seen_image |= starts_with_image;
            all_breaches.merge(breaches, &mut findings);
            report.records += intact;
            report.damaged_files += u64::from(findings.iter().any(|finding| finding.rule.is_none()));
            report.findings.extend(findings);
        }
        match validation {
            Some(validation) => {
                all_breaches.report(validation.rulebook(), &redact(&paths[0].to_string_lossy()), &mut report);
            }
            // The rows of event logs are not their records, so a schema is applied to them as to a table.
            None if options.schema.is_some() && report.findings.is_empty() => {
                report = self.check_table_files(paths, found, false)?;
            }
            None => {}
        }
        report.add_images(of_images);
        if wanted.salvage.is_some() {
            self.warn_of_lost_metadata(found, &report);
        }
        Ok(report)
    }

    /// The metadata of a TFDS folder counts the records of each shard, so it would be wrong beside the copies.
    fn warn_of_lost_metadata(&self, found: &Found, report: &CheckReport) {
        let options = ReadOptions { record: RecordKind::Auto, ..self.options.clone() };
        let folder = tfds::recognise(found, &mut Declarations::default(), &options, self.monitor());
        if !matches!(folder, Ok(Some(_))) {
            return;
        }
        let broken = report.image_columns.iter().flatten().filter(|column| column.broken > 0);
        let tests: Vec<_> =
            broken.map(|column| format!("image_error({}) IS NULL", quote_name(&column.name))).collect();
        let filter =
            if tests.is_empty() { String::new() } else { format!(" --where '{}'", tests.join(" AND ")) };
        self.monitor().warn(format!(
            "the copies lack TFDS's metadata, with its class names and shapes; \
             `convert --on-corrupt skip{filter} --format tfds` makes a folder that has it"
        ));
    }

    /// A file that cannot be read is a finding, and must not stop the look at the others.
    fn readable_files(&self, found: &Found) -> Vec<Arc<InputFile>> {
        found
            .files
            .iter()
            .filter(|file| file.open(0, Pass::Preview, self.monitor()).is_ok())
            .cloned()
            .collect()
    }

    /// What each file has, and what its records were held to.
    fn check_files(
        &self,
        found: &Found,
        options: &ReadOptions,
        salvage: Option<Salvage<'_>>,
    ) -> Result<(Vec<Checked>, Option<Arc<Validation>>)> {
        let monitor = self.monitor();
        let readable = self.readable_files(found);
        let mut declared = load_declarations(options, monitor)?;
        if declared.is_for_events() {
            declared = Declarations::default();
        }
        let validates = declared.has_schema() || !options.types.is_empty();
        if validates {
            tfds::recognise(found, &mut declared, options, monitor)?;
        }
        let sampler =
            Sampler { files: &readable, declared: &declared, opening: &self.opener.opening(options) };
        let mut sample = sampler.some()?;
        loop {
            let layout = validates.then(|| sample.inference.finish()).transpose()?;
            let can_widen = !sample.is_complete() && !readable.iter().any(|file| file.is_pipe());
            let is_lacking = |name: &&String| layout.iter().any(|layout| !layout.has_typed(name));
            let lacking: Vec<_> = options.types.keys().filter(is_lacking).collect();
            if !can_widen || lacking.is_empty() {
                if let Some(name) = lacking.iter().find(|name| is_said_by_paths(name, &found.files)) {
                    return Err(Opener::refuse_type(name, None));
                }
                layout
                    .iter()
                    .flat_map(|layout| layout.warnings())
                    .for_each(|text| monitor.warn(text.clone()));
                let validation = layout.map_or(Ok(None), |layout| Validation::new(&layout, &declared))?;
                let checker =
                    Checker { session: self, options, inference: sample.inference, validation, salvage };
                // What a declaration leaves open, such as whether a feature is a list, the sample may have got wrong.
                match checker.check_all(&found.files) {
                    Err(error) if can_widen && error.kind() == ErrorKind::Contradiction => {}
                    checked => return Ok((checked?, checker.validation)),
                }
            }
            sample = sampler.all()?;
        }
    }
}

/// Whether a column of this name comes from the paths of `files`, so that it is no feature that has vanished.
fn is_said_by_paths(column: &str, files: &[Arc<InputFile>]) -> bool {
    files.iter().any(|file| {
        (column == SPLIT && file.split.is_some()) || partition_pairs(&file.path).any(|(key, _)| key == column)
    })
}

impl Checker<'_> {
    fn check_all(&self, files: &[Arc<InputFile>]) -> Result<Vec<Checked>> {
        let monitor = self.session.monitor();
        let staging = self.salvage.map(|salvage| self.stage(salvage.folder, files)).transpose()?;
        monitor.start_step(total_size(files));
        let numbered: Vec<_> = files.iter().enumerate().collect();
        let prefetch = Prefetch::of_files(files, monitor);
        let checked = parallel::map(&numbered, self.session.opener.threads, |&(nth, file)| {
            let _fetched = prefetch.begin(nth);
            match &staging {
                Some((staging, copies)) => {
                    staging.write(&copies[nth].0, |sink| self.salvage(file, copies[nth].1, sink))
                }
                None => self.check(file, &mut |_| Ok(())),
            }
        })?;
        if let Some((staging, _)) = staging {
            staging.commit()?;
        }
        Ok(checked)
    }

    /// Stages the copies, and says what each is called and how it is stored: as its source is, if TensorFlow reads that.
    fn stage(&self, folder: &Path, files: &[Arc<InputFile>]) -> Result<(Staging, Vec<(PathBuf, Storage)>)> {
        let monitor = self.session.monitor();
        let folder = Place::parse_output(folder, self.options)?;
        let copies = parallel::map(files, lookers(files.iter().map(|file| &**file)), |file| {
            let unreadable = Storage { compression: Compression::None, format: file.named_format() };
            let storage = file.storage(monitor).unwrap_or(unreadable);
            Ok(match storage.compression {
                Compression::None | Compression::Gzip | Compression::Zlib => (file.relative.clone(), storage),
                _ => (
                    without_compression(&file.relative),
                    Storage { compression: Compression::None, ..storage },
                ),
            })
        })?;
        let names: Vec<_> = copies.iter().map(|(name, _)| name.clone()).collect();
        check_distinct(&names, &files.iter().map(|file| &**file).collect::<Vec<_>>())?;
        let permission = Permission { overwrite: false, inputs: Inputs::of(files, self.options) };
        let staging = Staging::new(&folder, &names, Supersedes::Nothing, permission, monitor);
        Ok((staging.map_err(|error| error.with_hint("salvage into a new or empty folder"))?, copies))
    }

    fn salvage(
        &self,
        file: &InputFile,
        Storage { compression, format }: Storage,
        sink: &mut (dyn Write + Send),
    ) -> Result<Checked> {
        let fault =
            |error: io::Error| Error::from(error).in_file(format_args!("the copy of {}", file.name()));
        let copy = |sink: &mut dyn Write| {
            let sink = BufWriter::with_capacity(256 << 10, sink);
            if format != Format::TfRecord {
                return self.salvage_chunks(file, sink, &fault);
            }
            let mut writer = RecordWriter::new(sink);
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

    /// Gives each record a chunk of its own, and the file a footer if its source was meant to have one.
    fn salvage_chunks(
        &self,
        file: &InputFile,
        sink: impl Write,
        fault: &dyn Fn(io::Error) -> Error,
    ) -> Result<Checked> {
        let codec = riegeli::Codec::default();
        let mut packer = riegeli::Packer::new(codec).map_err(fault)?;
        let mut writer = riegeli::Writer::new(sink).map_err(fault)?;
        let mut keep = |payload: &[u8]| {
            packer.push(payload, 1)?;
            writer.write(&packer.take()?)
        };
        let checked = self.check(file, &mut |payload| keep(payload).map_err(fault))?;
        if checked.format == Format::ArrayRecord {
            writer.write_footer(codec, 1).map_err(fault)?;
        }
        writer.into_inner().flush().map(|()| checked).map_err(fault)
    }

    /// Hands each record that passes to `keep`.
    fn check(&self, file: &InputFile, keep: Keep<'_>) -> Result<Checked> {
        let finding = |Skipped { error, bytes }| match error.kind() {
            ErrorKind::Cancelled => Err(error),
            // A network that fails is no finding about a file, and a salvaged copy would lack records.
            _ if error.may_pass() => Err(error.in_file(file.name())),
            _ => Ok(Finding {
                record: error.position().map(|position| position.record),
                offset: error.position().map(|position| position.offset),
                bytes,
                ..Finding::of_file(file.name().to_string(), error.message().to_owned())
            }),
        };
        let mut checked = Checked {
            intact: 0,
            findings: Vec::new(),
            breaches: Breaches::default(),
            format: file.named_format(),
            starts_with_image: false,
        };
        let mut records = match Records::open(file, Pass::Final, self.options, self.session.monitor()) {
            Ok(records) => records.collecting_damage(usize::MAX),
            Err(error) => {
                return Ok(Checked { findings: vec![finding(Skipped { error, bytes: 0 })?], ..checked });
            }
        };
        let name = file.name().to_string();
        let mut starts_with_image = false;
        let mut pass = |Record { payload, position, .. }: Record<'_>| {
            if position.record == 0 {
                starts_with_image = contains_image(payload);
            }
            let is_left_out =
                |salvage: Salvage<'_>| salvage.left_out.contains(&(name.as_str(), position.record));
            if self.salvage.is_some_and(is_left_out) { Ok(()) } else { keep(payload) }
        };
        let outcome = match &self.validation {
            Some(validation) => {
                self.validate(&mut records, validation.validator()?, file, &mut pass, &mut checked)
            }
            None => {
                let mut visit = |record: Record<'_>| self.parse(record).and_then(|()| pass(record));
                records.for_each(|record| visit(record).map(|()| checked.intact += 1)).map(drop)
            }
        };
        checked.starts_with_image = starts_with_image;
        checked.format = records.format();
        let mut skipped = records.into_skipped();
        match outcome {
            Ok(()) => {}
            // A file that cannot be read on has a position. A copy that cannot be written has none.
            Err(error) if error.position().is_some() && error.kind() != ErrorKind::Contradiction => {
                skipped.push(Skipped { error, bytes: 0 })
            }
            Err(error) if error.position().is_some() => return Err(error.in_file(file.name())),
            Err(error) => return Err(error),
        }
        checked.findings.extend(skipped.into_iter().map(finding).collect::<Result<Vec<_>>>()?);
        checked.findings.sort_by_key(|finding| finding.record);
        Ok(checked)
    }

    fn parse(&self, Record { payload, position, .. }: Record<'_>) -> Result<()> {
        match self.inference.judge(payload) {
            Likeness::Like => Ok(()),
            Likeness::Malformed(cause) => {
                Err(Error::malformed(position, self.inference.record_name(), cause))
            }
            _ => Err(self.foreign(position)),
        }
    }

    fn foreign(&self, position: Position) -> Error {
        Error::malformed(position, self.inference.record_name(), FOREIGN)
    }

    fn validate(
        &self,
        records: &mut Records,
        mut validator: Validator,
        file: &InputFile,
        keep: &mut dyn FnMut(Record<'_>) -> Result<()>,
        Checked { intact, findings, breaches, .. }: &mut Checked,
    ) -> Result<()> {
        let name = file.name().to_string();
        let mut read = Ok(true);
        while matches!(read, Ok(true)) {
            while matches!(read, Ok(true)) && !validator.is_full() {
                read = records.next(|record| {
                    if !validator.parses_all() {
                        self.parse(record)?;
                    }
                    Ok(validator.push(record)?)
                });
            }
            let mut verdict = validator.judge(|record, verdict| {
                if verdict.is_foreign(record.position) {
                    return records.meet(self.foreign(record.position), Some(record.payload.len()));
                }
                *intact += 1;
                if verdict.passes(record.position) { keep(record) } else { Ok(()) }
            })?;
            let found = std::mem::take(&mut verdict.breaches).into_iter();
            breaches.add(
                found.filter(|breach| !verdict.is_foreign(breach.position)).collect(),
                &name,
                findings,
            );
        }
        breaches.end_file(validator);
        read.map(drop)
    }
}
