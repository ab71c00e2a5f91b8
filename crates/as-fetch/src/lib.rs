//! The one HTTP client. It follows no redirect, uses no proxy, and bounds the time and the size of each answer.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Certificate, Client, RequestBuilder, Url, header, redirect};

const PATIENCE: Duration = Duration::from_secs(4);

/// Fetches from addresses that the operator has configured. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Fetcher {
    client: Client,
    allows_plain: bool,
}

/// Why there is no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The client cannot be set up.
    #[error("cannot set up HTTPS: {0}")]
    Setup(String),
    /// The address is not one that may be asked.
    #[error("`{0}` is neither an https address nor an http one on loopback")]
    Address(String),
    /// The request failed, or was not answered with success.
    #[error("cannot fetch {0}: {1}")]
    Failed(String, String),
    /// The answer is over the limit given.
    #[error("the answer from {0} is over {1} bytes")]
    TooLarge(String, usize),
}

impl Fetcher {
    /// A client that trusts these root certificates, in DER, or with none the system's.
    pub fn new(roots: &[Bytes]) -> Result<Self, Error> {
        let failed = |error: reqwest::Error| Error::Setup(cause(&error));
        let mut builder = Client::builder().redirect(redirect::Policy::none()).no_proxy().timeout(PATIENCE);
        if !roots.is_empty() {
            let roots = roots.iter().map(|der| Certificate::from_der(der)).collect::<Result<Vec<_>, _>>();
            builder = builder.tls_certs_only(roots.map_err(failed)?);
        }
        Ok(Self { client: builder.build().map_err(failed)?, allows_plain: false })
    }

    /// Also allows plain HTTP beyond loopback, for answers that are signed themselves.
    pub fn allowing_plain(self) -> Self {
        Self { allows_plain: true, ..self }
    }

    /// The body at `url`, of up to `limit` bytes.
    pub async fn get(&self, url: &str, limit: usize) -> Result<Bytes, Error> {
        answer(self.client.get(self.address(url)?), url, limit).await
    }

    /// The answer to posting `body`, of up to `limit` bytes.
    pub async fn post(&self, url: &str, content_type: &str, body: Vec<u8>, limit: usize) -> Result<Bytes, Error> {
        answer(self.client.post(self.address(url)?).header(header::CONTENT_TYPE, content_type).body(body), url, limit)
            .await
    }

    fn address(&self, text: &str) -> Result<Url, Error> {
        let is_loopback = |host: &str| {
            host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        };
        let allowed = |url: &Url| match url.scheme() {
            "http" => self.allows_plain || url.host_str().is_some_and(is_loopback),
            other => other == "https",
        };
        Url::parse(text).ok().filter(allowed).ok_or_else(|| Error::Address(text.into()))
    }
}

async fn answer(request: RequestBuilder, url: &str, limit: usize) -> Result<Bytes, Error> {
    let failed = |error: reqwest::Error| Error::Failed(url.into(), cause(&error));
    let (mut response, mut body) = (request.send().await.map_err(failed)?, Vec::new());
    if !response.status().is_success() {
        return Err(Error::Failed(url.into(), format!("it answers {}", response.status())));
    }
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > limit {
            return Err(Error::TooLarge(url.into(), limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// The innermost error says what went wrong, and the outer ones only where.
fn cause(error: &reqwest::Error) -> String {
    std::iter::successors(error.source(), |&error| error.source()).last().map_or(error.to_string(), ToString::to_string)
}
