//! The available entries that match one pattern, kept up to date so that no entry is tested twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use as_identity::KeyError;
use as_node::Local;

use crate::Error;
use crate::blocks::Blocks;
use crate::cipher::Cipher;
use crate::item::{Record, Row};
use crate::replica::{Order, Phase, Replica, ordered};
use crate::template::Pattern;

/// The most entries that one turn tests for one pattern, so that a long search does not hold up the rest.
const STRIDE: usize = 2048;

/// Tests entries against patterns.
#[derive(Clone)]
pub(crate) struct Judge {
    pub(crate) local: Arc<Local>,
    pub(crate) blocks: Arc<Blocks>,
    pub(crate) cipher: Cipher,
}

pub(super) enum Verdict {
    No,
    /// With the pattern's bid.
    Yes(f64),
    /// Its block or its key is being fetched.
    Awaited,
}

#[derive(Clone)]
pub(super) struct Matches {
    pub(super) pattern: Arc<Pattern>,
    judge: Judge,
    /// Every match up to here is in `found`.
    scanned: Order,
    /// Each with its bid, which is the same for all outside an auction.
    found: BTreeMap<Order, i64>,
    /// Kept only in an auction.
    cheapest: BTreeSet<(i64, Order)>,
    awaited: BTreeSet<Order>,
}

impl Judge {
    pub(super) fn verdict(&self, pattern: &Pattern, record: &Record) -> Verdict {
        let cid = record.payload_ref.as_deref();
        if !pattern.admits(record) {
            return Verdict::No;
        }
        if let Some(cid) = cid.filter(|cid| !self.blocks.has(cid)) {
            self.blocks.want(cid);
            return Verdict::Awaited;
        }
        if !pattern.reads_payloads() {
            return Verdict::Yes(0.0);
        }
        let Some(payload) = record.payload.clone().or_else(|| self.blocks.read(cid?).ok()?) else {
            cid.inspect(|cid| self.blocks.want(cid));
            return Verdict::Awaited;
        };
        let price = match self.cipher.open(record, &payload) {
            Ok(payload) => pattern.price(&payload).inspect_err(|error| skip(&self.local, record, error)).ok(),
            Err(KeyError::Missing) => return Verdict::Awaited,
            Err(error) => return (skip(&self.local, record, &error), Verdict::No).1,
        };
        price.flatten().map_or(Verdict::No, Verdict::Yes)
    }

    /// Like [`verdict`](Self::verdict), but it leaves a block, or a payload whose key is missing, for the caller to fetch and test.
    pub(crate) fn may_match(&self, pattern: &Pattern, record: &Record) -> bool {
        match record.payload_ref {
            Some(_) => pattern.admits(record),
            None => !matches!(self.verdict(pattern, record), Verdict::No),
        }
    }
}

/// An entry that cannot be decoded is left for a reader that can, and named so that it is not left in silence.
pub(crate) fn skip(local: &Local, Record { id, schema, .. }: &Record, error: &dyn std::fmt::Display) {
    local.notice(format!("skipping entry {id} of type {schema:?}, which cannot be decoded here: {error}"));
}

impl Matches {
    pub(super) fn new(pattern: Arc<Pattern>, judge: Judge) -> Self {
        let (found, cheapest, awaited) = Default::default();
        Self { pattern, judge, scanned: Order::FIRST, found, cheapest, awaited }
    }

    pub(super) fn restart(&mut self) {
        *self = Self::new(self.pattern.clone(), self.judge.clone());
    }

    /// Looks further, among the `eligible`, until `wanted` are known or a stride is done.
    pub(super) fn fill(
        &mut self,
        replica: &mut Replica,
        wanted: usize,
        mut eligible: impl FnMut(Order) -> bool,
    ) -> Result<(), Error> {
        if !self.wants_scan(wanted) {
            return Ok(());
        }
        let (pattern, after, wanted) = (self.pattern.clone(), self.scanned, wanted.max(self.len() + 256));
        self.scanned = Order::LAST;
        let next = scan(replica, &pattern, after, 256, |replica, order| {
            if eligible(order) {
                replica.row(order.id)?.record().inspect(|record| self.add(record));
            }
            Ok(self.len() < wanted || pattern.bid.is_some())
        })?;
        self.scanned = next.unwrap_or(Order::LAST);
        Ok(())
    }

