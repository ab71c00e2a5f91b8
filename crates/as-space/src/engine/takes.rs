//! From a grant to a running take: claim the entry, wait for rivals if there can be any, and hand it over.

use std::time::Duration;

use as_node::Departure;
use as_wire::message::Message;
use as_wire::space::{Claim, Scope};
use as_wire::{EntryId, PeerId, millis, payload};
use tokio::time::Instant;

use super::desk::Terms;
use super::hosted::{Hosted, Turn};
use super::matches::Verdict;
use super::motions::Mover;
use super::takers::Taker;
use crate::dispatch::{DEMAND_PIPE, Demand, SUPPLY_PIPE, Supply, Why};
use crate::item::{RELEASE_BID, Row};
use crate::replica::{Order, Phase};
use crate::sign::Own;
use crate::sync::{Answer, Answering};
use crate::tags::TASK_TAG;
use crate::taken::{Grant, MAX_TAKE};
use crate::template::Pattern;
use crate::worker::PROGRESS;
use crate::{Attempt, Entry, Error, EventKind, Template, Value};

/// The latest record says how many attempts are spent; the others only go into a dead letter.
const SHARED_ATTEMPTS: usize = 200;
/// How long past its timeout a take waits for a dispatcher that answers probes and nothing else.
const DISPATCHER_PATIENCE: Duration = Duration::from_secs(30);

/// A claim that is out.
pub(super) struct Race {
    pub(super) taker: Box<Taker>,
    pub(super) claim: Claim,
    /// It must wait for rivals.
    pub(super) contended: bool,
    began: Instant,
}

impl Hosted {
    pub(super) fn handle_demand(&mut self, from: &PeerId, demand: &Demand) -> Result<(), Error> {
        // A grant that has been claimed is no longer the dispatcher's to offer.
        self.spread_changes()?;
        self.door.load(&mut self.replica)?;
        if !self.door.is_open() && !self.door.admits(from, None, Scope::Take) {
            self.desk.dismiss(from, Duration::ZERO);
            self.judge
                .local
                .notice(format!("granting nothing to {from}, which may not take from space {:?}", self.name));
            // Its takers end at their timeouts only once they are told that there is nothing.
            let nothing =
                Supply { space: self.name.to_string(), serial: 0, answers: Some(demand.serial), grants: Vec::new() };
            self.outbox.extend(demand.ask.then(|| (from.clone(), Message::pipe(SUPPLY_PIPE, &nothing))));
            return Ok(());
        }
        let missed = demand.returned.iter().filter(|returned| returned.why == Why::Missed);
        self.share(from, missed.map(|returned| returned.entry))?;
        let pattern = |position: usize| Pattern::from(demand.wants[position].template.clone()).into();
        self.desk.handle_demand(from, demand, pattern, &mut self.replica)
    }

    pub(super) async fn serve_takers(&mut self, turn: &Turn<'_>) -> Result<(), Error> {
        let me = self.judge.local.id().clone();
        // Only its own code can price an entry, so a bidder is its own dispatcher.
        let dispatcher = turn.election.dispatcher().map(|it| if self.settings.auction { &me } else { it });
        if dispatcher != self.takers.dispatcher.as_ref() || turn.woken {
            self.desk.dismiss(&me, Duration::ZERO);
            self.takers.attach(dispatcher.cloned());
        }
        self.is_writable().unwrap_or_else(|error| self.takers.fail(|_| Some(error.clone())));
        for (_, supply) in std::mem::take(&mut self.supplies).into_iter().filter(|it| Some(&it.0) == dispatcher) {
            self.accept(supply, turn).await?;
        }
        self.outbid(turn.settle)?;
        self.desk.tick(&mut self.replica)?.into_iter().for_each(|slow| self.group.probe(slow));
        self.limits.tick();
        self.takers.expire(match dispatcher {
            None if turn.faulted || !turn.election.is_settling() => Duration::ZERO,
            Some(other) if *other != me => DISPATCHER_PATIENCE,
            _ => Duration::MAX,
        });

        let lacks = self.passing.is_some() || turn.pulls.is_catching_up();
        match (
            dispatcher,
            self.takers.poll_demand(&self.name, &self.shard, lacks, self.judge.cipher.keys().is_sealed()),
        ) {
            (Some(own), Some((demand, _))) if *own == me => {
                let pattern = |position: usize| self.takers.queues[position].pattern.clone();
                self.desk.handle_demand(&me, &demand, pattern, &mut self.replica)?;
            }
            (Some(dispatcher), Some((demand, quiet))) => {
                self.outbox.push((dispatcher.clone(), Message::pipe(DEMAND_PIPE, &demand)));
                if quiet {
                    self.group.probe(dispatcher.clone());
                }
            }
            _ => {}
        }
        self.granting = turn.election.is_granting() || self.settings.auction && dispatcher.is_some();
        if self.granting { self.dispatch(turn).await } else { Ok(()) }
    }

