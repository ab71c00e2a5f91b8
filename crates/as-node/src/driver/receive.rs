//! The receive pipeline: what happens to an authenticated envelope, in order.

use as_gossip::{BUNDLES, CAST_PIPE};
use as_identity::Verified;
use as_identity::revocation::Stream;
use as_membership::{PART_PIPE, Parting, REFUSAL_PIPE, ROUTES_PIPE, Refusal, WANT_PIPE};
use as_wire::message::{Ack, Message, Rumor};
use as_wire::{Envelope, PeerId, Wire};

use super::Driver;
use super::ads::read_ad;
use super::circle::PEERS;
use super::gossip::revocation_stream;
use super::link::{Input, LinkId};
use super::screen::{self, Fault, is_recent};
use crate::{CLOCK_PIPE, Dropped, Error, Frames, Reading, Trouble};

impl Driver {
    pub(super) fn handle_input(&mut self, input: Input) {
        match input {
            Input::Accepted(link) => {
                let known = link.attested.as_ref().is_some_and(|peer| self.is_member(peer));
                let chain = link.certificates.clone().unwrap_or_default();
                let link = self.host.links.adopt(*link, known);
                self.judge_channel(link, &chain);
            }
            Input::Opened { link, endpoint, attested, certificates } => {
                self.host.links.opened(link, endpoint.clone(), attested, certificates.clone());
                self.judge_channel(link, &certificates.unwrap_or_default());
                for circle in self.circles.values_mut() {
                    if self.host.links.is_introduced(link, &circle.id) {
                        circle.greet(&mut self.host, link);
                        circle.note_trouble(Trouble::Silent(endpoint.clone()));
                    }
                }
            }
            Input::Closed { link, trouble } => {
                for circle in self.circles.values_mut().filter(|it| self.host.links.is_introduced(link, &it.id)) {
                    trouble.iter().for_each(|trouble| circle.note_trouble(trouble.clone()));
                }
                self.host.links.close(link);
            }
            Input::Envelopes { link, envelopes, forged, verdict } => {
                // Only on a link that attests it can a bad frame be laid at a peer's door.
                if let Some(forger) = self.host.links.attested(link).filter(|_| forged).cloned() {
                    self.circles.values_mut().for_each(|circle| circle.strike(&self.host, &forger));
                }
                let mut from_member = false;
                for envelope in envelopes {
                    match self.receive(link, &envelope) {
                        Ok(()) => from_member |= verdict.is_some() && self.is_member(&envelope.from),
                        Err(cause) => self.drop_frame(link, &envelope, cause),
                    }
                }
                verdict.map(|verdict| verdict.send(from_member));
            }
        }
    }

    pub(super) fn is_member(&self, peer: &PeerId) -> bool {
        self.circles.values().any(|circle| circle.view.member(peer).is_some())
    }

    fn drop_frame(&mut self, link: LinkId, envelope: &Envelope, cause: Dropped) {
        self.host.local.count(cause);
        if matches!(cause, Dropped::Malformed | Dropped::TooDeep)
            && self.host.links.peer(link) == Some(&envelope.from)
            && let Some(circle) = self.circles.get_mut(&envelope.group)
        {
            circle.strike(&self.host, &envelope.from);
        }
    }

