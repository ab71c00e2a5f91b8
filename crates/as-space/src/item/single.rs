//! Items as wire 3 spells them, each part with a signature of its own.
//!
//! A seal is the signature, then the peer's key if the part needs one, then [`Extras`] if there are any.

use std::sync::Arc;

use as_wire::credential::AgentCertificate;
use as_wire::space::{self as wire, Delta, Dot, Lease, LeaseKind, SignedClaim, State};
use as_wire::{AgentId, Bytes, EntryId, Kept, Millis, PublicKey, Signature, SpaceId, Stamp, Wire, record};

use super::{Cause, Dots, Item, Life, Record, Row, Status, Take};
use crate::check::{Refused, rule};

const SIGNATURE: usize = 64;
const KEYED: usize = 96;

record! {
    /// What few parts have.
    #[derive(Default)]
    struct Extras {
        certificate: Option<Box<AgentCertificate>> = "certificate" optional,
        lease: Option<Lease> = "lease" optional,
        signer: Option<AgentId> = "signer" optional,
        signed_at: Option<Stamp> = "signedAt" optional,
    }
}

/// A state, a claim or both, for one entry.
#[derive(Debug, Clone)]
pub(crate) struct Single {
    pub(crate) id: EntryId,
    pub(crate) state: Option<Kept<State>>,
    pub(crate) claim: Option<SignedClaim>,
}

impl Single {
    pub(crate) fn of(Delta { state, claim_entry, claim }: Delta) -> Result<Self, Refused> {
        let ids = [state.as_ref().map(|state| state.record.id), claim.as_ref().map(|it| it.claim.entry)];
        let id = ids[0].or(ids[1]).ok_or(Refused::Rule("the delta is empty"))?;
        rule(ids[1].is_none() || ids[1] == Some(id) && claim_entry == Some(id), "the claim is for another entry")?;
        Ok(Self { id, state, claim })
    }

    pub(crate) fn completes(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.completed)
    }

    /// Its parts. They share no memory with it, so keeping them does not keep the frame that it came in.
    pub(crate) fn to_item(&self) -> Item {
        let state = self.state.as_deref();
        let take = self.claim.as_ref().map(|claim| Arc::new(Take::sealed(claim, self.completes())));
        let (record, status) = (state.map(|it| Record::sealed(it).into()), state.map(|it| Status::sealed(it).into()));
        Item { id: self.id, parts: Row { record, status, merged: None, take } }
    }
}

impl Record {
    /// The certified key that signed it, if it has a signature of its own.
    pub(crate) fn agent_key(&self) -> Option<PublicKey> {
        extras(&self.seal, KEYED).certificate.map(|it| it.agent_key)
    }

    fn sealed(State { record, issuer_key, record_certificate, .. }: &State) -> Self {
        let extras = Extras { certificate: record_certificate.clone(), ..Extras::default() };
        Self {
            id: record.id,
            schema: record.schema.clone(),
            payload: record.payload.as_deref().map(Bytes::copy_from_slice),
            payload_ref: record.payload_ref.clone(),
            issuer: record.issuer.clone(),
            issued: record.issued.clone(),
            expires: record.lease.expires,
            tags: record.tags.clone(),
            cause: Cause::from_tags(&record.tags, &record.issuer),
            key_epoch: record.key_epoch,
            attested: record_certificate.is_some(),
            seal: seal(&record.signature, issuer_key, &extras),
        }
    }
}

impl Status {
    pub(crate) fn agent_key(&self) -> Option<PublicKey> {
        extras(&self.seal, SIGNATURE).certificate.map(|it| it.agent_key)
    }

    /// The date that its signer gave it. A peer gives a completion none.
    pub(crate) fn signed_at(&self) -> Millis {
        let leased = if self.completed { 0 } else { self.life.lease_stamp.millis };
        extras(&self.seal, SIGNATURE).signed_at.map_or(leased, |stamp| stamp.millis)
    }

    pub(crate) fn sealed(state: &State) -> Self {
        let usual = state.lease.holder == state.record.issuer && state.lease.kind == LeaseKind::Write;
        let (certificate, lease) = (state.state_certificate.clone(), (!usual).then(|| state.lease.clone()));
        let (signer, signed_at) = (state.signer.clone(), state.signed_at.clone());
        let [adds, removes] = [&state.adds, &state.removes].map(|dots| dots.iter().map(|dot| dot.counter).collect());
        Self {
            life: Life { adds, removes, lease_stamp: state.lease_stamp.clone(), expires: state.lease.expires },
            completed: state.completed,
            seal: seal(&state.signature, &[], &Extras { certificate, lease, signer, signed_at }),
        }
    }
}

