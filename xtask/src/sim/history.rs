//! What a fleet's users were told, and whether it keeps the promises.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use agentspaces::Outcome;
use agentspaces::space::{EntryId, Written};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) number: usize,
    pub(super) takes: Duration,
    pub(super) script: Script,
    pub(super) padding: String,
}

/// What a task's handler does.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Script {
    Succeed,
    FailOnce,
    DeferOnce,
    FailForGood,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Done {
    pub(super) number: usize,
}

agentspaces::entry!(Task = "sim.Task#v1", Done = "sim.Done#v1");

/// One disk of one host. What was flushed on it stays known there until it is lost.
pub(super) type Disk = (&'static str, u32);

pub(super) struct History {
    began: Instant,
    /// Nothing goes wrong in this run, so each task must start only as often as its script asks.
    calm: bool,
    /// The host that was last told to stop. A write that its stop cuts short may have one copy, and says so.
    pub(super) stopped: Option<&'static str>,
    pub(super) tasks: Vec<Record>,
    pub(super) log: Vec<String>,
    lost: BTreeSet<Disk>,
    violation: Option<String>,
}

pub(super) struct Record {
    pub(super) task: Task,
    /// Each acknowledged write of it, and where. A task with a key may be written several times.
    pub(super) writes: Vec<(Written, Disk)>,
    cancelled: bool,
    starts: u32,
    /// Where a caller has been given its outcome, and whether that was a result.
    told: BTreeMap<Disk, bool>,
}

impl History {
    pub(super) fn new(calm: bool) -> Self {
        let (stopped, tasks, log, lost, violation) = Default::default();
        Self { began: Instant::now(), calm, stopped, tasks, log, lost, violation }
    }

    pub(super) fn note(&mut self, text: impl Display) {
        self.log.push(format!("{:9.3} {text}", self.began.elapsed().as_secs_f64()));
    }

    pub(super) fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            let violation = violation();
            self.note(format_args!("VIOLATION: {violation}"));
            self.violation = Some(violation);
        }
    }

    pub(super) fn verdict(&self) -> Result<(), String> {
        self.violation.clone().map_or(Ok(()), Err)
    }

    pub(super) fn add(&mut self, task: Task) {
        self.tasks.push(Record { task, writes: Vec::new(), cancelled: false, starts: 0, told: BTreeMap::new() });
    }

    pub(super) fn acknowledged(&mut self, number: usize, written: Written, disk: Disk) {
        self.note(format_args!("{} wrote task {number} as {}, with {} copies", disk.0, written.id, written.copies));
        self.tasks[number].writes.push((written, disk));
        let healthy = self.calm && self.stopped != Some(disk.0);
        self.require(written.copies == 2 || !healthy, || format!("task {number} has one copy in a healthy fleet"));
    }

    pub(super) fn cancelling(&mut self, number: usize, disk: Disk) {
        self.note(format_args!("{} cancels task {number}", disk.0));
        self.tasks[number].cancelled = true;
    }

    pub(super) fn started(&mut self, number: usize, epoch: i64, disk: Disk) {
        self.note(format_args!("{} starts task {number} at epoch {epoch}", disk.0));
        let record = &mut self.tasks[number];
        record.starts += 1;
        let allowed = 1 + u32::from(matches!(record.task.script, Script::FailOnce | Script::DeferOnce));
        // Across a partition, a task that is finished may turn out to be the duplicate of one that is not.
        let (starts, finished) = (record.starts, record.told.get(&disk) == Some(&true) && !record.task.is_keyed());
        self.require(starts <= allowed || !self.calm, || {
            format!("a healthy fleet started task {number} {starts} times")
        });
        self.require(!finished, || format!("{} started task {number} after giving its result", disk.0));
    }

    /// Checks what a caller on `disk` is told of a task now.
    pub(super) fn told(&mut self, number: usize, outcome: Option<&Outcome>, disk: Disk) {
        let record = &mut self.tasks[number];
        let done = matches!(outcome, Some(Outcome::Done(_)));
        let before = if outcome.is_some() { record.told.insert(disk, done) } else { record.told.get(&disk).copied() };
        let sound = match outcome {
            Some(Outcome::Done(results)) => {
                let right = matches!(&results[..], [result] if result.to() == Ok(Done { number }));
                right && record.task.script != Script::FailForGood
            }
            Some(Outcome::Dead(letter)) => {
                record.task.script == Script::FailForGood
                    || !self.calm && letter.attempts.iter().any(|it| it.spent >= 5)
            }
            Some(Outcome::Cancelled) => record.cancelled,
            other => other.is_none(),
        };
        // The outcome of a duplicate gives way to that of the entry which turns out to be the first under its key.
        let kept = before.is_none_or(|was_done| outcome.is_some() && done >= was_done) || record.task.is_keyed();
        if before.is_none() && outcome.is_some() {
            self.note(format_args!("{} has an outcome for task {number}", disk.0));
        }
        self.require(sound, || format!("{} gave task {number} the wrong outcome: {outcome:.200?}", disk.0));
        self.require(kept, || format!("{} has forgotten the outcome that it gave for task {number}", disk.0));
    }

    pub(super) fn lose(&mut self, disk: Disk) {
        self.lost.insert(disk);
    }

    /// The ids under which a task must still be known.
    pub(super) fn promised(&self, number: usize) -> Vec<EntryId> {
        let safe = |(written, disk): &&(Written, Disk)| written.copies == 2 || !self.lost.contains(disk);
        self.tasks[number].writes.iter().filter(safe).map(|(written, _)| written.id).collect()
    }
}

impl Task {
    pub(super) fn is_keyed(&self) -> bool {
        self.number % 7 == 3
    }
}
