//! Verifying deltas, many signatures at a time. Only what passes, or what this peer signed, can be merged.

use std::sync::Arc;

use as_identity::{SignatureBatch, Unverified, certified_key, owns};
use as_wire::credential::AgentCertificate;
use as_wire::space::{Delta, SignedClaim, State};
use as_wire::{AgentId, Bytes, DRIFT, EntryId, Kept, Millis, PublicKey, Signature, SpaceId, Stamp, Wire};

use crate::replica::Row;
use crate::sign::Own;
use crate::tags::CAUSE_TAG;

const MAX_DOTS: usize = 1024;
const MAX_EPOCH_JUMP: i64 = 1 << 20;
/// How far ahead a claim may end.
pub(crate) const MAX_CLAIM: Millis = 24 * 3_600_000;

/// Why a replica will not accept a delta.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// It does not decode, or a key, certificate or signature fails.
    #[error(transparent)]
    Unverified(#[from] Unverified),
    /// It breaks a rule of the space.
    #[error("{0}")]
    Rule(&'static str),
}

/// A state, a claim or both, for one entry. A completion always has its claim with it.
#[derive(Debug, Clone)]
pub(crate) struct Item {
    pub(crate) id: EntryId,
    pub(crate) state: Option<Arc<Kept<State>>>,
    pub(crate) claim: Option<Arc<SignedClaim>>,
}

/// An item whose signatures hold.
#[derive(Debug, Clone)]
pub(crate) struct Checked(Item);

impl Item {
    pub(crate) fn of(delta: Delta) -> Result<Self, Refused> {
        let ids = [delta.state.as_ref().map(|state| state.record.id), delta.claim.as_ref().map(|it| it.claim.entry)];
        let id = ids[0].or(ids[1]).ok_or(Refused::Rule("the delta is empty"))?;
        let claim_fits = ids[1].is_none() || ids[1] == Some(id) && delta.claim_entry == Some(id);
        rule(claim_fits, "the claim is for another entry")?;
        Ok(Self { id, state: delta.state.map(Arc::new), claim: delta.claim.map(Arc::new) })
    }

    /// The rumor payload.
    pub(crate) fn encode(&self) -> Bytes {
        Delta::encode(self.state.as_deref(), self.claim.as_deref())
    }

    pub(crate) fn is_result(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.record.tags.contains_key(CAUSE_TAG))
    }

    pub(crate) fn completes(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.completed)
    }
}

impl Checked {
    pub(crate) fn item(&self) -> &Item {
        &self.0
    }
}

impl From<Own> for Checked {
    fn from(own: Own) -> Self {
        Self(own.into_item())
    }
}

/// Items whose rules have passed, and whose signatures wait to be verified together.
#[derive(Debug, Default)]
pub(crate) struct Checks {
    batch: SignatureBatch,
    /// Each item, with how many of the batch's signatures are its.
    items: Vec<(Item, usize)>,
}

type Signed = (PublicKey, Bytes, Signature);

impl Checks {
    /// Checks an item's rules against the `stored` row. What that row already proves is not verified again.
    pub(crate) fn add(&mut self, item: Item, stored: &Row, space: &SpaceId, now: Millis) -> Result<(), Refused> {
        let mut signed = Vec::new();
        if let Some(claim) = item.claim.as_ref().filter(|&claim| stored.claim.as_ref() != Some(claim)) {
            let issued = item.state.as_ref().or(stored.state.as_ref()).map(|state| &state.record.issued);
            signed.push(check_claim(claim, stored, issued, space, now)?);
        }
        if let Some(state) = &item.state {
            check_shape(state, space, now)?;
            if stored.state.is_none() || stored.is_outside() {
                signed.push(check_record(state, now)?);
            }
            signed.push(check_transition(state, item.claim.as_deref(), now)?);
        }
        self.items.push((item, signed.len()));
        signed.into_iter().for_each(|(key, message, signature)| self.batch.push(key, message, signature));
        Ok(())
    }

    pub(crate) fn signatures(&self) -> usize {
        self.batch.len()
    }

