//! Loads the types, schema and messages that the options name.

use std::path::Path;

use tfarrow_bridge::{Declarations, RecordKind};

use crate::store::Place;
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result};

pub(crate) fn load(options: &ReadOptions, monitor: &Monitor) -> Result<Declarations> {
    let usage = |error: tfarrow_bridge::Error| Error::usage(error.to_string());
    let mut declared = Declarations::default();
    options.proto.iter().try_for_each(|file| declared.add_proto(file, &options.proto_path))?;
    options.message.iter().try_for_each(|name| declared.set_message(name)).map_err(usage)?;
    options
        .types
        .iter()
        .try_for_each(|(feature, spelling)| declared.add_type(feature, spelling))
        .map_err(usage)?;
    if let Some(path) = &options.schema {
        read_schema(path, &mut declared, options, monitor)?;
    }
    if options.record == RecordKind::Auto {
        declared.settle_message().map_err(usage)?;
    }
    Ok(declared)
}

fn read_schema(
    path: &Path,
    declared: &mut Declarations,
    options: &ReadOptions,
    monitor: &Monitor,
) -> Result<()> {
    let place = Place::parse(path, options)?;
    let missing = || Error::new(ErrorKind::Io(std::io::ErrorKind::NotFound), "no such file");
    let content = place.read_small(monitor)?.ok_or_else(|| place.fault(missing()))?;
    declared.set_schema(&content).map_err(|error| place.fault(error))
}
