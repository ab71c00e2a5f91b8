//! The phase that each entry is in, how time moves it on, and when it is collected.

use std::collections::BTreeSet;

use as_wire::{EntryId, Millis};
use serde::Serialize;

use super::Replica;
use super::ledger::Line;
use super::log::Place;
use super::sorted::Sorted;
use crate::Error;
use crate::check::MAX_CLAIM;
use crate::item::{RELEASE_BID, Record, Row};
use crate::tags::{BATCH_TAG, is_own_type};

/// The most timers that one sweep handles, so that a mass expiry does not hold up the rest.
const SWEEP: usize = 4096;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Unknown, or known only by a claim.
    #[default]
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

/// An entry's timer is left in a queue when the entry changes. It may then come early, and is set again.
type Queue = Sorted<(Millis, EntryId)>;

#[derive(Default)]
pub(super) struct Timers {
    /// Claimed and waiting entries, by when that ends.
    holds: BTreeSet<(Millis, EntryId)>,
    /// Entries that have been live, by when their leases end.
    leases: Queue,
    /// All others, by when they were last needed.
    graves: Queue,
    longest_lease: Millis,
}

impl Phase {
    pub(crate) fn is_live(self) -> bool {
        matches!(self, Self::Available | Self::Claimed | Self::Waiting)
    }

    fn is_held(self) -> bool {
        matches!(self, Self::Claimed | Self::Waiting)
    }
}

impl Counts {
    fn of(&mut self, phase: Phase) -> Option<&mut u64> {
        match phase {
            Phase::Unwritten | Phase::Outside => None,
            Phase::Available => Some(&mut self.available),
            Phase::Claimed => Some(&mut self.claimed),
            Phase::Waiting => Some(&mut self.waiting),
            Phase::Answered | Phase::Completed => Some(&mut self.completed),
            Phase::Superseded | Phase::Withdrawn | Phase::Expired => Some(&mut self.ended),
        }
    }
}

impl Timers {
    /// The fabric's own records last long and are never renewed, so one failed attempt does not hold up collection.
    pub(super) fn note_leases(&mut self, row: &Row) {
        let renewable = !row.record().is_some_and(|record| is_own_type(record.schema.as_str()));
        let written = row.leased().filter(|_| renewable).map(|stamp| row.expires().saturating_sub(stamp.millis));
        let taken = row.claim().map(|claim| claim.expires.saturating_sub(claim.stamp.millis));
        self.longest_lease = self.longest_lease.max(written.max(taken).unwrap_or(0).min(MAX_CLAIM));
    }

    /// The entries that are claimed or waiting.
    pub(super) fn held(&self) -> Vec<EntryId> {
        self.holds.iter().map(|&(_, id)| id).collect()
    }

    /// Whether no replica can offer as live any more an entry that was needed until then.
    pub(super) fn is_collectable(&self, needed: Millis, now: Millis) -> bool {
        now >= needed.saturating_add(2 * self.longest_lease)
    }
}

