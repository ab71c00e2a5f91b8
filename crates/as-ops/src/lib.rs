//! Each operation that a user can ask of a peer, written once, with JSON in and out.
//!
//! A door, such as the `aspace` command's socket, only translates. It turns what its caller sends into a [`Request`]
//! and a stream of [`Input`]s, runs them with [`Ops::run`], and passes on the [`Reply`]s.

pub mod activity;
mod bind;
mod cards;
mod control;
mod deciding;
mod entries;
mod error;
mod far;
mod find;
mod group;
pub mod json;
mod lineage;
mod lines;
pub mod own;
pub mod queue;
mod session;
mod steering;
mod takes;
mod tasks;
mod trust;
mod work;
mod writing;

use std::sync::Arc;

use as_agent::Site;
use as_cap::Capabilities;
use as_cap_keywrap::{KeyWrap, Keys, Rotation};
use as_cap_raft::{Log, Takes};
use as_cap_semantic::{Embedder, Hashing, Semantic, Stems};
use as_cap_vote::Finals;
use as_discovery::Discovery;
use as_node::Group;
use as_space::{Settings, Space, Spaces, WorkOptions};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::cards::Cards;
pub use crate::control::{AUDIT_SPACE, Command};
pub use crate::deciding::{Aggregating, Voting};
pub use crate::error::Error;
pub use crate::far::Far;
pub use crate::group::{MemberStatus, Revocation, Status, is_loopback};
use crate::session::Output;
pub use crate::session::{Awaited, Bid, Input, Key, Reply, Request, Selection, Targets, Task, Working, Writing};
pub use crate::steering::Action;
use crate::takes::Held;
pub use crate::tasks::DeadPage;
pub use crate::trust::Revocable;
use crate::writing::Form;

const RECALL_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

/// The operations on one group. Clones share it.
#[derive(Clone)]
pub struct Ops {
    group: Group,
    spaces: Spaces,
    discovery: Discovery,
    capabilities: Capabilities,
    keys: Keys,
    log: Log,
    site: Site,
    embedder: Arc<dyn Embedder>,
    semantic: Arc<Mutex<Option<Semantic>>>,
    cards: Arc<Mutex<Cards>>,
    /// The name of the agent that it acts as, if not the usual one.
    agent: Option<Arc<str>>,
    settings: Arc<Settings>,
    held: Arc<Held>,
    /// The rules for the takes that it holds.
    retries: Arc<WorkOptions>,
    workers: TaskTracker,
    closing: CancellationToken,
}

impl Ops {
    /// Starts the group's spaces, its discovery, key wrap and log, and serves operations on them.
    pub fn start(
        group: Group,
        settings: Settings,
        rotation: Rotation,
        mut log: as_cap_raft::Settings,
    ) -> Result<Self, Error> {
        let (spaces, discovery) = (Spaces::start(&group, settings.clone())?, Discovery::start(&group));
        spaces.advertise(discovery.clone());
        let (capabilities, key_wrap) =
            (Capabilities::new(discovery.clone(), Some(spaces.clone())), KeyWrap::new(&group, rotation));
        let keys = key_wrap.keys();
        capabilities.register(key_wrap).map_err(as_cap_keywrap::Error::from)?;
        log.machines.extend([Takes::machine(&group, &spaces), Finals::machine(&discovery, &spaces)]);
        let log = Log::start(&capabilities, &group, log)?;
        Takes::coordinate(&log, &spaces);
        let ops = Self {
            site: Site::new(spaces.clone(), discovery.clone(), capabilities.clone()).with_log(log.clone()),
            log,
            embedder: if group.is_plain() { Arc::new(Hashing) } else { Arc::new(Stems) },
            semantic: Arc::default(),
            cards: Arc::default(),
            held: Arc::default(),
            retries: Arc::default(),
            capabilities,
            keys,
            agent: None,
            spaces,
            discovery,
            settings: settings.into(),
            group,
            workers: TaskTracker::new(),
            closing: CancellationToken::new(),
        };
        tokio::spawn(ops.clone().resume_votes());
        Ok(ops)
    }

