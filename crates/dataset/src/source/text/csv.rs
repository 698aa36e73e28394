//! CSV with a header, and one of four delimiters.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, LargeListBuilder, LargeStringArray, LargeStringBuilder,
    RecordBatch, RecordBatchOptions, UnionArray,
};
use arrow::datatypes::{DataType, Field, Schema, UnionFields};
use csv::{ReaderBuilder, StringRecord};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::quotes::Quotes;
use super::{BATCH_BYTES, BATCH_ROWS, open};
use crate::source::BatchIter;
use crate::store::{InputFile, Prefetch};
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result, counted};

const SNIFFED_BYTES: u64 = 64 << 10;
/// Where two fit equally well, the later is taken: ordinary text and numbers are full of commas.
const DELIMITERS: [u8; 4] = *b",|;\t";
const TITLE: &str = "is there a title above the header? Remove it";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Dialect {
    delimiter: u8,
    /// Empty for a column with no name.
    header: Vec<String>,
}

pub(super) fn fault(line: u64, problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, format!("line {line}: {problem}"))
}

fn line_of(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

fn sniff(file: &InputFile, monitor: &Monitor) -> Result<u8> {
    let mut start = Vec::new();
    open(file, monitor)?.take(SNIFFED_BYTES).read_to_end(&mut start)?;
    if start.len() as u64 == SNIFFED_BYTES {
        start.truncate(start.iter().rposition(|byte| b"\r\n".contains(byte)).unwrap_or(start.len()));
    }
    let fits = DELIMITERS
        .into_iter()
        .filter_map(|delimiter| Some((Evenness::of(start.trim_ascii_start(), delimiter)?, delimiter)));
    Ok(fits.max_by_key(|(fit, _)| *fit).map_or(b',', |(_, delimiter)| delimiter))
}

/// How well a delimiter cuts a text into a table. The fields are in the order of their weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Evenness {
    is_in_header: bool,
    /// How many rows are as wide as the first that the delimiter cuts.
    even_rows: usize,
    width: usize,
}

impl Evenness {
    /// `None` if it cuts neither the header nor, as below a title, most rows alike.
    fn of(text: &[u8], delimiter: u8) -> Option<Self> {
        let widths: Vec<_> =
            reader(text, delimiter).into_byte_records().flatten().map(|row| row.len()).collect();
        let width = *widths.iter().find(|width| **width > 1)?;
        let is_in_header = widths[0] > 1;
        let even_rows = widths.iter().filter(|own| **own == width).count();
        (is_in_header || 2 * even_rows > widths.len()).then_some(Self { is_in_header, even_rows, width })
    }
}

fn reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

/// The rows from the header on. `None` stands for one that has only empty cells.
fn rows(text: impl Read, delimiter: u8) -> impl Iterator<Item = Result<Option<StringRecord>>> {
    reader(text, delimiter).into_records().map(|row| match row.map_err(csv::Error::into_kind) {
        // A row of one empty cell is `""`, which is how a NULL has to be written there.
        Ok(row) => {
            Ok((row.as_slice().is_empty() && row.len() == 1 || !row.as_slice().trim().is_empty())
                .then_some(row))
        }
        Err(csv::ErrorKind::Io(error)) => Err(error.into()),
        Err(csv::ErrorKind::Utf8 { pos, .. }) => {
            Err(fault(pos.map_or(0, |pos| pos.line()), "this is not UTF-8 text; save the file as UTF-8"))
        }
        Err(_) => Err(Error::new(ErrorKind::Data, "this cannot be read as CSV")),
    })
}

fn read_header(header: &StringRecord) -> Result<Vec<String>> {
    let names: Vec<_> = header.iter().map(|name| name.trim().to_owned()).collect();
    if names.len() > 1 && names[1..].iter().all(String::is_empty) {
        return Err(fault(line_of(header), "the header has one name and then empty cells").with_hint(TITLE));
    }
    let mut seen = HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        Some(twice) => Err(fault(line_of(header), format_args!("the header has {twice:?} twice"))),
        None => Ok(names),
    }
}

