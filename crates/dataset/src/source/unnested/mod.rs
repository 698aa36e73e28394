//! Another source, with a row for each item of some of its lists.

mod first_rows;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use tfarrow_bridge::nested::{Column, Items, item_of};
use tfarrow_bridge::{Meanings, Members, memory_size};

pub(crate) use first_rows::FirstRows;

use super::{
    Decoded, FileRecipe, Opened, Opening, Part, Reader, Recipe, Sampled, Source, Step, Steps, Wanted,
};
use crate::columns::{self, Matches, Named};
use crate::records::Extent;
use crate::shard::Share;
use crate::store::InputFile;
use crate::{Result, suggest};

/// The names of the columns that say where each item is from.
pub(crate) const PLACE_COLUMNS: [&str; 2] = ["_row", "_index"];
/// About how much the repeated columns of one batch may take.
const REPEATED_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Unnested {
    inner: Arc<dyn Source>,
    lists: Vec<Named>,
    schema: SchemaRef,
    columns: Vec<Made>,
    /// In rows of the inner source.
    pub(crate) first_rows: FirstRows,
}

/// How a column is made.
#[derive(Debug, Clone)]
enum Made {
    Repeated(usize),
    /// The items of one of the lists, or a member of them.
    Item {
        list: usize,
        member: Option<String>,
    },
    Row,
    Index,
}

/// A pattern stands for the lists among its matches, if there are any.
fn find_lists(schema: &Schema, names: &[String]) -> Result<Vec<Named>> {
    let mut lists = Vec::new();
    for name in names {
        let Matches { mut found, is_pattern } = columns::find(schema, name)
            .map_err(|error| error.with_hint(suggest::column(name, &columns::names_in(schema), "")))?;
        let is_list = |named: &Named| {
            let column = Column::empty(&schema.fields()[named.column]).at(&named.path);
            column.is_ok_and(|column| item_of(column.field.data_type()).is_some())
        };
        if is_pattern && found.iter().any(is_list) {
            found.retain(is_list);
        }
        lists.extend(found);
    }
    let mut seen = HashSet::new();
    lists.retain(|list| seen.insert(list.clone()));
    Ok(lists)
}

impl Unnested {
    pub(super) fn new(inner: Arc<dyn Source>, names: &[String], first_rows: FirstRows) -> Result<Self> {
        let (own, lists) = (Arc::clone(inner.schema()), find_lists(inner.schema(), names)?);
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        // The other columns keep their names, and a member that meets one of them gets its path.
        let mut taken: HashSet<_> = (0..own.fields().len())
            .filter(|&column| !lists.contains(&Named::whole(column)))
            .map(|column| own.field(column).name().clone())
            .collect();
        let mut free_name = |name: &str, mut otherwise: String| {
            if taken.insert(name.to_owned()) {
                return name.to_owned();
            }
            while !taken.insert(otherwise.clone()) {
                otherwise.push('_');
            }
            otherwise
        };
        for (column, field) in own.fields().iter().enumerate() {
            if !lists.contains(&Named::whole(column)) {
                fields.push(Arc::clone(field));
                columns.push(Made::Repeated(column));
            }
            for (list, named) in lists.iter().enumerate().filter(|(_, named)| named.column == column) {
                let (item, path) =
                    (Column::empty(field).at(&named.path)?.as_items()?.column, named.dotted(&own));
                let members = match item.field.data_type() {
                    DataType::Struct(members) => {
                        members.iter().map(|member| Some(member.name().clone())).collect()
                    }
                    _ => vec![None],
                };
                for member in members {
                    let (values, name) = match &member {
                        Some(member) => (item.member(member)?, free_name(member, format!("{path}.{member}"))),
                        None => (item.clone(), free_name(&path, path.clone())),
                    };
                    fields.push(Field::clone(&values.field).with_name(name).with_nullable(true).into());
                    columns.push(Made::Item { list, member });
                }
            }
        }
        for (name, made) in PLACE_COLUMNS.into_iter().zip([Made::Row, Made::Index]) {
            fields.push(Field::new(free_name(name, name.to_owned()), DataType::Int64, true).into());
            columns.push(made);
        }
        Ok(Self { inner, lists, schema: Arc::new(Schema::new(fields)), columns, first_rows })
    }

