//! Finding a group's advertisements by what they mean.
//!
//! An [`Embedder`] turns a text into a vector, and the [`Index`] ranks ads by their cosine with a question. [`Semantic`]
//! keeps one over this peer's cache, answers the members from it, and asks them in turn. Members pass each other signed
//! ads and never scores, so every ranking is one embedder's.

pub mod limits;
pub mod wire;

mod embedder;
mod index;
mod provider;
mod search;
mod text;

use as_discovery::AdType;

#[cfg(feature = "model")]
pub use self::embedder::Model;
pub use self::embedder::{Embedder, Hashing, Stems, Vector};
pub use self::index::{Hit, Index, Question, Ranking};
pub use self::search::{Asked, Semantic};

/// The capability's type, and its pipe.
pub const CAPABILITY: &str = "aspace:cap/semantic-discovery";

/// Why there is no ranking, or no embedder.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The question is too long.
    #[error("the question is over {} bytes; shorten it", limits::QUESTION_BYTES)]
    TooLong,
    /// The embedder makes nothing of the question.
    #[error("the question has no word to search by; say what the work or the data is")]
    Blank,
    /// Ads of this type have no text to rank.
    #[error("{} ads are not ranked; use one of: agent, asset, capability, space", .0.word())]
    Unranked(AdType),
    /// A folder does not hold a usable model.
    #[error("cannot load a Model2Vec model from {}: {cause}", .folder.display())]
    Model {
        /// The folder.
        folder: std::path::PathBuf,
        /// What is wrong.
        cause: String,
    },
    /// The embedder has panicked, or the runtime is stopping.
    #[error("the search was cut short: {0}")]
    Interrupted(String),
    /// The provider cannot start.
    #[error(transparent)]
    Capability(#[from] as_cap::Error),
}
