//! The ways to name files in SQL: `FROM 'path'`, table functions and `STORED AS TFRECORD`.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{CreateExternalTable, LogicalPlanBuilder};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, TableFactor};
use tfarrow_dataset::internal::{Opener, View, lock, redact};

use crate::hparams::HParamsTable;
use crate::rewrite::{self, Reach};
use crate::syntax::{check_table, is_path, literal_text};
use crate::{
    Error, Monitor, Plan, ReadOptions, Result, SessionOptions, Sql, Step, TfRecordTable, functions, sample,
};

const READ: &str = "read_tfrecord";
const BLOB: &str = "read_blob";
const HPARAMS: &str = "tb_hparams";
const LOG_FUNCTIONS: [(&str, View); 6] = [
    ("tb_scalars", View::Scalars),
    ("tb_histograms", View::Histograms),
    ("tb_images", View::Images),
    ("tb_audio", View::Audio),
    ("tb_text", View::Text),
    ("tb_tensors", View::Tensors),
];

/// Lets SQL in `context` read TFRecord files, as `FROM 'path'`, `read_tfrecord('path', lists => true)`
/// and `CREATE EXTERNAL TABLE ... STORED AS TFRECORD`. `options` are the defaults for all three.
/// It also adds the functions `decode_raw`, `parse_tensor`, those of images and sounds such as `image_error`,
/// `hash`, `octet_length` for binary, paths through lists of structs, `TABLESAMPLE`, and the tables of TensorBoard's logs, such as `tb_scalars('runs/')`.
///
/// Queries that read such a table also get the rules by which a [`Session`](crate::Session) corrects
/// DataFusion's answers: for NaN, float32, integer overflow and subqueries. Other queries stay as they are.
///
/// A URL is read through the object store that `context` has for it, if there is one. None is added to `context`.
///
/// Planning such a query blocks while the schema is inferred. Features keep their case, so turn
/// `datafusion.sql_parser.enable_ident_normalization` off, or quote their names. The returned
/// monitor collects the warnings, such as what was skipped.
pub fn register(context: &SessionContext, options: &ReadOptions) -> Result<Monitor> {
    let opener = Arc::new(Opener::new(context.copied_config().target_partitions(), None, false));
    let stores = Arc::clone(&context.runtime_env().object_store_registry);
    let mut options = SessionOptions { read: options.clone(), ..SessionOptions::default() };
    options.read.use_stores(move |url| stores.get_store(url).ok());
    Catalog::install(context, &opener, &options, None)?;
    let rewritten = rewrite::install(context.state(), Reach::ThoseWithOurTables)?;
    *context.state_ref().write() = rewritten;
    Ok(opener.monitor.clone())
}

/// The tables that the running statement has named by path. They last through its fresh starts.
pub(crate) type NamedTables = Mutex<Vec<OpenedTable>>;

/// Files that SQL has named, with no steps.
#[derive(Debug, Clone)]
pub(crate) struct OpenedTable {
    inputs: Vec<PathBuf>,
    pub(crate) plan: Plan,
}

/// How one table is read.
#[derive(Debug, Clone)]
struct TableOptions {
    read: ReadOptions,
    unnest: Vec<String>,
}

impl TableOptions {
    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if name.eq_ignore_ascii_case("unnest") {
            self.unnest.extend(value.split(',').map(str::to_owned));
            return Ok(());
        }
        self.read.set(name, value)
    }

    fn provider(&self, files: &Plan) -> Result<Arc<dyn TableProvider>> {
        let steps = Vec::from_iter((!self.unnest.is_empty()).then(|| Step::Unnest(self.unnest.clone())));
        Ok(Arc::new(TfRecordTable::from(files.then(&steps)?)))
    }
}

#[derive(Debug)]
pub(crate) struct Catalog {
    opener: Arc<Opener>,
    defaults: TableOptions,
    opened: Option<Arc<NamedTables>>,
}

impl Catalog {
    pub(crate) fn install(
        context: &SessionContext,
        opener: &Arc<Opener>,
        options: &SessionOptions,
        opened: Option<Arc<NamedTables>>,
    ) -> Result<()> {
        let is_foreign = opened.is_none();
        let defaults = TableOptions { read: options.read.clone(), unnest: options.unnest.clone() };
        let catalog = Arc::new(Self { opener: Arc::clone(opener), defaults, opened });
        context
            .state_ref()
            .write()
            .table_factories_mut()
            .insert("TFRECORD".to_owned(), Arc::clone(&catalog) as _);
        // A caller's own context keeps the functions that it has. Our `octet_length` only takes more types.
        let is_callers = |name: &str| is_foreign && name != "octet_length" && context.udf(name).is_ok();
        for function in functions::all().filter(|function| !is_callers(function.name())) {
            context.register_udf(function);
        }
        for function in functions::aggregates() {
            context.register_udaf(function);
        }
        Ok(context.register_relation_planner(catalog)?)
    }

    fn open(&self, inputs: Vec<PathBuf>, options: &ReadOptions) -> Result<Plan> {
        let open = || {
            let table = self.opener.open(&inputs, options)?;
            Plan::new(table, Some(Arc::new(Sql::default()))).of_chosen_splits(self.opener.threads)
        };
        let Some(opened) = &self.opened else { return open() };
        let mut opened = lock(opened);
        let is_same =
            |known: &&OpenedTable| known.inputs == inputs && known.plan.table().options() == options;
        if let Some(known) = opened.iter().find(is_same) {
            return Ok(known.plan.clone());
        }
        let plan = open()?;
        opened.push(OpenedTable { inputs, plan: plan.clone() });
        Ok(plan)
    }

