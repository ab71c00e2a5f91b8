//! Everything known of one entry, and the delta-CRDT that joins it with what arrives.

use std::sync::Arc;

use as_wire::space::{Claim, Dot, Record, SignedClaim, State, state_hash};
use as_wire::{Kept, Millis, Signature, Stamp, millis, record};

use crate::check::{Item, Refused, rule};
use crate::entry::DEFAULT_LEASE;
use crate::tags::{BATCH_TAG, DUE_TAG};

/// The bid that marks a release. Any real take of the same epoch beats it.
pub(crate) const RELEASE_BID: f64 = f64::MAX;

#[derive(Debug, Clone, Default)]
pub(crate) struct Row {
    /// The one signed state that is kept for passing on, since a relay cannot sign a merged one.
    pub(crate) state: Option<Arc<Kept<State>>>,
    /// The join of every state seen, where that is more than `state` says.
    pub(crate) merged: Option<Arc<Merged>>,
    /// The winning claim; once the entry is completed, the claim that completed it.
    pub(crate) claim: Option<Arc<SignedClaim>>,
}

record! {
    /// The part of a state that changes.
    pub(crate) struct Merged {
        adds: Vec<Dot> = "adds",
        removes: Vec<Dot> = "removes",
        lease_stamp: Stamp = "leaseStamp",
        expires: Millis = "expiresAtMillis",
    }
}

impl Row {
    /// The row after `item`, or `None` if that adds nothing. The order in which items come makes no difference.
    pub(crate) fn join(&self, item: &Item) -> Result<Option<Self>, Refused> {
        let mut row = self.clone();
        let outranks = match (&item.claim, &self.claim) {
            (Some(new), Some(old)) => new.claim.rank(&old.claim),
            (new, old) => new.is_some().cmp(&old.is_some()),
        };
        // A completion keeps its own claim whatever else arrives, so it can always be verified downstream.
        let standing = item.completes().cmp(&self.is_completed());
        if standing.then(outranks).is_gt() {
            row.claim = item.claim.clone();
        }

        match (&item.state, &self.state) {
            (Some(new), Some(old)) => {
                rule(same_record(new, old), "another entry has that id")?;
                let by_claim = if self.is_completed() { outranks } else { std::cmp::Ordering::Equal };
                let kept = if standing.then(by_claim).then_with(|| progress(new).cmp(&progress(old))).is_gt() {
                    new
                } else {
                    old
                };
                // A completion usually changes nothing but its flag.
                if self.merged.is_some() || !same_status(old, new) {
                    let merged =
                        self.merged.as_deref().cloned().unwrap_or_else(|| Merged::of(old)).join(Merged::of(new));
                    row.merged = (merged != Merged::of(kept)).then(|| Arc::new(merged));
                }
                row.state = Some(kept.clone());
            }
            (Some(new), None) => row.state = Some(new.clone()),
            (None, _) => {}
        }
        Ok((row.marks() != self.marks() || row.merged != self.merged).then_some(row))
    }

    /// The starts of the state's and the claim's signatures, which tell them from any other.
    pub(crate) fn marks(&self) -> (u64, u64) {
        let mark = |signature: &[u8; 64]| u64::from_le_bytes(std::array::from_fn(|at| signature[at])) | 1;
        (
            self.state.as_ref().map_or(0, |it| mark(&it.signature)),
            self.claim.as_ref().map_or(0, |it| mark(&it.signature)),
        )
    }

    /// The completion's signature, if that and the flag are all that this row's state has over `old`'s.
    pub(crate) fn completion_of(&self, old: &Self) -> Option<Signature> {
        let (state, before) = self.state.as_ref().zip(old.state.as_ref())?;
        let bare = |it: &State| it.state_certificate.is_none() && it.signer.is_none() && it.signed_at.is_none();
        let plain = bare(state) && bare(before) && same_status(state, before) && self.merged == old.merged;
        (plain && state.completed && !before.completed).then_some(state.signature)
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        self.state.as_ref().map(|state| &state.record)
    }

