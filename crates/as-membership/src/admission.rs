//! Whether a peer's credential lets it into a group.

use std::collections::BTreeMap;
use std::sync::Arc;

use as_identity::revocation::Revocations;
use as_wire::ad::{PeerAd, Policy, Target};
use as_wire::{Millis, PeerId, record, text_enum};

use crate::ticket::ONE_PEER;
use crate::{Action, Credential, Founding, JOIN_HINT, Member};

/// The pipe on which a stranger that speaks the extensions is sent its [`Refusal`].
pub const REFUSAL_PIPE: &str = "aspace:cap/refusal";
/// The hint of a peer that keeps nothing, and so has another id at its next start.
pub const PASSING: &str = "aspace.passing";
/// The hint of a stranger that only asks whether it would be admitted. Nothing is remembered of it.
pub const TRIAL: &str = "aspace.trial";
const REMEMBERED: usize = 10_000;
/// How many of a peer's earlier tickets are remembered, to be closed if it is revoked.
const EARLIER_TICKETS: usize = 32;

/// Decides who may be in a group whose policy is POLICY. Every member needs the same one.
///
/// It is asked about each advertisement of each peer but the founder, so it must answer from memory. A member that it
/// stops admitting leaves the view.
pub trait Validator: std::fmt::Debug + Send + Sync + 'static {
    /// Whether the peer that signed `ad` may be a member. Its hints carry whatever proof it has.
    fn admits(&self, ad: &PeerAd, now: Millis) -> bool;
}

text_enum! {
    /// Why a peer is turned away.
    #[derive(thiserror::Error)]
    pub enum Refusal {
        #[error("it is not in that group; check the founding text, id or ticket")]
        WrongGroup = "WRONG_GROUP",
        #[error("the two clocks differ by minutes; set them right")]
        Clock = "CLOCK",
        #[error("the advertisement is not signed by its peer")]
        BadAdvertisement = "BAD_ADVERTISEMENT",
        #[error("the group is invite-only; join with a ticket from a member that can invite")]
        NoCredential = "NO_CREDENTIAL",
        #[error("the credential is not the founder's, or is for another peer; ask for a new ticket")]
        BadCredential = "BAD_CREDENTIAL",
        #[error("the ticket has expired; ask for a new one")]
        Expired = "EXPIRED",
        #[error("the ticket is for one peer and has been used; ask for a new one, or for a fleet ticket")]
        Used = "USED",
        #[error("the group's policy does not admit this peer; check its token or credential")]
        Policy = "POLICY",
        #[error("the ticket has been withdrawn; ask for a new one")]
        Withdrawn = "WITHDRAWN",
        #[error("the peer has been revoked; it can return only with a new home and a new ticket")]
        Revoked = "REVOKED",
        #[error("the link does not prove who the peer is; use TLS, with a certificate from the group's authority if it has one")]
        Unattested = "UNATTESTED",
        #[error("the peer is in quarantine for ten minutes, after sending forged or malformed data")]
        Quarantined = "QUARANTINED",
        #[error("the group has as many members as it can")]
        Full = "FULL",
        #[error("another running process has this peer's key; stop one, and give a copied home new keys by joining afresh")]
        Duplicate = "DUPLICATE",
    }
}

record! {
    /// A peer that was admitted on a delegated credential, and so stays welcome after it expires.
    pub struct Admitted {
        peer: PeerId = "peer",
        /// The hash of the delegation.
        ticket: [u8; 32] = "ticket",
        earlier: Option<Vec<[u8; 32]>> = "earlier" optional,
        at: Millis = "at",
        /// It will not come back once it has stopped, and its ticket is good for others too.
        passing: bool = "passing",
    }
}

impl Admitted {
    /// The hashes of the tickets that the peer has come with, the latest first.
    pub fn tickets(&self) -> impl Iterator<Item = &[u8; 32]> {
        [&self.ticket].into_iter().chain(self.earlier.iter().flatten())
    }
}

#[derive(Debug)]
pub(crate) struct Admission {
    pub(crate) admitted: BTreeMap<PeerId, Admitted>,
    pub(crate) revocations: Arc<Revocations>,
    pub(crate) validator: Option<Arc<dyn Validator>>,
    /// The hash of the ticket that this peer has used itself.
    pub(crate) own_ticket: Option<[u8; 32]>,
}

