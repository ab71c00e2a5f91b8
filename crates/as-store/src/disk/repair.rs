//! Opens a store's files, and sets right what is damaged. A crash at any step leaves work that the next open redoes.

use std::fs;
use std::path::Path;

use super::engine::Engine;
use super::files::{self, ENGINE, FLUSHED, MARKER, REBUILDING, VITAL_COPY};
use super::vital::Vital;
use super::{format, salvage};
use crate::{Error, VITAL};

/// Returns a sound engine, a saved copy of its vital keys, and a note of any repairs.
pub(super) fn open(dir: &Path) -> Result<(Engine, Vital, Option<String>), Error> {
    let mut notes = Vec::from_iter(format::check(dir)?);
    let copy = Vital::load(dir)?;
    let flushed = files::unseal(&files::read(&dir.join(FLUSHED))?).and_then(files::number);
    let expected = flushed.max(copy.as_ref().map(|copy| copy.flushes)).unwrap_or(0);

    let (engine, vital) = match open_sound(dir, expected)? {
        Some(opened) => opened,
        None => {
            let (engine, note) = rebuild(dir, copy.as_ref(), expected)?;
            notes.extend(note);
            with_vital(engine)?
        }
    };
    // An engine with no flushes has not needed a copy yet.
    if copy.is_none() && vital.flushes > 0 {
        let aside = files::set_aside(dir, VITAL_COPY, VITAL_COPY)?;
        notes.push(format!("the copy of the vital keys was missing or garbled and was rewritten{aside}"));
    }
    // The engine is written first, so a crash can leave the copy behind it.
    if copy.is_none_or(|copy| copy.pairs != vital.pairs) {
        vital.save(dir)?;
    }
    Ok((engine, vital, (!notes.is_empty()).then(|| notes.join("; "))))
}

/// If `error` is damage, asks the next open for a repair. Should that fail, the damage will be met again.
pub(super) fn request(dir: &Path, error: &Error) {
    let marker = dir.join(ENGINE).join(MARKER);
    if let Error::Damaged(reason) = error
        && !marker.exists()
    {
        _ = fs::write(marker, reason);
    }
}

/// `None` if the engine has to be rebuilt, in which case its files are in `REBUILDING`.
fn open_sound(dir: &Path, expected: u64) -> Result<Option<(Engine, Vital)>, Error> {
    if dir.join(REBUILDING).try_exists()? {
        return Ok(None);
    }
    let marker = dir.join(ENGINE).join(MARKER);
    if !marker.try_exists()? {
        match Engine::open(dir, expected).and_then(with_vital) {
            Err(Error::Damaged(reason)) => {
                fs::create_dir_all(dir.join(ENGINE))?;
                fs::write(marker, reason)?;
            }
            opened => return opened.map(Some),
        }
    }
    fs::rename(dir.join(ENGINE), dir.join(REBUILDING))?;
    files::sync(dir)?;
    Ok(None)
}

fn with_vital(engine: Engine) -> Result<(Engine, Vital), Error> {
    let pairs = engine.reader().scan(VITAL.as_bytes()).collect::<Result<_, _>>()?;
    let vital = Vital { flushes: engine.flushes, pairs };
    Ok((engine, vital))
}

/// Builds an engine from what `REBUILDING` holds. Its flushes are numbered on from `flushes`.
fn rebuild(dir: &Path, copy: Option<&Vital>, flushes: u64) -> Result<(Engine, Option<String>), Error> {
    let former = dir.join(REBUILDING);
    if dir.join(ENGINE).try_exists()? {
        fs::remove_dir_all(dir.join(ENGINE))?;
    }
    let mut engine = Engine::create(dir)?;
    if flushes == 0 && files::list(&former)?.is_empty() {
        fs::remove_dir(former)?;
        files::sync(dir)?;
        return Ok((engine, None));
    }
    engine.flushes = flushes;
    let pairs = salvage::copy(&former, copy, &mut engine)?;
    let reason = files::read(&former.join(MARKER))?;
    let reason = if reason.is_empty() { "the engine was damaged".into() } else { String::from_utf8_lossy(&reason) };
    let aside = files::set_aside(dir, REBUILDING, ENGINE)?;
    Ok((engine, Some(format!("{reason}, so the engine was rebuilt from the {pairs} pairs still readable{aside}"))))
}
