//! Holding a space to its fleet-wide [`Limit`]s.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use as_wire::{Symbol, payload};
use tokio::time::Instant;

use crate::replica::{Order, Replica};
use crate::{Error, Limit, Template};

const MINUTE: Duration = Duration::from_mins(1);

/// Every replica counts the starts, so that a new dispatcher knows those of the last minute.
#[derive(Default)]
pub(super) struct Limits {
    /// The latest for each type, unless the space's entries of that kind have changed.
    in_force: Option<Vec<Limit>>,
    starts: BTreeMap<Option<String>, VecDeque<Instant>>,
    /// When a start that is in the way will be a minute old.
    frees: Option<Instant>,
}

impl Limits {
    pub(super) fn invalidate(&mut self) {
        self.in_force = None;
    }

    pub(super) fn in_force(&mut self, replica: &mut Replica) -> Result<&[Limit], Error> {
        if self.in_force.is_none() {
            let mut latest = BTreeMap::new();
            for order in replica.candidates(&Template::<Limit>::new().pattern, Order::FIRST, usize::MAX)? {
                let row = replica.row(order.id)?;
                let limit = row.record().and_then(|record| payload::decode::<Limit>(record.payload.as_ref()?).ok());
                latest.extend(limit.map(|limit| (limit.schema.clone(), limit)));
            }
            self.in_force = Some(latest.into_values().filter(|it| it.running.or(it.per_minute).is_some()).collect());
        }
        Ok(self.in_force.as_deref().unwrap_or_default())
    }

    pub(super) fn note_start(&mut self, schema: &Symbol) {
        for limit in self.in_force.iter().flatten().filter(|it| it.per_minute.is_some() && it.covers(schema)) {
            let starts = self.starts.entry(limit.schema.clone()).or_default();
            while starts.pop_front_if(|start| start.elapsed() >= MINUTE).is_some() {}
            starts.push_back(Instant::now());
        }
    }

    /// How many more tasks of a type may start now, given the types of those `granted` and not yet claimed.
    pub(super) fn allowance<'a>(
        &mut self,
        schema: &Symbol,
        granted: impl Iterator<Item = &'a Symbol> + Clone,
        replica: &mut Replica,
    ) -> Result<usize, Error> {
        let mut allowance = usize::MAX;
        for limit in self.in_force(replica)?.to_vec().iter().filter(|limit| limit.covers(schema)) {
            let granted = granted.clone().filter(|schema| limit.covers(schema)).count();
            let running: u64 = replica.counts().iter().filter(|it| limit.covers(it.0)).map(|it| it.1.claimed).sum();
            let starts = self.starts.entry(limit.schema.clone()).or_default();
            while starts.pop_front_if(|start| start.elapsed() >= MINUTE).is_some() {}
            self.frees = self.frees.into_iter().chain(starts.front().map(|&start| start + MINUTE)).min();
            for (most, used) in [(limit.running, running as usize), (limit.per_minute, starts.len())] {
                allowance =
                    allowance.min(most.map_or(usize::MAX, |most| (most as usize).saturating_sub(used + granted)));
            }
        }
        Ok(allowance)
    }

    pub(super) fn tick(&mut self) {
        self.frees.take_if(|frees| *frees <= Instant::now());
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.frees
    }
}