    /// Whether `_row` is among `columns`.
    pub(crate) fn numbers_rows(&self, columns: &[usize]) -> bool {
        columns.iter().any(|&column| matches!(self.columns.get(column), Some(Made::Row)))
    }

    /// The inner source, with no more members than the `wanted` columns need.
    fn inner_for(&self, wanted: &Wanted) -> Arc<dyn Source> {
        let mut members = Members::default();
        self.lists.iter().flat_map(|list| &list.path).for_each(|name| members.add(name));
        for &column in &wanted.columns {
            if let Made::Item { member: Some(name), .. } = &self.columns[column] {
                members.add(name);
            }
            members.add_all(self.schema.field(column).data_type());
        }
        let narrowed = (!wanted.options.skips_records()).then(|| self.inner.narrowed(&members)).flatten();
        narrowed.unwrap_or_else(|| Arc::clone(&self.inner))
    }

    fn first_row(&self, file: usize, wanted: &Wanted) -> Result<u64> {
        self.first_rows.of(file, &wanted.files, &wanted.options, |files| {
            let reader = Arc::clone(&self.inner).reader(of_columns(wanted, Vec::new()))?;
            let rows_in = |step: Result<Step>| match step? {
                Step::Rows(decoded) => Ok(decoded.rows.num_rows() as u64),
                Step::Start(_) | Step::End(_) => Ok(0),
            };
            files.iter().map(|&file| reader.read(whole(file, 1))?.map(rows_in).sum()).collect()
        })
    }
}

/// Every row of the inner source has to come, so that the rows can be numbered.
fn of_columns(wanted: &Wanted, columns: Vec<usize>) -> Wanted {
    Wanted { columns, hints: Vec::new(), changing_hints: Vec::new(), ..wanted.clone() }
}

fn whole(file: usize, threads: usize) -> Part {
    Part { file, extent: Extent::WHOLE_FILE, share: None, limit: None, threads }
}

