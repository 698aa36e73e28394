//! `tfarrow_core`, without its optional features.

use std::error::Error as StdError;
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::io::{self, BufRead, BufWriter, Read, Seek, Write};
use std::path::Path;

use tfarrow_core::events::{EventWriter, HParam};
use tfarrow_core::proto::{Event, TensorProto};
use tfarrow_core::tensor::{self, Element, TensorError, bf16, f16};
use tfarrow_core::{
    Compression, DEFAULT_MAX_RECORD_SIZE, Damage, Decompressor, Error, ExampleView, FeatureListView,
    FeatureView, Index, Kind, Malformed, Payload, Position, Raw, Record, RecordReader, RecordWriter,
};

use super::{Auto, Shared};

type Cause = Box<dyn StdError + Send + Sync>;

fn traits()
where
    Compression: Debug + Display + Copy + Eq + Hash + Auto,
    Damage: StdError + Clone + Eq + Auto,
    Decompressor<File>: Debug + Read + Shared,
    Error: StdError + Shared,
    EventWriter: Debug + Auto,
    ExampleView<'static>: Debug + Copy + Auto,
    FeatureListView<'static>: Debug + Copy + Auto,
    FeatureView<'static>: Debug + Copy + Auto,
    HParam: Debug + Clone + PartialEq + Auto,
    HParam: From<f64> + From<f32> + From<i32> + From<u32> + From<String> + From<bool>,
    Index: Debug + Display + Clone + Default + Eq + Auto,
    Kind: Debug + Copy + Eq + Hash + Auto,
    Malformed: StdError + Copy + Eq + Auto,
    Position: Debug + Display + Copy + Default + Ord + Hash + Auto,
    Raw: Debug + Clone + Default + Eq + Hash + Payload + Auto,
    Record<'static>: Debug + Copy + Auto,
    RecordReader<File>: Debug + Shared,
    RecordWriter<File>: Debug + Auto,
    TensorError: StdError + Clone + Eq + Auto,
{
}

