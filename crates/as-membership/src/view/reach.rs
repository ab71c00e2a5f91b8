//! Which members are in reach: on a link, by a route, or through a wire-3 relay.
//!
//! A route that vanishes is only a reason to probe. Whether its peer has left is for that peer's silence to say.

use std::collections::BTreeMap;

use as_wire::ad::Role;
use as_wire::message::Message;
use as_wire::{Bytes, Millis, PeerId};
use rand::Rng;

use super::{Action, Member, Membership, page};
use crate::{Now, ROUTES_PIPE, RouteUpdate};

/// The hint of a member that keeps routes and passes frames on. It does so with those whose hint has the same value.
pub const ROUTES: &str = "aspace.routes";
/// The pipe on which a neighbour is asked for the advertisements of a list of peers.
pub const WANT_PIPE: &str = "aspace:cap/peer-want";
/// How long a peer may be without a route, as it is while neighbours settle on new ones, and still be in reach.
const FADE: Millis = 1_000;
/// The pauses between inquiries after a peer that has a route and is no member.
const FIRST_PAUSE: Millis = 250;
const LONGEST_PAUSE: Millis = 30_000;
/// Traffic that is passed to a neighbour which has been quiet for this long starts a probe.
const QUIET: Millis = 2_000;
const RELAYS_TRIED: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Reach {
    /// Since when each member has had no route.
    fading: BTreeMap<PeerId, Millis>,
    /// For each peer that has a route and is no member, when it is next asked after, and the pause after that.
    outsiders: BTreeMap<PeerId, (Millis, Millis)>,
    /// The wire-3 relay through which each of some members is heard.
    relayed: BTreeMap<PeerId, PeerId>,
}

impl Membership {
    /// Notes whether a link to `peer` is open. A link that is lost starts a probe.
    pub fn handle_link(&mut self, peer: &PeerId, linked: bool, now: Now, rng: &mut impl Rng) {
        match self.set_link(peer, linked, !linked) {
            // Nothing was expected of it while others stood between.
            true if linked => _ = self.members.entry(peer.clone()).and_modify(|member| member.heard = now.uptime),
            true => self.probe(peer, now, rng),
            false => {}
        }
    }

    /// Notes that the link to `peer` was closed by agreement, which casts no doubt on it.
    pub fn handle_parted(&mut self, peer: &PeerId) {
        self.set_link(peer, false, false);
    }

    /// Notes that `neighbour` has brought a frame of a member's.
    pub fn handle_carried(&mut self, peer: &PeerId, neighbour: &PeerId, now: Now) {
        let is_kin = |peer| self.members.get(peer).is_some_and(|member| member.kin);
        if !(is_kin(peer) && is_kin(neighbour)) && self.members.contains_key(peer) && peer != neighbour {
            self.reach.relayed.insert(peer.clone(), neighbour.clone());
            self.reassess(peer);
        }
        // It shows nothing of the link, which the member may no longer have.
        if !self.members.get(peer).is_some_and(|member| member.linked) {
            self.handle_heard(peer, now);
        }
    }

    /// Takes in a neighbour's routes.
    pub fn handle_routes(&mut self, from: &PeerId, update: RouteUpdate, now: Now) {
        // A new link's round of anti-entropy brings whatever a whole table names.
        let whole = update.whole;
        self.routes.handle_update(from, update);
        if self.follow_routes(now.uptime + if whole { FADE } else { 0 }, now) && !whole {
            self.inquire(now);
        }
    }

    /// The advertisements of those of `peers` that are members.
    pub fn advertisements(&self, peers: &[PeerId]) -> Vec<Bytes> {
        page(peers.iter().take(self.members.len()).filter_map(|peer| Some(&self.members.get(peer)?.signed)))
    }

    /// Tells the neighbours what has changed, unless they were told a moment ago. Call it after each batch of events.
    pub fn flush(&mut self, now: Now) {
        self.tell_routes(now, false);
    }

    /// Whom to hand a frame for a peer that has no link to this one.
    pub fn carriers(&self, peer: &PeerId) -> Vec<&PeerId> {
        if let Some(known) = self.routes.next_hop(peer).or_else(|| self.reach.relayed.get(peer)) {
            return vec![known];
        }
        let relays = self.linked().filter(|member| member.ad.roles.contains(&Role::Relay) && member.id() != peer);
        relays.map(Member::id).take(RELAYS_TRIED).collect()
    }

    /// The neighbour on the way to a peer, which may be that peer. It is probed if it has been quiet.
    pub fn pass_towards(&mut self, peer: &PeerId, now: Now, rng: &mut impl Rng) -> Option<PeerId> {
        let next = self.neighbours.get(peer).or_else(|| self.routes.next_hop(peer))?.clone();
        if self.members.get(&next).is_some_and(|member| now.uptime - member.heard >= QUIET) {
            self.probes.start(&next, now.uptime, rng, &mut self.actions);
        }
        Some(next)
    }

    /// The neighbour through which a member is reached, if it has no link.
    pub fn via(&self, peer: &PeerId) -> Option<&PeerId> {
        self.routes.next_hop(peer).or_else(|| self.reach.relayed.get(peer)).filter(|_| !self.neighbours.contains(peer))
    }

    /// The neighbours that are to be passed what `origin` casts to all.
    pub fn children(&self, origin: &PeerId) -> Vec<PeerId> {
        self.routes.children(origin)
    }

