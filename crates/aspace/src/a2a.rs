//! `aspace a2a`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use agentspaces::WorkOptions;
use agentspaces::a2a::govern::callers::DEFAULT_WORKSPACE;
use agentspaces::a2a::{Command, Delegation, Enrolment, Offer, PeerCredential};
use agentspaces::space::EntryId;
use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Subcommand};

use crate::entries::inherited_trace;
use crate::parsers::{entry_id, positive};
use crate::program::Dialect;
use crate::socket::Caller;
use crate::work::{self, Running};
use crate::{client, trust};

#[derive(clap::Args)]
pub(crate) struct A2a {
    /// The tenant
    #[arg(long, global = true, env = "ASPACE_WORKSPACE", value_name = "NAME", default_value = DEFAULT_WORKSPACE)]
    workspace: String,
    #[command(subcommand)]
    command: Choice,
}

#[derive(Subcommand)]
enum Choice {
    /// Add, list and revoke callers' API keys
    #[command(subcommand)]
    Key(Key),
    /// Print a workload token (a JWT-SVID) from the cell's own issuer
    Token {
        /// The workload's name
        name: String,
        /// How long it lasts. It cannot be revoked, but by `aspace a2a rotate`
        #[arg(long, default_value = "1h", value_parser = positive)]
        expires: Duration,
    },
    /// Serve the gateway's tasks: the message's text on standard input, the answer on standard output
    ///
    /// The program gets ASPACE_CALLER, ASPACE_WORKSPACE and ASPACE_CONTEXT, beside what `aspace work` sets, and its exit
    /// code means the same.
    ///
    /// With --json it reads {"taskId", "contextId", "caller", "skill", "message", "history", "metadata", "attempt"}. It prints
    /// objects as it goes, with any of "text", "data", "parts" and "artifact" to add output, "status" to say how it is
    /// doing, "ask", "message", "reply", "fail" or "reject" to end with those words, and "cost".
    ///
    /// --stream implies --envelope, and {"id", "update"} then shows output before the result.
    Work(Work),
    /// Print the skills
    Skills,
    /// Put an advertised agent's skills on the card
    Expose {
        /// The agent's name or id, as `aspace find agent` prints it
        #[arg(value_name = "AGENT")]
        name: String,
    },
    /// Take a skill off the card
    Hide {
        /// The skill's name
        skill: String,
    },
    /// Register, list, accept and remove the remote agents that may be called
    #[command(subcommand)]
    Peer(Peer),
    /// Hand a message to a remote agent, and print its answer
    ///
    /// Within a worker's program, a later attempt at the same task picks up the same remote task, and cancelling the
    /// task cancels that.
    Call(Call),
    /// Check or print this replica's record of decisions and consumption
    #[command(subcommand)]
    Ledger(Ledger),
    /// Print what each caller has used, on all replicas together
    Usage,
    /// Replace the cell's signing keys. Those who have pinned its card or bundle must accept the new ones
    Rotate,
}

#[derive(Subcommand)]
enum Key {
    /// Print a new key, once. Callers send it as X-API-Key
    Add {
        /// The caller's name
        name: String,
    },
    /// Print each key's id and owner
    List,
    /// Revoke one key, or all of a caller's
    Revoke {
        /// The key's id, or the caller's name
        name: String,
    },
}

