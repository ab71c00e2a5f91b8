//! Vectors that the published kit has gained since release 0.4.0.

use agentspaces::connect::wire::{AssetChange, DataQuery, DataResult, InvocationResult};
use agentspaces::identity::verify_ad;
use agentspaces::wire::ad::{AgentCard, PeerAd, SignedAd};
use agentspaces::wire::message::{Ack, Digest, Ping, PullResp, RelayFrame};
use agentspaces::wire::{Bytes, Frame, Wire, payload};
use agentspaces::{Entry, Value};
use anyhow::{Context, Result, bail, ensure};
use as_transport_dtls::pdu::Pdu;

use super::Vectors;

/// What is not spoken here, with how its vectors' names start, after any `adv_`. `spec/README.md` gives the reasons.
const UNSPOKEN: [(&str, &[&str]); 9] = [
    ("WebRTC", &["rtc_"]),
    ("the content swarm", &["content_", "asset_card_content_store"]),
    ("persistent trees", &["pdt_"]),
    ("apps' cards, spilled parts and threads", &["app_card_", "card_spill_", "agent_card_parts"]),
    ("warrants", &["warrants_"]),
    ("typed items of assets", &["data_card_", "data_query_accepts_"]),
    ("relay paths", &["relay_signal_"]),
    ("hinted digests and deltas", &["digest_tree_", "state_delta_recordless"]),
    ("leases and collection as of 0.1.35", &["renew_clamp_", "lapse_horizon_", "horizon_mode_"]),
];
/// Hostile forms of fields that we do not read.
const UNREAD: [&str; 6] =
    ["agent_card_spill", "agent_card_threads", "digest_ids_", "digest_budget_", "pull_resp_remainder_", "digest_tree_"];

/// The part of the protocol that a vector belongs to, if that is not spoken here.
pub(super) fn unspoken(name: &str) -> Option<&'static str> {
    let stem = name.strip_prefix("adv_");
    if stem.is_some_and(|stem| UNREAD.iter().any(|start| stem.starts_with(start))) {
        return Some("bounds on fields that are not read");
    }
    let stem = stem.unwrap_or(name);
    let part = UNSPOKEN.iter().find(|(_, starts)| starts.iter().any(|start| stem.starts_with(start)));
    part.map(|(part, _)| *part).filter(|_| !name.starts_with("content_key_"))
}

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    match name {
        "ack_body_cbor" => _ = v.decode::<Ack>(name)?,
        "pull_resp_body_cbor" => _ = v.decode::<PullResp>(name)?,
        "peer_ad_with_via_hint_cbor" => _ = verify_ad::<PeerAd>(&v.peer()?.sign_ad(&v.decode::<PeerAd>(name)?))?,
        _ if name.starts_with("ack_ha") => _ = v.decode::<Ack>(name)?,
        _ if name.starts_with("ping_ha") && name.ends_with("_body_cbor") => _ = v.decode::<Ping>(name)?,
        _ if name.starts_with("dtls_pdu_") => {
            let (pdu, mut built) = (Pdu::decode(&v.bytes(name)?).ok().flatten(), Vec::new());
            pdu.context("it does not decode")?.encode(&mut built);
            v.is(name, &built)?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Whether this is a record of ours with fields appended, which are passed over. All the others must be kept.
pub(super) fn is_extended(v: &Vectors, name: &str) -> Result<bool> {
    fn record<T: Wire>(bytes: &Bytes) -> Result<Bytes> {
        Ok(T::from_bytes(bytes)?.to_bytes())
    }
    fn entry<T: Entry>(bytes: &Bytes) -> Result<Bytes> {
        Ok(payload::encode(&payload::decode::<T>(bytes)?)?)
    }
    let again = match name {
        "agent_card_ui_cbor" | "agent_card_threads_cbor" | "agent_card_spill_cbor" => record::<AgentCard>,
        "digest_ids_body_cbor" | "digest_ids_frame_cbor" | "digest_get_space_budget_body_cbor" => record::<Digest>,
        "pull_resp_remainder_body_cbor" => record::<PullResp>,
        "relay_frame_with_path_cbor" => record::<RelayFrame>,
        "data_query_cbor" => entry::<DataQuery>,
        "data_result_cbor" | "data_result_items_cbor" => entry::<DataResult>,
        "asset_change_cbor" | "asset_change_item_cbor" => entry::<AssetChange>,
        "asset_invocation_result_cbor" | "asset_invocation_result_item_cbor" => entry::<InvocationResult>,
        _ => return Ok(false),
    };
    let mut bytes = v.bytes(name)?;
    if name.ends_with("_frame_cbor") {
        bytes = Frame::decode(&bytes)?.envelope.body;
    } else if ["agent_card_ui_cbor", "agent_card_threads_cbor"].contains(&name) {
        let peer = v.peer()?;
        verify_ad::<AgentCard>(&SignedAd { signature: peer.sign(&bytes), key: *peer.public_key(), ad: bytes.clone() })?;
    }
    let (Value::Map(theirs), Value::Map(ours)) = (Value::from_bytes(&bytes)?, Value::from_bytes(&again(&bytes)?)?)
    else {
        bail!("it is not a record");
    };
    ensure!(theirs.starts_with(&ours), "a field that we know is lost or changed");
    Ok(theirs.len() > ours.len())
}
