//! Admitting peers by verifiable credentials from outside the group.

use std::fmt;
use std::sync::Arc;

use as_identity::did::Resolver;
use as_membership::Validator;
use as_wire::ad::PeerAd;
use as_wire::{Millis, PeerId};
use jsonwebtoken::DecodingKey;
use serde::Deserialize;

use crate::jwt::verify;

/// The hint under which a peer's advertisement carries its verifiable credential.
pub const CREDENTIAL_HINT: &str = "aspace:vc";

/// Admits a peer that is the subject of a W3C verifiable credential, in its JWT form and signed with Ed25519.
pub struct Credentials {
    /// The DIDs whose credentials count.
    pub issuers: Vec<String>,
    /// What the credential's `type` must include.
    pub kind: String,
    /// Finds the keys of issuers and of subjects.
    pub resolver: Arc<dyn Resolver>,
}

#[derive(Deserialize)]
struct Credential {
    sub: String,
    vc: Body,
}

#[derive(Deserialize)]
struct Body {
    #[serde(rename = "type")]
    kinds: Vec<String>,
}

impl Validator for Credentials {
    fn admits(&self, ad: &PeerAd, now: Millis) -> bool {
        let Some(token) = ad.hints.get(CREDENTIAL_HINT) else { return false };
        self.issuers.iter().any(|issuer| {
            let keys: Vec<_> = self.resolver.resolve(issuer).iter().map(|key| DecodingKey::from_ed_der(key)).collect();
            verify::<Credential>(token, &keys, Some(issuer), &[]).is_ok_and(|claims| {
                claims.check_dates(now).is_ok()
                    && claims.rest.vc.kinds.contains(&self.kind)
                    && self.resolver.resolve(&claims.rest.sub).iter().any(|key| PeerId::of(key) == ad.issuer)
            })
        })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("issuers", &self.issuers).field("kind", &self.kind).finish_non_exhaustive()
    }
}
