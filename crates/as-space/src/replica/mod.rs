//! One space's replica: a plain value that is handed checked items and the time.
//!
//! Memory holds one short [`Line`] per entry and an index of the available ones. Payloads and claims stay in the
//! store.

mod digest;
mod index;
mod links;
mod outcomes;
mod row;
mod rows;
mod shard;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use as_identity::Unverified;
use as_store::{Batch, Store};
use as_wire::space::{Delta, Record};
use as_wire::{Bytes, EntryId, GroupId, Millis, SpaceId, Symbol, Wire};
use serde::Serialize;

pub(crate) use self::digest::FRAME_ROOM;
use self::index::Index;
pub(crate) use self::index::Order;
pub(crate) use self::links::Link;
use self::links::Links;
use self::outcomes::Outcomes;
pub(crate) use self::outcomes::ordered;
pub(crate) use self::row::{RELEASE_BID, Row};
use self::rows::Rows;
pub(crate) use self::rows::scan;
use self::shard::Shard;
use crate::check::{Checked, Checks, Item, MAX_CLAIM};
use crate::template::Pattern;
use crate::{Error, Refused};

/// The most timers that one sweep handles, so that a mass expiry does not hold up the rest.
const SWEEP: usize = 1024;
const MAX_CHAIN: usize = 4096;
/// A scan empties the cache whenever it passes this size.
const SCAN_CACHE_BYTES: usize = 32 << 20;

/// One space's entries, claims and indexes, with no network and no clock.
///
/// [`Spaces`](crate::Spaces) runs these. Use one directly to judge deltas, as a conformance check does.
pub struct Replica {
    id: SpaceId,
    rows: Rows,
    ledger: BTreeMap<EntryId, Line>,
    /// The sum of the ledger's marks.
    sum: u64,
    index: Index,
    outcomes: Outcomes,
    links: Links,
    shard: Option<Shard>,
    /// Live entries, by when their lease or claim lapses.
    due: BTreeSet<(Millis, EntryId)>,
    /// All others, by when their last lease ended.
    graves: BTreeSet<(Millis, EntryId)>,
    longest_lease: Millis,
    counts: BTreeMap<Symbol, Counts>,
    changes: Vec<Change>,
    /// Blocks that an entry has come to name, or names no longer.
    block_uses: Vec<(String, bool)>,
    digest: Option<Bytes>,
}

#[derive(Debug, Clone, Copy)]
struct Line {
    /// Stands for the signed state and claim in range sync.
    mark: u64,
    /// Its key in `due` or `graves`.
    at: Millis,
    state_hash: u32,
    phase: Phase,
    claimed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Unknown, or known only by a claim.
    Unwritten,
    Available,
    Claimed,
    /// Delayed, or released and waiting for its retry.
    Waiting,
    /// Its result is here, and its completion is on the way.
    Answered,
    Completed,
    Superseded,
    Withdrawn,
    Expired,
    /// Outside the shard.
    Outside,
}

/// How an entry moved.
#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub(crate) id: EntryId,
    pub(crate) row: Row,
    pub(crate) from: Phase,
    pub(crate) to: Phase,
    /// A different take holds it now.
    pub(crate) retaken: bool,
}

/// How many entries of one type are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Can be read and taken.
    pub available: u64,
    /// Being worked on.
    pub claimed: u64,
    /// Delayed, or waiting for another attempt.
    pub waiting: u64,
    /// Completed, and not yet collected.
    pub completed: u64,
    /// Withdrawn, expired or superseded, and not yet collected.
    pub ended: u64,
}

impl Phase {
    pub(crate) fn is_live(self) -> bool {
        matches!(self, Self::Available | Self::Claimed | Self::Waiting)
    }
}

impl Replica {
    /// An empty replica of the group's space called `name`, which indexes `fields`.
    pub fn new(store: Arc<dyn Store>, group: &GroupId, name: &str, fields: Vec<String>) -> Self {
        Self {
            id: group.space(name),
            rows: Rows::new(store, group, name),
            ledger: BTreeMap::new(),
            sum: 0,
            index: Index::new(fields),
            outcomes: Outcomes::default(),
            links: Links::default(),
            shard: None,
            due: BTreeSet::new(),
            graves: BTreeSet::new(),
            longest_lease: 0,
            counts: BTreeMap::new(),
            changes: Vec::new(),
            block_uses: Vec::new(),
            digest: None,
        }
    }

