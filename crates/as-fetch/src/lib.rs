//! The one HTTP client. It follows no redirect unasked, uses no proxy, and bounds the time and the size of each answer.

mod guard;

use std::error::Error as _;
use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::LOCATION;
use reqwest::{Certificate, Client, ClientBuilder, Response, redirect};
pub use reqwest::{Method, Url};

use self::guard::literal;
pub use self::guard::{Names, Targets};

const PATIENCE: Duration = Duration::from_secs(4);
/// Another party's server may be doing some work before it answers.
const GUARDED_PATIENCE: Duration = Duration::from_secs(30);

/// Makes requests. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Fetcher {
    client: Client,
    allows_plain: bool,
    /// With the client for the targets that it does not list.
    guard: Option<(Targets, Client)>,
}

/// Why there is no answer. An address in it lacks its user, password and query, any of which may be a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The client cannot be set up.
    #[error("cannot set up HTTPS: {0}")]
    Setup(String),
    /// The address is not one that may be asked.
    #[error("`{0}` is neither an https address nor an http one on loopback")]
    Address(String),
    /// The address had to be HTTPS.
    #[error("`{0}` is not an https address")]
    NotHttps(String),
    /// The address is private or not HTTPS, and the operator has not listed it.
    #[error("`{0}` is not a public https address; if it is meant, list its host in `allow-targets`")]
    Guarded(String),
    /// The request was not answered with success.
    #[error("cannot fetch {url}: it answers {status}")]
    Status {
        /// What was asked.
        url: String,
        /// The HTTP status.
        status: u16,
        /// The start of the answer's body.
        body: Bytes,
    },
    /// The request failed.
    #[error("cannot fetch {0}: {1}")]
    Failed(String, String),
    /// The answer is over the limit given.
    #[error("the answer from {0} is over {1} bytes")]
    TooLarge(String, usize),
}

impl Fetcher {
    /// A client for addresses that the operator has configured. It trusts these root certificates, in DER, or with none
    /// the system's.
    pub fn new(roots: &[Bytes]) -> Result<Self, Error> {
        Self::with_patience(roots, PATIENCE)
    }

    /// Like [`new`](Self::new), and it waits this long for each answer.
    pub fn with_patience(roots: &[Bytes], patience: Duration) -> Result<Self, Error> {
        Ok(Self { client: client(roots, |it| it.timeout(patience))?, allows_plain: false, guard: None })
    }

    /// A client for addresses that others choose. It asks only public HTTPS ones, and the [`Targets`] that are `listed`.
    pub fn guarded(roots: &[Bytes], listed: &[String]) -> Result<Self, Error> {
        Self::guarded_by(roots, Targets::new(listed)?)
    }

    /// Like [`guarded`](Self::guarded), with the targets already read.
    pub fn guarded_by(roots: &[Bytes], targets: Targets) -> Result<Self, Error> {
        let guarded = client(roots, |it| it.timeout(GUARDED_PATIENCE).dns_resolver(targets.clone()))?;
        let client = client(roots, |it| it.timeout(GUARDED_PATIENCE).dns_resolver(targets.lifted()))?;
        Ok(Self { client, allows_plain: true, guard: Some((targets, guarded)) })
    }

    /// Also allows plain HTTP beyond loopback, for answers that are signed themselves.
    pub fn allowing_plain(self) -> Self {
        Self { allows_plain: true, ..self }
    }

    /// The body at `url`, of up to `limit` bytes.
    pub async fn get(&self, url: &str, limit: usize) -> Result<Bytes, Error> {
        self.send(url, &[], None, limit).await
    }

    /// The answer to posting `body`, of up to `limit` bytes.
    pub async fn post(&self, url: &str, content_type: &str, body: Vec<u8>, limit: usize) -> Result<Bytes, Error> {
        self.send(url, &[("content-type", content_type.into())], Some(body), limit).await
    }

    /// The answer, of up to `limit` bytes, to a request with these headers: a POST if it has a body, or else a GET.
    pub async fn send(
        &self,
        url: &str,
        headers: &[(&str, String)],
        body: Option<Vec<u8>>,
        limit: usize,
    ) -> Result<Bytes, Error> {
        self.request(if body.is_some() { Method::POST } else { Method::GET }, url, headers, body, limit).await
    }

