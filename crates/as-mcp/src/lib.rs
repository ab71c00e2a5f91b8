//! A Model Context Protocol server, through which a model uses a fleet.
//!
//! The [`Server`] runs in the peer, which holds the ledger and the takes. A door such as `aspace mcp` only carries one
//! client's lines of JSON-RPC to [`Server::serve`] and back.

mod call;
mod catalog;
mod command;
mod handler;
mod held;
mod room;
mod schema;
mod settings;
mod tools;
mod transport;

use std::sync::Arc;
use std::time::Duration;

pub use as_govern as govern;
use as_govern::{Gate, Ledger, Records};
use as_ops::queue::{Receiver, Sender};
use as_ops::{Input, Ops, Reply};
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::catalog::Catalog;
pub use crate::command::Command;
use crate::handler::{Connection, Handler};
pub use crate::settings::Settings;
use crate::transport::Lines;

/// The agent that a model acts as, unless it is given another.
pub const AGENT: &str = "mcp";
/// The ledger's name, and that of the space in which peers share its head and sums.
const LEDGER: &str = as_ops::own::MCP_LEDGER_SPACE;
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// One peer's MCP server, for any number of connections. It does nothing until the first. Clones share it.
#[derive(Clone)]
pub struct Server {
    ops: Ops,
    settings: Arc<Settings>,
    gate: Arc<dyn Gate>,
    books: Arc<OnceCell<Books>>,
    catalog: Arc<Catalog>,
    closing: CancellationToken,
    connections: TaskTracker,
}

struct Books {
    records: Records,
    ledger: Arc<Ledger>,
    _keeper: AbortOnDropHandle<()>,
}

/// Why a connection or a [`Command`] has failed. A tool's failure goes to the model instead.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The client's first messages were not those of MCP.
    #[error("the client has not begun as MCP requires: {0:.200}")]
    Protocol(String),
    /// The ledger is not whole.
    #[error(transparent)]
    Ledger(#[from] as_govern::ledger::Fault),
    /// The ledger cannot be kept.
    #[error(transparent)]
    Govern(#[from] as_govern::Error),
    /// The peer has stopped, or the client has gone.
    #[error(transparent)]
    Ops(#[from] as_ops::Error),
    /// The server was stopped under a connection.
    #[error("the peer has stopped; start it with `aspace up`, and connect again")]
    Stopped,
}

impl Server {
    /// A server on `ops`. Make only one for a peer, since it keeps the ledger.
    pub fn new(ops: &Ops, settings: Settings) -> Self {
        let (books, catalog, closing, connections) = Default::default();
        let gate = Arc::new(settings.rules.clone());
        Self { ops: ops.clone(), settings: settings.into(), gate, books, catalog, closing, connections }
    }

    /// The same server, with `gate` in place of the settings' rules.
    pub fn with_gate(self, gate: Arc<dyn Gate>) -> Self {
        Self { gate, ..self }
    }

    /// Serves one client as the agent called `agent`, until its lines end. Then it hands back the client's takes.
    ///
    /// Each [`Input::Line`] is one message from the client, and each [`Reply::Data`] one for it.
    pub async fn serve(&self, agent: &str, inputs: Receiver<Input>, replies: Sender<Reply>) -> Result<(), Error> {
        let _counted = self.connections.token();
        let connection = Arc::new(Connection::open(self, agent).await?);
        let (lines, handler) = (Lines::new(inputs, replies, connection.closed.clone()), Handler(connection.clone()));
        let served = async {
            match handler.serve(lines).await {
                Ok(running) => running.waiting().await.map(drop).map_err(|_| Error::Stopped),
                Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
                Err(error) => Err(Error::Protocol(error.to_string())),
            }
        };
        let served = tokio::select! {
            biased;
            served = served => served,
            never = connection.held.keep() => match never {},
        };
        connection.held.release_all().await;
        if self.closing.is_cancelled() { Err(Error::Stopped) } else { served }
    }

    /// Ends every connection, hands back their takes, and shares the ledger's head. Call it before the peer stops.
    pub async fn stop(&self) {
        self.closing.cancel();
        self.connections.close();
        _ = tokio::time::timeout(STOP_PATIENCE, self.connections.wait()).await;
        if let Some(books) = self.books.get() {
            _ = tokio::time::timeout(STOP_PATIENCE, books.ledger.share()).await;
        }
    }

    async fn books(&self) -> Result<&Books, Error> {
        let open = || async {
            let records = Records::open(self.ops.group(), self.ops.space(LEDGER)?.batched()).await?;
            records.refresh().await?;
            let ledger = Arc::new(Ledger::open(records.clone(), LEDGER)?);
            let (kept, closing, lines) = (ledger.clone(), self.closing.clone(), Some(self.settings.ledger_records));
            let keeper = tokio::spawn(async move { _ = closing.run_until_cancelled(kept.keep(lines)).await });
            Ok(Books { records, ledger, _keeper: AbortOnDropHandle::new(keeper) })
        };
        self.books.get_or_try_init(open).await
    }
}
