//! Trials of the JSON Web Tokens that admit a peer to a POLICY group.

use agentspaces::auth::{CREDENTIAL_HINT, TOKEN_HINT};
use agentspaces::identity::Identity;
use agentspaces::identity::did::did_key;
use agentspaces::node::Founding;
use agentspaces::wire::Wire;
use agentspaces::wire::ad::Policy;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

use super::admission::introduction;
use super::{Step, step};
use crate::golden::{HOUR, Kit, NOW, secret};

const ISSUER: &str = "https://issuer.example";

pub(super) fn add(kit: &mut Kit) {
    let issuer = Identity::from_seed(&secret("issuer"));
    let (did, key) = (did_key(issuer.public_key()), BASE64.encode(issuer.public_key()));
    let keys = json!([{ "kty": "OKP", "crv": "Ed25519", "x": key }]);
    let provider = step("provider", json!({ "issuer": ISSUER, "audience": "golden", "keys": keys }).to_string());
    let token = |peer: &Identity| json!({ "iss": ISSUER, "aud": "golden", "agentspaces_peer": peer.id().as_str() });
    let types = json!({ "type": ["VerifiableCredential", "FleetMember"] });
    let credential = |peer: &Identity| json!({ "iss": did, "sub": did_key(peer.public_key()), "vc": types });
    trials(kit, "token", &issuer, &provider, TOKEN_HINT, token);
    trials(kit, "verifiable_credential", &issuer, &step("issuer", &did), CREDENTIAL_HINT, credential);
}

fn trials(
    kit: &mut Kit,
    structure: &str,
    issuer: &Identity,
    trusted: &Step,
    hint: &str,
    claims: impl Fn(&Identity) -> Value,
) {
    let (founder, other, stranger) = kit.cast();
    let founding = Founding::sign(&founder, "golden", Policy::Custom, NOW);
    let founded = step("founding", founding.signed().expect("it was just signed").to_bytes());
    let shown = |signer: &Identity, subject, expires: i64, issued| {
        let mut claims = claims(subject);
        claims["exp"] = (expires / 1000).into();
        let signed = format!("{}.{}", BASE64.encode(r#"{"alg":"EdDSA"}"#), BASE64.encode(claims.to_string()));
        let token = format!("{signed}.{}", BASE64.encode(signer.sign(signed.as_bytes())));
        introduction(&other, &founding.id(), issued, hint, token)
    };
    let sound = shown(issuer, &other, NOW + HOUR, NOW);
    for (form, hostile) in [
        ("forged", shown(&other, &other, NOW + HOUR, NOW)),
        ("replayed", shown(issuer, &other, NOW - 1000, NOW)),
        ("back_dated", shown(issuer, &other, NOW - 1000, NOW - 2000)),
        ("transplanted", shown(issuer, &stranger, NOW + HOUR, NOW)),
    ] {
        kit.trial(&format!("{structure}_{form}"), "policy", &[&founded, trusted], &[&sound], &[&hostile]);
    }
}