    /// Like [`send`](Self::send), with any method.
    pub async fn request(
        &self,
        method: Method,
        url: &str,
        headers: &[(&str, String)],
        body: Option<Vec<u8>>,
        limit: usize,
    ) -> Result<Bytes, Error> {
        let (client, address) = self.route(url)?;
        let request = client.request(method, address);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let response = body.into_iter().fold(request, |it, body| it.body(body)).send().await.map_err(failed(url))?;
        read(response, url, limit).await
    }

    /// The body at an HTTPS `url`, after up to `redirects` redirects. Each must lead to HTTPS, and is guarded alike.
    pub async fn get_following(&self, url: &str, redirects: usize, limit: usize) -> Result<Bytes, Error> {
        let mut next = url.to_owned();
        for _ in 0..=redirects {
            if !Url::parse(&next).is_ok_and(|url| url.scheme() == "https") {
                return Err(Error::NotHttps(shown(&next)));
            }
            let (client, address) = self.route(&next)?;
            let response = client.get(address).send().await.map_err(failed(&next))?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| response.url().join(location.to_str().ok()?).ok()) {
                Some(location) => next = location.into(),
                None => return read(response, &next, limit).await,
            }
        }
        Err(Error::Failed(shown(url), format!("it redirects more than {redirects} times")))
    }

    /// Whether `url` may be asked, as far as can be told without looking its name up.
    pub fn allows(&self, url: &str) -> bool {
        self.route(url).is_ok()
    }

    /// Fails if `url` would be refused now. It sends nothing there, and a name that leads nowhere yet passes.
    pub async fn check(&self, url: &str) -> Result<(), Error> {
        let (_, address) = self.route(url)?;
        match (&self.guard, address.domain()) {
            (Some((targets, _)), Some(name)) if !targets.lists(&address) => match targets.lookup(name).await {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(Error::Guarded(shown(url))),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn route(&self, text: &str) -> Result<(&Client, Url), Error> {
        let is_loopback =
            |url: &Url| url.host_str() == Some("localhost") || literal(url).is_some_and(|ip| ip.is_loopback());
        let allowed = |url: &Url| match url.scheme() {
            "http" => self.allows_plain || is_loopback(url),
            other => other == "https",
        };
        let url = Url::parse(text).ok().filter(allowed).ok_or_else(|| Error::Address(shown(text)))?;
        match self.guard.as_ref().filter(|(targets, _)| !targets.lists(&url)) {
            None => Ok((&self.client, url)),
            Some((targets, client)) if url.scheme() == "https" && literal(&url).is_none_or(|ip| targets.allows(ip)) => {
                Ok((client, url))
            }
            Some(_) => Err(Error::Guarded(shown(text))),
        }
    }
}

async fn read(mut response: Response, url: &str, limit: usize) -> Result<Bytes, Error> {
    if !response.status().is_success() {
        let (status, body) = (response.status().as_u16(), response.chunk().await.ok().flatten().unwrap_or_default());
        return Err(Error::Status { url: shown(url), status, body });
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed(url))? {
        if body.len() + chunk.len() > limit {
            return Err(Error::TooLarge(shown(url), limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

fn shown(text: &str) -> String {
    match Url::parse(text) {
        Ok(mut url) if url.has_host() && (url.query().is_some() || url.authority().contains('@')) => {
            _ = url.set_username("").and_then(|()| url.set_password(None));
            url.set_query(None);
            url.into()
        }
        Ok(url) if url.has_host() => text.into(),
        // A slip in it must not give its secrets away.
        _ => text.rsplit('@').next().and_then(|rest| rest.split('?').next()).unwrap_or_default().into(),
    }
}

fn failed(url: &str) -> impl FnOnce(reqwest::Error) -> Error {
    move |error| Error::Failed(shown(url), cause(error))
}

fn client(roots: &[Bytes], finish: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<Client, Error> {
    let failed = |error| Error::Setup(cause(error));
    let mut builder = Client::builder().redirect(redirect::Policy::none()).no_proxy();
    if !roots.is_empty() {
        let roots = roots.iter().map(|der| Certificate::from_der(der)).collect::<Result<Vec<_>, _>>();
        builder = builder.tls_certs_only(roots.map_err(failed)?);
    }
    finish(builder).build().map_err(failed)
}

/// The innermost error says what went wrong, and the outer ones only where.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(error.source(), |&error| error.source()).last().map_or(error.to_string(), ToString::to_string)
}
