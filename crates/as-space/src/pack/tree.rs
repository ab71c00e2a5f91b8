//! A pack's Merkle tree, which is that of RFC 6962.

use std::ops::Range;

use as_wire::Error;
use sha2::{Digest, Sha256};

pub(super) type Hash = [u8; 32];

const LEAF: u8 = 0;
const NODE: u8 = 1;

/// The leaves that are here, and the hashes that stand for the rest.
pub(super) struct Tree<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) leaves: &'a [(u8, Range<usize>)],
    pub(super) count: usize,
    pub(super) hashes: &'a [Hash],
    /// The positions to make a proof for, rising.
    pub(super) wanted: &'a [u8],
}

impl Tree<'_> {
    /// The root, and the hashes that stand for all but the wanted leaves.
    pub(super) fn root(mut self) -> Result<(Hash, Vec<Hash>), Error> {
        let mut proof = Vec::new();
        let root = self.fold(0..self.count, !self.wanted.is_empty(), &mut proof);
        root.filter(|_| self.hashes.is_empty()).map(|root| (root, proof)).ok_or(Error::Invalid("proof"))
    }

    /// The hash of a subtree. It goes in the proof if its parent `matters` and it does not.
    fn fold(&mut self, span: Range<usize>, matters: bool, proof: &mut Vec<Hash>) -> Option<Hash> {
        let within = |position: &u8| usize::from(*position) < span.end;
        let wanted = self.wanted.first().is_some_and(within);
        let hash = if !self.leaves.first().is_some_and(|leaf| within(&leaf.0)) {
            *self.hashes.split_off_first()?
        } else if span.len() == 1 {
            self.wanted = &self.wanted[usize::from(wanted)..];
            hash(LEAF, &self.bytes[self.leaves.split_off_first()?.1.clone()])
        } else {
            let middle = span.start + span.len().next_power_of_two() / 2;
            let halves = [self.fold(span.start..middle, wanted, proof)?, self.fold(middle..span.end, wanted, proof)?];
            hash(NODE, halves.as_flattened())
        };
        proof.extend((matters && !wanted).then_some(hash));
        Some(hash)
    }
}

fn hash(kind: u8, bytes: &[u8]) -> Hash {
    Sha256::new_with_prefix([kind]).chain_update(bytes).finalize().into()
}
