//! Binds steps to a schema.
//!
//! Every column gets an id that no later step reuses. A projection then only changes which ids have names, and
//! a pipeline can tell from the ids alone which columns and operators its consumer needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use tfarrow_bridge::Meaning;
use tfarrow_bridge::nested::members_of;

use super::columns::{self, Matches, Named};
use super::label_names::{self, LabelNames};
use super::operator::Derivation;
use super::set_member::{self, MemberSetter};
use super::{Assigned, Assignment, Columns, Hidden, Language, Operator, SplitKey, Step};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum ColumnId {
    /// A position in the table's schema.
    Table(usize),
    Hidden(Hidden),
    /// A position in [`Graph::made`].
    Made(usize),
}

/// An operator with the columns that it reads and makes.
#[derive(Debug, Clone)]
pub(super) struct Node {
    pub(super) operator: Operator,
    pub(super) inputs: Vec<ColumnId>,
    pub(super) outputs: Vec<ColumnId>,
}

impl Node {
    pub(super) fn without_columns(operator: Operator) -> Self {
        Self { operator, inputs: Vec::new(), outputs: Vec::new() }
    }
}

/// A column that a step can name.
#[derive(Debug, Clone)]
pub(super) struct Visible {
    pub(super) id: ColumnId,
    pub(super) field: FieldRef,
    /// Whether a projection has listed it.
    pub(super) is_selected: bool,
}

/// The columns between two steps.
#[derive(Debug, Clone)]
pub(super) struct Scope {
    pub(super) columns: Vec<Visible>,
    pub(super) schema: SchemaRef,
}

impl Scope {
    fn new(columns: Vec<Visible>) -> Self {
        let fields: Vec<_> = columns.iter().map(|column| Arc::clone(&column.field)).collect();
        Self { columns, schema: Arc::new(Schema::new(fields)) }
    }

    /// What each of `names` stands for.
    fn find(&self, names: &[String]) -> Vec<Result<Matches>> {
        // Each search goes through all the columns, and a wide table may have all of them named.
        let exact: HashMap<_, _> = self.schema.fields().iter().map(|field| field.name()).zip(0..).collect();
        let find = |name: &String| match exact.get(name) {
            Some(&column) => Ok(Matches { found: vec![Named::whole(column)], is_pattern: false }),
            None => columns::find(&self.schema, name),
        };
        names.iter().map(find).collect()
    }

    fn ids_of(&self, names: &[String]) -> Result<Vec<ColumnId>> {
        names.iter().map(|name| Ok(self.columns[self.schema.index_of(name)?].id)).collect()
    }
}

/// The operators of some steps, in order.
#[derive(Debug, Clone)]
pub(super) struct Graph {
    table_schema: SchemaRef,
    /// How many of the table's columns, from the first, its files hold.
    stored_columns: usize,
    pub(super) nodes: Vec<Node>,
    made: Vec<FieldRef>,
    scope: Arc<Scope>,
    /// The scope before the projections that have come since the columns last changed otherwise.
    unprojected: Arc<Scope>,
    /// Whether a feature that the sample missed would be in the scope.
    pub(super) is_open: bool,
    /// Whether such a feature could change the rows, whichever columns are wanted.
    pub(super) depends_on_new_features: bool,
    /// The table's columns that a step has excluded or set.
    pub(super) disowned: HashSet<usize>,
    /// The dotted path and the new name of each member that unnesting has made a column.
    pub(super) renamed: Vec<(String, String)>,
    /// The `_name` columns and members that setting a label has replaced or dropped. Excluding one is no mistake.
    old_label_names: Vec<String>,
    /// For each unnesting, the column of its items' positions.
    pub(super) item_positions: Vec<ColumnId>,
    /// The columns that come from a volatile formula.
    volatile: HashSet<ColumnId>,
    pub(super) chooses_by_chance: bool,
}

impl Graph {
    pub(super) fn new(schema: &SchemaRef, stored_columns: usize) -> Self {
        let visible = |(column, field): (usize, &FieldRef)| Visible {
            id: ColumnId::Table(column),
            field: Arc::clone(field),
            is_selected: false,
        };
        let columns = schema.fields().iter().enumerate().map(visible).collect();
        let scope = Arc::new(Scope { columns, schema: Arc::clone(schema) });
        Self {
            table_schema: Arc::clone(schema),
            stored_columns,
            nodes: Vec::new(),
            made: Vec::new(),
            unprojected: Arc::clone(&scope),
            scope,
            is_open: true,
            depends_on_new_features: false,
            disowned: HashSet::new(),
            renamed: Vec::new(),
            old_label_names: Vec::new(),
            item_positions: Vec::new(),
            volatile: HashSet::new(),
            chooses_by_chance: false,
        }
    }

