//! Who a peer is: its keys, the keystore, signing and verifying, and channel certificates.
//!
//! A check that passes returns a [`Verified`] value, which nothing else can make.
//!
//! ```
//! use as_identity::{Identity, verify};
//!
//! let peer = Identity::generate(&mut rand::rng());
//! let signature = peer.sign(b"hello");
//! assert!(verify(peer.public_key(), b"hello", &signature));
//! assert!(!verify(peer.public_key(), b"hullo", &signature));
//! ```

pub mod channel;
pub mod keystore;

mod identity;
mod signed;
mod verify;

pub use identity::Identity;
pub use signed::{Unverified, Verified, authenticate, certified_key, verify_ad, verify_founding};
pub use verify::{SignatureBatch, owns, verify};
