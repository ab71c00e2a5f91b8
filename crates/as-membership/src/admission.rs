//! Whether a peer's credential lets it into a group.

use std::collections::BTreeMap;

use as_wire::ad::{Advertisement, PeerAd, Policy};
use as_wire::{DRIFT, Millis, PeerId, Wire, record, sha256, text_enum};

use crate::ticket::ONE_PEER;
use crate::{Action, Credential, Founding, JOIN_HINT};

/// The pipe on which a stranger that speaks the extensions is sent its [`Refusal`].
pub const REFUSAL_PIPE: &str = "aspace:cap/refusal";
/// The hint of a peer that keeps nothing, and so has another id at its next start.
pub const PASSING: &str = "aspace.passing";
const REMEMBERED: usize = 10_000;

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
        #[error("the group admits by a policy that this peer cannot judge")]
        Policy = "POLICY",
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
        at: Millis = "at",
        /// It will not come back once it has stopped, and its ticket is good for others too.
        passing: bool = "passing",
    }
}

#[derive(Debug)]
pub(crate) struct Admission(BTreeMap<PeerId, Admitted>);

impl Admission {
    pub(crate) fn new(admitted: Vec<Admitted>) -> Self {
        Self(admitted.into_iter().map(|admitted| (admitted.peer.clone(), admitted)).collect())
    }

    /// A ticket's expiry and single use bind only a first admission. A peer is `vouched` for when a member has
    /// admitted it already; otherwise a member that joins next week would refuse everyone invited today.
    pub(crate) fn judge(
        &mut self,
        founding: &Founding,
        ad: &PeerAd,
        vouched: bool,
        now: Millis,
        actions: &mut Vec<Action>,
    ) -> Result<(), Refusal> {
        let founder = match (founding.policy(), founding.founder()) {
            (_, Some(founder)) if *founder == ad.issuer => return Ok(()),
            (Policy::Open, _) => return Ok(()),
            (Policy::Invite, Some(founder)) => founder,
            _ => return Err(Refusal::Policy),
        };
        let credential = ad.hints.get(JOIN_HINT).ok_or(Refusal::NoCredential)?.parse::<Credential>().ok();
        let sound = credential.filter(|credential| credential.holds(founder, &ad.group, &ad.issuer));
        let Credential::Delegated(credential) = sound.ok_or(Refusal::BadCredential)? else { return Ok(()) };

        let (delegation, peer) = (credential.delegation, ad.issuer.clone());
        let ticket = sha256(&delegation.to_bytes());
        if self.0.get(&peer).is_some_and(|admitted| admitted.ticket == ticket) {
            return Ok(());
        }
        if !vouched && delegation.not_after < now {
            return Err(Refusal::Expired);
        }
        if !vouched && delegation.label == ONE_PEER && self.0.values().any(|admitted| admitted.ticket == ticket) {
            return Err(Refusal::Used);
        }
        let passing = ad.has_hint(PASSING) && delegation.label != ONE_PEER;
        self.remember(Admitted { peer, ticket, at: now, passing }, actions);
        Ok(())
    }

    pub(crate) fn passing(&self) -> impl Iterator<Item = &PeerId> {
        self.0.values().filter(|admitted| admitted.passing).map(|admitted| &admitted.peer)
    }

    pub(crate) fn forget_if_passing(&mut self, peer: &PeerId, actions: &mut Vec<Action>) {
        if self.0.get(peer).is_some_and(|admitted| admitted.passing) {
            self.0.remove(peer);
            actions.push(Action::Forget(peer.clone()));
        }
    }

    fn remember(&mut self, admitted: Admitted, actions: &mut Vec<Action>) {
        if self.0.len() >= REMEMBERED {
            let oldest = self.0.values().min_by_key(|it| (!it.passing, it.at)).map(|admitted| admitted.peer.clone());
            actions.extend(oldest.and_then(|peer| self.0.remove(&peer)).map(|gone| Action::Forget(gone.peer)));
        }
        self.0.insert(admitted.peer.clone(), admitted.clone());
        actions.push(Action::Remember(admitted));
    }
}

/// Whether an advertisement's lease runs at `now`, allowing for drift.
pub(crate) fn is_current(ad: &PeerAd, now: Millis) -> bool {
    now < ad.expires() && ad.issued.millis() <= now + DRIFT
}
