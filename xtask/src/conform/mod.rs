//! Checks a file of vectors. A vector's name says what it is, in the published kit's naming.

mod a2a;
mod agents;
mod beacon;
mod connect;
mod deciding;
mod discovery;
mod hostile;
mod keys;
mod later;
mod learn;
mod log;
mod packs;
mod peering;
mod pipes;
mod rig;
mod sessions;
mod space;
mod tasks;
mod trials;

use std::collections::BTreeMap;
use std::path::Path;

use agentspaces::Entry;
use agentspaces::identity::Identity;
use agentspaces::wire::{Bytes, Wire, payload};
use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

pub(crate) use self::trials::Minted;

struct Vectors(Map<String, Value>);

enum Verdict {
    Passed,
    /// It is of a later release, and `spec/README.md` says what becomes of it here.
    Excepted(String),
    Unknown,
}

/// Bytes inside a vector that has parts.
#[derive(serde::Deserialize, PartialEq)]
#[serde(try_from = "String")]
struct Hex(Bytes);

impl TryFrom<String> for Hex {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::decode(text).map(|bytes| Self(bytes.into()))
    }
}

pub(crate) fn run(file: &Path) -> Result<()> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let vectors =
        Vectors(serde_json::from_str(text.trim_start_matches('\u{feff}')).context("the file is not a JSON object")?);
    let (mut passed, mut failed, mut skipped, mut excepted) = (0, 0, 0, BTreeMap::<_, usize>::new());
    for name in vectors.0.keys() {
        match vectors.judge(name) {
            Ok(Verdict::Passed) => passed += 1,
            Ok(Verdict::Excepted(why)) => *excepted.entry(why).or_default() += 1,
            Ok(Verdict::Unknown) => {
                println!("skipped {name}: no check has this name");
                skipped += 1;
            }
            Err(error) => {
                println!("FAILED {name}: {error:#}");
                failed += 1;
            }
        }
    }
    excepted.iter().for_each(|(why, count)| println!("{count} {why}"));
    println!("{passed} passed, {failed} failed, {skipped} skipped");
    if failed + skipped > 0 || passed == 0 {
        std::process::exit(1);
    }
    Ok(())
}

impl Vectors {
    fn judge(&self, name: &str) -> Result<Verdict> {
        Ok(match later::unspoken(name) {
            Some(part) => Verdict::Excepted(format!("not checked: {part}")),
            None if later::is_extended(self, name)? => Verdict::Excepted("read without their newer fields".into()),
            None if self.check(name)? => Verdict::Passed,
            None => Verdict::Unknown,
        })
    }

    /// Whether any check knows the vector. An error means that it failed.
    fn check(&self, name: &str) -> Result<bool> {
        for check in [
            hostile::check,
            later::check,
            a2a::check,
            beacon::check,
            agents::check,
            connect::check,
            deciding::check,
            learn::check,
            log::check,
            packs::check,
            tasks::check,
            pipes::check,
            discovery::check,
            keys::check,
            sessions::check,
            peering::check,
            space::check,
        ] {
            if check(self, name)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn json(&self, name: &str) -> Result<&Value> {
        self.0.get(name).with_context(|| format!("it needs the vector {name}"))
    }

    fn text(&self, name: &str) -> Result<&str> {
        self.json(name)?.as_str().with_context(|| format!("{name} is not text"))
    }

    fn bytes(&self, name: &str) -> Result<Bytes> {
        Ok(hex::decode(self.text(name)?)?.into())
    }

    fn array<const N: usize>(&self, name: &str) -> Result<[u8; N]> {
        self.bytes(name)?[..].try_into().with_context(|| format!("{name} is not {N} bytes"))
    }

    /// Decodes a vector, and requires that encoding it again gives the same bytes.
    fn decode<T: Wire>(&self, name: &str) -> Result<T> {
        let value = T::from_bytes(&self.bytes(name)?)?;
        self.is(name, &value.to_bytes())?;
        Ok(value)
    }

    /// The same for an entry's payload.
    fn entry<T: Entry>(&self, name: &str) -> Result<T> {
        let entry = payload::decode(&self.bytes(name)?)?;
        self.is(name, &payload::encode(&entry)?)?;
        Ok(entry)
    }

    /// Requires a vector to be the bytes that the product built.
    fn is(&self, name: &str, built: &[u8]) -> Result<()> {
        self.reads(name, &hex::encode(built))
    }

    fn reads(&self, name: &str, built: &str) -> Result<()> {
        ensure!(self.text(name)? == built, "{name} differs from what was built: {built}");
        Ok(())
    }

    fn peer(&self) -> Result<Identity> {
        Identity::from_pkcs8(&self.bytes("private_key_pkcs8")?).context("the peer's key does not load")
    }

    fn candidate(&self) -> Result<Identity> {
        Identity::from_pkcs8(&self.bytes("join_candidate_pkcs8")?).context("the candidate's key does not load")
    }

    fn agent(&self) -> Result<Identity> {
        Identity::from_pkcs8(&self.bytes("agent_private_key_pkcs8")?).context("the agent's key does not load")
    }
}
