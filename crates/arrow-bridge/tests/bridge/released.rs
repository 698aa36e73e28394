//! Every documented item of the first release, by its path and signature.
//!
//! Nothing here is run: the test is that it compiles. Do not edit it to follow a change of the interface.

#![allow(dead_code, clippy::type_complexity)]

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::io::{self, Read, Write};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use parquet::errors::ParquetError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tfarrow_bridge::arrow::array::RecordBatch;
use tfarrow_bridge::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use tfarrow_bridge::arrow::error::ArrowError;
use tfarrow_bridge::{
    BatchReader, Bin, Codec, ColumnInfo, Content, Declarations, Decoder, DecoderBuilder, Error,
    FeatureProfile, FieldProfile, Format, Frequent, Inference, Layout, Likeness, MAX_FEATURES, Number,
    Profile, Profiler, Range, RecordKind, RecordPlan, SCHEMA_VERSION, TableWriter, WriteOptions, Written,
};
use tfarrow_core::{Malformed, Position, Record, RecordReader};

type Result<T, E = Error> = std::result::Result<T, E>;

/// Each struct has at least these public fields.
macro_rules! fields {
    ($($owner:ty { $($field:ident: $type:ty),* $(,)? })*) => {
        $($(let _: fn($owner) -> $type = |owner| owner.$field;)*)*
    };
}

/// The auto traits of a type that can be shared between threads.
trait Shared: Send + Sync + Unpin {}
impl<T: Send + Sync + Unpin> Shared for T {}

/// Every auto trait.
trait Auto: Shared + UnwindSafe + RefUnwindSafe {}
impl<T: Shared + UnwindSafe + RefUnwindSafe> Auto for T {}

fn traits()
where
    BatchReader<File>: Debug + Send + Unpin,
    Bin: Debug + Copy + PartialEq + Serialize + Auto,
    Codec: Debug + Copy + Eq + FromStr<Err = Error> + Auto,
    ColumnInfo: Debug + Clone + Serialize + DeserializeOwned + Auto,
    Content: Debug + Clone + PartialEq + Serialize + Auto,
    Declarations: Debug + Clone + Default + Shared,
    Decoder: Debug + Send + Unpin,
    DecoderBuilder: Debug + Clone + Shared,
    Error: std::error::Error + Shared,
    Error: From<tfarrow_core::Error> + From<io::Error> + From<ArrowError> + From<ParquetError>,
    FeatureProfile: Debug + Clone + Serialize + Auto,
    FieldProfile: Debug + Display + Clone + PartialEq + Serialize + Auto,
    Format: Debug + Copy + Eq + Hash + Auto,
    Frequent: Debug + Clone + PartialEq + Serialize + Auto,
    Inference: Debug + Default + Shared,
    Layout: Debug + Clone + Shared,
    Likeness: Debug + Copy + Eq + Auto,
    Number: Debug + Display + Copy + PartialEq + Serialize + Auto,
    Profile: Debug + Clone + Serialize + Auto,
    Profiler: Debug + Shared,
    Range: Debug + Display + Copy + PartialEq + Serialize + Auto,
    RecordKind: Debug + Copy + Default + Eq + Hash + Auto,
    RecordPlan: Debug + Shared,
    TableWriter<File>: Debug + Send + Unpin,
    WriteOptions: Debug + Clone + Default + Auto,
    Written: Debug + Clone + Default + Eq + Auto,
{
}

