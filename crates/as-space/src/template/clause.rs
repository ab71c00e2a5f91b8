//! Conditions on a field, and the portable grammar that spells them.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::str::FromStr;

use as_wire::payload::Value;
use as_wire::{compare_text, double_text};
use serde::Serialize;

use super::Decimal;
use crate::Error;

/// A condition on a top-level field, in the grammar that every implementation shares: `FIELD OP LITERAL`.
///
/// `OP` is `=`, `!=`, `<`, `<=`, `>`, `>=` or ` in ` (with a comma-separated list). There is no quoting. Two sides
/// that read as decimal numbers compare exactly as numbers, and any others as text. Null satisfies only `!=`.
#[derive(Debug, Clone, PartialEq)]
pub struct Clause {
    pub(crate) field: String,
    pub(crate) test: Test,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Test {
    Eq(Operand),
    Ne(Operand),
    Gt(Operand),
    Gte(Operand),
    Lt(Operand),
    Lte(Operand),
    In(Vec<Operand>),
    Contains(Operand),
    Null,
    NotNull,
}

/// What a field is compared with.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Operand {
    /// `None` for what has no text form, such as a list. Nothing equals it.
    pub(crate) text: Option<String>,
    pub(crate) number: Option<Decimal>,
}

impl Clause {
    /// The field that it tests.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// Whether an entry's payload satisfies it.
    pub fn matches(&self, entry: &Value) -> bool {
        let value = entry.field(&self.field).unwrap_or(&Value::Null);
        let is = |operand: &Operand, wanted: fn(Ordering) -> bool| operand.compare(value).is_some_and(wanted);
        match &self.test {
            Test::Eq(operand) => is(operand, Ordering::is_eq),
            Test::Ne(operand) => !is(operand, Ordering::is_eq),
            Test::Gt(operand) => is(operand, Ordering::is_gt),
            Test::Gte(operand) => is(operand, Ordering::is_ge),
            Test::Lt(operand) => is(operand, Ordering::is_lt),
            Test::Lte(operand) => is(operand, Ordering::is_le),
            Test::In(operands) => operands.iter().any(|operand| is(operand, Ordering::is_eq)),
            Test::Contains(operand) => match value {
                Value::Text(text) => operand.text.as_ref().is_some_and(|part| text.contains(part)),
                Value::Array(items) => items.iter().any(|item| operand.compare(item).is_some_and(Ordering::is_eq)),
                _ => false,
            },
            Test::Null => *value == Value::Null,
            Test::NotNull => *value != Value::Null,
        }
    }
}

impl FromStr for Clause {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        // Of operators that start at the same place the first listed wins, so the longer ones lead.
        let found = ["!=", "<=", ">=", " in ", "=", "<", ">"].into_iter().filter_map(|op| Some((text.find(op)?, op)));
        let Some((at, operator)) = found.min_by_key(|(at, _)| *at).filter(|(at, _)| *at > 0) else {
            return Err(Error::Invalid(format!(
                "`{text}` is not a clause; write one like `size>=3` or `region in eu,us`"
            )));
        };
        let literal = &text[at + operator.len()..];
        let test = match operator {
            "=" => Test::Eq(Operand::literal(literal)),
            "!=" => Test::Ne(Operand::literal(literal)),
            ">" => Test::Gt(Operand::literal(literal)),
            ">=" => Test::Gte(Operand::literal(literal)),
            "<" => Test::Lt(Operand::literal(literal)),
            "<=" => Test::Lte(Operand::literal(literal)),
            _ => Test::In(literal.split(',').map(Operand::literal).collect()),
        };
        Ok(Self { field: text[..at].trim().into(), test })
    }
}

impl Operand {
    /// A Rust value keeps its type, so the text `"007"` is not the number 7.
    pub(crate) fn of(value: &impl Serialize) -> Self {
        let value = Value::of(value).unwrap_or(Value::Null);
        let text = value_text(&value).map(Cow::into_owned);
        let number = text.as_deref().filter(|_| !matches!(value, Value::Text(_))).and_then(Decimal::parse);
        Self { text, number }
    }

    fn literal(text: &str) -> Self {
        Self { text: Some(text.trim().into()), number: Decimal::parse(text) }
    }

    /// How `value` stands to this operand.
    fn compare(&self, value: &Value) -> Option<Ordering> {
        let text = value_text(value)?;
        match self.number.as_ref().and_then(|number| Some((Decimal::parse(&text)?, number))) {
            Some((value, number)) => Some(value.cmp(number)),
            None => Some(compare_text(&text, self.text.as_ref()?)),
        }
    }
}

/// A scalar's text form.
pub(crate) fn value_text(value: &Value) -> Option<Cow<'_, str>> {
    Some(match value {
        Value::Text(text) => text.into(),
        Value::Bool(value) => value.to_string().into(),
        Value::Negative(value) => value.to_string().into(),
        Value::Unsigned(value) => value.to_string().into(),
        Value::Float(value) => double_text(*value).into(),
        Value::Null | Value::Bytes(_) | Value::Array(_) | Value::Map(_) => return None,
    })
}
