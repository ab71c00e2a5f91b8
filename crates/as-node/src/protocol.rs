//! How discovery, spaces and capabilities plug into a group.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use as_gossip::{Bundle, HOPS, RECEIPT_PIPE, Trail};
use as_wire::message::{Kind, Message};
use as_wire::{Bytes, PeerId, TextMap};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Group;

/// What members may have waiting for one protocol. Past it their traffic is dropped, for anti-entropy to repair.
const INBOX_BYTES: usize = 64 << 20;
/// What an event weighs beyond its payload.
const EVENT_BYTES: usize = 256;

/// Something that runs in a group, on streams, pipes or kinds of frame of its own.
pub trait Protocol: Send + 'static {
    /// The traffic that it wants.
    fn routes(&self) -> Vec<Route>;

    /// Runs until the inbox closes, which it does when the peer stops or leaves the group.
    fn run(self, group: Group, inbox: Inbox) -> impl Future<Output = ()> + Send + 'static;
}

/// Some of a group's traffic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    /// One gossip stream.
    Stream(String),
    /// Every stream whose name starts so.
    Streams(String),
    /// One capability's pipe.
    Pipe(String),
    /// Frames of one kind that the node does not handle itself.
    Frames(Kind),
}

/// What a protocol is told. Every sender is an authenticated member, but what it sent is unchecked.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Items have arrived, at least once each. They go no further unless [forwarded](Group::forward).
    Rumors(Rumors),
    /// Time to pull from a member: once a period, and whenever one comes into reach other than as `Reached`.
    Round {
        /// Whom to ask.
        partner: PeerId,
        /// Both ends speak the extensions.
        extended: bool,
    },
    /// A member of a large group has come into reach through others. Neighbours have what it has, so do not pull.
    Reached {
        /// Which.
        member: PeerId,
        /// Both ends speak the extensions.
        extended: bool,
    },
    /// A member has sent hashes. Answer with this peer's own digests; it is then asked only for those that differ,
    /// or that are left out.
    Compare {
        /// Those of this protocol's streams that it named.
        streams: Vec<String>,
        /// Where the digests go.
        reply: oneshot::Sender<TextMap<Bytes>>,
    },
    /// A member is pulling. Answer with what it lacks, by stream; the node sends all answers in one frame.
    Digests {
        /// Who asks.
        from: PeerId,
        /// Its digests, for this protocol's streams.
        digests: TextMap<Bytes>,
        /// Where the deltas go.
        reply: oneshot::Sender<TextMap<Bytes>>,
    },
    /// A member has answered a digest.
    Delta {
        /// Who answers.
        from: PeerId,
        /// The stream.
        stream: String,
        /// What this peer lacked.
        delta: Bytes,
    },
    /// A datagram on a pipe.
    Pipe {
        /// The sender.
        from: PeerId,
        /// The pipe.
        capability: String,
        /// The datagram.
        payload: Bytes,
    },
    /// A frame of a kind that the protocol asked for.
    Frame {
        /// The sender.
        from: PeerId,
        /// Its body.
        message: Box<Message>,
    },
    /// How a [tracked](Group::publish_tracked) publication fared.
    Stored {
        /// The publication's token.
        token: u64,
        /// Whether another durable member has flushed it.
        stored: bool,
    },
    /// A member is out of reach.
    Lost(PeerId),
    /// The group's revocations, its members' tokens or this peer's content keys have changed.
    Trust,
}

/// Items that arrived together.
#[derive(Debug)]
pub struct Rumors {
    /// The member that passed them on, or published them.
    pub from: PeerId,
    /// Their stream.
    pub stream: String,
    /// The payloads, as published.
    pub items: Vec<Bytes>,
    /// Set when the publisher waits to hear what became of them.
    pub receipt: Option<Receipt>,
    pub(crate) trail: Trail,
    /// Every member has been sent them, so forwarding them would wake the driver for nothing.
    pub(crate) is_spread: bool,
}

