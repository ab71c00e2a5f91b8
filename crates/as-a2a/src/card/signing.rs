//! Signing and verifying cards. What is signed differs by version, and between the specification and its clients.

use as_auth::KeySet;
use as_govern::Signer;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

const SHARED_FIELDS: [&str; 11] = [
    "name",
    "description",
    "provider",
    "version",
    "documentationUrl",
    "iconUrl",
    "capabilities",
    "securitySchemes",
    "defaultInputModes",
    "defaultOutputModes",
    "skills",
];
const CURRENT_FIELDS: [&str; 2] = ["supportedInterfaces", "securityRequirements"];
const LEGACY_FIELDS: [&str; 6] = [
    "url",
    "preferredTransport",
    "protocolVersion",
    "additionalInterfaces",
    "security",
    "supportsAuthenticatedExtendedCard",
];

/// A detached JWS for the clients of 1.0, and if `hybrid` another for those of 0.3.
pub(super) fn signatures(card: &Value, signer: &Signer, keys_url: &str, hybrid: bool) -> Value {
    let protected =
        BASE64.encode(json!({ "alg": "EdDSA", "jku": keys_url, "kid": signer.id(), "typ": "JOSE" }).to_string());
    let payloads = [canonical(&current(card))].into_iter().chain(hybrid.then(|| ascii(&canonical(&legacy(card)))));
    let sign = |payload| signer.sign(format!("{protected}.{}", BASE64.encode(payload)).as_bytes());
    payloads.map(|payload| json!({ "protected": protected, "signature": sign(payload) })).collect()
}

/// As much of a card as one of `keys` has signed.
pub(crate) fn verified(card: &Value, keys: &KeySet) -> Option<Value> {
    let (whole, current, legacy) = (unsigned(card), current(card), legacy(card));
    let forms = [(canonical(&whole), whole), (canonical(&current), current), (ascii(&canonical(&legacy)), legacy)];
    let signatures = || card["signatures"].as_array().into_iter().flatten().take(16);
    let signs = |payload: &str, entry: &Value| {
        let parts = entry["protected"].as_str().zip(entry["signature"].as_str());
        parts.is_some_and(|(protected, signature)| keys.has_signed(protected, payload.as_bytes(), signature))
    };
    forms.into_iter().find(|(payload, _)| signatures().any(|entry| signs(payload, entry))).map(|(_, form)| form)
}

/// The hash by which a card is pinned. It covers all but the signatures, which may differ each time.
pub(crate) fn digest(card: &Value) -> String {
    blake3::hash(canonical(&unsigned(card)).as_bytes()).to_hex().as_str().into()
}

fn unsigned(card: &Value) -> Value {
    let mut card = card.clone();
    retain(Some(&mut card), |key, _| key != "signatures");
    card
}

/// What the 1.0 clients keep of a card.
fn current(card: &Value) -> Value {
    let mut card = card.clone();
    retain(Some(&mut card), |key, _| SHARED_FIELDS.contains(&key) || CURRENT_FIELDS.contains(&key));
    retain(card.get_mut("capabilities"), |key, _| key != "stateTransitionHistory");
    for extension in items(card.pointer_mut("/capabilities/extensions")) {
        retain(Some(extension), |key, value| key != "required" || value == true);
    }
    items(card.get_mut("skills")).for_each(|skill| retain(Some(skill), |key, _| key != "security"));
    items(card.get_mut("securitySchemes")).for_each(|it| retain(Some(it), |key, _| key.ends_with("SecurityScheme")));
    prune(&mut card);
    card
}

/// What the Python client of 0.3 keeps.
fn legacy(card: &Value) -> Value {
    let mut card = card.clone();
    retain(Some(&mut card), |key, value| match key {
        "protocolVersion" => value != "0.3.0",
        "preferredTransport" => value != "JSONRPC",
        _ => SHARED_FIELDS.contains(&key) || LEGACY_FIELDS.contains(&key),
    });
    retain(card.get_mut("capabilities"), |key, _| key != "extendedAgentCard");
    items(card.get_mut("skills")).for_each(|skill| retain(Some(skill), |key, _| key != "securityRequirements"));
    for scheme in items(card.get_mut("securitySchemes")) {
        retain(Some(scheme), |key, _| key != "type" && !key.ends_with("SecurityScheme"));
    }
    prune(&mut card);
    card
}

/// Drops every empty text, list and object within `value`, and says whether anything is left of it.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Array(items) => (items.retain_mut(prune), !items.is_empty()).1,
        Value::Object(fields) => (fields.retain(|_, value| prune(value)), !fields.is_empty()).1,
        other => !other.is_null() && *other != "",
    }
}

fn retain(object: Option<&mut Value>, keep: impl Fn(&str, &Value) -> bool) {
    object.and_then(Value::as_object_mut).into_iter().for_each(|fields| fields.retain(|key, value| keep(key, value)));
}

fn items(value: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    match value {
        Some(Value::Array(items)) => items.iter_mut().collect(),
        Some(Value::Object(fields)) => fields.values_mut().collect(),
        _ => Vec::new(),
    }
    .into_iter()
}

fn canonical(value: &Value) -> String {
    serde_json_canonicalizer::to_string(value).expect("a JSON value has no number that is not finite")
}

/// JSON with everything but printable ASCII escaped.
fn ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}
