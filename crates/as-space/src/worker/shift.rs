//! A worker's running tasks, and what it makes of their endings.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use as_wire::EntryId;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::attend::{Ending, Orders, attend, backoff, charge, conclude};
use super::health::{Blame, Health};
use super::{Failure, Job, WorkOptions, Worked};
use crate::directive::DIRECTED;
use crate::engine::{Command, deadline};
use crate::template::Pattern;
use crate::{AttemptEnd, Direction, Draft, Error, Hold, Space, Taken};

/// How long a failure waits for the next tasks to show whose fault it was; and how long, if none has come.
const DOUBT: Duration = Duration::from_secs(2);
const QUIET: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long a task is left to other workers before this one looks whether there still are any.
const SPARING: Duration = Duration::from_mins(1);

pub(super) struct Shift {
    pub(super) worked: Worked,
    space: Space,
    pattern: Arc<Pattern>,
    id: u64,
    options: Arc<WorkOptions>,
    /// How many more tasks it may start.
    left: u64,
    running: JoinSet<Result<Ending, Error>>,
    /// Takes that are being ended, which hold no job.
    closing: FuturesUnordered<BoxFuture<'static, Result<Ending, Error>>>,
    doubts: Vec<Doubt>,
    health: Health,
    pause: Option<Pause>,
    /// What the operators have last told it.
    pub(super) told: Direction,
    /// Tasks that it does not take for now, and until when if it is not paused.
    shunned: (BTreeSet<EntryId>, Option<Instant>),
    /// Its waiting takes are to be dropped.
    recalling: bool,
    /// While a task runs by itself or waits to: its gate, until that is opened.
    solo: Option<Option<oneshot::Sender<()>>>,
    last_ending: Instant,
    ticked: Instant,
    grace: Option<Instant>,
    recall: CancellationToken,
}

struct Doubt {
    hold: Hold,
    error: String,
    since: Instant,
    until: Instant,
}

struct Pause {
    probes: u32,
    next_probe: Instant,
}

impl Shift {
    pub(super) fn begin(space: &Space, pattern: &Arc<Pattern>, options: Arc<WorkOptions>) -> Self {
        let shift = Self {
            worked: Worked::default(),
            space: space.clone(),
            pattern: pattern.clone(),
            id: space.signer.local.random(rand::Rng::next_u64),
            left: options.max_tasks.unwrap_or(u64::MAX),
            options,
            running: JoinSet::new(),
            closing: FuturesUnordered::new(),
            doubts: Vec::new(),
            health: Health::default(),
            pause: None,
            told: Direction::Resume,
            shunned: Default::default(),
            recalling: false,
            solo: None,
            last_ending: Instant::now(),
            ticked: Instant::now(),
            grace: None,
            recall: CancellationToken::new(),
        };
        shift.announce(None);
        shift
    }

    /// How many takes it should have waiting.
    pub(super) fn room(&self) -> usize {
        let most = match &self.pause {
            _ if self.solo.is_some() || self.told != Direction::Resume => 0,
            Some(pause) => usize::from(pause.next_probe <= Instant::now()),
            None => self.left.try_into().unwrap_or(usize::MAX),
        };
        // As many again may be waiting to be stored.
        let free = (self.options.jobs - self.running.len())
            .min((2 * self.options.jobs).saturating_sub(self.running.len() + self.closing.len()));
        if self.is_over() { 0 } else { most.min(free) }
    }

    /// How long its takes should wait, where that is not up to the options. A probe first tries for a new task.
    pub(super) fn patience(&self) -> Option<Duration> {
        (self.pause.is_some() && !self.shunned.0.is_empty()).then_some(Duration::ZERO)
    }

    /// Lets a probe that found no new task take one that has failed. Says whether it did.
    pub(super) fn widen(&mut self) -> bool {
        self.patience().inspect(|_| self.shun(BTreeSet::new(), None)).is_some()
    }

    /// If the waiting takes are to be dropped, the tasks that later ones must pass over.
    pub(super) fn poll_recall(&mut self) -> Option<impl Iterator<Item = EntryId>> {
        std::mem::take(&mut self.recalling).then(|| self.shunned.0.iter().copied())
    }

