//! One space's replica: a plain value that is handed checked items and the time.
//!
//! Memory holds one short [`Line`] per entry and an index of the available ones. Payloads and claims stay in the
//! store.

mod across;
mod acts;
mod digest;
mod export;
mod filing;
mod index;
mod ledger;
mod links;
mod log;
mod outcomes;
mod revoked;
mod shard;
mod sorted;

use std::collections::BTreeMap;
use std::sync::Arc;

use as_identity::revocation::Revocations;
use as_store::{Batch, Store};
use as_wire::{Bytes, EntryId, GroupId, Millis, SpaceId, Symbol};

pub(crate) use self::acts::Act;
pub(crate) use self::digest::FRAME_ROOM;
pub use self::filing::Counts;
use self::filing::Timers;
pub(crate) use self::filing::{Change, Phase};
use self::index::Index;
pub(crate) use self::index::Order;
use self::ledger::{Ledger, Line};
pub(crate) use self::links::Link;
use self::links::Links;
pub(crate) use self::log::Shelf;
use self::log::{Log, Place, damaged};
use self::outcomes::Outcomes;
pub(crate) use self::outcomes::ordered;
use self::revoked::Declined;
pub(crate) use self::revoked::Spoilt;
use self::shard::Shard;
use crate::check::{Arrival, Checked, Checks, Origin};
use crate::cipher::Cipher;
use crate::item::{Item, Record, Row};
use crate::pack::{Pack, Sealer};
use crate::tags::CAUSE_TAG;
use crate::template::Pattern;
use crate::{Error, Refused};

const MAX_CHAIN: usize = 4096;
/// A scan empties the cache whenever it passes this size.
const SCAN_CACHE_BYTES: usize = 16 << 20;
/// What a cached row takes beside the pack that it came in.
const ROW_BYTES: usize = 512;

/// One space's entries, claims and indexes, with no network and no clock.
///
/// [`Spaces`](crate::Spaces) runs these. Use one directly to judge deltas, as a conformance check does.
pub struct Replica {
    log: Log,
    ledger: Ledger,
    /// Held rows that are seldom looked at again, whose memory is best reused while it is warm.
    finished: Vec<EntryId>,
    index: Index,
    outcomes: Outcomes,
    links: Links,
    shard: Option<Shard>,
    timers: Timers,
    counts: BTreeMap<Symbol, Counts>,
    changes: Vec<Change>,
    doubts: Vec<across::Doubt>,
    /// Blocks that an entry has come to name, or names no longer.
    block_uses: Vec<(String, bool)>,
    digest: Option<Bytes>,
    revocations: Option<Arc<Revocations>>,
    declined: Declined,
}

impl Replica {
    /// An empty replica of the group's space called `name`, which indexes `fields`.
    pub fn new(store: Arc<dyn Store>, group: &GroupId, name: &str, fields: Vec<String>) -> Self {
        Self::on(Shelf::new(store, group, None), name, fields)
    }

    /// Checks one rumor's payload, a delta or a pack, and merges it. Says whether it changed anything.
    pub fn accept(&mut self, payload: &Bytes, now: Millis) -> Result<bool, Error> {
        let (mut checks, mut changed) = (Checks::default(), false);
        let mut spoilt = Spoilt::new();
        self.vet(Arrival::decode(payload)?, &mut checks, now)?;
        for checked in checks.verify().pop().transpose()?.iter().flatten() {
            self.screen(checked, &mut spoilt, |_| true)?;
            changed |= self.merge(checked, now)?;
        }
        self.changes.clear();
        self.doubts.clear();
        Ok(changed)
    }

    /// How many entries of each type are in each state.
    pub fn counts(&self) -> &BTreeMap<Symbol, Counts> {
        &self.counts
    }

    pub(crate) fn on(shelf: Shelf, name: &str, fields: Vec<String>) -> Self {
        let (ledger, finished, outcomes, links, shard) = Default::default();
        let (timers, counts, changes, block_uses, digest, revocations, declined) = Default::default();
        let (log, index) = (Log::new(shelf, name), Index::new(fields));
        Self {
            log,
            ledger,
            finished,
            index,
            outcomes,
            links,
            shard,
            timers,
            counts,
            changes,
            doubts: Vec::new(),
            block_uses,
            digest,
            revocations,
            declined,
        }
    }

