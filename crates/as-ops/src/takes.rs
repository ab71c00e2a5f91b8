//! Takes for a caller who keeps no connection: the peer holds each under a handle, which a later request settles.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use as_space::{Draft, EntryId, Failure, Hold, Job, Scope, Space, TaskState, Template, Trace, Value, WorkOptions};
use as_wire::{AgentId, Symbol, TextMap};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rand::RngExt;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::lines::{self, BadLine};
use crate::queue::Receiver;
use crate::session::Output;
use crate::{Error, Far, Input, Ops, Selection, json};

/// The most takes that a peer holds for such callers, and the most that one request asks for.
const MAX_HELD: usize = 65_536;
const MAX_LIMIT: usize = 10_000;
/// How many are won, or settled, at once, so that they share their signatures and flushes.
const AT_ONCE: usize = 1_024;
const LOST: &str = "this take has lapsed, was lost or has been settled; or it is another agent's or another peer's";

/// The takes that are out with their callers.
pub(crate) struct Held {
    table: Mutex<Table>,
    room: Arc<Semaphore>,
}

#[derive(Default)]
struct Table {
    takes: HashMap<u128, (AgentId, Slot)>,
    /// The size at which those that are over are next forgotten.
    sweep_at: usize,
}

/// The lock is fair, so the lines for one take have their turns in order. It is empty once the take has ended.
type Slot = Arc<tokio::sync::Mutex<Option<Take>>>;

struct Take {
    hold: Hold,
    job: Job<()>,
    options: Arc<WorkOptions>,
    _place: OwnedSemaphorePermit,
}

/// Hands a take back unless its caller has been told of it.
struct Untold<'a>(&'a Ops, Option<u128>);

#[derive(Serialize)]
struct Won<'a> {
    id: EntryId,
    take: String,
    #[serde(rename = "type")]
    schema: &'a Symbol,
    entry: Box<RawValue>,
    tags: &'a TextMap,
    attempt: u32,
    epoch: i64,
    progress: Option<Box<RawValue>>,
    traceparent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tracestate: Option<&'a str>,
}

/// One line of [`Request::Settle`](crate::Request::Settle).
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    take: String,
    #[serde(default, borrow, deserialize_with = "even_if_null")]
    result: Option<&'a RawValue>,
    #[serde(rename = "type")]
    schema: Option<String>,
    traceparent: Option<String>,
    tracestate: Option<String>,
    #[serde(default)]
    done: bool,
    error: Option<String>,
    #[serde(default)]
    fatal: bool,
    #[serde(default)]
    release: bool,
    #[serde(default)]
    defer: bool,
    renew: Option<String>,
    #[serde(default, borrow, deserialize_with = "even_if_null")]
    progress: Option<&'a RawValue>,
}

enum Order {
    Complete(Vec<Draft>),
    Fail(Failure),
    Release,
    Renew(Duration),
    Save(Value),
}

#[derive(Serialize)]
struct Settled {
    take: Option<String>,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Obeyed { id: EntryId, state: TaskState },
    Refused { refused: &'static str, error: String },
}

impl Ops {
    /// The same operations, with these rules for the tasks of [`Request::Take`](crate::Request::Take): how many
    /// attempts each gets, and the wait after its first failure.
    pub fn with_retries(&self, attempts: Option<u32>, backoff: Option<Duration>) -> Self {
        let usual = &*self.retries;
        let (attempts, backoff) = (attempts.unwrap_or(usual.attempts), backoff.unwrap_or(usual.backoff));
        Self { retries: Arc::new(WorkOptions { attempts, backoff, ..usual.clone() }), ..self.clone() }
    }

    /// Waits for one task, and then takes as many more as are there.
    pub(crate) async fn take(
        &self,
        selection: &Selection,
        lease: Duration,
        wait: Duration,
        limit: usize,
        out: &Output,
    ) -> Result<(), Error> {
        if !(1..=MAX_LIMIT).contains(&limit) || self.retries.attempts == 0 {
            let cause = format!("one request takes 1 to {MAX_LIMIT} tasks, each with at least 1 attempt");
            return Err(as_space::Error::Invalid(cause).into());
        }
        let template = selection.narrow(Template::named_if::<Far>(&selection.schema, json::check))?;
        let (space, exhausted) = (self.space(&selection.space)?, AtomicBool::new(false));
        space.check_access(&[Scope::Take, Scope::Write]).await?;
        let first = tokio::select! {
            biased;
            () = self.closing.cancelled() => return Err(as_node::Error::Stopped.into()),
            first = self.win(&space, &template, lease, wait) => first?,
        };
        let Some(first) = first else { return Ok(()) };
        let wanted =
            (1..limit.min(1 + self.held.room.available_permits())).take_while(|_| !exhausted.load(Ordering::Relaxed));
        let more = stream::iter(wanted).map(|_| self.win(&space, &template, lease, Duration::ZERO)).buffered(AT_ONCE);
        let mut takes = pin!(stream::iter([Ok(Some(first))]).chain(more));
        while let Some(won) = takes.next().await {
            // Whatever keeps it from taking more is the next request's to report. This one has tasks to give.
            let Ok(Some((line, mut untold))) = won else {
                exhausted.store(true, Ordering::Relaxed);
                continue;
            };
            out.send(crate::Reply::Data(line)).await?;
            untold.1 = None;
        }
        Ok(())
    }