impl Replica {
    /// Lapses leases and claims, and collects entries.
    pub(crate) fn sweep(&mut self, now: Millis) -> Result<(), Error> {
        let horizon = now - 2 * self.timers.longest_lease;
        for _ in 0..SWEEP {
            if let Some(&(_, id)) = self.timers.holds.first().filter(|(at, _)| *at <= now) {
                self.refile(id, now)?;
            } else if let Some((at, id)) = pop_due(&mut self.timers.leases, now) {
                let ends = if self.phase(id).is_live() { self.refile(id, now).and(self.row(id))?.ends() } else { at };
                let queue = if ends > now { &mut self.timers.leases } else { &mut self.timers.graves };
                queue.insert((ends, id), ());
            } else if let Some((_, id)) = pop_due(&mut self.timers.graves, horizon) {
                self.collect(id, now)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    /// When [`sweep`](Self::sweep) next has something to do.
    pub(crate) fn next_sweep(&self) -> Option<Millis> {
        let Timers { holds, leases, graves, longest_lease } = &self.timers;
        let collection = graves.first().map(|grave| grave.0.saturating_add(2 * longest_lease));
        [holds.first().map(|hold| hold.0), leases.first().map(|lease| lease.0), collection].into_iter().flatten().min()
    }

    /// Undoes what has lapsed or come due after `now`, to which the time has been set back.
    pub(crate) fn rewind(&mut self, now: Millis) -> Result<(), Error> {
        let timed =
            self.ledger.from(EntryId::MIN).filter(|(_, line)| matches!(line.phase, Phase::Available | Phase::Expired));
        timed.map(|&(id, _)| id).collect::<Vec<_>>().into_iter().try_for_each(|id| self.refile(id, now))
    }

    pub(super) fn refile(&mut self, id: EntryId, now: Millis) -> Result<(), Error> {
        let (line, row) = self.find(id)?;
        if line.mark != 0 {
            self.file(id, line, None, row, now);
        }
        Ok(())
    }

    /// Notes that a task has a new result.
    pub(super) fn answer(&mut self, task: EntryId, now: Millis) -> Result<(), Error> {
        match self.find(task)? {
            (Line { mark: 0, phase, .. }, row) => {
                self.changes.push(Change { id: task, row, from: phase, to: phase, retaken: false })
            }
            (line, row) => self.file(task, Line { answered: true, ..line }, None, row, now),
        }
        Ok(())
    }

    /// Files a row under the phase that it is in at `now`. Its `line` still has its former phase and mark, and `old`
    /// is its former row if that was another.
    pub(super) fn file(&mut self, id: EntryId, line: Line, old: Option<&Row>, row: Row, now: Millis) {
        let (from, mark, old) = (line.phase, old.map_or(line.mark, |_| row.mark(id)), old.unwrap_or(&row));
        let to = match row.claim() {
            _ if row.record.is_none() => Phase::Unwritten,
            _ if row.is_outside() => Phase::Outside,
            _ if self.outcomes.is_superseded(id) => Phase::Superseded,
            _ if row.is_completed() => Phase::Completed,
            _ if line.answered => Phase::Answered,
            _ if row.is_withdrawn() => Phase::Withdrawn,
            _ if self.is_unheld(&row) => {
                if now < row.expires() {
                    Phase::Available
                } else {
                    Phase::Expired
                }
            }
            Some(claim) if now < claim.expires && claim.bid != RELEASE_BID => Phase::Claimed,
            _ if now < row.held_until() => Phase::Waiting,
            _ if now < row.expires() => Phase::Available,
            _ => Phase::Expired,
        };
        self.ledger.set(id, line.mark, Line { mark, phase: to, ..line }, row.clone());
        self.remark(id, &row);
        self.digest = None;

        let Timers { holds, leases, graves, .. } = &mut self.timers;
        if from.is_held() {
            holds.remove(&(old.held_until(), id));
        }
        if to.is_held() {
            holds.insert((row.held_until(), id));
        }
        if to.is_live() && (!from.is_live() || row.ends() < old.ends()) {
            leases.insert((row.ends(), id), ());
        } else if line.mark == 0 {
            graves.insert((row.ends(), id), ());
        }
        row.record()
            .inspect(|record| self.recount(record, from, to))
            .inspect(|record| self.note_doubt(record, from, to));
        let retaken = row.claim().is_some_and(|new| old.claim().is_none_or(|old| !old.is_same_take(new)));
        self.changes.push(Change { id, row, from, to, retaken });
    }

    fn collect(&mut self, id: EntryId, now: Millis) -> Result<(), Error> {
        let (line, row) = self.find(id)?;
        if line.mark == 0 || line.phase.is_live() {
            return Ok(());
        }
        let needed = self.needed_by_kin(id, &row)?.max(self.needed(&row));
        if self.timers.is_collectable(needed, now) {
            self.remove(id, line, &row);
        } else {
            self.timers.graves.insert((needed, id), ());
        }
        Ok(())
    }

    /// Until when an entry is needed for its own sake. While its record is in some pack that others keep, a restart
    /// would bring it back with its first lease.
    fn needed(&self, row: &Row) -> Millis {
        let first = row.record().map_or(Millis::MIN, |record| record.expires.max(self.links.needed_until(record)));
        row.ends().max(first)
    }

    /// A result stays as long as its task, which would otherwise seem to have had none. A batch lists a task for as
    /// long as its results last.
    pub(super) fn needed_by_kin(&mut self, id: EntryId, row: &Row) -> Result<Millis, Error> {
        let Some(record) = row.record() else { return Ok(Millis::MIN) };
        let mut kin = Vec::from_iter(record.task().filter(|&task| self.mark(task) != 0));
        if record.tags.contains_key(BATCH_TAG) {
            kin.extend(self.outcomes.results_of(id));
        }
        kin.into_iter().try_fold(Millis::MIN, |until, id| self.row(id).map(|row| until.max(self.needed(&row))))
    }

    /// Drops all that is known of an entry, whatever its phase.
    pub(crate) fn forget(&mut self, id: EntryId) -> Result<(), Error> {
        let (line, row) = self.find(id)?;
        if line.mark != 0 {
            self.timers.holds.remove(&(row.held_until(), id));
            self.remove(id, line, &row);
        }
        for queue in [&mut self.timers.leases, &mut self.timers.graves] {
            if queue.len() > 2 * self.ledger.len() + SWEEP {
                queue.retain(|timer| self.ledger.line(timer.1).mark != 0);
            }
        }
        Ok(())
    }

    fn remove(&mut self, id: EntryId, line: Line, row: &Row) {
        self.ledger.remove(id, line.mark);
        self.declined.remove(&id);
        self.digest = None;
        line.places.into_iter().for_each(|place| self.log.shift(place, Place::default()));
        if let Some(record) = row.record() {
            self.recount(record, line.phase, Phase::Unwritten);
            self.outcomes.remove(record);
            self.links.remove(record);
            self.block_uses.extend(record.payload_ref.clone().map(|cid| (cid, false)));
        }
    }

    fn recount(&mut self, record: &Record, from: Phase, to: Phase) {
        if (from == Phase::Available) != (to == Phase::Available) {
            self.index.set(record, to == Phase::Available);
        }
        let counts = match self.counts.get_mut(&record.schema) {
            Some(counts) => counts,
            None => self.counts.entry(record.schema.clone()).or_default(),
        };
        counts.of(from).into_iter().for_each(|count| *count -= 1);
        counts.of(to).into_iter().for_each(|count| *count += 1);
        if *counts == Counts::default() {
            self.counts.remove(&record.schema);
        }
    }
}

fn pop_due(queue: &mut Queue, until: Millis) -> Option<(Millis, EntryId)> {
    queue.first().filter(|timer| timer.0 <= until).inspect(|&timer| queue.remove(timer))
}
