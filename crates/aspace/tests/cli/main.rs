//! The command, on real processes and sockets.

mod fleet;
mod input;
mod starting;
mod working;

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

/// A peer's home. Arguments are given as one line; whatever follows ` -- ` is a shell script to run as the program.
struct Home(TempDir);

/// A background process, killed with SIGKILL when dropped.
struct Running(Child);

struct Up {
    process: Running,
    ready: Value,
}

#[derive(Debug)]
struct Ran {
    ok: bool,
    out: String,
    err: String,
}

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let (words, script) = line.split_once(" -- ").map_or((line, None), |(words, script)| (words, Some(script)));
        let mut command = Command::new(env!("CARGO_BIN_EXE_aspace"));
        command.env("ASPACE_HOME", self.file("home")).current_dir(self.0.path()).args(words.split(' '));
        command.args(script.into_iter().flat_map(|script| ["--", "sh", "-c", script]));
        command
    }

    fn spawn(&self, line: &str) -> Running {
        Running(self.command(line).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn up(&self, options: &str) -> Up {
        let mut process = self.spawn(format!("up {options}").trim());
        Up { ready: process.lines().next().expect("a ready line"), process }
    }

    fn join(&self, founder: &Self) -> Up {
        self.up(&format!("--join {}", founder.ok("invite").trim()))
    }

    fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut child =
            self.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { ok: output.status.success(), out: text(output.stdout), err: text(output.stderr) }
    }

    fn ok(&self, line: &str) -> String {
        let ran = self.feed(line, "");
        assert!(ran.ok, "{line}: {ran:?}");
        ran.out
    }

    /// Requires a failure with no output and one line of error, which has these words.
    fn fails(&self, line: &str, words: &str) {
        let ran = self.feed(line, "");
        assert!(
            !ran.ok && ran.out.is_empty() && ran.err.lines().count() == 1 && ran.err.contains(words),
            "{line}: {ran:?}"
        );
    }

    fn entries(&self, line: &str) -> Vec<Value> {
        values(&self.ok(line)).into_iter().map(|found| found["entry"].clone()).collect()
    }

    fn status(&self) -> Value {
        values(&self.ok("status --json")).remove(0)
    }

    fn wait_for_links(&self, count: usize) {
        let linked = |member: &&Value| member["link"] == "attested" || member["link"] == "signed";
        eventually(|| self.status()["members"].as_array().unwrap().iter().filter(linked).count() == count);
    }
}

impl Running {
    fn lines(&mut self) -> impl Iterator<Item = Value> + use<> {
        BufReader::new(self.0.stdout.take().unwrap()).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
    }

    /// Sends SIGTERM, and says whether it then exits cleanly.
    fn terminate(&mut self) -> bool {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM)
            .unwrap();
        self.0.wait().unwrap().success()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn values(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn eventually(mut holds: impl FnMut() -> bool) {
    let patience = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < patience, "it never came to hold");
        std::thread::sleep(Duration::from_millis(20));
    }
}
