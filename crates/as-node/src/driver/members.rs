//! Performing what membership decides, and telling the operator when nobody is in reach.

use as_gossip::HOPS;
use as_membership::{Action, Contact, Credential, Member, Now, Refusal};
use as_store::Batch;
use as_wire::ad::{Endpoint, PeerAd};
use as_wire::message::{Message, Ping};
use as_wire::{Envelope, Millis, PeerId, Wire};

use super::Host;
use super::circle::Circle;
use super::link::LinkId;
use super::links::Links;
use super::screen::is_recent;
use crate::protocol::Outlet;
use crate::saved::admitted_key;
use crate::{Event, MemberStatus, Trouble};

/// How long a peer with contacts is alone before it says why.
const LONELY: Millis = 5_000;

impl Circle {
    pub(super) fn tick(&mut self, host: &mut Host) {
        if self.is_revoked(host) {
            return;
        }
        let now = host.local.now();
        self.outlets.retain(Outlet::is_open);
        self.view.tick(now, &mut host.rng);
        self.receipts.tick(now.uptime);
        self.forget_offers(now.uptime);
        self.lazy.tick(now.uptime).iter().for_each(|(to, message)| self.send(host, to, message));
        if self.rounds.is_due(self.view.kin(), now.uptime)
            && let Some(partner) = self.view.sample(1, &mut host.rng).pop().map(|member| member.id().clone())
        {
            self.round(host, &partner);
            if self.view.spares(&partner) && self.view.via(&partner).is_some() {
                // In case it has missed a change.
                self.send(host, &partner, &self.introduction(host, 1));
            }
        }
        // In a large group only neighbours hear each refresh.
        if self.view.is_large() && self.announcement.take_if(|due| *due <= now.uptime).is_some() {
            self.cast(host, &self.introduction(host, 1), None);
        }
        if self.waiting.is_empty()
            && self.alone_since.is_some_and(|since| now.uptime - since >= LONELY)
            && let Some(trouble) = self.trouble.take()
        {
            host.local.notice(format!("no other member is in reach: {trouble}"));
        }
    }

    pub(super) fn strike(&mut self, host: &Host, member: &PeerId) {
        if self.view.strike(member, host.local.now()) {
            host.local.notice(format!("{member}: {}", Refusal::Quarantined));
        }
    }

    /// Brings the view up to date with whether `peer` has an open link.
    pub(super) fn relink(&mut self, host: &mut Host, peer: &PeerId) {
        self.view.handle_link(peer, host.links.is_open(peer), host.local.now(), &mut host.rng);
    }

    /// Performs the view's actions and hands out reports. Adds to `spare` the members whose links it can do without.
    pub(super) fn settle(&mut self, host: &mut Host, now: Now, spare: &mut Vec<PeerId>) {
        loop {
            self.view.flush(now);
            let actions = self.view.poll_actions();
            if actions.is_empty() {
                break;
            }
            actions.into_iter().for_each(|action| self.perform(host, action, spare));
        }
        self.deliver_reports();
        if std::mem::take(&mut self.stirred) {
            self.trust.changed.notify_waiters();
            self.outlets.iter().for_each(|outlet| _ = outlet.offer(Event::Trust, 0));
        }

        if self.view.linked().next().is_some() {
            (self.alone_since, self.trouble) = (None, None);
            if !std::mem::replace(&mut self.remembered, true) {
                self.save_seat(host);
            }
            self.waiting.drain(..).for_each(|(_, reply)| _ = reply.send(Ok(())));
            return;
        }
        self.alone_since.get_or_insert(now.uptime);
        let hopeless = self.is_revoked(host) || self.hopeless && self.trouble.is_some();
        for (_, reply) in self.waiting.extract_if(.., |(deadline, _)| hopeless || *deadline <= now.uptime) {
            _ = reply.send(Err(self.trouble.clone().unwrap_or(Trouble::NoSeed)));
        }
    }

    /// Keeps the most telling trouble: a refusal says more than anything guessed from silence.
    pub(super) fn note_trouble(&mut self, trouble: Trouble) {
        if !matches!(self.trouble, Some(Trouble::Refused(..))) {
            (self.trouble, self.hopeless) = (Some(trouble), false);
        }
    }

