//! Says what is in a data set, from one parallel pass.

mod gallery;
mod html;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use tfarrow_bridge::{Likeness, Profile, Profiler, RecordKind};
use tfarrow_core::Position;
use tfarrow_core::wire::FRAMING;

use crate::error::redact;
use crate::records::{OnDamage, Records};
use crate::session::to_paths;
use crate::sink::{Inputs, Permission, Staging, Supersedes};
use crate::source::{Sampler, load_declarations};
use crate::store::{InputFile, Pass, Place, Prefetch, total_size};
use crate::{Error, Result, Session, lock, parallel};
use gallery::Gallery;

/// How much a thread takes at a time from a file that it shares with others.
const HELPING: usize = 256 << 10;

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
    /// What the records are, as [`RecordKind::word`] spells it.
    pub record: &'static str,
    /// What is in the records.
    #[serde(flatten)]
    pub profile: Profile,
    #[serde(skip)]
    gallery: Gallery,
    #[serde(skip)]
    title: String,
}

impl Inspection {
    /// One self-contained page, with histograms and a gallery of images. It has no scripts.
    pub fn to_html(&self) -> String {
        html::page(self).into_string()
    }
}

/// A file that several threads may take records from.
struct Shared<'a> {
    index: usize,
    file: &'a InputFile,
    reading: Mutex<Reading>,
}

enum Reading {
    NotYet,
    Open(Box<Records>),
    Done,
}

/// One thread's results, and its buffers.
struct Worker {
    profiler: Profiler,
    gallery: Gallery,
    compression: BTreeMap<String, u64>,
    payloads: Vec<u8>,
    records: Vec<(Position, Range<usize>)>,
}

impl Session {
    /// Reads every record of `inputs`, and reports on the files and on each feature.
    ///
    /// With `html`, the report is also written there as [a page](Inspection::to_html), replacing
    /// a file only if its flag is set.
    pub fn inspect(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        html: Option<(&Path, bool)>,
    ) -> Result<Inspection> {
        let (inputs, options, monitor) = (to_paths(inputs), &self.options, self.monitor());
        let found = self.find_records(&inputs)?;
        found.report_missing(monitor)?;
        let stage = |(path, overwrite)| {
            let permission = Permission { overwrite, inputs: Inputs::of(&found.files, options) };
            Staging::file(&Place::parse_output(path, options)?, Supersedes::Nothing, permission, monitor)
        };
        let page = html.map(stage).transpose()?;
        let (declared, opening) = (&load_declarations(options, monitor)?, &self.opener.opening(options));
        let sample = Sampler { files: &found.files, declared, opening }.some()?;
        sample.report_foreign(monitor);
        // All the records, not the sample, decide whether there are feature lists.
        let kind = match sample.kind(&found, options, monitor)? {
            RecordKind::Example | RecordKind::Sequence => options.record,
            other => other,
        };

        let Worker { profiler, gallery, compression, .. } = self.profile(&found.files, kind)?;
        let (profile, layout) = profiler.finish()?;
        layout.warnings().iter().for_each(|warning| monitor.warn(warning.clone()));
        let kind = if kind == RecordKind::Auto { layout.record_kind() } else { kind };
        let names: Vec<_> = inputs.iter().take(3).map(|input| redact(&input.to_string_lossy())).collect();
        let inspection = Inspection {
            version: 1,
            files: found.files.len() as u64,
            bytes: total_size(&found.files),
            compression,
            record: kind.word(),
            profile,
            gallery,
            title: names.join(", ") + if inputs.len() > names.len() { ", …" } else { "" },
        };
        if let Some(((page, name), (path, _))) = page.zip(html) {
            let fault = |error| Error::from(error).in_file(redact(&path.to_string_lossy()));
            page.write(&name, |sink| sink.write_all(inspection.to_html().as_bytes()).map_err(fault))?;
            page.commit()?;
        }
        Ok(inspection)
    }

