//! `tfarrow_proto`, as `tfarrow_core` exports it.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::Hash;

use prost::Message;
use tfarrow_core::proto::{
    BytesList, DataType, Event, Example, Feature, FeatureList, FeatureLists, Features, FloatList,
    HistogramProto, Int64List, LogMessage, SequenceExample, SessionLog, SourceMetadata, Summary,
    SummaryMetadata, TaggedRunMetadata, TensorProto, TensorShapeProto, event, feature, summary,
    summary_metadata, tensor_shape_proto,
};

use super::Auto;

/// Each message has exactly these fields, and the traits that all messages have.
macro_rules! messages {
    ($($($message:ident)::+ { $($field:ident: $type:ty),* $(,)? })*) => {$(
        let _ = |$($field: $type),*| message($($message)::+ { $($field),* });
    )*};
}

/// Each enum has exactly these variants, and the traits that all `oneof`s have.
macro_rules! oneofs {
    ($($oneof:ty { $($variant:ident($type:ty)),* $(,)? })*) => {$({
        type Oneof = $oneof;
        let _ = |value: Oneof| match oneof(value) {
            $(Oneof::$variant(content) => { let _: $type = content; })*
        };
    })*};
}

fn message(_: impl Message + Debug + Clone + Default + PartialEq + Auto) {}

fn oneof<T: Debug + Clone + PartialEq + Auto>(value: T) -> T {
    value
}

fn messages() {
    messages! {
        Example { features: Option<Features> }
        SequenceExample { context: Option<Features>, feature_lists: Option<FeatureLists> }
        Features { feature: BTreeMap<String, Feature> }
        FeatureLists { feature_list: BTreeMap<String, FeatureList> }
        FeatureList { feature: Vec<Feature> }
        Feature { kind: Option<feature::Kind> }
        BytesList { value: Vec<Vec<u8>> }
        FloatList { value: Vec<f32> }
        Int64List { value: Vec<i64> }
        TensorProto {
            dtype: i32, tensor_shape: Option<TensorShapeProto>, tensor_content: Vec<u8>, float_val: Vec<f32>,
            double_val: Vec<f64>, int_val: Vec<i32>, string_val: Vec<Vec<u8>>, int64_val: Vec<i64>,
            bool_val: Vec<bool>, half_val: Vec<i32>, uint32_val: Vec<u32>, uint64_val: Vec<u64>,
        }
        TensorShapeProto { dim: Vec<tensor_shape_proto::Dim>, unknown_rank: bool }
        tensor_shape_proto::Dim { size: i64, name: String }
        Event { wall_time: f64, step: i64, source_metadata: Option<SourceMetadata>, what: Option<event::What> }
        SourceMetadata { writer: String }
        LogMessage { level: i32, message: String }
        SessionLog { status: i32, checkpoint_path: String, msg: String }
        TaggedRunMetadata { tag: String, run_metadata: Vec<u8> }
        Summary { value: Vec<summary::Value> }
        summary::Image { height: i32, width: i32, colorspace: i32, encoded_image_string: Vec<u8> }
        summary::Audio {
            sample_rate: f32, num_channels: i64, length_frames: i64, encoded_audio_string: Vec<u8>,
            content_type: String,
        }
        summary::Value {
            tag: String, node_name: String, metadata: Option<SummaryMetadata>,
            value: Option<summary::value::Value>,
        }
        SummaryMetadata {
            plugin_data: Option<summary_metadata::PluginData>, display_name: String,
            summary_description: String, data_class: i32,
        }
        summary_metadata::PluginData { plugin_name: String, content: Vec<u8> }
        HistogramProto {
            min: f64, max: f64, num: f64, sum: f64, sum_squares: f64, bucket_limit: Vec<f64>, bucket: Vec<f64>,
        }
    }
    oneofs! {
        feature::Kind { BytesList(BytesList), FloatList(FloatList), Int64List(Int64List) }
        event::What {
            FileVersion(String), GraphDef(Vec<u8>), Summary(Summary), LogMessage(LogMessage),
            SessionLog(SessionLog), TaggedRunMetadata(TaggedRunMetadata), MetaGraphDef(Vec<u8>),
        }
        summary::value::Value {
            SimpleValue(f32), ObsoleteOldStyleHistogram(Vec<u8>), Image(summary::Image),
            Histo(HistogramProto), Audio(summary::Audio), Tensor(TensorProto),
        }
    }
}

fn traits<Name: Into<String>>() {
    fn hashable<T: Eq + Hash>() {}
    hashable::<(BytesList, Int64List, tensor_shape_proto::Dim, SourceMetadata, LogMessage, SessionLog)>();
    hashable::<(TaggedRunMetadata, summary::Image, SummaryMetadata, summary_metadata::PluginData)>();
    let _: fn(Vec<(Name, Feature)>) -> Example = FromIterator::from_iter;
}

fn data_types(data_type: DataType)
where
    DataType: Debug + Copy + Default + Ord + Hash + TryFrom<i32, Error = prost::UnknownEnumValue> + Auto,
    i32: From<DataType>,
{
    use DataType as T;
    let (T::DtInvalid
    | T::DtFloat
    | T::DtDouble
    | T::DtInt32
    | T::DtUint8
    | T::DtInt16
    | T::DtInt8
    | T::DtString
    | T::DtInt64
    | T::DtBool
    | T::DtBfloat16
    | T::DtUint16
    | T::DtHalf
    | T::DtUint32
    | T::DtUint64) = data_type;
    let _: fn(&DataType) -> &'static str = DataType::as_str_name;
    let _: fn(&str) -> Option<DataType> = DataType::from_str_name;
    let _: fn(i32) -> bool = DataType::is_valid;
    let _: fn(&TensorProto) -> DataType = TensorProto::dtype;
    let _: fn(&mut TensorProto, DataType) = TensorProto::set_dtype;
}

fn features<Bytes, Floats, Int64s>()
where
    Bytes: IntoIterator<Item: Into<Vec<u8>>>,
    Floats: IntoIterator<Item = f32>,
    Int64s: IntoIterator<Item = i64>,
{
    let _: fn(Bytes) -> Feature = Feature::bytes;
    let _: fn(Floats) -> Feature = Feature::floats;
    let _: fn(Int64s) -> Feature = Feature::int64s;
    let _: fn(&Feature) -> Option<&[Vec<u8>]> = Feature::as_bytes;
    let _: fn(&Feature) -> Option<&[f32]> = Feature::as_floats;
    let _: fn(&Feature) -> Option<&[i64]> = Feature::as_int64s;
}

fn examples<Name: Into<String>, Steps: IntoIterator<Item = Feature>>() {
    let _: fn(Example, Name, Feature) -> Example = Example::with;
    let _: for<'a> fn(&'a Example, &str) -> Option<&'a Feature> = Example::feature;
    let _: fn(SequenceExample, Name, Feature) -> SequenceExample = SequenceExample::with;
    let _: fn(SequenceExample, Name, Steps) -> SequenceExample = SequenceExample::with_steps;
    let _: for<'a> fn(&'a SequenceExample, &str) -> Option<&'a Feature> = SequenceExample::feature;
    let _: for<'a> fn(&'a SequenceExample, &str) -> Option<&'a [Feature]> = SequenceExample::steps;
}
