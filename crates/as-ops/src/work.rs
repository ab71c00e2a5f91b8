//! `work`: the worker loop, with its handler on the far side of a door.

use std::collections::BTreeMap;
use std::sync::Arc;

use as_space::{Draft, Failure, Job, Template, Value};
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::queue::Receiver;
use crate::session::Output;
use crate::{Bid, Error, Input, Ops, Reply, Task, Working, json};

type Verdict = Result<String, Failure>;

/// The tasks that are out with the caller.
struct Remote {
    out: Output,
    produces: String,
    closing: CancellationToken,
    /// The operation has ended, after passing on all that its caller sent.
    gone: CancellationToken,
    running: Mutex<(u64, BTreeMap<u64, Line>)>,
}

/// The way to one running task. Saves that come faster than they are stored give way to the latest.
struct Line {
    verdict: oneshot::Sender<Verdict>,
    saves: watch::Sender<String>,
}

/// Tells the caller if the worker loop gives up on a task before its verdict comes.
struct Running(Arc<Remote>, u64);

impl Ops {
    pub(crate) async fn work(
        &self,
        Working { selection, produces, bid, options }: Working,
        mut inputs: Receiver<Input>,
        out: &Output,
    ) -> Result<(), Error> {
        Draft::named(&produces, &Value::Null)?;
        let mut template = selection.narrow(Template::named_if::<Remote>(&selection.schema, json::check))?;
        if let Some(bid) = bid {
            if !self.settings.spaces.get(&selection.space).is_some_and(|space| space.auction) {
                let name = &selection.space;
                return Err(Error::Incomplete(format!(
                    "bids count only in an auction; set `auction = true` under [spaces.{name:?}] in aspace.toml, and restart the peer"
                )));
            }
            template = template.bid(move |task| bid.price(task));
        }
        let (space, mut notices) = (self.space(&selection.space)?, self.group.local().notices());
        // A task that could be taken and not answered would only be run for nothing.
        space.check_access(&[as_space::Scope::Take, as_space::Scope::Write]).await?;
        let (closing, gone) = (self.closing.clone(), CancellationToken::new());
        let remote = Arc::new(Remote { out: out.clone(), produces, closing, gone, running: Mutex::default() });

        // The loop outlives this operation, so that it can record the attempts of a caller that has gone.
        let stop = self.closing.child_token();
        let _when_dropped = (stop.drop_guard_ref(), remote.gone.drop_guard_ref());
        let mut worker =
            self.workers.spawn({
                let (remote, stop) = (remote.clone(), stop.clone());
                async move {
                    space.work_until(stop.cancelled(), &template, options, move |job| remote.clone().run(job)).await
                }
            });
        let worked = loop {
            tokio::select! {
                biased;
                worked = &mut worker => break worked.map_err(|_| as_node::Error::Stopped)??,
                Some(input) = inputs.next() => match input {
                    Input::Verdict(serial, verdict) => _ = remote.running.lock().1.remove(&serial).map(|it| it.verdict.send(verdict)),
                    Input::Save(serial, text) => _ = remote.running.lock().1.get(&serial).map(|it| it.saves.send(text)),
                    _ => stop.cancel(),
                },
                notice = notices.recv() => match notice {
                    Ok(notice) => out.note(notice).await?,
                    Err(RecvError::Lagged(missed)) => out.note(format!("{missed} more notices are in the peer's log")).await?,
                    Err(RecvError::Closed) => return Err(as_node::Error::Stopped.into()),
                },
            }
        };
        if self.closing.is_cancelled() {
            return Err(as_node::Error::Stopped.into());
        }
        while let Ok(notice) = notices.try_recv() {
            out.note(notice).await?;
        }
        out.note(format!("{} completed, {} failed, {} returned", worked.completed, worked.failed, worked.returned))
            .await
    }
}

impl Remote {
    async fn run(self: Arc<Self>, mut job: Job<Value>) -> Result<Draft, Failure> {
        let ((sender, mut verdict), (saves, mut saved)) = (oneshot::channel(), watch::channel(String::new()));
        // Kept, so that a last save is still seen once the verdict has taken the line away.
        let _saves = saves.clone();
        let running = {
            let (serial, running) = &mut *self.running.lock();
            *serial += 1;
            running.insert(*serial, Line { verdict: sender, saves });
            Running(self.clone(), *serial)
        };
        let task = Task {
            serial: running.1,
            id: job.id,
            attempt: job.attempt,
            epoch: job.epoch,
            entry: json::print(&std::mem::replace(&mut job.task.entry, Value::Null))?,
            progress: job.progress()?.and_then(|saved| Some(json::print(&saved).ok()?.get().into())),
        };
        self.out.send(Reply::Task(task)).await.map_err(|_| Failure::Defer)?;
        let verdict = loop {
            tokio::select! {
                biased;
                Ok(()) = saved.changed() => {}
                verdict = &mut verdict => break verdict.unwrap_or(Err(Failure::Defer)),
                () = self.closing.cancelled() => break Err(Failure::Defer),
                () = self.gone.cancelled() => break Err(Failure::Crashed("the worker died in the middle of the task".into())),
            }
            self.save(&job, &mut saved).await;
        };
        if verdict.is_err() && saved.has_changed().unwrap_or(false) {
            self.save(&job, &mut saved).await;
        }
        let unusable = |error: as_space::Error| Failure::Retry(format!("its output is no result: {error}"));
        let result = verdict.and_then(|text| {
            Draft::named(&self.produces, &json::parse(&text).map_err(|it| unusable(it.into()))?).map_err(unusable)
        });
        if let Err(Failure::Retry(error) | Failure::Fatal(error)) = &result {
            _ = self.out.note(format!("task {} failed on attempt {}: {error}", job.id, job.attempt)).await;
        }
        result
    }

    async fn save(&self, job: &Job<Value>, saved: &mut watch::Receiver<String>) {
        let progress = json::parse(&saved.borrow_and_update());
        if let Err(error) = async { job.save(&progress?).await }.await {
            _ = self.out.note(format!("task {} has not saved its progress: {error}", job.id)).await;
        }
    }
}

impl Bid {
    fn price(&self, task: &Value) -> f64 {
        match self {
            Self::Fixed(price) => *price,
            Self::Field(field) => match task.field(field) {
                Some(&Value::Unsigned(number)) => number as f64,
                Some(&Value::Negative(number)) => number as f64,
                Some(&Value::Float(number)) => number,
                _ => f64::INFINITY,
            },
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let (out, serial) = (self.0.out.clone(), self.1);
        if self.0.running.lock().1.remove(&serial).is_some() {
            tokio::spawn(async move { out.send(Reply::Abandon(serial)).await });
        }
    }
}
