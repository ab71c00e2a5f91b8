//! The `tls` transport: frames inside TLS 1.3, with each end attested by its channel certificate.
//!
//! No host name is checked. The handshake proves that the far end holds the key in its certificate, and the certificate
//! names the peer: by the peer's own signature, or by whatever an [`Attestor`] demands. A far end with no such
//! certificate gets an unattested link, and the node decides what may travel on it.

mod verifier;

use std::io;
use std::sync::Arc;

use as_identity::channel::{ChannelCertificate, attested_peer};
use as_transport::{Bytes, Capabilities, Link, Listener, Transport, async_trait};
use as_wire::PeerId;
use parking_lot::RwLock;
use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::verifier::KeyHolder;

const MAX_CHAIN: usize = 4;

/// Frames over TLS. Addresses are `host:port`. Clones share their certificate.
#[derive(Clone)]
pub struct Tls {
    ends: Arc<RwLock<(TlsConnector, TlsAcceptor)>>,
    attestor: Arc<dyn Attestor>,
}

/// Decides whom a far end's certificates attest.
#[async_trait]
pub trait Attestor: Send + Sync + 'static {
    /// The peer that `chain` attests, leaf first. The handshake has proved the leaf's key.
    async fn attest(&self, chain: &[Bytes]) -> Option<PeerId>;
}

struct SelfIssued;

#[async_trait]
impl Attestor for SelfIssued {
    async fn attest(&self, chain: &[Bytes]) -> Option<PeerId> {
        attested_peer(chain.first()?)
    }
}

impl Tls {
    /// A transport that presents `certificate` in both directions, and believes those that peers issue themselves.
    pub fn new(certificate: ChannelCertificate) -> Result<Self, rustls::Error> {
        Ok(Self { ends: Arc::new(ends(certificate)?.into()), attestor: Arc::new(SelfIssued) })
    }

    /// Believes only what `attestor` does.
    pub fn attested_by(self, attestor: Arc<dyn Attestor>) -> Self {
        Self { attestor, ..self }
    }

    /// Presents another certificate on the links that open from now on.
    pub fn present(&self, certificate: ChannelCertificate) -> Result<(), rustls::Error> {
        ends(certificate).map(|ends| *self.ends.write() = ends)
    }

    async fn link(&self, stream: TlsStream<TcpStream>, remote: String) -> Link {
        let presented = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let chain: Vec<_> = presented.iter().take(MAX_CHAIN).map(|der| Bytes::copy_from_slice(der)).collect();
        let attested = self.attestor.attest(&chain).await;
        Link { certificates: Some(chain), ..Link::over(stream, remote, attested) }
    }
}

#[async_trait]
impl Transport for Tls {
    fn scheme(&self) -> &str {
        "tls"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { encrypted: true, attests: true }
    }

    async fn dial(&self, address: &str) -> io::Result<Link> {
        let socket = as_transport_tcp::connect(address).await?;
        let name = ServerName::from(socket.peer_addr()?.ip());
        let connecting = self.ends.read().0.connect(name, socket);
        Ok(self.link(connecting.await?.into(), address.into()).await)
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let tls = self.clone();
        as_transport_tcp::listen(address, move |socket, remote| {
            let (accepted, tls) = (tls.ends.read().1.accept(socket), tls.clone());
            Box::pin(async move { Ok(tls.link(accepted.await?.into(), remote).await) })
        })
        .await
    }
}

fn ends(certificate: ChannelCertificate) -> Result<(TlsConnector, TlsAcceptor), rustls::Error> {
    let ChannelCertificate { certificate, intermediates, key } = certificate;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = Arc::new(KeyHolder(provider.signature_verification_algorithms));
    let chain: Vec<_> = [certificate].into_iter().chain(intermediates).map(CertificateDer::from).collect();
    let key = PrivateKeyDer::try_from(key).map_err(|why| rustls::Error::General(why.into()))?;

    let mut client = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier.clone())
        .with_client_auth_cert(chain.clone(), key.clone_key())?;
    client.resumption = Resumption::disabled();
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    server.send_tls13_tickets = 0;
    Ok((Arc::new(client).into(), Arc::new(server).into()))
}
