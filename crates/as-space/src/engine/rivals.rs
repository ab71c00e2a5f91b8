//! The other peers that take from a space. They are stored, since after a restart they are who may know better.
//!
//! The key is `takers/GROUP/NAME`.

use as_store::{Batch, Error, Store};
use as_wire::{GroupId, PeerId, Wire};

const KEPT: usize = 64;

#[derive(Default)]
pub(super) struct Rivals {
    /// Oldest first.
    peers: Vec<PeerId>,
    unsaved: bool,
}

impl Rivals {
    /// Each space's, by its name.
    pub(super) fn load_all(store: &dyn Store, group: &GroupId) -> Result<Vec<(String, Self)>, Error> {
        let prefix = key(group, "");
        let load = |(key, value): (as_wire::Bytes, _)| {
            let peers = Wire::from_bytes(&value).map_err(|error| Error::Damaged(error.to_string()))?;
            Ok((String::from_utf8_lossy(&key[prefix.len()..]).into(), Self { peers, unsaved: false }))
        };
        store.scan(prefix.as_bytes()).map(|pair| load(pair?)).collect()
    }

    pub(super) fn note(&mut self, peer: PeerId, me: &PeerId) {
        if peer != *me && !self.peers.contains(&peer) {
            self.peers.drain(..self.peers.len().saturating_sub(KEPT - 1));
            self.peers.push(peer);
            self.unsaved = true;
        }
    }

    pub(super) fn save(&mut self, group: &GroupId, space: &str, batch: &mut Batch) {
        if std::mem::take(&mut self.unsaved) {
            batch.put(key(group, space), self.peers.to_bytes());
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &PeerId> {
        self.peers.iter()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }
}

fn key(group: &GroupId, space: &str) -> String {
    format!("takers/{group}/{space}")
}
