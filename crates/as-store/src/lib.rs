//! Where a peer keeps things: an ordered key-value [`Store`] with atomic batches and explicit flushes.

#[cfg(feature = "disk")]
mod disk;
mod memory;

use std::pin::Pin;

use bytes::Bytes;
#[cfg(feature = "disk")]
pub use disk::DiskStore;
pub use memory::MemoryStore;

/// Keys with this prefix are few, small and rarely written, and survive the loss of the rest of the store.
pub const VITAL: &str = "vital/";

/// An ordered key-value store.
pub trait Store: Send + Sync + 'static {
    /// The value under `key`, flushed or not.
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Error>;

    /// The flushed pairs whose key starts with `prefix`, in key order. For loading at start.
    fn scan(&self, prefix: &[u8]) -> Scan<'_>;

    /// Applies a batch, all or nothing, without blocking. [`get`](Self::get) sees it at once.
    ///
    /// The future says when this batch and every earlier one are flushed; an empty batch is a barrier. Dropping
    /// the future cancels nothing.
    fn commit(&self, batch: Batch) -> Flush;

    /// Applies a batch that nothing waits for. It need not be flushed before the next commit is.
    fn stage(&self, batch: Batch) {
        drop(self.commit(batch));
    }

    /// Whether what is flushed survives a power cut.
    fn is_durable(&self) -> bool;

    /// Whether opening it found damage, so that any key but the [`VITAL`] ones may be missing or old.
    fn was_repaired(&self) -> bool {
        false
    }

    /// [`Error::Unwritable`] for as long as commits cannot be flushed, or [`Error::Damaged`] if damage has stopped
    /// them until the store is opened again. Cheap enough to ask before every write.
    fn fault(&self) -> Option<Error> {
        None
    }
}

/// The pairs that [`Store::scan`] finds.
pub type Scan<'a> = Box<dyn Iterator<Item = Result<(Bytes, Bytes), Error>> + 'a>;
/// Resolves when a commit is flushed.
pub type Flush = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;

/// Changes that are stored together. Of several to one key, the last holds.
#[derive(Debug, Default)]
pub struct Batch {
    /// Each key with its new value, or `None` to delete it.
    pub changes: Vec<(Bytes, Option<Bytes>)>,
}

impl Batch {
    /// Sets a key.
    pub fn put(&mut self, key: impl Into<Bytes>, value: impl Into<Bytes>) {
        self.changes.push((key.into(), Some(value.into())));
    }

    /// Deletes a key.
    pub fn delete(&mut self, key: impl Into<Bytes>) {
        self.changes.push((key.into(), None));
    }
}

/// Why a store cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another process has it open.
    #[error("the store is in use by another process")]
    Locked,
    /// It was written in a format that this version does not know. It is left untouched.
    #[error("the store has format {0:?}, which this version cannot read; use a newer version")]
    Format(String),
    /// The disk is full, or refuses writes for the reason given. What was committed is kept in memory, where reads
    /// see it, and is flushed once the disk allows.
    #[error("the disk is not taking writes ({0}); free some space, and the peer carries on by itself")]
    Unwritable(String),
    /// Stored bytes are missing or do not decode. Damage to a disk store's own files is repaired by the next open.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// The disk or the engine failed.
    #[error("the store failed: {0}")]
    Failed(String),
}
