//! The signed parts of an entry, whichever way they were signed.
//!
//! A part with a `seal` has wire 3's own signature in it. One without was signed in a [pack](crate::pack).

mod row;
mod single;

use std::borrow::Cow;

use as_wire::space::Claim;
use as_wire::{AgentId, Bytes, EntryId, Millis, Stamp, Symbol, TextMap, double_text};
use smallvec::SmallVec;

pub(crate) use self::row::{RELEASE_BID, Row};
pub(crate) use self::single::Single;
use crate::tags::{CAUSE_TAG, CLAIM_TAG};

/// Something that is said of one entry.
#[derive(Debug, Clone)]
pub(crate) struct Item {
    pub(crate) id: EntryId,
    pub(crate) parts: Row,
}

/// An entry as its issuer wrote it.
#[derive(Debug, Clone)]
pub(crate) struct Record {
    pub(crate) id: EntryId,
    pub(crate) schema: Symbol,
    /// One of this and `payload_ref` is set, except outside a shard.
    pub(crate) payload: Option<Bytes>,
    pub(crate) payload_ref: Option<String>,
    pub(crate) issuer: AgentId,
    pub(crate) issued: Stamp,
    /// When its first lease ends.
    pub(crate) expires: Millis,
    /// In a pack, these leave out what `cause` says.
    pub(crate) tags: TextMap,
    pub(crate) cause: Option<Cause>,
    pub(crate) key_epoch: Option<i64>,
    /// The agent's own certified key signed it.
    pub(crate) attested: bool,
    pub(crate) seal: Bytes,
}

/// What makes an entry a result: its task, and the claim that it was made under.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Cause {
    pub(crate) task: EntryId,
    pub(crate) epoch: i64,
    pub(crate) bid: f64,
    pub(crate) stamp: Stamp,
}

/// The counters of an entry's dots, which are all its issuer's.
pub(crate) type Dots = SmallVec<[i64; 1]>;

/// What may change of an entry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Life {
    pub(crate) adds: Dots,
    pub(crate) removes: Dots,
    pub(crate) lease_stamp: Stamp,
    pub(crate) expires: Millis,
}

/// A [`Life`] as someone signed it. In a pack there is none until the entry is renewed or withdrawn.
#[derive(Debug, Clone)]
pub(crate) struct Status {
    pub(crate) life: Life,
    pub(crate) completed: bool,
    pub(crate) seal: Bytes,
}

/// A claim, and whether its holder has completed the entry under it.
#[derive(Debug, Clone)]
pub(crate) struct Take {
    pub(crate) claim: Claim,
    pub(crate) completed: bool,
    pub(crate) seal: Bytes,
}

impl Record {
    pub(crate) fn is_batched(&self) -> bool {
        self.seal.is_empty()
    }

    pub(crate) fn is_outside(&self) -> bool {
        self.payload.is_none() && self.payload_ref.is_none()
    }

    pub(crate) fn task(&self) -> Option<EntryId> {
        self.cause.as_ref().map(|cause| cause.task)
    }

    pub(crate) fn tag(&self, key: &str) -> Option<Cow<'_, str>> {
        match (key, self.cause.as_ref().filter(|_| self.is_batched())) {
            (CAUSE_TAG, Some(cause)) => Some(cause.task.to_string().into()),
            (CLAIM_TAG, Some(cause)) => Some(cause.claim_text().into()),
            _ => self.tags.get(key).map(Cow::from),
        }
    }

    pub(crate) fn all_tags(&self) -> TextMap {
        let mut tags = self.tags.clone();
        self.cause.iter().filter(|_| self.is_batched()).for_each(|cause| cause.add_tags(&mut tags));
        tags
    }
}

impl Cause {
    pub(crate) fn of(claim: &Claim) -> Self {
        Self { task: claim.entry, epoch: claim.epoch, bid: claim.bid, stamp: claim.stamp.clone() }
    }

    pub(crate) fn add_tags(&self, tags: &mut TextMap) {
        tags.insert(CAUSE_TAG.into(), self.task.to_string());
        tags.insert(CLAIM_TAG.into(), self.claim_text());
    }

    fn from_tags(tags: &TextMap, issuer: &AgentId) -> Option<Self> {
        let task = tags.get(CAUSE_TAG)?.parse().ok()?;
        let Some(mut parts) = tags.get(CLAIM_TAG).map(|text| text.splitn(3, ':')) else {
            // A worker in another language may name the task and not the claim. Its results rank last, and together.
            return Some(Self {
                task,
                epoch: 0,
                bid: 0.0,
                stamp: Stamp { millis: 0, counter: 0, node: issuer.peer().into() },
            });
        };
        let (epoch, bid) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { task, epoch, bid, stamp: parts.next()?.parse().ok()? })
    }

    fn claim_text(&self) -> String {
        let (Stamp { millis, counter, node }, mut numbers) = (&self.stamp, [itoa::Buffer::new(); 3]);
        let [epoch, at, count] = &mut numbers;
        [epoch.format(self.epoch), &double_text(self.bid), at.format(*millis), count.format(*counter), node.as_str()]
            .join(":")
    }
}
