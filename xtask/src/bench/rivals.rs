//! The cycle here and on NATS JetStream, in turns, so that both meet the same machine.
//!
//! The rivals' program is run as `PROGRAM SYSTEM --window N --secs N`, and prints what `cycle --json` does.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::process::Command;

use super::chart::{self, Bar, Panel};
use super::cycle::Figures;
use super::load::within;
use super::report::{Report, Target, median};

/// Each system's name, and its label in the chart. Ours go by how they sign.
const SYSTEMS: [(&str, &str); 4] = [
    ("batched", "AgentSpaces, batched signing"),
    ("nats-file", "NATS, not waiting for a flush"),
    ("single", "AgentSpaces, single signing"),
    ("nats-sync", "NATS, flushing"),
];
const WIDE: usize = 1024;

#[derive(clap::Args)]
pub(super) struct Options {
    /// How many times to run each
    #[arg(long, default_value_t = 3, value_parser = within::<u64>(1, 100))]
    rounds: u64,
    /// Seconds to measure each time
    #[arg(long, default_value_t = 5, value_parser = within::<u64>(1, 3600))]
    secs: u64,
    /// Draw the medians in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

pub(super) async fn run(options: Options, peer_bench: &Path, dir: &Path, report: &mut Report) -> Result<()> {
    let Options { rounds, secs, chart } = options;
    report.begin("rivals", json!({ "rounds": rounds, "secs": secs }));
    let (mut rates, mut times, mut busy) = <([Vec<f64>; 4], [Vec<f64>; 4], f64)>::default();
    for window in (0..rounds).flat_map(|_| [WIDE, 1]) {
        for (place, (system, _)) in SYSTEMS.into_iter().enumerate() {
            let line = format!("{system} --window {window} --secs {secs}");
            let figures: Figures = if is_ours(system) {
                super::figures(&mut super::apart(&format!("cycle --json --no-floor --signing {line}"), dir)?).await?
            } else {
                super::figures(Command::new(peer_bench).args(line.split(' ')).env("TMPDIR", dir)).await?
            };
            busy = busy.max(figures.other_cores_busy.unwrap_or(0.0));
            if window == WIDE { rates[place].push(figures.cycles_per_s) } else { times[place].push(figures.p50_ms) }
        }
    }

    let rates = summarize("cycles_per_s", "cycles a second, window 1024", rates, report);
    let times = summarize("p50_ms", "ms for one cycle, window 1", times, report);
    let ([batched, file, _, sync], [batched_ms, file_ms, single_ms, sync_ms]) = (rates, times);
    for (key, what, ratio, target) in [
        ("rate_to_nats_file", "rate, batched to nats-file", batched / file, Target::AtLeast(2.0)),
        ("rate_to_nats_sync", "rate, batched to nats-sync", batched / sync, Target::None),
        ("time_to_nats_sync", "time, batched to nats-sync", batched_ms / sync_ms, Target::AtMost(0.5)),
        ("single_time_to_nats_sync", "time, single to nats-sync", single_ms / sync_ms, Target::AtMost(0.5)),
        ("time_to_nats_file", "time, batched to nats-file", batched_ms / file_ms, Target::Words("0.5, as an aim")),
        ("other_cores_busy", "cores busy with other things, at the most", busy, Target::AtMost(0.1)),
    ] {
        report.figure(key, what, ratio, target);
    }
    let Some(file) = chart else { return Ok(()) };
    let panel = |title, values: [f64; 4]| {
        let bars =
            SYSTEMS.into_iter().zip(values).map(|((system, label), value)| Bar { label, value, ours: is_ours(system) });
        Panel { title, bars: bars.collect() }
    };
    let panels = [
        panel("Cycles a second with 1,024 in flight (more is better)", rates),
        panel("Milliseconds for one cycle alone (less is better)", times),
    ];
    std::fs::write(&file, chart::draw(&panels)).with_context(|| format!("cannot write {}", file.display()))
}

/// Reports each system's median and range, and gives the medians.
fn summarize(key: &str, what: &str, runs: [Vec<f64>; 4], report: &mut Report) -> [f64; 4] {
    let medians = runs.clone().map(median);
    for (((system, _), runs), median) in SYSTEMS.into_iter().zip(runs).zip(medians) {
        let key = format!("{}_{key}", system.replace('-', "_"));
        let range = [f64::min, f64::max].map(|pick| runs.iter().copied().fold(median, pick));
        report.figure(&key, &format!("{what}, {system}"), median, Target::None);
        report.series(&format!("{key}_range"), "least and most", range);
    }
    medians
}

fn is_ours(system: &str) -> bool {
    !system.starts_with("nats")
}
