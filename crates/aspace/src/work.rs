//! `aspace work`: runs the tasks that the peer's worker loop hands over.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use agentspaces::Failure;
use agentspaces::ops::{Input, Reply};
use anyhow::{Context, Result, anyhow};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::args::Work;
use crate::reaper::Reaper;
use crate::signals::StopSignals;
use crate::{client, note, program, socket};

pub(crate) async fn run(home: &Path, work: Work) -> Result<()> {
    let (command, mut signals): (Arc<[OsString]>, _) = (work.program.clone().into(), StopSignals::catch()?);
    let (mut messages, mut writer) = socket::connect(home, &work.request()).await?;
    let reaper = Arc::new(Reaper::start().context("cannot start the process that cleans up after this one")?);
    // Sending has a task of its own, so that replies are always read. At most one input waits for each job.
    let (inputs, mut outbox) = mpsc::unbounded_channel();
    let _sender = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        let mut waiting = Vec::new();
        while outbox.recv_many(&mut waiting, socket::QUEUE).await > 0
            && socket::send(&mut writer, waiting.drain(..)).await.is_ok()
        {}
    }));

    let (mut running, mut by_serial, mut stopping, mut broken) = (JoinSet::new(), HashMap::new(), false, None);
    let ended = loop {
        tokio::select! {
            reply = client::next_reply(&mut messages) => match reply {
                Ok(Some(Reply::Task(task))) => {
                    let (command, reaper) = (command.clone(), reaper.clone());
                    by_serial.insert(task.serial, running.spawn(async move { (task.serial, program::run(&command, &task, &reaper).await) }));
                }
                Ok(Some(Reply::Abandon(serial))) => by_serial.remove(&serial).iter().for_each(|job| job.abort()),
                Ok(Some(Reply::Note(text))) => note(&text),
                Ok(Some(_)) => {}
                Ok(None) => break broken.map_or(Ok(()), Err),
                Err(error) => break Err(error),
            },
            Some(finished) = running.join_next() => {
                let Ok((serial, verdict)) = finished else { continue };
                by_serial.remove(&serial);
                // A program that cannot start is this worker's fault, so no task is to pay for it.
                let verdict = verdict.unwrap_or_else(|error| {
                    broken = Some(anyhow!("cannot run {}: {error}; check its name and permissions", command[0].display()));
                    _ = inputs.send(Input::End);
                    Err(Failure::Defer)
                });
                _ = inputs.send(Input::Verdict(serial, verdict));
            }
            () = signals.next() => {
                _ = inputs.send(Input::End);
                if std::mem::replace(&mut stopping, true) {
                    running.abort_all();
                    by_serial.drain().for_each(|(serial, _)| _ = inputs.send(Input::Verdict(serial, Err(Failure::Defer))));
                } else if !running.is_empty() {
                    note("finishing the running tasks; stop again to hand them back now");
                }
            }
        }
    };
    running.shutdown().await;
    ended
}
