//! Following bundles until another member has flushed them.

use std::collections::BTreeMap;

use as_membership::Membership;
use as_wire::{Millis, PeerId};

use crate::{DURABLE, Receipt};

/// How long the durable members may take to flush a bundle.
const PATIENCE: Millis = 15_000;

/// The bundles that await a receipt, each with the publisher's token `T`.
#[derive(Debug)]
pub struct Receipts<T> {
    serial: i64,
    open: BTreeMap<i64, Open<T>>,
    reports: Vec<(T, bool)>,
}

#[derive(Debug)]
struct Open<T> {
    token: T,
    sent: Millis,
    owing: Vec<PeerId>,
}

impl<T> Receipts<T> {
    /// Numbers bundles from `first`, which should be random, so that a receipt from an earlier run fits nothing.
    pub fn new(first: u32) -> Self {
        Self { serial: first.into(), open: BTreeMap::new(), reports: Vec::new() }
    }

    /// Starts following a bundle that goes to `recipients`, and gives its serial.
    pub fn open(&mut self, token: T, view: &Membership, recipients: &[PeerId], uptime: Millis) -> i64 {
        let durable = |peer: &&PeerId| view.member(peer).is_some_and(|member| member.ad.has_hint(DURABLE));
        let owing: Vec<_> = recipients.iter().filter(durable).cloned().collect();
        self.serial += 1;
        if owing.is_empty() {
            self.reports.push((token, false));
        } else {
            self.open.insert(self.serial, Open { token, sent: uptime, owing });
        }
        self.serial
    }

    /// Handles a member's receipt.
    pub fn handle_receipt(&mut self, from: &PeerId, &Receipt { serial, stored }: &Receipt) {
        let Some(open) = self.open.get_mut(&serial).filter(|open| open.owing.contains(from)) else { return };
        open.owing.retain(|peer| peer != from);
        if stored || open.owing.is_empty() {
            self.reports.extend(self.open.remove(&serial).map(|open| (open.token, stored)));
        }
    }

    /// Stops waiting for a member that is out of reach.
    pub fn handle_lost(&mut self, lost: &PeerId) {
        self.open.values_mut().for_each(|open| open.owing.retain(|peer| peer != lost));
        self.give_up(|open| open.owing.is_empty());
    }

    /// Stops waiting for receipts that are overdue.
    pub fn tick(&mut self, uptime: Millis) {
        self.give_up(|open| uptime - open.sent >= PATIENCE);
    }

    /// Each settled bundle's token, once, with whether another durable member has flushed it.
    pub fn poll_reports(&mut self) -> Vec<(T, bool)> {
        std::mem::take(&mut self.reports)
    }

    fn give_up(&mut self, hopeless: impl Fn(&Open<T>) -> bool) {
        self.reports.extend(self.open.extract_if(.., |_, open| hopeless(open)).map(|(_, open)| (open.token, false)));
    }
}
