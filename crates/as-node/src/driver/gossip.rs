//! Carrying a group's streams and pipes between its members and its protocols.

use as_gossip::{BUNDLE_PIPE, BUNDLES, Bundle, DURABLE, EXTENDED, Lazy, RECEIPT_PIPE, TREE, Trail};
use as_identity::revocation::Stream;
use as_membership::Member;
use as_wire::message::{Ack, Have, Message, Ping, PipeData, PullResp, Rumor};
use as_wire::{Bytes, PeerId, Wire, content_id};
use rand::seq::IteratorRandom;

use super::Host;
use super::circle::Circle;
use crate::protocol::{Escort, Outlet};
use crate::{Dropped, Event, Route, Rumors};

const MAX_EARLY: usize = 64;
const EARLY_BYTES: usize = 256 << 10;
/// How many durable members are asked for a receipt when no neighbour is one.
const KEEPERS: usize = 2;

impl Circle {
    pub(super) fn register(&mut self, host: &Host, outlet: Outlet) {
        self.view.in_reach().for_each(|member| outlet.tell(self.arrival_event(host, member.id())));
        self.early.drain(..).filter(|(route, _)| outlet.has(route)).for_each(|(_, event)| outlet.tell(event));
        self.outlets.retain(Outlet::is_open);
        self.outlets.push(outlet);
    }

    pub(super) fn publish(
        &mut self,
        host: &mut Host,
        stream: String,
        items: Vec<Bytes>,
        token: Option<u64>,
        escort: Option<Escort>,
    ) {
        items.iter().for_each(|item| _ = self.rumors.note(&stream, item));
        self.spread(host, stream, items, Trail::start(), token, escort);
    }

    pub(super) fn spread(
        &mut self,
        host: &mut Host,
        stream: String,
        items: Vec<Bytes>,
        trail: Trail,
        token: Option<u64>,
        escort: Option<Escort>,
    ) {
        self.rounds.stir();
        let (hops, uptime) = (trail.hops, host.local.uptime());
        // A revocation is not left to wait for a GRAFT.
        let tree = Some(&self.lazy).filter(|_| self.offers(TREE) && revocation_stream(&stream).is_none());
        let mut plan = self.rumors.plan((&self.view, tree), trail, items.len(), uptime, &mut host.rng);
        if host.config.plain {
            plan.rumors_to.append(&mut plan.bundle_to);
        }
        // An eager member that has the hint may hear of an item first from another, so every such item is kept.
        let kept = tree.is_some() && self.view.linked().any(|member| self.is_in_tree(host, member.id()));
        let plain = !stream.starts_with(EXTENDED) && (kept || !plan.rumors_to.is_empty());
        for (position, payload) in (1..).zip(&items).filter(|_| plain) {
            let payload = if kept { Bytes::copy_from_slice(payload) } else { payload.clone() };
            let (item, bytes) = (kept.then(|| Lazy::item(&stream, &payload)), payload.len());
            let rumor = Message::Rumor(Rumor { stream: stream.clone(), item: content_id(&payload), hops, payload });
            self.send_all(host, &plan.rumors_to, &rumor, escort.as_ref().filter(|_| position == items.len()));
            item.into_iter().for_each(|item| self.lazy.keep(item, (rumor.clone(), bytes), &plan.haves_to, uptime));
        }

        let serial = token.map(|token| {
            let mut owing = plan.bundle_to.clone();
            owing.extend(self.view.linked().filter(|member| plan.cast && member.kin).map(|member| member.id().clone()));
            if !self.view.linked().any(|member| member.ad.has_hint(DURABLE)) {
                let durable = self.view.in_reach().filter(|member| member.kin && member.ad.has_hint(DURABLE));
                let keepers = durable.map(|member| member.id().clone()).sample(&mut host.rng, KEEPERS);
                [&mut owing, &mut plan.bundle_to, &mut plan.reached]
                    .into_iter()
                    .for_each(|it| it.extend(keepers.clone()));
            }
            self.receipts.open((stream.clone(), token), &self.view, &owing, uptime)
        });
        if plan.cast || !plan.bundle_to.is_empty() {
            let bundle = Message::pipe(BUNDLE_PIPE, &Bundle { stream, hops, reached: plan.reached, items, serial });
            self.send_all(host, &plan.bundle_to, &bundle, escort.as_ref());
            if plan.cast {
                self.cast(host, &bundle, escort.as_ref());
            }
        }
    }

