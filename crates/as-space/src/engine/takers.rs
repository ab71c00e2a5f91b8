//! The takers that wait on this peer, and what they have told their dispatcher.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use as_wire::{AgentId, EntryId, PeerId};
use tokio::time::Instant;

use super::deadline;
use super::desk::MAX_WANTS;
use crate::dispatch::{Demand, Returned, Supply, TagTest, Want, Why};
use crate::spaces::Reply;
use crate::taken::Grant;
use crate::template::Pattern;
use crate::{Error, Space};

/// How long a queue with no takers is kept; and one that has declined entries, which it would be offered again.
const LINGER: Duration = Duration::from_secs(10);
const LONG_LINGER: Duration = Duration::from_hours(1);
/// After this long with nothing to say, waiting takers say it again, in case a message was lost.
const REFRESH: Duration = Duration::from_secs(2);

/// One call of `take`.
pub(crate) struct Taker {
    pub(crate) space: Space,
    pub(crate) pattern: Arc<Pattern>,
    pub(crate) lease: Duration,
    pub(crate) deadline: Instant,
    pub(crate) alone: bool,
    pub(crate) reply: Reply<Option<Grant>>,
}

pub(super) struct Takers {
    pub(super) queues: Vec<Queue>,
    /// Whose desk they wait at.
    pub(super) dispatcher: Option<PeerId>,
    last_id: i64,
    serial: i64,
    handled: i64,
    answered: i64,
    asked: i64,
    returned: Vec<Returned>,
    changed: bool,
    refresh: Instant,
}

/// The takers that wait with one pattern.
pub(super) struct Queue {
    pub(super) id: i64,
    pub(super) pattern: Arc<Pattern>,
    alone: bool,
    /// Each with the serial of the first demand that counts it.
    takers: VecDeque<(Box<Taker>, i64)>,
    /// No taker's deadline is before this.
    earliest: Instant,
    /// It has declined an entry, which it is not offered again under this id.
    declined: bool,
    used: Instant,
}

impl Queue {
    pub(super) fn pop(&mut self) -> Option<Box<Taker>> {
        self.used = Instant::now();
        std::iter::from_fn(|| self.takers.pop_front()).map(|(taker, _)| taker).find(|taker| !taker.reply.is_closed())
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.takers.is_empty()
    }

    fn kept_until(&self) -> Instant {
        self.used + if self.declined { LONG_LINGER } else { LINGER }
    }
}

impl Takers {
    /// Numbers wants from `first`, which should be random, so that a grant to an earlier run fits nothing.
    pub(super) fn new(first: u32) -> Self {
        let (queues, dispatcher, serial, handled, answered, asked, returned, changed) = Default::default();
        let (last_id, refresh) = (first.into(), Instant::now());
        Self { queues, dispatcher, last_id, serial, handled, answered, asked, returned, changed, refresh }
    }

    pub(super) fn park(&mut self, taker: Box<Taker>) {
        let same = |queue: &Queue| {
            queue.alone == taker.alone
                && (Arc::ptr_eq(&queue.pattern, &taker.pattern) || queue.pattern == taker.pattern)
        };
        let position = self.queues.iter().position(same).unwrap_or(self.queues.len());
        if position == MAX_WANTS {
            let crowded = format!("a peer can take with {MAX_WANTS} different templates at once in one space");
            _ = taker.reply.send(Err(Error::Invalid(crowded)));
            return;
        }
        if position == self.queues.len() {
            self.last_id += 1;
            let (id, pattern, alone, takers) = (self.last_id, taker.pattern.clone(), taker.alone, VecDeque::new());
            let (earliest, used) = (taker.deadline, Instant::now());
            self.queues.push(Queue { id, pattern, alone, takers, earliest, declined: false, used });
        }
        let queue = &mut self.queues[position];
        queue.earliest = if queue.is_waiting() { queue.earliest.min(taker.deadline) } else { taker.deadline };
        queue.takers.push_back((taker, self.serial + 1));
        self.changed = true;
    }

    /// Moves to another desk. The wants get new numbers, so that no earlier grant is taken up.
    pub(super) fn attach(&mut self, dispatcher: Option<PeerId>) {
        for queue in &mut self.queues {
            self.last_id += 1;
            queue.id = self.last_id;
        }
        self.returned.clear();
        (self.dispatcher, self.handled, self.asked, self.changed) = (dispatcher, 0, 0, !self.queues.is_empty());
    }