impl Take {
    pub(crate) fn agent_key(&self) -> Option<PublicKey> {
        extras(&self.seal, KEYED).certificate.map(|it| it.agent_key)
    }

    pub(crate) fn sealed(signed: &SignedClaim, completed: bool) -> Self {
        let extras = Extras { certificate: signed.certificate.clone(), ..Extras::default() };
        Self { claim: signed.claim.clone(), completed, seal: seal(&signed.signature, &signed.holder_key, &extras) }
    }

    /// As wire 3 has it, unless it was signed in a pack.
    pub(crate) fn signed(&self) -> Option<SignedClaim> {
        let ((signature, holder_key), certificate) = (keyed(&self.seal)?, extras(&self.seal, KEYED).certificate);
        Some(SignedClaim { claim: self.claim.clone(), holder_key, signature, certificate })
    }
}

impl Row {
    /// Its record and status as wire 3 has them, unless they were signed in a pack.
    pub(crate) fn state(&self, space: &SpaceId) -> Option<State> {
        self.state_with(self.status.as_deref()?, space)
    }

    /// Its record with another status, which may have yet to be signed.
    pub(crate) fn state_with(&self, Status { life, completed, seal }: &Status, space: &SpaceId) -> Option<State> {
        let record = self.record()?;
        let ((signature, issuer_key), first, latest) =
            (keyed(&record.seal)?, extras(&record.seal, KEYED), extras(seal, SIGNATURE));
        let lease = |expires| Lease { holder: record.issuer.clone(), expires, kind: LeaseKind::Write };
        Some(State {
            record: wire::Record {
                id: record.id,
                space: space.clone(),
                schema: record.schema.clone(),
                payload: record.payload.clone(),
                payload_ref: record.payload_ref.clone(),
                issuer: record.issuer.clone(),
                issued: record.issued.clone(),
                lease: lease(record.expires),
                tags: record.tags.clone(),
                signature,
                key_epoch: record.key_epoch,
            },
            issuer_key,
            adds: dots(record, &life.adds),
            removes: dots(record, &life.removes),
            lease_stamp: life.lease_stamp.clone(),
            lease: latest.lease.unwrap_or_else(|| lease(life.expires)),
            completed: *completed,
            signature: seal.first_chunk().copied().unwrap_or([0; SIGNATURE]),
            record_certificate: first.certificate,
            state_certificate: latest.certificate,
            signer: latest.signer,
            signed_at: latest.signed_at,
        })
    }

    /// The parts that have signatures of their own, as a rumor's payload.
    pub(crate) fn delta(&self, space: &SpaceId) -> Option<Bytes> {
        let (state, claim) = (self.state(space).map(Kept::new), self.take.as_ref().and_then(|take| take.signed()));
        (state.is_some() || claim.is_some()).then(|| Delta::encode(state.as_ref(), claim.as_ref()))
    }

    /// The state's hash in a wire-3 digest.
    pub(crate) fn state_hash(&self) -> Option<u32> {
        let (record, life) = self.record().filter(|record| !record.is_batched()).zip(self.life())?;
        let completed = self.status.as_ref().is_some_and(|status| status.completed);
        Some(wire::state_hash(&dots(record, &life.adds), &dots(record, &life.removes), &life.lease_stamp, completed))
    }
}

fn dots(record: &Record, counters: &Dots) -> Vec<Dot> {
    counters.iter().map(|&counter| Dot { replica: record.issuer.peer(), counter }).collect()
}

fn seal(signature: &Signature, key: &[u8], extras: &Extras) -> Bytes {
    let extras = if *extras == Extras::default() { Bytes::new() } else { extras.to_bytes() };
    [signature, key, &extras].concat().into()
}

fn keyed(seal: &Bytes) -> Option<(Signature, PublicKey)> {
    let (signature, rest) = seal.split_first_chunk()?;
    Some((*signature, *rest.first_chunk()?))
}

fn extras(seal: &Bytes, from: usize) -> Extras {
    (seal.len() > from).then(|| Extras::from_bytes(&seal.slice(from..)).ok()).flatten().unwrap_or_default()
}
