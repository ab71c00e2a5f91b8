//! Putting a pack together.

use std::ops::Range;
use std::sync::Arc;

use as_identity::{Certified, Identity};
use as_wire::{AgentId, Bytes, EntryId, SpaceId, Symbol};
use bytes::BufMut;

use super::leaf::{self, Output};
use super::tree::Tree;
use super::{CERTIFIED, MAX_LEAVES, SIGNED, UNSIGNED, finish, signed_bytes};
use crate::item::Row;

/// Reading one item from the store reads its whole pack.
const FULL_BYTES: usize = 64 << 10;

/// Who signs a pack.
#[derive(Debug, Clone)]
pub(crate) enum Sealer {
    Nobody,
    Peer,
    Agent(Arc<Certified>),
}

impl PartialEq for Sealer {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Agent(a), Self::Agent(b)) => Arc::ptr_eq(a, b) || a.certificate.bytes() == b.certificate.bytes(),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

pub(crate) struct PackWriter {
    names: Vec<Symbol>,
    agents: Vec<AgentId>,
    body: Vec<u8>,
    leaves: Vec<(u8, Range<usize>)>,
}

impl Default for PackWriter {
    fn default() -> Self {
        Self { names: Vec::new(), agents: Vec::new(), body: Vec::with_capacity(FULL_BYTES + 4096), leaves: Vec::new() }
    }
}

impl PackWriter {
    /// Adds an item, and gives its position.
    pub(crate) fn add(&mut self, id: EntryId, parts: &Row) -> u8 {
        let Self { names, agents, body, leaves } = self;
        let position = leaves.len() as u8;
        body.put_slice(&[position, 0, 0, 0, 0]);
        let start = body.len();
        leaf::write(Output { bytes: body, names, agents }, id, parts);
        let length = (body.len() - start) as u32;
        body[start - 4..start].copy_from_slice(&length.to_be_bytes());
        leaves.push((position, start..body.len()));
        position
    }

    pub(crate) fn is_full(&self) -> bool {
        self.leaves.len() == MAX_LEAVES || self.body.len() >= FULL_BYTES
    }

    pub(crate) fn finish(self, sealer: &Sealer, peer: Option<&Identity>, space: &SpaceId) -> Bytes {
        let Self { names, agents, body, leaves } = self;
        let (form, signer) = match (sealer, peer) {
            (Sealer::Peer, Some(peer)) => (SIGNED, Some((peer, peer))),
            (Sealer::Agent(agent), Some(peer)) => (CERTIFIED, Some((peer, &agent.key))),
            _ => (UNSIGNED, None),
        };
        let (mut bytes, mut tail) = (vec![form], Vec::new());
        bytes.put_u16(leaves.len() as u16);
        leaf::put_table(&mut bytes, names.iter().map(Symbol::as_str));
        leaf::put_table(&mut bytes, agents.iter().map(AgentId::as_str));
        if let Some((peer, key)) = signer {
            let tree = Tree { bytes: &body, leaves: &leaves, count: leaves.len(), hashes: &[], wanted: &[] };
            let (root, _) = tree.root().expect("every leaf is here");
            tail = [&peer.public_key()[..], &key.sign(&signed_bytes(space, &bytes, &root))].concat();
        }
        if let (CERTIFIED, Sealer::Agent(agent)) = (form, sealer) {
            leaf::put_bytes(&mut tail, agent.certificate.bytes());
        }
        bytes.reserve_exact(body.len() + tail.len() + 4);
        bytes.put_u16(leaves.len() as u16);
        bytes.put_slice(&body);
        finish(bytes, &[], &tail)
    }
}
