//! One content key of a group, and the proof of who minted it.

use as_wire::{Bytes, GroupId, Millis, PeerId, PublicKey, Signature, Timestamp, Wire, record, sha256};
use rand::{CryptoRng, RngExt};

use crate::{ContentKey, Identity, owns, verify};

pub(crate) type Rank = [[u8; 32]; 2];

/// A content key and its place among a group's keys.
#[derive(Debug, Clone)]
pub struct Epoch {
    /// From 1. Epoch 0 is a key that the operator configured.
    pub number: i64,
    /// Who minted it. Epoch 0 has none.
    pub rotator: Option<PeerId>,
    /// When writers start to seal with it.
    pub cutover: Timestamp,
    /// The rotator's key and its signature over the [`Commitment`].
    pub proof: Option<Bytes>,
    /// The key.
    pub key: ContentKey,
}

record! {
    /// What a rotator signs.
    pub struct Commitment {
        group: GroupId = "group",
        epoch: i64 = "epoch",
        cutover: Timestamp = "cutover",
        key_digest: [u8; 32] = "keyDigest",
    }

    struct Proof { rotator_key: PublicKey = "rotatorKey", signature: Signature = "signature" }
}

impl Epoch {
    /// Epoch 0.
    pub fn configured(key: ContentKey) -> Self {
        Self { number: 0, rotator: None, cutover: Timestamp::from_millis(0), proof: None, key }
    }

    /// A fresh key, with its proof.
    pub fn mint(rotator: &Identity, group: &GroupId, number: i64, cutover: Millis, rng: &mut impl CryptoRng) -> Self {
        let (key, cutover) = (ContentKey::new(rng.random()), Timestamp::from_millis(cutover));
        let epoch = Self { number, rotator: Some(rotator.id().clone()), cutover, proof: None, key };
        let signature = rotator.sign(&epoch.commitment(group).to_bytes());
        Self { proof: Some(Proof { rotator_key: *rotator.public_key(), signature }.to_bytes()), ..epoch }
    }

    /// What its rotator signed.
    pub fn commitment(&self, group: &GroupId) -> Commitment {
        Commitment {
            group: group.clone(),
            epoch: self.number,
            cutover: self.cutover,
            key_digest: sha256(self.key.raw()),
        }
    }

    /// Whether its rotator signed exactly this key, number and cutover for `group`. Epoch 0 must name none.
    pub fn is_proved(&self, group: &GroupId) -> bool {
        let Some(rotator) = &self.rotator else { return self.number == 0 };
        let Some(Ok(Proof { rotator_key, signature })) = self.proof.as_ref().map(Proof::from_bytes) else {
            return false;
        };
        self.number > 0
            && owns(rotator, &rotator_key)
            && verify(&rotator_key, &self.commitment(group).to_bytes(), &signature)
    }

    /// Of several keys with one number, writers use the one whose rank is lowest.
    pub(crate) fn rank(&self) -> Rank {
        let rotator =
            sha256(format!("{}|{}", self.number, self.rotator.as_ref().map_or("", PeerId::as_str)).as_bytes());
        // A rotator that is back from an old disk may mint a number again.
        [rotator, if self.number == 0 { [0; 32] } else { sha256(self.key.raw()) }]
    }
}
