//! Vectors of entries, claims and certificates.

use std::time::Duration;

use agentspaces::identity::Identity;
use agentspaces::wire::credential::AgentCertificate;
use agentspaces::wire::space::{Claim, Delta, Dot, Lease, LeaseKind, Record, SignedClaim, State, state_hash};
use agentspaces::wire::{Bytes, EntryId, Kept, Stamp, Timestamp, Wire, payload};
use anyhow::Result;
use serde::Serialize;

use super::{HOUR, Kit, NOW, flipped, now};

#[derive(Serialize)]
struct Task {
    topic: &'static str,
    priority: i32,
}

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    let (state, claim) = (written(kit)?, claimed(kit));
    kit.json("space_id", state.record.space.to_string());
    kit.bytes("task_payload_cbor", state.record.payload.clone().unwrap_or_default());
    kit.bytes("sign_view_cbor", state.record.signed_bytes());
    kit.bytes("record_signature", state.record.signature);
    kit.bytes("state_sign_view_cbor", state.signed_bytes());
    kit.bytes("state_signature", state.signature);
    kit.cbor("entry_state_dto", &state);
    kit.cbor("take_claim", &claim.claim);
    kit.bytes("take_claim_signature", claim.signature);
    kit.json("space_state_hash", format!("{:x}", state_hash(&state.adds, &[], &state.lease_stamp, false)));
    kit.json("space_claim_hash", claim.claim.digest_text());

    let lease_stamp = Stamp { millis: NOW + 60_000, ..kit.stamp() };
    let renewed =
        State { lease: Lease { expires: NOW + 2 * HOUR, ..state.lease.clone() }, lease_stamp, ..state.clone() };
    let cancelled = State { removes: state.adds.clone(), ..state.clone() };
    let completed = sign_state(&kit.peer, State { completed: true, ..state.clone() });
    kit.bytes("delta_cbor", delta(&state));
    kit.bytes("delta_renew_cbor", delta(&sign_state(&kit.peer, renewed)));
    kit.bytes("delta_cancel_cbor", delta(&sign_state(&kit.peer, cancelled)));
    kit.bytes("delta_complete_cbor", Delta::encode(Some(&Kept::new(completed.clone())), Some(&claim)));
    kit.bytes("claim_delta_cbor", Delta::encode(None, Some(&claim)));

    hostile_states(kit, &state, &claim, completed);
    hostile_claims(kit, &claim);
    agent_signed(kit, state, claim)
}

pub(super) fn written(kit: &Kit) -> Result<State> {
    let lease = Lease { holder: kit.agent.clone(), expires: NOW + HOUR, kind: LeaseKind::Write };
    let record = Record {
        id: entry_id(),
        space: kit.group.space("tasks"),
        schema: "golden.Task#v1".parse()?,
        payload: Some(payload::encode(&Task { topic: "tides", priority: -2 })?),
        payload_ref: None,
        issuer: kit.agent.clone(),
        issued: kit.stamp(),
        lease: lease.clone(),
        tags: [("region".into(), "eu".into()), ("tier".into(), "2".into())].into(),
        signature: [0; 64],
        key_epoch: None,
    };
    let state = State {
        record,
        issuer_key: *kit.peer.public_key(),
        adds: vec![Dot { replica: kit.peer.id().clone(), counter: NOW * 1000 }],
        removes: Vec::new(),
        lease_stamp: kit.stamp(),
        lease,
        completed: false,
        signature: [0; 64],
        record_certificate: None,
        state_certificate: None,
        signer: None,
        signed_at: None,
    };
    Ok(sign_both(&kit.peer, state))
}

pub(super) fn claimed(kit: &Kit) -> SignedClaim {
    let (space, holder) = (kit.group.space("tasks"), kit.agent.clone());
    let claim =
        Claim { entry: entry_id(), space, epoch: 1, stamp: kit.stamp(), holder, bid: 1.5e-5, expires: NOW + 30_000 };
    SignedClaim {
        signature: kit.peer.sign(&claim.to_bytes()),
        claim,
        holder_key: *kit.peer.public_key(),
        certificate: None,
    }
}

fn hostile_states(kit: &mut Kit, state: &State, claim: &SignedClaim, completed: State) {
    let (peer, edit) = (kit.peer.clone(), |change: &dyn Fn(&mut State)| edited(state, change));
    let stranger = Dot { replica: kit.other.id().clone(), counter: 1 };
    let by_stranger = Kept::new(sign_state(&kit.other, completed.clone()));
    for (name, reason, bytes) in [
        ("payload_altered", "signature", delta(&edit(&|it| it.record.payload = Some(Bytes::from_static(b"\xf6"))))),
        ("tag_removed", "signature", delta(&edit(&|it| it.record.tags.clear()))),
        ("lease_extended", "signature", delta(&edit(&|it| it.lease.expires += HOUR))),
        ("forged_cancel", "signature", delta(&sign_state(&kit.other, edit(&|it| it.removes = it.adds.clone())))),
        (
            "other_key",
            "not the named peer's",
            delta(&sign_both(&kit.other, edit(&|it| it.issuer_key = *kit.other.public_key()))),
        ),
        (
            "other_space",
            "another space",
            delta(&sign_both(&peer, edit(&|it| it.record.space = kit.group.space("other")))),
        ),
        ("foreign_dot", "dot", delta(&sign_state(&peer, edit(&|it| it.adds.push(stranger.clone()))))),
        ("no_payload", "payload", delta(&sign_both(&peer, edit(&|it| it.record.payload = None)))),
        ("from_the_future", "ahead", delta(&sign_both(&peer, edit(&|it| it.record.issued.millis += HOUR)))),
        ("completed_unclaimed", "no claim", delta(&completed)),
        ("completed_by_stranger", "signature", Delta::encode(Some(&by_stranger), Some(claim))),
    ] {
        kit.hostile(&format!("state_{name}_delta"), reason, hex::encode(bytes));
    }
}