impl Source for Unnested {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn format(&self) -> &'static str {
        self.inner.format()
    }

    fn reader(self: Arc<Self>, wanted: Wanted) -> Result<Box<dyn Reader>> {
        let repeated = wanted.columns.iter().filter_map(|&column| match self.columns[column] {
            Made::Repeated(own) => Some(own),
            _ => None,
        });
        let read =
            Vec::from_iter(BTreeSet::from_iter(repeated.chain(self.lists.iter().map(|list| list.column))));
        let inner = self.inner_for(&wanted).reader(of_columns(&wanted, read.clone()))?;
        let schema = Arc::new(self.schema.project(&wanted.columns)?);
        let (has_told_of_gaps, has_told_of_empty) = Default::default();
        Ok(Box::new(Arc::new(Expander {
            source: self,
            inner,
            read,
            schema,
            wanted,
            has_told_of_gaps,
            has_told_of_empty,
        })))
    }

    /// The options say what to unnest, and travel with it.
    fn recipe(&self) -> Option<Recipe> {
        self.inner.recipe()
    }

    fn can_travel(&self) -> bool {
        self.inner.can_travel()
    }

    fn recipe_of_file(&self, file: usize) -> Option<FileRecipe> {
        self.inner.recipe_of_file(file)
    }

    fn sampled(&self) -> Sampled {
        self.inner.sampled()
    }

    fn widen(&self, files: &[Arc<InputFile>], opening: &Opening<'_>) -> Result<Option<Opened>> {
        let Some(Opened { source, files }) = self.inner.widen(files, opening)? else { return Ok(None) };
        let source = Arc::new(Self::new(source, &opening.options.unnest, FirstRows::default())?);
        Ok(Some(Opened { source, files }))
    }

    fn bytes_per_row(&self, column: usize) -> u64 {
        match self.columns[column] {
            Made::Repeated(own) => self.inner.bytes_per_row(own),
            Made::Item { list, .. } => {
                let columns = self
                    .columns
                    .iter()
                    .filter(|made| matches!(made, Made::Item { list: own, .. } if *own == list));
                self.inner.bytes_per_row(self.lists[list].column) / columns.count() as u64
            }
            Made::Row | Made::Index => 8,
        }
    }

    fn reads_all_of(&self, file: &InputFile) -> bool {
        self.inner.reads_all_of(file)
    }

    fn is_of_records(&self) -> bool {
        self.inner.is_of_records()
    }

    fn has_typed(&self, name: &str) -> bool {
        self.inner.has_typed(name)
    }

    fn why_no_types(&self) -> Option<&'static str> {
        self.inner.why_no_types()
    }

    fn meanings(&self) -> Meanings {
        let mut meanings = self.inner.meanings();
        for (field, made) in self.schema.fields().iter().zip(&self.columns) {
            let Made::Item { list, member: Some(member) } = made else { continue };
            let path = format!("{}.{member}", self.lists[*list].dotted(self.inner.schema()));
            let moved = meanings.iter().filter_map(|(known, meaning)| {
                let below =
                    known.strip_prefix(&path).filter(|below| below.is_empty() || below.starts_with('.'))?;
                Some((format!("{}{below}", field.name()), meaning.clone()))
            });
            meanings.extend(moved.collect::<Vec<_>>());
        }
        meanings
    }

    fn partitions(&self, files: &[Arc<InputFile>], root: &Path) -> Vec<(String, ArrayRef)> {
        self.inner.partitions(files, root)
    }

    fn run_of(&self, file: usize) -> Option<&[usize]> {
        self.inner.run_of(file)
    }

    fn has_files(&self) -> bool {
        self.inner.has_files()
    }
}

#[derive(Debug)]
struct Expander {
    source: Arc<Unnested>,
    inner: Box<dyn Reader>,
    /// The inner source's columns that are read, in order.
    read: Vec<usize>,
    schema: SchemaRef,
    wanted: Wanted,
    has_told_of_gaps: AtomicBool,
    has_told_of_empty: AtomicBool,
}

/// Where a batch of the inner source is.
#[derive(Clone, Copy)]
struct Start {
    in_file: u64,
    in_table: u64,
}

impl Reader for Arc<Expander> {
    fn read(&self, Part { file, share, threads, .. }: Part) -> Result<Steps> {
        let is_numbered = self.source.numbers_rows(&self.wanted.columns);
        let in_table = if is_numbered { self.source.first_row(file, &self.wanted)? } else { 0 };
        let (expander, mut start) = (Arc::clone(self), Start { in_file: 0, in_table });
        Ok(Box::new(self.inner.read(whole(file, threads))?.flat_map(move |step| -> Steps {
            let Ok(Step::Rows(decoded)) = step else { return Box::new([step].into_iter()) };
            let (own, rows) = (start, decoded.rows.num_rows() as u64);
            start = Start { in_file: own.in_file + rows, in_table: own.in_table + rows };
            expander
                .expand(decoded, own, share.as_ref())
                .unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
        })))
    }
}

impl Expander {
    fn column_of(&self, rows: &RecordBatch, column: usize) -> Column {
        let position = self.read.partition_point(|&own| own < column);
        Column::new(&rows.schema_ref().fields()[position], rows.column(position))
    }

