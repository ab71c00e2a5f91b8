//! JSON-RPC to a remote agent, in whichever version its card gives.

use as_fetch::Fetcher;
use as_space::Trace;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::taint::redact;
use crate::Error;
use crate::protocol::rpc::{Code, Method, Version};
use crate::protocol::{legacy, read_json};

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
    /// The name and the value of its credential's header.
    pub(super) credential: Option<(String, String)>,
    /// What no answer may quote: the secret in that value, or the start that all of the cell's own tokens share.
    pub(super) secret: Option<String>,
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
    /// After any error but [`Error::Declined`] and [`Error::Busy`], the request may or may not have taken effect.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        mut params: Value,
        id: &str,
        trace: Option<&Trace>,
    ) -> Result<T, Error> {
        let Interface { url, version, tenant, .. } = &self.interface;
        match (version, tenant) {
            (Version::Legacy, _) => params = legacy::write_params(method, params),
            (_, Some(tenant)) => params["tenant"] = tenant.as_str().into(),
            _ => {}
        }
        let mut headers = vec![("content-type", "application/json".into()), ("A2A-Version", version.as_str().into())];
        headers.extend(self.credential.iter().map(|(name, value)| (name.as_str(), value.clone())));
        headers.extend((method == Method::Send).then(|| ("Idempotency-Key", id.into())));
        headers.extend(trace.map(|trace| ("traceparent", trace.to_string())));
        headers.extend(trace.and_then(Trace::state).map(|state| ("tracestate", state.into())));
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method.name(*version), "params": params });
        let quote = |what: String| format!("{:.400}", redact(&what, self.secret.as_deref()));
        let failed = |what| Error::Remote(quote(what));
        let answer = match self.fetcher.send(url, &headers, Some(request.to_string().into()), MAX_ANSWER_BYTES).await {
            Err(as_fetch::Error::Status { status: 429, .. }) => return Err(Error::Busy),
            Err(as_fetch::Error::Status { status: status @ 400..500, body, .. }) => {
                let body: Value = serde_json::from_slice(&body).unwrap_or_default();
                let reason = body["error"]["message"].as_str().unwrap_or("no reason is given");
                return Err(Error::Declined(quote(format!("{reason} (status {status})"))));
            }
            answer => answer?,
        };
        let mut answer =
            read_json(&answer).map_err(|why| failed(format!("gave an answer that cannot be read: {why}")))?;
        let Some(mut result) = answer.get_mut("result").map(Value::take) else {
            let (code, reason) = (&answer["error"]["code"], answer["error"]["message"].as_str().unwrap_or_default());
            let reason = quote(format!("{reason} (error {code})"));
            let unsure = code.as_i64().is_none_or(|code| code == Code::Internal as i64);
            return Err(if unsure { Error::Remote(format!("has failed: {reason}")) } else { Error::Declined(reason) });
        };
        if *version == Version::Legacy {
            result = legacy::read_result(method, result);
        }
        serde_json::from_value(result).map_err(|error| failed(format!("gave an answer that is not A2A: {error}")))
    }
}
