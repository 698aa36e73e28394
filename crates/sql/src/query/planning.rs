//! From a parsed statement to its stream of rows.

use std::sync::Arc;

use datafusion::common::tree_node::{TransformedResult, TreeNodeRecursion};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement as Command};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::parser::Statement as Parsed;
use futures::{TryStreamExt, stream};
use tfarrow_dataset::internal::{Demand, Pipeline, Table, lock};

use super::sinks;
use crate::engine::Engine;
use crate::hparams::HParamsTable;
use crate::memory::SpillPool;
use crate::rewrite::{before_casts, could_capture_a_name, provider_of};
use crate::syntax::{Resolver, SharedColumns, visit, wildcard};
use crate::views::View;
use crate::{Inputs, Result, SqlSession, meanings, quoted_names};

/// Operators regroup rows into batches of the session's size, whatever a row weighs. This caps the weight.
const BATCH_BYTES: u64 = 8 << 20;

pub(super) struct Started {
    pub(super) rows: SendableRecordBatchStream,
    /// That of the rows, before it is optimized.
    pub(super) plan: LogicalPlan,
    /// Whether the statement has changed something already, so that it must not run again.
    pub(super) has_taken_effect: bool,
}

/// A statement's plan, and what only its syntax shows.
struct Planned {
    plan: LogicalPlan,
    has_natural_join: bool,
}

