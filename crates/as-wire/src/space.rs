//! The records of a replicated space, the bytes that their signatures cover, and their digest lines.

use std::cmp::Ordering;

use bytes::Bytes;

use crate::cbor::NULL;
use crate::credential::AgentCertificate;
use crate::{
    AgentId, EntryId, Kept, Millis, PeerId, PublicKey, Signature, SpaceId, Stamp, Symbol, TextMap, Writer, double_text,
    record, text_enum,
};

text_enum! {
    /// What a [`Lease`] is on.
    pub enum LeaseKind { Write = "WRITE", Take = "TAKE" }
    /// What a [`SpaceCredential`] allows.
    pub enum Scope { Write = "WRITE", Take = "TAKE" }
}

record! {
    /// Who holds something, and until when.
    pub struct Lease { holder: AgentId = "holder", expires: Millis = "expiresAtMillis", kind: LeaseKind = "kind" }

    /// One addition of an entry.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Dot { replica: PeerId = "replica", counter: i64 = "counter" }

    /// An entry as its issuer wrote it. It never changes.
    pub struct Record {
        id: EntryId = "entryId",
        space: SpaceId = "spaceId",
        schema: Symbol = "type",
        /// Exactly one of this and `payload_ref` is set.
        payload: Option<Bytes> = "payload",
        payload_ref: Option<String> = "payloadRef",
        issuer: AgentId = "issuer",
        issued: Stamp = "issued",
        /// Unsigned, and superseded by [`State::lease`].
        lease: Lease = "lease",
        tags: TextMap = "tags",
        signature: Signature = "sig",
        key_epoch: Option<i64> = "keyEpoch" optional,
    }

    /// An entry and what has become of it, signed by its issuer or, once completed, by the claim's holder.
    pub struct State {
        record: Record = "record",
        issuer_key: PublicKey = "issuerPublicKey",
        adds: Vec<Dot> = "adds",
        removes: Vec<Dot> = "removes",
        lease_stamp: Stamp = "leaseStamp",
        lease: Lease = "leaseValue",
        completed: bool = "completed",
        signature: Signature = "stateSig",
        record_certificate: Option<Box<AgentCertificate>> = "agentCertificate" optional,
        state_certificate: Option<Box<AgentCertificate>> = "stateCertificate" optional,
        signer: Option<AgentId> = "signer" optional,
        signed_at: Option<Stamp> = "signedAt" optional,
    }

    /// An agent's hold on an entry.
    pub struct Claim {
        entry: EntryId = "entryId",
        space: SpaceId = "spaceId",
        epoch: i64 = "epoch",
        stamp: Stamp = "stamp",
        holder: AgentId = "holder",
        bid: f64 = "bid",
        expires: Millis = "expiresAtMillis",
    }

    /// A claim and its holder's signature over the claim's encoding.
    pub struct SignedClaim {
        claim: Claim = "claim",
        holder_key: PublicKey = "holderKey",
        signature: Signature = "signature",
        certificate: Option<Box<AgentCertificate>> = "holderCertificate" optional,
    }

    /// A rumor's payload: a state, a claim, or both.
    pub struct Delta {
        state: Option<Kept<State>> = "state",
        claim_entry: Option<EntryId> = "claimEntry",
        claim: Option<SignedClaim> = "claim",
    }

    /// The answer to a digest.
    #[derive(Default)]
    pub struct SyncDelta { states: Vec<Kept<State>> = "states", claims: TextMap<SignedClaim> = "claims" }

    /// The payload of the entry that admits an agent to a space.
    pub struct SpaceCredential { agent: AgentId = "agent", scopes: Vec<Scope> = "scopes" }

    /// The payload of the entry that locks one key of a join.
    pub struct JoinTicket { join: String = "join", key: String = "key" }
}

