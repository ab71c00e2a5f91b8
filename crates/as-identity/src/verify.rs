//! Checking Ed25519 signatures, alone and in batches.

use std::sync::LazyLock;

use as_wire::{Bytes, PeerId, PublicKey, Signature};
use dashmap::DashMap;
use ed25519_dalek::{Verifier, VerifyingKey};

const CACHED_KEYS: usize = 4096;
/// Signatures per equation: enough for most of the saving, and few enough that one forgery costs little.
const BATCH: usize = 512;

/// Decompressing a key and deriving its id cost a fifth of a verification, and keys recur.
static KEYS: LazyLock<DashMap<PublicKey, (VerifyingKey, PeerId)>> = LazyLock::new(DashMap::new);

/// Whether `key` is a sound key and hashes to `peer`.
pub fn owns(peer: &PeerId, key: &PublicKey) -> bool {
    with_key(key, |_, owner| owner == peer) == Some(true)
}

/// Whether `key` signed `message`.
pub fn verify(key: &PublicKey, message: &[u8], signature: &Signature) -> bool {
    with_key(key, |key, _| *key).is_some_and(|key| key.verify(message, &signature.into()).is_ok())
}

/// Signatures to be checked together, which costs a third of checking them one by one.
#[derive(Debug, Default)]
pub struct SignatureBatch(Vec<(PublicKey, Bytes, Signature)>);

impl SignatureBatch {
    /// Adds a signature.
    pub fn push(&mut self, key: PublicKey, message: Bytes, signature: Signature) {
        self.0.push((key, message, signature));
    }

    /// How many signatures were added.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether none was.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Which signatures hold, in the order added. A bad one never condemns its neighbours.
    pub fn verify(&self) -> Vec<bool> {
        let verdicts = self.0.chunks(BATCH).flat_map(|chunk| {
            let all = chunk.len() > 1 && all_hold(chunk);
            chunk.iter().map(move |(key, message, signature)| all || verify(key, message, signature))
        });
        verdicts.collect()
    }
}

fn all_hold(signed: &[(PublicKey, Bytes, Signature)]) -> bool {
    let keys: Option<Vec<_>> = signed.iter().map(|(key, ..)| with_key(key, |key, _| *key)).collect();
    let messages: Vec<_> = signed.iter().map(|(_, message, _)| &message[..]).collect();
    let signatures: Vec<_> = signed.iter().map(|(.., signature)| signature.into()).collect();
    keys.is_some_and(|keys| ed25519_dalek::verify_batch(&messages, &signatures, &keys).is_ok())
}

/// Refuses keys of small order, for which anybody can make signatures.
fn with_key<T>(raw: &PublicKey, read: impl FnOnce(&VerifyingKey, &PeerId) -> T) -> Option<T> {
    if let Some(known) = KEYS.get(raw) {
        return Some(read(&known.0, &known.1));
    }
    let (key, owner) = (VerifyingKey::from_bytes(raw).ok().filter(|key| !key.is_weak())?, PeerId::of(raw));
    let answer = read(&key, &owner);
    if KEYS.len() >= CACHED_KEYS {
        KEYS.clear();
    }
    KEYS.insert(*raw, (key, owner));
    Some(answer)
}
