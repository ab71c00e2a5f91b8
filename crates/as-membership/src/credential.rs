use std::fmt;
use std::str::FromStr;

use as_identity::{Identity, owns, verify};
use as_wire::credential::{DelegatedCredential, Delegation, FounderCredential, JoinView};
use as_wire::{Error, GroupId, PeerId, Wire, sha256};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// The hint under which a peer's advertisement carries its [`Credential`].
pub const JOIN_HINT: &str = "aspace:join";
const DELEGATED: &str = "d1:";

/// Proof that one peer may join one invite-only group. It is no secret: it admits only the key that it names.
#[derive(Debug, Clone, PartialEq)]
pub enum Credential {
    /// Signed by the founder.
    Founder(FounderCredential),
    /// Signed by an invite key that the founder delegated to.
    Delegated(DelegatedCredential),
}

impl Credential {
    /// The founder's own invitation to `candidate`.
    pub fn issue(founder: &Identity, group: &GroupId, candidate: &PeerId) -> Self {
        let signature = founder.sign(&view(group, candidate));
        Self::Founder(FounderCredential { founder_key: *founder.public_key(), signature })
    }

    pub(crate) fn delegated(invite_key: &Identity, delegation: Delegation, candidate: &PeerId) -> Self {
        let signature = invite_key.sign(&view(&delegation.group, candidate));
        Self::Delegated(DelegatedCredential { delegation, signature })
    }

    /// The hashes by which a revocation may name it: its own, and then its delegation's.
    pub fn hashes(&self) -> impl Iterator<Item = [u8; 32]> + use<> {
        let (own, delegation) = match self {
            Self::Founder(direct) => (direct.to_bytes(), None),
            Self::Delegated(delegated) => (delegated.to_bytes(), Some(delegated.delegation.to_bytes())),
        };
        [own].into_iter().chain(delegation).map(|bytes| sha256(&bytes))
    }

    /// Whether its signatures lead from `founder` to `candidate` in `group`. Expiry is judged at admission.
    pub fn holds(&self, founder: &PeerId, group: &GroupId, candidate: &PeerId) -> bool {
        let view = view(group, candidate);
        match self {
            Self::Founder(direct) => {
                owns(founder, &direct.founder_key) && verify(&direct.founder_key, &view, &direct.signature)
            }
            Self::Delegated(DelegatedCredential { delegation, signature }) => {
                delegation.group == *group
                    && owns(founder, &delegation.founder_key)
                    && verify(&delegation.founder_key, &delegation.signed_bytes(), &delegation.signature)
                    && verify(&delegation.invite_key, &view, signature)
            }
        }
    }
}

fn view(group: &GroupId, candidate: &PeerId) -> as_wire::Bytes {
    JoinView { candidate: candidate.clone(), group: group.clone() }.to_bytes()
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Founder(direct) => f.write_str(&STANDARD.encode(direct.to_bytes())),
            Self::Delegated(delegated) => write!(f, "{DELEGATED}{}", STANDARD.encode(delegated.to_bytes())),
        }
    }
}

impl FromStr for Credential {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let decode = |text| STANDARD.decode(text).map(Into::into).map_err(|_| Error::Invalid("join credential"));
        match text.strip_prefix(DELEGATED) {
            Some(rest) => Wire::from_bytes(&decode(rest)?).map(Self::Delegated),
            None => Wire::from_bytes(&decode(text)?).map(Self::Founder),
        }
    }
}
