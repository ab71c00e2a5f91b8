//! One space in the engine: its replica, who waits on it, and what it has to publish.

use std::collections::VecDeque;
use std::time::Duration;

use as_node::{Departure, EXTENDED, Group};
use as_wire::message::Message;
use as_wire::space::Scope;
use as_wire::{AgentId, Bytes, EntryId, Millis, PeerId};
use tokio::time::Instant;

use super::acks::{Acks, Due};
use super::advert::Advert;
use super::callers::Callers;
use super::desk::Desk;
use super::door::Door;
use super::election::Election;
use super::holds::Holds;
use super::limits::Limits;
use super::matches::{Judge, Matches};
use super::motions::{Court, Docket, Mover};
use super::pulls::Pulls;
use super::rivals::Rivals;
use super::takers::Takers;
use super::takes::Race;
use super::thin::Passing;
use super::{STREAM, deadline};
use crate::check::Checked;
use crate::dispatch::{Supply, TagTest};
use crate::events::{Observer, Subscriber};
use crate::item::{Record, Row};
use crate::pack::is_pack;
use crate::replica::{Change, Link, Order, Phase, Replica, Shelf};
use crate::sign::Own;
use crate::spaces::Reply;
use crate::tags::{CREDENTIAL, is_own_type};
use crate::{Admission, Entry, Error, EventKind, Limit, Sighting, Signing, SpaceSettings};

/// A publication is cut between transactions once it is this large.
const PARCEL_BYTES: usize = 512 << 10;

pub(super) struct Hosted {
    pub(super) group: Group,
    pub(super) judge: Judge,
    pub(super) name: String,
    pub(super) settings: SpaceSettings,
    pub(super) shard: Vec<TagTest>,
    pub(super) replica: Replica,
    pub(super) door: Door,
    /// When its founder lease ends.
    pub(super) writable_until: Millis,
    pub(super) advert: Advert,
    /// This peer has written entries here that each have their own signature.
    pub(super) wrote_singly: bool,

    pub(super) readers: Vec<Reader>,
    pub(super) subscribers: Vec<Subscriber>,
    pub(super) observers: Vec<Observer>,
    pub(super) callers: Callers,

    pub(super) takers: Takers,
    pub(super) supplies: Vec<(PeerId, Supply)>,
    /// Claims that wait for rivals, each with when that ends.
    pub(super) settling: VecDeque<(Instant, Race)>,
    pub(super) holds: Holds,
    /// Every change to a take goes to the court first.
    pub(super) ordered: bool,
    pub(super) court: Court,
    pub(super) docket: Docket,
    /// Entries of an auction that have just been bid for.
    pub(super) bids: Vec<EntryId>,
    pub(super) desk: Desk,
    pub(super) granting: bool,
    pub(super) limits: Limits,
    pub(super) rivals: Rivals,
    /// Set on a thin peer.
    pub(super) passing: Option<Passing>,
    /// How long a new entry with a key is withheld, in case its twin is on the way.
    pub(super) twin_wait: Duration,

    parcels: Vec<Parcel>,
    /// What to send once the parcels have gone.
    pub(super) outbox: Vec<(PeerId, Message)>,
}

/// What holds for every space in one turn.
pub(super) struct Turn<'a> {
    pub(super) election: &'a Election,
    pub(super) pulls: &'a Pulls,
    pub(super) settle: Duration,
    pub(super) woken: bool,
    pub(super) faulted: bool,
}

/// Waits for a number of matches.
pub(super) struct Reader {
    pub(super) matches: Matches,
    pub(super) count: usize,
    pub(super) deadline: Instant,
    pub(super) reply: Reply<bool>,
}

/// Items to publish together, and who waits to hear how they fared.
#[derive(Default)]
pub(super) struct Parcel {
    pub(super) items: Vec<Bytes>,
    pub(super) bytes: usize,
    /// Each with how many changes it made.
    pub(super) writers: Vec<(Reply<u8>, usize)>,
    /// Claims that must wait for rivals, and those that need only leave the process.
    pub(super) races: Vec<Race>,
    pub(super) starts: Vec<Race>,
}

