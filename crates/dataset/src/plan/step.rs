//! The steps of a plan, as a user asks for them: by names and text, bound to no schema.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Language, RowNumbers, Sample};
use crate::source::{Inputs, Shard};
use crate::{Error, Monitor, Result};

/// One thing that is done to the rows which the steps before it give.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// One of several parts that together have each row once.
    Shard(Shard),
    /// A row for each item of these lists, which go side by side.
    Unnest(Vec<String>),
    /// The rows that meet a condition in SQL.
    Filter(String),
    /// Rows by their numbers, which count from 0.
    Pick(Pick),
    /// All the rows in a uniformly random order.
    Shuffle {
        /// Decides the order.
        seed: u64,
    },
    /// The first rows.
    Limit(u64),
    /// Changes a column or a member in its place, or adds one at the end.
    Set(Assignment),
    /// Some of the columns.
    Project(Columns),
}

impl Step {
    /// Runs the subqueries of `steps`, and writes their values into them. Returns the files that they have read.
    pub(crate) fn inline_subqueries(
        steps: &mut [Self],
        language: Option<&dyn Language>,
        monitor: &Monitor,
    ) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        let Some(language) = language else { return Ok(inputs) };
        for step in steps {
            if let Self::Filter(text) | Self::Set(Assignment { expression: text, .. }) = step {
                let inlined = language.inline(text, monitor)?;
                inputs.add(&inlined.inputs);
                *text = inlined.text;
            }
        }
        Ok(inputs)
    }
}

/// Which row numbers are wanted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pick {
    /// These, in this order.
    Numbers(RowNumbers),
    /// A uniform sample, in the order of the rows.
    Sample {
        /// How large it is.
        sample: Sample,
        /// Decides which rows it has.
        seed: u64,
    },
}

/// Which columns are wanted. A name may be a dotted path to a member of a struct, or of a list of structs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Columns {
    /// These, in this order. A feature that the sample missed changes nothing.
    Exactly(Vec<String>),
    /// All the others. A name may be a pattern.
    AllBut(Vec<String>),
    /// Those that match, where a `*` stands for any text.
    Matching(Vec<String>),
}

impl Columns {
    /// The columns that a user has listed, by names and patterns.
    pub fn listed(names: Vec<String>) -> Self {
        if names.iter().any(|name| name.contains('*')) { Self::Matching(names) } else { Self::Exactly(names) }
    }
}

/// A column and the SQL that computes it. As text it is `NAME = EXPR`, where the name may be in double quotes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// The column, or the dotted path of a member.
    pub name: String,
    /// An expression over one row.
    pub expression: String,
}

impl FromStr for Assignment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut is_quoted = false;
        let sign = text.find(|c| {
            is_quoted ^= c == '"';
            c == '=' && !is_quoted
        });
        let (name, expression) = sign.map_or(("", ""), |sign| (text[..sign].trim(), text[sign + 1..].trim()));
        if name.is_empty() || expression.is_empty() {
            return Err(Error::usage(format!("a column is set as NAME = EXPR, not as {text:?}")));
        }
        let unquoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
        let name = unquoted.map_or(name.to_owned(), |name| name.replace("\"\"", "\""));
        Ok(Self { name, expression: expression.to_owned() })
    }
}