    /// Decides whether a frame may be heard, and then has it acted on.
    fn receive(&mut self, link: LinkId, envelope: &Verified<Envelope>) -> Result<(), Dropped> {
        let (host, from) = (&mut self.host, &envelope.from);
        let (now, me) = (host.local.now(), host.local.id());
        let message = envelope.message().map_err(|error| Dropped::from(&error))?;
        if envelope.to.as_ref().is_some_and(|to| to != me) {
            return Err(Dropped::Misaddressed);
        }
        let Some(circle) = self.circles.get_mut(&envelope.group) else {
            self.refuse(link, envelope, &message, Refusal::WrongGroup);
            return Err(Dropped::WrongGroup);
        };
        let fault = screen::fault(envelope, circle, &self.replay, me, now);
        if let Some(Fault::Barred(refusal)) = fault {
            self.refuse(link, envelope, &message, refusal);
            return Err(Dropped::Barred);
        }
        let (is_member, is_timely) = (circle.view.member(from).is_some(), fault != Some(Fault::Clock));
        if from == me {
            // A seed list that is shared by a whole fleet names this peer too.
            host.links.dialled(link).into_iter().for_each(|contact| circle.view.handle_found(contact, me));
            match (host.links.dialled(link), message) {
                (None, Message::Rumor(_)) => {
                    host.links.send(link, &circle.id, None, &Message::Ack(Ack::new(host.run, None)))
                }
                (Some(_), Message::Ack(ack)) if ack.nonce != host.run && is_timely => {
                    _ = host.local.halted.set(Error::Duplicate);
                }
                _ => {}
            }
            return Ok(());
        }
        // A peer that is alone, and hears of the time that its own system shows, was wrong not to follow that.
        if !is_timely
            && is_recent(envelope, now.wall + host.local.skew())
            && circle.view.linked().next().is_none()
            && host.local.trust_system()
        {
            circle.sign_ad(host);
            return self.receive(link, envelope);
        }
        // A refusal is read whatever its stamp, since the clock may be what it is about.
        if let Message::PipeData(pipe) = &message
            && pipe.capability == REFUSAL_PIPE
        {
            let refusal = Refusal::from_bytes(&pipe.payload).map_err(|error| Dropped::from(&error))?;
            if refusal == Refusal::Duplicate && is_member && is_timely {
                // A member that could stop the founder could never be revoked.
                if circle.trust.revocations.founder() == Some(me) {
                    host.local.notice(format!("{from} says that {refusal}"));
                    return Ok(());
                }
                _ = host.local.halted.set(Error::Duplicate);
            }
            circle.note_refusal(host, envelope, host.links.endpoint(link).ok_or(Dropped::Stranger)?, refusal);
            return Ok(());
        }
        if !is_timely {
            if is_member {
                let minutes = (envelope.stamp.millis - now.wall).abs() / 60_000;
                host.local.notice(format!("dropping frames from {from}: its clock is {minutes} minutes from this one"));
            }
            self.refuse(link, envelope, &message, Refusal::Clock);
            return Err(Dropped::Clock);
        }
        // Our peers always prove who they are where the transport lets them, so one that does not is a replay.
        let ours = || match &message {
            _ if is_member => circle.view.member(from).is_some_and(|member| member.ad.has_hint(BUNDLES)),
            Message::Rumor(rumor) => read_ad(&rumor.payload).is_some_and(|ad| ad.has_hint(BUNDLES)),
            _ => false,
        };
        if host.config.require_attestation && host.links.attested(link) != Some(from)
            || host.links.is_anonymous(link) && ours()
        {
            self.refuse(link, envelope, &message, Refusal::Unattested);
            return Err(Dropped::Unattested);
        }
        if circle.is_revoked(host) {
            return Err(Dropped::Barred);
        }
        if let Some(fault) = fault {
            return Err(fault.into());
        }
        if !is_member && !self.strangers.take(1, now.uptime) {
            return Err(Dropped::Stranger);
        }
        if is_member {
            screen::note(envelope, &mut self.replay, &host.local);
            host.links.bind_if_unlinked(link, from);
            circle.view.handle_heard(from, now);
            if host.config.frames == Frames::Sessions
                && !matches!(message, Message::Rumor(_) | Message::SessionHello(_))
            {
                circle.offer_session(host, from, now.uptime);
            }
        }
        self.act(link, envelope, message, is_member)
    }

