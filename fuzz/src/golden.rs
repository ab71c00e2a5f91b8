//! The conformance vectors, and the keys, group and time that they were made with.

use std::sync::LazyLock;

use as_identity::Identity;
use as_wire::{Bytes, GroupId, Millis, sha256};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;

pub(crate) const NOW: Millis = 1_798_761_600_000;
pub(crate) const SPACE: &str = "tasks";

pub(crate) static PEER: LazyLock<Identity> = LazyLock::new(|| identity("peer"));
pub(crate) static OTHER: LazyLock<Identity> = LazyLock::new(|| identity("other"));
pub(crate) static GROUP: LazyLock<GroupId> = LazyLock::new(|| GroupId::of(text("group_text").as_bytes()));

static VECTORS: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../golden/wire-v3.json")).expect("the vectors are JSON"));

pub(crate) fn text(name: &str) -> &'static str {
    VECTORS[name].as_str().expect("the vector is text")
}

pub(crate) fn bytes(name: &str) -> Bytes {
    hex::decode(text(name)).expect("the vector is hex").into()
}

/// The byte strings of each vector that has any.
pub(crate) fn stories() -> impl Iterator<Item = Vec<Bytes>> {
    let decode = |vector| strings(vector).into_iter().flat_map(hex::decode).map(Bytes::from).collect::<Vec<_>>();
    VECTORS.as_object().into_iter().flat_map(|all| all.values()).map(decode).filter(|story| !story.is_empty())
}

/// Every string that is not hex.
pub(crate) fn texts() -> impl Iterator<Item = &'static str> {
    strings(&VECTORS).into_iter().filter(|text| hex::decode(text).is_err())
}

pub(crate) fn rng() -> StdRng {
    StdRng::seed_from_u64(0)
}

fn identity(label: &str) -> Identity {
    Identity::from_seed(&sha256(format!("agentspaces golden {label}").as_bytes()))
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}
