//! Keeping takers on different peers out of each other's way.
//!
//! Left alone, every idle taker would race for the same oldest entry, and all but one would waste a claim. So the
//! peers that have lately claimed a type share its entries out by hash, and each tries its own share first. It is
//! only a courtesy: the claim lattice decides whatever they do.

use std::collections::BTreeMap;
use std::time::Duration;

use as_wire::{EntryId, PeerId, Symbol};
use tokio::time::Instant;

/// A peer that has not claimed for this long is taken to be busy or gone.
const MEMORY: Duration = Duration::from_secs(1);

pub(super) struct Rivals {
    me: PeerId,
    claimed: BTreeMap<(Symbol, PeerId), Instant>,
}

/// This peer's place among the takers of one type.
#[derive(Debug, Clone, Copy)]
pub(super) struct Share {
    place: u32,
    of: u32,
}

impl Rivals {
    pub(super) fn new(me: PeerId) -> Self {
        Self { me, claimed: BTreeMap::new() }
    }

    pub(super) fn note(&mut self, schema: &Symbol, peer: PeerId) {
        if peer != self.me && self.claimed.insert((schema.clone(), peer), Instant::now()).is_none() {
            self.claimed.retain(|_, at| at.elapsed() < MEMORY);
        }
    }

    pub(super) fn share(&self, schema: Option<&str>) -> Share {
        let rivals = self.claimed.iter().filter(|((of, _), at)| Some(of.as_str()) == schema && at.elapsed() < MEMORY);
        rivals.fold(Share { place: 0, of: 1 }, |share, ((_, peer), _)| Share {
            place: share.place + u32::from(*peer < self.me),
            of: share.of + 1,
        })
    }
}

impl Share {
    /// The last bytes of a UUID are random in every version.
    pub(super) fn has(self, id: EntryId) -> bool {
        u128::from_be_bytes(id.bytes()) as u32 % self.of == self.place
    }
}
