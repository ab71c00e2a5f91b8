//! The entries that a task is made of: a turn for each of the caller's messages, and the agent's answer to each.

use std::time::Duration;

use as_govern::data::TAINT_TAG;
use as_govern::{Actor, Amount, PublishedKey, Signer};
use as_space::{Draft, EntryId, Found, entry};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::protocol::{Artifact, Message, Part, Role, State};
use crate::{Cell, Error};

/// On every entry of a task: the task's id.
pub(crate) const TASK_TAG: &str = "task";
/// On a turn that a worker is to take: its skill.
pub(crate) const SKILL_TAG: &str = "skill";
/// In its place, on a turn that the gateway passes on to an agent that knows nothing of A2A.
pub(crate) const RELAY_TAG: &str = "relay";
/// On an update: where it belongs among its turn's changes.
pub(crate) const PLACE_TAG: &str = "place";
const DOMAIN: &str = "aspace-a2a-envelope-v1|";
/// The longest that refusals and updates last.
pub(crate) const BRIEF: Duration = Duration::from_hours(24);

/// An [`Envelope`], signed by the cell.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    /// The envelope, as JSON.
    pub envelope: String,
    /// The id of the published key that signed it.
    pub key: String,
    /// The signature, in base64url.
    pub signature: String,
}

/// What the cell vouches for when it admits a message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    /// The cell that admitted it.
    pub cell: String,
    /// The one entry that it may be in.
    pub entry: EntryId,
    /// The task, which is its first turn's entry.
    pub task: EntryId,
    /// How many turns came before it.
    pub number: u32,
    /// The conversation.
    pub context: String,
    /// Who sent it.
    pub caller: Actor,
    /// The skill that is to answer.
    pub skill: String,
    /// Every message so far, with the new one last.
    pub history: Vec<Message>,
    /// The request's own metadata.
    pub metadata: Option<Map<String, Value>>,
    /// The hash of each follow-up's idempotency key.
    pub keys: Vec<String>,
    /// For a turn that no worker is to take: the state in which it ends the task, and why.
    pub ending: Option<(State, String)>,
}

/// Something that the agent has shown of its work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Change {
    Status(String),
    Artifact { artifact: Artifact, append: bool, last: bool },
}

/// Changes that an attempt has made while it runs.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Update {
    pub(crate) epoch: i64,
    pub(crate) changes: Vec<Change>,
}

/// A turn's result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(crate) epoch: i64,
    /// All that its attempt made, updates included.
    pub(crate) changes: Vec<Change>,
    pub(crate) state: State,
    pub(crate) message: Option<String>,
    /// The message is the whole answer, and may be given in place of a task.
    pub(crate) direct: bool,
    pub(crate) cost: Option<Amount>,
}

entry!(Turn = "agentspaces.a2a.Turn#v1", Update = "agentspaces.a2a.Update#v1", Answer = "agentspaces.a2a.Answer#v1");

impl Turn {
    /// The envelope of an entry, if a key that `cell` has published signed it, for that entry and for `workspace`.
    pub fn open(&self, entry: EntryId, cell: &Cell, workspace: &str) -> Result<Envelope, &'static str> {
        let signed = [DOMAIN, &self.envelope].concat();
        if !PublishedKey::verifies(&cell.records, &self.key, signed.as_bytes(), &self.signature) {
            return Err("its envelope is not signed by any key that the cell has published");
        }
        match serde_json::from_str::<Envelope>(&self.envelope) {
            Ok(envelope) if envelope.cell != *cell.name => Err("its envelope is for another cell"),
            Ok(envelope) if envelope.caller.workspace != workspace => Err("its envelope is for another workspace"),
            Ok(envelope) if envelope.entry != entry => Err("its envelope is for another entry"),
            other => other.map_err(|_| "its envelope cannot be read"),
        }
    }
}

impl Envelope {
    /// The turn that holds it.
    pub fn seal(&self, signer: &Signer) -> Turn {
        let envelope = serde_json::to_string(self).expect("every key is text");
        Turn { signature: signer.sign([DOMAIN, &envelope].concat().as_bytes()), key: signer.id().into(), envelope }
    }

    /// The entry for it, to be taken by whoever asks for `worker_tag`. Of two for one turn, only the first counts.
    pub(crate) fn draft(&self, signer: &Signer, worker_tag: &str, keep: Duration) -> Result<Draft, Error> {
        let draft =
            Draft::new(&self.seal(signer))?.with_id(self.entry).lease(keep).tag(TASK_TAG, self.task.to_string())?;
        let draft = match self.ending {
            None => draft.tag(worker_tag, &self.skill)?.tag(TAINT_TAG, "foreign")?,
            Some((State::Rejected, _)) => draft.lease(keep.min(BRIEF)),
            Some(_) => draft,
        };
        Ok(match self.number {
            0 => draft.listed(&tasks_of(&self.caller))?,
            number => draft.listed(&turn_of(self.task, number))?.key(&turn_of(self.task, number))?,
        })
    }

    /// The agent's message at some place in this turn.
    pub(crate) fn reply(&self, place: impl std::fmt::Display, text: String) -> Message {
        Message {
            message_id: format!("{}-{place}", self.entry),
            context_id: Some(self.context.clone()),
            task_id: Some(self.task.to_string()),
            role: Role::Agent,
            parts: vec![Part::text(text)],
            ..Message::default()
        }
    }
}

impl Update {
    /// The value of [`PLACE_TAG`]. Each attempt's first has no epoch in it, so that a reader can find the latest attempt.
    pub(crate) fn place(turn: EntryId, epoch: i64, from: usize) -> String {
        if from == 0 { turn.to_string() } else { format!("{turn}/{epoch}/{from}") }
    }
}

impl Answer {
    /// The answer among a turn's results, and when it was given.
    pub(crate) fn among(results: &[Found<as_space::Value>]) -> Option<(Self, as_wire::Millis)> {
        let found = results.iter().find(|found| found.schema.as_str() == <Self as as_space::Entry>::SCHEMA)?;
        Some((found.to().ok()?, found.issued.millis))
    }
}

/// The list of a caller's tasks.
pub(crate) fn tasks_of(caller: &Actor) -> String {
    format!("tasks/{}", caller.name)
}

/// The list that holds a task's later turn.
pub(crate) fn turn_of(task: EntryId, number: u32) -> String {
    format!("turn/{task}/{number}")
}

/// How long what answers a turn or an errand lasts: as long as that was written to.
pub(crate) fn lease_of<T>(found: &Found<T>) -> Duration {
    Duration::from_millis(found.expires.saturating_sub(found.issued.millis).max(0).cast_unsigned())
}
