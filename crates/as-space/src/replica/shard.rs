//! Holding only a part of a space.
//!
//! An entry outside the shard is kept without its payload, so that digests and range sync do not offer it again.

use std::sync::Arc;

use as_wire::space::{Record, State};
use as_wire::{Kept, PeerId};

use super::{Phase, Replica};
use crate::check::Item;
use crate::dispatch::TagTest;
use crate::tags::{CAUSE_TAG, is_own_type};

#[derive(Debug)]
pub(super) struct Shard {
    me: PeerId,
    tags: Vec<TagTest>,
}

impl Replica {
    /// Holds only the entries that pass every test, their results, and what `me` writes.
    pub(crate) fn sharded(self, me: &PeerId, tags: &[TagTest]) -> Self {
        Self { shard: (!tags.is_empty()).then(|| Shard { me: me.clone(), tags: tags.to_vec() }), ..self }
    }

    pub(super) fn excludes(&self, record: &Record) -> bool {
        self.shard.as_ref().is_some_and(|Shard { me, tags }| {
            let cause = record.tags.get(CAUSE_TAG).and_then(|task| task.parse().ok());
            let needed =
                cause.is_some_and(|task| self.phase(task) != Phase::Outside) || is_own_type(record.schema.as_str());
            !needed && record.issuer.peer() != *me && !tags.iter().all(|test| test.holds(record))
        })
    }
}

impl Item {
    pub(super) fn without_payload(&self) -> Self {
        let strip = |state: &Arc<Kept<State>>| {
            let record = Record { payload: None, payload_ref: None, ..state.record.clone() };
            Arc::new(Kept::new(State { record, ..State::clone(state) }))
        };
        Self { state: self.state.as_ref().map(strip), ..self.clone() }
    }
}
