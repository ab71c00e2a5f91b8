use std::time::Duration;

use as_identity::{Identity, Verified};
use as_wire::ad::{GossipSettings, GroupAd, Policy, SignedGroupAd, Strategy};
use as_wire::{GroupId, Millis, Name, PeerId, Timestamp};

/// What makes a group: its id and its rules.
#[derive(Debug, Clone, PartialEq)]
pub enum Founding {
    /// An open group whose id is the hash of this text. Whoever knows the text may join.
    Text(String),
    /// A group whose founder signed its rules. Its id is the hash of that document.
    Signed(Box<Verified<SignedGroupAd>>),
}

impl Founding {
    /// Founds a new group.
    pub fn sign(founder: &Identity, name: &str, policy: Policy, now: Millis) -> Self {
        let pending = GroupId::of(b"");
        let signed = founder.sign_founding(GroupAd {
            id: Name::group(&pending),
            issuer: founder.id().clone(),
            group: pending,
            issued: Timestamp::from_millis(now),
            ttl: Duration::from_hours(24),
            name: name.into(),
            policy,
            strategy: Strategy::LeaseRace,
            gossip: GossipSettings::default(),
        });
        as_identity::verify_founding(signed).expect("our own signature holds").into()
    }

    /// The group's id.
    pub fn id(&self) -> GroupId {
        match self {
            Self::Text(text) => GroupId::of(text.as_bytes()),
            Self::Signed(signed) => signed.ad.group.clone(),
        }
    }

    /// The signed form, which a text group lacks.
    pub fn signed(&self) -> Option<&SignedGroupAd> {
        match self {
            Self::Text(_) => None,
            Self::Signed(signed) => Some(signed),
        }
    }

    /// Who founded it.
    pub fn founder(&self) -> Option<&PeerId> {
        self.signed().map(|signed| &signed.ad.issuer)
    }

    /// Who may join.
    pub fn policy(&self) -> Policy {
        self.signed().map_or(Policy::Open, |signed| signed.ad.policy)
    }

    /// How it gossips.
    pub fn gossip(&self) -> GossipSettings {
        self.signed().map(|signed| signed.ad.gossip).unwrap_or_default()
    }
}

impl From<Verified<SignedGroupAd>> for Founding {
    fn from(signed: Verified<SignedGroupAd>) -> Self {
        Self::Signed(Box::new(signed))
    }
}
