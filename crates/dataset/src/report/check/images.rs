//! Decodes the images of a table, and tells from all the values of a column whether it is one of images.

use std::collections::HashSet;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use tfarrow_bridge::nested::{Column, inside_lists};
use tfarrow_bridge::pixels::ImageError;
use tfarrow_bridge::{Meaning, image_header};

use super::report::DECODE;
use super::{CheckReport, Finding, ImageColumn};
use crate::common::broken_images::{image_errors, is_bytes, item_in_words, locate};
use crate::plan::{Demand, Hidden};
use crate::report::THREAD_BYTES;
use crate::report::names::is_name_of_pictures;
use crate::{Plan, Result, Session, counted, parallel};

/// A thread lists this many more faults than images in a column. Past that, the column hardly is one of images.
const MOST_DOUBTFUL_FAULTS: usize = 10_000;

/// A column is one of images if one in so many of its values is. Raw bytes have a signature by chance far less often.
const LEAST_SHARE: u64 = 20;

/// Where a row is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// Its position among the table's files. Without it, `record` counts all the rows that were read.
    file: Option<usize>,
    record: u64,
    offset: Option<u64>,
}

/// What tells the places of a table's rows.
#[derive(Clone, Copy, PartialEq)]
enum Numbering {
    /// The scan gives the file, the record and the offset.
    Records,
    /// The scan gives the file, and all its rows in order.
    RowsOfFiles,
    Rows,
}

/// A value that does not decode.
struct Fault {
    place: Place,
    /// Its position in each level of lists.
    indexes: Vec<usize>,
    error: ImageError,
}

/// What has been seen of a column or a member that holds bytes.
#[derive(Default)]
struct Tally {
    /// The values that start as an image file of any format does.
    images: u64,
    /// The values that start otherwise.
    others: u64,
    /// Those of the others that are text, and those of these that are markup, such as an error page.
    texts: u64,
    pages: u64,
    empty: u64,
    nulls: u64,
    /// The images of formats that have no decoder.
    undecoded: u64,
    faults: Vec<Fault>,
    /// Whether some faults have been left out of the list.
    has_unlisted: bool,
}

impl Tally {
    fn add_other(&mut self, value: &[u8]) {
        self.others += 1;
        if let Ok(text) = str::from_utf8(value) {
            self.texts += u64::from(!text.contains(|c: char| c.is_control() && !c.is_whitespace()));
            self.pages += u64::from(text.trim_start().starts_with('<'));
        }
    }

    /// Under a name such as `image`, what failed downloads leave counts too. Raw pixels and paths have such names
    /// as well, and are not broken.
    fn is_of_images(&self, name: &str) -> bool {
        let failed = if self.images > 0 { self.texts } else { self.pages };
        let signs = self.images + if is_name_of_pictures(name) { failed } else { 0 };
        signs > 0 && signs * LEAST_SHARE >= self.images + self.others
    }

    fn merge(&mut self, other: Self) {
        self.images += other.images;
        self.others += other.others;
        self.texts += other.texts;
        self.pages += other.pages;
        self.empty += other.empty;
        self.nulls += other.nulls;
        self.undecoded += other.undecoded;
        self.faults.extend(other.faults);
        self.has_unlisted |= other.has_unlisted;
    }
}

/// A column or a member that holds bytes.
struct Candidate {
    name: String,
    /// Whether its meaning says that it holds images, or an earlier search has found that.
    is_known: bool,
}

/// The broken images of a table, or else the columns that turned out to be of images too late to list all theirs.
pub(super) enum Outcome {
    Done(Box<CheckReport>),
    SearchAgain(Vec<String>),
}

/// One pass over the rows of a plan.
pub(super) struct ImageSearch<'a> {
    plan: &'a Plan,
    /// The plan's columns that have candidates.
    columns: Vec<usize>,
    candidates: Vec<Candidate>,
    numbering: Numbering,
    /// The first of the hidden columns that tell places.
    file_column: usize,
}

fn holds_bytes(leaf: &Column) -> bool {
    let element = inside_lists(leaf.field.data_type()).1;
    // Records that have nothing but error pages for their images give a column of text.
    is_bytes(element) || (element.is_string() && is_name_of_pictures(leaf.field.name()))
}

