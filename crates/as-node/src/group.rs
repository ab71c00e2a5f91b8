use std::sync::Arc;
use std::time::Duration;

use as_gossip::Trail;
use as_membership::{Contact, Founding, Invitation, InviteError, Ticket};
use as_store::Batch;
use as_wire::ad::{Endpoint, PeerAd};
use as_wire::message::Message;
use as_wire::{Bytes, GroupId, Millis, PeerId, millis};

use crate::driver::{Command, GroupCommand, Mailbox};
use crate::protocol::inbox;
use crate::saved::Seat;
use crate::{Departure, Error, Local, Protocol, Receipt, Rumors};

/// How many listening members a ticket names, so that it works while its maker is down.
const TICKET_CONTACTS: usize = 3;

/// This peer's membership of one group. Clones share it.
#[derive(Clone)]
pub struct Group(Arc<Shared>);

struct Shared {
    id: GroupId,
    founding: Founding,
    ticket: Option<Ticket>,
    had_contacts: bool,
    plain: bool,
    advertised: Arc<[Endpoint]>,
    local: Arc<Local>,
    mailbox: Mailbox,
}

/// Another member, as this peer sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct MemberStatus {
    /// Its latest advertisement.
    pub ad: PeerAd,
    /// A link to it is open.
    pub linked: bool,
    /// That link proves who it is.
    pub attested: bool,
    /// It has missed a probe.
    pub suspect: bool,
    /// How far its machine's clock is ahead of the time kept here; zero if by no more than noise.
    pub skew: Millis,
}

impl Group {
    pub(crate) fn new(
        seat: &Seat,
        local: Arc<Local>,
        mailbox: Mailbox,
        advertised: Arc<[Endpoint]>,
        plain: bool,
    ) -> Self {
        let (founding, ticket, had_contacts) = (seat.founding.clone(), seat.ticket.clone(), !seat.contacts.is_empty());
        Self(Arc::new(Shared { id: founding.id(), founding, ticket, had_contacts, plain, advertised, local, mailbox }))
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

    /// The addresses that this peer advertises.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.0.advertised
    }

    /// Whether this peer speaks wire 3 alone.
    pub fn is_plain(&self) -> bool {
        self.0.plain
    }

    /// Whether this peer started out knowing of other members, or of a seed.
    pub fn expects_company(&self) -> bool {
        self.0.had_contacts
    }

    /// Waits until a member has admitted this peer. Fails at a refusal, or after `patience` with the likely cause.
    pub async fn admitted(&self, patience: Duration) -> Result<(), Error> {
        let deadline = self.local().now().uptime + millis(patience);
        self.ask(|reply| GroupCommand::Admitted { deadline, reply }).await??;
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
        let others = self.members().await?.into_iter().filter(|member| member.linked);
        let everyone = [(local.id().clone(), self.endpoints().to_vec())].into_iter();
        let contacts: Vec<_> = (everyone.chain(others.map(|member| (member.ad.issuer, member.ad.endpoints))))
            .filter(|(_, endpoints)| !endpoints.is_empty())
            .map(|(peer, endpoints)| Contact { peer: Some(peer), endpoints })
            .take(TICKET_CONTACTS)
            .collect();
        let ticket = match &self.0.ticket {
            Some(own) => own.pass_on(contacts, invitation.delegate, local.wall()),
            None => local.random(|rng| {
                Ticket::issue(local.identity(), self.founding(), contacts, invitation, local.wall(), rng)
            }),
        }?;
        if ticket.contacts().is_empty() { Err(InviteError::NoAddress.into()) } else { Ok(ticket) }
    }

    /// Leaves: its protocols end, and the store forgets the group. What they stored stays, for a later return.
    pub async fn leave(&self) -> Result<(), Error> {
        Ok(self.0.mailbox.ask(|reply| Command::Leave(self.id().clone(), reply)).await?.await?)
    }

    /// Starts a protocol in a task of its own. Of two that claim one route, the first gets it.
    pub fn register(&self, protocol: impl Protocol) {
        let (outlet, inbox) = inbox(protocol.routes());
        self.tell(GroupCommand::Register(outlet, Box::pin(protocol.run(self.clone(), inbox))));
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
        if !items.is_empty() {
            let trail: Trail = rumors.trail.clone();
            self.tell(GroupCommand::Forward { stream: rumors.stream.clone(), items, trail });
        }
    }

    /// Tells the publisher whether the whole of a delivery is flushed here.
    pub fn confirm_stored(&self, receipt: &Receipt, stored: bool) {
        self.send(receipt.publisher.clone(), receipt.message(stored));
    }

    /// Finds out now, rather than in its turn, whether a member that has gone quiet is still there.
    pub fn probe(&self, member: PeerId) {
        self.tell(GroupCommand::Probe(member));
    }

    /// Sends one message to a member. It may be lost, like a datagram.
    pub fn send(&self, to: PeerId, message: Message) {
        self.tell(GroupCommand::Send(to, message));
    }

    fn tell(&self, command: GroupCommand) {
        self.0.mailbox.tell(Command::Group(self.id().clone(), command));
    }

    async fn ask<T>(&self, command: impl FnOnce(tokio::sync::oneshot::Sender<T>) -> GroupCommand) -> Result<T, Error> {
        self.0.mailbox.ask(|reply| Command::Group(self.id().clone(), command(reply))).await
    }
}
