//! A long mixed load on a fleet, while its processes are killed in turn.
//!
//! One peer is never killed, so that what it leaks adds up. The load is the lanes of `lanes.sh` and the one of
//! [`learning`], each run again and again.

mod learning;
mod readings;

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use agentspaces::node::{Clock, SystemClock};
use agentspaces::wire::Timestamp;
use anyhow::{Result, anyhow, ensure};
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};

use self::learning::Learners;
use self::readings::{DISK, MEMORY, Readings};
use super::fleet::{Fleet, PEERS};
use crate::bench::probe::Probe;
use crate::programs::{ProcessGroup, execute};

const STEADY: usize = PEERS - 1;
/// Each lane, with the seconds that it rests between rounds.
const LANES: [(&str, u64); 21] = [
    ("control", 2),
    ("bulk", 3),
    ("single", 2),
    ("ordered", 2),
    ("auction", 5),
    ("large", 5),
    ("mishaps", 15),
    ("http", 1),
    ("mcp", 5),
    ("a2a", 3),
    ("delegate", 10),
    ("connect", 10),
    ("python", 10),
    ("learn", 5),
    ("decide", 20),
    ("look", 10),
    ("operate", 60),
    ("admit", 20),
    ("rekey", 60),
    ("visit", 20),
    ("newcomer", 120),
];
/// Each worker's space, its peer, and its own options.
const WORKERS: [(&str, usize, &str); 8] = [
    ("bulk", 1, ""),
    ("bulk", PEERS, "--join @ticket"),
    ("single", 1, ""),
    ("single", PEERS, "--join @ticket"),
    ("ordered", 1, ""),
    ("ordered", PEERS, "--join @ticket"),
    ("auction", 1, "--bid 1"),
    ("auction", 2, "--bid 2"),
];
const KILL_EVERY: Duration = Duration::from_secs(10);
const ROUND_PATIENCE: Duration = Duration::from_secs(120);
/// A lane stops once this many of its rounds have gone wrong. The others go on.
const MOST_WRONG: u64 = 5;

#[derive(clap::Args)]
pub(crate) struct Soak {
    /// How long to run for
    #[arg(long, value_name = "N", default_value_t = 3_600, value_parser = clap::value_parser!(u32).range(60..))]
    seconds: u32,
    /// How long tasks and results last. Their spaces grow for about three times this
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    keep: humantime::Duration,
    /// The command to run [default: a release build of this workspace's]
    #[arg(long, value_name = "FILE")]
    aspace: Option<PathBuf>,
    /// An interpreter that has the wheel installed [default: no lane for Python and its agents]
    #[arg(long, value_name = "FILE")]
    python: Option<PathBuf>,
    /// Run these lanes with no rest between rounds, to bring out a fault sooner
    #[arg(long, value_name = "LANES", value_delimiter = ',', value_parser = LANES.map(|(lane, _)| lane))]
    hurry: Vec<String>,
}

pub(crate) fn soak(Soak { seconds, keep, aspace, python, hurry }: Soak) -> Result<()> {
    let (length, keep) = (Duration::from_secs(seconds.into()), format!("{}s", keep.as_secs()));
    // Following its links would lead out of a virtual environment.
    let python = python.map(std::path::absolute).transpose()?;
    if let Some(python) = &python {
        execute(Command::new(python).args(["-c", "import agentspaces"]))?;
    }
    super::stage(aspace, async |dir| {
        let mut fleet = assemble(dir, &keep, python.as_deref()).await?;
        let learners = Learners::join(&fleet.path("ticket")).await?;
        let (readings, kills) = (Readings::new(length), Cell::new(0));
        let round = async |lane: &str, number| match lane {
            "learn" => learners.round(number).await,
            _ => shell(dir, lane, number, &keep).await,
        };
        let lanes = LANES.iter().filter(|(lane, _)| *lane != "python" || python.is_some());
        let lanes = lanes.map(|&(lane, rest)| (lane, if hurry.iter().any(|it| it == lane) { 0 } else { rest }));
        let lanes = join_all(lanes.map(|(lane, rest)| repeat(lane, rest, &round, &readings)));
        let ran = tokio::select! {
            lanes = lanes => Ok(lanes),
            Err(broken) = strike(&mut fleet, &readings, &kills) => Err(broken),
        };
        let growing = readings.print_table();
        let (rounds, wrong): (Vec<_>, Vec<_>) = ran?.into_iter().unzip();
        println!("{} kills, and these rounds: {}", kills.get(), rounds.join(", "));
        let wrong: u64 = wrong.iter().sum();
        ensure!(wrong == 0, "{wrong} rounds went wrong");
        println!("every round came out right");
        ensure!(growing.is_empty(), "these have not levelled off: {}", growing.join("; "));
        Ok(())
    })
}