    /// Each item's verdict, in the order added.
    pub(crate) fn verify(self) -> Vec<Result<Checked, Refused>> {
        let mut verdicts = self.batch.verify().into_iter();
        let judge = |(item, count)| match verdicts.by_ref().take(count).filter(|holds| !holds).count() {
            0 => Ok(Checked(item)),
            _ => Err(Unverified::BadSignature.into()),
        };
        self.items.into_iter().map(judge).collect()
    }
}

fn check_claim(
    signed: &SignedClaim,
    stored: &Row,
    issued: Option<&Stamp>,
    space: &SpaceId,
    now: Millis,
) -> Result<Signed, Refused> {
    let claim = &signed.claim;
    rule(claim.space == *space, "the claim is for another space")?;
    rule(claim.epoch >= 1 && claim.bid.is_finite(), "the claim's epoch or bid is impossible")?;
    rule(claim.epoch <= stored.epoch() + MAX_EPOCH_JUMP, "the claim's epoch jumps too far")?;
    rule(claim.expires <= now + MAX_CLAIM, "the claim lasts over a day")?;
    rule(issued.is_none_or(|issued| claim.stamp.millis >= issued.millis - DRIFT), "the claim is older than its entry")?;
    check_stamp(&claim.stamp, now)?;
    let key = signing_key(&claim.holder, &signed.holder_key, signed.certificate.as_deref(), &claim.stamp, now)?;
    Ok((key, claim.to_bytes(), signed.signature))
}

fn check_shape(state: &State, space: &SpaceId, now: Millis) -> Result<(), Refused> {
    let (record, peer) = (&state.record, state.record.issuer.peer());
    rule(record.space == *space, "the entry is for another space")?;
    rule(record.payload.is_some() != record.payload_ref.is_some(), "the entry needs a payload or a reference")?;
    rule(state.adds.len().max(state.removes.len()) <= MAX_DOTS, "the state has too many dots")?;
    rule(state.adds.iter().chain(&state.removes).all(|dot| dot.replica == peer), "a dot is not the issuer's")?;
    check_stamp(&record.issued, now)?;
    check_stamp(&state.lease_stamp, now)
}

fn check_record(state: &State, now: Millis) -> Result<Signed, Refused> {
    let (record, certificate) = (&state.record, state.record_certificate.as_deref());
    let key = signing_key(&record.issuer, &state.issuer_key, certificate, &record.issued, now)?;
    Ok((key, record.signed_bytes(), record.signature))
}

/// A completion is the holder's to sign, and any other state the issuer's.
fn check_transition(state: &State, claim: Option<&SignedClaim>, now: Millis) -> Result<Signed, Refused> {
    let (party, peer_key, attested) = if state.completed {
        let claim = claim.ok_or(Refused::Rule("the completion has no claim"))?;
        (&claim.claim.holder, &claim.holder_key, claim.certificate.is_some())
    } else {
        (&state.record.issuer, &state.issuer_key, state.record_certificate.is_some())
    };
    let certificate = state.state_certificate.as_deref();
    rule(certificate.is_some() || !attested, "a peer signed for an agent that has its own key")?;
    let named = state.signer.as_ref() == Some(party) && state.signed_at.is_some();
    rule(certificate.is_none() || named, "the state's signer is not the acting party")?;
    let key = signing_key(party, peer_key, certificate, state.signed_at.as_ref().unwrap_or(&state.lease_stamp), now)?;
    Ok((key, state.signed_bytes(), state.signature))
}

fn signing_key(
    agent: &AgentId,
    peer_key: &PublicKey,
    certificate: Option<&AgentCertificate>,
    at: &Stamp,
    now: Millis,
) -> Result<PublicKey, Unverified> {
    match certificate {
        Some(certificate) => certified_key(certificate, peer_key, agent, at.millis, now),
        None if owns(&agent.peer(), peer_key) => Ok(*peer_key),
        None => Err(Unverified::WrongKey),
    }
}

/// A stamp from the future is refused for now. Anti-entropy offers it again.
fn check_stamp(stamp: &Stamp, now: Millis) -> Result<(), Refused> {
    rule(stamp.millis <= now + DRIFT + 5_000, "a stamp is over ten minutes ahead of this peer's clock")
}

pub(crate) fn rule(holds: bool, broken: &'static str) -> Result<(), Refused> {
    holds.then_some(()).ok_or(Refused::Rule(broken))
}
