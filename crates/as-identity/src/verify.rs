//! Checking Ed25519 signatures, alone and in batches.

use std::sync::LazyLock;

use as_wire::{Bytes, PeerId, PublicKey, Signature};
use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use dashmap::DashMap;
use ed25519_dalek::{Verifier, VerifyingKey};
use ed25519_zebra::batch::{self, Item};

const CACHED_KEYS: usize = 1024;
/// Signatures per equation: enough for most of the saving, and few enough that one forgery costs little.
const BATCH: usize = 1024;

/// Up to this many are quicker to check one by one.
const FEW: usize = 3;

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

/// Signatures to be checked together, at a quarter of the cost of checking them one by one.
///
/// It follows ZIP 215, under which a signature holds in a batch exactly when it holds alone. So no signer can make
/// one that some replicas accept and others refuse.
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
        let item = |(key, message, signature): &(PublicKey, Bytes, Signature)| {
            with_key(key, |_, _| ()).map(|()| Item::from(((*key).into(), signature.into(), message)))
        };
        let verdicts = self.0.chunks(BATCH).flat_map(|chunk| {
            if chunk.len() <= FEW && chunk.iter().all(holds_strictly) {
                return vec![true; chunk.len()];
            }
            let items: Vec<_> = chunk.iter().map(item).collect();
            let all = items.len() > 1 && all_hold(items.iter().flatten());
            items.into_iter().map(move |item| item.is_some_and(|item| all || item.verify_single().is_ok())).collect()
        });
        verdicts.collect()
    }
}

/// Whatever passes this passes ZIP 215 too, and AWS-LC is the fastest at a single signature.
fn holds_strictly((key, message, signature): &(PublicKey, Bytes, Signature)) -> bool {
    with_key(key, |_, _| ()).is_some() && UnparsedPublicKey::new(&ED25519, key).verify(message, signature).is_ok()
}

/// The verifier's random weights cannot change its verdict, so they do not come from the node's seeded source.
fn all_hold<'a>(items: impl Iterator<Item = &'a Item>) -> bool {
    let mut verifier = batch::Verifier::new();
    items.for_each(|item| verifier.queue(item.clone()));
    verifier.verify(rand::rng()).is_ok()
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
