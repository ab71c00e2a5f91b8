//! The licences of the other parties' crates that a program links.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::cargo::{Package, Workspace, linked_for};

/// The file that holds them. maturin puts a file whose name starts so in the wheel.
pub(super) const NOTICES: &str = "LICENSE-THIRD-PARTY";
/// How the name of a licence's file starts.
const NAMES: [&str; 6] = ["copying", "copyright", "licence", "license", "notice", "unlicense"];

/// Each crate that a selection of cargo's links, and then each distinct text that those carry, bundled C included.
pub(super) fn notices(selection: &[&str]) -> Result<String> {
    let all = Workspace::read_with_dependencies()?.packages;
    let (mut list, mut texts) = (String::new(), BTreeMap::<String, BTreeSet<String>>::new());
    for label in linked_for(selection)? {
        let package = all.iter().find(|it| format!("{} v{}", it.name, it.version) == label);
        let Package { source, license, authors, repository, manifest_path, .. } =
            package.with_context(|| format!("cargo does not describe {label}"))?;
        if source.is_none() {
            continue;
        }
        let licence = license.as_deref().unwrap_or("see its text below");
        let origin: Vec<_> = repository.iter().chain(authors).map(String::as_str).collect();
        list += &format!("{label} ({licence}) {}\n", origin.join(", "));
        for file in licence_files(manifest_path.parent().context("a manifest is in no folder")?)? {
            texts.entry(String::from_utf8_lossy(&fs::read(file)?).trim().into()).or_default().insert(label.clone());
        }
    }
    let mut notices =
        format!("This program includes these crates. Their source is published under these names.\n\n{list}");
    for (text, labels) in texts {
        notices += &format!("\n======== {}\n\n{text}\n", Vec::from_iter(labels).join(", "));
    }
    Ok(notices)
}

fn licence_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if entry.file_type()?.is_dir() {
            if !name.starts_with("test") {
                files.extend(licence_files(&entry.path())?);
            }
        } else if NAMES.iter().any(|start| name.starts_with(start)) {
            files.push(entry.path());
        }
    }
    Ok(files)
}
