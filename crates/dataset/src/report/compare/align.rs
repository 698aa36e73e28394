//! Reads the columns of one table as the other has them, so that a table equals its own CSV or JSON.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use arrow::array::{AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, not, nullif};
use arrow::datatypes::{DataType, Schema};
use tfarrow_bridge::nested::{Column, fields_by_name};
use tfarrow_bridge::{Format, Restored, blanks_as_null, restore, type_name};

use crate::report::{columns_from_text, is_text};
use crate::{Error, Plan, Result, lock};

#[derive(Default)]
pub(super) struct Alignment {
    /// The other table's types, for the columns whose statistics are taken as those.
    types: HashMap<String, DataType>,
    /// The other table's types, for the columns whose cells are each read as those to find equal rows.
    cell_types: HashMap<String, DataType>,
    from_text: HashSet<String>,
    /// Whether both tables are text, so that the other's types were inferred as its own were.
    both_are_text: bool,
    /// Whether the other table is CSV, which has NULL for empty text.
    drops_blanks: bool,
    /// The columns that have turned out to hold something else.
    misfits: Mutex<Vec<String>>,
}

impl Alignment {
    pub(super) fn new(own: &Plan, other: &Plan) -> Self {
        let is_csv = |plan: &Plan| plan.table().source.text_format() == Some(Format::Csv);
        let knows_less = is_text(own) && (!is_text(other) || (is_csv(own) && !is_csv(other)));
        let both_are_text = is_text(own) && is_text(other);
        let mut types = HashMap::new();
        let mut cell_types = HashMap::new();
        let their_fields = fields_by_name(other.schema().fields());
        for field in own.schema().fields() {
            let Some(theirs) = their_fields.get(field.name().as_str()) else { continue };
            let own_name = type_name(field.data_type());
            let their_name = type_name(theirs.data_type());
            let differs = own_name != their_name;
            let is_aligned = knows_less || (differs && (!is_text(own) || their_name.contains("float32")));
            // In two files of text, one odd value is enough to make one side's numbers text. Statistics need one
            // type for a column, and so take both as text. Cells are parsed, since `1.50` does not print as it was.
            if is_aligned || (differs && their_name == "string") {
                types.insert(field.name().clone(), theirs.data_type().clone());
            }
            let has_strings = own_name.contains("string");
            let is_parsed_here = both_are_text && has_strings && !their_name.contains("string");
            let is_parsed_there = both_are_text && !has_strings && their_name == "string";
            if is_parsed_here || (is_aligned && !is_parsed_there) {
                cell_types.insert(field.name().clone(), theirs.data_type().clone());
            }
        }
        let drops_blanks = is_csv(other) && !is_csv(own);
        let from_text = columns_from_text(own);
        Self { types, cell_types, from_text, both_are_text, drops_blanks, misfits: Mutex::default() }
    }

    /// Whether [`apply`](Self::apply) gives the same columns as [`cells`](Self::cells), where it succeeds.
    pub(super) fn applies_to_cells(&self) -> bool {
        self.types == self.cell_types
    }

    /// The columns that tell which of `rows` are equal. Each cell is read as the other table's type if it fits.
    ///
    /// The cells that do not fit stay as they are, in a second column of the same name. Each cell is NULL in one of
    /// the two, and a NULL adds nothing to a row's fingerprint.
    pub(super) fn cells(&self, rows: &RecordBatch) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for column in Column::all_of(rows) {
            let name = column.field.name();
            let restored = self
                .cell_types
                .get(name)
                .map(|wanted| restore(&column, wanted, self.from_text.contains(name)));
            let Some(Ok(Restored { column: restored, mut misfits })) = restored else {
                columns.push(column);
                continue;
            };
            if self.both_are_text && restored.field.data_type().is_numeric() {
                misfits.extend(padded_numbers(&column)?);
            }
            if misfits.is_empty() {
                columns.push(restored);
                continue;
            }
            let mut is_misfit = vec![false; rows.num_rows()];
            for row in misfits {
                is_misfit[row] = true;
            }
            let is_misfit = BooleanArray::from(is_misfit);
            columns.push(restored.with_values(nullif(&restored.values, &is_misfit)?));
            columns.push(column.with_values(nullif(&column.values, &not(&is_misfit)?)?));
        }
        if self.drops_blanks {
            columns = columns.into_iter().map(blanks_as_null).collect::<Result<_, _>>()?;
        }
        Ok(columns)
    }

    /// Fails for a value that the other table's type cannot hold.
    pub(super) fn apply(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        if self.types.is_empty() && !self.drops_blanks {
            return Ok(rows.clone());
        }
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        for mut column in Column::all_of(rows) {
            let name = column.field.name().clone();
            if let Some(wanted) = self.types.get(&name) {
                let restored = restore(&column, wanted, self.from_text.contains(&name)).ok();
                let Some(restored) = restored.filter(|restored| restored.misfits.is_empty()) else {
                    let message = format!(
                        "{name:?} has a value that is no {}, as in the other table",
                        type_name(wanted)
                    );
                    lock(&self.misfits).push(name);
                    return Err(Error::usage(message).with_hint("`--exclude` leaves the column out"));
                };
                column = restored.column;
            }
            if self.drops_blanks {
                column = blanks_as_null(column)?;
            }
            fields.push(column.field);
            arrays.push(column.values);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
    }

    /// Leaves the columns at which [`apply`](Self::apply) has failed as they are, and says whether there were any.
    pub(super) fn drop_misfits(&mut self) -> bool {
        let misfits = std::mem::take(&mut *lock(&self.misfits));
        self.types.retain(|name, _| !misfits.contains(name));
        !misfits.is_empty()
    }
}

/// The rows with text such as `007`, which is a code and not the number 7.
fn padded_numbers(column: &Column) -> Result<Vec<usize>> {
    let texts = cast(&column.values, &DataType::LargeUtf8)?;
    let is_padded = |text: &str| matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let rows = texts.as_string::<i64>().iter().enumerate();
    Ok(rows.filter(|(_, text)| text.is_some_and(is_padded)).map(|(row, _)| row).collect())
}
