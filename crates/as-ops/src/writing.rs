//! `write`, `call` and `results`: for each task, an id or an outcome.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use as_space::{Batch, Draft, EntryId, Outcome, Space, Value, Written};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::lines::{self, BadLine};
use crate::queue::Receiver;
use crate::session::Output;
use crate::{Awaited, Error, Input, Key, Ops, Reply, Writing, json};

/// How many writes overlap, so that signing, sending and flushing do.
const OVERLAP: usize = 4;

/// How an outcome is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// As its result alone, or else as `{error, id}`.
    Bare,
    /// As a [`Labelled`].
    Labelled,
}

#[derive(Serialize)]
struct Acknowledged {
    id: EntryId,
}

#[derive(Serialize)]
struct Labelled {
    id: EntryId,
    state: &'static str,
    #[serde(flatten)]
    ending: Ending,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Ending {
    Result(Box<RawValue>),
    Error(String),
}

impl Ops {
    pub(crate) async fn outcomes(
        &self,
        awaited: Awaited,
        timeout: Option<Duration>,
        inputs: Receiver<Input>,
        out: &Output,
    ) -> Result<(), Error> {
        match awaited {
            Awaited::Written(writing) => self.call(&writing, timeout, Form::Labelled, inputs, out).await,
            Awaited::Batch { space, name } => self.results(&space, &name, timeout, Form::Labelled, out).await,
            Awaited::Task(id) => {
                let (space, task) = (self.locate(id).await?, stream::iter([(id, Instant::now())]));
                send_outcomes(&space, task, &AtomicU64::new(1), timeout, Form::Labelled, out).await
            }
        }
    }

