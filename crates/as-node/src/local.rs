use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use as_identity::Identity;
use as_membership::Now;
use as_store::{Batch, Store};
use as_wire::{HybridClock, Millis, PeerId, Stamp, Wire, millis};
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::sync::broadcast;
use tokio::time::Instant;

use crate::error::damaged;
use crate::tally::Tally;
use crate::timekeeper::{Timekeeper, describe};
use crate::{Clock, Dropped, Env, Error};

/// It is rewritten every second, and sorts after the spaces' keys so that a store's newest files overlap few others.
const RESERVED_KEY: &[u8] = b"stamps/reserved";
/// How far ahead stamps are reserved. A quick restart runs this far ahead of the wall clock at most.
const RESERVE: Millis = 1_000;

/// What the whole node shares: its identity, clocks, randomness, store and counters.
pub struct Local {
    identity: Identity,
    clock: Arc<dyn Clock>,
    started: Instant,
    time: Mutex<Timekeeper>,
    hybrid: Mutex<HybridClock>,
    /// Stamps before this time are known, on disk, to have been used.
    reserved: AtomicI64,
    /// The latest reservation, flushed or not.
    reserving: Mutex<Millis>,
    counter: AtomicI64,
    rng: Mutex<StdRng>,
    /// Weak, so that a forgotten handle does not keep a stopped node's store locked.
    store: Weak<dyn Store>,
    tally: Tally,
    pub(crate) ticks: AtomicU64,
    pub(crate) halted: OnceLock<Error>,
}

impl Local {
    pub(crate) fn new(identity: Identity, env: &mut Env) -> Result<Self, Error> {
        let mut hybrid = HybridClock::new(identity.id().clone().into());
        if let Some(bytes) = env.store.get(RESERVED_KEY)? {
            let reserved = Millis::from_bytes(&bytes).map_err(damaged)?;
            hybrid
                .observe(&Stamp { millis: reserved, counter: 0, node: identity.id().clone().into() }, env.clock.now());
        }
        Ok(Self {
            identity,
            clock: env.clock.clone(),
            started: Instant::now(),
            time: Mutex::new(Timekeeper::new(env.clock.now(), env.clock.steady())),
            hybrid: Mutex::new(hybrid),
            reserved: AtomicI64::new(0),
            reserving: Mutex::new(0),
            counter: AtomicI64::new(1),
            rng: Mutex::new(StdRng::from_rng(&mut env.rng)),
            store: Arc::downgrade(&env.store),
            tally: Tally::new(),
            ticks: AtomicU64::new(0),
            halted: OnceLock::new(),
        })
    }

    /// This peer's keys.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// This peer's id.
    pub fn id(&self) -> &PeerId {
        self.identity.id()
    }

    /// The time, in milliseconds since the Unix epoch. It does not follow a step of the system's clock, and agrees
    /// with the members' to about a second.
    pub fn wall(&self) -> Millis {
        self.time(|time, now| time.wall(now))
    }

    /// How far this machine's clock is ahead of [`wall`](Self::wall); zero if by no more than noise.
    pub fn skew(&self) -> Millis {
        self.time(|time, _| time.skew(None))
    }

    /// Rises whenever the process has been stopped or asleep, after which all that it knew may be stale.
    pub fn wakes(&self) -> u64 {
        self.time(Timekeeper::wakes)
    }

    /// The error for an operation that finds the node stopped.
    pub fn why_stopped(&self) -> Error {
        self.halted.get().cloned().unwrap_or(Error::Stopped)
    }

    /// How long until the wall clock reads `wall`; zero if it has passed.
    pub fn until(&self, wall: Millis) -> Duration {
        Duration::from_millis(wall.saturating_sub(self.wall()).max(0).unsigned_abs())
    }

    /// The store, while the node runs.
    pub fn store(&self) -> Result<Arc<dyn Store>, Error> {
        self.store.upgrade().ok_or_else(|| self.why_stopped())
    }

    /// Draws from the node's random source.
    pub fn random<T>(&self, draw: impl FnOnce(&mut StdRng) -> T) -> T {
        draw(&mut self.rng.lock())
    }

