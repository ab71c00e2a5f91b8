//! Holding only a part of a space.
//!
//! An entry outside the shard is kept without its payload, so that digests and range sync do not offer it again.

use as_wire::PeerId;

use super::{Phase, Replica};
use crate::dispatch::TagTest;
use crate::item::Record;
use crate::tags::is_own_type;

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
            let needed = record.task().is_some_and(|task| self.phase(task) != Phase::Outside)
                || is_own_type(record.schema.as_str());
            !needed && record.issuer.peer() != *me && !tags.iter().all(|test| test.holds(record))
        })
    }
}

impl Record {
    /// It shares no memory with the pack that it came in.
    pub(super) fn without_payload(&self) -> Self {
        Self { payload: None, payload_ref: None, ..self.clone() }
    }
}
