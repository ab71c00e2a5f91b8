//! Looks over an engine's files for damage that fjall would answer by deleting data, carrying on without it, or
//! aborting the process. Reads only a few bytes of each.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_128;

use super::files;
use crate::Error;

/// Returns the journal that was written last.
pub(super) fn check(engine: &Path) -> Result<PathBuf, Error> {
    let damaged = |what: &str| Error::Damaged(format!("the engine's {what}"));
    let last_journal = journals(engine)?.pop().ok_or_else(|| damaged("journal is missing"))?;
    let keyspaces = keyspaces(engine)?;
    if !engine.join("version").try_exists()? || !engine.join("keyspaces/0").try_exists()? || keyspaces.len() < 2 {
        return Err(damaged("files are incomplete"));
    }
    for keyspace in keyspaces {
        if !has_sound_manifest(&keyspace)? {
            return Err(damaged("list of tables is missing or garbled"));
        }
        // A table that cannot be read this far is either unfinished and unused, or one that fjall reports itself.
        if tables(&keyspace)?.iter().any(|table| has_absurd_contents(table).unwrap_or(false)) {
            return Err(Error::Damaged("a table is garbled".into()));
        }
    }
    if !engine.join("lock").try_exists()? {
        fs::write(engine.join("lock"), [])?;
    }
    Ok(last_journal)
}

/// Oldest first.
pub(super) fn journals(engine: &Path) -> io::Result<Vec<PathBuf>> {
    let mut journals = files::list(engine)?;
    journals.retain(|path| path.extension().is_some_and(|it| it == "jnl"));
    journals.sort_by_key(|path| path.file_stem()?.to_str()?.parse::<u64>().ok());
    Ok(journals)
}

/// Ours, and fjall's own, which is named `0`.
pub(super) fn keyspaces(engine: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(files::list(&engine.join("keyspaces"))?.into_iter().filter(|path| path.is_dir()).collect())
}

pub(super) fn tables(keyspace: &Path) -> io::Result<Vec<PathBuf>> {
    files::list(&keyspace.join("tables"))
}

/// `current` holds the manifest's number and its checksum, which fjall never verifies.
fn has_sound_manifest(keyspace: &Path) -> io::Result<bool> {
    let current = files::read(&keyspace.join("current"))?;
    let Some(number) = files::number(&current) else { return Ok(false) };
    let manifest = files::read(&keyspace.join(format!("v{number}")))?;
    Ok(current[8..].starts_with(&xxh3_128(&manifest).to_le_bytes()))
}

/// A table ends with the place of its list of sections, whose length fjall allocates before it checks anything.
fn has_absurd_contents(table: &Path) -> io::Result<bool> {
    let (mut file, mut bytes) = (File::open(table)?, [0; 8]);
    file.seek(SeekFrom::End(-16))?;
    file.read_exact(&mut bytes)?;
    file.seek(SeekFrom::Start(u64::from_le_bytes(bytes)))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes.starts_with(b"TOC!") && !bytes.ends_with(&[0; 3]))
}
