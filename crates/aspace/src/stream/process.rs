//! One run of a long-lived program, and its pipes.

use std::collections::VecDeque;
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::lines::MAX_JSON_BYTES;
use crate::program::{STRAGGLER, relay};
use crate::reaper::Guard;
use crate::work::Crew;

/// Dropping it kills the program, with all that it has started.
pub(super) struct Process<'a> {
    group: Option<Guard<'a>>,
    child: Child,
    stdin: ChildStdin,
    unsent: VecDeque<u8>,
    stdout: BufReader<ChildStdout>,
    line: Vec<u8>,
    errors: AbortOnDropHandle<Vec<u8>>,
}

pub(super) struct Line {
    pub(super) text: String,
    /// More has been printed already.
    pub(super) more: bool,
}

impl<'a> Process<'a> {
    pub(super) fn start(crew: &'a Crew, run: u64) -> io::Result<Self> {
        let mut child = crew.command(run).env("PYTHONUNBUFFERED", "1").spawn()?;
        let group = child.id().map(|leader| crew.reaper.guard(run, leader));
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.expect("all three are piped");
        let errors = AbortOnDropHandle::new(tokio::spawn(async {
            let mut end = Vec::new();
            relay(stderr, &mut end).await;
            end
        }));
        let stdout = BufReader::with_capacity(64 << 10, stdout);
        Ok(Self { group, child, stdin, unsent: VecDeque::new(), stdout, line: Vec::new(), errors })
    }

    /// What is put here is sent during [`next_line`](Self::next_line).
    pub(super) fn input(&mut self) -> &mut VecDeque<u8> {
        &mut self.unsent
    }

    /// The next line that is not blank, or `None` after the last. Cancel safe.
    ///
    /// One with no newline does not count, since a dying program may have cut `123` to `12`.
    pub(super) async fn next_line(&mut self) -> Result<Option<Line>, String> {
        loop {
            let mut stdout = (&mut self.stdout).take((MAX_JSON_BYTES + 1 - self.line.len()) as u64);
            tokio::select! {
                biased;
                sent = self.stdin.write_buf(&mut self.unsent), if !self.unsent.is_empty() => {
                    sent.inspect_err(|_| self.unsent.clear()).ok();
                }
                _ = stdout.read_until(b'\n', &mut self.line) => match std::mem::take(&mut self.line) {
                    line if line.len() > MAX_JSON_BYTES => return Err(format!("its line is over {MAX_JSON_BYTES} bytes")),
                    line if !line.ends_with(b"\n") => return Ok(None),
                    line if line.trim_ascii().is_empty() => {}
                    line => {
                        let text = String::from_utf8(line).map_err(|_| "its output is not UTF-8")?;
                        return Ok(Some(Line { text, more: !self.stdout.buffer().trim_ascii().is_empty() }));
                    }
                },
                _ = self.child.wait(), if self.group.is_some() => self.group = None,
                () = async { sleep(STRAGGLER).await }, if self.group.is_none() => return Ok(None),
            }
        }
    }

    /// Closes its input, and kills what is left after `patience`. Gives how it exited, if it did so by itself, and
    /// the end of its standard error.
    pub(super) async fn finish(self, patience: Duration) -> (Option<ExitStatus>, Vec<u8>) {
        let Self { group, mut child, stdin, errors, .. } = self;
        drop(stdin);
        let status = timeout(patience, child.wait()).await.ok().and_then(Result::ok);
        drop(group);
        (status, timeout(STRAGGLER, errors).await.ok().and_then(Result::ok).unwrap_or_default())
    }
}
