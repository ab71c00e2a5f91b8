//! Real `aspace` processes on loopback, killed and stopped at random, and a check of what they did.
//!
//! A run has a calm phase, in which each task must start exactly once, and then a faulty one. After each, the fleet
//! is healed and must agree on one right outcome for every task. The seed fixes the faults, but not their timing
//! against the processes, so it makes a failure likelier to recur and no more.

mod check;
mod faults;
mod fleet;
mod history;
mod soak;
mod writers;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::{Instant, sleep};

use self::faults::Faults;
use self::fleet::Fleet;
use self::history::History;
pub(crate) use self::soak::{Soak, soak};
use self::writers::Writers;
use crate::cargo::build_aspace;
use crate::programs::unless_interrupted;

const TICK: Duration = Duration::from_millis(200);
const LONGEST_CALM: Duration = Duration::from_secs(60);
/// How long a healed fleet gets to finish its tasks and agree.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub(crate) struct Chaos {
    /// How long to write tasks for. The first fifth, up to a minute, has no faults
    #[arg(long, value_name = "N", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Picks the faults [default: at random]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// The command to run [default: a release build of this workspace's]
    #[arg(long, value_name = "FILE")]
    aspace: Option<PathBuf>,
}

pub(crate) fn run(Chaos { seconds, seed, aspace }: Chaos) -> Result<()> {
    let seed = seed.unwrap_or_else(rand::random);
    println!("chaos: seed {seed}, {seconds} s");
    stage(aspace, async |dir| phases(dir, Duration::from_secs(seconds.into()), seed).await)
        .map_err(|error| anyhow!("{error:#}\nseed {seed}"))
}

/// Runs a trial in a new directory that has the command in it, and keeps that if the trial fails.
fn stage(aspace: Option<PathBuf>, trial: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<()> {
    let aspace = aspace.map_or_else(build_aspace, Ok)?;
    let dir = tempfile::Builder::new().prefix("aspace-chaos-").tempdir()?;
    // A copy, so that a build during the run does not change what is restarted.
    std::fs::copy(&aspace, dir.path().join("aspace")).with_context(|| format!("cannot copy {}", aspace.display()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ran = runtime.block_on(unless_interrupted(trial(dir.path())))?;
    ran.map_err(|error| anyhow!("{error:#}\nthe homes and logs are kept in {}", dir.keep().display()))
}

async fn phases(dir: &Path, length: Duration, seed: u64) -> Result<()> {
    let (mut fleet, mut writers) = (Fleet::start(dir).await?, Writers::new(StdRng::seed_from_u64(!seed)));
    let (mut faults, mut history) = (Faults::new(StdRng::seed_from_u64(seed), dir)?, History::default());
    let calm = (length / 5).min(LONGEST_CALM);
    for (faulty, length) in [(false, calm), (true, length - calm)] {
        let end = Instant::now() + length;
        while Instant::now() < end {
            writers.start_one(&fleet, faulty)?;
            sleep(TICK).await;
            writers.collect(&fleet, &mut history)?;
            fleet.tend()?;
            if faulty {
                faults.strike(fleet.processes().chain(writers.processes()))?;
            }
        }

        let healed = Instant::now();
        fleet.processes().chain(writers.processes()).for_each(fleet::Process::heal);
        let view = loop {
            writers.collect(&fleet, &mut history)?;
            fleet.tend()?;
            match check::settled(&fleet, writers.processes().count()).await {
                Ok(view) => break view,
                Err(why) => ensure!(healed.elapsed() < PATIENCE, "not settled {PATIENCE:?} after healing: {why:#}"),
            }
            sleep(TICK).await;
        };
        history.read_starts(dir)?;
        let summary = match check::check(&history, &view, faulty) {
            Ok(summary) => summary,
            Err(violations) => return Err(check::account(&fleet, &history, &violations).await),
        };
        let phase = if faulty { format!("after {faults}") } else { "with no faults".into() };
        println!("{phase}: {summary}; settled in {:.1?}", healed.elapsed());
    }
    println!("no violation");
    Ok(())
}
