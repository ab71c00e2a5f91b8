//! One line of the chain, and the check of many.

use std::cmp::Ordering;

use as_wire::Millis;
use serde::{Deserialize, Serialize};

use super::Head;
use crate::{Amount, Proposal, Usage};

/// One record of the ledger. It is stored and exported as one line of JSON, and its hash is of that text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Line {
    /// Its number, from 1.
    pub seq: u64,
    /// The BLAKE3 hash of the line before, or for the first the replica's peer id.
    pub prev: String,
    /// When, in milliseconds since the Unix epoch.
    pub at: Millis,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

/// What a [`Line`] records.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Event {
    /// A proposal may go ahead.
    Admitted {
        /// The proposal.
        #[serde(flatten)]
        proposal: Proposal,
        /// What it is charged.
        cost: Amount,
    },
    /// It may not.
    Refused {
        /// The proposal.
        #[serde(flatten)]
        proposal: Proposal,
        /// What its actor is told.
        reason: String,
    },
    /// Admitted work has ended.
    Settled {
        /// Its proposal.
        #[serde(flatten)]
        proposal: Proposal,
        /// When that was admitted.
        admitted: Millis,
        /// How it ended, in one word.
        outcome: String,
        /// What is added to its charge.
        correction: Amount,
        /// What it used.
        usage: Usage,
    },
    /// The replica started, and its chain did not hold the head that it had shared.
    Broken {
        /// That head's number.
        shared_seq: u64,
        /// Its hash.
        shared_hash: String,
    },
    /// The replica has dropped its oldest lines, whose sums stand.
    Trimmed {
        /// The last of them.
        through: u64,
    },
}

/// The line with which an export starts.
#[derive(Serialize, Deserialize)]
pub(super) struct Heading {
    pub(super) head: Head,
}

/// Checks one replica's chain, a line at a time, against the head that it comes with and the one that the fleet holds.
pub struct Audit {
    /// The fleet's; and once the first line has said whose chain this is, only that one's.
    heads: Vec<Head>,
    own: Option<Head>,
    seq: u64,
    hash: String,
    /// How many lines the chain lacks at its start, and how many it says were trimmed.
    skipped: u64,
    trimmed: u64,
}

/// What an [`Audit`] found wrong.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// A line is not what was written.
    #[error("record {0} of the ledger has been edited")]
    Edited(u64),
    /// A line is missing.
    #[error("record {0} of the ledger has been removed")]
    Removed(u64),
    /// The chain is shorter than its signed head.
    #[error("the ledger's tail has been cut: it ends at record {0}, and its signed head is record {1}")]
    Cut(u64, u64),
    /// The replica itself found that it had lost records.
    #[error("at record {0} the replica found that its ledger no longer held record {1}, which it had signed")]
    Broken(u64, u64),
    /// The chain goes on past its signed head.
    #[error("record {0} of the ledger has been added after its signed head")]
    Added(u64),
    /// No head vouches for the chain.
    #[error("the fleet holds no signed head for this ledger; check that it is of this cell")]
    Unvouched,
}

pub(super) fn hash(line: &[u8]) -> String {
    blake3::hash(line).to_hex().as_str().into()
}

impl Audit {
    /// An audit of any chain that one of `heads` is of.
    pub fn new(heads: Vec<Head>) -> Self {
        Self { heads, own: None, seq: 0, hash: String::new(), skipped: 0, trimmed: 0 }
    }

    /// Checks the next line.
    pub fn push(&mut self, text: &str) -> Result<(), Fault> {
        if self.seq == 0
            && let Ok(Heading { head }) = serde_json::from_str(text)
        {
            self.own = Some(head.is_signed().then_some(head).ok_or(Fault::Unvouched)?);
            return Ok(());
        }
        let line: Line = serde_json::from_str(text).map_err(|_| Fault::Edited(self.seq.saturating_add(1)))?;
        if self.seq == 0
            && line.seq > 1
            && let Some(own) = &self.own
        {
            // Only its head says whose chain this is, and a later line must account for those that it lacks.
            self.heads.retain(|head| head.replica == own.replica);
            (self.skipped, self.seq, self.hash) = (line.seq - 1, line.seq - 1, line.prev.clone());
        }
        let seq = self.seq.saturating_add(1);
        if line.seq != seq {
            return Err(if line.seq > seq && line.prev != self.hash {
                Fault::Removed(seq)
            } else {
                Fault::Edited(seq)
            });
        }
        if seq == 1 {
            self.heads.retain(|head| head.replica == line.prev);
            self.own.take_if(|head| head.replica != line.prev);
        } else if line.prev != self.hash {
            return Err(Fault::Edited(self.seq));
        }
        (self.seq, self.hash) = (seq, hash(text.as_bytes()));
        if let Event::Trimmed { through } = line.event {
            self.trimmed = through;
        }
        match line.event {
            Event::Broken { shared_seq, .. } => Err(Fault::Broken(seq, shared_seq)),
            _ if self.heads.iter().chain(&self.own).any(|head| head.seq == seq && head.hash != self.hash) => {
                Err(Fault::Edited(seq))
            }
            _ => Ok(()),
        }
    }

    /// How many lines the chain lacks at its start. [`finish`](Self::finish) checks that its replica trimmed them.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Checks that the chain ends at its head. Gives that, and how many more lines the fleet knows the replica to have.
    pub fn finish(mut self) -> Result<(Head, u64), Fault> {
        let latest = self.heads.pop().ok_or(Fault::Unvouched)?;
        let (later, head) = (latest.seq.saturating_sub(self.seq), self.own.unwrap_or(latest));
        match self.seq.cmp(&head.seq) {
            Ordering::Less => Err(Fault::Cut(self.seq, head.seq)),
            Ordering::Equal if self.skipped > self.trimmed => Err(Fault::Removed(self.trimmed + 1)),
            Ordering::Equal => Ok((head, later)),
            Ordering::Greater => Err(Fault::Added(head.seq + 1)),
        }
    }
}