    /// The group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Its spaces.
    pub fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    /// Its advertisements.
    pub fn discovery(&self) -> &Discovery {
        &self.discovery
    }

    /// One of its spaces.
    pub fn space(&self, name: &str) -> Result<Space, Error> {
        let space = self.spaces.open(name)?;
        Ok(self.agent.as_ref().map_or(Ok(space.clone()), |agent| space.as_agent(agent))?)
    }

    /// Its capabilities.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// Where its agents run, and what other agents offer.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Its ordered log.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Its content keys, for rotating them.
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// The same operations, on behalf of another of this peer's agents.
    pub fn as_agent(&self, name: &str) -> Self {
        Self { agent: Some(name.into()), ..self.clone() }
    }

    /// Ends every [`Request::Work`] and [`Request::Take`], handing back their tasks at no cost in attempts. Call it
    /// before the peer stops.
    pub async fn recall_workers(&self) {
        self.closing.cancel();
        self.recall_takes();
        self.workers.close();
        _ = tokio::time::timeout(RECALL_PATIENCE, self.workers.wait()).await;
    }

    /// Runs one request to its end. Closing `replies` says that the caller has gone, which ends it early.
    pub async fn run(
        &self,
        request: Request,
        inputs: queue::Receiver<Input>,
        replies: queue::Sender<Reply>,
    ) -> Result<(), Error> {
        let out = Output(replies);
        let operation = async {
            match request {
                Request::Revoke { what, compromised } => self.revoke(what, compromised, &out).await,
                Request::Permit { space, agent, write, take, validity } => {
                    self.permit(&space, &agent, [write, take], validity, &out).await
                }
                Request::Vote { space, voting } => self.vote(&space, voting, &out).await,
                Request::Aggregate(aggregating) => self.aggregate(aggregating, &out).await,
                Request::Rotate => self.rotate(&out).await,
                Request::Status => out.data(&self.status().await?).await,
                Request::Invite { expires, fleet, delegate } => self.invite(expires, fleet, delegate, &out).await,
                Request::Write(writing) => self.write(&writing, inputs, &out).await,
                Request::Call { writing, timeout } => self.call(&writing, timeout, Form::Bare, inputs, &out).await,
                Request::Results { space, batch, timeout } => {
                    self.results(&space, &batch, timeout, Form::Bare, &out).await
                }
                Request::Outcomes { of, timeout } => self.outcomes(of, timeout, inputs, &out).await,
                Request::Take { selection, lease, wait, limit } => {
                    self.take(&selection, lease, wait, limit, &out).await
                }
                Request::Settle => self.settle(inputs, &out).await,
                Request::Read { selection, min, wait, limit, fresh } => {
                    self.read(&selection, min, wait, limit, fresh, &out).await
                }
                Request::Watch { space } => self.watch(&space, &out).await,
                Request::Work(working) => self.work(working, inputs, &out).await,
                Request::Bind { agent, bids } => self.bind(*agent, bids, inputs, &out).await,
                Request::Show(id) => self.show(id, &out).await,
                Request::Dead { space } => self.dead(&space, &out).await,
                Request::Cancel(targets) => self.steer(Action::Cancel, targets, inputs, &out).await,
                Request::Retry(targets) => self.steer(Action::Retry, targets, inputs, &out).await,
                Request::Steer { action, targets, operator } => {
                    self.steer_audited(action, targets, &operator, inputs, &out).await
                }
                Request::Limit { space, set } => self.limit(&space, set, &out).await,
                Request::Command { command, operator } => self.command(command, &operator, &out).await,
                Request::Directives => self.directives(&out).await,
                Request::Audit { before, limit } => self.audit(before, limit, &out).await,
                Request::Browse { space, search } => self.browse(&space, &search, &out).await,
                Request::Find { ad_type, fields, ask } => self.find(&ad_type, fields, ask, &out).await,
                Request::Search { question, ad_type, limit, ask } => {
                    self.search(question, ad_type, limit, ask, &out).await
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
