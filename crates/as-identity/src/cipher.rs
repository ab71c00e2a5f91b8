//! Content keys: sealing with one, and wrapping one for a recipient.

use std::fmt;

use aes_gcm::Aes256Gcm;
use aes_gcm::aead::{Aead, AeadInOut, KeyInit, Payload};
use as_wire::{Bytes, PublicKey, record, sha256};
use hkdf::Hkdf;
use rand::{CryptoRng, RngExt};
use sha2::Sha256;
use x25519_dalek::StaticSecret;

const NONCE_BYTES: usize = 12;
/// How much longer a sealed payload is than its plain text.
pub const SEAL_BYTES: usize = NONCE_BYTES + 16;
const WRAP_LABEL: &[u8] = b"aspace-group-key-wrap-v2";

/// An AES-256-GCM key. It is a secret; `Debug` hides it.
#[derive(Clone)]
pub struct ContentKey {
    raw: [u8; 32],
    cipher: Box<Aes256Gcm>,
}

/// An X25519 key pair, to which content keys are wrapped.
#[derive(Clone)]
pub struct EncryptionKey(StaticSecret);

record! {
    /// A content key that only one recipient can open, and only under one binding.
    pub struct Wrapped { ephemeral_key: PublicKey = "ephemeralPublicKey", sealed: Bytes = "sealed" }
}

impl ContentKey {
    /// The key with these bytes.
    pub fn new(raw: [u8; 32]) -> Self {
        Self { cipher: Box::new(Aes256Gcm::new(&raw.into())), raw }
    }

    /// The secret.
    pub fn raw(&self) -> &[u8; 32] {
        &self.raw
    }

    /// The nonce, the ciphertext and the tag. The nonce must be random.
    pub fn seal(&self, plain: &[u8], context: &[u8], nonce: [u8; NONCE_BYTES]) -> Bytes {
        let mut sealed = Vec::with_capacity(plain.len() + SEAL_BYTES);
        sealed.extend_from_slice(&nonce);
        sealed.extend_from_slice(plain);
        let tag = self.cipher.encrypt_inout_detached(&nonce.into(), context, (&mut sealed[NONCE_BYTES..]).into());
        sealed.extend_from_slice(&tag.expect("GCM takes up to 64 GiB"));
        sealed.into()
    }

    /// The plain text, if it was sealed with this key and this context.
    pub fn open(&self, sealed: &[u8], context: &[u8]) -> Option<Bytes> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.cipher.decrypt(nonce.into(), Payload { msg, aad: context }).ok().map(Bytes::from)
    }

    /// Wraps the key. It fails for a recipient key of small order, under which anybody could open the wrap.
    pub fn wrap(&self, recipient: &PublicKey, binding: &[u8], rng: &mut impl CryptoRng) -> Option<Wrapped> {
        let (ephemeral, digest) = (EncryptionKey::generate(rng), sha256(binding));
        let ephemeral_key = ephemeral.public_key();
        let key = wrapping_key(&ephemeral.agree(recipient)?, &ephemeral_key, recipient, &digest);
        Some(Wrapped { ephemeral_key, sealed: key.seal(&self.raw, &digest, rng.random()) })
    }
}

impl EncryptionKey {
    /// A fresh key pair.
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        Self::new(rng.random())
    }

    /// The key pair with this secret.
    pub fn new(secret: [u8; 32]) -> Self {
        Self(secret.into())
    }

    /// The raw public key.
    pub fn public_key(&self) -> PublicKey {
        x25519_dalek::PublicKey::from(&self.0).to_bytes()
    }

    /// The content key, if it was wrapped for this key under `binding`.
    pub fn unwrap(&self, Wrapped { ephemeral_key, sealed }: &Wrapped, binding: &[u8]) -> Option<ContentKey> {
        let digest = sha256(binding);
        let key = wrapping_key(&self.agree(ephemeral_key)?, ephemeral_key, &self.public_key(), &digest);
        Some(ContentKey::new(key.open(sealed, &digest)?[..].try_into().ok()?))
    }

    pub(crate) fn agree(&self, other: &PublicKey) -> Option<[u8; 32]> {
        let shared = self.0.diffie_hellman(&(*other).into());
        shared.was_contributory().then(|| shared.to_bytes())
    }
}

impl fmt::Debug for ContentKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContentKey").finish_non_exhaustive()
    }
}

fn wrapping_key(secret: &[u8; 32], ephemeral: &PublicKey, recipient: &PublicKey, digest: &[u8; 32]) -> ContentKey {
    ContentKey::new(derive(secret, [*ephemeral, *recipient, *digest].as_flattened(), &[WRAP_LABEL]))
}

/// HKDF-SHA-256, with the parts of `info` joined.
pub(crate) fn derive(secret: &[u8], salt: &[u8], info: &[&[u8]]) -> [u8; 32] {
    let mut key = [0; 32];
    Hkdf::<Sha256>::new(Some(salt), secret).expand_multi_info(info, &mut key).expect("one block is in range");
    key
}