    /// Hands the entry to its taker if its claim stands, and otherwise puts the taker back in line.
    pub(super) fn decide(&mut self, mut race: Race) -> Result<(), Error> {
        let Race { taker, claim, began, .. } = &mut race;
        let (row, phase) = (self.replica.row(claim.entry)?, self.replica.phase(claim.entry));
        if claim.expires <= self.judge.local.wall() {
            // A lease shorter than the wait would never win, and each lapse would cost the task an attempt.
            taker.lease = (2 * taker.lease.max(began.elapsed())).min(MAX_TAKE);
        }
        let stands = row.claim().is_some_and(|stored| stored.is_same_take(claim));
        match phase {
            Phase::Available if stands => self.race(race.taker, race.claim, None, true),
            Phase::Claimed if stands => self.start(race, None),
            _ => {
                self.takers.park(race.taker);
                Ok(())
            }
        }
    }

    /// Hands an entry to its taker, which is to wait for `departure` before it begins.
    pub(super) fn start(&mut self, Race { taker, claim, .. }: Race, departure: Option<Departure>) -> Result<(), Error> {
        let row = self.replica.row(claim.entry)?;
        self.announce(EventKind::Taken, &row);
        let (history, progress) = if claim.epoch > 1 {
            (self.attempts(claim.entry)?.into_iter().map(|(attempt, _)| attempt).collect(), self.progress(claim.entry)?)
        } else {
            Default::default()
        };
        let tether = self.holds.add(claim.clone(), millis(taker.lease.min(MAX_TAKE)), taker.space.signer.clone());
        _ = taker.reply.send(Ok(Some(Grant::new(taker.space, row, claim, history, progress, tether, departure))));
        Ok(())
    }

    /// A task's records, oldest first.
    pub(super) fn attempts(&mut self, task: EntryId) -> Result<Vec<(Attempt, Row)>, Error> {
        let mut attempts = Vec::new();
        for id in self.records(Attempt::SCHEMA, task)? {
            let row = self.replica.row(id)?;
            attempts.extend(self.inline::<Attempt>(&row).map(|attempt| (attempt, row)));
        }
        attempts.sort_by_key(|(attempt, _)| attempt.epoch);
        attempts.dedup_by_key(|(attempt, _)| attempt.epoch);
        Ok(attempts)
    }

    pub(super) fn progress(&mut self, task: EntryId) -> Result<Option<Value>, Error> {
        let latest = self.records(PROGRESS, task)?.pop().map(|id| self.replica.row(id)).transpose()?;
        Ok(latest.as_ref().and_then(|row| self.inline(row)))
    }

    async fn dispatch(&mut self, turn: &Turn<'_>) -> Result<(), Error> {
        let contested = !self.rivals.is_empty();
        let terms = Terms {
            stale: turn.pulls.stale_until(contested),
            spread: contested && turn.election.is_contended(),
            conclusive: !turn.pulls.is_settling(),
        };
        for (peer, supply) in self.desk.grant(&self.name, &mut self.replica, &mut self.limits, &terms)? {
            if peer == *self.judge.local.id() {
                self.accept(supply, turn).await?;
                self.takers.expire(Duration::MAX);
            } else {
                let lacked = self.desk.lacks(&peer);
                self.share(&peer, supply.grants.iter().map(|grant| grant.entry).filter(|_| lacked))?;
                self.outbox.push((peer, Message::pipe(SUPPLY_PIPE, &supply)));
            }
        }
        if self.desk.holding && terms.conclusive {
            self.judge.local.notice(format!(
                "holding back older tasks in space {:?}: no member is in reach to say whether they are done; \
                 work alone (--alone) to run them anyway",
                self.name
            ));
        }
        Ok(())
    }

