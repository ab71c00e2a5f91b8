//! Which results belong to which task, and which of them count.
//!
//! Across a partition a task may be completed twice. Every replica then picks the same winner from the results'
//! own tags, and the losers are superseded, with all that descends from them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use as_wire::EntryId;

use super::sorted::Sorted;
use crate::item::Record;
use crate::{Cancellation, DeadLetter, Entry};

#[derive(Debug, Default)]
pub(crate) struct Outcomes {
    /// By task, then result: whether it is a real one.
    results: Sorted<(EntryId, EntryId), bool>,
    superseded: BTreeSet<EntryId>,
    /// Tasks that are known only by their results.
    awaited: BTreeSet<EntryId>,
}

impl Outcomes {
    /// Notes a new result, given one of those that stand for its task. Gives the entries that it leaves superseded.
    pub(crate) fn add(&mut self, record: &Record, rival: Option<&Record>, task_known: bool) -> Vec<EntryId> {
        let Some(task) = record.task() else { return Vec::new() };
        let losers = match rival.map(|rival| rank(record).cmp(&rank(rival))) {
            _ if self.is_superseded(task) => vec![record.id],
            Some(std::cmp::Ordering::Less) => vec![record.id],
            Some(std::cmp::Ordering::Greater) => self.standing(task).collect(),
            _ => Vec::new(),
        };
        self.awaited.extend((!task_known).then_some(task));
        self.results.insert((task, record.id), is_real(record));
        self.supersede(losers)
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

    /// Forgets a result, or the fact that an entry was superseded.
    pub(crate) fn remove(&mut self, record: &Record) {
        self.superseded.remove(&record.id);
        if let Some(task) = record.task() {
            self.results.remove((task, record.id));
            if self.awaited.contains(&task) && self.results_of(task).next().is_none() {
                self.awaited.remove(&task);
            }
        }
    }

    /// Whether a task that was not known has results. Ask when it comes.
    pub(crate) fn is_awaited(&mut self, task: EntryId) -> bool {
        self.awaited.remove(&task)
    }

    pub(crate) fn is_superseded(&self, id: EntryId) -> bool {
        self.superseded.contains(&id)
    }

    pub(crate) fn has_real_result(&self, task: EntryId) -> bool {
        self.standing(task).any(|result| self.results.get((task, result)) == Some(&true))
    }

    /// Every result of a task.
    pub(crate) fn results_of(&self, task: EntryId) -> impl Iterator<Item = EntryId> {
        self.results.from((task, EntryId::MIN)).map_while(move |&((of, result), _)| (of == task).then_some(result))
    }

    /// The results of a task that count.
    pub(crate) fn standing(&self, task: EntryId) -> impl Iterator<Item = EntryId> {
        self.results_of(task).filter(|&result| !self.is_superseded(result))
    }
}

/// A real result beats a dead letter or a cancellation; then the claim lattice decides.
fn rank(record: &Record) -> impl Ord {
    record.cause.as_ref().map(|it| (is_real(record), it.epoch, Reverse(ordered(it.bid)), Reverse(&it.stamp)))
}

fn is_real(record: &Record) -> bool {
    ![DeadLetter::SCHEMA, Cancellation::SCHEMA].contains(&record.schema.as_str())
}

/// An integer for each bid, in the order that `f64::total_cmp` gives.
pub(crate) fn ordered(bid: f64) -> i64 {
    let bits = bid.to_bits().cast_signed();
    if bits < 0 { bits ^ i64::MAX } else { bits }
}
