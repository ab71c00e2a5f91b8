//! Builds the files of a release.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::notices::{NOTICES, notices};
use super::{Dist, venv};
use crate::cargo::cargo;
use crate::programs::{execute, output};

/// What the archive has of the repository. The README links to the rest.
const PAPERS: [&str; 7] = ["README.md", "LICENSE", "CHANGELOG.md", "SECURITY.md", "deploy", "docs", "spec"];
/// Each shell, and the name under which it looks for the completions.
const SHELLS: [(&str, &str); 3] = [("bash", "aspace.bash"), ("fish", "aspace.fish"), ("zsh", "_aspace")];
const MATURIN: &str = "maturin>=1.17,<2";

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum Part {
    /// Every crate that is published, as a registry would hold it
    Crates,
    /// The command, with its completions, manual and deployment files
    Archive,
    /// The Python package
    Wheel,
}

impl Part {
    pub(super) fn ending(self) -> &'static str {
        match self {
            Self::Crates => ".crate",
            Self::Archive => ".tar.gz",
            Self::Wheel => ".whl",
        }
    }
}

impl Dist {
    pub(super) fn make(&self, part: Part, aspace: Option<&Path>) -> Result<()> {
        self.files(part.ending())?.iter().try_for_each(|stale| fs::remove_file(self.folder.join(stale)))?;
        match (part, aspace) {
            (Part::Crates, _) => self.make_crates(),
            (Part::Archive, Some(aspace)) => self.make_archive(aspace),
            (Part::Archive, None) => self.make_archive(&self.make_command()?),
            (Part::Wheel, _) => self.make_wheel(),
        }
    }

    /// Cargo would verify each by a build of its own. The checks build them all together instead.
    fn make_crates(&self) -> Result<()> {
        execute(cargo().args(["fetch", "--locked"]))?;
        // Offline, since these crates are to be resolved among themselves whatever a registry has under their names.
        let packages = self.workspace.published().map(|it| format!("--package={}", it.name));
        execute(cargo().args(["package", "--quiet", "--offline", "--no-verify", "--allow-dirty"]).args(packages))?;
        for package in self.workspace.published() {
            let file = format!("{}-{}.crate", package.name, package.version);
            fs::copy(self.workspace.target.join("package").join(&file), self.folder.join(&file))?;
        }
        Ok(())
    }

    /// Alone, so that it has none of the features that the simulator asks of tokio.
    fn make_command(&self) -> Result<PathBuf> {
        execute(cargo().args(["build", "--locked", "--package=aspace", self.profile()]))?;
        Ok(self.workspace.target.join(if self.debug { "debug/aspace" } else { "release/aspace" }))
    }

    fn make_archive(&self, aspace: &Path) -> Result<()> {
        let name = format!("aspace-{}-{ARCH}-{OS}", self.workspace.package("aspace")?.version);
        let stage = tempfile::tempdir()?;
        let (top, completions) = (stage.path().join(&name), stage.path().join(&name).join("completions"));
        fs::create_dir_all(&completions)?;
        fs::copy(aspace, top.join("aspace")).with_context(|| format!("cannot copy {}", aspace.display()))?;
        for (shell, file) in SHELLS {
            fs::write(completions.join(file), output(Command::new(top.join("aspace")).args(["completions", shell]))?)?;
        }
        fs::write(top.join(NOTICES), notices(&["--package=aspace"])?)?;
        // Only what git tracks, so that no local secret beside a deployment file is shipped.
        let tracked = output(Command::new("git").args(["ls-files", "-z"]).args(PAPERS).current_dir(crate::root()))?;
        for file in tracked.split_terminator('\0') {
            top.join(file).parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::copy(crate::root().join(file), top.join(file)).with_context(|| format!("cannot copy {file}"))?;
        }
        let mut tar = Command::new("tar");
        tar.args(["--owner=0", "--group=0", "--numeric-owner", "-czf"]).arg(self.folder.join(format!("{name}.tar.gz")));
        execute(tar.arg(name).current_dir(stage.path()))
    }

    fn make_wheel(&self) -> Result<()> {
        let mut maturin = Command::new(venv(&self.workspace.target.join("maturin-venv"), MATURIN)?.join("maturin"));
        maturin.args(["build", self.profile(), "--out"]).arg(&self.folder);
        let folder = crate::root().join("crates/as-python");
        fs::write(folder.join(NOTICES), notices(&["--package=as-python", "--features=wheel"])?)?;
        let built = execute(maturin.current_dir(&folder));
        fs::remove_file(folder.join(NOTICES))?;
        built
    }
}
