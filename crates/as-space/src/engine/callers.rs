//! Those who wait for a task's outcome.

use std::collections::BTreeMap;
use std::time::Duration;

use as_wire::EntryId;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::acks::{Acks, Due};
use super::deadline;
use crate::Error;
use crate::outcome::Ending;
use crate::replica::{Phase, Replica};
use crate::spaces::Reply;

/// A wire-3 member relays a result and its completion apart, so the result may come this much later.
const STRAGGLER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Callers {
    waiting: FxHashMap<EntryId, SmallVec<[Caller; 1]>>,
    /// How many tasks were waited on after those who had gone were last cleared out.
    cleared: usize,
    /// The tasks to look at in this turn.
    woken: Vec<EntryId>,
    /// Tasks completed with no result so far, and when to stop expecting one.
    bare: BTreeMap<EntryId, Instant>,
}

struct Caller {
    wait: bool,
    reply: Reply<Option<Ending>>,
}

impl Callers {
    pub(super) fn add(&mut self, task: EntryId, wait: bool, reply: Reply<Option<Ending>>) {
        if self.waiting.len() > 2 * self.cleared + 1024 {
            self.waiting.retain(|_, callers| callers.iter().any(|caller| !caller.reply.is_closed()));
            self.cleared = self.waiting.len();
        }
        let callers = self.waiting.entry(task).or_default();
        callers.retain(|caller| !caller.reply.is_closed());
        callers.push(Caller { wait, reply });
        self.woken.push(task);
    }

    pub(super) fn wake(&mut self, task: EntryId) {
        if self.waiting.contains_key(&task) {
            self.woken.push(task);
        }
    }

    pub(super) fn serve(&mut self, replica: &mut Replica, stragglers: bool, acks: &mut Acks) -> Result<(), Error> {
        let now = Instant::now();
        self.woken.extend(self.bare.iter().filter(|(_, until)| **until <= now).map(|(&task, _)| task));
        for asked in std::mem::take(&mut self.woken) {
            let Some(callers) = self.waiting.remove(&asked) else { continue };
            let task = replica.head(asked)?;
            if task == asked && replica.phase(task).is_live() && callers.iter().all(|caller| caller.wait) {
                self.waiting.insert(task, callers);
                continue;
            }
            let results = replica.results(task).into_iter().map(|id| replica.row(id)).collect::<Result<Vec<_>, _>>()?;
            let outcome = match replica.phase(task) {
                _ if !results.is_empty() => Some(Ending::Results(results)),
                Phase::Completed
                    if stragglers && now < *self.bare.entry(task).or_insert_with(|| deadline(STRAGGLER)) =>
                {
                    None
                }
                Phase::Completed => Some(Ending::Results(results)),
                Phase::Withdrawn | Phase::Superseded => Some(Ending::Cancelled),
                Phase::Expired => Some(Ending::Expired),
                _ => None,
            };
            for (outcome, caller) in std::iter::repeat_n(outcome, callers.len()).zip(callers) {
                match outcome {
                    Some(outcome) => acks.after_flush(Due::Outcome(caller.reply, outcome)),
                    None if caller.wait => self.waiting.entry(task).or_default().push(caller),
                    None => _ = caller.reply.send(Ok(None)),
                }
            }
        }
        self.bare.retain(|task, _| self.waiting.contains_key(task));
        Ok(())
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.bare.values().copied().min()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
