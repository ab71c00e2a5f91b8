//! Capabilities: services that a peer offers its group, over a pipe or a space.
//!
//! A [`Provider`] says what it offers and handles what comes. [`Capabilities::register`] advertises it and drives it.
//! A [`Client`] is the typed way to use one, and [`Capabilities::find`] gives one for each provider in reach.

mod client;
mod provider;
mod runtime;

use as_discovery::Discovery;
use as_space::Spaces;
use as_wire::PeerId;
pub use client::{Client, Remote};
pub use provider::{Context, Offer, Provider, TICK};
pub use runtime::Registered;

/// The binding of a capability that speaks on its own pipe, and what precedes the name of a space in another's.
const PIPE: &str = "pipe";
const SPACE: &str = "space:";

/// One group's capabilities. Clones share them.
#[derive(Clone)]
pub struct Capabilities {
    discovery: Discovery,
    spaces: Option<Spaces>,
}

/// Why a capability cannot be offered or used.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It is bound to a space, and the group's spaces were not given.
    #[error("the capability is bound to a space, and this peer runs none")]
    NoSpaces,
    /// Its space cannot be opened.
    #[error(transparent)]
    Space(#[from] as_space::Error),
    /// The system will not start its thread.
    #[error("cannot start the provider: {0}")]
    Start(String),
    /// The provider knows only its own peer so far.
    #[error("the provider has yet to complete a round, so it cannot speak for the fleet")]
    NoRound,
    /// The provider did not answer in time.
    #[error("{0} did not answer in time")]
    Silent(PeerId),
}

impl Capabilities {
    /// The capabilities of the group that `discovery` is in. Without `spaces`, only those on pipes can be used.
    pub fn new(discovery: Discovery, spaces: Option<Spaces>) -> Self {
        Self { discovery, spaces }
    }

    fn space(&self, name: &str) -> Result<as_space::Space, Error> {
        Ok(self.spaces.as_ref().ok_or(Error::NoSpaces)?.open(name)?)
    }
}
