//! What an ad must pass before it is cached, forwarded or returned.

use std::sync::Arc;
use std::time::Duration;

use as_identity::revocation::Revocations;
use as_identity::{Unverified, certified_key, verify_ad};
use as_wire::ad::{AgentCard, AssetCard, CapabilityAd, GroupAd, PeerAd, SignedAd, SpaceAd, StoredAd};
use as_wire::{
    Bytes, DRIFT, GroupId, Millis, Name, PeerId, PublicKey, Symbol, Timestamp, Wire, millis, parse_multibase, record,
};

use crate::limits::{ACTION_DESCRIPTION, ACTIONS, AD_BYTES, ID_BYTES, MAX_TTL};
use crate::{AdType, Refused};

record! {
    /// What every ad opens with.
    pub(crate) struct Header {
        id: Symbol = "id",
        issuer: PeerId = "issuer",
        group: GroupId = "group",
        issued: Timestamp = "issued",
        ttl: Duration = "ttl",
    }
}

/// An ad's place in the cache: its id, and its issuer unless it is a space's, whose replicas share one place.
pub(crate) type Key = (Symbol, Option<PeerId>);

/// The group that ads must be for.
pub(crate) struct Scope {
    pub(crate) group: GroupId,
    pub(crate) revocations: Arc<Revocations>,
}

/// An ad that passed [`Scope::check`].
#[derive(Debug, Clone)]
pub(crate) struct Checked {
    ad_type: AdType,
    header: Header,
    stored: StoredAd,
}

impl Header {
    pub(crate) fn key(&self, ad_type: AdType) -> Key {
        (self.id.clone(), (ad_type != AdType::Space).then(|| self.issuer.clone()))
    }

    pub(crate) fn expires(&self) -> Millis {
        self.issued.millis() + millis(self.ttl)
    }

    /// Whether its id can stand in a digest's line.
    pub(crate) fn is_listable(&self) -> bool {
        self.id.as_str().len() <= ID_BYTES && !self.id.as_str().contains(char::is_control)
    }
}

impl Checked {
    pub(crate) fn ad_type(&self) -> AdType {
        self.ad_type
    }

    pub(crate) fn header(&self) -> &Header {
        &self.header
    }

    pub(crate) fn stored(&self) -> &StoredAd {
        &self.stored
    }

    pub(crate) fn key(&self) -> Key {
        self.header.key(self.ad_type)
    }
}

impl Scope {
    pub(crate) fn check(&self, stored: &StoredAd, now: Millis) -> Result<Checked, Refused> {
        let ad_type = AdType::on_wire(&stored.ad_type).ok_or(Refused::UnknownType)?;
        require(stored.ad.len() <= AD_BYTES, Refused::TooLarge)?;
        let header = Header::from_bytes(&stored.ad)?;
        require(header.is_listable(), Refused::BadId)?;
        let id: Name = header.id.as_str().parse()?;
        require(header.group == self.group && id.group == self.group, Refused::WrongGroup)?;
        require(owner(&id).is_none_or(|owner| owner == header.issuer.as_str()), Refused::NotIssuers)?;
        require(header.ttl <= MAX_TTL, Refused::TtlTooLong)?;
        require(header.issued.millis() <= now + DRIFT, Refused::Early)?;
        require(header.expires() > now, Refused::Expired)?;

        // A copy, so that a cached ad does not keep the whole frame that it came in.
        let signed = SignedAd { ad: Bytes::copy_from_slice(&stored.ad), key: stored.key, signature: stored.signature };
        match ad_type {
            AdType::Peer => {
                require(id == Name::peer(&self.group, &verify_ad::<PeerAd>(&signed)?.issuer), Refused::WrongId)?;
            }
            AdType::Group => {
                let ad = verify_ad::<GroupAd>(&signed)?;
                require(id == Name::group(&self.group), Refused::WrongId)?;
                require(self.revocations.founder().is_none_or(|founder| *founder == ad.issuer), Refused::NotIssuers)?;
            }
            AdType::Space => {
                require(id == Name::space(&self.group, &verify_ad::<SpaceAd>(&signed)?.name), Refused::WrongId)?;
            }
            AdType::Capability => _ = verify_ad::<CapabilityAd>(&signed)?,
            AdType::Agent => check_card(&verify_ad::<AgentCard>(&signed)?.into_inner(), &signed.key, now)?,
            AdType::Asset => _ = verify_ad::<AssetCard>(&signed)?,
        }
        let checked = Checked { ad_type, header, stored: StoredAd { ad: signed.ad, ..stored.clone() } };
        require(!self.is_revoked(&checked), Refused::Revoked).map(|()| checked)
    }

    /// Whether its issuer is revoked, or the agent or key that it is the card of.
    pub(crate) fn is_revoked(&self, ad: &Checked) -> bool {
        let of_card = |card: AgentCard| self.revocations.cutoff(&card.agent, card.agent_key.as_ref()).is_some();
        self.revocations.version() > 0
            && (self.revocations.has_peer(&ad.header.issuer)
                || ad.ad_type == AdType::Agent && AgentCard::from_bytes(&ad.stored.ad).is_ok_and(of_card))
    }
}

fn check_card(card: &AgentCard, peer_key: &PublicKey, now: Millis) -> Result<(), Refused> {
    require(card.agent.peer() == card.issuer, Refused::NotIssuers)?;
    let actions = card.actions.as_deref().unwrap_or_default();
    let brief = actions.iter().all(|action| action.description.encode_utf16().count() <= ACTION_DESCRIPTION);
    require(actions.len() <= ACTIONS && brief, Refused::Actions)?;
    let Some(certificate) = &card.certificate else { return Ok(()) };
    let key = certified_key(certificate, peer_key, &card.agent, card.issued.millis(), now)?;
    require(card.agent_key == Some(key), Unverified::Uncertified.into())
}

/// The peer that an id names, if it names one. Passing on another's ad under it would displace that peer's own in
/// the caches that go by id alone.
fn owner(id: &Name) -> Option<&str> {
    let mut parts = id.path.as_deref()?.split('/');
    let part = match parts.next()? {
        "peer" | "agent" | "asset" => parts.next(),
        "cap" => parts.next_back(),
        _ => None,
    };
    part.filter(|part| parse_multibase(part).is_some())
}

fn require(holds: bool, otherwise: Refused) -> Result<(), Refused> {
    if holds { Ok(()) } else { Err(otherwise) }
}
