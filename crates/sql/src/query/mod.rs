//! Runs SQL statements in a [`Session`].

mod copy;
mod planning;
mod sinks;

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::sql::parser::Statement as Parsed;
use tfarrow_dataset::Table;
use tfarrow_dataset::internal::{Opener, available_threads, counted, lock, redact};

use self::planning::Started;
use crate::syntax::{parse_statements, with_deep_stack};
use crate::{Batches, Infer, Output, Result, Session, Statement, TfRecordTable};

impl Session {
    /// Splits `sql` into its statements.
    pub fn parse(&self, sql: &str) -> Result<Vec<Statement>> {
        parse_statements(sql, &[])
    }

    /// Like [`parse`](Self::parse), with a value for each `$name`. The names of `$1` and of the first `?` are `1`.
    ///
    /// A value stands wherever a literal can, also for a path, and never becomes SQL.
    pub fn parse_with(&self, sql: &str, params: &[(String, ScalarValue)]) -> Result<Vec<Statement>> {
        parse_statements(sql, params)
    }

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
        self.monitor().note(format!("wrote {} to {}", counted(rows, "row"), redact(&copy.target)));
        consume(Batches::new(Arc::new(Schema::empty()), std::iter::empty(), &Cell::new(false)))
    }

    /// Runs `statement`, writes its result to `output`, and returns the number of rows.
    pub fn export(&self, statement: &Statement, output: &Output) -> Result<u64> {
        let target = output.resolve(&self.engine.options.read)?;
        self.run_statement(&statement.0, !target.encodes_records(), |batches| {
            let tables = self.tables_of(&statement.0)?;
            let target =
                target.for_rows(batches.schema(), tables.iter().map(|(_, table)| table), self.monitor());
            target.write_all(batches, &self.latest_inputs(), self.data.opener())
        })
    }

    /// The names of the session's tables and of their columns, with those of the files that the
    /// last statement read. For completion.
    pub fn known_names(&self) -> Vec<String> {
        let mut schemas: Vec<_> =
            lock(&self.engine.opened).iter().map(|(_, table)| Arc::clone(table.schema())).collect();
        let mut names = BTreeSet::new();
        let defaults = self
            .engine
            .get()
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
        if path == "-" {
            return Vec::new();
        }
        let mut options = self.engine.options.read.clone();
        options.infer = Infer::Sample;
        let table = Opener::new(available_threads(), None, true).open(&[path.into()], &options);
        table.iter().flat_map(|table| table.schema().fields()).map(|field| field.name().clone()).collect()
    }

    /// Without `checks_types`, a type that no table has a use for is left for `consume` to check.
    fn run_statement<T>(
        &self,
        statement: &Parsed,
        checks_types: bool,
        mut consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        let (engine, sql) = (self.engine.get()?, with_deep_stack(|| statement.to_string()));
        // The files that the last statement named by path may have changed since.
        lock(&self.engine.opened).clear();
        let attempt = |can_restart: &Cell<bool>| {
            *lock(self.data.latest_inputs()) = lock(&self.protected).clone();
            let Started { rows: stream, has_taken_effect } =
                with_deep_stack(|| self.start(engine, statement))?;
            can_restart.set(!has_taken_effect);
            if checks_types {
                self.tables_of(statement)?
                    .iter()
                    .try_for_each(|(_, table)| self.data.opener().check_types(table))?;
            }
            let schema = self.with_distinct_names(&stream.schema());
            let renamed = (schema != stream.schema()).then(|| Arc::clone(&schema));
            let batches = engine.iterate(stream).map(move |batch| match &renamed {
                Some(schema) => Ok(RecordBatch::try_new(Arc::clone(schema), batch?.columns().to_vec())?),
                None => batch,
            });
            consume(Batches::new(schema, batches, can_restart))
        };
        self.data.with_fresh_starts(&sql, attempt, |pick| self.widen_tables(statement, pick))
    }

    /// Our tables that `statement` reads, each with its name if it has one.
    fn tables_of(&self, statement: &Parsed) -> Result<Vec<(Option<TableReference>, Arc<Table>)>> {
        let engine = self.engine.get()?;
        let mut tables: Vec<_> =
            lock(&self.engine.opened).iter().map(|(_, table)| (None, Arc::clone(table))).collect();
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
        for (_, table) in lock(&self.engine.opened).iter_mut() {
            widened |= self.data.widen_if(table, pick)?;
        }
        for (name, mut table) in self.tables_of(statement)? {
            if let Some(name) = name
                && self.data.widen_if(&mut table, pick)?
            {
                let context = &self.engine.get()?.context;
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
