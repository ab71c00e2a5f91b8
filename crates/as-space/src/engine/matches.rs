//! The available entries that match one pattern, kept up to date so that no entry is tested twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use as_node::Local;
use as_wire::space::Record;
use tokio::time::Instant;

use crate::Error;
use crate::replica::{Order, Replica, Row};
use crate::template::Pattern;

/// The most entries that one turn tests for one pattern, so that a long search does not hold up the rest.
const STRIDE: usize = 2048;

pub(super) struct Matches {
    pub(super) pattern: Arc<Pattern>,
    local: Arc<Local>,
    /// Matches lie after this.
    start: Order,
    /// Every match up to here is in `found`.
    scanned: Order,
    /// Each with when it was found.
    found: BTreeMap<Order, Instant>,
}

impl Matches {
    pub(super) fn new(pattern: Arc<Pattern>, local: Arc<Local>, start: Order) -> Self {
        Self { pattern, local, start, scanned: start, found: BTreeMap::new() }
    }

    /// Starts afresh if the entries to look at have changed.
    pub(super) fn start_after(&mut self, start: Order) {
        if start != self.start {
            *self = Self::new(self.pattern.clone(), self.local.clone(), start);
        }
    }

    /// Looks further, until `wanted` are known or a stride is done.
    pub(super) fn fill(&mut self, replica: &mut Replica, wanted: usize) -> Result<(), Error> {
        if self.wants_scan(wanted) {
            let (rows, next) = page(replica, &self.pattern, self.scanned, (wanted - self.len()).max(256), &self.local)?;
            self.found.extend(rows.iter().filter_map(Row::record).map(|record| (Order::of(record), Instant::now())));
            self.scanned = next.unwrap_or(Order::LAST);
        }
        Ok(())
    }

    pub(super) fn wants_scan(&self, wanted: usize) -> bool {
        self.len() < wanted && self.scanned != Order::LAST
    }

    /// Notes that an entry has become available, or is no longer.
    pub(super) fn update(&mut self, record: &Record, available: bool) {
        let order = Order::of(record);
        if !available {
            self.found.remove(&order);
        } else if self.start < order && order <= self.scanned && is_match(&self.pattern, record, &self.local) {
            self.found.insert(order, Instant::now());
        }
    }

    pub(super) fn len(&self) -> usize {
        self.found.len()
    }

    /// The matches known, oldest first, each with when it was found.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Order, Instant)> + Clone {
        self.found.iter().map(|(&order, &found)| (order, found))
    }
}

/// Up to `limit` matches after `after`, and where to go on from if there may be more.
pub(super) fn page(
    replica: &mut Replica,
    pattern: &Pattern,
    after: Order,
    limit: usize,
    local: &Local,
) -> Result<(Vec<Row>, Option<Order>), Error> {
    let (mut rows, mut last, mut tested, mut step) = (Vec::new(), after, 0, limit.clamp(1, STRIDE));
    loop {
        let candidates = replica.candidates(pattern, last, step);
        for &order in &candidates {
            let row = replica.row(order.id)?;
            if row.record().is_some_and(|record| is_match(pattern, record, local)) {
                rows.push(row);
            }
            (last, tested) = (order, tested + 1);
            if rows.len() == limit || tested == STRIDE {
                return Ok((rows, Some(last)));
            }
        }
        if candidates.len() != step {
            return Ok((rows, None));
        }
        step *= 2;
    }
}

/// An entry that cannot be decoded is left for a reader that can, and named so that it is not left in silence.
fn is_match(pattern: &Pattern, record: &Record, local: &Local) -> bool {
    pattern.matches(record).unwrap_or_else(|error| {
        local.notice(format!(
            "skipping entry {} of type {:?}, which cannot be decoded here: {error}",
            record.id, record.schema
        ));
        false
    })
}
