//! One run of the cycle among strangers, at the end of which newcomers try to join.

use std::path::Path;
use std::time::{Duration, Instant};

use agentspaces::space::Signing;
use agentspaces::{Invitation, Join, Peer, Ticket};
use anyhow::{Result, ensure};
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::PATIENCE;
use super::flood::{Conduct, Crowd, Flood};
use super::load::{Load, Shape, within};
use super::member::Setup;
use super::probe::{Probe, most};
use super::report::{Report, Target};
use super::workload::signing;

pub(super) const NEWCOMERS: u32 = 10;
const BETWEEN_NEWCOMERS: Duration = Duration::from_millis(50);
const PEERS: usize = 3;

#[derive(clap::Args)]
pub(super) struct Options {
    /// What the strangers do [default: there are none]
    #[arg(long)]
    conduct: Option<Conduct>,
    #[command(flatten)]
    crowd: Crowd,
    /// How the producer signs: single or batched
    #[arg(long, default_value = "batched", value_parser = signing)]
    signing: Signing,
    /// Seconds to measure, after one for the strangers to arrive
    #[arg(long, default_value_t = 3, value_parser = within::<u64>(1, 600))]
    secs: u64,
}

/// What `strangers` reads of this benchmark's figures.
#[derive(Deserialize)]
pub(super) struct Figures {
    pub(super) cycles_per_s: f64,
    pub(super) cpu_us_per_cycle: f64,
    pub(super) peak_mib: f64,
    pub(super) connections: f64,
    pub(super) connections_per_s: f64,
    pub(super) stranger_cores: f64,
    pub(super) join_s: Vec<f64>,
}

pub(super) async fn run(options: Options, dir: &Path, report: &mut Report) -> Result<()> {
    let Options { conduct, crowd, signing, secs } = options;
    let Crowd { strangers, pace } = crowd;
    let settings =
        json!({ "conduct": conduct, "strangers": strangers, "pace": pace, "signing": signing, "secs": secs });
    report.begin("flooded", settings);
    let shape = Shape { signing, window: 1024, payload: 256, peers: PEERS, workers: None, spaces: 1, lease: None };
    let (load, span) = (Load::start(shape, Setup::founder(dir, signing)).await?, Duration::from_secs(secs));
    let ticket = load.peer.invite(Invitation { fleet: true, ..Invitation::default() }).await?;
    ensure!(ticket.contacts().len() == PEERS, "the ticket does not name every peer");
    let mut flood = match conduct {
        Some(conduct) => Some(Flood::start(crowd, conduct, &ticket, span + 2 * PATIENCE, dir).await?),
        None => None,
    };
    let probes = load.probes()?;
    let mut read = async || {
        let (made, their_cpu) = match &mut flood {
            Some(flood) => (flood.made().await?, flood.probe()?.cpu_secs()?),
            None => (0, 0.0),
        };
        let cpu = probes.iter().map(Probe::cpu_secs).sum::<Result<f64>>()?;
        anyhow::Ok((Instant::now(), [load.cycles() as f64, cpu, made as f64, their_cpu]))
    };

    sleep(Duration::from_secs(1)).await;
    let (began, before) = read().await?;
    sleep(span).await;
    let (ended, after) = read().await?;
    let peak = most(&probes, Probe::take_peak_mib)?;
    let joins = newcomers(&ticket).await;
    let made = match flood {
        Some(flood) => flood.stop().await?,
        None => 0,
    };
    load.finish().await?;

    let [cycles, cpu, calls, their_cpu] =
        std::array::from_fn(|it| (after[it] - before[it]) / (ended - began).as_secs_f64());
    ensure!(cycles > 0.0, "no cycle completed");
    for (key, what, value) in [
        ("cycles_per_s", "cycles a second", cycles),
        ("cpu_us_per_cycle", "us of the peers' CPU for one cycle", cpu * 1e6 / cycles),
        ("peak_mib", "MiB in the largest peer, at its peak", peak),
        ("connections", "connections made", made as f64),
        ("connections_per_s", "connections a second", calls),
        ("stranger_cores", "cores that the strangers use", their_cpu),
    ] {
        report.figure(key, what, value, Target::None);
    }
    report.series("join_s", &format!("s for each that joined, of {NEWCOMERS}"), joins);
    Ok(())
}

/// Seconds until each of some new workers is admitted, but for those that give up.
pub(super) async fn newcomers(ticket: &Ticket) -> Vec<f64> {
    let joins = (0..NEWCOMERS).map(|place| join(ticket.clone(), BETWEEN_NEWCOMERS * place));
    join_all(joins).await.into_iter().flatten().collect()
}

/// It listens nowhere, so its own call must get through.
async fn join(ticket: Ticket, delay: Duration) -> Option<f64> {
    sleep(delay).await;
    let began = Instant::now();
    let peer = Peer::builder().thin(true).dial_only().join(Join::ticket(ticket)).start().await.ok()?;
    let taken = began.elapsed();
    peer.stop().await;
    Some(taken.as_secs_f64())
}
