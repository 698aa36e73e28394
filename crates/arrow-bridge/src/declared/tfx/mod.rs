//! TFX schemas, as far as they say what the columns are and what their values have to be.

mod constraints;

use prost::Message;

use self::constraints::{Constraints, Domains};
use super::text_format::{self, Node};
use crate::column::{ColumnInfo, FEATURE_LIST, Rules};

const TYPES: [&str; 5] = ["TYPE_UNKNOWN", "BYTES", "INT", "FLOAT", "STRUCT"];

/// A whole schema, or the domain of a `STRUCT`.
#[derive(Message)]
struct Features {
    #[prost(message, repeated, tag = "1")]
    feature: Vec<Feature>,
}

/// A schema's features, and what it asks of their values.
pub(super) struct Schema {
    features: Features,
    /// They are read apart, so that a fault in them does not keep the data from being read.
    domains: Result<Domains, String>,
}

#[derive(Message)]
struct Feature {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "5")]
    value_count: Option<ValueCount>,
    #[prost(int32, tag = "6")]
    kind: i32,
    #[prost(message, optional, tag = "23")]
    shape: Option<Shape>,
    #[prost(message, optional, tag = "29")]
    struct_domain: Option<Features>,
    /// One for each level of lists.
    #[prost(message, optional, tag = "32")]
    value_counts: Option<ValueCounts>,
}

#[derive(Message)]
struct ValueCount {
    #[prost(int64, optional, tag = "1")]
    min: Option<i64>,
    #[prost(int64, optional, tag = "2")]
    max: Option<i64>,
}

#[derive(Message)]
struct ValueCounts {
    #[prost(message, repeated, tag = "1")]
    value_count: Vec<ValueCount>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "2")]
    dim: Vec<Dim>,
}

#[derive(Message)]
struct Dim {
    #[prost(int64, tag = "1")]
    size: i64,
}

/// `None` if `content` is not a binary schema. Text can parse as one, but not with typed features.
pub(super) fn from_binary(content: &[u8]) -> Option<Schema> {
    let features = Features::decode(content).ok()?;
    let is_typed = features.feature.iter().any(|feature| (1..TYPES.len() as i32).contains(&feature.kind));
    is_typed
        .then(|| Schema { features, domains: Domains::decode(content).map_err(|error| error.to_string()) })
}

pub(super) fn from_text(text: &str) -> Result<Schema, String> {
    let invalid = |problem| format!("this is neither tfarrow's JSON nor a TFX schema: {problem}");
    let root = text_format::parse(text).map_err(invalid)?;
    let features = read_features(&root).map_err(invalid)?;
    if features.feature.is_empty() {
        return Err(invalid("it lists no feature".to_owned()));
    }
    Ok(Schema { features, domains: Domains::read(&root) })
}

fn read_features(node: &Node) -> Result<Features, String> {
    Ok(Features { feature: node.all("feature").map(read_feature).collect::<Result<_, _>>()? })
}

fn read_feature(node: &Node) -> Result<Feature, String> {
    let count =
        |node: &Node| Ok::<_, String>(ValueCount { min: node.integer("min")?, max: node.integer("max")? });
    let dim = |node: &Node| Ok::<_, String>(Dim { size: node.integer("size")?.unwrap_or(0) });
    let kind = node.scalar("type").unwrap_or_default();
    let counts = |node: &Node| node.all("value_count").map(count).collect::<Result<_, _>>();
    Ok(Feature {
        name: node.scalar("name").ok_or("a feature has no name")?.to_owned(),
        kind: TYPES
            .iter()
            .position(|known| *known == kind)
            .map_or(kind.parse().unwrap_or(0), |kind| kind as i32),
        value_count: node.one("value_count").map(count).transpose()?,
        value_counts: node
            .one("value_counts")
            .map(counts)
            .transpose()?
            .map(|value_count| ValueCounts { value_count }),
        shape: node
            .one("shape")
            .map(|shape| shape.all("dim").map(dim).collect())
            .transpose()?
            .map(|dim| Shape { dim }),
        struct_domain: node.one("struct_domain").map(read_features).transpose()?,
    })
}

impl Schema {
    /// `unapplied` gets the reason for each rule that is left out.
    pub(super) fn columns(self, unapplied: &mut Vec<String>) -> Result<Vec<ColumnInfo>, String> {
        let domains = self.domains.unwrap_or_else(|problem| {
            unapplied.push(format!("the schema's rules are not applied: {problem}"));
            Domains::default()
        });
        let mut rules = |feature: &Feature, asked: Option<&Constraints>| {
            let asked = asked.filter(|asked| asked.is_validated());
            asked.map_or_else(Rules::default, |asked| asked.rules(&domains, lengths(feature), unapplied))
        };
        let features =
            self.features.feature.iter().enumerate().map(|(nth, own)| (own, domains.feature.get(nth)));
        let (structs, context): (Vec<_>, Vec<_>) = features.partition(|(feature, _)| feature.kind == 4);
        let mut columns = Vec::new();
        for (feature, asked) in context {
            let column = ColumnInfo::named(&feature.name, spelling(feature, false)?, "feature");
            columns.push(ColumnInfo { rules: rules(feature, asked), ..column });
        }
        // A SequenceExample's feature lists are the members of a struct.
        for (feature, asked) in structs {
            let lists = feature.struct_domain.iter().flat_map(|domain| &domain.feature);
            for (nth, list) in lists.enumerate() {
                let is_taken = columns.iter().any(|column| column.name == list.name);
                let name = format!("{}{}", list.name, if is_taken { "_list" } else { "" });
                let spelling = format!("list<{}>", spelling(list, true)?);
                let column = ColumnInfo::named(&name, spelling, FEATURE_LIST).stored_as(&list.name);
                columns.push(ColumnInfo {
                    rules: rules(list, asked.and_then(|asked| asked.member(nth))),
                    ..column
                });
            }
        }
        columns.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(columns)
    }
}

fn levels(feature: &Feature) -> impl Iterator<Item = &ValueCount> {
    feature.value_count.iter().chain(feature.value_counts.iter().flat_map(|counts| &counts.value_count))
}

fn lengths(feature: &Feature) -> Rules {
    let [(min_length, max_length), (min_step_length, max_step_length)] = [0, 1].map(|level| {
        let count = levels(feature).nth(level);
        let bound = |bound: Option<i64>| bound?.try_into().ok();
        count.map_or((None, None), |count| (bound(count.min), bound(count.max)))
    });
    Rules { min_length, max_length, min_step_length, max_step_length, ..Rules::default() }
}

/// The type of a feature, or of a step. What a feature list says of its outer level is about its steps' number.
fn spelling(feature: &Feature, is_step: bool) -> Result<String, String> {
    let element = match feature.kind {
        0 => return Ok("null".to_owned()),
        1 => "bytes",
        2 => "int64",
        3 => "float32",
        _ => return Err(format!("feature {:?} has a type that an Example cannot hold", feature.name)),
    };
    let count = levels(feature).nth(usize::from(is_step));
    let sizes = feature
        .shape
        .as_ref()
        .filter(|_| !is_step)
        .map(|shape| shape.dim.iter().map(|dim| dim.size.to_string()).collect::<Vec<_>>().join(","));
    Ok(match (sizes.as_deref(), count.and_then(|count| count.max)) {
        (Some("" | "1"), _) | (None, Some(..=1)) => element.to_owned(),
        (None | Some("0"), _) => format!("list<{element}>"),
        (Some(sizes), _) => format!("{element}[{sizes}]"),
    })
}
