//! The gateway's own work. Each piece is a task in the workspace's space, so any replica takes over from one that dies.

use std::sync::Arc;
use std::time::Duration;

use as_govern::{Actor, Kind};
use as_space::{Draft, EntryId, Failure, Job, Outcome, Space, Template, WorkOptions, entry};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{RETRY, Replica};
use crate::outbound::{Order, Remote};
use crate::turn::RELAY_TAG;
use crate::{Error, Turn, to_json};

/// With the usual backoff, the last comes about five hours after the first.
const ATTEMPTS: u32 = 16;
/// How many errands one worker runs. Another is started whenever all are busy.
const JOBS: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Errand {
    /// Hands a message to a remote agent, and waits for its answer.
    Delegate(Box<Order>),
    /// A sealed [`Chore`]. It is done with the cell's own rights, so only a replica must be able to ask for one.
    Chore(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Chore {
    /// Sends a task's notifications.
    Push { hook: EntryId, task: EntryId, caller: String },
    /// Cancels a remote task once nobody is left to want it.
    Recall(Remote),
    /// Cancels an entry that was written for a turn, unless the turn ends with an answer.
    Withdraw { turn: EntryId, space: String, entry: EntryId },
}
entry!(Errand = "agentspaces.a2a.Errand#v1");

/// Counts one running errand until it is dropped.
struct Busy(watch::Sender<usize>);

impl Replica {
    pub(super) fn start_workers(self: &Arc<Self>, workspace: &str) -> Result<(), Error> {
        let (space, workspace) = (self.cell.space(workspace)?, Arc::<str>::from(workspace));
        let (replica, name) = (self.clone(), workspace.clone());
        let errands = move |job| replica.clone().run(name.clone(), job);
        self.workers.spawn(self.clone().pool(space.clone(), Template::new(), errands));
        let replica = self.clone();
        let relays = move |job| replica.clone().relay(workspace.clone(), job);
        self.workers.spawn(self.clone().pool(space, Template::<Turn>::new().has_tag(RELAY_TAG), relays));
        Ok(())
    }

    pub(crate) fn chore(&self, space: &Space, chore: &Chore) -> Result<Draft, Error> {
        let id = space.new_id();
        let sealed = self.vault.seal(&label(space, id), to_json(chore).to_string().as_bytes())?;
        Ok(Draft::new(&Errand::Chore(sealed))?.with_id(id).lease(self.cell.lease))
    }

    pub(crate) fn open_chore(&self, space: &Space, id: EntryId, sealed: &str) -> Result<Chore, Failure> {
        Ok(serde_json::from_slice(&self.vault.open(&label(space, id), sealed)?)?)
    }

    async fn run(self: Arc<Self>, workspace: Arc<str>, job: Job<Errand>) -> Result<Option<Draft>, Failure> {
        let space = self.cell.space(&workspace)?;
        let chore = match &job.entry {
            Errand::Delegate(order) => return self.delegate(&workspace, &job, order).await.map(Some),
            Errand::Chore(sealed) => self.open_chore(&space, job.id, sealed)?,
        };
        match chore {
            Chore::Push { hook, task, caller } => {
                let caller = Actor { name: caller, kind: Kind::Agent, workspace: workspace.to_string() };
                tokio::select! {
                    biased;
                    deleted = space.outcome(hook, Duration::MAX) => drop(deleted?),
                    delivered = self.deliver(hook, task, &caller) => delivered?,
                }
            }
            Chore::Recall(remote) => self.recall(&workspace, &remote, job.trace()).await?,
            Chore::Withdraw { turn, space: other, entry } => {
                if !matches!(space.outcome(turn, Duration::MAX).await?, Some(Outcome::Done(_))) {
                    cancel_if_live(&self.cell.ops.space(&other)?, entry).await?;
                }
            }
        }
        Ok(None)
    }

    /// Runs as many at once as there are, since most of them only wait.
    async fn pool<T: Send + Sync + 'static, F>(
        self: Arc<Self>,
        space: Space,
        template: Template<T>,
        handler: impl Fn(Job<T>) -> F + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<Option<Draft>, Failure>> + Send + 'static,
    {
        let (count, mut busy) = watch::channel(0);
        let counted = move |job: Job<T>| {
            let (busy, attempt, errand) = (Busy::new(count.clone()), job.attempt, handler(job));
            async move {
                match (errand.await, busy).0 {
                    Err(Failure::Retry(error)) if attempt >= ATTEMPTS => Err(Failure::Fatal(error)),
                    ended => ended,
                }
            }
        };
        // The loop's own count of attempts would run the last ones alone, and hold up every other errand.
        let usual = WorkOptions {
            jobs: JOBS,
            lease: Duration::from_secs(10),
            attempts: u32::MAX,
            pause_after: 0,
            grace: Duration::ZERO,
            permanent: true,
            ..WorkOptions::default()
        };
        let work = |exit_when_idle| {
            space.work_until(
                self.closing.cancelled(),
                &template,
                WorkOptions { exit_when_idle, ..usual.clone() },
                counted.clone(),
            )
        };
        let mut workers = FuturesUnordered::from_iter([work(None)]);
        while !workers.is_empty() {
            let places = JOBS * workers.len();
            let ended = tokio::select! {
                ended = workers.next() => ended,
                true = async { busy.wait_for(|&busy| busy >= places).await.is_ok() } => None,
            };
            match ended {
                _ if self.closing.is_cancelled() => return workers.for_each(|_| async {}).await,
                None => workers.push(work(Some(Duration::from_secs(60)))),
                Some(Ok(_)) => {}
                Some(Err(error)) => {
                    self.notice(format!("cannot take errands in {}: {error}", space.name()));
                    self.closing.run_until_cancelled(tokio::time::sleep(RETRY)).await;
                    workers.push(work(None));
                }
            }
        }
    }
}

pub(crate) async fn cancel_if_live(space: &Space, entry: EntryId) -> Result<(), Error> {
    match space.cancel(entry).await {
        Ok(_) | Err(as_space::Error::NotLive(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn label(space: &Space, errand: EntryId) -> String {
    format!("chore/{}/{errand}", space.name())
}

impl Busy {
    fn new(count: watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
