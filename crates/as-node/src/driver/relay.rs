//! Frames that other members carry: to one peer by its route, or cast to all.
//!
//! Each is signed by its sender and wrapped anew at every hop, so a carrier can drop it but cannot change it.

use std::collections::VecDeque;

use as_gossip::{BUNDLES, CAST_PIPE, Lazy};
use as_identity::{Verified, authenticate};
use as_wire::message::{Item, Message, PipeData, RelayFrame};
use as_wire::{Bytes, Envelope, Frame, GroupId, Millis, PeerId, Wire};

use super::circle::{Circle, PEERS};
use super::screen::{self, Fault};
use super::{Driver, Host};
use crate::Dropped;
use crate::protocol::Escort;

/// How many frames wait, of what size and for how long, for the advertisement of a newcomer that they have overtaken.
const MAX_PARKED: usize = 256;
const PARKED_BYTES: usize = 64 << 10;
const PARKED_FOR: Millis = 3_000;

/// A frame that a neighbour has brought.
pub(super) struct Carried {
    carrier: PeerId,
    envelope: Verified<Envelope>,
    audience: Audience,
    arrived: Millis,
}

/// Whom a carried frame is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Audience {
    ThisPeer,
    All,
}

#[derive(Default)]
pub(super) struct Parked {
    frames: VecDeque<Carried>,
    /// A member has joined since they were last looked at.
    pub(super) stirred: bool,
}

impl Circle {
    /// Sends through neighbours. Says whether there was any to try.
    pub(super) fn carry(&self, host: &mut Host, to: &PeerId, message: &Message, escort: Option<&Escort>) -> bool {
        let carriers: Vec<_> =
            self.view.carriers(to).into_iter().filter(|it| self.may_carry(host, it)).cloned().collect();
        if !carriers.is_empty() {
            let wrapped = RelayFrame { target: to.clone(), frame: self.sign(host, Some(to), message) };
            self.hand(host, &carriers, &Message::RelayFrame(wrapped), escort);
        }
        !carriers.is_empty()
    }

    /// Sends to every member that keeps routes with this peer, under one signature.
    pub(super) fn cast(&mut self, host: &mut Host, message: &Message, escort: Option<&Escort>) {
        let (frame, me) = (self.sign(host, None, message), host.local.id().clone());
        self.pass_down(host, &me, &me, (Lazy::item(CAST_PIPE, &frame), frame), escort);
    }

    /// Sends to every member in reach that speaks the extensions.
    pub(super) fn broadcast(&mut self, host: &mut Host, message: &Message) {
        let large = self.view.is_large();
        let members = self.view.in_reach().filter(|member| member.ad.has_hint(BUNDLES) && !(large && member.kin));
        let members: Vec<_> = members.filter(|_| !host.config.plain).map(|member| member.id().clone()).collect();
        self.send_all(host, &members, message, None);
        if large {
            self.cast(host, message, None);
        }
    }

    /// Passes on a frame for another peer. One that comes round again has met routes that are changing.
    fn pass_on(&mut self, host: &mut Host, relayed: RelayFrame) {
        if self.rumors.note("", &relayed.frame)
            && let Some(next) = self.view.pass_towards(&relayed.target, host.local.now(), &mut host.rng)
        {
            self.hand(host, &[next], &Message::RelayFrame(relayed), None);
        }
    }

    fn pass_down(
        &mut self,
        host: &mut Host,
        origin: &PeerId,
        carrier: &PeerId,
        (item, frame): (Item, Bytes),
        escort: Option<&Escort>,
    ) {
        let bytes = frame.len();
        let message = Message::PipeData(PipeData { capability: CAST_PIPE.into(), payload: frame });
        let mut children = self.view.children(origin);
        children.retain(|child| child != carrier);
        self.hand(host, &children, &message, escort);
        let listeners = self.view.listeners().filter(|it| !children.contains(it) && ![origin, carrier].contains(it));
        self.lazy.keep(item, (message, bytes), listeners, host.local.uptime());
    }

    /// Where links must attest, a frame may travel only among members that demand the same of every link.
    fn may_carry(&self, host: &Host, neighbour: &PeerId) -> bool {
        !host.config.require_attestation || self.view.member(neighbour).is_some_and(|member| member.kin)
    }

    fn sign(&self, host: &Host, to: Option<&PeerId>, message: &Message) -> Bytes {
        let (from, stamp) = (host.local.id().clone(), host.local.passing_stamp());
        host.local.identity().sign_frame(Envelope::new(self.id.clone(), from, to.cloned(), stamp, message)).to_bytes()
    }
}

impl Driver {
    /// Handles a member's RELAY_FRAME.
    pub(super) fn handle_relayed(&mut self, outer: &Envelope, relayed: RelayFrame) -> Result<(), Dropped> {
        let (circle, host) = self.carriage(outer)?;
        if relayed.target != *host.local.id() {
            circle.pass_on(host, relayed);
            return Ok(());
        }
        // No carrier has checked it, so a bad one is not held against the last.
        let envelope = signed(Frame::decode(&relayed.frame).map_err(|_| Dropped::RefusedItem)?)?;
        if envelope.group != outer.group || envelope.to.as_ref().is_some_and(|to| *to != relayed.target) {
            return Err(Dropped::Misaddressed);
        }
        let (carrier, arrived) = (outer.from.clone(), host.local.uptime());
        if self.is_news(&envelope)? {
            self.deliver(Carried { carrier, envelope, audience: Audience::ThisPeer, arrived });
        }
        Ok(())
    }