    /// Claims each granted entry for a taker, or gives it back.
    async fn accept(&mut self, supply: Supply, turn: &Turn<'_>) -> Result<(), Error> {
        self.takers.handle_supply(&supply);
        let dispatcher = self.takers.dispatcher.clone().filter(|it| it != self.judge.local.id());
        let (mut picked, mut missed) = (Vec::new(), Vec::new());
        for grant in supply.grants {
            let row = self.replica.row(grant.entry)?;
            // Whether a lease or a delay is over is for the dispatcher's clock to say.
            let same = self.replica.mark(grant.entry) == grant.mark.cast_unsigned();
            let record = row.record().filter(|_| same && self.replica.phase(grant.entry).is_live());
            let queue = self.takers.queues.iter_mut().find(|queue| queue.id == grant.want && queue.is_waiting());
            let pick = match (queue, record) {
                (None, _) => Err(Why::Unused),
                (_, None) => Err(Why::Missed),
                // A worker that has the key gets it at once, and this one is offered it again with any new key.
                (_, Some(record)) if self.judge.cipher.is_strange(record) => {
                    let space = &self.name;
                    self.judge.local.notice(format!("leaving tasks in space {space:?} until their content key comes"));
                    Err(Why::Declined)
                }
                (Some(queue), Some(record)) => {
                    let judged = dispatcher.is_none() && queue.pattern.bid.is_none();
                    let verdict = match record.payload_ref {
                        _ if judged => Verdict::Yes(0.0),
                        Some(_) if dispatcher.is_some() => Verdict::Awaited,
                        _ => self.judge.verdict(&queue.pattern, record),
                    };
                    match verdict {
                        Verdict::No => Err(Why::Declined),
                        Verdict::Yes(bid) => queue.pop().map(|taker| (taker, bid)).ok_or(Why::Unused),
                        Verdict::Awaited => queue.pop().map(|taker| (taker, 0.0)).ok_or(Why::Unused),
                    }
                }
            };
            match pick {
                Ok((taker, bid)) => match self.access(taker.space.agent(), &[Scope::Take])? {
                    Ok(()) => picked.push((taker, grant.entry, row, bid)),
                    Err(refusal) => {
                        _ = taker.reply.send(Err(refusal));
                        self.takers.give_back(grant.want, grant.entry, Why::Unused);
                    }
                },
                Err(why) => {
                    missed.extend((why == Why::Missed).then_some(grant.entry));
                    self.takers.give_back(grant.want, grant.entry, why);
                }
            }
        }
        dispatcher.iter().try_for_each(|dispatcher| self.share(dispatcher, missed.iter().copied()))?;

        let contended = self.settings.auction || turn.election.is_contended();
        let mut stamps = self.judge.local.stamps(2 * picked.len()).await?.into_iter();
        for (mut taker, entry, row, bid) in picked {
            let (recorded, stamp) = stamps.next().zip(stamps.next()).expect("there are two for each");
            let mut lapse = None;
            if let Some(lapsed) = row.claim().filter(|claim| claim.bid != RELEASE_BID) {
                let history: Vec<_> = self.attempts(entry)?.into_iter().map(|(attempt, _)| attempt).collect();
                let record = Attempt::lapse(lapsed, &history).draft(entry, self.judge.local.until(row.expires()));
                lapse = taker.space.signer.write(record, recorded, row.is_batched()).ok();
            }
            taker.lease = taker.lease.max(if contended { turn.settle.saturating_mul(2) } else { Duration::ZERO });
            let (space, holder) = (self.replica.id().clone(), taker.space.agent().clone());
            let claim = Claim { entry, space, epoch: row.epoch() + 1, stamp, holder, bid, expires: 0 };
            self.race(taker, claim, lapse, contended)?;
        }
        self.spread_changes()
    }

