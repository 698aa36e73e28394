//! Makes tables: finds their files, and settles their schemas.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tfarrow_bridge::events::View;
use tfarrow_bridge::{Declarations, Format, Layout, RecordKind};

use crate::distributed::Cluster;
use crate::events::EventTable;
use crate::files::{Finder, Found, InputFile, total_size};
use crate::other_formats::OtherFormat;
use crate::sample::{Sample, Sampler};
use crate::table::{Content, Records, Table};
use crate::text::TextTable;
use crate::{Error, Infer, Monitor, ReadOptions, Result, declare, feed, lock, suggest, tfds};

/// Up to this size, all records are read rather than risk a wrong schema that cannot be put right.
const SMALL_INPUT: u64 = 1 << 30;

pub(crate) fn is_small(files: &[Arc<InputFile>]) -> bool {
    total_size(files) <= SMALL_INPUT && !files.iter().any(|file| file.is_pipe())
}

#[derive(Debug)]
pub(crate) struct Opener {
    pub(crate) finder: Finder,
    pub(crate) monitor: Monitor,
    pub(crate) threads: usize,
    pub(crate) cluster: Option<Arc<dyn Cluster>>,
    /// Whether whoever runs the scans starts again when a sample was wrong.
    pub(crate) can_restart: bool,
    /// The features that some table has given their declared type.
    typed: Mutex<HashSet<String>>,
}

impl Opener {
    pub(crate) fn new(threads: usize, can_restart: bool) -> Self {
        Self {
            finder: Finder::default(),
            monitor: Monitor::default(),
            threads,
            cluster: None,
            can_restart,
            typed: Mutex::default(),
        }
    }

    pub(crate) fn open(&self, inputs: &[PathBuf], options: &ReadOptions) -> Result<Arc<Table>> {
        if let Some(table) = feed::open(inputs, options, self)? {
            return Ok(table);
        }
        let declared = declare::load(options, &self.monitor)?;
        let found = self.finder.find(inputs, options, &self.monitor)?;
        found.report_missing(&self.monitor)?;
        if options.record == RecordKind::Event {
            found.refuse_other_format()?;
        }
        let content = match found.format {
            Some(format) => {
                if options.schema.is_some() || options.message.is_some() {
                    let format = format.extension();
                    self.monitor.note(format!("a schema or a message does not apply to {format} files"));
                }
                match format {
                    Format::Csv | Format::JsonLines => {
                        Content::Text(TextTable::open(format, &found.files, options, &self.monitor)?.into())
                    }
                    _ => Content::Other(OtherFormat::open(format, &found.files, &self.monitor)?),
                }
            }
            None => match options.events {
                Some(view) => Content::Events(EventTable::new(view, &found, (0, false))?.into()),
                None => self.infer(&found, options, declared)?,
            },
        };
        if options.record == RecordKind::Auto
            && content.records().is_none_or(|records| records.tfds.is_none())
        {
            tfds::mention_mixed_splits(&found.files, &self.monitor);
        }
        Table::new(found.files, found.root, content, options, &self.monitor)
            .inspect(|table| self.note_types(table))
    }

    fn infer(&self, found: &Found, options: &ReadOptions, mut declared: Declarations) -> Result<Content> {
        let tfds = match options.record == RecordKind::Auto && declared.leaves_room_for_tfds() {
            true => tfds::recognise(&found.files, &found.root, &mut declared, &self.monitor)?,
            false => None,
        };
        let sampler = self.sampler(&found.files, options, &declared);
        let mut sample = sampler.some()?;
        if sample.kind(found, options, &self.monitor) == RecordKind::Event {
            if options.schema.is_some() {
                self.monitor.note("a schema does not apply to event files".to_owned());
            }
            let sampled = (sample.inference.records(), sample.is_complete);
            return Ok(Content::Events(EventTable::new(View::All, found, sampled)?.into()));
        }
        let mut layout = sample.inference.finish()?;
        let lacks_typed_feature = options.types.keys().any(|feature| !layout.has_typed(feature));
        let wants_all = match options.infer {
            Infer::Auto => (!self.can_restart || lacks_typed_feature) && is_small(&found.files),
            infer => infer == Infer::All,
        };
        if wants_all && !sample.is_complete && layout.depends_on_sample() {
            sample = sampler.all()?;
            layout = sample.inference.finish()?;
        }
        Ok(Content::Records(self.settle(&sample, layout, options, (declared, tfds))?.into()))
    }

