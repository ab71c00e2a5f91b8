//! A replica's packs in the store. Each stays for as long as some entry's latest part is in it.
//!
//! The key is `space/GROUP/`, the pack's number as eight bytes, then the space's name. `GROUP` is eight bytes of the
//! hash of the group's id. A group's packs are numbered together, so that the store is only ever appended to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use as_identity::Identity;
use as_store::{Batch, Error, Store};
use as_wire::{Bytes, EntryId, GroupId, SpaceId, sha256};
use rustc_hash::FxHashMap;

use crate::item::{Item, Row};
use crate::pack::{Pack, PackWriter, Sealer};

/// Where an item is: its pack's number in five bytes, and its position. All zeros is nowhere.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place([u8; 6]);

/// What the replicas of one group's spaces share.
#[derive(Clone)]
pub(crate) struct Shelf {
    store: Arc<dyn Store>,
    group: GroupId,
    prefix: Arc<[u8]>,
    last_number: Arc<AtomicU64>,
    identity: Option<Identity>,
}

pub(super) struct Log {
    shelf: Shelf,
    name: String,
    space: SpaceId,
    /// How many parts are in use in each pack.
    uses: FxHashMap<u64, u32>,
    /// Packs that may have fallen out of use since the last commit.
    emptied: Vec<u64>,
    /// Members' packs that have come since then, with the positions that were of use.
    arrived: Vec<(u64, Arc<Pack>, Vec<u8>)>,
    /// Those among them with an item that was refused. What is stored is believed, so that item must not be.
    flawed: Vec<Arc<Pack>>,
    /// The packs that are being written: the unsigned one, and one for each key of this peer's.
    open: Vec<(Sealer, u64, PackWriter)>,
    closed: Vec<(u64, Bytes)>,
    unpublished: Vec<Bytes>,
    cache: FxHashMap<u64, Arc<Pack>>,
    /// The size of the packs that have passed through since the cache was cleared. Cached rows may hold on to them.
    passed: usize,
}

impl Place {
    pub(crate) fn new(number: u64, position: u8) -> Self {
        let [_, _, rest @ ..] = (number << 8 | u64::from(position)).to_be_bytes();
        Self(rest)
    }

    pub(super) fn number(self) -> u64 {
        self.0[..5].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    pub(super) fn position(self) -> u8 {
        self.0[5]
    }
}

impl Shelf {
    /// With no `identity`, nothing can be signed in batches.
    pub(crate) fn new(store: Arc<dyn Store>, group: &GroupId, identity: Option<Identity>) -> Self {
        let prefix = [b"space/", &sha256(group.as_str().as_bytes())[..8], b"/"].concat().into();
        Self { store, group: group.clone(), prefix, last_number: Arc::default(), identity }
    }

    /// Every stored pack, oldest first, with the name of its space and its number.
    pub(crate) fn scan(&self) -> impl Iterator<Item = Result<(String, u64, Pack), Error>> {
        self.store.scan(&self.prefix).map(|pair| {
            let (key, value) = pair?;
            let (number, name) =
                key[self.prefix.len()..].split_first_chunk().ok_or_else(|| damaged("its key is short"))?;
            let number = Some(u64::from_be_bytes(*number)).filter(|number| (1..1 << 40).contains(number));
            let number = number.ok_or_else(|| damaged("its number does not fit a place"))?;
            self.last_number.fetch_max(number, Ordering::Relaxed);
            Ok((str::from_utf8(name).map_err(damaged)?.into(), number, Pack::parse(value).map_err(damaged)?))
        })
    }

    fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }
}

impl Log {
    pub(super) fn new(shelf: Shelf, name: &str) -> Self {
        let (uses, emptied, arrived, flawed, open, closed, unpublished, cache, passed) = Default::default();
        let (space, name) = (shelf.group.space(name), name.into());
        Self { shelf, name, space, uses, emptied, arrived, flawed, open, closed, unpublished, cache, passed }
    }

    pub(super) fn space(&self) -> &SpaceId {
        &self.space
    }

    /// Adds an item to the pack that `sealer` will sign.
    pub(super) fn append(&mut self, id: EntryId, parts: &Row, sealer: &Sealer) -> Place {
        let at = self.open.iter().position(|open| open.0 == *sealer).unwrap_or(self.open.len());
        if at == self.open.len() {
            self.open.push((sealer.clone(), self.shelf.next_number(), PackWriter::default()));
        }
        let (_, number, writer) = &mut self.open[at];
        let (number, position) = (*number, writer.add(id, parts));
        if writer.is_full() {
            self.close(|_, open| open == number);
        }
        Place::new(number, position)
    }

    /// The packs in use, oldest first.
    pub(super) fn numbers(&self) -> Vec<u64> {
        let mut numbers: Vec<_> = self.uses.keys().copied().collect();
        numbers.sort_unstable();
        numbers
    }

