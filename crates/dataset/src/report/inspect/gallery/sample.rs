//! Keeps a few rows from all over a table while it is read, the same ones on any number of threads.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Field, Int64Type, Schema};
use arrow::util::display::array_value_to_string;
use tfarrow_bridge::dictionaries::interleave_rows;
use tfarrow_bridge::events::View;
use tfarrow_bridge::nested::inside_lists;
use tfarrow_bridge::{Decoder, Inference, Layout, Profile, RecordKind};
use tfarrow_core::{Position, Record};
use twox_hash::XxHash64;

use super::{Gallery, PlacedRow};
use crate::budget::Budget;
use crate::exec::{compact, stream_locally};
use crate::find::Found;
use crate::plan::{Demand, Hidden, Pipeline};
use crate::source::folder_keys;
use crate::store::InputFile;
use crate::{Plan, ReadOptions, Result, Session, lock};

const MOST_ROWS: usize = 24;
/// Fewer rows are kept of long episodes, but always one.
const MOST_BYTES: u64 = 64 << 20;
/// How many bits of a record's position in the input are its number in its file.
const RECORD_BITS: u32 = 40;

/// Keeps the items whose positions have the lowest hashes, which is a uniform sample whatever the order of the offers.
struct Reservoir<T> {
    kept: Mutex<BTreeMap<u64, Kept<T>>>,
    /// The lowest hash that was turned out. No higher one may come in, even if it would fit.
    ceiling: AtomicU64,
    most_bytes: u64,
}

struct Kept<T> {
    position: u64,
    bytes: u64,
    item: T,
}

fn hash(position: u64) -> u64 {
    XxHash64::oneshot(0, &position.to_le_bytes())
}

impl<T> Reservoir<T> {
    fn new(budget: Budget) -> Self {
        let most_bytes = MOST_BYTES.min(budget.for_statistics() / 8);
        Self { kept: Mutex::default(), ceiling: AtomicU64::new(u64::MAX), most_bytes }
    }

    #[inline]
    fn wants(&self, position: u64) -> bool {
        hash(position) < self.ceiling.load(Relaxed)
    }

    fn offer(&self, offered: Kept<T>) {
        let mut kept = lock(&self.kept);
        if !self.wants(offered.position) {
            return;
        }
        kept.insert(hash(offered.position), offered);
        while kept.len() > MOST_ROWS
            || (kept.len() > 1 && kept.values().map(|own| own.bytes).sum::<u64>() > self.most_bytes)
        {
            if let Some((hash, _)) = kept.pop_last() {
                self.ceiling.store(hash, Relaxed);
            }
        }
    }

    /// In the order of their positions.
    fn finish(self) -> Vec<T> {
        let mut kept: Vec<_> = std::mem::take(&mut *lock(&self.kept)).into_values().collect();
        kept.sort_by_key(|own| own.position);
        kept.into_iter().map(|own| own.item).collect()
    }
}

/// Whether any column has bytes or lists, without which there is nothing to show.
fn may_have_media(schema: &Schema) -> bool {
    schema.fields().iter().any(|field| {
        let (lists, leaf) = inside_lists(field.data_type());
        lists > 0 || leaf.is_nested() || leaf.is_binary()
    })
}

/// Puts the place of a record into words: its row in the table if that is known, and else its file and its number there.
struct RecordPlaces {
    files: Vec<Arc<InputFile>>,
    /// The first row of each file, as far as the files before it have been counted.
    first_rows: Vec<u64>,
}

impl RecordPlaces {
    /// `counted` has the number of records in some files. `are_rows` says whether each record is one row.
    fn new(files: &[Arc<InputFile>], counted: &BTreeMap<usize, u64>, are_rows: bool) -> Self {
        let mut first_rows = Vec::new();
        let mut next = are_rows.then_some(0);
        for (index, file) in files.iter().enumerate() {
            let Some(first) = next else { break };
            first_rows.push(first);
            next = counted.get(&index).copied().or(file.listed_records()).map(|rows| first + rows);
        }
        Self { files: files.to_vec(), first_rows }
    }

    fn of(&self, file: usize, record: u64) -> String {
        match self.first_rows.get(file) {
            Some(first) => format!("row {}", first + record),
            None => format!("record {record} in {}", self.files[file].relative.display()),
        }
    }
}