    pub(crate) fn sampler<'a>(
        &'a self,
        files: &'a [Arc<InputFile>],
        options: &'a ReadOptions,
        declared: &'a Declarations,
    ) -> Sampler<'a> {
        let Self { threads, monitor, cluster, .. } = self;
        Sampler { files, options, declared, threads: *threads, monitor, cluster: cluster.as_ref() }
    }

    /// The same files, with a schema from all their records.
    pub(crate) fn widen(&self, table: &Arc<Table>) -> Result<Arc<Table>> {
        let Table { files, options, root, content, .. } = &**table;
        if let Content::Feed(feed) = content {
            return feed::table(feed.widen(self)?, options, self);
        }
        let Some(Records { declared, tfds, .. }) = content.records() else { return Ok(Arc::clone(table)) };
        let sample = self.sampler(files, options, declared).all()?;
        if let Some(damage) = sample.damage().filter(|_| !options.skips_damage()) {
            return Err(damage);
        }
        let records =
            self.settle(&sample, sample.inference.finish()?, options, (declared.clone(), tfds.clone()))?;
        Table::new(files.clone(), root.clone(), Content::Records(records.into()), options, &self.monitor)
    }

    fn settle(
        &self,
        sample: &Sample,
        layout: Layout,
        options: &ReadOptions,
        (declared, tfds): (Declarations, Option<tfds::Folder>),
    ) -> Result<Records> {
        let (sampled, damage) = (sample.inference.records(), sample.damage());
        match &damage {
            Some(_) if options.skips_damage() => {}
            Some(damage) if sampled == 0 => return Err(damage.clone()),
            Some(_) => self.monitor.suspect(damage.clone()),
            None => {}
        }
        layout.warnings().iter().for_each(|text| self.monitor.warn(text.clone()));
        sample.report_foreign(&self.monitor);
        layout.notes().iter().for_each(|text| self.monitor.note(text.clone()));
        self.monitor.leave_out(layout.left_out().to_vec());
        let (is_complete, mean_size) = (sample.is_complete, sample.bytes / sampled.max(1));
        let observations = sample.inference.observations();
        Ok(Records { layout, sampled, is_complete, mean_size, damage, declared, observations, tfds })
    }

    pub(crate) fn note_types(&self, table: &Table) {
        lock(&self.typed)
            .extend(table.options.types.keys().filter(|name| table.content.has_typed(name)).cloned());
    }

    pub(crate) fn has_typed(&self, name: &str) -> bool {
        lock(&self.typed).contains(name)
    }

    /// Refuses a type for a feature that no table has had. One set of options serves all the tables
    /// of a query, so this waits until they are all open.
    pub(crate) fn check_types(&self, table: &Table) -> Result<()> {
        let is_unused = |name: &&String| !self.has_typed(name) && !table.content.has_typed(name);
        let records = table.content.records();
        let Some(feature) = table.options.types.keys().find(is_unused) else { return Ok(()) };
        let hint = match records.map(|records| records.layout.record_kind()) {
            // With no record there is no value to get wrong.
            Some(_) if records.is_some_and(|records| records.sampled == 0) => return Ok(()),
            None if matches!(table.content, Content::Other(_)) => {
                "a Parquet or Arrow file has its types; SQL can cast them".to_owned()
            }
            None if table.content.is_feed() => {
                "the fields in a cache have their types; SQL can cast them".to_owned()
            }
            None if matches!(table.content, Content::Events(_)) => {
                "the columns of event files have their types; SQL can cast them".to_owned()
            }
            Some(RecordKind::Raw | RecordKind::Message) => {
                "a type is for a feature of an Example; in SQL, `decode_raw` takes any bytes".to_owned()
            }
            _ if table.is_sampled() => {
                "the schema came from a sample; `--infer all` looks in every record".to_owned()
            }
            _ => {
                let names: Vec<_> = table.schema.fields().iter().map(|field| field.name().clone()).collect();
                suggest::column(feature, &names, "")
            }
        };
        Err(Error::query(format!("a type is given for {feature:?}, and there is no such feature or column"))
            .with_hint(hint))
    }
}
