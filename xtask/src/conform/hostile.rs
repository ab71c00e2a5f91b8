//! Vectors that must be refused. Where the file has `adv_reasons`, each must be refused for the reason given there.

use std::time::Duration;

use agentspaces::identity::{verify_ad, verify_founding};
use agentspaces::node::{Config, Credential, Dropped, Node};
use agentspaces::wire::ad::{PeerAd, SignedAd, SignedGroupAd};
use agentspaces::wire::{Bytes, Wire};
use anyhow::{Context, Result, ensure};
use as_sim::Sim;

use super::Vectors;
use super::space::replica_after;

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    let refusal = match name {
        "adv_reasons" => {
            v.json(name)?.as_object().context("not an object")?.keys().try_for_each(|name| v.json(name).map(drop))?;
            return super::trials::check_coverage(v).map(|()| true);
        }
        _ if !name.starts_with("adv_") => return Ok(false),
        _ if v.json(name)?.is_object() => super::trials::refusal(v, name)?,
        _ if name.starts_with("adv_a2a_") => super::a2a::refusal(v, name)?,
        _ if name.ends_with("_delta") => replica_after(v, &[v.bytes(name)?])?.err().map(|it| it.to_string()),
        _ if name.starts_with("adv_frame_") || name == "adv_deep_nesting_cbor" => dropped_by_a_node(v, v.bytes(name)?)?,
        _ if name.starts_with("adv_packs_") => super::packs::refusal(v, name)?,
        _ if name.starts_with("adv_ads_") => super::discovery::refusal(v, v.bytes(name)?)?,
        _ if name.starts_with("adv_group_ad_") => {
            verify_founding(SignedGroupAd::from_bytes(&v.bytes(name)?)?).err().map(|it| it.to_string())
        }
        _ if name.starts_with("adv_peer_ad_") => {
            verify_ad::<PeerAd>(&SignedAd::from_bytes(&v.bytes(name)?)?).err().map(|it| it.to_string())
        }
        _ if name.starts_with("adv_join_credential_") => {
            let (group, candidate) = (v.text("founding_group_id")?.parse()?, v.text("join_candidate")?.parse()?);
            let holds = v.text(name)?.parse::<Credential>()?.holds(v.peer()?.id(), &group, &candidate);
            (!holds).then(|| "it does not admit the candidate".into())
        }
        _ => return Ok(false),
    };
    let refusal = refusal.context("it is accepted")?;
    let expected = v.0.get("adv_reasons").and_then(|reasons| reasons.get(name)?.as_str());
    ensure!(expected.is_none_or(|expected| refusal.contains(expected)), "it is refused for another reason: {refusal}");
    Ok(true)
}

/// Sends a frame to a running node with the vectors' key, and gives the cause that the node counts.
fn dropped_by_a_node(v: &Vectors, frame: Bytes) -> Result<Option<String>> {
    Sim::run(0, async |sim| {
        let config = Config { listen: vec![sim.endpoint("node")], ..Config::default() };
        let node = Node::start(v.peer()?, sim.env("node"), config).await?;
        let mut link = sim.env("sender").transports[0].dial("node").await?;
        link.writer.write(&[frame]).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        // The node is in no group, so that is as far as a sound frame gets.
        let cause = node.local().dropped().into_keys().find(|&cause| cause != Dropped::WrongGroup);
        Ok(cause.map(|cause| cause.as_str().into()))
    })
}
