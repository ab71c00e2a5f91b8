//! The store on disk: fjall, behind one thread that flushes whatever is waiting.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use bytes::Bytes;
use fjall::compaction::Leveled;
use fjall::config::{BlockSizePolicy, CompressionPolicy};
use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use crate::{Batch, Error, Flush, Scan, Store};

/// Names the engine, and the layout of every key and value that the layers above store.
const FORMAT: &str = "agentspaces-store 1";
const CACHE_BYTES: u64 = 16 << 20;
const MEMTABLE_BYTES: u64 = 16 << 20;

type Changes = BTreeMap<Bytes, Option<Bytes>>;

/// A store in a directory. Commits made during one flush share the next. Dropping it flushes what is left.
pub struct DiskStore {
    keyspace: Keyspace,
    queue: Arc<Queue>,
    flusher: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Queue {
    state: Mutex<Unflushed>,
    wake: Condvar,
}

/// The engine holds its journal for the length of a flush, so commits wait here, where reads can see them.
#[derive(Default)]
struct Unflushed {
    waiting: Changes,
    waiters: Vec<oneshot::Sender<Result<(), Error>>>,
    flushing: Arc<Changes>,
    closed: bool,
}

impl DiskStore {
    /// Opens the store in `dir`, making it if need be.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        check_format(dir)?;
        let db = Database::builder(dir.join("fjall")).cache_size(CACHE_BYTES).worker_threads(1).open()?;
        let keyspace = db.keyspace("peer", keyspace_options)?;
        let queue = Arc::<Queue>::default();
        let flusher = std::thread::Builder::new().name("as-store".into()).spawn({
            let (keyspace, queue) = (keyspace.clone(), queue.clone());
            move || flush_until_closed(&db, &keyspace, &queue)
        })?;
        Ok(Self { keyspace, queue, flusher: Some(flusher) })
    }
}

impl Store for DiskStore {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Error> {
        let unflushed = {
            let state = self.queue.state.lock();
            state.waiting.get(key).or_else(|| state.flushing.get(key)).cloned()
        };
        unflushed.map_or_else(|| Ok(self.keyspace.get(key)?.map(Bytes::from)), Ok)
    }

    fn scan(&self, prefix: &[u8]) -> Scan<'_> {
        Box::new(self.keyspace.prefix(prefix).map(|pair| {
            let (key, value) = pair.into_inner()?;
            Ok((key.into(), value.into()))
        }))
    }

    fn commit(&self, batch: Batch) -> Flush {
        let (done, flushed) = oneshot::channel();
        let mut state = self.queue.state.lock();
        state.waiting.extend(batch.changes);
        state.waiters.push(done);
        drop(state);
        self.queue.wake.notify_one();
        Box::pin(async { flushed.await.unwrap_or_else(|_| Err(Error::Failed("its writer has stopped".into()))) })
    }

    fn is_durable(&self) -> bool {
        true
    }
}

impl Drop for DiskStore {
    fn drop(&mut self) {
        self.queue.state.lock().closed = true;
        self.queue.wake.notify_one();
        self.flusher.take().map(JoinHandle::join);
    }
}

/// Bytes written are what the store costs. Signed records repeat their keys and ids, so whole blocks compress
/// well; and recent entries are the ones that change, so new files are left to gather before they are merged.
fn keyspace_options() -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default()
        .max_memtable_size(MEMTABLE_BYTES)
        .data_block_size_policy(BlockSizePolicy::all(16 << 10))
        .data_block_compression_policy(CompressionPolicy::all(CompressionType::Lz4))
        .compaction_strategy(Arc::new(Leveled::default().with_l0_threshold(12)))
}

/// After one failure every commit fails: what follows a lost batch must not be reported as flushed.
fn flush_until_closed(db: &Database, keyspace: &Keyspace, queue: &Queue) {
    let mut health = Ok(());
    loop {
        let mut state = queue.state.lock();
        queue.wake.wait_while(&mut state, |state| state.waiters.is_empty() && !state.closed);
        if state.waiters.is_empty() {
            return;
        }
        let waiters = std::mem::take(&mut state.waiters);
        let changes = Arc::new(std::mem::take(&mut state.waiting));
        state.flushing = changes.clone();
        drop(state);

        let mut batch = db.batch().durability(Some(PersistMode::SyncData));
        for (key, value) in changes.iter() {
            match value {
                Some(value) => batch.insert(keyspace, key.clone(), value.clone()),
                None => batch.remove(keyspace, key.clone()),
            }
        }
        health = health.and_then(|()| Ok(batch.commit()?));
        waiters.into_iter().for_each(|waiter| _ = waiter.send(health.clone()));
        queue.state.lock().flushing = Arc::default();
    }
}

/// The format is a file beside the engine's, so that a newer store is refused before the engine touches it.
fn check_format(dir: &Path) -> Result<(), Error> {
    let path = dir.join("FORMAT");
    if !path.try_exists()? {
        fs::create_dir_all(dir)?;
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        writeln!(file, "{FORMAT}")?;
        file.sync_all()?;
        fs::rename(draft, &path)?;
        for dir in std::path::absolute(dir)?.ancestors().take(2) {
            File::open(dir)?.sync_all()?;
        }
    }
    match fs::read_to_string(path)?.trim() {
        FORMAT => Ok(()),
        other => Err(Error::Format(other.into())),
    }
}

impl From<fjall::Error> for Error {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Locked => Self::Locked,
            fjall::Error::Io(error) => error.into(),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
