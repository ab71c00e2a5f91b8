//! From a message to an entry, by way of the gate and the ledger; and from that entry's outcome to its settlement.

use std::sync::Arc;
use std::time::Duration;

use as_govern::ledger::{Admitted, Settlement};
use as_govern::{Action, Actor, Proposal, Refusal, Terms};
use as_space::{Outcome, Space};
use serde_json::Value;
use tokio::sync::oneshot;

use super::Replica;
use super::methods::{Calling, Sending};
use crate::protocol::rpc::{Code, Fault};
use crate::protocol::{Message, Part, PushConfig, Role, State, size};
use crate::turn::{Answer, Change, RELAY_TAG, SKILL_TAG};
use crate::view::View;
use crate::{Delegated, Envelope, Error, Skill};

const MAX_PARTS: usize = 1_000;
const MAX_TURNS: u32 = 500;
/// Each turn holds the messages before it.
const MAX_HISTORY_BYTES: u64 = 64 << 20;
const MAX_ID_BYTES: usize = 256;

/// A message that has passed every check but the gate's.
struct Checked {
    calling: Calling,
    envelope: Envelope,
    /// The task that it follows up.
    earlier: Option<View>,
    skill: Skill,
    push: Option<PushConfig>,
}

impl Replica {
    /// Gives the task once the message is durable, and a way to hear its turn's outcome, if that is a new one.
    pub(super) async fn admit(
        self: &Arc<Self>,
        calling: Calling,
        sending: Sending,
    ) -> Result<(View, oneshot::Receiver<Outcome>), Fault> {
        let checked = self.check(calling, sending).await?;
        let place = match self.acceptance.enter(&checked.calling.caller, checked.earlier.is_some()) {
            Ok(place) => place,
            Err(Refusal(reason)) => return Err(self.turn_away(&checked.calling.caller, &reason, 429).await),
        };
        let ((tell_view, view), (tell_outcome, outcome)) = (oneshot::channel(), oneshot::channel());
        // A caller that hangs up must not leave a charge with no task, or a task with no settlement.
        self.spawn(|replica| async move {
            let mut admitted = None;
            let entered = replica.enter(checked, &mut admitted).await;
            let certain =
                entered.as_ref().is_ok_and(|it| Some(it.envelope.entry) == admitted.as_ref().and_then(task_of));
            _ = tell_view.send(entered);
            if let Some(admitted) = admitted
                && let Some(outcome) = replica.settle(admitted, certain).await
            {
                drop(place);
                _ = tell_outcome.send(outcome);
            }
        });
        Ok((view.await.map_err(|_| Code::Internal.because("the gateway is stopping"))??, outcome))
    }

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
        let ended = async {
            let (space, Some(entry)) = (self.cell.space(&admitted.proposal.actor.workspace)?, task_of(&admitted))
            else {
                return Ok(None);
            };
            let exists = certain || exists(&space, entry).await?;
            Ok::<_, Error>(if exists { space.outcome(entry, Duration::MAX).await? } else { None })
        };
        let settled = async |outcome: Result<Option<Outcome>, Error>, admitted| {
            let outcome = outcome?;
            self.ledger.settle(admitted, outcome.as_ref().map_or_else(Settlement::void, settlement))?;
            Ok::<_, Error>(outcome)
        };
        let outcome = ended.await;
        settled(outcome, admitted)
            .await
            .inspect_err(|error| self.notice(format!("cannot meter a task: {error}")))
            .ok()?
    }

    async fn check(
        &self,
        calling: Calling,
        Sending { mut message, configuration, metadata }: Sending,
    ) -> Result<Checked, Fault> {
        check_message(&mut message).map_err(|fault| Code::InvalidParams.because(fault))?;
        let (caller, entry) = (&calling.caller, self.cell.space(&calling.caller.workspace)?.new_id());
        let earlier = match &message.task_id {
            Some(task) => Some(self.view(caller, task).await?),
            None => None,
        };
        let mut envelope = match &earlier {
            Some(view) => follow_up(view, &message).map(|()| view.next_envelope(entry))?,
            None => {
                let named = [&message.metadata, &metadata].into_iter().flatten().find_map(|it| it.get("skill"));
                let fresh = || self.cell.space(&caller.workspace).map(|space| space.new_id().to_string());
                Envelope {
                    cell: self.cell.name.to_string(),
                    entry,
                    task: entry,
                    number: 0,
                    context: message.context_id.clone().map_or_else(fresh, Ok)?,
                    caller: caller.clone(),
                    skill: self.choose_skill(caller, named)?,
                    history: Vec::new(),
                    metadata: None,
                    ending: None,
                }
            }
        };
        let skill = self.cell.skill(&caller.workspace, &envelope.skill).filter(|it| !it.hidden || earlier.is_some());
        let skill =
            skill.ok_or(Code::Unsupported.because("the agent has no such skill; its card lists those that it has"))?;
        skill.check(&message.parts).map_err(|why| Code::ContentType.because(why))?;
        let push = configuration.and_then(|it| it.task_push_notification_config);
        if let Some(push) = &push {
            self.check_push(push).await?;
        }
        (message.task_id, message.context_id) = (Some(envelope.task.to_string()), Some(envelope.context.clone()));
        envelope.history.push(message);
        Ok(Checked { calling, envelope: Envelope { metadata, ..envelope }, earlier, skill, push })
    }

    fn choose_skill(&self, caller: &Actor, named: Option<&Value>) -> Result<String, Fault> {
        let usual = self.resident.get(&caller.workspace).and_then(|it| it.default_skill.clone());
        let first = || self.cell.skills(&caller.workspace).into_iter().find(|it| !it.hidden).map(|it| it.name);
        let chosen = named.map(|name| name.as_str().unwrap_or_default().into()).or(usual).or_else(first);
        chosen.ok_or(Code::Unsupported.because("the agent has no skills yet"))
    }

    /// The decision is flushed before the entry is written, and is left in `admitted` whatever becomes of that.
    async fn enter(&self, checked: Checked, admitted: &mut Option<Admitted>) -> Result<View, Fault> {
        let Checked { calling, mut envelope, earlier, skill, push } = checked;
        let (space, signer) = (self.cell.space(&calling.caller.workspace)?, self.signers.current()?);
        let bytes = size(envelope.history.last().into_iter().flat_map(|message| &message.parts));
        let (actor, task) = (calling.caller.clone(), Some(envelope.entry));
        let proposal = Proposal { actor, action: Action::Task, subject: skill.name, task, bytes };
        let decision = match earlier {
            None => self.ledger.admit(&*self.gate, proposal).await?,
            Some(_) => {
                self.ledger.decide(Proposal { action: Action::FollowUp, ..proposal }, Ok(Terms::default())).await?
            }
        };
        match decision {
            Ok(decision) => *admitted = Some(decision),
            Err(Refusal(reason)) => {
                (envelope.ending, envelope.history, envelope.metadata) =
                    (Some((State::Rejected, reason)), Vec::new(), None)
            }
        }
        let mut draft = envelope.draft(&signer, if skill.target.is_some() { RELAY_TAG } else { SKILL_TAG })?;
        if let Some(once) = calling.once.as_ref().filter(|_| earlier.is_none()) {
            draft = draft.key(&once_key(&calling.caller, once))?;
        }
        let written = space.write_draft(draft).await?.id;
        match earlier {
            _ if written == envelope.entry => {}
            Some(_) => return Err(Code::Unsupported.because("the task has had another follow-up, or been cancelled")),
            None => return self.view(&calling.caller, &written.to_string()).await,
        }
        let now = self.cell.ops.group().local().wall();
        let view = match earlier {
            Some(mut view) => (view.begin(envelope, now), view).1,
            None => View::new(&self.cell, space, envelope, now),
        };
        if let Some(push) = push {
            self.set_push(&calling, view.envelope.task, push).await?;
        }
        Ok(view)
    }
}

