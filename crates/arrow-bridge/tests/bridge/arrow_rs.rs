//! The reader and its errors, as code that is written for arrow-rs sees them.

use std::error::Error as _;
use std::io;

use arrow::array::RecordBatchReader;
use arrow::error::ArrowError;
use parquet::errors::ParquetError;
use prost::Message;
use tfarrow_bridge::{BatchReader, Decoder, Error, Inference};
use tfarrow_core::proto::{Example, Feature};
use tfarrow_core::{Malformed, RecordReader};

use crate::{decode, file_of, layout_of};

#[test]
fn an_arrow_reader_gives_the_chosen_columns_and_then_our_error() {
    let good = Example::from_iter([("a", Feature::int64s([1])), ("b", Feature::int64s([2]))]).encode_to_vec();
    let payloads = [good, b"\x0a\x05".to_vec()];
    let builder = Decoder::builder(&layout_of(Inference::default(), &payloads[..1])).batch_size(1);
    let records = RecordReader::new(io::Cursor::new(file_of(&payloads)));
    let reader = BatchReader::new(records, builder.columns(["b"]).unwrap().build());
    let mut reader: Box<dyn RecordBatchReader + Send> = Box::new(reader.into_arrow());
    assert_eq!(reader.schema().field(0).name(), "b");
    assert_eq!(reader.next().unwrap().unwrap().schema(), reader.schema());
    let Some(Err(ArrowError::ExternalError(error))) = reader.next() else { panic!("no error of ours") };
    assert!(matches!(error.downcast_ref(), Some(Error::Malformed { position, .. }) if position.record == 1));
    assert_eq!(error.source().unwrap().downcast_ref(), Some(&Malformed::Cut));
    assert!(reader.next().is_none());
}

#[test]
fn a_wrapped_error_is_the_source_and_gives_the_text() {
    fn assert_wraps<E: std::error::Error + 'static>(error: Error) {
        assert_eq!(error.source().unwrap().downcast_ref::<E>().unwrap().to_string(), error.to_string());
    }
    assert_wraps::<io::Error>(io::Error::other("the disk is full").into());
    assert_wraps::<ArrowError>(ArrowError::DivideByZero.into());
    assert_wraps::<ParquetError>(ParquetError::General("no footer".to_owned()).into());
    let decoder = Decoder::builder(&layout_of(Inference::default(), &[])).build();
    assert_wraps::<tfarrow_core::Error>(decode(decoder, &[1_u8; 20][..]).unwrap_err());
}
