//! What users install: building it, and trying it as they would.

mod check;
mod make;
mod notices;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use agentspaces::wire::sha256;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::check::Check;
use self::make::Part;
use crate::cargo::Workspace;
use crate::programs::execute;

/// The checksums, as `sha256sum --check` reads them.
const SUMS: &str = "SHA256SUMS";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to build [default: all, or with --check nothing]
    #[arg(value_name = "PART")]
    parts: Vec<Part>,
    /// Try what has been built, outside the checkout [default: every check]
    #[arg(long, value_name = "CHECK", num_args = 0..)]
    check: Option<Vec<Check>>,
    /// Compile without optimising, which is sooner done
    #[arg(long)]
    debug: bool,
    /// Put this program in the archive, instead of building one
    #[arg(long, value_name = "FILE")]
    aspace: Option<PathBuf>,
}

struct Dist {
    workspace: Workspace,
    /// Where the files go.
    folder: PathBuf,
    debug: bool,
}

pub(crate) fn run(Options { parts, check, debug, aspace }: &Options) -> Result<()> {
    let workspace = Workspace::read()?;
    let dist = Dist { folder: workspace.target.join("dist"), workspace, debug: *debug };
    fs::create_dir_all(&dist.folder)?;
    for &part in if check.is_some() { parts } else { or_all(parts) } {
        dist.make(part, aspace.as_deref())?;
        fs::write(dist.folder.join(SUMS), dist.sums()?)?;
        println!("built {part:?} in {}", dist.folder.display());
    }
    check.as_deref().map_or(Ok(()), |checks| dist.check(or_all(checks)))
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

impl Dist {
    /// The files that have been built, of those whose names end so.
    fn files(&self, ending: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            names.extend(entry?.file_name().into_string().ok().filter(|name| name.ends_with(ending) && name != SUMS));
        }
        names.sort();
        Ok(names)
    }

    fn sums(&self) -> Result<String> {
        let line = |name: String| Ok(format!("{}  {name}\n", hex::encode(sha256(&fs::read(self.folder.join(&name))?))));
        self.files("")?.into_iter().map(line).collect()
    }

    /// The files of a part, which must be there and match their checksums.
    fn built(&self, part: Part) -> Result<Vec<PathBuf>> {
        let (files, name) = (self.files(part.ending())?, format!("{part:?}").to_lowercase());
        ensure!(!files.is_empty(), "there is nothing to check; run `cargo xtask dist {name}` first");
        let stored = fs::read_to_string(self.folder.join(SUMS)).with_context(|| format!("cannot read {SUMS}"))?;
        ensure!(stored == self.sums()?, "the files in {} do not match {SUMS}", self.folder.display());
        Ok(files.iter().map(|file| self.folder.join(file)).collect())
    }

    /// The option that picks cargo's profile.
    fn profile(&self) -> &'static str {
        if self.debug { "--profile=dev" } else { "--profile=release" }
    }
}

/// Makes a Python environment with one package, and gives the folder of its programs.
fn venv(folder: &Path, package: impl AsRef<std::ffi::OsStr>) -> Result<PathBuf> {
    execute(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
    let programs = folder.join("bin");
    execute(
        Command::new(programs.join("pip")).args(["install", "--quiet", "--disable-pip-version-check"]).arg(package),
    )?;
    Ok(programs)
}
