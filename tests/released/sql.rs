//! `tfarrow_sql`.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::Serialize;
use tfarrow_core::Position;
use tfarrow_sql::datafusion::arrow::array::{RecordBatch, RecordBatchReader};
use tfarrow_sql::datafusion::arrow::datatypes::{DataType, SchemaRef};
use tfarrow_sql::datafusion::arrow::error::ArrowError;
use tfarrow_sql::datafusion::catalog::TableProvider;
use tfarrow_sql::datafusion::error::DataFusionError;
use tfarrow_sql::datafusion::object_store;
use tfarrow_sql::datafusion::prelude::SessionContext;
use tfarrow_sql::{
    Batches, CheckReport, Codec, ColumnInfo, Description, Error, ErrorKind, FeatureProfile, FieldProfile,
    Finding, Format, Infer, Inspection, Monitor, Notice, OnCorrupt, Output, Profile, ReadOptions, RecordKind,
    Selection, Session, SessionOptions, Shard, Statement, TfRecordTable, WriteOptions,
};

use super::{Auto, Shared};

type Result<T> = std::result::Result<T, Error>;

/// `tfarrow_bridge::Error`, which is not exported from here.
type BridgeError = <Codec as FromStr>::Err;

fn traits()
where
    Batches<'static>: Debug + Iterator<Item = Result<RecordBatch>> + Unpin,
    CheckReport: Debug + Clone + Default + Serialize + Auto,
    Description: Debug + Clone + Serialize + Auto,
    Error: std::error::Error + Clone + Auto,
    Error: From<tfarrow_core::Error> + From<BridgeError> + From<io::Error>,
    Error: From<object_store::Error> + From<ArrowError> + From<DataFusionError>,
    io::Error: From<Error>,
    DataFusionError: From<Error>,
    ErrorKind: Debug + Copy + Eq + Auto,
    Finding: Debug + Clone + Eq + Serialize + Auto,
    Infer: Debug + Copy + Default + Eq + Auto,
    Inspection: Debug + Clone + Serialize + Auto,
    Monitor: Debug + Clone + Default + Auto,
    Notice: Debug + Display + Clone + Eq + Hash + Auto,
    OnCorrupt: Debug + Copy + Default + Eq + Auto,
    Output: Debug + Clone + Auto,
    ReadOptions: Debug + Clone + Default + Eq + Auto,
    Selection: Debug + Clone + Default + Eq + Auto,
    Session: Debug + Shared,
    SessionOptions: Debug + Clone + Default + Auto,
    Shard: Debug + Copy + Default + Eq + Auto,
    Statement: Debug + Clone + Auto,
    TfRecordTable: Debug + Clone + TableProvider + Shared,
{
}

fn functions() {
    let _: fn(&SessionContext, &ReadOptions) -> Result<Monitor> = tfarrow_sql::register;
    let _: fn(&str) -> Result<u64> = tfarrow_sql::parse_size;
    let _: fn(&str) -> String = tfarrow_sql::quote_name;
    let _: fn(&[u8]) -> Option<&'static str> = tfarrow_sql::media_kind;
    let _: fn(&DataType) -> String = tfarrow_sql::type_name;
}

fn errors() {
    use ErrorKind as K;
    let _ = [K::Data, K::Contradiction, K::Misfit, K::Query, K::Usage, K::Cancelled];
    let _: fn(io::ErrorKind) -> ErrorKind = ErrorKind::Io;
    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&Error) -> Option<&str> = Error::file;
    let _: fn(&Error) -> Option<Position> = Error::position;
    let _: fn(&Error) -> Option<&str> = Error::hint;
}

fn options<P: Into<PathBuf>>() {
    let _ = ([Infer::Auto, Infer::Sample, Infer::All], [OnCorrupt::Fail, OnCorrupt::Skip]);
    let _: fn(&mut ReadOptions, &str, &str) -> Result<()> = ReadOptions::set;
    let _: fn(Shard, u32, u32) -> Result<Shard> = Shard::part;
    let _: fn(P) -> Output = Output::new;
    fields! {
        ReadOptions {
            record: RecordKind, lists: bool, infer: Infer, types: BTreeMap<String, String>,
            schema: Option<PathBuf>, proto: Vec<PathBuf>, proto_path: Vec<PathBuf>, message: Option<String>,
            on_corrupt: OnCorrupt, provenance: bool, max_record_size: u64, no_split: bool, anonymous: bool,
        }
        SessionOptions { read: ReadOptions, threads: Option<NonZeroUsize>, memory_limit: Option<u64> }
        Selection { columns: Option<Vec<String>>, filter: Option<String>, limit: Option<u64>, shard: Shard }
        Output {
            path: PathBuf, format: Option<Format>, overwrite: bool, options: WriteOptions, index: bool,
            write_schema: Option<PathBuf>, extract: Option<String>,
        }
    }
}

