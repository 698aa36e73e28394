//! Chooses the kind of record that rows become.

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use tfarrow_core::RecordWriter;

use super::flatten::plain_type;
use super::plan::FeaturePlan;
use super::ranking::RankingPlan;
use crate::column::{EXAMPLES, RECORD, marks};
use crate::type_name::field_type_name;
use crate::write::memory_size;
use crate::{ColumnInfo, Error, RecordKind, WriteOptions};

/// How the columns of a schema become records.
#[derive(Debug)]
pub struct RecordPlan {
    form: Form,
    columns: Vec<ColumnInfo>,
    /// Why the rows do not become the kind of record that they were read from.
    warning: Option<String>,
}

#[derive(Debug)]
enum Form {
    Features(FeaturePlan),
    Ranking(Box<RankingPlan>),
    /// Each value of the one column is a record.
    Raw,
    /// Each value of the one column is a record with its length and checksums.
    Framed,
}

impl RecordPlan {
    /// Refuses a schema that has a type with no encoding, or that does not suit [`WriteOptions::record`].
    /// Types for names that it does not have are ignored.
    pub fn new(schema: &Schema, options: &WriteOptions) -> Result<Self, Error> {
        let fields = schema.fields();
        let mut warning = None;
        let marked = fields.iter().position(|field| marks::has_source(field, EXAMPLES));
        let as_ranking =
            |position| RankingPlan::new(schema, position, options).map(Box::new).map(Form::Ranking);
        let form = match if options.payloads { RecordKind::Raw } else { options.record } {
            RecordKind::Raw | RecordKind::Ranking if !options.feature_lists.is_empty() => {
                return Err(Error::Unsupported("only a SequenceExample has feature lists".to_owned()));
            }
            RecordKind::Raw if options.are_framed => raw(schema).map(|_| Form::Framed)?,
            RecordKind::Raw => raw(schema)?,
            RecordKind::Ranking => {
                as_ranking(marked.or(schema.index_of(EXAMPLES).ok()).ok_or_else(|| {
                    Error::Unsupported(
                        "a ranking list takes its examples from a column named \"examples\"".to_owned(),
                    )
                })?)?
            }
            RecordKind::Example | RecordKind::Sequence => Form::Features(FeaturePlan::new(schema, options)?),
            RecordKind::Auto if was_raw(schema, options) => Form::Raw,
            RecordKind::Auto => match marked.filter(|_| options.feature_lists.is_empty()).map(as_ranking) {
                Some(Ok(form)) => form,
                unfit => {
                    warning = unfit
                        .and_then(Result::err)
                        .map(|cause| format!("the rows are not written as ranking lists: {cause}"));
                    Form::Features(FeaturePlan::new(schema, options)?)
                }
            },
            other => {
                return Err(Error::Unsupported(format!(
                    "{} records can be copied, and not made from rows; `--record raw` writes a binary column of \
                     serialized ones",
                    other.name()
                )));
            }
        };
        let columns = match &form {
            Form::Features(plan) => plan.columns().to_vec(),
            Form::Ranking(plan) => plan.columns(),
            Form::Raw | Form::Framed => {
                let column =
                    ColumnInfo::new(&Field::new(fields[0].name(), DataType::LargeBinary, true), RECORD);
                vec![column.stored_as(RECORD)]
            }
        };
        let with_meaning = |column: ColumnInfo| match fields.find(&column.name) {
            Some((_, field)) => column.meaning_as(field),
            None => column,
        };
        let has_marks = fields.iter().any(|field| !crate::Marks::of(field).is_empty());
        let columns = if has_marks { columns.into_iter().map(with_meaning).collect() } else { columns };
        Ok(Self { form, columns, warning })
    }

    /// `Example`, or `Sequence` if there is a feature list, or `Ranking` or `Raw`.
    pub fn record_kind(&self) -> RecordKind {
        match &self.form {
            Form::Features(plan) => plan.record_kind(),
            Form::Ranking(_) => RecordKind::Ranking,
            Form::Raw | Form::Framed => RecordKind::Raw,
        }
    }

    /// The columns of a schema file that reads the records back as the types they were written from.
    pub fn columns(&self) -> &[ColumnInfo] {
        &self.columns
    }

    /// Whether the records have a feature or a feature list of this name.
    pub fn has_feature(&self, name: &str) -> bool {
        match &self.form {
            Form::Features(plan) => plan.has_feature(name),
            Form::Ranking(plan) => plan.has_feature(name),
            Form::Raw | Form::Framed => false,
        }
    }

    /// Whether the rows are framed records already.
    pub(super) fn takes_frames(&self) -> bool {
        matches!(self.form, Form::Framed)
    }

    /// The rows of `batch` as framed records. Errors count rows from `first_row`.
    pub(super) fn encode(&self, batch: &RecordBatch, first_row: u64) -> Result<Buffer, Error> {
        match &self.form {
            Form::Features(plan) => plan.encode(batch, first_row).map(Buffer::from_vec),
            Form::Ranking(plan) => plan.encode(batch, first_row).map(Buffer::from_vec),
            Form::Raw => frame(batch, first_row).map(Buffer::from_vec),
            Form::Framed => {
                let records = cast(batch.column(0), &DataType::LargeBinary)?;
                let records = records.as_binary::<i64>();
                let start = records.offsets()[0] as usize;
                let end = records.offsets()[batch.num_rows()] as usize;
                Ok(records.values().slice_with_length(start, end - start))
            }
        }
    }

    /// What has been lost so far.
    pub(super) fn warnings(&self) -> Vec<String> {
        let own = match &self.form {
            Form::Features(plan) => plan.warnings().collect(),
            Form::Ranking(plan) => plan.warnings(),
            Form::Raw | Form::Framed => Vec::new(),
        };
        self.warning.iter().cloned().chain(own).collect()
    }
}

/// Whether the only column was read as whole records, and nothing asks for a feature to be made of it.
fn was_raw(schema: &Schema, options: &WriteOptions) -> bool {
    let is_whole =
        |field: &Field| marks::has_source(field, RECORD) && !options.types.contains_key(field.name());
    options.feature_lists.is_empty() && raw(schema).is_ok() && is_whole(schema.field(0))
}

fn raw(schema: &Schema) -> Result<Form, Error> {
    let holds_bytes = |data_type: &DataType| data_type.is_string() || data_type.is_binary();
    let found = match &schema.fields()[..] {
        [only] if holds_bytes(plain_type(only.data_type())) => return Ok(Form::Raw),
        [only] => format!("{:?} is {}", only.name(), field_type_name(only)),
        fields => format!("there are {}; `--columns` picks one", fields.len()),
    };
    Err(Error::Unsupported(format!("raw records are the values of one binary or text column, and {found}")))
}

fn frame(batch: &RecordBatch, first_row: u64) -> Result<Vec<u8>, Error> {
    let plain = cast(batch.column(0), plain_type(batch.column(0).data_type()))?;
    let payloads = cast(&plain, &DataType::LargeBinary)?;
    let mut writer = RecordWriter::new(Vec::with_capacity(memory_size(batch) + 16 * batch.num_rows()));
    for (row, payload) in (first_row..).zip(payloads.as_binary::<i64>()) {
        let name = batch.schema_ref().field(0).name();
        let null =
            || Error::Unwritable { row, problem: format!("column {name:?} is NULL, which no record can be") };
        writer.write(payload.ok_or_else(null)?)?;
    }
    Ok(writer.finish()?)
}
