//! One space in the engine: its replica, who waits on it, and what it has to publish.

use std::sync::Arc;
use std::time::Duration;

use as_node::{Group, Wants};
use as_store::Store;
use as_wire::space::Claim;
use as_wire::{Bytes, EntryId, Millis};
use tokio::time::Instant;

use super::STREAM;
use super::acks::Acks;
use super::callers::Callers;
use super::matches::Matches;
use super::pulls::Pulls;
use super::rivals::Rivals;
use super::takes::{Queue, Race, Races};
use crate::check::Checked;
use crate::events::Subscriber;
use crate::replica::{Change, Order, Phase, Replica, Row};
use crate::sign::Own;
use crate::spaces::Reply;
use crate::{Error, EventKind};

/// A publication is cut between transactions once it is this large.
const PARCEL_BYTES: usize = 512 << 10;

pub(super) struct Hosted {
    pub(super) group: Group,
    pub(super) name: String,
    pub(super) replica: Replica,
    pub(super) queues: Vec<Queue>,
    pub(super) readers: Vec<Reader>,
    pub(super) subscribers: Vec<Subscriber>,
    pub(super) callers: Callers,
    pub(super) rivals: Rivals,
    /// The newest entry in the store at the start. Others may have finished it since, or any before it.
    pub(super) inherited: Order,
    /// Whether another peer has ever claimed here.
    pub(super) contested: bool,
    parcels: Vec<Parcel>,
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
    items: Vec<Bytes>,
    bytes: usize,
    pub(super) writers: Vec<Reply<u8>>,
    pub(super) races: Vec<Race>,
}

impl Hosted {
    pub(super) fn new(group: Group, store: Arc<dyn Store>, name: &str, fields: Vec<String>) -> Self {
        Self {
            replica: Replica::new(store, group.id(), name, fields),
            rivals: Rivals::new(group.local().id().clone()),
            group,
            name: name.into(),
            queues: Vec::new(),
            readers: Vec::new(),
            subscribers: Vec::new(),
            callers: Callers::default(),
            inherited: Order::FIRST,
            contested: false,
            parcels: Vec::new(),
        }
    }

    pub(super) fn load(&mut self, id: EntryId, row: Row, now: Millis) -> Result<(), Error> {
        self.inherited = self.inherited.max(row.record().map_or(Order::FIRST, Order::of));
        self.replica.load(id, row, now)
    }

    /// Merges a member's item, and says whether it was news.
    pub(super) fn absorb(&mut self, checked: &Checked, now: Millis) -> Result<bool, Error> {
        let item = checked.item();
        let stamps = item.state.iter().flat_map(|state| [&state.record.issued, &state.lease_stamp]);
        stamps
            .chain(item.claim.iter().map(|it| &it.claim.stamp))
            .max()
            .iter()
            .for_each(|it| self.group.local().observe(it));
        let changed = self.replica.merge(checked, now)?;
        if let Some(signed) = item.claim.as_ref().filter(|_| item.state.is_none())
            && let Some(record) = self.replica.row(item.id)?.record()
        {
            self.rivals.note(&record.schema, signed.claim.holder.peer());
        }
        Ok(changed)
    }

    /// Merges this peer's own items, which reach the store and the other members together. Gives their parcel.
    pub(super) fn transact(&mut self, items: Vec<Own>) -> Result<&mut Parcel, Error> {
        let now = self.group.local().wall();
        let merge = |checked: Checked| self.replica.merge(&checked, now).map(|_| checked.item().encode());
        let deltas = items.into_iter().map(Checked::from).map(merge).collect::<Result<_, _>>()?;
        Ok(self.pack(deltas))
    }

    /// Publishes what stands against a member's claim, if anything does, since it may not know.
    pub(super) fn contest(&mut self, claim: &Claim) -> Result<(), Error> {
        let row = self.replica.row(claim.entry)?;
        if row.claim().is_some_and(|stored| !stored.is_same_take(claim)) || row.is_withdrawn() {
            let ids = self.replica.with_results(claim.entry).into_iter();
            let deltas = ids.map(|id| self.replica.delta(id)).collect::<Result<_, _>>()?;
            self.pack(deltas);
        }
        Ok(())
    }

