//! Running cargo and other programs, and what cargo says of the workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Workspace {
    pub(crate) packages: Vec<Package>,
    #[serde(rename = "target_directory")]
    pub(crate) target: PathBuf,
}

#[derive(Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) dependencies: Vec<Dependency>,
    pub(crate) features: BTreeMap<String, Vec<String>>,
    /// The registries that it is kept to, which for `publish = false` are none.
    pub(crate) publish: Option<Vec<String>>,
    /// Where it comes from, unless it is the workspace's own.
    pub(crate) source: Option<String>,
    pub(crate) license: Option<String>,
    pub(crate) authors: Vec<String>,
    pub(crate) repository: Option<String>,
    pub(crate) manifest_path: PathBuf,
}

#[derive(Deserialize)]
pub(crate) struct Dependency {
    pub(crate) name: String,
    pub(crate) kind: Option<String>,
    pub(crate) path: Option<String>,
}

/// Kills a process group when it is dropped.
pub(crate) struct ProcessGroup(Pid);

impl Workspace {
    pub(crate) fn read() -> Result<Self> {
        Self::metadata(&["--no-deps"])
    }

    /// Its packages include all that it can use on this machine.
    pub(crate) fn read_with_dependencies() -> Result<Self> {
        Self::metadata(&["--locked", "--all-features", "--filter-platform=host-tuple"])
    }

    pub(crate) fn package(&self, name: &str) -> Result<&Package> {
        self.packages.iter().find(|it| it.name == name).with_context(|| format!("the workspace has no {name}"))
    }

    pub(crate) fn published(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(|it| it.publish.is_none())
    }

    fn metadata(options: &[&str]) -> Result<Self> {
        Ok(serde_json::from_str(&output(cargo().args(["metadata", "--format-version=1"]).args(options))?)?)
    }
}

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

/// Cargo, at the root of the workspace.
pub(crate) fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(crate::root());
    command
}

/// The name of every crate that is compiled for a selection, such as `--package=NAME`.
pub(crate) fn compiled_for(selection: &str) -> Result<BTreeSet<String>> {
    tree("normal,build", &[selection], 1)
}

/// Every crate that is linked into a selection, as `NAME vVERSION`.
pub(crate) fn linked_for(selection: &[&str]) -> Result<BTreeSet<String>> {
    tree("normal,no-proc-macro", selection, 2)
}

/// The first words of each line of `cargo tree`.
fn tree(edges: &str, selection: &[&str], words: usize) -> Result<BTreeSet<String>> {
    let tree = output(cargo().args(["tree", "--quiet", "--prefix=none", "--edges", edges]).args(selection))?;
    let lines = tree.lines().filter(|line| !line.is_empty());
    Ok(lines.map(|line| Vec::from_iter(line.split_whitespace().take(words)).join(" ")).collect())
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
