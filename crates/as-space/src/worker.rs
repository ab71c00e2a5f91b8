//! The one worker loop: it takes, renews while the handler lives, and completes.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::deadline;
use crate::{Draft, Error, Found, Hold, IntoDrafts, Space, Taken, Template};

const MAX_BACKOFF: Duration = Duration::from_hours(1);
/// Each deferral leaves a record on every replica, so a long wait must not make one every few seconds.
const MAX_DEFERRAL: Duration = Duration::from_mins(5);
/// While tasks run, a worker that exits when idle renews its waiting takes no more often than this.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const MAX_JOBS: usize = 65_536;

/// How a worker works. The defaults suit long, costly tasks.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct WorkOptions {
    /// How many tasks run at once.
    pub jobs: usize,
    /// How long a take lasts between renewals, and so how long a dead worker's task waits.
    pub lease: Duration,
    /// How many attempts, across the whole group, a task gets before it becomes a dead letter.
    pub attempts: u32,
    /// The wait after a first failure or a deferral. It doubles each time, up to an hour, or five minutes for deferrals.
    pub backoff: Duration,
    /// A handler that runs longer is stopped, and has failed.
    pub timeout: Option<Duration>,
    /// How long running handlers get once the worker is told to stop. Then their tasks are handed back.
    pub grace: Duration,
    /// Stops after starting this many tasks.
    pub max_tasks: Option<u64>,
    /// Stops after this long with nothing to do.
    pub exit_when_idle: Option<Duration>,
    /// Runs tasks from before this peer started even if it cannot ask whether others have finished them.
    pub alone: bool,
}

impl Default for WorkOptions {
    fn default() -> Self {
        Self {
            jobs: 1,
            lease: Duration::from_secs(30),
            attempts: 5,
            backoff: Duration::from_secs(2),
            timeout: None,
            grace: Duration::from_secs(25),
            max_tasks: None,
            exit_when_idle: None,
            alone: false,
        }
    }
}

/// What a handler is given. It reads as its task's [`Found`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Job<T> {
    /// The task.
    pub task: Found<T>,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// The fencing token: each later take of the task has a higher one.
    pub epoch: i64,
}

impl<T> std::ops::Deref for Job<T> {
    type Target = Found<T>;

    fn deref(&self) -> &Found<T> {
        &self.task
    }
}

/// Why a handler has no result. Any error converts into `Retry`, so `?` works.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Failure {
    /// Spends an attempt.
    Retry(String),
    /// Makes the task a dead letter at once.
    Fatal(String),
    /// Tries again later, without spending an attempt.
    Defer,
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Retry(error.to_string())
    }
}

/// What a worker did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Worked {
    /// Tasks completed with their results.
    pub completed: u64,
    /// Attempts that failed, the last ones of dead letters among them.
    pub failed: u64,
    /// Tasks deferred, handed back, or lost to a cancellation or another taker.
    pub returned: u64,
}

enum Ending {
    Completed,
    Failed,
    Returned,
}

impl Space {
    /// Runs `handler` on each task that matches, until `options` say to stop or the peer does.
    ///
    /// What it returns completes the task. A failure or a panic spends an attempt. If the take is lost or the task
    /// is cancelled, the handler's future is dropped.
    pub async fn work<T, F, R>(
        &self,
        template: &Template<T>,
        options: WorkOptions,
        handler: impl Fn(Job<T>) -> F + Send + Sync + 'static,
    ) -> Result<Worked, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
        R: IntoDrafts,
    {
        self.work_until(pending(), template, options, handler).await
    }

