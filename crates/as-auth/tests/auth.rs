//! Grants, tokens and credentials. The command's tests use a real identity provider and a real authority.

use std::sync::Arc;

use as_auth::*;
use as_identity::did::{KeyResolver, did_key};
use as_identity::{Authorizer, Identity, Operation, Subject};
use as_membership::Validator;
use as_wire::ad::PeerAd;
use as_wire::{AgentId, GroupId, Millis, Name, Timestamp};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

const NOW: Millis = 1_800_000_000_000;

fn identity(seed: u8) -> Identity {
    Identity::from_seed(&[seed; 32])
}

fn jwt(signer: &Identity, algorithm: &str, claims: &Value) -> String {
    let signed = [&json!({ "alg": algorithm }), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signer.sign(signed.as_bytes())))
}

fn jwks(signer: &Identity) -> Vec<u8> {
    let key = json!({ "kty": "OKP", "crv": "Ed25519", "x": URL_SAFE_NO_PAD.encode(signer.public_key()) });
    json!({ "keys": [{ "kty": "unheard-of" }, key] }).to_string().into()
}

fn with(mut claims: Value, key: &str, value: Value) -> Value {
    claims[key] = value;
    claims
}

#[test]
fn grants_name_peers_or_single_agents_and_a_mistyped_one_is_an_error() {
    let (peer, other) = (identity(1).id().clone(), identity(2).id().clone());
    let parse = |key: &str, name: String| Grants::parse(&[(key.into(), vec![name])].into());
    let grants = parse("vote:budget", format!("{peer}/chair")).unwrap();
    let may = |peer, name: &str, scope| {
        let agent: AgentId = format!("{peer}/{name}").parse().unwrap();
        let subject = Subject { peer, agent: Some(&agent), formerly: &[], hints: &Default::default() };
        grants.permits(&subject, Operation::Vote, scope, NOW)
    };
    assert!(may(&peer, "chair", "budget") && may(&other, "anyone", "lunch"));
    assert!(!may(&peer, "clerk", "budget") && !may(&other, "chair", "budget"));
    assert!(parse("voting", peer.to_string()).unwrap_err().to_string().contains("space-write"));
    assert!(parse("vote", "alice".into()).unwrap_err().to_string().contains("`alice`"));
}

#[test]
fn a_token_counts_for_one_peer_issuer_audience_time_and_key() {
    let (provider, next, peer, oidc) = (identity(1), identity(2), identity(3).id().clone(), Oidc::new("idp", "fleet"));
    oidc.set_keys(&jwks(&provider)).unwrap();
    let claims = json!({
        "iss": "idp", "aud": "fleet", "exp": NOW / 1000 + 60, "agentspaces_peer": peer,
        "scope": "aspace:space-write:orders aspace:vote",
    });
    let good = jwt(&provider, "EdDSA", &claims);
    let token = oidc.check(&good, &peer, NOW).unwrap();
    assert!(token.allows(Operation::SpaceWrite, "orders") && token.allows(Operation::Vote, "any"));
    assert!(!token.allows(Operation::SpaceWrite, "orders2") && !token.allows(Operation::SpaceTake, "orders"));
    assert_eq!(oidc.check(&good, &peer, NOW + 60_000).err(), Some(Error::Token("has expired")));

    let changed = |key, value| jwt(&provider, "EdDSA", &with(claims.clone(), key, value));
    for (token, words) in [
        (changed("agentspaces_peer", json!(next.id())), "another peer"),
        (changed("agentspaces_peer", Value::Null), "no `agentspaces_peer`"),
        (changed("iss", json!("other")), "another issuer"),
        (changed("aud", json!(["other"])), "another audience"),
        (changed("exp", Value::Null), "lacks a claim"),
        (changed("nbf", json!(NOW / 1000 + 600)), "not valid yet"),
        (jwt(&next, "EdDSA", &claims), "not signed"),
        (jwt(&provider, "HS256", &claims), "not signed"),
        (jwt(&provider, "none", &claims), "not a JSON Web Token"),
    ] {
        let error = oidc.check(&token, &peer, NOW).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }

    assert_eq!([oidc.set_keys(&jwks(&next)), oidc.set_keys(&jwks(&next))], [Ok(true), Ok(false)]);
    assert!(oidc.set_keys(b"<html>").is_err());
    assert_eq!(oidc.check(&good, &peer, NOW).err(), Some(Error::UnknownKey));
    assert!(oidc.check(&jwt(&next, "EdDSA", &claims), &peer, NOW).is_ok());
}

#[test]
fn a_verifiable_credential_admits_only_its_subject() {
    let (issuer, peer, other) = (identity(1), identity(2), identity(3));
    let did = |identity: &Identity| did_key(identity.public_key());
    let validator = Credentials { issuers: vec![did(&issuer)], kind: "Worker".into(), resolver: Arc::new(KeyResolver) };
    let claims =
        json!({ "iss": did(&issuer), "sub": did(&peer), "exp": NOW / 1000 + 60, "vc": { "type": ["Worker"] } });
    let admits = |peer: &Identity, signer, claims: &Value, now| {
        let hints = [(CREDENTIAL_HINT.into(), jwt(signer, "EdDSA", claims))].into();
        let (issuer, group, issued) = (peer.id().clone(), GroupId::of(b"g"), Timestamp::from_millis(now));
        let (id, ttl) = (Name::peer(&group, &issuer), std::time::Duration::ZERO);
        validator.admits(&PeerAd { id, issuer, group, issued, ttl, endpoints: vec![], roles: vec![], hints }, now)
    };
    assert!(admits(&peer, &issuer, &claims, NOW));
    assert!(!admits(&other, &issuer, &claims, NOW) && !admits(&peer, &peer, &claims, NOW));
    assert!(!admits(&peer, &issuer, &claims, NOW + 60_000));
    assert!(!admits(&peer, &issuer, &with(claims.clone(), "vc", json!({ "type": ["Guest"] })), NOW));
}
