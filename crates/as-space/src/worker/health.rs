//! Telling a broken worker from bad tasks.
//!
//! Different tasks failing in a row point at the worker. A task that has failed before, with a success since or on
//! another worker, says nothing about it.

use std::collections::{BTreeMap, BTreeSet};

use as_wire::EntryId;

const REMEMBERED: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Health {
    /// How often each task has failed here since the last success.
    streak: BTreeMap<EntryId, u32>,
    /// How many of those had nothing against them before.
    surprises: u32,
    /// Tasks that failed here before a success.
    suspects: BTreeSet<EntryId>,
}

/// Whose fault a failure is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Blame {
    Task,
    Worker,
    /// The next few tasks will show.
    Unclear,
}

impl Health {
    /// The worker is to blame from the `limit`th surprise on, or never if that is zero.
    pub(super) fn note_failure(&mut self, task: EntryId, attempt: u32, limit: u32) -> Blame {
        if self.streak.len() >= REMEMBERED {
            self.streak.pop_last();
        }
        let failures = self.streak.entry(task).or_default();
        *failures += 1;
        let surprise = *failures == 1 && attempt == 1 && !self.suspects.contains(&task);
        self.surprises = self.surprises.saturating_add(surprise.into());
        match limit {
            1.. if self.surprises >= limit => Blame::Worker,
            1.. if surprise => Blame::Unclear,
            _ => Blame::Task,
        }
    }

    pub(super) fn note_success(&mut self) {
        self.surprises = 0;
        self.suspects.extend(std::mem::take(&mut self.streak).into_keys());
        while self.suspects.len() > REMEMBERED {
            self.suspects.pop_first();
        }
    }

    /// How often a task has failed here, with nothing succeeding since the first time.
    pub(super) fn failures(&self, task: EntryId) -> u32 {
        self.streak.get(&task).copied().unwrap_or(0)
    }

    pub(super) fn failed(&self) -> impl Iterator<Item = EntryId> {
        self.streak.keys().copied()
    }
}
