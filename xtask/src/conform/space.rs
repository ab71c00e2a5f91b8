//! Vectors of entries, claims, digests and filters.

use std::sync::Arc;

use agentspaces::space::{Clause, Replica};
use agentspaces::store::MemoryStore;
use agentspaces::wire::payload::{self, Value};
use agentspaces::wire::space::{Claim, Delta, Dot, JoinTicket, Record, SpaceCredential, State};
use agentspaces::wire::{Bytes, GroupId, Kept, Millis, Wire, double_text};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Vectors;

pub(super) const SPACE: &str = "tasks";

#[derive(Serialize, Deserialize)]
struct ResearchTask {
    topic: String,
    priority: i32,
}

#[derive(Deserialize)]
struct FilterCase {
    filter: String,
    value: Value,
    matches: bool,
}

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    Ok(signed(v, name)? || derived(v, name)?)
}

/// A replica of the vectors' space that has been offered these deltas, at the time of the latest stamp in each.
pub(super) fn replica_after(v: &Vectors, deltas: &[Bytes]) -> Result<Result<Replica, agentspaces::space::Error>> {
    let mut replica = Replica::new(Arc::new(MemoryStore::default()), &v.text("group_id")?.parse()?, SPACE, Vec::new());
    for delta in deltas {
        match replica.accept(delta, Delta::from_bytes(delta).map_or(0, |delta| latest(&delta))) {
            Ok(changed) => ensure!(changed, "the replica ignores it"),
            Err(refused) => return Ok(Err(refused)),
        }
    }
    Ok(Ok(replica))
}

pub(super) fn latest(delta: &Delta) -> Millis {
    let stamps = delta.state.iter().flat_map(|state| state.signed_at.iter().chain([&state.lease_stamp]));
    stamps.chain(delta.claim.iter().map(|signed| &signed.claim.stamp)).map(|stamp| stamp.millis).max().unwrap_or(0)
}

/// A delta vector, once it has been rebuilt from its parts and accepted by a replica.
pub(super) fn delta(v: &Vectors, name: &str) -> Result<Delta> {
    let delta: Delta = v.decode(name)?;
    ensure!(delta.state.iter().all(|state| State::to_bytes(state) == state.bytes()), "its state is built differently");
    v.is(name, &Delta::encode(delta.state.as_ref(), delta.claim.as_ref()))?;
    replica_after(v, &[v.bytes(name)?])??;
    Ok(delta)
}

/// The state in the delta that goes with a vector such as `sign_view_key_epoch_cbor`.
fn state(v: &Vectors, variant: &str) -> Result<State> {
    let name = match variant {
        "_cbor" | "_dto_cbor" => "delta_cbor".into(),
        "_agent_cbor" => "delta_agent_signed_cbor".into(),
        _ => format!("delta{variant}"),
    };
    delta(v, &name)?.state.as_deref().cloned().context("the delta has no state")
}

fn signed(v: &Vectors, name: &str) -> Result<bool> {
    if let Some(variant) = name.strip_prefix("sign_view") {
        v.is(name, &state(v, variant)?.record.signed_bytes())?;
    } else if let Some(variant) = name.strip_prefix("state_sign_view") {
        v.is(name, &state(v, variant)?.signed_bytes())?;
    } else if let Some(variant) = name.strip_prefix("entry_state") {
        v.is(name, &state(v, variant)?.to_bytes())?;
    } else if let Some(variant) = name.strip_prefix("entry_record") {
        v.is(name, &state(v, variant)?.record.to_bytes())?;
    } else if name.starts_with("delta_") || name.contains("_delta_") {
        delta(v, name)?;
    } else {
        let claim = || anyhow::Ok(v.decode::<Claim>("take_claim_cbor")?.to_bytes());
        match name {
            "record_signature" => v.is(name, &v.peer()?.sign(&state(v, "_cbor")?.record.signed_bytes()))?,
            "record_signature_agent_key" => v.is(name, &v.agent()?.sign(&state(v, "_cbor")?.record.signed_bytes()))?,
            "state_signature" => v.is(name, &v.peer()?.sign(&state(v, "_cbor")?.signed_bytes()))?,
            "state_signature_agent_key" => v.is(name, &v.agent()?.sign(&state(v, "_agent_cbor")?.signed_bytes()))?,
            "take_claim_cbor" => {
                v.is(name, &delta(v, "claim_delta_cbor")?.claim.context("no claim")?.claim.to_bytes())?
            }
            "take_claim_signature" => v.is(name, &v.peer()?.sign(&claim()?))?,
            "take_claim_agent_signature" => v.is(name, &v.agent()?.sign(&claim()?))?,
            "space_credential_record_cbor" => record_of::<SpaceCredential>(v, name)?,
            "join_ticket_record_cbor" => record_of::<JoinTicket>(v, name)?,
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// Has a replica accept a record in its first state.
fn record_of<T: Wire>(v: &Vectors, name: &str) -> Result<()> {
    let (record, peer) = (v.decode::<Record>(name)?, v.peer()?);
    let (adds, lease_stamp) = (vec![Dot { replica: peer.id().clone(), counter: 1 }], record.issued.clone());
    let first = State { adds, lease_stamp, lease: record.lease.clone(), record, ..state(v, "_cbor")? };
    let first = Kept::new(State { signature: peer.sign(&first.signed_bytes()), ..first });
    replica_after(v, &[Delta::encode(Some(&first), None)])??;
    let payload = first.record.payload.clone().context("no payload")?;
    ensure!(T::from_bytes(&payload)?.to_bytes() == payload, "its payload is built differently");
    Ok(())
}

fn derived(v: &Vectors, name: &str) -> Result<bool> {
    match name {
        "space_id" => v.reads(name, v.text("group_id")?.parse::<GroupId>()?.space(SPACE).as_str())?,
        "task_payload_cbor" => v.is(name, &payload::encode(&payload::decode::<ResearchTask>(&v.bytes(name)?)?)?)?,
        "space_state_hash" | "space_claim_hash" => {
            let mut replica = replica_after(v, &[v.bytes("delta_cbor")?, v.bytes("claim_delta_cbor")?])??;
            let (id, claim, state) =
                (state(v, "_cbor")?.record.id, v.text("space_claim_hash")?, v.text("space_state_hash")?);
            let digest = replica.digest()?.context("no digest")?;
            ensure!(digest == format!("c:{id}={claim}\ne:{id}={state}\n"), "the digest is {digest:?}");
        }
        "java_double_strings" => {
            for (exact, text) in v.json(name)?.as_object().context("not an object")? {
                ensure!(*text == double_text(exact.parse()?), "{exact} is not printed as {text}");
            }
        }
        "filter_grammar_cases" => {
            for case in Vec::<FilterCase>::deserialize(v.json(name)?)? {
                let clause: Clause = case.filter.parse()?;
                let entry = Value::Map(vec![(Value::Text(clause.field().into()), case.value)]);
                ensure!(clause.matches(&entry) == case.matches, "`{}` is wrong about {entry:?}", case.filter);
            }
        }
        "filter_grammar_malformed" => {
            for text in Vec::<String>::deserialize(v.json(name)?)? {
                ensure!(text.parse::<Clause>().is_err(), "`{text}` is accepted");
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}
