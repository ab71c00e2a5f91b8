//! Real peers on a seeded network, clock and disk, in one thread whose time is simulated.
//!
//! One seed gives one run: the same delays, the same choices, the same bytes in the same order. An idle hour passes
//! in a moment. Code that leaves choices to tokio, as the ordered log does, repeats only in a build with
//! `--cfg tokio_unstable`.

mod disk;
mod network;

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use as_identity::Identity;
use as_node::{Clock, Config, Env, Node, SharedAds};
use as_wire::ad::Endpoint;
use as_wire::{Millis, millis};
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::Instant;

use crate::disk::Disk;
pub use crate::disk::Image;
use crate::network::Network;
pub use crate::network::{Sent, Weather};

/// Every simulation starts at 2027-01-01T00:00:00Z.
const EPOCH: Millis = 1_798_761_600_000;

/// A simulated world of named hosts. A host keeps its identity, disk and clock across restarts.
pub struct Sim {
    rng: Mutex<StdRng>,
    started: Instant,
    network: Arc<Network>,
    ads: Arc<SharedAds>,
    hosts: Mutex<BTreeMap<String, Host>>,
}

#[derive(Clone)]
struct Host {
    identity: Identity,
    clock: Arc<HostClock>,
    disk: Arc<Disk>,
}

struct HostClock {
    started: Instant,
    offset: AtomicI64,
    slept: AtomicI64,
}

impl Clock for HostClock {
    fn now(&self) -> Millis {
        EPOCH + self.steady() + self.offset.load(Ordering::Relaxed)
    }

    fn steady(&self) -> Millis {
        millis(self.started.elapsed()) + self.slept.load(Ordering::Relaxed)
    }
}