    /// Has what was declined offered again, by giving its wants new numbers.
    pub(super) fn reconsider(&mut self) {
        for queue in self.queues.iter_mut().filter(|queue| queue.declined) {
            self.last_id += 1;
            (queue.id, queue.declined, self.changed) = (self.last_id, false, true);
        }
    }

    pub(super) fn handle_supply(&mut self, supply: &Supply) {
        self.handled = supply.serial;
        self.answered = self.answered.max(supply.answers.unwrap_or(0).min(self.serial));
    }

    pub(super) fn give_back(&mut self, want: i64, entry: EntryId, why: Why) {
        let declining = self.queues.iter_mut().filter(|queue| queue.id == want && why == Why::Declined);
        declining.for_each(|queue| queue.declined = true);
        self.returned.push(Returned { want, entry, why });
        self.changed = true;
    }

    /// Answers the takers whose time is up, once their dispatcher has nothing for them or has not said so within
    /// `patience` more.
    pub(super) fn expire(&mut self, patience: Duration) {
        let now = Instant::now();
        let refreshing = self.refresh <= now;
        for queue in self.queues.iter_mut().filter(|it| it.is_waiting() && (it.earliest <= now || refreshing)) {
            for (taker, serial) in std::mem::take(&mut queue.takers) {
                let heard = serial <= self.answered || now - taker.deadline >= patience;
                if taker.reply.is_closed() || taker.deadline <= now && heard {
                    (_, self.changed) = (taker.reply.send(Ok(None)), true);
                } else {
                    self.changed |= taker.deadline <= now && serial > self.asked;
                    queue.takers.push_back((taker, serial));
                }
            }
            let deadlines = queue.takers.iter().map(|(taker, _)| taker.deadline);
            (queue.earliest, queue.used) = (deadlines.min().unwrap_or(now), now);
        }
        let before = self.queues.len();
        self.queues.retain(|queue| queue.is_waiting() || now < queue.kept_until());
        self.changed |= self.queues.len() < before;
    }

    /// Answers with an error the takers for whose agents `refusal` gives one.
    pub(super) fn fail(&mut self, refusal: impl Fn(&AgentId) -> Option<Error>) {
        for queue in &mut self.queues {
            for (taker, serial) in std::mem::take(&mut queue.takers) {
                match refusal(taker.space.agent()) {
                    Some(error) => (_, self.changed) = (taker.reply.send(Err(error)), true),
                    None => queue.takers.push_back((taker, serial)),
                }
            }
        }
    }

    /// What to tell the dispatcher, if anything; and whether that is only because it has been quiet.
    pub(super) fn poll_demand(
        &mut self,
        space: &str,
        shard: &[TagTest],
        lacks: bool,
        sealed: bool,
    ) -> Option<(Demand, bool)> {
        let now = Instant::now();
        let waiting = || self.queues.iter().filter(|queue| queue.is_waiting());
        let quiet = self.refresh <= now && waiting().next().is_some();
        if !std::mem::take(&mut self.changed) && !quiet {
            return None;
        }
        let ask = quiet || waiting().any(|queue| queue.earliest <= now);
        (self.serial, self.refresh) = (self.serial + 1, deadline(REFRESH));
        if ask {
            self.asked = self.serial;
        }
        let want = |queue: &Queue| Want {
            id: queue.id,
            count: queue.takers.len() as i64,
            alone: queue.alone,
            template: queue.pattern.portable(shard, sealed),
        };
        let (wants, returned) = (self.queues.iter().map(want).collect(), std::mem::take(&mut self.returned));
        Some((
            Demand { space: space.into(), serial: self.serial, handled: self.handled, ask, lacks, wants, returned },
            quiet,
        ))
    }

    /// `expired` is when [`expire`](Self::expire) last ran. A taker that was out of time then waits for an answer.
    pub(super) fn next_wake(&self, expired: Instant) -> Option<Instant> {
        let wake = |queue: &Queue| match queue.is_waiting() {
            true if queue.earliest > expired => queue.earliest.min(self.refresh),
            true => self.refresh,
            false => queue.kept_until(),
        };
        self.queues.iter().map(wake).chain(self.changed.then(Instant::now)).min()
    }
}