fn reports() {
    let _: fn(&Inspection) -> String = Inspection::to_html;
    fields! {
        CheckReport { files: u64, damaged_files: u64, missing_shards: u64, records: u64, findings: Vec<Finding> }
        Finding { file: String, record: Option<u64>, offset: Option<u64>, bytes: u64, cause: String }
        Description {
            record: Option<&'static str>, message: Option<String>, files: u64, bytes: u64, records_seen: u64,
            sampled: bool, is_complete: bool, columns: Vec<ColumnInfo>,
        }
        Inspection {
            files: u64, bytes: u64, compression: BTreeMap<String, u64>, record: &'static str, profile: Profile,
        }
        Profile { features: Vec<FeatureProfile>, fields: Vec<FieldProfile> }
    }
}

fn monitor() {
    let _: fn(&Monitor) -> (u64, u64) = Monitor::progress;
    let _: fn(&Monitor) -> &Arc<AtomicBool> = Monitor::cancel_flag;
    let _: fn(&Monitor) -> Vec<Notice> = Monitor::take_notices;
    fields! { Notice { is_warning: bool, message: String } }
}

fn batches<'a>(batches: Batches<'a>) -> impl Iterator<Item = Result<RecordBatch>> {
    let _: for<'b> fn(&'b Batches<'a>) -> &'b SchemaRef = Batches::schema;
    let _: fn(&Batches<'a>) = Batches::no_fresh_start;
    batches
}

fn table<Paths: IntoIterator<Item: AsRef<Path>>>(
    table: &TfRecordTable,
) -> impl Iterator<Item = (&Path, u64)> + Shared {
    let _: fn(Paths, &ReadOptions) -> Result<TfRecordTable> = TfRecordTable::open;
    let _: fn(&TfRecordTable) -> &Monitor = TfRecordTable::monitor;
    table.files()
}

fn session<Paths, Consume, Reader, T>()
where
    Paths: IntoIterator<Item: AsRef<Path>>,
    Consume: FnMut(Batches<'_>) -> Result<T>,
    Reader: RecordBatchReader,
{
    let _: fn(SessionOptions) -> Session = Session::new;
    let _: fn(SessionOptions) -> Session = Session::for_streams;
    let _: fn(&Session) -> &Monitor = Session::monitor;
    let _: fn(&Session, &str, Paths) -> Result<()> = Session::register;
    let _: fn(&Session, &str, Arc<dyn TableProvider>) -> Result<()> = Session::register_table;
    let _: fn(&Session, Paths) -> Result<TfRecordTable> = Session::table;

    let _: fn(&Session, Paths, &Selection, Consume) -> Result<T> = Session::read::<T>;
    let _: fn(&Session, &TfRecordTable, &Selection, Consume) -> Result<T> = Session::read_table::<T>;
    let _: fn(&Session, Paths, &Selection, &Output) -> Result<u64> = Session::convert;
    let _: fn(&Session, &TfRecordTable, &Selection, &Output) -> Result<u64> = Session::convert_table;
    let _: fn(&Session, Reader, &Output) -> Result<u64> = Session::write;

    let _: fn(&Session, Paths, Option<&Path>) -> Result<CheckReport> = Session::check;
    let _: fn(&Session, Paths) -> Result<Description> = Session::describe;
    let _: fn(&Session, Paths, Option<(&Path, bool)>) -> Result<Inspection> = Session::inspect;
    let _: fn(&Session, Paths, Option<&Path>, bool) -> Result<u64> = Session::index;

    let _: fn(&Session, &str) -> Result<Vec<Statement>> = Session::parse;
    let _: fn(&Session, &Statement, Consume) -> Result<T> = Session::execute::<T>;
    let _: fn(&Session, &Statement, &Output) -> Result<u64> = Session::export;
    let _: fn(&Session) -> Vec<String> = Session::known_names;
    let _: fn(&Session, &str) -> Vec<String> = Session::column_names;
    let _: fn(&Statement) -> bool = Statement::returns_rows;
    let _: fn(&Statement) -> bool = Statement::writes;
}
