//! Who offers what in a group: spaces, capabilities, agents and assets.
//!
//! An advertisement is a signed statement with a lease. Its issuer refreshes it, gossip brings it to every member's
//! bounded cache, and it lapses there when the refreshes stop. [`Discovery::find`] reads that cache, and
//! [`Discovery::query`] asks the other members first.

pub mod limits;

mod ad_type;
mod blank;
mod cache;
mod check;
mod discovery;
mod error;
mod intake;
mod own;
mod predicate;
mod service;
mod sync;

pub use ad_type::{Ad, AdType};
pub use discovery::{Advertised, Discovery};
pub use error::{Error, Refused};
