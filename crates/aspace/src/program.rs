//! One run of a worker's program.

use std::ffi::OsString;
use std::io::{self, Write};
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use agentspaces::Failure;
use agentspaces::ops::queue::Sender;
use agentspaces::ops::{Input, Task};
use futures_util::future::maybe_done;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::lines::MAX_JSON_BYTES;
use crate::progress;
use crate::reaper::Reaper;

/// The exit codes that `sysexits.h` gives to a temporary failure and to bad data.
const DEFER: i32 = 75;
const FATAL: i32 = 65;
/// How much of the end of its standard error is kept as a failed attempt's error.
const ERROR_BYTES: usize = 600;
/// Linux starts no program with a much longer variable.
const MAX_VARIABLE_BYTES: usize = 127 << 10;
/// How long its output may stay open once it has exited, by a process that left its group and has yet to be found.
const STRAGGLER: Duration = Duration::from_millis(250);

/// Gives the program's output or its failure. The outer error is that it could not be started.
pub(crate) async fn run(
    command: &[OsString],
    task: Task,
    reaper: &Reaper,
    peer: &Sender<Input>,
) -> io::Result<Result<String, Failure>> {
    let (Task { serial, id, attempt, epoch, entry, progress }, (inlet, outlet)) = (task, progress::pipe()?);
    let mut program = Command::new(&command[0]);
    program
        .args(&command[1..])
        .env("ASPACE_TASK", id.to_string())
        .env("ASPACE_ATTEMPT", attempt.to_string())
        .env("ASPACE_EPOCH", epoch.to_string())
        .env_remove("ASPACE_PROGRESS")
        .envs(progress.filter(|saved| saved.len() <= MAX_VARIABLE_BYTES).map(|saved| ("ASPACE_PROGRESS", saved)))
        .env(reaper.mark(), serial.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    let mut child = inlet.lend(|path| program.env("ASPACE_SAVE", path).spawn())?;
    let group = child.id().map(|leader| reaper.guard(serial, leader));
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, stdout), stderr) = pipes.expect("all three are piped");

    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let status = {
        // A program need not read its input.
        let feed = async move { _ = stdin.write_all((String::from(Box::<str>::from(entry)) + "\n").as_bytes()).await };
        let mut stdout = stdout.take(MAX_JSON_BYTES as u64 + 1);
        let collect = async {
            while stdout.read_buf(&mut output).await.is_ok_and(|read| read > 0) {}
            drop(stdout);
        };
        let mut saves = pin!(maybe_done(outlet.relay(serial, peer)));
        let mut pipes = pin!(maybe_done(async { tokio::join!(feed, collect, relay(stderr, &mut errors)) }));
        let status = tokio::select! {
            status = child.wait() => status,
            _ = async { tokio::join!(&mut pipes, &mut saves) } => child.wait().await,
        };
        drop((group, inlet));
        _ = tokio::time::timeout(STRAGGLER, async { tokio::join!(pipes, saves) }).await;
        status?
    };
    Ok(judge(status, output, &errors))
}

/// Passes the program's standard error on, and keeps the end of it.
async fn relay(mut stderr: impl AsyncRead + Unpin, end: &mut Vec<u8>) {
    let mut buffer = [0; 4096];
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        _ = io::stderr().write_all(&buffer[..read]);
        end.extend_from_slice(&buffer[..read]);
        end.drain(..end.len().saturating_sub(ERROR_BYTES));
    }
}

fn judge(status: ExitStatus, output: Vec<u8>, errors: &[u8]) -> Result<String, Failure> {
    let error = match String::from_utf8_lossy(errors).trim() {
        "" => status.to_string(),
        said => format!("{status}: {said}"),
    };
    match status.code() {
        _ if output.len() > MAX_JSON_BYTES => Err(Failure::Retry(format!("its output is over {MAX_JSON_BYTES} bytes"))),
        Some(0) if output.trim_ascii().is_empty() => {
            Err(Failure::Retry("it printed nothing, and a result is one JSON value".into()))
        }
        Some(0) => String::from_utf8(output).map_err(|_| Failure::Retry("its output is not UTF-8".into())),
        Some(DEFER) => Err(Failure::Defer),
        Some(FATAL) => Err(Failure::Fatal(error)),
        _ => Err(Failure::Retry(error)),
    }
}
