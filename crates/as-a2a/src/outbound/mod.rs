//! Delegating to other parties' agents.
//!
//! A delegation is an errand in its workspace's space. Only a replica of a cell on which that workspace is resident takes
//! it, so the call leaves from there, and no other peer ever sees the credential.

mod client;
mod delegate;
mod registry;
mod taint;
mod throttle;

use std::time::Duration;

use as_space::{Draft, EntryId, Outcome, TaskState, Trace, entry};
use serde::{Deserialize, Serialize};

pub(crate) use self::delegate::Remote;
pub use self::registry::{Enrolment, PeerCredential, Registration};
pub use self::taint::Taint;
pub(crate) use self::throttle::Throttle;
use crate::gateway::errands::Errand;
use crate::protocol::{Artifact, Part, State};
use crate::{Cell, Error, to_json};

/// A message for a remote agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    /// The workspace in whose registry the agent is.
    pub workspace: String,
    /// Its name there.
    pub peer: String,
    /// The message.
    pub parts: Vec<Part>,
    /// One of its skills, if it is a cell with several.
    pub skill: Option<String>,
    /// The remote task that needs this as its input.
    pub task: Option<String>,
    /// The entry on whose behalf this is. A later attempt at that entry picks up the same remote task, and if that
    /// entry is cancelled, so is this.
    pub parent: Option<EntryId>,
    /// Tells apart delegations that are otherwise the same, and with no parent makes a repeat pick up the first.
    pub key: Option<String>,
    /// The trace that the remote agent is told of. By default it is the parent's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
}

/// A delegation as its errand holds it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    /// The id of its message, which is the same at every attempt.
    id: String,
    delegation: Delegation,
}

/// A remote agent's answer. It is another party's words: check [`taint`](Self::taint) before a model reads it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delegated {
    /// Where the remote task came to rest.
    pub state: State,
    /// Its id, unless the agent answered with a message alone.
    pub task: Option<String>,
    /// The text of its artifacts, or with none, of its last message.
    pub text: String,
    /// Its last message.
    pub message: Vec<Part>,
    /// Its artifacts.
    pub artifacts: Vec<Artifact>,
    /// What was found in all that. It always starts with [`Taint::Foreign`].
    pub taint: Vec<Taint>,
}
entry!(Delegated = "agentspaces.a2a.Delegated#v1");

impl Delegation {
    /// Text for an agent of a workspace, with no parent.
    pub fn text(workspace: &str, peer: &str, text: &str) -> Self {
        let (skill, task, parent, key, trace) = Default::default();
        Self {
            workspace: workspace.into(),
            peer: peer.into(),
            parts: vec![Part::text(text)],
            skill,
            task,
            parent,
            key,
            trace,
        }
    }
}

impl Cell {
    /// Has a replica hand the message to a remote agent, and waits until its task ends or needs input.
    pub async fn delegate(&self, delegation: &Delegation) -> Result<Delegated, Error> {
        self.await_delegation(&delegation.workspace, self.order(delegation).await?).await
    }

    /// Writes the errand, or finds the one that an earlier attempt wrote.
    pub(crate) async fn order(&self, delegation: &Delegation) -> Result<EntryId, Error> {
        self.check_resident(&delegation.workspace)?;
        if self.registration(&delegation.workspace, &delegation.peer).is_err() {
            self.records.refresh().await?;
            self.registration(&delegation.workspace, &delegation.peer)?;
        }
        delegation.parts.iter().try_for_each(Part::check).map_err(|fault| Error::Invalid(fault.into()))?;
        let space = self.space(&delegation.workspace)?;
        let (own, repeatable) = (space.new_id(), delegation.parent.is_some() || delegation.key.is_some());
        // Each attempt may have a span of its own, and is the same delegation all the same.
        let (trace, delegation) = (self.trace_of(delegation).await?, Delegation { trace: None, ..delegation.clone() });
        let digest = || format!("{:.32}", blake3::hash(to_json(&delegation).to_string().as_bytes()).to_hex().as_str());
        let id = if repeatable { digest() } else { own.to_string() };
        let draft = Draft::new(&Errand::Delegate(Order { id: id.clone(), delegation }.into()))?;
        let draft = trace.iter().fold(draft, Draft::trace);
        let errand = space.write_draft(draft.key(&id)?.with_id(own).lease(self.lease)).await?.id;
        // One that was refused, or got nowhere, has bought nothing, so it is made afresh.
        match space.inspect(errand).await?.filter(|it| errand != own && it.state == TaskState::Dead) {
            Some(_) => match space.retry(errand).await {
                Err(as_space::Error::NotFailed(..)) => Ok(errand),
                retried => Ok(retried?.id),
            },
            None => Ok(errand),
        }
    }

    async fn trace_of(&self, delegation: &Delegation) -> Result<Option<Trace>, Error> {
        if let (None, Some(parent)) = (&delegation.trace, delegation.parent)
            && let Some(space) = self.ops.spaces().locate(parent).await?
        {
            return Ok(space.inspect(parent).await?.and_then(|report| report.task?.trace()));
        }
        Ok(delegation.trace.clone())
    }

    pub(crate) async fn await_delegation(&self, workspace: &str, errand: EntryId) -> Result<Delegated, Error> {
        let outcome = self.space(workspace)?.outcome(errand, Duration::MAX).await?;
        let no_result = |why| Error::Invalid(format!("the delegation has no answer: {why}"));
        let results = Outcome::into_results(outcome).map_err(no_result)?;
        Ok(results.first().ok_or_else(|| no_result("it was completed with none".into()))?.to()?)
    }
}
