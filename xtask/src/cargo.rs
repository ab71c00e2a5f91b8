//! Running cargo, and what it says of the workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::programs::{execute, output};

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

/// Builds the command with the whole workspace's features.
pub(crate) fn build_aspace() -> Result<PathBuf> {
    execute(cargo().args(["build", "--release", "--quiet", "--workspace", "--bin", "aspace"]))?;
    Ok(Workspace::read()?.target.join("release/aspace"))
}