    /// Handles a cast that a member has passed down.
    pub(super) fn handle_cast(&mut self, outer: &Envelope, frame: &Bytes) -> Result<(), Dropped> {
        let ((circle, host), item) = (self.carriage(outer)?, Lazy::item(CAST_PIPE, frame));
        if circle.lazy.has(&item) {
            return Ok(());
        }
        // What is kept of it must not hold on to a whole read buffer.
        let (frame, carrier) = (Bytes::copy_from_slice(frame), outer.from.clone());
        let decoded = Frame::decode(&frame).map_err(|error| Dropped::from(&error))?;
        let envelope = signed(decoded).inspect_err(|_| circle.strike(host, &carrier))?;
        if envelope.group != outer.group || envelope.to.is_some() {
            return Err(Dropped::Misaddressed);
        }
        let (is_news, (circle, host)) = (self.is_news(&envelope)?, self.carriage(outer)?);
        if is_news {
            circle.pass_down(host, &envelope.from, &carrier, (item, frame), None);
            let arrived = host.local.uptime();
            self.deliver(Carried { carrier, envelope, audience: Audience::All, arrived });
        } else {
            // It may have come too late to be told from a replay.
            circle.rounds.stir();
        }
        Ok(())
    }

    /// Delivers the parked frames whose senders have joined, and forgets those that have waited long enough.
    pub(super) fn unpark(&mut self, group: &GroupId) {
        let Some(circle) = self.circles.get_mut(group) else { return };
        circle.parked.stirred = false;
        std::mem::take(&mut circle.parked.frames).into_iter().for_each(|carried| self.deliver(carried));
    }

    /// The circle of an envelope whose sender may carry others' frames.
    fn carriage(&mut self, outer: &Envelope) -> Result<(&mut Circle, &mut Host), Dropped> {
        let circle = self.circles.get_mut(&outer.group).ok_or(Dropped::WrongGroup)?;
        circle.may_carry(&self.host, &outer.from).then_some((circle, &mut self.host)).ok_or(Dropped::Unattested)
    }

    /// A carried frame can come twice, or back to its sender, with nobody at fault.
    fn is_news(&self, envelope: &Envelope) -> Result<bool, Dropped> {
        let circle = self.circles.get(&envelope.group).ok_or(Dropped::WrongGroup)?;
        match screen::fault(envelope, circle, &self.replay, self.host.local.id(), self.host.local.now()) {
            None => Ok(envelope.from != *self.host.local.id()),
            Some(Fault::Replayed) => Ok(false),
            Some(fault) => Err(fault.into()),
        }
    }

    fn deliver(&mut self, carried: Carried) {
        if let Err(cause) = self.open_carried(carried) {
            self.host.local.count(cause);
        }
    }

    fn open_carried(&mut self, carried: Carried) -> Result<(), Dropped> {
        let (host, Carried { carrier, envelope, audience, arrived }) = (&mut self.host, &carried);
        let (now, from) = (host.local.now(), &envelope.from);
        let circle = self.circles.get_mut(&envelope.group).ok_or(Dropped::WrongGroup)?;
        let message = envelope.message().map_err(|error| Dropped::from(&error))?;
        let is_ad = matches!(&message, Message::Rumor(rumor) if rumor.stream == PEERS);
        if let Message::Rumor(rumor) = &message
            && is_ad
        {
            circle.handle_carried_ad(host, carrier, from, rumor).map_err(|_| Dropped::RefusedItem)?;
        }
        if circle.view.member(from).is_none() {
            let room = circle.parked.frames.len() < MAX_PARKED && envelope.body.len() <= PARKED_BYTES;
            if is_ad || !room || now.uptime - arrived >= PARKED_FOR {
                // Whatever it said is left to anti-entropy.
                circle.rounds.stir();
                return Err(Dropped::Stranger);
            }
            circle.parked.frames.push_back(carried);
            return Ok(());
        }
        screen::note(envelope, &mut self.replay, &host.local);
        circle.view.handle_carried(from, carrier, now);
        match (message, audience) {
            _ if is_ad => Ok(()),
            (Message::PipeData(pipe), Audience::All) => {
                circle.handle_cast(host, from.clone(), pipe, envelope.body.len())
            }
            (_, Audience::All) => Err(Dropped::Unhandled),
            (Message::Batch(batch), _) => {
                for inner in screen::unpack(envelope, batch)? {
                    if self.is_news(&inner)? {
                        self.deliver(Carried { carrier: carrier.clone(), envelope: inner, ..carried });
                    }
                }
                Ok(())
            }
            (message, _) => circle.handle_traffic(host, from.clone(), message, envelope.body.len()),
        }
    }
}

fn signed(frame: Frame) -> Result<Verified<Envelope>, Dropped> {
    authenticate(vec![frame], None).pop().and_then(Result::ok).ok_or(Dropped::BadSignature)
}

impl Parked {
    pub(super) fn is_due(&self, uptime: Millis) -> bool {
        self.frames.front().is_some_and(|oldest| self.stirred || uptime - oldest.arrived >= PARKED_FOR)
    }
}
