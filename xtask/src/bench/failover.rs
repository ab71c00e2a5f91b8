//! The pause when the dispatcher is killed. It is a fourth peer, which neither produces nor works.

use std::path::Path;
use std::time::Duration;

use agentspaces::space::Signing;
use anyhow::{Result, ensure};
use serde_json::json;

use super::load::{Load, Shape, within};
use super::member::{Member, Setup};
use super::report::{Report, Target};
use super::workload::signing;

#[derive(clap::Args)]
pub(super) struct Options {
    /// How the producer signs: single or batched
    #[arg(long, default_value = "batched", value_parser = signing)]
    signing: Signing,
    /// Tasks in flight
    #[arg(long, default_value_t = 16, value_parser = within::<usize>(1, 65_536))]
    window: usize,
    /// Seconds to go on after the kill
    #[arg(long, default_value_t = 3, value_parser = within::<u64>(1, 3600))]
    secs: u64,
}

pub(super) async fn run(Options { signing, window, secs }: Options, dir: &Path, report: &mut Report) -> Result<()> {
    report.begin("failover", json!({ "signing": signing, "window": window, "secs": secs }));
    let setup = Setup::founder(dir, signing);
    let eldest = Member::start(&setup).await?;
    let shape = Shape { signing, window, payload: 256, peers: 3, workers: None, spaces: 1, lease: None };
    let load = Load::start(shape, setup.joiner("producer", &eldest.ticket)).await?;
    let dispatcher =
        async || anyhow::Ok(load.peer.ops().spaces().overview().await?.dispatcher.map(|it| it.to_string()));

    let killed = Some(eldest.id.clone());
    ensure!(dispatcher().await? == killed && load.cycles() > 0, "the eldest peer is not dispatching");
    drop(eldest);
    tokio::time::sleep(Duration::from_secs(secs)).await;
    ensure!(dispatcher().await? != killed, "the dead peer is still followed");
    let tally = load.finish().await?;
    report.figure(
        "pause_s",
        "s with no cycle ending, at the longest",
        tally.longest_pause.as_secs_f64(),
        Target::Under(0.5),
    );
    report.figure("slowest_cycle_s", "s for the slowest cycle", tally.quantile_ms(1.0) / 1e3, Target::None);
    Ok(())
}
