//! Puts values in the places of `$1`, `$name` and `?`. They go in as tokens, so no text of theirs is ever read as SQL.

use std::collections::BTreeSet;

use arrow::array::Array;
use arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};
use tfarrow_bridge::nested::Column;
use tfarrow_bridge::type_name;

use crate::{Error, Result};

/// The values of a text's parameters, which are asked for in the order of the text.
pub(super) struct Parameters<'a> {
    values: &'a [(String, ScalarValue)],
    /// How many `?` there have been.
    unnamed: usize,
    unused: BTreeSet<&'a String>,
}

impl<'a> Parameters<'a> {
    pub(super) fn new(values: &'a [(String, ScalarValue)]) -> Self {
        Self { values, unnamed: 0, unused: values.iter().map(|(name, _)| name).collect() }
    }

    /// `None` if `token` is no parameter.
    pub(super) fn literal_for(&mut self, token: &Token) -> Result<Option<Vec<Token>>> {
        let Token::Placeholder(mark) = token else { return Ok(None) };
        let name = if mark == "?" {
            self.unnamed += 1;
            self.unnamed.to_string()
        } else {
            mark.trim_start_matches(['$', '?']).to_owned()
        };
        let missing = || Error::usage(format!("the parameter ${name} has no value"));
        let (_, value) = self.values.iter().rfind(|(known, _)| *known == name).ok_or_else(missing)?;
        self.unused.remove(&name);
        literal(value).map(Some)
    }

    /// Refuses a value that no parameter has asked for.
    pub(super) fn finish(self) -> Result<()> {
        match self.unused.first() {
            Some(name) => Err(Error::usage(format!("there is a value for ${name}, and no such parameter"))),
            None => Ok(()),
        }
    }
}

pub(super) fn fill_in(
    tokens: Vec<TokenWithSpan>,
    values: &[(String, ScalarValue)],
) -> Result<Vec<TokenWithSpan>> {
    let mut parameters = Parameters::new(values);
    let mut filled = Vec::new();
    for TokenWithSpan { token, span } in tokens {
        match parameters.literal_for(&token)? {
            Some(literal) => {
                // A value takes up none of the text, which tells it from a literal that was written there.
                let span = Span::new(span.start, span.start);
                filled.extend(literal.into_iter().map(|token| TokenWithSpan { token, span }));
            }
            None => filled.push(TokenWithSpan { token, span }),
        }
    }
    parameters.finish().map(|()| filled)
}

pub(super) fn literal(value: &ScalarValue) -> Result<Vec<Token>> {
    if value.is_null() {
        return Ok(vec![Token::make_keyword("NULL")]);
    }
    let array = value.to_array()?;
    let data_type = value.data_type();
    let column = Column::new(&arrow::datatypes::Field::new("", data_type.clone(), true).into(), &array);
    if let Some(items) = column.items()? {
        let items = &items.column.values;
        let items = (0..items.len()).map(|nth| literal(&ScalarValue::try_from_array(items, nth)?));
        let items = items.collect::<Result<Vec<_>>>()?.join(&Token::Comma);
        return Ok([vec![Token::LBracket], items, vec![Token::RBracket]].concat());
    }
    let text = match value {
        ScalarValue::Float64(Some(number)) => format!("{number:?}"),
        _ => array_value_to_string(&array, 0)?,
    };
    let is_plain_number =
        (data_type.is_integer() || data_type.is_floating()) && text.ends_with(|c: char| c.is_ascii_digit());
    Ok(match (&*type_name(&data_type), text.strip_prefix('-')) {
        ("string", _) => vec![Token::SingleQuotedString(text)],
        ("binary", _) => vec![Token::HexStringLiteral(text)],
        ("bool", _) => vec![Token::make_keyword(&text)],
        (_, None) if is_plain_number => vec![Token::Number(text, false)],
        (_, Some(digits)) if is_plain_number => {
            vec![Token::LParen, Token::Minus, Token::Number(digits.to_owned(), false), Token::RParen]
        }
        (other, _) if data_type.is_nested() => {
            return Err(Error::usage(format!("a parameter cannot be a {other}")));
        }
        _ => {
            let [text, data_type] = [text, data_type.to_string()].map(Token::SingleQuotedString);
            vec![
                Token::make_word("arrow_cast", None),
                Token::LParen,
                text,
                Token::Comma,
                data_type,
                Token::RParen,
            ]
        }
    })
}