impl Hosted {
    pub(super) fn new(
        group: Group,
        shelf: Shelf,
        judge: Judge,
        court: Court,
        name: &str,
        settings: SpaceSettings,
    ) -> Self {
        let shard: Vec<_> = settings.shard.iter().map(|test| TagTest::parse(test)).collect();
        Self {
            replica: Replica::on(shelf, name, settings.index.clone())
                .sharded(judge.local.id(), &shard)
                .heeding(group.trust().revocations().clone())
                .opening(judge.cipher.clone()),
            door: Door::new(group.trust().clone(), name, &settings),
            writable_until: if settings.read_only { Millis::MIN } else { Millis::MAX },
            advert: Advert::default(),
            wrote_singly: false,
            readers: Vec::new(),
            subscribers: Vec::new(),
            observers: Vec::new(),
            callers: Callers::default(),
            takers: Takers::new(judge.local.random(rand::Rng::next_u32)),
            supplies: Vec::new(),
            settling: VecDeque::new(),
            holds: Holds::default(),
            ordered: false,
            court,
            docket: Docket::new(),
            bids: Vec::new(),
            desk: Desk::new(judge.clone()),
            granting: false,
            limits: Limits::default(),
            rivals: Rivals::default(),
            passing: None,
            twin_wait: Duration::ZERO,
            parcels: Vec::new(),
            outbox: Vec::new(),
            name: name.into(),
            group,
            judge,
            settings,
            shard,
        }
    }

    /// Notes who is at work in the space, and how they sign, from the items of one arrival.
    pub(super) fn observe(&mut self, items: &[Checked]) {
        let (local, rows) = (&self.judge.local, items.iter().map(|checked| &checked.item().parts));
        let stamps = rows.clone().flat_map(|row| [row.leased(), row.claim().map(|claim| &claim.stamp)]).flatten();
        stamps.max_by_key(|stamp| (stamp.millis, stamp.counter)).inspect(|stamp| local.observe(stamp));
        // The items of a pack are all one peer's.
        rows.clone().find_map(Row::claim).inspect(|claim| self.rivals.note(claim.holder.peer(), local.id()));
        let batching = self.settings.signing == Signing::Batched;
        let written = rows.filter_map(Row::record).find(|it| it.cause.is_none() && !is_own_type(it.schema.as_str()));
        if let Some(record) = written.filter(|it| it.is_batched() != batching && (batching || self.wrote_singly)) {
            let ([theirs, ours], peer) =
                (if batching { ["single", "batched"] } else { ["batched", "single"] }, record.issuer.peer());
            local.notice(format!(
                "{peer} writes to space {:?} with {theirs} signing, and this peer with {ours}; members without the \
                 extensions see only the single entries",
                self.name
            ));
        }
    }

    /// Merges this peer's own items, which reach the store and the other members together. Gives their parcel.
    pub(super) fn transact(&mut self, items: impl IntoIterator<Item = Own>) -> Result<&mut Parcel, Error> {
        let now = self.judge.local.wall();
        self.cut_parcel();
        items.into_iter().try_for_each(|item| self.add_own(item, now))?;
        Ok(self.parcel())
    }

    pub(super) fn add_own(&mut self, item: Own, now: Millis) -> Result<(), Error> {
        let parcel = self.parcel();
        parcel.bytes += item.weight();
        parcel.items.extend(item.delta());
        self.replica.merge(&item.into(), now).map(drop)
    }

    pub(super) fn parcel(&mut self) -> &mut Parcel {
        if self.parcels.is_empty() {
            self.parcels.push(Parcel::default());
        }
        self.parcels.last_mut().expect("there is one by now")
    }

    /// Starts another parcel if this one is large. Call it between transactions.
    pub(super) fn cut_parcel(&mut self) {
        if let Some(parcel) = self.parcels.last_mut().filter(|parcel| parcel.bytes >= PARCEL_BYTES) {
            parcel.items.extend(self.replica.poll_packs());
            self.parcels.push(Parcel::default());
        }
    }

    /// Tells whoever waits on this space what the turn has changed, and serves its takers.
    pub(super) async fn serve(&mut self, turn: &Turn<'_>, acks: &mut Acks) -> Result<(), Error> {
        self.spread_changes()?;
        for (signer, claim) in self.holds.poll_renewals(self.judge.local.wall()) {
            let batched = self.replica.row(claim.entry)?.is_batched();
            self.change_take([signer.claim(claim, batched)], Mover::Nobody)?;
        }
        self.serve_readers()?;
        while let Some((_, race)) = self.settling.pop_front_if(|(settled, _)| *settled <= Instant::now()) {
            self.decide(race)?;
        }
        self.serve_takers(turn).await?;
        self.callers.serve(&mut self.replica, turn.pulls.has_plain_partner(), acks)
    }

