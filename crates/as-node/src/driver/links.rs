//! The table of links: which are open, whose they are, and their queues.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use as_identity::session::Offer;
use as_membership::{CROWD, Contact, PART_PIPE, Parting};
use as_transport::{Link, Listener};
use as_wire::ad::Endpoint;
use as_wire::message::{Kind, Message};
use as_wire::{Bytes, Envelope, GroupId, MAX_FRAME_BYTES, Millis, PeerId, VERSION};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::callers::{Strangers, accept};
use super::link::{Input, LinkId, LinkTask, Outgoing, Proof, SessionSlot};
use crate::listen::Transports;
use crate::protocol::Escort;
use crate::{Dropped, Frames, Local};

/// What may wait for one member. A slower one loses frames, and delays nobody else.
const QUEUE_BYTES: usize = 32 << 20;
/// What may wait on a link that is no member's.
const STRANGER_QUEUE_BYTES: usize = 64 << 10;
/// How long such a link stays open, and how many may.
const STRANGER_TTL: Millis = 30_000;
const MAX_STRANGERS: usize = 256;
/// Traffic for a member that could not be dialled is dropped for this long.
const REDIAL_PAUSE: Millis = 1_000;
/// How many links to one member redialling may leave.
const MAX_TWINS: usize = 3;
const PARTING_PATIENCE: Millis = 5_000;

pub(super) struct Links {
    local: Arc<Local>,
    transports: Transports,
    frames: Frames,
    strangers: Arc<Strangers>,
    inputs: mpsc::Sender<Input>,
    last_id: u64,
    links: BTreeMap<LinkId, Entry>,
    /// Each peer's links. The last is the one for sending.
    peers: BTreeMap<PeerId, Vec<LinkId>>,
    dialled_at: BTreeMap<PeerId, Millis>,
    /// Peers that may have come into reach, or gone out of it.
    changes: Vec<PeerId>,
    tasks: JoinSet<()>,
    listeners: JoinSet<()>,
}

struct Entry {
    queue: mpsc::UnboundedSender<Outgoing>,
    queued: Arc<AtomicUsize>,
    task: AbortHandle,
    since: Millis,
    /// Whom we dialled, and the endpoint that answered.
    dialled: Option<Contact>,
    endpoint: Option<Endpoint>,
    /// Whether `peer` is known to be at the far end. Where the link attests nobody, its signed frame shows that.
    open: bool,
    peer: Option<PeerId>,
    attested: Option<PeerId>,
    certificates: Option<Vec<Bytes>>,
    session: SessionSlot,
    /// This peer's unanswered offer of a session, and when it was made.
    offer: Option<(Offer, Millis)>,
    greeted: bool,
    bare: bool,
    introduced: BTreeSet<GroupId>,
    /// Which process of the peer is at the far end, and when that was learned.
    run: Option<(i64, Millis)>,
    /// Since when this end has written no more, and waits for the other to close the link.
    parting: Option<Millis>,
}

impl Links {
    pub(super) fn new(
        local: Arc<Local>,
        transports: Transports,
        frames: Frames,
        listeners: Vec<Box<dyn Listener>>,
        inputs: mpsc::Sender<Input>,
    ) -> Self {
        let strangers = Arc::new(Strangers::new());
        let accept = |listener| accept(listener, inputs.clone(), local.clone(), strangers.clone());
        let listeners = listeners.into_iter().map(accept).collect();
        let (links, peers, dialled_at, changes, tasks) = Default::default();
        Self {
            local,
            transports,
            frames,
            strangers,
            inputs,
            last_id: 0,
            links,
            peers,
            dialled_at,
            changes,
            tasks,
            listeners,
        }
    }

    /// Takes on a caller's link. When strangers are too many, the oldest makes way.
    pub(super) fn adopt(&mut self, link: Link, known: bool) -> LinkId {
        let strangers = || self.links.iter().filter(|(_, entry)| entry.peer.is_none() && entry.dialled.is_none());
        if let Some((&oldest, _)) = strangers().next().filter(|_| strangers().count() >= MAX_STRANGERS) {
            self.close(oldest);
        }
        if known {
            self.strangers.refund_handshake();
        }
        let proof = (link.attested.clone(), link.certificates.clone());
        let (id, entry) = self.add(|task| LinkTask { is_stranger: !known, ..task }.serve(link, None));
        (entry.attested, entry.certificates) = proof;
        id
    }

