//! Packs, offered to a replica.

use std::sync::Arc;

use agentspaces::space::{Counts, Error, Replica};
use agentspaces::store::MemoryStore;
use agentspaces::wire::Wire;
use agentspaces::wire::space::Delta;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Hex, Vectors};

#[derive(Deserialize)]
struct Packs {
    packs: Vec<Hex>,
    counts: [u64; 4],
}

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    if !name.starts_with("packs_") {
        return Ok(false);
    }
    let Packs { packs, counts } = Packs::deserialize(v.json(name)?)?;
    let Counts { available, claimed, completed, ended, .. } = offer(v, &packs)??;
    ensure!([available, claimed, completed, ended] == counts, "it holds {:?}", [available, claimed, completed, ended]);
    Ok(true)
}

pub(super) fn refusal(v: &Vectors, name: &str) -> Result<Option<String>> {
    Ok(offer(v, &Vec::deserialize(v.json(name)?)?)?.err().map(|error| error.to_string()))
}

fn offer(v: &Vectors, packs: &[Hex]) -> Result<Result<Counts, Error>> {
    let now = Delta::from_bytes(&v.bytes("delta_cbor")?)?.state.context("no state")?.record.issued.millis;
    let mut replica =
        Replica::new(Arc::new(MemoryStore::default()), &v.text("group_id")?.parse()?, "tasks", Vec::new());
    let accepted = packs.iter().try_for_each(|pack| replica.accept(&pack.0, now).map(drop));
    Ok(accepted.map(|()| replica.counts().values().next().copied().unwrap_or_default()))
}
