//! Templates as they travel to a dispatcher.

use super::{Clause, Decimal, Operand, Pattern, Test};
use crate::dispatch::{FieldTest, Literal, Operator, Portable, TagTest};

impl Pattern {
    /// All that can be tested without this peer's code, and the tags of its `shard`. Where payloads are `sealed`,
    /// what is asked of their fields stays here too.
    pub(crate) fn portable(&self, shard: &[TagTest], sealed: bool) -> Portable {
        Portable {
            schema: self.schema.clone().unwrap_or_default(),
            tags: [&self.tags[..], shard].concat(),
            fields: self.clauses.iter().filter(|_| !sealed).map(field_test).collect(),
            except: self.except.clone(),
        }
    }
}

impl From<Portable> for Pattern {
    fn from(Portable { schema, tags, fields, mut except }: Portable) -> Self {
        except.sort_unstable();
        let clauses = fields.into_iter().map(clause).collect();
        Self { schema: Some(schema), tags, clauses, except, shape: None, bid: None }
    }
}

fn field_test(Clause { field, test }: &Clause) -> FieldTest {
    let one = std::slice::from_ref;
    let (operator, operands) = match test {
        Test::Eq(operand) => (Operator::Eq, one(operand)),
        Test::Ne(operand) => (Operator::Ne, one(operand)),
        Test::Gt(operand) => (Operator::Gt, one(operand)),
        Test::Gte(operand) => (Operator::Gte, one(operand)),
        Test::Lt(operand) => (Operator::Lt, one(operand)),
        Test::Lte(operand) => (Operator::Lte, one(operand)),
        Test::Contains(operand) => (Operator::Contains, one(operand)),
        Test::In(operands) => (Operator::In, &operands[..]),
        Test::Null => (Operator::Null, &[][..]),
        Test::NotNull => (Operator::NotNull, &[][..]),
    };
    let literal = |operand: &Operand| Literal { text: operand.text.clone(), number: operand.number.is_some() };
    FieldTest { field: field.clone(), operator, operands: operands.iter().map(literal).collect() }
}

fn clause(FieldTest { field, operator, operands }: FieldTest) -> Clause {
    let operand = |Literal { text, number }| Operand {
        number: text.as_deref().filter(|_| number).and_then(Decimal::parse),
        text,
    };
    let mut operands: Vec<_> = operands.into_iter().map(operand).collect();
    let mut one = || operands.pop().unwrap_or(Operand { text: None, number: None });
    let test = match operator {
        Operator::Eq => Test::Eq(one()),
        Operator::Ne => Test::Ne(one()),
        Operator::Gt => Test::Gt(one()),
        Operator::Gte => Test::Gte(one()),
        Operator::Lt => Test::Lt(one()),
        Operator::Lte => Test::Lte(one()),
        Operator::Contains => Test::Contains(one()),
        Operator::In => Test::In(operands),
        Operator::Null => Test::Null,
        Operator::NotNull => Test::NotNull,
    };
    Clause { field, test }
}