    /// A link to a contact: the one that there is, or a new one. Frames queue while it opens.
    pub(super) fn dial(&mut self, contact: Contact) -> Option<LinkId> {
        let existing = match &contact.peer {
            Some(peer) => self.to_peer(peer),
            None => self.links.iter().find(|(_, entry)| entry.dialled.as_ref() == Some(&contact)).map(|(&id, _)| id),
        };
        if existing.is_some() || contact.endpoints.is_empty() {
            return existing;
        }
        Some(self.open(contact))
    }

    /// One more link to a member, unless one is opening. Over UDP nothing closes the link to a process that has died,
    /// and it would hide the next process until it had been idle for a minute.
    pub(super) fn redial(&mut self, contact: Contact) -> Option<LinkId> {
        let links = self.of_peer(contact.peer.as_ref()?);
        if links.iter().any(|link| !self.links[link].open) {
            return None;
        } else if links.len() >= MAX_TWINS {
            self.close(links[0]);
        }
        Some(self.open(contact))
    }

    fn open(&mut self, contact: Contact) -> LinkId {
        let transports = self.transports.clone();
        let (id, entry) = self.add(|task| task.dial(transports, contact.clone()));
        entry.dialled = Some(contact.clone());
        entry.peer.clone_from(&contact.peer);
        contact.peer.into_iter().for_each(|peer| self.peers.entry(peer).or_default().push(id));
        id
    }

    /// Dials a member because there is something to send it, unless that was tried a moment ago.
    pub(super) fn dial_for_traffic(&mut self, contact: Contact) -> Option<LinkId> {
        let peer = contact.peer.clone().filter(|peer| !self.dialled_at.contains_key(peer))?;
        self.dialled_at.insert(peer, self.local.uptime());
        self.dial(contact)
    }

    pub(super) fn opened(
        &mut self,
        link: LinkId,
        endpoint: Endpoint,
        attested: Option<PeerId>,
        certificates: Option<Vec<Bytes>>,
    ) {
        if let Some(entry) = self.links.get_mut(&link) {
            (entry.open, entry.endpoint, entry.attested) = (attested.is_some(), Some(endpoint), attested);
            entry.certificates = certificates;
            self.changes.extend(entry.peer.clone());
        }
    }

    /// Notes that `peer` spoke on `link`, and sends on it from now on, so a half-dead link never shadows a new one.
    ///
    /// A link that attests another peer is never bound, and one that attests nobody never displaces one that does.
    pub(super) fn bind(&mut self, link: LinkId, peer: &PeerId) {
        let proven = self.to_peer(peer).is_some_and(|current| self.attested(current).is_some());
        let Some(entry) = self.links.get_mut(&link) else { return };
        if entry.peer.is_none() && entry.attested.as_ref().map_or(!proven, |attested| attested == peer) {
            entry.peer = Some(peer.clone());
            self.peers.entry(peer.clone()).or_default().push(link);
        }
        if entry.peer.as_ref() == Some(peer) {
            entry.open = true;
            self.changes.push(peer.clone());
        }
    }

    pub(super) fn bind_if_unlinked(&mut self, link: LinkId, peer: &PeerId) {
        if !self.is_open(peer) {
            self.bind(link, peer);
        }
    }

    pub(super) fn send(&mut self, link: LinkId, group: &GroupId, to: Option<&PeerId>, message: &Message) {
        self.send_body(link, group, to, (message.kind(), message.to_bytes()), false, None);
    }

    pub(super) fn send_body(
        &mut self,
        link: LinkId,
        group: &GroupId,
        to: Option<&PeerId>,
        (kind, body): (Kind, Bytes),
        batchable: bool,
        escort: Option<Escort>,
    ) {
        let Some(entry) = self.links.get(&link) else { return };
        let (from, stamp) = (self.local.id().clone(), self.local.passing_stamp());
        let envelope = Envelope { version: VERSION, group: group.clone(), kind, from, to: to.cloned(), stamp, body };
        let proof = match self.frames {
            _ if matches!(kind, Kind::ChannelHello | Kind::SessionHello) => Proof::Signature,
            _ if entry.bare => Proof::Link,
            Frames::Sessions if to.is_some() && to == entry.peer.as_ref() => {
                let keyed = entry.session.lock().clone().filter(|keyed| keyed.confirmed.load(Ordering::Relaxed));
                keyed.map_or(Proof::Signature, Proof::Tag)
            }
            _ => Proof::Signature,
        };
        let outgoing = Outgoing { envelope, proof, batchable, escort };
        let room = if entry.peer.is_some() { QUEUE_BYTES } else { STRANGER_QUEUE_BYTES };
        if outgoing.weight() > MAX_FRAME_BYTES {
            self.local.count(Dropped::Oversized);
        } else if entry.queued.load(Ordering::Relaxed) > room {
            self.local.count(Dropped::Overflow);
        } else {
            entry.queued.fetch_add(outgoing.weight(), Ordering::Relaxed);
            _ = entry.queue.send(outgoing);
        }
    }

