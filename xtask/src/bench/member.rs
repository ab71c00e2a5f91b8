//! A peer in a process of its own, which takes [`Order`]s.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agentspaces::space::{Signing, SpaceSettings};
use agentspaces::{Invitation, Join, Peer, Security};
use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::orders::Order;
use super::piped::Piped;
use super::probe::Probe;
use super::workload::space_names;

/// Dropping it kills the process.
pub(super) struct Member {
    pub(super) id: String,
    /// Admits any number of peers to its group, if it founded that.
    pub(super) ticket: Option<String>,
    process: Piped,
}

/// How a peer starts, here or in a member's process.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Setup {
    pub(super) home: PathBuf,
    pub(super) ticket: Option<String>,
    pub(super) spaces: usize,
    pub(super) settings: SpaceSettings,
    pub(super) security: Security,
    pub(super) voters: Vec<String>,
    /// Its workers are bound agents.
    pub(super) bound: bool,
}

impl Setup {
    pub(super) fn founder(dir: &Path, signing: Signing) -> Self {
        let settings = SpaceSettings { signing, ..SpaceSettings::default() };
        let (security, voters, bound) = Default::default();
        Self { home: dir.join("founder"), ticket: None, spaces: 1, settings, security, voters, bound }
    }

    /// Another peer like this one.
    pub(super) fn joiner(&self, name: impl ToString, ticket: &Option<String>) -> Self {
        Self { home: self.home.with_file_name(name.to_string()), ticket: ticket.clone(), ..self.clone() }
    }

    /// The ids that this founder and its numbered joiners will have.
    pub(super) fn ids(&self, peers: usize) -> Result<Vec<String>> {
        let homes = [self.home.clone()].into_iter().chain((1..peers).map(|number| self.joiner(number, &None).home));
        homes.map(|home| Ok(Peer::identity_in(&home)?.id().to_string())).collect()
    }

    /// Gives the peer, and a founder's ticket.
    pub(super) async fn start(&self) -> Result<(Peer, Option<String>)> {
        let voters = self.voters.iter().map(|id| id.parse()).collect::<Result<_, _>>()?;
        let log = agentspaces::log::Settings { voters, ..Default::default() };
        let builder = Peer::builder().home(&self.home).security(self.security.clone()).log(log);
        let builder = space_names(self.spaces).fold(builder, |it, name| it.space(&name, self.settings.clone()));
        if let Some(ticket) = &self.ticket {
            return Ok((builder.join(Join::ticket(ticket.parse()?)).start().await?, None));
        }
        let peer = builder.start().await?;
        let ticket = peer.invite(Invitation { fleet: true, ..Invitation::default() }).await?;
        Ok((peer, Some(ticket.to_string())))
    }
}

impl Member {
    pub(super) async fn start(setup: &Setup) -> Result<Self> {
        let mut process = Piped::start("member", setup.home.parent().unwrap_or(&setup.home))?;
        let (id, ticket) = process.exchange(setup).await?;
        Ok(Self { id, ticket, process })
    }

    pub(super) async fn ask<T: DeserializeOwned>(&mut self, order: Order) -> Result<T> {
        self.process.exchange(&order).await
    }

    /// Waits until `count` entries of a type are available there. It gives up once no more are coming.
    pub(super) async fn wait_for(&mut self, schema: &str, count: u64) -> Result<()> {
        let (mut last, mut changed) = (0, tokio::time::Instant::now());
        loop {
            let held = self.ask(Order::Count(schema.into())).await?;
            if held == count {
                return Ok(());
            } else if held != last {
                (last, changed) = (held, tokio::time::Instant::now());
            }
            ensure!(changed.elapsed() < super::PATIENCE, "a replica holds {held} of {schema}, and not {count}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub(super) fn probe(&self) -> Result<Probe> {
        self.process.probe()
    }

    pub(super) async fn stop(self) -> Result<()> {
        self.process.stop().await
    }
}
