//! `aspace up`.

use std::path::Path;
use std::time::{Duration, Instant};

use agentspaces::a2a::govern::ledger::Used;
use agentspaces::a2a::{Cell, Gateway, Plugins};
use agentspaces::http::{Panel, Server};
use agentspaces::node::Credential;
use agentspaces::{Builder, Join, Peer, Ticket, mcp};
use anyhow::{Context, Result};
use serde_json::json;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::args::{Up, WayIn};
use crate::signals::{self, StopSignals};
use crate::socket::{Door, Services};
use crate::{client, note};

/// Damage that is back this soon after a restart is not of a kind that restarts repair.
const RELAPSE: Duration = Duration::from_secs(10);

pub(crate) async fn run(home: &Path, up: Up) -> Result<()> {
    // What openraft logs names no peer, and the log gives notices of its own.
    let wanted = Targets::new().with_default(LevelFilter::INFO).with_target("openraft", LevelFilter::OFF);
    // rmcp would give three lines to each session.
    let wanted = wanted.with_target("rmcp", LevelFilter::WARN);
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    logger.finish().with(wanted).init();
    signals::survive_file_limit()?;
    let builder = builder(&up)?.home(home);
    let (mut peer, mut services) = start(&builder, &up).await?;
    let (mut signals, door) = (StopSignals::catch()?, Door::open(home)?);
    let listen: Vec<_> = peer.listening().iter().map(ToString::to_string).collect();
    let mut ready = json!({ "peer": peer.id(), "group": peer.ops().group().id(), "listen": listen });
    services.gateway.iter().for_each(|gateway| ready["a2a"] = gateway.url().into());
    services.http.iter().for_each(|server| ready["http"] = server.url().into());
    client::print(&ready)?;

    let mut restarted: Option<Instant> = None;
    let ended = loop {
        let failure = tokio::select! {
            () = door.serve(&services) => break Ok(()),
            () = signals.next() => break Ok(()),
            failure = peer.failed() => failure,
        };
        if !failure.is_damage() || restarted.is_some_and(|at| at.elapsed() < RELAPSE) {
            break Err(failure.into());
        }
        note(&format!("{failure}; restarting to repair it"));
        stop(peer, services).await;
        ((peer, services), restarted) = (start(&builder, &up).await?, Some(Instant::now()));
    };
    drop(door);
    match stop(peer, services).await {
        0 => {}
        1 => note("1 change exists only on this peer; keep its home, and start it again when a member is in reach"),
        count => note(&format!(
            "{count} changes exist only on this peer; keep its home, and start it again when a member is in reach"
        )),
    }
    ended
}

async fn start(builder: &Builder, up: &Up) -> Result<(Peer, Services)> {
    let peer = builder.clone().start().await?;
    let (ops, doctor, cell) = (peer.ops().clone(), peer.doctor().clone(), peer.a2a_settings().cell.clone());
    let mcp = mcp::Server::new(&ops, peer.mcp_settings().clone());
    let mut services = Services { ops, doctor, cell, gateway: None, http: None, mcp };
    match open_doors(&peer, up, &mut services).await {
        Ok(()) => Ok((peer, services)),
        Err(error) => (stop(peer, services).await, Err(error)).1,
    }
}

async fn open_doors(peer: &Peer, up: &Up, services: &mut Services) -> Result<()> {
    let mut a2a = peer.a2a_settings().clone();
    if overrule((&mut a2a.listen, &mut a2a.public_url, &mut a2a.behind_proxy), &up.a2a, &up.a2a_proxy) {
        services.gateway = Some(Gateway::start(peer.ops(), a2a, Plugins::default()).await?.into());
    }
    let mut http = peer.http_settings().clone();
    http.read_only |= up.http_read_only;
    let wanted = overrule((&mut http.listen, &mut http.public_url, &mut http.behind_proxy), &up.http, &up.http_proxy);
    if wanted || up.http_read_only {
        let panels = vec![callers_panel(services)];
        services.http = Some(Server::start(peer.ops(), http, panels).await?.into());
    }
    Ok(())
}