/// Samples the batches of a plan.
pub(in crate::report::inspect) struct RowSample {
    rows: Reservoir<PlacedRow>,
    /// The positions of the plan's own columns in the batches.
    own: Vec<usize>,
    naming: Naming,
    /// Whether the rows are the items of lists, so that a place is that of several.
    is_unnested: bool,
    is_wanted: bool,
    sql: String,
}

/// How the rows of a plan are told apart. Hidden columns follow the plan's own.
enum Naming {
    /// The plan has all rows, in their order.
    Counted,
    /// By the hidden columns of the file and the record.
    Records(RecordPlaces),
    /// By the hidden column of the table's row.
    TableRows,
    /// By their order among the chosen rows, since nothing else is known.
    Chosen,
    /// By the run and the step, in a view of event logs.
    Steps,
}

impl RowSample {
    /// Has `demand`, which is for all columns, also ask for what tells the rows' places.
    pub(in crate::report::inspect) fn new(plan: &Plan, demand: &mut Demand) -> Self {
        let table = plan.table();
        let properties = plan.properties();
        let is_wanted = may_have_media(plan.schema());
        let can_be_counted = table.files.len() == 1 || table.can_be_read_twice();
        let naming = if !properties.chooses_rows || !is_wanted {
            Naming::Counted
        } else if table.source.is_of_records() {
            demand.hidden.extend([Hidden::File, Hidden::Record]);
            let are_rows = table.source.record_kind() != Some(RecordKind::Event)
                && !table.options.skips_records()
                && table.splits_chosen_by_column().is_none();
            Naming::Records(RecordPlaces::new(&table.files, &BTreeMap::new(), are_rows))
        } else if can_be_counted && table.splits_chosen_by_column().is_none() {
            demand.hidden.push(Hidden::Row);
            Naming::TableRows
        } else {
            Naming::Chosen
        };
        Self {
            rows: Reservoir::new(table.monitor.budget),
            own: (0..demand.columns.len()).collect(),
            naming,
            is_unnested: properties.multiplies_rows,
            is_wanted,
            sql: properties.sql.clone(),
        }
    }

    /// `first_row` is the number of rows before `batch`.
    pub(in crate::report::inspect) fn observe(&self, batch: &RecordBatch, first_row: u64) -> Result<()> {
        if !self.is_wanted {
            return Ok(());
        }
        let positions = first_row..first_row + batch.num_rows() as u64;
        let mut wanted: Vec<_> = positions.filter(|&position| self.rows.wants(position)).collect();
        // With the lowest hashes first, no row is copied only to be turned out by another of its batch.
        wanted.sort_by_cached_key(|&position| hash(position));
        for position in wanted {
            if !self.rows.wants(position) {
                break;
            }
            // A slice would hold on to the whole batch.
            let copy = compact(&interleave_rows(&[batch], &[(0, (position - first_row) as usize)])?)?;
            let item = PlacedRow { place: self.place(&copy, position)?, row: copy.project(&self.own)? };
            self.rows.offer(Kept { position, bytes: item.row.get_array_memory_size() as u64, item });
        }
        Ok(())
    }

    fn place(&self, row: &RecordBatch, position: u64) -> Result<String> {
        let hidden =
            |nth: usize| row.column(self.own.len() + nth).as_primitive::<Int64Type>().value(0) as u64;
        let text = |name: &str| array_value_to_string(row.column(row.schema_ref().index_of(name)?), 0);
        let within = if self.is_unnested { "part of " } else { "" };
        Ok(match &self.naming {
            Naming::Counted => format!("row {position}"),
            Naming::Records(places) => format!("{within}{}", places.of(hidden(0) as usize, hidden(1))),
            Naming::TableRows => format!("{within}row {}", hidden(0)),
            Naming::Chosen => format!("number {position} of those chosen"),
            Naming::Steps if text("run")? == "." => format!("step {}", text("step")?),
            Naming::Steps => format!("step {} of {}", text("step")?, text("run")?),
        })
    }

    /// `total` is the number of all the rows.
    pub(in crate::report::inspect) fn finish(self, total: u64) -> Result<Option<Gallery>> {
        Gallery::of(self.rows.finish(), total, &self.sql)
    }
}

/// Samples records that are profiled as they are stored. Only those that are kept are decoded into rows.
pub(in crate::report::inspect) struct RecordSample {
    records: Reservoir<StoredRecord>,
    /// How many records each file has that was read to its end.
    counted: Mutex<BTreeMap<usize, u64>>,
}