fn hostile_claims(kit: &mut Kit, sound: &SignedClaim) {
    let signed = |change: &dyn Fn(&mut Claim)| {
        let claim = edited(&sound.claim, change);
        Delta::encode(None, Some(&SignedClaim { signature: kit.peer.sign(&claim.to_bytes()), claim, ..sound.clone() }))
    };
    for (name, reason, bytes) in [
        (
            "bad_signature",
            "signature",
            Delta::encode(None, Some(&edited(sound, &|it| it.signature = flipped(it.signature)))),
        ),
        (
            "transplanted",
            "another entry",
            Delta { state: None, claim_entry: Some(EntryId::MAX), claim: Some(sound.clone()) }.to_bytes(),
        ),
        ("other_space", "another space", signed(&|it| it.space = kit.group.space("other"))),
        ("nan_bid", "impossible", signed(&|it| it.bid = f64::NAN)),
        ("epoch_zero", "impossible", signed(&|it| it.epoch = 0)),
        ("epoch_jump", "jumps", signed(&|it| it.epoch = (1 << 20) + 1)),
        ("eternal", "over a day", signed(&|it| it.expires = i64::MAX)),
    ] {
        kit.hostile(&format!("claim_{name}_delta"), reason, hex::encode(bytes));
    }
}

fn agent_signed(kit: &mut Kit, state: State, claim: SignedClaim) -> Result<()> {
    let (peer, key, agent, other_agent) =
        (kit.peer.clone(), kit.agent_key.clone(), kit.agent.clone(), kit.peer.id().agent("other")?);
    let (agent_key, ttl) = (*key.public_key(), Duration::from_hours(24));
    let blank = AgentCertificate {
        agent: agent.clone(),
        agent_key,
        issued: now(),
        ttl,
        peer_signature: None,
        encryption_key: None,
    };
    let certify = |by: &Identity, it: AgentCertificate| AgentCertificate {
        peer_signature: Some(by.sign(&it.signed_bytes())),
        ..it
    };
    let certificate = certify(&peer, blank.clone());
    kit.bytes("agent_private_key_pkcs8", key.to_pkcs8());
    kit.bytes("agent_public_key_raw", agent_key);
    kit.json("certificate_verify_at", now().to_string());
    kit.bytes("agent_certificate_unsigned_cbor", certificate.signed_bytes());
    kit.cbor("agent_certificate", &certificate);

    let signed_at = Some(kit.stamp());
    let attested = |certificate: &AgentCertificate| {
        let certificate = Some(Box::new(certificate.clone()));
        let (signer, signed_at) = (Some(agent.clone()), signed_at.clone());
        State {
            record_certificate: certificate.clone(),
            state_certificate: certificate,
            signer,
            signed_at,
            ..state.clone()
        }
    };
    let claim_by = |by: &Identity| {
        let (signature, certificate) = (by.sign(&claim.claim.to_bytes()), Some(Box::new(certificate.clone())));
        Delta::encode(None, Some(&SignedClaim { signature, certificate, ..claim.clone() }))
    };
    let sound = sign_both(&key, attested(&certificate));
    kit.bytes("delta_agent_signed_cbor", delta(&sound));
    kit.bytes("state_sign_view_agent_cbor", sound.signed_bytes());
    kit.bytes("claim_delta_with_certificate_cbor", claim_by(&key));

    let under = |by: &Identity, certificate| delta(&sign_both(&key, attested(&certify(by, certificate))));
    let lapsed = AgentCertificate { issued: Timestamp::from_millis(NOW - 24 * HOUR), ..blank.clone() };
    let downgraded = State { state_certificate: None, signer: None, signed_at: None, ..sound.clone() };
    for (name, reason, bytes) in [
        ("cert_wrong_peer", "signature", under(&kit.other, blank.clone())),
        ("cert_wrong_agent", "does not cover", under(&peer, AgentCertificate { agent: other_agent.clone(), ..blank })),
        ("cert_expired", "does not cover", under(&peer, lapsed)),
        ("cert_uncertified_key", "signature", delta(&sign_both(&kit.other, sound.clone()))),
        ("cert_peer_signed_record", "signature", delta(&sign_state(&key, sign_both(&peer, sound.clone())))),
        ("agent_state_peer_key", "its own key", delta(&sign_state(&peer, downgraded))),
        (
            "agent_state_wrong_signer",
            "acting party",
            delta(&sign_state(&key, State { signer: Some(other_agent), ..sound })),
        ),
        ("claim_cert_peer_signed", "signature", claim_by(&peer)),
    ] {
        kit.hostile(&format!("{name}_delta"), reason, hex::encode(bytes));
    }
    Ok(())
}

fn entry_id() -> EntryId {
    EntryId::new(NOW, *b"golden ids")
}

fn edited<T: Clone>(value: &T, change: &dyn Fn(&mut T)) -> T {
    let mut value = value.clone();
    change(&mut value);
    value
}

pub(super) fn sign_state(key: &Identity, state: State) -> State {
    State { signature: key.sign(&state.signed_bytes()), ..state }
}

pub(super) fn sign_both(key: &Identity, mut state: State) -> State {
    state.record.signature = key.sign(&state.record.signed_bytes());
    sign_state(key, state)
}

pub(super) fn delta(state: &State) -> Bytes {
    Delta::encode(Some(&Kept::new(state.clone())), None)
}
