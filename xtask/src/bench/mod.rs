//! Benchmarks. Compare only runs that were interleaved on one machine.

mod cycle;
mod floor;

use std::path::PathBuf;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Bench {
    /// The task cycle on three peer processes, with TLS, signatures and real flushes
    Cycle(cycle::Options),
    /// One of the cycle's two worker processes
    #[command(hide = true)]
    CycleWorker { home: PathBuf, jobs: usize },
}

#[tokio::main]
pub(crate) async fn run(bench: Bench) -> Result<()> {
    match bench {
        Bench::Cycle(options) => cycle::run(options).await,
        Bench::CycleWorker { home, jobs } => cycle::worker(home, jobs).await,
    }
}
