//! The messages of key wrap. One with `encryptionPublicKey` is a request.

use as_wire::credential::AgentCertificate;
use as_wire::{AgentId, Bytes, GroupId, PeerId, PublicKey, Timestamp, record};

record! {
    /// Asks for keys.
    pub struct Request {
        nonce: i64 = "nonce",
        encryption_key: PublicKey = "encryptionPublicKey",
        /// Without them it asks for epoch 0, to be given in the response's own fields.
        epochs: Option<Vec<i64>> = "epochs" optional,
        agent: Option<Agent> = "agent" optional,
    }

    /// The agent that asks for itself. The keys are wrapped for the encryption key in its certificate.
    pub struct Agent { agent: AgentId = "agent", certificate: AgentCertificate = "certificate", peer_key: PublicKey = "peerKey" }

    /// Grants a request or denies it.
    pub struct Response {
        nonce: i64 = "nonce",
        granted: bool = "granted",
        ephemeral_key: Option<PublicKey> = "ephemeralPublicKey",
        sealed: Option<Bytes> = "sealed",
        keys: Option<Vec<EpochKey>> = "keys" optional,
    }

    /// One wrapped key.
    pub struct EpochKey {
        epoch: i64 = "epoch",
        /// Empty for epoch 0.
        rotator: String = "rotator",
        cutover: Timestamp = "cutover",
        proof: Option<Bytes> = "proof" optional,
        ephemeral_key: PublicKey = "ephemeralPublicKey",
        sealed: Bytes = "sealed",
    }

    /// The exchange that a wrap opens in, and in no other.
    pub struct Binding {
        group: GroupId = "group",
        holder: PeerId = "holder",
        requester: PeerId = "requester",
        nonce: i64 = "nonce",
        epoch: Option<i64> = "epoch" optional,
        rotator: Option<String> = "rotator" optional,
        agent: Option<AgentId> = "agent" optional,
    }
}

impl Binding {
    /// That of a request from `requester` to `holder`.
    pub fn new(group: &GroupId, holder: &PeerId, requester: &PeerId, request: &Request) -> Self {
        let (group, holder, requester) = (group.clone(), holder.clone(), requester.clone());
        let agent = request.agent.as_ref().map(|it| it.agent.clone());
        Self { group, holder, requester, nonce: request.nonce, epoch: None, rotator: None, agent }
    }

    /// That of one key in the response.
    pub fn of_key(&self, epoch: i64, rotator: &str) -> Self {
        Self { epoch: Some(epoch), rotator: Some(rotator.into()), ..self.clone() }
    }
}
