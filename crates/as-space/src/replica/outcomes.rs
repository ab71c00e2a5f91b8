//! Which results belong to which task, and which of them count.
//!
//! Across a partition a task may be completed twice. Every replica then picks the same winner from the results'
//! own tags, and the losers are superseded, with all that descends from them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use as_wire::space::Record;
use as_wire::{EntryId, Stamp};

use crate::outcome::{CAUSE_TAG, CLAIM_TAG};
use crate::{DeadLetter, Entry};

/// A real result beats a dead letter; then the claim lattice decides.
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
        let mut losers: Vec<_> = match standing {
            _ if self.is_superseded(cause) => vec![record.id],
            Some(std::cmp::Ordering::Less) => vec![record.id],
            Some(std::cmp::Ordering::Greater) => self.standing(cause).collect(),
            _ => Vec::new(),
        };
        self.results.insert((cause, record.id), rank);
        let mut fallen = Vec::new();
        while let Some(loser) = losers.pop() {
            if self.superseded.insert(loser) {
                losers.extend(self.results_of(loser));
                fallen.push(loser);
            }
        }
        Some((cause, fallen))
    }

    pub(crate) fn remove(&mut self, record: &Record) {
        self.superseded.remove(&record.id);
        link(record).map(|(cause, _)| self.results.remove(&(cause, record.id)));
    }

    pub(crate) fn is_superseded(&self, id: EntryId) -> bool {
        self.superseded.contains(&id)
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
    // The integers in the order that `f64::total_cmp` gives.
    let bits = bid.to_bits().cast_signed();
    let bid = Reverse(if bits < 0 { bits ^ i64::MAX } else { bits });
    Some((cause, Rank { real: record.schema.as_str() != DeadLetter::SCHEMA, epoch, bid, stamp: Reverse(stamp) }))
}

fn claim(text: &str) -> Option<(i64, f64, Stamp)> {
    let mut parts = text.splitn(3, ':');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}
