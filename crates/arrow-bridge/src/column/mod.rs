//! Describes a column: its type, and where in the records its values are.

pub(crate) mod marks;
mod rules;

use arrow::datatypes::Field;
use serde::{Deserialize, Serialize};

pub(crate) use rules::{Comparators, RowRules, Rules, TextHolds};

use crate::type_name::field_type_name;
use crate::{Details, Marks, Meaning};

/// The [`source`](ColumnInfo::source) of a column that holds a feature list.
pub(crate) const FEATURE_LIST: &str = "feature_list";
/// The source, and the type, of a struct whose members are stored as features.
pub(crate) const STRUCT: &str = "struct";
/// The source, and the name, of the column that holds the examples of ranking lists.
pub(crate) const EXAMPLES: &str = "examples";
/// The source, and the name, of the column of whole records.
pub(crate) const RECORD: &str = "record";

/// One column of a schema file.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ColumnInfo {
    /// The column's name.
    pub name: String,
    /// Its type, with how it is stored where that is not plain: `list<int64>`, `raw(uint32)`.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The type that decoding gives, where that reads differently. A schema that is read ignores it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decoded: Option<String>,
    /// `feature`, `feature_list`, `struct`, `examples` (of a ranking list), `field` (of a message), `tfds`,
    /// `record`, `column` (of another format), `provenance`, `folder` or `split`.
    #[serde(default = "feature")]
    pub source: String,
    /// The name in the records, where that is not the column's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feature: Option<String>,
    /// What its values stand for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meaning: Option<Meaning>,
    #[serde(default, skip_serializing_if = "Details::is_empty")]
    pub(crate) details: Details,
    /// The members of a struct, or the features of a ranking list's examples.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<ColumnInfo>,
    #[serde(default, skip_serializing_if = "Rules::is_empty")]
    pub(crate) rules: Rules,
}

fn feature() -> String {
    "feature".to_owned()
}

impl ColumnInfo {
    /// A column that holds `field` as it is.
    pub fn new(field: &Field, source: &str) -> Self {
        Self::named(field.name(), field_type_name(field), source)
    }

    pub(crate) fn named(name: &str, type_name: String, source: &str) -> Self {
        let name = name.to_owned();
        let source = source.to_owned();
        Self {
            name,
            type_name,
            decoded: None,
            source,
            feature: None,
            meaning: None,
            details: Details::default(),
            columns: Vec::new(),
            rules: Rules::default(),
        }
    }

    /// This column, and the members that it lists, with what `field` says that they mean.
    pub fn meaning_as(self, field: &Field) -> Self {
        self.with_marks(Marks::of(field))
    }

    fn with_marks(self, marks: Marks) -> Self {
        let mark = |member: Self| {
            let own = marks.member(&member.name);
            member.with_marks(own)
        };
        let columns = self.columns.into_iter().map(mark).collect();
        Self { columns, meaning: marks.meaning, details: marks.details, ..self }
    }

    pub(crate) fn marks(&self) -> Marks {
        let members = self.columns.iter().map(|member| (member.name.clone(), member.marks()));
        Marks {
            meaning: self.meaning.clone(),
            details: self.details.clone(),
            members: members.filter(|(_, marks)| !marks.is_empty()).collect(),
        }
    }

    pub(crate) fn stored_as(self, feature: &str) -> Self {
        Self { feature: (feature != self.name).then(|| feature.to_owned()), ..self }
    }

    pub(crate) fn declared_as(self, spelling: String) -> Self {
        Self { decoded: (spelling != self.type_name).then_some(self.type_name), type_name: spelling, ..self }
    }

    pub(crate) fn stored_name(&self) -> &str {
        self.feature.as_ref().unwrap_or(&self.name)
    }
}
