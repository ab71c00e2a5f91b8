//! `aspace work`: runs the tasks that the peer's worker loop hands over.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use agentspaces::Failure;
use agentspaces::ops::queue::{self, Sender};
use agentspaces::ops::{Input, Reply, Request, Task};
use anyhow::{Context, Result};
use tokio::net::unix::OwnedWriteHalf;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::args::Work;
use crate::reaper::Reaper;
use crate::signals::StopSignals;
use crate::socket::{self, Messages};
use crate::{client, note, program};

/// What the running tasks share.
struct Crew {
    command: Vec<OsString>,
    reaper: Reaper,
    peer: Sender<Input>,
    recall: CancellationToken,
}

pub(crate) async fn run(home: &Path, work: Work) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    serve(socket::connect(home, &Request::Work(work.working())).await?, work.program, &mut signals).await
}

/// Runs `command` for each task that comes, until the peer ends the request.
pub(crate) async fn serve(
    (mut messages, mut writer): (Messages, OwnedWriteHalf),
    command: Vec<OsString>,
    signals: &mut StopSignals,
) -> Result<()> {
    let reaper = Reaper::start().context("cannot start the process that cleans up after this one")?;
    // Only other tasks than this one wait to send, so that replies are always read.
    let (peer, mut outbox) = queue::new();
    let _sender = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(batch) = outbox.next_batch().await
            && socket::send(&mut writer, batch).await.is_ok()
        {}
    }));
    let crew = Arc::new(Crew { command, reaper, peer, recall: CancellationToken::new() });

    let (mut running, mut by_serial, mut health) = (JoinSet::new(), HashMap::new(), Ok(()));
    let ended = loop {
        let stopping = signals.has_come();
        tokio::select! {
            biased;
            Some(finished) = running.join_next() => {
                let Ok((serial, ran)) = finished else { continue };
                by_serial.remove(&serial);
                health = health.and(ran);
            }
            () = signals.next() => {
                if stopping {
                    crew.recall.cancel();
                } else if !running.is_empty() {
                    note("finishing the running tasks; stop again to hand them back now");
                }
                let peer = crew.peer.clone();
                tokio::spawn(async move { peer.send(Input::End).await });
            }
            reply = client::next_reply(&mut messages) => match reply {
                Ok(Some(Reply::Task(task))) => {
                    let (serial, crew) = (task.serial, crew.clone());
                    by_serial.insert(serial, running.spawn(async move { (serial, crew.attend(task).await) }));
                }
                Ok(Some(Reply::Abandon(serial))) => by_serial.remove(&serial).iter().for_each(|job| job.abort()),
                Ok(Some(Reply::Note(text))) => note(&text),
                Ok(Some(_)) => {}
                Ok(None) => break health,
                Err(error) => break Err(error),
            },
        }
    };
    running.shutdown().await;
    ended
}

impl Crew {
    /// Fails if the program cannot start. That is this worker's fault, so it stops and no task pays for it.
    async fn attend(&self, task: Task) -> Result<()> {
        let (serial, run) = (task.serial, program::run(&self.command, task, &self.reaper, &self.peer));
        let (verdict, health) = match self.recall.run_until_cancelled(run).await {
            Some(Ok(verdict)) => (verdict, Ok(())),
            Some(Err(error)) => {
                _ = self.peer.send(Input::End).await;
                let name = self.command[0].display();
                (
                    Err(Failure::Defer),
                    Err(anyhow::anyhow!("cannot run {name}: {error}; check its name and permissions")),
                )
            }
            None => (Err(Failure::Defer), Ok(())),
        };
        _ = self.peer.send(Input::Verdict(serial, verdict)).await;
        health
    }
}
