//! Strikes against members that send what no honest peer would, and the quarantine that follows.

use std::collections::BTreeMap;

use as_wire::{Millis, PeerId};

const STRIKES: Millis = 16;
/// How long a strike takes to wear off, so that rare faults never add up.
const DECAY: Millis = 60_000;
const QUARANTINE: Millis = 600_000;
const TRACKED: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Conduct(BTreeMap<PeerId, Standing>);

#[derive(Debug, Default)]
struct Standing {
    /// When its last strike will have worn off.
    clean: Millis,
    /// When its quarantine ends.
    free: Millis,
}

impl Conduct {
    /// Says whether this strike starts a quarantine.
    pub(crate) fn strike(&mut self, peer: &PeerId, uptime: Millis) -> bool {
        if self.0.len() >= TRACKED && !self.0.contains_key(peer) {
            let mildest = self.0.iter().min_by_key(|(_, it)| it.clean.max(it.free)).map(|(peer, _)| peer.clone());
            mildest.map(|peer| self.0.remove(&peer));
        }
        let standing = self.0.entry(peer.clone()).or_default();
        standing.clean = standing.clean.max(uptime) + DECAY;
        let out = standing.clean - uptime > (STRIKES - 1) * DECAY;
        if out {
            *standing = Standing { clean: uptime, free: uptime + QUARANTINE };
        }
        out
    }

    pub(crate) fn is_quarantined(&self, peer: &PeerId, uptime: Millis) -> bool {
        self.0.get(peer).is_some_and(|standing| uptime < standing.free)
    }
}
