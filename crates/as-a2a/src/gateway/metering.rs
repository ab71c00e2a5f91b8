//! From the outcome of admitted work to its settlement on the ledger.

use std::sync::Arc;
use std::time::Duration;

use as_govern::ledger::{Admitted, Settlement};
use as_govern::{Action, Proposal};
use as_space::{CAUSE_TAG, EntryId, Outcome, Space};

use super::Replica;
use crate::protocol::{State, size};
use crate::turn::{Answer, Change};
use crate::{Delegated, Error};

impl Replica {
    /// Goes on waiting for what earlier runs admitted.
    pub(super) fn resume(self: &Arc<Self>) -> Result<(), Error> {
        for admitted in self.ledger.unsettled()? {
            let Proposal { actor, action, .. } = &admitted.proposal;
            let place = (*action != Action::Delegate).then(|| self.acceptance.enter(actor, true)).transpose()?;
            self.spawn(|replica| async move { drop((replica.settle(admitted, false).await, place)) });
        }
        Ok(())
    }

    /// Waits for the end of admitted work, and meters it. Unless its entry is `certain` to exist, it may be void.
    pub(crate) async fn settle(&self, admitted: Admitted, certain: bool) -> Option<Outcome> {
        let settled = async {
            let (space, entry) = (self.cell.space(&admitted.proposal.actor.workspace)?, admitted.proposal.task);
            let outcome = match entry {
                Some(entry) if certain || exists(&space, entry).await? => space.outcome(entry, Duration::MAX).await?,
                _ => None,
            };
            self.ledger.settle(admitted, entry.zip(outcome.as_ref()).map_or_else(Settlement::void, settlement))?;
            Ok::<_, Error>(outcome)
        };
        settled.await.inspect_err(|error| self.notice(format!("cannot meter a task: {error}"))).ok()?
    }
}

/// A member may have the entry though this peer, killed before its flush, does not.
async fn exists(space: &Space, entry: EntryId) -> Result<bool, Error> {
    if space.inspect(entry).await?.is_none() {
        space.refresh().await?;
    }
    Ok(space.inspect(entry).await?.is_some())
}

fn settlement((entry, outcome): (EntryId, &Outcome)) -> Settlement {
    let results = if let Outcome::Done(results) = outcome { &results[..] } else { &[] };
    // Two replicas have admitted one task at once, and the other's entry has run.
    if results.first().is_some_and(|result| result.tags.get(CAUSE_TAG) != Some(&entry.to_string())) {
        return Settlement::void();
    }
    let (state, cost, bytes) = if let Some((Answer { state, cost, changes, message, .. }, _)) = Answer::among(results) {
        let parts = changes
            .iter()
            .filter_map(|it| if let Change::Artifact { artifact, .. } = it { Some(&artifact.parts) } else { None });
        (state, cost, size(parts.flatten()) + message.map_or(0, |text| text.len() as u64))
    } else if let Some(Delegated { state, artifacts, .. }) = results.first().and_then(|found| found.to().ok()) {
        (state, None, size(artifacts.iter().flat_map(|artifact| &artifact.parts)))
    } else {
        (if *outcome == Outcome::Cancelled { State::Canceled } else { State::Failed }, None, 0)
    };
    Settlement { outcome: state.word(), cost, bytes }
}
