//! The task behind one link. It does a frame's costly work, in batches, away from the driver.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use as_identity::{Verified, authenticate};
use as_membership::Contact;
use as_transport::{FrameReader, FrameWriter, Link, Listener};
use as_wire::ad::Endpoint;
use as_wire::{Envelope, Frame, PeerId, Wire};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::listen::Transports;
use crate::protocol::Escort;
use crate::{Dropped, Local, Trouble};

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const MAX_HANDSHAKES: usize = 256;
/// The most frames in one write.
const WRITE_FRAMES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LinkId(pub(super) u64);

/// What the links and listeners tell the driver.
pub(super) enum Input {
    Accepted(Box<Link>),
    Opened { link: LinkId, endpoint: Endpoint, attested: Option<PeerId> },
    Envelopes { link: LinkId, envelopes: Vec<Verified<Envelope>> },
    Closed { link: LinkId, trouble: Option<Trouble> },
}

pub(super) struct Outgoing {
    pub(super) envelope: Envelope,
    pub(super) bare: bool,
    pub(super) escort: Option<Escort>,
}

impl Outgoing {
    /// Roughly what it holds in memory, and at least what it takes on the wire.
    pub(super) fn weight(&self) -> usize {
        self.envelope.body.len() + 512
    }
}

pub(super) struct LinkTask {
    pub(super) id: LinkId,
    pub(super) local: Arc<Local>,
    pub(super) inputs: mpsc::Sender<Input>,
    pub(super) queue: mpsc::UnboundedReceiver<Outgoing>,
    pub(super) queued: Arc<AtomicUsize>,
}

impl LinkTask {
    /// Tries a contact's endpoints by priority, and serves the first that opens to the right peer.
    pub(super) async fn dial(self, transports: Transports, mut contact: Contact) {
        contact.endpoints.sort_by_key(|endpoint| endpoint.priority);
        let mut trouble = None;
        for endpoint in contact.endpoints {
            match open(&transports, &endpoint, contact.peer.as_ref()).await {
                Ok(link) => {
                    let opened =
                        Input::Opened { link: self.id, endpoint: endpoint.clone(), attested: link.attested.clone() };
                    _ = self.inputs.send(opened).await;
                    return self.serve(link, Some(endpoint)).await;
                }
                Err(first) => _ = trouble.get_or_insert(first),
            }
        }
        _ = self.inputs.send(Input::Closed { link: self.id, trouble }).await;
    }

    pub(super) async fn serve(self, link: Link, dialled: Option<Endpoint>) {
        let Self { id, local, inputs, queue, queued } = self;
        let mut answered = false;
        tokio::select! {
            biased;
            () = write(link.writer, queue, &queued, &local) => {}
            () = read(link.reader, link.attested, id, &inputs, &local, &mut answered) => {}
        }
        _ = inputs.send(Input::Closed { link: id, trouble: dialled.filter(|_| !answered).map(Trouble::Closed) }).await;
    }
}

async fn open(transports: &Transports, endpoint: &Endpoint, expected: Option<&PeerId>) -> Result<Link, Trouble> {
    let unreachable = |cause: &dyn ToString| Trouble::Unreachable(endpoint.clone(), cause.to_string());
    let transport = transports.find(endpoint).map_err(|error| unreachable(&error))?;
    let dialled = timeout(CONNECT_PATIENCE, transport.dial(&endpoint.address)).await;
    let link = dialled.map_err(|_| unreachable(&"timed out"))?.map_err(|error| unreachable(&error))?;
    match expected.filter(|&peer| transport.capabilities().attests && link.attested.as_ref() != Some(peer)) {
        Some(peer) => Err(Trouble::WrongPeer(endpoint.clone(), peer.clone())),
        None => Ok(link),
    }
}

async fn read(
    mut reader: Box<dyn FrameReader>,
    attested: Option<PeerId>,
    link: LinkId,
    inputs: &mpsc::Sender<Input>,
    local: &Local,
    answered: &mut bool,
) {
    loop {
        let frames = match reader.read().await {
            Ok(frames) if !frames.is_empty() => frames,
            Err(error) if error.kind() == ErrorKind::FileTooLarge => return local.count(Dropped::Oversized),
            _ => return,
        };
        *answered = true;
        let frames =
            frames.iter().filter_map(|bytes| Frame::decode(bytes).inspect_err(|error| local.count(error)).ok());
        let verdicts = authenticate(frames.collect(), attested.as_ref()).into_iter();
        let envelopes = verdicts.filter_map(|verdict| verdict.inspect_err(|error| local.count(error)).ok()).collect();
        // A stopping driver reads nothing more, but the link stays open for what is still to be written.
        _ = inputs.send(Input::Envelopes { link, envelopes }).await;
    }
}

async fn write(
    mut writer: Box<dyn FrameWriter>,
    mut queue: mpsc::UnboundedReceiver<Outgoing>,
    queued: &AtomicUsize,
    local: &Local,
) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, WRITE_FRAMES).await > 0 {
        let weight = waiting.iter().map(Outgoing::weight).sum();
        let escorts: Vec<_> = waiting.iter_mut().filter_map(|outgoing| outgoing.escort.take()).collect();
        let seal = |Outgoing { envelope, bare, .. }| {
            if bare { Frame::bare(envelope) } else { local.identity().sign_frame(envelope) }
        };
        let frames: Vec<_> = waiting.drain(..).map(|outgoing| seal(outgoing).to_bytes()).collect();
        if writer.write(&frames).await.is_err() {
            // The reader ends the link, once it has read what the far end sent before it closed.
            return std::future::pending().await;
        }
        escorts.iter().for_each(Escort::arrive);
        queued.fetch_sub(weight, Ordering::Relaxed);
    }
}

/// Hands the driver each caller whose handshake succeeds.
pub(super) async fn accept(mut listener: Box<dyn Listener>, inputs: mpsc::Sender<Input>, local: Arc<Local>) {
    let mut handshakes = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(done) = handshakes.join_next() => match done {
                Ok(Ok(Ok(link))) => _ = inputs.send(Input::Accepted(Box::new(link))).await,
                _ => local.count(Dropped::Malformed),
            },
            caller = listener.accept(), if handshakes.len() < MAX_HANDSHAKES => match caller {
                Ok(handshake) => _ = handshakes.spawn(timeout(CONNECT_PATIENCE, handshake)),
                Err(error) => {
                    local.notice(format!("cannot accept callers on {}: {error}", listener.address()));
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}
