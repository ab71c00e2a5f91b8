//! Vectors that must be refused. Where the file has `adv_reasons`, each must be refused for the reason given there.

use std::time::Duration;

use agentspaces::identity::revocation::{Revocations, Stream};
use agentspaces::identity::{Identity, verify_ad, verify_founding};
use agentspaces::node::{Config, Credential, Dropped, Node};
use agentspaces::wire::ad::{CredentialRevocation, PeerAd, SignedAd, SignedGroupAd};
use agentspaces::wire::space::Delta;
use agentspaces::wire::{Bytes, Frame, Timestamp, Wire};
use anyhow::{Context, Result, ensure};
use as_sim::Sim;

use super::Vectors;
use super::space::{latest, replica_after};

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    let refusal = match name {
        "adv_reasons" => {
            v.json(name)?.as_object().context("not an object")?.keys().try_for_each(|name| v.json(name).map(drop))?;
            return super::trials::check_coverage(v).map(|()| true);
        }
        // These are what the hostile vectors were made with.
        "adv_forger_private_key_pkcs8" | "adv_forger_public_key_raw" => {
            let forger = Identity::from_pkcs8(&v.bytes("adv_forger_private_key_pkcs8")?).context("it does not load")?;
            return v.is("adv_forger_public_key_raw", forger.public_key()).map(|()| true);
        }
        "adv_frame_wrong_destination_to" => {
            let to = Frame::decode(&v.bytes("adv_frame_wrong_destination")?)?.envelope.to;
            return v.reads(name, to.context("the frame is for anyone")?.as_str()).map(|()| true);
        }
        // The kit has kept these two under their old names since it came to refuse them.
        "delta_with_certificate_cbor" | "adv_legacy_state_on_attested_entry_delta_cbor" => refused(v, v.bytes(name)?)?,
        "entry_state_with_certificate_cbor" | "adv_legacy_state_on_attested_entry_dto_cbor" => {
            refused(v, Delta::encode(Some(&v.decode(name)?), None))?
        }
        "adv_key_epoch_relabelled_record_cbor" => {
            let state = v.decode::<Delta>("adv_key_epoch_relabelled_delta")?.state.context("the delta has no state")?;
            v.is(name, &state.record.to_bytes())?;
            refused(v, Delta::encode(Some(&state), None))?
        }
        // Its fault is its date, as a receiver sees it at the time of the other vectors.
        "adv_agent_state_drift_delta" => {
            let now = v.text("certificate_verify_at")?.parse::<Timestamp>()?.millis();
            replica_after(v, &[])??.accept(&v.bytes(name)?, now).err().map(|it| it.to_string())
        }
        "adv_claim_predates_issue_delta" => {
            let (entry, claim) = (v.bytes("delta_cbor")?, v.bytes(name)?);
            let now = latest(&Delta::from_bytes(&entry)?);
            replica_after(v, &[entry])??.accept(&claim, now).err().map(|it| it.to_string())
        }
        "adv_credential_revocation_cross_issuer_cbor" => {
            let (signed, founder) = (v.bytes(name)?, Some(v.peer()?.id().clone()));
            let now = CredentialRevocation::from_bytes(&SignedAd::from_bytes(&signed)?.ad)?.issued.millis();
            let revocations = Revocations::new(v.text("group_id")?.parse()?, founder, None);
            revocations.accept(Stream::Credentials, &signed, now).err().map(|it| it.to_string())
        }
        _ if !name.starts_with("adv_") => return Ok(false),
        _ if name.starts_with("adv_key_wrap_wrong_") => super::keys::misbound(v, name)?,
        _ if v.json(name)?.is_object() => super::trials::refusal(v, name)?,
        _ if name.starts_with("adv_a2a_") => super::a2a::refusal(v, name)?,
        _ if name.ends_with("_delta") => refused(v, v.bytes(name)?)?,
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

fn refused(v: &Vectors, delta: Bytes) -> Result<Option<String>> {
    Ok(replica_after(v, &[delta])?.err().map(|it| it.to_string()))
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
