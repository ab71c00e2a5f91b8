//! Governing those who call a fleet from outside it, whatever the door.
//!
//! [`Callers`] turns a credential into an [`Actor`]. A [`Gate`] judges what the actor proposes, and the [`Ledger`]
//! records each decision before it takes effect, enforces budgets and meters what is used. A [`DataSurface`] answers
//! for the fleet's data. Replicas of one door share what they must through [`Records`], and secrets through a [`Vault`].
//! A door takes its connections with a [`Listener`](listener::Listener).

pub mod callers;
pub mod data;
pub mod ledger;
pub mod listener;

mod gate;
mod literal;
mod meter;
mod records;
mod rules;
mod signer;
mod vault;

use std::path::{Path, PathBuf};

pub use as_connect as connect;
pub use async_trait::async_trait;
pub use callers::{Actor, Callers, Kind};
pub use data::DataSurface;
pub use gate::{Action, Gate, Proposal, Refusal, Terms};
pub use ledger::Ledger;
pub use literal::Literal;
pub use meter::{Amount, Budget, Period, Tally, Usage};
pub use records::Records;
pub use rules::{Rule, Rules};
pub use signer::{PublishedKey, Signer, Signers};
pub use vault::Vault;

/// Why something could not be done. A decision against an actor is a [`Refusal`] instead.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, a setting or a request is not valid.
    #[error("{0}")]
    Invalid(String),
    /// A file that the settings name cannot be used.
    #[error("cannot use {}: {cause}", .path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// This replica lacks the keys that the others share.
    #[error("this replica has yet to be handed the cell's keys; bring a replica that has them within reach")]
    Unresolved,
    /// An identity provider or a key set cannot be used.
    #[error(transparent)]
    Auth(#[from] as_auth::Error),
    /// An asset has given no result.
    #[error(transparent)]
    Asset(#[from] as_connect::Error),
    /// A space refused, or the peer has stopped.
    #[error(transparent)]
    Space(#[from] as_space::Error),
}

impl Error {
    /// Makes an error about `path` of any cause.
    pub fn file<E: ToString>(path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { path: path.into(), cause: cause.to_string() }
    }
}

impl From<as_node::Error> for Error {
    fn from(error: as_node::Error) -> Self {
        Self::Space(error.into())
    }
}

impl From<as_store::Error> for Error {
    fn from(error: as_store::Error) -> Self {
        Self::Space(error.into())
    }
}

impl From<as_wire::Error> for Error {
    fn from(error: as_wire::Error) -> Self {
        Self::Space(error.into())
    }
}

/// Checks the name of a workspace, a caller, a skill or the like. `what` says which, for the error.
pub fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let valid =
        (1..=64).contains(&name.len()) && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    valid.then_some(()).ok_or_else(|| {
        Error::Invalid(format!("{name:.80?} cannot name {what}; use 1 to 64 letters, digits, `-` and `_`"))
    })
}

/// Whether `pattern` is `text`, or ends in `*` and begins it.
fn matches(pattern: &str, text: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == text, |start| text.starts_with(start))
}