    pub(super) fn scope(&self) -> &Arc<Scope> {
        &self.scope
    }

    pub(super) fn unprojected(&self) -> &Scope {
        &self.unprojected
    }

    pub(super) fn schema(&self) -> &SchemaRef {
        &self.scope.schema
    }

    pub(super) fn field(&self, id: ColumnId) -> FieldRef {
        match id {
            ColumnId::Table(column) => Arc::clone(&self.table_schema.fields()[column]),
            ColumnId::Hidden(hidden) => hidden.field(),
            ColumnId::Made(nth) => Arc::clone(&self.made[nth]),
        }
    }

    /// Whether the column `name` is the table's own, as it is there.
    pub(super) fn is_table_column(&self, name: &str) -> bool {
        self.scope
            .schema
            .index_of(name)
            .is_ok_and(|nth| matches!(self.scope.columns[nth].id, ColumnId::Table(_)))
    }

    /// Whether the column at `position` is the `_row` or the `_index` of an unnesting.
    pub(super) fn is_item_position(&self, position: usize) -> bool {
        let id = self.scope.columns[position].id;
        id == ColumnId::Hidden(Hidden::Row) || self.item_positions.contains(&id)
    }

    pub(super) fn has_or_had(&self, name: &str) -> bool {
        self.unprojected.schema.fields().find(name).is_some()
    }

    pub(super) fn bind(&mut self, step: &Step, language: Option<&dyn Language>) -> Result<()> {
        let language = || language.ok_or_else(|| Error::usage("SQL needs the `Session` of `tfarrow-sql`"));
        let operator = match step {
            Step::Shard(shard) => Operator::Shard(*shard),
            Step::Pick(pick) => Operator::Pick(pick.clone()),
            Step::Shuffle { seed } => Operator::Shuffle { seed: *seed, limit: None },
            Step::Limit(rows) => Operator::Limit(*rows),
            Step::Filter(text) => {
                let filter = language()?.filter(text, self.schema())?;
                let inputs = self.scope.ids_of(filter.columns())?;
                return self.add(Operator::Filter(filter), inputs).map(drop);
            }
            Step::Unnest(names) => return self.unnest(names),
            Step::Set(assignment) => return self.set(assignment, language()?),
            Step::Project(Columns::AllBut(names)) => return self.exclude(names),
            Step::Project(Columns::Matching(patterns)) => return self.select(patterns),
            Step::Project(Columns::Exactly(names)) => {
                self.is_open = false;
                return self.select(names);
            }
        };
        self.nodes.push(Node::without_columns(operator));
        Ok(())
    }

    /// Adds an operator after the others, and returns the columns that it makes.
    pub(super) fn add(&mut self, operator: Operator, inputs: Vec<ColumnId>) -> Result<Vec<Visible>> {
        let input_fields: Vec<_> = inputs.iter().map(|&id| self.field(id)).collect();
        let mut made = Vec::new();
        for field in operator.fields(&input_fields)? {
            made.push(Visible {
                id: ColumnId::Made(self.made.len()),
                field: Arc::clone(&field),
                is_selected: false,
            });
            self.made.push(field);
        }
        let outputs: Vec<_> = made.iter().map(|column| column.id).collect();

        let reads_volatile = inputs.iter().any(|id| self.volatile.contains(id));
        self.chooses_by_chance |= reads_volatile && !operator.keeps_rows();
        self.chooses_by_chance |= matches!(&operator, Operator::Filter(filter) if filter.is_volatile());
        if reads_volatile
            || matches!(&operator, Operator::Derive(Derivation::Formula(own)) if own.is_volatile())
        {
            self.volatile.extend(&outputs);
        }
        self.nodes.push(Node { operator, inputs, outputs });
        Ok(made)
    }

    fn derive(&mut self, derivation: Derivation, inputs: Vec<ColumnId>) -> Result<Visible> {
        Ok(self.add(Operator::Derive(derivation), inputs)?.remove(0))
    }

    /// The column or the member that `named` is in `scope`, less the members at the `dropped` paths.
    pub(super) fn part_of(
        &mut self,
        scope: &Scope,
        named: &Named,
        dropped: Vec<Vec<String>>,
    ) -> Result<Visible> {
        let whole = &scope.columns[named.column];
        if named.path.is_empty() && dropped.is_empty() {
            return Ok(whole.clone());
        }
        let member =
            Derivation::Member { name: named.dotted(&scope.schema), path: named.path.clone(), dropped };
        Ok(Visible { is_selected: whole.is_selected, ..self.derive(member, vec![whole.id])? })
    }

    /// For a step that changes the columns, and does not only choose among them.
    pub(super) fn replace_scope(&mut self, columns: Vec<Visible>) {
        self.scope = Arc::new(Scope::new(columns));
        self.unprojected = Arc::clone(&self.scope);
    }

