//! One delegation, on the replica that has taken it.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use as_govern::ledger::{Admitted, Settlement};
use as_govern::{Action, Actor, Kind, Proposal};
use as_space::{Draft, EntryId, Failure, Job, Outcome, Space, TaskState};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Delegated, Order, taint};
use crate::gateway::Replica;
use crate::gateway::errands::Errand;
use crate::protocol::rpc::Method;
use crate::protocol::{Event, Message, State, Task, size};
use crate::turn::TAINT_TAG;
use crate::{Error, to_json};

/// How many attempts an agent gets that cannot be reached to begin with.
const FIRST_ATTEMPTS: u32 = 3;
/// The wait between two looks at a remote task grows by half each time, between these.
const SHORTEST_LOOK: Duration = Duration::from_millis(5);
const LONGEST_LOOK: Duration = Duration::from_secs(5);

/// A task that a remote agent has started for us.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Remote {
    peer: String,
    task: String,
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
                event = self.look(workspace, peer, id).await?;
            }
            Ok::<_, Failure>(event)
        };
        let event = tokio::select! {
            biased;
            Err(error) = self.follow_parent(&space, job.id, order.delegation.parent) => return Err(error.into()),
            event = answer => event?,
        };
        let delegated = delegated(event, self.client(workspace, peer)?.secret())?;
        let labels: Vec<_> = delegated.taint.iter().filter_map(|it| Some(to_json(it).as_str()?.to_owned())).collect();
        Ok(Draft::new(&delegated)
            .map_err(|error| Failure::Fatal(error.to_string()))?
            .tag(TAINT_TAG, labels.join(","))?)
    }

    /// Cancels a remote task. An agent that answers that it cannot has nothing more to be told.
    pub(crate) async fn recall(&self, workspace: &str, Remote { peer, task }: &Remote) -> Result<(), Error> {
        match self.client(workspace, peer)?.call::<Value>(Method::Cancel, json!({ "id": task }), task).await {
            Ok(_) | Err(Error::Remote(_)) => Ok(()),
            Err(error) => Err(error),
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
            let recall = space.inspect(id).await?.and_then(|report| report.task?.to().ok());
            if let Some(Errand::Recall { remote, .. }) = recall {
                return self.look(&actor.workspace, &remote.peer, &remote.task).await;
            }
        }
        // Were this dropped between the send and the record of its task, a cancellation would never reach that task.
        let ((tell, started), errand, order) = (oneshot::channel(), job.id, order.clone());
        self.spawn(|replica| async move {
            let mut admitted = None;
            let event = replica.start(&actor, errand, &order, &mut admitted).await;
            _ = tell.send(event);
            if let Some(admitted) = admitted {
                replica.settle(admitted, true).await;
            }
        });
        started.await.map_err(|_| Failure::Defer)?.map_err(|error| match error {
            Error::Fetch(as_fetch::Error::Failed(..)) if job.attempt < FIRST_ATTEMPTS => error.into(),
            Error::Govern(_) => error.into(),
            _ => Failure::Fatal(error.to_string()),
        })
    }

    /// The gate, the pin, the credential and the send. What may have been sent is left in `admitted`, to be settled.
    async fn start(
        &self,
        actor: &Actor,
        errand: EntryId,
        order: &Order,
        admitted: &mut Option<Admitted>,
    ) -> Result<Event, Error> {
        let Order { id, delegation } = order;
        if !self.ledger.is_open(errand)? {
            let (subject, bytes) = (delegation.peer.clone(), size(&delegation.parts));
            let proposal =
                Proposal { actor: actor.clone(), action: Action::Delegate, subject, task: Some(errand), bytes };
            *admitted = Some(self.ledger.admit(&*self.gate, proposal).await??);
        }
        let verified = self.verify_pin(actor, &delegation.peer).await;
        let client = verified.and_then(|()| self.client(&actor.workspace, &delegation.peer));
        if let Some(unsent) = admitted.take_if(|_| client.is_err()) {
            self.ledger.settle(unsent, Settlement::void())?;
        }
        let message = Message {
            message_id: format!("{id}-{errand}"),
            task_id: delegation.task.clone(),
            parts: delegation.parts.clone(),
            metadata: delegation.skill.clone().map(|skill| [("skill".into(), skill.into())].into_iter().collect()),
            ..Message::default()
        };
        let params = json!({ "message": message, "configuration": { "returnImmediately": true, "historyLength": 0 } });
        let event = client?.call(Method::Send, params, &message.message_id).await?;
        if let Event::Task(Task { id, .. }) = &event {
            let recall = Errand::Recall {
                delegation: errand,
                remote: Remote { peer: delegation.peer.clone(), task: id.clone() },
            };
            self.cell.space(&actor.workspace)?.write_draft(Draft::new(&recall)?.listed(&remotes_of(errand))?).await?;
        }
        Ok(event)
    }

    async fn look(&self, workspace: &str, peer: &str, task: &str) -> Result<Event, Failure> {
        match self.client(workspace, peer)?.call(Method::Get, json!({ "id": task, "historyLength": 0 }), task).await {
            Err(error @ Error::Remote(_)) if error.to_string().contains("error -32001") => {
                Err(Failure::Fatal(error.to_string()))
            }
            looked => Ok(Event::Task(looked?)),
        }
    }

    /// Cancels the delegation if its parent ends with nobody left to want the answer.
    async fn follow_parent(
        &self,
        space: &Space,
        errand: EntryId,
        parent: Option<EntryId>,
    ) -> Result<Infallible, Error> {
        let Some(parent) = parent else { return pending().await };
        let (mut look, spaces) = (SHORTEST_LOOK, self.cell.ops.spaces());
        let home = loop {
            match spaces.locate(parent).await? {
                Some(home) => break home,
                None => (_, look) = (tokio::time::sleep(look).await, LONGEST_LOOK.min(2 * look)),
            }
        };
        let abandoned = !matches!(home.outcome(parent, Duration::MAX).await?, Some(Outcome::Done(_)));
        if abandoned && space.inspect(errand).await?.is_some_and(|report| report.state == TaskState::Running) {
            space.cancel(errand).await?;
        }
        pending().await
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
    let mut said = to_json(&(task, message.map(|message| message.parts).unwrap_or_default(), artifacts));
    let taint = taint::check(&mut said, secret);
    let (task, message, artifacts) = serde_json::from_value(said)?;
    let mut delegated = Delegated { state, task, text: String::new(), message, artifacts, taint };
    let text =
        |parts: &[crate::protocol::Part]| parts.iter().filter_map(|part| part.text.as_deref()).collect::<String>();
    let texts: Vec<_> = delegated.artifacts.iter().map(|it| text(&it.parts)).filter(|it| !it.is_empty()).collect();
    delegated.text =
        if texts.is_empty() || state != State::Completed { text(&delegated.message) } else { texts.join("\n") };
    Ok(delegated)
}