    /// Gives a message that has passed to whatever deals with its kind. A stranger may send only a few.
    fn act(
        &mut self,
        link: LinkId,
        envelope: &Verified<Envelope>,
        message: Message,
        is_member: bool,
    ) -> Result<(), Dropped> {
        let (host, from) = (&mut self.host, &envelope.from);
        let circle = self.circles.get_mut(&envelope.group).ok_or(Dropped::WrongGroup)?;
        match message {
            Message::Rumor(ref rumor) if rumor.stream == PEERS => {
                match circle.handle_ad(host, link, envelope, rumor.clone()) {
                    Ok(()) if !is_member && circle.view.member(from).is_some() => {
                        screen::note(envelope, &mut self.replay, &host.local);
                    }
                    Ok(()) => {}
                    Err(_) if is_member => return Err(Dropped::RefusedItem),
                    Err(refusal) => {
                        self.refuse(link, envelope, &message, refusal);
                        return Err(Dropped::Stranger);
                    }
                }
            }
            Message::ChannelHello(hello) => {
                if hello.attested_remote == *host.local.id() && host.links.attested(link) == Some(from) {
                    host.links.allow_bare(link, hello.accepts_bare);
                }
            }
            Message::GroupAdWant => {
                let founding = circle.seat.founding.signed().ok_or(Dropped::Unhandled)?;
                host.links.send(link, &circle.id, Some(from), &Message::GroupAd(Box::new(founding.clone())));
            }
            Message::Ping(ping) if !is_member => {
                host.links.send(link, &circle.id, Some(from), &Message::Ack(Ack::new(ping.nonce, None)));
            }
            // This is how a revoked peer learns of it, since nobody is its fellow member any more.
            Message::Rumor(rumor) if !is_member && revocation_stream(&rumor.stream) == Some(Stream::Peers) => {
                circle.handle_revocations(host, Stream::Peers, vec![rumor.payload]);
            }
            _ if !is_member => return Err(Dropped::Stranger),
            Message::SessionHello(hello) => circle.handle_session_hello(host, link, envelope, &hello),
            Message::Batch(batch) => {
                for inner in screen::unpack(envelope, batch)? {
                    self.receive(link, &inner).unwrap_or_else(|cause| self.drop_frame(link, &inner, cause));
                }
            }
            Message::RelayFrame(relayed) => self.handle_relayed(envelope, relayed)?,
            Message::PipeData(pipe) if pipe.capability == CAST_PIPE && !host.config.plain => {
                self.handle_cast(envelope, &pipe.payload)?;
            }
            Message::PipeData(pipe) if [ROUTES_PIPE, WANT_PIPE].contains(&&*pipe.capability) && !host.config.plain => {
                circle.handle_routing(host, from, &pipe).map_err(|error| Dropped::from(&error))?;
            }
            Message::PipeData(pipe) if pipe.capability == PART_PIPE && host.links.peer(link) == Some(from) => {
                match Parting::from_bytes(&pipe.payload).map_err(|error| Dropped::from(&error))? {
                    Parting::Crowded => circle.view.handle_crowded(from, host.local.now()),
                    Parting::Done => {
                        host.links.retire(link);
                        self.note_parted(from);
                    }
                }
            }
            Message::PipeData(pipe) if pipe.capability == CLOCK_PIPE && !host.config.plain => {
                let reading = Reading::from_bytes(&pipe.payload).map_err(|error| Dropped::from(&error))?;
                circle.handle_reading(host, link, from, &reading);
            }
            _ => circle.handle_traffic(host, from.clone(), message, envelope.body.len())?,
        }
        Ok(())
    }

    /// If `message` is a peer's introduction, tells our operator why it failed, and the peer too if it can hear.
    fn refuse(&mut self, link: LinkId, envelope: &Envelope, message: &Message, refusal: Refusal) {
        let (host, from) = (&mut self.host, &envelope.from);
        let Message::Rumor(rumor) = message else { return };
        let Some(ad) = read_ad(&rumor.payload).filter(|ad| rumor.stream == PEERS && ad.issuer == *from) else { return };
        if !self.strangers.take(1, host.local.uptime()) {
            return;
        }
        match refusal {
            Refusal::WrongGroup => host.local.notice(format!("refused {from}: it asks for another group")),
            _ => host.local.notice(format!("refused {from}: {refusal}")),
        }
        if !host.config.plain && ad.has_hint(BUNDLES) {
            host.links.send(link, &envelope.group, Some(from), &Message::pipe(REFUSAL_PIPE, &refusal));
        }
        if let Some(revoked) = self.circles.get(&envelope.group).and_then(|it| it.trust.revocations.of_peer(from)) {
            let (stream, item) = (Stream::Peers.as_str().into(), format!("revocation:{from}"));
            let rumor = Rumor { stream, item, hops: 1, payload: revoked.signed };
            host.links.send(link, &envelope.group, Some(from), &Message::Rumor(rumor));
        }
    }
}
