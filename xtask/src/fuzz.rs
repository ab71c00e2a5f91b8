//! Builds the targets of `fuzz/` with coverage instrumentation, and runs them under libFuzzer.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};

use crate::cargo::cargo;
use crate::programs::{execute, output};

const TARGETS: [&str; 8] = ["record", "space", "peer", "text", "certificate", "store", "gateway", "beacon"];
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The targets to run [default: all]
    #[arg(value_name = "TARGET", value_parser = TARGETS)]
    targets: Vec<String>,
    /// How long to run each
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// How many to run at once
    #[arg(long, default_value = "2")]
    jobs: NonZeroUsize,
}

pub(crate) fn run(Options { targets, seconds, jobs }: Options) -> Result<()> {
    let dir = crate::root().join("target/fuzz");
    let program = build(&dir)?;
    let waiting =
        Mutex::new(TARGETS.into_iter().filter(|name| targets.is_empty() || targets.iter().any(|it| it == name)));
    let work = || {
        let names = std::iter::from_fn(|| waiting.lock().ok()?.next());
        let outcomes = names.map(|name| fuzz(&program, name, &dir.join("runs").join(name), seconds));
        outcomes.filter_map(Result::err).inspect(|error| eprintln!("{error:#}")).count()
    };
    let failed: usize = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap_or(1)).sum()
    });
    ensure!(failed == 0, "{failed} of the targets failed");
    Ok(())
}

fn build(dir: &Path) -> Result<PathBuf> {
    let host = output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let (host, mut build) = (host.trim(), cargo());
    // With a target named, the flags reach no build script.
    build.args(["build", "--package=as-fuzz", "--features=libfuzzer", "--profile=fuzz", "--target", host]);
    execute(build.arg("--target-dir").arg(dir).env("RUSTFLAGS", COVERAGE))?;
    Ok(dir.join(host).join("fuzz/libfuzzer"))
}

/// The corpus in `dir` is kept, so each run goes on from the last.
fn fuzz(program: &Path, name: &str, dir: &Path, seconds: u32) -> Result<()> {
    let (corpus, log) = (dir.join("corpus"), dir.join("log"));
    fs::create_dir_all(&corpus)?;
    let status = Command::new(program)
        .args(["-rss_limit_mb=2048", "-timeout=20", "-max_len=32768", "-print_funcs=0"])
        .args([format!("-max_total_time={seconds}"), format!("-artifact_prefix={}/", dir.display())])
        .arg(&corpus)
        .env("FUZZ_TARGET", name)
        .env("FUZZ_CORPUS", &corpus)
        .stderr(File::create(&log)?)
        .status()?;
    let report = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
    let after = |label: &str| report.rsplit_once(label).and_then(|(_, rest)| rest.lines().next());
    if !status.success() {
        let again = |input| format!("; repeat it with `FUZZ_TARGET={name} {} {input}`", program.display());
        bail!(
            "{name} failed, as {} tells{}",
            log.display(),
            after("Test unit written to ").map(again).unwrap_or_default()
        );
    }
    let edges = after(" cov: ").and_then(|rest| rest.split(' ').next());
    let (runs, edges) = after("\nDone ").zip(edges).with_context(|| format!("{} has no totals", log.display()))?;
    println!("{name}: {runs}, {edges} edges covered, nothing found");
    Ok(())
}
