//! A disk whose flushes take time, and which keeps only what was flushed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use as_store::{Batch, Error, Flush, MemoryStore, Scan, Store};
use as_wire::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

const FLUSH_TIME: Duration = Duration::from_millis(2);

/// What a disk had flushed at one moment.
#[derive(Debug, Clone, Default)]
pub struct Image(Vec<(Bytes, Option<Bytes>)>);

#[derive(Default)]
pub(crate) struct Disk {
    flushed: MemoryStore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with when its flush ends.
    unflushed: VecDeque<(Instant, Batch)>,
    /// What waits for the next commit.
    staged: Batch,
    full: bool,
}

impl Disk {
    pub(crate) fn from_image(image: &Image) -> Self {
        let disk = Self::default();
        drop(disk.flushed.commit(Batch { changes: image.0.clone() }));
        disk
    }

    pub(crate) fn image(&self) -> Image {
        let _state = self.state();
        Image(self.flushed.scan(b"").flatten().map(|(key, value)| (key, Some(value))).collect())
    }

    pub(crate) fn fill(&self, full: bool) {
        self.state().full = full;
    }

    pub(crate) fn mount(self: Arc<Self>) -> Arc<dyn Store> {
        Arc::new(Mount(self))
    }

    /// The state, after the flushes that have ended by now.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        while !state.full
            && let Some((_, batch)) = state.unflushed.pop_front_if(|(ends, _)| *ends <= Instant::now())
        {
            drop(self.flushed.commit(batch));
        }
        state
    }

    fn fault(&self) -> Option<Error> {
        self.state().full.then(|| Error::Unwritable("no space left on device".into()))
    }
}

/// One run's use of a disk. What is unflushed when it is dropped is lost.
struct Mount(Arc<Disk>);

impl Store for Mount {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Error> {
        let state = self.0.state();
        let latest = state
            .unflushed
            .iter()
            .flat_map(|(_, batch)| &batch.changes)
            .chain(&state.staged.changes)
            .rfind(|(changed, _)| changed == key);
        latest.map_or_else(|| self.0.flushed.get(key), |(_, value)| Ok(value.clone()))
    }

    fn scan(&self, prefix: &[u8]) -> Scan<'_> {
        let _state = self.0.state();
        self.0.flushed.scan(prefix)
    }

    fn commit(&self, batch: Batch) -> Flush {
        let (disk, ends) = (self.0.clone(), Instant::now() + FLUSH_TIME);
        self.stage(batch);
        let staged = std::mem::take(&mut disk.state().staged);
        disk.state().unflushed.push_back((ends, staged));
        Box::pin(async move {
            sleep_until(ends).await;
            disk.fault().map_or(Ok(()), Err)
        })
    }

    fn stage(&self, batch: Batch) {
        self.0.state().staged.changes.extend(batch.changes);
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn fault(&self) -> Option<Error> {
        self.0.fault()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let mut state = self.0.state();
        (state.unflushed, state.staged) = Default::default();
    }
}