    pub(super) fn publish(&mut self, turn: &Turn<'_>, acks: &mut Acks) -> Result<(), Error> {
        self.parcels.last_mut().into_iter().for_each(|parcel| parcel.items.extend(self.replica.poll_packs()));
        for Parcel { items, writers, races, starts, .. } in std::mem::take(&mut self.parcels) {
            let departure = (!starts.is_empty() && turn.election.has_company()).then(Departure::default);
            let prefix = if items.iter().any(|item| is_pack(item)) { EXTENDED } else { "" };
            self.group.publish_tracked(
                &format!("{prefix}{STREAM}{}", self.name),
                items,
                acks.open(writers),
                departure.clone(),
            );
            self.settling.extend(races.into_iter().map(|race| (deadline(turn.settle), race)));
            // A task that kills this process must still spend its attempt, so its claim is sent or flushed first.
            for race in starts {
                match &departure {
                    Some(departure) => self.start(race, Some(departure.clone()))?,
                    None => acks.after_flush(Due::Start(Box::new(race))),
                }
            }
        }
        self.outbox.drain(..).for_each(|(member, message)| self.group.send(member, message));
        Ok(())
    }

    /// Acts on the revocations as they are now.
    pub(super) fn enforce(&mut self) -> Result<(), Error> {
        let revocations = self.group.trust().revocations();
        self.takers.fail(|agent| revocations.cutoff(agent, None).map(|_| Error::Revoked(agent.clone())));
        self.replica.enforce(self.judge.local.wall())
    }

    /// Fails unless one of this peer's agents may do all of `scopes`. The outer error is the store's.
    pub(super) fn access(&mut self, agent: &AgentId, scopes: &[Scope]) -> Result<Result<(), Error>, Error> {
        if self.door.is_open() {
            return Ok(Ok(()));
        }
        self.door.load(&mut self.replica)?;
        // A thin peer holds no credentials, and leaves those to the replicas.
        let unjudged = self.passing.is_some() && self.settings.admission == Some(Admission::Credential);
        let lacking =
            scopes.iter().find(|&&scope| !unjudged && !self.door.admits(self.judge.local.id(), Some(agent), scope));
        Ok(match lacking {
            _ if self.group.trust().revocations().cutoff(agent, None).is_some() => Err(Error::Revoked(agent.clone())),
            Some(&scope) => Err(Error::NotPermitted { space: self.name.clone(), agent: agent.clone(), scope }),
            None => Ok(()),
        })
    }

    /// Tests every entry again.
    pub(super) fn restart_matches(&mut self) {
        self.readers.iter_mut().for_each(|reader| reader.matches.restart());
        self.desk.restart();
        self.takers.reconsider();
    }

    /// Tests again the entries whose blocks were missing.
    pub(super) fn revisit(&mut self) -> Result<(), Error> {
        self.readers.iter_mut().try_for_each(|reader| reader.matches.revisit(&mut self.replica))?;
        self.desk.revisit(&mut self.replica)
    }

    pub(super) fn announce(&mut self, kind: EventKind, row: &Row) {
        self.subscribers.retain(|subscriber| subscriber.offer(kind, row, &self.judge));
        self.observers.retain(|observer| Sighting::of(&self.name, kind, row).is_none_or(|it| observer(&it)));
    }

    pub(super) fn is_writable(&self) -> Result<(), Error> {
        let writable = self.writable_until == Millis::MAX || self.judge.local.wall() < self.writable_until;
        writable.then_some(()).ok_or_else(|| Error::ReadOnly(self.name.clone()))
    }

