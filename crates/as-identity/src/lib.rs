//! Who a peer is and what it may do: keys, signing and verifying, certificates, revocations and content keys.
//!
//! A check that passes returns a [`Verified`] value, which nothing else can make.

pub mod channel;
pub mod did;
pub mod files;
pub mod keystore;
pub mod revocation;
pub mod session;

mod agent;
mod authority;
mod authorizer;
mod cipher;
mod epoch;
mod identity;
mod ring;
mod signed;
mod verify;

pub use agent::{AgentKey, Certified};
pub use authority::{Authority, Untrusted};
pub use authorizer::{Authorizer, Operation, Subject, is_name};
pub use cipher::{ContentKey, EncryptionKey, SEAL_BYTES, Wrapped};
pub use epoch::{Commitment, Epoch};
pub use identity::Identity;
pub use ring::{KeyError, KeyRing, MAX_EPOCHS, NONCE_BOUND, context as seal_context};
pub use signed::{
    Unverified, Verified, authenticate, authenticate_in, certified_key, unbatch, verify_ad, verify_founding,
};
pub use verify::{SignatureBatch, owns, verify};
