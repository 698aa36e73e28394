//! Deals a stream of rows to the shards of their splits, in one pass.
//!
//! A shard's name has the number of all shards, which is known only at the end. So shards are written under
//! provisional names in a local folder, and then renamed or uploaded.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle};

use arrow::array::{Array, AsArray, BooleanArray, LargeBinaryArray, RecordBatch};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use indexmap::IndexMap;
use tfarrow_bridge::{Codec, Format, Meaning, TfdsEncoder, Written};

use super::{SplitShards, TfdsMetadata, no_rows};
use crate::sink::partitions::{as_text, text_at};
use crate::sink::scratch::place_in_draft;
use crate::sink::splits::how_to_rename;
use crate::sink::{Encoding, Inputs, Permission, Staging, Supersedes, Writer};
use crate::source::Opener;
use crate::store::Place;
use crate::{Batches, Error, Result, lock, parallel};

/// A shard ends with the record that reaches this size. TFDS's own have from 64 MiB to 1 GiB.
const SHARD_BYTES: u64 = 128 << 20;
/// Each open shard has threads and buffers. With more splits than this, shards end early.
const MOST_OPEN_SHARDS: usize = 128;
/// How many runs of records wait for the thread that writes a file.
const WAITING_RUNS: usize = 2;

/// One file of a shard, and the thread that writes it.
struct OpenFile<'scope> {
    records: mpsc::SyncSender<RecordBatch>,
    thread: ScopedJoinHandle<'scope, Result<Written>>,
}

#[derive(Default)]
struct Split<'scope> {
    finished: Vec<Written>,
    /// The shard that is being written, in each container. Empty between shards.
    open: Vec<OpenFile<'scope>>,
    open_bytes: u64,
}

struct Dealer<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    /// One for each container.
    writers: &'env [Writer],
    provisional: &'env Staging,
    /// That of the one column of records.
    schema: &'env SchemaRef,
    threads: usize,
    splits: IndexMap<String, Split<'scope>>,
    /// For each row whose record has not come yet, the position of its split.
    awaited: VecDeque<usize>,
}

fn provisional_name(split: usize, shard: usize, format: Format) -> PathBuf {
    format!("{split}-{shard}.{}", format.extension()).into()
}

fn holds_media(field: &Field) -> bool {
    matches!(Meaning::of(field), Some(Meaning::Image | Meaning::Video | Meaning::Audio(_)))
}

/// TFDS has its own meaning for `all`, and for most signs in the name of a split.
fn check_split(name: Option<&str>) -> Result<&str> {
    let Some(name) = name else {
        return Err(Error::query("some rows have no split, and in TFDS each has one")
            .with_hint("`--set \"split = coalesce(split, 'train')\"` gives them one"));
    };
    let is_word = name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    if is_word && name.contains(|c: char| c.is_ascii_alphanumeric()) && name != "all" && name.len() <= 100 {
        return Ok(name);
    }
    Err(Error::query(format!("TFDS takes no split that is named {name:?}")).with_hint(format!(
        "a name has up to 100 letters, digits, _ and -, and is not `all`; {}",
        how_to_rename(name)
    )))
}