    pub(super) fn close(&mut self, link: LinkId) {
        self.links.get(&link).inspect(|entry| entry.task.abort());
        self.retire(link);
    }

    pub(super) fn close_peer(&mut self, peer: &PeerId) {
        self.peers.remove(peer).into_iter().flatten().for_each(|link| self.close(link));
    }

    /// Writes no more on a link, and has the far end close it. So nothing that is on its way is lost.
    pub(super) fn part(&mut self, link: LinkId, group: &GroupId) {
        let Some(peer) = self.peer(link).cloned() else { return };
        self.send(link, group, Some(&peer), &Message::pipe(PART_PIPE, &Parting::Done));
        self.links.entry(link).and_modify(|entry| entry.parting = Some(self.local.uptime()));
        self.unlist(link, peer);
    }

    pub(super) fn of_peer(&self, peer: &PeerId) -> Vec<LinkId> {
        self.peers.get(peer).cloned().unwrap_or_default()
    }

    /// Where links are many: those that lead to the same process as another, and that this end is to part from.
    pub(super) fn twins(&self) -> Vec<LinkId> {
        let run = |link: &LinkId| self.links[link].run.map(|(run, _)| run);
        let ours = self.peers.iter().filter(|(peer, _)| self.links.len() > CROWD && self.local.id() < peer);
        let twins = ours.filter_map(|(peer, links)| {
            let used = self.to_peer(peer)?;
            links.iter().find(|&link| *link != used && run(link).is_some() && run(link) == run(&used))
        });
        twins.copied().collect()
    }

    /// Closes links that have had their time to become a member's.
    pub(super) fn sweep(&mut self, uptime: Millis, is_member: impl Fn(&PeerId) -> bool) {
        let idle = |entry: &Entry| match entry.parting {
            Some(since) => uptime - since >= PARTING_PATIENCE,
            None => uptime - entry.since >= STRANGER_TTL && !entry.peer.as_ref().is_some_and(&is_member),
        };
        let stale: Vec<_> = self.links.iter().filter(|(_, entry)| idle(entry)).map(|(&id, _)| id).collect();
        stale.into_iter().for_each(|link| self.close(link));
        self.dialled_at.retain(|_, at| uptime - *at < REDIAL_PAUSE);
        while self.tasks.try_join_next().is_some() {}
    }

    /// Stops listening, and gives the open links time to send what is queued.
    pub(super) async fn drain(&mut self, patience: Duration) {
        self.listeners.shutdown().await;
        std::mem::take(&mut self.links).into_values().filter(|entry| !entry.open).for_each(|entry| entry.task.abort());
        _ = tokio::time::timeout(patience, async { while self.tasks.join_next().await.is_some() {} }).await;
    }

    pub(super) fn poll_changes(&mut self) -> Vec<PeerId> {
        std::mem::take(&mut self.changes)
    }

    /// The link for sending to a peer: its newest open one, or else one that is opening.
    pub(super) fn to_peer(&self, peer: &PeerId) -> Option<LinkId> {
        self.peers.get(peer)?.iter().copied().max_by_key(|link| self.links[link].open)
    }

    pub(super) fn is_open(&self, peer: &PeerId) -> bool {
        self.to_peer(peer).is_some_and(|link| self.links[&link].open)
    }

    pub(super) fn attested(&self, link: LinkId) -> Option<&PeerId> {
        self.links.get(&link)?.attested.as_ref()
    }

    /// Whether the link's transport attests, and this far end has proved nothing.
    pub(super) fn is_anonymous(&self, link: LinkId) -> bool {
        self.links.get(&link).is_some_and(|entry| entry.certificates.is_some() && entry.attested.is_none())
    }

    /// Whose link it is.
    pub(super) fn peer(&self, link: LinkId) -> Option<&PeerId> {
        self.links.get(&link)?.peer.as_ref()
    }

    /// The links that certificates attest, with those.
    pub(super) fn certified(&self) -> Vec<(LinkId, Vec<Bytes>)> {
        let attested = self.links.iter().filter(|(_, entry)| entry.attested.is_some());
        attested.filter_map(|(&id, entry)| Some((id, entry.certificates.clone()?))).collect()
    }

