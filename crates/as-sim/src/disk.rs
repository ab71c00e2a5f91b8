//! A disk whose flushes take time, and which keeps only what was flushed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use as_store::{Batch, Error, Flush, MemoryStore, Scan, Store};
use as_wire::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const FLUSH_TIME: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct Disk(MemoryStore);

impl Disk {
    pub(crate) fn mount(self: Arc<Self>) -> Arc<dyn Store> {
        Arc::new(Mount { disk: self, unflushed: Mutex::default() })
    }
}

/// One run's use of a disk. What is unflushed when it is dropped is lost.
struct Mount {
    disk: Arc<Disk>,
    unflushed: Mutex<VecDeque<(Instant, Batch)>>,
}

impl Mount {
    fn catch_up(&self) {
        let mut unflushed = self.unflushed.lock();
        while let Some((_, batch)) = unflushed.pop_front_if(|(flushed, _)| *flushed <= Instant::now()) {
            drop(self.disk.0.commit(batch));
        }
    }
}

impl Store for Mount {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Error> {
        self.catch_up();
        let unflushed = self.unflushed.lock();
        let latest = unflushed.iter().flat_map(|(_, batch)| &batch.changes).rfind(|(changed, _)| changed == key);
        latest.map_or_else(|| self.disk.0.get(key), |(_, value)| Ok(value.clone()))
    }

    fn scan(&self, prefix: &[u8]) -> Scan<'_> {
        self.catch_up();
        self.disk.0.scan(prefix)
    }

    fn commit(&self, batch: Batch) -> Flush {
        self.catch_up();
        let flushed = Instant::now() + FLUSH_TIME;
        self.unflushed.lock().push_back((flushed, batch));
        Box::pin(async move {
            sleep_until(flushed).await;
            Ok(())
        })
    }

    fn is_durable(&self) -> bool {
        true
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.catch_up();
    }
}
