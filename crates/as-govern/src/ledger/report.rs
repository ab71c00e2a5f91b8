//! What an operator is shown of the ledgers, whatever their door.

use std::num::NonZeroU64;
use std::pin::pin;

use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;

use super::{Audit, Fault, Head, Ledger, usage};
use crate::{Amount, Error, Records, Tally, Usage};

/// What one actor has used, on all replicas together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Used {
    workspace: String,
    caller: String,
    tasks: u64,
    refused: u64,
    cost: Amount,
    #[serde(flatten)]
    usage: Usage,
}

/// A chain that is whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Verified {
    replica: String,
    records: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    head: Option<String>,
    /// How many more records the fleet knows its replica to have.
    later: u64,
    /// How many of its oldest records its replica has dropped, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    trimmed: Option<NonZeroU64>,
}

impl Used {
    /// One for each actor, as far as the replicas have shared their sums.
    pub fn all(records: &Records) -> Vec<Self> {
        let row = |((workspace, caller), Tally { tasks, refused, cost, usage, .. })| Self {
            workspace,
            caller,
            tasks,
            refused,
            cost,
            usage,
        };
        usage(records).into_iter().map(row).collect()
    }
}

impl Verified {
    /// Checks the lines of an [export](Ledger::export) against the heads in `records`.
    pub async fn export(records: &Records, lines: impl Stream<Item = String>) -> Result<Self, Fault> {
        let (mut audit, mut lines) = (Audit::new(Head::all(records)), pin!(lines));
        while let Some(line) = lines.next().await {
            match line.trim_start_matches('\u{feff}').trim() {
                "" => {}
                text => audit.push(text)?,
            }
            tokio::task::coop::consume_budget().await;
        }
        let trimmed = NonZeroU64::new(audit.skipped());
        let (Head { replica, seq, hash, .. }, later) = audit.finish()?;
        Ok(Self { replica, records: seq, head: Some(hash), later, trimmed })
    }
}

impl Ledger {
    /// Checks this replica's own chain.
    pub async fn verify(&self) -> Result<Result<Verified, Fault>, Error> {
        let (mut lines, mut failure) = (self.export().await?.peekable(), None);
        if lines.peek().is_none() {
            let replica = self.local().id().to_string();
            return Ok(Ok(Verified { replica, records: 0, head: None, later: 0, trimmed: None }));
        }
        let lines = lines.map_while(|line| match line {
            Ok(line) => Some(String::from_utf8_lossy(&line).into_owned()),
            Err(error) => (failure = Some(error), None).1,
        });
        let verdict = Verified::export(&self.records, stream::iter(lines)).await;
        failure.map_or(Ok(verdict), Err)
    }
}