impl Dialect {
    /// The header, with a name made up for each column that has none.
    fn names(&self) -> Vec<String> {
        let taken: HashSet<_> = self.header.iter().collect();
        let name = |(position, given): (usize, &String)| {
            if !given.is_empty() {
                return given.clone();
            }
            let mut name = format!("column_{}", position + 1);
            while taken.contains(&name) {
                name.push('_');
            }
            name
        };
        self.header.iter().enumerate().map(name).collect()
    }

    fn check_width(&self, row: &StringRecord) -> Result<()> {
        let found = row.len();
        let wanted = self.header.len();
        if found == wanted || (found > wanted && row.iter().skip(wanted).all(str::is_empty)) {
            return Ok(());
        }
        let error = fault(
            line_of(row),
            format_args!("there are {}, and the header has {wanted}", counted(found as u64, "cell")),
        );
        Err(error.with_hint(if found > wanted { TITLE } else { "is this a note below the table? Remove it" }))
    }
}

/// The types that hold a cell without changing it, one bit each.
#[derive(Clone, Copy)]
struct Fits(u8);

impl Fits {
    const ANY: Self = Self(0b1111);
    const TYPES: [(u8, DataType); 3] = [(1, DataType::Int64), (2, DataType::Float64), (4, DataType::Boolean)];

