//! The content keys that a peer holds for one group.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use as_wire::{Bytes, EntryId, Millis, PeerId, SpaceId, Timestamp, Wire, multibase, record};
use parking_lot::RwLock;

use crate::cipher::derive;
use crate::epoch::Rank;
use crate::{ContentKey, Epoch};

/// The most epochs in a ring. None is ever dropped, since an entry under any of them may still be live.
pub const MAX_EPOCHS: usize = 4096;
/// With more random nonces than this under one key, two may be equal.
pub const NONCE_BOUND: u64 = 1 << 32;
/// How long after a cutover writers may still use the key before it, if they lack the new one.
const GRACE: Millis = 3_600_000;

/// A group's content keys, by epoch. A ring that is not [sealed](Self::is_sealed) is that of a group in the clear.
#[derive(Debug, Default)]
pub struct KeyRing {
    sealed: AtomicBool,
    state: RwLock<State>,
}

#[derive(Debug, Default)]
struct State {
    /// By number and rank, each with how many payloads are known to be sealed under it.
    epochs: BTreeMap<(i64, Rank), (Epoch, AtomicU64)>,
    /// The newest epoch that a rotator has announced, and its cutover.
    announced: Option<(i64, Millis)>,
}

/// Why a payload cannot be sealed or opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The key has yet to come, or is not for this peer.
    #[error("this peer lacks the group's content key; check that a holder is in reach, and the key-holder grant")]
    Missing,
    /// The key in use has reached [`NONCE_BOUND`].
    #[error("the content key has sealed all that it safely can; have the founder rotate it")]
    Exhausted,
    /// The payload was not sealed for this entry with any key of its epoch.
    #[error("the payload does not open with the content key")]
    Unopened,
}

record! {
    struct StoredEpoch {
        number: i64 = "epoch",
        rotator: Option<PeerId> = "rotator" optional,
        cutover: Timestamp = "cutover",
        proof: Option<Bytes> = "proof" optional,
        key: [u8; 32] = "key",
        uses: i64 = "uses",
    }
}

impl KeyRing {
    /// Whether the group's payloads are sealed. This peer may lack the keys all the same.
    pub fn is_sealed(&self) -> bool {
        self.sealed.load(Ordering::Acquire)
    }

    /// Has this peer write nothing in the clear from now on.
    pub fn require(&self) {
        self.sealed.store(true, Ordering::Release);
    }

    /// Adds a key whose proof and rotator the caller has checked. Says whether it is new, and found room.
    pub fn install(&self, epoch: Epoch) -> bool {
        self.require();
        let (epochs, place) = (&mut self.state.write().epochs, (epoch.number, epoch.rank()));
        let new = epochs.len() < MAX_EPOCHS && !epochs.contains_key(&place);
        epochs.extend(new.then(|| (place, (epoch, AtomicU64::new(0)))));
        new
    }

    /// Notes an epoch that a rotator has announced.
    pub fn announce(&self, number: i64, cutover: Millis) {
        self.require();
        let announced = &mut self.state.write().announced;
        *announced = (*announced).max(Some((number, cutover)));
    }

    /// Every key, oldest first.
    pub fn epochs(&self) -> Vec<Epoch> {
        self.state.read().epochs.values().map(|(epoch, _)| epoch.clone()).collect()
    }

    /// How many keys it has.
    pub fn count(&self) -> usize {
        self.state.read().epochs.len()
    }

    /// The number and the cutover of the newest key.
    pub fn newest(&self) -> Option<(i64, Millis)> {
        self.state.read().epochs.values().next_back().map(|(epoch, _)| (epoch.number, epoch.cutover.millis()))
    }

    /// Whether it has a key of this epoch.
    pub fn holds(&self, number: i64) -> bool {
        self.state.read().of(number).next().is_some()
    }

    /// Whether a key of this epoch is known to exist, here or elsewhere.
    pub fn knows_of(&self, number: i64) -> bool {
        let announced = self.state.read().announced;
        announced.max(self.newest()).map_or(self.is_sealed(), |(newest, _)| number <= newest)
    }

    /// Whether payloads can be sealed now.
    pub fn check(&self, now: Millis) -> Result<(), KeyError> {
        self.state.read().current(now).map(drop)
    }

    /// Seals an entry's payload. Gives it with its record's `keyEpoch`.
    pub fn seal(
        &self,
        space: &SpaceId,
        entry: EntryId,
        plain: &[u8],
        now: Millis,
        nonce: [u8; 12],
    ) -> Result<(Bytes, Option<i64>), KeyError> {
        let state = self.state.read();
        let (Epoch { number, key, .. }, uses) = state.current(now)?;
        uses.fetch_add(1, Ordering::Relaxed);
        Ok((key.seal(plain, context(space, entry, *number).as_bytes(), nonce), (*number > 0).then_some(*number)))
    }

