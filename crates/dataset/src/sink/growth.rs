//! The schema of files that are added to a folder. It may gain columns and wider numbers, and changes no meaning.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use tfarrow_bridge::nested::{fields_by_name, inside_lists};
use tfarrow_bridge::{Format, conform, type_name};

use super::Writer;
use crate::source::BatchIter;
use crate::store::InputFile;
use crate::{Error, ErrorKind, Monitor, Result, portable, source};

/// How many changes a note names.
const NAMED_CHANGES: usize = 5;

/// The schema that the new files get.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct KeptSchema(#[serde(with = "portable::schema")] pub(super) SchemaRef);

impl KeptSchema {
    pub(super) fn conform(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        conform(rows, &self.0).map_err(misfit)
    }
}

fn misfit(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Misfit, format!("the new files cannot keep the schema of the output: {why}"))
        .with_hint("mend the input, or move it away; another type for the column takes a new folder")
}

/// How the schema of a run's rows differs from the folder's.
#[derive(Default)]
pub(crate) struct Growth {
    changes: Vec<String>,
    /// Whether a column has another type than in the folder, so that only its values can tell if they fit.
    pub(crate) depends_on_values: bool,
    /// Whether the files have no types, so that a float can follow an integer.
    is_text: bool,
}

impl Growth {
    fn fields(&mut self, kept: &Fields, own: &Fields, prefix: &str) -> Fields {
        let kept_by_name = fields_by_name(kept);
        let own_by_name = fields_by_name(own);
        let mut fields = Vec::new();
        for field in kept {
            fields.push(match own_by_name.get(field.name().as_str()) {
                Some(own) => self.field(field, own, &format!("{prefix}{}", field.name())),
                None => Field::clone(field).with_nullable(true),
            });
        }
        for field in own.iter().filter(|field| !kept_by_name.contains_key(field.name().as_str())) {
            self.changes.push(format!("{:?} is new", format!("{prefix}{}", field.name())));
            fields.push(Field::clone(field).with_nullable(true));
        }
        fields.into()
    }

    fn field(&mut self, kept: &Field, own: &Field, name: &str) -> Field {
        use DataType::{LargeList, List, Null, Struct};
        let mut item = |kept: &FieldRef, own: &FieldRef| Arc::new(self.field(kept, own, name));
        let data_type = match (kept.data_type(), own.data_type()) {
            (kept, own) if kept == own || *own == Null => kept.clone(),
            (Null, _) => return own.clone().with_name(kept.name()).with_nullable(true),
            (List(kept), List(own) | LargeList(own)) => List(item(kept, own)),
            (LargeList(kept), List(own) | LargeList(own)) => LargeList(item(kept, own)),
            (Struct(kept), Struct(own)) => Struct(self.fields(kept, own, &format!("{name}."))),
            (kept, own) => match self.wider_number(kept, own) {
                Some(wider) if wider != *kept => {
                    self.changes.push(format!(
                        "{name:?} is {} and was {}",
                        type_name(&wider),
                        type_name(kept)
                    ));
                    wider
                }
                _ => {
                    self.depends_on_values = true;
                    kept.clone()
                }
            },
        };
        // New files say what their own values mean, so that other class names do not pass for the old ones.
        let field =
            if own.data_type().is_null() { kept.clone() } else { tfarrow_bridge::marked_like(kept, own) };
        field.with_data_type(data_type).with_nullable(kept.is_nullable() || own.is_nullable())
    }

    /// The narrowest type for the numbers of both, if there is one.
    fn wider_number(&mut self, kept: &DataType, own: &DataType) -> Option<DataType> {
        use DataType::{Float64, Int16, Int32, Int64};
        let kept_width = kept.primitive_width()?;
        let own_width = own.primitive_width()?;
        if self.is_text && kept.is_integer() && own.is_floating() {
            self.depends_on_values = true;
            return Some(Float64);
        }
        let are_integers = kept.is_integer() && own.is_integer();
        if are_integers && kept.is_signed_integer() != own.is_signed_integer() {
            let width = if kept.is_signed_integer() {
                kept_width.max(2 * own_width)
            } else {
                own_width.max(2 * kept_width)
            };
            return [Int16, Int32, Int64].into_iter().find(|signed| signed.primitive_width() == Some(width));
        }
        let are_alike = are_integers || (kept.is_floating() && own.is_floating());
        are_alike.then(|| if own_width > kept_width { own } else { kept }.clone())
    }