    /// Like [`work`](Self::work), but once `stop` resolves it takes nothing new and ends within the grace period.
    pub async fn work_until<T, F, R>(
        &self,
        stop: impl Future<Output = ()>,
        template: &Template<T>,
        options: WorkOptions,
        handler: impl Fn(Job<T>) -> F + Send + Sync + 'static,
    ) -> Result<Worked, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
        R: IntoDrafts,
    {
        if !(1..=MAX_JOBS).contains(&options.jobs) || options.attempts == 0 {
            return Err(Error::Invalid(format!("a worker needs 1 to {MAX_JOBS} jobs, and at least 1 attempt")));
        }
        let (handler, options, recall) = (Arc::new(handler), Arc::new(options), CancellationToken::new());
        let (mut takes, mut running, mut worked) = (FuturesUnordered::new(), JoinSet::new(), Worked::default());
        let take = |timeout| self.take_as(template, options.lease, timeout, options.alone);
        let idle_deadline = || deadline(options.exit_when_idle.unwrap_or(Duration::MAX));
        let (mut stop, mut idle_at, mut left) = (pin!(stop), idle_deadline(), options.max_tasks.unwrap_or(u64::MAX));
        // A take that is in a race outlasts its timeout, so the worker is idle only once its takes have come back empty.
        let mut idle = false;
        while left > 0 && !(idle && takes.is_empty()) {
            while !idle && takes.len() + running.len() < options.jobs && (takes.len() as u64) < left {
                let busy = options.exit_when_idle.filter(|_| !running.is_empty()).map(|wait| wait.max(SHORTEST_WAIT));
                takes.push(take(busy.unwrap_or_else(|| idle_at - Instant::now())));
            }
            let taken = tokio::select! {
                biased;
                () = &mut stop => break,
                Some(ending) = running.join_next() => {
                    worked.count(ending)?;
                    idle_at = idle_deadline();
                    continue;
                }
                Some(taken) = takes.next() => taken?,
            };
            idle = taken.is_none() && running.is_empty() && idle_at <= Instant::now();
            let Some(taken) = taken else { continue };
            left -= 1;
            let handler = handler.clone();
            let start = move |job| async move { Ok(handler(job).await?.into_drafts()?) };
            running.spawn(attend(taken, start, options.clone(), recall.clone()));
        }

        drop(takes);
        let mut recalled = pin!(async {
            if left == 0 {
                stop.await;
            }
            sleep(options.grace).await;
            recall.cancel();
            pending::<()>().await;
        });
        loop {
            tokio::select! {
                biased;
                ending = running.join_next() => match ending {
                    Some(ending) => worked.count(ending)?,
                    None => return Ok(worked),
                },
                () = &mut recalled => {}
            }
        }
    }
}

/// Sees one task through. The handler has a task of its own, so that neither a panic nor a stall stops the renewals.
async fn attend<T, F>(
    taken: Taken<T>,
    start: impl FnOnce(Job<T>) -> F,
    options: Arc<WorkOptions>,
    recall: CancellationToken,
) -> Result<Ending, Error>
where
    F: Future<Output = Result<Vec<Draft>, Failure>> + Send + 'static,
{
    let (task, mut hold) = taken.into_parts();
    let attempt = hold.attempt();
    if attempt > options.attempts {
        let error = format!("its {} attempts are used up; the last worker stopped without a word", attempt - 1);
        return hold.bury(&error).await.map(|_| Ending::Failed);
    }
    let mut handler = AbortOnDropHandle::new(tokio::spawn(start(Job { task, attempt, epoch: hold.epoch() })));
    let overdue = deadline(options.timeout.unwrap_or(Duration::MAX));
    let verdict = loop {
        let renewal = deadline(hold.remaining().saturating_sub(options.lease * 2 / 3));
        tokio::select! {
            biased;
            ended = &mut handler => break ended.unwrap_or_else(|panic| Err(panic.into())),
            () = recall.cancelled() => {
                drop(handler);
                return hold.hand_back(Duration::ZERO).await.map(|()| Ending::Returned);
            }
            () = sleep_until(renewal.min(overdue)) => match options.timeout.filter(|_| overdue <= renewal) {
                Some(timeout) => break Err(Failure::Retry(format!("timed out after {timeout:?}"))),
                None => hold.renew(options.lease).await?,
            },
        }
    };
    drop(handler);
    conclude(hold, verdict, &options).await
}

async fn conclude(hold: Hold, verdict: Result<Vec<Draft>, Failure>, options: &WorkOptions) -> Result<Ending, Error> {
    let failure = match verdict {
        Ok(results) => match hold.complete(results).await {
            Err(error @ Error::Invalid(_)) => error.into(),
            other => return other.map(|_| Ending::Completed),
        },
        Err(failure) => failure,
    };
    let backoff = |doublings, longest: Duration| {
        options.backoff.saturating_mul(2u32.saturating_pow(doublings)).min(longest.max(options.backoff))
    };
    let (deferral, retry) = (backoff(hold.deferrals(), MAX_DEFERRAL), backoff(hold.attempt() - 1, MAX_BACKOFF));
    match failure {
        Failure::Defer => hold.hand_back(deferral).await.map(|()| Ending::Returned),
        Failure::Retry(error) if hold.attempt() < options.attempts => {
            hold.fail(&error, retry).await.map(|()| Ending::Failed)
        }
        Failure::Retry(error) | Failure::Fatal(error) => hold.bury(&error).await.map(|_| Ending::Failed),
    }
}

impl Worked {
    fn count(&mut self, ending: Result<Result<Ending, Error>, tokio::task::JoinError>) -> Result<(), Error> {
        match ending.map_err(|_| as_node::Error::Stopped)? {
            Ok(Ending::Completed) => self.completed += 1,
            Ok(Ending::Failed) => self.failed += 1,
            Ok(Ending::Returned) | Err(Error::TakeLost(_)) => self.returned += 1,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
