//! Sessions, which let two members tag their frames rather than sign them on a link that attests nobody.

use as_wire::message::SessionHello;
use as_wire::{Bytes, Envelope, Frame, PeerId, Wire};
use hmac::{Hmac, KeyInit, Mac};
use rand::{CryptoRng, RngExt};
use sha2::Sha256;

use crate::EncryptionKey;
use crate::cipher::derive;

/// One side's half of an agreement.
pub struct Offer {
    key: EncryptionKey,
    nonce: Bytes,
}

/// A key that this peer shares with one other.
#[derive(Clone)]
pub struct Session {
    peer: PeerId,
    mac: Hmac<Sha256>,
}

impl Offer {
    /// A fresh offer.
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        Self::new(EncryptionKey::generate(rng), Bytes::copy_from_slice(&rng.random::<[u8; 32]>()))
    }

    /// The offer of this key and nonce.
    pub fn new(key: EncryptionKey, nonce: Bytes) -> Self {
        Self { key, nonce }
    }

    /// The hello that makes the offer to `remote`, in answer to its own hello or unasked.
    pub fn hello(&self, remote: &PeerId, answers: Option<&SessionHello>) -> SessionHello {
        let (ephemeral_key, echo) = (self.key.public_key(), answers.map(|theirs| theirs.nonce.clone()));
        SessionHello { ephemeral_key, nonce: self.nonce.clone(), remote: remote.clone(), echo }
    }

    /// The session with `peer`, whose signed hello is `theirs`, unless that is unsound or answers another offer.
    pub fn agree(&self, me: &PeerId, peer: &PeerId, theirs: &SessionHello) -> Option<Session> {
        let fits = theirs.remote == *me && (16..=64).contains(&theirs.nonce.len());
        if !fits || theirs.echo.as_ref().is_some_and(|echo| *echo != self.nonce) {
            return None;
        }
        let mut sides = [(me, &self.nonce), (peer, &theirs.nonce)];
        sides.sort();
        let [(low, first), (high, second)] = sides.map(|(peer, nonce)| (peer.as_str().as_bytes(), &nonce[..]));
        let info = [b"agentspaces session v1", low, b"\0", high, b"\0", first, second];
        Some(Session::new(peer.clone(), &derive(&self.key.agree(&theirs.ephemeral_key)?, &[], &info)))
    }
}

impl Session {
    /// The session with `peer` under this key.
    pub fn new(peer: PeerId, key: &[u8; 32]) -> Self {
        Self { peer, mac: Hmac::new_from_slice(key).expect("HMAC takes a key of any length") }
    }

    /// A frame that only this session's two ends can have made.
    pub fn tag(&self, envelope: Envelope) -> Frame {
        let tag = self.mac.clone().chain_update(envelope.to_bytes()).finalize().into_bytes();
        Frame { envelope, sender_key: None, signature: Some(Bytes::copy_from_slice(&tag)) }
    }

    pub(crate) fn has_tagged(&self, envelope: &Envelope, tag: &[u8]) -> bool {
        envelope.from == self.peer && self.mac.clone().chain_update(envelope.to_bytes()).verify_slice(tag).is_ok()
    }
}
