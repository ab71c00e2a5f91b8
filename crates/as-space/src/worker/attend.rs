//! Seeing one task through.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Failure, Job, WorkOptions};
use crate::engine::Command;
use crate::{AttemptEnd, Draft, Error, Hold, Taken};

const MAX_BACKOFF: Duration = Duration::from_hours(1);
/// Each deferral leaves a record on every replica, so a long wait must not make one every few seconds.
const MAX_DEFERRAL: Duration = Duration::from_mins(5);
/// Time for the tasks that made way for a solo run to be back with the other members.
const CLEARING: Duration = Duration::from_millis(250);
const DISK_RETRY: Duration = Duration::from_secs(1);

/// How a take ended, or what is left for the worker to decide.
pub(super) enum Ending {
    Completed,
    Charged,
    Returned,
    /// The handler failed, and it may be the task's fault or the worker's.
    Failed(Box<Hold>, String),
    /// It was not started, since another worker should have its last attempt.
    Spared(Box<Hold>),
}

pub(super) struct Orders {
    pub(super) options: Arc<WorkOptions>,
    pub(super) recall: CancellationToken,
    /// Opens once the task may run by itself.
    pub(super) solo: Option<oneshot::Receiver<()>>,
    pub(super) spare: bool,
}

/// The handler has a task of its own, so that neither a panic nor a stall stops the renewals.
pub(super) async fn attend<T, F>(
    taken: Taken<T>,
    start: impl FnOnce(Job<T>) -> F,
    orders: Orders,
) -> Result<Ending, Error>
where
    F: Future<Output = Result<Vec<Draft>, Failure>> + Send + 'static,
{
    let ((task, hold), Orders { options, recall, solo, spare }) = (taken.into_parts(), orders);
    if hold.attempt() > options.attempts {
        return hold.keeping(options.lease, hold.bury_spent()).await.map(|_| Ending::Charged);
    }
    let count = |reply| Command::CountWorkers(hold.space.name().into(), task.id, reply);
    if spare && hold.space.spaces.ask(count).await? > 1 {
        return Ok(Ending::Spared(Box::new(hold)));
    }
    let job = Job::new(task, &hold);
    let run = async {
        if let Some(solo) = solo {
            solo.await.ok()?;
            sleep(CLEARING).await;
        }
        let (handler, limit) =
            (AbortOnDropHandle::new(tokio::spawn(start(job))), options.timeout.unwrap_or(Duration::MAX));
        let ended = timeout(limit, handler).await.map_err(|_| Failure::Retry(format!("timed out after {limit:?}")));
        Some(ended.and_then(|ended| ended?))
    };
    let verdict = tokio::select! {
        biased;
        verdict = run => verdict,
        () = recall.cancelled() => None,
        lost = hold.keep(options.lease) => return Err(lost),
    };
    let failure = match verdict {
        None => return hold.hand_back(Duration::ZERO).await.map(|()| Ending::Returned),
        Some(Ok(results)) => match hold.keeping(options.lease, complete(&hold, results)).await {
            Err(error @ Error::Invalid(_)) => error.into(),
            other => return other.map(|()| Ending::Completed),
        },
        Some(Err(failure)) => failure,
    };
    match failure {
        Failure::Retry(error) => Ok(Ending::Failed(Box::new(hold), error)),
        Failure::Fatal(error) => {
            hold.keeping(options.lease, hold.bury_as(AttemptEnd::Failed, &error)).await.map(|_| Ending::Charged)
        }
        Failure::Crashed(error) => charge(hold, AttemptEnd::Crashed, error, Duration::ZERO, options).await,
        Failure::Defer => {
            let delay = backoff(options.backoff, hold.deferrals(), MAX_DEFERRAL);
            hold.hand_back(delay).await.map(|()| Ending::Returned)
        }
    }
}

/// Spends an attempt that ended `since` ago.
pub(super) async fn charge(
    hold: Hold,
    end: AttemptEnd,
    error: String,
    since: Duration,
    options: Arc<WorkOptions>,
) -> Result<Ending, Error> {
    if hold.attempt() < options.attempts {
        let delay = backoff(options.backoff, hold.attempt() - 1, MAX_BACKOFF).saturating_sub(since);
        hold.release(end, Some(&error), delay).await?;
    } else {
        hold.keeping(options.lease, hold.bury_as(end, &error)).await?;
    }
    Ok(Ending::Charged)
}

pub(super) fn backoff(first: Duration, doublings: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(doublings)).min(longest.max(first))
}

/// A full disk must not cost a result. A small one is passed on all the same, and a large one waits for room.
async fn complete(hold: &Hold, results: Vec<Draft>) -> Result<(), Error> {
    loop {
        match hold.complete(results.clone()).await {
            Err(error) if error.is_unwritable() && hold.is_over() => return Ok(()),
            Err(error) if error.is_unwritable() => sleep(DISK_RETRY).await,
            other => return other.map(drop),
        }
    }
}

impl Hold {
    /// Renews the take for as long as this is polled. Ends once it is lost, or its task is cancelled or completed.
    pub(crate) async fn keep(&self, lease: Duration) -> Error {
        loop {
            tokio::select! {
                biased;
                () = self.over() => return Error::TakeLost(self.claim.entry),
                () = sleep(self.remaining().saturating_sub(lease * 2 / 3)) => {
                    if let Err(error) = self.renew(lease).await {
                        return error;
                    }
                }
            }
        }
    }

    /// Renews the take until `ending`, which may have a large payload to store, has ended it.
    async fn keeping<T>(&self, lease: Duration, ending: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            ended = ending => ended,
            never = async { self.keep(lease).await; pending().await } => never,
        }
    }
}
