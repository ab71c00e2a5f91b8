//! Rows in the store, behind a cache of those in use.
//!
//! A row has two keys, so that a claim does not rewrite a payload: `space/GROUP/NAME`, a zero byte, the entry's
//! 16-byte id, then `c` for the signed claim or `s` for the state. `GROUP` is 8 bytes of the hash of the group's id.

use std::collections::BTreeMap;
use std::sync::Arc;

use as_store::{Batch, Error, Store};
use as_wire::space::{SignedClaim, State};
use as_wire::{Bytes, EntryId, GroupId, Kept, Signature, Wire, record, sha256};

use rustc_hash::FxHashMap;

use super::row::{Merged, Row};
use crate::CAUSE_TAG;

const CLAIM: u8 = b'c';
const STATE: u8 = b's';

record! {
    /// What a state's key holds in place of the bare state, in the rare case that the merged state says more.
    struct WithMerged { merged: Merged = "merged", state: Kept<State> = "state" }

    /// What a claim's key holds once the entry is completed, where that changed nothing else in the stored state.
    struct WithCompletion { claim: SignedClaim = "claim", state_signature: Signature = "stateSig" }
}

pub(crate) struct Rows {
    store: Arc<dyn Store>,
    prefix: Vec<u8>,
    cache: FxHashMap<EntryId, Row>,
    cached_bytes: usize,
    /// Rows changed since the last commit, as they were before. These stay in the cache.
    changed: BTreeMap<EntryId, Row>,
}

impl Rows {
    pub(crate) fn new(store: Arc<dyn Store>, group: &GroupId, name: &str) -> Self {
        let prefix = [&group_prefix(group)[..], name.as_bytes(), &[0]].concat();
        Self { store, prefix, cache: FxHashMap::default(), cached_bytes: 0, changed: BTreeMap::new() }
    }

    pub(crate) fn get(&mut self, id: EntryId) -> Result<Row, Error> {
        if let Some(row) = self.cache.get(&id) {
            return Ok(row.clone());
        }
        // The engine's value may be a slice of a whole block, which the cache must not keep alive.
        let read =
            |part| Ok::<_, Error>(self.store.get(&self.key(id, part))?.map(|value| Bytes::copy_from_slice(&value)));
        let row = decode(read(CLAIM)?, read(STATE)?)?;
        self.keep(id, row.clone());
        Ok(row)
    }

    /// Replaces `old`. An empty row deletes the entry.
    pub(crate) fn set(&mut self, id: EntryId, old: &Row, new: Row) {
        self.changed.entry(id).or_insert_with(|| old.clone());
        self.keep(id, new);
    }

    /// Adds what has changed to a batch. An entry that changed several times is written once.
    pub(crate) fn drain_changes(&mut self, batch: &mut Batch) {
        for (id, old) in std::mem::take(&mut self.changed) {
            let new = &self.cache[&id];
            if let Some((claim, state_signature)) = new.claim.as_deref().zip(new.completion_of(&old)) {
                batch.put(self.key(id, CLAIM), WithCompletion { claim: claim.clone(), state_signature }.to_bytes());
            } else {
                // The two keys of a completed entry may depend on each other, so they are rewritten together.
                let (before, after, both) = (old.marks(), new.marks(), old.is_completed());
                let encode = |state: &Kept<State>| match new.merged.as_deref() {
                    Some(merged) => WithMerged { merged: merged.clone(), state: state.clone() }.to_bytes(),
                    None => state.bytes().clone(),
                };
                if both || before.0 != after.0 || old.merged != new.merged {
                    batch.changes.push((self.key(id, STATE).into(), new.state.as_deref().map(encode)));
                }
                if both || before.1 != after.1 {
                    batch.changes.push((self.key(id, CLAIM).into(), new.claim.as_deref().map(Wire::to_bytes)));
                }
            }
            // Finished work is seldom looked at again, and its memory is best reused while it is warm.
            if new.is_completed() || new.record().is_none_or(|record| record.tags.contains_key(CAUSE_TAG)) {
                self.cached_bytes = self.cached_bytes.saturating_sub(weight(new));
                self.cache.remove(&id);
            }
        }
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.cached_bytes
    }

    pub(crate) fn clear_cache(&mut self) {
        self.cache.retain(|id, _| self.changed.contains_key(id));
        self.cache.shrink_to_fit();
        self.cached_bytes = 0;
    }

    fn keep(&mut self, id: EntryId, row: Row) {
        self.cached_bytes += weight(&row);
        let replaced = self.cache.insert(id, row);
        self.cached_bytes = self.cached_bytes.saturating_sub(replaced.as_ref().map_or(0, weight));
    }

    fn key(&self, id: EntryId, part: u8) -> Vec<u8> {
        [&self.prefix[..], &id.bytes(), &[part]].concat()
    }
}

/// Hands over every stored row of a group, with the name of its space.
pub(crate) fn scan<E: From<Error>>(
    store: &dyn Store,
    group: &GroupId,
    mut visit: impl FnMut(&str, EntryId, Row) -> Result<(), E>,
) -> Result<(), E> {
    let prefix = group_prefix(group);
    let mut pairs = store.scan(&prefix).peekable();
    while let Some(pair) = pairs.next() {
        let (key, value) = pair?;
        let bad_key = || Error::Damaged("an entry's key is malformed".into());
        let (name, [0, id @ .., part]) = key[prefix.len()..].split_last_chunk::<18>().ok_or_else(bad_key)? else {
            return Err(bad_key().into());
        };
        let same_entry = |next: &Result<(Bytes, Bytes), Error>| {
            next.as_ref().is_ok_and(|(next, _)| next.starts_with(&key[..key.len() - 1]))
        };
        let row = match *part {
            CLAIM => decode(Some(value), pairs.next_if(same_entry).transpose()?.map(|(_, state)| state))?,
            _ => decode(None, Some(value))?,
        };
        visit(str::from_utf8(name).map_err(|_| bad_key())?, (*id).into(), row)?;
    }
    Ok(())
}

fn weight(row: &Row) -> usize {
    1024 + row.state.as_ref().map_or(0, |state| state.bytes().len())
}

fn decode(claim: Option<Bytes>, state: Option<Bytes>) -> Result<Row, Error> {
    let damaged = |error: as_wire::Error| Error::Damaged(format!("an entry does not decode: {error}"));
    let (mut state, merged) = match state.map(|bytes| Kept::from_bytes(&bytes).map_err(|_| bytes)).transpose() {
        Ok(state) => (state, None),
        Err(bytes) => WithMerged::from_bytes(&bytes).map(|it| (Some(it.state), Some(it.merged))).map_err(damaged)?,
    };
    let claim = match claim.map(|bytes| SignedClaim::from_bytes(&bytes).map_err(|_| bytes)).transpose() {
        Ok(claim) => claim,
        Err(bytes) => {
            let WithCompletion { claim, state_signature: signature } = Wire::from_bytes(&bytes).map_err(damaged)?;
            state = state.map(|state| Kept::new(State { completed: true, signature, ..State::clone(&state) }));
            Some(claim)
        }
    };
    Ok(Row { state: state.map(Arc::new), merged: merged.map(Arc::new), claim: claim.map(Arc::new) })
}

fn group_prefix(group: &GroupId) -> Vec<u8> {
    [b"space/", &sha256(group.as_str().as_bytes())[..8], b"/"].concat()
}
