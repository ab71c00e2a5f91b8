//! Everything known of one entry, and the delta-CRDT that joins it with what arrives.

use std::cmp::Ordering;
use std::sync::Arc;

use as_wire::space::Claim;
use as_wire::{EntryId, Millis, Stamp};
use smallvec::smallvec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Dots, Life, Record, Status, Take};
use crate::check::{Refused, rule};
use crate::tags::DUE_TAG;

/// The bid that marks a release. Any real take of the same epoch beats it.
pub(crate) const RELEASE_BID: f64 = f64::MAX;

#[derive(Debug, Clone, Default)]
pub(crate) struct Row {
    pub(crate) record: Option<Arc<Record>>,
    /// The one signed status that is kept for passing on, since a relay cannot sign a merged one.
    pub(crate) status: Option<Arc<Status>>,
    /// The join of every wire-3 status seen, where that is more than `status` says.
    pub(crate) merged: Option<Arc<Life>>,
    /// The winning claim; once the entry is completed, the claim that completed it.
    pub(crate) take: Option<Arc<Take>>,
}

impl Row {
    /// The row after `new`, or `None` if that adds nothing. The order in which parts come makes no difference.
    pub(crate) fn join(&self, new: &Self) -> Result<Option<Self>, Refused> {
        if let Some((old, new)) = self.record().zip(new.record()) {
            rule(same_record(old, new), "another entry has that id")?;
        }
        // A completion keeps its own claim whatever else arrives, so it can always be verified downstream.
        let outranks = match (&new.take, &self.take) {
            (Some(new), Some(old)) => new.completed.cmp(&old.completed).then_with(|| new.claim.rank(&old.claim)),
            (new, old) => new.is_some().cmp(&old.is_some()),
        };
        let supersedes = match (&new.status, &self.status) {
            (Some(new), Some(old)) => (new.completed.cmp(&old.completed))
                .then(if old.completed { outranks } else { Ordering::Equal })
                .then_with(|| progress(&new.life).cmp(&progress(&old.life))),
            (new, old) => new.is_some().cmp(&old.is_some()),
        };
        let status = if supersedes.is_gt() { &new.status } else { &self.status };
        let merged = match (self.life(), new.life(), status) {
            // A completion usually changes nothing but its flag.
            (Some(old), Some(more), _) if old == more && self.merged.is_none() && new.merged.is_none() => None,
            (Some(old), Some(more), Some(kept)) if !kept.seal.is_empty() => {
                Some(old.join(more)).filter(|merged| *merged != kept.life.join(&kept.life)).map(Arc::new)
            }
            _ => self.merged.clone().or_else(|| new.merged.clone()),
        };
        let same_merged = merged == self.merged;
        if same_merged && outranks.is_le() && supersedes.is_le() && (self.record.is_some() || new.record.is_none()) {
            return Ok(None);
        }
        Ok(Some(Self {
            record: self.record.as_ref().or(new.record.as_ref()).cloned(),
            status: status.clone(),
            merged: if same_merged { self.merged.clone() } else { merged },
            take: if outranks.is_gt() { &new.take } else { &self.take }.clone(),
        }))
    }

    /// Stands for the row in range sync and in grants. It is never zero.
    pub(crate) fn mark(&self, id: EntryId) -> u64 {
        let flags = [self.record.is_some(), self.status.as_ref().is_some_and(|it| it.completed), self.is_completed()];
        let flags = flags.iter().rev().fold(0, |number, &flag| number << 1 | u64::from(flag));
        let mut mark = xxh3_64_with_seed(&id.bytes(), flags);
        let mut mix = |numbers: [i64; 5]| mark = xxh3_64_with_seed(numbers.map(i64::to_be_bytes).as_flattened(), mark);
        if let Some(Life { adds, removes, lease_stamp, expires }) = self.status.as_ref().map(|status| &status.life) {
            mix([lease_stamp.millis, lease_stamp.counter.into(), *expires, adds.len() as i64, removes.len() as i64]);
        }
        if let Some(Claim { epoch, stamp, holder, bid, expires, .. }) = self.claim() {
            mix([*epoch, bid.to_bits().cast_signed(), stamp.millis, stamp.counter.into(), *expires]);
            mark = xxh3_64_with_seed(holder.as_str().as_bytes(), mark);
        }
        mark | 1
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        self.record.as_deref()
    }

