//! What passes between a caller and an operation.

use std::time::Duration;

use as_space::{EntryId, Failure, Template, Value, WorkOptions};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use crate::Error;

/// What a caller asks for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Request {
    /// Replies with a [`Status`](crate::Status).
    Status,
    /// Replies with a ticket, as a JSON string.
    Invite {
        /// How long it admits newcomers.
        expires: Duration,
        /// It admits any number of peers.
        fleet: bool,
        /// Its holder may invite others.
        delegate: bool,
    },
    /// Writes each [`Input::Line`], and replies with its id once it is durable.
    Write(Writing),
    /// Writes each [`Input::Line`] as a task, and replies with the outcomes in the same order.
    Call {
        /// Where and how.
        writing: Writing,
        /// How long to wait for each outcome, from when its task is written.
        timeout: Option<Duration>,
    },
    /// Replies with every available match.
    Read {
        /// Which entries.
        selection: Selection,
        /// How many there must be.
        min: usize,
        /// How long to wait for that many.
        wait: Duration,
        /// The most to reply with.
        limit: Option<usize>,
    },
    /// Replies with a space's events, for as long as the caller listens.
    Watch {
        /// The space.
        space: String,
    },
    /// Replies with a [`Reply::Task`] for each task taken, and completes it on its [`Input::Verdict`].
    Work {
        /// Which tasks.
        selection: Selection,
        /// The results' schema name.
        produces: String,
        /// How to work.
        options: WorkOptions,
    },
}

/// Where and how entries are written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Writing {
    /// The space.
    pub space: String,
    /// Their schema name.
    pub schema: String,
    /// Their tags.
    pub tags: Vec<(String, String)>,
    /// How long they last; seven days if not given.
    pub lease: Option<Duration>,
}

/// Which entries an operation is about.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// The space.
    pub space: String,
    /// Their schema name.
    pub schema: String,
    /// Each `key=value`, or `key` for any value.
    pub tags: Vec<String>,
    /// Each a clause of the portable grammar.
    pub clauses: Vec<String>,
}

/// What a caller sends while its request runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Input {
    /// One line of JSON Lines. A blank one is counted and skipped.
    Line(String),
    /// A line that the door could not read, and why.
    Unreadable(String),
    /// How a [`Task`] went: its result as JSON text, or its failure.
    Verdict(u64, Result<String, Failure>),
    /// No more lines; or for a worker, no more tasks.
    End,
}

/// What an operation sends its caller.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Reply {
    /// One value of the operation's output.
    Data(Box<RawValue>),
    /// Something that the person should know.
    Note(String),
    /// How many tasks of a call are done, and how many are written.
    Progress(u64, u64),
    /// A task to run.
    Task(Task),
    /// The task with this serial is no longer wanted: it timed out, or was cancelled, lost or handed back.
    Abandon(u64),
}

/// A task for a worker on the far side of a door.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Task {
    /// Names this run of it in the verdict.
    pub serial: u64,
    /// The task's id.
    pub id: EntryId,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// The fencing token.
    pub epoch: i64,
    /// The payload.
    pub entry: Box<RawValue>,
}

impl Selection {
    /// Adds this selection's conditions to a template of its schema.
    pub(crate) fn narrow(&self, template: Template<Value>) -> Result<Template<Value>, Error> {
        let tagged = self.tags.iter().fold(template, |template, tag| match tag.split_once('=') {
            Some((key, value)) => template.tag(key, value),
            None => template.has_tag(tag),
        });
        self.clauses.iter().try_fold(tagged, |template, clause| Ok(template.filter(clause.parse()?)))
    }
}

#[derive(Clone)]
pub(crate) struct Output(pub(crate) mpsc::Sender<Reply>);

impl Output {
    pub(crate) async fn send(&self, reply: Reply) -> Result<(), Error> {
        self.0.send(reply).await.map_err(|_| Error::CallerGone)
    }

    pub(crate) async fn data(&self, value: &(impl Serialize + Sync)) -> Result<(), Error> {
        let json = serde_json::value::to_raw_value(value).map_err(|error| Error::Incomplete(error.to_string()))?;
        self.send(Reply::Data(json)).await
    }

    pub(crate) async fn note(&self, text: impl Into<String>) -> Result<(), Error> {
        self.send(Reply::Note(text.into())).await
    }
}
