//! A group's ordered log: commands that a fixed set of voters commit in one order, by Raft.
//!
//! Any member can [append](Log::append) a command or [ask](Log::ask) a [`Machine`], and voters can [listen](Log::listen).
//! [`Takes`] is the machine behind ordered spaces. Each command costs a round trip to most voters and a flush on them, and
//! nothing is committed while most are out of reach.

pub mod wire;

mod client;
mod listener;
mod machine;
mod settings;
mod takes;
mod voter;

use as_cap::Capabilities;
use as_node::Group;
use as_wire::{Bytes, Millis, PeerId};
pub use async_trait::async_trait;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use self::client::{Client, Queued};
pub use self::listener::{Committed, Listener};
pub use self::machine::{Machine, Table};
pub use self::settings::Settings;
use self::settings::Voters;
pub use self::takes::Takes;
use self::voter::Seat;
use self::wire::{Answer, Command};

/// The capability's type, and the pipe on which wire-3 members submit.
pub const CAPABILITY: &str = "aspace:cap/ordered-log";
/// The largest command. It has room for all the results of one task.
pub const MAX_COMMAND_BYTES: usize = 5 << 20;

/// This peer's way to its group's log. Clones share it.
#[derive(Clone)]
pub struct Log {
    voters: Voters,
    /// Each has a caller waiting on it, which is what bounds the queue.
    queue: mpsc::UnboundedSender<Queued>,
    seat: Option<Seat>,
}

/// The log as one voter sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// This voter's part.
    pub role: Role,
    /// Raft's term.
    pub term: u64,
    /// The voter that leads, if this one has lately heard from it.
    pub leader: Option<PeerId>,
    /// The position of the last command applied here.
    pub position: u64,
    /// Until when this leader's advertisement holds.
    #[serde(skip)]
    lease: Option<Millis>,
}

/// A voter's part in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// It has nothing stored, and takes no part until it has heard from every other voter.
    Joining,
    /// It follows a leader.
    Follower,
    /// It has none in reach, or is one with too few followers.
    Candidate,
    /// It leads, and most voters have lately said so.
    Leader,
    /// It has failed, and says why in a notice.
    Stopped,
}

/// Why the log cannot start, or has not answered.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings cannot be honoured.
    #[error("{0}")]
    Settings(String),
    /// A command is over [`MAX_COMMAND_BYTES`].
    #[error("the command takes {0} bytes, and the limit is {MAX_COMMAND_BYTES}")]
    TooLarge(usize),
    /// The leader or the machine will not have the command. It had no effect.
    #[error("{0}")]
    Refused(String),
    /// No leader has answered in ten minutes. The command is committed once, or not at all.
    #[error("the log has not answered, and may have committed the command; check that most of its voters are in reach")]
    Undecided,
    /// Only a voter can listen.
    #[error("this peer is not one of the log's voters")]
    NotVoter,
    /// A listener, or its voter, fell so far behind that this many commands passed it by. It can go on.
    #[error("the listener has missed {0} commands")]
    Missed(u64),
    /// The provider cannot start.
    #[error(transparent)]
    Capability(#[from] as_cap::Error),
    /// The peer has stopped, or its store has failed.
    #[error(transparent)]
    Node(#[from] as_node::Error),
}

impl Log {
    /// Starts this peer's client of the log, and if `settings` name this peer, its voter. Call it once for a group.
    pub fn start(capabilities: &Capabilities, group: &Group, settings: Settings) -> Result<Self, Error> {
        let (voters, (queue, queued)) = (Voters::new(capabilities, group, &settings)?, mpsc::unbounded_channel());
        tokio::spawn(Client::new(voters.clone()).run(queued));
        let mut log = Self { voters, queue, seat: None };
        log.seat = voter::start(capabilities, &log, settings)?;
        Ok(log)
    }

    /// Commits a command, once, and gives its position. Positions count from 1, and this peer's follow the order of its
    /// calls. A command whose future is dropped may be committed all the same.
    pub fn append<C: Into<Bytes>>(&self, command: C) -> impl Future<Output = Result<u64, Error>> + use<C> {
        let answer = self.submit(Command { machine: None, body: command.into(), refusal: None });
        async { Ok(answer.await?.position.cast_unsigned()) }
    }

    /// Commits a request to the machine with this name, once, and gives the machine's answer.
    pub fn ask(&self, machine: &str, request: Bytes) -> impl Future<Output = Result<Bytes, Error>> + use<> {
        let answer = self.submit(Command { machine: Some(machine.into()), body: request, refusal: None });
        async { Ok(answer.await?.body.unwrap_or_default()) }
    }

    /// The commands that this voter applies from now on, in order. After a restart it applies some earlier ones again.
    pub fn listen(&self) -> Result<Listener, Error> {
        Ok(self.seat.as_ref().ok_or(Error::NotVoter)?.listen())
    }

    /// Whether this peer lists voters, or hears of one within five seconds.
    pub async fn has_voters(&self) -> bool {
        !self.voters.known(std::time::Duration::from_secs(5)).await.is_empty()
    }

    /// How the log stands here, if this peer is a voter.
    pub fn status(&self) -> Option<Status> {
        self.seat.as_ref().map(Seat::status)
    }

    fn submit(&self, command: Command) -> impl Future<Output = Result<Answer, Error>> + use<> {
        let ((reply, answer), bytes) = (oneshot::channel(), command.weight());
        if bytes > MAX_COMMAND_BYTES {
            _ = reply.send(Err(Error::TooLarge(bytes)));
        } else {
            _ = self.queue.send((command, reply));
        }
        async { answer.await.map_err(|_| as_node::Error::Stopped)? }
    }
}

impl From<as_store::Error> for Error {
    fn from(error: as_store::Error) -> Self {
        Self::Node(error.into())
    }
}
