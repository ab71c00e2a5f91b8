//! The tasks that the benchmarks write, and their right results. Each follows from its number.

use std::hash::BuildHasher;
use std::time::Duration;

use agentspaces::space::{Signing, Spaces};
use agentspaces::{Draft, Value};
use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

pub(super) const SPACE: &str = "bench";
pub(super) const TASK: &str = "bench.Task#v1";
pub(super) const RESULT: &str = "bench.Result#v1";

/// A task that JSON can hold.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) number: u64,
    pub(super) key: u64,
    body: String,
}

agentspaces::entry!(Record = "bench.Task#v1");

/// What a run's records are like.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Records {
    pub(super) bytes: usize,
    /// How many different keys there are.
    pub(super) keys: u64,
}

impl Records {
    pub(super) const SMALL: Self = Self { bytes: 256, keys: 1000 };

    pub(super) fn record(self, number: u64) -> Record {
        const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
        let mut body = noise(number, self.bytes);
        body.iter_mut().for_each(|byte| *byte = LETTERS[usize::from(*byte & 63)]);
        Record { number, key: number % self.keys, body: String::from_utf8(body).expect("the letters are ASCII") }
    }

    pub(super) fn drafts(self, numbers: impl Iterator<Item = u64>) -> Result<Vec<Draft>> {
        numbers.map(|number| Ok(Draft::new(&self.record(number))?)).collect()
    }
}

/// Bytes that do not compress.
pub(super) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// A task's one right result: 64 bytes for a task of bytes, and a record for itself.
pub(super) fn answer(task: Value) -> Value {
    match task {
        Value::Bytes(bytes) => Value::Bytes(noise(FxBuildHasher.hash_one(&bytes[..]), 64).into()),
        record => record,
    }
}

pub(super) fn draft(schema: &str, value: &Value, lease: Option<Duration>) -> Result<Draft, agentspaces::space::Error> {
    Ok(lease.into_iter().fold(Draft::named(schema, value)?, Draft::lease))
}

pub(super) fn space_names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| if number == 0 { SPACE.into() } else { format!("{SPACE}-{number}") })
}

/// How many entries of a type are available, in all spaces together.
pub(super) async fn available(spaces: &Spaces, schema: &str) -> Result<u64> {
    let (spaces, schema) = (spaces.status().await?, schema.parse()?);
    Ok(spaces.iter().filter_map(|space| space.types.get(&schema)).map(|counts| counts.available).sum())
}

pub(super) fn signing(text: &str) -> Result<Signing, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "write single or batched")
}
