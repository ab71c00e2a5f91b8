//! `aspace id`, `revoke` and `permit`, and keeping tickets from other eyes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agentspaces::identity::did::did_key;
use agentspaces::ops::{Request, Revocable};
use agentspaces::wire::multibase;
use agentspaces::{Peer, read_certificates};
use anyhow::{Result, bail};
use clap::ArgGroup;
use rustix::fs::{FileType, Mode, fchmod, fstat};
use serde_json::json;

use crate::parsers::positive;
use crate::{client, up};

/// What every ticket starts with, and how much more text makes one rather than a mention of one.
const TICKET: &str = "aspace1";
const TICKET_LENGTH: usize = 40;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").args(["id", "ticket", "certificate"]).required(true))]
pub(crate) struct Revoke {
    /// A peer's id, or an agent's as PEER/NAME
    #[arg(value_name = "PEER")]
    id: Option<String>,
    /// The peer that takes its place, and inherits its grants
    #[arg(long, value_name = "PEER", requires = "id", conflicts_with = "key")]
    successor: Option<String>,
    /// Only the agent's key: this one, or on its own peer the one that it has now. The agent goes on with a new key
    #[arg(long, value_name = "KEY", requires = "id", num_args = 0..=1)]
    key: Option<Option<String>>,
    /// Close this ticket, or the one in @FILE, to newcomers
    #[arg(long)]
    ticket: Option<String>,
    /// Refuse the channel certificate in this PEM file
    #[arg(long, value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// It may be in other hands: replicas take none of its work that they lack, and a ticket puts out all who came on it
    #[arg(long)]
    compromised: bool,
}

#[derive(clap::Args)]
pub(crate) struct Permit {
    /// The space's name
    space: String,
    /// The agent's id, as PEER/NAME. Commands act as PEER/main unless given --agent
    #[arg(value_name = "AGENT")]
    holder: String,
    /// Let it write [default: write and take]
    #[arg(long)]
    write: bool,
    /// Let it take
    #[arg(long)]
    take: bool,
    /// How long the credential lasts
    #[arg(long, default_value = "7d", value_parser = positive)]
    expires: Duration,
    /// Withdraw its credentials instead
    #[arg(long, conflicts_with_all = ["write", "take", "expires"])]
    withdraw: bool,
}

impl Revoke {
    pub(crate) fn request(self) -> Result<Request> {
        let what = match (self.id, self.key, self.ticket, self.certificate) {
            (Some(id), Some(key), ..) => Revocable::AgentKey(id, key),
            (Some(id), ..) if !id.contains('/') => Revocable::Peer(id, self.successor),
            (Some(id), ..) if self.successor.is_none() => Revocable::Agent(id),
            (None, _, Some(ticket), _) => Revocable::Ticket(up::ticket(&ticket)?.to_string()),
            (None, _, _, Some(file)) => Revocable::Certificate(read_certificates(&file)?.swap_remove(0).into()),
            _ => bail!("only a peer can have a successor"),
        };
        Ok(Request::Revoke { what, compromised: self.compromised })
    }
}

impl Permit {
    pub(crate) fn request(self) -> Request {
        let Self { space, holder, write, take, expires, withdraw } = self;
        let both = !write && !take && !withdraw;
        Request::Permit { space, agent: holder, write: write || both, take: take || both, validity: expires }
    }
}

pub(crate) fn identify(home: &Path) -> Result<()> {
    let identity = Peer::identity_in(home)?;
    let key = identity.public_key();
    client::print(&json!({ "peer": identity.id(), "key": multibase(key), "did": did_key(key) }))
}

/// Prints a ticket, a key or a token. A file that the output goes to is made its owner's alone first.
pub(crate) fn print_secret(secret: &str) -> Result<()> {
    let output = std::io::stdout();
    if fstat(&output).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file()) {
        _ = fchmod(&output, Mode::RUSR | Mode::WUSR);
    }
    client::print(&secret)
}

/// Text without any ticket that has strayed into it, as one given in the wrong place does into the error.
pub(crate) fn redact(text: &str) -> String {
    let mut parts = text.split(TICKET);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |kept, part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        if part.len() - rest.len() < TICKET_LENGTH { kept + TICKET + part } else { kept + "(a ticket)" + rest }
    })
}