    /// `turned` is when the last turn began.
    pub(super) fn next_wake(&self, turned: Instant) -> Option<Instant> {
        let reader =
            |reader: &Reader| if reader.matches.wants_scan(reader.count) { Instant::now() } else { reader.deadline };
        let timers = [
            self.callers.next_wake(),
            self.takers.next_wake(turned),
            self.settling.front().map(|(settled, _)| *settled),
            self.desk.next_wake(self.granting),
            self.limits.next_wake(),
            self.passing.as_ref().and_then(Passing::next_wake),
            self.holds.next_renewal().map(|at| deadline(self.judge.local.until(at))),
            (!self.bids.is_empty()).then(Instant::now),
        ];
        self.readers.iter().map(reader).chain(timers.into_iter().flatten()).min()
    }

    pub(super) fn is_unused(&self) -> bool {
        let waiting = self.takers.queues.len() + self.readers.len() + self.subscribers.len() > 0;
        let idle = !waiting && self.callers.is_empty() && self.desk.is_unused() && self.writable_until == Millis::MAX;
        self.replica.len() == 0 && self.replica.cached_bytes() == 0 && idle
    }

    pub(super) fn count_blocks(&mut self) {
        self.replica.poll_block_uses().into_iter().for_each(|(cid, used)| self.judge.blocks.count_use(&cid, used));
    }

    pub(super) fn spread_changes(&mut self) -> Result<(), Error> {
        self.count_blocks();
        for change in self.replica.poll_changes() {
            self.passing.iter_mut().for_each(|passing| passing.note(change.id));
            if !change.to.is_live() {
                self.callers.wake(change.id);
            }
            if let Some(record) = change.row.record() {
                self.tell_takers(&change, record)?;
                self.tell_readers(&change, record);
            }
        }
        Ok(())
    }

    fn tell_takers(
        &mut self,
        &Change { id, ref row, from, to, retaken }: &Change,
        record: &Record,
    ) -> Result<(), Error> {
        self.holds.update(id, row.claim().filter(|_| to == Phase::Claimed));
        match record.schema.as_str() {
            Limit::SCHEMA => self.limits.invalidate(),
            CREDENTIAL => self.door.invalidate(),
            _ => {}
        }
        if retaken && to == Phase::Claimed && from != Phase::Unwritten {
            self.limits.in_force(&mut self.replica)?;
            self.limits.note_start(&record.schema);
        }
        if self.settings.auction && to == Phase::Claimed && (retaken || from == Phase::Unwritten) {
            self.bids.push(id);
        }
        let (was, is) = (from == Phase::Available, to == Phase::Available);
        if is && from == Phase::Unwritten && !self.twin_wait.is_zero() && Link::identity(record).is_some() {
            self.desk.withhold(record, self.twin_wait);
        } else if was != is || retaken {
            self.desk.update(record, is);
        }
        Ok(())
    }

    fn tell_readers(&mut self, &Change { ref row, from, to, retaken, .. }: &Change, record: &Record) {
        for Reader { matches, .. } in &mut self.readers {
            if to == Phase::Available { matches.add(record) } else { matches.remove(Order::of(record)) }
        }
        if self.subscribers.is_empty() && self.observers.is_empty() {
            return;
        }
        let elsewhere = row.claim().is_some_and(|claim| claim.holder.peer() != *self.judge.local.id());
        let events = [
            (EventKind::Written, from == Phase::Unwritten && to.is_live()),
            (EventKind::Taken, to == Phase::Claimed && elsewhere && (retaken || from == Phase::Unwritten)),
            (EventKind::Completed, to == Phase::Completed && from != to),
            (EventKind::Expired, from.is_live() && matches!(to, Phase::Expired | Phase::Withdrawn | Phase::Superseded)),
            (EventKind::Reappeared, matches!(from, Phase::Claimed | Phase::Waiting) && to == Phase::Available),
        ];
        events.into_iter().filter(|(_, happened)| *happened).for_each(|(kind, _)| self.announce(kind, row));
    }

    fn serve_readers(&mut self) -> Result<(), Error> {
        self.readers.iter_mut().try_for_each(|it| it.matches.fill(&mut self.replica, it.count, |_| true))?;
        let now = Instant::now();
        let over = |it: &mut Reader| {
            it.matches.len() >= it.count
                || it.reply.is_closed()
                || it.deadline <= now && !it.matches.wants_scan(it.count)
        };
        self.readers
            .extract_if(.., over)
            .for_each(|reader| _ = reader.reply.send(Ok(reader.matches.len() >= reader.count)));
        Ok(())
    }
}