    pub(super) fn is_busy(&self) -> bool {
        self.running.len() + self.closing.len() + self.doubts.len() > 0
    }

    pub(super) fn is_over(&self) -> bool {
        self.left == 0 || self.grace.is_some() || self.is_drained()
    }

    pub(super) fn stop(&mut self) {
        (self.grace, self.solo, self.recalling) = (Some(deadline(self.options.grace)), None, true);
        self.space.spaces.tell(Command::Worker(self.id, None));
    }

    pub(super) fn is_drained(&self) -> bool {
        self.told == Direction::Drain && !self.options.permanent
    }

    pub(super) fn obey(&mut self, told: Direction) {
        (self.told, self.recalling) = (told, true);
        let what = match told {
            Direction::Resume => "resumes",
            _ if self.is_drained() => "ends once its tasks have; `aspace resume` lets it start again",
            _ => "takes nothing new until `aspace resume`",
        };
        let (agent, space) = (self.space.agent().name(), self.space.name());
        let notice = format!("on an operator's directive, the worker {agent:?} in space {space:?} {what}");
        self.space.signer.local.notice(notice);
        self.announce(None);
    }

    pub(super) fn start<T, F>(&mut self, taken: Taken<T>, start: impl FnOnce(Job<T>) -> F + Send + 'static)
    where
        T: Send + 'static,
        F: Future<Output = Result<Vec<Draft>, Failure>> + Send + 'static,
    {
        let (attempt, attempts, jobs) = (taken.hold().attempt(), self.options.attempts, self.options.jobs);
        // Tasks that die together are retried together, so the last attempts after a crash are made one at a time.
        let endangered = taken.hold().follows_crash() && (attempts - 1..=attempts).contains(&attempt) && jobs > 1;
        let (gate, solo) = endangered.then(oneshot::channel).unzip();
        (self.recalling, self.solo) = (self.recalling || endangered, gate.map(Some));
        let only_mine = attempt == attempts && attempt > 1 && self.health.failures(taken.id) >= attempt - 1;
        let spare = only_mine && self.pause.is_none() && self.options.pause_after > 0;
        if let Some(pause) = &mut self.pause {
            pause.probes += 1;
            pause.next_probe = deadline(backoff(self.options.backoff.max(SHORTEST_PAUSE), pause.probes, LONGEST_PAUSE));
        }
        self.left -= 1;
        let orders = Orders { options: self.options.clone(), recall: self.recall.clone(), solo, spare };
        self.running.spawn(attend(taken, start, orders));
    }

    /// Waits for a take to end, and deals with that. `None` if there is none. Cancel safe.
    pub(super) async fn next_ending(&mut self) -> Option<Result<(), Error>> {
        let ending = tokio::select! {
            biased;
            Some(ending) = self.running.join_next() => ending.unwrap_or(Err(as_node::Error::Stopped.into())),
            Some(ending) = self.closing.next() => ending,
            else => return None,
        };
        self.last_ending = Instant::now();
        match ending {
            Ok(Ending::Completing(hold, copies)) => self.close(async { conclude(hold, copies.await.err()) }),
            Ok(Ending::Completed) => self.succeed(),
            Ok(Ending::Failed(hold, error)) => self.fail(*hold, error),
            Ok(Ending::Spared(hold)) => {
                let shunned = self.shunned.0.iter().copied().chain([hold.claim.entry]).collect();
                self.shun(shunned, Some(deadline(SPARING)));
                self.left += 1;
                self.close(async { hold.hand_back(Duration::ZERO).await.map(|()| Ending::Returned) });
            }
            Ok(Ending::Charged) => self.worked.failed += 1,
            Ok(Ending::Returned) | Err(Error::TakeLost(_) | Error::Undecided(_)) => self.worked.returned += 1,
            Err(error) if error.is_unwritable() => self.worked.returned += 1,
            Err(error) => return Some(Err(error)),
        }
        Some(Ok(()))
    }

    pub(super) fn tick(&mut self) {
        let now = Instant::now();
        self.ticked = now;
        if self.doubts_end().is_some_and(|end| end <= now) {
            self.charge_doubts();
        }
        if self.shunned.1.is_some_and(|until| until <= now) {
            self.shun(BTreeSet::new(), None);
        }
        if self.grace.is_some_and(|end| end <= now) {
            self.recall.cancel();
        }
        match self.running.len() {
            0 => self.solo = None,
            1 if self.closing.is_empty() => _ = self.solo.as_mut().and_then(Option::take).map(|gate| gate.send(())),
            _ => {}
        }
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        let probe = self.pause.as_ref().map(|pause| pause.next_probe).filter(|&at| at > self.ticked);
        let grace = self.grace.filter(|_| !self.recall.is_cancelled());
        [self.doubts_end(), self.shunned.1, probe, grace].into_iter().flatten().min()
    }

    fn succeed(&mut self) {
        self.worked.completed += 1;
        self.health.note_success();
        self.charge_doubts();
        if self.pause.take().is_some() {
            self.space
                .signer
                .local
                .notice(format!("a worker in space {:?} has succeeded, and resumes", self.space.name()));
            self.announce(None);
        }
        if !self.shunned.0.is_empty() {
            self.shun(BTreeSet::new(), None);
        }
    }

    fn fail(&mut self, hold: Hold, error: String) {
        let blame = self.health.note_failure(hold.claim.entry, hold.attempt(), self.options.pause_after);
        let until = deadline(DOUBT.max(self.options.backoff).min(self.options.lease / 2));
        let doubt = Doubt { hold, error, since: Instant::now(), until };
        match blame {
            Blame::Task => self.charge(doubt),
            Blame::Unclear => self.doubts.push(doubt),
            Blame::Worker => {
                self.space.signer.local.notice(format!(
                    "a worker in space {:?} has paused, since {} different tasks failed in a row; it tries one now \
                     and then, and no attempts are spent until one succeeds. The last error: {}",
                    self.space.name(),
                    self.options.pause_after,
                    doubt.error
                ));
                self.announce(Some(doubt.error.chars().take(200).collect()));
                let first = backoff(self.options.backoff.max(SHORTEST_PAUSE), 0, LONGEST_PAUSE);
                self.pause.get_or_insert(Pause { probes: 0, next_probe: deadline(first) });
                self.shun(self.health.failed().collect(), None);
                for Doubt { hold, error, .. } in std::mem::take(&mut self.doubts).into_iter().chain([doubt]) {
                    let excused = hold.release(AttemptEnd::Excused, Some(&error), Duration::ZERO);
                    self.close(async { excused.await.map(|()| Ending::Returned) });
                }
            }
        }
    }

    fn doubts_end(&self) -> Option<Instant> {
        let quiet =
            self.running.is_empty().then_some(self.last_ending + if self.is_over() { Duration::ZERO } else { QUIET });
        let first = self.doubts.iter().map(|doubt| doubt.until).min()?;
        Some(quiet.map_or(first, |quiet| quiet.min(first)))
    }

    fn charge_doubts(&mut self) {
        std::mem::take(&mut self.doubts).into_iter().for_each(|doubt| self.charge(doubt));
    }

    fn charge(&mut self, Doubt { hold, error, since, .. }: Doubt) {
        let (since, options) = (since.elapsed(), self.options.clone());
        self.close(
            async move { charge(hold, AttemptEnd::Failed, &error, since, &options).await.map(|()| Ending::Charged) },
        );
    }

    fn close(&mut self, ending: impl Future<Output = Result<Ending, Error>> + Send + 'static) {
        self.closing.push(Box::pin(ending));
    }

    fn shun(&mut self, tasks: BTreeSet<EntryId>, until: Option<Instant>) {
        (self.shunned, self.recalling) = ((tasks, until), true);
    }

    fn announce(&self, paused: Option<String>) {
        let paused = (self.told != Direction::Resume).then(|| DIRECTED.into()).or(paused);
        let worker = (self.space.name().into(), self.pattern.clone(), paused);
        self.space.spaces.tell(Command::Worker(self.id, self.grace.is_none().then_some(worker)));
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        self.space.spaces.tell(Command::Worker(self.id, None));
    }
}
