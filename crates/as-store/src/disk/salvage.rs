//! Copies what is still sound out of a damaged engine, without changing its files.
//!
//! Table blocks and journal batches carry their own checksums, so no index or manifest is needed to find them.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use bytes::Bytes;
use lsm_tree::CompressionType;
use lsm_tree::file::MAGIC_BYTES;
use lsm_tree::table::block::BlockType;
use lsm_tree::table::block::decoder::ParsedItem;
use lsm_tree::table::{Block, DataBlock};

use super::engine::{Engine, FLUSHES_KEY};
use super::vital::Vital;
use super::{Changes, inspect, journal};
use crate::{Error, VITAL};

const BATCH_BYTES: usize = 4 << 20;

/// Gives `engine` the newest readable value of each key in `former`, and returns how many pairs that makes. If
/// there is a `vital` copy, the vital keys come from it alone.
pub(super) fn copy(former: &Path, vital: Option<&Vital>, engine: &mut Engine) -> Result<usize, Error> {
    let mut salvage =
        Salvage { engine, skips_vital: vital.is_some(), newest: HashMap::new(), batch: Changes::new(), batch_bytes: 0 };
    for keyspace in inspect::keyspaces(former)?.iter().filter(|path| !path.ends_with("0")) {
        for table in inspect::tables(keyspace)? {
            for block in data_blocks(&fs::read(table)?) {
                for item in block.iter().map(|item| item.materialize(block.as_slice())) {
                    let value = (!item.is_tombstone()).then(|| item.value.into());
                    salvage.offer(item.key.seqno, &item.key.user_key, value)?;
                }
            }
        }
    }
    for path in inspect::journals(former)? {
        for record in journal::records(&fs::read(path)?) {
            record.changes.into_iter().try_for_each(|(key, value)| salvage.offer(record.seqno, &key, value))?;
        }
    }
    let vital = vital.map(|vital| vital.pairs.clone()).unwrap_or_default();
    let pairs = vital.len() + salvage.newest.values().filter(|(_, is_present)| *is_present).count();
    salvage.batch.extend(vital.into_iter().map(|(key, value)| (key, Some(value))));
    salvage.engine.write(&salvage.batch)?;
    Ok(pairs)
}

struct Salvage<'a> {
    engine: &'a mut Engine,
    skips_vital: bool,
    /// Each key's highest sequence number so far, and whether it had a value then.
    newest: HashMap<Bytes, (u64, bool)>,
    batch: Changes,
    batch_bytes: usize,
}

impl Salvage<'_> {
    fn offer(&mut self, seqno: u64, key: &[u8], value: Option<Bytes>) -> Result<(), Error> {
        let is_outdated = self.newest.get(key).is_some_and(|(newest, _)| *newest >= seqno);
        if is_outdated || key == FLUSHES_KEY || self.skips_vital && key.starts_with(VITAL.as_bytes()) {
            return Ok(());
        }
        let key = Bytes::copy_from_slice(key);
        self.newest.insert(key.clone(), (seqno, value.is_some()));
        self.batch_bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
        self.batch.insert(key, value);
        if self.batch_bytes >= BATCH_BYTES {
            self.batch_bytes = 0;
            self.engine.write(&std::mem::take(&mut self.batch))?;
        }
        Ok(())
    }
}

fn data_blocks(mut table: &[u8]) -> impl Iterator<Item = DataBlock> {
    std::iter::from_fn(move || {
        loop {
            table = &table[table.windows(MAGIC_BYTES.len()).position(|it| it == MAGIC_BYTES)?..];
            let mut rest = table;
            match Block::from_reader(&mut rest, CompressionType::None) {
                Ok(block) if block.header.block_type == BlockType::Data => {
                    table = rest;
                    return Some(DataBlock::new(block));
                }
                _ => table = &table[1..],
            }
        }
    })
}