    pub(super) fn deliver_reports(&mut self) {
        for ((stream, token), stored) in self.receipts.poll_reports() {
            if let Some(outlet) = self.outlet(&Route::Stream(stream)) {
                outlet.tell(Event::Stored { token, stored });
            }
        }
    }

    /// Handles a member's message that does not depend on the link that it came by.
    pub(super) fn handle_traffic(
        &mut self,
        host: &mut Host,
        from: PeerId,
        mut message: Message,
        bytes: usize,
    ) -> Result<(), Dropped> {
        let malformed = |error| Dropped::from(&error);
        match message {
            Message::Ping(_) | Message::PingReq(_) | Message::Ack(_) => {
                let now = host.local.now();
                if let Message::Ping(Ping { have, .. }) | Message::Ack(Ack { have, .. }) = &mut message {
                    self.lazy.handle_have(&from, have.take().unwrap_or_default(), now.uptime);
                }
                self.view.handle_probe(&from, message, now, &mut host.rng);
                Ok(())
            }
            Message::Rumor(Rumor { stream, hops, payload, .. }) => {
                self.prune(host, &from, &stream, hops, &payload);
                let bundle = Bundle { stream, hops, reached: Vec::new(), items: vec![payload], serial: None };
                self.handle_rumors(host, Rumors::of(from, bundle), bytes)
            }
            Message::PipeData(PipeData { capability, payload }) => match capability.as_str() {
                BUNDLE_PIPE => {
                    self.handle_rumors(host, Rumors::of(from, Bundle::from_bytes(&payload).map_err(malformed)?), bytes)
                }
                RECEIPT_PIPE => {
                    Wire::from_bytes(&payload).map(|it| self.receipts.handle_receipt(&from, &it)).map_err(malformed)
                }
                _ => self.handle_pipe(from, PipeData { capability, payload }),
            },
            Message::Digest(digest) => self.handle_digest(host, from, digest),
            Message::PullResp(PullResp { deltas }) => self.handle_deltas(host, from, deltas),
            Message::Have(Have { items }) => {
                self.lazy.handle_have(&from, items, host.local.uptime());
                Ok(())
            }
            Message::Graft(graft) => {
                self.lazy.handle_graft(&from, &graft).inspect(|kept| self.send(host, &from, kept));
                Ok(())
            }
            Message::Prune(_) => {
                if self.is_in_tree(host, &from) {
                    self.lazy.handle_prune(&from);
                }
                Ok(())
            }
            other => {
                let event = || Event::Frame { from: from.clone(), message: Box::new(other.clone()) };
                self.offer_all(&Route::Frames(other.kind()), event, bytes)
            }
        }
    }

    /// Handles a datagram that a member has cast to all.
    pub(super) fn handle_cast(
        &mut self,
        host: &mut Host,
        from: PeerId,
        pipe: PipeData,
        bytes: usize,
    ) -> Result<(), Dropped> {
        if pipe.capability != BUNDLE_PIPE {
            return self.handle_pipe(from, pipe);
        }
        let mut rumors = Rumors::of(from, Bundle::from_bytes(&pipe.payload).map_err(|error| Dropped::from(&error))?);
        rumors.trail.cast = true;
        // Of all who get it, only its publisher's neighbours answer.
        rumors.receipt.take_if(|_| !self.view.member(&rumors.from).is_some_and(|member| member.linked));
        self.handle_rumors(host, rumors, bytes)
    }

