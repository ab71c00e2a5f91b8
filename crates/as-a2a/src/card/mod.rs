//! The published agent's card.

mod signing;

use std::collections::BTreeSet;

use as_govern::Signer;
use serde_json::{Map, Value, json};

pub(crate) use self::signing::{digest, verified};
use crate::protocol::rpc::Version;
use crate::skill::TEXT;
use crate::{Settings, Skill};

pub(crate) const CARD_PATH: &str = "/.well-known/agent-card.json";
pub(crate) const KEYS_PATH: &str = "/.well-known/jwks.json";
pub(crate) const BUNDLE_PATH: &str = "/.well-known/spiffe-bundle.json";
pub(crate) const DATA_EXTENSION: &str = "urn:agentspaces:a2a:structures:v1";
pub(crate) const KEY_HEADER: &str = "X-API-Key";
pub(crate) const SIGNATURE_HEADER: &str = "A2A-Signature";

/// What a card is made from. The same always gives the same card, on every replica.
pub(crate) struct Facts<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) url: &'a str,
    pub(crate) skills: Vec<Skill>,
    pub(crate) serves_data: bool,
    pub(crate) signer: Option<&'a Signer>,
}

/// The card in the form of 1.0, and if `hybrid` with the fields and the signature that 0.3 needs as well.
pub(crate) fn card(Facts { settings, url, mut skills, serves_data, signer }: Facts<'_>, hybrid: bool) -> Value {
    let mut names = BTreeSet::new();
    skills.retain(|skill| names.insert(skill.name.clone()));
    let interface = |version: Version| json!({ "url": url, "protocolBinding": "JSONRPC", "protocolVersion": version });
    let schemes = schemes(settings);
    let required = || schemes.iter().filter(|scheme| scheme.suffices).map(|scheme| &scheme.name);
    let mut card = json!({
        "name": settings.name,
        "description": settings.description,
        "version": settings.version,
        "supportedInterfaces": [interface(Version::Current), interface(Version::Legacy)],
        "capabilities": { "streaming": true, "pushNotifications": settings.push },
        "securitySchemes": schemes.iter().map(|it| (it.name.clone(), it.spelt(hybrid))).collect::<Map<_, _>>(),
        "securityRequirements": required().map(|name| json!({ "schemes": { name: { "list": [] } } })).collect::<Value>(),
        "defaultInputModes": [TEXT],
        "defaultOutputModes": [TEXT],
        "skills": skills.iter().map(skill).collect::<Value>(),
    });
    if serves_data {
        let description = "structures/query and structures/exec, on the data that the caller has been granted";
        card["capabilities"]["extensions"] = json!([{ "uri": DATA_EXTENSION, "description": description }]);
    }
    if hybrid {
        card["security"] = required().map(|name| json!({ name: [] })).collect();
        (card["url"], card["preferredTransport"], card["protocolVersion"]) =
            (url.into(), "JSONRPC".into(), "0.3.0".into());
    }
    if let Some(signer) = signer {
        card["signatures"] =
            signing::signatures(&card, signer, &format!("{}{KEYS_PATH}", url.trim_end_matches('/')), hybrid);
    }
    card
}

fn skill(Skill { name, description, accepts, .. }: &Skill) -> Value {
    let gives = if accepts == &[TEXT] { json!([TEXT]) } else { json!([TEXT, crate::skill::JSON]) };
    json!({ "id": name, "name": name, "description": description, "tags": [name], "inputModes": accepts, "outputModes": gives })
}

struct Scheme {
    name: String,
    /// Its wrapper in 1.0, and its `type` in 0.3.
    kind: [&'static str; 2],
    fields: Value,
    /// It is a credential by itself.
    suffices: bool,
}

fn schemes(Settings { callers, .. }: &Settings) -> Vec<Scheme> {
    let scheme = |name: &str, kind, fields| Scheme { name: name.into(), kind, fields, suffices: true };
    let header = |name, header, description| {
        let fields = json!({ "location": "header", "name": header, "description": description });
        scheme(name, ["apiKeySecurityScheme", "apiKey"], fields)
    };
    let mut schemes = Vec::from_iter(callers.api_keys.then(|| header("apiKey", KEY_HEADER, "A key from the operator")));
    schemes.extend(callers.providers.iter().map(|(name, provider)| {
        let discovery = format!("{}/.well-known/openid-configuration", provider.issuer.trim_end_matches('/'));
        let kind = ["openIdConnectSecurityScheme", "openIdConnect"];
        scheme(&format!("oidc-{name}"), kind, json!({ "openIdConnectUrl": discovery }))
    }));
    let workload =
        json!({ "scheme": "bearer", "bearerFormat": "JWT", "description": "A SPIFFE JWT-SVID for this URL" });
    schemes.push(scheme("workload", ["httpAuthSecurityScheme", "http"], workload));
    if !callers.authorities.is_empty() {
        let fields = json!({ "description": "A client certificate" });
        schemes.push(scheme("mtls", ["mtlsSecurityScheme", "mutualTLS"], fields));
    }
    let signature = header("messageSignature", SIGNATURE_HEADER, "A detached JWS of the body, verified when present");
    schemes.push(Scheme { suffices: false, ..signature });
    schemes
}

impl Scheme {
    fn spelt(&self, hybrid: bool) -> Value {
        let mut spelt = Map::from_iter([(self.kind[0].into(), self.fields.clone())]);
        if hybrid {
            let fields = self.fields.as_object().into_iter().flatten();
            spelt.extend(fields.map(|(key, value)| (key.replace("location", "in"), value.clone())));
            spelt.insert("type".into(), self.kind[1].into());
        }
        spelt.into()
    }
}
