//! LEASE_RACE: claim an entry, let rival claims arrive, and see whose stands.
//!
//! Wire 3 waits out a settle window for the rivals. When every member confirms that it has seen the claim, any rival
//! claim has arrived already, and the race is decided in one round trip.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use as_wire::space::Claim;
use as_wire::{EntryId, millis};
use tokio::time::Instant;

use super::deadline;
use super::hosted::Hosted;
use super::matches::Matches;
use super::pulls::Pulls;
use super::rivals::Share;
use crate::outcome::TASK_TAG;
use crate::replica::{Order, Phase};
use crate::spaces::Reply;
use crate::taken::{Grant, MAX_TAKE};
use crate::template::Pattern;
use crate::{Attempt, Error, EventKind, Found, Space, Template};

/// How far past the oldest entries a taker looks for one of its own share.
const LOOKAHEAD: usize = 64;
/// How long an entry of another peer's share is left to that peer.
const COURTESY: Duration = Duration::from_millis(150);
/// How long a queue with no takers keeps what it has found, for the next one.
const LINGER: Duration = Duration::from_secs(10);
/// How many of a task's records a take reads. Each carries the count so far.
const HISTORY: usize = 32;

/// One call of `take`.
pub(crate) struct Taker {
    pub(crate) space: Space,
    pub(crate) pattern: Arc<Pattern>,
    pub(crate) lease: Duration,
    pub(crate) deadline: Instant,
    pub(crate) alone: bool,
    pub(crate) reply: Reply<Option<Grant>>,
}

/// The takers that wait with one pattern.
pub(super) struct Queue {
    pub(super) matches: Matches,
    alone: bool,
    takers: VecDeque<Taker>,
    /// No taker's deadline is before this. With no takers, it is when the queue is dropped.
    earliest: Instant,
    /// When to look again though nothing has changed.
    retry: Option<Instant>,
}

/// A claim that is out.
pub(super) struct Race {
    pub(super) taker: Taker,
    claim: Claim,
    began: Instant,
}

#[derive(Default)]
pub(super) struct Races {
    /// By publication, with the end of their settle window.
    unconfirmed: BTreeMap<u64, (Instant, Vec<Race>)>,
    settling: BTreeMap<(Instant, u64), Vec<Race>>,
}

impl Races {
    pub(super) fn open(&mut self, token: u64, races: Vec<Race>, settle: Duration) {
        if !races.is_empty() {
            self.unconfirmed.insert(token, (deadline(settle), races));
        }
    }

    pub(super) fn handle_seen(&mut self, token: u64, by_all: bool) {
        if let Some((settled, races)) = self.unconfirmed.remove(&token) {
            self.settling.insert((if by_all { Instant::now() } else { settled }, token), races);
        }
    }

    pub(super) fn poll_decided(&mut self) -> Vec<Race> {
        self.settling.extract_if(..=(Instant::now(), u64::MAX), |_, _| true).flat_map(|(_, races)| races).collect()
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.settling.first_key_value().map(|((at, _), _)| *at)
    }
}

impl Queue {
    pub(super) fn next_wake(&self, settling: bool) -> Option<Instant> {
        self.retry.into_iter().chain((!settling).then_some(self.earliest)).min()
    }

    /// Pairs takers with entries: this peer's own share first, then what the others have left too long.
    fn pick(&mut self, share: Share) -> Vec<(Taker, EntryId)> {
        let now = Instant::now();
        let window = self.matches.iter().take(2 * self.takers.len() + LOOKAHEAD);
        let ours = window.clone().filter(|(order, _)| share.has(order.id));
        let theirs = window.filter(|(order, _)| !share.has(order.id));
        // A taker that is out of time cannot afford courtesy.
        let left = theirs.clone().filter(|(_, found)| *found + COURTESY <= now || self.earliest <= now);
        let takers = std::iter::from_fn(|| self.takers.pop_front()).filter(|taker| !taker.reply.is_closed());
        let picked: Vec<_> = ours.chain(left).zip(takers).map(|((order, _), taker)| (taker, order.id)).collect();
        self.retry = theirs.map(|(_, found)| found + COURTESY).filter(|&at| at > now && !self.takers.is_empty()).min();
        picked
    }

    /// Answers the takers whose time is up, and says whether the queue is still wanted.
    fn expire(&mut self) -> bool {
        let now = Instant::now();
        if self.earliest > now || self.retry.is_some_and(|retry| retry <= now) {
            return true;
        }
        let had_takers = !self.takers.is_empty();
        for taker in std::mem::take(&mut self.takers).into_iter().filter(|taker| !taker.reply.is_closed()) {
            if taker.deadline <= now { _ = taker.reply.send(Ok(None)) } else { self.takers.push_back(taker) }
        }
        self.earliest = self.takers.iter().map(|taker| taker.deadline).fold(now + LINGER, Instant::min);
        had_takers
    }
}