fn functions() {
    let _: (usize, u32) = (MAX_FEATURES, SCHEMA_VERSION);
    let _: fn(&[u8]) -> Option<&'static str> = tfarrow_bridge::media_kind;
    let _: fn(&[u8]) -> Option<(&'static str, Option<(usize, usize)>)> = tfarrow_bridge::image_header;
    let _: fn(&DataType) -> String = tfarrow_bridge::type_name;
}

fn errors(error: Error) {
    let _: fn(&Error) -> bool = Error::is_damage;
    let _: fn(tfarrow_core::Error) -> Error = Error::Read;
    let _: [fn(String) -> Error; 3] = [Error::Declaration, Error::UnknownColumn, Error::Unsupported];
    let _: fn(io::Error) -> Error = Error::Io;
    let _: fn(ArrowError) -> Error = Error::Arrow;
    let _: fn(ParquetError) -> Error = Error::Parquet;
    match error {
        Error::Malformed { position, expected, cause, .. } => {
            let _: (Position, String, Malformed) = (position, expected, cause);
        }
        Error::Contradiction { position, feature, problem, .. }
        | Error::Misfit { position, feature, problem, .. } => {
            let _: (Position, String, String) = (position, feature, problem);
        }
        Error::Unwritable { row, problem, .. } => {
            let _: (u64, String) = (row, problem);
        }
        Error::TooManyFeatures => {}
        _ => {}
    }
}

fn declarations<E: From<Error>, ReadFile: FnMut(&str) -> Result<Option<Vec<u8>>, E>>() {
    let _: fn(&mut Declarations, &Path, &[PathBuf]) -> Result<()> = Declarations::add_proto;
    let _: fn(&mut Declarations, &str, &str) -> Result<()> = Declarations::add_type;
    let _: fn(&mut Declarations, &str) -> Result<()> = Declarations::set_message;
    let _: fn(&mut Declarations, &[u8]) -> Result<()> = Declarations::set_schema;
    let _: fn(&mut Declarations, &[u8], ReadFile) -> Result<(), E> = Declarations::set_tfds::<E>;
    let _: fn(&mut Declarations) -> Result<()> = Declarations::settle_message;
    let _: fn(&Declarations) -> bool = Declarations::leaves_room_for_tfds;
}

fn record_kinds() {
    use RecordKind as K;
    let _ = [K::Auto, K::Example, K::Sequence, K::Ranking, K::Message, K::Tfds, K::Event, K::Raw];
    let _: fn(RecordKind) -> &'static str = RecordKind::name;
    let _: fn(RecordKind) -> &'static str = RecordKind::word;
    let _: fn(&str) -> Option<RecordKind> = RecordKind::from_word;
}

fn inference<R: Read>(cause: Malformed) {
    let _ = [Likeness::Like, Likeness::Unlike, Likeness::Ranking, Likeness::Malformed(cause)];
    let _: fn(Inference, RecordKind) -> Inference = Inference::with_kind;
    let _: fn(Inference, bool) -> Inference = Inference::with_lists;
    let _: fn(Inference, Declarations) -> Inference = Inference::with_declarations;
    let _: fn(&mut Inference, &[u8]) -> Likeness = Inference::observe;
    let _: fn(&mut Inference, &mut RecordReader<R>) -> Result<()> = Inference::observe_all::<R>;
    let _: fn(&mut Inference, &Inference) = Inference::merge;
    let _: fn(&Inference) -> u64 = Inference::records;
    let _: fn(&Inference) -> RecordKind = Inference::kind;
    let _: fn(&Inference) -> &str = Inference::record_name;
    let _: fn(&Inference, &[u8]) -> Result<(), Malformed> = Inference::check;
    let _: fn(&Inference) -> Result<Layout> = Inference::finish;
}

fn layout() {
    let _: fn(&Layout) -> RecordKind = Layout::record_kind;
    let _: fn(&Layout) -> &str = Layout::record_name;
    let _: fn(&Layout) -> &SchemaRef = Layout::schema;
    let _: fn(&Layout, usize) -> ColumnInfo = Layout::describe;
    let _: fn(&Layout) -> bool = Layout::depends_on_sample;
    let _: [fn(&Layout) -> &[String]; 3] = [Layout::warnings, Layout::notes, Layout::left_out];
    let _: fn(&Layout, &str) -> bool = Layout::has_typed;
    let _: fn(&Layout, usize) -> u64 = Layout::bytes_per_row;
    let _: fn(&Field, &str) -> ColumnInfo = ColumnInfo::new;
    fields! {
        ColumnInfo {
            name: String, type_name: String, decoded: Option<String>, source: String, feature: Option<String>,
            columns: Vec<ColumnInfo>,
        }
    }
}

fn decoder<Names: IntoIterator<Item: AsRef<str>>>() {
    let _: fn(DecoderBuilder, Names) -> Result<DecoderBuilder> = DecoderBuilder::columns;
    let _: fn(DecoderBuilder, Vec<usize>) -> Result<DecoderBuilder> = DecoderBuilder::projection;
    let _: fn(DecoderBuilder, usize) -> DecoderBuilder = DecoderBuilder::batch_size;
    let _: fn(DecoderBuilder, bool) -> DecoderBuilder = DecoderBuilder::refuse_new_features;
    let _: fn(DecoderBuilder, bool) -> DecoderBuilder = DecoderBuilder::parse_everything;
    let _: fn(DecoderBuilder, bool) -> DecoderBuilder = DecoderBuilder::with_payloads;
    let _: fn(&DecoderBuilder) -> Decoder = DecoderBuilder::build;
    let _: fn(&Layout) -> DecoderBuilder = Decoder::builder;
    let _: fn(&Decoder) -> &SchemaRef = Decoder::schema;
    let _: fn(&mut Decoder, Record<'_>) -> Result<()> = Decoder::push;
    let _: fn(&Decoder) -> bool = Decoder::is_full;
    let _: fn(&mut Decoder) -> Result<Option<RecordBatch>> = Decoder::flush;
    let _: fn(&Decoder) -> &[Position] = Decoder::positions;
    let _: fn(&mut Decoder) -> Vec<String> = Decoder::take_left_out;
}

fn reader<R: Read, IsWanted: Fn(u64) -> bool + Send + Sync + 'static>(
    reader: BatchReader<R>,
) -> impl Iterator<Item = Result<RecordBatch>> + Debug {
    let _: fn(RecordReader<R>, Decoder) -> BatchReader<R> = BatchReader::new;
    let _: fn(BatchReader<R>, u64) -> BatchReader<R> = BatchReader::with_limit;
    let _: fn(BatchReader<R>, IsWanted) -> BatchReader<R> = BatchReader::only;
    let _: fn(BatchReader<R>, u64) -> BatchReader<R> = BatchReader::until;
    let _: fn(&BatchReader<R>) -> Position = BatchReader::next_position;
    let _: fn(&BatchReader<R>) -> &[Position] = BatchReader::positions;
    let _: fn(&mut BatchReader<R>) -> Vec<String> = BatchReader::take_left_out;
    let _: fn(&mut BatchReader<R>) -> u64 = BatchReader::skip_damage;
    reader
}

fn profiles(number: Number) {
    let _: fn(RecordKind, bool) -> Profiler = Profiler::new;
    let _: fn(&mut Profiler, &[u8]) -> Likeness = Profiler::observe;
    let _: fn(&mut Profiler, Profiler) = Profiler::merge;
    let _: fn(&Profiler) -> Result<(Profile, Layout)> = Profiler::finish;
    let _: fn(&FeatureProfile, u64) -> String = FeatureProfile::presence;
    let _: fn(&FeatureProfile) -> Vec<String> = FeatureProfile::summary;
    let _: fn(&FeatureProfile) -> &[Frequent] = FeatureProfile::notable_values;
    let _ = [Number::Integer(0_i64), Number::Float(0_f32)];
    let (Number::Integer(_) | Number::Float(_)) = number;
    let _ = Range { min: number, mean: 0_f64, max: number };
    let _ = Bin { from: 0_f64, to: 0_f64, count: 0_u64 };
    fields! {
        Profile {
            records: u64, record_bytes: Option<Range>, features: Vec<FeatureProfile>, fields: Vec<FieldProfile>,
        }
        FeatureProfile {
            name: String, type_name: String, present: u64, byte_share: f64, steps: Option<Range>,
            lengths: Option<Range>, values: Option<Range>, value_bytes: Option<Range>, nans: u64,
            infinities: u64, distinct: u64, exact: bool, frequent: Vec<Frequent>, histogram: Vec<Bin>,
            content: Option<Content>,
        }
        FieldProfile {
            number: u32, wire_type: &'static str, looks_like: Option<&'static str>, count: u64, bytes: u64,
            fields: Vec<FieldProfile>,
        }
        Frequent { value: String, count: u64 }
        Content { kind: &'static str, detail: String, suggested_type: Option<String> }
    }
}

fn writer<W: Write + Send>(writer: TableWriter<W>) -> impl Debug + Send {
    use {Codec as C, Format as F};
    let _ = [C::None, C::Zstd(0_i32), C::Lz4, C::Snappy, C::Gzip, C::Zlib, C::Brotli];
    let _ = [F::Parquet, F::Arrow, F::ArrowStream, F::Csv, F::JsonLines, F::TfRecord];
    let _: fn(&str) -> Option<Format> = Format::from_extension;
    let _: fn(Format) -> &'static str = Format::extension;
    let _: fn(&WriteOptions, Format) -> Result<()> = WriteOptions::check;
    let _: fn(W, &SchemaRef, Format, &WriteOptions) -> Result<TableWriter<W>> = TableWriter::new;
    let _: fn(&mut TableWriter<W>, &RecordBatch) -> Result<()> = TableWriter::write;
    let _: fn(TableWriter<W>) -> Result<(W, Written)> = TableWriter::finish;
    let _: fn(&Schema, &WriteOptions) -> Result<RecordPlan> = RecordPlan::new;
    let _: fn(&RecordPlan) -> RecordKind = RecordPlan::record_kind;
    let _: fn(&RecordPlan) -> &[ColumnInfo] = RecordPlan::columns;
    let _: fn(&RecordPlan, &str) -> bool = RecordPlan::has_feature;
    fields! {
        WriteOptions {
            compression: Option<Codec>, verbatim_csv: bool, threads: usize, types: BTreeMap<String, String>,
            feature_lists: Vec<String>, payloads: bool, first_row: u64,
        }
        Written { rows: u64, guarded_cells: u64, bytes: u64, warnings: Vec<String> }
    }
    writer
}
