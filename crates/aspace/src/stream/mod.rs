//! `aspace work --stream`: one long-lived program, with a line in and a line out for each task.

mod envelope;
mod process;
mod roster;

use std::time::Duration;

use agentspaces::Failure;
use anyhow::Result;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use self::process::Process;
use self::roster::{Blame, Roster};
use crate::work::{Crew, Event, FINISHING};
use crate::{note, program};

/// How long the program gets to exit by itself, once its input or its output has closed.
const FAREWELL: Duration = Duration::from_secs(2);
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(10);

pub(crate) struct Options {
    pub(crate) envelope: bool,
    pub(crate) timeout: Option<Duration>,
}

/// Why a run of the program is over.
enum End {
    /// It has exited, or closed its output.
    Closed,
    /// It printed what it should not have.
    Garbled(String),
    Overdue(Duration),
    /// It is working only on tasks that are no longer wanted.
    Unwanted,
}

/// Runs the program until `events` closes. After a run has ended, the next task starts another.
pub(crate) async fn serve(crew: &Crew, options: Options, mut events: UnboundedReceiver<Event>) -> Result<()> {
    let (mut roster, mut process, mut runs) = (Roster::new(options.envelope), None::<Process>, 0);
    let (mut recalled, mut warned, mut health) = (false, false, Ok(()));
    loop {
        if process.is_none() && !recalled && (runs == 0 || !roster.is_empty()) {
            runs += 1;
            match Process::start(crew, runs) {
                Ok(started) => process = Some(started),
                Err(error) => (recalled, health) = (true, Err(crew.give_up(error).await)),
            }
        }
        if recalled {
            process = None;
            roster.hand_back();
        }
        process.iter_mut().for_each(|process| roster.give(process.input(), Instant::now()));
        while let Some(input) = roster.poll_input() {
            _ = crew.peer.send(input).await;
        }

        let output = async { Some(process.as_mut()?.next_line().await) };
        let since = roster.waiting_since();
        let end = tokio::select! {
            biased;
            event = events.recv() => {
                match event {
                    Some(Event::Task(task)) => roster.add(task),
                    Some(Event::Abandon(serial)) => roster.withdraw(serial),
                    Some(Event::Stop) if roster.is_empty() => {}
                    Some(Event::Stop) => note(FINISHING),
                    Some(Event::Recall) => recalled = true,
                    None => break,
                }
                None
            }
            Some(line) = output => match line {
                Ok(Some(line)) => roster.handle_line(line.text, line.more, Instant::now()).err().map(End::Garbled),
                Ok(None) => Some(End::Closed),
                Err(cause) => Some(End::Garbled(cause)),
            },
            Some(limit) = lasts(since, options.timeout) => Some(End::Overdue(limit)),
            Some(silence) = lasts(since, Some(SUSPICIOUS_SILENCE).filter(|_| !warned)) => {
                warned = true;
                note(&format!(
                    "a task has had no answer for {silence:?}; unless the program is just slow, check that it prints \
                     one line for every task, and flushes each"
                ));
                None
            }
        };
        if let Some(end) = end.or(roster.owes_only_withdrawn().then_some(End::Unwanted))
            && let Some(process) = process.take()
        {
            let blame = blame(end, process, roster.has_answered(), options.envelope).await;
            roster.handle_end(blame).inspect(|text| note(text));
        }
    }
    if let Some(process) = process.filter(|_| roster.is_empty()) {
        process.finish(FAREWELL).await;
    }
    health
}

async fn blame(end: End, process: Process<'_>, has_answered: bool, envelope: bool) -> Blame {
    let (status, errors) = process.finish(if let End::Closed = end { FAREWELL } else { Duration::ZERO }).await;
    let retry = |cause: &str| Blame::Unknown(Failure::Retry(cause.into()));
    match (end, status) {
        (End::Unwanted, _) => Blame::Nobody,
        (End::Garbled(cause), _) => retry(&cause),
        (End::Overdue(limit), _) if envelope => Blame::Oldest(Failure::Retry(format!("timed out after {limit:?}"))),
        (End::Overdue(limit), _) => retry(&format!("timed out after {limit:?}")),
        (End::Closed, None) => retry("the program closed its output"),
        (End::Closed, Some(status)) if status.success() && has_answered => Blame::Nobody,
        (End::Closed, Some(status)) if status.success() => {
            retry("the program exited without a whole line for each task")
        }
        (End::Closed, Some(status)) => Blame::Unknown(program::failure(status, &errors)),
    }
}

/// Gives `limit` once a wait has lasted that long, and `None` at once if there is no wait or no limit.
async fn lasts(since: Option<Instant>, limit: Option<Duration>) -> Option<Duration> {
    sleep(limit?.saturating_sub(since?.elapsed())).await;
    limit
}