impl Split<'_> {
    /// Waits until the open shard is written, if there is one.
    fn end_shard(&mut self) -> Result<()> {
        // A thread ends its file when its sender is dropped, and they all do that at once.
        let threads: Vec<_> = self.open.drain(..).map(|file| file.thread).collect();
        let mut written = None;
        for thread in threads {
            written = Some(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        self.finished.extend(written);
        self.open_bytes = 0;
        Ok(())
    }
}

impl Dealer<'_, '_> {
    /// Notes the split of the next row.
    fn expect(&mut self, split: Option<&str>) -> Result<()> {
        let position = match split.and_then(|name| self.splits.get_index_of(name)) {
            Some(known) => known,
            None => self.splits.insert_full(check_split(split)?.to_owned(), Split::default()).0,
        };
        self.awaited.push_back(position);
        Ok(())
    }

    /// Takes the records of the earliest rows that are awaited.
    fn deal(&mut self, records: &LargeBinaryArray) -> Result<()> {
        let splits: Vec<_> = self.awaited.drain(..records.len()).collect();
        let mut present = splits.clone();
        present.sort_unstable();
        present.dedup();
        for split in present {
            let is_own: Vec<_> = splits.iter().map(|&own| own == split).collect();
            self.append(split, filter(records, &BooleanArray::from(is_own))?.as_binary())?;
        }
        Ok(())
    }

    fn append(&mut self, position: usize, records: &LargeBinaryArray) -> Result<()> {
        let mut rest = records.clone();
        while !rest.is_empty() {
            if self.splits[position].open.is_empty() {
                self.begin_shard(position)?;
            }
            let split = &mut self.splits[position];
            let offsets = rest.value_offsets();
            let size_with = |end: i64| split.open_bytes + (end - offsets[0]) as u64;
            let count = offsets.partition_point(|&end| size_with(end) < SHARD_BYTES).min(rest.len());
            split.open_bytes = size_with(offsets[count]);
            let run = RecordBatch::try_new(Arc::clone(self.schema), vec![Arc::new(rest.slice(0, count))])?;
            // A thread that takes no more has failed, and ending the shard tells why.
            let has_failed = split.open.iter().any(|file| file.records.send(run.clone()).is_err());
            if has_failed || split.open_bytes >= SHARD_BYTES {
                split.end_shard()?;
            }
            rest = rest.slice(count, rest.len() - count);
        }
        Ok(())
    }

    fn begin_shard(&mut self, position: usize) -> Result<()> {
        let open = self.splits.values_mut().filter(|split| !split.open.is_empty()).collect::<Vec<_>>();
        if open.len() >= MOST_OPEN_SHARDS
            && let Some(largest) = open.into_iter().max_by_key(|split| split.open_bytes)
        {
            largest.end_shard()?;
        }
        let split = &mut self.splits[position];
        let provisional = self.provisional;
        for writer in self.writers {
            let name = provisional_name(position, split.finished.len(), writer.format());
            // Only ArrayRecord has work to share, which is its compression.
            let threads = if writer.format() == Format::ArrayRecord { self.threads } else { 1 };
            let encoding = Encoding { schema: self.schema, threads, first_row: 0 };
            let (records, runs) = mpsc::sync_channel(WAITING_RUNS);
            let write = move || writer.write_one(provisional, &name, runs.into_iter().map(Ok), encoding);
            split
                .open
                .push(OpenFile { records, thread: thread::Builder::new().spawn_scoped(self.scope, write)? });
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<SplitShards>> {
        let mut finished = Vec::new();
        for (name, mut split) in self.splits {
            split.end_shard()?;
            finished.push(SplitShards { name, shards: split.finished });
        }
        Ok(finished)
    }
}

impl Writer {
    pub(in crate::sink) fn write_for_tfds(
        &self,
        batches: Batches<'_>,
        inputs: &Inputs,
        opener: &Opener,
    ) -> Result<(Staging, Vec<Written>)> {
        let monitor = &opener.monitor;
        let mut metadata = self.tfds.clone();
        metadata.name_after(&self.target.place);
        let expected: Vec<_> = metadata.names().collect();
        let supersedes = Supersedes::Series(self.format());
        let staging =
            Staging::new(&self.target.place, &expected, supersedes, self.permission(inputs), monitor)?;
        let local = Place { store: None, path: self.spill_dir(monitor).folder };
        let provisional = Staging::new(&local, &[], Supersedes::Nothing, Permission::default(), monitor)?;

        let formats: Vec<_> = [self.format()].into_iter().chain(self.target.files.second_format).collect();
        let writers: Vec<_> = formats.iter().map(|&format| self.for_shards_in(format)).collect();
        let schema = Arc::new(Schema::new(vec![Field::new("record", DataType::LargeBinary, true)]));
        let splits = thread::scope(|scope| {
            let mut dealer = Dealer {
                scope,
                writers: &writers,
                provisional: &provisional,
                schema: &schema,
                threads: opener.threads,
                splits: IndexMap::new(),
                awaited: VecDeque::new(),
            };
            self.deal_rows(batches, &mut dealer, &mut metadata, opener)?;
            dealer.finish()
        })?;

        let mut moves = Vec::<(PathBuf, PathBuf)>::new();
        for (position, split) in splits.iter().enumerate() {
            for &format in &formats {
                let names = metadata.shard_names(&split.name, format, split.shards.len())?;
                let with_old = |(shard, name)| (provisional_name(position, shard, format), name);
                moves.extend(names.into_iter().enumerate().map(with_old));
            }
        }
        let draft = provisional.draft().unwrap_or_default();
        parallel::map(&moves, opener.threads, |(old, name)| staging.take(&draft.join(old), name))?;
        metadata.write(&staging, &splits, &formats)?;
        Ok((staging, splits.into_iter().flat_map(|split| split.shards).collect()))
    }

    /// A writer of finished records, in one container.
    fn for_shards_in(&self, format: Format) -> Self {
        let mut writer = self.clone();
        writer.target.files.format = format;
        writer.options.are_framed = !self.copies_records();
        writer.options.payloads = true;
        if format != Format::ArrayRecord {
            writer.options.compression = None;
            writer.options.group_size = None;
        } else if self.schema.flattened_fields().into_iter().any(holds_media) {
            // Compressing these once more would take most of the time, and save next to nothing.
            writer.options.compression.get_or_insert(Codec::None);
        }
        writer
    }

    /// Gives `dealer` the record of each row, and `metadata` the features of records that were made here.
    fn deal_rows(
        &self,
        batches: Batches<'_>,
        dealer: &mut Dealer<'_, '_>,
        metadata: &mut TfdsMetadata,
        opener: &Opener,
    ) -> Result<()> {
        let mut encoder = None;
        for batch in batches {
            let batch = batch?;
            if batch.num_rows() == 0 {
                continue;
            }
            self.announce_splits(&batch, dealer)?;
            let rows = batch.project(&self.written)?;
            if self.copies_records() {
                dealer.deal(cast(rows.column(0), &DataType::LargeBinary)?.as_binary())?;
                continue;
            }
            let encoder = match &mut encoder {
                Some(encoder) => encoder,
                None => encoder.insert(self.tfds_encoder(&rows, opener)?),
            };
            encoder.push(&rows)?.iter().try_for_each(|records| dealer.deal(records))?;
        }
        if let Some(mut encoder) = encoder {
            encoder.flush()?.iter().try_for_each(|records| dealer.deal(records))?;
            metadata.forget_keys_without(&|key| {
                self.schema.fields().find(key).is_some() || encoder.has_feature(key)
            });
            metadata
                .files
                .extend(encoder.describe().into_iter().map(|(name, text)| (name.into(), text.into())));
        }
        if dealer.splits.is_empty() { Err(no_rows()) } else { Ok(()) }
    }

    fn tfds_encoder(&self, first: &RecordBatch, opener: &Opener) -> Result<TfdsEncoder> {
        let mut options = self.options.clone();
        options.threads = opener.threads;
        let encoder = TfdsEncoder::new(first, &options)?;
        self.refuse_idle_types(&|name| encoder.has_feature(name), opener)?;
        Ok(encoder)
    }

    /// Tells `dealer` the split of each row: by `--splits`, or by its column, or else the default.
    fn announce_splits(&self, batch: &RecordBatch, dealer: &mut Dealer<'_, '_>) -> Result<()> {
        if let Some(((splits, _), hash)) = self.target.router.splits.as_ref().zip(self.split_hash) {
            let names: Vec<_> = splits.names().collect();
            return splits
                .sides(batch.column(hash))
                .into_iter()
                .try_for_each(|side| dealer.expect(Some(names[side])));
        }
        let names = self.keys.first().map(|&key| as_text(batch, key)).transpose()?;
        let split_of =
            |row| names.as_ref().map_or(Some(self.only_split.as_str()), |names| text_at(names, row));
        (0..batch.num_rows()).try_for_each(|row| dealer.expect(split_of(row)))
    }
}

impl Staging {
    /// Makes the local `file`, which is on the disk of local output, the staged file of this name.
    fn take(&self, file: &Path, name: &Path) -> Result<()> {
        let fault = |error: io::Error| self.place_of(name).fault(error);
        let Some(scratch) = &self.scratch else {
            let upload = |sink: &mut (dyn io::Write + Send)| io::copy(&mut File::open(file)?, sink);
            return self.write(name, |sink| upload(sink).and_then(|_| fs::remove_file(file)).map_err(fault));
        };
        place_in_draft(scratch.path(), name).and_then(|place| fs::rename(file, place)).map_err(fault)?;
        lock(&self.finished).push((name.to_owned(), None));
        Ok(())
    }
}
