//! AgentSpaces wire version 3: its CBOR rules, frames, records, ids and hybrid clock.
//!
//! This crate holds no keys and does no I/O. Everything that travels implements [`Wire`], which emits strictly
//! (the one spelling that every peer accepts) and reads leniently (any key order, either map form, unknown keys
//! skipped). Decoded byte strings share the buffer they came from, and ids are interned.
//!
//! ```
//! use as_wire::{Wire, message::Ping};
//!
//! let bytes = Ping::new(42).to_bytes();
//! assert_eq!(&bytes[..], b"\xbf\x65nonce\x18\x2a\xff");
//! assert_eq!(Ping::from_bytes(&bytes)?.nonce, 42);
//! # Ok::<(), as_wire::Error>(())
//! ```

pub mod ad;
pub mod credential;
pub mod message;
pub mod payload;
pub mod space;

mod cbor;
mod error;
mod frame;
mod id;
mod macros;
mod name;
mod stamp;
mod text;
mod time;
mod types;

pub use bytes::Bytes;
pub use cbor::{MAX_DEPTH, Reader, Wire, Writer};
pub use error::Error;
pub use frame::{Envelope, Frame, MAX_FRAME_BYTES, VERSION};
pub use id::{
    AgentId, EntryId, GroupId, PeerId, SpaceId, Symbol, content_id, multibase, parse_id, parse_multibase, sha256,
};
pub use name::Name;
pub use stamp::{DRIFT, HybridClock, Stamp};
pub use text::{compare_text, double_text};
pub use time::{Millis, Timestamp, millis};
pub use types::{Kept, PublicKey, Signature, TextMap};
