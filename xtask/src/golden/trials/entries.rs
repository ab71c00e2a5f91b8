//! Trials of records, claims, the states that follow them, agent certificates and space credentials.

use agentspaces::identity::Identity;
use agentspaces::wire::credential::AgentCertificate;
use agentspaces::wire::space::{Claim, Delta, Dot, Record, Scope, SignedClaim, SpaceCredential, State};
use agentspaces::wire::{EntryId, Kept, Stamp, Wire};
use anyhow::Result;

use super::{Step, certificate, revoked_key, revoked_peer, scribe, step};
use crate::golden::space::{delta, sign_both, sign_state, written};
use crate::golden::{HOUR, Kit, NOW};

const CREDENTIAL: &str = "ai.badmonkey.agentspaces.space.replicated.SpaceCredential#v1";

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    records(kit)?;
    claims(kit)?;
    transitions(kit, "renewal", |state| state.lease.expires += HOUR)?;
    transitions(kit, "withdrawal", |state| state.removes = state.adds.clone())?;
    transitions(kit, "completion", |state| state.completed = true)?;
    certificates(kit)?;
    credentials(kit)
}

fn records(kit: &mut Kit) -> Result<()> {
    let (peer, other, _) = kit.cast();
    let (state, founders) = (entry(kit, &other, 1)?, offer(&entry(kit, &peer, 2)?));
    let (sound, withdrawn) = (offer(&state), offer(&withdrawn(&other, &state)));
    let with = |record| State { record, ..state.clone() };
    let forged = offer(&with(Record { payload: Some(true.to_bytes()), ..state.record.clone() }));
    let foreign = sign_both(&other, with(Record { space: kit.group.space("other"), ..state.record.clone() }));
    let moved = sign_state(&other, with(Record { signature: foreign.record.signature, ..state.record.clone() }));
    let late =
        sign_both(&other, with(Record { issued: Stamp { millis: NOW + 1, ..kit.stamp() }, ..state.record.clone() }));
    let [stolen, retired] = ["key-compromise", "retired"].map(|reason| revoked_peer(kit, &other, reason));
    kit.trial("record_forged", "signature", &[], &[&sound], &[&forged]);
    kit.trial("record_replayed", "changes nothing", &[&sound, &withdrawn], &[], &[&sound]);
    kit.trial("record_back_dated", "revoked", &[&stolen], &[&founders], &[&sound]);
    kit.trial("record_transplanted", "signature", &[], &[&sound], &[&offer(&foreign), &offer(&moved)]);
    kit.trial("record_after_retirement", "revoked", &[&retired], &[&sound], &[&offer(&late)]);
    Ok(())
}

fn claims(kit: &mut Kit) -> Result<()> {
    let (peer, other, stranger) = kit.cast();
    let state = entry(kit, &peer, 1)?;
    let (written, first) = (offer(&state), claim(&other, &state, 1));
    let take = |claim: &SignedClaim| step("delta", Delta::encode(None, Some(claim)));
    let (sound, second) = (take(&first), take(&claim(&stranger, &state, 2)));
    let forged = take(&SignedClaim { signature: stranger.sign(&first.claim.to_bytes()), ..first.clone() });
    let early = Claim { stamp: Stamp { millis: NOW - HOUR, ..kit.stamp() }, ..first.claim.clone() };
    let early = take(&SignedClaim { signature: other.sign(&early.to_bytes()), claim: early, ..first.clone() });
    let moved = SignedClaim { signature: claim(&other, &entry(kit, &peer, 2)?, 1).signature, ..first };
    let running = [&written, &second, &revoked_peer(kit, &other, "key-compromise")];
    let [own, ousting] = [&peer, &other].map(|by| take(&claim(by, &state, 3)));
    kit.trial("claim_after_revocation", "revoked", &running, &[&own], &[&ousting]);
    kit.trial("claim_forged", "signature", &[&written], &[&sound], &[&forged]);
    kit.trial("claim_replayed", "changes nothing", &[&written, &sound, &second], &[], &[&sound]);
    kit.trial("claim_back_dated", "older than its entry", &[&written], &[&sound], &[&early]);
    kit.trial("claim_transplanted", "signature", &[&written], &[&sound], &[&take(&moved)]);
    Ok(())
}

/// An entry's issuer is also its holder here, so that one key signs every sort of state.
fn transitions(kit: &mut Kit, structure: &str, change: fn(&mut State)) -> Result<()> {
    let ((peer, other, stranger), name) = (kit.cast(), |form| format!("{structure}_{form}"));
    let changed = |by: &Identity, state: &State, turn: u32| {
        let mut state = state.clone();
        state.lease_stamp.counter += turn;
        change(&mut state);
        sign_state(by, state)
    };
    let sent = |holder, state: State, turn: u32| {
        let claim = state.completed.then(|| claim(holder, &state, turn.into()));
        step("delta", Delta::encode(Some(&Kept::new(state)), claim.as_ref()))
    };
    let (state, founders) = (entry(kit, &other, 1)?, entry(kit, &peer, 2)?);
    let (written, first) = (offer(&state), changed(&other, &state, 1));
    let moved = State { signature: changed(&other, &entry(kit, &other, 3)?, 1).signature, ..first.clone() };
    let (sound, second) = (sent(&other, first, 1), sent(&other, changed(&other, &state, 2), 2));
    let forged = sent(&other, changed(&stranger, &state, 1), 1);
    let stolen = [&written, &offer(&founders), &revoked_peer(kit, &other, "key-compromise")];
    kit.trial(&name("forged"), "signature", &[&written], &[&sound], &[&forged]);
    kit.trial(&name("replayed"), "changes nothing", &[&written, &sound, &second], &[], &[&sound]);
    kit.trial(&name("back_dated"), "revoked", &stolen, &[&sent(&peer, changed(&peer, &founders, 1), 1)], &[&sound]);
    kit.trial(&name("transplanted"), "signature", &[&written], &[&sound], &[&sent(&other, moved, 1)]);
    Ok(())
}

