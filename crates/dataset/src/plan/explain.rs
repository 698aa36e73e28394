//! A pipeline in words, a line for each stage.

use std::fmt::{self, Display, Formatter};

use arrow::datatypes::FieldRef;
use tfarrow_bridge::nested::members_of;

use super::operator::Derivation;
use super::{Operator, Pick, Pipeline};
use crate::counted;

/// A line names no more columns than this.
const LISTED_COLUMNS: usize = 20;

fn list(names: impl IntoIterator<Item = String>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    match names.len().checked_sub(LISTED_COLUMNS) {
        _ if names.is_empty() => "no columns".to_owned(),
        Some(more @ 1..) => format!("{} and {more} more", names[..LISTED_COLUMNS].join(", ")),
        _ => names.join(", "),
    }
}

/// The dotted paths of what is decoded for `field`.
fn leaves(field: &FieldRef) -> Vec<String> {
    let members = members_of(field.data_type());
    if members.is_empty() {
        return vec![field.name().clone()];
    }
    members.iter().flat_map(leaves).map(|below| format!("{}.{below}", field.name())).collect()
}

impl Display for Pipeline {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut fields = self.request.fields(&self.table);
        let all_files = counted(self.table.files.len() as u64, "file");
        let columns = list(fields.iter().flat_map(leaves));
        write!(f, "scan {} of {all_files} ({}): {columns}", self.files.len(), self.table.source.format())?;
        if let Some(used) = self.use_of_cache() {
            write!(f, "\n  from the cache: {used}")?;
        }
        if self.request.shares.is_some() {
            write!(f, "\n  one shard")?;
        }
        for filter in &self.request.filters {
            write!(f, "\n  where {filter}")?;
        }
        if let Some(rows) = self.request.limit {
            write!(f, "\n  limit {rows}")?;
        }
        for stage in &self.stages {
            let inputs = list(stage.inputs.iter().map(|&input| fields[input].name().clone()));
            fields = stage.schema.fields().to_vec();
            writeln!(f)?;
            match &stage.operator {
                Operator::Filter(filter) => write!(f, "where {filter}"),
                Operator::Derive(Derivation::Formula(formula)) => {
                    write!(f, "set {} = {formula}", formula.field().name())
                }
                Operator::Derive(Derivation::Member { name, dropped, .. }) if dropped.is_empty() => {
                    write!(f, "take {name}")
                }
                Operator::Derive(Derivation::Member { name, dropped, .. }) => {
                    write!(
                        f,
                        "exclude {}",
                        list(dropped.iter().map(|path| format!("{name}.{}", path.join("."))))
                    )
                }
                Operator::Derive(Derivation::WithMember(setter)) => {
                    write!(f, "put {} in its struct", setter.field.name())
                }
                Operator::Derive(Derivation::SplitHash { .. }) => write!(f, "hash {inputs}"),
                Operator::Unnest(_) => write!(f, "unnest {inputs}"),
                Operator::Project => {
                    write!(f, "select {}", list(fields.iter().map(|field| field.name().clone())))
                }
                Operator::Shard(shard) => write!(f, "shard {shard}"),
                Operator::Pick(Pick::Numbers(numbers)) => {
                    write!(f, "take {} by number", counted(numbers.count(), "row"))
                }
                Operator::Pick(Pick::Sample { sample, seed }) => {
                    write!(f, "sample {sample} with seed {seed}")
                }
                Operator::Shuffle { seed, limit: None } => write!(f, "shuffle with seed {seed}"),
                Operator::Shuffle { seed, limit: Some(rows) } => {
                    write!(f, "shuffle with seed {seed}, limit {rows}")
                }
                Operator::Limit(rows) => write!(f, "limit {rows}"),
            }?;
        }
        Ok(())
    }
}