/// Lays a door's options over its settings, and says whether either asks for the door.
fn overrule(
    (listen, public_url, behind_proxy): (&mut Option<String>, &mut Option<String>, &mut bool),
    address: &Option<String>,
    proxy: &Option<String>,
) -> bool {
    *listen = address.clone().or(listen.take());
    *public_url = proxy.clone().or(public_url.take());
    *behind_proxy |= proxy.is_some();
    listen.is_some() || proxy.is_some()
}

/// What each caller of the fleet's gateway has used, as far as its replicas have shared that.
fn callers_panel(Services { ops, cell, gateway, .. }: &Services) -> Panel {
    let shared = (ops.clone(), cell.clone(), gateway.as_ref().map(|gateway| gateway.cell().clone()));
    Panel::new("a2a-callers", "A2A callers", move || {
        let (ops, name, own) = shared.clone();
        async move {
            let cell = match own {
                Some(cell) => Ok(cell),
                None => Cell::open(&ops, &name).await,
            };
            cell.map(|cell| json!(Used::all(cell.records()))).map_err(|error| error.to_string())
        }
    })
}

/// Gives how many changes exist only on this peer.
async fn stop(peer: Peer, services: Services) -> u64 {
    services.mcp.stop().await;
    if let Some(server) = services.http {
        server.stop().await;
    }
    if let Some(gateway) = services.gateway {
        gateway.stop().await;
    }
    peer.stop().await
}

/// The ticket in `text`, or in the file that it names as `@FILE`.
pub fn ticket(text: &str) -> Result<Ticket> {
    Ok(given("ticket", text)?.parse()?)
}

fn credential(text: &str) -> Result<Credential> {
    let word: String = given("credential", text)?.trim_start_matches('\u{feff}').split_whitespace().collect();
    word.parse().ok().context("the credential is damaged or incomplete; copy all that `aspace invite --for` printed")
}

fn given(what: &str, text: &str) -> Result<String> {
    let read = |file| std::fs::read_to_string(file).with_context(|| format!("cannot read the {what} in {file}"));
    text.strip_prefix('@').map_or_else(|| Ok(text.into()), read)
}

impl WayIn {
    pub(crate) fn builder(&self) -> Result<Builder> {
        let ticket = self.join.as_deref().map(ticket).transpose()?;
        let credential = self.credential.as_deref().map(credential).transpose()?;
        let join = (ticket.map(Join::ticket))
            .or(self.founding.as_deref().map(Join::text))
            .or(self.group.clone().map(Join::id))
            .or((self.locate.is_some() || credential.is_some()).then(Join::located))
            .map(|join| credential.into_iter().fold(join, Join::credential))
            .map(|join| self.seed.iter().cloned().fold(join, Join::seed));

        let mut builder = join.into_iter().fold(Peer::builder().environment(), Builder::join);
        builder = self.join.iter().filter_map(|text| text.strip_prefix('@')).fold(builder, Builder::ticket_file);
        builder = self.locate.as_deref().into_iter().fold(builder, Builder::locate);
        Ok(self.domain.as_deref().into_iter().fold(builder, Builder::domain))
    }
}

fn builder(up: &Up) -> Result<Builder> {
    let mut builder = up.found.as_deref().map(Join::found).into_iter().fold(up.way_in.builder()?, Builder::join);
    builder = up.profile.into_iter().fold(builder, Builder::profile);
    builder = up.role.iter().copied().fold(builder, Builder::role);
    builder = up.listen.iter().fold(builder, |builder, url| builder.listen(url));
    builder = up.advertise.iter().fold(builder, |builder, url| builder.advertise(url));
    let switches =
        [(up.dial_only, Builder::dial_only as fn(_) -> _), (up.open, Builder::open), (up.plain, Builder::plain)];
    Ok(switches.into_iter().filter(|(on, _)| *on).fold(builder, |builder, (_, set)| set(builder)))
}