    /// Has the index look into sealed payloads.
    pub(crate) fn opening(mut self, cipher: Cipher) -> Self {
        self.index.cipher = Some(cipher);
        self
    }

    /// Indexes one more field from now on.
    pub(crate) fn index(&mut self, field: String) -> Result<(), Error> {
        if !self.index.fields.contains(&field) {
            self.index.fields.push(field);
            let available = self.ledger.from(EntryId::MIN).filter(|(_, line)| line.phase == Phase::Available);
            for id in Vec::from_iter(available.map(|&(id, _)| id)) {
                self.row(id)?.record().inspect(|record| self.index.set(record, true));
            }
        }
        Ok(())
    }

    /// Queues an arrival's checks, unless it could change nothing. Says whether it did.
    pub(crate) fn vet(&mut self, arrival: Arrival, checks: &mut Checks, now: Millis) -> Result<bool, Error> {
        let mut single = match arrival {
            Arrival::Pack(pack) => return Ok(checks.add_pack(pack, self.id(), now).map(|()| true)?),
            Arrival::Single(single) => single,
        };
        let stored = self.row(single.id)?;
        if single.completes() && single.claim.is_none() {
            single.claim = stored.take.as_ref().and_then(|take| take.signed());
        }
        let item = single.to_item();
        if self.join(&stored, &item.parts)?.is_none() {
            return Ok(false);
        }
        checks.add_single(&single, item, &stored, self.id(), now)?;
        Ok(true)
    }

    /// Whether an arrival says anything of an entry that is known here.
    pub(crate) fn knows_any(&self, arrival: &Arrival) -> bool {
        match arrival {
            Arrival::Single(single) => self.mark(single.id) != 0,
            Arrival::Pack(pack) => pack.ids().any(|id| self.mark(id) != 0),
        }
    }

    /// Merges an item, and says whether it changed anything.
    pub(crate) fn merge(&mut self, checked: &Checked, now: Millis) -> Result<bool, Error> {
        let Item { id, parts } = checked.item();
        let (line, old) = self.find(*id)?;
        let joined = checked.fits(&old).and_then(|()| self.join(&old, parts));
        if let (Err(_), Origin::Pack(pack, _)) = (&joined, checked.origin()) {
            self.log.distrust(pack);
        }
        let Some(row) = joined? else { return Ok(false) };
        self.timers.note_leases(&row);
        // In packs, what keeps an entry alive may follow its record. The next sweep collects it if nothing has.
        let whole = !matches!(checked.origin(), Origin::Pack(..));
        let late = whole && line.mark == 0 && self.timers.is_collectable(row.ends(), now);
        if late && self.needed_by_kin(*id, &row).map(|needed| self.timers.is_collectable(needed, now))? {
            return Ok(false);
        }
        let changed = changed_parts(&old, &row);
        let place = match checked.origin() {
            Origin::Pack(pack, position) if !(changed[0] && row.is_outside()) => self.log.adopt(pack, *position),
            Origin::OwnPack(sealer) => self.log.append(*id, parts, sealer),
            _ => self.log.append(*id, &only(&row, changed), &Sealer::Nobody),
        };
        self.enter(*id, line, &old, row, place, now).map(|()| true)
    }

    /// Takes in a pack from the store.
    pub(crate) fn load(&mut self, number: u64, pack: &Pack, now: Millis) -> Result<(), Error> {
        for item in pack.items(&self.id().clone()) {
            let (position, Item { id, mut parts }) = item.map_err(damaged)?;
            // If the shard has grown, an entry that was outside it is fetched again.
            parts.record.take_if(|record| record.is_outside() && !self.excludes(record));
            let (line, old) = self.find(id)?;
            if let Ok(Some(row)) = old.join(&parts) {
                self.timers.note_leases(&row);
                self.enter(id, line, &old, row, Place::new(number, position), now)?;
            }
        }
        self.log.restore(number, pack.bytes().len());
        self.changes.clear();
        self.finished.clear();
        self.ledger.let_go_of_all();
        self.trim_cache();
        Ok(())
    }

    pub(crate) fn poll_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub(crate) fn poll_block_uses(&mut self) -> Vec<(String, bool)> {
        std::mem::take(&mut self.block_uses)
    }

