//! Comparing clocks with members, which also shows when two processes run as one peer.

use as_gossip::BUNDLES;
use as_membership::{REFUSAL_PIPE, Refusal};
use as_wire::message::Message;
use as_wire::{Millis, PeerId};

use super::Host;
use super::circle::Circle;
use super::link::LinkId;
use crate::timekeeper::{TOLERANCE, describe};
use crate::{CLOCK_PIPE, Reading};

/// How old a member's advertisement may be when it sends it.
const AD_AGE: Millis = 60_000;

impl Circle {
    /// Reads the clock of a member that has just sent its advertisement. Without the extensions, that is all there is.
    pub(super) fn read_clock(&self, host: &mut Host, link: LinkId, from: &PeerId) {
        let Some(ad) = self.view.member(from).map(|member| &member.ad) else { return };
        if !host.config.plain && ad.has_hint(BUNDLES) {
            return self.send_reading(host, link, from, None);
        }
        let (issued, own) = (ad.issued.millis(), host.local.wall() + host.local.skew());
        let system = if (issued - own).abs() < AD_AGE { own } else { issued };
        host.local.time(|time, now| time.note_member(from, system, now));
    }

    pub(super) fn handle_reading(&mut self, host: &mut Host, link: LinkId, from: &PeerId, reading: &Reading) {
        let local = host.local.clone();
        let skew = || local.time(|time, _| time.skew(Some(from)));
        let (wall, before) = (local.wall(), skew());
        let now = local.time(|time, now| {
            time.handle_reading(from, reading, now);
            now
        });
        if (local.wall() - wall).abs() > TOLERANCE {
            let own = describe(local.skew());
            local.notice(format!("this machine's clock is {own} the group's, whose time this peer now keeps"));
            self.sign_ad(host);
        } else if skew() != 0 && (skew() - before).abs() > 5 * TOLERANCE {
            local.notice(format!("the clock of {from} is {} the group's", describe(skew())));
        }
        if reading.echo.is_none() {
            self.send_reading(host, link, from, Some(reading.sent));
        }

        // After a restart the old link may linger. The earlier process is alive only if it answers a later question.
        for (other, later) in host.links.note_run(link, reading.run, now) {
            if later.is_none() {
                self.send_reading(host, other, from, None);
            } else if later <= reading.echo {
                local.notice(format!("two running processes have the key of {from}; the later one is refused"));
                host.links.send(other, &self.id, Some(from), &Message::pipe(REFUSAL_PIPE, &Refusal::Duplicate));
                host.links.retire(other);
            }
        }
    }

    fn send_reading(&self, host: &mut Host, link: LinkId, to: &PeerId, echo: Option<Millis>) {
        let reading = host.local.time(|time, now| time.reading(host.run, echo, now));
        host.links.send(link, &self.id, Some(to), &Message::pipe(CLOCK_PIPE, &reading));
    }
}
