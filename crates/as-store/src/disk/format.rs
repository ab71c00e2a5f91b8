//! The format is a file beside the engine's, so that a newer store is refused before anything touches it.

use std::fs;
use std::path::Path;

use super::files::{self, ENGINE, FORMAT, REBUILDING, VITAL_COPY};
use crate::Error;

const FAMILY: &str = "agentspaces-store ";
/// Names the engine, and the layout of every key and value that the layers above store.
const VERSION: &str = "1";

/// Refuses another format, starts a store where there is none, and returns a note if the file had to be rewritten.
pub(super) fn check(dir: &Path) -> Result<Option<String>, Error> {
    let bytes = files::read(&dir.join(FORMAT))?;
    let text = str::from_utf8(&bytes).unwrap_or_default().trim();
    match text.strip_prefix(FAMILY) {
        Some(VERSION) => return Ok(None),
        Some(other) if other.starts_with(|it: char| it.is_ascii_digit()) && !other.contains('\0') => {
            return Err(Error::Format(text.into()));
        }
        _ => {}
    }
    let is_new = !dir.join(ENGINE).try_exists()? && !dir.join(VITAL_COPY).try_exists()?;
    if is_new {
        fs::create_dir_all(dir.join(REBUILDING))?;
        std::path::absolute(dir)?.ancestors().take(2).try_for_each(files::sync)?;
    }
    let aside = files::set_aside(dir, FORMAT, FORMAT)?;
    files::replace(dir, FORMAT, format!("{FAMILY}{VERSION}\n").as_bytes())?;
    Ok((!is_new || !aside.is_empty()).then(|| format!("{FORMAT} was missing or garbled and was rewritten{aside}")))
}
