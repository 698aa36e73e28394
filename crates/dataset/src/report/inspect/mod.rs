//! Says what is in a data set, from one parallel pass.

mod declared;
mod figures;
mod gallery;
mod html;
mod runs;
mod selected;
mod table;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use tfarrow_bridge::validate::Held;
use tfarrow_bridge::{Detail, Expectations, Likeness, Profile, Profiler, RecordKind};
use tfarrow_core::Record;
use tfarrow_core::wire::FRAMING;

use self::declared::Declared;
pub use self::gallery::media_cells;
use self::gallery::{Gallery, RecordSample};
use self::runs::Runs;
use crate::find::is_ignite_cache;
use crate::session::InputRows;
use crate::source::{Inputs, OnDamage, Records};
use crate::source::{Sampler, load_declarations};
use crate::store::{InputFile, Pass, Prefetch, total_size};
use crate::{Error, Input, Result, Session, lock, parallel};

/// What [`Session::inspect`] has found. It serializes as `tfarrow inspect --json` prints it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    version: u32,
    /// How many files there are.
    pub files: u64,
    /// Their size as they are stored.
    pub bytes: u64,
    /// How many files have each compression.
    pub compression: BTreeMap<String, u64>,
    /// What the records are, as [`RecordKind::word`] spells it, or `table` for decoded columns.
    pub record: &'static str,
    /// Whether the profile is of only some of the records.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_selection: bool,
    /// What is in the records.
    #[serde(flatten)]
    pub profile: Profile,
    #[serde(skip)]
    galleries: Vec<Gallery>,
    #[serde(skip)]
    title: String,
    /// For event logs.
    #[serde(skip)]
    runs: Option<Runs>,
}

impl Inspection {
    /// One self-contained page, with histograms and a gallery of pictures, sounds and episodes. It has no scripts.
    pub fn to_html(&self) -> String {
        html::page(self).into_string()
    }

    fn is_of_records(&self) -> bool {
        self.record != table::KIND
    }
}

/// A file that several threads may take records from.
struct SharedFile<'a> {
    index: usize,
    file: &'a InputFile,
    reading: Mutex<FileProgress>,
}

enum FileProgress {
    NotYet,
    Open(Box<Records>),
    Done,
}

/// One thread's results, and its buffers.
struct Worker {
    profiler: Profiler,
    compression: BTreeMap<String, u64>,
    held: Held,
}

impl Worker {
    fn new(kind: RecordKind, lists: bool, detail: Detail, expected: &Expectations) -> Self {
        Self {
            profiler: Profiler::new(kind, lists).with_detail(detail).with_expectations(expected.clone()),
            compression: Default::default(),
            held: Default::default(),
        }
    }
}

impl Session {
    /// Reads every row of `input`. For paths of records with all their columns, it reports on the files and on
    /// each feature as it is stored. For any other input, it reports on each column and member.
    ///
    /// With `html`, the report is also written there as [a page](Inspection::to_html), replacing
    /// a file only if its flag is set.
    pub fn inspect(&self, input: impl Into<Input>, html: Option<(&Path, bool)>) -> Result<Inspection> {
        let input = input.into();
        let options = &self.options;
        let monitor = self.monitor();
        let properties = input.properties();
        let paths = match &input.rows {
            InputRows::Paths(paths)
                if properties.keeps_records && !paths.iter().any(|path| is_ignite_cache(path)) =>
            {
                paths.clone()
            }
            _ => return self.inspect_table(input, html),
        };
        let found = self.opener.finder.find(&paths, options, monitor)?;
        if found.format.is_some() || found.media.is_some() {
            return self.inspect_table(input, html);
        }
        let title = input.title();
        found.report_missing(monitor)?;
        let page = self.stage_page(html, Inputs::of(&found.files, options))?;
        let declared = &load_declarations(options, monitor)?;
        let opening = &self.opener.opening(options);
        let sample = Sampler { files: &found.files, declared, opening }.some()?;
        sample.report_foreign(monitor);
        // All the records, not the sample, decide whether there are feature lists.
        let kind = match sample.kind(&found, options, monitor)? {
            RecordKind::Example | RecordKind::Sequence => options.record,
            other => other,
        };
        // An event may be several rows, of which only some are chosen.
        if kind == RecordKind::Event && properties.chooses_rows {
            drop(page);
            return self.inspect_table(input, html);
        }

        let is_selection =
            properties.chooses_rows || (options.skips_mismatches() && kind != RecordKind::Event);
        let Declared { expected, inference } = self.declared(&found, declared, &sample.inference);
        let expected = &expected;
        let room = monitor.budget.for_statistics().saturating_sub(expected.bytes());
        let detail = Detail::within(room, sample.inference.feature_count(), false);
        let detail = detail.with_fixed_bytes(expected.bytes());
        let shown = RecordSample::new(monitor.budget);
        let Worker { profiler, compression, .. } = if is_selection {
            self.profile_selected(input, kind, detail, expected, &shown)?
        } else {
            self.profile(&found.files, kind, detail, expected, &shown)?
        };
        let (profile, layout) = profiler.finish()?;
        for warning in layout.warnings() {
            monitor.warn(warning.clone());
        }
        let kind = if kind == RecordKind::Auto { layout.record_kind() } else { kind };
        let has_runs = kind == RecordKind::Event && !found.files.iter().any(|file| file.is_pipe());
        let galleries = if kind != RecordKind::Event {
            let inference = inference.unwrap_or(sample.inference);
            Vec::from_iter(shown.finish(&found, inference, options, profile.records, &properties.sql)?)
        } else if has_runs {
            self.galleries_of_logs(&paths, &profile)?
        } else {
            Vec::new()
        };
        let inspection = Inspection {
            version: 1,
            files: found.files.len() as u64,
            bytes: total_size(&found.files),
            compression,
            record: kind.word(),
            is_selection,
            profile,
            galleries,
            title,
            runs: has_runs.then(|| self.runs(&paths, &found)).transpose()?,
        };
        if let Some(page) = page {
            page.write(&inspection.to_html())?;
        }
        Ok(inspection)
    }

