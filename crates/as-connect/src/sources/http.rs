//! The HTTP connector. The operator writes each request, and a caller only fills its blanks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use as_fetch::{Fetcher, Method, Url};
use as_wire::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::{Header, json};
use crate::serve::MAX_RESULT_BYTES;
use crate::terms::MAX_TIMEOUT;
use crate::wire::Invocation;
use crate::{Connector, Fault, FaultKind, Names, Outline, Row, Rows};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A web service that answers in JSON. Paths name their parameters as `{name}`, and each is percent-encoded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Http {
    /// What every path follows. Its scheme, host and port go on the card.
    pub url: String,
    /// Allows plain HTTP beyond loopback.
    pub allow_plain: bool,
    /// A PEM file of the roots of its certificate, in place of the system's.
    pub roots: Option<PathBuf>,
    /// Sent with every request.
    pub headers: BTreeMap<String, Header>,
    /// The path to GET, such as `/orders?region={region}`.
    pub query: Option<String>,
    /// The fields that lead to the rows in its answer, such as `data.items`.
    pub rows: Option<String>,
    /// Its operations.
    pub operations: BTreeMap<String, HttpOperation>,
}

/// One request that changes something. It carries the invocation's id as `Idempotency-Key`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpOperation {
    /// Such as `POST`.
    pub method: String,
    /// Such as `/orders/{id}/ship`.
    pub path: String,
    /// The parameters that are sent as the text fields of a JSON object.
    #[serde(default)]
    pub body: Vec<String>,
}

pub(super) struct Service {
    source: Http,
    outline: Outline,
    fetcher: Fetcher,
    headers: Vec<(String, String)>,
}

impl Service {
    pub(super) fn new(source: Http) -> Result<Self, String> {
        let url = Url::parse(&source.url).ok().filter(|_| !source.url.contains(['?', '#', '@', '{']));
        let url = url.ok_or("`url` must be like https://host/path, with no credentials, query or blanks")?;
        let roots = source.roots.as_deref().map(roots).transpose()?.unwrap_or_default();
        let fetcher = Fetcher::with_patience(&roots, MAX_TIMEOUT).map_err(|error| error.to_string())?;
        let fetcher = if source.allow_plain { fetcher.allowing_plain() } else { fetcher };
        if !fetcher.allows(url.as_str()) {
            return Err("`url` must be https, or http on loopback; for http elsewhere set `allow-plain`".into());
        }
        let query = source.query.as_deref().map(blanks).transpose()?;
        let mut outline =
            Outline { uri: url.origin().ascii_serialization(), shape: "rows".into(), query, ..Outline::default() };
        for (name, operation) in &source.operations {
            method(operation)?;
            outline
                .operations
                .insert(name.clone(), blanks(&operation.path)?.into_iter().chain(operation.body.clone()).collect());
        }
        let headers = source.headers.iter().map(|(name, header)| Ok((name.to_lowercase(), header.read(name)?)));
        Ok(Self { headers: headers.collect::<Result<_, String>>()?, source, outline, fetcher })
    }

    /// Gives `None` for an answer over `limit`. The fault has neither the address nor the service's own words, which
    /// could repeat a secret.
    async fn send(
        &self,
        method: Method,
        path: String,
        usual: Vec<(&str, String)>,
        body: Option<Vec<u8>>,
        limit: usize,
    ) -> Result<Option<Bytes>, Fault> {
        let own = self.headers.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let headers = Vec::from_iter(BTreeMap::from_iter(usual.into_iter().chain(own)));
        let url = format!("{}{path}", self.source.url.trim_end_matches('/'));
        // A request that changes something may have arrived, though no answer has.
        let silence = if method == Method::GET { FaultKind::TargetError } else { FaultKind::Timeout };
        match self.fetcher.request(method, &url, &headers, body, limit).await {
            Ok(body) => Ok(Some(body)),
            Err(as_fetch::Error::TooLarge(..)) => Ok(None),
            Err(as_fetch::Error::Status { status: status @ (502 | 504), .. }) => {
                Err(Fault::new(silence, "no-answer", format!("the service gave its proxy no answer: {status}")))
            }
            Err(as_fetch::Error::Status { status, .. }) => Err(Fault::target(format!("the service answers {status}"))),
            Err(as_fetch::Error::Failed(_, cause)) => {
                Err(Fault::new(silence, "no-answer", format!("the service gave no answer: {cause}")))
            }
            Err(_) => Err(Fault::bad_params("they do not make an address")),
        }
    }
}

impl Connector for Service {
    fn outline(&self) -> Outline {
        self.outline.clone()
    }

    async fn query(&self, parameters: Row, mut rows: Rows) -> Result<Rows, Fault> {
        let path = fill(self.source.query.as_deref().unwrap_or_default(), &parameters)?;
        let headers = vec![("accept", "application/json".into())];
        let body =
            self.send(Method::GET, path, headers, None, rows.max_bytes()).await?.ok_or_else(|| rows.too_large())?;
        json::add_rows(&body, self.source.rows.as_deref(), &mut rows)?;
        Ok(rows)
    }

    async fn invoke(&self, invocation: Invocation) -> Result<Row, Fault> {
        let Invocation { operation, mut params, invocation_id, .. } = invocation;
        let operation = &self.source.operations[&operation];
        let (method, path) = (method(operation).map_err(Fault::target)?, fill(&operation.path, &params)?);
        params.retain(|name, _| operation.body.contains(name));
        let body = (!params.is_empty()).then(|| serde_json::json!(params).to_string().into_bytes());
        let mut headers = vec![("idempotency-key", utf8_percent_encode(&invocation_id, ESCAPED).to_string())];
        headers.extend(body.is_some().then(|| ("content-type", "application/json".into())));
        let too_large =
            || Fault::target(format!("the operation has run, and its result is over {MAX_RESULT_BYTES} bytes"));
        Ok(json::result(&self.send(method, path, headers, body, MAX_RESULT_BYTES).await?.ok_or_else(too_large)?))
    }
}

fn roots(file: &Path) -> Result<Vec<Bytes>, String> {
    as_identity::files::certificates(file).map_err(|why| format!("`roots`: {}: {why}", file.display()))
}

fn method(operation: &HttpOperation) -> Result<Method, String> {
    let known = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    let method = known.into_iter().find(|it| it.as_str().eq_ignore_ascii_case(&operation.method));
    method.ok_or_else(|| format!("`{}` is not GET, POST, PUT, PATCH or DELETE", operation.method))
}

/// The names in a path's braces.
fn blanks(path: &str) -> Result<Names, String> {
    let names: Option<Names> = path.split('{').skip(1).map(|rest| Some(rest.split_once('}')?.0.into())).collect();
    let names = names.filter(|_| path.starts_with(['/', '?']) && !path.contains('#'));
    names.ok_or_else(|| format!("`{path}` is not a path like /orders/{{id}}?region={{region}}"))
}

fn fill(template: &str, parameters: &Row) -> Result<String, Fault> {
    let blank = |path: String, (name, value): (&String, &String)| {
        path.replace(&format!("{{{name}}}"), &utf8_percent_encode(value, ESCAPED).to_string())
    };
    let path = parameters.iter().fold(template.to_string(), blank);
    // No escape keeps a server from reading these as another resource.
    let strays = |(written, filled): (&str, &str)| written != filled && matches!(filled, "" | "." | "..");
    if segments(template).zip(segments(&path)).any(strays) {
        return Err(Fault::bad_params("a part of the path cannot be empty, `.` or `..`"));
    }
    Ok(path)
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('?').take(1).flat_map(|path| path.split('/'))
}