    fn set(&mut self, Assignment { name, expression }: &Assignment, language: &dyn Language) -> Result<()> {
        if let Some(member) = set_member::find(self.schema(), name)? {
            return self.set_member(member, expression, language);
        }
        let old = self.schema().fields().find(name).map(|(_, old)| Arc::clone(old));
        if old.is_none() {
            self.refuse_unnested_path(name)?;
        }
        let assigned = Assigned { name: name.clone(), old, lists: 0 };
        let formula = language.formula(&assigned, expression, self.schema())?;
        let inputs = self.scope.ids_of(formula.columns())?;
        let made = self.derive(Derivation::Formula(formula), inputs)?;
        self.disowned.extend(self.table_schema.index_of(name));
        let mut columns = self.scope.columns.clone();
        match self.schema().index_of(name) {
            Ok(position) => columns[position] = made,
            Err(_) => columns.push(made),
        }
        self.replace_scope(columns);
        self.renew_label_names(&Named::whole(self.schema().index_of(name)?), &assigned)
    }

    fn set_member(&mut self, member: Named, expression: &str, language: &dyn Language) -> Result<()> {
        let assigned = set_member::assigned(self.schema(), &member)?;
        let formula = language.formula(&assigned, expression, self.schema())?;
        let setter = MemberSetter::new(member.path.clone(), &*formula);
        let inputs = self.scope.ids_of(formula.columns())?;
        let values = self.derive(Derivation::Formula(formula), inputs)?;

        let mut columns = self.scope.columns.clone();
        let whole = &mut columns[member.column];
        let mut inputs = vec![whole.id, values.id];
        if setter.lists > 0 {
            inputs.push(ColumnId::Hidden(Hidden::Row));
        }
        self.disowned.extend(self.table_schema.index_of(whole.field.name()));
        *whole = self.derive(Derivation::WithMember(setter), inputs)?;
        self.replace_scope(columns);
        self.renew_label_names(&member, &assigned)
    }

    /// If `label` had classes before it was `assigned`, makes its `_name` again, or drops that if it has none now.
    fn renew_label_names(&mut self, label: &Named, assigned: &Assigned) -> Result<()> {
        let Some(old) = &assigned.old else { return Ok(()) };
        let Some(Meaning::Labels(_)) = Meaning::of(old) else { return Ok(()) };
        let scope = Arc::clone(&self.scope);
        let fields = set_member::fields_along(&scope.schema, label);
        let siblings: &[FieldRef] = match fields.iter().rev().nth(1) {
            Some(parent) => members_of(parent.data_type()),
            None => scope.schema.fields(),
        };
        let Some(stale) = label_names::find(old.name(), siblings) else { return Ok(()) };
        let mut names = label.clone();
        match names.path.last_mut() {
            Some(member) => member.clone_from(stale.name()),
            None => names.column = scope.schema.index_of(stale.name())?,
        }

        let root = scope.schema.field(names.column).name();
        let dotted: Vec<_> = [root].into_iter().chain(&names.path).map(String::as_str).collect();
        self.old_label_names.push(dotted.join("."));

        let mut columns = scope.columns.clone();
        let whole = &scope.columns[label.column];
        match fields.last().and_then(|field| Meaning::of(field)) {
            Some(Meaning::Labels(classes)) => {
                let formula = LabelNames::new(&whole.field, &label.path, assigned.lists, classes, stale)?;
                let setter = MemberSetter::new(names.path.clone(), &formula);
                let mut made = self.derive(Derivation::Formula(Arc::new(formula)), vec![whole.id])?;
                if !names.path.is_empty() {
                    made = self.derive(Derivation::WithMember(setter), vec![whole.id, made.id])?;
                }
                columns[names.column] = made;
            }
            _ if names.path.is_empty() => drop(columns.remove(names.column)),
            _ => {
                columns[names.column] =
                    self.part_of(&scope, &Named::whole(names.column), vec![names.path.clone()])?
            }
        }
        self.replace_scope(columns);
        Ok(())
    }

    /// Fails if `name` was the path of a member before unnesting. A new column of that name would leave it as it is.
    fn refuse_unnested_path(&self, name: &str) -> Result<()> {
        for (path, column) in &self.renamed {
            let below = name.strip_prefix(path).filter(|rest| rest.is_empty() || rest.starts_with('.'));
            if let Some(below) = below.filter(|_| path != column) {
                let error = Error::usage(format!("unnesting has made {path:?} the column {column:?}"));
                return Err(error.with_hint(format!("set {column}{below}")));
            }
        }
        Ok(())
    }

