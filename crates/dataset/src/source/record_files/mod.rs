//! Files of records, one row for each.

mod cached;
mod declare;
mod reader;
mod sample;
mod screen;
pub(crate) mod tfds;

use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use tfarrow_bridge::events::View;
use tfarrow_bridge::validate::Validation;
use tfarrow_bridge::{ColumnInfo, Declarations, Layout, Members, Observations, RecordKind};

pub(crate) use cached::{CachedScan, Coverage, Needs, Route};
pub(crate) use declare::load as load_declarations;
pub(crate) use sample::{Observed, Observer, SampledRecords, Sampler};

use self::cached::{CachedReader, CachedSample, Entries};
use self::sample::new_inference;
use super::logs::Logs;
use super::{Opened, Opening, Reader, Sampled, Source, Wanted};
use crate::find::Found;
use crate::store::{InputFile, is_small};
use crate::{Error, Infer, ReadOptions, Result};

#[derive(Debug, Clone)]
pub(crate) struct RecordFiles {
    pub(crate) layout: Layout,
    /// The first damage that inference met.
    pub(crate) damage: Option<Error>,
    pub(crate) tfds: Option<tfds::Folder>,
    declared: Declarations,
    sampled: u64,
    basis: Basis,
    /// What the layout has been narrowed to.
    members: Option<Members>,
    /// The layout before that.
    whole_layout: Layout,
    /// What the column cache has of the files, once that has been looked for.
    entries: Arc<OnceLock<Arc<Entries>>>,
}

/// What inference has found.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Basis {
    observations: Observations,
    is_complete: bool,
    mean_size: u64,
}

/// From this, another process arrives at the same layout.
#[derive(Serialize, Deserialize)]
pub(crate) struct RecordsRecipe {
    declared: Vec<tfarrow_bridge::Step>,
    basis: Basis,
    members: Option<Members>,
}

/// Infers the schema of `found`, which may turn out to be event logs.
pub(super) fn open(
    found: &Found,
    mut declared: Declarations,
    opening: &Opening<'_>,
) -> Result<Arc<dyn Source>> {
    let Opening { options, monitor, .. } = *opening;
    let tfds = tfds::recognise(found, &mut declared, options, monitor)?;
    let sampler = Sampler { files: &found.files, declared: &declared, opening };
    // Whoever asks for a sample gets the schema of one, whatever is cached.
    let (mut sample, mut entries) = if options.infer == Infer::Sample {
        (sampler.some()?, None)
    } else {
        let CachedSample { sample, entries } = sampler.with_cache(|others| others.some())?;
        (sample, Some(entries))
    };
    if sample.kind(found, options, monitor)? == RecordKind::Event {
        if options.schema.is_some() {
            monitor.note("a schema does not apply to event files".to_owned());
        }
        let mut logs = Logs::new(View::All, &found.files, &found.root)?;
        logs.sampled.rows = sample.inference.records();
        logs.sampled.is_complete = sample.is_complete();
        return Ok(Arc::new(logs));
    }
    let mut layout = sample.inference.finish()?;
    let lacks_typed_feature = options.types.keys().any(|feature| !layout.has_typed(feature));
    let wants_all = match options.infer {
        Infer::Auto => (!opening.can_restart || lacks_typed_feature) && is_small(&found.files),
        infer => infer == Infer::All,
    };
    if wants_all && !sample.is_complete() && layout.depends_on_sample() {
        let all = sampler.with_cache(|others| others.all())?;
        sample = all.sample;
        entries = Some(all.entries);
        layout = sample.inference.finish()?;
    }
    Ok(Arc::new(RecordFiles { tfds, ..RecordFiles::settle(&sample, entries, layout, &sampler)? }))
}

impl RecordFiles {
    /// All that inference goes by, TFDS's description included.
    pub(crate) fn declared(&self) -> &Declarations {
        &self.declared
    }

    /// Tells the user what the sample has shown. `entries` are those that it has drawn on, if it has looked for any.
    fn settle(
        sample: &SampledRecords,
        entries: Option<Entries>,
        layout: Layout,
        sampler: &Sampler<'_>,
    ) -> Result<Self> {
        let Opening { options, monitor, .. } = *sampler.opening;
        let sampled = sample.inference.records();
        let damage = sample.damage();
        match &damage {
            Some(_) if options.skips_damage() => {}
            Some(damage) if sampled == 0 => return Err(damage.clone()),
            Some(_) => monitor.suspect(damage.clone()),
            None => {}
        }
        for text in layout.warnings() {
            monitor.warn(text.clone());
        }
        sample.report_foreign(monitor);
        sample.report_oddities(&layout, monitor);
        for text in layout.notes() {
            monitor.note(text.clone());
        }
        monitor.leave_out(layout.left_out().to_vec());
        let basis = Basis {
            observations: sample.inference.observations(),
            is_complete: sample.is_complete(),
            mean_size: sample.bytes() / sampled.max(1),
        };
        Ok(Self {
            whole_layout: layout.clone(),
            entries: Arc::new(entries.map(Arc::new).map(OnceLock::from).unwrap_or_default()),
            layout,
            damage,
            tfds: None,
            declared: sampler.declared.clone(),
            sampled,
            basis,
            members: None,
        })
    }

