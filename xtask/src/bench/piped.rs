//! A process of a benchmark's own, which answers each line of JSON with another, and ends with its input.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use super::probe::Probe;

/// Dropping it kills the process.
pub(super) struct Piped {
    /// Its hidden benchmark.
    name: &'static str,
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Piped {
    pub(super) fn start(name: &'static str, dir: &Path) -> Result<Self> {
        let mut child = super::apart(name, dir)?.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { name, answers: BufReader::new(child.stdout.take().context("no pipe")?).lines(), child })
    }

    pub(super) async fn exchange<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> Result<T> {
        let line = serde_json::to_string(message)? + "\n";
        self.child.stdin.as_mut().context("no pipe")?.write_all(line.as_bytes()).await?;
        let answer = self.answers.next_line().await?.with_context(|| format!("a {} stopped early", self.name))?;
        Ok(serde_json::from_str(&answer)?)
    }

    pub(super) fn probe(&self) -> Result<Probe> {
        Probe::of(&self.child)
    }

    pub(super) async fn stop(mut self) -> Result<()> {
        ensure!(self.child.wait().await?.success(), "a {} failed", self.name);
        Ok(())
    }
}
