//! A worker joins a group that has a large queue: first as a durable peer, then as `aspace work --join`.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use agentspaces::space::Signing;
use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{sleep, timeout};

use super::load::within;
use super::member::{Member, Setup};
use super::orders::Order;
use super::probe::Probe;
use super::report::{Report, Target};
use super::workload::{RESULT, Records, SPACE, TASK, signing};

const MEMORY: Target = Target::Under(256.0);
const PROGRAM: &str = r#"read -r first; echo started >&2; printf '%s\n' "$first"; exec cat"#;

#[derive(clap::Args)]
pub(super) struct Options {
    /// How the writer signs: single or batched
    #[arg(long, default_value = "batched", value_parser = signing)]
    signing: Signing,
    /// Tasks to queue
    #[arg(long, default_value_t = 200_000, value_parser = within::<u64>(3, 1 << 32))]
    tasks: u64,
    /// The size of each
    #[arg(long, value_name = "BYTES", default_value_t = 20 << 10, value_parser = within::<usize>(0, 1 << 28))]
    payload: usize,
}

pub(super) async fn run(options: Options, aspace: &Path, dir: &Path, report: &mut Report) -> Result<()> {
    let Options { signing, tasks, payload } = options;
    report.begin("join", json!({ "signing": signing, "tasks": tasks, "payload": payload }));
    let setup = Setup::founder(dir, signing);
    let mut founder = Member::start(&setup).await?;
    founder.ask::<()>(Order::Fill(Records { bytes: payload, ..Records::SMALL }, 0..tasks)).await?;

    let began = Instant::now();
    let mut durable = Member::start(&setup.joiner("durable", &founder.ticket)).await?;
    durable.ask::<()>(Order::Drain { jobs: 1, tasks: 1 }).await?;
    let (first, held): (_, u64) = (began.elapsed(), durable.ask(Order::Count(TASK.into())).await?);
    durable.wait_for(TASK, tasks - 1).await?;
    let (whole, share) = (began.elapsed(), (held + 1) as f64 / tasks as f64);
    report.figure("durable_first_s", "s until a durable peer has done a task", first.as_secs_f64(), Target::None);
    report.figure("durable_share_held", "share of the queue that it then held", share, Target::Under(1.0));
    report.figure("durable_whole_s", "s until it held all", whole.as_secs_f64(), Target::None);
    report.figure("durable_peak_mib", "MiB at its peak", durable.probe()?.take_peak_mib()?, MEMORY);
    durable.stop().await?;

    let ticket = founder.ticket.clone().context("no ticket")?;
    let line = format!("work {SPACE} {TASK} --produces {RESULT} --join {ticket} --stream --jobs 16 -- sh -c");
    let (mut command, began) = (super::aspace::command(aspace, dir, &line), Instant::now());
    let mut visitor = command.arg(PROGRAM).stderr(Stdio::piped()).spawn()?;
    let mut said = BufReader::new(visitor.stderr.take().context("no pipe")?).lines();
    let started = async {
        while said.next_line().await?.context("`aspace work --join` has failed")? != "started" {}
        anyhow::Ok(began.elapsed())
    };
    let first = timeout(super::PATIENCE + whole, started).await.context("`aspace work --join` starts no task")??;
    // It works through the queue for as long as the durable peer needed to fetch it.
    let mut done = 0;
    while done == 0 || began.elapsed() < first + whole {
        sleep(Duration::from_millis(100)).await;
        done = founder.ask::<u64>(Order::Count(RESULT.into())).await? - 1;
        ensure!(done > 0 || began.elapsed() < first + super::PATIENCE, "`aspace work --join` gives no result");
    }
    ensure!(visitor.try_wait()?.is_none(), "`aspace work --join` has ended by itself");
    report.figure("visitor_first_s", "s until `work --join` starts a task", first.as_secs_f64(), Target::None);
    report.figure("visitor_tasks", "tasks that it did while it was watched", done as f64, Target::None);
    report.figure("visitor_peak_mib", "MiB at its peak", Probe::of(&visitor)?.take_peak_mib()?, MEMORY);
    report.figure(
        "founder_peak_mib",
        "MiB in the peer that served both, at its peak",
        founder.probe()?.take_peak_mib()?,
        Target::None,
    );
    Ok(())
}
