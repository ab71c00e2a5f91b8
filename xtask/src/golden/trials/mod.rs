//! Trials of the forged, replayed, back-dated and transplanted forms of signed structures, and what they share.
//!
//! The kit's peer is the founder. What is dated `NOW` comes just before every revocation.

mod admission;
mod ads;
mod entries;
mod revocations;
mod tokens;
mod x509;

use std::time::Duration;

use agentspaces::identity::Identity;
use agentspaces::wire::ad::PeerAd;
use agentspaces::wire::credential::AgentCertificate;
use agentspaces::wire::{AgentId, GroupId, Millis, Name, TextMap, Timestamp};
use anyhow::Result;
use serde_json::json;

pub(super) use self::revocations::{revoked_key, revoked_peer};
use super::Kit;

/// What some bytes are, and the bytes in hex.
pub(super) type Step = (&'static str, String);

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    ads::add(kit);
    revocations::add(kit);
    tokens::add(kit);
    admission::add(kit)?;
    entries::add(kit)?;
    x509::add(kit)
}

impl Kit {
    /// Adds a trial, with words from the error that its last hostile step must get.
    pub(super) fn trial(&mut self, name: &str, reason: &str, given: &[&Step], honest: &[&Step], hostile: &[&Step]) {
        self.hostile(name, reason, json!({ "given": given, "honest": honest, "hostile": hostile }));
    }

    /// The founder, another member, and a third peer.
    pub(super) fn cast(&self) -> (Identity, Identity, Identity) {
        (self.peer.clone(), self.other.clone(), Identity::from_seed(&super::secret("stranger")))
    }
}

pub(super) fn step(kind: &'static str, bytes: impl AsRef<[u8]>) -> Step {
    (kind, hex::encode(bytes))
}

pub(super) fn elsewhere() -> GroupId {
    GroupId::of(b"elsewhere")
}

pub(super) fn scribe(peer: &Identity) -> AgentId {
    peer.id().agent("scribe").expect("the name is sound")
}

/// A day's certificate for the scribe of `peer`.
pub(super) fn certificate(peer: &Identity, key: &Identity, issued: Millis) -> AgentCertificate {
    let unsigned = AgentCertificate {
        agent: scribe(peer),
        agent_key: *key.public_key(),
        issued: Timestamp::from_millis(issued),
        ttl: Duration::from_hours(24),
        peer_signature: None,
        encryption_key: None,
    };
    AgentCertificate { peer_signature: Some(peer.sign(&unsigned.signed_bytes())), ..unsigned }
}

pub(super) fn peer_ad(peer: &Identity, group: &GroupId, issued: Millis) -> PeerAd {
    PeerAd {
        id: Name::peer(group, peer.id()),
        issuer: peer.id().clone(),
        group: group.clone(),
        issued: Timestamp::from_millis(issued),
        ttl: Duration::from_mins(10),
        endpoints: Vec::new(),
        roles: Vec::new(),
        hints: TextMap::new(),
    }
}