    /// Checks one encoded delta and merges it. Says whether it changed anything.
    pub fn accept(&mut self, delta: &Bytes, now: Millis) -> Result<bool, Error> {
        let mut checks = Checks::default();
        self.vet(decode(delta)?, &mut checks, now)?;
        let changed = checks.verify().pop().map_or(Ok(false), |verdict| self.merge(&verdict?, now));
        self.changes.clear();
        changed
    }

    /// How many entries of each type are in each state.
    pub fn counts(&self) -> &BTreeMap<Symbol, Counts> {
        &self.counts
    }

    /// Queues an item's checks, unless it could change nothing. Says whether it did.
    pub(crate) fn vet(&mut self, mut item: Item, checks: &mut Checks, now: Millis) -> Result<bool, Error> {
        let stored = self.row(item.id)?;
        if item.completes() && item.claim.is_none() {
            item.claim = stored.claim.clone();
        }
        if self.join(&stored, &item)?.is_none() {
            return Ok(false);
        }
        checks.add(item, &stored, &self.id, now)?;
        Ok(true)
    }

    /// Merges an item, and says whether it changed anything.
    pub(crate) fn merge(&mut self, checked: &Checked, now: Millis) -> Result<bool, Error> {
        let id = checked.item().id;
        let old = self.row(id)?;
        let Some(row) = self.join(&old, checked.item())? else { return Ok(false) };
        self.note_leases(&row);
        if !self.ledger.contains_key(&id) && self.is_collectable(row.ends(), now) {
            return Ok(false);
        }
        self.rows.set(id, &old, row.clone());
        let retaken = row.claim().is_some_and(|new| old.claim().is_none_or(|old| !old.is_same_take(new)));
        self.enter(id, row, old.state.is_none(), retaken, now).map(|()| true)
    }

    /// Takes in a row from the store.
    pub(crate) fn load(&mut self, id: EntryId, row: Row, now: Millis) -> Result<(), Error> {
        if row.is_outside() && row.record().is_some_and(|record| !self.excludes(record)) {
            // The shard has grown. Forgotten, the entry is fetched again.
            self.rows.set(id, &row, Row::default());
            return Ok(());
        }
        self.note_leases(&row);
        self.enter(id, row, true, false, now)?;
        self.changes.clear();
        Ok(())
    }