fn certificates(kit: &mut Kit) -> Result<()> {
    let ((peer, other, stranger), key) = (kit.cast(), kit.agent_key.clone());
    let state = entry(kit, &other, 1)?;
    let under = |key: &Identity, certificate: AgentCertificate| {
        let (certificate, signed_at) = (Some(Box::new(certificate)), Some(state.lease_stamp.clone()));
        let (record_certificate, state_certificate, signer) = (certificate.clone(), certificate, Some(scribe(&other)));
        offer(&sign_both(key, State { record_certificate, state_certificate, signer, signed_at, ..state.clone() }))
    };
    let (issued, renewed) = (certificate(&other, &key, NOW), under(&stranger, certificate(&other, &stranger, NOW)));
    let forged = under(&stranger, AgentCertificate { agent_key: *stranger.public_key(), ..issued.clone() });
    let (sound, lapsed) = (under(&key, issued), under(&key, certificate(&other, &key, NOW - 24 * HOUR)));
    let borrowed = under(&key, certificate(&peer, &key, NOW));
    kit.trial("agent_certificate_forged", "signature", &[], &[&sound], &[&forged]);
    kit.trial("agent_certificate_replayed", "does not cover", &[], &[&sound], &[&lapsed]);
    kit.trial("agent_certificate_back_dated", "revoked", &[&revoked_key(kit, &other)], &[&renewed], &[&sound]);
    kit.trial("agent_certificate_transplanted", "does not cover", &[], &[&sound], &[&borrowed]);
    Ok(())
}

fn credentials(kit: &mut Kit) -> Result<()> {
    let (peer, other, stranger) = kit.cast();
    let permit = |issuer: &Identity, holder, space, number| {
        let mut state = entry(kit, issuer, number)?;
        let payload = SpaceCredential { agent: scribe(holder), scopes: vec![Scope::Write, Scope::Take] }.to_bytes();
        (state.record.schema, state.record.payload) = (CREDENTIAL.parse()?, Some(payload));
        state.record.space = kit.group.space(space);
        anyhow::Ok(sign_both(issuer, state))
    };
    let (issued, rumor) = (permit(&peer, &other, "tasks", 1)?, |state: &State| step("rumor", delta(state)));
    let (sound, cancelled) = (rumor(&issued), rumor(&withdrawn(&peer, &issued)));
    let (again, thirds) = (rumor(&permit(&peer, &other, "tasks", 2)?), rumor(&permit(&peer, &stranger, "tasks", 3)?));
    let (forged, foreign) =
        (rumor(&permit(&stranger, &other, "tasks", 4)?), rumor(&permit(&peer, &other, "other", 5)?));
    let write = rumor(&entry(kit, &other, 6)?);
    kit.cbor("space_credential_record", &issued.record);
    kit.trial("space_credential_forged", "does not admit", &[&thirds], &[&sound, &write], &[&forged, &write]);
    kit.trial("space_credential_replayed", "does not admit", &[&cancelled], &[&again, &write], &[&sound, &write]);
    kit.trial("space_credential_back_dated", "does not admit", &[&sound, &cancelled], &[&again, &write], &[&write]);
    kit.trial("space_credential_transplanted", "does not admit", &[&thirds], &[&sound, &write], &[&foreign, &write]);
    Ok(())
}

/// An entry by the scribe of `peer`.
fn entry(kit: &Kit, peer: &Identity, number: u8) -> Result<State> {
    let (mut state, agent) = (written(kit)?, scribe(peer));
    (state.record.id, state.issuer_key) = (EntryId::new(NOW, [number; 10]), *peer.public_key());
    (state.record.issuer, state.record.lease.holder, state.lease.holder) = (agent.clone(), agent.clone(), agent);
    state.adds = vec![Dot { replica: peer.id().clone(), counter: number.into() }];
    Ok(sign_both(peer, state))
}

fn withdrawn(peer: &Identity, state: &State) -> State {
    sign_state(peer, State { removes: state.adds.clone(), ..state.clone() })
}

fn claim(peer: &Identity, State { record, .. }: &State, epoch: i64) -> SignedClaim {
    let (entry, space, stamp) = (record.id, record.space.clone(), record.issued.clone());
    let claim = Claim { entry, space, epoch, stamp, holder: scribe(peer), bid: 0.0, expires: NOW + HOUR };
    SignedClaim { signature: peer.sign(&claim.to_bytes()), claim, holder_key: *peer.public_key(), certificate: None }
}

fn offer(state: &State) -> Step {
    step("delta", delta(state))
}
