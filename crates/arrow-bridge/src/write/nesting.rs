//! Columns that are nested more deeply than a stored Arrow schema may be.

use arrow::datatypes::{DataType, FieldRef, Schema};

use super::Format;

/// The Rust reader of Arrow schemas stops at 64 FlatBuffers tables, of which four are not levels of a column.
const MAX_DEPTH: usize = 60;

pub(super) fn too_deep(schema: &Schema) -> Option<&FieldRef> {
    schema.fields().iter().find(|field| depth(field.data_type()) > MAX_DEPTH)
}

pub(super) fn warning(schema: &Schema, format: Format) -> Option<String> {
    let consequence = match format {
        Format::Parquet => "the file has Parquet's own types only, without Arrow's beside them",
        Format::Arrow | Format::ArrowStream => {
            "tfarrow and other Rust programs cannot read this output; Parquet or JSON Lines would do"
        }
        _ => return None,
    };
    let name = too_deep(schema)?.name();
    Some(format!("{name:?} is nested more than {MAX_DEPTH} levels deep, so {consequence}"))
}

fn depth(data_type: &DataType) -> usize {
    let below = |child: &FieldRef| 1 + depth(child.data_type());
    match data_type {
        DataType::List(child)
        | DataType::LargeList(child)
        | DataType::ListView(child)
        | DataType::LargeListView(child)
        | DataType::FixedSizeList(child, _)
        | DataType::Map(child, _)
        | DataType::RunEndEncoded(_, child) => below(child),
        DataType::Struct(members) => members.iter().map(below).max().unwrap_or(0),
        DataType::Union(members, _) => members.iter().map(|(_, member)| below(member)).max().unwrap_or(0),
        // The type of its keys is stored one table further down.
        DataType::Dictionary(_, values) => depth(values).max(1),
        _ => 0,
    }
}
