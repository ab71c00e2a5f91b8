//! Taking connections, over HTTP or HTTPS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use as_govern::callers::{client_verifier, read_pem};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Replica;
use crate::{Error, Settings, Tls};

const MAX_CONNECTIONS: usize = 16_384;
const BACKLOG: u32 = 4_096;
/// For a handshake, and for each request's head. An idle connection is closed after as long.
const HEAD_PATIENCE: Duration = Duration::from_secs(30);
const MAX_BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub(super) async fn bind(settings: &Settings) -> Result<Self, Error> {
        let text =
            settings.listen.as_deref().ok_or(Error::Invalid("the gateway needs an address to listen on".into()))?;
        let unusable = |cause: std::io::Error| {
            Error::Invalid(format!(
                "the gateway cannot listen on `{text}`: {cause}; give a free HOST:PORT, like 127.0.0.1:8080"
            ))
        };
        let address = lookup_host(text).await.map_err(unusable)?.next();
        let address = address.ok_or_else(|| unusable(std::io::ErrorKind::NotFound.into()))?;
        check_exposure(settings, address)?;
        let tls = settings.tls.as_ref().map(|tls| acceptor(tls, settings)).transpose()?;
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true).and_then(|()| socket.bind(address))?;
            Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)?, tls })
        };
        listen().map_err(unusable)
    }

    pub(super) fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    pub(super) async fn serve(self, replica: Arc<Replica>) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = room.clone().acquire_owned().await {
            match self.socket.accept().await {
                Ok((stream, _)) => {
                    let tls = self.tls.clone();
                    replica.spawn(|replica| async move { (greet(stream, tls, replica).await, drop(place)).1 });
                }
                Err(error) => {
                    replica.notice(format!("cannot accept a caller: {error}"));
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, replica: Arc<Replica>) {
    _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return converse(stream, &[], &replica).await };
    if let Ok(Ok(stream)) = timeout(HEAD_PATIENCE, tls.accept(stream)).await {
        let certificates = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        converse(stream, &certificates, &replica).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    certificates: &[CertificateDer<'static>],
    replica: &Arc<Replica>,
) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(replica.answer(request, certificates).await) });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE).max_buf_size(MAX_BUFFER_BYTES);
    _ = http.serve_connection(TokioIo::new(stream), service).await;
}

fn acceptor(Tls { certificate, key }: &Tls, settings: &Settings) -> Result<TlsAcceptor, Error> {
    let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(as_govern::Error::file(certificate))?;
    let builder = builder.with_client_cert_verifier(client_verifier(settings.callers.authorities.values())?);
    #[cfg(unix)]
    if std::fs::metadata(key).is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o007 != 0) {
        return Err(
            as_govern::Error::file(key)("it holds a key, and every user can open it; run `chmod 600` on it").into()
        );
    }
    let config = builder.with_single_cert(read_pem(certificate)?, read_pem(key)?.remove(0));
    Ok(Arc::new(config.map_err(as_govern::Error::file(key))?).into())
}

/// Whether plain HTTP may be served at `address`, and whether that is one that a card can give.
fn check_exposure(settings: &Settings, address: SocketAddr) -> Result<(), Error> {
    let fault = if !address.ip().is_loopback() && settings.tls.is_none() && !settings.behind_proxy {
        "is not loopback, and callers' credentials would travel in the clear; add [a2a.tls], or declare a proxy with --a2a-proxy URL"
    } else if address.ip().is_unspecified() && settings.public_url.is_none() {
        "is no address that callers can use; set `public-url` under [a2a]"
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("{address} {fault}")))
}
