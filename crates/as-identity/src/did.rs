//! Decentralised identifiers: `did:key` for our own keys, and a trait for every other method.

use as_wire::{PublicKey, multibase};

/// The multicodec of an Ed25519 public key.
const ED25519: [u8; 2] = [0xed, 0x01];

/// Finds the keys that speak for a DID, such as the issuer of a verifiable credential.
///
/// It is asked as peers are admitted, so it must answer from memory. One for `did:web` would fetch in the background.
pub trait Resolver: Send + Sync + 'static {
    /// The Ed25519 keys that may make assertions for `did`; none if it is unknown.
    fn resolve(&self, did: &str) -> Vec<PublicKey>;
}

/// Resolves `did:key`, which holds its own key.
#[derive(Debug, Clone, Copy, Default)]
pub struct KeyResolver;

impl Resolver for KeyResolver {
    fn resolve(&self, did: &str) -> Vec<PublicKey> {
        let key = || {
            let mut bytes = [0; 34];
            let length = bs58::decode(did.strip_prefix("did:key:z")?).onto(&mut bytes).ok()?;
            PublicKey::try_from(bytes[..length].strip_prefix(&ED25519)?).ok()
        };
        key().into_iter().collect()
    }
}

/// The `did:key` of an Ed25519 key.
pub fn did_key(key: &PublicKey) -> String {
    format!("did:key:{}", multibase(&[&ED25519[..], key].concat()))
}
