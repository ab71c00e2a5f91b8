//! `aspace work`: passes on the tasks that the peer's worker loop hands over, and their verdicts.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use agentspaces::WorkOptions;
use agentspaces::ops::queue::{self, Sender};
use agentspaces::ops::{Bid, Input, Reply, Task, Working};
use anyhow::{Context, Result, anyhow};
use tokio::net::unix::OwnedWriteHalf;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::entries::Matching;
use crate::messages::{Asked, Messages, send};
use crate::parsers::{duration, positive};
use crate::program::Dialect;
use crate::reaper::Reaper;
use crate::signals::StopSignals;
use crate::{client, note, program, socket, stream};

pub(crate) const FINISHING: &str = "finishing the running tasks; stop again to hand them back now";

#[derive(clap::Args)]
pub(crate) struct Work {
    #[command(flatten)]
    matching: Matching,
    /// The results' schema name
    #[arg(long, value_name = "TYPE")]
    produces: String,
    /// Say what it does, so that `aspace find` finds it while it runs
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Need no `aspace up`: join with this ticket, or the one in @FILE, as a short-lived peer that keeps nothing
    #[arg(long, value_name = "TICKET")]
    pub(crate) join: Option<String>,
    /// With --join, read that peer's settings from this file, in the form of aspace.toml
    #[arg(long, value_name = "FILE", requires = "join")]
    pub(crate) settings: Option<PathBuf>,
    /// In an auction, ask this number for each task, or the number in this field of it. The lowest bid wins,
    /// after every take has waited 200ms for rivals
    #[arg(long, value_name = "NUMBER|FIELD", allow_negative_numbers = true, value_parser = bid)]
    bid: Option<Bid>,
    #[command(flatten)]
    pub(crate) running: Running,
}

/// How a worker runs its program.
#[derive(clap::Args)]
pub(crate) struct Running {
    /// Start the program once, and give it a line of JSON for each task; it prints a line for each, in order
    #[arg(long)]
    pub(crate) stream: bool,
    /// Stream lines of {"id", "attempt", "epoch", "entry", "progress"}. Answers come in any order, as {"id"} with
    /// "result", "error" (and "fatal": true), "defer": true or "progress"
    #[arg(long, requires = "stream")]
    pub(crate) envelope: bool,
    /// How many tasks to run at once
    #[arg(long, value_name = "N", default_value_t = WorkOptions::default().jobs)]
    jobs: usize,
    /// How long a take lasts between renewals [default: 30s]
    #[arg(long, value_parser = positive)]
    lease: Option<Duration>,
    /// How many attempts a task gets before it becomes a dead letter
    #[arg(long, value_name = "N", default_value_t = WorkOptions::default().attempts)]
    attempts: u32,
    /// The wait after a first failure; it doubles each time [default: 2s]
    #[arg(long, value_parser = duration)]
    backoff: Option<Duration>,
    /// Pause, and spend no attempts, once this many different tasks have failed in a row; 0 is never
    /// [default: 5, and 0 under `a2a`]
    #[arg(long, value_name = "N")]
    pause_after: Option<u32>,
    /// Stop the program, and spend an attempt, after this long [default: never]
    #[arg(long, value_parser = positive)]
    timeout: Option<Duration>,
    /// On SIGTERM or Ctrl-C, how long running tasks get before they are handed back [default: 25s]
    #[arg(long, value_parser = duration)]
    grace: Option<Duration>,
    /// How long the results last [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = positive)]
    keep: Option<Duration>,
    /// Exit after this many tasks
    #[arg(long, value_name = "N")]
    max_tasks: Option<u64>,
    /// Exit after this long with nothing to do
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    exit_when_idle: Option<Duration>,
    /// Run tasks from before the peer started, even with no member in reach to say whether they are done
    #[arg(long)]
    alone: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    program: Vec<OsString>,
}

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

impl Work {
    pub(crate) fn working(&self) -> Working {
        let (produces, options) = (self.produces.clone(), self.running.options(WorkOptions::default()));
        let (description, bid) = (self.description.clone(), self.bid.clone());
        Working { selection: self.matching.selection(), produces, description, bid, options }
    }
}

impl Running {
    fn streaming(&self) -> Option<stream::Options> {
        self.stream.then_some(stream::Options { envelope: self.envelope, timeout: self.timeout })
    }

    pub(crate) fn options(&self, usual: WorkOptions) -> WorkOptions {
        WorkOptions {
            jobs: self.jobs,
            lease: self.lease.unwrap_or(usual.lease),
            attempts: self.attempts,
            backoff: self.backoff.unwrap_or(usual.backoff),
            pause_after: self.pause_after.unwrap_or(usual.pause_after),
            // A stream's tasks wait in line, so only this side can tell which has run for too long.
            timeout: self.timeout.filter(|_| !self.stream),
            grace: self.grace.unwrap_or(usual.grace),
            keep: self.keep,
            max_tasks: self.max_tasks,
            exit_when_idle: self.exit_when_idle,
            alone: self.alone,
            permanent: false,
        }
    }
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

fn bid(text: &str) -> Result<Bid, &'static str> {
    match text.parse::<f64>() {
        Ok(price) if price.abs() < f64::MAX => Ok(Bid::Fixed(price)),
        Ok(_) => Err("a bid is a finite number, or a field's name"),
        Err(_) => Ok(Bid::Field(text.into())),
    }
}