/// What is owed to a publisher; see [`Group::confirm_stored`].
#[derive(Debug, Clone)]
pub struct Receipt {
    pub(crate) publisher: PeerId,
    pub(crate) serial: i64,
}

/// Tells when a publication has left this process, so that a crash can no longer take it back.
#[derive(Debug, Clone, Default)]
pub struct Departure(CancellationToken);

/// Travels with each copy of a publication. The first to be written, or the last to be dropped, ends the wait.
#[derive(Clone)]
pub(crate) struct Escort(Arc<DropGuard>);

/// A protocol's events. Read it or drop it: word of members coming and going waits in it without a bound.
pub struct Inbox {
    events: mpsc::UnboundedReceiver<(Event, usize)>,
    bytes: Arc<AtomicUsize>,
}

/// The driver's end of an [`Inbox`].
pub(crate) struct Outlet {
    routes: Vec<Route>,
    events: mpsc::UnboundedSender<(Event, usize)>,
    bytes: Arc<AtomicUsize>,
}

pub(crate) fn inbox(routes: Vec<Route>) -> (Outlet, Inbox) {
    let ((sender, events), bytes) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
    (Outlet { routes, events: sender, bytes: bytes.clone() }, Inbox { events, bytes })
}

impl Rumors {
    pub(crate) fn of(from: PeerId, Bundle { stream, hops, reached, items, serial }: Bundle) -> Self {
        let receipt = serial.map(|serial| Receipt { publisher: from.clone(), serial });
        Self { trail: Trail::after(from.clone(), hops, reached), from, stream, items, receipt, is_spread: false }
    }

    /// The member that published them, if they came straight from it. Any other sender may not have looked at them.
    pub fn publisher(&self) -> Option<&PeerId> {
        self.trail.reached.last().filter(|_| self.trail.hops == HOPS - 1)
    }
}

impl Receipt {
    pub(crate) fn message(&self, stored: bool) -> Message {
        Message::pipe(RECEIPT_PIPE, &as_gossip::Receipt { serial: self.serial, stored })
    }
}

impl Departure {
    /// Waits until the publication is written to some link, or will be to none.
    pub async fn wait(&self) {
        self.0.cancelled().await;
    }

    pub(crate) fn escort(self) -> Escort {
        Escort(Arc::new(self.0.drop_guard()))
    }
}

impl Escort {
    pub(crate) fn arrive(&self) {
        self.0.token().cancel();
    }
}

impl Inbox {
    /// The next event, or `None` when the protocol is to end. Cancel safe.
    pub async fn next(&mut self) -> Option<Event> {
        let next = self.events.recv().await?;
        Some(self.unload(next))
    }

    /// An event that is already waiting, for working in batches.
    pub fn waiting(&mut self) -> Option<Event> {
        let next = self.events.try_recv().ok()?;
        Some(self.unload(next))
    }

    fn unload(&self, (event, weight): (Event, usize)) -> Event {
        self.bytes.fetch_sub(weight, Ordering::Relaxed);
        event
    }
}

impl Outlet {
    pub(crate) fn is_open(&self) -> bool {
        !self.events.is_closed()
    }

    pub(crate) fn has(&self, route: &Route) -> bool {
        self.routes.iter().any(|own| match (own, route) {
            (Route::Streams(prefix), Route::Stream(stream)) => stream.starts_with(prefix),
            _ => own == route,
        })
    }

    /// Delivers one of the node's own events, which nothing would repair if it were dropped.
    pub(crate) fn tell(&self, event: Event) {
        _ = self.events.send((event, 0));
    }

    /// Delivers a member's traffic of `bytes` bytes, if there is room.
    pub(crate) fn offer(&self, event: Event, bytes: usize) -> bool {
        if self.bytes.load(Ordering::Relaxed) > INBOX_BYTES {
            return false;
        }
        self.bytes.fetch_add(bytes + EVENT_BYTES, Ordering::Relaxed);
        self.events.send((event, bytes + EVENT_BYTES)).is_ok()
    }
}
