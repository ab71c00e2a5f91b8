//! Connectors: serving data sources and their operations to a fleet.
//!
//! An *asset* is one source under one name. A peer [serves](Assets::serve) it with a [`Connector`], and any member
//! [finds](Assets::find) it by its card, queries it, follows its changes and invokes its operations. All of that travels
//! as entries in a space. [`sources`] has the connectors for SQLite and HTTP.

pub mod sources;
pub mod wire;

mod card;
mod client;
mod connector;
mod error;
mod serve;
mod terms;

use std::collections::BTreeSet;
use std::sync::Arc;

use as_discovery::Discovery;
use as_identity::Operation;
use as_node::Local;
use as_space::Spaces;
use as_wire::{AgentId, TextMap};
pub use client::{Asset, Changes};
pub use connector::{Connector, Names, Outline, Rows};
pub use error::{Error, Fault, FaultKind};
use parking_lot::Mutex;
pub use serve::Served;
pub use terms::{Terms, Watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// A row, a set of parameters or an operation's result. Every value is text, and a null is left out.
pub type Row = TextMap;

/// A [`Row`] of these names and values.
pub fn row<const N: usize>(pairs: [(&str, &str); N]) -> Row {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// One group's assets. Clones share them. Serve all of a peer's through one.
#[derive(Clone)]
pub struct Assets {
    discovery: Discovery,
    spaces: Spaces,
    /// The names of those that this peer serves.
    serving: Arc<Mutex<BTreeSet<String>>>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Assets {
    /// The assets of the group that `discovery` and `spaces` are in.
    pub fn new(discovery: Discovery, spaces: Spaces) -> Self {
        let (serving, tasks, closing) = Default::default();
        Self { discovery, spaces, serving, tasks, closing }
    }

    /// Stops serving, and waits for the requests under way. Call it before the peer stops.
    pub async fn stop(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn local(&self) -> &Local {
        self.discovery.group().local()
    }

    fn may_serve(&self, agent: &AgentId, asset: &str) -> bool {
        self.discovery.group().trust().permits(&agent.peer(), Some(agent), Operation::ConnectorServe, asset)
    }
}