    /// The neighbours that want to be told which casts this peer has seen.
    pub fn listeners(&self) -> impl Iterator<Item = &PeerId> {
        self.routes.listeners()
    }

    /// The members that only a wire-3 relay reaches.
    pub fn relayed(&self) -> impl Iterator<Item = &Member> + Clone {
        self.reach.relayed.keys().filter_map(|peer| self.members.get(peer)).filter(|it| !it.linked && !it.routed)
    }

    pub(super) fn tick_reach(&mut self, now: Now, rng: &mut impl Rng) {
        self.tell_routes(now, true);
        let faded = self.reach.fading.extract_if(.., |_, since| now.uptime - *since >= FADE);
        for (peer, _) in faded.collect::<Vec<_>>() {
            if let Some(member) = self.members.get_mut(&peer) {
                (member.routed, member.heard) = (false, now.uptime);
                self.reassess(&peer);
                self.probe(&peer, now, rng);
            }
        }
        self.inquire(now);
    }

    /// Brings the routes into line with a member that is new, has changed, or has gone.
    pub(super) fn reroute(&mut self, peer: &PeerId, now: Now) {
        let member = self.members.get(peer);
        if member.is_some_and(|member| member.linked && member.kin) {
            self.routes.link(peer);
        } else {
            self.routes.unlink(peer);
        }
        if member.is_none() {
            self.reach.relayed.remove(peer);
            self.forget_relay(peer);
        }
        self.follow_route(peer, now.uptime + QUIET, now);
    }

    /// Tells the driver if a member has come into reach, or gone out of it.
    pub(super) fn reassess(&mut self, peer: &PeerId) {
        let Some(member) = self.members.get_mut(peer) else { return };
        let in_reach = member.linked || !member.doubted && (member.routed || self.reach.relayed.contains_key(peer));
        match (std::mem::replace(&mut member.in_reach, in_reach), in_reach) {
            (true, false) => self.actions.push(Action::Lost(peer.clone())),
            (false, true) if !member.linked => self.actions.push(Action::Reached(peer.clone())),
            _ => {}
        }
    }

    /// Says whether that is a change.
    fn set_link(&mut self, peer: &PeerId, linked: bool, doubted: bool) -> bool {
        let Some(member) = self.members.get_mut(peer).filter(|member| member.linked != linked) else { return false };
        (member.linked, member.doubted) = (linked, doubted);
        if linked {
            if member.kin {
                self.routes.link(peer);
            }
            self.neighbours.insert(peer.clone());
            self.reach.relayed.remove(peer);
            self.actions.push(Action::Linked(peer.clone()));
            if self.spares(peer) {
                self.list_contact(peer);
            }
        } else {
            self.routes.unlink(peer);
            self.neighbours.remove(peer);
            self.forget_relay(peer);
        }
        self.reassess(peer);
        true
    }

    fn forget_relay(&mut self, relay: &PeerId) {
        let cut_off: Vec<_> = self.reach.relayed.extract_if(.., |_, through| through == relay).collect();
        cut_off.iter().for_each(|(peer, _)| self.reassess(peer));
    }

    fn tell_routes(&mut self, now: Now, tick: bool) {
        self.follow_routes(now.uptime, now);
        let updates = self.routes.poll_updates(now.uptime, tick).into_iter();
        self.actions.extend(updates.map(|(to, update)| Action::Send(to, Message::pipe(ROUTES_PIPE, &update))));
    }

    /// Says whether some new route leads to a peer that is no member. Such a one is asked after at `due`.
    fn follow_routes(&mut self, due: Millis, now: Now) -> bool {
        self.routes.poll_changes().iter().filter(|peer| self.follow_route(peer, due, now)).count() > 0
    }

    fn follow_route(&mut self, peer: &PeerId, due: Millis, now: Now) -> bool {
        self.routes.vouch(peer, self.members.contains_key(peer));
        let routed = self.routes.next_hop(peer).is_some();
        match self.members.get_mut(peer) {
            None if routed => {
                self.reach.outsiders.entry(peer.clone()).or_insert((due, FIRST_PAUSE));
                return true;
            }
            Some(member) if routed => {
                member.routed = true;
                self.reach.fading.remove(peer);
                self.reassess(peer);
            }
            Some(member) if member.routed => _ = self.reach.fading.entry(peer.clone()).or_insert(now.uptime),
            _ => _ = self.reach.fading.remove(peer),
        }
        self.reach.outsiders.remove(peer);
        false
    }

    /// A neighbour's word will do for a peer that is new here. One that was dropped must speak for itself.
    fn inquire(&mut self, now: Now) {
        let mut wants = BTreeMap::<_, Vec<_>>::new();
        for (peer, (due, pause)) in self.reach.outsiders.iter_mut().filter(|(_, (due, _))| *due <= now.uptime) {
            (*due, *pause) = (now.uptime + *pause, LONGEST_PAUSE.min(2 * *pause));
            match self.routes.next_hop(peer) {
                Some(_) if self.dropped.contains_key(peer) => self.actions.push(Action::Knock(peer.clone())),
                Some(neighbour) => wants.entry(neighbour.clone()).or_default().push(peer.clone()),
                None => {}
            }
        }
        self.actions.extend(wants.into_iter().map(|(to, peers)| Action::Send(to, Message::pipe(WANT_PIPE, &peers))));
    }
}
