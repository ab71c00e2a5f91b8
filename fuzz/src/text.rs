//! Everything that is read from text: ids, times, addresses, tickets, JSON, filters, grants and tokens.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use as_auth::{CREDENTIAL_HINT, Credentials, Grants, Oidc};
use as_discovery::AdType;
use as_identity::Operation;
use as_identity::did::{KeyResolver, Resolver, did_key};
use as_membership::{Credential, Ticket, Validator};
use as_ops::json;
use as_space::{Clause, Value};
use as_wire::ad::{Endpoint, PeerAd};
use as_wire::{AgentId, EntryId, Name, PeerId, Stamp, Timestamp, Wire, compare_text, multibase, parse_multibase};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use crate::golden::{self, GROUP, NOW, OTHER, PEER};
use crate::record;

const ISSUER: &str = "https://issuer.invalid";
const AUDIENCE: &str = "aspace";

pub(crate) fn run(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    round_trip::<PeerId>(text);
    round_trip::<EntryId>(text);
    round_trip::<Stamp>(text);
    round_trip::<Name>(text);
    round_trip::<Endpoint>(text);
    round_trip::<AdType>(text);
    round_trip::<Timestamp>(text).map(Timestamp::millis);
    round_trip::<AgentId>(text).inspect(|agent| assert_eq!(agent.peer().agent(agent.name()).as_ref(), Ok(agent)));
    record::round_trip::<Duration>(&text.to_owned().to_bytes());
    parse_multibase(text).inspect(|key| assert_eq!(multibase(key), text));
    KeyResolver.resolve(text).iter().for_each(|key| assert_eq!(did_key(key), text));
    ticket(text);
    credential(text);
    if let Ok(value) = json::parse(text) {
        assert_eq!(json::print(&value).and_then(|again| json::parse(again.get())).as_ref(), Ok(&value));
        assert_eq!(value.encode().and_then(|bytes| Value::from_bytes(&bytes)), Ok(value));
    }
    tokens(text);

    let (first, second) = text.split_once('\n').unwrap_or((text, ""));
    assert_eq!(compare_text(first, second), first.encode_utf16().cmp(second.encode_utf16()));
    _ = Grants::parse(&[(first.into(), second.lines().map(String::from).collect())].into());
    if let Ok(clause) = first.parse::<Clause>() {
        let value = json::parse(second).unwrap_or_else(|_| Value::Text(second.into()));
        clause.matches(&Value::Map(vec![(Value::Text(clause.field().into()), value)]));
    }
    ordering(first, second);
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let (peer, did) = (PEER.id(), did_key(PEER.public_key()));
    let claims = json!({
        "iss": ISSUER, "aud": [AUDIENCE], "exp": NOW / 1000 + 60, "nbf": 1.5,
        "agentspaces_peer": peer, "scope": format!("openid aspace:{}:tasks", Operation::ALL[0].word()),
    });
    let credential = json!({ "iss": did, "sub": did, "exp": NOW / 1000 + 60, "vc": { "type": ["Member"] } });
    let made = [token(&claims.to_string()), claims.to_string(), credential.to_string(), key_set(), did];
    let grants = Operation::ALL.map(|operation| format!("{}:tasks\n{peer}\n{peer}/scribe", operation.word()));
    let written = [
        "tls://127.0.0.1:7460?priority=2",
        "PT1H2M3.5S",
        "2027-01-05T12:00:00.250+01:00",
        "size>=3.5e2\n351",
        "region in eu,us\n\"eu\"",
        "-0.010\n1e-2",
        "agent",
        r#"{"a":[1,-2,3.25e10,null,true,"\ud83c\udf0a\n"],"b":{}}"#,
        r#"{"keys":[{"kty":"RSA","n":"AQAB","e":"AQAB"},{"kty":"EC","crv":"P-256","x":"AA","y":"AA"},{"kty":"oct","k":"AA"}]}"#,
    ];
    made.into_iter().chain(grants).chain(golden::texts().chain(written).map(String::from)).map(Vec::from).collect()
}

pub(crate) fn ticket(text: &str) {
    let Ok(ticket) = text.parse::<Ticket>() else { return };
    assert_eq!(ticket.to_string().parse::<Ticket>().map(|again| again.to_string()), Ok(ticket.to_string()));
    _ = ticket.pass_on(Vec::new(), true, NOW);
    assert!(!ticket.credential(OTHER.id()).holds(PEER.id(), &ticket.founding().id(), PEER.id()));
}

pub(crate) fn credential(text: &str) {
    let Some(credential) = round_trip::<Credential>(text) else { return };
    assert!(!credential.holds(PEER.id(), &GROUP, PEER.id()), "the founder never signed that");
}

fn round_trip<T: FromStr + Display + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert!(value.to_string().parse::<T>().is_ok_and(|again| again == value), "{text:?} prints as {value}");
    Some(value)
}

/// A value is below, equal to or above a filter's operand, and only one of them.
fn ordering(operand: &str, value: &str) {
    let entry = Value::Map(vec![(Value::Text("a".into()), Value::Text(value.into()))]);
    let holds = |sign: &&str| format!("a{sign} {operand}").parse::<Clause>().is_ok_and(|it| it.matches(&entry));
    assert_eq!(["<", "=", ">"].into_iter().filter(holds).count(), 1);
}

/// The text as a token, as a token's claims, and as a provider's keys.
fn tokens(text: &str) {
    let oidc = Oidc::new(ISSUER, AUDIENCE);
    oidc.set_keys(key_set().as_bytes()).expect("the key is sound");
    assert!(oidc.check(text, OTHER.id(), NOW).is_err(), "the issuer never signed that");
    if !text.starts_with('{') {
        return;
    }
    let token = token(text);
    if let Ok(token) = oidc.check(&token, PEER.id(), NOW) {
        assert!(token.expires() > NOW);
        _ = Operation::ALL.map(|operation| token.allows(operation, "tasks"));
    }
    if oidc.set_keys(text.as_bytes()).is_ok() {
        _ = oidc.check(&token, PEER.id(), NOW);
    }
    let ad = PeerAd::from_bytes(&golden::bytes("peer_ad_cbor")).expect("the vector is sound");
    let (issuers, resolver) = (vec![did_key(PEER.public_key())], Arc::new(KeyResolver));
    let ad = PeerAd { hints: [(CREDENTIAL_HINT.into(), token)].into(), ..ad };
    Credentials { issuers, kind: "Member".into(), resolver }.admits(&ad, NOW);
}

fn key_set() -> String {
    format!(r#"{{"keys":[{{"kty":"OKP","crv":"Ed25519","x":"{}"}}]}}"#, URL_SAFE_NO_PAD.encode(PEER.public_key()))
}

fn token(claims: &str) -> String {
    let signed = [r#"{"alg":"EdDSA"}"#, claims].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(PEER.sign(signed.as_bytes())))
}