    /// An auction has to price every entry.
    pub(super) fn wants_scan(&self, wanted: usize) -> bool {
        self.scanned != Order::LAST && (self.len() < wanted || wanted > 0 && self.pattern.bid.is_some())
    }

    /// Notes that an entry has become available.
    pub(super) fn add(&mut self, record: &Record) {
        let order = Order::of(record);
        if order > self.scanned || self.found.contains_key(&order) {
            return;
        }
        match self.judge.verdict(&self.pattern, record) {
            Verdict::Yes(bid) => {
                self.found.insert(order, ordered(bid));
                self.cheapest.extend(self.pattern.bid.as_ref().map(|_| (ordered(bid), order)));
            }
            Verdict::Awaited => _ = self.awaited.insert(order),
            Verdict::No => {}
        }
    }

    pub(super) fn remove(&mut self, order: Order) {
        self.found.remove(&order).map(|bid| self.cheapest.remove(&(bid, order)));
        self.awaited.remove(&order);
    }

    /// Tests again the entries whose blocks were missing.
    pub(super) fn revisit(&mut self, replica: &mut Replica) -> Result<(), Error> {
        for order in std::mem::take(&mut self.awaited) {
            if replica.phase(order.id) == Phase::Available {
                replica.row(order.id)?.record().inspect(|record| self.add(record));
            }
        }
        Ok(())
    }

    /// Forgets all but the first `kept`, if there are many more, to find them again when they are wanted.
    pub(super) fn trim(&mut self, kept: usize) {
        if self.len() > 2 * kept
            && self.pattern.bid.is_none()
            && let Some(&first_dropped) = self.found.keys().nth(kept)
        {
            self.found.split_off(&first_dropped);
            self.scanned = self.found.last_key_value().map_or(Order::FIRST, |(&order, _)| order);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.found.len()
    }

    /// The match to take next: the cheapest, or else the first. `spread` passes over up to that many equally urgent.
    pub(super) fn best(&self, spread: usize) -> Option<Order> {
        if self.pattern.bid.is_some() {
            return self.cheapest.first().filter(|_| self.scanned == Order::LAST).map(|&(_, order)| order);
        }
        let rank = self.found.first_key_value()?.0.rank;
        self.found.keys().take_while(|order| order.rank == rank).take(spread % self.len() + 1).last().copied()
    }
}

/// Up to `limit` entries after `after` that match or have a block, and where to go on from if there may be more.
pub(super) fn page(
    replica: &mut Replica,
    pattern: &Pattern,
    after: Order,
    limit: usize,
    judge: &Judge,
) -> Result<(Vec<Row>, Option<Order>), Error> {
    let mut rows = Vec::new();
    let next = scan(replica, pattern, after, limit, |replica, order| {
        let row = replica.row(order.id)?;
        let Some(record) = row.record().filter(|record| judge.may_match(pattern, record)) else { return Ok(true) };
        // One block at a time is enough for a reader's memory.
        let inline = record.payload.is_some();
        rows.push(row);
        Ok(inline && rows.len() < limit)
    })?;
    Ok((rows, next))
}

/// Visits candidates in order until `visit` says no more or a stride is done. Gives where it stopped, if not the end.
fn scan(
    replica: &mut Replica,
    pattern: &Pattern,
    mut last: Order,
    step: usize,
    mut visit: impl FnMut(&mut Replica, Order) -> Result<bool, Error>,
) -> Result<Option<Order>, Error> {
    let (mut tested, mut step) = (0, step.clamp(1, STRIDE));
    loop {
        let candidates = replica.candidates(pattern, last, step)?;
        for &order in &candidates {
            (last, tested) = (order, tested + 1);
            if !visit(replica, order)? || tested == STRIDE {
                return Ok(Some(last));
            }
        }
        if candidates.len() != step {
            return Ok(None);
        }
        step *= 2;
    }
}
