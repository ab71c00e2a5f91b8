use std::sync::Arc;
use std::time::SystemTime;

use as_store::{MemoryStore, Store};
use as_transport::Transport;
use as_wire::{Millis, millis};
use rand::rngs::StdRng;

/// Everything that a node takes from the world. Its timers are tokio's, which a simulation pauses.
pub struct Env {
    /// The wall clock.
    pub clock: Arc<dyn Clock>,
    /// The source of every random choice and id.
    pub rng: StdRng,
    /// Where it keeps its groups and their data.
    pub store: Arc<dyn Store>,
    /// How it reaches others.
    pub transports: Vec<Arc<dyn Transport>>,
}

impl Default for Env {
    /// The system's clock and entropy, a store in memory, and no transport.
    fn default() -> Self {
        let store = Arc::new(MemoryStore::default());
        Self { clock: Arc::new(SystemClock), rng: rand::make_rng(), store, transports: Vec::new() }
    }
}

/// A wall clock.
pub trait Clock: Send + Sync + 'static {
    /// Milliseconds since the Unix epoch.
    fn now(&self) -> Millis;
}

/// The operating system's clock.
#[derive(Debug, Clone, Copy)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Millis {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
    }
}
