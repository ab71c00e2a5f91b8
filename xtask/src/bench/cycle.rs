//! One cycle: a producer writes a 256-byte task; one of two workers, each on a peer of its own, takes it and
//! completes it with a 64-byte result; the producer sees the result, flushed. The producer keeps a window in flight.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use agentspaces::space::{Signing, SpaceSettings};
use agentspaces::{Draft, Invitation, Job, Join, Outcome, Peer, Space, Template, Value, WorkOptions};
use anyhow::{Context, Result, bail, ensure};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustc_hash::FxBuildHasher;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::task::JoinSet;

use super::floor::Floor;

const SPACE: &str = "bench";
const TASK: &str = "bench.Task#v1";
const RESULT: &str = "bench.Result#v1";
const WARM_UP: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Tasks in flight, and takes in flight at each worker
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u16).range(1..))]
    window: u16,
    /// Seconds to measure, after one of warming up
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=3600))]
    secs: u64,
    /// How the producer signs: single or batched
    #[arg(long, default_value = "single", value_parser = ["single", "batched"])]
    signing: String,
    /// Print one JSON line
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(Options { window, secs, signing, json }: Options) -> Result<()> {
    let (floor, homes) =
        (if json { Floor::measure()? } else { Floor { cores: 2, sign: 1.0, verify: 1.0 } }, tempfile::tempdir()?);
    let settings = SpaceSettings {
        signing: if signing == "batched" { Signing::Batched } else { Signing::Single },
        ..SpaceSettings::default()
    };
    let peer = Peer::builder().home(homes.path().join("producer")).space(SPACE, settings).start().await?;
    let mut workers = Vec::new();
    for name in ["first", "second"] {
        workers.push(Worker::start(&peer, &homes.path().join(name), window).await?);
    }

    let (space, written, began) = (peer.space(SPACE)?, Arc::<AtomicU64>::default(), Instant::now() + WARM_UP);
    let measured = began..began + Duration::from_secs(secs);
    let mut producers: JoinSet<_> =
        (0..window).map(|_| produce(space.clone(), written.clone(), measured.clone())).collect();
    let pids: Vec<_> = workers.iter().filter_map(|it| it.0.id()).chain([std::process::id()]).collect();
    let cpu = || {
        pids.iter()
            .map(|pid| {
                let s = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
                s.split(' ').skip(13).take(2).map(|it| it.parse::<f64>().unwrap() * 1e4).sum::<f64>()
            })
            .collect::<Vec<_>>()
    };
    tokio::time::sleep_until(measured.start.into()).await;
    let before = cpu();
    tokio::time::sleep_until(measured.end.into()).await;
    let used: Vec<_> = cpu().iter().zip(before).map(|(a, b)| a - b).collect();
    let mut latencies = Vec::new();
    while let Some(done) = producers.join_next().await {
        latencies.extend(done??);
    }
    let (tasks, mut starts) = (written.load(Ordering::Relaxed), 0);
    for worker in workers {
        starts += worker.finish(tasks).await?;
    }
    peer.stop().await;
    ensure!(starts == tasks, "{tasks} tasks were started {starts} times");
    ensure!(!latencies.is_empty(), "no cycle completed");

    latencies.sort_unstable();
    eprintln!(
        "cpu/cycle {:.1?} = {:.1}",
        used.iter().map(|it| it / latencies.len() as f64).collect::<Vec<_>>(),
        used.iter().sum::<f64>() / latencies.len() as f64
    );
    let round = |value: f64| (value * 1e3).round() / 1e3;
    let millis =
        |quantile: f64| round(latencies[((latencies.len() - 1) as f64 * quantile) as usize].as_secs_f64() * 1e3);
    let (rate, cores) = (latencies.len() as u64 / secs, floor.cores);
    let (p50, p99, ceiling) = (millis(0.5), millis(0.99), floor.cycles_per_second().round() as u64);
    if json {
        let report = json!({
            "system": "agentspaces", "window": window, "secs": secs, "cycles_per_s": rate, "p50_ms": p50, "p99_ms": p99,
            "cores": cores, "sign_us": round(floor.sign), "verify_us": round(floor.verify), "ed25519_cycles_per_s": ceiling,
        });
        println!("{report}");
    } else {
        println!("{rate} cycles/s at window {window}; one takes {p50} ms (p50), {p99} ms (p99)");
        println!(
            "Ed25519 alone allows {ceiling}/s: {cores} cores, 6 x {:.1} us to sign, 12 x {:.1} us to verify",
            floor.sign, floor.verify
        );
    }
    Ok(())
}