fn task_of(admitted: &Admitted) -> Option<as_space::EntryId> {
    admitted.proposal.task
}

fn once_key(caller: &Actor, once: &str) -> String {
    blake3::hash(format!("{}\n{once}", caller.name).as_bytes()).to_hex().as_str().into()
}

/// A member may have the entry though this peer, killed before its flush, does not.
async fn exists(space: &Space, entry: as_space::EntryId) -> Result<bool, Error> {
    if space.inspect(entry).await?.is_none() {
        space.refresh().await?;
    }
    Ok(space.inspect(entry).await?.is_some())
}

fn settlement(outcome: &Outcome) -> Settlement {
    let results = if let Outcome::Done(results) = outcome { &results[..] } else { &[] };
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

fn check_message(message: &mut Message) -> Result<(), &'static str> {
    for id in [&mut message.task_id, &mut message.context_id] {
        id.take_if(|id| id.is_empty());
    }
    let usable = |id: &String| (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control);
    match message.parts.len() {
        _ if !message.context_id.iter().chain([&message.message_id]).all(usable) => {
            Err("a message's and a context's ids have 1 to 256 bytes, and no control characters")
        }
        _ if message.role != Role::User => Err("a caller's message has the user's role"),
        1..=MAX_PARTS => message.parts.iter().try_for_each(Part::check),
        _ => Err("a message has 1 to 1,000 parts"),
    }
}

fn follow_up(view: &View, message: &Message) -> Result<(), Fault> {
    let said = size(view.task.history.iter().chain([message]).flat_map(|message| &message.parts));
    Err(match view.state() {
        _ if message.context_id.as_ref().is_some_and(|context| *context != view.task.context_id) => {
            Code::InvalidParams.because("the task is in another context")
        }
        state if state.is_final() => Code::Unsupported.because("the task has ended; start another"),
        state if !state.is_at_rest() => Code::Unsupported.because("the task is not waiting for input"),
        _ if view.envelope.number + 1 >= MAX_TURNS || said > MAX_HISTORY_BYTES => {
            Code::InvalidParams.because("a task has at most 500 turns, and 64 MiB of messages")
        }
        _ => return Ok(()),
    })
}
