//! `aspace work --join`: a worker with a peer of its own, which keeps nothing.

use std::time::Duration;

use agentspaces::ops::Request;
use agentspaces::{Builder, Join, Peer};
use anyhow::{Result, ensure};

use crate::program::Dialect;
use crate::signals::StopSignals;
use crate::work::{self, Work};
use crate::{note, socket, up};

/// How often it looks for a member to leave its results with.
const LOOK: Duration = Duration::from_millis(250);

pub(crate) async fn run(ticket: &str, agent: Option<String>, work: Work) -> Result<()> {
    let working = work.working();
    let (bids, grace) = (working.bid.is_some(), working.options.grace);
    let mut builder = Peer::builder().environment().dial_only().dispatch(false).thin(!bids);
    builder = work.settings.iter().fold(builder, Builder::settings_file);
    builder = ticket.strip_prefix('@').into_iter().fold(builder, Builder::ticket_file);
    if bids {
        builder = builder.auction(&working.selection.space);
    }
    let peer = builder.join(Join::ticket(up::ticket(ticket)?)).start().await?;
    let ops = agent.map_or(peer.ops().clone(), |agent| peer.ops().as_agent(&agent));

    let mut signals = StopSignals::catch()?;
    let connection = socket::connect_within(&ops, peer.doctor(), Request::Work(working)).await?;
    let worked = work::serve(connection, work.running, Dialect::Json, Vec::new(), &mut signals).await;
    let patience = if signals.has_come() { grace } else { Duration::MAX };
    tokio::select! {
        _ = tokio::time::timeout(patience, hand_over(&peer)) => {}
        () = signals.next() => {}
    }
    let lost = peer.stop().await;
    ensure!(lost == 0, "{lost} of this worker's changes reached no member, so their tasks may run again");
    worked
}

/// Waits until every result is on a member's disk.
async fn hand_over(peer: &Peer) {
    let mut told = false;
    while let Ok(count @ 1..) = peer.ops().spaces().secure().await {
        if !std::mem::replace(&mut told, true) {
            note(&format!(
                "waiting for a member, since {count} of this worker's changes exist only here; stop to give them up"
            ));
        }
        tokio::time::sleep(LOOK).await;
    }
}