    pub(crate) async fn write(&self, writing: &Writing, inputs: Receiver<Input>, out: &Output) -> Result<(), Error> {
        let space = self.space(&writing.space)?;
        let mut batches = pin!(write_lines(&space, writing, inputs, out)?);
        while let Some(batch) = batches.try_next().await? {
            for written in batch {
                out.data(&Acknowledged { id: written.id }).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn call(
        &self,
        writing: &Writing,
        timeout: Option<Duration>,
        form: Form,
        inputs: Receiver<Input>,
        out: &Output,
    ) -> Result<(), Error> {
        let (space, total) = (self.space(&writing.space)?, AtomicU64::new(0));
        // Every task is written at once, however slow the first may be, so the ids wait here.
        let (sender, mut tasks) = mpsc::unbounded_channel();
        let write = async {
            let (mut batches, sender) = (pin!(write_lines(&space, writing, inputs, out)?), sender);
            while let Some(batch) = batches.try_next().await? {
                total.fetch_add(batch.len() as u64, Ordering::Relaxed);
                batch.iter().for_each(|task| _ = sender.send((task.id, Instant::now())));
            }
            Ok(())
        };
        let collect = send_outcomes(&space, stream::poll_fn(|cx| tasks.poll_recv(cx)), &total, timeout, form, out);
        let (written, collected) = tokio::join!(write, collect);
        written.and(collected)
    }

    pub(crate) async fn results(
        &self,
        space: &str,
        batch: &str,
        timeout: Option<Duration>,
        form: Form,
        out: &Output,
    ) -> Result<(), Error> {
        let ((space, tasks), now) = (self.batch(Some(space), batch).await?, Instant::now());
        let total = AtomicU64::new(tasks.len() as u64);
        send_outcomes(&space, stream::iter(tasks).map(move |task| (task, now)), &total, timeout, form, out).await
    }
}

/// A task's result as JSON (null for none, an array for several), or why it has none.
pub(crate) fn result_of(outcome: Option<Outcome>) -> Result<Box<RawValue>, String> {
    let mut entries: Vec<_> = Outcome::into_results(outcome)?.into_iter().map(|result| result.entry).collect();
    let value = if entries.len() > 1 { Value::Array(entries) } else { entries.pop().unwrap_or(Value::Null) };
    json::print(&value).map_err(|cause| format!("its result cannot be shown: {cause}"))
}

/// Each task comes with the moment from which its timeout runs.
async fn send_outcomes(
    space: &Space,
    tasks: impl Stream<Item = (EntryId, Instant)>,
    total: &AtomicU64,
    timeout: Option<Duration>,
    form: Form,
    out: &Output,
) -> Result<(), Error> {
    let waits = tasks.map(|(id, since)| (id, timeout.unwrap_or(Duration::MAX).saturating_sub(since.elapsed())));
    let (mut outcomes, mut done, mut failed) = (pin!(space.outcomes(waits)), 0, 0);
    while let Some((id, outcome)) = outcomes.next().await {
        let (state, trace) = match &outcome {
            Ok(None) => ("pending", None),
            Ok(Some(Outcome::Done(results))) => ("done", results.first().and_then(|result| result.trace())),
            Ok(Some(Outcome::Dead(_))) => ("dead", None),
            Ok(Some(Outcome::Cancelled)) => ("cancelled", None),
            Ok(Some(_)) => ("expired", None),
            // Its result is on no member in reach.
            Err(_) => ("done", None),
        };
        let result = match outcome {
            Err(missing @ as_space::Error::Missing(_)) => Err(missing.to_string()),
            outcome => result_of(outcome?),
        };
        failed += u64::from(result.is_err());
        match result {
            result if form == Form::Labelled => {
                let ending = result.map_or_else(Ending::Error, Ending::Result);
                out.data(&Labelled { id, state, ending, traceparent: trace.map(|it| it.to_string()) }).await?;
            }
            Ok(result) => out.send(Reply::Data(result)).await?,
            Err(error) => out.data(&json!({ "error": error, "id": id })).await?,
        }
        done += 1;
        out.send(Reply::Progress(done, total.load(Ordering::Relaxed))).await?;
    }
    match failed {
        0 => Ok(()),
        _ => Err(Error::Incomplete(format!("{failed} of {done} tasks gave no result; their lines say why"))),
    }
}

fn write_lines<'a>(
    space: &'a Space,
    writing: &'a Writing,
    inputs: Receiver<Input>,
    out: &'a Output,
) -> Result<impl Stream<Item = Result<Vec<Written>, Error>> + Send + 'a, Error> {
    let mut drafter = Drafter::new(writing)?;
    let batches = lines::batches(inputs, move |line| drafter.draft(line).map_err(|error| error.to_string()));
    let write = move |batch: Result<_, BadLine>| async move {
        let drafts = batch.map_err(|BadLine { line, cause, after }| Error::BadLine { line, cause, written: after })?;
        Ok(space.write_all(drafts).await?)
    };
    let mut warned = false;
    let warn = move |batch: Vec<Written>| {
        let first_single = batch.iter().any(|written| written.copies < 2) && !std::mem::replace(&mut warned, true);
        async move {
            if first_single {
                out.note("there is one copy: no other durable member is in reach, and one will fetch it when it is")
                    .await?;
            }
            Ok(batch)
        }
    };
    // A named batch is read back in the order of its stamps, which overlapping writes may take out of turn.
    Ok(batches.map(write).buffered(if writing.batch.is_some() { 1 } else { OVERLAP }).and_then(warn))
}

struct Drafter<'a> {
    writing: &'a Writing,
    batch: Option<Batch>,
    first: bool,
}

impl<'a> Drafter<'a> {
    /// What is wrong with the options is found here, and not blamed on a line.
    fn new(writing: &'a Writing) -> Result<Self, as_space::Error> {
        let drafter = Self { writing, batch: writing.batch.as_deref().map(Batch::new).transpose()?, first: true };
        drafter.with_options(&Value::Null)?.check().map(|()| drafter)
    }

    fn draft(&mut self, line: &str) -> Result<Draft, as_space::Error> {
        let (value, invalid) = (json::parse(line)?, as_space::Error::Invalid);
        let draft = self.with_options(&value)?;
        let draft = match &self.writing.key {
            Some(Key::Given(_)) if !std::mem::take(&mut self.first) => {
                return Err(invalid("--key names one entry; for several, use --key-field".into()));
            }
            Some(Key::Field(field)) => draft.key(&match value.field(field) {
                Some(Value::Text(text)) => text.clone(),
                Some(Value::Unsigned(number)) => number.to_string(),
                Some(Value::Negative(number)) => number.to_string(),
                _ => return Err(invalid(format!("its key, the field {field:?}, must be there as text or an integer"))),
            })?,
            _ => draft,
        };
        Ok(self.batch.iter_mut().fold(draft, |draft, batch| batch.enrol(draft)))
    }

    fn with_options(&self, value: &Value) -> Result<Draft, as_space::Error> {
        let Writing { schema, tags, lease, key, priority, delay, trace, .. } = self.writing;
        let mut draft = lease.iter().copied().fold(Draft::named(schema, value)?, Draft::lease);
        draft = priority.iter().copied().fold(draft.delay(delay.unwrap_or_default()), Draft::priority);
        draft = trace.iter().fold(draft, Draft::trace);
        if let Some(Key::Given(key)) = key {
            draft = draft.key(key)?;
        }
        tags.iter().try_fold(draft, |draft, (key, value)| draft.tag(key, value))
    }
}