    /// Rising stamps for things that last. They are reserved on disk first, so no restart can issue them again.
    pub async fn stamps(&self, count: usize) -> Result<Vec<Stamp>, Error> {
        let stamps: Vec<_> = {
            let (mut hybrid, wall) = (self.hybrid.lock(), self.wall());
            (0..count).map(|_| hybrid.issue(wall)).collect()
        };
        self.reserve(stamps.last().map_or(Millis::MIN, |stamp| stamp.millis)).await.map(|()| stamps)
    }

    /// One of [`stamps`](Self::stamps).
    pub async fn stamp(&self) -> Result<Stamp, Error> {
        let stamp = self.passing_stamp();
        self.reserve(stamp.millis).await.map(|()| stamp)
    }

    async fn reserve(&self, latest: Millis) -> Result<(), Error> {
        if latest >= self.reserved.load(Ordering::Acquire) {
            // Each caller waits for the flush by itself, so one that is never polled again holds up no other.
            let (until, flushed) = {
                let (mut until, mut batch) = (self.reserving.lock(), Batch::default());
                if latest >= *until {
                    *until = latest + RESERVE;
                    batch.put(RESERVED_KEY, until.to_bytes());
                }
                (*until, self.store()?.commit(batch))
            };
            // Running work must still be able to end, and only a clock set back could bring these stamps again.
            flushed
                .await
                .or_else(|error| if let as_store::Error::Unwritable(_) = error { Ok(()) } else { Err(error) })?;
            self.reserved.fetch_max(until, Ordering::Release);
        }
        Ok(())
    }

    /// A rising number for something stamped `stamp`. It keeps ahead of the stamps, so a restart never reuses one,
    /// and below 2^53, so JavaScript reads it exactly.
    pub fn counter(&self, stamp: &Stamp) -> i64 {
        self.counter.fetch_max(stamp.millis * 1000, Ordering::Relaxed);
        self.counter.fetch_add(1, Ordering::Relaxed)
    }

    /// Moves the hybrid clock past a stamp from another peer.
    pub fn observe(&self, stamp: &Stamp) {
        self.hybrid.lock().observe(stamp, self.wall());
    }

    /// Counts something dropped.
    pub fn count(&self, cause: impl Into<Dropped>) {
        *self.tally.dropped.lock().entry(cause.into()).or_default() += 1;
    }

    /// How much was dropped, by cause.
    pub fn dropped(&self) -> BTreeMap<Dropped, u64> {
        self.tally.dropped.lock().clone()
    }

    /// Tells the operator something, as a `tracing` warning and through [`notices`](Self::notices).
    pub fn notice(&self, text: String) {
        self.tally.notice(text, self.uptime());
    }

    /// The notices from now on.
    pub fn notices(&self) -> broadcast::Receiver<String> {
        self.tally.notices.subscribe()
    }

    /// Uses the timekeeper, with the steady clock's time.
    pub(crate) fn time<T>(&self, with: impl FnOnce(&mut Timekeeper, Millis) -> T) -> T {
        with(&mut self.time.lock(), self.clock.steady())
    }

    /// Takes the system's time at once. Says whether that is a change.
    pub(crate) fn trust_system(&self) -> bool {
        let changed = self.time(|time, _| time.trust_system());
        if changed {
            self.hybrid.lock().rewind(self.wall());
        }
        changed
    }

    pub(crate) fn tick(&self) {
        self.ticks.fetch_add(1, Ordering::Relaxed);
        if let Some(step) = self.time(|time, now| time.tick(self.clock.now(), now)) {
            self.notice(format!(
                "this machine's clock has jumped to {} steady time, which leases keep to",
                describe(step)
            ));
        }
    }

    pub(crate) fn now(&self) -> Now {
        Now { wall: self.wall(), uptime: self.uptime() }
    }

    pub(crate) fn uptime(&self) -> Millis {
        millis(self.started.elapsed())
    }

    /// A stamp for what nobody keeps, such as an envelope.
    pub fn passing_stamp(&self) -> Stamp {
        self.hybrid.lock().issue(self.wall())
    }
}