/// One place in the window. Gives the time of each cycle that ended within `measured`.
async fn produce(space: Space, written: Arc<AtomicU64>, measured: std::ops::Range<Instant>) -> Result<Vec<Duration>> {
    let mut latencies = Vec::new();
    while Instant::now() < measured.end {
        let (task, began) = (noise(&written.fetch_add(1, Ordering::Relaxed).to_le_bytes(), 256), Instant::now());
        let acknowledged = space.write_draft(Draft::named(TASK, &task)?).await?;
        ensure!(acknowledged.copies == 2, "a task was acknowledged with one copy");
        match space.outcome(acknowledged.id, PATIENCE).await? {
            Some(Outcome::Done(results)) if results.iter().map(|it| &it.entry).eq([&answer(&task)]) => {}
            other => bail!("task {} ended as {other:?}", acknowledged.id),
        }
        latencies.extend(measured.contains(&Instant::now()).then(|| began.elapsed()));
    }
    Ok(latencies)
}

struct Worker(Child, Lines<BufReader<ChildStdout>>);

impl Worker {
    async fn start(founder: &Peer, home: &Path, jobs: u16) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["bench", "cycle-worker"]).arg(home).arg(jobs.to_string());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let mut worker = Self(child, lines);
        worker.ask(founder.invite(Invitation::default()).await?).await?;
        Ok(worker)
    }

    /// Gives how many times its handler started, once its replica holds every result.
    async fn finish(mut self, tasks: u64) -> Result<u64> {
        let starts = self.ask(tasks).await?.parse()?;
        ensure!(self.0.wait().await?.success(), "a worker failed");
        Ok(starts)
    }

    async fn ask(&mut self, line: impl std::fmt::Display) -> Result<String> {
        self.0.stdin.as_mut().context("no pipe")?.write_all(format!("{line}\n").as_bytes()).await?;
        self.1.next_line().await?.context("a worker stopped early")
    }
}

/// Reads a ticket and says when it is ready; then reads the number of tasks and says how many it started.
pub(super) async fn worker(home: PathBuf, jobs: usize) -> Result<()> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let ticket = lines.next_line().await?.context("no ticket")?.parse()?;
    let peer = Peer::builder().home(home).join(Join::ticket(ticket)).start().await?;
    let (space, starts) = (peer.space(SPACE)?, Arc::<AtomicU64>::default());
    let working = tokio::spawn({
        let (space, starts) = (space.clone(), starts.clone());
        let handler = move |job: Job<Value>| {
            starts.fetch_add(1, Ordering::Relaxed);
            async move { Ok(Draft::named(RESULT, &answer(&job.entry))?) }
        };
        async move { space.work(&Template::named(TASK), WorkOptions { jobs, ..WorkOptions::default() }, handler).await }
    });
    println!("ready");

    let tasks: u64 = lines.next_line().await?.context("the producer has gone")?.parse()?;
    ensure!(!working.is_finished(), "the worker loop ended: {:?}", working.await);
    let deadline = Instant::now() + PATIENCE;
    let results = async || {
        anyhow::Ok(
            peer.ops()
                .spaces()
                .status()
                .await?
                .iter()
                .filter_map(|it| it.types.get(&RESULT.parse().ok()?))
                .map(|it| it.available)
                .sum::<u64>(),
        )
    };
    while results().await? != tasks {
        ensure!(Instant::now() < deadline, "this replica holds {} results of {tasks}", results().await?);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    println!("{}", starts.load(Ordering::Relaxed));
    peer.stop().await;
    Ok(())
}

/// A task's one right result.
fn answer(task: &Value) -> Value {
    noise(if let Value::Bytes(bytes) = task { bytes } else { &[] }, 64)
}

/// Bytes that do not compress.
fn noise(seed: &[u8], len: usize) -> Value {
    let (mut rng, mut bytes) = (SmallRng::seed_from_u64(FxBuildHasher.hash_one(seed)), vec![0; len]);
    rng.fill_bytes(&mut bytes);
    Value::Bytes(bytes.into())
}