    fn select(&mut self, names: &[String]) -> Result<()> {
        let scope = Arc::clone(&self.scope);
        let mut spelled_out = HashSet::new();
        let mut chosen = HashSet::new();
        let mut columns = Vec::new();
        for matches in scope.find(names) {
            let Matches { found, is_pattern } = matches?;
            if !is_pattern && !spelled_out.insert(found[0].clone()) {
                let name = found[0].dotted(&scope.schema);
                return Err(Error::usage(format!("column {name:?} is asked for twice")));
            }
            for named in found.into_iter().filter(|named| chosen.insert(named.clone())) {
                columns.push(Visible { is_selected: true, ..self.part_of(&scope, &named, Vec::new())? });
            }
        }
        self.scope = Arc::new(Scope::new(columns));
        Ok(())
    }

    fn exclude(&mut self, names: &[String]) -> Result<()> {
        let scope = Arc::clone(&self.scope);
        let mut paths = HashMap::<usize, Vec<Vec<String>>>::new();
        let is_member = |(_, column): &(usize, &Visible)| {
            matches!(column.id, ColumnId::Made(_)) && !self.has_or_had(column.field.name())
        };
        let chosen_members: Vec<_> = scope.columns.iter().enumerate().filter(is_member).collect();
        for ((here, earlier), name) in
            scope.find(names).into_iter().zip(self.unprojected.find(names)).zip(names)
        {
            // A name that a projection has left out is no mistake, and stands for the members that it has chosen.
            let earlier: Vec<_> = earlier.into_iter().flat_map(|matches| matches.found).collect();
            let mut found = match here {
                Ok(matches) => matches.found,
                Err(error) if earlier.is_empty() && !self.old_label_names.contains(name) => {
                    return Err(error);
                }
                Err(_) => Vec::new(),
            };
            for named in earlier {
                if let ColumnId::Table(column) = self.unprojected.columns[named.column].id {
                    self.disowned.insert(column);
                }
                let start = named.dotted(&self.unprojected.schema) + ".";
                let inside =
                    chosen_members.iter().filter(|(_, column)| column.field.name().starts_with(&start));
                found.extend(inside.map(|(position, _)| Named::whole(*position)));
            }
            for named in found {
                paths.entry(named.column).or_default().push(named.path);
            }
        }

        let mut columns = Vec::new();
        for position in 0..scope.columns.len() {
            let dropped = paths.remove(&position).unwrap_or_default();
            if dropped.iter().any(Vec::is_empty) {
                continue;
            }
            let is_whole = dropped.is_empty();
            let left = self.part_of(&scope, &Named::whole(position), dropped)?;
            // Parquet cannot hold a struct with no members.
            if is_whole || !members_of(left.field.data_type()).is_empty() {
                columns.push(left);
            }
        }
        self.scope = Arc::new(Scope::new(columns));
        Ok(())
    }

    /// The columns that `names` stand for, even if the last projections have left them out.
    pub(super) fn routing_columns(&mut self, names: &[String]) -> Result<Vec<Visible>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let field = Hidden::Split.field();
        if names == std::slice::from_ref(field.name()) {
            return Ok(vec![Visible { id: ColumnId::Hidden(Hidden::Split), field, is_selected: false }]);
        }
        let unprojected = Arc::clone(&self.unprojected);
        let projected = Arc::clone(&self.scope);
        let mut columns = Vec::new();
        for (before, after) in unprojected.find(names).into_iter().zip(projected.find(names)) {
            let (scope, matches) = match (before, after) {
                (Ok(matches), _) => (&unprojected, matches),
                (Err(_), Ok(matches)) => (&projected, matches),
                (Err(error), Err(_)) => return Err(error),
            };
            self.depends_on_new_features |= matches.is_pattern;
            for named in &matches.found {
                columns.push(self.part_of(scope, named, Vec::new())?);
            }
        }
        Ok(columns)
    }

    /// The hash that decides each row's split.
    pub(super) fn split_hash(&mut self, SplitKey { by, seed, inferred_text }: &SplitKey) -> Result<Visible> {
        let derivation = Derivation::SplitHash {
            as_struct: by.is_empty(),
            seed: *seed,
            inferred_text: inferred_text.clone(),
        };
        if !by.is_empty() {
            let inputs = self.routing_columns(by)?.iter().map(|column| column.id).collect();
            return self.derive(derivation, inputs);
        }
        // A feature that the hash left out would make a row's split depend on the sample.
        self.depends_on_new_features = true;
        let stored = (0..self.stored_columns).map(ColumnId::Table).collect();
        let hash = self.derive(derivation, stored)?;
        // Hashed before any unnesting, a record is not repeated whole for each of its items.
        let first_unnest = self.nodes.iter().position(|node| matches!(node.operator, Operator::Unnest(_)));
        if let Some(position) = first_unnest {
            self.nodes[position..].rotate_right(1);
        }
        Ok(hash)
    }
}
