//! One revocation: what it must pass, and how it ranks against another of the same target.

use as_wire::ad::{CredentialRevocation, Evidence, Revocation, SignedAd, TargetKind};
use as_wire::{Bytes, DRIFT, GroupId, Millis, Name, PeerId, Timestamp, Wire, sha256};

use super::{Reason, Stream};
use crate::{Authority, Unverified, verify_ad};

/// The most evidence, and the rest of the record.
const MAX_BYTES: usize = 100 << 10;

/// A revocation that holds.
#[derive(Debug, Clone)]
pub struct Revoked {
    /// A peer's id, or `KIND:target` for a credential.
    pub target: String,
    /// Who revoked it.
    pub issuer: PeerId,
    /// When.
    pub issued: Timestamp,
    /// Why. For a peer this is any text.
    pub reason: String,
    /// The peer that takes its place.
    pub successor: Option<PeerId>,
    /// The encoded [`SignedAd`].
    pub signed: Bytes,
    pub(super) effective: Timestamp,
    pub(super) evidence: Option<Bytes>,
    pub(super) rank: Rank,
    /// Of its `adBytes`.
    pub(super) hash: [u8; 32],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    OwnPeer,
    Evidence,
    Founder,
}

/// Why a revocation is not believed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejected {
    /// It does not decode, or its signature fails.
    #[error(transparent)]
    Unverified(#[from] Unverified),
    /// Its group, id, dates or reason are not what they must be.
    #[error("the revocation {0}")]
    Rule(&'static str),
    /// Its issuer may not revoke that.
    #[error("only the founder may revoke that; a peer may revoke its own agents and their keys")]
    NoAuthority,
    /// There is no room for it.
    #[error("the group holds as many revocations as it can; found a new one")]
    Full,
}

/// Whose word counts in one group.
pub(super) struct Court<'a> {
    pub(super) group: &'a GroupId,
    pub(super) founder: Option<&'a PeerId>,
    pub(super) authority: Option<&'a Authority>,
}

impl Revoked {
    /// Of two for one target, the one that stands higher holds. Anybody can sign evidence again, so there a later date
    /// must not win: it would let in what the peer has signed in between.
    pub(super) fn standing(&self) -> (Rank, Millis, [u8; 32]) {
        let date = self.issued.millis();
        (self.rank, if self.rank == Rank::Evidence { date.saturating_neg() } else { date }, self.hash)
    }
}

impl Court<'_> {
    /// With no `now` it comes from this peer's own store, and what depends on the time was judged when it came.
    pub(super) fn judge(&self, stream: Stream, signed: &Bytes, now: Option<Millis>) -> Result<Revoked, Rejected> {
        rule(signed.len() <= MAX_BYTES, "is too large")?;
        // It is kept, and must not keep the frame that it came in.
        let signed = Bytes::copy_from_slice(signed);
        let wrapper = SignedAd::from_bytes(&signed).map_err(Unverified::from)?;
        let revoked = match stream {
            Stream::Peers => self.of_peer(verify_ad::<Revocation>(&wrapper)?.into_inner(), signed, now.is_none()),
            Stream::Credentials => {
                self.of_credential(verify_ad::<CredentialRevocation>(&wrapper)?.into_inner(), signed)
            }
        }?;
        rule(now.is_none_or(|now| revoked.issued.millis() <= now + DRIFT), "is dated in the future")?;
        Ok(Revoked { hash: sha256(&wrapper.ad), ..revoked })
    }

    fn of_peer(&self, ad: Revocation, signed: Bytes, stored: bool) -> Result<Revoked, Rejected> {
        let Revocation { issuer, group, issued, revoked, reason, successor, evidence, .. } = ad;
        rule(group == *self.group, "is for another group")?;
        rule(Some(&revoked) != self.founder, "names the founder, who cannot be revoked")?;
        let proved = |evidence: &Bytes| {
            let proves = |(it, authority): (Evidence, &Authority)| authority.proves(&it, &revoked, issued.millis());
            stored || Evidence::from_bytes(evidence).ok().zip(self.authority).is_some_and(proves)
        };
        let rank = match evidence {
            _ if Some(&issuer) == self.founder => Rank::Founder,
            Some(evidence) if successor.is_none() && proved(&evidence) => Rank::Evidence,
            _ => return Err(Rejected::NoAuthority),
        };
        let (target, effective, hash) = (revoked.to_string(), issued, [0; 32]);
        Ok(Revoked { target, issuer, issued, reason, successor, signed, effective, evidence: None, rank, hash })
    }

    fn of_credential(&self, ad: CredentialRevocation, signed: Bytes) -> Result<Revoked, Rejected> {
        let CredentialRevocation { id, issuer, group, issued, target, reason, effective_from, evidence, .. } = ad;
        let (text, effective) =
            (target.text().ok_or(Rejected::Rule("names no target"))?, effective_from.unwrap_or(issued));
        rule(group == *self.group, "is for another group")?;
        rule(id == Name::credential_revocation(&group, target.kind, &text), "does not have its target's id")?;
        rule(effective <= issued, "takes effect after its own date")?;
        rule(Reason::from_bytes(&reason.to_bytes()).is_ok(), "gives no known reason")?;
        let of_agent = matches!(target.kind, TargetKind::Agent | TargetKind::AgentKey);
        let rank = match &target.agent {
            _ if Some(&issuer) == self.founder => Rank::Founder,
            Some(agent) if of_agent && agent.peer() == issuer => Rank::OwnPeer,
            _ => return Err(Rejected::NoAuthority),
        };
        let (target, hash) = (format!("{}:{text}", target.kind.as_str()), [0; 32]);
        Ok(Revoked { target, issuer, issued, reason, successor: None, signed, effective, evidence, rank, hash })
    }
}

fn rule(holds: bool, broken: &'static str) -> Result<(), Rejected> {
    holds.then_some(()).ok_or(Rejected::Rule(broken))
}
