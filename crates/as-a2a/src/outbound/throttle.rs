//! The limit on outbound calls. It slows new ones as more are running, and refuses none.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Mutex;

/// The wait between two starts, for each running call beyond the ease.
const STEP: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(5);

pub(crate) struct Throttle {
    ease: usize,
    running: AtomicUsize,
    /// Calls start in the order in which they came.
    line: Mutex<()>,
}

/// Counts one running call until it is dropped.
pub(super) struct Running<'a>(&'a Throttle);

impl Throttle {
    pub(crate) fn new(ease: usize) -> Self {
        Self { ease, running: 0.into(), line: Mutex::new(()) }
    }

    pub(super) async fn enter(&self) -> Running<'_> {
        let _first = self.line.lock().await;
        if let beyond @ 1.. = (self.running.load(Relaxed) + 1).saturating_sub(self.ease) {
            tokio::time::sleep(STEP.saturating_mul(beyond as u32).min(LONGEST)).await;
        }
        self.running.fetch_add(1, Relaxed);
        Running(self)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Relaxed);
    }
}
