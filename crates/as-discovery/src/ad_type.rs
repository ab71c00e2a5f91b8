//! The six types of advertisement that the cache holds.

use std::fmt;
use std::str::FromStr;

use as_wire::ad::{Advertisement, AgentCard, AssetCard, CapabilityAd, GroupAd, PeerAd, SpaceAd};
use as_wire::{compare_text, text_enum};

use crate::Error;

/// An advertisement that the cache holds: any but a revocation.
pub trait Ad: Advertisement {
    /// Its type, as a value.
    const AD_TYPE: AdType;

    /// Puts its lists in the order that wire 3 fixes.
    fn sort(&mut self) {}
}

text_enum! {
    /// A type of [`Ad`]. It parses from its wire name or its [`word`](Self::word).
    pub enum AdType {
        Peer = "PeerAdvertisement",
        Group = "GroupAdvertisement",
        Space = "SpaceAdvertisement",
        Capability = "CapabilityAdvertisement",
        Agent = "AgentCard",
        Asset = "AssetCard",
    }
}

impl AdType {
    /// Every type.
    pub const ALL: [Self; 6] = [Self::Peer, Self::Group, Self::Space, Self::Capability, Self::Agent, Self::Asset];

    /// Its short name, for a command line.
    pub fn word(self) -> &'static str {
        match self {
            Self::Peer => "peer",
            Self::Group => "group",
            Self::Space => "space",
            Self::Capability => "capability",
            Self::Agent => "agent",
            Self::Asset => "asset",
        }
    }

    /// The wire keys that a predicate may name. Keys and nested records have no text form that peers agree on.
    pub fn fields(self) -> Vec<&'static str> {
        let own: &[_] = match self {
            Self::Peer => &["roles", "resourceHints"],
            Self::Group => &["name", "membershipPolicy", "defaultStrategy"],
            Self::Space => &["spaceName", "schemaHints", "strategy", "admission", "replication"],
            Self::Capability => &["capabilityType", "version", "binding", "parameters", "costHints"],
            Self::Agent => &["agent", "description", "goals", "consumes", "produces", "costHints", "spaceBindings"],
            Self::Asset => &["asset", "uri", "description", "shape", "freshness", "costHints", "access"],
        };
        [&["id", "issuer", "group", "issued", "ttl"], own].concat()
    }

    pub(crate) fn on_wire(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.as_str() == name)
    }
}

impl FromStr for AdType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let by_word = || Self::ALL.into_iter().find(|it| it.word() == name);
        Self::on_wire(name).or_else(by_word).ok_or_else(|| Error::UnknownType(name.into()))
    }
}

impl fmt::Display for AdType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Ad for PeerAd {
    const AD_TYPE: AdType = AdType::Peer;

    fn sort(&mut self) {
        self.roles.sort();
        self.roles.dedup();
    }
}

impl Ad for GroupAd {
    const AD_TYPE: AdType = AdType::Group;
}

impl Ad for SpaceAd {
    const AD_TYPE: AdType = AdType::Space;
}

impl Ad for CapabilityAd {
    const AD_TYPE: AdType = AdType::Capability;
}

impl Ad for AgentCard {
    const AD_TYPE: AdType = AdType::Agent;

    fn sort(&mut self) {
        self.actions.iter_mut().for_each(|actions| actions.sort_by(|a, b| compare_text(&a.name, &b.name)));
    }
}

impl Ad for AssetCard {
    const AD_TYPE: AdType = AdType::Asset;
}
