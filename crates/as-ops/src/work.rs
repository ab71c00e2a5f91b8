//! `work`: the worker loop, with its handler on the far side of a door.

use std::collections::BTreeMap;
use std::sync::Arc;

use as_space::{Draft, Failure, Job, Template, Value, WorkOptions};
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::session::Output;
use crate::{Error, Input, Ops, Reply, Selection, Task, json};

type Verdict = Result<String, Failure>;

/// The tasks that are out with the caller.
struct Remote {
    out: Output,
    produces: String,
    closing: CancellationToken,
    running: Mutex<(u64, BTreeMap<u64, oneshot::Sender<Verdict>>)>,
}

/// Tells the caller if the worker loop gives up on a task before its verdict comes.
struct Running(Arc<Remote>, u64);

impl Ops {
    pub(crate) async fn work(
        &self,
        selection: &Selection,
        produces: String,
        options: WorkOptions,
        mut inputs: mpsc::Receiver<Input>,
        out: &Output,
    ) -> Result<(), Error> {
        Draft::named(&produces, &Value::Null)?;
        let template = selection.narrow(Template::named_if::<Remote>(&selection.schema, json::check))?;
        let (space, mut notices) = (self.space(&selection.space)?, self.group.local().notices());
        let remote =
            Arc::new(Remote { out: out.clone(), produces, closing: self.closing.clone(), running: Mutex::default() });

        // The loop outlives this operation, so that it can record the attempts of a caller that has gone.
        let stop = self.closing.child_token();
        let _stop_when_dropped = stop.drop_guard_ref();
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
                Some(input) = inputs.recv() => match input {
                    Input::Verdict(serial, verdict) => _ = remote.running.lock().1.remove(&serial).map(|it| it.send(verdict)),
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
    async fn run(self: Arc<Self>, job: Job<Value>) -> Result<Draft, Failure> {
        let (sender, verdict) = oneshot::channel();
        let running = {
            let (serial, running) = &mut *self.running.lock();
            *serial += 1;
            running.insert(*serial, sender);
            Running(self.clone(), *serial)
        };
        let task = Task {
            serial: running.1,
            id: job.id,
            attempt: job.attempt,
            epoch: job.epoch,
            entry: json::print(&job.entry)?,
        };
        self.out.send(Reply::Task(task)).await.map_err(|_| Failure::Defer)?;
        let verdict = tokio::select! {
            biased;
            Ok(verdict) = verdict => verdict,
            () = self.closing.cancelled() => Err(Failure::Defer),
            () = self.out.0.closed() => Err(Failure::Retry("the worker stopped in the middle of the task".into())),
        };
        let unusable = |error: as_space::Error| Failure::Retry(format!("its output is no result: {error}"));
        let result = verdict.and_then(|text| {
            Draft::named(&self.produces, &json::parse(&text).map_err(|it| unusable(it.into()))?).map_err(unusable)
        });
        if let Err(Failure::Retry(error) | Failure::Fatal(error)) = &result {
            _ = self.out.note(format!("task {} failed on attempt {}: {error}", job.id, job.attempt)).await;
        }
        result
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
