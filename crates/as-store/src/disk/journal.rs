//! Reads fjall's journal past the damage at which fjall stops.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::Path;

use bytes::{Buf, Bytes};
use xxhash_rust::xxh3::xxh3_64;

use super::engine::FLUSHES_KEY;
use super::files;

const START: u8 = 1;
const ITEM: u8 = 2;
const END: u8 = 3;
const TRAILER: &[u8] = b"FJL\x03";

/// A batch whose checksum holds.
pub(super) struct Record {
    place: Range<usize>,
    pub(super) seqno: u64,
    pub(super) changes: Vec<(Bytes, Option<Bytes>)>,
}

/// Every sound batch, in order.
pub(super) fn records(journal: &[u8]) -> impl Iterator<Item = Record> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let record = (from..journal.len()).filter(|&at| journal[at] == START).find_map(|at| record(journal, at))?;
        from = record.place.end;
        Some(record)
    })
}

/// A power cut can store the end of the last batch without its middle, which fjall takes for damage. Cuts such a
/// batch off, provided that all before it is sound and reaches flush number `expected`. Says whether it did.
pub(super) fn cut_torn_tail(path: &Path, expected: u64) -> io::Result<bool> {
    let journal = fs::read(path)?;
    let (mut end, mut flushes) = (0, 0);
    for record in records(&journal) {
        if record.place.start != end {
            return Ok(false);
        }
        end = record.place.end;
        let number = record.changes.last().filter(|(key, _)| key == FLUSHES_KEY);
        flushes = number.and_then(|(_, value)| files::number(value.as_ref()?)).unwrap_or(0);
    }
    if flushes < expected || journal[end..].windows(TRAILER.len()).filter(|it| *it == TRAILER).count() != 1 {
        return Ok(false);
    }
    File::options().write(true).open(path)?.set_len(end as u64)?;
    Ok(true)
}

fn record(journal: &[u8], at: usize) -> Option<Record> {
    let mut rest = &journal[at + 1..];
    let (count, seqno) = (rest.try_get_u32_le().ok()?, rest.try_get_u64_le().ok()?);
    let body = rest;
    let items = (0..count).map(|_| Item::split_off(&mut rest)).collect::<Option<Vec<_>>>()?;
    let body = &body[..body.len() - rest.len()];
    rest = rest.strip_prefix(&[END])?;
    let checksum = rest.try_get_u64_le().ok()?;
    rest = rest.strip_prefix(TRAILER).filter(|_| checksum == xxh3_64(body))?;
    let changes = items.iter().map(Item::change).collect();
    Some(Record { place: at..journal.len() - rest.len(), seqno, changes })
}

struct Item<'a> {
    is_deletion: bool,
    key: &'a [u8],
    stored: &'a [u8],
}

impl<'a> Item<'a> {
    fn split_off(rest: &mut &'a [u8]) -> Option<Self> {
        let mut header = rest.split_off(..21)?.strip_prefix(&[ITEM])?;
        let (is_deletion, _compression, _keyspace) = (header.get_u8() != 0, header.get_u8(), header.get_u64_le());
        let (key_length, _value_length, stored_length) =
            (header.get_u16_le(), header.get_u32_le(), header.get_u32_le());
        let (key, stored) = (rest.split_off(..key_length.into())?, rest.split_off(..stored_length as usize)?);
        Some(Self { is_deletion, key, stored })
    }

    fn change(&self) -> (Bytes, Option<Bytes>) {
        (Bytes::copy_from_slice(self.key), (!self.is_deletion).then(|| Bytes::copy_from_slice(self.stored)))
    }
}
