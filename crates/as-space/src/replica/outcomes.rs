//! Which results belong to which task, and which of them count.
//!
//! Across a partition a task may be completed twice. Every replica then picks the same winner from the results'
//! own tags, and the losers are superseded, with all that descends from them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use as_wire::space::Record;
use as_wire::{EntryId, Stamp};

use crate::tags::{CAUSE_TAG, CLAIM_TAG};
use crate::{Cancellation, DeadLetter, Entry};

/// A real result beats a dead letter or a cancellation; then the claim lattice decides.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    real: bool,
    epoch: i64,
    bid: Reverse<i64>,
    stamp: Reverse<Stamp>,
}

#[derive(Debug, Default)]
pub(crate) struct Outcomes {
    /// By task, then result.
    results: BTreeMap<(EntryId, EntryId), Rank>,
    superseded: BTreeSet<EntryId>,
}

impl Outcomes {
    /// Notes a new entry. If it is a result, gives its task and the entries that it leaves superseded.
    pub(crate) fn add(&mut self, record: &Record) -> Option<(EntryId, Vec<EntryId>)> {
        let (cause, rank) = link(record)?;
        let standing = self.standing(cause).next().map(|id| rank.cmp(&self.results[&(cause, id)]));
        let losers = match standing {
            _ if self.is_superseded(cause) => vec![record.id],
            Some(std::cmp::Ordering::Less) => vec![record.id],
            Some(std::cmp::Ordering::Greater) => self.standing(cause).collect(),
            _ => Vec::new(),
        };
        self.results.insert((cause, record.id), rank);
        Some((cause, self.supersede(losers)))
    }

    /// Supersedes entries and all that descends from them. Gives those that stood until now.
    pub(crate) fn supersede(&mut self, mut losers: Vec<EntryId>) -> Vec<EntryId> {
        let mut fallen = Vec::new();
        while let Some(loser) = losers.pop() {
            if self.superseded.insert(loser) {
                losers.extend(self.results_of(loser));
                fallen.push(loser);
            }
        }
        fallen
    }

    pub(crate) fn remove(&mut self, record: &Record) {
        self.superseded.remove(&record.id);
        link(record).map(|(cause, _)| self.results.remove(&(cause, record.id)));
    }

    pub(crate) fn is_superseded(&self, id: EntryId) -> bool {
        self.superseded.contains(&id)
    }

    pub(crate) fn has_real_result(&self, task: EntryId) -> bool {
        self.standing(task).any(|result| self.results[&(task, result)].real)
    }

    /// Every result of a task.
    pub(crate) fn results_of(&self, task: EntryId) -> impl Iterator<Item = EntryId> {
        self.results.range((task, EntryId::MIN)..=(task, EntryId::MAX)).map(|((_, result), _)| *result)
    }

    /// The results of a task that count.
    pub(crate) fn standing(&self, task: EntryId) -> impl Iterator<Item = EntryId> {
        self.results_of(task).filter(|&result| !self.is_superseded(result))
    }
}

fn link(record: &Record) -> Option<(EntryId, Rank)> {
    let cause = record.tags.get(CAUSE_TAG)?.parse().ok()?;
    // A worker in another language may name the task and not the claim. Its results rank last, and together.
    let unnamed = || Some((0, 0.0, Stamp { millis: 0, counter: 0, node: record.issuer.peer().into() }));
    let (epoch, bid, stamp) = record.tags.get(CLAIM_TAG).map_or_else(unnamed, |text| claim(text))?;
    let real = ![DeadLetter::SCHEMA, Cancellation::SCHEMA].contains(&record.schema.as_str());
    Some((cause, Rank { real, epoch, bid: Reverse(ordered(bid)), stamp: Reverse(stamp) }))
}

/// An integer for each bid, in the order that `f64::total_cmp` gives.
pub(crate) fn ordered(bid: f64) -> i64 {
    let bits = bid.to_bits().cast_signed();
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn claim(text: &str) -> Option<(i64, f64, Stamp)> {
    let mut parts = text.splitn(3, ':');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}