    /// The session and the offer on a link, if it is `peer`'s and can have one.
    pub(super) fn session(
        &mut self,
        link: LinkId,
        peer: &PeerId,
    ) -> Option<(&SessionSlot, &mut Option<(Offer, Millis)>)> {
        let entry = self.links.get_mut(&link).filter(|_| self.frames == Frames::Sessions)?;
        let fit = entry.open && entry.attested.is_none() && entry.peer.as_ref() == Some(peer);
        fit.then_some((&entry.session, &mut entry.offer))
    }

    pub(super) fn dialled(&self, link: LinkId) -> Option<&Contact> {
        self.links.get(&link)?.dialled.as_ref()
    }

    pub(super) fn endpoint(&self, link: LinkId) -> Option<Endpoint> {
        self.links.get(&link)?.endpoint.clone()
    }

    pub(super) fn is_introduced(&self, link: LinkId, group: &GroupId) -> bool {
        self.links.get(&link).is_some_and(|entry| entry.introduced.contains(group))
    }

    pub(super) fn mark_introduced(&mut self, link: LinkId, group: &GroupId) {
        self.links.entry(link).and_modify(|entry| _ = entry.introduced.insert(group.clone()));
    }

    pub(super) fn forget_introductions(&mut self, peer: &PeerId, group: &GroupId) {
        for &link in self.peers.get(peer).into_iter().flatten() {
            self.links.entry(link).and_modify(|entry| _ = entry.introduced.remove(group));
        }
    }

    /// The attested peer, the first time that it is asked for.
    pub(super) fn poll_greeting(&mut self, link: LinkId) -> Option<PeerId> {
        let entry = self.links.get_mut(&link).filter(|_| self.frames != Frames::Signed)?;
        entry.attested.clone().filter(|_| !std::mem::replace(&mut entry.greeted, true))
    }

    /// Notes which of its peer's processes is on `link`. Gives the links that lead to another, each with when that
    /// was learned, if later than for this link.
    pub(super) fn note_run(&mut self, link: LinkId, run: i64, now: Millis) -> Vec<(LinkId, Option<Millis>)> {
        let Some(entry) = self.links.get_mut(&link) else { return Vec::new() };
        let ((_, learned), peer) = (*entry.run.get_or_insert((run, now)), entry.peer.clone());
        let other = |&id: &LinkId| {
            let (_, at) = self.links[&id].run.filter(|(other, _)| *other != run)?;
            Some((id, ((at, id) > (learned, link)).then_some(at)))
        };
        peer.and_then(|peer| self.peers.get(&peer)).into_iter().flatten().filter_map(other).collect()
    }

    /// Sends nothing more on a link, which closes once its queue is written.
    pub(super) fn retire(&mut self, link: LinkId) {
        self.links.remove(&link).and_then(|entry| entry.peer).into_iter().for_each(|peer| self.unlist(link, peer));
    }

    pub(super) fn allow_bare(&mut self, link: LinkId, bare: bool) {
        self.links.entry(link).and_modify(|entry| entry.bare = bare && self.frames != Frames::Signed);
    }

    fn unlist(&mut self, link: LinkId, peer: PeerId) {
        self.peers.entry(peer.clone()).or_default().retain(|&other| other != link);
        self.peers.retain(|_, links| !links.is_empty());
        self.changes.push(peer);
    }

    fn add<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        run: impl FnOnce(LinkTask) -> F,
    ) -> (LinkId, &mut Entry) {
        self.last_id += 1;
        let (id, (sender, queue), queued) =
            (LinkId(self.last_id), mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
        let session = SessionSlot::default();
        let task = LinkTask {
            id,
            local: self.local.clone(),
            inputs: self.inputs.clone(),
            queue,
            queued: queued.clone(),
            session: session.clone(),
            accepts_bare: self.frames != Frames::Signed,
            strangers: self.strangers.clone(),
            is_stranger: false,
        };
        let entry = Entry {
            queue: sender,
            queued,
            task: self.tasks.spawn(run(task)),
            since: self.local.uptime(),
            dialled: None,
            endpoint: None,
            open: false,
            peer: None,
            attested: None,
            certificates: None,
            session,
            offer: None,
            greeted: false,
            bare: false,
            introduced: BTreeSet::new(),
            run: None,
            parting: None,
        };
        (id, self.links.entry(id).or_insert(entry))
    }
}
