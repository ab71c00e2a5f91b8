//! `write` and `call`: lines in, and for each an id or an outcome out.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use as_space::{Draft, EntryId, Outcome, Space, Value, Written};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::session::Output;
use crate::{Error, Input, Ops, Reply, Writing, json};

/// The most lines in one write, and how many writes overlap so that signing, sending and flushing do.
const BATCH: usize = 256;
const BATCHES: usize = 4;
/// How many outcomes are awaited at once.
const AWAITED: usize = 512;

impl Ops {
    pub(crate) async fn write(
        &self,
        writing: &Writing,
        inputs: mpsc::Receiver<Input>,
        out: &Output,
    ) -> Result<(), Error> {
        let space = self.space(&writing.space)?;
        let mut batches = pin!(write_lines(&space, writing, inputs, out)?);
        while let Some(batch) = batches.try_next().await? {
            for written in batch {
                out.data(&json!({ "id": written.id })).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn call(
        &self,
        writing: &Writing,
        timeout: Option<Duration>,
        inputs: mpsc::Receiver<Input>,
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
        let collect = async {
            let wait = |(id, written): (EntryId, Instant)| {
                outcome(&space, id, timeout.unwrap_or(Duration::MAX).saturating_sub(written.elapsed()))
            };
            let (mut outcomes, mut done, mut failed) =
                (stream::poll_fn(|cx| tasks.poll_recv(cx)).map(wait).buffered(AWAITED), 0, 0);
            while let Some((id, outcome)) = outcomes.try_next().await? {
                match outcome {
                    Ok(result) => out.send(Reply::Data(result)).await?,
                    Err(error) => {
                        failed += 1;
                        out.data(&json!({ "error": error, "id": id })).await?;
                    }
                }
                done += 1;
                out.send(Reply::Progress(done, total.load(Ordering::Relaxed))).await?;
            }
            match failed {
                0 => Ok(()),
                _ => Err(Error::Incomplete(format!("{failed} of {done} tasks gave no result; their lines say why"))),
            }
        };
        let (written, collected) = tokio::join!(write, collect);
        written.and(collected)
    }
}

/// Writes lines in batches of whatever is waiting. It ends at the first bad line, after everything before it.
fn write_lines<'a>(
    space: &'a Space,
    writing: &'a Writing,
    inputs: mpsc::Receiver<Input>,
    out: &'a Output,
) -> Result<impl Stream<Item = Result<Vec<Written>, Error>> + Send + 'a, Error> {
    draft(writing, &Value::Null)?;
    let lines = Lines { writing, inputs, read: 0, drafted: 0, end: None };
    let batches = stream::unfold(lines, |mut lines| async move { Some((lines.next_batch().await?, lines)) });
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
    Ok(batches.map(move |batch| async move { Ok(space.write_all(batch?).await?) }).buffered(BATCHES).and_then(warn))
}

struct Lines<'a> {
    writing: &'a Writing,
    inputs: mpsc::Receiver<Input>,
    read: u64,
    drafted: u64,
    /// Set once there are no more lines to write: to the error that is still to be given, if any.
    end: Option<Option<Error>>,
}

impl Lines<'_> {
    async fn next_batch(&mut self) -> Option<Result<Vec<Draft>, Error>> {
        let mut inputs = Vec::new();
        if self.end.is_some() || self.inputs.recv_many(&mut inputs, BATCH).await == 0 {
            return self.end.as_mut()?.take().map(Err);
        }
        let mut drafts = Vec::new();
        for input in inputs {
            self.read += 1;
            let made = match input {
                Input::Line(text) if text.trim_start_matches('\u{feff}').trim().is_empty() => continue,
                Input::Line(text) => self.draft(&text).map_err(|error| error.to_string()),
                Input::Unreadable(cause) => Err(cause),
                _ => {
                    self.end = Some(None);
                    break;
                }
            };
            match made {
                Ok(draft) => drafts.push(draft),
                Err(cause) => {
                    let written = self.drafted + drafts.len() as u64;
                    self.end = Some(Some(Error::BadLine { line: self.read, cause, written }));
                    break;
                }
            }
        }
        self.drafted += drafts.len() as u64;
        Some(Ok(drafts))
    }

    fn draft(&self, text: &str) -> Result<Draft, as_space::Error> {
        draft(self.writing, &json::parse(text)?)
    }
}

fn draft(writing: &Writing, value: &Value) -> Result<Draft, as_space::Error> {
    let draft = writing.lease.into_iter().fold(Draft::named(&writing.schema, value)?, Draft::lease);
    writing.tags.iter().try_fold(draft, |draft, (key, value)| draft.tag(key, value))
}

/// A task's result as JSON (null for none, an array for several), or why it has none.
async fn outcome(
    space: &Space,
    id: EntryId,
    timeout: Duration,
) -> Result<(EntryId, Result<Box<RawValue>, String>), Error> {
    let result = Outcome::into_results(space.outcome(id, timeout).await?).and_then(|results| {
        let mut entries: Vec<_> = results.into_iter().map(|result| result.entry).collect();
        let value = if entries.len() > 1 { Value::Array(entries) } else { entries.pop().unwrap_or(Value::Null) };
        json::print(&value).map_err(|cause| format!("its result cannot be shown: {cause}"))
    });
    Ok((id, result))
}
