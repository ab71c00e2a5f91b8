//! A short chaos run is clean, and one on a faulty command is not.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// `cargo test --workspace` builds it beside this crate's own binary.
fn aspace() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_xtask")).with_file_name("aspace")
}

fn chaos(seconds: &str, aspace: &Path) -> (bool, String) {
    let (mut command, dir) = (Command::new(env!("CARGO_BIN_EXE_xtask")), tempfile::tempdir().unwrap());
    command.args(["chaos", "--seed", "1", "--seconds", seconds, "--aspace"]).arg(aspace).env("TMPDIR", dir.path());
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_short_chaos_run_finds_no_violation() {
    let (ok, output) = chaos("10", &aspace());
    assert!(ok && output.contains("SIGKILL") && output.ends_with("no violation\n"), "{output}");
}

#[test]
fn chaos_catches_a_write_that_is_acknowledged_and_lost() {
    let dir = tempfile::tempdir().unwrap();
    let lossy = dir.path().join("lossy");
    let script = format!(
        "#!/bin/sh\n[ $1 = write ] && exec sed 's/.*/{{\"id\":\"none\"}}/'\nexec '{}' \"$@\"",
        aspace().display()
    );
    std::fs::write(&lossy, script).unwrap();
    std::fs::set_permissions(&lossy, std::fs::Permissions::from_mode(0o700)).unwrap();
    let (ok, output) = chaos("10", &lossy);
    assert!(!ok && output.contains("it was acknowledged, and is lost"), "{output}");
}
