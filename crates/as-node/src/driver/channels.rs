//! Judging the certificates on open links again, as lists and revocations change and time passes.

use as_identity::Untrusted;
use as_identity::revocation::Reason;
use as_wire::ad::Target;
use as_wire::{Bytes, Millis, Wire};

use super::Driver;
use super::link::LinkId;
use super::revocations::Revoking;

/// How often links are looked at for certificates that have expired.
const PERIOD: Millis = 60_000;

impl Driver {
    pub(super) fn review_channels(&mut self) {
        let (uptime, host) = (self.host.local.uptime(), &mut self.host);
        let version = host.config.authority.as_ref().map_or(0, |authority| authority.version());
        if std::mem::replace(&mut self.authority_version, version) != version || uptime >= host.channels_due {
            host.channels_due = uptime + PERIOD;
            host.links.certified().into_iter().for_each(|(link, chain)| self.judge_channel(link, &chain));
        }
    }

    /// Closes a link whose certificate no longer attests, and revokes a peer that its authority has expelled.
    pub(super) fn judge_channel(&mut self, link: LinkId, chain: &[Bytes]) {
        let Some(leaf) = chain.first() else { return };
        let (host, target) = (&mut self.host, Target::certificate(leaf));
        let (authority, now) = (host.config.authority.clone(), host.local.wall() + host.local.skew());
        let revoked = self.circles.values().any(|circle| circle.trust.revocations.of_credential(&target).is_some());
        // A list that is out of date admits nobody new, and says nothing against those who are here.
        let lapsed = authority
            .as_ref()
            .filter(|_| host.links.attested(link).is_some())
            .is_some_and(|authority| authority.attest(chain, now).is_err_and(|why| why != Untrusted::StaleList));
        if revoked || lapsed {
            host.links.close(link);
        }
        let Some((peer, evidence)) = authority.and_then(|it| it.evidence_against(chain, now)) else { return };
        for circle in self.circles.values_mut().filter(|circle| !circle.trust.revocations.has_peer(&peer)) {
            let (reason, evidence) = (Reason::PrivilegeWithdrawn, Some(evidence.to_bytes()));
            _ = circle.revoke(host, Revoking::Peer { peer: peer.clone(), reason, successor: None, evidence });
        }
    }
}
