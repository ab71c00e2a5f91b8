//! One delegation, on the replica that has taken it.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use as_govern::data::TAINT_TAG;
use as_govern::ledger::{Admitted, Settlement};
use as_govern::{Action, Actor, Kind, Proposal};
use as_space::{Draft, EntryId, Failure, Job, Outcome, Space, Trace};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Delegated, Order, taint};
use crate::gateway::Replica;
use crate::gateway::errands::{Chore, Errand, cancel_if_live};
use crate::protocol::rpc::Method;
use crate::protocol::{Artifact, Event, Message, Part, State, Task, size};
use crate::turn::lease_of;
use crate::{Error, to_json};

/// How many attempts an agent gets that cannot be reached to begin with.
const FIRST_ATTEMPTS: u32 = 3;
/// The wait between two looks at a remote task grows by half each time, between these.
const SHORTEST_LOOK: Duration = Duration::from_millis(5);
const LONGEST_LOOK: Duration = Duration::from_secs(5);
/// How long a parent that is not here is looked for. It may have been collected, or never written.
const PARENT_PATIENCE: Duration = Duration::from_hours(24);

/// A task that a remote agent has started for us.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Remote {
    peer: String,
    task: String,
    delegation: EntryId,
    parent: Option<EntryId>,
}

impl Replica {
    pub(crate) async fn delegate(
        self: &Arc<Self>,
        workspace: &str,
        job: &Job<Errand>,
        order: &Order,
    ) -> Result<Draft, Failure> {
        let (space, peer) = (self.cell.space(workspace)?, &order.delegation.peer);
        let actor = Actor { name: job.issuer.to_string(), kind: Kind::Member, workspace: workspace.into() };
        let answer = async {
            let _running = self.throttle.enter().await;
            let (mut event, mut look) = (self.begin(&space, actor, job, order).await?, SHORTEST_LOOK);
            while let Event::Task(Task { id, status, .. }) = &event
                && !status.state.is_at_rest()
            {
                tokio::time::sleep(look).await;
                look = LONGEST_LOOK.min(look + look / 2);
                event = self.look(workspace, peer, id, job.trace()).await?;
            }
            Ok::<_, Failure>(event)
        };
        let event = tokio::select! {
            biased;
            Err(error) = self.follow_parent(&space, job.id, order.delegation.parent) => return Err(error.into()),
            event = answer => event?,
        };
        let delegated = delegated(event, self.client(workspace, peer)?.secret.as_deref())?;
        let labels: Vec<_> = delegated.taint.iter().filter_map(|it| Some(to_json(it).as_str()?.to_owned())).collect();
        Ok(Draft::new(&delegated)
            .map_err(|error| Failure::Fatal(error.to_string()))?
            .lease(lease_of(job))
            .tag(TAINT_TAG, labels.join(","))?)
    }

    /// Cancels a remote task once its delegation is abandoned, or if it waits for input, once that one's parent is.
    pub(crate) async fn recall(&self, workspace: &str, remote: &Remote, trace: Option<Trace>) -> Result<(), Failure> {
        let Remote { peer, task, delegation, parent } = remote;
        if let Some(Outcome::Done(results)) = self.cell.space(workspace)?.outcome(*delegation, Duration::MAX).await? {
            let waits = results.iter().any(|found| found.to().is_ok_and(|it: Delegated| !it.state.is_final()));
            match parent {
                Some(parent) if waits && self.is_abandoned(*parent).await? => {}
                _ => return Ok(()),
            }
        }
        match self.ask::<Value>(workspace, peer, Method::Cancel, json!({ "id": task }), trace).await {
            Ok(_) | Err(Error::Declined(_)) => Ok(()),
            Err(error) => Err(failure(error, true)),
        }
    }

    /// The remote task that an earlier attempt started, or else a new one.
    async fn begin(
        self: &Arc<Self>,
        space: &Space,
        actor: Actor,
        job: &Job<Errand>,
        order: &Order,
    ) -> Result<Event, Failure> {
        for id in space.batch(&remotes_of(job.id)).await? {
            if let Some(Errand::Chore(sealed)) = space.inspect(id).await?.and_then(|report| report.task?.to().ok())
                && let Chore::Recall(remote) = self.open_chore(space, id, &sealed)?
                && remote.delegation == job.id
            {
                return self.look(&actor.workspace, &remote.peer, &remote.task, job.trace()).await;
            }
        }
        // Were this dropped between the send and the record of its task, a cancellation would never reach that task.
        let ((tell, started), errand, order, trace) = (oneshot::channel(), job.id, order.clone(), job.trace());
        self.spawn(|replica| async move {
            let mut admitted = None;
            let event = replica.start(&actor, errand, &order, trace, &mut admitted).await;
            _ = tell.send(event);
            if let Some(admitted) = admitted {
                replica.settle(admitted, true).await;
            }
        });
        started.await.map_err(|_| Failure::Defer)?.map_err(|error| failure(error, job.attempt < FIRST_ATTEMPTS))
    }

