//! An agent's own keys, and the certificates by which its peer vouches for them.

use std::sync::Arc;
use std::time::Duration;

use as_wire::credential::AgentCertificate;
use as_wire::{AgentId, GroupId, Kept, Millis, PublicKey, Timestamp, millis};
use parking_lot::Mutex;

use crate::{EncryptionKey, Identity};

const TTL: Duration = Duration::from_hours(24);

/// The keys of one agent in one group. They derive from its peer's, so a restart finds them again with nothing stored.
pub struct AgentKey {
    agent: AgentId,
    key: Identity,
    peer: Identity,
    latest: Mutex<Option<Arc<Certified>>>,
}

/// An agent's signing key with one of its certificates.
#[derive(Debug)]
pub struct Certified {
    /// The agent's key.
    pub key: Identity,
    /// Its peer's word for it.
    pub certificate: Kept<AgentCertificate>,
}

impl AgentKey {
    /// The keys of `agent`, one of `peer`'s. Each `generation` has others, for when a key has been revoked.
    pub fn derive(peer: &Identity, group: &GroupId, agent: &AgentId, generation: u32) -> Self {
        let key = Identity::from_seed(&peer.derive(&format!("agent key {generation} {group} {agent}")));
        Self { agent: agent.clone(), key, peer: peer.clone(), latest: Mutex::default() }
    }

    /// The key that verifies its signatures.
    pub fn public_key(&self) -> &PublicKey {
        self.key.public_key()
    }

    /// The key with a certificate that covers the time `at`. Each lasts a day, and the next starts at its half-life.
    pub fn certified(&self, at: Millis) -> Arc<Certified> {
        let mut latest = self.latest.lock();
        latest.take_if(|latest| latest.certificate.issued.millis() != issued_for(at));
        let issue = || Arc::new(Certified { key: self.key.clone(), certificate: Kept::new(self.issue(at, None)) });
        latest.get_or_insert_with(issue).clone()
    }

    /// The key to which content keys are wrapped for this agent, with a certificate that names it and covers `at`.
    pub fn encryption(&self, at: Millis) -> (EncryptionKey, AgentCertificate) {
        let key = EncryptionKey::new(self.key.derive("encryption key"));
        let certificate = self.issue(at, Some(key.public_key()));
        (key, certificate)
    }

    fn issue(&self, at: Millis, encryption_key: Option<PublicKey>) -> AgentCertificate {
        let (agent, agent_key, issued) =
            (self.agent.clone(), *self.public_key(), Timestamp::from_millis(issued_for(at)));
        let unsigned = AgentCertificate { agent, agent_key, issued, ttl: TTL, peer_signature: None, encryption_key };
        AgentCertificate { peer_signature: Some(self.peer.sign(&unsigned.signed_bytes())), ..unsigned }
    }
}

fn issued_for(at: Millis) -> Millis {
    at - at.rem_euclid(millis(TTL) / 2)
}