fn data(record: u64, offset: u64) {
    let _: u64 = DEFAULT_MAX_RECORD_SIZE;
    let _ = Position { record, offset };
    let _: fn(Vec<u8>) -> Raw = Raw;
    fields! { Record<'_> { payload: &[u8], position: Position } }
}

fn errors(position: Position, damage: Damage, cause: Cause, error: io::Error, bytes: u64) {
    let _: fn(&Error) -> Position = Error::position;
    let _ = [
        Error::Damaged { position, damage },
        Error::Decode { position, cause },
        Error::Io { position, error },
    ];
    let _ = [Damage::PayloadChecksum, Damage::LengthChecksum, Damage::NotAsIndexed];
    let _ = [Damage::Truncated { missing: bytes }, Damage::TooLarge { length: bytes, limit: bytes }];
    let _: fn(String) -> Damage = Damage::Compression;
    let _: fn(Option<&'static str>) -> Damage = Damage::NotTfRecord;
    use Malformed as M;
    let _ = [M::Cut, M::LongVarint, M::Tag, M::TooDeep, M::PackedFloats, M::Name, M::Text, M::WireType];
}

fn compression<R: Read>(source: Decompressor<R>) -> impl Read + Debug {
    use Compression as C;
    let _ = [C::None, C::Gzip, C::Zlib, C::Zstd, C::Bzip2, C::Snappy, C::HadoopSnappy, C::HadoopLz4];
    let _: fn(R) -> io::Result<Decompressor<R>> = Decompressor::new;
    let _: fn(&Decompressor<R>) -> Compression = Decompressor::compression;
    source
}

/// A user's own payload needs these two methods and no more.
struct Own;

impl Payload for Own {
    fn from_payload(_: &[u8]) -> Result<Self, Cause> {
        Ok(Self)
    }

    fn to_payload(&self, _: &mut Vec<u8>) {}
}

fn every_message_is_a_payload(message: impl prost::Message + Default) -> impl Payload {
    message
}

fn reader<R: Read, T: Payload>(reader: RecordReader<R>) -> impl Iterator<Item = Result<T, Error>> {
    let _: fn(R) -> RecordReader<R> = RecordReader::new;
    let _: fn(RecordReader<R>, u64) -> RecordReader<R> = RecordReader::with_max_record_size;
    let _: fn(RecordReader<R>, Position) -> RecordReader<R> = RecordReader::starting_at;
    let _: fn(&RecordReader<R>) -> Position = RecordReader::position;
    let _: fn(&mut RecordReader<R>) -> Result<Option<Record<'_>>, Error> = RecordReader::next_record;
    let _: fn(&mut RecordReader<R>) -> Result<Option<T>, Error> = RecordReader::read::<T>;
    let _: fn(&mut RecordReader<R>) -> u64 = RecordReader::skip_damage;
    reader.records::<T>()
}

fn writer<W: Write, T: Payload>() {
    let _: fn(W) -> RecordWriter<W> = RecordWriter::new;
    let _: fn(&mut RecordWriter<W>, &[u8]) -> io::Result<()> = RecordWriter::write;
    let _: fn(&mut RecordWriter<W>, &T) -> io::Result<()> = RecordWriter::write_record;
    let _: fn(RecordWriter<W>) -> io::Result<W> = RecordWriter::finish;
}

fn index<R: Read, Text: BufRead, Seekable: Read + Seek, T: Payload>() {
    let _: fn(R) -> Result<Index, Error> = Index::build;
    let _: fn(Text) -> io::Result<Index> = Index::parse;
    let _: fn(&Index) -> usize = Index::len;
    let _: fn(&Index) -> bool = Index::is_empty;
    let _: fn(&Index, &mut Seekable, usize) -> Result<Option<T>, Error> = Index::read::<T>;
}

fn views<'a>(example: ExampleView<'a>, list: FeatureListView<'a>, feature: FeatureView<'a>, kind: Kind) {
    fn yields<T>(_: impl Iterator<Item = T> + Auto) {}
    let (Kind::Bytes | Kind::Float | Kind::Int64) = kind;
    let _: fn(&'a [u8]) -> Result<ExampleView<'a>, Malformed> = ExampleView::parse;
    let _: fn(&'a [u8]) -> Result<ExampleView<'a>, Malformed> = ExampleView::parse_sequence;
    let _: fn(ExampleView<'a>, &str) -> Option<FeatureView<'a>> = ExampleView::feature;
    let _: fn(ExampleView<'a>, &str) -> Option<FeatureListView<'a>> = ExampleView::feature_list;
    let _: fn(FeatureView<'a>) -> Option<Kind> = FeatureView::kind;
    yields::<(&'a str, FeatureView<'a>)>(example.features());
    yields::<(&'a str, FeatureListView<'a>)>(example.feature_lists());
    yields::<FeatureView<'a>>(list.steps());
    yields::<&'a [u8]>(feature.bytes());
    yields::<f32>(feature.floats());
    yields::<i64>(feature.int64s());
}

fn tensors<T: Element>(element: T) -> impl Copy + Default {
    let _ = (tensors::<i8>, tensors::<i16>, tensors::<i32>, tensors::<i64>, tensors::<bool>);
    let _ = (tensors::<u8>, tensors::<u16>, tensors::<u32>, tensors::<u64>);
    let _ = (tensors::<f16>, tensors::<bf16>, tensors::<f32>, tensors::<f64>);
    let _ = [TensorError::Type(0_i32), TensorError::Shape, TensorError::Range, TensorError::TooLarge];
    let _: fn(&[usize], &[T]) -> Result<TensorProto, TensorError> = tensor::from_slice::<T>;
    let _: fn(&TensorProto) -> Result<Vec<usize>, TensorError> = tensor::shape;
    let _: fn(&TensorProto) -> Result<Vec<T>, TensorError> = tensor::to_vec::<T>;
    element
}

fn events<W: Write, Folder: AsRef<Path>, Image: AsRef<[u8]>, Name: Into<String>, HParams>(text: &str)
where
    HParams: IntoIterator<Item = (Name, HParam)>,
{
    type Done = io::Result<()>;
    let _ = [HParam::Number(0_f64), HParam::Text(String::new()), HParam::Bool(true), HParam::from(text)];
    let _: fn(Folder) -> io::Result<EventWriter<BufWriter<File>>> = <EventWriter>::create;
    let _: fn(W) -> io::Result<EventWriter<W>> = EventWriter::new;
    let _: fn(&mut EventWriter<W>, &str, i64, f32) -> Done = EventWriter::scalar;
    let _: fn(&mut EventWriter<W>, &str, i64, &[f16]) -> Done = EventWriter::histogram::<f16>;
    let _: fn(&mut EventWriter<W>, &str, i64, &[u64]) -> Done = EventWriter::histogram::<u64>;
    let _: fn(&mut EventWriter<W>, &str, i64, TensorProto) -> Done = EventWriter::tensor;
    let _: fn(&mut EventWriter<W>, &str, i64, &str) -> Done = EventWriter::text;
    let _: fn(&mut EventWriter<W>, &str, i64, &[f32], u16, u32) -> Done = EventWriter::audio;
    let _: fn(&mut EventWriter<W>, &str, i64, &[u8]) -> Done = EventWriter::image;
    let _: fn(&mut EventWriter<W>, &str, i64, &[Image]) -> Done = EventWriter::images;
    let _: fn(&mut EventWriter<W>, HParams) -> Done = EventWriter::hparams;
    let _: fn(&mut EventWriter<W>, &Event) -> Done = EventWriter::event;
    let _: fn(EventWriter<W>) -> io::Result<W> = EventWriter::finish;
}
