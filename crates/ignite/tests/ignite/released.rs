//! Every documented item of the first release, by its path and signature.
//!
//! Nothing here is run: the test is that it compiles. Do not edit it to follow a change of the interface.

#![allow(dead_code, clippy::type_complexity)]

use std::fmt::Debug;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use tfarrow_ignite::{Cache, Error, ErrorKind, Layout, Metadata, Options, Part, decode_value, is_url};

/// The auto traits of a type that can be shared between threads.
trait Shared: Send + Sync + Unpin {}
impl<T: Send + Sync + Unpin> Shared for T {}

/// Every auto trait.
trait Auto: Shared + UnwindSafe + RefUnwindSafe {}
impl<T: Shared + UnwindSafe + RefUnwindSafe> Auto for T {}

fn traits()
where
    Cache: Debug + Shared,
    Error: std::error::Error + Auto,
    ErrorKind: Debug + Copy + Eq + Auto,
    Layout: Debug + Auto,
    Metadata: Debug + Clone + Default + Auto,
    Options: Debug + Clone + Default + Auto,
    Part: Debug + Clone + Eq + Auto,
{
}

fn errors() {
    let _ = [ErrorKind::Usage, ErrorKind::Data, ErrorKind::Contradiction, ErrorKind::Cancelled];
    let _: fn(io::ErrorKind) -> ErrorKind = ErrorKind::Io;
    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&Error) -> Option<&str> = Error::hint;
}

fn cache(options: Options) {
    let _: (bool, usize, Arc<AtomicBool>) = (options.infer_all, options.threads, options.cancel);
    let _: fn(&str) -> bool = is_url;
    let _: fn(&str, &Options) -> Result<Cache, Error> = Cache::open;
    let _: fn(&Cache) -> &str = Cache::name;
    let _: fn(&Cache) -> &SchemaRef = Cache::schema;
    let _: fn(&Cache) -> bool = Cache::is_complete;
    let _: fn(&Cache) -> u64 = Cache::sampled;
    let _: fn(&Cache) -> &[String] = Cache::warnings;
    let _: fn(&Cache, usize) -> u64 = Cache::bytes_per_row;
    let _: fn(&Cache, usize) -> Vec<Part> = Cache::parts;
}

fn scan(
    cache: &Cache,
    part: &Part,
    columns: &[usize],
) -> impl Iterator<Item = Result<RecordBatch, Error>> + Send + use<> {
    cache.scan(part, columns)
}

fn pages<Pages: IntoIterator<Item: AsRef<[u8]>>>(
    layout: &Layout,
    pages: Pages,
) -> impl Iterator<Item = Result<RecordBatch, Error>> {
    let _: fn(&mut Metadata, &[u8]) -> Result<(), Error> = Metadata::add;
    let _: fn(&Metadata, &[u8]) -> Result<ArrayRef, Error> = decode_value;
    let _: fn(Metadata, Pages) -> Result<Layout, Error> = Layout::infer;
    let _: fn(&Layout) -> &SchemaRef = Layout::schema;
    let _: fn(&Layout) -> &[String] = Layout::warnings;
    layout.decode(pages)
}
