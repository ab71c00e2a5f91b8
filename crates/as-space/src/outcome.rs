//! How a task ends, and the entries that record its attempts.

use as_wire::payload::Value;
use as_wire::space::Claim;
use as_wire::{EntryId, TextMap, Wire, double_text};
use serde::{Deserialize, Serialize};

use crate::replica::Row;
use crate::{Draft, Entry, Error, Found};

/// The tag on a result whose value is its task's id.
pub const CAUSE_TAG: &str = "aspace:cause";
/// The tag on a result that names the claim it was made under: `epoch:bid:stamp`.
pub(crate) const CLAIM_TAG: &str = "aspace:claim";
/// The tag on an [`Attempt`] whose value is its task's id.
pub(crate) const TASK_TAG: &str = "aspace:task";

/// How a task ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// It was completed with these results, in the order written. There are none if the worker gave none, or
    /// speaks only wire 3, which does not link a result to its task.
    Done(Vec<Found<Value>>),
    /// It used up its attempts, or failed for good.
    Dead(DeadLetter),
    /// Its writer withdrew it, or it descends from a result that was superseded.
    Cancelled,
    /// Its lease ended with nobody working on it.
    Expired,
}

/// The result of a task that will not be tried again. It keeps the task, which is collected sooner.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The task's id.
    pub task: EntryId,
    /// The task's schema name.
    #[serde(rename = "type")]
    pub schema: String,
    /// The task's payload.
    pub entry: Value,
    /// The task's tags.
    pub tags: TextMap,
    /// Why it is dead.
    pub error: String,
    /// The latest attempts that ended with a word from their worker.
    pub attempts: Vec<Attempt>,
}

impl Entry for DeadLetter {
    const SCHEMA: &str = "aspace.DeadLetter#v1";
}

/// The record of a take that its worker gave up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// The take's epoch.
    pub epoch: i64,
    /// How many attempts the task had used once this take was over.
    pub spent: u32,
    /// The agent that held it.
    pub worker: String,
    /// What went wrong. `None` for a task that was handed back or deferred, which spends no attempt.
    pub error: Option<String>,
}

impl Entry for Attempt {
    const SCHEMA: &str = "aspace.Attempt#v1";
}

impl Outcome {
    /// The results in what [`Space::outcome`](crate::Space::outcome) gave, or in words why there are none.
    pub fn into_results(outcome: Option<Self>) -> Result<Vec<Found<Value>>, String> {
        match outcome {
            Some(Self::Done(results)) => Ok(results),
            Some(Self::Dead(letter)) => Err(letter.error),
            Some(Self::Cancelled) => Err("it was cancelled".into()),
            Some(Self::Expired) => Err("it expired before any worker finished it".into()),
            None => Err("no result came in time; the task is still in the space".into()),
        }
    }

    pub(crate) fn of_results(rows: &[Row]) -> Result<Self, Error> {
        let mut results = rows.iter().map(|row| Found::of(row, Value::from_bytes)).collect::<Result<Vec<_>, _>>()?;
        results.sort_by(|a, b| a.issued.cmp(&b.issued));
        match results.first().filter(|first| first.schema.as_str() == DeadLetter::SCHEMA) {
            Some(letter) => letter.to().map(Self::Dead),
            None => Ok(Self::Done(results)),
        }
    }
}

impl Attempt {
    /// Which attempt a take of `epoch` is, given the task's records.
    ///
    /// A recorded take is followed by its release, one epoch later. Every other epoch since the last record was a
    /// take that lapsed, and so an attempt.
    pub(crate) fn number(epoch: i64, history: &[Self]) -> u32 {
        let last = history.iter().filter(|attempt| attempt.epoch < epoch).max_by_key(|attempt| attempt.epoch);
        let (spent, released) = last.map_or((0, 0), |last| (last.spent, last.epoch.saturating_add(1)));
        spent.saturating_add(epoch.saturating_sub(released).clamp(1, u32::MAX.into()) as u32)
    }
}

impl Draft {
    /// Marks this as a result of the task that `claim` holds.
    pub(crate) fn caused_by(mut self, claim: &Claim) -> Self {
        self.tags.insert(CAUSE_TAG.into(), claim.entry.to_string());
        self.tags.insert(CLAIM_TAG.into(), format!("{}:{}:{}", claim.epoch, double_text(claim.bid), claim.stamp));
        self
    }
}