    fn profile(
        &self,
        files: &[Arc<InputFile>],
        kind: RecordKind,
        detail: Detail,
        expected: &Expectations,
        shown: &RecordSample,
    ) -> Result<Worker> {
        let threads = self.monitor().budget.threads(self.opener.threads, detail.bytes().max(1));
        self.monitor().start_step(total_size(files));
        let shared: Vec<_> = files
            .iter()
            .enumerate()
            .map(|(index, file)| SharedFile { index, file, reading: Mutex::new(FileProgress::NotYet) })
            .collect();
        // Each file is offered again at the end, so that idle threads help with those still being read.
        let jobs: Vec<_> =
            shared.iter().chain(shared.iter().cycle().take(shared.len().max(threads) + threads)).collect();
        let start = || Worker::new(kind, self.options.lists, detail, expected);
        let prefetch = Prefetch::of_files(files, self.monitor());
        let workers = parallel::fold(&jobs, threads, start, |worker, shared| {
            let _fetched = prefetch.begin(shared.index);
            while self.take_records(shared, worker, kind, shown)? {
                let Worker { profiler, held, .. } = worker;
                for record in held.records() {
                    if self.observe_record(record, shared.file, kind, profiler)? {
                        shown.observe(record, shared.index);
                    }
                }
            }
            Ok(())
        })?;
        let merge = |mut all: Worker, other: Worker| {
            all.profiler.merge(other.profiler);
            other
                .compression
                .into_iter()
                .for_each(|(codec, files)| *all.compression.entry(codec).or_default() += files);
            all
        };
        Ok(workers.into_iter().reduce(merge).unwrap_or_else(start))
    }

    /// Copies the file's next records to the worker, and says whether there were any.
    fn take_records(
        &self,
        shared: &SharedFile<'_>,
        worker: &mut Worker,
        kind: RecordKind,
        shown: &RecordSample,
    ) -> Result<bool> {
        let mut reading = lock(&shared.reading);
        let mut reader = match std::mem::replace(&mut *reading, FileProgress::Done) {
            FileProgress::Done => return Ok(false),
            FileProgress::Open(reader) => reader,
            FileProgress::NotYet => {
                let reader = Records::open(shared.file, Pass::Final, &self.options, self.monitor())?;
                Box::new(reader.growing(kind == RecordKind::Event))
            }
        };
        let Worker { held, compression, .. } = worker;
        held.clear();
        while !held.is_large() {
            let was_there = reader.next(|record| {
                held.push(record);
                Ok(())
            })?;
            if !was_there {
                shown.note_end(shared.index, reader.position().record);
                *compression.entry(reader.codec_name()).or_default() += 1;
                return Ok(!held.is_empty());
            }
        }
        *reading = FileProgress::Open(reader);
        Ok(true)
    }

    /// Says whether the record is one that a gallery could show as a row.
    #[inline]
    fn observe_record(
        &self,
        Record { payload, position, .. }: Record<'_>,
        file: &InputFile,
        kind: RecordKind,
        profiler: &mut Profiler,
    ) -> Result<bool> {
        match profiler.observe(payload) {
            Likeness::Malformed(cause) => {
                let error = Error::malformed(
                    position,
                    if kind == RecordKind::Auto { "Example" } else { kind.name() },
                    cause,
                );
                let error = error.in_file(file.name());
                let bytes = (payload.len() + FRAMING) as u64;
                OnDamage::as_asked(&self.options).meet(error, self.monitor(), || bytes)?;
            }
            Likeness::Unlike | Likeness::Ranking if kind != RecordKind::Event => {
                let name = file.name().to_string();
                self.monitor().foreign_records(|found| found.add(&name, position, 0));
            }
            _ => return Ok(kind != RecordKind::Event),
        }
        Ok(false)
    }
}
