//! `aspace work`: passes on the tasks that the peer's worker loop hands over, and their verdicts.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;
use std::sync::Arc;

use agentspaces::ops::queue::{self, Sender};
use agentspaces::ops::{Input, Reply, Task};
use anyhow::{Context, Result, anyhow};
use tokio::net::unix::OwnedWriteHalf;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::args::Running;
use crate::messages::{Asked, Messages, send};
use crate::program::Dialect;
use crate::reaper::Reaper;
use crate::signals::StopSignals;
use crate::{client, note, program, socket, stream};

pub(crate) const FINISHING: &str = "finishing the running tasks; stop again to hand them back now";

/// What every run of the program shares.
pub(crate) struct Crew {
    command: Vec<OsString>,
    pub(crate) dialect: Dialect,
    /// What lets the program's own `aspace` commands reach the same peer, as the same agent.
    variables: Vec<(&'static str, OsString)>,
    pub(crate) reaper: Reaper,
    pub(crate) peer: Sender<Input>,
}

/// What whoever runs the program is told. The queue is bounded by the worker's jobs, and closes when all is over.
pub(crate) enum Event {
    Task(Task),
    Abandon(u64),
    /// No more tasks are being taken.
    Stop,
    /// Every task is to be handed back now.
    Recall,
}

pub(crate) async fn run(
    caller: &socket::Caller,
    asked: impl Into<Asked>,
    running: Running,
    dialect: Dialect,
) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    let agent = caller.agent.iter().map(|agent| ("ASPACE_AGENT", agent.into()));
    let variables = agent.chain([("ASPACE_HOME", std::path::absolute(&caller.home)?.into())]).collect();
    serve(socket::connect(caller, asked.into()).await?, running, dialect, variables, &mut signals).await
}

/// Has the program do each task that comes, until the peer ends the request.
pub(crate) async fn serve(
    (mut messages, mut writer): (Messages, OwnedWriteHalf),
    running: Running,
    dialect: Dialect,
    variables: Vec<(&'static str, OsString)>,
    signals: &mut StopSignals,
) -> Result<()> {
    let reaper = Reaper::start().context("cannot start the process that cleans up after this one")?;
    // What listens never waits to send, so that replies are always read.
    let (peer, mut outbox) = queue::new();
    let _sender = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(batch) = outbox.next_batch().await
            && send(&mut writer, batch).await.is_ok()
        {}
    }));
    let (streaming, (events, queue)) = (running.streaming(), mpsc::unbounded_channel());
    let crew = Arc::new(Crew { command: running.program, dialect, variables, reaper, peer: peer.clone() });

    let listen = async move {
        loop {
            let stopping = signals.has_come();
            _ = events.send(tokio::select! {
                biased;
                () = signals.next() => {
                    let peer = peer.clone();
                    tokio::spawn(async move { peer.send(Input::End).await });
                    if stopping { Event::Recall } else { Event::Stop }
                }
                reply = client::next_reply(&mut messages) => match reply? {
                    Some(Reply::Task(task)) => Event::Task(task),
                    Some(Reply::Abandon(serial)) => Event::Abandon(serial),
                    Some(Reply::Note(text)) => {
                        note(&text);
                        continue;
                    }
                    Some(_) => continue,
                    None => return anyhow::Ok(()),
                },
            });
        }
    };
    let run = async {
        match streaming {
            Some(options) => stream::serve(&crew, options, queue).await,
            None => program::serve(&crew, queue).await,
        }
    };
    let (ended, health) = tokio::join!(listen, run);
    ended.and(health)
}

impl Crew {
    /// The program, piped and in a group of its own, marked for the reaper as run `serial`.
    pub(crate) fn command(&self, serial: u64) -> Command {
        let mut program = Command::new(&self.command[0]);
        program.args(&self.command[1..]).env(self.reaper.mark(), serial.to_string()).process_group(0);
        program.envs(self.variables.iter().cloned());
        program.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        program
    }

    /// The program cannot start. That is this worker's fault, so it stops, and no task is to pay for it.
    pub(crate) async fn give_up(&self, error: io::Error) -> anyhow::Error {
        _ = self.peer.send(Input::End).await;
        anyhow!("cannot run {}: {error}; check its name and permissions", self.command[0].display())
    }
}
