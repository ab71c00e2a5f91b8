//! Raft's entries and vote: in memory for reading, and on disk before they count.
//!
//! Every voter starts as if it had applied and purged an entry 0 that names the voters.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use as_store::Batch;
use as_wire::{Bytes, Wire};
use futures_util::future::BoxFuture;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::disk::{Disk, ENTRY, PURGED, VOTE};
use super::types::{Entry, Id, Types, Vote};
use crate::wire;

/// One message takes entries up to this size, and always the first.
const MESSAGE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Journal {
    disk: Disk,
    held: Arc<Mutex<Held>>,
    flushes: mpsc::UnboundedSender<(BoxFuture<'static, io::Result<()>>, IOFlushed<Types>)>,
}

struct Held {
    vote: Vote,
    purged: Id,
    entries: VecDeque<wire::Entry>,
}

impl Journal {
    pub(super) fn start(disk: Disk, vote: Vote, purged: Id, entries: Vec<wire::Entry>) -> Self {
        let (flushes, mut waiting) = mpsc::unbounded_channel::<(BoxFuture<'static, _>, IOFlushed<Types>)>();
        tokio::spawn(async move {
            while let Some((flush, flushed)) = waiting.recv().await {
                flushed.io_completed(flush.await);
            }
        });
        Self { disk, held: Arc::new(Mutex::new(Held { vote, purged, entries: entries.into() })), flushes }
    }

    /// Its vote and its last entry.
    pub(super) fn standing(&self) -> (Vote, Id) {
        let held = self.held.lock();
        (held.vote, held.entries.back().map_or(held.purged, |entry| entry.id.into()))
    }

    fn read(&self, range: impl RangeBounds<u64>, mut fits: impl FnMut(&wire::Entry) -> bool) -> Vec<Entry> {
        let held = self.held.lock();
        let index = |entry: &wire::Entry| entry.id.index.unsigned_abs();
        let before = |entry: &wire::Entry| !(range.start_bound(), std::ops::Bound::Unbounded).contains(&index(entry));
        let entries = held.entries.range(held.entries.partition_point(before)..);
        entries
            .take_while(|entry| range.contains(&index(entry)) && fits(entry))
            .cloned()
            .map(wire::Entry::into_raft)
            .collect()
    }

    fn key(&self, entry: &wire::Entry) -> Bytes {
        self.disk.key(ENTRY, &entry.id.index.to_be_bytes())
    }
}

impl RaftLogReader<Types> for Journal {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        Ok(self.read(range, |_| true))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut bytes = 0;
        Ok(self.read(start..end, |entry| {
            let first = bytes == 0;
            bytes += 32 + entry.batch.as_ref().map_or(0, Bytes::len);
            first || bytes <= MESSAGE_BYTES
        }))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(Some(self.held.lock().vote))
    }
}

impl RaftLogStorage<Types> for Journal {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (_, last) = self.standing();
        Ok(LogState { last_purged_log_id: Some(self.held.lock().purged), last_log_id: Some(last) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let mut batch = Batch::default();
        batch.put(self.disk.key(VOTE, &[]), wire::Vote::from(*vote).to_bytes());
        self.held.lock().vote = *vote;
        self.disk.commit(batch).await
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let mut batch = Batch::default();
        for entry in entries.into_iter().map(wire::Entry::of) {
            batch.put(self.key(&entry), entry.to_bytes());
            // It is kept for long, and must not keep the link's buffer that it came in.
            let own = entry.batch.as_deref().map(Bytes::copy_from_slice);
            self.held.lock().entries.push_back(wire::Entry { batch: own, ..entry });
        }
        _ = self.flushes.send((Box::pin(self.disk.commit(batch)), flushed));
        Ok(())
    }

    /// The store flushes in order, so this need not wait for the disk, and nor need a purge.
    async fn truncate_after(&mut self, last: Option<Id>) -> io::Result<()> {
        let (mut batch, kept) = (Batch::default(), last.map_or(0, |id| id.index.cast_signed()));
        while let Some(entry) = self.held.lock().entries.pop_back_if(|entry| entry.id.index > kept) {
            batch.delete(self.key(&entry));
        }
        drop(self.disk.commit(batch));
        Ok(())
    }

    async fn purge(&mut self, last: Id) -> io::Result<()> {
        let (mut batch, mut held) = (Batch::default(), self.held.lock());
        while let Some(entry) = held.entries.pop_front_if(|entry| entry.id.index <= last.index.cast_signed()) {
            batch.delete(self.key(&entry));
        }
        held.purged = last;
        batch.put(self.disk.key(PURGED, &[]), wire::Id::from(last).to_bytes());
        drop(self.disk.commit(batch));
        Ok(())
    }
}
