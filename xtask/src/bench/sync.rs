//! Two replicas come to differ in a partition, in the simulator. Every byte from its end to their agreement counts.

use std::time::Duration;

use agentspaces::Template;
use agentspaces::node::Join;
use agentspaces::space::{Settings, Signing, SpaceSettings, Spaces};
use anyhow::{Result, ensure};
use as_sim::Sim;
use serde_json::json;
use tokio::time::sleep;

use super::load::within;
use super::report::{Report, Target};
use super::workload::{Record, Records, SPACE, TASK, available, signing};

const PART: usize = 4096;
/// Long enough for each side to give up on the other, so that nothing is simply sent again.
const APART: Duration = Duration::from_secs(120);
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Options {
    /// How the entries are signed: single or batched
    #[arg(long, default_value = "batched", value_parser = signing)]
    signing: Signing,
    /// Entries that both have
    #[arg(long, default_value_t = 1_000_000, value_parser = within::<u64>(0, 1 << 32))]
    entries: u64,
    /// Entries that only one has, half on each side
    #[arg(long, default_value_t = 10, value_parser = within::<u64>(1, 1 << 20))]
    differ: u64,
}

pub(super) async fn run(options: Options, report: &mut Report) -> Result<()> {
    report.begin("sync", json!({ "signing": options.signing, "entries": options.entries, "differ": options.differ }));
    // A thread, and not a blocking task, so that an interrupted run need not wait for it.
    let (sender, bytes) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(Sim::run(1, async |sim| mend(sim, options).await)));
    report.figure("kib", "KiB sent to agree, both ways", bytes.await?? as f64 / 1024.0, Target::Under(100.0));
    Ok(())
}

async fn mend(sim: &Sim, Options { signing, entries, differ }: Options) -> Result<usize> {
    sim.attest_links();
    let space = SpaceSettings { signing, ..SpaceSettings::default() };
    let settings = Settings { spaces: [(SPACE.into(), space)].into(), ..Settings::default() };
    let (a, b) = (sim.node("a").await, sim.node("b").await);
    let groups = [a.join(Join::text("g")).await?, b.join(Join::text("g").seed(sim.endpoint("a"))).await?];
    let sides = [Spaces::start(&groups[0], settings.clone())?, Spaces::start(&groups[1], settings)?];
    let spaces = [sides[0].open(SPACE)?, sides[1].open(SPACE)?];
    let agree = async |count| {
        for (side, space) in sides.iter().zip(&spaces) {
            let began = tokio::time::Instant::now();
            while available(side, TASK).await? != count {
                ensure!(began.elapsed() < PATIENCE, "the replicas of {} do not agree", space.name());
                sleep(Duration::from_millis(10)).await;
            }
        }
        Ok(())
    };
    sleep(Duration::from_secs(1)).await;
    for first in (0..entries).step_by(PART) {
        spaces[0].write_all(Records::SMALL.drafts((first..entries).take(PART))?).await?;
    }
    agree(entries).await?;

    sim.partition(&["b"]);
    sleep(APART).await;
    let late = entries..entries + differ;
    for number in late.clone() {
        spaces[number as usize % 2].write(&Records::SMALL.record(number)).await?;
    }
    sleep(APART).await;
    ensure!(available(&sides[(entries as usize + 1) % 2], TASK).await? < late.end, "the replicas do not differ");

    let before = sim.bytes_sent();
    sim.partition(&[]);
    agree(late.end).await?;
    let sent = sim.bytes_sent() - before;
    for space in &spaces {
        let found = space.read_all(&Template::<Record>::new().gte("number", entries), usize::MAX).await?;
        let right = found.into_iter().map(|found| found.entry).eq(late.clone().map(|it| Records::SMALL.record(it)));
        ensure!(right, "a replica has the wrong entries");
    }
    Ok(sent)
}
