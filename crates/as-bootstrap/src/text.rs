//! Reading what people and other programs have written.

use std::path::Path;
use std::str::FromStr;

use crate::Error;

/// A file's text, less the byte order mark that some editors put first.
pub(crate) fn read_file(path: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(path).map_err(Error::file(path))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// A peer's or a group's id, if the text is a whole one.
pub(crate) fn parse_id<I: FromStr>(text: &str) -> Option<I> {
    as_wire::parse_multibase(text).and_then(|_| text.parse().ok())
}