impl Sim {
    /// Runs a scenario to its end.
    pub fn run<T>(seed: u64, scenario: impl AsyncFnOnce(&Self) -> T) -> T {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        #[cfg(tokio_unstable)]
        runtime.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_be_bytes()));
        let runtime = runtime.enable_time().start_paused(true).build();
        runtime.expect("a runtime without I/O always builds").block_on(async {
            let mut rng = StdRng::seed_from_u64(seed);
            let network = Arc::new(Network::new(StdRng::from_rng(&mut rng)));
            let (ads, hosts) = Default::default();
            scenario(&Self { rng: Mutex::new(rng), started: Instant::now(), network, ads, hosts }).await
        })
    }

    /// Starts a listening node on a host. Dropping the node is a crash.
    pub async fn node(&self, host: &str) -> Node {
        self.node_with(host, Config { listen: vec![self.endpoint(host)], ..Config::default() }).await
    }

    /// Starts a node on a host, configured as given.
    ///
    /// # Panics
    /// If it cannot start, such as when the host's last node still runs.
    pub async fn node_with(&self, host: &str, config: Config) -> Node {
        // A dropped node's tasks end the next time that the runtime looks at them.
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        Node::start(self.identity(host), self.env(host), config).await.expect("the node starts")
    }

    /// A host's world, as after a power cut: its disk holds only what was flushed.
    pub fn env(&self, host: &str) -> Env {
        let Host { clock, disk, .. } = self.host(host);
        let rng = StdRng::from_rng(&mut *self.rng.lock());
        Env {
            clock,
            rng,
            store: disk.mount(),
            transports: vec![self.network.interface(host)],
            shared_ads: Some(self.ads.clone()),
        }
    }

    /// A host's identity.
    pub fn identity(&self, host: &str) -> Identity {
        self.host(host).identity
    }

    /// Where a host listens.
    pub fn endpoint(&self, host: &str) -> Endpoint {
        Endpoint { transport: "mem".into(), address: host.into(), priority: 0 }
    }

    /// Steps a host's wall clock.
    pub fn step_clock(&self, host: &str, by: Millis) {
        self.host(host).clock.offset.fetch_add(by, Ordering::Relaxed);
    }

    /// Moves both of a host's clocks on, as waking from sleep does.
    pub fn oversleep(&self, host: &str, by: Millis) {
        self.host(host).clock.slept.fetch_add(by, Ordering::Relaxed);
    }

    /// Fills a host's disk, or frees it again.
    pub fn fill_disk(&self, host: &str, full: bool) {
        self.host(host).disk.fill(full);
    }

    /// A copy of what a host has flushed.
    pub fn image(&self, host: &str) -> Image {
        self.host(host).disk.image()
    }

    /// Replaces a stopped host's disk. `Image::default()` is an empty one.
    pub fn restore(&self, host: &str, image: &Image) {
        let restored = Host { disk: Arc::new(Disk::from_image(image)), ..self.host(host) };
        self.hosts.lock().insert(host.into(), restored);
    }

    /// Destroys a stopped host. If its name is used again, that is a new machine with a new identity.
    pub fn scrap(&self, host: &str) {
        self.hosts.lock().remove(host);
        let state = &mut *self.network.state.lock();
        (_, _) = (state.peers.remove(host), state.callers.remove(host));
    }

    /// Has links that open from now on prove who is at each end, as TLS does, which saves signing every frame.
    pub fn attest_links(&self) {
        self.network.state.lock().attests = true;
    }

    /// Sets how the network treats each write from now on.
    pub fn weather(&self, weather: Weather) {
        self.network.state.lock().weather = weather;
    }

    /// Cuts these hosts off from all others: frames across the cut vanish, and dials hang. `&[]` heals every cut.
    pub fn partition(&self, side: &[&str]) {
        let state = &mut *self.network.state.lock();
        state.cut_off = side.iter().map(|&host| host.into()).collect();
        state.blocked.retain(|_| !side.is_empty());
    }

    /// Cuts the way from one host to another, and leaves the way back.
    pub fn block(&self, from: &str, to: &str) {
        self.network.state.lock().blocked.insert((from.into(), to.into()));
    }

    /// Has a host stop reading and writing, or go on. Its links stay open, and writers to it wait.
    pub fn stall(&self, host: &str, stalled: bool) {
        let hosts = &mut self.network.state.lock().stalled;
        _ = if stalled { hosts.insert(host.into()) } else { hosts.remove(host) };
    }

    /// Keeps every frame sent from now on, for [`trace`](Self::trace).
    pub fn record(&self) {
        self.network.state.lock().trace.get_or_insert_default();
    }

    /// The frames sent since [`record`](Self::record), in order.
    ///
    /// # Panics
    /// If nothing is being recorded.
    pub fn trace(&self) -> Vec<Sent> {
        self.network.state.lock().trace.clone().expect("`record` was called")
    }

    /// Gives the [`trace`](Self::trace), and keeps no more.
    pub fn stop_recording(&self) -> Vec<Sent> {
        self.network.state.lock().trace.take().unwrap_or_default()
    }

    /// How many bytes all hosts have sent so far.
    pub fn bytes_sent(&self) -> usize {
        self.network.state.lock().bytes.values().sum()
    }

    /// How many bytes one host has sent so far.
    pub fn bytes_sent_by(&self, host: &str) -> usize {
        self.network.state.lock().bytes.get(host).copied().unwrap_or(0)
    }

    /// How many links each host has open.
    pub fn open_links(&self) -> BTreeMap<String, usize> {
        self.network.state.lock().links.clone()
    }

    /// A hash of every frame sent so far, and when. Equal seeds give equal fingerprints.
    pub fn fingerprint(&self) -> u64 {
        self.network.state.lock().fingerprint.finish()
    }

    fn host(&self, name: &str) -> Host {
        let new = || Host {
            identity: Identity::generate(&mut *self.rng.lock()),
            clock: Arc::new(HostClock { started: self.started, offset: 0.into(), slept: 0.into() }),
            disk: Arc::default(),
        };
        let host = self.hosts.lock().entry(name.into()).or_insert_with(new).clone();
        self.network.state.lock().peers.insert(name.into(), host.identity.id().clone());
        host
    }
}