impl Hosted {
    pub(super) fn park(&mut self, taker: Taker) {
        let same = |queue: &Queue| queue.alone == taker.alone && queue.matches.pattern == taker.pattern;
        let position = self.queues.iter().position(same).unwrap_or_else(|| {
            let matches = Matches::new(taker.pattern.clone(), self.group.local().clone(), Order::FIRST);
            self.queues.push(Queue {
                matches,
                alone: taker.alone,
                takers: VecDeque::new(),
                earliest: deadline(LINGER),
                retry: None,
            });
            self.queues.len() - 1
        });
        let queue = &mut self.queues[position];
        queue.earliest = queue.earliest.min(taker.deadline);
        queue.takers.push_back(taker);
    }

    pub(super) async fn serve_takers(&mut self, pulls: &Pulls, settle: Duration) -> Result<(), Error> {
        for position in 0..self.queues.len() {
            let queue = &mut self.queues[position];
            if queue.takers.is_empty() {
                queue.retry = None;
                continue;
            }
            let held = !queue.alone && pulls.may_be_stale(self.contested);
            queue.matches.start_after(if held { self.inherited } else { Order::FIRST });
            queue.matches.fill(&mut self.replica, 2 * queue.takers.len() + LOOKAHEAD)?;
            let picked = queue.pick(self.rivals.share(queue.matches.pattern.schema.as_deref()));
            if queue.matches.wants_scan(picked.len() + 2 * queue.takers.len() + LOOKAHEAD) && !queue.takers.is_empty() {
                queue.retry = Some(Instant::now());
            }
            if queue.takers.is_empty() {
                queue.earliest = deadline(LINGER);
            }
            let oldest = held.then(|| self.replica.candidates(&queue.matches.pattern, Order::FIRST, 1));
            if oldest.is_some_and(|it| it.first().is_some_and(|&it| it <= self.inherited)) && !pulls.is_settling() {
                self.group.local().notice(format!(
                    "holding back older tasks in space {:?}: no member is in reach to say whether they are done; \
                     work alone (--alone) to run them anyway",
                    self.name
                ));
            }
            self.claim(picked, if pulls.has_plain_partner() { settle.saturating_mul(2) } else { Duration::ZERO })
                .await?;
        }
        if !pulls.is_settling() {
            self.queues.retain_mut(Queue::expire);
        }
        Ok(())
    }

    /// Hands the entry to its taker if its claim stands, and otherwise puts the taker back in line.
    pub(super) fn decide(&mut self, Race { mut taker, claim, began }: Race) -> Result<(), Error> {
        let (row, phase) = (self.replica.row(claim.entry)?, self.replica.phase(claim.entry));
        if claim.expires <= self.group.local().wall() {
            // A lease shorter than the race would never win, and each lapse would cost the task an attempt.
            taker.lease = (2 * taker.lease.max(began.elapsed())).min(MAX_TAKE);
        }
        let stands = row.claim().is_some_and(|stored| stored.is_same_take(&claim));
        match phase {
            Phase::Available if stands => self.race(taker, claim)?,
            Phase::Claimed if stands => {
                self.announce(EventKind::Taken, &row);
                let history = if claim.epoch > 1 { self.history(claim.entry)? } else { Vec::new() };
                _ = taker.reply.send(Ok(Some(Grant::new(taker.space, row, claim, history))));
            }
            _ => self.park(taker),
        }
        Ok(())
    }

    /// Claims each entry for its taker's lease, or for `shortest` if that is longer.
    async fn claim(&mut self, picked: Vec<(Taker, EntryId)>, shortest: Duration) -> Result<(), Error> {
        let stamps = self.group.local().stamps(picked.len()).await?;
        for ((taker, entry), stamp) in picked.into_iter().zip(stamps) {
            let (space, holder) = (self.replica.id().clone(), taker.space.agent().clone());
            let claim = Claim {
                entry,
                space,
                epoch: self.replica.row(entry)?.epoch() + 1,
                stamp,
                holder,
                bid: 0.0,
                expires: 0,
            };
            self.race(Taker { lease: taker.lease.max(shortest).min(MAX_TAKE), ..taker }, claim)?;
        }
        // The next queue must not pick what this one has claimed.
        self.spread_changes();
        Ok(())
    }

    fn race(&mut self, taker: Taker, claim: Claim) -> Result<(), Error> {
        let claim = Claim { expires: self.group.local().wall() + millis(taker.lease), ..claim };
        let parcel = self.transact(vec![taker.space.signer.claim(claim.clone())])?;
        parcel.races.push(Race { taker, claim, began: Instant::now() });
        Ok(())
    }

    /// A task's latest records, oldest first.
    fn history(&mut self, task: EntryId) -> Result<Vec<Attempt>, Error> {
        let template = Template::<Attempt>::new().tag(TASK_TAG, &task.to_string());
        let (all, mut history) = (self.replica.candidates(&template.pattern, Order::FIRST, usize::MAX), Vec::new());
        for order in &all[all.len().saturating_sub(HISTORY)..] {
            let row = self.replica.row(order.id)?;
            if row.record().is_some_and(|record| template.pattern.matches(record) == Ok(true)) {
                history.push(Found::of(&row, template.decode)?.entry);
            }
        }
        Ok(history)
    }
}
