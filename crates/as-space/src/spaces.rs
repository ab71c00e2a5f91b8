//! A group's spaces.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use as_node::{Group, Local, Node};
use as_wire::{GroupId, Symbol};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use crate::engine::{Command, Engine};
use crate::{Counts, Error, Space};

/// How this peer runs a group's spaces.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// How long a take waits for rival claims when some member cannot confirm it: one without the extensions, or
    /// out of reach. Set it above the time that a rumor takes to cross the group, or two takers may both start.
    pub settle: Duration,
    /// For each space, the top-level fields to index. A filter on any other field tests every entry of its type.
    pub indexes: BTreeMap<String, Vec<String>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { settle: Duration::from_millis(200), indexes: BTreeMap::new() }
    }
}

/// What one space holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SpaceStatus {
    /// Its name.
    pub name: String,
    /// Its entries, by schema name.
    pub types: BTreeMap<Symbol, Counts>,
}

/// This peer's replicas of every space in a group, including those that it never opens itself. Clones share them.
#[derive(Clone)]
pub struct Spaces(Arc<Shared>);

struct Shared {
    group: GroupId,
    local: Arc<Local>,
    /// Each command has a caller waiting on it, which is what bounds the queue.
    commands: mpsc::UnboundedSender<Command>,
    failure: Arc<OnceLock<Error>>,
    /// The node of a local space, which nothing else holds.
    _node: Option<Node>,
}

impl Spaces {
    /// Loads the group's spaces from the node's store, and starts replicating them. Call it once for a group.
    pub fn start(group: &Group, settings: Settings) -> Result<Self, Error> {
        Self::start_on(group, settings, None)
    }

    pub(crate) fn start_on(group: &Group, settings: Settings, node: Option<Node>) -> Result<Self, Error> {
        let ((commands, inbox), failure) = (mpsc::unbounded_channel(), Arc::<OnceLock<Error>>::default());
        group.register(Engine::load(group.clone(), settings, inbox, failure.clone())?);
        Ok(Self(Arc::new(Shared {
            group: group.id().clone(),
            local: group.local().clone(),
            commands,
            failure,
            _node: node,
        })))
    }

    /// The space called `name`. A space needs no creating: it exists once something is written to it.
    pub fn open(&self, name: &str) -> Result<Space, Error> {
        check_name(name)?;
        Space::new(self.clone(), name, self.0.group.space(name), self.0.local.clone())
    }

    /// The spaces that hold anything.
    pub async fn status(&self) -> Result<Vec<SpaceStatus>, Error> {
        self.ask(Command::Status).await
    }

    /// Waits until the spaces stop, and says why: the peer stopped or left, or its store failed.
    pub async fn stopped(&self) -> Error {
        self.0.commands.closed().await;
        self.failure()
    }

    pub(crate) fn tell(&self, command: Command) {
        _ = self.0.commands.send(command);
    }

    /// Sends the command at once, so commands keep the order of the calls.
    pub(crate) fn ask<T, C: FnOnce(Reply<T>) -> Command>(
        &self,
        command: C,
    ) -> impl Future<Output = Result<T, Error>> + use<T, C> {
        let ((reply, answer), spaces) = (oneshot::channel(), self.clone());
        self.tell(command(reply));
        async move { answer.await.unwrap_or_else(|_| Err(spaces.failure())) }
    }

    fn failure(&self) -> Error {
        self.0.failure.get().cloned().unwrap_or(as_node::Error::Stopped.into())
    }
}

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let valid = (1..=255).contains(&name.len()) && !name.contains(char::is_control);
    valid
        .then_some(())
        .ok_or_else(|| Error::Invalid("a space's name is 1 to 255 bytes, with no control characters".into()))
}
