//! A long queue, with one field indexed, on the peer that wrote it and on a replica.

use std::path::Path;
use std::time::Instant;

use agentspaces::space::Signing;
use anyhow::{Result, ensure};
use serde_json::json;

use super::load::within;
use super::member::{Member, Setup};
use super::orders::Order;
use super::report::{Report, Target};
use super::workload::{Records, TASK, signing};

const FEW: u64 = 1000;
const SAMPLES: u64 = 200;
const MEMORY: Target = Target::Under(300.0);

#[derive(clap::Args)]
pub(super) struct Options {
    /// How the writer signs: single or batched
    #[arg(long, default_value = "batched", value_parser = signing)]
    signing: Signing,
    /// Tasks to queue, of 256 bytes each
    #[arg(long, default_value_t = 1_000_000, value_parser = within::<u64>(FEW, 1 << 32))]
    tasks: u64,
    /// How many different values the indexed field has
    #[arg(long, default_value_t = 1000, value_parser = within::<u64>(1, 1 << 32))]
    keys: u64,
}

pub(super) async fn run(Options { signing, tasks, keys }: Options, dir: &Path, report: &mut Report) -> Result<()> {
    report.begin("backlog", json!({ "signing": signing, "tasks": tasks, "keys": keys }));
    let (mut setup, records) = (Setup::founder(dir, signing), Records { keys, ..Records::SMALL });
    setup.settings.index.push("key".into());
    let mut writer = Member::start(&setup).await?;
    let mut replica = Member::start(&setup.joiner("replica", &writer.ticket)).await?;
    let sample = |queued| Order::Sample { records, queued, samples: SAMPLES };

    writer.ask::<()>(Order::Fill(records, 0..FEW)).await?;
    replica.wait_for(TASK, FEW).await?;
    let (short_read, short_take): (f64, f64) = writer.ask(sample(0..FEW)).await?;

    // The samples have taken some, which are made up for.
    let (end, began) = (tasks + SAMPLES, Instant::now());
    writer.ask::<()>(Order::Fill(records, FEW..end)).await?;
    report.figure(
        "writes_per_s",
        "tasks written a second",
        (end - FEW) as f64 / began.elapsed().as_secs_f64(),
        Target::None,
    );
    replica.wait_for(TASK, tasks).await?;
    for (who, probe) in [("writer", writer.probe()?), ("replica", replica.probe()?)] {
        report.figure(&format!("{who}_mib"), &format!("MiB in the {who}"), probe.resident_mib()?, MEMORY);
        report.figure(&format!("{who}_peak_mib"), "MiB at its peak", probe.take_peak_mib()?, MEMORY);
    }
    let (read, take): (f64, f64) = writer.ask(sample(FEW..end)).await?;
    for (key, what, long, short) in
        [("take", "a take", take, short_take), ("read", "an indexed read", read, short_read)]
    {
        report.figure(&format!("{key}_us"), &format!("us for {what}, median"), long, Target::None);
        report.figure(&format!("{key}_ratio"), "times as long as with 1,000 queued", long / short, Target::AtMost(2.0));
    }

    writer.stop().await?;
    let began = Instant::now();
    let mut writer = Member::start(&setup).await?;
    let (held, restart): (u64, _) = (writer.ask(Order::Count(TASK.into())).await?, began.elapsed());
    ensure!(held == tasks - SAMPLES, "{held} tasks are queued after a restart, and not {}", tasks - SAMPLES);
    writer.ask::<(f64, f64)>(sample(FEW..end)).await?;
    report.figure("restart_s", "s to restart", restart.as_secs_f64(), Target::Under(3.0));
    report.figure("restarted_mib", "MiB after that", writer.probe()?.resident_mib()?, MEMORY);
    report.figure("restarted_peak_mib", "MiB at its peak", writer.probe()?.take_peak_mib()?, MEMORY);
    Ok(())
}
