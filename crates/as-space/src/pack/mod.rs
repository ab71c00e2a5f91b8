//! Packs: many items in a compact form, under one signature.
//!
//! The signature covers the root of a Merkle tree over the items, so any of them can be passed on without the rest and
//! still verify. The store keeps items in this form too; those with signatures of their own go in an unsigned pack.

mod leaf;
mod tree;
mod writer;

use std::ops::Range;

use as_wire::credential::AgentCertificate;
use as_wire::{AgentId, Bytes, EntryId, Error, PublicKey, Signature, SpaceId, Symbol, Wire};
use bytes::BufMut;

use self::leaf::Cursor;
use self::tree::{Hash, Tree};
pub(crate) use self::writer::{PackWriter, Sealer};
use crate::item::Item;

/// A pack's first byte, with which no wire-3 delta starts.
const SIGNED: u8 = 1;
/// That of one which an agent signed with its own key.
const CERTIFIED: u8 = 2;
const UNSIGNED: u8 = 0;
const MAX_LEAVES: usize = 256;
const SIGNED_PREFIX: &[u8] = b"aspace pack\0";

/// A pack whose structure is sound. Its signature and its items are unchecked.
#[derive(Debug)]
pub(crate) struct Pack {
    bytes: Bytes,
    /// The length of what precedes the leaves.
    head: usize,
    /// How many leaves it was signed with.
    count: usize,
    names: Vec<Symbol>,
    agents: Vec<AgentId>,
    /// Those that are here, by rising position.
    leaves: Vec<(u8, Range<usize>)>,
    /// Those of the subtrees that are not, from left to right.
    hashes: Vec<Hash>,
    /// Where what follows those starts.
    tail: usize,
    /// The peer's key, and the signature of that or of the certificate's key.
    proof: Option<(PublicKey, Signature)>,
    certificate: Option<Box<AgentCertificate>>,
}

/// Whether a rumor's payload is a pack rather than a wire-3 delta.
pub(crate) fn is_pack(bytes: &[u8]) -> bool {
    matches!(bytes.first(), Some(&(SIGNED | CERTIFIED)))
}

impl Pack {
    pub(crate) fn parse(bytes: Bytes) -> Result<Self, Error> {
        let mut cursor = Cursor::new(&bytes, 0..bytes.len());
        let (form, count) = (cursor.u8()?, usize::from(cursor.u16()?));
        let (names, agents, head) = (cursor.table()?, cursor.table()?, cursor.position());
        let leaves: Vec<_> =
            (0..cursor.u16()?).map(|_| Ok((cursor.u8()?, cursor.span()?))).collect::<Result<_, Error>>()?;
        let hashes = (0..cursor.u16()?).map(|_| cursor.array()).collect::<Result<_, _>>()?;
        let tail = cursor.position();
        let proof = if form == UNSIGNED { None } else { Some((cursor.array()?, cursor.array()?)) };
        let certificate = if form == CERTIFIED { Some(Wire::from_bytes(&bytes.slice(cursor.span()?))?) } else { None };
        cursor.end()?;
        let in_order =
            leaves.is_sorted_by(|a, b| a.0 < b.0) && leaves.last().is_some_and(|it| usize::from(it.0) < count);
        if form > CERTIFIED || count > MAX_LEAVES || !in_order {
            return Err(Error::Invalid("pack"));
        }
        Ok(Self { bytes, head, count, names, agents, leaves, hashes, tail, proof, certificate })
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Every agent that its items act as.
    pub(crate) fn agents(&self) -> &[AgentId] {
        &self.agents
    }

    pub(crate) fn proof(&self) -> Option<&(PublicKey, Signature)> {
        self.proof.as_ref()
    }

    pub(crate) fn certificate(&self) -> Option<&AgentCertificate> {
        self.certificate.as_deref()
    }

    /// Each item that is here, with its position.
    pub(crate) fn items(&self, space: &SpaceId) -> impl ExactSizeIterator<Item = Result<(u8, Item), Error>> {
        self.leaves.iter().map(|(position, span)| Ok((*position, self.read(span, space)?)))
    }

    /// The entries that its items are about.
    pub(crate) fn ids(&self) -> impl Iterator<Item = EntryId> {
        self.leaves.iter().filter_map(|(_, span)| self.bytes[span.clone()].first_chunk().map(|&id| id.into()))
    }

    pub(crate) fn item(&self, position: u8, space: &SpaceId) -> Result<Item, Error> {
        self.read(self.span(position).ok_or(Error::Missing("leaf"))?, space)
    }

    /// The bytes that its signature covers.
    pub(crate) fn signed_bytes(&self, space: &SpaceId) -> Result<Bytes, Error> {
        Ok(signed_bytes(space, &self.bytes[..self.head], &self.tree(&[]).root()?.0))
    }

    /// How many bytes the items at these positions take.
    pub(crate) fn weight(&self, positions: &[u8]) -> usize {
        positions.iter().filter_map(|&position| self.span(position)).map(Range::len).sum()
    }

    /// The pack with only the items at these positions, which must rise. It verifies as the whole does.
    pub(crate) fn select(&self, positions: &[u8]) -> Result<Bytes, Error> {
        if positions.len() == self.leaves.len() {
            return Ok(self.bytes.clone());
        }
        let (_, hashes) = self.tree(positions).root()?;
        let mut bytes = self.bytes[..self.head].to_vec();
        bytes.put_u16(positions.len() as u16);
        for &position in positions {
            bytes.put_u8(position);
            leaf::put_bytes(&mut bytes, &self.bytes[self.span(position).ok_or(Error::Missing("leaf"))?.clone()]);
        }
        Ok(finish(bytes, &hashes, &self.bytes[self.tail..]))
    }

    fn span(&self, position: u8) -> Option<&Range<usize>> {
        self.leaves.binary_search_by_key(&position, |leaf| leaf.0).ok().map(|at| &self.leaves[at].1)
    }

    fn read(&self, span: &Range<usize>, space: &SpaceId) -> Result<Item, Error> {
        leaf::read(Cursor::new(&self.bytes, span.clone()), &self.names, &self.agents, space)
    }

    fn tree<'a>(&'a self, wanted: &'a [u8]) -> Tree<'a> {
        Tree { bytes: &self.bytes, leaves: &self.leaves, count: self.count, hashes: &self.hashes, wanted }
    }
}

fn signed_bytes(space: &SpaceId, head: &[u8], root: &Hash) -> Bytes {
    [SIGNED_PREFIX, space.as_str().as_bytes(), b"\0", head, root].concat().into()
}

fn finish(mut bytes: Vec<u8>, hashes: &[Hash], tail: &[u8]) -> Bytes {
    bytes.put_u16(hashes.len() as u16);
    bytes.put_slice(hashes.as_flattened());
    bytes.put_slice(tail);
    bytes.into()
}
