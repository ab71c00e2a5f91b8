//! The cycle alone and among each kind of stranger, in turns, so that all meet the same machine.

use std::path::Path;
use std::time::Duration;

use agentspaces::space::Signing;
use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::json;

use super::PATIENCE;
use super::flood::{Conduct, Crowd, Flood};
use super::flooded::{Figures, NEWCOMERS, newcomers};
use super::load::within;
use super::member::{Member, Setup};
use super::report::{Report, Target, median};
use super::workload::signing;

#[derive(clap::Args)]
pub(super) struct Options {
    /// What the strangers do [default: each in turn]
    #[arg(long, value_delimiter = ',')]
    conduct: Vec<Conduct>,
    #[command(flatten)]
    crowd: Crowd,
    /// How the producer signs: single or batched
    #[arg(long, default_value = "batched", value_parser = signing)]
    signing: Signing,
    /// How many times to run each
    #[arg(long, default_value_t = 3, value_parser = within::<usize>(1, 100))]
    rounds: usize,
    /// Seconds to measure each time
    #[arg(long, default_value_t = 3, value_parser = within::<u64>(1, 600))]
    secs: u64,
}

pub(super) async fn run(options: Options, dir: &Path, report: &mut Report) -> Result<()> {
    let Options { conduct, crowd, signing, rounds, secs } = options;
    let Crowd { strangers, pace } = crowd;
    let settings = json!({ "strangers": strangers, "pace": pace, "signing": signing, "rounds": rounds, "secs": secs });
    report.begin("strangers", settings);
    let conducts = if conduct.is_empty() { Conduct::value_variants() } else { &conduct };
    let cases: Vec<_> = [None].into_iter().chain(conducts.iter().copied().map(Some)).collect();
    let signing = format!("{signing:?}").to_lowercase();
    let mut runs: Vec<Vec<Figures>> = cases.iter().map(|_| Vec::new()).collect();
    for (place, case) in (0..rounds).flat_map(|_| cases.iter().enumerate()) {
        let mut line =
            format!("flooded --json --strangers {strangers} --pace {pace} --signing {signing} --secs {secs}");
        line.extend(case.map(|conduct| format!(" --conduct {}", conduct.name())));
        runs[place].push(super::figures(&mut super::apart(&line, dir)?).await?);
    }

    let quiet = median(runs[0].iter().map(|run| run.cycles_per_s));
    for (case, runs) in cases.into_iter().zip(runs) {
        let name = case.map_or("quiet".into(), Conduct::name);
        let middle = |read: fn(&Figures) -> f64| median(runs.iter().map(read));
        let mut figure = |key: &str, what: &str, value, target| {
            report.figure(&format!("{}_{key}", name.replace('-', "_")), &format!("{name}: {what}"), value, target);
        };
        figure("cycles_per_s", "cycles a second", middle(|it| it.cycles_per_s), Target::None);
        figure("cpu_us_per_cycle", "us of the peers' CPU for one", middle(|it| it.cpu_us_per_cycle), Target::None);
        figure("peak_mib", "MiB in the largest peer, at its peak", middle(|it| it.peak_mib), Target::None);
        if let Some(conduct) = case {
            figure("share", "share of the quiet rate", middle(|it| it.cycles_per_s) / quiet, Target::AtLeast(0.5));
            figure("connections", "connections made in a run", middle(|it| it.connections), Target::None);
            figure("connections_per_s", "connections a second", middle(|it| it.connections_per_s), Target::None);
            figure("stranger_cores", "cores that the strangers use", middle(|it| it.stranger_cores), Target::None);
            let (growth, joins) = lone(crowd, conduct, Duration::from_secs(secs), &dir.join(&name)).await?;
            figure("lone_growth_mib", "MiB that a lone peer grows by", growth, Target::None);
            report_joins("lone_", "a lone peer", joins, 1, &mut figure);
        }
        report_joins("", "the three", runs.into_iter().flat_map(|run| run.join_s).collect(), rounds, figure);
    }
    Ok(())
}

fn report_joins(key: &str, whom: &str, joins: Vec<f64>, runs: usize, mut figure: impl FnMut(&str, &str, f64, Target)) {
    let share = joins.len() as f64 / (runs as f64 * f64::from(NEWCOMERS));
    let slowest = joins.iter().copied().fold(0.0, f64::max);
    figure(&format!("{key}joined"), &format!("share of newcomers that join {whom}"), share, Target::AtLeast(1.0));
    figure(&format!("{key}join_s"), "s for that, median", median(joins), Target::None);
    figure(&format!("{key}slowest_join_s"), "s for that, at the most", slowest, Target::None);
}

/// Sets all the strangers on one idle peer, where no entries hide their memory and a newcomer has no other way in.
/// Gives the MiB that it grows by, and the newcomers' times.
async fn lone(crowd: Crowd, conduct: Conduct, span: Duration, dir: &Path) -> Result<(f64, Vec<f64>)> {
    std::fs::create_dir(dir)?;
    let peer = Member::start(&Setup::founder(dir, Signing::Single)).await?;
    let (probe, ticket) = (peer.probe()?, peer.ticket.as_ref().context("no ticket")?.parse()?);
    let before = probe.resident_mib()?;
    let flood = Flood::start(crowd, conduct, &ticket, span + 2 * PATIENCE, dir).await?;
    tokio::time::sleep(span).await;
    let growth = probe.take_peak_mib()? - before;
    let joins = newcomers(&ticket).await;
    flood.stop().await?;
    peer.stop().await.map(|()| (growth, joins))
}