    /// Keeps an item of a member's pack.
    pub(super) fn adopt(&mut self, pack: &Arc<Pack>, position: u8) -> Place {
        if self.arrived.last().is_none_or(|(_, last, _)| !Arc::ptr_eq(last, pack)) {
            self.arrived.push((self.shelf.next_number(), pack.clone(), Vec::new()));
        }
        let (number, _, positions) = self.arrived.last_mut().expect("there is one by now");
        positions.push(position);
        Place::new(*number, position)
    }

    pub(super) fn distrust(&mut self, pack: &Arc<Pack>) {
        if !self.flawed.last().is_some_and(|last| Arc::ptr_eq(last, pack)) {
            self.flawed.push(pack.clone());
        }
    }

    /// Notes a pack from the store, which is deleted unless some part of it is put to use.
    pub(super) fn restore(&mut self, number: u64, bytes: usize) {
        self.passed += bytes;
        if !self.uses.contains_key(&number) {
            self.emptied.push(number);
        }
    }

    /// Notes that a part which was at `from` is at `to` now.
    pub(super) fn shift(&mut self, from: Place, to: Place) {
        if to != Place::default() {
            *self.uses.entry(to.number()).or_default() += 1;
        }
        if let Some(uses) = self.uses.get_mut(&from.number()) {
            *uses -= 1;
            if *uses == 0 {
                self.uses.remove(&from.number());
                self.emptied.push(from.number());
            }
        }
    }

    /// Signs what this peer has appended, and gives the packs that have yet to be published.
    pub(super) fn poll_packs(&mut self) -> Vec<Bytes> {
        self.close(|sealer, _| *sealer != Sealer::Nobody);
        std::mem::take(&mut self.unpublished)
    }

    pub(super) fn read(&mut self, place: Place) -> Result<Item, Error> {
        self.pack(place.number())?.item(place.position(), &self.space).map_err(damaged)
    }

    pub(super) fn pack(&mut self, number: u64) -> Result<Arc<Pack>, Error> {
        let arrived = || self.arrived.iter().find(|it| it.0 == number).map(|it| &it.1);
        if let Some(pack) = self.cache.get(&number).or_else(arrived) {
            return Ok(pack.clone());
        }
        self.close(|_, open| open == number);
        let bytes = match self.closed.iter().find(|it| it.0 == number) {
            Some((_, bytes)) => bytes.clone(),
            None => self.shelf.store.get(&self.key(number))?.ok_or_else(|| damaged("it is missing"))?,
        };
        // A small value is a slice of one of the store's blocks, which stays in memory with it.
        self.passed += bytes.len().max(16 << 10);
        let pack = Arc::new(Pack::parse(bytes).map_err(damaged)?);
        self.cache.insert(number, pack.clone());
        Ok(pack)
    }

    /// Adds what has changed to a batch.
    pub(super) fn drain_changes(&mut self, batch: &mut Batch) -> Result<(), Error> {
        self.close(|_, _| true);
        let flawed = std::mem::take(&mut self.flawed);
        for (number, pack, mut positions) in std::mem::take(&mut self.arrived) {
            positions.sort_unstable();
            let mostly = 2 * pack.weight(&positions) + 2048 >= pack.bytes().len();
            let whole = mostly && !flawed.iter().any(|it| Arc::ptr_eq(it, &pack));
            let kept = if whole { pack.bytes().clone() } else { pack.select(&positions).map_err(damaged)? };
            self.closed.push((number, kept));
        }
        for (number, bytes) in std::mem::take(&mut self.closed) {
            self.passed += bytes.len();
            if self.uses.contains_key(&number) {
                batch.put(self.key(number), bytes);
            }
        }
        for number in std::mem::take(&mut self.emptied).into_iter().filter(|number| !self.uses.contains_key(number)) {
            self.cache.remove(&number);
            batch.delete(self.key(number));
        }
        Ok(())
    }

    pub(super) fn passed_bytes(&self) -> usize {
        self.passed
    }

    pub(super) fn clear_cache(&mut self) {
        (self.cache, self.passed) = Default::default();
        self.uses.shrink_to(2 * self.uses.len());
    }

    fn close(&mut self, due: impl Fn(&Sealer, u64) -> bool) {
        for (sealer, number, writer) in self.open.extract_if(.., |(sealer, number, _)| due(sealer, *number)) {
            let bytes = writer.finish(&sealer, self.shelf.identity.as_ref(), &self.space);
            self.unpublished.extend((sealer != Sealer::Nobody).then(|| bytes.clone()));
            self.closed.push((number, bytes));
        }
    }

    fn key(&self, number: u64) -> Vec<u8> {
        [&self.shelf.prefix[..], &number.to_be_bytes(), self.name.as_bytes()].concat()
    }
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Damaged(format!("a pack of entries cannot be read: {cause}"))
}