    /// Answers a fresh claim with a lower bid at the same epoch, early enough for its holder to hear.
    fn outbid(&mut self, settle: Duration) -> Result<(), Error> {
        for entry in std::mem::take(&mut self.bids) {
            let row = self.replica.row(entry)?;
            let Some((record, rival)) = row.record().zip(row.claim()) else { continue };
            let fresh = self.judge.local.wall() - rival.stamp.millis <= millis(settle / 2);
            let open = fresh && self.replica.phase(entry) == Phase::Claimed && !self.holds.contains(entry);
            let bid = |queue: &_| bid_of(self.judge.verdict(queue, record)).filter(|&bid| bid < rival.bid);
            let waiting = self.takers.queues.iter_mut().filter(|queue| open && queue.is_waiting());
            let lowest = waiting.filter_map(|it| Some((bid(&it.pattern)?, it))).min_by(|a, b| a.0.total_cmp(&b.0));
            if let Some((bid, taker)) = lowest.and_then(|(bid, queue)| Some((bid, queue.pop()?))) {
                let (stamp, holder) = (self.judge.local.passing_stamp(), taker.space.agent().clone());
                self.race(taker, Claim { stamp, holder, bid, ..rival.clone() }, None, true)?;
            }
        }
        self.spread_changes()
    }

    /// Makes a claim, with the record of the take before it if that lapsed.
    pub(super) fn race(
        &mut self,
        taker: Box<Taker>,
        claim: Claim,
        lapse: Option<Own>,
        contended: bool,
    ) -> Result<(), Error> {
        let claim = Claim { expires: self.judge.local.wall() + millis(taker.lease.min(MAX_TAKE)), ..claim };
        let signed = taker.space.signer.claim(claim.clone(), self.replica.row(claim.entry)?.is_batched());
        let race = Race { taker, claim, contended, began: Instant::now() };
        self.change_take(lapse.into_iter().chain([signed]), Mover::Taker(race))
    }

    /// Sends a member all that is known here of some entries, and of their attempts.
    pub(super) fn share(&mut self, member: &PeerId, entries: impl Iterator<Item = EntryId>) -> Result<(), Error> {
        let mut entries = entries.peekable();
        while entries.peek().is_some() {
            let mut answering = Answering::default();
            while let Some(entry) = entries.next_if(|_| !answering.is_full()) {
                let mut ids = vec![entry];
                if self.replica.row(entry)?.take.is_some() {
                    ids.extend(self.records(Attempt::SCHEMA, entry)?.into_iter().rev().take(SHARED_ATTEMPTS));
                    ids.extend(self.records(PROGRESS, entry)?.pop());
                }
                ids.into_iter().try_for_each(|id| answering.add_entry(&self.name, id, &mut self.replica))?;
            }
            answering.export(&self.name, &mut self.replica, || self.door.rule())?;
            let answer = Some(answering.into_answer()).filter(|answer| !answer.deltas.is_empty());
            self.outbox.extend(answer.into_iter().flat_map(Answer::into_messages).map(|it| (member.clone(), it)));
        }
        Ok(())
    }

    pub(super) fn inline<T: serde::de::DeserializeOwned>(&self, row: &Row) -> Option<T> {
        let record = row.record()?;
        payload::decode(&self.judge.cipher.open(record, record.payload.as_ref()?).ok()?).ok()
    }

    fn records(&mut self, schema: &str, task: EntryId) -> Result<Vec<EntryId>, Error> {
        let template = Template::named(schema).tag(TASK_TAG, &task.to_string());
        Ok(self.replica.candidates(&template.pattern, Order::FIRST, usize::MAX)?.iter().map(|order| order.id).collect())
    }
}

fn bid_of(verdict: Verdict) -> Option<f64> {
    if let Verdict::Yes(bid) = verdict { Some(bid) } else { None }
}