    fn of(cell: &str) -> Self {
        let cell = if cell.trim().is_empty() { cell } else { cell.trim() };
        let digits = cell.strip_prefix('-').unwrap_or(cell).as_bytes();
        Self(match (cell.parse::<i64>(), digits) {
            _ if cell.is_empty() => Self::ANY.0,
            // An id or a postal code, which a number would lose the zeros of.
            (_, [b'0', b'0'..=b'9', ..]) => 0,
            (Ok(integer), [b'0'..=b'9', ..]) => 1 | u8::from(integer.unsigned_abs() <= 1 << 53) << 1,
            _ if digits.iter().all(u8::is_ascii_digit) => 0,
            (_, [b'0'..=b'9' | b'.', ..]) => u8::from(cell.parse().is_ok_and(f64::is_finite)) << 1,
            (_, b"NaN" | b"nan" | b"Infinity" | b"inf") => 2,
            _ => u8::from(cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false")) << 2,
        })
    }

    fn is_unseen(self) -> bool {
        self.0 == Self::ANY.0
    }

    fn data_type(self) -> DataType {
        let fitting = Self::TYPES.into_iter().find(|(bit, _)| self.0 & bit != 0 && !self.is_unseen());
        fitting.map_or(DataType::LargeUtf8, |(_, data_type)| data_type)
    }

    fn has(self, data_type: &DataType) -> bool {
        Self::TYPES.iter().all(|(bit, known)| known != data_type || self.0 & bit != 0)
    }
}

/// A union in which each of `cells` has the type that it would have in a column of its own.
pub(crate) fn as_inferred(cells: &LargeStringArray) -> Result<ArrayRef> {
    let trimmed = || cells.iter().map(|cell| cell.map(str::trim));
    let members: Vec<ArrayRef> = vec![
        Arc::new(trimmed().map(|cell| cell?.parse().ok()).collect::<Int64Array>()),
        Arc::new(trimmed().map(|cell| cell?.parse().ok()).collect::<Float64Array>()),
        Arc::new(trimmed().map(|cell| Some(cell?.eq_ignore_ascii_case("true"))).collect::<BooleanArray>()),
        Arc::new(cells.clone()),
    ];
    let member_of = |cell: Option<&str>| {
        let data_type = Fits::of(cell.unwrap_or_default()).data_type();
        members.iter().position(|member| *member.data_type() == data_type).unwrap_or_default() as i8
    };
    let type_ids = cells.iter().map(member_of).collect();
    let field =
        |member: &ArrayRef| Field::new(member.data_type().to_string(), member.data_type().clone(), true);
    let fields = UnionFields::try_new(0..members.len() as i8, members.iter().map(field))?;
    Ok(Arc::new(UnionArray::try_new(fields, type_ids, None, members)?))
}

/// What the cells of one column of one file have shown.
#[derive(Clone)]
struct Tally {
    fits: Fits,
    /// The cells that a person would take for numbers, less the others.
    numeric_votes: i64,
    /// The first cell that is neither a number nor only digits, with its line.
    first_text: Option<(u64, String)>,
}

impl Tally {
    fn add(&mut self, cell: &str, row: &StringRecord) {
        let fits = Fits::of(cell);
        let digits = cell.trim().trim_start_matches(['-', '+']);
        let is_numeric = digits.starts_with(char::is_numeric)
            && digits.chars().all(|c| c.is_numeric() || ".,' ".contains(c));
        self.fits.0 &= fits.0;
        self.numeric_votes += if is_numeric || fits.has(&DataType::Float64) { 1 } else { -1 };
        if !fits.has(&DataType::Float64) && !digits.bytes().all(|byte| byte.is_ascii_digit())
            || digits.is_empty()
        {
            self.first_text.get_or_insert_with(|| (line_of(row), cell.chars().take(40).collect()));
        }
    }
}

/// The columns of all the files, by name, from up to `most_rows` of each.
pub(super) fn infer(
    files: &[Arc<InputFile>],
    most_rows: usize,
    options: &ReadOptions,
    monitor: &Monitor,
) -> Result<(Vec<Field>, Vec<Dialect>)> {
    let mut columns = indexmap::IndexMap::<String, Fits>::new();
    let mut dialects = Vec::new();
    let prefetch = Prefetch::of_files(files, monitor);
    for (nth, file) in files.iter().enumerate() {
        let _fetched = prefetch.begin(nth);
        let (dialect, tallies) =
            infer_file(file, most_rows, monitor).map_err(|error| error.in_file(file.name()))?;
        for (position, (name, tally)) in dialect.names().into_iter().zip(tallies).enumerate() {
            let Tally { fits, numeric_votes, first_text } = tally;
            if let Some((line, cell)) =
                first_text.filter(|_| numeric_votes > 0 && !options.types.contains_key(&name))
            {
                monitor.warn(format!(
                    "{}: column {name:?} is read as text, because line {line} has {cell:?}; `--type '{name}=string'` \
                     silences this warning",
                    file.name()
                ));
            }
            // Spreadsheets pad rows with cells that have neither a name nor a value.
            if !(dialect.header[position].is_empty() && fits.is_unseen() && most_rows == usize::MAX) {
                columns.entry(name).or_insert(Fits::ANY).0 &= fits.0;
            }
        }
        dialects.push(dialect);
    }
    Ok((columns.into_iter().map(|(name, fits)| Field::new(name, fits.data_type(), true)).collect(), dialects))
}

fn infer_file(file: &InputFile, most_rows: usize, monitor: &Monitor) -> Result<(Dialect, Vec<Tally>)> {
    let delimiter = sniff(file, monitor)?;
    let mut text = Quotes::new(open(file, monitor)?, delimiter);
    let mut blank_rows = 0;
    let rows = rows(&mut text, delimiter).inspect(|row| blank_rows += u64::from(matches!(row, Ok(None))));
    let mut rows = rows.filter_map(Result::transpose);
    let header = rows.next().transpose()?.map_or(Ok(Vec::new()), |header| read_header(&header))?;
    let mut tallies = vec![Tally { fits: Fits::ANY, numeric_votes: 0, first_text: None }; header.len()];
    let dialect = Dialect { delimiter, header };
    for row in rows.take(most_rows) {
        let row = row?;
        dialect.check_width(&row)?;
        tallies
            .iter_mut()
            .zip(&row)
            .filter(|(_, cell)| !cell.is_empty())
            .for_each(|(tally, cell)| tally.add(cell, &row));
    }
    // In a table of one column, a blank line may have been meant as a NULL.
    blank_rows += if dialect.header.len() == 1 { text.inner_blank_lines() } else { 0 };
    if blank_rows > 0 {
        monitor.note(format!(
            "{}: passed over {} with only empty cells",
            file.name(),
            counted(blank_rows, "row")
        ));
    }
    Ok((dialect, tallies))
}

pub(super) fn read(
    text: impl Read + Send + 'static,
    dialect: &Dialect,
    fields: Vec<Field>,
) -> Result<BatchIter> {
    let by_name: HashMap<_, _> = dialect.names().into_iter().zip(0..).collect();
    let positions: Vec<_> = fields.iter().map(|field| by_name.get(field.name()).copied()).collect();
    let schema = Arc::new(Schema::new(fields));
    let dialect = dialect.clone();
    let mut rows =
        rows(Quotes::new(text, dialect.delimiter), dialect.delimiter).filter_map(Result::transpose).skip(1);
    let mut next_batch = move || {
        let rows = take_batch(&mut rows)?;
        for row in &rows {
            dialect.check_width(row)?;
        }
        let columns =
            schema.fields().iter().zip(&positions).map(|(field, position)| column(field, *position, &rows));
        let count = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let batch =
            RecordBatch::try_new_with_options(Arc::clone(&schema), columns.collect::<Result<_>>()?, &count)?;
        Ok((!rows.is_empty()).then_some(batch))
    };
    Ok(Box::new(std::iter::from_fn(move || next_batch().transpose())))
}

fn take_batch(rows: &mut impl Iterator<Item = Result<StringRecord>>) -> Result<Vec<StringRecord>> {
    let mut taken = Vec::new();
    let mut bytes = 0;
    while taken.len() < BATCH_ROWS && bytes < BATCH_BYTES {
        let Some(row) = rows.next().transpose()? else { break };
        bytes += row.as_slice().len() + row.len();
        taken.push(row);
    }
    Ok(taken)
}

/// An empty cell is NULL, and so is a column that the file does not have.
fn column(field: &Field, position: Option<usize>, rows: &[StringRecord]) -> Result<ArrayRef> {
    let cells = || rows.iter().map(|row| row.get(position?).filter(|cell| !cell.is_empty()));
    let refuse = |row: usize, cell: &str, wanted: &str| {
        fault(
            line_of(&rows[row]),
            format_args!("column {:?} has {cell:?}, which is not {wanted}", field.name()),
        )
    };
    let is_inferred = Fits::TYPES.iter().any(|(_, known)| known == field.data_type());
    let is_misfit =
        |(_, cell): &(usize, Option<&str>)| !Fits::of(cell.unwrap_or_default()).has(field.data_type());
    if let Some((row, cell)) = is_inferred.then(|| cells().enumerate().find(is_misfit)).flatten() {
        let error = refuse(row, cell.unwrap_or_default(), "what its first rows have");
        return Err(error.with_hint(format!("`--type '{}=string'` reads it as text", field.name())));
    }
    Ok(match field.data_type() {
        DataType::Int64 => Arc::new(cells().map(|cell| cell?.trim().parse().ok()).collect::<Int64Array>()),
        DataType::Float64 => {
            Arc::new(cells().map(|cell| cell?.trim().parse().ok()).collect::<Float64Array>())
        }
        DataType::Boolean => Arc::new(
            cells().map(|cell| Some(cell?.trim().eq_ignore_ascii_case("true"))).collect::<BooleanArray>(),
        ),
        DataType::LargeList(_) => {
            let mut lists = LargeListBuilder::new(LargeStringBuilder::new());
            for (row, cell) in cells().enumerate() {
                let items = cell.map(|cell| json_items(cell).map_err(|_| refuse(row, cell, "a JSON list")));
                lists.append_option(items.transpose()?);
            }
            Arc::new(lists.finish())
        }
        _ => Arc::new(cells().collect::<LargeStringArray>()),
    })
}

/// The items of a JSON list as text, with numbers as they were written.
fn json_items(cell: &str) -> serde_json::Result<Vec<Option<String>>> {
    let items: Vec<Value> = serde_json::from_str(cell)?;
    let has_only_numbers = items.iter().all(|item| item.is_number() || item.is_null());
    let mut written =
        cell.split(',').map(|item| item.trim_matches(|c: char| c.is_whitespace() || "[]".contains(c)));
    let text = |item: Value| match (item, written.next()) {
        (Value::Null, _) => None,
        (Value::String(text), _) => Some(text),
        (_, Some(digits)) if has_only_numbers => Some(digits.to_owned()),
        (other, _) => Some(other.to_string()),
    };
    Ok(items.into_iter().map(text).collect())
}
