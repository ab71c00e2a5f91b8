//! Real peers on a seeded network, clock and disk, in one thread whose time is simulated.
//!
//! One seed gives one run: the same delays, the same choices, the same bytes in the same order. An idle hour passes
//! in a moment.
//!
//! ```
//! use as_node::Join;
//! use as_sim::Sim;
//!
//! Sim::run(7, async |sim| {
//!     let (a, b) = (sim.node("a").await, sim.node("b").await);
//!     let _first = a.join(Join::text("demo")).await.unwrap();
//!     let second = b.join(Join::text("demo").seed(sim.endpoint("a"))).await.unwrap();
//!     second.admitted(std::time::Duration::from_secs(1)).await.unwrap();
//! });
//! ```

mod disk;
mod network;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use as_identity::Identity;
use as_node::{Clock, Config, Env, Node};
use as_wire::ad::Endpoint;
use as_wire::{Millis, millis};
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::Instant;

use crate::disk::Disk;
use crate::network::Network;
pub use crate::network::Sent;

/// Every simulation starts at 2027-01-01T00:00:00Z.
const EPOCH: Millis = 1_798_761_600_000;

/// A simulated world of named hosts. A host keeps its identity, disk and clock across restarts.
pub struct Sim {
    rng: Mutex<StdRng>,
    started: Instant,
    network: Arc<Network>,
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
}

impl Clock for HostClock {
    fn now(&self) -> Millis {
        EPOCH + millis(self.started.elapsed()) + self.offset.load(Ordering::Relaxed)
    }
}

impl Sim {
    /// Runs a scenario to its end.
    pub fn run<T>(seed: u64, scenario: impl AsyncFnOnce(&Self) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.expect("a runtime without I/O always builds").block_on(async {
            let mut rng = StdRng::seed_from_u64(seed);
            let network = Arc::new(Network::new(StdRng::from_rng(&mut rng)));
            scenario(&Self { rng: Mutex::new(rng), started: Instant::now(), network, hosts: Mutex::default() }).await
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
        Env { clock, rng, store: disk.mount(), transports: vec![self.network.interface(host)] }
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

    /// Cuts these hosts off from all others: frames across the cut vanish, and dials hang. `&[]` heals.
    pub fn partition(&self, side: &[&str]) {
        self.network.partition(side);
    }

    /// Every frame sent so far, in order.
    pub fn trace(&self) -> Vec<Sent> {
        self.network.trace()
    }

    fn host(&self, name: &str) -> Host {
        let new = || Host {
            identity: Identity::generate(&mut *self.rng.lock()),
            clock: Arc::new(HostClock { started: self.started, offset: AtomicI64::new(0) }),
            disk: Arc::default(),
        };
        self.hosts.lock().entry(name.into()).or_insert_with(new).clone()
    }
}
