//! Checking a signed JSON Web Token.

use std::sync::Arc;

use as_wire::Millis;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::Error;

const MAX_BYTES: usize = 16 << 10;
/// How far an issuer's clock may be ahead.
const LEEWAY: Millis = 60_000;

const NO_TOKEN: Error = Error::Token("is not a JSON Web Token of up to 16 KiB");

/// The signing keys in a JSON Web Key Set, or in a SPIFFE bundle.
#[derive(Clone, Default)]
pub struct KeySet(Arc<[DecodingKey]>);

impl KeySet {
    /// Reads a set, which must have a key that can be used.
    pub fn parse(jwks: &[u8]) -> Option<Self> {
        let set: serde_json::Value = serde_json::from_slice(jwks).ok()?;
        // A key of a kind that is unknown here must not hide the others.
        let known = set["keys"].as_array()?.iter().filter_map(|key| Jwk::deserialize(key).ok());
        let signing = known.filter(|key| match &key.common.public_key_use {
            Some(PublicKeyUse::Other(purpose)) => purpose == "jwt-svid",
            purpose => *purpose != Some(PublicKeyUse::Encryption),
        });
        // A shared secret in a published key set would let anybody sign.
        let keys = signing
            .filter_map(|key| DecodingKey::from_jwk(&key).ok())
            .filter(|key| key.family() != AlgorithmFamily::Hmac);
        Some(Self(keys.collect())).filter(|set| !set.0.is_empty())
    }

    /// Checks that one of the keys has signed a token, which is for one of `audiences` and is valid at `now`.
    pub fn verify(&self, token: &str, audiences: &[&str], now: Millis) -> Result<(), Error> {
        verify::<Unread>(token, self.keys(), None, audiences)?.check_dates(now)
    }

    /// Whether one of the keys has made a JWS of `payload` with this protected header and signature, both in base64url.
    pub fn has_signed(&self, protected: &str, payload: &[u8], signature: &str) -> bool {
        #[derive(Deserialize)]
        struct Header {
            alg: Algorithm,
            crit: Option<IgnoredAny>,
        }
        let header = BASE64.decode(protected).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let Some(Header { alg, crit: None }) = header else { return false };
        let signed = format!("{protected}.{}", BASE64.encode(payload));
        let mut fitting = self.0.iter().filter(|key| key.family().algorithms().contains(&alg));
        fitting.any(|key| jsonwebtoken::crypto::verify(signature, signed.as_bytes(), key, alg).unwrap_or(false))
    }

    pub(crate) fn keys(&self) -> &[DecodingKey] {
        &self.0
    }
}

/// What a token says, before anything is known of who signed it.
pub fn unverified_claims<T: DeserializeOwned>(token: &str) -> Result<T, Error> {
    let claims = Some(token).filter(|it| it.len() <= MAX_BYTES).map(jsonwebtoken::dangerous::insecure_decode);
    claims.and_then(Result::ok).map(|data| data.claims).ok_or(NO_TOKEN)
}

#[derive(Deserialize)]
pub(crate) struct Unread {}

/// A token's claims, with its dates.
#[derive(Debug, Deserialize)]
pub(crate) struct Claims<T> {
    exp: f64,
    nbf: Option<f64>,
    #[serde(flatten)]
    pub(crate) rest: T,
}

impl<T> Claims<T> {
    pub(crate) fn expires(&self) -> Millis {
        (self.exp * 1000.0) as Millis
    }

    pub(crate) fn check_dates(&self, now: Millis) -> Result<(), Error> {
        match self.nbf {
            _ if now >= self.expires() => Err(Error::Token("has expired")),
            Some(begins) if now + LEEWAY < (begins * 1000.0) as Millis => Err(Error::Token("is not valid yet")),
            _ => Ok(()),
        }
    }
}

/// The claims of a token that one of `keys` has signed. Its dates are left to the caller, who has the time.
pub(crate) fn verify<T: DeserializeOwned>(
    token: &str,
    keys: &[DecodingKey],
    issuer: Option<&str>,
    audiences: &[&str],
) -> Result<Claims<T>, Error> {
    if token.len() > MAX_BYTES || jsonwebtoken::decode_header(token).is_err() {
        return Err(NO_TOKEN);
    }
    let required = Vec::from_iter(issuer.map(|_| "iss").into_iter().chain(audiences.first().map(|_| "aud")));
    for key in keys {
        let mut validation = Validation::new_for_family(key.family());
        (validation.validate_exp, validation.validate_aud) = (false, !audiences.is_empty());
        validation.set_required_spec_claims(&required);
        issuer.inspect(|issuer| validation.set_issuer(&[issuer]));
        validation.set_audience(audiences);
        return match jsonwebtoken::decode(token, key, &validation).map_err(|error| error.into_kind()) {
            Ok(data) => Ok(data.claims),
            Err(ErrorKind::InvalidIssuer) => Err(Error::Token("is from another issuer")),
            Err(ErrorKind::InvalidAudience) => Err(Error::Token("is for another audience")),
            Err(ErrorKind::Json(_) | ErrorKind::MissingRequiredClaim(_)) => {
                Err(Error::Token("lacks a claim that it needs"))
            }
            Err(_) => continue,
        };
    }
    Err(Error::UnknownKey)
}
