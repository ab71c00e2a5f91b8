//! Agent certificates and the credentials that admit a peer to an invite-only group.

use std::time::Duration;

use bytes::Bytes;

use crate::{AgentId, GroupId, Millis, PeerId, PublicKey, Signature, Timestamp, Wire, Writer, record};

record! {
    /// A peer's statement that a key speaks for one of its agents.
    pub struct AgentCertificate {
        agent: AgentId = "agent",
        agent_key: PublicKey = "agentPublicKey",
        issued: Timestamp = "issued",
        ttl: Duration = "ttl",
        peer_signature: Option<Signature> = "peerSignature",
        encryption_key: Option<PublicKey> = "encryptionPublicKey" optional,
    }

    /// What a join credential signs.
    pub struct JoinView { candidate: PeerId = "candidate", group: GroupId = "group" }

    /// The founder's own signature on a [`JoinView`]. It never expires.
    pub struct FounderCredential { founder_key: PublicKey = "founderKey", signature: Signature = "signature" }

    /// The founder's statement that an invite key may admit peers until some time.
    pub struct Delegation {
        founder_key: PublicKey = "founderKey",
        invite_key: PublicKey = "inviteKey",
        group: GroupId = "group",
        not_after: Millis = "notAfterMillis",
        label: String = "label",
        signature: Signature = "signature",
    }

    /// An invite key's signature on a [`JoinView`].
    pub struct DelegatedCredential { delegation: Delegation = "delegation", signature: Signature = "signature" }
}

impl AgentCertificate {
    /// The bytes that the agent's peer signs.
    pub fn signed_bytes(&self) -> Bytes {
        Self { peer_signature: None, ..self.clone() }.to_bytes()
    }
}

impl Delegation {
    /// The bytes that the founder signs.
    pub fn signed_bytes(&self) -> Bytes {
        Writer::collect(|writer| {
            writer.begin().field("inviteKey", &self.invite_key).field("group", &self.group);
            writer.field("notAfterMillis", &self.not_after).field("label", &self.label).end();
        })
    }
}