    pub(crate) async fn settle(&self, inputs: Receiver<Input>, out: &Output) -> Result<(), Error> {
        let agent = self.space("aspace")?.agent().clone();
        let unreadable = |BadLine { line, cause, .. }| {
            Error::Incomplete(format!("line {line}: {cause}; nothing from it on was done"))
        };
        let lines = lines::batches(inputs, |text| Ok(Line::read(text))).map_err(unreadable);
        let lines = lines.map_ok(|lines| stream::iter(lines).map(Ok::<_, Error>)).try_flatten();
        let settle = |line: Result<_, Error>| async {
            let (take, order): (Option<String>, Result<Order, String>) = line?;
            let outcome = match order {
                Ok(order) => self.obey(take.as_deref().unwrap_or_default(), &agent, order).await,
                Err(error) => Outcome::Refused { refused: "invalid", error },
            };
            Ok::<_, Error>(Settled { take, outcome })
        };
        let (mut answers, mut total, mut refused) = (pin!(lines.map(settle).buffered(AT_ONCE)), 0, 0);
        while let Some(settled) = answers.try_next().await? {
            total += 1;
            refused += u64::from(matches!(settled.outcome, Outcome::Refused { .. }));
            out.data(&settled).await?;
        }
        match refused {
            0 => Ok(()),
            _ => Err(Error::Incomplete(format!("{refused} of {total} lines were refused; their answers say why"))),
        }
    }

    /// Hands back every take, since no handle outlasts the peer.
    pub(crate) fn recall_takes(&self) {
        let takes = std::mem::take(&mut self.held.table.lock().takes);
        self.workers.spawn(join_all(takes.into_values().map(|(_, slot)| hand_back(slot))));
    }

    async fn win(
        &self,
        space: &Space,
        template: &Template<Value>,
        lease: Duration,
        wait: Duration,
    ) -> Result<Option<(Box<RawValue>, Untold<'_>)>, Error> {
        let (place, began) = (self.held.reserve()?, Instant::now());
        let (found, hold) = loop {
            let taken = space.take(template, lease, wait.saturating_sub(began.elapsed())).await?;
            let Some((found, hold)) = taken.map(as_space::Taken::into_parts) else { return Ok(None) };
            match hold.bury_if_spent(&self.retries).await {
                Ok(false) => break (found, hold),
                Ok(true) | Err(as_space::Error::TakeLost(_)) => {}
                Err(error) => return Err(error.into()),
            }
        };
        let ((entry, job), handle) = (Job::new(found, &hold).split(), self.group.local().random(|rng| rng.random()));
        let (trace, progress) = (job.trace(), job.progress().ok().flatten());
        let line = json::print(&entry).map_err(|error| error.to_string()).and_then(|entry| {
            let won = Won {
                id: job.id,
                take: format!("{handle:032x}"),
                schema: &job.schema,
                entry,
                tags: &job.tags,
                attempt: job.attempt,
                epoch: job.epoch,
                progress: progress.and_then(|saved| json::print(&saved).ok()),
                traceparent: trace.as_ref().map(Trace::to_string),
                tracestate: trace.as_ref().and_then(Trace::state),
            };
            serde_json::value::to_raw_value(&won).map_err(|error| error.to_string())
        });
        self.held.add(handle, space.agent(), Take { hold, job, options: self.retries.clone(), _place: place });
        let untold = Untold(self, Some(handle));
        Ok(Some((line.map_err(Error::Incomplete)?, untold)))
    }

    async fn obey(&self, handle: &str, agent: &AgentId, order: Order) -> Outcome {
        let refuse = |refused, error: &dyn ToString| Outcome::Refused { refused, error: error.to_string() };
        let found = u128::from_str_radix(handle, 16).ok().and_then(|it| Some((it, self.held.find(it, agent)?)));
        let Some((handle, slot)) = found else { return refuse("lost", &LOST) };
        // One that yielded before joining the lock's queue could be overtaken by a later line for the same take.
        let (mut take, held) = (tokio::task::coop::unconstrained(slot.lock_owned()).await, self.held.clone());
        // It has a task of its own, so that a result is not lost with its caller's connection.
        let obeyed = self.workers.spawn(async move {
            let obeyed = order.carry_out(&mut take).await;
            if take.is_none() {
                held.table.lock().takes.remove(&handle);
            }
            obeyed
        });
        match obeyed.await.unwrap_or(Err(as_node::Error::Stopped.into())) {
            Ok(Some((id, state))) => Outcome::Obeyed { id, state },
            Ok(None) | Err(as_space::Error::TakeLost(_)) => refuse("lost", &LOST),
            Err(error @ (as_space::Error::Node(_) | as_space::Error::Undecided(_))) => refuse("unavailable", &error),
            Err(error) => refuse("invalid", &error),
        }
    }
}

impl Default for Held {
    fn default() -> Self {
        Self { table: Mutex::default(), room: Arc::new(Semaphore::new(MAX_HELD)) }
    }
}

impl Held {
    fn reserve(&self) -> Result<OwnedSemaphorePermit, Error> {
        let place = || self.room.clone().try_acquire_owned();
        place().or_else(|_| (self.table.lock().sweep(), place()).1).map_err(|_| Error::TooManyTakes(MAX_HELD))
    }