    pub(crate) fn claim(&self) -> Option<&Claim> {
        self.claim.as_ref().map(|signed| &signed.claim)
    }

    pub(crate) fn epoch(&self) -> i64 {
        self.claim().map_or(0, |claim| claim.epoch)
    }

    pub(crate) fn is_completed(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.completed)
    }

    /// Whether every addition of the entry has been removed.
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.status().is_some_and(|(adds, removes, ..)| adds.iter().all(|dot| removes.contains(dot)))
    }

    /// When the write lease ends.
    pub(crate) fn expires(&self) -> Millis {
        self.status().map_or(Millis::MIN, |(.., expires)| expires)
    }

    /// When the claim ends.
    pub(crate) fn claimed_until(&self) -> Millis {
        self.claim().map_or(Millis::MIN, |claim| claim.expires)
    }

    /// When a delayed entry becomes available.
    pub(crate) fn due(&self) -> Millis {
        self.record().and_then(|record| record.tags.get(DUE_TAG)?.parse().ok()).unwrap_or(Millis::MIN)
    }

    /// When nothing needs it any more. A batch is listed for as long as its outcomes last.
    pub(crate) fn ends(&self) -> Millis {
        let listed = self.is_completed() && self.record().is_some_and(|record| record.tags.contains_key(BATCH_TAG));
        self.expires().max(self.claimed_until().saturating_add(if listed { millis(DEFAULT_LEASE) } else { 0 }))
    }

    /// Whether it is outside this replica's shard.
    pub(crate) fn is_outside(&self) -> bool {
        self.record().is_some_and(|record| record.payload.is_none() && record.payload_ref.is_none())
    }

    /// The state's hash in a wire-3 digest.
    pub(crate) fn state_hash(&self) -> u32 {
        self.status().map_or(0, |(adds, removes, stamp, _)| state_hash(adds, removes, stamp, self.is_completed()))
    }

    fn status(&self) -> Option<(&[Dot], &[Dot], &Stamp, Millis)> {
        match (&self.merged, &self.state) {
            (Some(merged), _) => Some((&merged.adds, &merged.removes, &merged.lease_stamp, merged.expires)),
            (None, state) => {
                state.as_ref().map(|it| (&it.adds[..], &it.removes[..], &it.lease_stamp, it.lease.expires))
            }
        }
    }
}

impl Merged {
    fn of(state: &State) -> Self {
        let (adds, removes) = (union(state.adds.clone(), Vec::new()), union(state.removes.clone(), Vec::new()));
        Self { adds, removes, lease_stamp: state.lease_stamp.clone(), expires: state.lease.expires }
    }

    fn join(self, other: Self) -> Self {
        let (lease_stamp, expires) = (self.lease_stamp, self.expires).max((other.lease_stamp, other.expires));
        Self { adds: union(self.adds, other.adds), removes: union(self.removes, other.removes), lease_stamp, expires }
    }
}

fn union(mut dots: Vec<Dot>, more: Vec<Dot>) -> Vec<Dot> {
    dots.extend(more);
    dots.sort();
    dots.dedup();
    dots
}

fn same_status(state: &State, other: &State) -> bool {
    (&state.adds, &state.removes, &state.lease_stamp, &state.lease)
        == (&other.adds, &other.removes, &other.lease_stamp, &other.lease)
}

/// Which of two signed states says more. The signature only breaks ties, the same way on every replica.
fn progress(state: &State) -> impl Ord {
    (state.removes.len(), &state.lease_stamp, state.adds.len(), &state.signature)
}

/// Compares all that the record's signature vouches for, and so all but its first lease.
fn same_record(a: &State, b: &State) -> bool {
    fn signed(state: &State) -> impl PartialEq {
        let Record { id, space, schema, payload, payload_ref, issuer, issued, lease: _, tags, signature, key_epoch } =
            &state.record;
        (
            id,
            space,
            schema,
            payload,
            payload_ref,
            issuer,
            issued,
            tags,
            signature,
            key_epoch,
            &state.issuer_key,
            &state.record_certificate,
        )
    }
    signed(a) == signed(b)
}
