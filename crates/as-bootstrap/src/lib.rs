//! Finding the first members of an AgentSpaces group: locators and the beacon.
//!
//! A [`Locator`] suggests addresses, and admits nobody. Each group has a [`Chain`] of them, which [`Settings`] describe.
//! A [`Beacon`] publishes what locators read, and a [`Doctor`] says why a peer cannot get in.

mod beacon;
mod chain;
pub mod datagram;
mod dns;
mod doctor;
pub mod document;
mod locator;
mod locators;
mod search;
mod settings;

pub use as_transport::async_trait;
pub use beacon::{Beacon, Server, Serving};
pub use chain::{Chain, Located, Report};
pub use dns::label;
pub use doctor::{Check, Diagnosis, Doctor, Finding};
pub use locator::{Answer, Locator, Pointer, Query};
pub use search::{Search, USUAL_NAME};
pub use settings::{DOMAIN_VARIABLE, Mode, Settings};

/// Why a group cannot be located or published. Each is one line.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting cannot be honoured.
    #[error("{0}")]
    Setting(String),
    /// A locator has no usable answer.
    #[error("{0}")]
    Unanswered(String),
    /// A beacon document is malformed or forged.
    #[error("the beacon document {0}")]
    Document(String),
    /// The chain has not led to the group in time.
    #[error("cannot find the group {name:?}: {cause}")]
    NotFound {
        /// The group's name.
        name: String,
        /// What each locator and seed said.
        cause: String,
    },
    /// A beacon document cannot be fetched.
    #[error(transparent)]
    Fetch(#[from] as_fetch::Error),
    /// The node has failed.
    #[error(transparent)]
    Node(#[from] as_node::Error),
}

impl Error {
    fn file<E: std::fmt::Display>(path: &std::path::Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::Setting(format!("cannot use {}: {cause}", path.display()))
    }
}
