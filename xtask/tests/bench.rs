//! Each benchmark runs at a small size, passes its own checks and gives its figures.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// `cargo test --workspace` builds it beside this crate's own binary.
fn aspace() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_xtask")).with_file_name("aspace")
}

fn bench(line: &str, aspace: &Path, dir: &Path) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    command.arg("bench").args(line.split(' ')).args(["--json", "--aspace"]).arg(aspace);
    command.env("TMPDIR", dir).current_dir(dir).output().unwrap()
}

fn figures(line: &str, dir: &Path) -> Value {
    let output = bench(line, &aspace(), dir);
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn each_benchmark_gives_its_figures_and_leaves_nothing_behind() {
    let dir = tempfile::tempdir().unwrap();
    for (line, keys) in [
        ("cycle --signing batched --window 8 --secs 1 --spaces 2 --workers 3", ["cycles_per_s", "p99_ms"]),
        ("cycle --signing single --ordered --window 8 --secs 1", ["cycles_per_s", "p99_ms"]),
        ("log --window 8 --secs 1", ["cycles_per_s", "outage_s"]),
        ("failover --secs 2", ["pause_s", "slowest_cycle_s"]),
        ("idle --secs 1", ["alone_mib", "of_three_mib"]),
        ("backlog --tasks 2000", ["take_ratio", "restart_s"]),
        ("join --tasks 50", ["durable_peak_mib", "visitor_first_s"]),
        ("sync --entries 2000", ["kib", "differ"]),
        ("scale --peers 4 --members 0 --idle 2", ["spread_ms", "idle_kb_per_s"]),
        ("payload --mib 2 --rounds 1", ["mib_per_s", "tls_mib_per_s"]),
        ("command --entries 500", ["one_write_ms", "call_ratio"]),
        ("http --entries 500 --mib 1", ["work_ratio", "one_take_ms"]),
        ("a2a --connections 4 --rounds 1 --secs 1", ["gateway_per_s", "python_per_s"]),
    ] {
        let figures = figures(line, dir.path());
        assert!(keys.iter().all(|key| figures[key].as_f64() > Some(0.0)), "{line}: {figures}");
        assert_eq!(dir.path().read_dir().unwrap().count(), 0, "{line}");
    }
}

#[test]
fn a_terminated_benchmark_leaves_nothing_behind() {
    let (mut command, dir) = (Command::new(env!("CARGO_BIN_EXE_xtask")), tempfile::tempdir().unwrap());
    let mut child = command.args(["bench", "sync"]).env("TMPDIR", dir.path()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_command_that_gives_wrong_results_gets_no_figures() {
    let dir = tempfile::tempdir().unwrap();
    let (faulty, aspace) = (dir.path().join("faulty"), aspace());
    let script = format!("#!/bin/sh\n[ $1 = call ] && exec sed 1d\nexec '{}' \"$@\"", aspace.display());
    std::fs::write(&faulty, script).unwrap();
    std::fs::set_permissions(&faulty, std::fs::Permissions::from_mode(0o700)).unwrap();
    let output = bench("command --entries 10", &faulty, dir.path());
    assert!(output.stdout.is_empty() && String::from_utf8_lossy(&output.stderr).contains("wrong results"));
}
