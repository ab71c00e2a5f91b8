//! Issuing revocations, taking in those of others, and acting on them.

use std::time::Duration;

use as_gossip::Trail;
use as_identity::revocation::{Reason, Rejected, Revoked, Stream, closure};
use as_store::Batch;
use as_wire::ad::{Advertisement, CredentialRevocation, Revocation, Target};
use as_wire::{Bytes, Millis, Name, PeerId, Timestamp, Wire};

use super::Host;
use super::circle::Circle;
use crate::saved::revoked_key;
use crate::{Dropped, Error};

const TTL: Duration = Duration::from_hours(30 * 24);

/// What this peer is to revoke.
pub(crate) enum Revoking {
    Peer {
        peer: PeerId,
        reason: Reason,
        successor: Option<PeerId>,
        evidence: Option<Bytes>,
    },
    Credential {
        target: Target,
        reason: Reason,
        effective: Option<Millis>,
    },
    /// Closes the ticket with this hash to newcomers.
    Ticket([u8; 32]),
}

impl Circle {
    pub(super) fn revoke(&mut self, host: &mut Host, revoking: Revoking) -> Result<(), Rejected> {
        match revoking {
            Revoking::Credential { target, reason, effective } => {
                self.revoke_credential(host, target, reason, effective, None)
            }
            Revoking::Ticket(ticket) => self.close_ticket(host, &ticket, None, None),
            Revoking::Peer { peer, reason, successor, evidence } => {
                let (group, issuer) = (self.id.clone(), host.local.id().clone());
                let issued = date(host, self.trust.revocations.of_peer(&peer));
                let (id, reason) = (Name::revocation(&group, peer.as_str()), reason.as_str().into());
                let (revoked, heir) = (peer.clone(), successor.clone());
                let ad = Revocation { id, issuer, group, issued, ttl: TTL, revoked, reason, successor, evidence };
                self.issue(host, Stream::Peers, &ad)?;
                self.close_tickets_of(host, &peer, heir.as_ref())
            }
        }
    }

    /// Takes in revocations from anyone, since each proves itself. Gives those that were news.
    pub(super) fn handle_revocations(&mut self, host: &mut Host, stream: Stream, items: Vec<Bytes>) -> Vec<Bytes> {
        let accept = |item: &Bytes| {
            let accepted = self.trust.revocations.accept(stream, item, host.local.wall());
            accepted.inspect_err(|_| host.local.count(Dropped::RefusedItem)).ok()?
        };
        let news: Vec<_> = items.iter().filter_map(accept).collect();
        self.enforce(host, stream, &news);
        // A peer that its authority has expelled must not come back on its ticket either.
        for peer in news.iter().filter(|_| stream == Stream::Peers).filter_map(|it| it.target.parse().ok()) {
            _ = self.close_tickets_of(host, &peer, None);
        }
        news.into_iter().map(|revoked| revoked.signed).collect()
    }

    pub(super) fn is_revoked(&self, host: &Host) -> bool {
        self.trust.revocations.has_peer(host.local.id())
    }

    fn close_tickets_of(&mut self, host: &mut Host, peer: &PeerId, successor: Option<&PeerId>) -> Result<(), Rejected> {
        let admitted = self.view.admitted().find(|it| it.peer == *peer);
        let founder = self.trust.revocations.founder() == Some(host.local.id());
        let tickets: Vec<_> = admitted.into_iter().filter(|_| founder).flat_map(|it| it.tickets().copied()).collect();
        tickets.iter().try_for_each(|ticket| self.close_ticket(host, ticket, Some(peer), successor))
    }

    /// Those who are in stay: first the members of the moment, then the latest to have come.
    fn close_ticket(
        &mut self,
        host: &mut Host,
        ticket: &[u8; 32],
        except: Option<&PeerId>,
        successor: Option<&PeerId>,
    ) -> Result<(), Rejected> {
        let mut holders: Vec<_> = self.view.admitted().filter(|it| it.tickets().any(|own| own == ticket)).collect();
        holders.sort_by_key(|it| (self.view.member(&it.peer).is_none(), it.passing, std::cmp::Reverse(it.at)));
        let stay = successor.into_iter().chain(holders.into_iter().map(|it| &it.peer));
        let (target, evidence) = closure(ticket, stay.filter(|&peer| Some(peer) != except));
        if self.trust.revocations.of_credential(&target).is_some() {
            return Ok(());
        }
        self.revoke_credential(host, target, Reason::Retired, None, Some(evidence))
    }

    fn revoke_credential(
        &mut self,
        host: &mut Host,
        target: Target,
        reason: Reason,
        effective: Option<Millis>,
        evidence: Option<Bytes>,
    ) -> Result<(), Rejected> {
        let ad = CredentialRevocation {
            id: Name::credential_revocation(&self.id, target.kind, &target.text().unwrap_or_default()),
            issuer: host.local.id().clone(),
            group: self.id.clone(),
            issued: date(host, self.trust.revocations.of_credential(&target)),
            ttl: TTL,
            target,
            reason: reason.as_str().into(),
            effective_from: effective.map(Timestamp::from_millis),
            evidence,
        };
        self.issue(host, Stream::Credentials, &ad)
    }

    fn issue(&mut self, host: &mut Host, stream: Stream, ad: &impl Advertisement) -> Result<(), Rejected> {
        let signed = host.local.identity().sign_ad(ad).to_bytes();
        let news = self.trust.revocations.accept(stream, &signed, host.local.wall())?;
        self.enforce(host, stream, news.as_slice());
        self.spread(host, stream.as_str().into(), vec![signed], Trail::start(), None, None);
        Ok(())
    }

    fn enforce(&mut self, host: &mut Host, stream: Stream, news: &[Revoked]) {
        if news.is_empty() {
            return;
        }
        let mut batch = Batch::default();
        for revoked in news {
            tracing::info!("{} is revoked", revoked.target.escape_debug());
            batch.put(revoked_key(&self.id, stream, &revoked.target), revoked.signed.clone());
        }
        drop(host.store.commit(batch));
        if self.is_revoked(host) {
            host.local.notice(Error::Revoked.to_string());
        }
        self.view.review(host.local.now());
        (self.stirred, host.channels_due) = (true, 0);
    }
}

/// A revocation is dated after every stamp seen, so that all earlier work counts. One that replaces another keeps its
/// place in time, so that nothing signed in between comes to count.
fn date(host: &Host, replaces: Option<Revoked>) -> Timestamp {
    Timestamp::from_millis(replaces.map_or_else(|| host.local.passing_stamp().millis, |old| old.issued.millis()) + 1)
}