#[derive(Subcommand)]
enum Peer {
    /// Fetch an agent's card, verify it and pin it
    #[command(group = ArgGroup::new("credential").args(["api_key", "bearer", "workload"]))]
    Add {
        /// What to call it here
        name: String,
        /// Its base URL, or that of its card
        url: String,
        /// Show it the API key in this file, or with - on standard input
        #[arg(long, value_name = "FILE")]
        api_key: Option<PathBuf>,
        /// Show it the bearer token in this file, or with - on standard input
        #[arg(long, value_name = "FILE")]
        bearer: Option<PathBuf>,
        /// Show it tokens from this cell's own issuer
        #[arg(long)]
        workload: bool,
        /// The JWKS file of the keys that sign its card [default: fetched from its origin]
        #[arg(long, value_name = "FILE")]
        keys: Option<PathBuf>,
        /// Pin its card even if that has no signature
        #[arg(long, conflicts_with = "keys")]
        unsigned: bool,
    },
    /// Print each agent, and how its card has drifted
    List,
    /// Accept an agent's changed card, so that calls go on
    Accept {
        /// Its name here
        name: String,
    },
    /// Forget an agent and its credential
    Remove {
        /// Its name here
        name: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum Ledger {
    /// Check the chain against its signed head, and fail on an edit, a removal or a cut tail
    Verify {
        /// Check the export on standard input, from any replica, in place of this one's own
        #[arg(long)]
        exported: bool,
    },
    /// Print every record
    Export,
}

#[derive(clap::Args)]
struct Work {
    /// The skill's name
    #[arg(long, value_name = "NAME", default_value = "main")]
    skill: String,
    /// What the card says that it does [default: as before]
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Give the program every part, the caller and the history as JSON, and read JSON from it
    #[arg(long)]
    json: bool,
    /// A media type that the program takes, such as image/*; repeatable [default: all]
    #[arg(long, value_name = "TYPE", requires = "json")]
    accepts: Vec<String>,
    #[command(flatten)]
    running: Running,
}

#[derive(clap::Args)]
struct Call {
    /// The agent's name here
    peer: String,
    /// The message [default: standard input]
    text: Option<String>,
    /// The message is a JSON list of A2A parts
    #[arg(long)]
    json: bool,
    /// The skill to ask for, if the agent is a cell with several
    #[arg(long, value_name = "NAME")]
    skill: Option<String>,
    /// The remote task that needs this as its input
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Run again with the same key and message, it picks up the same remote task
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// The task on whose behalf this is
    #[arg(long, value_name = "ID", env = "ASPACE_TASK", value_parser = entry_id)]
    parent: Option<EntryId>,
}

pub(crate) async fn run(caller: &Caller, A2a { workspace, command }: A2a) -> Result<()> {
    let secret = async |command| trust::print_secret(&client::ask::<String>(caller, command).await?);
    let command = match command {
        Choice::Key(Key::Add { name }) => return secret(Command::AddKey { workspace, name }).await,
        Choice::Key(Key::List) => Command::Keys,
        Choice::Key(Key::Revoke { name }) => Command::RevokeKey { workspace, name },
        Choice::Token { name, expires } => return secret(Command::Token { workspace, name, validity: expires }).await,
        Choice::Work(work) => return work.run(caller, workspace).await,
        Choice::Skills => Command::Skills { workspace },
        Choice::Expose { name } => Command::Expose { workspace, agent: name },
        Choice::Hide { skill } => Command::Hide { workspace, skill },
        Choice::Peer(Peer::Add { name, url, api_key, bearer, workload, keys, unsigned }) => {
            let [api_key, bearer, keys] = [api_key, bearer, keys].map(|path| path.as_deref().map(read).transpose());
            let credential = api_key?.map(PeerCredential::ApiKey).or(bearer?.map(PeerCredential::Bearer));
            let credential = credential.or(workload.then_some(PeerCredential::Workload));
            Command::AddPeer { workspace, enrolment: Enrolment { name, url, credential, keys: keys?, unsigned } }
        }
        Choice::Peer(Peer::List) => Command::Peers { workspace },
        Choice::Peer(Peer::Accept { name }) => Command::AcceptPeer { workspace, name },
        Choice::Peer(Peer::Remove { name }) => Command::RemovePeer { workspace, name },
        Choice::Call(call) => Command::Call(call.delegation(&workspace)?),
        Choice::Ledger(Ledger::Verify { exported }) => {
            return client::stream(caller, Command::Verify { exported }, exported.then_some(None)).await;
        }
        Choice::Ledger(Ledger::Export) => Command::Export,
        Choice::Usage => Command::Usage,
        Choice::Rotate => Command::Rotate,
    };
    client::stream(caller, command, None).await
}

impl Work {
    async fn run(self, caller: &Caller, workspace: String) -> Result<()> {
        let Self { skill, description, json, mut accepts, mut running } = self;
        // Lines that are matched by order could give one caller another's answer.
        running.envelope = running.stream;
        if accepts.is_empty() {
            accepts = ["text/plain", "application/json", "*/*"].map(String::from)[..if json { 3 } else { 1 }].into();
        }
        // Callers choose the tasks, so a run of failures must not let one of them pause the worker.
        let options = running.options(WorkOptions { pause_after: 0, ..WorkOptions::default() });
        let command = Command::Work { offer: Offer { workspace, skill, description, accepts }, json, options };
        work::run(caller, command, running, if json { Dialect::Sequence } else { Dialect::Text }).await
    }
}

impl Call {
    fn delegation(self, workspace: &str) -> Result<Delegation> {
        let Self { peer, text, json, skill, task, key, parent } = self;
        ensure!(text.is_some() || !io::stdin().is_terminal(), "give the message, or put it on standard input");
        let text = text.map_or_else(|| read("-".as_ref()), Ok)?;
        let mut delegation = Delegation {
            skill,
            task,
            key,
            parent,
            trace: inherited_trace(),
            ..Delegation::text(workspace, &peer, &text)
        };
        if json {
            let exact = agentspaces::ops::json::parse_plain(&text)?;
            delegation.parts = serde_json::from_value(exact).context("the message is not a JSON list of parts")?;
        }
        Ok(delegation)
    }
}

/// The text of a file, or for `-` of standard input, without what editors add around it.
fn read(path: &Path) -> Result<String> {
    let text = if path == "-" { io::read_to_string(io::stdin()) } else { std::fs::read_to_string(path) };
    // The path is not quoted, since a secret may have been given in its place.
    Ok(text
        .context("cannot read the file that is named; give a file, or - for standard input")?
        .trim_start_matches('\u{feff}')
        .trim()
        .into())
}