impl Record {
    /// The bytes that the issuer signs.
    pub fn signed_bytes(&self) -> Bytes {
        Writer::collect(|writer| {
            writer.begin().field("entryId", &self.id).field("spaceId", &self.space).field("type", &self.schema);
            writer.field("payload", &self.payload).field("payloadRef", &self.payload_ref);
            writer.field("issuer", &self.issuer).field("issued", &self.issued).field("tags", &self.tags);
            writer.optional("keyEpoch", &self.key_epoch).end();
        })
    }
}

impl State {
    /// The bytes that [`signature`](Self::signature) covers.
    pub fn signed_bytes(&self) -> Bytes {
        let sorted = |dots: &[Dot]| {
            let mut dots = dots.to_vec();
            dots.sort();
            dots
        };
        Writer::collect(|writer| {
            writer.begin().field("spaceId", &self.record.space).field("entryId", &self.record.id);
            writer.field("adds", &sorted(&self.adds)).field("removes", &sorted(&self.removes));
            writer.field("leaseStamp", &self.lease_stamp).field("leaseValue", &self.lease);
            writer.field("completed", &self.completed);
            writer.optional("signer", &self.signer).optional("signedAt", &self.signed_at).end();
        })
    }
}

impl Claim {
    /// The claim lattice: the greater claim wins the entry.
    pub fn rank(&self, other: &Self) -> Ordering {
        (self.epoch.cmp(&other.epoch))
            .then_with(|| other.bid.total_cmp(&self.bid))
            .then_with(|| other.stamp.cmp(&self.stamp))
            .then_with(|| other.holder.cmp(&self.holder))
            .then_with(|| self.expires.cmp(&other.expires))
    }

    /// Whether the two are one take, however often it was renewed.
    pub fn is_same_take(&self, other: &Self) -> bool {
        self.epoch == other.epoch && self.stamp == other.stamp && self.holder == other.holder
    }

    /// What follows `c:<entryId>=` in a digest.
    pub fn digest_text(&self) -> String {
        format!("{}:{}:{}:{}", self.epoch, self.stamp, double_text(self.bid), self.expires)
    }
}

impl Delta {
    /// Encodes a delta from borrowed parts.
    pub fn encode(state: Option<&Kept<State>>, claim: Option<&SignedClaim>) -> Bytes {
        Self::encode_parts(state.map(Kept::bytes), claim)
    }

    /// Encodes a delta around a state that is encoded already.
    pub fn encode_parts(state: Option<&Bytes>, claim: Option<&SignedClaim>) -> Bytes {
        Writer::collect(|writer| {
            writer.begin().text("state");
            writer.raw(state.map_or(&[NULL], |state| state));
            writer.field("claimEntry", &claim.map(|signed| signed.claim.entry));
            writer.nullable("claim", claim).end();
        })
    }
}

/// The hash that follows `e:<entryId>=` in a digest, in unpadded hex. The dots must be distinct.
pub fn state_hash(adds: &[Dot], removes: &[Dot], lease_stamp: &Stamp, completed: bool) -> u32 {
    fn fold(start: u32, items: impl IntoIterator<Item = u32>) -> u32 {
        items.into_iter().fold(start, |hash, item| hash.wrapping_mul(31).wrapping_add(item))
    }
    let text = |text: &str| match text.is_ascii() {
        true => fold(0, text.bytes().map(u32::from)),
        false => fold(0, text.encode_utf16().map(u32::from)),
    };
    let long = |number: i64| (number ^ (number >> 32)) as u32;
    let dot = |dot: &Dot| fold(0, [text(dot.replica.as_str()), long(dot.counter)]);
    let dots = |dots: &[Dot]| dots.iter().map(dot).fold(0, u32::wrapping_add);
    let stamp = fold(0, [long(lease_stamp.millis), lease_stamp.counter, text(lease_stamp.node.as_str())]);
    fold(1, [dots(adds), dots(removes), stamp, if completed { 1231 } else { 1237 }])
}
