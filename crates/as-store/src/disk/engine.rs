//! fjall, with its flushes numbered so that a loss shows: it cuts its journal at the first bad entry, and says nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fjall::compaction::Leveled;
use fjall::config::{BlockSizePolicy, CompressionPolicy};
use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use lsm_tree::{AbstractTree, AnyTree, Guard, SeqNo};

use super::files::{self, ENGINE};
use super::{Changes, error, inspect, journal};
use crate::{Error, Scan};

/// Every flush puts its number under this key, which scans leave out. It sorts last, beside the newest entries: a
/// table that spanned the old ones too would have them all rewritten at each merge.
pub(super) const FLUSHES_KEY: &[u8] = b"\xffflushes";
const KEYSPACE: &str = "peer";
const CACHE_BYTES: u64 = 16 << 20;
const MEMTABLE_BYTES: u64 = 16 << 20;

pub(super) struct Engine {
    /// The number of the last flush.
    pub(super) flushes: u64,
    dir: PathBuf,
    keyspace: Keyspace,
    db: Database,
}

/// Reads an engine's data, and goes on doing so after that engine has closed.
pub(super) struct Reader(AnyTree);

impl Engine {
    /// Makes an engine in the store `dir`, which must have none.
    pub(super) fn create(dir: &Path) -> Result<Self, Error> {
        let db = database(&dir.join(ENGINE))?;
        Ok(Self { flushes: 0, dir: dir.into(), keyspace: db.keyspace(KEYSPACE, keyspace_options)?, db })
    }

    /// Opens the engine of the store `dir`. It is damaged unless it holds at least `expected` flushes.
    pub(super) fn open(dir: &Path, expected: u64) -> Result<Self, Error> {
        let path = dir.join(ENGINE);
        let last_journal = inspect::check(&path)?;
        let db = error::catch_panic(|| match database(&path) {
            Err(fjall::Error::JournalRecovery(_)) if journal::cut_torn_tail(&last_journal, expected)? => {
                Ok(database(&path)?)
            }
            opened => Ok(opened?),
        })?;
        if !db.keyspace_exists(KEYSPACE) {
            return Err(Error::Damaged("the engine's keyspace is missing".into()));
        }
        let keyspace = db.keyspace(KEYSPACE, keyspace_options)?;
        let flushes = keyspace.get(FLUSHES_KEY)?.and_then(|number| files::number(&number)).unwrap_or(0);
        if flushes < expected {
            return Err(Error::Damaged(format!("the engine holds only {flushes} of {expected} flushes")));
        }
        Ok(Self { flushes, dir: dir.into(), keyspace, db })
    }

    pub(super) fn reader(&self) -> Reader {
        Reader(self.keyspace.tree.clone())
    }

    /// Writes and syncs. After an error the engine is of no further use.
    pub(super) fn write(&mut self, changes: &Changes) -> Result<(), Error> {
        let mut batch = self.db.batch().durability(Some(PersistMode::SyncData));
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(&self.keyspace, key.clone(), value.clone()),
                None => batch.remove(&self.keyspace, key.clone()),
            }
        }
        self.flushes = self.flushes.saturating_add(1);
        batch.insert(&self.keyspace, FLUSHES_KEY, self.flushes.to_le_bytes());
        match self.wait_for_worker().and_then(|()| batch.commit()) {
            Err(fjall::Error::Poisoned) => error::catch_panic(|| self.repeat_worker_failure()),
            Err(fjall::Error::Io(error)) => Err(Error::Unwritable(error.to_string())),
            written => Ok(written?),
        }
    }

    /// At 4 sealed memtables or 30 runs fjall would wait for its worker itself, and for ever if that has failed. The
    /// worker also seals the memtable, which would grow without bound during a long merge.
    fn wait_for_worker(&self) -> fjall::Result<()> {
        if self.keyspace.tree.active_memtable().size() > MEMTABLE_BYTES * 3 / 2 {
            self.keyspace.rotate_memtable()?;
        }
        while self.keyspace.sealed_memtable_count() >= 2 || self.keyspace.tree.l0_run_count() >= 28 {
            self.db.persist(PersistMode::Buffer)?;
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// fjall does not say why its worker failed. Doing the same work here tells a full disk from a damaged table.
    fn repeat_worker_failure(&self) -> Result<(), Error> {
        files::probe(&self.dir, 0)?;
        let tree = &self.keyspace.tree;
        tree.flush(&tree.get_flush_lock(), 0)?;
        tree.compact(self.keyspace.config.compaction_strategy.clone(), 0)?;
        Err(Error::Unwritable("a background write failed".into()))
    }
}

impl Reader {
    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Error> {
        Ok(self.0.get(key, SeqNo::MAX)?.map(Bytes::from))
    }

    /// Ends at the first error, after which the engine would yield outdated values.
    pub(super) fn scan(&self, prefix: &[u8]) -> Scan<'static> {
        let pairs = self.0.prefix(prefix, SeqNo::MAX, None).map(|pair| {
            let (key, value) = pair.into_inner()?;
            Ok((Bytes::from(key), Bytes::from(value)))
        });
        let pairs = pairs.filter(|pair| !matches!(pair, Ok((key, _)) if key == FLUSHES_KEY));
        Box::new(pairs.scan(false, |failed, pair| (!std::mem::replace(failed, pair.is_err())).then_some(pair)))
    }

    /// Replaced tables are deleted by name when released, which must happen before another engine can reuse the name.
    pub(super) fn release_old_tables(&self) -> Result<(), Error> {
        Ok(self.0.get_version_history_lock().maintenance(&self.0.tree_config().path, SeqNo::MAX)?)
    }
}

/// With no cache of descriptors each table keeps its file open, so a [`Reader`] survives the next engine's merges.
fn database(path: &Path) -> fjall::Result<Database> {
    Database::builder(path)
        .cache_size(CACHE_BYTES)
        .max_cached_files(None)
        .journal_compression(CompressionType::None)
        .worker_threads(1)
        .open()
}

/// Entries come packed, so compressing them costs much and saves little. Recent ones are those that get deleted, so
/// new files are left to gather before they are merged.
fn keyspace_options() -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default()
        .max_memtable_size(MEMTABLE_BYTES)
        .data_block_size_policy(BlockSizePolicy::all(16 << 10))
        .data_block_compression_policy(CompressionPolicy::all(CompressionType::None))
        .compaction_strategy(Arc::new(Leveled::default().with_l0_threshold(12)))
}