async fn assemble(dir: &Path, keep: &str, python: Option<&Path>) -> Result<Fleet> {
    std::fs::write(dir.join("lanes.sh"), include_str!("lanes.sh"))?;
    shell(dir, "configure", 0, keep).await?;
    let mut fleet = Fleet::new(dir);
    fleet.form().await?;
    for (space, peer, own) in WORKERS {
        let options = format!("--produces Done --stream --jobs 64 --lease 5s --attempts 100 --keep {keep} {own}");
        let command = fleet.command(peer, &format!("work {space} Task {options} --description echo -- cat"));
        fleet.add(format!("worker-{space}-{peer}"), command)?;
    }
    fleet.add("worker-a2a".into(), fleet.command(2, "a2a work --lease 5s --attempts 100 -- cat"))?;
    if let Some(python) = python {
        std::fs::write(dir.join("till.py"), include_str!("till.py"))?;
        let mut command = Command::new(python);
        command.args(["till.py", keep]).current_dir(dir).stdin(Stdio::null());
        fleet.add("python".into(), command)?;
    }
    shell(dir, "prepare", 0, keep).await.map(|()| fleet)
}

/// Gives the lane's name with its number of rounds, and how many of those went wrong.
async fn repeat(
    lane: &str,
    rest: u64,
    round: &impl AsyncFn(&str, u64) -> Result<()>,
    readings: &Readings,
) -> (String, u64) {
    let (mut rounds, mut wrong) = (0, 0);
    while wrong < MOST_WRONG && !readings.time_left().is_zero() {
        let began = Instant::now();
        match timeout(ROUND_PATIENCE, round(lane, rounds)).await.unwrap_or_else(|_| Err(anyhow!("it has not ended"))) {
            Ok(()) => readings.add(&format!("{lane}, ms"), began.elapsed().as_secs_f64() * 1e3),
            Err(why) => {
                println!("{} round {rounds} of {lane} went wrong: {why:#}", Timestamp::from_millis(SystemClock.now()));
                wrong += 1;
            }
        }
        rounds += 1;
        sleep(Duration::from_secs(rest).min(readings.time_left())).await;
    }
    (format!("{rounds} {lane}"), wrong)
}

/// Runs one round of `lanes.sh`, and leaves none of its processes running.
async fn shell(dir: &Path, lane: &str, number: u64, keep: &str) -> Result<()> {
    let said = dir.join(format!("{lane}.said"));
    let mut shell = tokio::process::Command::new("bash");
    shell.args(["lanes.sh", lane, &number.to_string(), keep]).current_dir(dir).process_group(0);
    let mut child = shell.stdin(Stdio::null()).stderr(std::fs::File::create(&said)?).spawn()?;
    let _group = child.id().and_then(ProcessGroup::led_by);
    ensure!(child.wait().await?.success(), "{:.2000}", std::fs::read_to_string(said)?.trim());
    Ok(())
}

/// Kills the other peers and the workers in turn, and takes the steady peer's readings. It returns only an error.
async fn strike(fleet: &mut Fleet, readings: &Readings, kills: &Cell<usize>) -> Result<()> {
    let (steady, store) = (format!("peer-{STEADY}"), fleet.path(&format!("home-{STEADY}/store")));
    let probe = Probe::with_id(fleet.processes().find(|it| it.name == steady).and_then(|it| it.id()))?;
    let mut next = Instant::now() + KILL_EVERY;
    loop {
        sleep(Duration::from_millis(500)).await;
        fleet.tend()?;
        readings.add(MEMORY, probe.anonymous_mib()?);
        readings.add("descriptors", probe.descriptors()?);
        readings.add(DISK, disk_bytes(&store) as f64 / f64::from(1 << 20));
        if next <= Instant::now() {
            let mut victims: Vec<_> = fleet.processes().filter(|it| it.name != steady).collect();
            let turn = kills.replace(kills.get() + 1) % victims.len();
            victims[turn].strike(Signal::KILL, Duration::from_secs(2));
            next = Instant::now() + KILL_EVERY;
        }
    }
}

fn disk_bytes(path: &Path) -> u64 {
    let inside = std::fs::read_dir(path).into_iter().flatten().flatten().map(|it| disk_bytes(&it.path()));
    path.metadata().map_or(0, |it| it.blocks() * 512) + inside.sum::<u64>()
}
