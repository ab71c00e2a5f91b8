//! Taking calls from whoever dials, within bounds that no number of strangers can raise.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};
use std::time::Duration;

use as_gossip::Bucket;
use as_transport::Listener;
use as_wire::Millis;
use tokio::sync::{Mutex, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::link::{CONNECT_PATIENCE, Input};
use crate::{Dropped, Local};

/// When more are under way the oldest makes way, so silent callers cannot hold the door shut.
const MAX_HANDSHAKES: usize = 256;
const CALL_BURST: u32 = 128;
const CALLS_PER_SECOND: u32 = 500;
/// A completed handshake costs as much as ten tasks. So few are spent on strangers while members are at work.
const HANDSHAKES_PER_SECOND: u32 = 80;
/// How long members count as at work after one has sent much.
const AT_WORK: Millis = 1_000;
/// How many frames of all strangers together are verified.
const FRAMES_PER_SECOND: u32 = 2_000;
/// How many of those may come after a link's first. Callers' introductions then never queue behind the rest.
const LATER_FRAMES_PER_SECOND: u32 = 200;
const FRAME_BURST: u32 = 500;
const PAUSE: Duration = Duration::from_millis(4);

/// A rate that its users wait their turn for.
pub(super) struct Pace(Mutex<Bucket>);

impl Pace {
    pub(super) fn new(burst: u32, per_second: u32) -> Self {
        Self(Mutex::new(Bucket::new(burst, per_second)))
    }

    /// Waits for `count`, which must be within the burst. Says whether it had to.
    pub(super) async fn wait(&self, count: usize, local: &Local) -> bool {
        let (mut bucket, mut waited) = (self.0.lock().await, false);
        while !bucket.take(count as u32, local.uptime()) {
            (_, waited) = (sleep(PAUSE).await, true);
        }
        waited
    }
}

/// The paces that all strangers share.
pub(super) struct Strangers {
    pub(super) all: Pace,
    pub(super) later: Pace,
    handshakes: Pace,
    /// Handshakes that have turned out to be members'. Each pays for one more.
    refunds: AtomicU32,
    /// When a member last sent much.
    worked: AtomicI64,
}

impl Strangers {
    pub(super) fn new() -> Self {
        Self {
            all: Pace::new(FRAME_BURST, FRAMES_PER_SECOND),
            later: Pace::new(FRAME_BURST, LATER_FRAMES_PER_SECOND),
            handshakes: Pace::new(CALL_BURST, HANDSHAKES_PER_SECOND),
            refunds: 0.into(),
            worked: (-AT_WORK).into(),
        }
    }

    pub(super) fn refund_handshake(&self) {
        _ = self.refunds.fetch_update(Relaxed, Relaxed, |refunds| (refunds < CALL_BURST).then(|| refunds + 1));
    }

    pub(super) fn yield_to_members(&self, local: &Local) {
        self.worked.store(local.uptime(), Relaxed);
    }

    async fn pay_for_handshake(&self, local: &Local) {
        let at_work = local.uptime() < self.worked.load(Relaxed) + AT_WORK;
        if at_work && self.refunds.fetch_update(Relaxed, Relaxed, |refunds| refunds.checked_sub(1)).is_err() {
            self.handshakes.wait(1, local).await;
        }
    }
}

/// Hands the driver each caller whose handshake succeeds.
pub(super) async fn accept(
    mut listener: Box<dyn Listener>,
    inputs: mpsc::Sender<Input>,
    local: Arc<Local>,
    strangers: Arc<Strangers>,
) {
    let (mut handshakes, mut order) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    let calls = Pace::new(CALL_BURST, CALLS_PER_SECOND);
    loop {
        let handshake = match listener.accept().await {
            Ok(handshake) => handshake,
            Err(error) => {
                local.notice(format!("cannot accept callers on {}: {error}", listener.address()));
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        order.retain(|handshake| !handshake.is_finished());
        if order.len() >= MAX_HANDSHAKES {
            order.pop_front().inspect(AbortHandle::abort);
            local.count(Dropped::Stranger);
        }
        let (inputs, counter) = (inputs.clone(), local.clone());
        order.push_back(handshakes.spawn(async move {
            match timeout(CONNECT_PATIENCE, handshake).await {
                Ok(Ok(link)) => inputs.send(Input::Accepted(Box::new(link))).await.is_ok(),
                _ => (counter.count(Dropped::Malformed), false).1,
            }
        }));
        calls.wait(1, &local).await;
        while let Some(succeeded) = handshakes.try_join_next() {
            if succeeded.unwrap_or(false) {
                strangers.pay_for_handshake(&local).await;
            }
        }
    }
}
