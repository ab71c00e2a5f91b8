//! Peers that the `aspace` command runs.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::probe::Probe;

/// A running `aspace up`. Dropping it kills it.
pub(super) struct Up {
    aspace: PathBuf,
    home: PathBuf,
    child: Child,
    /// What it printed once it was ready.
    pub(super) ready: Value,
}

impl Up {
    /// A new group, whose peers each have this `aspace.toml`. The founder is first.
    pub(super) async fn group(aspace: &Path, dir: &Path, peers: usize, settings: &str) -> Result<Vec<Self>> {
        let mut group = Vec::<Self>::new();
        for number in 0..peers {
            let line = match group.first() {
                Some(founder) => format!("up --join {}", super::output(&mut founder.command("invite")).await?),
                None => "up".into(),
            };
            let home = dir.join(format!("up-{number}-of-{peers}"));
            std::fs::create_dir(&home)?;
            std::fs::write(home.join("aspace.toml"), settings)?;
            let spawned = command(aspace, &home, &line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
            let mut child = spawned.with_context(|| format!("cannot run {}", aspace.display()))?;
            let mut lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
            let ready = serde_json::from_str(&lines.next_line().await?.context("`aspace up` has failed")?)?;
            group.push(Self { aspace: aspace.into(), home, child, ready });
        }
        for peer in &group {
            peer.wait_until("linked", |status| linked(status) == peers).await?;
        }
        Ok(group)
    }

    pub(super) fn command(&self, line: &str) -> Command {
        command(&self.aspace, &self.home, line)
    }

    pub(super) fn probe(&self) -> Result<Probe> {
        Probe::of(&self.child)
    }

    /// Waits until its status is as the words say.
    pub(super) async fn wait_until(&self, words: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
        let began = Instant::now();
        while !holds(&super::figures(&mut self.command("status --json")).await?) {
            ensure!(began.elapsed() < super::PATIENCE, "a peer is still not {words}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}

pub(super) fn command(aspace: &Path, home: &Path, line: &str) -> Command {
    let mut command = Command::new(aspace);
    command.args(line.split_whitespace()).env("ASPACE_HOME", home).stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// How many members a status shows in reach, its own peer among them.
pub(super) fn linked(status: &Value) -> usize {
    let members = status["members"].as_array().into_iter().flatten();
    members.filter(|member| member["link"] == "self" || member["link"] == "attested").count()
}
