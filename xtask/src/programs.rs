//! Running other programs, and ending them with this one.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::signal::unix::{SignalKind, signal};

/// Kills a process group when it is dropped.
pub(crate) struct ProcessGroup(Pid);

impl ProcessGroup {
    /// That of a child which was started with `process_group(0)`.
    pub(crate) fn led_by(id: u32) -> Option<Self> {
        Pid::from_raw(id.try_into().ok()?).map(Self)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// Runs a program, which must succeed.
pub(crate) fn execute(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// The same, and gives what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Fails at Ctrl-C or SIGTERM, which drops the work, and so ends its processes and removes its files.
pub(crate) async fn unless_interrupted<T>(work: impl Future<Output = T>) -> Result<T> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let done = tokio::select! {
        done = work => Some(done),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };
    done.context("interrupted")
}
