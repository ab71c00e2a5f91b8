//! Installs each thing in a new folder outside the checkout, and runs the example of its README there.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use toml::{Table, Value};

use super::notices::NOTICES;
use super::{Dist, Part, venv};
use crate::cargo::cargo;
use crate::programs::{ProcessGroup, execute, output};

/// How long an example may run.
const PATIENCE: Duration = Duration::from_mins(2);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum Check {
    /// The command, from the unpacked archive
    Archive,
    /// The Python package and its command, from the wheel
    Wheel,
    /// A gossip stream and a replicated space, on the packaged lower crates alone
    Lower,
    /// A new crate that depends on the packaged facade
    Facade,
    /// That each feature of the packaged facade compiles alone, and so does every other packaged crate
    Features,
    /// The command, from `cargo install --git` of the latest commit
    Git,
}

impl Dist {
    pub(super) fn check(&self, checks: &[Check]) -> Result<()> {
        // One folder for all, so that the packaged crates are not compiled again for having moved.
        let outside = tempfile::tempdir()?;
        let outside = outside.path();
        try_all(checks, |check| {
            let checked = match check {
                Check::Archive => self.check_archive(outside),
                Check::Wheel => self.check_wheel(outside),
                Check::Lower => try_all(["as-node", "as-space"], |name| self.check_crate(name, outside)),
                Check::Facade => self.check_crate("agentspaces", outside),
                Check::Features => self.check_features(outside),
                Check::Git => self.check_git(outside),
            };
            checked.with_context(|| format!("the check of {check:?} failed"))?;
            println!("checked {check:?}");
            Ok(())
        })
    }

    fn check_archive(&self, outside: &Path) -> Result<()> {
        let top = unpack(&self.built(Part::Archive)?[0], Part::Archive, outside)?;
        for path in ["README.md", "LICENSE", "completions/_aspace", "deploy"] {
            ensure!(top.join(path).exists(), "the archive lacks {path}");
        }
        check_notices(&fs::read_to_string(top.join(NOTICES)).with_context(|| format!("the archive lacks {NOTICES}"))?)?;
        run_command(&top, outside)
    }

    fn check_wheel(&self, outside: &Path) -> Result<()> {
        let programs = venv(&outside.join("venv"), &self.built(Part::Wheel)?[0])?;
        let read = format!(
            "import importlib.metadata as m; print(m.distribution('agentspaces').read_text('licenses/{NOTICES}'))"
        );
        check_notices(&output(Command::new(programs.join("python")).args(["-X", "utf8", "-c", &read]))?)?;
        fs::write(outside.join("example.py"), block("as-python", "python")?)?;
        run_example(Command::new(programs.join("python")).arg("example.py"), outside)?;
        run_command(&programs, outside)
    }

    fn check_git(&self, outside: &Path) -> Result<()> {
        let (url, root) = (format!("file://{}", crate::root().display()), outside.join("installed"));
        let mut install = self.cargo_in(outside);
        execute(install.args(["install", "--locked", self.profile(), "--git", &url, "aspace", "--root"]).arg(&root))?;
        run_command(&root.join("bin"), outside)
    }

    fn check_crate(&self, name: &str, outside: &Path) -> Result<()> {
        let folder = self.new_crate(&block(name, "toml")?, &block(name, "rust")?, outside)?;
        execute(self.cargo_in(&folder).args(["build", "--quiet", "--offline", self.profile()]))?;
        let program = self.outside_target().join(if self.debug { "debug/newcomer" } else { "release/newcomer" });
        run_example(&mut Command::new(program), outside).map(drop)
    }

    fn check_features(&self, outside: &Path) -> Result<()> {
        let facade = self.workspace.package("agentspaces")?;
        let with =
            |features| format!("agentspaces = {{ version = '*', default-features = false, features = [{features}] }}");
        let alone = facade.features.keys().map(|feature| format!("'{feature}'")).chain([String::new()]).map(with);
        let all = self.workspace.published().map(|it| format!("{} = '*'\n", it.name)).collect();
        try_all(alone.chain([all]), |dependencies: String| {
            let folder = self.new_crate(&format!("[dependencies]\n{dependencies}"), "fn main() {}", outside)?;
            let mut check = self.cargo_in(&folder);
            execute(check.args(["check", "--quiet", "--offline", self.profile()])).context(dependencies)
        })
    }

