//! Lets `a.b` mean the column that has that name, where there is one.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{Expr, Ident, VisitMut};

use super::quoted;
use super::scopes::for_each_own;

pub(super) struct DottedNames<'a> {
    columns: HashSet<&'a str>,
    tables: HashSet<&'a str>,
}

impl<'a> DottedNames<'a> {
    pub(super) fn new(columns: impl Iterator<Item = &'a str>, tables: HashSet<&'a str>) -> Self {
        Self { columns: columns.filter(|name| name.contains('.')).collect(), tables }
    }

    /// Joins the parts of each path that are a column's name, as many as can be. The name of a table comes first.
    pub(super) fn quote(&self, node: &mut impl VisitMut) {
        for_each_own(node, |expression| {
            let Expr::CompoundIdentifier(path) = expression else { return };
            let start = usize::from(self.tables.contains(path[0].value.as_str()));
            let joined = |end: usize| {
                path[start..end].iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".")
            };
            let Some(end) =
                (start + 2..=path.len()).rfind(|&end| self.columns.contains(joined(end).as_str()))
            else {
                return;
            };
            let name = Ident { span: path[start].span, ..quoted(&joined(end)) };
            path.splice(start..end, [name]);
            if let [only] = &path[..] {
                *expression = Expr::Identifier(only.clone());
            }
        });
    }
}
