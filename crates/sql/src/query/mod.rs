//! Runs SQL statements in a [`Session`].

mod copy;

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::sql::parser::{DFParserBuilder, Statement as Parsed};
use datafusion::sql::sqlparser::ast::Statement as Ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace, Word};

use crate::catalog::is_path;
use crate::memory::SpillPool;
use crate::session::Engine;
use crate::source::PartialWildcard;
use crate::table::Table;
use crate::{Batches, Error, Output, Result, Session, TfRecordTable, counted, lock, wildcard};

/// Operators regroup rows into batches of the session's size, whatever a row weighs. This caps the weight.
const BATCH_BYTES: u64 = 8 << 20;

/// One parsed SQL statement.
#[derive(Debug, Clone)]
pub struct Statement(Parsed);

impl Statement {
    /// Whether the statement has a result, as a query does, and `CREATE` or `COPY` do not.
    pub fn returns_rows(&self) -> bool {
        match &self.0 {
            Parsed::Statement(statement) => !matches!(
                **statement,
                Ast::CreateTable(_)
                    | Ast::CreateView(_)
                    | Ast::CreateSchema { .. }
                    | Ast::Drop { .. }
                    | Ast::Set(_)
            ),
            Parsed::Explain(_) => true,
            _ => false,
        }
    }

    /// Whether the statement writes rows, to files or to a table, so that running it twice differs
    /// from running it once.
    pub fn writes(&self) -> bool {
        let mut parsed = &self.0;
        while let Parsed::Explain(explain) = parsed {
            parsed = &explain.statement;
        }
        match parsed {
            Parsed::Statement(statement) => {
                matches!(**statement, Ast::Insert(_) | Ast::Update(_) | Ast::Delete(_))
            }
            other => matches!(other, Parsed::CopyTo(_)),
        }
    }
}

fn parse(sql: &str) -> Result<Vec<Parsed>> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| DataFusionError::from(ParserError::from(error)))?;
    if tokens.iter().any(swallows_a_line) {
        return parse(&sql.replace("\r\n", "\n").replace('\r', "\n"));
    }
    allow_values_as_a_column(&mut tokens);
    Ok(DFParserBuilder::new(tokens).build()?.parse_statements()?.into())
}

/// The tokenizer does not end a comment at a line end that is a lone CR.
fn swallows_a_line(TokenWithSpan { token, .. }: &TokenWithSpan) -> bool {
    matches!(token, Token::Whitespace(Whitespace::SingleLineComment { comment, .. })
        if comment.trim_end().contains('\r'))
}

/// The parser takes the comma in `SELECT shape, values` for a trailing one, since a keyword follows.
fn allow_values_as_a_column(tokens: &mut [TokenWithSpan]) {
    let tokens = tokens.iter_mut().map(|token| &mut token.token);
    let mut tokens = tokens.filter(|token| !matches!(token, Token::Whitespace(_))).peekable();
    let mut follows_comma = false;
    while let Some(token) = tokens.next() {
        if let Token::Word(Word { keyword: keyword @ Keyword::VALUES, .. }) = token
            && follows_comma
            && !matches!(tokens.peek(), Some(Token::LParen))
        {
            *keyword = Keyword::NoKeyword;
        }
        follows_comma = *token == Token::Comma;
    }
}

fn parse_one(sql: &str) -> Result<Parsed> {
    parse(sql)?.pop().ok_or_else(|| Error::query("there is no statement"))
}

impl Session {
    /// Splits `sql` into its statements.
    pub fn parse(&self, sql: &str) -> Result<Vec<Statement>> {
        let rewrite = |parsed: Parsed| {
            // Only a `FROM` reaches the planner that knows paths.
            if let Parsed::Statement(statement) = &parsed
                && let Ast::ExplainTable { table_name, .. } = &**statement
                && table_name.0.first().and_then(|part| part.as_ident()).is_some_and(is_path)
            {
                return parse_one(&format!("DESCRIBE SELECT * FROM {table_name}")).map(Statement);
            }
            Ok(Statement(parsed))
        };
        parse(sql)?.into_iter().map(rewrite).collect()
    }

    /// Runs `statement`, and hands its result to `consume`. See [`Batches`] for when that happens twice.
    pub fn execute<T>(
        &self,
        statement: &Statement,
        mut consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        let Parsed::CopyTo(copy) = &statement.0 else {
            return self.run_statement(&statement.0, true, consume);
        };
        let (query, output) = copy::read_copy(copy)?;
        let rows = self.export(&Statement(query), &output)?;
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
            let mut inputs = crate::Inputs::default();
            tables.iter().for_each(|(_, table)| inputs.add(&crate::Inputs::of(&table.files, &table.options)));
            let target =
                target.for_rows(batches.schema(), tables.iter().map(|(_, table)| table), self.monitor());
            target.write_all(batches, None, &inputs, &self.opener)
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
        let (engine, sql) = (self.engine()?, statement.to_string());
        self.forget_paths();
        let attempt = |can_restart: &Cell<bool>| {
            let stream = self.start(engine, statement, &sql)?;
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

    fn start(&self, engine: &Engine, statement: &Parsed, sql: &str) -> Result<SendableRecordBatchStream> {
        let mut state = engine.context.state();
        let mut plan = match wildcard::stand_in(statement) {
            Some(stand_in) => wildcard::restore(engine.run(state.statement_to_plan(stand_in))?)?,
            None => engine.run(state.statement_to_plan(statement.clone()))?,
        };
        // A view keeps its tables as they are now, so it can never start again with wider ones.
        if matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateView(_)))
            && self.widen_tables(statement, &Table::is_cheap_to_widen)?
        {
            plan = engine.run(state.statement_to_plan(statement.clone()))?;
        }
        if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) {
            if has_partial_wildcard(sql) {
                self.widen_tables(statement, &Table::is_cheap_to_widen)?;
                plan = engine.run(state.statement_to_plan(statement.clone()))?;
            }
            return engine
                .run(async { engine.context.execute_logical_plan(plan).await?.execute_stream().await });
        }
        let plan = state.optimize(&plan)?;
        let memory = self
            .options
            .memory_limit
            .map_or(u64::MAX, |limit| SpillPool::batch_bytes(limit, self.opener.threads));
        let rows = (BATCH_BYTES.min(memory) / widest_row(&plan)?.max(1)).max(1) as usize;
        let mut config = state.config().clone();
        config = config.clone().with_batch_size(config.batch_size().min(rows));
        if has_partial_wildcard(sql) {
            config.set_extension(Arc::new(PartialWildcard));
        }
        *state.config_mut() = config;
        engine.run(async {
            let plan = state.query_planner().create_physical_plan(&plan, &state).await?;
            execute_stream(plan, state.task_ctx())
        })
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

/// `sql` is as the parser prints it.
fn has_partial_wildcard(sql: &str) -> bool {
    ["* EXCLUDE", "* EXCEPT", "* REPLACE", "* ILIKE"].iter().any(|form| sql.contains(form))
}

/// About how many bytes a row takes in the widest scan of `plan`.
fn widest_row(plan: &LogicalPlan) -> Result<u64> {
    let mut widest = 0;
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(provider) = source_as_provider(&scan.source)
            && let Some(TfRecordTable(table)) = provider.downcast_ref()
        {
            let columns =
                scan.projection.clone().unwrap_or_else(|| (0..table.schema.fields().len()).collect());
            // The slots of a wide table are cheap, and tiny batches of it are not.
            let slots = (8 * columns.len() as u64).saturating_sub(2048);
            widest = widest.max(table.bytes_per_row(&columns) - slots * 3 / 4);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(widest)
}