struct StoredRecord {
    payload: Vec<u8>,
    position: Position,
    file: usize,
}

impl RecordSample {
    pub(in crate::report::inspect) fn new(budget: Budget) -> Self {
        Self { records: Reservoir::new(budget), counted: Mutex::default() }
    }

    /// `file` is a position among all.
    #[inline]
    pub(in crate::report::inspect) fn observe(&self, record: Record<'_>, file: usize) {
        let position = (file as u64) << RECORD_BITS | record.position.record;
        if self.records.wants(position) {
            let item = StoredRecord { payload: record.payload.to_vec(), position: record.position, file };
            self.records.offer(Kept { position, bytes: record.payload.len() as u64, item });
        }
    }

    pub(in crate::report::inspect) fn note_end(&self, file: usize, records: u64) {
        lock(&self.counted).insert(file, records);
    }

    /// Decodes the records as a table of `found` would. `inference` has that table's sample and declarations.
    pub(in crate::report::inspect) fn finish(
        self,
        found: &Found,
        mut inference: Inference,
        options: &ReadOptions,
        total: u64,
        sql: &str,
    ) -> Result<Option<Gallery>> {
        let records = self.records.finish();
        for record in &records {
            inference.observe(&record.payload);
        }
        // Features that make no table are still profiled, so they are no error here.
        let Some(layout) = inference.finish().ok().filter(|layout| may_have_media(layout.schema())) else {
            return Ok(None);
        };
        let may_choose_by_column =
            options.chosen_splits().is_some() && layout.schema().index_of("split").is_ok();
        let are_rows = !options.skips_records() && !may_choose_by_column;
        let places = RecordPlaces::new(&found.files, &lock(&self.counted), are_rows);
        let keys = folder_keys(&found.files, &found.root);
        let mut rows = Vec::new();
        let mut failures = Vec::new();
        for record in &records {
            let place = places.of(record.file, record.position.record);
            match decode(record, &layout) {
                Ok(Some(row)) => rows.push(PlacedRow { row: with_keys(&row, &keys, record.file)?, place }),
                Ok(None) => {}
                Err(error) => failures.push(format!("{place}: {error}")),
            }
        }
        let gallery = Gallery::of(rows, total, sql)?.unwrap_or_else(|| Gallery {
            rows: RecordBatch::new_empty(Arc::clone(layout.schema())),
            places: Vec::new(),
            total,
            sql: String::new(),
            failures: Vec::new(),
        });
        Ok(Some(Gallery { failures, ..gallery }))
    }
}

fn decode(record: &StoredRecord, layout: &Layout) -> Result<Option<RecordBatch>, tfarrow_bridge::Error> {
    let mut decoder = Decoder::builder(layout).build();
    decoder.push(Record::new(&record.payload, record.position))?;
    decoder.flush()
}

/// `row` with the values of its file's `key=value` folders, which may be all that it has of its label.
fn with_keys(row: &RecordBatch, keys: &[(String, ArrayRef)], file: usize) -> Result<RecordBatch> {
    let mut fields = row.schema_ref().fields().to_vec();
    let mut columns = row.columns().to_vec();
    for (name, values) in keys {
        fields.push(Arc::new(Field::new(name, values.data_type().clone(), true)));
        columns.push(values.slice(file, 1));
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

impl Session {
    /// The images and the sounds of event logs, which are rows only in views of their own. A view is read
    /// only if `profile` has met such content.
    pub(in crate::report::inspect) fn galleries_of_logs(
        &self,
        inputs: &[PathBuf],
        profile: &Profile,
    ) -> Result<Vec<Gallery>> {
        let mut galleries = Vec::new();
        for (view, kind) in [(View::Images, "image"), (View::Audio, "audio")] {
            if !profile.features.iter().flat_map(|feature| &feature.kinds).any(|own| own.kind == kind) {
                continue;
            }
            let mut options = self.options.clone();
            options.read_logs(Some(view));
            let plan = self.plan_of(self.opener.open(inputs, &options)?);
            let mut demand = plan.demand_all();
            let sample = RowSample { naming: Naming::Steps, ..RowSample::new(&plan, &mut demand) };
            let mut total = 0;
            for batch in stream_locally(Pipeline::new(&plan, demand)?, self.opener.threads) {
                let batch = batch?;
                sample.observe(&batch, total)?;
                total += batch.num_rows() as u64;
            }
            galleries.extend(sample.finish(total)?);
        }
        Ok(galleries)
    }
}
