//! The project's own checks and benchmarks.

mod aggregate;
mod bench;
mod cargo;
mod chaos;
mod conform;
mod dist;
mod fuzz;
mod golden;
mod layers;
mod learn;
mod mesh;
#[cfg(target_os = "linux")]
mod netlab;
mod programs;
mod sim;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

/// As in `aspace`, so that the benchmarks measure what users run.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The project's own checks and benchmarks.
#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Fail if a crate depends on a layer that it may not
    Layers {
        /// The list of allowed edges [default: xtask/layers.txt]
        #[arg(long, value_name = "FILE")]
        rules: Option<PathBuf>,
    },
    /// Kill and stop real processes at random, and check what they did
    Chaos(chaos::Chaos),
    /// Load a fleet for an hour, with kills, and check that no work is lost and nothing grows
    Soak(chaos::Soak),
    /// Check conformance vectors through the product's own types
    Conform {
        /// A published file of vectors [default: golden/wire-v3.json]
        #[arg(long, value_name = "FILE")]
        vectors: Option<PathBuf>,
    },
    /// Build the archive, the crates and the wheel into target/dist, or try them outside the checkout
    Dist(dist::Options),
    /// Feed the parsers mutated input under libFuzzer
    Fuzz(fuzz::Options),
    /// Write golden/wire-v3.json again
    Golden,
    /// Run real peers through routers, delay, loss and DNS, in network namespaces. It needs root
    #[cfg(target_os = "linux")]
    Netlab(netlab::Options),
    /// Run simulated fleets through seeded faults, and check what they promise
    Sim(sim::Options),
    /// Measure how soon and how well sums settle on simulated peers
    Aggregate(aggregate::Options),
    /// Train a classifier centrally and by gossip, and fail if gossip trails by over two points
    Learn(learn::Options),
    /// Run one benchmark, or all of them
    Bench(bench::Options),
}

fn main() -> Result<()> {
    let own_vectors = root().join("golden/wire-v3.json");
    match Task::parse() {
        Task::Layers { rules } => layers::run(&rules.unwrap_or_else(|| root().join("xtask/layers.txt"))),
        Task::Chaos(chaos) => chaos::run(chaos),
        Task::Soak(soak) => chaos::soak(soak),
        Task::Conform { vectors: Some(file) } => conform::run(&file),
        Task::Conform { vectors: None } => {
            golden::check_unchanged(&own_vectors).and_then(|()| conform::run(&own_vectors))
        }
        Task::Dist(options) => dist::run(&options),
        Task::Fuzz(options) => fuzz::run(options),
        Task::Golden => Ok(std::fs::write(own_vectors, golden::generate()?)?),
        #[cfg(target_os = "linux")]
        Task::Netlab(options) => netlab::run(options),
        Task::Sim(options) => sim::run(&options),
        Task::Aggregate(options) => aggregate::run(&options),
        Task::Learn(options) => learn::run(&options),
        Task::Bench(options) => bench::run(options),
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}