    /// Writes a crate whose dependencies of this workspace are the packaged ones. It has the workspace's locked versions
    /// and profiles, so that it shares what it can with the other checks.
    fn new_crate(&self, dependencies: &str, main: &str, outside: &Path) -> Result<PathBuf> {
        let mut manifest: Table =
            format!("package = {{ name = 'newcomer', edition = '2024' }}\n{dependencies}").parse()?;
        let mut workspace: Table = fs::read_to_string(crate::root().join("Cargo.toml"))?.parse()?;
        manifest.extend(workspace.remove_entry("profile"));
        let mut patches = Table::new();
        for (file, name) in self.built(Part::Crates)?.iter().filter_map(|it| Some((it, it.file_name()?.to_str()?))) {
            let folder = unpack(file, Part::Crates, outside)?;
            let has = |path| folder.join(path).exists();
            ensure!(has("README.md") && has("LICENSE") && !has("tests"), "{name} lacks its papers, or has tests");
            let (name, _version) = name.rsplit_once('-').context("a crate's file has no version")?;
            patches.insert(name.into(), one("path", folder.display().to_string()));
        }
        manifest.insert("patch".into(), one("crates-io", patches));

        let folder = outside.join("newcomer");
        fs::create_dir_all(folder.join("src"))?;
        fs::copy(crate::root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
        fs::write(folder.join("Cargo.toml"), manifest.to_string())?;
        fs::write(folder.join("src/main.rs"), main)?;
        Ok(folder)
    }

    /// Builds outside the checkout lack its compiler flags, so they can share nothing with its own.
    fn outside_target(&self) -> PathBuf {
        self.workspace.target.join("outside")
    }

    fn cargo_in(&self, folder: &Path) -> Command {
        let mut cargo = cargo();
        cargo.current_dir(folder).env("CARGO_TARGET_DIR", self.outside_target());
        cargo
    }
}

/// Goes on after a failure, since a run is long, and then gives every one.
fn try_all<T>(items: impl IntoIterator<Item = T>, check: impl Fn(T) -> Result<()>) -> Result<()> {
    let failures: Vec<_> = items.into_iter().filter_map(|it| check(it).err()).map(|it| format!("{it:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// They must name a crate in Rust and one that bundles C, and have the licences' own words.
fn check_notices(notices: &str) -> Result<()> {
    for words in ["tokio v", "aws-lc-sys v", "Permission is hereby granted", "Mozilla Public License"] {
        ensure!(notices.contains(words), "{NOTICES} is missing, or lacks {words:?}");
    }
    Ok(())
}

fn one(key: &str, value: impl Into<Value>) -> Value {
    Value::Table(Table::from_iter([(key.into(), value.into())]))
}

/// Unpacks a file once, and gives the folder that it held.
fn unpack(file: &Path, part: Part, outside: &Path) -> Result<PathBuf> {
    let name = file.file_name().and_then(|name| name.to_str()?.strip_suffix(part.ending()));
    let top = outside.join(name.context("it has an unexpected name")?);
    if !top.exists() {
        execute(Command::new("tar").arg("-xzf").arg(file).current_dir(outside))?;
    }
    Ok(top)
}

/// The first block of code in this language in a crate's README.
fn block(name: &str, language: &str) -> Result<String> {
    let readme = fs::read_to_string(crate::root().join("crates").join(name).join("README.md"))?;
    let code = readme.split_once(&format!("```{language}\n")).and_then(|(_, rest)| rest.split_once("```"));
    Ok(code.with_context(|| format!("the README of {name} has no {language}"))?.0.into())
}

/// Runs two peers, a worker and a call, with the `aspace` that is in `programs`.
fn run_command(programs: &Path, outside: &Path) -> Result<()> {
    ensure!(programs.join("aspace").exists(), "{} has no aspace", programs.display());
    let path = format!("{}:{}", programs.display(), std::env::var("PATH")?);
    let mut shell = Command::new("bash");
    let printed = run_example(shell.args(["-e", "-c", &block("aspace", "sh")?]).env("PATH", path), outside)?;
    ensure!(printed.trim() == "3", "the call gave {printed:?}");
    Ok(())
}

/// Gives what a program printed, and leaves none of its processes running.
fn run_example(command: &mut Command, outside: &Path) -> Result<String> {
    let printed = outside.join("printed");
    command.current_dir(outside).env("TMPDIR", outside).stdin(Stdio::null()).stdout(fs::File::create(&printed)?);
    let mut child = command.process_group(0).spawn()?;
    let (_group, (sender, ended)) = (ProcessGroup::led_by(child.id()), std::sync::mpsc::channel());
    std::thread::spawn(move || sender.send(child.wait()));
    let status = ended.recv_timeout(PATIENCE).context("the example does not end")??;
    ensure!(status.success(), "the example ended with {status}");
    Ok(fs::read_to_string(printed)?)
}
