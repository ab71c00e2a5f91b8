//! The dispatcher's side of a space: who wants what, and what each has been granted.
//!
//! It is soft state. A grant only keeps an entry from being offered again until its claim arrives.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use as_wire::{EntryId, PeerId, Stamp, Symbol};
use rand::RngExt;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::deadline;
use super::limits::Limits;
use super::matches::{Judge, Matches};
use crate::Error;
use crate::dispatch::{Demand, Grant, Returned, Supply, Why};
use crate::item::Record;
use crate::replica::{Order, Phase, Replica};
use crate::template::Pattern;

/// How long a grant stands with no word of it from a taker that is still in reach, which takes a lost frame.
const GRANT_TTL: Duration = Duration::from_secs(30);
/// A taker that is this slow to claim is probed.
const SLOW: Duration = Duration::from_secs(1);
/// The reservations are looked through no more often than this.
const CHECK: Duration = Duration::from_millis(50);
/// How long a line with no takers keeps what it has found.
const LINGER: Duration = Duration::from_secs(10);
const KEPT_MATCHES: usize = 4096;
/// The most grants in one turn, and the most templates that one peer may park.
const MAX_GRANTS: usize = 4096;
pub(super) const MAX_WANTS: usize = 4096;
/// Where takers race, each picks among this many of the first entries, so that they seldom pick the same.
const SPREAD: usize = 32;

/// A peer, and its number for one of its wants.
type WantId = (PeerId, i64);

pub(super) struct Desk {
    judge: Judge,
    serial: i64,
    lines: BTreeMap<u64, Line>,
    clients: BTreeMap<PeerId, Client>,
    reserved: FxHashMap<EntryId, Reservation>,
    check: Option<Instant>,
    /// What has been missed before. It is offered again less eagerly.
    missed: BTreeSet<EntryId>,
    /// Entries issued up to then are held back from those who do not work alone.
    stale: Option<Stamp>,
    /// Whether that has held any back.
    pub(super) holding: bool,
    searching: bool,
}

/// The wants that share one pattern.
struct Line {
    matches: Matches,
    alone: bool,
    /// Its one want has declined entries, which others may take.
    private: bool,
    /// Those with room, in turn.
    waiting: VecDeque<WantId>,
    wanted: Instant,
}

#[derive(Default)]
struct Client {
    wants: BTreeMap<i64, Slot>,
    /// The serial and the want of each grant that its demands do not yet allow for.
    unhandled: VecDeque<(i64, i64)>,
    asked: Option<i64>,
    lacks: bool,
}

struct Slot {
    line: u64,
    room: usize,
    waiting: bool,
}

struct Reservation {
    schema: Symbol,
    /// `None` is nobody: the entry is only withheld for a moment.
    taker: Option<PeerId>,
    until: Instant,
}

/// How to grant in this turn.
pub(super) struct Terms<'a> {
    pub(super) stale: Option<&'a Stamp>,
    pub(super) spread: bool,
    /// Whether having nothing to grant may be given as an answer.
    pub(super) conclusive: bool,
}

impl Desk {
    pub(super) fn new(judge: Judge) -> Self {
        // Serials rise across restarts, which a taker may not have noticed.
        let serial = judge.local.wall() * 1000;
        let (lines, clients, reserved, check, missed, stale, holding, searching) = Default::default();
        Self { judge, serial, lines, clients, reserved, check, missed, stale, holding, searching }
    }

    /// Takes a peer's demand in place of its last. `pattern` is asked for each want that is new.
    pub(super) fn handle_demand(
        &mut self,
        from: &PeerId,
        demand: &Demand,
        pattern: impl Fn(usize) -> Arc<Pattern>,
        replica: &mut Replica,
    ) -> Result<(), Error> {
        let mut client = self.clients.remove(from).unwrap_or_default();
        client.unhandled.retain(|(serial, _)| *serial > demand.handled);
        client.lacks = demand.lacks;
        client.asked = (demand.ask || client.asked.is_some()).then_some(demand.serial);
        let mut known = std::mem::take(&mut client.wants);
        for (position, want) in demand.wants.iter().enumerate().take(MAX_WANTS) {
            let new = || Slot { line: self.line_for(pattern(position), want.alone), room: 0, waiting: false };
            let mut slot = known.remove(&want.id).unwrap_or_else(new);
            let granted = client.unhandled.iter().filter(|(_, id)| *id == want.id).count();
            slot.room = (want.count.clamp(0, 1 << 20) as usize).saturating_sub(granted);
            if demand.returned.iter().any(|it| it.want == want.id && it.why == Why::Declined) {
                self.set_apart(&mut slot, &(from.clone(), want.id));
            }
            if slot.room > 0 && !std::mem::replace(&mut slot.waiting, true) {
                self.lines.entry(slot.line).and_modify(|line| line.waiting.push_back((from.clone(), want.id)));
            }
            client.wants.insert(want.id, slot);
        }
        for &Returned { want, entry, why } in &demand.returned {
            let Some(reservation) = self.reserved.get_mut(&entry).filter(|it| it.taker.as_ref() == Some(from)) else {
                continue;
            };
            if why == Why::Missed && !self.missed.insert(entry) {
                (reservation.taker, reservation.until) = (None, deadline(SLOW));
            } else {
                let decliner = client.wants.get(&want).filter(|_| why == Why::Declined).map(|slot| slot.line);
                self.release(entry, decliner, replica)?;
            }
        }
        self.clients.insert(from.clone(), client);
        Ok(())
    }

