//! Channel certificates, which tie a TLS handshake to a peer.
//!
//! The certificate's name is the peer's Ed25519 key, and that key signs it. Its subject key is a fresh P-256 key,
//! which signs the handshake.

use as_wire::{Millis, PeerId, PublicKey, multibase, parse_multibase};
use rand::{CryptoRng, RngExt};
use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair, SerialNumber, SignatureAlgorithm};
use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::OID_SIG_ED25519;

use crate::{Identity, verify};

/// A certificate and the key that goes with it.
pub struct ChannelCertificate {
    /// The X.509 certificate, in DER.
    pub certificate: Vec<u8>,
    /// The certificates between it and its authority's root, if an authority issued it.
    pub intermediates: Vec<Vec<u8>>,
    /// The handshake key, in DER.
    pub key: Vec<u8>,
}

/// The system's random source failed, or its clock is outside the years that X.509 can write.
#[derive(Debug, thiserror::Error)]
#[error("cannot make a channel certificate: {0}")]
pub struct Error(#[from] rcgen::Error);

impl ChannelCertificate {
    /// Issues a certificate for `identity`.
    pub fn issue(identity: &Identity, now: Millis, rng: &mut impl CryptoRng) -> Result<Self, Error> {
        let mut serial: [u8; 9] = rng.random();
        serial[0] = serial[0] & 0x7f | 0x40;
        let mut params = CertificateParams::default();
        params.serial_number = Some(SerialNumber::from_slice(&serial));
        params.not_before = OffsetDateTime::from_unix_timestamp(now / 1000 - 3600).map_err(|_| rcgen::Error::Time)?;
        params.not_after = params.not_before.saturating_add(Duration::days(365));
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, multibase(identity.public_key()));

        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = params.signed_by(&key, &Issuer::from_params(&params, OwnIssuer(identity)))?;
        Ok(Self { certificate: certificate.der().to_vec(), intermediates: Vec::new(), key: key.serialize_der() })
    }
}

/// The peer that a certificate attests, once the handshake has proved its subject key. Dates play no part.
pub fn attested_peer(der: &[u8]) -> Option<PeerId> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let key = named_key(&certificate)?;
    let signature = certificate.signature_value.as_ref().try_into().ok()?;
    let sound = certificate.signature_algorithm.algorithm == OID_SIG_ED25519
        && verify(&key, certificate.tbs_certificate.as_ref(), signature);
    sound.then(|| PeerId::of(&key))
}

/// The peer that a certificate names, whoever signed it.
pub fn named_peer(der: &[u8]) -> Option<PeerId> {
    named_key(&x509_parser::parse_x509_certificate(der).ok()?.1).map(|key| PeerId::of(&key))
}

fn named_key(certificate: &X509Certificate<'_>) -> Option<PublicKey> {
    parse_multibase(certificate.subject().iter_common_name().next()?.as_str().ok().filter(|name| name.len() <= 64)?)
}

struct OwnIssuer<'a>(&'a Identity);

impl rcgen::PublicKeyData for OwnIssuer<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.public_key()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

impl rcgen::SigningKey for OwnIssuer<'_> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(self.0.sign(message).into())
    }
}
