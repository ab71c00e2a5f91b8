//! Serving the beacon document, over HTTPS or behind a proxy that speaks it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use as_wire::Bytes;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::{Beacon, TTL};
use crate::Error;
use crate::document::PATH;
use crate::settings::{certificates, https};

/// Past this many the oldest connection makes way, so idle callers keep nobody out.
const MAX_CONNECTIONS: usize = 256;
/// For all of one connection, which gets one answer.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_BUFFER_BYTES: usize = 16 << 10;
/// How long one signed document is served, so that callers cannot keep the peer signing.
const FRESH: Duration = Duration::from_secs(1);
/// How often the certificate's files are read again.
const RELOAD: Duration = Duration::from_mins(1);

/// Where and how a beacon listens.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Serving {
    /// `HOST:PORT`.
    pub listen: String,
    /// The PEM files of its certificate and its key. They are read again as they change. Without them it speaks plain HTTP.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Where readers reach it, if not at the address that it listens on.
    pub url: Option<String>,
}

/// A beacon's bound listener.
pub struct Server {
    socket: TcpListener,
    address: SocketAddr,
    serving: Serving,
    tls: Option<TlsAcceptor>,
    page: Arc<Page>,
}

struct Page {
    beacon: Beacon,
    latest: Mutex<Option<(Bytes, Instant)>>,
}

impl Beacon {
    /// Binds a listener for the document.
    pub async fn listen(&self, serving: Serving) -> Result<Server, Error> {
        serving.url.as_deref().map(https).transpose()?;
        let tls = serving.tls.as_ref().map(|(certificate, key)| acceptor(certificate, key)).transpose()?;
        let unusable = |cause| {
            Error::Setting(format!("the beacon cannot listen on `{}`: {cause}; give a free HOST:PORT", serving.listen))
        };
        let socket = TcpListener::bind(&serving.listen).await.map_err(unusable)?;
        let address = socket.local_addr().map_err(unusable)?;
        if serving.url.is_none() && (address.ip().is_unspecified() || tls.is_none() && !address.ip().is_loopback()) {
            return Err(Error::Setting(format!(
                "locators cannot use {address} as it is; give --url https://NAME:PORT, and --certificate and --key unless a proxy speaks HTTPS there"
            )));
        }
        Ok(Server {
            socket,
            address,
            serving,
            tls,
            page: Arc::new(Page { beacon: self.clone(), latest: Mutex::default() }),
        })
    }
}

impl Server {
    /// Where it serves the document, with the real port.
    pub fn local_url(&self) -> String {
        format!("{}://{}{PATH}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Where locators reach the document, if they can. Port 0 in the URL that was given stands for the bound one.
    pub fn url(&self) -> Option<String> {
        let mut url = https(&self.serving.url.clone().unwrap_or_else(|| self.local_url())).ok()?;
        if url.port() == Some(0) {
            url.set_port(Some(self.address.port())).ok()?;
        }
        Some(if url.path() == "/" { url.join(PATH).ok()? } else { url }.into())
    }

    /// Serves until it is dropped.
    pub async fn run(mut self) -> Infallible {
        let (mut tasks, mut open, mut loaded) = (JoinSet::new(), VecDeque::<AbortHandle>::new(), Instant::now());
        let local = self.page.beacon.group.local().clone();
        loop {
            let stream = match self.socket.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    local.notice(format!("the beacon cannot accept a caller: {error}"));
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            if let Some((certificate, key)) = self.serving.tls.as_ref().filter(|_| loaded.elapsed() >= RELOAD) {
                loaded = Instant::now();
                match acceptor(certificate, key) {
                    Ok(tls) => self.tls = Some(tls),
                    Err(error) => local.notice(format!("the beacon keeps its old certificate: {error}")),
                }
            }
            while tasks.try_join_next().is_some() {}
            open.retain(|task| !task.is_finished());
            if open.len() >= MAX_CONNECTIONS {
                open.pop_front().inspect(|oldest| oldest.abort());
            }
            open.push_back(tasks.spawn(timeout(PATIENCE, self.page.clone().greet(stream, self.tls.clone()))));
        }
    }
}

impl Page {
    async fn greet(self: Arc<Self>, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let Some(tls) = tls else { return self.converse(stream).await };
        if let Ok(stream) = tls.accept(stream).await {
            self.converse(stream).await;
        }
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request| self.answer(request.method().clone(), request.uri().path() == PATH));
        let mut http = http1::Builder::new();
        _ = http.keep_alive(false).max_buf_size(MAX_BUFFER_BYTES).serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, method: Method, is_found: bool) -> hyper::http::Result<Response<Full<Bytes>>> {
        let response = Response::builder();
        if !is_found {
            return response.status(StatusCode::NOT_FOUND).body(Full::default());
        }
        if method != Method::GET && method != Method::HEAD {
            return response
                .status(StatusCode::METHOD_NOT_ALLOWED)
                .header(header::ALLOW, "GET, HEAD")
                .body(Full::default());
        }
        match self.document().await {
            Ok(document) => (response.header(header::CONTENT_TYPE, "application/json"))
                .header(header::CACHE_CONTROL, format!("max-age={TTL}, no-transform"))
                .body(document.into()),
            Err(_) => response.status(StatusCode::SERVICE_UNAVAILABLE).body(Full::default()),
        }
    }

    async fn document(&self) -> Result<Bytes, Error> {
        let mut latest = self.latest.lock().await;
        if let Some((document, _)) = latest.as_ref().filter(|(_, at)| at.elapsed() < FRESH) {
            return Ok(document.clone());
        }
        Ok(latest.insert((self.beacon.document().await?.to_json().into(), Instant::now())).0.clone())
    }
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let secret = as_identity::files::private_key(key).map_err(Error::file(key))?;
    let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::file(certificate))?;
    let config = builder.with_no_client_auth().with_single_cert(certificates(certificate)?, secret);
    Ok(Arc::new(config.map_err(Error::file(key))?).into())
}