    /// An entry's payload in the clear. One that names no epoch is in the clear already, unless there is an epoch 0.
    pub fn open(
        &self,
        space: &SpaceId,
        entry: EntryId,
        epoch: Option<i64>,
        payload: &Bytes,
    ) -> Result<Bytes, KeyError> {
        if epoch.is_none() && !self.is_sealed() {
            return Ok(payload.clone());
        }
        let (state, number) = (self.state.read(), epoch.unwrap_or(0));
        if state.of(number).next().is_none() {
            return if epoch.is_none() && !state.epochs.is_empty() {
                Ok(payload.clone())
            } else {
                Err(KeyError::Missing)
            };
        }
        let context = context(space, entry, number);
        state.of(number).find_map(|(epoch, _)| epoch.key.open(payload, context.as_bytes())).ok_or(KeyError::Unopened)
    }

    /// Text that stands for `text` among the key's holders, and tells others nothing. Rotation does not change it.
    pub fn blind(&self, text: &str) -> Result<String, KeyError> {
        let state = self.state.read();
        let (first, _) = state.epochs.values().next().ok_or(KeyError::Missing)?;
        Ok(multibase(&derive(first.key.raw(), &[], &[b"aspace blind\0", text.as_bytes()])[..16]))
    }

    /// Counts payloads that other peers have sealed under an epoch.
    pub fn note_uses(&self, number: i64, count: u64) {
        self.state.read().of(number).take(1).for_each(|(_, uses)| _ = uses.fetch_add(count, Ordering::Relaxed));
    }

    /// How many payloads are known to be sealed under an epoch.
    pub fn uses(&self, number: i64) -> u64 {
        self.state.read().of(number).map(|(_, uses)| uses.load(Ordering::Relaxed)).sum()
    }

    /// The keys and their counts. These bytes are a secret.
    pub fn export(&self) -> Bytes {
        let stored = |(Epoch { number, rotator, cutover, proof, key }, uses): &(Epoch, AtomicU64)| StoredEpoch {
            number: *number,
            rotator: rotator.clone(),
            cutover: *cutover,
            proof: proof.clone(),
            key: *key.raw(),
            uses: uses.load(Ordering::Relaxed).cast_signed(),
        };
        self.state.read().epochs.values().map(stored).collect::<Vec<_>>().to_bytes()
    }

    /// Adds what [`export`](Self::export) gave.
    pub fn import(&self, bytes: &Bytes) -> Result<(), as_wire::Error> {
        self.require();
        for StoredEpoch { number, rotator, cutover, proof, key, uses } in Vec::from_bytes(bytes)? {
            if number < 0 {
                return Err(as_wire::Error::Invalid("epoch"));
            }
            self.install(Epoch { number, rotator, cutover, proof, key: ContentKey::new(key) });
            self.note_uses(number, uses.cast_unsigned());
        }
        Ok(())
    }
}

impl State {
    fn of(&self, number: i64) -> impl Iterator<Item = &(Epoch, AtomicU64)> {
        self.epochs.range((number, [[0; 32]; 2])..=(number, [[u8::MAX; 32]; 2])).map(|(_, held)| held)
    }

    /// The first key needs no cutover, since nothing comes before it.
    fn current(&self, now: Millis) -> Result<&(Epoch, AtomicU64), KeyError> {
        let due =
            self.epochs.values().rfind(|(epoch, _)| epoch.cutover.millis() <= now).or(self.epochs.values().next());
        let held = due.and_then(|(epoch, _)| self.of(epoch.number).next()).ok_or(KeyError::Missing)?;
        match self.announced {
            Some((newer, cutover)) if newer > held.0.number && now >= cutover + GRACE => Err(KeyError::Missing),
            _ if held.1.load(Ordering::Relaxed) >= NONCE_BOUND => Err(KeyError::Exhausted),
            _ => Ok(held),
        }
    }
}

/// What binds a sealed payload to its entry.
pub fn context(space: &SpaceId, entry: EntryId, epoch: i64) -> String {
    // `format!` would grow the text twice, for every payload.
    let mut text = String::with_capacity(128);
    _ = if epoch == 0 { write!(text, "{space}|{entry}") } else { write!(text, "{space}|{entry}|{epoch}") };
    text
}