    /// The gate, the pin, the credential and the send. What may have been sent is left in `admitted`, to be settled.
    async fn start(
        &self,
        actor: &Actor,
        errand: EntryId,
        order: &Order,
        trace: Option<Trace>,
        admitted: &mut Option<Admitted>,
    ) -> Result<Event, Error> {
        let Order { id, delegation } = order;
        if !self.ledger.is_open(errand)? {
            let (subject, bytes) = (delegation.peer.clone(), size(&delegation.parts));
            let proposal =
                Proposal { task: Some(errand), bytes, ..Proposal::new(actor.clone(), Action::Delegate, subject) };
            *admitted = Some(self.ledger.admit(&*self.gate, proposal).await??);
        }
        let verified = self.verify_pin(actor, &delegation.peer).await;
        let client = verified.and_then(|()| self.client(&actor.workspace, &delegation.peer));
        let message = Message {
            message_id: format!("{id}-{errand}"),
            task_id: delegation.task.clone(),
            parts: delegation.parts.clone(),
            metadata: delegation.skill.clone().map(|skill| [("skill".into(), skill.into())].into_iter().collect()),
            ..Message::default()
        };
        let params = json!({ "message": message, "configuration": { "returnImmediately": true, "historyLength": 0 } });
        let (unsent, event) = match client {
            Ok(client) => (false, client.call(Method::Send, params, &message.message_id, trace.as_ref()).await),
            Err(error) => (true, Err(error)),
        };
        if let Some(void) = admitted.take_if(|_| unsent || matches!(event, Err(Error::Declined(_) | Error::Busy))) {
            self.ledger.settle(void, Settlement::void())?;
        }
        if let Ok(Event::Task(Task { id, .. })) = &event {
            let (peer, parent, space) =
                (delegation.peer.clone(), delegation.parent, self.cell.space(&actor.workspace)?);
            let recall = Chore::Recall(Remote { peer, task: id.clone(), delegation: errand, parent });
            let draft = trace.iter().fold(self.chore(&space, &recall)?, Draft::trace);
            space.write_draft(draft.listed(&remotes_of(errand))?).await?;
        }
        event
    }

    async fn look(&self, workspace: &str, peer: &str, task: &str, trace: Option<Trace>) -> Result<Event, Failure> {
        let looked = self.ask(workspace, peer, Method::Get, json!({ "id": task, "historyLength": 0 }), trace).await;
        looked.map(Event::Task).map_err(|error| failure(error, true))
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        workspace: &str,
        peer: &str,
        method: Method,
        params: Value,
        trace: Option<Trace>,
    ) -> Result<T, Error> {
        self.client(workspace, peer)?.call(method, params, "1", trace.as_ref()).await
    }

    /// Cancels the delegation if its parent is abandoned.
    async fn follow_parent(
        &self,
        space: &Space,
        errand: EntryId,
        parent: Option<EntryId>,
    ) -> Result<Infallible, Error> {
        if let Some(parent) = parent
            && self.is_abandoned(parent).await?
        {
            cancel_if_live(space, errand).await?;
        }
        pending().await
    }

    /// Waits for an entry of any space to end, and says whether that was without a result, or no if it is never found.
    async fn is_abandoned(&self, entry: EntryId) -> Result<bool, Error> {
        let (mut look, began) = (SHORTEST_LOOK, Instant::now());
        while began.elapsed() < PARENT_PATIENCE {
            match self.cell.ops.spaces().locate(entry).await? {
                Some(home) => return Ok(!matches!(home.outcome(entry, Duration::MAX).await?, Some(Outcome::Done(_)))),
                None => (_, look) = (tokio::time::sleep(look).await, LONGEST_LOOK.min(2 * look)),
            }
        }
        Ok(false)
    }
}

/// What an error means for its errand, given whether an agent that fails is worth another try.
fn failure(error: Error, persevere: bool) -> Failure {
    match error {
        Error::Busy => Failure::Defer,
        Error::Govern(_) => error.into(),
        Error::Remote(_) | Error::Fetch(as_fetch::Error::Failed(..) | as_fetch::Error::Status { .. }) if persevere => {
            error.into()
        }
        _ => Failure::Fatal(error.to_string()),
    }
}

/// The list that holds the record of a delegation's remote task.
fn remotes_of(errand: EntryId) -> String {
    format!("remote/{errand}")
}

fn delegated(event: Event, secret: Option<&str>) -> Result<Delegated, Failure> {
    let (state, task, message, artifacts) = match event {
        Event::Task(Task { id, status, artifacts, .. }) => (status.state, Some(id), status.message, artifacts),
        Event::Message(message) => (State::Completed, None, Some(message), Vec::new()),
        _ => return Err(Failure::Fatal("the remote agent answered with neither a task nor a message".into())),
    };
    let message = joined(message.map(|message| message.parts).unwrap_or_default());
    let artifacts: Vec<_> = artifacts.into_iter().map(|it| Artifact { parts: joined(it.parts), ..it }).collect();
    let text = |parts: &[Part]| parts.iter().filter_map(|part| part.text.as_deref()).collect::<String>();
    let texts: Vec<_> = artifacts.iter().map(|it| text(&it.parts)).filter(|it| !it.is_empty()).collect();
    let text = if texts.is_empty() || state != State::Completed { text(&message) } else { texts.join("\n") };
    let mut said = to_json(&(task, text, message, artifacts));
    let taint = taint::check(&mut said, secret);
    let (task, text, message, artifacts) = serde_json::from_value(said)?;
    Ok(Delegated { state, task, text, message, artifacts, taint })
}

/// Text that was streamed in pieces is put together, so that it is checked as it will be read.
fn joined(mut parts: Vec<Part>) -> Vec<Part> {
    parts.dedup_by(|next, kept| match (&mut kept.text, &next.text) {
        (Some(text), Some(more)) if kept.media_type == next.media_type => (text.push_str(more), true).1,
        _ => false,
    });
    parts
}