    pub(crate) fn claim(&self) -> Option<&Claim> {
        self.take.as_ref().map(|take| &take.claim)
    }

    pub(crate) fn epoch(&self) -> i64 {
        self.claim().map_or(0, |claim| claim.epoch)
    }

    pub(crate) fn is_completed(&self) -> bool {
        self.take.as_ref().is_some_and(|take| take.completed)
    }

    /// Whether every addition of the entry has been removed.
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.life().is_some_and(|life| life.adds.iter().all(|dot| life.removes.contains(dot)))
    }

    /// Whether its record was signed in a pack, as all that follows from it then is.
    pub(crate) fn is_batched(&self) -> bool {
        self.record().is_some_and(Record::is_batched)
    }

    /// Whether it is outside this replica's shard.
    pub(crate) fn is_outside(&self) -> bool {
        self.record().is_some_and(Record::is_outside)
    }

    /// When the write lease ends.
    pub(crate) fn expires(&self) -> Millis {
        self.life().map(|life| life.expires).or(self.record().map(|record| record.expires)).unwrap_or(Millis::MIN)
    }

    /// When the write lease was last set.
    pub(crate) fn leased(&self) -> Option<&Stamp> {
        self.life().map(|life| &life.lease_stamp).or(self.record().map(|record| &record.issued))
    }

    /// When the claim ends.
    pub(crate) fn claimed_until(&self) -> Millis {
        self.claim().map_or(Millis::MIN, |claim| claim.expires)
    }

    /// When a delayed entry becomes available.
    pub(crate) fn due(&self) -> Millis {
        self.record().and_then(|record| record.tags.get(DUE_TAG)?.parse().ok()).unwrap_or(Millis::MIN)
    }

    /// When a claim or a delay stops keeping it from takers.
    pub(crate) fn held_until(&self) -> Millis {
        self.claim().map_or_else(|| self.due().min(self.expires()), |claim| claim.expires)
    }

    /// When it can be live no longer.
    pub(crate) fn ends(&self) -> Millis {
        self.expires().max(self.claimed_until())
    }

    /// All that its statuses say together.
    pub(crate) fn life(&self) -> Option<&Life> {
        self.merged.as_deref().or(self.status.as_ref().map(|status| &status.life))
    }
}

impl Life {
    /// That of an entry in a pack which has been neither renewed nor withdrawn.
    pub(crate) fn first(record: &Record) -> Self {
        Self { adds: smallvec![1], removes: Dots::new(), lease_stamp: record.issued.clone(), expires: record.expires }
    }

    fn join(&self, other: &Self) -> Self {
        let union = |dots: &Dots, more: &Dots| {
            let mut dots: Dots = dots.iter().chain(more).copied().collect();
            dots.sort_unstable();
            dots.dedup();
            dots
        };
        let (lease_stamp, expires) = (&self.lease_stamp, self.expires).max((&other.lease_stamp, other.expires));
        let (adds, removes) = (union(&self.adds, &other.adds), union(&self.removes, &other.removes));
        Self { adds, removes, lease_stamp: lease_stamp.clone(), expires }
    }
}

/// Which of two signed statuses says more.
fn progress(life: &Life) -> impl Ord {
    (life.removes.len(), &life.lease_stamp, life.adds.len(), life.expires, &life.removes, &life.adds)
}

/// In wire 3 the first lease is not signed.
fn same_record(a: &Record, b: &Record) -> bool {
    fn signed(record: &Record) -> impl PartialEq {
        let Record {
            id,
            schema,
            payload,
            payload_ref,
            issuer,
            issued,
            expires,
            tags,
            cause,
            key_epoch,
            attested,
            seal,
        } = record;
        (
            id,
            schema,
            payload,
            payload_ref,
            issuer,
            issued,
            seal.is_empty().then_some(expires),
            tags,
            (cause.is_some(), key_epoch, attested),
            seal,
        )
    }
    signed(a) == signed(b)
}