    /// Lapses leases and claims, and collects the entries that no replica can offer as live any more.
    pub(crate) fn sweep(&mut self, now: Millis) -> Result<(), Error> {
        for _ in 0..SWEEP {
            if let Some(&(_, id)) = self.due.first().filter(|(at, _)| *at <= now) {
                let row = self.row(id)?;
                self.place(id, row, false, now);
            } else if let Some(&(_, id)) = self.graves.first().filter(|(at, _)| self.is_collectable(*at, now)) {
                let row = self.row(id)?;
                self.ledger.remove(&id).into_iter().for_each(|line| self.file(id, line, &row, false));
                if let Some(record) = row.record() {
                    self.outcomes.remove(record);
                    self.links.remove(record);
                    self.block_uses.extend(record.payload_ref.clone().map(|cid| (cid, false)));
                }
                self.rows.set(id, &row, Row::default());
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Undoes what has lapsed or come due after `now`, to which the time has been set back.
    pub(crate) fn rewind(&mut self, now: Millis) -> Result<(), Error> {
        let timed = self.ledger.iter().filter(|(_, line)| matches!(line.phase, Phase::Available | Phase::Expired));
        for id in timed.map(|(&id, _)| id).collect::<Vec<_>>() {
            let row = self.row(id)?;
            self.place(id, row, false, now);
        }
        Ok(())
    }

    /// When [`sweep`](Self::sweep) next has something to do.
    pub(crate) fn next_sweep(&self) -> Option<Millis> {
        let collection = self.graves.first().map(|(at, _)| at.saturating_add(2 * self.longest_lease));
        self.due.first().map(|(at, _)| *at).into_iter().chain(collection).min()
    }

    pub(crate) fn poll_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub(crate) fn poll_block_uses(&mut self) -> Vec<(String, bool)> {
        std::mem::take(&mut self.block_uses)
    }

    /// Adds what has changed to a batch for the store.
    pub(crate) fn drain_changes(&mut self, batch: &mut Batch) {
        self.rows.drain_changes(batch);
    }

    pub(crate) fn id(&self) -> &SpaceId {
        &self.id
    }

    pub(crate) fn len(&self) -> usize {
        self.ledger.len()
    }

    pub(crate) fn row(&mut self, id: EntryId) -> Result<Row, Error> {
        if self.rows.cached_bytes() > SCAN_CACHE_BYTES {
            self.rows.clear_cache();
        }
        Ok(if self.ledger.contains_key(&id) { self.rows.get(id)? } else { Row::default() })
    }

    /// All that is known of an entry, as one delta.
    pub(crate) fn delta(&mut self, id: EntryId) -> Result<Bytes, Error> {
        self.row(id).map(|row| Delta::encode(row.state.as_deref(), row.claim.as_deref()))
    }

    /// The deltas of an entry's results, and then its own.
    pub(crate) fn deltas(&mut self, id: EntryId) -> Result<Vec<Bytes>, Error> {
        self.with_results(id).into_iter().map(|id| self.delta(id)).collect()
    }

    pub(crate) fn phase(&self, id: EntryId) -> Phase {
        self.ledger.get(&id).map_or(Phase::Unwritten, |line| line.phase)
    }

    /// See [`Index::candidates`].
    pub(crate) fn candidates(&self, pattern: &Pattern, after: Order, limit: usize) -> Vec<Order> {
        self.index.candidates(pattern, after, limit)
    }

    /// The results of a task that count.
    pub(crate) fn results(&self, task: EntryId) -> Vec<EntryId> {
        self.outcomes.standing(task).filter(|&id| self.phase(id) != Phase::Outside).collect()
    }

    /// The entry that a record is a duplicate of.
    pub(crate) fn original(&self, record: &Record) -> Option<EntryId> {
        self.links.original(record)
    }

    /// The entries with a link, oldest first, without duplicates.
    pub(crate) fn linked(&self, link: Link) -> impl Iterator<Item = EntryId> {
        self.links.entries(link).filter(|&id| !matches!(self.phase(id), Phase::Superseded | Phase::Outside))
    }

    /// The task whose outcome is this one's: itself, the one that it duplicates, or its latest retry.
    pub(crate) fn head(&mut self, mut task: EntryId) -> Result<EntryId, Error> {
        // Members choose the links, so they may run in a circle.
        for _ in 0..MAX_CHAIN {
            let next = match self.phase(task) {
                Phase::Superseded => self.row(task)?.record().and_then(|record| self.original(record)),
                phase if phase.is_live() || self.outcomes.has_real_result(task) => None,
                _ => self.linked(Link::retry(task)).last(),
            };
            let Some(next) = next else { break };
            task = next;
        }
        Ok(task)
    }

    /// What stands for all that is known of an entry; zero if nothing is.
    pub(crate) fn mark(&self, id: EntryId) -> u64 {
        self.ledger.get(&id).map_or(0, |line| line.mark)
    }

    /// An entry after its results, which is the order in which they must reach another replica.
    pub(crate) fn with_results(&self, id: EntryId) -> Vec<EntryId> {
        self.outcomes
            .results_of(id)
            .chain([id])
            .filter(|&id| self.mark(id) != 0 && self.phase(id) != Phase::Outside)
            .collect()
    }

    /// Each entry from `low` to `high`, with the mark that stands for what is known of it.
    pub(crate) fn marks(&self, low: EntryId, high: EntryId) -> impl Iterator<Item = (EntryId, u64)> + Clone {
        self.ledger.range(low..=high.max(low)).map(|(&id, line)| (id, line.mark))
    }

    /// The sum of those marks.
    pub(crate) fn sum(&self, low: EntryId, high: EntryId) -> u64 {
        if (low, high) == (EntryId::MIN, EntryId::MAX) {
            return self.sum;
        }
        self.marks(low, high).fold(0, |sum, (_, mark)| sum.wrapping_add(mark))
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.rows.cached_bytes()
    }

    pub(crate) fn clear_cache(&mut self) {
        self.rows.clear_cache();
    }

    fn join(&self, row: &Row, item: &Item) -> Result<Option<Row>, Refused> {
        let excluded = row.state.is_none() && item.state.as_ref().is_some_and(|state| self.excludes(&state.record));
        if excluded || row.is_outside() { row.join(&item.without_payload()) } else { row.join(item) }
    }

    /// Places a row, and if its record is new, the task and the rivals that it bears on.
    fn enter(&mut self, id: EntryId, row: Row, new_record: bool, retaken: bool, now: Millis) -> Result<(), Error> {
        let record = row.record().filter(|_| new_record);
        self.block_uses.extend(record.and_then(|record| record.payload_ref.clone()).map(|cid| (cid, true)));
        let (task, losers) = record.and_then(|record| self.outcomes.add(record)).unzip();
        let duplicates = self.outcomes.supersede(record.map(|record| self.links.add(record)).unwrap_or_default());
        self.place(id, row, retaken, now);
        for other in losers.into_iter().flatten().chain(duplicates).filter(|&other| other != id) {
            let row = self.row(other)?;
            self.place(other, row, false, now);
        }
        let Some(task) = task else { return Ok(()) };
        let phase = self.phase(task);
        if phase.is_live() {
            let row = self.row(task)?;
            self.place(task, row, false, now);
        } else {
            self.changes.push(Change { id: task, row: Row::default(), from: phase, to: phase, retaken: false });
        }
        Ok(())
    }

    /// Files a row under the phase that it is in at `now`.
    fn place(&mut self, id: EntryId, row: Row, retaken: bool, now: Millis) {
        let (expires, claimed_until, due) = (row.expires(), row.claimed_until(), row.due());
        let phase = match row.claim() {
            _ if row.state.is_none() => Phase::Unwritten,
            _ if row.is_outside() => Phase::Outside,
            _ if self.outcomes.is_superseded(id) => Phase::Superseded,
            _ if row.is_completed() => Phase::Completed,
            _ if self.outcomes.results_of(id).next().is_some() => Phase::Answered,
            _ if row.is_withdrawn() => Phase::Withdrawn,
            Some(claim) if now < claim.expires && claim.bid == RELEASE_BID => Phase::Waiting,
            Some(claim) if now < claim.expires => Phase::Claimed,
            None if now < due.min(expires) => Phase::Waiting,
            _ if now < expires => Phase::Available,
            _ => Phase::Expired,
        };
        let at = match phase {
            Phase::Claimed | Phase::Waiting => row.claim().map_or(due.min(expires), |_| claimed_until),
            _ => row.ends(),
        };
        let (state, claim) = row.marks();
        let line =
            Line { mark: state ^ claim.rotate_left(32), at, state_hash: row.state_hash(), phase, claimed: claim != 0 };

        let old = self.ledger.insert(id, line);
        old.into_iter().for_each(|old| self.file(id, old, &row, false));
        self.file(id, line, &row, true);
        self.changes.push(Change { id, row, from: old.map_or(Phase::Unwritten, |old| old.phase), to: phase, retaken });
    }

    /// Enters a line in the sum, the timers, the index and the counts, or takes it out of them.
    fn file(&mut self, id: EntryId, line: Line, row: &Row, enter: bool) {
        self.digest = None;
        self.sum = self.sum.wrapping_add(if enter { line.mark } else { line.mark.wrapping_neg() });
        let timers = if line.phase.is_live() { &mut self.due } else { &mut self.graves };
        _ = if enter { timers.insert((line.at, id)) } else { timers.remove(&(line.at, id)) };

        let Some(record) = row.record().filter(|_| !matches!(line.phase, Phase::Unwritten | Phase::Outside)) else {
            return;
        };
        if line.phase == Phase::Available {
            self.index.set(record, enter);
        }
        let counts = self.counts.entry(record.schema.clone()).or_default();
        let count = match line.phase {
            Phase::Available => &mut counts.available,
            Phase::Claimed => &mut counts.claimed,
            Phase::Waiting => &mut counts.waiting,
            Phase::Answered | Phase::Completed => &mut counts.completed,
            _ => &mut counts.ended,
        };
        *count = if enter { *count + 1 } else { *count - 1 };
        if *counts == Counts::default() {
            self.counts.remove(&record.schema);
        }
    }

    fn note_leases(&mut self, row: &Row) {
        let written = row.state.as_ref().map(|state| state.lease.expires.saturating_sub(state.lease_stamp.millis));
        let taken = row.claim().map(|claim| claim.expires.saturating_sub(claim.stamp.millis));
        self.longest_lease = self.longest_lease.max(written.max(taken).unwrap_or(0).min(MAX_CLAIM));
    }

    fn is_collectable(&self, ended: Millis, now: Millis) -> bool {
        now >= ended.saturating_add(2 * self.longest_lease)
    }
}

/// Decodes a delta into a buffer of its own, so that keeping it does not keep the frame that it came in.
pub(crate) fn decode(delta: &[u8]) -> Result<Item, Refused> {
    Item::of(Delta::from_bytes(&Bytes::copy_from_slice(delta)).map_err(Unverified::from)?)
}
