//! How items reach every member: rumors push them, and anti-entropy pulls whatever the rumors missed.
//!
//! Everything here is a plain value that is handed the view, the time and a random source.
//!
//! - [`Rumors`] drops duplicates and picks whom to tell. Members that advertise [`BUNDLES`] get all the items of
//!   one publication in one [`Bundle`]; the rest get one wire-3 RUMOR per item, within their rate limit.
//! - [`Receipts`] follows a bundle until another member has flushed it.
//! - [`Rounds`] says when to pull.

mod bucket;
mod bundle;
mod receipts;
mod rounds;
mod rumors;

pub use bucket::Bucket;
pub use bundle::{BUNDLE_PIPE, BUNDLES, Bundle, DURABLE, EXTENDED, RECEIPT_PIPE, Receipt};
pub use receipts::Receipts;
pub use rounds::Rounds;
pub use rumors::{HOPS, Plan, Rumors, Trail};
