//! The in-memory transport, with seeded delays, partitions and a trace.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use as_transport::{
    Bytes, Capabilities, FrameWriter, Handshake, Link, Listener, MemoryNetwork, Transport, async_trait,
};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::time::{Instant, sleep};

const DELAY_MILLIS: Range<u64> = 1..10;

/// One frame that a host sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sent {
    /// When, since the simulation began.
    pub at: Duration,
    /// The sending host.
    pub from: String,
    /// The receiving host.
    pub to: String,
    /// The frame.
    pub frame: Bytes,
}

pub(crate) struct Network {
    links: MemoryNetwork,
    started: Instant,
    state: Mutex<State>,
}

struct State {
    rng: StdRng,
    cut_off: BTreeSet<String>,
    /// For each listener, the hosts whose calls it has yet to accept.
    callers: BTreeMap<String, VecDeque<String>>,
    trace: Vec<Sent>,
}

impl Network {
    pub(crate) fn new(rng: StdRng) -> Self {
        let state = State { rng, cut_off: BTreeSet::new(), callers: BTreeMap::new(), trace: Vec::new() };
        Self { links: MemoryNetwork::default(), started: Instant::now(), state: Mutex::new(state) }
    }

    pub(crate) fn interface(self: &Arc<Self>, host: &str) -> Arc<dyn Transport> {
        Arc::new(Interface { network: self.clone(), host: host.into() })
    }

    pub(crate) fn partition(&self, side: &[&str]) {
        self.state.lock().cut_off = side.iter().map(|&host| host.into()).collect();
    }

    pub(crate) fn trace(&self) -> Vec<Sent> {
        self.state.lock().trace.clone()
    }

    /// Waits out one trip, and says whether it arrives.
    async fn travel(&self, from: &str, to: &str) -> bool {
        let delay = self.state.lock().rng.random_range(DELAY_MILLIS);
        sleep(Duration::from_millis(delay)).await;
        let cut_off = &self.state.lock().cut_off;
        cut_off.contains(from) == cut_off.contains(to)
    }
}

#[derive(Clone)]
struct Interface {
    network: Arc<Network>,
    host: String,
}

impl Interface {
    fn wrap(&self, link: Link, to: String) -> Link {
        Link { writer: Box::new(Writer { interface: self.clone(), to, inner: link.writer }), ..link }
    }
}

#[async_trait]
impl Transport for Interface {
    fn scheme(&self) -> &str {
        self.network.links.scheme()
    }

    fn capabilities(&self) -> Capabilities {
        self.network.links.capabilities()
    }

    async fn dial(&self, address: &str) -> io::Result<Link> {
        if !self.network.travel(&self.host, address).await {
            return std::future::pending().await;
        }
        let link = self.network.links.dial(address).await?;
        self.network.state.lock().callers.entry(address.into()).or_default().push_back(self.host.clone());
        Ok(self.wrap(link, address.into()))
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let inner = self.network.links.listen(address).await?;
        self.network.state.lock().callers.remove(address);
        Ok(Box::new(Bound { interface: self.clone(), inner }))
    }
}

struct Bound {
    interface: Interface,
    inner: Box<dyn Listener>,
}

#[async_trait]
impl Listener for Bound {
    fn address(&self) -> String {
        self.inner.address()
    }

    async fn accept(&mut self) -> io::Result<Handshake> {
        let handshake = self.inner.accept().await?;
        let caller = self.interface.network.state.lock().callers.get_mut(&self.address()).and_then(VecDeque::pop_front);
        let interface = self.interface.clone();
        Ok(Box::pin(async move { Ok(interface.wrap(handshake.await?, caller.unwrap_or_default())) }))
    }
}

struct Writer {
    interface: Interface,
    to: String,
    inner: Box<dyn FrameWriter>,
}

#[async_trait]
impl FrameWriter for Writer {
    async fn write(&mut self, frames: &[Bytes]) -> io::Result<()> {
        let Interface { network, host } = &self.interface;
        let at = network.started.elapsed();
        let sent =
            frames.iter().map(|frame| Sent { at, from: host.clone(), to: self.to.clone(), frame: frame.clone() });
        network.state.lock().trace.extend(sent);
        if network.travel(host, &self.to).await { self.inner.write(frames).await } else { Ok(()) }
    }
}