    pub(super) fn from_recipe(
        RecordsRecipe { declared, basis, members }: RecordsRecipe,
        options: &ReadOptions,
    ) -> Result<Self> {
        let declared = Declarations::from_steps(&declared)?;
        let mut inference = new_inference(options, &declared);
        inference.add(&basis.observations);
        let whole_layout = inference.finish()?;
        let sampled = inference.records();
        let narrowed = members.as_ref().and_then(|members| whole_layout.narrowed(members));
        let layout = narrowed.unwrap_or_else(|| whole_layout.clone());
        let entries = Arc::default();
        Ok(Self {
            layout,
            damage: None,
            tfds: None,
            declared,
            sampled,
            basis,
            members,
            whole_layout,
            entries,
        })
    }
}

impl Source for RecordFiles {
    fn schema(&self) -> &SchemaRef {
        self.layout.schema()
    }

    fn format(&self) -> &'static str {
        "tfrecord"
    }

    fn reader(self: Arc<Self>, wanted: Wanted) -> Result<Box<dyn Reader>> {
        let skips = wanted.options.skips_mismatches();
        let validation = if skips { Validation::new(&self.layout, &self.declared)? } else { None };
        let needs = Needs {
            columns: &wanted.columns,
            payloads: wanted.payloads,
            new_features: wanted.new_features,
            hints: wanted.hints.iter().chain(&wanted.changing_hints).cloned().collect(),
        };
        let entries = self.entries(&wanted.files, &wanted.options, &wanted.monitor);
        let cached = CachedScan::new(&self, entries, &wanted.options, needs);
        let plain = reader::RecordsReader::new(&self.layout, validation, wanted)?;
        Ok(match cached {
            Some(scan) => Box::new(CachedReader::new(plain, scan)),
            None => Box::new(plain),
        })
    }

    fn recipe(&self) -> Option<super::SourceRecipe> {
        Some(super::SourceRecipe::Records(Box::new(RecordsRecipe {
            declared: self.declared.steps(),
            basis: self.basis.clone(),
            members: self.members.clone(),
        })))
    }

    fn sampled(&self) -> Sampled {
        let is_complete = self.basis.is_complete;
        Sampled {
            rows: self.sampled,
            is_complete,
            can_change: !is_complete && self.layout.depends_on_sample(),
        }
    }

    fn widen(&self, files: &[Arc<InputFile>], opening: &Opening<'_>) -> Result<Option<Opened>> {
        let sampler = Sampler { files, declared: &self.declared, opening };
        let CachedSample { sample, entries } = sampler.with_cache(|others| others.all())?;
        if let Some(damage) = sample.damage().filter(|_| !opening.options.skips_damage()) {
            return Err(damage);
        }
        let layout = sample.inference.finish()?;
        let wider =
            Self { tfds: self.tfds.clone(), ..Self::settle(&sample, Some(entries), layout, &sampler)? };
        Ok(Some(Opened { source: Arc::new(wider), files: files.to_vec() }))
    }

    fn narrowed(&self, members: &Members) -> Option<Arc<dyn Source>> {
        let layout = self.layout.narrowed(members)?;
        Some(Arc::new(Self { layout, members: Some(members.clone()), ..self.clone() }))
    }

    fn bytes_per_row(&self, column: usize) -> u64 {
        self.layout.bytes_per_row(column)
    }

    fn record_size(&self) -> Option<u64> {
        Some(self.basis.mean_size)
    }

    fn record_kind(&self) -> Option<RecordKind> {
        Some(self.layout.record_kind())
    }

    fn describe(&self, column: usize) -> ColumnInfo {
        self.layout.describe(column)
    }

    fn has_typed(&self, name: &str) -> bool {
        self.layout.has_typed(name)
    }

    fn takes_hint(&self, columns: &[String]) -> bool {
        columns.iter().all(|name| self.schema().fields().find(name).is_some())
    }

    fn why_no_types(&self) -> Option<&'static str> {
        match self.layout.record_kind() {
            RecordKind::Raw => Some("raw records have one column, `record`"),
            RecordKind::Message => {
                Some("a type is for a feature of an Example; in SQL, `decode_raw` takes any bytes")
            }
            _ => None,
        }
    }
}
