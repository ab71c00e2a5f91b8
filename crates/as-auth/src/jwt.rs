//! Checking a signed JSON Web Token.

use as_wire::Millis;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Error;

const MAX_BYTES: usize = 16 << 10;
/// How far an issuer's clock may be ahead.
const LEEWAY: Millis = 60_000;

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
pub(crate) fn verify<'a, T: DeserializeOwned>(
    token: &str,
    keys: impl Iterator<Item = &'a DecodingKey>,
    issuer: &str,
    audience: Option<&str>,
) -> Result<Claims<T>, Error> {
    if token.len() > MAX_BYTES || jsonwebtoken::decode_header(token).is_err() {
        return Err(Error::Token("is not a JSON Web Token of up to 16 KiB"));
    }
    // A shared secret in a published key set would let anybody sign.
    for key in keys.filter(|key| key.family() != AlgorithmFamily::Hmac) {
        let mut validation = Validation::new_for_family(key.family());
        (validation.validate_exp, validation.validate_aud) = (false, audience.is_some());
        validation.set_required_spec_claims(&["iss", "aud"][..1 + usize::from(audience.is_some())]);
        validation.set_issuer(&[issuer]);
        validation.set_audience(audience.as_slice());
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
