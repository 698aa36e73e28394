//! From SQL text to statements that DataFusion will take at their word.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::sql::parser::{CopyToSource, DFParser, DFParserBuilder, Statement as Parsed};
use datafusion::sql::sqlparser::ast::{ExprWithAlias, Statement as Ast, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace, Word};
use tfarrow_dataset::internal::redact;
use unicode_width::UnicodeWidthChar;

use super::clauses::Clauses;
use super::corrections::{Corrections, join_digits};
use super::dotted::DottedNames;
use super::headers::Headers;
use super::size::{self, Size};
use super::spellings::Spellings;
use super::{forms, inlining, is_path, parameters, with_deep_stack};
use crate::{Error, Result};

/// One parsed SQL statement.
#[derive(Debug, Clone)]
pub struct Statement(pub(crate) Arc<Parsed>);

impl Statement {
    /// Whether the statement has a result, as a query does, and `CREATE` or `COPY` do not.
    pub fn returns_rows(&self) -> bool {
        match &*self.0 {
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
        let mut parsed = &*self.0;
        while let Parsed::Explain(explain) = parsed {
            parsed = &explain.statement;
        }
        match parsed {
            Parsed::Statement(statement) => changes_a_table(statement),
            other => matches!(other, Parsed::CopyTo(_)),
        }
    }
}

fn changes_a_table(statement: &Ast) -> bool {
    match statement {
        Ast::Prepare { statement, .. } => changes_a_table(statement),
        other => matches!(other, Ast::Insert(_) | Ast::Update(_) | Ast::Delete(_)),
    }
}

pub(crate) fn parse_statements(sql: &str, parameters: &[(String, ScalarValue)]) -> Result<Vec<Statement>> {
    let rewrite = |mut parsed: Parsed| {
        // Only a `FROM` reaches the planner that knows paths.
        if let Parsed::Statement(statement) = &parsed
            && let Ast::ExplainTable { table_name, .. } = &**statement
            && table_name.0.first().and_then(|part| part.as_ident()).is_some_and(is_path)
        {
            parsed = parse_one(&format!("DESCRIBE SELECT * FROM {table_name}"))?;
        }
        Ok(Statement(Arc::new(parsed)))
    };
    parse(sql, parameters)?.into_iter().map(rewrite).collect()
}

fn parse(sql: &str, parameters: &[(String, ScalarValue)]) -> Result<Vec<Parsed>> {
    with_deep_stack(|| {
        let statements = parser(sql, parameters).and_then(|mut parser| Ok(parser.parse_statements()?));
        let mut statements = Vec::from(statements.map_err(|error| point_at(error, sql))?);
        for statement in &mut statements {
            visit(statement, &mut Size::default())?;
            visit(statement, &mut Headers::default())?;
            visit(statement, &mut Spellings::default())?;
            visit(statement, &mut Clauses::default())?;
            visit(statement, &mut Corrections::default())?;
        }
        Ok(statements)
    })
}

pub(crate) fn parse_one(sql: &str) -> Result<Parsed> {
    parse(sql, &[])?.pop().ok_or_else(|| Error::query("there is no statement"))
}

/// Reads an expression over the columns of `table`. The caller has to have a [deep stack](with_deep_stack).
pub(crate) fn parse_expression(text: &str, table: &Schema) -> Result<ExprWithAlias> {
    let parsed = parser(text, &[]).and_then(|mut parser| Ok(parser.parse_into_expr()?));
    let mut expression = parsed.map_err(|error| point_at(error, text))?;
    stop_to_error(expression.visit(&mut Size::default()))?;
    inlining::finish(&mut expression)?;
    stop_to_error(expression.visit(&mut Spellings::default()))?;
    stop_to_error(expression.visit(&mut Clauses::default()))?;
    stop_to_error(expression.visit(&mut Corrections::default()))?;
    DottedNames::new(table.fields().iter().map(|field| field.name().as_str()), HashSet::new())
        .quote(&mut expression);
    Ok(expression)
}

/// Adds the line of a syntax error to its message, with a mark below the place.
fn point_at(error: Error, sql: &str) -> Error {
    const SHOWN_AROUND: usize = 60;
    let message = error.message();
    let stated = message.rsplit_once("Line: ").and_then(|(_, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        let column = column.split(|c: char| !c.is_ascii_digit()).next()?;
        Some((
            sql.lines().nth(line.parse::<usize>().ok()?.checked_sub(1)?)?,
            column.parse::<usize>().ok()?.checked_sub(1)?,
        ))
    });
    let at_end = sql.trim_end().lines().last().filter(|_| message.ends_with("found: EOF"));
    let place = stated.or(at_end.map(|line| (line, line.chars().count())));
    // A line with a secret in it is not repeated.
    let Some((line, column)) = place.filter(|(line, _)| redact(line) == *line) else { return error };
    let first = column.saturating_sub(SHOWN_AROUND);
    let shown = line.chars().skip(first).take(2 * SHOWN_AROUND).map(|c| if c.is_control() { ' ' } else { c });
    let indent: usize = shown.clone().take(column - first).map(|c| c.width().unwrap_or(1)).sum();
    let error = Error::query(format!("{message}\n  {}\n  {}^", String::from_iter(shown), " ".repeat(indent)));
    match unquoted_path(line, column) {
        Some(path) => error.with_hint(format!("a path needs single quotes: FROM '{path}'")),
        None => error,
    }
}

/// The word at this `column` of `line`, if it stands for a table and looks like a path.
fn unquoted_path(line: &str, column: usize) -> Option<&str> {
    let (place, _) = line.char_indices().nth(column)?;
    let before = line[..place].trim_end_matches(|c: char| !c.is_whitespace());
    let keyword = before.split_whitespace().next_back()?.trim_start_matches('(');
    let word = line[before.len()..].split_whitespace().next()?.trim_end_matches([';', ',', ')']);
    let is_table = ["FROM", "JOIN"].iter().any(|known| keyword.eq_ignore_ascii_case(known));
    let is_like_path = word.contains(['/', '\\', '.', '*', '@', '-']) && !word.contains(['\'', '"', '(']);
    (is_table && is_like_path).then_some(word)
}

/// Has `visitor` see every part of `statement` that can hold an expression.
pub(crate) fn visit(statement: &mut Parsed, visitor: &mut impl VisitorMut<Break = Error>) -> Result<()> {
    match statement {
        Parsed::Statement(statement) => stop_to_error(statement.visit(visitor)),
        Parsed::Explain(explain) => visit(&mut explain.statement, visitor),
        Parsed::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => stop_to_error(query.visit(visitor)),
            CopyToSource::Relation(_) => Ok(()),
        },
        Parsed::CreateExternalTable(table) => {
            stop_to_error(table.columns.visit(visitor))?;
            stop_to_error(table.order_exprs.visit(visitor))
        }
        Parsed::Reset(_) => Ok(()),
    }
}

pub(super) fn stop_to_error(end: std::ops::ControlFlow<Error>) -> Result<()> {
    end.break_value().map_or(Ok(()), Err)
}

/// The reverse, for a visitor's methods.
pub(super) fn stop_at_error(outcome: Result<()>) -> std::ops::ControlFlow<Error> {
    outcome.map_or_else(std::ops::ControlFlow::Break, std::ops::ControlFlow::Continue)
}

fn parser(sql: &str, parameters: &[(String, ScalarValue)]) -> Result<DFParser<'static>> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| DataFusionError::from(ParserError::from(error)))?;
    if tokens.iter().any(swallows_a_line) {
        return parser(&sql.replace("\r\n", "\n").replace('\r', "\n"), parameters);
    }
    tokens = join_digits(tokens)?;
    if !parameters.is_empty() {
        tokens = parameters::fill_in(tokens, parameters)?;
    }
    size::check_tokens(&tokens)?;
    allow_values_as_a_column(&mut tokens);
    let tokens = forms::standardize(tokens)?;
    Ok(DFParserBuilder::new(tokens).build()?)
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
