//! The one worker loop: it takes, renews while the handler lives, and completes.

mod attend;
mod health;
mod job;
mod shift;

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

pub(crate) use self::job::PROGRESS;
pub use self::job::{Failure, Job};
use self::shift::Shift;
use crate::engine::{deadline, wait_until};
use crate::taken::check_lease;
use crate::{Error, IntoDrafts, Space, Template};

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
    /// After this many different tasks have failed in a row, the worker takes itself to be broken. It pauses, tries
    /// one task now and then, and charges none an attempt until one succeeds. Zero is never.
    pub pause_after: u32,
    /// A handler that runs longer is stopped, and has failed.
    pub timeout: Option<Duration>,
    /// How long running handlers get once the worker is told to stop. Then their tasks are handed back.
    pub grace: Duration,
    /// How long its results last, in place of their own leases.
    pub keep: Option<Duration>,
    /// Stops after starting this many tasks.
    pub max_tasks: Option<u64>,
    /// Stops after this long with nothing to do.
    pub exit_when_idle: Option<Duration>,
    /// Runs tasks from before this peer started even if it cannot ask whether others have finished them.
    pub alone: bool,
    /// It is part of a service that must outlast a [drain](crate::Direction::Drain), which then only pauses it.
    pub permanent: bool,
}

impl Default for WorkOptions {
    fn default() -> Self {
        Self {
            jobs: 1,
            lease: Duration::from_secs(30),
            attempts: 5,
            backoff: Duration::from_secs(2),
            pause_after: 5,
            timeout: None,
            grace: Duration::from_secs(25),
            keep: None,
            max_tasks: None,
            exit_when_idle: None,
            alone: false,
            permanent: false,
        }
    }
}

impl WorkOptions {
    /// Whether a worker can run with them. Starting one checks this too.
    pub fn check(&self) -> Result<(), Error> {
        if !(1..=MAX_JOBS).contains(&self.jobs) || self.attempts == 0 {
            return Err(Error::Invalid(format!("a worker needs 1 to {MAX_JOBS} jobs, and at least 1 attempt")));
        }
        check_lease(self.lease)
    }
}

/// What a worker did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Worked {
    /// Tasks completed with their results.
    pub completed: u64,
    /// Attempts spent, the last ones of dead letters among them.
    pub failed: u64,
    /// Tasks deferred, handed back, excused, or lost to a cancellation or another taker.
    pub returned: u64,
}

impl Space {
    /// Runs `handler` on each task that matches, until `options` say to stop, an operator [drains](Self::direct) it,
    /// or the peer stops.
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
        options.check()?;
        let (handler, options) = (Arc::new(handler), Arc::new(options));
        let (mut shift, mut takes) = (Shift::begin(self, &template.pattern, options.clone()), FuturesUnordered::new());
        let take = async |template, until| self.win(&template, options.lease, until, options.alone).await;
        let idle_deadline = || deadline(options.exit_when_idle.unwrap_or(Duration::MAX));
        let (mut stop, mut wanted, mut idle_at) = (pin!(stop), template.clone(), idle_deadline());
        // A take that is under way outlasts its timeout, so the worker is idle only once its takes have come back empty.
        let (mut idle, mut stopped, mut orders) = (false, false, self.orders());
        loop {
            if let Some(shunned) = shift.poll_recall() {
                takes.clear();
                wanted = template.clone().except(shunned);
            }
            while !idle && takes.len() < shift.room() {
                let busy = options.exit_when_idle.filter(|_| shift.is_busy()).map(|wait| wait.max(SHORTEST_WAIT));
                takes.push(take(wanted.clone(), shift.patience().or(busy).map_or(idle_at, deadline)));
            }
            if takes.is_empty() && !shift.is_busy() && (idle || shift.is_over()) {
                return Ok(shift.worked);
            }
            let (wake, told, drained) = (shift.next_wake(), shift.told, shift.is_drained());
            tokio::select! {
                biased;
                () = &mut stop, if !stopped => (stopped, _) = (true, shift.stop()),
                told = orders.until(|it| it != told), if !drained => {
                    (idle, idle_at, _) = (false, idle_deadline(), shift.obey(told?));
                }
                Some(ended) = shift.next_ending() => (idle_at, _) = (idle_deadline(), ended?),
                Some(taken) = takes.next() => match taken? {
                    Some(taken) => {
                        let handler = handler.clone();
                        shift.start(taken, move |job| async move { Ok(handler(job).await?.into_drafts()?) });
                        idle = false;
                    }
                    None => idle = !shift.widen() && !shift.is_busy() && idle_at <= Instant::now(),
                },
                () = wait_until(wake) => {}
            }
            shift.tick();
        }
    }
}
