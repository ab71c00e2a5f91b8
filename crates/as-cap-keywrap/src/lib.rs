//! Key wrap: handing a group's content keys to the members and agents that may hold them.
//!
//! Every peer registers a [`KeyWrap`]. It fetches the keys that holders advertise, serves those that it holds, and on
//! a peer that may rotate it mints the first key and each next one: after a revocation, on a schedule, and before a key
//! has sealed too much.

mod follow;
mod holder;
mod keys;
mod provider;
pub mod wire;

pub use holder::Holder;
pub use keys::{Keys, Rotation};
pub use provider::KeyWrap;

/// The capability's type, and its pipe.
pub const CAPABILITY: &str = "aspace:cap/key-wrap";

/// Why keys cannot be rotated or fetched.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This peer is neither the founder nor granted `key-rotate`.
    #[error("only the founder, or a peer with the key-rotate grant, may rotate the content key")]
    NotRotator,
    /// There is no key to succeed.
    #[error(
        "this peer holds no content key to rotate; set `seal = true` under [security] on the founder, or let it reach a holder"
    )]
    NoKey,
    /// The ring has no room for another epoch.
    #[error("the group has used all {} epochs of its content key; found a new one", as_identity::MAX_EPOCHS)]
    Exhausted,
    /// The holder will not hand over the keys.
    #[error("the holder refuses; check the key-holder grant")]
    Denied,
    /// The holder does not answer.
    #[error(transparent)]
    Capability(#[from] as_cap::Error),
    /// The keys cannot be stored.
    #[error(transparent)]
    Node(#[from] as_node::Error),
}
