//! The blocks in the store, and which of them are needed.
//!
//! `block/GROUP/CID` holds a block's length, negative until it is whole. `part/GROUP/CID/N` holds its parts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use as_node::{Error, Local};
use as_store::{Batch, Flush};
use as_wire::{Bytes, GroupId, Wire};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::MAX_BLOCK_BYTES;

pub(super) const PART_BYTES: usize = 256 << 10;
/// How long a block is kept with no entry that names it, since it is stored before its entry is written.
const UNCLAIMED: Duration = Duration::from_hours(1);
/// How long one is kept after its last entry has gone, for whoever is still reading or storing it.
const LINGER: Duration = Duration::from_mins(1);

pub(super) struct Shelf {
    local: Arc<Local>,
    group: GroupId,
    blocks: Mutex<BTreeMap<String, Block>>,
}

struct Block {
    /// As in the store, or zero if nothing is there.
    length: i64,
    /// How many entries name it.
    uses: usize,
    /// It stays until then even with no uses.
    kept: Instant,
}

impl Shelf {
    pub(super) fn load(local: Arc<Local>, group: GroupId) -> Result<Self, Error> {
        let (shelf, store) = (Self { local: local.clone(), group, blocks: Mutex::default() }, local.store()?);
        let prefix = shelf.key("");
        for pair in store.scan(prefix.as_bytes()) {
            let (key, value) = pair?;
            let length = i64::from_bytes(&value).map_err(|error| as_store::Error::Damaged(error.to_string()))?;
            let length = if length.unsigned_abs() > MAX_BLOCK_BYTES as u64 { 0 } else { length };
            shelf.edit(&String::from_utf8_lossy(&key[prefix.len()..]), |block| block.length = length);
        }
        Ok(shelf)
    }

    /// The length of a block that is here and whole.
    pub(super) fn length(&self, cid: &str) -> Option<usize> {
        self.blocks.lock().get(cid)?.length.try_into().ok().filter(|&length| length > 0)
    }

    pub(super) fn is_used(&self, cid: &str) -> bool {
        self.blocks.lock().get(cid).is_some_and(|block| block.uses > 0)
    }

    pub(super) fn count_use(&self, cid: &str, used: bool) {
        self.edit(cid, |block| match used {
            true => (block.uses, block.kept) = (block.uses + 1, Instant::now()),
            false => block.uses = block.uses.saturating_sub(1),
        });
    }

    /// Notes that an entry is about to name a block.
    pub(super) fn expect(&self, cid: &str) {
        self.edit(cid, |block| block.kept = Instant::now() + UNCLAIMED);
    }

    pub(super) fn touch(&self, cid: &str) {
        self.edit(cid, |_| ());
    }

    pub(super) fn part(&self, cid: &str, number: usize) -> Result<Option<Bytes>, Error> {
        Ok(self.local.store()?.get(self.part_key(cid, number).as_bytes())?)
    }

    pub(super) fn read(&self, cid: &str) -> Result<Option<Bytes>, Error> {
        let Some(length) = self.length(cid) else { return Ok(None) };
        let mut whole = Vec::with_capacity(length);
        for number in 0..length.div_ceil(PART_BYTES) {
            let Some(part) = self.part(cid, number)? else {
                // A repaired store may have lost a part, which a member can supply again.
                self.edit(cid, |block| block.length = -block.length.abs());
                return Ok(None);
            };
            whole.extend_from_slice(&part);
        }
        Ok(Some(whole.into()))
    }

    /// Stores one part of a block of `length` bytes.
    pub(super) fn put_part(&self, cid: &str, length: usize, number: usize, part: Bytes) -> Result<Flush, Error> {
        let mut batch = self.header(cid, -(length as i64));
        batch.put(self.part_key(cid, number), part);
        Ok(self.local.store()?.commit(batch))
    }

    /// Says that every part is stored, and that they hash to `cid`.
    pub(super) async fn seal(&self, cid: &str, length: usize) -> Result<(), Error> {
        Ok(self.local.store()?.commit(self.header(cid, length as i64)).await?)
    }

    /// Deletes the blocks that nothing needs.
    pub(super) fn sweep(&self) -> Result<(), Error> {
        let (mut batch, now) = (Batch::default(), Instant::now());
        for (cid, block) in self.blocks.lock().extract_if(.., |_, it| it.uses == 0 && it.kept <= now) {
            let parts = (block.length.unsigned_abs() as usize).div_ceil(PART_BYTES);
            (0..parts).for_each(|number| batch.delete(self.part_key(&cid, number)));
            batch.delete(self.key(&cid));
        }
        if !batch.changes.is_empty() {
            drop(self.local.store()?.commit(batch));
        }
        Ok(())
    }

    fn header(&self, cid: &str, length: i64) -> Batch {
        self.edit(cid, |block| block.length = length);
        Batch { changes: vec![(self.key(cid).into(), Some(length.to_bytes()))] }
    }

    fn edit(&self, cid: &str, edit: impl FnOnce(&mut Block)) {
        let (mut blocks, now) = (self.blocks.lock(), Instant::now());
        let block = blocks.entry(cid.into()).or_insert(Block { length: 0, uses: 0, kept: now + UNCLAIMED });
        edit(block);
        block.kept = block.kept.max(now + LINGER);
    }

    fn key(&self, cid: &str) -> String {
        format!("block/{}/{cid}", self.group)
    }

    fn part_key(&self, cid: &str, number: usize) -> String {
        format!("part/{}/{cid}/{number:05}", self.group)
    }
}
