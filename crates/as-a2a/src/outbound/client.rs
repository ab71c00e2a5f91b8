//! JSON-RPC to a remote agent, in whichever version its card gives.

use as_fetch::Fetcher;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::taint::redact;
use crate::Error;
use crate::protocol::legacy;
use crate::protocol::rpc::{Method, Version};

const MAX_ANSWER_BYTES: usize = 64 << 20;

/// Where and how a card says that its agent is called.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Interface {
    pub(super) url: String,
    version: Version,
    tenant: Option<String>,
    /// The header for an API key.
    pub(super) key_header: String,
}

pub(super) struct Client<'a> {
    pub(super) fetcher: &'a Fetcher,
    pub(super) interface: Interface,
    /// The name of its credential's header, what precedes the secret there, and the secret.
    pub(super) credential: Option<(String, &'static str, String)>,
}

impl Interface {
    /// The JSON-RPC interface of the latest version that we speak.
    pub(super) fn of(card: &Value) -> Option<Self> {
        let list = |key: &str| card[key].as_array().into_iter().flatten();
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
        let current = list("supportedInterfaces").filter(|it| it["protocolBinding"] == "JSONRPC").filter_map(|it| {
            Some((
                text(&it["url"])?,
                Version::parse(it["protocolVersion"].as_str().unwrap_or("1.0"))?,
                text(&it["tenant"]),
            ))
        });
        let preferred = Some(card).filter(|_| card["preferredTransport"].as_str().is_none_or(|it| it == "JSONRPC"));
        let legacy =
            preferred.into_iter().chain(list("additionalInterfaces").filter(|it| it["transport"] == "JSONRPC"));
        let legacy = legacy.filter_map(|it| Some((text(&it["url"])?, Version::Legacy, None)));
        let (url, version, tenant) = current.chain(legacy).min_by_key(|it| it.1 as u8)?;

        let schemes = || card["securitySchemes"].as_object().into_iter().flatten();
        let required = |name: &String| {
            list("securityRequirements")
                .map(|it| &it["schemes"])
                .chain(list("security"))
                .any(|it| it.get(name).is_some())
        };
        let keyed = schemes().filter_map(|(name, scheme)| {
            let scheme = scheme.get("apiKeySecurityScheme").unwrap_or(scheme);
            (scheme["location"] == "header" || scheme["in"] == "header")
                .then(|| Some((!required(name), text(&scheme["name"])?)))?
        });
        let keyed = keyed.filter(|(_, header)| header != crate::card::SIGNATURE_HEADER).min_by_key(|it| it.0);
        Some(Self { url, version, tenant, key_header: keyed.map_or(crate::card::KEY_HEADER.into(), |it| it.1) })
    }
}

impl Client<'_> {
    pub(super) fn secret(&self) -> Option<&str> {
        self.credential.as_ref().map(|(.., secret)| secret.as_str())
    }

    /// [`Error::Remote`] is the agent's own answer. After any other error the request may or may not have arrived.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        mut params: Value,
        id: &str,
    ) -> Result<T, Error> {
        let Interface { url, version, tenant, .. } = &self.interface;
        match (version, tenant) {
            (Version::Legacy, _) => params = legacy::write_params(method, params),
            (_, Some(tenant)) => params["tenant"] = tenant.as_str().into(),
            _ => {}
        }
        let mut headers = vec![("content-type", "application/json".into()), ("A2A-Version", version.as_str().into())];
        headers
            .extend(self.credential.iter().map(|(name, scheme, secret)| (name.as_str(), format!("{scheme}{secret}"))));
        headers.extend((method == Method::Send).then(|| ("Idempotency-Key", id.into())));
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method.name(*version), "params": params });
        let answer = self.fetcher.send(url, &headers, Some(request.to_string().into()), MAX_ANSWER_BYTES).await?;

        let failed = |what: String| Error::Remote(format!("{:.400}", redact(&what, self.secret())));
        let mut answer: Value = serde_json::from_slice(&answer).map_err(|_| failed("did not answer in JSON".into()))?;
        let Some(mut result) = answer.get_mut("result").map(Value::take) else {
            return Err(failed(format!(
                "answered with error {}: {}",
                answer["error"]["code"], answer["error"]["message"]
            )));
        };
        if *version == Version::Legacy {
            result = legacy::read_result(method, result);
        }
        serde_json::from_value(result).map_err(|error| failed(format!("gave an answer that is not A2A: {error}")))
    }
}
