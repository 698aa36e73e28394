//! Runs SQL statements in a [`SqlSession`].

mod copy;
mod planning;
mod sinks;
mod splits;

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as Parsed;
use tfarrow_dataset::internal::{Opener, Table, available_threads, counted, lock, redact};

use self::planning::Started;
use crate::syntax::{parse_statements, with_deep_stack};
use crate::{Batches, Infer, Output, Plan, Result, SqlSession, Statement, TfRecordTable, hints};

impl SqlSession {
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
            let run = || self.run_statement(&statement.0, true, |batches, _| consume(batches));
            return self.monitor().rewording(hints::in_query, run);
        };
        let (query, output) = with_deep_stack(|| copy::read_copy(copy))?;
        let rows = self.write_result(&Statement(Arc::new(query)), &output, hints::in_copy)?;
        self.monitor().note(format!("wrote {} to {}", counted(rows, "row"), redact(&copy.target)));
        consume(Batches::new(Arc::new(Schema::empty()), std::iter::empty(), &Cell::new(false)))
    }

    /// Runs `statement`, writes its result to `output`, and returns the number of rows.
    pub fn export(&self, statement: &Statement, output: &Output) -> Result<u64> {
        self.write_result(statement, output, hints::in_query)
    }

    /// `spell` words what is said about the output.
    fn write_result(&self, statement: &Statement, output: &Output, spell: fn(&str) -> String) -> Result<u64> {
        let monitor = self.monitor();
        let target = monitor.rewording(spell, || output.resolve(&self.engine.options.read))?;
        monitor.rewording(spell, || target.check_for_stream())?;
        let write = |batches: Batches<'_>, query: &LogicalPlan| {
            let inputs = lock(self.latest_inputs()).clone();
            let unfiltered = with_deep_stack(|| splits::unfiltered_tables(query));
            let as_read = |plan: Plan| {
                if unfiltered.contains(&plan.table().id()) { plan } else { plan.with_outer_split_filter() }
            };
            let plans: Vec<_> = self.plans_of(&statement.0)?.into_iter().map(as_read).collect();
            target.check_splits_of_query(&plans, batches.schema(), self.mentions_split(&statement.0)?)?;
            self.write_batches(batches, &target, &plans, &inputs)
        };
        monitor.rewording(hints::in_query, || {
            self.run_statement(&statement.0, !target.holds_records(), |batches, query| {
                monitor.rewording(spell, || write(batches, query))
            })
        })
    }

    /// Whether `statement`, or a view that it reads, names the column `split`. Its plan cannot tell that from a `*`.
    fn mentions_split(&self, statement: &Parsed) -> Result<bool> {
        let mut names = self.references_of(statement)?;
        let views = lock(&self.views);
        let mut texts = vec![with_deep_stack(|| statement.to_string())];
        for view in views.used_by(&mut names) {
            let statement = &views.0[view].statement;
            texts.push(with_deep_stack(|| statement.to_string()));
        }
        // Every second piece is between quotes, as paths are.
        let unquoted = texts.iter().flat_map(|text| text.split('\'').step_by(2));
        let mut words = unquoted.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
        Ok(words.any(|word| word.eq_ignore_ascii_case("split")))
    }

    /// The names of the session's tables and of their columns, with those of the files that the
    /// last statement read. For completion.
    pub fn known_names(&self) -> Vec<String> {
        let mut schemas: Vec<_> =
            lock(&self.engine.opened).iter().map(|table| Arc::clone(table.plan.schema())).collect();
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
        let plan = table.map(|table| Plan::new(table, None));
        plan.iter().flat_map(|plan| plan.schema().fields()).map(|field| field.name().clone()).collect()
    }

    /// Without `checks_types`, a type that no table has a use for is left for `consume` to check.
    fn run_statement<T>(
        &self,
        statement: &Parsed,
        checks_types: bool,
        mut consume: impl FnMut(Batches<'_>, &LogicalPlan) -> Result<T>,
    ) -> Result<T> {
        let engine = self.engine.get()?;
        let sql = with_deep_stack(|| statement.to_string());
        // The files that the last statement named by path may have changed since.
        lock(&self.engine.opened).clear();
        let attempt = |can_restart: &Cell<bool>| {
            *lock(self.latest_inputs()) = lock(&self.protected).clone();
            let Started { rows: stream, plan: query, has_taken_effect } =
                with_deep_stack(|| self.start(engine, statement))?;
            can_restart.set(!has_taken_effect);
            if checks_types {
                for plan in self.plans_of(statement)? {
                    self.opener().check_types(plan.table())?;
                }
            }
            let schema = self.with_distinct_names(&stream.schema());
            let renamed = (schema != stream.schema()).then(|| Arc::clone(&schema));
            let batches = engine.iterate(stream).map(move |batch| match &renamed {
                Some(schema) => Ok(RecordBatch::try_new(Arc::clone(schema), batch?.columns().to_vec())?),
                None => batch,
            });
            consume(Batches::new(schema, batches, can_restart), &query)
        };
        self.with_fresh_starts(&sql, attempt, |pick| self.widen_tables(statement, pick))
    }

    /// The plan of the session's table `name`, if that is one of ours.
    fn registered(&self, name: &TableReference) -> Result<Option<Plan>> {
        let engine = self.engine.get()?;
        // Most names are paths, for which the look-up below would start a thread only to fail.
        if !engine.context.table_exist(name.clone()).unwrap_or(false) {
            return Ok(None);
        }
        let provider = engine.run(engine.context.table_provider(name.clone())).ok();
        Ok(provider.and_then(|provider| Some(provider.downcast_ref::<TfRecordTable>()?.plan.clone())))
    }

    fn references_of(&self, statement: &Parsed) -> Result<Vec<TableReference>> {
        Ok(self.engine.get()?.context.state_ref().read().resolve_table_references(statement)?)
    }

    /// Our tables that `statement` reads, by path, by name or through views.
    fn plans_of(&self, statement: &Parsed) -> Result<Vec<Plan>> {
        let mut names = self.references_of(statement)?;
        let mut opened = lock(&self.engine.opened).clone();
        let views = lock(&self.views);
        for view in views.used_by(&mut names) {
            opened.extend(views.0[view].opened.iter().cloned());
        }
        let mut plans: Vec<_> = opened.into_iter().map(|table| table.plan).collect();
        for name in &names {
            plans.extend(self.registered(name)?);
        }
        Ok(plans)
    }

    /// Gives each table of `statement` that `pick` chooses a schema from all its records, and says whether there was one.
    fn widen_tables(&self, statement: &Parsed, pick: &dyn Fn(&Table) -> bool) -> Result<bool> {
        let mut wider = HashMap::new();
        for plan in self.plans_of(statement)? {
            let table = plan.table();
            if !wider.contains_key(&table.id()) && pick(table) {
                wider.insert(table.id(), self.opener().widen(table)?);
            }
        }
        if wider.is_empty() {
            return Ok(false);
        }
        let widen = |plan: &mut Plan| match wider.get(&plan.table().id()) {
            Some(table) => plan.on(Arc::clone(table)).map(|widened| *plan = widened).map(|()| true),
            None => Ok(false),
        };

        let engine = self.engine.get()?;
        let mut changed = self.references_of(statement)?;
        let mut views = lock(&self.views).0.clone();
        changed.extend(views.iter().flat_map(|view| view.references.iter().cloned()));
        for name in std::mem::take(&mut changed) {
            if let Some(mut plan) = self.registered(&name)?
                && widen(&mut plan)?
            {
                engine.context.deregister_table(name.clone())?;
                engine.context.register_table(name.clone(), Arc::new(TfRecordTable::from(plan)))?;
                changed.push(name);
            }
        }
        let mut opened = std::mem::take(&mut *lock(&self.engine.opened));
        for table in &mut opened {
            widen(&mut table.plan)?;
        }
        for view in &mut views {
            let mut is_outdated =
                view.references.iter().any(|name| changed.iter().any(|own| own.resolved_eq(name)));
            for table in &mut view.opened {
                is_outdated |= widen(&mut table.plan)?;
            }
            if is_outdated {
                lock(&self.engine.opened).clone_from(&view.opened);
                with_deep_stack(|| self.make_view_again(engine, &view.statement))?;
                changed.push(view.name.clone());
            }
        }
        lock(&self.views).0 = views;
        *lock(&self.engine.opened) = opened;
        Ok(true)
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