fn means_images(leaf: &Column) -> bool {
    matches!(Meaning::of(&leaf.field), Some(Meaning::Image | Meaning::Video))
}

fn leaves_with_bytes(columns: impl IntoIterator<Item = Column>) -> Result<Vec<Column>> {
    Ok(Column::leaves_of(columns)?.into_iter().filter(holds_bytes).collect())
}

/// Whether the first row of `batch` has an image. It decodes nothing.
pub(super) fn starts_with_image(batch: &RecordBatch) -> Result<bool> {
    let first_row = batch.slice(0, batch.num_rows().min(1));
    // A type that cannot be taken apart must not fail a check that was not asked for images.
    for leaf in leaves_with_bytes(Column::all_of(&first_row)).unwrap_or_default() {
        let files = cast(&leaf.flatten()?.1, &DataType::LargeBinary)?;
        if files.as_binary::<i64>().iter().flatten().take(1).any(|file| image_header(file).is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl<'a> ImageSearch<'a> {
    /// Adds what it needs to `demand`, which has all the columns of `plan`. `known` are names of columns of images.
    pub(super) fn new(plan: &'a Plan, demand: &mut Demand, known: &HashSet<String>) -> Result<Self> {
        let mut columns = Vec::new();
        let mut candidates = Vec::new();
        for (column, field) in plan.schema().fields().iter().enumerate() {
            let leaves = leaves_with_bytes([Column::empty(field)])?;
            columns.extend((!leaves.is_empty()).then_some(column));
            for leaf in leaves {
                let name = leaf.field.name().clone();
                candidates.push(Candidate { is_known: means_images(&leaf) || known.contains(&name), name });
            }
        }
        let table = plan.table();
        let properties = plan.properties();
        let file_column = demand.columns.len() + demand.hidden.len();
        let numbering = if table.source.is_of_records() || table.has_bundles() {
            demand.hidden.extend([Hidden::File, Hidden::Record, Hidden::Offset]);
            Numbering::Records
        } else if table.source.has_files() && !properties.chooses_rows && !properties.multiplies_rows {
            demand.hidden.push(Hidden::File);
            Numbering::RowsOfFiles
        } else {
            Numbering::Rows
        };
        Ok(Self { plan, columns, candidates, numbering, file_column })
    }

    /// The report has only what is about images. Rows that are of no file are laid to `title`.
    pub(super) fn run(
        &self,
        session: &Session,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        title: &str,
    ) -> Result<Outcome> {
        let mut rows_before = vec![0; self.plan.table().files.len().max(1)];
        let placed = batches.map(|batch| batch.map(|batch| (self.places(&batch, &mut rows_before), batch)));
        let threads = session.monitor().budget.threads(session.opener.threads, THREAD_BYTES);
        let no_tallies = || Vec::from_iter(self.candidates.iter().map(|_| Tally::default()));
        let step = |tallies: &mut Vec<Tally>, (places, batch): (Vec<Place>, RecordBatch)| {
            session.monitor().check_cancelled()?;
            let fields = self.plan.schema().fields();
            let columns = self.columns.iter().map(|&at| Column::new(&fields[at], batch.column(at)));
            for (nth, leaf) in leaves_with_bytes(columns)?.iter().enumerate() {
                let lists_all = self.candidates[nth].is_known || !self.plan.table().can_be_read_twice();
                count(&mut tallies[nth], leaf, &places, lists_all, threads)?;
            }
            Ok(())
        };
        let mut totals = no_tallies();
        for tallies in parallel::fold_stream(placed, threads, || Ok(no_tallies()), step)? {
            for (total, tally) in totals.iter_mut().zip(tallies) {
                total.merge(tally);
            }
        }
        Ok(self.judge(totals, title))
    }

    fn places(&self, batch: &RecordBatch, rows_before: &mut [u64]) -> Vec<Place> {
        let hidden = |nth: usize, row: usize| {
            batch.column(self.file_column + nth).as_primitive::<Int64Type>().value(row) as u64
        };
        let place = |row: usize| {
            let file = (self.numbering != Numbering::Rows).then(|| hidden(0, row) as usize);
            if self.numbering == Numbering::Records {
                return Place { file, record: hidden(1, row), offset: Some(hidden(2, row)) };
            }
            let record = rows_before[file.unwrap_or(0)];
            rows_before[file.unwrap_or(0)] += 1;
            Place { file, record, offset: None }
        };
        (0..batch.num_rows()).map(place).collect()
    }

    fn judge(&self, totals: Vec<Tally>, title: &str) -> Outcome {
        let mut report = CheckReport::default();
        let mut image_columns = Vec::new();
        let mut incomplete = Vec::new();
        let mut faults = Vec::new();
        for (Candidate { name, is_known }, tally) in self.candidates.iter().zip(totals) {
            if !is_known && !tally.is_of_images(name) {
                if tally.images > 0 || (tally.others > 0 && is_name_of_pictures(name)) {
                    let images = counted(tally.images, "image");
                    let others = counted(tally.others, "other value");
                    report.remarks.push(format!(
                        "{name:?} has {images} among {others}, so it is not checked; SQL's `image_error` takes any column"
                    ));
                }
                continue;
            }
            incomplete.extend(tally.has_unlisted.then(|| name.clone()));
            image_columns.push(ImageColumn {
                name: name.clone(),
                values: tally.images + tally.others + tally.empty,
                broken: tally.faults.len() as u64,
                undecoded: tally.undecoded,
                nulls: tally.nulls,
            });
            faults.extend(tally.faults.into_iter().map(|fault| (name, fault)));
        }
        if !incomplete.is_empty() {
            return Outcome::SearchAgain(incomplete);
        }
        // The sort is stable, so a row's faults stay in the order of its columns and items.
        faults.sort_by_key(|(_, fault)| fault.place);
        report.findings = faults.into_iter().map(|(name, fault)| self.finding(name, fault, title)).collect();
        // A picture with five captions is five rows of a folder.
        report.findings.dedup();
        report.image_columns = Some(image_columns);
        Outcome::Done(Box::new(report))
    }

    fn finding(&self, column: &str, Fault { place, indexes, error }: Fault, title: &str) -> Finding {
        let subject = if indexes.is_empty() { "the value".to_owned() } else { item_in_words(&indexes) };
        let mut finding = Finding {
            feature: Some(column.to_owned()),
            rule: Some(DECODE),
            ..Finding::of_file(title.to_owned(), format!("{subject} of {column:?} is {error}"))
        };
        match place.file.map(|file| &self.plan.table().files[file]) {
            Some(bundle) if bundle.is_bundle() => {
                finding.file = bundle.stored()[place.record as usize].name().to_string();
            }
            file => {
                finding.file = file.map_or(finding.file, |file| file.name().to_string());
                finding.record = Some(place.record);
                finding.offset = place.offset;
            }
        }
        finding
    }
}

/// Adds the values of `leaf` to `tally`. `places` has one for each of its rows.
fn count(tally: &mut Tally, leaf: &Column, places: &[Place], lists_all: bool, threads: usize) -> Result<()> {
    let (levels, files) = leaf.flatten()?;
    let files = cast(&files, &DataType::LargeBinary)?;
    let files = files.as_binary::<i64>();
    for (position, error) in image_errors(files, threads)?.into_iter().enumerate() {
        match &error {
            None if files.is_null(position) => tally.nulls += 1,
            Some(ImageError::Empty) => tally.empty += 1,
            Some(_) if image_header(files.value(position)).is_none() => {
                tally.add_other(files.value(position))
            }
            _ => tally.images += 1,
        }
        let is_listed = lists_all || tally.faults.len() < tally.images as usize + MOST_DOUBTFUL_FAULTS;
        match error {
            None => {}
            Some(ImageError::OtherFormat(_)) => tally.undecoded += 1,
            Some(error) if is_listed => {
                let (row, indexes) = locate(&levels, position);
                tally.faults.push(Fault { place: places[row], indexes, error });
            }
            Some(_) => tally.has_unlisted = true,
        }
    }
    Ok(())
}
