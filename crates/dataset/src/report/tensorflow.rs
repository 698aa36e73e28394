//! The spec with which TensorFlow parses the records of a data set.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use tfarrow_bridge::tensorflow::{self, Census};
use tfarrow_core::Position;

use crate::exec::SpillDir;
use crate::plan::{Demand, Hidden, Pipeline};
use crate::{Error, Input, Plan, RecordKind, Result, Session};

impl Session {
    /// A Python module whose `features` parse the records of `input` with `tf.io`, as `tfarrow schema --tensorflow`
    /// prints it. All records are read, and have to be `Example`s or `SequenceExample`s.
    pub fn describe_for_tensorflow(&self, input: impl Into<Input>) -> Result<String> {
        let input = input.into();
        if !input.properties().keeps_records {
            let error = Error::usage("tf.io parses the features as they are stored, and not changed columns");
            return Err(error.with_hint(WRITE_FIRST));
        }
        let mut input = self.open_checked(input)?;
        self.with_plan(&mut input, |plan, can_restart| {
            refuse_other_kinds(plan)?;
            let demand = Demand::of_hidden(&[Hidden::Payload, Hidden::File, Hidden::Record, Hidden::Offset]);
            let pipeline = Pipeline::new(plan, demand)?;
            let batches = self.batches(pipeline, SpillDir::temporary(self.monitor()), can_restart);
            let start = || Ok(Census::default());
            let mut census = Census::default();
            for part in self.fold_batches(batches, super::THREAD_BYTES, start, |census, batch, _| {
                count(census, &batch, plan)
            })? {
                census.merge(part);
            }
            let description = plan.describe();
            let is_pinned = plan.table().options().schema.is_some();
            Ok(tensorflow::module(&census, description.schema.fields(), &description.columns, is_pinned)?)
        })
    }
}

const WRITE_FIRST: &str =
    "`tfarrow convert --format tfrecord` writes these rows as Examples, which then have a spec";

fn refuse_other_kinds(plan: &Plan) -> Result<()> {
    let what = match plan.table().source.record_kind() {
        Some(RecordKind::Example | RecordKind::Sequence | RecordKind::Tfds) => return Ok(()),
        Some(kind) => format!("these are {} records", kind.name()),
        None => "this input is a table of another format".to_owned(),
    };
    let error = Error::usage(format!("tf.io parses Example and SequenceExample records, and {what}"));
    Err(error.with_hint(WRITE_FIRST))
}

/// The columns of `batch` are the payloads and their places.
fn count(census: &mut Census, batch: &RecordBatch, plan: &Plan) -> Result<()> {
    let has_lists = plan.table().options().record != RecordKind::Example;
    let payloads = batch.column(0).as_binary::<i64>();
    for row in 0..payloads.len() {
        if let Err(cause) = census.observe(payloads.value(row), has_lists) {
            let number = |column: usize| batch.column(column).as_primitive::<Int64Type>().value(row) as u64;
            let position = Position { record: number(2), offset: number(3) };
            let file = plan.table().files[number(1) as usize].name();
            return Err(Error::malformed(position, RecordKind::Example.name(), cause).in_file(file));
        }
    }
    if census.has_too_many_features() {
        return Err(tfarrow_bridge::Error::TooManyFeatures.into());
    }
    Ok(())
}