impl Admission {
    pub(crate) fn new(founding: &Founding, admitted: Vec<Admitted>) -> Self {
        let admitted = admitted.into_iter().map(|admitted| (admitted.peer.clone(), admitted)).collect();
        let revocations = Arc::new(Revocations::new(founding.id(), founding.founder().cloned(), None));
        Self { admitted, revocations, validator: None, own_ticket: None }
    }

    /// A ticket's expiry and single use bind only a first admission. A peer is `vouched` for when a member has
    /// admitted it already; otherwise a member that joins next week would refuse everyone invited today.
    ///
    /// Gives what is to be [remembered](Self::remember) if the peer is then admitted.
    pub(crate) fn judge(
        &self,
        founding: &Founding,
        ad: &PeerAd,
        vouched: bool,
        now: Millis,
    ) -> Result<Option<Admitted>, Refusal> {
        let peer = ad.issuer.clone();
        let founder = match (founding.policy(), founding.founder()) {
            (_, Some(founder)) if *founder == peer => return Ok(None),
            _ if self.revocations.has_peer(&peer) => return Err(Refusal::Revoked),
            (Policy::Open, _) => return Ok(None),
            (Policy::Invite, Some(founder)) => founder,
            _ => return self.validator.as_ref().filter(|it| it.admits(ad, now)).map(|_| None).ok_or(Refusal::Policy),
        };
        let credential = ad.hints.get(JOIN_HINT).ok_or(Refusal::NoCredential)?.parse::<Credential>().ok();
        let sound = credential.filter(|credential| credential.holds(founder, &ad.group, &ad.issuer));
        let credential = sound.ok_or(Refusal::BadCredential)?;
        if credential.hashes().any(|hash| self.revocations.of_credential(&Target::join_credential(&hash)).is_some()) {
            return Err(Refusal::Withdrawn);
        }
        let (Some(ticket), Credential::Delegated(credential)) = (credential.hashes().nth(1), credential) else {
            return Ok(None);
        };

        let (delegation, known) = (credential.delegation, self.admitted.get(&peer));
        if self.revocations.is_shut_out(&ticket, &peer) {
            return Err(Refusal::Withdrawn);
        }
        if known.is_some_and(|admitted| admitted.ticket == ticket) {
            return Ok(None);
        }
        let earlier = known.map(|known| known.tickets().take(EARLIER_TICKETS).copied().collect());
        if !vouched && delegation.not_after < now {
            return Err(Refusal::Expired);
        }
        let has_used = |other: &Admitted| other.peer != peer && other.tickets().any(|used| *used == ticket);
        let is_used = || self.own_ticket == Some(ticket) || self.admitted.values().any(has_used);
        if !vouched && delegation.label == ONE_PEER && is_used() {
            return Err(Refusal::Used);
        }
        let passing = ad.has_hint(PASSING) && delegation.label != ONE_PEER;
        Ok(Some(Admitted { peer, ticket, earlier, at: now, passing }))
    }

    pub(crate) fn passing(&self) -> impl Iterator<Item = &PeerId> {
        self.admitted.values().filter(|admitted| admitted.passing).map(|admitted| &admitted.peer)
    }

    pub(crate) fn forget_if_passing(&mut self, peer: &PeerId, actions: &mut Vec<Action>) {
        if self.admitted.get(peer).is_some_and(|admitted| admitted.passing) {
            self.admitted.remove(peer);
            actions.push(Action::Forget(peer.clone()));
        }
    }

    /// The oldest admission makes way, but that is often a lasting member's. So those of `members` go last, and those
    /// of peers that were `dropped` a moment ago, as in a restart, go after others of their kind.
    pub(crate) fn remember(
        &mut self,
        admitted: Admitted,
        members: &BTreeMap<PeerId, Member>,
        dropped: &BTreeMap<PeerId, Millis>,
        actions: &mut Vec<Action>,
    ) {
        if self.admitted.len() >= REMEMBERED && !self.admitted.contains_key(&admitted.peer) {
            let worth =
                |it: &&Admitted| (members.contains_key(&it.peer), !it.passing, dropped.contains_key(&it.peer), it.at);
            let oldest = self.admitted.values().min_by_key(worth).map(|admitted| admitted.peer.clone());
            actions.extend(oldest.and_then(|peer| self.admitted.remove(&peer)).map(|gone| Action::Forget(gone.peer)));
        }
        self.admitted.insert(admitted.peer.clone(), admitted.clone());
        actions.push(Action::Remember(admitted));
    }
}