    fn profile(&self, files: &[Arc<InputFile>], kind: RecordKind) -> Result<Worker> {
        let threads = self.opener.threads;
        self.monitor().start_step(total_size(files));
        let shared: Vec<_> = files
            .iter()
            .enumerate()
            .map(|(index, file)| Shared { index, file, reading: Mutex::new(Reading::NotYet) })
            .collect();
        // Each file is offered again at the end, so that idle threads help with those still being read.
        let jobs: Vec<_> =
            shared.iter().chain(shared.iter().cycle().take(shared.len().max(threads) + threads)).collect();
        let start = || Worker {
            profiler: Profiler::new(kind, self.options.lists),
            gallery: Gallery::default(),
            compression: BTreeMap::new(),
            payloads: Vec::new(),
            records: Vec::new(),
        };
        let prefetch = Prefetch::of_files(files, self.monitor());
        let workers = parallel::fold(&jobs, threads, start, |worker, shared| {
            let _fetched = prefetch.begin(shared.index);
            while self.take_records(shared, worker, kind)? {
                self.observe_records(shared, worker, kind)?;
            }
            Ok(())
        })?;
        let merge = |mut all: Worker, other: Worker| {
            all.profiler.merge(other.profiler);
            all.gallery.merge(other.gallery);
            other
                .compression
                .into_iter()
                .for_each(|(codec, files)| *all.compression.entry(codec).or_default() += files);
            all
        };
        Ok(workers.into_iter().reduce(merge).unwrap_or_else(start))
    }

    /// Copies the file's next records to the worker, and says whether there were any.
    fn take_records(&self, shared: &Shared<'_>, worker: &mut Worker, kind: RecordKind) -> Result<bool> {
        let mut reading = lock(&shared.reading);
        let mut reader = match std::mem::replace(&mut *reading, Reading::Done) {
            Reading::Done => return Ok(false),
            Reading::Open(reader) => reader,
            Reading::NotYet => {
                let reader = Records::open(shared.file, Pass::Final, &self.options, self.monitor())?;
                *worker.compression.entry(reader.compression().to_string()).or_default() += 1;
                Box::new(reader.growing(kind == RecordKind::Event))
            }
        };
        let Worker { payloads, records, .. } = worker;
        payloads.clear();
        records.clear();
        while payloads.len() + 16 * records.len() < HELPING {
            let was_there = reader.next(|record| {
                records.push((record.position, payloads.len()..payloads.len() + record.payload.len()));
                payloads.extend_from_slice(record.payload);
                Ok(())
            })?;
            if !was_there {
                return Ok(!records.is_empty());
            }
        }
        *reading = Reading::Open(reader);
        Ok(true)
    }

    fn observe_records(&self, shared: &Shared<'_>, worker: &mut Worker, kind: RecordKind) -> Result<()> {
        for (position, range) in &worker.records {
            let (payload, key) = (&worker.payloads[range.clone()], (position.record, shared.index));
            match worker.profiler.observe(payload) {
                Likeness::Malformed(cause) => {
                    let error = Error::malformed(
                        *position,
                        if kind == RecordKind::Auto { "Example" } else { kind.name() },
                        cause,
                    );
                    let (error, bytes) =
                        (error.in_file(shared.file.name()), (payload.len() + FRAMING) as u64);
                    OnDamage::as_asked(&self.options).meet(error, self.monitor(), || bytes)?;
                }
                Likeness::Unlike | Likeness::Ranking if kind != RecordKind::Event => {
                    let file = shared.file.name().to_string();
                    self.monitor().foreign_records(|found| found.add(&file, *position, 0));
                }
                _ if matches!(kind, RecordKind::Raw | RecordKind::Message | RecordKind::Ranking) => {}
                _ if kind == RecordKind::Event => worker.gallery.consider_event(payload, key, shared.file),
                _ => worker.gallery.consider(payload, key, shared.file),
            }
        }
        Ok(())
    }
}
