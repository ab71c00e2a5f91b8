use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{Capabilities, Handshake, Link, Listener, Transport, async_trait};

/// What one direction of a link holds before its writer waits, like a socket's buffer.
const BUFFER_BYTES: usize = 256 << 10;

/// The `mem` transport: links within one process. Clones share one network, and any text is an address.
#[derive(Debug, Clone, Default)]
pub struct MemoryNetwork(Arc<Mutex<BTreeMap<String, mpsc::UnboundedSender<Link>>>>);

#[async_trait]
impl Transport for MemoryNetwork {
    fn scheme(&self) -> &str {
        "mem"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    async fn dial(&self, address: &str) -> io::Result<Link> {
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        let offered = self.0.lock().get(address).map(|listener| listener.send(Link::over(far, "mem".into(), None)));
        match offered {
            Some(Ok(())) => Ok(Link::over(near, address.into(), None)),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let mut listeners = self.0.lock();
        listeners.retain(|_, listener| !listener.is_closed());
        if listeners.contains_key(address) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let (sender, callers) = mpsc::unbounded_channel();
        listeners.insert(address.into(), sender);
        Ok(Box::new(MemoryListener { address: address.into(), callers }))
    }
}

struct MemoryListener {
    address: String,
    callers: mpsc::UnboundedReceiver<Link>,
}

#[async_trait]
impl Listener for MemoryListener {
    fn address(&self) -> String {
        self.address.clone()
    }

    async fn accept(&mut self) -> io::Result<Handshake> {
        let link = self.callers.recv().await.ok_or(io::ErrorKind::NotConnected)?;
        Ok(Box::pin(std::future::ready(Ok(link))))
    }
}