impl SqlSession {
    pub(super) fn start(&self, engine: &Engine, statement: &Parsed) -> Result<Started> {
        let mut plan = self.plan_with_settled_tables(engine, statement)?;
        sinks::check(&plan)?;
        meanings::check_insert(&plan)?;
        sinks::drop_keys(&mut plan, self.monitor());
        self.note_inputs(&plan)?;
        let mut has_taken_effect = false;
        if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) {
            has_taken_effect = !matches!(plan, LogicalPlan::Statement(Command::Execute(_)));
            let command = plan.clone();
            let new_table = meanings::NewTable::of(engine, &command)?;
            plan = run_command(engine, plan)?;
            if let Some(table) = new_table {
                table.mark(engine)?;
            }
            self.note_command(statement, &command)?;
            self.note_inputs(&plan)?;
        }
        let draft = sinks::stage_insert(&mut plan, self.monitor())?;
        let changes_a_table = matches!(plan, LogicalPlan::Dml(_));
        let rows = self.stream(engine, &plan)?;
        if !changes_a_table {
            return Ok(Started { rows: meanings::mark(rows, &plan)?, plan, has_taken_effect });
        }
        // A change happens once and whole, whatever the caller does with the count that it gives.
        let schema = rows.schema();
        let counts = engine.compute(rows.try_collect::<Vec<_>>())?;
        if let Some(draft) = draft {
            draft.commit()?;
            engine.context.runtime_env().cache_manager.get_list_files_cache().inspect(|cache| cache.clear());
        }
        let rows = Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(counts.into_iter().map(Ok))));
        Ok(Started { rows, plan, has_taken_effect: true })
    }

    /// Remembers what later statements have to know of a command that has run.
    fn note_command(&self, statement: &Parsed, command: &LogicalPlan) -> Result<()> {
        let LogicalPlan::Ddl(command) = command else { return Ok(()) };
        let mut views = lock(&self.views);
        match command {
            DdlStatement::CreateView(view) => {
                views.forget(&view.name);
                let references = self.references_of(statement)?;
                // One that is made of the view which it replaces cannot be made again.
                if !references.iter().any(|name| name.resolved_eq(&view.name)) {
                    views.0.push(View::new(
                        view.name.clone(),
                        statement,
                        references,
                        lock(&self.engine.opened).clone(),
                    ));
                }
            }
            DdlStatement::CreateMemoryTable(table) => {
                views.forget(&table.name);
                // Whatever is later computed from the table has come from these files.
                self.protect(&lock(self.latest_inputs()));
            }
            DdlStatement::CreateExternalTable(table) => views.forget(&table.name),
            DdlStatement::DropTable(table) => views.forget(&table.name),
            DdlStatement::DropView(view) => views.forget(&view.name),
            _ => {}
        }
        Ok(())
    }

    /// Runs the `CREATE OR REPLACE VIEW` of a view whose tables have changed.
    pub(super) fn make_view_again(&self, engine: &Engine, statement: &Parsed) -> Result<()> {
        run_command(engine, self.plan(engine, statement)?.plan).map(drop)
    }

    /// Plans `statement`, with schemas from all records where a later fresh start could come too late.
    fn plan_with_settled_tables(&self, engine: &Engine, statement: &Parsed) -> Result<LogicalPlan> {
        let Planned { plan, has_natural_join } = self.plan(engine, statement)?;
        // A prepared statement keeps its tables as they are now.
        let is_kept = matches!(plan, LogicalPlan::Statement(Command::Prepare(_)));
        // A new feature would change what the query means, also in a record that it never comes to read.
        let capturing = could_capture_a_name(&plan)?;
        let is_unsettled = |table: &Table| is_kept || has_natural_join || capturing.contains(&table.id());
        if self.widen_tables(statement, &|table| is_unsettled(table) && table.is_cheap_to_widen())? {
            self.plan(engine, statement).map(|planned| planned.plan)
        } else {
            Ok(plan)
        }
    }

    fn note_inputs(&self, plan: &LogicalPlan) -> Result<()> {
        let mut inputs = lock(self.latest_inputs());
        plan.apply_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
            let provider = source_as_provider(&scan.source)?;
            if let Some(table) = provider_of(node) {
                inputs.add(&table.plan.inputs());
            } else if let Some(table) = provider.downcast_ref::<HParamsTable>() {
                inputs.add(&table.inputs);
            } else if let Some(table) = provider.downcast_ref::<ListingTable>() {
                for path in sinks::local_paths(table) {
                    inputs.add(&Inputs::below(path, self.monitor())?);
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    fn stream(&self, engine: &Engine, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        let mut state = engine.context.state();
        let plan =
            if sinks::changes_rows(plan) { simplified(&state, plan)? } else { state.optimize(plan)? };
        let memory = self
            .engine
            .options
            .memory_limit
            .map_or(u64::MAX, |limit| SpillPool::batch_bytes(limit, self.opener().threads));
        let rows = (BATCH_BYTES.min(memory) / widest_row(&plan)?.max(1)).max(1) as usize;
        let config = state.config().clone();
        *state.config_mut() = config.with_batch_size(state.config().batch_size().min(rows));
        engine.run(async {
            let plan = state.query_planner().create_physical_plan(&plan, &state).await?;
            execute_stream(plan, state.task_ctx())
        })
    }

    fn plan(&self, engine: &Engine, statement: &Parsed) -> Result<Planned> {
        let state = engine.context.state();
        let mut statement = statement.clone();
        let schema_of =
            |query| plan_resolved(engine, &state, query).map(|planned| Arc::clone(planned.plan.schema()));
        let rows_of = |query| {
            let plan = plan_resolved(engine, &state, query)?.plan;
            engine.iterate(self.stream(engine, &plan)?).collect()
        };
        visit(&mut statement, &mut Resolver::new(&schema_of, &rows_of))?;
        let planned = plan_resolved(engine, &state, statement.clone())?;
        quoted_names::check_statement(&mut statement, &planned.plan)?;
        Ok(planned)
    }
}

/// For a statement that a [`Resolver`] has seen.
fn plan_resolved(engine: &Engine, state: &SessionState, mut statement: Parsed) -> Result<Planned> {
    let plan = |statement| engine.run(state.statement_to_plan(statement));
    let schema_of = |query| plan(query).map(|plan| Arc::clone(plan.schema()));
    let mut shared_columns = SharedColumns::new(&schema_of);
    visit(&mut statement, &mut shared_columns)?;
    let plan = match wildcard::stand_in(&statement) {
        Some(stand_in) => wildcard::restore(plan(stand_in)?)?,
        None => plan(statement)?,
    };
    Ok(Planned { plan, has_natural_join: shared_columns.has_natural_join })
}

/// Runs a `CREATE`, a `SET` or the like, and returns the plan of its result.
fn run_command(engine: &Engine, mut plan: LogicalPlan) -> Result<LogicalPlan> {
    let passes = engine.context.copied_config().options().optimizer.max_passes;
    let set_passes =
        |passes| engine.context.state_ref().write().config_mut().options_mut().optimizer.max_passes = passes;
    let is_prepare = matches!(plan, LogicalPlan::Statement(Command::Prepare(_)));
    // A view gets its casts, and a prepared statement is optimized, before our rules would see them.
    if matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateView(_))) {
        plan = before_casts(plan).data()?;
    } else if is_prepare {
        set_passes(0);
    }
    let context = engine.context.clone();
    let result = engine.compute(async move { context.execute_logical_plan(plan).await });
    if is_prepare {
        set_passes(passes);
    }
    Ok(result?.into_unoptimized_plan())
}

/// A table is given the filters that are left in the plan of a `DELETE` or an `UPDATE`. Where the optimizer
/// has made a join of one, or has seen that it is false, the table would change every row.
fn simplified(state: &SessionState, plan: &LogicalPlan) -> Result<LogicalPlan> {
    let plan = state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {})?;
    Ok(Optimizer::with_rules(vec![Arc::new(SimplifyExpressions::new())]).optimize(plan, state, |_, _| {})?)
}

/// About how many bytes a row takes in the widest scan of `plan`.
fn widest_row(plan: &LogicalPlan) -> Result<u64> {
    let mut widest = 0;
    plan.apply_with_subqueries(|node| {
        if let (LogicalPlan::TableScan(scan), Some(table)) = (node, provider_of(node)) {
            let columns =
                scan.projection.clone().unwrap_or_else(|| (0..table.plan.schema().fields().len()).collect());
            // The slots of a wide table are cheap, and tiny batches of it are not.
            let slots = (8 * columns.len() as u64).saturating_sub(2048);
            let bytes = Pipeline::new(&table.plan, Demand::of_columns(columns))?.bytes_per_row();
            widest = widest.max(bytes.saturating_sub(slots * 3 / 4));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(widest)
}
