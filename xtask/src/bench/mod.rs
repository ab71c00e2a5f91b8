//! Benchmarks, for Linux. Each checks its result. Compare only runs that were interleaved on one machine.

mod a2a;
mod aspace;
mod backlog;
mod chart;
mod command;
mod cycle;
mod failover;
mod flood;
mod flooded;
mod floor;
mod http;
mod idle;
mod join;
mod load;
mod log;
mod member;
mod orders;
mod payload;
mod piped;
pub(crate) mod probe;
pub(crate) mod report;
mod rivals;
mod safeguards;
mod scale;
mod secured;
mod strangers;
mod sweep;
mod sync;
mod workload;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use self::report::Report;

const PATIENCE: Duration = Duration::from_secs(60);
const SUITE: [&str; 19] = [
    "cycle --signing batched",
    "cycle --signing single",
    "cycle --signing batched --window 1",
    "cycle --signing single --ordered",
    "log",
    "failover",
    "idle",
    "backlog",
    "join",
    "sync",
    "scale",
    "payload",
    "command",
    "http",
    "a2a",
    "sweep",
    "secured",
    "strangers",
    "cycle --signing batched --lease 10s --secs 600",
];

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    bench: Option<Bench>,
    /// Print one JSON line for each benchmark
    #[arg(long, global = true)]
    json: bool,
    /// The command to measure [default: a release build of this workspace's]
    #[arg(long, global = true, value_name = "FILE")]
    aspace: Option<PathBuf>,
    /// The program that runs the rivals. Without it, the whole suite leaves them out
    #[arg(long, global = true, value_name = "FILE")]
    peer_bench: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Bench {
    /// The task cycle on peer processes, with TLS, signatures and real flushes
    Cycle(cycle::Options),
    /// The cycle over ranges of payloads, workers, peers and spaces
    Sweep(sweep::Options),
    /// The cycle here and on NATS JetStream, interleaved
    Rivals(rivals::Options),
    /// The cycle with and without agent keys, grants and sealing, interleaved
    Secured(secured::Options),
    /// The cycle alone and while thousands of strangers call the peers, interleaved
    Strangers(strangers::Options),
    /// One run of `strangers`
    Flooded(flooded::Options),
    /// The pause in a stream of cycles when the dispatcher is killed
    Failover(failover::Options),
    /// Commits in a log of three voters, and the pause when its leader is killed. With --peer-bench, etcd's too
    Log(log::Options),
    /// The memory and wake-ups of an idle `aspace up`
    Idle(idle::Options),
    /// Memory, restart, take and indexed read with a long queue
    Backlog(backlog::Options),
    /// A worker that joins a group with a large queue
    Join(join::Options),
    /// The bytes that two large replicas send to mend a small difference
    Sync(sync::Options),
    /// Spread, links and idle traffic in large simulated groups
    Scale(scale::Options),
    /// One large payload from peer to peer, against a plain TLS copy
    Payload(payload::Options),
    /// The `aspace` command against the library
    Command(command::Options),
    /// The HTTP API against the library
    Http(http::Options),
    /// Echo round trips through the A2A gateway and the official Python server, interleaved
    A2a(a2a::Options),
    /// A peer process of another benchmark
    #[command(hide = true)]
    Member,
    /// The strangers' process of another benchmark
    #[command(hide = true)]
    Flood,
}

/// Every benchmark's files go under one directory, which an interrupted run removes too.
#[tokio::main]
pub(crate) async fn run(options: Options) -> Result<()> {
    match options.bench {
        Some(Bench::Member) => return orders::obey().await,
        Some(Bench::Flood) => return flood::run().await,
        _ => {}
    }
    let dir = tempfile::Builder::new().prefix("aspace-bench-").tempdir()?;
    crate::programs::unless_interrupted(run_in(dir.path(), options)).await?
}

async fn run_in(dir: &Path, Options { bench, json, aspace, peer_bench }: Options) -> Result<()> {
    let (report, aspace) = (&mut Report::new(json), || aspace.clone().map_or_else(crate::cargo::build_aspace, Ok));
    match bench {
        Some(Bench::Cycle(options)) => cycle::run(options, dir, report).await?,
        Some(Bench::Sweep(options)) => sweep::run(options, dir, report).await?,
        Some(Bench::Rivals(options)) => {
            let peer_bench = peer_bench.context("name the program that runs the rivals, with --peer-bench FILE")?;
            rivals::run(options, &peer_bench, dir, report).await?
        }
        Some(Bench::Secured(options)) => secured::run(options, dir, report).await?,
        Some(Bench::Strangers(options)) => strangers::run(options, dir, report).await?,
        Some(Bench::Flooded(options)) => flooded::run(options, dir, report).await?,
        Some(Bench::Failover(options)) => failover::run(options, dir, report).await?,
        Some(Bench::Log(options)) => log::run(options, peer_bench.as_deref(), dir, report).await?,
        Some(Bench::Idle(options)) => idle::run(options, &aspace()?, dir, report).await?,
        Some(Bench::Backlog(options)) => backlog::run(options, dir, report).await?,
        Some(Bench::Join(options)) => join::run(options, &aspace()?, dir, report).await?,
        Some(Bench::Sync(options)) => sync::run(options, report).await?,
        Some(Bench::Scale(options)) => scale::run(options, report).await?,
        Some(Bench::Payload(options)) => payload::run(options, dir, report).await?,
        Some(Bench::Command(options)) => command::run(options, &aspace()?, dir, report).await?,
        Some(Bench::Http(options)) => http::run(options, &aspace()?, dir, report).await?,
        Some(Bench::A2a(options)) => a2a::run(options, &aspace()?, dir, report).await?,
        Some(Bench::Member | Bench::Flood) | None => return suite(json, &aspace()?, peer_bench.as_deref(), dir).await,
    }
    report.finish();
    Ok(())
}

async fn suite(json: bool, aspace: &Path, peer_bench: Option<&Path>, dir: &Path) -> Result<()> {
    let mut failed = Vec::new();
    for line in peer_bench.map(|_| "rivals").into_iter().chain(SUITE) {
        let mut command = apart(line, dir)?;
        command.args(json.then_some("--json")).arg("--aspace").arg(aspace);
        command.args(peer_bench.iter().flat_map(|path| [Path::new("--peer-bench"), path]));
        if !command.status().await?.success() {
            failed.push(line);
        }
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join("; "));
    Ok(())
}

/// A benchmark in a process of its own, so that it inherits no memory from another.
fn apart(line: &str, dir: &Path) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("bench").args(line.split(' ')).env("TMPDIR", dir).kill_on_drop(true);
    Ok(command)
}

/// Runs a command to its end, and gives what it printed.
pub(crate) async fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::piped()).output().await;
    let output = output.with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{:?} failed: {}", command.as_std(), said.trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// The figures of a command that prints them as one JSON object.
async fn figures<T: serde::de::DeserializeOwned>(command: &mut Command) -> Result<T> {
    serde_json::from_str(&output(command).await?).with_context(|| format!("{:?} gave no figures", command.as_std()))
}