    /// Forgets a peer's wants. What it was granted is offered again after `settle`, in which its claims may come.
    pub(super) fn dismiss(&mut self, peer: &PeerId, settle: Duration) {
        if self.clients.remove(peer).is_some() {
            self.lines.values_mut().for_each(|line| line.waiting.retain(|(waiting, _)| waiting != peer));
            for reservation in self.reserved.values_mut().filter(|it| it.taker.as_ref() == Some(peer)) {
                (reservation.until, self.check) = (deadline(settle), Some(Instant::now()));
            }
        }
    }

    /// Notes that an entry has been claimed, or has become available, or is no longer.
    pub(super) fn update(&mut self, record: &Record, available: bool) {
        let reserved = self.reserved.remove(&record.id).is_some();
        if available {
            self.offer(record, None);
        } else if !reserved {
            self.withdraw(Order::of(record));
        }
    }

    /// Offers an entry to nobody for a while.
    pub(super) fn withhold(&mut self, record: &Record, time: Duration) {
        self.reserve(Order::of(record), record.schema.clone(), None, Instant::now(), deadline(time));
    }

    pub(super) fn restart(&mut self) {
        self.lines.values_mut().for_each(|line| line.matches.restart());
    }

    pub(super) fn revisit(&mut self, replica: &mut Replica) -> Result<(), Error> {
        self.lines.values_mut().try_for_each(|line| line.matches.revisit(replica))
    }

    /// Frees what has been reserved for too long. Gives the takers that are slow to claim.
    pub(super) fn tick(&mut self, replica: &mut Replica) -> Result<BTreeSet<PeerId>, Error> {
        let now = Instant::now();
        if self.check.is_none_or(|check| now < check) {
            return Ok(BTreeSet::new());
        }
        let lapsed: Vec<_> = self.reserved.iter().filter(|(_, it)| it.until <= now).map(|(&id, _)| id).collect();
        lapsed.into_iter().try_for_each(|id| self.release(id, None, replica))?;
        self.reserved.shrink_to(2 * self.reserved.len());
        self.missed.retain(|&id| replica.phase(id) == Phase::Available);
        let used: BTreeSet<_> = self.clients.values().flat_map(|it| it.wants.values().map(|slot| slot.line)).collect();
        self.lines.retain(|id, line| {
            line.wanted = if used.contains(id) { now } else { line.wanted };
            line.matches.trim(KEPT_MATCHES);
            now < line.wanted + LINGER
        });
        let due = self.reserved.values().map(|it| it.until.clamp(now + CHECK, now + SLOW));
        self.check = due.min().or((!self.lines.is_empty()).then_some(now + LINGER / 2));
        let slow = self.reserved.values().filter(|it| it.until + SLOW <= now + GRANT_TTL);
        Ok(slow.filter_map(|it| it.taker.clone()).collect())
    }

    /// Gives each waiting want different entries, most urgent and then oldest first, taking the wants in turn.
    pub(super) fn grant(
        &mut self,
        space: &str,
        replica: &mut Replica,
        limits: &mut Limits,
        terms: &Terms<'_>,
    ) -> Result<Vec<(PeerId, Supply)>, Error> {
        if terms.stale != self.stale.as_ref() {
            (self.stale, self.holding) = (terms.stale.cloned(), false);
            self.restart();
        }
        let (mut grants, mut left, now) = (BTreeMap::<PeerId, Vec<Grant>>::new(), MAX_GRANTS, Instant::now());
        (self.serial, self.searching) = (self.serial + 1, false);
        let mut ids: Vec<_> = self.lines.iter().filter(|(_, it)| !it.waiting.is_empty()).map(|(&id, _)| id).collect();
        // No line is always first.
        let first = (self.serial as usize).checked_rem(ids.len()).unwrap_or(0);
        ids.rotate_left(first);
        for id in ids {
            let Ok(schema) = self.lines[&id].matches.pattern.schema.as_deref().unwrap_or_default().parse() else {
                continue;
            };
            let granted = self.reserved.values().filter(|it| it.taker.is_some()).map(|it| &it.schema);
            for _ in 0..limits.allowance(&schema, granted, replica)? {
                self.searching |= left == 0;
                let next = if left == 0 { None } else { self.next_grant(id, replica, terms.spread)? };
                let Some(((peer, want), order)) = next else { break };
                self.reserve(order, schema.clone(), Some(peer.clone()), now, now + GRANT_TTL);
                let mark = replica.mark(order.id).cast_signed();
                grants.entry(peer).or_default().push(Grant { want, entry: order.id, mark });
                left -= 1;
            }
        }
        let (serial, conclusive) = (self.serial, terms.conclusive && !self.searching);
        let supply = |(peer, client): (&PeerId, &mut Client)| {
            let (grants, answers) = (grants.remove(peer).unwrap_or_default(), client.asked.take_if(|_| conclusive));
            (!grants.is_empty() || answers.is_some())
                .then(|| (peer.clone(), Supply { space: space.into(), serial, answers, grants }))
        };
        Ok(self.clients.iter_mut().filter_map(supply).collect())
    }

