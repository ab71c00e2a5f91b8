use std::sync::Arc;
use std::time::Duration;

use as_identity::Epoch;
use as_identity::revocation::Reason;
use as_membership::{Contact, Founding, Invitation, InviteError, PASSING, Ticket};
use as_store::Batch;
use as_wire::ad::{Endpoint, PeerAd, Role, Target};
use as_wire::message::Message;
use as_wire::{Bytes, GroupId, Millis, PeerId, Wire, millis};

use crate::driver::{Command, GroupCommand, Mailbox, Revoking};
use crate::protocol::inbox;
use crate::{Config, Departure, Error, Inbox, Local, Protocol, Receipt, Route, Rumors, Trust};

/// How many listening members a ticket names, so that it works while its maker is down.
const TICKET_CONTACTS: usize = 3;

/// This peer's membership of one group. Clones share it.
#[derive(Clone)]
pub struct Group(Arc<Shared>);

struct Shared {
    id: GroupId,
    founding: Founding,
    trust: Arc<Trust>,
    had_contacts: bool,
    config: Config,
    advertised: Arc<[Endpoint]>,
    local: Arc<Local>,
    mailbox: Mailbox,
}

/// Another member, as this peer sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct MemberStatus {
    /// Its latest advertisement.
    pub ad: PeerAd,
    /// It is in reach: on a link of its own, or through other members.
    pub linked: bool,
    /// The neighbour through which it is reached, if it has no link.
    pub via: Option<PeerId>,
    /// Its link proves who it is.
    pub attested: bool,
    /// It has missed a probe.
    pub suspect: bool,
    /// How far its machine's clock is ahead of the time kept here; zero if by no more than noise.
    pub skew: Millis,
}

impl Group {
    pub(crate) fn new(
        founding: Founding,
        had_contacts: bool,
        trust: Arc<Trust>,
        local: Arc<Local>,
        mailbox: Mailbox,
        advertised: Arc<[Endpoint]>,
        config: Config,
    ) -> Self {
        Self(Arc::new(Shared { id: founding.id(), founding, trust, had_contacts, config, advertised, local, mailbox }))
    }

    /// The group's id.
    pub fn id(&self) -> &GroupId {
        &self.0.id
    }

    /// The group's founding.
    pub fn founding(&self) -> &Founding {
        &self.0.founding
    }

    /// The node's identity, clocks and counters.
    pub fn local(&self) -> &Arc<Local> {
        &self.0.local
    }

    /// Its revocations, its authorizer and its content keys.
    pub fn trust(&self) -> &Arc<Trust> {
        &self.0.trust
    }

