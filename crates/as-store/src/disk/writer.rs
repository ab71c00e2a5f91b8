//! Makes changes durable, and brings the engine back after a failed write.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use parking_lot::RwLock;

use super::engine::{Engine, Reader};
use super::files::{self, FLUSHED};
use super::vital::Vital;
use super::{Changes, error, repair};
use crate::Error;

pub(super) struct Writer {
    dir: PathBuf,
    /// `None` after a failure, for fjall then refuses all writes until it is reopened.
    engine: Option<Engine>,
    vital: Vital,
    /// The number of the last flush that succeeded.
    flushes: u64,
    flushed_file: File,
}

impl Writer {
    pub(super) fn new(dir: &Path, engine: Engine, vital: Vital) -> Result<Self, Error> {
        let flushed_file = File::options().write(true).create(true).truncate(false).open(dir.join(FLUSHED))?;
        Ok(Self { dir: dir.into(), flushes: engine.flushes, engine: Some(engine), vital, flushed_file })
    }

    /// Fails with `Unwritable`, after which the same changes must be offered again, or with `Damaged`, which is
    /// final. Replaces `reader` if it reopens the engine.
    pub(super) fn write(&mut self, changes: &Changes, reader: &RwLock<Reader>) -> Result<(), Error> {
        if changes.is_empty() {
            return Ok(());
        }
        self.try_write(changes, reader).map_err(error::unwritable).inspect_err(|it| repair::request(&self.dir, it))
    }

    fn try_write(&mut self, changes: &Changes, reader: &RwLock<Reader>) -> Result<(), Error> {
        let mut engine = match self.engine.take() {
            Some(engine) => engine,
            None => self.reopen(changes, reader)?,
        };
        engine.write(changes)?;
        self.flushes = engine.flushes;
        self.vital.update(&self.dir, changes, self.flushes)?;
        self.engine = Some(engine);

        // Never synced, and allowed to fail: the number only has to be no higher than the truth.
        let sealed = files::seal(self.flushes.to_le_bytes().into());
        _ = self.flushed_file.rewind().and_then(|()| self.flushed_file.write_all(&sealed));
        Ok(())
    }

    fn reopen(&self, changes: &Changes, reader: &RwLock<Reader>) -> Result<Engine, Error> {
        let bytes = changes.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, |it| it.len())).sum();
        files::probe(&self.dir, bytes)?;
        reader.read().release_old_tables()?;
        let engine = Engine::open(&self.dir, self.flushes)?;
        *reader.write() = engine.reader();
        Ok(engine)
    }
}
