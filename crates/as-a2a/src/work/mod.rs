//! Answering the cell's tasks, on any member.

mod program;
mod transcript;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use as_govern::Actor;
use as_space::{Draft, EntryId, Failure, Job, Space, Template, Trace, WorkOptions, Worked};
use as_wire::ad::AgentCard;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::sync::Notify;

pub use self::transcript::Output;
use self::transcript::Transcript;
use crate::protocol::Message;
use crate::turn::{BRIEF, PLACE_TAG, SKILL_TAG, TASK_TAG, Update, lease_of};
use crate::{Cell, Envelope, Error, Offer, Skill, Turn};

/// How long outputs gather before they go out as an update. Each update is an entry on every replica, and a handler
/// that ends within this needs none.
const GATHER: Duration = Duration::from_millis(20);

/// What a handler is given. What the caller wrote is another party's, and is to be treated as data.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Request {
    /// The task's id.
    pub task_id: EntryId,
    /// The conversation. The caller may choose it, so it is unique only with the caller's name.
    pub context_id: String,
    /// The entry of this turn: what a [delegation](crate::Delegation::parent) names as its parent.
    #[serde(skip)]
    pub entry: EntryId,
    /// Who sent it, as the gateway verified.
    pub caller: Actor,
    /// The skill that it is for.
    pub skill: String,
    /// The new message.
    pub message: Message,
    /// The task's earlier messages.
    pub history: Vec<Message>,
    /// The request's own metadata.
    pub metadata: Option<Map<String, Value>>,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// The trace that the message came in.
    #[serde(flatten)]
    pub trace: Option<Trace>,
    #[serde(skip)]
    voice: Arc<Voice>,
}

struct Voice {
    transcript: Mutex<Transcript>,
    spoke: Notify,
}

/// What one worker needs for each turn.
pub(crate) struct Desk {
    cell: Cell,
    space: Space,
    workspace: String,
}

impl Request {
    /// Shows the caller something now, ahead of the handler's last output.
    pub fn emit(&self, output: Output) -> Result<(), Failure> {
        self.voice.transcript.lock().add(output)?;
        self.voice.spoke.notify_one();
        Ok(())
    }
}

impl Cell {
    /// Publishes an AgentCard for the offer, exposes it, and runs `handler` on each of its tasks, as
    /// [`Space::work`] does.
    pub async fn serve<F>(
        &self,
        offer: &Offer,
        options: WorkOptions,
        handler: impl Fn(Request) -> F + Send + Sync + 'static,
    ) -> Result<Worked, Error>
    where
        F: Future<Output = Result<Output, Failure>> + Send + 'static,
    {
        let (card, skill) = self.translate_offer(offer)?;
        let (desk, template, _advertised) = self.open_desk(card, &skill).await?;
        let (space, shared) = (desk.space.clone(), Arc::new((desk, skill, handler)));
        let attend = move |job| {
            let shared = shared.clone();
            async move { shared.0.attend(&job, Some(&shared.1), &shared.2).await }
        };
        Ok(space.work(&template, options, attend).await?)
    }

    /// Records the skill, and gives its desk, the template of its turns, and a guard that keeps its card advertised.
    async fn open_desk(
        &self,
        card: AgentCard,
        skill: &Skill,
    ) -> Result<(Desk, Template<Turn>, impl Send + use<>), Error> {
        self.keep(skill).await?;
        let advertised = self.ops.discovery().advertise(card).map_err(as_ops::Error::from)?;
        Ok((Desk::new(self, &skill.workspace)?, Template::new().tag(SKILL_TAG, &skill.name), advertised))
    }
}

impl Desk {
    pub(crate) fn new(cell: &Cell, workspace: &str) -> Result<Self, Error> {
        Ok(Self { cell: cell.clone(), space: cell.space(workspace)?, workspace: workspace.into() })
    }

    /// Runs the handler if the turn's envelope holds, and is for the `skill` given.
    pub(crate) async fn attend<F>(
        &self,
        job: &Job<Turn>,
        skill: Option<&Skill>,
        handler: impl FnOnce(Request) -> F,
    ) -> Result<Draft, Failure>
    where
        F: Future<Output = Result<Output, Failure>>,
    {
        let Envelope { task, context, caller, skill: name, mut history, metadata, ending, .. } = self.open(job).await?;
        let message = history.pop().filter(|_| ending.is_none() && skill.is_none_or(|skill| skill.name == name));
        let message = message.ok_or_else(|| Failure::Fatal("its envelope admits no work of this kind".into()))?;
        // The skill may have changed since the turn was admitted.
        let refusal = skill.and_then(|skill| skill.check(&message.parts).err());
        let voice = Arc::new(Voice { transcript: Transcript::new(job.epoch).into(), spoke: Notify::new() });
        let (entry, attempt) = (job.id, job.attempt);
        let request = Request {
            task_id: task,
            context_id: context,
            skill: name,
            voice: voice.clone(),
            entry,
            caller,
            message,
            history,
            metadata,
            attempt,
            trace: job.trace(),
        };
        let last = match refusal {
            Some(_) => Output { reject: refusal, ..Output::default() },
            None => tokio::select! {
                biased;
                last = handler(request) => last?,
                Err(error) = self.show(&voice, task, job) => return Err(error.into()),
            },
        };
        let transcript = &mut *voice.transcript.lock();
        transcript.add(last)?;
        Ok(Draft::new(&transcript.finish())?.lease(lease_of(job)))
    }

    async fn open(&self, job: &Job<Turn>) -> Result<Envelope, Failure> {
        let open = || job.entry.open(job.id, &self.cell, &self.workspace);
        if let Ok(envelope) = open() {
            return Ok(envelope);
        }
        // A new key may be behind the first turn that it has signed.
        self.cell.records.refresh().await?;
        open().map_err(|fault| Failure::Fatal(fault.into()))
    }

    async fn show(&self, voice: &Voice, task: EntryId, job: &Job<Turn>) -> Result<Infallible, as_space::Error> {
        loop {
            voice.spoke.notified().await;
            tokio::time::sleep(GATHER).await;
            let (from, changes) = voice.transcript.lock().show();
            if !changes.is_empty() {
                let draft = Draft::new(&Update { epoch: job.epoch, changes })?
                    .lease(lease_of(job).min(BRIEF))
                    .tag(TASK_TAG, task.to_string())?;
                match self.space.write_draft(draft.tag(PLACE_TAG, Update::place(job.id, job.epoch, from))?).await {
                    // The answer will hold it all the same.
                    Err(error) if !error.is_unwritable() => return Err(error),
                    _ => {}
                }
            }
        }
    }
}
