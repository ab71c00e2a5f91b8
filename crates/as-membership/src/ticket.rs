//! Tickets: everything that a newcomer needs, as one word to paste.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use as_identity::{Identity, verify_founding};
use as_wire::ad::SignedGroupAd;
use as_wire::credential::Delegation;
use as_wire::{Millis, PeerId, Wire, millis, record, sha256};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rand::CryptoRng;

use crate::{Contact, Credential, Founding};

const PREFIX: &str = "aspace1";
const CHECK_BYTES: usize = 4;
/// The label of a delegation that admits only the first peer to use it.
pub(crate) const ONE_PEER: &str = "aspace:one";

record! {
    struct Fields {
        founding: SignedGroupAd = "founding",
        contacts: Vec<Contact> = "contacts",
        delegation: Delegation = "delegation",
        invite_seed: [u8; 32] = "inviteSeed",
        may_invite: bool = "mayInvite",
        sealed: Option<bool> = "sealed" optional,
    }
}

/// What sort of ticket to make.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Invitation {
    /// How long it admits newcomers. Those admitted stay members afterwards.
    pub expires: Duration,
    /// Admits any number of peers, rather than one.
    pub fleet: bool,
    /// Lets its holder invite others, by passing on its key. So it admits any number of peers too.
    pub delegate: bool,
}

impl Default for Invitation {
    fn default() -> Self {
        Self { expires: Duration::from_hours(24), fleet: false, delegate: false }
    }
}

/// A group's founding, some members' addresses, and an invite key. It is a secret; `Debug` hides it.
#[derive(Clone)]
pub struct Ticket {
    founding: Founding,
    fields: Box<Fields>,
}

/// Why no ticket can be made here.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InviteError {
    /// Text-founded groups have no tickets.
    #[error("a text-founded group has no tickets; others join with its founding text and a seed address")]
    TextFounded,
    /// This peer is neither the founder nor a delegate.
    #[error("only the founder, or a peer that joined with a delegate ticket, can invite; ask the founder")]
    NotPermitted,
    /// The delegate ticket that this peer joined with has run out.
    #[error("this peer's right to invite has expired; ask the founder for a new delegate ticket")]
    Expired,
    /// The ticket would hold no address.
    #[error("no member listens, so a newcomer could reach nobody; start a peer that listens")]
    NoAddress,
}

/// Text that is not a whole ticket.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the ticket is damaged or incomplete; copy the whole of it, starting with `{PREFIX}`")]
pub struct TicketError;

impl Ticket {
    /// A ticket from the founder, under a fresh invite key.
    pub fn issue(
        founder: &Identity,
        founding: &Founding,
        contacts: Vec<Contact>,
        invitation: Invitation,
        now: Millis,
        rng: &mut impl CryptoRng,
    ) -> Result<Self, InviteError> {
        let signed = founding.signed().ok_or(InviteError::TextFounded)?.clone();
        if signed.ad.issuer != *founder.id() {
            return Err(InviteError::NotPermitted);
        }
        let invite_key = Identity::generate(rng);
        let mut delegation = Delegation {
            founder_key: *founder.public_key(),
            invite_key: *invite_key.public_key(),
            group: founding.id(),
            not_after: now + millis(invitation.expires),
            label: if invitation.fleet || invitation.delegate { "" } else { ONE_PEER }.into(),
            signature: [0; 64],
        };
        delegation.signature = founder.sign(&delegation.signed_bytes());
        let (invite_seed, may_invite) = (*invite_key.seed(), invitation.delegate);
        let fields = Box::new(Fields { founding: signed, contacts, delegation, invite_seed, may_invite, sealed: None });
        Ok(Self { founding: founding.clone(), fields })
    }

    /// A ticket from a delegate. Wire 3 has one level of delegation, so it shares this one's key and expiry.
    pub fn pass_on(&self, contacts: Vec<Contact>, delegate: bool, now: Millis) -> Result<Self, InviteError> {
        if !self.may_invite() {
            return Err(InviteError::NotPermitted);
        }
        if self.expires() < now {
            return Err(InviteError::Expired);
        }
        let fields = Box::new(Fields { contacts, may_invite: delegate, ..*self.fields.clone() });
        Ok(Self { founding: self.founding.clone(), fields })
    }

    /// The same ticket, saying whether the group's payloads are sealed, so that its holder writes nothing in the clear.
    pub fn sealed(mut self, sealed: bool) -> Self {
        self.fields.sealed = sealed.then_some(true);
        self
    }

    /// Whether it says that the group's payloads are sealed.
    pub fn is_sealed(&self) -> bool {
        self.fields.sealed.is_some()
    }

    /// The hash by which a revocation names it, and every ticket passed on from it.
    pub fn hash(&self) -> [u8; 32] {
        sha256(&self.fields.delegation.to_bytes())
    }

    /// The group.
    pub fn founding(&self) -> &Founding {
        &self.founding
    }

    /// The members to dial.
    pub fn contacts(&self) -> &[Contact] {
        &self.fields.contacts
    }

    /// When it stops admitting newcomers.
    pub fn expires(&self) -> Millis {
        self.fields.delegation.not_after
    }

    /// Whether its holder may invite others.
    pub fn may_invite(&self) -> bool {
        self.fields.may_invite
    }

    /// The credential that admits `candidate`.
    pub fn credential(&self, candidate: &PeerId) -> Credential {
        Credential::delegated(&Identity::from_seed(&self.fields.invite_seed), self.fields.delegation.clone(), candidate)
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.fields.to_bytes();
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode([&sha256(&bytes)[..CHECK_BYTES], &bytes].concat()))
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("group", &self.founding.id()).finish_non_exhaustive()
    }
}

impl FromStr for Ticket {
    type Err = TicketError;

    /// Line breaks, spaces and a byte-order mark, which editors and mail add, are ignored.
    fn from_str(text: &str) -> Result<Self, TicketError> {
        let word: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let read = || {
            let bytes = URL_SAFE_NO_PAD.decode(word.strip_prefix(PREFIX)?).ok()?;
            let (_, body) =
                bytes.split_at_checked(CHECK_BYTES).filter(|(check, body)| sha256(body).starts_with(check))?;
            let fields = Box::<Fields>::from_bytes(&body.to_vec().into()).ok()?;
            Some(Self { founding: verify_founding(fields.founding.clone()).ok()?.into(), fields })
        };
        read().ok_or(TicketError)
    }
}
