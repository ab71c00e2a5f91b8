//! Holds the workspace to its list of allowed edges.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    kind: Option<String>,
    path: Option<String>,
}

pub(crate) fn run(rules: &Path) -> Result<()> {
    let rules = std::fs::read_to_string(rules).with_context(|| format!("cannot read {}", rules.display()))?;
    let (mut allowed, mut faults) = (BTreeMap::new(), Vec::new());
    for line in rules.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
        let (name, edges) = line.split_once(':').with_context(|| format!("`{line}` is not `crate: dependencies`"))?;
        let edges: Vec<_> = edges.split_whitespace().collect();
        let upward = edges.iter().filter(|edge| !allowed.contains_key(**edge));
        faults.extend(upward.map(|edge| format!("{name} is allowed {edge}, which is not listed before it")));
        allowed.insert(name, edges);
    }

    let cargo = std::env::var_os("CARGO").unwrap_or("cargo".into());
    let output = Command::new(cargo)
        .args(["metadata", "--no-deps", "--format-version=1"])
        .current_dir(crate::root())
        .output()?;
    ensure!(output.status.success(), "cargo metadata failed: {}", String::from_utf8_lossy(&output.stderr));
    let packages = serde_json::from_slice::<Metadata>(&output.stdout)?.packages;
    for Package { name, dependencies } in &packages {
        let Some(edges) = allowed.get(name.as_str()) else {
            faults.push(format!("{name} is not in the list"));
            continue;
        };
        let own = dependencies.iter().filter(|it| it.path.is_some() && it.kind.as_deref() != Some("dev"));
        let stray = own.filter(|it| !edges.contains(&it.name.as_str()));
        faults.extend(stray.map(|it| format!("{name} may not depend on {}", it.name)));
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    println!("{} crates keep to their layers", packages.len());
    Ok(())
}