    /// Tells whoever waits on this space what the turn has changed, and serves its takers.
    pub(super) async fn serve(&mut self, pulls: &Pulls, acks: &mut Acks, settle: Duration) -> Result<(), Error> {
        self.spread_changes();
        self.serve_readers()?;
        self.serve_takers(pulls, settle).await?;
        self.spread_changes();
        self.callers.serve(&mut self.replica, pulls.has_plain_partner(), acks)
    }

    pub(super) fn publish(&mut self, acks: &mut Acks, races: &mut Races, settle: Duration) {
        for parcel in self.parcels.drain(..) {
            let wants = Wants { seen: !parcel.races.is_empty(), stored: !parcel.writers.is_empty() };
            let token = acks.open(parcel.writers);
            races.open(token, parcel.races, settle);
            self.group.publish_tracked(&format!("{STREAM}{}", self.name), parcel.items, wants, token);
        }
    }

    pub(super) fn announce(&mut self, kind: EventKind, row: &Row) {
        self.subscribers.retain(|subscriber| subscriber.offer(kind, row));
    }

    pub(super) fn next_wake(&self, settling: bool) -> Option<Instant> {
        let reader =
            |reader: &Reader| if reader.matches.wants_scan(reader.count) { Instant::now() } else { reader.deadline };
        let queues = self.queues.iter().filter_map(|queue| queue.next_wake(settling));
        self.readers.iter().map(reader).chain(queues).chain(self.callers.next_wake()).min()
    }

    pub(super) fn is_unused(&self) -> bool {
        let waited_on = self.queues.len() + self.readers.len() + self.subscribers.len() > 0 || !self.callers.is_empty();
        self.replica.len() == 0 && self.replica.cached_bytes() == 0 && !waited_on
    }

    pub(super) fn spread_changes(&mut self) {
        for Change { id, row, from, to, retaken } in self.replica.poll_changes() {
            if !to.is_live() {
                self.callers.wake(id);
            }
            let Some(record) = row.record() else { continue };
            if (from == Phase::Available) != (to == Phase::Available) {
                let waiting = self
                    .queues
                    .iter_mut()
                    .map(|it| &mut it.matches)
                    .chain(self.readers.iter_mut().map(|it| &mut it.matches));
                waiting.for_each(|matches| matches.update(record, to == Phase::Available));
            }
            if self.subscribers.is_empty() {
                continue;
            }
            let elsewhere = row.claim().is_some_and(|claim| claim.holder.peer() != *self.group.local().id());
            let events = [
                (EventKind::Written, from == Phase::Unwritten && to.is_live()),
                (EventKind::Taken, to == Phase::Claimed && elsewhere && (retaken || from == Phase::Unwritten)),
                (EventKind::Completed, to == Phase::Completed && from != to),
                (
                    EventKind::Expired,
                    from.is_live() && matches!(to, Phase::Expired | Phase::Withdrawn | Phase::Superseded),
                ),
                (EventKind::Reappeared, matches!(from, Phase::Claimed | Phase::Waiting) && to == Phase::Available),
            ];
            events.into_iter().filter(|(_, happened)| *happened).for_each(|(kind, _)| self.announce(kind, &row));
        }
    }

    fn pack(&mut self, deltas: Vec<Bytes>) -> &mut Parcel {
        if self.parcels.last().is_none_or(|parcel| parcel.bytes >= PARCEL_BYTES) {
            self.parcels.push(Parcel::default());
        }
        let parcel = self.parcels.last_mut().expect("there is one by now");
        parcel.bytes += deltas.iter().map(Bytes::len).sum::<usize>();
        parcel.items.extend(deltas);
        parcel
    }

    fn serve_readers(&mut self) -> Result<(), Error> {
        self.readers.iter_mut().try_for_each(|reader| reader.matches.fill(&mut self.replica, reader.count))?;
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
