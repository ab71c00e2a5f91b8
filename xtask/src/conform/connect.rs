//! Vectors of connectors.

use agentspaces::connect::wire::{AssetChange, Begun, DataQuery, DataResult, Invocation, InvocationResult};
use agentspaces::wire::payload;
use anyhow::Result;

use super::Vectors;

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    match name {
        "data_query_canonical_hash" => {
            v.reads(name, &payload::decode::<DataQuery>(&v.bytes("data_query_cbor")?)?.hash())?;
        }
        "data_query_cbor" => {
            let DataQuery { asset, parameters, requester, .. } = v.entry(name)?;
            v.is(name, &payload::encode(&DataQuery::new(&asset, parameters, &requester))?)?;
        }
        "data_result_cbor" => _ = v.entry::<DataResult>(name)?,
        "asset_change_cbor" => _ = v.entry::<AssetChange>(name)?,
        "asset_invocation_cbor" => {
            let Invocation { asset, operation, params, invocation_id, .. } = v.entry(name)?;
            v.is(name, &payload::encode(&Invocation::new(&asset, &operation, params, &invocation_id))?)?;
        }
        "asset_invocation_result_cbor" => {
            let result = v.entry::<InvocationResult>(name)?.result;
            v.is(name, &payload::encode(&v.entry::<Invocation>("asset_invocation_cbor")?.answer(Ok(result)))?)?;
        }
        "data_query_digest" => v.reads(name, &v.entry::<DataQuery>("data_query_cbor")?.digest())?,
        "asset_invocation_slot" => v.reads(name, &v.entry::<Invocation>("asset_invocation_cbor")?.slot())?,
        "asset_invocation_begun_cbor" => {
            let request = v.entry::<Invocation>("asset_invocation_cbor")?.digest();
            v.is(name, &payload::encode(&Begun { request })?)?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
