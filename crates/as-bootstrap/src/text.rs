//! Reading what people and other programs have written.

use std::str::FromStr;

/// A peer's or a group's id, if the text is a whole one.
pub(crate) fn parse_id<I: FromStr>(text: &str) -> Option<I> {
    as_wire::parse_multibase(text).and_then(|_| text.parse().ok())
}