    /// Says what the new files have that the old ones lack, and how to read them together.
    pub(crate) fn tell(&self, format: Format, monitor: &Monitor) {
        if self.changes.is_empty() || format.holds_records() {
            return;
        }
        let named = self.changes[..self.changes.len().min(NAMED_CHANGES)].join(", ");
        let more = if self.changes.len() > NAMED_CHANGES { ", …" } else { "" };
        monitor.note(format!(
            "the schema has grown: {named}{more}. Other readers may go by the first file, unless they get \
             `union_by_name` (DuckDB), `mergeSchema` (Spark), or the newest file's schema (pyarrow, Polars)"
        ));
    }
}

/// The columns of a folder of copied records, after records with the columns `own` have joined those with `kept`.
/// `rows` gives the new records, decoded.
pub(crate) fn grown_by_records(
    kept: &SchemaRef,
    own: &SchemaRef,
    rows: impl FnOnce() -> Result<BatchIter>,
) -> Result<SchemaRef> {
    let kept_by_name = fields_by_name(kept.fields());
    // A copy cannot store 2.0 as the integer that it is.
    for field in own.fields() {
        let Some(old) = kept_by_name.get(field.name().as_str()) else { continue };
        let (_, old) = inside_lists(old.data_type());
        let (_, new) = inside_lists(field.data_type());
        if old.is_numeric() && new.is_numeric() && old.is_integer() != new.is_integer() {
            let name = field.name();
            let new = type_name(new);
            let old = type_name(old);
            return Err(misfit(format!(
                "{name:?} is {new} here and {old} in the files that are there already"
            )));
        }
    }
    let mut growth = Growth::default();
    let grown = KeptSchema(Arc::new(Schema::new(growth.fields(kept.fields(), own.fields(), ""))));
    if growth.depends_on_values {
        let stored: Vec<_> = (0..own.fields().len()).collect();
        for batch in rows()? {
            grown.conform(&batch?.project(&stored)?)?;
        }
    }
    Ok(grown.0)
}

impl Writer {
    /// The columns of the files that it writes, and of those that it adds them to.
    pub(super) fn schema_of_files(&self) -> &SchemaRef {
        self.kept.as_ref().map_or(&self.schema, |kept| &kept.0)
    }

    /// The columns of a folder that has no ledger, as far as its `example` file shows them.
    pub(crate) fn schema_of_example(
        &self,
        example: &InputFile,
        monitor: &Monitor,
    ) -> Result<Option<SchemaRef>> {
        if !matches!(self.format(), Format::Parquet | Format::Arrow | Format::Csv) {
            return Ok(None);
        }
        let schema = source::schema_of(example.clone(), self.format(), monitor)?;
        if self.format() != Format::Csv {
            return Ok(Some(schema));
        }
        // CSV has only names.
        let untyped = schema.fields().iter().map(|field| Field::new(field.name(), DataType::Null, true));
        Ok(Some(Arc::new(Schema::new(untyped.collect::<Fields>()))))
    }

    /// This writer, for files that join others of the schema `kept`.
    pub(crate) fn joining(&self, kept: Option<SchemaRef>) -> (Self, Growth) {
        let is_text = matches!(self.format(), Format::Csv | Format::JsonLines);
        let mut growth = Growth { is_text, ..Growth::default() };
        let Some(kept) = kept.filter(|_| !self.copies_records()) else { return (self.clone(), growth) };
        let fields = growth.fields(kept.fields(), self.schema.fields(), "");
        let grown = Schema::new_with_metadata(fields, kept.metadata().clone());
        (Self { kept: Some(KeptSchema(Arc::new(grown))), ..self.clone() }, growth)
    }

    /// Fails if it could not write the rows of `batch` with the folder's schema.
    pub(crate) fn check_fit(&self, batch: &RecordBatch) -> Result<()> {
        let Some(kept) = &self.kept else { return Ok(()) };
        kept.conform(&batch.project(&self.written)?).map(drop)
    }
}
