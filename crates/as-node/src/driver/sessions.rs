//! Agreeing a session key on a link that attests nobody.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use as_identity::session::Offer;
use as_wire::message::{Message, SessionHello};
use as_wire::{Envelope, Millis, PeerId};

use super::Host;
use super::circle::Circle;
use super::link::{Keyed, LinkId};

/// The hint of a member that speaks sessions.
pub(super) const SESSIONS: &str = "wire.session";
const REPEAT: Millis = 5_000;
const HELLO_AGE: Millis = 30_000;

impl Circle {
    /// Offers a session to a member that has just been heard from, if one is due.
    pub(super) fn offer_session(&self, host: &mut Host, to: &PeerId, uptime: Millis) {
        let hinted = |_: &LinkId| self.view.member(to).is_some_and(|member| member.ad.has_hint(SESSIONS));
        let Some(link) = host.links.to_peer(to).filter(hinted) else { return };
        let Some((keyed, offer)) = host.links.session(link, to) else { return };
        if keyed.lock().is_none() && offer.as_ref().is_none_or(|(_, made)| uptime - made >= REPEAT) {
            let hello = offer.insert((Offer::generate(&mut host.rng), uptime)).0.hello(to, None);
            host.links.send(link, &self.id, Some(to), &Message::SessionHello(hello));
        }
    }

    pub(super) fn handle_session_hello(
        &self,
        host: &mut Host,
        link: LinkId,
        envelope: &Envelope,
        hello: &SessionHello,
    ) {
        let (me, from) = (host.local.id().clone(), &envelope.from);
        let fresh = host.local.wall() - envelope.stamp.millis <= HELLO_AGE;
        let Some((keyed, offer)) = host.links.session(link, from).filter(|_| fresh) else { return };
        let install = |session, confirmed| {
            *keyed.lock() = Some(Arc::new(Keyed { session, confirmed: AtomicBool::new(confirmed) }));
        };
        if hello.echo.is_some() {
            if let Some(session) = offer.as_ref().and_then(|(offer, _)| offer.agree(&me, from, hello)) {
                (_, *offer) = (install(session, true), None);
            }
        } else if offer.is_none() || *from < me {
            let answer = Offer::generate(&mut host.rng);
            let Some(session) = answer.agree(&me, from, hello) else { return };
            (_, *offer) = (install(session, false), None);
            host.links.send(link, &self.id, Some(from), &Message::SessionHello(answer.hello(from, Some(hello))));
        }
    }
}
