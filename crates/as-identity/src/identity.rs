use std::fmt;
use std::sync::Arc;

use as_wire::ad::{Advertisement, GroupAd, SignedAd, SignedGroupAd};
use as_wire::{Bytes, Envelope, Frame, GroupId, Name, PeerId, PublicKey, Signature, Wire};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use chacha20poly1305::ChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit};
use rand::{CryptoRng, RngExt};

use crate::cipher::derive;

/// What precedes the seed in the PKCS#8 form that every implementation's keystore holds.
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// An Ed25519 key pair and the [`PeerId`] that it gives. Agent keys and invite keys are identities too.
#[derive(Clone)]
pub struct Identity {
    /// AWS-LC signs twice as fast as `ed25519-dalek`.
    key: Arc<Ed25519KeyPair>,
    seed: [u8; 32],
    public: PublicKey,
    id: PeerId,
}

impl Identity {
    /// A fresh identity.
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        Self::from_seed(&rng.random())
    }

    /// The identity with this secret.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let key = Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed");
        let public = key.public_key().as_ref().try_into().expect("a public key has 32 bytes");
        Self { key: Arc::new(key), seed: *seed, public, id: PeerId::of(&public) }
    }

    /// Reads a version 1 PKCS#8 key.
    pub fn from_pkcs8(der: &[u8]) -> Option<Self> {
        Some(Self::from_seed(der.strip_prefix(PKCS8_PREFIX)?.try_into().ok()?))
    }

    /// The secret.
    pub fn seed(&self) -> &[u8; 32] {
        &self.seed
    }

    /// The secret as a version 1 PKCS#8 key.
    pub fn to_pkcs8(&self) -> Vec<u8> {
        [PKCS8_PREFIX, self.seed()].concat()
    }

    /// The hash of the public key.
    pub fn id(&self) -> &PeerId {
        &self.id
    }

    /// The raw public key.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    /// Signs bytes.
    pub fn sign(&self, message: &[u8]) -> Signature {
        self.key.sign(message).as_ref().try_into().expect("a signature has 64 bytes")
    }

    /// Signs an envelope.
    pub fn sign_frame(&self, envelope: Envelope) -> Frame {
        let signature = Bytes::copy_from_slice(&self.sign(&envelope.to_bytes()));
        Frame { envelope, sender_key: Some(self.public), signature: Some(signature) }
    }

    /// Signs an advertisement.
    pub fn sign_ad(&self, ad: &impl Advertisement) -> SignedAd {
        let ad = ad.to_bytes();
        SignedAd { signature: self.sign(&ad), key: self.public, ad }
    }

    /// Founds the group that `ad` describes. Its `issuer`, `group` and `id` are derived here.
    pub fn sign_founding(&self, mut ad: GroupAd) -> SignedGroupAd {
        ad.issuer = self.id.clone();
        let signature = self.sign(&ad.founding_fields());
        ad.group = GroupId::of(&ad.founding_document(&signature));
        ad.id = Name::group(&ad.group);
        SignedGroupAd { ad, founder_key: self.public, signature }
    }

    /// Seals a secret for this identity's own store. Only the same `label` opens it.
    pub fn seal_at_rest(&self, label: &str, secret: &[u8], rng: &mut impl CryptoRng) -> Bytes {
        let nonce: [u8; 12] = rng.random();
        let sealed = self.at_rest(label).encrypt(&nonce.into(), secret).expect("a secret is far below 256 GiB");
        [&nonce[..], &sealed].concat().into()
    }

    /// Opens what [`seal_at_rest`](Self::seal_at_rest) gave.
    pub fn open_at_rest(&self, label: &str, sealed: &[u8]) -> Option<Bytes> {
        let (nonce, sealed) = sealed.split_first_chunk::<12>()?;
        self.at_rest(label).decrypt(nonce.into(), sealed).ok().map(Bytes::from)
    }

    /// A secret for one purpose, which says nothing of this one or of those for other purposes.
    pub(crate) fn derive(&self, purpose: &str) -> [u8; 32] {
        derive(&self.seed, b"aspace", &[purpose.as_bytes()])
    }

    fn at_rest(&self, label: &str) -> ChaCha20Poly1305 {
        ChaCha20Poly1305::new(&self.derive(&format!("at rest {label}")).into())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.id).finish()
    }
}
