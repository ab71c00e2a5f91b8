//! Each operation that a user can ask of a peer, written once, with JSON in and out.
//!
//! A door, such as the `aspace` command's socket, only translates. It turns what its caller sends into a [`Request`]
//! and a stream of [`Input`]s, runs them with [`Ops::run`], and passes on the [`Reply`]s.

mod entries;
mod error;
mod group;
pub mod json;
mod session;
mod work;
mod writing;

use as_node::Group;
use as_space::{Settings, Space, Spaces};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use crate::error::Error;
pub use crate::group::{MemberStatus, Status, is_loopback};
use crate::session::Output;
pub use crate::session::{Input, Reply, Request, Selection, Task, Writing};

const RECALL_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

/// The operations on one group. Clones share it.
#[derive(Clone)]
pub struct Ops {
    group: Group,
    spaces: Spaces,
    workers: TaskTracker,
    closing: CancellationToken,
}

impl Ops {
    /// Starts the group's spaces, and serves operations on them.
    pub fn start(group: Group, settings: Settings) -> Result<Self, Error> {
        Ok(Self {
            spaces: Spaces::start(&group, settings)?,
            group,
            workers: TaskTracker::new(),
            closing: CancellationToken::new(),
        })
    }

    /// The group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Its spaces.
    pub fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    /// One of its spaces.
    pub fn space(&self, name: &str) -> Result<Space, Error> {
        Ok(self.spaces.open(name)?)
    }

    /// Ends every [`Request::Work`], handing back its tasks at no cost in attempts. Call it before the peer stops.
    pub async fn recall_workers(&self) {
        self.closing.cancel();
        self.workers.close();
        _ = tokio::time::timeout(RECALL_PATIENCE, self.workers.wait()).await;
    }

    /// Runs one request to its end. Closing `replies` says that the caller has gone, which ends it early.
    pub async fn run(
        &self,
        request: Request,
        inputs: mpsc::Receiver<Input>,
        replies: mpsc::Sender<Reply>,
    ) -> Result<(), Error> {
        let out = Output(replies);
        let operation = async {
            match request {
                Request::Status => out.data(&self.status().await?).await,
                Request::Invite { expires, fleet, delegate } => self.invite(expires, fleet, delegate, &out).await,
                Request::Write(writing) => self.write(&writing, inputs, &out).await,
                Request::Call { writing, timeout } => self.call(&writing, timeout, inputs, &out).await,
                Request::Read { selection, min, wait, limit } => self.read(&selection, min, wait, limit, &out).await,
                Request::Watch { space } => self.watch(&space, &out).await,
                Request::Work { selection, produces, options } => {
                    self.work(&selection, produces, options, inputs, &out).await
                }
            }
        };
        tokio::select! {
            biased;
            done = operation => done,
            () = out.0.closed() => Err(Error::CallerGone),
        }
    }
}
