//! Runs SQL statements in a [`Session`].

mod clauses;
mod copy;
mod filter;
mod planning;
mod shared_columns;
mod sinks;
mod size;
mod statement;
mod wildcard;

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::TableReference;
use datafusion::sql::parser::Statement as Parsed;

pub(crate) use clauses::check_table;
pub(crate) use filter::Filter;
use planning::Started;
pub use statement::Statement;
use statement::parse_one;

use crate::engine::with_deep_stack;
use crate::table::Table;
use crate::{Batches, Output, Result, Session, TfRecordTable, counted, lock};

impl Session {
    /// Runs `statement`, and hands its result to `consume`. See [`Batches`] for when that happens twice.
    pub fn execute<T>(
        &self,
        statement: &Statement,
        mut consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        let Parsed::CopyTo(copy) = &*statement.0 else {
            return self.run_statement(&statement.0, true, consume);
        };
        let (query, output) = with_deep_stack(|| copy::read_copy(copy))?;
        let rows = self.export(&Statement(Arc::new(query)), &output)?;
        self.monitor().note(format!(
            "wrote {} to {}",
            counted(rows, "row"),
            crate::files::redact(&copy.target)
        ));
        let batches = Box::new(std::iter::empty());
        consume(Batches { schema: Arc::new(Schema::empty()), batches, can_restart: &Cell::new(false) })
    }

    /// Runs `statement`, writes its result to `output`, and returns the number of rows.
    pub fn export(&self, statement: &Statement, output: &Output) -> Result<u64> {
        let target = output.resolve(&self.options.read)?;
        self.run_statement(&statement.0, !target.encodes_records(), |batches| {
            let tables = self.tables_of(&statement.0)?;
            let target =
                target.for_rows(batches.schema(), tables.iter().map(|(_, table)| table), self.monitor());
            target.write_all(batches, None, &self.latest_inputs(), &self.opener)
        })
    }

    /// The names of the session's tables and of their columns, with those of the files that the
    /// last statement read. For completion.
    pub fn known_names(&self) -> Vec<String> {
        let mut schemas: Vec<_> =
            lock(&self.opened).iter().map(|(_, table)| Arc::clone(&table.schema)).collect();
        let mut names = BTreeSet::new();
        let defaults = self
            .engine()
            .ok()
            .and_then(|engine| Some((engine, engine.context.catalog("datafusion")?.schema("public")?)));
        if let Some((engine, tables)) = defaults {
            for name in tables.table_names() {
                schemas.extend(engine.run(tables.table(&name)).ok().flatten().map(|table| table.schema()));
                names.insert(name);
            }
        }
        names.extend(schemas.iter().flat_map(|schema| schema.fields()).map(|field| field.name().clone()));
        names.into_iter().collect()
    }

    /// The columns of the table that `FROM 'path'` would read, for completion. Gives no notices.
    pub fn column_names(&self, path: &str) -> Vec<String> {
        let table = (path != "-").then(|| TfRecordTable::sample(path, &self.options.read)).flatten();
        table.iter().flat_map(|table| table.0.schema.fields()).map(|field| field.name().clone()).collect()
    }

    /// Without `checks_types`, a type that no table has a use for is left for `consume` to check.
    fn run_statement<T>(
        &self,
        statement: &Parsed,
        checks_types: bool,
        mut consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        let (engine, sql) = (self.engine()?, with_deep_stack(|| statement.to_string()));
        self.forget_paths();
        let attempt = |can_restart: &Cell<bool>| {
            *lock(&self.latest_inputs) = lock(&self.protected).clone();
            let Started { rows: stream, has_taken_effect } =
                with_deep_stack(|| self.start(engine, statement))?;
            can_restart.set(!has_taken_effect);
            if checks_types {
                self.tables_of(statement)?
                    .iter()
                    .try_for_each(|(_, table)| self.opener.check_types(table))?;
            }
            let schema = self.with_distinct_names(&stream.schema());
            let renamed = (schema != stream.schema()).then(|| Arc::clone(&schema));
            let batches = engine.iterate(stream).map(move |batch| match &renamed {
                Some(schema) => Ok(RecordBatch::try_new(Arc::clone(schema), batch?.columns().to_vec())?),
                None => batch,
            });
            consume(Batches { schema, batches: Box::new(batches), can_restart })
        };
        self.with_fresh_starts(&sql, attempt, |pick| self.widen_tables(statement, pick))
    }

    /// Our tables that `statement` reads, each with its name if it has one.
    fn tables_of(&self, statement: &Parsed) -> Result<Vec<(Option<TableReference>, Arc<Table>)>> {
        let engine = self.engine()?;
        let mut tables: Vec<_> =
            lock(&self.opened).iter().map(|(_, table)| (None, Arc::clone(table))).collect();
        let names = engine.context.state_ref().read().resolve_table_references(statement)?;
        for name in names {
            let provider = engine.run(engine.context.table_provider(name.clone())).ok();
            let ours = provider.as_ref().and_then(|provider| provider.downcast_ref::<TfRecordTable>());
            tables.extend(ours.map(|table| (Some(name), Arc::clone(&table.0))));
        }
        Ok(tables)
    }

    fn widen_tables(&self, statement: &Parsed, pick: &dyn Fn(&Table) -> bool) -> Result<bool> {
        let mut widened = false;
        for (_, table) in lock(&self.opened).iter_mut() {
            widened |= self.widen_if(table, pick)?;
        }
        for (name, mut table) in self.tables_of(statement)? {
            if let Some(name) = name
                && self.widen_if(&mut table, pick)?
            {
                let context = &self.engine()?.context;
                context.deregister_table(name.clone())?;
                context.register_table(name, Arc::new(TfRecordTable(table)))?;
                widened = true;
            }
        }
        Ok(widened)
    }

    /// A join can give two columns one name, and in JSON or Parquet the second would hide the first.
    fn with_distinct_names(&self, schema: &SchemaRef) -> SchemaRef {
        let all: HashSet<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        if all.len() == schema.fields().len() {
            return Arc::clone(schema);
        }
        let mut used = HashSet::new();
        let fields = schema.fields().iter().map(|field| {
            let mut name = field.name().clone();
            while used.contains(&name) || (name != *field.name() && all.contains(name.as_str())) {
                name.push('_');
            }
            if name != *field.name() {
                self.monitor()
                    .note(format!("the result has {:?} again, which is named {name:?}", field.name()));
            }
            used.insert(name.clone());
            field.as_ref().clone().with_name(name)
        });
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}
