//! Commits that are not yet flushed, and the loop that flushes them.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex, RwLock};
use tokio::sync::oneshot;

use super::Changes;
use super::engine::Reader;
use super::writer::Writer;
use crate::{Batch, Error, Flush, Scan};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The engine holds its journal for the length of a flush, so commits wait here, where reads can see them.
pub(super) struct Queue {
    state: Mutex<Unflushed>,
    wake: Condvar,
    flushed: RwLock<Reader>,
}

#[derive(Default)]
struct Unflushed {
    waiting: Changes,
    /// Empty while there is a fault.
    waiters: Vec<oneshot::Sender<Result<(), Error>>>,
    flushing: Arc<Changes>,
    fault: Option<Error>,
    closed: bool,
}

impl Queue {
    pub(super) fn new(flushed: Reader) -> Self {
        Self { state: Mutex::default(), wake: Condvar::new(), flushed: RwLock::new(flushed) }
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Error> {
        let unflushed = {
            let state = self.state.lock();
            state.waiting.get(key).or_else(|| state.flushing.get(key)).cloned()
        };
        unflushed.map_or_else(|| self.flushed.read().get(key), Ok)
    }

    pub(super) fn scan(&self, prefix: &[u8]) -> Scan<'static> {
        self.flushed.read().scan(prefix)
    }

    pub(super) fn commit(&self, batch: Batch) -> Flush {
        let (done, flushed) = oneshot::channel();
        let mut state = self.state.lock();
        state.waiting.extend(batch.changes);
        if let Some(fault) = &state.fault {
            return Box::pin(std::future::ready(Err(fault.clone())));
        }
        state.waiters.push(done);
        drop(state);
        self.wake.notify_one();
        Box::pin(async { flushed.await.unwrap_or_else(|_| Err(Error::Failed("its writer has stopped".into()))) })
    }

    pub(super) fn stage(&self, batch: Batch) {
        self.state.lock().waiting.extend(batch.changes);
    }

    pub(super) fn fault(&self) -> Option<Error> {
        self.state.lock().fault.clone()
    }

    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.wake.notify_one();
    }

    /// Changes that fail to flush go back in the queue, so no later commit is reported flushed without them.
    pub(super) fn flush_until_closed(&self, mut writer: Writer) {
        loop {
            let mut state = self.state.lock();
            match state.fault {
                None => self.wake.wait_while(&mut state, |state| state.waiters.is_empty() && !state.closed),
                Some(Error::Damaged(_)) => return,
                Some(_) => _ = self.wake.wait_while_for(&mut state, |state| !state.closed, RETRY_INTERVAL),
            }
            let (closed, mut waiters) = (state.closed, take(&mut state.waiters));
            let changes = Arc::new(take(&mut state.waiting));
            state.flushing = changes.clone();
            drop(state);

            let result = writer.write(&changes, &self.flushed);

            let mut state = self.state.lock();
            state.flushing = Arc::default();
            state.fault = result.clone().err();
            if result.is_err() {
                let later = std::mem::replace(&mut state.waiting, Arc::unwrap_or_clone(changes));
                state.waiting.extend(later);
                waiters.append(&mut state.waiters);
            }
            drop(state);
            waiters.into_iter().for_each(|waiter| _ = waiter.send(result.clone()));
            if closed {
                return;
            }
        }
    }
}
