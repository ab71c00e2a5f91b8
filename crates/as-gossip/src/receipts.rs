//! Following bundles until their receipts are in.

use std::collections::BTreeMap;

use as_membership::Membership;
use as_wire::{Millis, PeerId};

use crate::{DURABLE, Receipt, Stage, Wants};

/// How long a linked member may take to say that it has seen a bundle.
const SEEN_PATIENCE: Millis = 2_000;
/// How long the durable members may take to flush one.
const STORED_PATIENCE: Millis = 15_000;

/// How a publication fared. Each wanted report comes exactly once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Report {
    /// Every member that was sent the bundle has applied it, or will not say.
    Seen {
        /// Every member that anyone knows of has applied it. Links keep order, so whatever they published
        /// before that has arrived here too.
        by_all: bool,
    },
    /// Whether another durable member has flushed it.
    Stored(bool),
}

/// The bundles that await receipts, each with the publisher's token `T`.
#[derive(Debug)]
pub struct Receipts<T> {
    serial: i64,
    open: BTreeMap<i64, Open<T>>,
    reports: Vec<(T, Report)>,
}

#[derive(Debug)]
struct Open<T> {
    token: T,
    sent: Millis,
    /// Who owes each receipt; `None` once reported, or if unwanted.
    unseen: Option<Vec<PeerId>>,
    unstored: Option<Vec<PeerId>>,
    by_all: bool,
    stored: bool,
}

impl<T: Clone> Receipts<T> {
    /// Numbers bundles from `first`, which should be random, so that a receipt from an earlier run fits nothing.
    pub fn new(first: u32) -> Self {
        Self { serial: first.into(), open: BTreeMap::new(), reports: Vec::new() }
    }

    /// Starts following a bundle that goes to `recipients`, and gives its serial.
    pub fn open(&mut self, token: T, wants: Wants, view: &Membership, recipients: &[PeerId], uptime: Millis) -> i64 {
        let durable = |peer: &&PeerId| view.member(peer).is_some_and(|member| member.ad.has_hint(DURABLE));
        let mut open = Open {
            token,
            sent: uptime,
            unseen: wants.seen.then(|| recipients.to_vec()),
            unstored: wants.stored.then(|| recipients.iter().filter(durable).cloned().collect()),
            by_all: recipients.len() == view.members().count(),
            stored: false,
        };
        self.serial += 1;
        if open.report(&mut self.reports) {
            self.open.insert(self.serial, open);
        }
        self.serial
    }

    /// Handles a member's receipt.
    pub fn handle_receipt(&mut self, from: &PeerId, receipt: &Receipt) {
        let Some(open) = self.open.get_mut(&receipt.serial) else { return };
        match receipt.stage {
            Stage::Seen => _ = strike_off(&mut open.unseen, from),
            Stage::SeenByPart => open.by_all &= !strike_off(&mut open.unseen, from),
            Stage::Stored => open.stored |= strike_off(&mut open.unstored, from),
            Stage::NotStored => _ = strike_off(&mut open.unstored, from),
        }
        if !open.report(&mut self.reports) {
            self.open.remove(&receipt.serial);
        }
    }

    /// Stops waiting for a member that is out of reach.
    pub fn handle_lost(&mut self, peer: &PeerId) {
        self.open.retain(|_, open| {
            open.by_all &= !strike_off(&mut open.unseen, peer);
            strike_off(&mut open.unstored, peer);
            open.report(&mut self.reports)
        });
    }

    /// Stops waiting for receipts that are overdue.
    pub fn tick(&mut self, uptime: Millis) {
        self.open.retain(|_, open| {
            if uptime - open.sent >= SEEN_PATIENCE {
                open.by_all = false;
                open.unseen.iter_mut().for_each(Vec::clear);
            }
            if uptime - open.sent >= STORED_PATIENCE {
                open.unstored.iter_mut().for_each(Vec::clear);
            }
            open.report(&mut self.reports)
        });
    }

    /// The reports that are due.
    pub fn poll_reports(&mut self) -> Vec<(T, Report)> {
        std::mem::take(&mut self.reports)
    }
}

impl<T: Clone> Open<T> {
    /// Reports what is settled, and says whether anything is not.
    fn report(&mut self, reports: &mut Vec<(T, Report)>) -> bool {
        if self.unseen.take_if(|owing| owing.is_empty()).is_some() {
            reports.push((self.token.clone(), Report::Seen { by_all: self.by_all }));
        }
        if self.unstored.take_if(|owing| self.stored || owing.is_empty()).is_some() {
            reports.push((self.token.clone(), Report::Stored(self.stored)));
        }
        self.unseen.is_some() || self.unstored.is_some()
    }
}

fn strike_off(owing: &mut Option<Vec<PeerId>>, peer: &PeerId) -> bool {
    owing.as_mut().is_some_and(|owing| owing.extract_if(.., |other| other == peer).count() > 0)
}