    /// The addresses that this peer advertises.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.0.advertised
    }

    /// Whether this peer speaks wire 3 alone.
    pub fn is_plain(&self) -> bool {
        self.0.config.plain
    }

    /// What this peer offers the group.
    pub fn roles(&self) -> &[Role] {
        &self.0.config.roles
    }

    /// Whether this peer started out knowing of other members, or of a seed.
    pub fn expects_company(&self) -> bool {
        self.0.had_contacts
    }

    /// Waits until a member has admitted this peer. Fails at a refusal that settles the matter, or after `patience`
    /// with the likely cause.
    pub async fn admitted(&self, patience: Duration) -> Result<(), Error> {
        let deadline = self.local().uptime() + millis(patience);
        let admitted = self.ask(|reply| GroupCommand::Admitted { deadline, reply }).await?;
        if self.trust().revocations().has_peer(self.local().id()) {
            return Err(Error::Revoked);
        }
        admitted?;
        let flushed = self.local().store()?.commit(Batch::default());
        Ok(flushed.await?)
    }

    /// The other members.
    pub async fn members(&self) -> Result<Vec<MemberStatus>, Error> {
        self.ask(GroupCommand::Members).await
    }

    /// Up to `count` members that are in reach, drawn at random.
    pub async fn sample(&self, count: usize) -> Result<Vec<PeerId>, Error> {
        self.ask(|reply| GroupCommand::Sample(count, reply)).await
    }

    /// Makes a ticket. The founder can, and so can a peer that joined with a delegate ticket.
    pub async fn invite(&self, invitation: Invitation) -> Result<Ticket, Error> {
        let local = self.local();
        let mut members = self.members().await?;
        // A peer that keeps nothing is unlikely to outlast the ticket.
        members.sort_by_key(|member| member.ad.has_hint(PASSING));
        let others = members.into_iter().filter(|member| member.linked);
        let everyone = [(local.id().clone(), self.endpoints().to_vec())].into_iter();
        let contacts: Vec<_> = (everyone.chain(others.map(|member| (member.ad.issuer, member.ad.endpoints))))
            .filter(|(_, endpoints)| !endpoints.is_empty())
            .map(|(peer, endpoints)| Contact { peer: Some(peer), endpoints })
            .take(TICKET_CONTACTS)
            .collect();
        let ticket = match self.ask(GroupCommand::Ticket).await? {
            Some(own) => own.pass_on(contacts, invitation.delegate, local.wall()),
            None => local.random(|rng| {
                Ticket::issue(local.identity(), self.founding(), contacts, invitation, local.wall(), rng)
            }),
        }?;
        let ticket = ticket.sealed(self.trust().keys().is_sealed());
        if ticket.contacts().is_empty() { Err(InviteError::NoAddress.into()) } else { Ok(ticket) }
    }

    /// Goes by a new ticket to the same group from now on, as a fleet does before its old one is revoked.
    pub fn renew(&self, ticket: Ticket) -> Result<(), Error> {
        if ticket.founding().id() != *self.id() {
            return Err(Error::Unfit("the ticket is for another group"));
        }
        self.tell(GroupCommand::Renew(ticket));
        Ok(())
    }

    /// Has up to 64 addresses dialled while nobody in reach is known to be there, in place of those last suggested.
    ///
    /// They are not stored, and a refusal at one does not cut [`admitted`](Self::admitted) short.
    pub fn suggest(&self, seeds: Vec<Endpoint>) {
        self.tell(GroupCommand::Suggest(seeds));
    }

    /// This peer's latest advertisement, as an encoded [`SignedAd`](as_wire::ad::SignedAd).
    pub async fn advertisement(&self) -> Result<Bytes, Error> {
        self.ask(GroupCommand::Advertisement).await
    }

    /// Sets a hint in this peer's advertisement, such as a fresh token.
    pub fn set_hint(&self, key: &str, value: &str) {
        self.tell(GroupCommand::Hint(key.into(), value.into()));
    }

    /// Removes a peer for good, and closes its tickets to newcomers. Only the founder may.
    ///
    /// A `successor` inherits the grants that name the peer, and may still come on its ticket.
    pub async fn revoke_peer(&self, peer: &PeerId, reason: Reason, successor: Option<PeerId>) -> Result<(), Error> {
        self.issue(Revoking::Peer { peer: peer.clone(), reason, successor, evidence: None }).await
    }

    /// Revokes an agent, an agent's key, a channel certificate, or a join credential with all who are in on it.
    ///
    /// The founder may revoke any, and a peer its own agents and their keys. What is dated from `effective` on is
    /// refused when newly seen.
    pub async fn revoke(&self, target: Target, reason: Reason, effective: Option<Millis>) -> Result<(), Error> {
        self.issue(Revoking::Credential { target, reason, effective }).await
    }

    /// Closes a ticket to newcomers. Those whom the founder has seen come on it stay.
    pub async fn close_ticket(&self, ticket: &Ticket) -> Result<(), Error> {
        self.issue(Revoking::Ticket(ticket.hash())).await
    }

    /// Stores content keys whose proofs the caller has checked, and then puts them to use.
    ///
    /// With none, it stores what else is known of the keys: that they are required, and how much each has sealed.
    pub async fn install_keys(&self, epochs: Vec<Epoch>) -> Result<(), Error> {
        let flushed = self.trust().save_keys(&epochs)?.await;
        // A key that others have can be fetched again, but what was sealed under a lost one of our own is lost.
        let safe = |epoch: &Epoch| flushed.is_ok() || epoch.rotator.as_ref() != Some(self.local().id());
        epochs.into_iter().filter(safe).for_each(|epoch| _ = self.trust().keys().install(epoch));
        drop(self.trust().save_keys(&[])?);
        self.stir();
        Ok(flushed?)
    }

    /// Has the protocols look again at what they were refused, as when the authorizer has learned something.
    pub fn stir(&self) {
        self.tell(GroupCommand::Stir);
    }

    /// Counts a strike against a member that has sent what no honest peer would. Sixteen bring a quarantine.
    pub fn strike(&self, member: PeerId) {
        self.tell(GroupCommand::Strike(member));
    }

    /// Leaves: its protocols end, and the store forgets the group. What they stored stays, for a later return.
    pub async fn leave(&self) -> Result<(), Error> {
        Ok(self.0.mailbox.ask(|reply| Command::Leave(self.id().clone(), reply)).await?.await?)
    }

    /// Starts a protocol in a task of its own. Of two that claim one stream, the first gets it.
    pub fn register(&self, protocol: impl Protocol) {
        let (outlet, inbox) = inbox(protocol.routes());
        self.tell(GroupCommand::Register(outlet, Some(Box::pin(protocol.run(self.clone(), inbox)))));
    }

    /// A protocol's events, for a task of the caller's own. They stop when the inbox is dropped.
    pub fn listen(&self, routes: Vec<Route>) -> Inbox {
        let (outlet, inbox) = inbox(routes);
        self.tell(GroupCommand::Register(outlet, None));
        inbox
    }

    /// Spreads items on a stream, together and in order. All of them must fit in one frame.
    pub fn publish(&self, stream: &str, items: Vec<Bytes>) {
        self.publish_tracked(stream, items, None, None);
    }

    /// Publishes. With a `token`, the stream's protocol is later sent an [`Event::Stored`](crate::Event::Stored).
    pub fn publish_tracked(&self, stream: &str, items: Vec<Bytes>, token: Option<u64>, departure: Option<Departure>) {
        self.tell(GroupCommand::Publish {
            stream: stream.into(),
            items,
            token,
            escort: departure.map(Departure::escort),
        });
    }

    /// Passes on those of a delivery's items that the protocol has checked and found new.
    pub fn forward(&self, rumors: &Rumors, items: Vec<Bytes>) {
        if !items.is_empty() && !rumors.is_spread {
            self.tell(GroupCommand::Forward { stream: rumors.stream.clone(), items, trail: rumors.trail.clone() });
        }
    }

    /// Tells the publisher whether the whole of a delivery is flushed here.
    pub fn confirm_stored(&self, receipt: &Receipt, stored: bool) {
        self.send(receipt.publisher.clone(), receipt.message(stored));
    }

    /// Keeps links to a few peers even in a large group, where most are reached through others. Call it at both ends.
    pub fn keep_links(&self, peers: Vec<PeerId>) {
        self.tell(GroupCommand::Pin(peers));
    }

    /// Finds out now, rather than in its turn, whether a member that has gone quiet is still there.
    pub fn probe(&self, member: PeerId) {
        self.tell(GroupCommand::Probe(member));
    }

    /// Sends one message to a member. It may be lost, like a datagram. A pipe's may be sent to this peer itself.
    pub fn send(&self, to: PeerId, message: Message) {
        self.tell(GroupCommand::Send(to, message));
    }

    /// Sends one datagram on a pipe to every member in reach that speaks the extensions, under one signature in a
    /// large group. It may be lost.
    pub fn broadcast(&self, pipe: &str, payload: &impl Wire) {
        self.tell(GroupCommand::Broadcast(Message::pipe(pipe, payload)));
    }

    async fn issue(&self, revoking: Revoking) -> Result<(), Error> {
        self.ask(|reply| GroupCommand::Revoke(revoking, reply)).await??;
        let flushed = self.local().store()?.commit(Batch::default());
        Ok(flushed.await?)
    }

    fn tell(&self, command: GroupCommand) {
        self.0.mailbox.tell(Command::Group(self.id().clone(), command));
    }

    async fn ask<T>(&self, command: impl FnOnce(tokio::sync::oneshot::Sender<T>) -> GroupCommand) -> Result<T, Error> {
        self.0
            .mailbox
            .ask(|reply| Command::Group(self.id().clone(), command(reply)))
            .await
            .map_err(|_| self.local().why_stopped())
    }
}