    /// Signs the items that this peer has merged for signing in batches, and gives their packs.
    pub(crate) fn poll_packs(&mut self) -> Vec<Bytes> {
        self.log.poll_packs()
    }

    /// Adds what has changed to a batch for the store.
    pub(crate) fn drain_changes(&mut self, batch: &mut Batch) -> Result<(), Error> {
        self.finished.drain(..).for_each(|id| self.ledger.let_go(id));
        Ok(self.log.drain_changes(batch)?)
    }

    pub(crate) fn id(&self) -> &SpaceId {
        self.log.space()
    }

    pub(crate) fn len(&self) -> usize {
        self.ledger.len()
    }

    /// When the oldest available entry of each type was written.
    pub(crate) fn oldest(&self) -> BTreeMap<Symbol, Millis> {
        self.counts.keys().filter_map(|schema| Some((schema.clone(), self.index.oldest(schema.as_str())?))).collect()
    }

    /// Of the `lines` entries before `end`, those in a `wanted` phase, last first; and the `end` to go on from.
    pub(crate) fn before(
        &mut self,
        end: Option<EntryId>,
        lines: usize,
        wanted: impl Fn(Phase) -> bool,
    ) -> (Vec<EntryId>, Option<EntryId>) {
        let (mut all, mut last) = (self.ledger.before(end.unwrap_or(EntryId::MAX)), None);
        let seen = all.by_ref().take(lines).inspect(|(id, _)| last = Some(*id));
        let ids = seen.filter(|(_, line)| wanted(line.phase)).map(|(id, _)| *id).collect();
        (ids, all.next().and(last))
    }

    pub(crate) fn row(&mut self, id: EntryId) -> Result<Row, Error> {
        self.find(id).map(|(_, row)| row)
    }

    pub(crate) fn phase(&self, id: EntryId) -> Phase {
        self.ledger.line(id).phase
    }

    /// What stands for all that is known of an entry; zero if nothing is.
    pub(crate) fn mark(&self, id: EntryId) -> u64 {
        self.ledger.line(id).mark
    }

    /// See [`Index::candidates`].
    pub(crate) fn candidates(&mut self, pattern: &Pattern, after: Order, limit: usize) -> Result<Vec<Order>, Error> {
        let Some(cause) = pattern.tags.iter().find_map(|test| test.value.as_ref().filter(|_| test.key == CAUSE_TAG))
        else {
            return Ok(self.index.candidates(pattern, after, limit));
        };
        let mut found = Vec::new();
        for id in cause.parse().map(|task| self.results(task)).unwrap_or_default() {
            found.extend(self.row(id)?.record().map(Order::of).filter(|_| self.phase(id) == Phase::Available));
        }
        found.retain(|&order| order > after);
        found.sort_unstable();
        Ok(found)
    }

    /// The results of a task that count.
    pub(crate) fn results(&self, task: EntryId) -> Vec<EntryId> {
        self.outcomes.standing(task).filter(|&id| self.shard.is_none() || self.phase(id) != Phase::Outside).collect()
    }

    /// Whether an entry is a result of a task that is completed here.
    pub(crate) fn backs_completion(&mut self, id: EntryId) -> Result<bool, Error> {
        Ok(self
            .row(id)?
            .record()
            .and_then(Record::task)
            .is_some_and(|task| task != id && self.phase(task) == Phase::Completed))
    }

    /// The entry that a record is a duplicate of.
    pub(crate) fn original(&self, record: &Record) -> Option<EntryId> {
        self.links.original(record)
    }

    /// The entries with a link, oldest first, without duplicates.
    pub(crate) fn linked(&self, link: Link) -> impl Iterator<Item = EntryId> {
        self.links.entries(link).filter(|&id| !matches!(self.phase(id), Phase::Superseded | Phase::Outside))
    }

    /// The task whose outcome is this one's: itself, the one that it duplicates, or its latest retry.
    pub(crate) fn head(&mut self, mut task: EntryId) -> Result<EntryId, Error> {
        // Members choose the links, so they may run in a circle.
        for _ in 0..if self.links.is_empty() { 0 } else { MAX_CHAIN } {
            let next = match self.phase(task) {
                Phase::Superseded => self.row(task)?.record().and_then(|record| self.original(record)),
                phase if phase.is_live() || self.outcomes.has_real_result(task) => None,
                _ => self.linked(Link::retry(task)).last(),
            };
            let Some(next) = next else { break };
            task = next;
        }
        Ok(task)
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.log.passed_bytes() + ROW_BYTES * self.ledger.held()
    }