    /// For each row, how many rows it becomes.
    fn lengths(&self, lists: &[Items], is_own: impl Fn(usize) -> bool, rows: usize) -> Vec<usize> {
        let length_of = |row: usize| {
            let lengths = lists.iter().map(|items| (items.offsets[row + 1] - items.offsets[row]) as usize);
            let longest = lengths.clone().max().unwrap_or(0);
            if longest == 0 && !self.has_told_of_empty.swap(true, Relaxed) {
                self.wanted.monitor.note("a row whose unnested lists have no items gives no row".to_owned());
            }
            if lengths.into_iter().any(|length| (1..longest).contains(&length))
                && !self.has_told_of_gaps.swap(true, Relaxed)
            {
                let warning =
                    "in some rows the unnested lists differ in length, so the shorter ones end in NULLs";
                self.wanted.monitor.warn(warning.to_owned());
            }
            longest
        };
        (0..rows).map(|row| if is_own(row) { length_of(row) } else { 0 }).collect()
    }

    fn expand(&self, decoded: Decoded, start: Start, share: Option<&Share>) -> Result<Steps> {
        let Decoded { rows, positions, mut foreign } = decoded;
        let lists = self
            .source
            .lists
            .iter()
            .map(|list| self.column_of(&rows, list.column).at(&list.path)?.as_items());
        let lists = lists.collect::<Result<Vec<_>, _>>()?;
        let is_own = |row: usize| share.is_none_or(|share| share.has(start.in_file + row as u64));
        let lengths = self.lengths(&lists, is_own, rows.num_rows());
        let places = || {
            lengths.iter().enumerate().flat_map(|(row, &length)| (0..length).map(move |index| (row, index)))
        };
        let parents = UInt64Array::from_iter_values(places().map(|(row, _)| row as u64));

        // A repeated column is left as it is until its rows' turn comes, since repeating can make it far larger.
        let (mut columns, mut repeated_bytes) = (Vec::new(), 0);
        for &column in &self.wanted.columns {
            let made = &self.source.columns[column];
            let values: ArrayRef = match made {
                &Made::Repeated(own) => {
                    let position = self.read.partition_point(|&read| read < own);
                    repeated_bytes += memory_size(&rows.project(&[position])?);
                    Arc::clone(rows.column(position))
                }
                Made::Item { list, member } => {
                    let Items { offsets, column } = &lists[*list];
                    let values = column.at(member.as_slice())?.values;
                    let position = |(row, index): (usize, usize)| {
                        Some(offsets[row] as u64 + index as u64).filter(|own| *own < offsets[row + 1] as u64)
                    };
                    match offsets.lengths().eq(lengths.iter().copied()) {
                        true => values,
                        false => take(&values, &places().map(position).collect::<UInt64Array>(), None)?,
                    }
                }
                Made::Row => Arc::new(Int64Array::from_unary(&parents, |row| (start.in_table + row) as i64)),
                Made::Index => {
                    Arc::new(Int64Array::from_iter_values(places().map(|(_, index)| index as i64)))
                }
            };
            columns.push((values, matches!(made, Made::Repeated(_))));
        }
        let step = (REPEATED_BYTES / (repeated_bytes / rows.num_rows().max(1)).max(1))
            .clamp(1, self.wanted.batch_size);
        let schema = Arc::clone(&self.schema);
        Ok(Box::new((0..parents.len().max(1)).step_by(step).map(move |first| {
            let parents = parents.slice(first, step.min(parents.len() - first));
            let cut = |(values, is_repeated): &(ArrayRef, bool)| match is_repeated {
                true => take(values, &parents, None),
                false => Ok(values.slice(first, parents.len())),
            };
            let count = RecordBatchOptions::new().with_row_count(Some(parents.len()));
            let arrays = columns.iter().map(cut).collect::<Result<_, _>>()?;
            Ok(Step::Rows(Decoded {
                rows: RecordBatch::try_new_with_options(Arc::clone(&schema), arrays, &count)?,
                positions: parents
                    .values()
                    .iter()
                    .filter_map(|&row| positions.get(row as usize))
                    .copied()
                    .collect(),
                foreign: std::mem::take(&mut foreign),
            }))
        })))
    }
}
