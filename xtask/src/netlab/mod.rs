//! Real `aspace` processes on a made-up internet, with routers, delay, loss and a name server. For Linux, as root.

mod copy;
mod internet;
mod lab;
mod lossy;
mod naming;
mod peer;
mod reach;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;

use self::internet::Path;
use self::lab::Lab;

const TRANSPORTS: [&str; 6] = ["tls", "quic", "dtls", "wss", "ws", "tcp"];
/// The path of the scenarios that measure nothing.
const NEAR: Path = Path { round_trip: Duration::from_millis(20), loss: 0.0, bandwidth: 12.5e6 };
const SCENARIO_PATIENCE: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    scenario: Option<Scenario>,
    /// The command to run [default: a release build of this workspace's]
    #[arg(long, global = true, value_name = "FILE")]
    aspace: Option<PathBuf>,
    /// The transports to try
    #[arg(long, global = true, value_delimiter = ',', value_parser = TRANSPORTS, default_values = TRANSPORTS)]
    transports: Vec<String>,
    /// The round trip of `links` and `lossy`, in milliseconds
    #[arg(long, global = true, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=1000))]
    round_trip: u64,
    /// The percentage of packets that it loses, in each direction
    #[arg(long, global = true, default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=20))]
    loss: u8,
    /// Its bandwidth into each host, in Mbit/s
    #[arg(long, global = true, default_value_t = 50, value_parser = clap::value_parser!(u16).range(5..=1000))]
    bandwidth: u16,
    /// How many tasks the worker of `lossy` runs at once
    #[arg(long, global = true, default_value_t = 1024)]
    jobs: usize,
}

#[derive(Clone, Subcommand)]
enum Scenario {
    /// The main job over each transport, and over a mix
    Transports,
    /// Two dial-only peers behind separate routers, through a relay
    Nat,
    /// A newcomer that has only a name, and a fleet that moves behind one
    Dns,
    /// Bytes a second over each transport alone, on a long, lossy path
    Links,
    /// Tasks and bulk bytes a second between peers on that path
    Lossy,
    #[command(hide = true, subcommand)]
    Copy(copy::End),
}

/// Children are tied to the thread that starts them, so there is one.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(options: Options) -> Result<()> {
    if let Some(Scenario::Copy(end)) = options.scenario {
        return end.run().await;
    }
    crate::programs::unless_interrupted(run_scenarios(options)).await?
}

async fn run_scenarios(
    Options { scenario, aspace, transports, round_trip, loss, bandwidth, jobs }: Options,
) -> Result<()> {
    Lab::new("aspace".as_ref(), NEAR)?.check().await.context("this machine does not allow the lab")?;
    let aspace = aspace.map_or_else(crate::cargo::build_aspace, Ok)?;
    let aspace = aspace.canonicalize().with_context(|| format!("cannot find {}", aspace.display()))?;
    let mut runner = Runner { aspace, passed: 0, failed: 0 };
    let (round_trip, ok) = (Duration::from_millis(round_trip), |()| "ok".into());
    let far = Path { round_trip, loss: f64::from(loss) / 100.0, bandwidth: f64::from(bandwidth) * 1e6 / 8.0 };
    let all = vec![Scenario::Transports, Scenario::Nat, Scenario::Dns, Scenario::Links, Scenario::Lossy];
    for scenario in scenario.map_or(all, |one| vec![one]) {
        match scenario {
            Scenario::Transports => {
                println!("the main job");
                for it in &transports {
                    runner.run(it, NEAR, async |lab| reach::transport(lab, it).await.map(ok)).await;
                }
                runner.run("mix", NEAR, async |lab| reach::mix(lab, &transports).await.map(ok)).await;
            }
            Scenario::Nat => {
                println!("between two routers, through a relay");
                for it in &transports {
                    runner.run(it, NEAR, async |lab| reach::nat(lab, it).await.map(ok)).await;
                }
            }
            Scenario::Dns => {
                println!("through DNS");
                runner.run("records", NEAR, async |lab| naming::newcomer(lab, false).await.map(ok)).await;
                runner.run("beacon", NEAR, async |lab| naming::newcomer(lab, true).await.map(ok)).await;
                runner.run("moved", NEAR, async |lab| naming::moved(lab).await.map(ok)).await;
            }
            Scenario::Links => {
                let control = std::fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control")?;
                println!("a link alone, {far}; TCP uses {}", control.trim());
                for it in &transports {
                    runner.run(it, far, async |lab| lossy::link(lab, far, it).await).await;
                }
            }
            Scenario::Lossy => {
                println!("two peers, {far}");
                for it in &transports {
                    runner.run(it, far, async |lab| lossy::peers(lab, far, jobs, it).await).await;
                }
            }
            Scenario::Copy(_) => {}
        }
    }
    println!("{} passed, {} failed", runner.passed, runner.failed);
    ensure!(runner.failed == 0, "a scenario failed");
    Ok(())
}

struct Runner {
    aspace: PathBuf,
    passed: usize,
    failed: usize,
}

impl Runner {
    /// Runs a trial in a new lab, and prints how it went.
    async fn run(&mut self, name: &str, path: Path, trial: impl AsyncFnOnce(&Lab) -> Result<String>) {
        let tried = async { tokio::time::timeout(SCENARIO_PATIENCE, trial(&Lab::new(&self.aspace, path)?)).await? };
        let (outcome, count) = match tried.await {
            Ok(figures) => (figures, &mut self.passed),
            Err(error) => (format!("FAILED: {error:#}"), &mut self.failed),
        };
        *count += 1;
        println!("  {name:<10} {outcome}");
    }
}