    /// A pipe's datagrams go to every protocol that listens on it.
    pub(super) fn handle_pipe(
        &mut self,
        from: PeerId,
        PipeData { capability, payload }: PipeData,
    ) -> Result<(), Dropped> {
        let (route, bytes) = (Route::Pipe(capability.clone()), payload.len());
        let event = || Event::Pipe { from: from.clone(), capability: capability.clone(), payload: payload.clone() };
        if self.outlets.is_empty() && self.early.len() < MAX_EARLY && bytes <= EARLY_BYTES {
            self.early.push((route, event()));
            return Ok(());
        }
        self.offer_all(&route, event, bytes)
    }

    fn offer_all(&self, route: &Route, event: impl Fn() -> Event, bytes: usize) -> Result<(), Dropped> {
        let taken = self.outlets.iter().filter(|outlet| outlet.has(route)).map(|outlet| outlet.offer(event(), bytes));
        taken.reduce(|any, this| any || this).ok_or(Dropped::Unhandled)?.then_some(()).ok_or(Dropped::Overflow)
    }

    /// Whether rumors to and from a member follow the wire-3 tree, rather than travel in bundles.
    fn is_in_tree(&self, host: &Host, member: &PeerId) -> bool {
        self.shares(member, TREE) && (host.config.plain || !self.shares(member, BUNDLES))
    }

    fn prune(&mut self, host: &mut Host, from: &PeerId, stream: &str, hops: i32, payload: &[u8]) {
        if self.is_in_tree(host, from) && revocation_stream(stream).is_none() {
            let fanout = usize::try_from(self.seat.founding.gossip().fanout).unwrap_or(0);
            let (item, is_roomy) = (Lazy::item(stream, payload), self.view.members().nth(fanout).is_some());
            if let Some(needless) = self.lazy.handle_rumor(from, &item, hops, is_roomy, host.local.uptime()) {
                self.send(host, &needless, &Message::Prune(item));
            }
        }
    }

    fn handle_rumors(&mut self, host: &mut Host, rumors: Rumors, bytes: usize) -> Result<(), Dropped> {
        let Rumors { from, stream, items, receipt, trail, .. } = rumors;
        // Items that were published together may depend on each other, so the protocol sees all of them or none.
        if items.iter().filter(|item| self.rumors.note(&stream, item)).count() == 0 && receipt.is_none() {
            return Ok(());
        }
        self.rounds.stir();
        let route = Route::Stream(stream.clone());
        let held = if let Some(revocations) = revocation_stream(&stream) {
            let news = self.handle_revocations(host, revocations, items);
            if !news.is_empty() {
                self.spread(host, stream, news, trail, None, None);
            }
            Ok(())
        } else if self.outlet(&route).is_some() {
            // For a member without bundles, forwarding also keeps the items in the tree.
            let is_served = |member: &Member| trail.reached.contains(member.id()) && member.ad.has_hint(BUNDLES);
            let is_spread = !host.config.plain && self.view.members().all(is_served);
            let rumors = Rumors { from: from.clone(), stream, items, receipt: receipt.clone(), trail, is_spread };
            let Err(dropped) = self.offer(&route, Event::Rumors(rumors), bytes) else { return Ok(()) };
            Err(dropped)
        } else {
            self.spread(host, stream, items, trail, None, None);
            Ok(())
        };
        receipt.iter().for_each(|receipt| self.send(host, &from, &receipt.message(false)));
        held
    }

    pub(super) fn outlet(&self, route: &Route) -> Option<&Outlet> {
        self.outlets.iter().find(|outlet| outlet.has(route))
    }

    pub(super) fn offer(&self, route: &Route, event: Event, bytes: usize) -> Result<(), Dropped> {
        self.outlet(route).ok_or(Dropped::Unhandled)?.offer(event, bytes).then_some(()).ok_or(Dropped::Overflow)
    }
}

pub(super) fn revocation_stream(name: &str) -> Option<Stream> {
    Stream::ALL.into_iter().find(|stream| stream.as_str() == name)
}
