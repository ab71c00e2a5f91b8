//! What a replica tells others: its marks, and its entries with their proofs.

use std::collections::BTreeSet;

use as_wire::{Bytes, EntryId, Signature};

use super::log::{Place, damaged};
use super::{Phase, Replica};
use crate::Error;

impl Replica {
    /// An entry after its results, which is the order in which they must reach another replica.
    pub(crate) fn with_results(&self, id: EntryId) -> Vec<EntryId> {
        let held = |&id: &EntryId| {
            Some(self.ledger.line(id)).is_some_and(|line| line.mark != 0 && line.phase != Phase::Outside)
        };
        self.outcomes.results_of(id).chain([id]).filter(held).collect()
    }

    /// All that is known of some entries, as rumors' payloads.
    pub(crate) fn export(&mut self, entries: impl IntoIterator<Item = EntryId>) -> Result<Vec<Bytes>, Error> {
        let (mut payloads, mut batched) = (Vec::new(), BTreeSet::new());
        for id in entries {
            let (line, row) = self.find(id)?;
            payloads.extend(row.delta(self.id()));
            let seals = [
                row.record().map(|it| &it.seal),
                row.status.as_ref().map(|it| &it.seal),
                row.take.as_ref().map(|it| &it.seal),
            ];
            batched.extend(
                line.places.into_iter().zip(seals).filter(|it| it.1.is_some_and(Bytes::is_empty)).map(|it| it.0),
            );
        }
        for places in Vec::from_iter(batched).chunk_by(|a: &Place, b| a.number() == b.number()) {
            let positions: Vec<_> = places.iter().map(|place| place.position()).collect();
            payloads.push(self.log.pack(places[0].number())?.select(&positions).map_err(damaged)?);
        }
        Ok(payloads)
    }

    /// The signatures that vouch for an entry's record and for its claim: their own, or their packs'.
    pub(crate) fn signatures(&mut self, id: EntryId) -> Result<[Option<Signature>; 2], Error> {
        let (line, row) = self.find(id)?;
        let mut signature = |seal: Option<&Bytes>, place: Place| match seal.map(|seal| seal.first_chunk()) {
            Some(None) => self.log.pack(place.number()).map(|pack| pack.proof().map(|proof| proof.1)),
            own => Ok(own.flatten().copied()),
        };
        let record = signature(row.record().map(|record| &record.seal), line.places[0])?;
        Ok([record, signature(row.take.as_ref().map(|take| &take.seal), line.places[2])?])
    }

    /// Each entry from `low` to `high`, with the mark that stands for what is known of it.
    pub(crate) fn marks(&mut self, low: EntryId, high: EntryId) -> impl Iterator<Item = (EntryId, u64)> + Clone {
        let mut held = self.ledger.from(low).map(|(id, line)| (*id, line.mark)).peekable();
        let mut declined = self.declined.range(low..).map(|(id, (_, mark))| (*id, *mark)).peekable();
        let merged = std::iter::from_fn(move || {
            let Some(&(first, _)) = declined.peek() else { return held.next() };
            held.next_if(|&(id, _)| id < first).or_else(|| (held.next_if(|&(id, _)| id == first), declined.next()).1)
        });
        merged.take_while(move |&(id, _)| id <= high)
    }

    /// The sum of those marks.
    pub(crate) fn sum(&mut self, low: EntryId, high: EntryId) -> u64 {
        if (low, high) == (EntryId::MIN, EntryId::MAX) && self.declined.is_empty() {
            return self.ledger.sum();
        }
        self.marks(low, high).fold(0, |sum, (_, mark)| sum.wrapping_add(mark))
    }
}