    /// Whether a peer is to be sent the entries that it is granted.
    pub(super) fn lacks(&self, peer: &PeerId) -> bool {
        self.clients.get(peer).is_some_and(|client| client.lacks)
    }

    pub(super) fn next_wake(&self, granting: bool) -> Option<Instant> {
        if self.searching && granting { Some(Instant::now()) } else { self.check }
    }

    pub(super) fn is_unused(&self) -> bool {
        self.lines.is_empty()
    }

    fn next_grant(&mut self, id: u64, replica: &mut Replica, spread: bool) -> Result<Option<(WantId, Order)>, Error> {
        let Self { lines, clients, reserved, stale, holding, .. } = self;
        let line = lines.get_mut(&id).expect("a line outlasts its wants");
        while let Some((peer, want)) = line.waiting.front().cloned() {
            let slot = clients.get_mut(&peer).and_then(|it| Some((it.wants.get_mut(&want)?, &mut it.unhandled)));
            let (slot, unhandled) = match slot {
                Some((slot, unhandled)) if slot.room > 0 && slot.line == id => (slot, unhandled),
                full => {
                    full.into_iter().for_each(|(slot, _)| slot.waiting &= slot.line != id);
                    line.waiting.pop_front();
                    continue;
                }
            };
            let stale = stale.as_ref().filter(|_| !line.alone);
            line.matches.fill(replica, 1, |order| {
                let held = is_held(order, stale);
                *holding |= held;
                !held && !reserved.contains_key(&order.id)
            })?;
            let spread = if spread { self.judge.local.random(|rng| rng.random_range(0..SPREAD)) } else { 0 };
            let Some(order) = line.matches.best(spread) else {
                self.searching |= line.matches.wants_scan(1);
                break;
            };
            slot.room -= 1;
            unhandled.push_back((self.serial, want));
            line.waiting.rotate_left(1);
            return Ok(Some(((peer, want), order)));
        }
        Ok(None)
    }

    fn line_for(&mut self, pattern: Arc<Pattern>, alone: bool) -> u64 {
        let same = |(_, line): &(&u64, &Line)| !line.private && line.alone == alone && line.matches.pattern == pattern;
        let shared = self.lines.iter().find(same).map(|(&id, _)| id);
        shared.unwrap_or_else(|| self.add_line(Matches::new(pattern, self.judge.clone()), alone, false))
    }

    fn set_apart(&mut self, slot: &mut Slot, want: &WantId) {
        if let Some(line) = self.lines.get_mut(&slot.line).filter(|line| !line.private) {
            line.waiting.retain(|waiting| waiting != want);
            let (matches, alone) = (line.matches.clone(), line.alone);
            (slot.line, slot.waiting) = (self.add_line(matches, alone, true), false);
        }
    }

    fn add_line(&mut self, matches: Matches, alone: bool, private: bool) -> u64 {
        let id = self.lines.last_key_value().map_or(0, |(last, _)| last + 1);
        self.lines.insert(id, Line { matches, alone, private, waiting: VecDeque::new(), wanted: Instant::now() });
        self.check.get_or_insert(deadline(SLOW));
        id
    }

    fn reserve(&mut self, order: Order, schema: Symbol, taker: Option<PeerId>, now: Instant, until: Instant) {
        self.withdraw(order);
        self.reserved.insert(order.id, Reservation { schema, taker, until });
        self.check = self.check.into_iter().chain([until.min(now + SLOW)]).min();
    }

    fn release(&mut self, id: EntryId, decliner: Option<u64>, replica: &mut Replica) -> Result<(), Error> {
        self.reserved.remove(&id);
        if replica.phase(id) == Phase::Available {
            replica.row(id)?.record().inspect(|record| self.offer(record, decliner));
        }
        Ok(())
    }

    fn offer(&mut self, record: &Record, decliner: Option<u64>) {
        let held = is_held(Order::by_age(record), self.stale.as_ref());
        for (_, line) in self.lines.iter_mut().filter(|(id, _)| Some(**id) != decliner) {
            if line.alone || !held { line.matches.add(record) } else { self.holding = true }
        }
    }

    fn withdraw(&mut self, order: Order) {
        self.lines.values_mut().for_each(|line| line.matches.remove(order));
    }
}

fn is_held(order: Order, stale: Option<&Stamp>) -> bool {
    stale.is_some_and(|stale| (order.millis, order.counter) < (stale.millis, stale.counter))
}