    /// Notes the refusal that an envelope held, from the peer that was dialled at `endpoint`.
    pub(super) fn note_refusal(&mut self, host: &Host, envelope: &Envelope, endpoint: Endpoint, refusal: Refusal) {
        let (from, wall) = (Some(&envelope.from), host.local.wall());
        let is_known = self.seat.founding.founder() == from || self.view.contacts().any(|it| it.peer.as_ref() == from);
        let has_expired =
            matches!(&self.seat.credential, Some(Credential::Delegated(it)) if it.delegation.not_after < wall);
        self.hopeless = match refusal {
            // A validator may be about to learn what it needs, such as a new key of its identity provider.
            Refusal::Policy => false,
            // An old address may have passed to another group's peer, so this ends only the last hope.
            Refusal::WrongGroup => !self.suggested && self.view.contacts().count() == 1,
            // Whoever answers at a suggested address may be anybody, and may repeat what a member once said.
            _ if self.suggested => is_known && is_recent(envelope, wall) || refusal == Refusal::Expired && has_expired,
            _ => true,
        };
        self.trouble = Some(Trouble::Refused(endpoint, refusal));
    }

    pub(super) fn save_seat(&mut self, host: &Host) {
        if self.remembered {
            self.seat.contacts = self.view.contacts().cloned().collect();
            store(host, |batch| self.seat.save(batch));
        }
    }

    pub(super) fn statuses(&self, host: &Host) -> Vec<MemberStatus> {
        let status = |member: &Member| MemberStatus {
            ad: PeerAd::clone(&member.ad),
            linked: member.in_reach,
            via: self.view.via(member.id()).filter(|_| member.in_reach).cloned(),
            attested: host.links.to_peer(member.id()).is_some_and(|link| host.links.attested(link).is_some()),
            suspect: self.view.suspects(member.id()),
            skew: host.local.time(|time, _| time.skew(Some(member.id()))),
        };
        self.view.members().map(status).collect()
    }

    fn call(&self, host: &mut Host, contact: Contact, dial: fn(&mut Links, Contact) -> Option<LinkId>) {
        let to = contact.peer.clone();
        if let Some(link) = dial(&mut host.links, contact) {
            self.introduce(host, link, to.as_ref(), HOPS);
        }
    }

    fn perform(&mut self, host: &mut Host, action: Action, spare: &mut Vec<PeerId>) {
        match action {
            Action::Send(to, message) => self.send(host, &to, &message),
            Action::Dial(contact) => self.call(host, contact, Links::dial),
            Action::Redial(contact) => self.call(host, contact, Links::redial),
            Action::Knock(peer) => _ = self.carry(host, &peer, &self.introduction(host, HOPS), None),
            Action::Part(peer) => spare.push(peer),
            Action::Reached(peer) if self.view.is_large() => {
                self.rounds.stir();
                self.outlets.iter().for_each(|outlet| outlet.tell(self.arrival_event(host, &peer)));
            }
            Action::Linked(peer) | Action::Reached(peer) => {
                self.rounds.stir();
                self.round(host, &peer);
            }
            Action::Lost(peer) => self.lose(host, &peer),
            Action::Refresh => self.refresh_ad(host),
            Action::Joined(peer) => {
                tracing::info!("{peer} joined");
                self.parked.stirred = true;
                if !self.view.spares(&peer) {
                    // This dials it if need be, and its answer opens the link.
                    self.send(host, &peer, &Message::Ping(Ping::new(0)));
                }
                self.relink(host, &peer);
            }
            Action::Left(peer) => {
                tracing::info!("{peer} left");
                self.lose(host, &peer);
                self.trust.note(&peer, self.view.member(&peer).map(|back| &back.ad));
                self.rumors.forget(&peer);
                host.links.forget_introductions(&peer, &self.id);
                spare.push(peer);
            }
            Action::SaveContacts => self.save_seat(host),
            Action::Remember(it) => store(host, |batch| batch.put(admitted_key(&self.id, &it.peer), it.to_bytes())),
            Action::Forget(peer) => store(host, |batch| batch.delete(admitted_key(&self.id, &peer))),
        }
    }

    fn lose(&mut self, host: &mut Host, peer: &PeerId) {
        self.lazy.handle_lost(peer).iter().for_each(|(to, graft)| self.send(host, to, graft));
        self.receipts.handle_lost(peer);
        self.outlets.iter().for_each(|outlet| outlet.tell(Event::Lost(peer.clone())));
    }
}

/// Nothing waits for these flushes. A store that cannot flush keeps trying, and refuses the user's own writes.
fn store(host: &Host, fill: impl FnOnce(&mut Batch)) {
    let mut batch = Batch::default();
    fill(&mut batch);
    drop(host.store.commit(batch));
}
