use as_identity::Unverified;

use crate::AdType;
use crate::limits::*;

/// Why discovery cannot do as asked. Nothing was sent.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No type of advertisement has this name.
    #[error("`{0}` is not a type of ad; use one of: {words}", words = AdType::ALL.map(AdType::word).join(", "))]
    UnknownType(String),
    /// A predicate names a field that the type lacks, or that has no text form.
    #[error("{ad_type} has no field `{field}` to compare; use one of: {}", ad_type.fields().join(", "))]
    UnknownField {
        /// The type asked for.
        ad_type: AdType,
        /// The field named.
        field: String,
    },
    /// A predicate is too long to send.
    #[error("the query is over {QUERY_BYTES} bytes")]
    QueryTooLarge,
    /// An ad's lease is too short to keep refreshed.
    #[error("cannot advertise: the ttl is under {MIN_TTL:?}")]
    TtlTooShort,
    /// No cache would take this ad.
    #[error("cannot advertise: {0}")]
    Refused(#[from] Refused),
    /// A name or an ad is not what wire 3 allows.
    #[error(transparent)]
    Invalid(#[from] as_wire::Error),
    /// The node has stopped, or has left the group.
    #[error("the peer has stopped, or has left the group")]
    Stopped,
}

/// Why a cache does not take an ad.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// Its issuer, its agent or its agent's key is revoked.
    #[error("the group has revoked its issuer, its agent or that agent's key")]
    Revoked,
    /// It is not one of the cached types.
    #[error("the ad is of an unknown type")]
    UnknownType,
    /// It does not decode, its issuer did not sign it, or its agent's certificate does not hold.
    #[error(transparent)]
    Unverified(#[from] Unverified),
    /// It is too long.
    #[error("the ad is over {AD_BYTES} bytes")]
    TooLarge,
    /// It, or its id, names another group.
    #[error("the ad is for another group")]
    WrongGroup,
    /// Its id cannot stand in a digest.
    #[error("the ad's id is over {ID_BYTES} bytes, or holds a control character")]
    BadId,
    /// Its id is not the one that its type must have.
    #[error("the ad's id is not the name of the space, peer or group that it describes")]
    WrongId,
    /// Its id, agent or founding belongs to a peer other than its issuer.
    #[error("the ad speaks for another peer")]
    NotIssuers,
    /// Its lease is over.
    #[error("the ad has expired")]
    Expired,
    /// It is dated more than ten minutes from now.
    #[error("the ad is dated in the future")]
    Early,
    /// Its lease is too long.
    #[error("the ttl is over 30 days")]
    TtlTooLong,
    /// An agent card's actions are too many or too wordy.
    #[error("a card has at most {ACTIONS} actions, each described in at most {ACTION_DESCRIPTION} characters")]
    Actions,
    /// There is no room.
    #[error("the cache is full; one peer may have {SHARE_ADS} ads, of {SHARE_BYTES} bytes in all")]
    Full,
}

impl From<as_wire::Error> for Refused {
    fn from(error: as_wire::Error) -> Self {
        Self::Unverified(error.into())
    }
}
