//! The ids of peers, agents, groups, spaces and entries.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::fmt;
use std::hash::BuildHasher;
use std::str::FromStr;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{Error, Millis, PublicKey, Reader, Wire, Writer, compare_text};

const MAX_SYMBOL_BYTES: usize = 1024;
const INTERNED: usize = 512;

/// SHA-256, the one hash of wire 3.
pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

/// `z` and the bytes in base58btc.
pub fn multibase(bytes: &[u8]) -> String {
    format!("z{}", bs58::encode(bytes).into_string())
}

/// The 32 bytes that [`multibase`] text holds.
pub fn parse_multibase(text: &str) -> Option<[u8; 32]> {
    let mut bytes = [0; 32];
    (bs58::decode(text.strip_prefix('z')?).onto(&mut bytes).ok()? == 32).then_some(bytes)
}

/// A peer's or a group's id as a person gives it. Unlike one from the wire it must be whole, so that a slip is caught.
pub fn parse_id<I: FromStr>(text: &str) -> Option<I> {
    parse_multibase(text).and_then(|_| text.parse().ok())
}

/// The id derived from some content: its SHA-256 in [`multibase`].
pub fn content_id(content: &[u8]) -> String {
    multibase(&sha256(content))
}

macro_rules! text_ids {
    ($($(#[$meta:meta])* $name:ident, $what:literal, $valid:expr;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, PartialEq, Eq, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The id's text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                let valid = (1..=MAX_SYMBOL_BYTES).contains(&text.len()) && $valid(text);
                valid.then(|| Self(intern(text))).ok_or(Error::Invalid($what))
            }
        }

        impl Ord for $name {
            fn cmp(&self, other: &Self) -> Ordering {
                if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { compare_text(&self.0, &other.0) }
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl Wire for $name {
            fn write(&self, writer: &mut Writer) {
                writer.text(&self.0);
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
                reader.text()?.parse()
            }
        }
    )*};
}

text_ids! {
    /// Short text that recurs, such as a schema name or the node of a stamp: 1 to 1,024 bytes.
    Symbol, "name (1 to 1,024 bytes)", |_| true;
    /// A peer: the hash of its Ed25519 key.
    PeerId, "peer id", |_| true;
    /// An agent: `peer/name`.
    AgentId, "agent id (peer/name, with no `/` or `:` in the name)", is_agent;
    /// A group: the hash of its founding text or signed founding document.
    GroupId, "group id", |_| true;
    /// A space within a group.
    SpaceId, "space id", |_| true;
}

impl PeerId {
    /// The peer that holds this key.
    pub fn of(key: &PublicKey) -> Self {
        Self(intern(&content_id(key)))
    }

    /// One of this peer's agents.
    pub fn agent(&self, name: &str) -> Result<AgentId, Error> {
        format!("{self}/{name}").parse()
    }
}

impl From<PeerId> for Symbol {
    fn from(peer: PeerId) -> Self {
        Self(peer.0)
    }
}

impl AgentId {
    /// The peer that the agent lives on.
    pub fn peer(&self) -> PeerId {
        PeerId(intern(self.0.split_once('/').map_or("", |(peer, _)| peer)))
    }

    /// Its name on that peer.
    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

impl GroupId {
    /// The group that this founding text or document founds.
    pub fn of(founding: &[u8]) -> Self {
        Self(intern(&content_id(founding)))
    }

    /// The id that replicas give this group's space called `name`.
    pub fn space(&self, name: &str) -> SpaceId {
        SpaceId(intern(&content_id(format!("local:{self}/{name}").as_bytes())))
    }
}

fn is_agent(text: &str) -> bool {
    text.split_once('/').is_some_and(|(peer, name)| !peer.is_empty() && !name.is_empty() && !name.contains(['/', ':']))
}

/// Shares one allocation among recent equal ids. A slot keeps its latest text, so no sender can grow the table.
fn intern(text: &str) -> Arc<str> {
    thread_local! {
        static RECENT: RefCell<Vec<Option<Arc<str>>>> = RefCell::new(vec![None; INTERNED]);
    }
    RECENT.with_borrow_mut(|recent| match &mut recent[rustc_hash::FxBuildHasher.hash_one(text) as usize % INTERNED] {
        Some(known) if **known == *text => known.clone(),
        slot => slot.insert(text.into()).clone(),
    })
}

/// An entry: a UUID that its writer chose, in lower-case hyphenated text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId(u64, u64);

impl EntryId {
    /// The lowest id.
    pub const MIN: Self = Self(0, 0);
    /// The highest id.
    pub const MAX: Self = Self(u64::MAX, u64::MAX);

    /// A version 7 UUID, so that entries written together sort, and are stored, together.
    pub fn new(now: Millis, random: [u8; 10]) -> Self {
        uuid::Builder::from_unix_timestamp_millis(now.unsigned_abs(), &random).into_uuid().into_bytes().into()
    }

    /// The UUID's bytes.
    pub fn bytes(self) -> [u8; 16] {
        self.uuid().into_bytes()
    }

    fn uuid(self) -> Uuid {
        Uuid::from_u64_pair(self.0, self.1)
    }
}

impl From<[u8; 16]> for EntryId {
    fn from(bytes: [u8; 16]) -> Self {
        let (high, low) = Uuid::from_bytes(bytes).as_u64_pair();
        Self(high, low)
    }
}

impl FromStr for EntryId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let canonical = text.len() == 36 && !text.bytes().any(|byte| byte.is_ascii_uppercase());
        let uuid = Uuid::try_parse(text).ok().filter(|_| canonical);
        uuid.map(|uuid| uuid.into_bytes().into()).ok_or(Error::Invalid("entry id (a lower-case UUID)"))
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.uuid(), f)
    }
}

impl fmt::Debug for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl serde::Serialize for EntryId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for EntryId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl Wire for EntryId {
    fn write(&self, writer: &mut Writer) {
        writer.text(self.uuid().hyphenated().encode_lower(&mut [0; 36]));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        reader.text()?.parse()
    }
}
