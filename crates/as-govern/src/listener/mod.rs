//! Taking a door's connections, over HTTP or HTTPS.

mod impatient;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use as_identity::files;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::impatient::Impatient;
use crate::Error;
use crate::callers::{Authority, client_verifier};

const BACKLOG: u32 = 4_096;
const MAX_BUFFER_BYTES: usize = 64 << 10;

/// A door's certificate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A PEM file of it, and then any intermediates.
    pub certificate: PathBuf,
    /// A PEM file of its key.
    pub key: PathBuf,
}

/// Where and how a door listens.
pub struct Listening<'a> {
    /// What errors call the door, such as `the gateway`.
    pub door: &'a str,
    /// The name of its table in the settings, and of its option.
    pub table: &'a str,
    /// `HOST:PORT`.
    pub address: &'a str,
    /// Serves HTTPS.
    pub tls: Option<&'a Tls>,
    /// Those whose client certificates it asks for.
    pub authorities: Vec<&'a Authority>,
    /// A proxy ends TLS, so plain HTTP may be served beyond loopback.
    pub behind_proxy: bool,
    /// The most connections at once. Further ones wait.
    pub connections: usize,
    /// For a handshake, for each request's head, and for a caller that has stopped reading. An idle connection is
    /// closed after as long.
    pub patience: Duration,
}

/// What answers a [`Listener`]'s requests.
pub trait Answerer: Clone + Send + Sync + 'static {
    /// The body of its answers.
    type Body: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static;

    /// Answers a request from a caller who has proved these certificates. The future is dropped if the caller goes.
    fn answer(
        &self,
        request: Request<Incoming>,
        certificates: &[CertificateDer<'static>],
    ) -> impl Future<Output = Response<Self::Body>> + Send;

    /// Tells the operator something.
    fn notice(&self, text: String);
}

/// A bound socket.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    connections: usize,
    patience: Duration,
}

impl Tls {
    /// Makes relative paths start from `base`.
    pub fn anchor(&mut self, base: &Path) {
        (self.certificate, self.key) = (base.join(&self.certificate), base.join(&self.key));
    }

    fn acceptor(&self, authorities: Vec<&Authority>) -> Result<TlsAcceptor, Error> {
        let Self { certificate, key } = self;
        let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(Error::file(certificate))?;
        let builder = builder.with_client_cert_verifier(client_verifier(authorities)?);
        let chain = files::pem(certificate, "certificate").map_err(Error::file(certificate))?;
        let config = builder.with_single_cert(chain, files::private_key(key).map_err(Error::file(key))?);
        Ok(Arc::new(config.map_err(Error::file(key))?).into())
    }
}

impl Listener {
    /// Binds. It refuses to serve plain HTTP beyond loopback, unless a proxy is declared.
    pub async fn bind(listening: Listening<'_>) -> Result<Self, Error> {
        let Listening { door, table, address: text, tls, authorities, behind_proxy, connections, patience } = listening;
        let unusable = |cause: std::io::Error| {
            Error::Invalid(format!(
                "{door} cannot listen on `{text}`: {cause}; give a free HOST:PORT, like 127.0.0.1:8080"
            ))
        };
        let address = lookup_host(text).await.map_err(unusable)?.next();
        let address = address.ok_or_else(|| unusable(std::io::ErrorKind::NotFound.into()))?;
        if !address.ip().is_loopback() && tls.is_none() && !behind_proxy {
            return Err(Error::Invalid(format!(
                "{address} is not loopback, and callers' credentials would travel in the clear; add [{table}.tls], or declare a proxy with --{table}-proxy URL"
            )));
        }
        let tls = tls.map(|tls| tls.acceptor(authorities)).transpose()?;
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true).and_then(|()| socket.bind(address))?;
            Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)?, tls, connections, patience })
        };
        listen().map_err(unusable)
    }

    /// Its address, with the real port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its base URL.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until the future is dropped, which closes every connection.
    pub async fn serve(self, answerer: impl Answerer) {
        let (room, mut connections) = (Arc::new(Semaphore::new(self.connections)), JoinSet::new());
        while let Ok(place) = room.clone().acquire_owned().await {
            match self.socket.accept().await {
                Ok((stream, _)) => {
                    let greeting = greet(stream, self.tls.clone(), self.patience, answerer.clone());
                    connections.spawn(async move { (greeting.await, drop(place)).1 });
                    while connections.try_join_next().is_some() {}
                }
                Err(error) => {
                    answerer.notice(format!("cannot accept a caller: {error}"));
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, patience: Duration, answerer: impl Answerer) {
    _ = stream.set_nodelay(true);
    let stream = Impatient::new(stream, patience);
    let Some(tls) = tls else { return converse(stream, &[], patience, &answerer).await };
    if let Ok(Ok(stream)) = timeout(patience, tls.accept(stream)).await {
        let certificates = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        converse(stream, &certificates, patience, &answerer).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    certificates: &[CertificateDer<'static>],
    patience: Duration,
    answerer: &impl Answerer,
) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(answerer.answer(request, certificates).await) });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MAX_BUFFER_BYTES);
    _ = http.serve_connection(TokioIo::new(stream), service).await;
}
