//! Taking in other peers' advertisements, and passing them on.

use as_gossip::{HOPS, Trail};
use as_membership::{Heard, Member, ROUTES_PIPE, Refusal, Source};
use as_wire::ad::{PeerAd, SignedAd};
use as_wire::message::{Message, PipeData, PullResp, Rumor};
use as_wire::{Bytes, Envelope, PeerId, Wire};

use super::Host;
use super::circle::{Circle, PEERS, VIEW};
use super::link::LinkId;
use crate::Dropped;

impl Circle {
    /// Handles the `peers` rumor that an envelope held.
    pub(super) fn handle_ad(
        &mut self,
        host: &mut Host,
        link: LinkId,
        envelope: &Envelope,
        rumor: Rumor,
    ) -> Result<(), Refusal> {
        let from = &envelope.from;
        let source = if self.view.member(from).is_some() { Source::Member(from) } else { Source::Stranger(from) };
        // A copy that was seen before still says something if its own peer brings it.
        let seen = source == Source::Member(from) && !self.rumors.note(PEERS, &rumor.payload);
        if seen && read_ad(&rumor.payload).is_none_or(|ad| ad.issuer != *from) {
            return Ok(());
        }
        let heard = self.admit(host, &rumor.payload, source)?;
        if heard.peer == *from && self.view.member(from).is_none() {
            // It has passed its trial, and the link stays a stranger's.
            host.links.send(link, &self.id, Some(from), &self.introduction(host, 1));
        } else if heard.peer == *from {
            // Our answer must not look stale to a newcomer whose clock is ahead.
            host.local.observe(&envelope.stamp);
            let first_on_link = !host.links.is_introduced(link, &self.id);
            host.links.bind(link, from);
            if let Some(contact) = host.links.dialled(link) {
                self.view.handle_found(contact, from);
            }
            if heard.joined || first_on_link || rumor.hops > 1 {
                self.introduce(host, link, Some(from), 1);
            }
            self.read_clock(host, link, from);
        }
        if heard.fresh && self.view.is_large() {
            // Routes bring word of those that keep them. The rest have only this peer to speak for them.
            let unheard = |member: &Member| !member.kin && (heard.joined || member.is_dial_only());
            if heard.peer == *from && self.view.member(from).is_some_and(unheard) {
                self.cast(host, &Message::Rumor(Rumor { hops: 1, ..rumor }), None);
            }
        } else if heard.fresh {
            let hops = if heard.joined && heard.peer == *from {
                HOPS
            } else {
                Trail::after(from.clone(), rumor.hops, Vec::new()).hops
            };
            let others = self.view.linked().map(|member| member.id()).filter(|id| *id != from && **id != heard.peer);
            let others: Vec<_> = others.filter(|_| hops > 0).cloned().collect();
            self.send_all(host, &others, &Message::Rumor(Rumor { hops, ..rumor }), None);
        }
        Ok(())
    }

    /// Handles a `peers` rumor that a neighbour has brought from another peer.
    pub(super) fn handle_carried_ad(
        &mut self,
        host: &mut Host,
        carrier: &PeerId,
        from: &PeerId,
        rumor: &Rumor,
    ) -> Result<(), Refusal> {
        let source = if self.view.member(from).is_some() { Source::Member(from) } else { Source::Stranger(from) };
        if self.admit(host, &rumor.payload, source)?.peer == *from && rumor.hops > 1 {
            self.view.handle_carried(from, carrier, host.local.now());
            self.send(host, from, &self.introduction(host, 1));
        }
        Ok(())
    }

    /// Handles a neighbour's word on routes, or its question about the peers that they name.
    pub(super) fn handle_routing(
        &mut self,
        host: &mut Host,
        from: &PeerId,
        pipe: &PipeData,
    ) -> Result<(), as_wire::Error> {
        if pipe.capability == ROUTES_PIPE {
            // Its link may have opened with this very read.
            self.relink(host, from);
            self.view.handle_routes(from, Wire::from_bytes(&pipe.payload)?, host.local.now());
        } else if let ads @ [_, ..] = &self.view.advertisements(&Vec::from_bytes(&pipe.payload)?)[..] {
            let deltas = [(VIEW.into(), ads.to_vec().to_bytes())].into();
            self.send(host, from, &Message::PullResp(PullResp { deltas }));
        }
        Ok(())
    }

    pub(super) fn handle_view_delta(&mut self, host: &Host, from: &PeerId, delta: &Bytes) -> Result<(), Dropped> {
        for ad in Vec::<Bytes>::from_bytes(delta).map_err(|error| Dropped::from(&error))? {
            if self.admit(host, &ad, Source::Member(from)).is_err() {
                host.local.count(Dropped::RefusedItem);
            }
        }
        Ok(())
    }

    fn admit(&mut self, host: &Host, ad: &Bytes, source: Source<'_>) -> Result<Heard, Refusal> {
        let heard = self.view.handle_ad(ad, source, host.local.now())?;
        if let Some(member) = self.view.member(&heard.peer).filter(|_| heard.fresh) {
            self.stirred |= self.trust.note(&heard.peer, Some(&member.ad));
        }
        Ok(heard)
    }
}

/// What an encoded [`SignedAd`] claims, unverified.
pub(super) fn read_ad(signed: &Bytes) -> Option<PeerAd> {
    PeerAd::from_bytes(&SignedAd::from_bytes(signed).ok()?.ad).ok()
}