    fn add(&self, handle: u128, agent: &AgentId, take: Take) {
        let mut table = self.table.lock();
        if table.takes.len() >= table.sweep_at {
            table.sweep();
        }
        table.takes.insert(handle, (agent.clone(), Arc::new(Some(take).into())));
    }

    fn find(&self, handle: u128, agent: &AgentId) -> Option<Slot> {
        self.table.lock().takes.get(&handle).filter(|(taker, _)| taker == agent).map(|(_, slot)| slot.clone())
    }
}

impl Table {
    fn sweep(&mut self) {
        let is_over = |Take { hold, .. }: &Take| hold.over().now_or_never().is_some();
        self.takes.retain(|_, (_, slot)| !slot.try_lock().is_ok_and(|take| take.as_ref().is_none_or(is_over)));
        self.sweep_at = 2 * self.takes.len() + AT_ONCE;
    }
}

impl Drop for Untold<'_> {
    fn drop(&mut self) {
        let Self(ops, handle) = self;
        if let Some((_, slot)) = handle.and_then(|handle| ops.held.table.lock().takes.remove(&handle)) {
            ops.workers.spawn(hand_back(slot));
        }
    }
}

async fn hand_back(slot: Slot) {
    _ = Order::Release.carry_out(&mut slot.lock_owned().await).await;
}

impl Line<'_> {
    /// The handle, if that much can be read, and what is to be done.
    fn read(text: &str) -> (Option<String>, Result<Order, String>) {
        match serde_json::from_str::<Line<'_>>(text) {
            Ok(mut line) => (Some(std::mem::take(&mut line.take)), line.order()),
            Err(error) => (None, Err(format!("not an object that settles a take: {:.200}", error.to_string()))),
        }
    }

    fn order(self) -> Result<Order, String> {
        let Self {
            result, schema, traceparent, tracestate, done, error, fatal, release, defer, renew, progress, ..
        } = self;
        let asked = [result.is_some(), done, error.is_some(), release, defer, renew.is_some(), progress.is_some()];
        if asked.into_iter().filter(|it| *it).count() != 1 || fatal && error.is_none() {
            return Err("give exactly one of result, done, error, release, defer, renew and progress".into());
        }
        let parse = |json: &RawValue| json::parse(json.get()).map_err(|error| error.to_string());
        Ok(match (result, error, renew, progress) {
            (Some(result), ..) => {
                let schema = schema.ok_or("a result needs its `type`")?;
                if crate::own::is_reserved_type(&schema) {
                    return Err(format!("the type {schema:?} is the fabric's own"));
                }
                let draft = Draft::named(&schema, &parse(result)?).map_err(|error| error.to_string())?;
                let trace = Trace::from_headers(traceparent.as_deref(), tracestate.as_deref());
                Order::Complete(vec![trace.iter().fold(draft, Draft::trace)])
            }
            (_, Some(error), ..) => Order::Fail(if fatal { Failure::Fatal(error) } else { Failure::Retry(error) }),
            (_, _, Some(lease), _) => {
                Order::Renew(humantime::parse_duration(&lease).map_err(|_| "`renew` is a duration, like 30s or 10m")?)
            }
            (.., Some(progress)) => Order::Save(parse(progress)?),
            _ if done => Order::Complete(Vec::new()),
            _ if defer => Order::Fail(Failure::Defer),
            _ => Order::Release,
        })
    }
}

impl Order {
    /// Gives the task and its new state, or nothing if the take has ended before. A refused result leaves it held.
    async fn carry_out(
        self,
        slot: &mut OwnedMutexGuard<Option<Take>>,
    ) -> Result<Option<(EntryId, TaskState)>, as_space::Error> {
        let Some(take) = slot.take() else { return Ok(None) };
        let id = take.job.id;
        let done = match self {
            Self::Release => {
                return take.hold.hand_back(Duration::ZERO).await.map(|()| Some((id, TaskState::Available)));
            }
            Self::Fail(failure) => {
                let last = take.job.attempt >= take.options.attempts && failure != Failure::Defer;
                let dead = last || matches!(failure, Failure::Fatal(_));
                take.hold.settle(Err(failure), &take.options).await?;
                return Ok(Some((id, if dead { TaskState::Dead } else { TaskState::Waiting })));
            }
            Self::Complete(result) => take.hold.complete(result).await.map(|_| TaskState::Done),
            Self::Renew(lease) => take.hold.renew(lease).await.map(|()| TaskState::Running),
            Self::Save(progress) => take.job.save(&progress).await.map(|()| TaskState::Running),
        };
        if !matches!(done, Ok(TaskState::Done) | Err(as_space::Error::TakeLost(_))) {
            **slot = Some(take);
        }
        done.map(|state| Some((id, state)))
    }
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}
