//! From a message to an entry, by way of the gate and the ledger.

use std::sync::Arc;

use as_govern::ledger::Admitted;
use as_govern::{Action, Actor, Proposal, Refusal, Terms};
use as_space::{Draft, Outcome};
use serde_json::Value;
use tokio::sync::oneshot;

use super::Replica;
use super::methods::{Calling, Sending};
use crate::protocol::rpc::{Code, Fault};
use crate::protocol::{Message, Part, PushConfig, Role, State, json_size};
use crate::turn::{RELAY_TAG, SKILL_TAG};
use crate::view::View;
use crate::{Envelope, Skill, Turn};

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
        let once = calling.once.as_ref().map(|once| once_key(&calling.caller, once));
        if let Some(once) = &once
            && let Some(view) = self.repeated(&calling.caller, once, &sending.message).await?
        {
            return Ok((view, oneshot::channel().1));
        }
        let checked = self.check(Calling { once, ..calling }, sending).await?;
        let place = match self.acceptance.enter(&checked.calling.caller, checked.earlier.is_some()) {
            Ok(place) => place,
            Err(Refusal(reason)) => return Err(self.turn_away(&checked.calling.caller, &reason, 429).await),
        };
        let ((tell_view, view), (tell_outcome, outcome)) = (oneshot::channel(), oneshot::channel());
        // A caller that hangs up must not leave a charge with no task, or a task with no settlement.
        self.spawn(|replica| async move {
            let mut admitted = None::<Admitted>;
            let entered = replica.enter(checked, &mut admitted).await;
            let certain = entered
                .as_ref()
                .is_ok_and(|it| Some(it.envelope.entry) == admitted.as_ref().and_then(|it| it.proposal.task));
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

    /// The task that has already had a message with this key.
    async fn repeated(&self, caller: &Actor, once: &String, message: &Message) -> Result<Option<View>, Fault> {
        if let Some(task) = message.task_id.as_ref().filter(|task| !task.is_empty()) {
            return Ok(Some(self.view(caller, task).await?).filter(|view| view.envelope.keys.contains(once)));
        }
        match self.cell.space(&caller.workspace)?.keyed::<Turn>(once).await? {
            Some(task) => Ok(View::load(&self.cell, caller, task).await?),
            None => Ok(None),
        }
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
                    keys: Vec::new(),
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
        envelope.keys.extend(calling.once.clone().filter(|_| earlier.is_some()));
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
        let bytes = envelope.history.last().map_or(0, Message::size) + json_size(&envelope.metadata);
        let (actor, task) = (calling.caller.clone(), Some(envelope.entry));
        let proposal = Proposal { task, bytes, ..Proposal::new(actor, Action::Task, skill.name) };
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
        let mut draft =
            envelope.draft(&signer, if skill.target.is_some() { RELAY_TAG } else { SKILL_TAG }, self.cell.lease)?;
        draft = calling.trace.iter().fold(draft, Draft::trace);
        if let Some(once) = calling.once.as_ref().filter(|_| earlier.is_none() && admitted.is_some()) {
            draft = draft.key(once)?;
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

fn once_key(caller: &Actor, once: &str) -> String {
    blake3::hash(format!("{}\n{once}", caller.name).as_bytes()).to_hex().as_str().into()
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
    let said = view.task.history.iter().chain([message]).map(Message::size).sum::<u64>();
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
