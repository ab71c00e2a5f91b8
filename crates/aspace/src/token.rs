//! `aspace token`.

use std::time::Duration;

use agentspaces::Ops;
use agentspaces::http::{Grant, Server, Tokens};
use agentspaces::ops::Reply;
use agentspaces::ops::queue::Sender;
use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::messages::Asked;
use crate::parsers::positive;
use crate::socket::{Caller, answer};
use crate::{client, trust};

#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct Token {
    /// Also let it pause, resume, drain, cancel, retry and set limits
    #[arg(long)]
    operator: bool,
    /// Let it only read
    #[arg(long, conflicts_with = "operator")]
    read_only: bool,
    /// Who holds it, as the audit log will say [default: the user who runs this]
    #[arg(long)]
    name: Option<String>,
    /// How long it lasts [default: 30d]
    #[arg(long, value_parser = positive)]
    expires: Option<Duration>,
    /// Print none, and end every token that this peer has issued
    #[arg(long, conflicts_with_all = ["operator", "read_only", "name", "expires"])]
    revoke_all: bool,
}

impl Token {
    pub(crate) async fn run(mut self, caller: &Caller) -> Result<()> {
        if self.revoke_all {
            return client::stream(caller, Asked::Token(self), None).await;
        }
        self.name = self.name.or_else(|| std::env::var("USER").ok().filter(|user| !user.is_empty()));
        trust::print_secret(&client::ask::<String>(caller, Asked::Token(self)).await?)
    }

    /// The peer's half.
    pub(crate) async fn serve(
        self,
        ops: &Ops,
        server: Option<&Server>,
        agent: Option<String>,
        replies: Sender<Reply>,
    ) -> Result<()> {
        let tokens = match server {
            Some(server) => server.tokens().clone(),
            None => Tokens::open(ops).await?,
        };
        if self.revoke_all {
            tokens.revoke_all().await?;
            return Ok(replies.send(Reply::Note("every token of this peer is revoked".into())).await?);
        }
        let name = self.name.as_deref().unwrap_or("operator");
        let usual = match self {
            Self { operator: true, .. } => Grant::operator(name),
            Self { read_only: true, .. } => Grant::reader(name),
            _ => Grant::worker(name),
        };
        let token = tokens.issue(&Grant { agent, validity: self.expires.unwrap_or(usual.validity), ..usual })?;
        let note = match server {
            Some(server) => self.operator.then(|| format!("the console is at {}", server.url())),
            None => Some("this peer serves no HTTP API yet; restart it with --http ADDR".into()),
        };
        if let Some(note) = note {
            replies.send(Reply::Note(note)).await?;
        }
        answer(&replies, &token).await
    }
}
