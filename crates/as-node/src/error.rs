use as_identity::revocation::Rejected;
use as_membership::{InviteError, Refusal};
use as_wire::ad::Endpoint;
use as_wire::{GroupId, PeerId};

/// Why a node cannot do as asked.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address cannot be bound.
    #[error("cannot listen on {endpoint}: {cause}; choose another address, or stop what holds this one")]
    Listen {
        /// The address.
        endpoint: Endpoint,
        /// What the system said.
        cause: String,
    },
    /// An endpoint names a transport that the node was not given.
    #[error("no transport for {endpoint}; this peer speaks: {known}")]
    NoTransport {
        /// The endpoint.
        endpoint: Endpoint,
        /// The schemes that it does have.
        known: String,
    },
    /// No member has let this peer in.
    #[error("cannot join: {0}")]
    Join(#[from] Trouble),
    /// The node is in that group already.
    #[error("already in group {0}")]
    AlreadyJoined(GroupId),
    /// No ticket can be made.
    #[error(transparent)]
    Invite(#[from] InviteError),
    /// The revocation would not be believed.
    #[error(transparent)]
    Revocation(#[from] Rejected),
    /// The group has revoked this peer.
    #[error("the group has revoked this peer; it can return only with a new home and a new ticket")]
    Revoked,
    /// What was asked does not fit the group.
    #[error("{0}")]
    Unfit(&'static str),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] as_store::Error),
    /// The node has stopped, because a member found another process running as the same peer.
    #[error("{}", Refusal::Duplicate)]
    Duplicate,
    /// The node has stopped, or has left the group.
    #[error("the peer has stopped, or has left the group")]
    Stopped,
}

/// The likely reason that no member is in reach. Wire 3 answers most mistakes with silence.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Trouble {
    /// There is no address to try.
    #[error("no address to try; give a seed")]
    NoSeed,
    /// No link could be opened.
    #[error("cannot reach {0} ({1}); check that a member runs there, and that the address works from this machine")]
    Unreachable(Endpoint, String),
    /// A call was neither taken nor refused in time.
    #[error("cannot reach {0} (timed out); it may be flooded with calls, or a firewall may be dropping them")]
    TimedOut(Endpoint),
    /// Another peer answers at a member's address.
    #[error("the peer at {0} is not {1}; that member has moved or been replaced")]
    WrongPeer(Endpoint, PeerId),
    /// What answers at a member's address does not prove who it is.
    #[error(
        "the certificate at {0} is not one that this peer trusts; check that both have the same authority, or none, and that it is neither expired nor revoked"
    )]
    Unattested(Endpoint),
    /// The far end hung up.
    #[error("{0} closed the link without a word; check that it is a peer, and speaks that transport")]
    Closed(Endpoint),
    /// The far end says nothing.
    #[error(
        "{0} does not answer; it may be in another group, want a ticket, or have a clock five minutes or more from \
         this one"
    )]
    Silent(Endpoint),
    /// The far end said why it refuses.
    #[error("{0} refused this peer: {1}")]
    Refused(Endpoint, Refusal),
}

/// A stored value that does not decode.
pub(crate) fn damaged(error: impl std::fmt::Display) -> Error {
    as_store::Error::Damaged(error.to_string()).into()
}
