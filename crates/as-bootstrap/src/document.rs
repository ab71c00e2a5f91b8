//! The beacon document: JSON that names groups and their seeds, signed by the peer that serves it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;

use as_identity::{Identity, owns, verify};
use as_wire::{PeerId, compare_text};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};

use crate::Error;

/// Where a beacon serves it.
pub const PATH: &str = "/.well-known/agentspaces/beacon.json";
/// The largest that is read.
pub const MAX_BYTES: usize = 64 << 10;
/// The only version.
pub const VERSION: i32 = 1;

/// A beacon document, with each member as it is written.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Document {
    /// Its [`VERSION`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub v: Option<i32>,
    /// The id of the peer that serves it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    /// That peer's key, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer_key: Option<String>,
    /// When it was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issued: Option<String>,
    /// For how many seconds a reader may go by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<i64>,
    /// The groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Listing>>,
    /// The issuer's signature over the rest, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

/// One group in a [`Document`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// Its name.
    pub name: String,
    /// Its id, as `aspace://ID`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Its signed founding, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub founding: Option<String>,
    /// Where members listen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seeds: Option<Vec<Seed>>,
    /// The wire's hints that members offer.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "sorted")]
    pub wire: Option<BTreeMap<String, Option<i32>>>,
    /// Its multicast address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multicast: Option<String>,
    /// Whatever else its beacon says.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "sorted")]
    pub parameters: Option<BTreeMap<String, Option<String>>>,
    /// A public delegation, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invite: Option<String>,
}

/// One address in a [`Listing`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Seed {
    /// The scheme.
    pub transport: Option<String>,
    /// `host:port`.
    pub address: Option<String>,
    /// Lower is tried first.
    pub priority: i32,
}

/// Compact JSON whose escapes are in upper case.
struct Canonical;

impl Document {
    /// Reads a document, and gives its signer if it has one. A signed one must be genuine, and in canonical form.
    pub fn read(bytes: &[u8]) -> Result<(Self, Option<PeerId>), Error> {
        let refused = |why: &str| Error::Document(why.into());
        if bytes.len() > MAX_BYTES {
            return Err(refused("is over 64 KiB"));
        }
        let malformed = |error| Error::Document(format!("is malformed: {error}"));
        if !has_objects(&serde_json::from_slice(bytes).map_err(malformed)?) {
            return Err(refused("is malformed: it, each group and each seed must be an object"));
        }
        let document: Self = serde_json::from_slice(bytes).map_err(malformed)?;
        if document.v != Some(VERSION) {
            return Err(refused("is not of version 1"));
        }
        if document.signature.is_none() {
            return Ok((document, None));
        }
        if document.to_json().as_bytes() != bytes {
            return Err(refused("is signed, and has been reformatted; serve it byte for byte"));
        }
        let signer = document.signer().ok_or_else(|| refused("is not signed by the peer that it names"))?;
        Ok((document, Some(signer)))
    }

    /// The same document, issued and signed by `identity`.
    pub fn signed(mut self, identity: &Identity) -> Self {
        self.issuer = Some(identity.id().to_string());
        self.issuer_key = Some(STANDARD.encode(identity.public_key()));
        self.signature = Some(STANDARD.encode(identity.sign(self.signed_text().as_bytes())));
        self
    }

    /// Its canonical form.
    pub fn to_json(&self) -> String {
        let mut json = Vec::new();
        let written = self.serialize(&mut serde_json::Serializer::with_formatter(&mut json, Canonical));
        written.expect("every key is text");
        String::from_utf8(json).expect("JSON is text")
    }

    fn signer(&self) -> Option<PeerId> {
        let decode = |text: &Option<String>| STANDARD.decode(text.as_ref()?).ok();
        let (key, signature) = (decode(&self.issuer_key)?.try_into().ok()?, decode(&self.signature)?.try_into().ok()?);
        let issuer = self.issuer.as_ref()?.parse().ok()?;
        (owns(&issuer, &key) && verify(&key, self.signed_text().as_bytes(), &signature)).then_some(issuer)
    }

    /// Unlike the served form, it escapes the characters past U+FFFF.
    fn signed_text(&self) -> String {
        let unsigned = Self { signature: None, ..self.clone() };
        unsigned.to_json().chars().fold(String::new(), |mut text, c| {
            match c.encode_utf16(&mut [0; 2]) {
                [high, low] => _ = write!(text, "\\u{high:04X}\\u{low:04X}"),
                _ => text.push(c),
            }
            text
        })
    }
}

impl Formatter for Canonical {
    fn write_char_escape<W: ?Sized + io::Write>(&mut self, writer: &mut W, escape: CharEscape) -> io::Result<()> {
        match escape {
            CharEscape::AsciiControl(byte) => write!(writer, "\\u{byte:04X}"),
            other => CompactFormatter.write_char_escape(writer, other),
        }
    }
}

/// serde would also fill a struct from an array.
fn has_objects(document: &Value) -> bool {
    let all = |list: &Value, holds: &dyn Fn(&Value) -> bool| list.as_array().into_iter().flatten().all(holds);
    document.is_object() && all(&document["groups"], &|it| it.is_object() && all(&it["seeds"], &Value::is_object))
}

/// Writes a map in wire 3's order of text.
fn sorted<T: Serialize, S: Serializer>(map: &Option<BTreeMap<String, T>>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut members: Vec<_> = map.iter().flatten().collect();
    members.sort_by(|a, b| compare_text(a.0, b.0));
    serializer.collect_map(members)
}
