//! What waits for a flush: acknowledgements to local writers, receipts to members, outcomes to callers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use as_node::{Group, Receipt};
use as_store::{Batch, Flush, Store};

use crate::spaces::Reply;
use crate::{Error, Outcome};

pub(super) struct Acks {
    group: Group,
    store: Arc<dyn Store>,
    last_token: u64,
    /// Publications whose writers wait, by token.
    writes: BTreeMap<u64, Write>,
    /// What waits for this turn's commit.
    due: Vec<Due>,
    flushes: VecDeque<(Flush, Vec<Due>)>,
}

struct Write {
    writers: Vec<Reply<u8>>,
    flushed: bool,
    /// Whether another member has a copy, once that is known.
    copied: Option<bool>,
}

pub(super) enum Due {
    Write(u64),
    Receipt(Receipt, bool),
    Outcome(Reply<Option<Outcome>>, Result<Outcome, Error>),
}

impl Acks {
    pub(super) fn new(group: Group, store: Arc<dyn Store>) -> Self {
        Self { group, store, last_token: 0, writes: BTreeMap::new(), due: Vec::new(), flushes: VecDeque::new() }
    }

    /// A token for a publication. Its writers are answered once it is flushed here and reported on from elsewhere.
    pub(super) fn open(&mut self, writers: Vec<Reply<u8>>) -> u64 {
        self.last_token += 1;
        if !writers.is_empty() {
            self.writes.insert(self.last_token, Write { writers, flushed: false, copied: None });
            self.due.push(Due::Write(self.last_token));
        }
        self.last_token
    }

    pub(super) fn after_flush(&mut self, due: Due) {
        self.due.push(due);
    }

    /// Ends a turn.
    pub(super) fn commit(&mut self, batch: Batch) {
        if !batch.changes.is_empty() || !self.due.is_empty() {
            self.flushes.push_back((self.store.commit(batch), std::mem::take(&mut self.due)));
        }
    }

    pub(super) fn handle_stored(&mut self, token: u64, stored: bool) {
        self.update(token, |write| write.copied = Some(stored));
    }

    /// Waits for the oldest flush, and answers what waited for it. Cancel safe.
    pub(super) async fn next_flush(&mut self) -> Result<(), Error> {
        let Some((flush, _)) = self.flushes.front_mut() else { return std::future::pending().await };
        flush.await?;
        for due in self.flushes.pop_front().into_iter().flat_map(|(_, due)| due) {
            match due {
                Due::Write(token) => self.update(token, |write| write.flushed = true),
                Due::Receipt(receipt, whole) => self.group.confirm_stored(&receipt, whole && self.store.is_durable()),
                Due::Outcome(reply, outcome) => _ = reply.send(outcome.map(Some)),
            }
        }
        Ok(())
    }

    /// Answers everything, without waiting for other members.
    pub(super) async fn finish(&mut self) -> Result<(), Error> {
        while !self.flushes.is_empty() {
            self.next_flush().await?;
        }
        self.writes.keys().copied().collect::<Vec<_>>().into_iter().for_each(|token| self.handle_stored(token, false));
        Ok(())
    }

    fn update(&mut self, token: u64, change: impl FnOnce(&mut Write)) {
        let Some(write) = self.writes.get_mut(&token) else { return };
        change(write);
        if let (true, Some(copied)) = (write.flushed, write.copied) {
            let copies = u8::from(self.store.is_durable()) + u8::from(copied);
            self.writes
                .remove(&token)
                .into_iter()
                .flat_map(|it| it.writers)
                .for_each(|writer| _ = writer.send(Ok(copies)));
        }
    }
}
