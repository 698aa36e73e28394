//! The JSON by which `datasets` knows the features of stored columns.

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use serde_json::{Value, json};

use super::roles::{Part, Role};
use crate::children::inside_lists;
use crate::nested::item_of;
use crate::type_name;

/// The value of a schema's metadata. A column that it does not list is left for `datasets` to work out.
pub(super) fn metadata(parts: &[Part], stored: &[FieldRef]) -> String {
    format!(r#"{{"info":{{"features":{}}}}}"#, object(describe_all(parts, stored).flatten()))
}

/// Each of the `stored` fields as a member of a JSON object, if it has a feature.
fn describe_all(parts: &[Part], stored: &[FieldRef]) -> impl Iterator<Item = Option<String>> {
    let parts = parts.iter().filter(|part| part.role != Role::Paths);
    parts.zip(stored).map(|(part, field)| {
        Some(format!("{}:{}", Value::from(part.name.as_str()), describe(part, field.data_type())?))
    })
}

/// Members stay in their order, which has to be that of the stored struct.
fn object(members: impl IntoIterator<Item = String>) -> String {
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

fn describe(part: &Part, stored: &DataType) -> Option<String> {
    let (depth, leaf) = inside_lists(stored);
    if let Role::Array { shape, .. } = &part.role
        && depth == shape.len()
    {
        let kind = format!("Array{depth}D");
        return Some(json!({"_type": kind, "shape": shape, "dtype": dtype(leaf)?}).to_string());
    }
    if let Some(item) = item_of(stored) {
        let feature = describe(part, item.data_type())?;
        return Some(match stored {
            DataType::FixedSizeList(_, size) => {
                format!(r#"{{"_type":"List","feature":{feature},"length":{size}}}"#)
            }
            DataType::List(_) => format!(r#"{{"_type":"List","feature":{feature}}}"#),
            _ => format!(r#"{{"_type":"LargeList","feature":{feature}}}"#),
        });
    }
    let as_it_came = |kind: &str| {
        let feature: Value = serde_json::from_str(part.details.huggingface.as_ref()?).ok()?;
        (feature["_type"] == kind).then_some(feature)
    };
    let feature = match (&part.role, stored) {
        (Role::Foreign(json), _) => return Some(json.clone()),
        (Role::Images, _) => as_it_came("Image").unwrap_or(json!({"_type": "Image"})),
        (Role::Sounds(rate), _) => {
            as_it_came("Audio").unwrap_or(json!({"_type": "Audio", "sampling_rate": rate}))
        }
        (Role::Samples(rate), _) => json!({"_type": "Audio", "sampling_rate": rate}),
        (Role::Labels(names), DataType::Int64) => json!({"_type": "ClassLabel", "names": names}),
        (Role::Translation, DataType::Struct(members))
            if members.iter().map(|own| own.name()).is_sorted() =>
        {
            json!({"_type": "Translation", "languages": Vec::from_iter(members.iter().map(|own| own.name()))})
        }
        (Role::Plain, DataType::Struct(members)) if members.len() <= part.members.len() => {
            return describe_all(&part.members, members).collect::<Option<Vec<_>>>().map(object);
        }
        _ => json!({"_type": "Value", "dtype": dtype(stored)?}),
    };
    Some(feature.to_string())
}

/// A type's name in `datasets`, if it has one there.
pub(super) fn dtype(stored: &DataType) -> Option<String> {
    use DataType::*;
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    };
    Some(match stored {
        LargeUtf8 => "large_string".to_owned(),
        LargeBinary => "large_binary".to_owned(),
        Timestamp(_, Some(_)) => type_name(stored).replace(',', ", tz="),
        Utf8 | Binary | Boolean | Null | Timestamp(..) => type_name(stored),
        Date32 => "date32".to_owned(),
        Time32(own) => format!("time32[{}]", unit(own)),
        Time64(own) => format!("time64[{}]", unit(own)),
        Duration(own) => format!("duration[{}]", unit(own)),
        Decimal128(digits, scale) => format!("decimal128({digits}, {scale})"),
        _ if stored.is_integer() || stored.is_floating() => type_name(stored),
        _ => return None,
    })
}