    pub(crate) fn clear_cache(&mut self) {
        self.ledger.let_go_of_all();
        self.log.clear_cache();
    }

    fn trim_cache(&mut self) {
        if self.cached_bytes() > SCAN_CACHE_BYTES {
            self.clear_cache();
        }
    }

    fn find(&mut self, id: EntryId) -> Result<(Line, Row), Error> {
        let (line, held) = self.ledger.get(id);
        if held.is_some() || line.mark == 0 {
            return Ok((line, held.cloned().unwrap_or_default()));
        }
        self.trim_cache();
        let (mut row, mut last) = (Row::default(), (Place::default(), Row::default()));
        for (part, place) in line.places.into_iter().enumerate().filter(|(_, place)| *place != Place::default()) {
            if place != last.0 {
                last = (place, self.log.read(place)?.parts);
            }
            match part {
                0 => row.record = last.1.record.take(),
                1 => (row.status, row.merged) = (last.1.status.take(), last.1.merged.take()),
                _ => row.take = last.1.take.take(),
            }
        }
        self.ledger.hold(id, line, row.clone());
        Ok((line, row))
    }

    pub(crate) fn join(&self, row: &Row, new: &Row) -> Result<Option<Row>, Refused> {
        let excluded = |record: &&Record| row.is_outside() || row.record.is_none() && self.excludes(record);
        match new.record().filter(excluded) {
            Some(record) => row.join(&Row { record: Some(Arc::new(record.without_payload())), ..new.clone() }),
            None => row.join(new),
        }
    }

    /// Files a row whose new parts are at `place`; and if its record is new, the task and the rivals that it bears on.
    fn enter(&mut self, id: EntryId, line: Line, old: &Row, row: Row, place: Place, now: Millis) -> Result<(), Error> {
        let mut next = line;
        for (at, _) in next.places.iter_mut().zip(changed_parts(old, &row)).filter(|(_, changed)| *changed) {
            self.log.shift(std::mem::replace(at, place), place);
        }
        next.answered |= line.mark == 0 && self.outcomes.is_awaited(id);
        let (mut fallen, mut task) = (Vec::new(), None);
        if let Some(record) = row.record().filter(|_| old.record.is_none()) {
            self.block_uses.extend(record.payload_ref.clone().map(|cid| (cid, true)));
            task = record.task();
            if let Some(task) = task {
                let of_task = self.ledger.line(task);
                let rival =
                    (of_task.answered || of_task.mark == 0).then(|| self.outcomes.standing(task).next()).flatten();
                let rival = rival.map(|rival| self.row(rival)).transpose()?;
                fallen = self.outcomes.add(record, rival.as_ref().and_then(Row::record), of_task.mark != 0);
            }
            fallen.extend(self.outcomes.supersede(self.links.add(record)));
        }
        if task.is_some() || row.is_completed() {
            self.finished.push(id);
        }
        self.file(id, next, Some(old), row, now);
        fallen.into_iter().filter(|&other| other != id).try_for_each(|other| self.refile(other, now))?;
        task.map_or(Ok(()), |task| self.answer(task, now))
    }
}

/// Whether the record, the status and the take have been replaced.
fn changed_parts(old: &Row, new: &Row) -> [bool; 3] {
    fn differ<T>(old: &Option<Arc<T>>, new: &Option<Arc<T>>) -> bool {
        old.as_ref().map(Arc::as_ptr) != new.as_ref().map(Arc::as_ptr)
    }
    let status = differ(&old.status, &new.status) || differ(&old.merged, &new.merged);
    [differ(&old.record, &new.record), status, differ(&old.take, &new.take)]
}

fn only(row: &Row, [record, status, take]: [bool; 3]) -> Row {
    Row {
        record: row.record.as_ref().filter(|_| record).cloned(),
        status: row.status.as_ref().filter(|_| status).cloned(),
        merged: row.merged.as_ref().filter(|_| status).cloned(),
        take: row.take.as_ref().filter(|_| take).cloned(),
    }
}
