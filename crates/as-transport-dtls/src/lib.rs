//! The `dtls` transport: frames over DTLS 1.2 on UDP, made reliable and ordered by wire 3's recovery layer, with each
//! end attested as over `tls`.
//!
//! dimpl, which does the DTLS, sets three limits. Keys are P-256 or P-384. A dialer must have a certificate. Only the
//! leaf of a chain travels, so the far end's is judged as if it came with this peer's own intermediates.

mod channel;
mod cookie;
mod hub;
mod inbox;
mod link;
mod outbox;
pub mod pdu;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use as_transport::{Bytes, Capabilities, Handshake, Link, Listener, Transport, async_trait, ip};
use as_transport_tls::Tls;
use dimpl::DtlsCertificate;
use tokio::net::UdpSocket;

use crate::channel::Channel;
use crate::hub::{Hellos, Hub};

/// Frames over DTLS. Addresses are `host:port`.
#[derive(Clone)]
pub struct Dtls(Tls);

impl Dtls {
    /// A transport with the certificate and the attestor of `tls`.
    pub fn new(tls: Tls) -> Self {
        Self(tls)
    }

    fn certificate(&self) -> DtlsCertificate {
        let own = self.0.certificate();
        DtlsCertificate { certificate: own.certificate.clone(), private_key: own.key.clone() }
    }

    async fn link(&self, channel: Channel, leaf: Option<Bytes>, remote: String) -> Link {
        let intermediates = self.0.certificate().intermediates.clone().into_iter().map(Bytes::from);
        let chain = leaf.map(|leaf| [leaf].into_iter().chain(intermediates).collect());
        self.0.attest(link::open(channel, remote), chain.unwrap_or_default()).await
    }
}

#[async_trait]
impl Transport for Dtls {
    fn scheme(&self) -> &str {
        "dtls"
    }

    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    async fn dial(&self, address: &str) -> io::Result<Link> {
        let connect = |socket: std::net::UdpSocket, remote| async move {
            socket.connect(remote)?;
            let mut channel = Channel::dial(self.certificate(), UdpSocket::from_std(socket)?)?;
            channel.handshake().await.map(|leaf| (channel, leaf))
        };
        let (channel, leaf) = ip::dial_udp(address, connect).await?;
        Ok(self.link(channel, leaf, address.into()).await)
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        channel::config(&self.certificate().private_key)?;
        let socket = ip::bind_udp(address).await?;
        let (address, (hub, hellos)) = (socket.local_addr()?, Hub::start(socket)?);
        Ok(Box::new(Bound { dtls: self.clone(), address, hub, hellos }))
    }
}

struct Bound {
    dtls: Dtls,
    address: SocketAddr,
    hub: Arc<Hub>,
    hellos: Hellos,
}

#[async_trait]
impl Listener for Bound {
    fn address(&self) -> String {
        self.address.to_string()
    }

    fn reachable_at(&self) -> io::Result<Vec<String>> {
        ip::reachable_at(self.address)
    }

    async fn accept(&mut self) -> io::Result<Handshake> {
        loop {
            let (route, hello) = self.hellos.recv().await.ok_or(io::ErrorKind::NotConnected)?;
            let (Some(caller), dtls) = (self.hub.admit(route, &hello), self.dtls.clone()) else { continue };
            return Ok(Box::pin(async move {
                let mut channel = Channel::answer(dtls.certificate(), caller, &hello)?;
                let leaf = channel.handshake().await?;
                Ok(dtls.link(channel, leaf, route.remote.to_string()).await)
            }));
        }
    }
}
