//! Seeing one task through.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Failure, Job, WorkOptions};
use crate::engine::Command;
use crate::results::Results;
use crate::taken::Copies;
use crate::{AttemptEnd, Draft, Error, Hold, Taken};

const MAX_BACKOFF: Duration = Duration::from_hours(1);
/// Each deferral leaves a record on every replica, so a long wait must not make one every few seconds.
const MAX_DEFERRAL: Duration = Duration::from_mins(5);
/// Time for the tasks that made way for a solo run to be back with the other members.
const CLEARING: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);

/// How a take ended, or what is left for the worker to decide.
pub(super) enum Ending {
    /// The engine has its results, and will send them ahead of any later claim. So its job is free for the next task.
    Completing(Box<Hold>, Copies),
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

/// The handler has a task of its own, so that neither a panic nor a stall keeps its take from ending.
pub(super) async fn attend<T, F>(
    taken: Taken<T>,
    start: impl FnOnce(Job<T>) -> F,
    orders: Orders,
) -> Result<Ending, Error>
where
    F: Future<Output = Result<Vec<Draft>, Failure>> + Send + 'static,
{
    let ((task, hold), Orders { options, recall, solo, spare }) = (taken.into_boxed_parts(), orders);
    if hold.bury_if_spent(&options).await? {
        return Ok(Ending::Charged);
    }
    let count = |reply| Command::CountWorkers(hold.space.name().into(), task.id, reply);
    if spare && hold.space.spaces.ask(count).await? > 1 {
        return Ok(Ending::Spared(hold));
    }
    let job = Job::new(task, &hold);
    let run = async {
        if let Some(solo) = solo {
            solo.await.ok()?;
            Box::pin(sleep(CLEARING)).await;
        }
        let handler = AbortOnDropHandle::new(tokio::spawn(start(job)));
        let ended = match options.timeout {
            Some(limit) => Box::pin(timeout(limit, handler))
                .await
                .map_err(|_| Failure::Retry(format!("timed out after {limit:?}"))),
            None => Ok(handler.await),
        };
        Some(ended.and_then(|ended| ended?))
    };
    let verdict = tokio::select! {
        biased;
        verdict = run => verdict,
        () = recall.cancelled() => None,
        () = hold.over() => return Err(Error::TakeLost(hold.claim.entry)),
    };
    let failure = match verdict {
        None => return hold.release(AttemptEnd::Returned, None, Duration::ZERO).await.map(|()| Ending::Returned),
        Some(Ok(results)) => match complete(&hold, kept(results, &options), &recall).await {
            Ok(Some(copies)) => return Ok(Ending::Completing(hold, copies)),
            ended => return conclude(hold, ended.err()),
        },
        Some(Err(failure)) => failure,
    };
    match failure {
        Failure::Retry(error) => Ok(Ending::Failed(hold, error)),
        Failure::Defer => Box::pin(hold.settle(Err(failure), &options)).await.map(|()| Ending::Returned),
        _ => Box::pin(hold.settle(Err(failure), &options)).await.map(|()| Ending::Charged),
    }
}

/// How a take has ended whose completion met this error, or none.
pub(super) fn conclude(hold: Box<Hold>, error: Option<Error>) -> Result<Ending, Error> {
    match error {
        Some(error) if is_results_fault(&error, &hold) => Ok(Ending::Failed(hold, error.to_string())),
        Some(error) if !error.is_unwritable() => Err(error),
        _ => Ok(Ending::Completed),
    }
}

/// For takes that are made outside a worker loop, and are to follow its rules.
impl Hold {
    /// Makes the task a dead letter if it had no attempt left for this take, and says whether it did.
    pub async fn bury_if_spent(&self, options: &WorkOptions) -> Result<bool, Error> {
        Ok(self.attempt() > options.attempts && self.bury_spent().await.map(|_| true)?)
    }

    /// Ends the take as a handler's verdict says: with its results, a retry after the backoff, or a dead letter.
    pub async fn settle(self, verdict: Result<Vec<Draft>, Failure>, options: &WorkOptions) -> Result<(), Error> {
        match verdict {
            Ok(results) => self.complete(kept(results, options)).await.map(drop),
            Err(Failure::Retry(error)) => charge(self, AttemptEnd::Failed, &error, Duration::ZERO, options).await,
            Err(Failure::Crashed(error)) => charge(self, AttemptEnd::Crashed, &error, Duration::ZERO, options).await,
            Err(Failure::Fatal(error)) => self.bury(&error).await.map(drop),
            Err(Failure::Defer) => {
                let delay = backoff(options.backoff, self.deferrals(), MAX_DEFERRAL);
                self.hand_back(delay).await
            }
        }
    }
}

/// Spends an attempt that ended `since` ago.
pub(super) async fn charge(
    hold: Hold,
    end: AttemptEnd,
    error: &str,
    since: Duration,
    options: &WorkOptions,
) -> Result<(), Error> {
    if hold.attempt() < options.attempts {
        let delay = backoff(options.backoff, hold.attempt() - 1, MAX_BACKOFF).saturating_sub(since);
        hold.release(end, Some(error), delay).await
    } else {
        hold.bury_as(end, error).await.map(drop)
    }
}

fn kept(mut results: Vec<Draft>, options: &WorkOptions) -> Vec<Draft> {
    results.iter_mut().for_each(|result| result.lease = options.keep.unwrap_or(result.lease));
    results
}

pub(super) fn backoff(first: Duration, doublings: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(doublings)).min(longest.max(first))
}

/// Whether a completion failed for what the handler returned, so that the worker can go on with other tasks.
fn is_results_fault(error: &Error, hold: &Hold) -> bool {
    match error {
        Error::NotPermitted { space, .. } | Error::ReadOnly(space) => space != hold.space.name(),
        other => matches!(other, Error::Invalid(_)),
    }
}

/// A full disk must not cost a result. A small one is passed on all the same, and a large one waits for room. So does one
/// with a key wait for the log.
async fn complete(hold: &Hold, results: Vec<Draft>, recall: &CancellationToken) -> Result<Option<Copies>, Error> {
    let mut results = Results::sort(hold, results)?;
    while let Err(error) = results.prepare(hold).await {
        match error {
            Error::Undecided(_) if !recall.is_cancelled() => {}
            error if !error.is_unwritable() => return Err(error),
            _ if hold.is_over() => return Ok(None),
            _ => {}
        }
        Box::pin(sleep(RETRY)).await;
    }
    hold.complete_prepared(results).await.map(Some)
}