    /// The table, and its name in plans.
    fn provider(
        &self,
        inputs: Vec<PathBuf>,
        options: &TableOptions,
    ) -> Result<(String, Arc<dyn TableProvider>)> {
        let name = redact(&inputs[0].to_string_lossy());
        Ok((name, options.provider(&self.open(inputs, &options.read)?)?))
    }

    /// `None` for a table function that is not ours.
    fn call(
        &self,
        function: &str,
        arguments: &[FunctionArg],
    ) -> Result<Option<(String, Arc<dyn TableProvider>)>> {
        let view = LOG_FUNCTIONS.iter().find(|(name, _)| *name == function).map(|(_, view)| *view);
        if view.is_none() && ![READ, BLOB, HPARAMS].contains(&function) {
            return Ok(None);
        }
        let (inputs, mut options) = self.read_arguments(function, arguments)?;
        if function == BLOB {
            options.read.read_blobs();
        } else if function != READ {
            options.read.read_logs(view);
        }
        if function == HPARAMS {
            let table = HParamsTable::read(&inputs, &options.read, &self.opener)?;
            return Ok(Some((HPARAMS.to_owned(), Arc::new(table))));
        }
        let (name, table) = self.provider(inputs, &options)?;
        // Tables of the same logs can then be joined with no aliases.
        Ok(Some((if function == READ { name } else { function.to_owned() }, table)))
    }

    fn read_arguments(
        &self,
        function: &str,
        arguments: &[FunctionArg],
    ) -> Result<(Vec<PathBuf>, TableOptions)> {
        let mut inputs = Vec::new();
        let mut options = self.defaults.clone();
        let not_literal = || {
            Error::query(format!("the arguments of {function} must be literals")).with_hint(format!(
                "as in {function}('data/', on_corrupt => 'skip'), or {function}(['a', 'b'])"
            ))
        };
        for argument in arguments {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Array(paths))) => {
                    inputs.extend(
                        paths.elem.iter().map(literal).collect::<Option<Vec<_>>>().ok_or_else(not_literal)?,
                    );
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(path)) => {
                    inputs.push(literal(path).ok_or_else(not_literal)?)
                }
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                | FunctionArg::ExprNamed {
                    name: Expr::Identifier(name),
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } => {
                    let values = if let Expr::Array(several) = value {
                        &several.elem[..]
                    } else {
                        std::slice::from_ref(value)
                    };
                    for value in values {
                        options.set(&name.value, &literal(value).ok_or_else(not_literal)?)?;
                    }
                }
                _ => return Err(not_literal()),
            }
        }
        if inputs.is_empty() {
            return Err(Error::query(format!("{function} needs a path")));
        }
        Ok((inputs.into_iter().map(PathBuf::from).collect(), options))
    }
}

fn literal(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Value(value) => literal_text(&value.value),
        _ => None,
    }
}

impl RelationPlanner for Catalog {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<RelationPlanning> {
        if let Some((whole, clause)) = sample::take_clause(&relation) {
            let plan = context.plan(whole)?;
            // In the caller's own context, only our tables are ours to sample.
            if self.opened.is_some() || sample::is_of_files(&plan) {
                let plan = sample::Clause::read(&clause)?.apply(plan)?;
                return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))));
            }
        }
        let TableFactor::Table { name, alias, args, .. } = &relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let is_registered =
            |name: &str| context.context_provider().get_table_source(TableReference::bare(name)).is_ok();
        let name = name.0.first().filter(|_| name.0.len() == 1).and_then(|part| part.as_ident());
        let found = match (name, args) {
            (Some(name), Some(call)) => self.call(&name.value.to_ascii_lowercase(), &call.args)?,
            (Some(name), None) if is_path(name) && !is_registered(&name.value) => {
                Some(self.provider(vec![PathBuf::from(&name.value)], &self.defaults)?)
            }
            _ => None,
        };
        let Some((name, table)) = found else { return Ok(RelationPlanning::Original(Box::new(relation))) };
        check_table(&relation)?;
        let name = TableReference::bare(name);
        let source = provider_as_source(table);
        let plan = LogicalPlanBuilder::scan(name, source, None)?.build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
    }
}

#[async_trait]
impl TableProviderFactory for Catalog {
    async fn create(
        &self,
        _state: &dyn Session,
        command: &CreateExternalTable,
    ) -> datafusion::common::Result<Arc<dyn TableProvider>> {
        if !(command.schema.fields().is_empty()
            && command.table_partition_cols.is_empty()
            && command.order_exprs.is_empty())
        {
            let message =
                "a TFRECORD table takes its columns and partitions from its files, and has no sort order";
            return Err(Error::query(message).into());
        }
        let mut options = self.defaults.clone();
        for (name, value) in &command.options {
            match name.strip_prefix("format.").unwrap_or(name) {
                // Found from the content.
                "compression" => {}
                // DataFusion takes each option once.
                name @ ("type" | "proto" | "proto_path") => {
                    value.split_terminator(';').try_for_each(|value| options.set(name, value.trim()))?;
                }
                name => options.set(name, value)?,
            }
        }
        let inputs: Vec<_> = command.locations.iter().map(PathBuf::from).collect();
        Ok(options.provider(&self.open(inputs, &options.read)?)?)
    }
}
