//! `aspace up`.

use std::path::Path;

use agentspaces::{Builder, Join, Peer};
use anyhow::{Context, Result};
use serde_json::json;

use crate::args::Up;
use crate::client;
use crate::signals::StopSignals;
use crate::socket::Door;

pub(crate) async fn run(home: &Path, up: Up) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
    let peer = builder(up)?.home(home).start().await?;
    let (mut signals, door) = (StopSignals::catch()?, Door::open(home)?);
    let listen: Vec<_> = peer.listening().iter().map(ToString::to_string).collect();
    client::print(&json!({ "peer": peer.id(), "group": peer.ops().group().id(), "listen": listen }))?;

    let ended = tokio::select! {
        () = door.serve(peer.ops()) => Ok(()),
        () = signals.next() => Ok(()),
        failure = peer.ops().spaces().stopped() => Err(failure.into()),
    };
    drop(door);
    peer.stop().await;
    ended
}

fn builder(up: Up) -> Result<Builder> {
    let ticket = up.join.map(|text| match text.strip_prefix('@') {
        Some(file) => std::fs::read_to_string(file).with_context(|| format!("cannot read the ticket in {file}")),
        None => Ok(text),
    });
    let ticket = ticket.transpose()?.map(|text| text.parse()).transpose()?;
    let join = ticket.map(Join::ticket).or(up.founding.as_deref().map(Join::text)).or(up.group.map(Join::id));

    let mut builder = join
        .into_iter()
        .map(|join| up.seed.iter().cloned().fold(join, Join::seed))
        .fold(Peer::builder(), Builder::join);
    builder = up.listen.iter().fold(builder, |builder, url| builder.listen(url));
    builder = up.advertise.iter().fold(builder, |builder, url| builder.advertise(url));
    let switches =
        [(up.dial_only, Builder::dial_only as fn(_) -> _), (up.open, Builder::open), (up.plain, Builder::plain)];
    Ok(switches.into_iter().filter(|(on, _)| *on).fold(builder, |builder, (_, set)| set(builder)))
}
