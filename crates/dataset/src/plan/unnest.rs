//! Binds an unnesting: which lists it takes apart, and what the new columns are called.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use tfarrow_bridge::nested::{Column, item_of};

use super::columns::{self, Matches, Named};
use super::graph::{ColumnId, Graph, Visible};
use super::{Hidden, Operator, Unnested};
use crate::{Error, Result};

/// The number of an item's row in the table.
pub(super) const ROW: &str = "_row";
/// The position of an item in its list.
const INDEX: &str = "_index";

/// A pattern stands for the lists among its matches, if there are any.
fn lists_among(schema: &Schema, Matches { mut found, is_pattern }: Matches) -> Vec<Named> {
    let is_list = |named: &Named| {
        let column = Column::empty(&schema.fields()[named.column]).at(&named.path);
        column.is_ok_and(|column| item_of(column.field.data_type()).is_some())
    };
    if is_pattern && found.iter().any(is_list) {
        found.retain(is_list);
    }
    found
}

/// The names that columns have.
struct TakenNames(HashSet<String>);

impl TakenNames {
    /// `name` if it is free, or else `otherwise` with as many `_` as that takes.
    fn take(&mut self, name: &str, otherwise: &str) -> String {
        if self.0.insert(name.to_owned()) {
            return name.to_owned();
        }
        let mut name = otherwise.to_owned();
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

impl Graph {
    pub(super) fn unnest(&mut self, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Err(Error::usage("there is nothing to unnest; name a list"));
        }
        let scope = Arc::clone(self.scope());
        let mut lists = Vec::new();
        for name in names {
            let matches = columns::find(&scope.schema, name)?;
            self.depends_on_new_features |= matches.is_pattern && self.is_open;
            lists.extend(lists_among(&scope.schema, matches));
        }
        let mut seen = HashSet::new();
        lists.retain(|list| seen.insert(list.clone()));
        let inputs: Vec<_> =
            lists.iter().map(|list| self.part_of(&scope, list, Vec::new())).collect::<Result<_>>()?;

        // The other columns keep their names, and a member that meets one of them gets its path.
        let is_repeated = |position: usize| !seen.contains(&Named::whole(position));
        let repeated = (0..scope.columns.len()).filter(|&position| is_repeated(position));
        let mut taken =
            TakenNames(repeated.map(|position| scope.schema.field(position).name().clone()).collect());
        // The new columns take the places of their lists.
        let mut in_column_order: Vec<_> = (0..lists.len()).collect();
        in_column_order.sort_by_key(|&list| lists[list].column);
        let mut unnested = Vec::new();
        let mut places = Vec::new();
        for list in in_column_order {
            let path = lists[list].dotted(&scope.schema);
            let item = Column::empty(&inputs[list].field).as_items()?.column.field;
            if let DataType::Struct(members) = item.data_type() {
                for member in members.iter().map(|member| member.name()) {
                    let member_path = format!("{path}.{member}");
                    let name = taken.take(member, &member_path);
                    self.renamed.push((member_path, name.clone()));
                    unnested.push(Unnested::Item { name, list, member: Some(member.clone()) });
                }
            } else {
                unnested.push(Unnested::Item { name: taken.take(&path, &path), list, member: None });
            }
            places.resize(unnested.len(), lists[list].column);
        }

        let row = ColumnId::Hidden(Hidden::Row);
        let has_row = scope.columns.iter().any(|column| column.id == row);
        let row = (!has_row).then(|| {
            let field = Field::new(taken.take(ROW, ROW), DataType::Int64, true);
            Visible { id: row, field: Arc::new(field), is_selected: false }
        });
        unnested.push(Unnested::Position { name: taken.take(INDEX, INDEX) });
        let mut made = self.add(Operator::Unnest(unnested), inputs.iter().map(|list| list.id).collect())?;
        let index = made.pop();
        self.item_positions.extend(index.iter().map(|index| index.id));

        let mut made = places.into_iter().zip(made).peekable();
        let mut columns = Vec::new();
        for (position, column) in scope.columns.iter().enumerate() {
            if is_repeated(position) {
                columns.push(column.clone());
            }
            while let Some((_, item)) = made.next_if(|(place, _)| *place == position) {
                columns.push(item);
            }
        }
        columns.extend(row);
        columns.extend(index);
        self.replace_scope(columns);
        Ok(())
    }
}
