//! The `tls` transport: frames inside TLS 1.3, with each end attested by its channel certificate.
//!
//! No authority is trusted and no host name is checked. The handshake proves that the far end holds the key in its
//! certificate, and the certificate names the peer. A far end with no such certificate gets an unattested link, and
//! the node decides what may travel on it.

mod verifier;

use std::io;
use std::sync::Arc;

use as_identity::channel::{ChannelCertificate, attested_peer};
use as_transport::{Capabilities, Link, Listener, Transport, async_trait};
use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::verifier::KeyHolder;

/// Frames over TLS. Addresses are `host:port`.
#[derive(Clone)]
pub struct Tls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Tls {
    /// A transport that presents `certificate` in both directions.
    pub fn new(certificate: ChannelCertificate) -> Result<Self, rustls::Error> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = Arc::new(KeyHolder(provider.signature_verification_algorithms));
        let chain = vec![CertificateDer::from(certificate.certificate)];
        let key = PrivatePkcs8KeyDer::from(certificate.key);

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_auth_cert(chain.clone(), key.clone_key().into())?;
        client.resumption = Resumption::disabled();
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key.into())?;
        server.send_tls13_tickets = 0;
        Ok(Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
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
        Ok(link(self.connector.connect(name, socket).await?.into(), address.into()))
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let acceptor = self.acceptor.clone();
        as_transport_tcp::listen(address, move |socket, remote| {
            let accepted = acceptor.accept(socket);
            Box::pin(async move { Ok(link(accepted.await?.into(), remote)) })
        })
        .await
    }
}

fn link(stream: TlsStream<TcpStream>, remote: String) -> Link {
    let attested = stream.get_ref().1.peer_certificates().and_then(|chain| attested_peer(chain.first()?));
    Link::over(stream, remote, attested)
}
