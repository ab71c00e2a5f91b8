//! Vectors of content keys, and trials of an epoch's proof, a wrap and a sealed payload.

use agentspaces::identity::{EncryptionKey, Epoch, Identity, Wrapped};
use agentspaces::keywrap::wire::Binding;
use agentspaces::wire::credential::AgentCertificate;
use agentspaces::wire::space::{Record, State};
use agentspaces::wire::{Bytes, EntryId, GroupId, Timestamp, Wire};
use anyhow::{Context, Result};

use super::space::{delta, sign_both, written};
use super::trials::{certificate, elsewhere, step};
use super::{HOUR, Kit, NOW, rng, secret};
use crate::conform::Minted;

/// What precedes an X25519 secret in PKCS#8.
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x6e\x04\x22\x04\x20";

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    let epoch = mint(&kit.peer, &kit.group, 2);
    let commitment = epoch.commitment(&kit.group);
    kit.bytes("content_key_epoch_2", epoch.key.raw());
    kit.cbor("epoch_commitment", &commitment);
    kit.bytes("epoch_proof_signature", kit.peer.sign(&commitment.to_bytes()));
    proofs(kit, &epoch);
    sealed(kit, &epoch)?;
    wraps(kit, &epoch)
}

fn proofs(kit: &mut Kit, epoch: &Epoch) {
    let served = |Epoch { number, rotator, cutover, proof, key }: Epoch| {
        step("epoch", Minted { epoch: number, rotator, cutover, proof, key: *key.raw() }.to_bytes())
    };
    let (sound, older) = (served(epoch.clone()), mint(&kit.peer, &kit.group, 1));
    let swapped = served(Epoch { key: older.key.clone(), ..epoch.clone() });
    let hastened = served(Epoch { cutover: Timestamp::from_millis(NOW - HOUR), ..epoch.clone() });
    let [usurped, foreign, newer] =
        [mint(&kit.other, &kit.group, 3), mint(&kit.peer, &elsewhere(), 2), mint(&kit.peer, &kit.group, 3)].map(served);
    kit.trial("epoch_proof_forged", "not taken", &[], &[&sound], &[&swapped, &usurped]);
    kit.trial("epoch_proof_replayed", "nothing is sealed", &[&sound], &[&newer], &[&served(older)]);
    kit.trial("epoch_proof_back_dated", "not taken", &[], &[&sound], &[&hastened]);
    kit.trial("epoch_proof_transplanted", "not taken", &[], &[&sound], &[&foreign]);
}

fn sealed(kit: &mut Kit, epoch: &Epoch) -> Result<()> {
    let state = written(kit)?;
    let context = format!("{}|{}|2", state.record.space, state.record.id);
    let payload = epoch.key.seal(state.record.payload.as_ref().context("no payload")?, context.as_bytes(), [7; 12]);
    let record = Record { payload: Some(payload.clone()), key_epoch: Some(2), ..state.record.clone() };
    let state = sign_both(&kit.peer, State { record, ..state });
    kit.json("content_key_aad_epoch_2", context);
    kit.bytes("key_epoch_sealed_payload", &payload);
    kit.bytes("sign_view_key_epoch_cbor", state.record.signed_bytes());
    kit.cbor("entry_record_key_epoch", &state.record);
    kit.bytes("delta_key_epoch_cbor", delta(&state));

    let (record, read) = (state.record, |record: Record| step("sealed", record.to_bytes()));
    for (form, hostile) in [
        ("forged", Record { payload: Some(altered(&payload)), ..record.clone() }),
        ("replayed", Record { id: EntryId::new(NOW + 1, *b"golden ids"), ..record.clone() }),
        ("transplanted", Record { space: kit.group.space("other"), ..record.clone() }),
    ] {
        kit.trial(&format!("sealed_payload_{form}"), "does not open", &[], &[&read(record.clone())], &[&read(hostile)]);
    }
    Ok(())
}

fn wraps(kit: &mut Kit, epoch: &Epoch) -> Result<()> {
    let recipient = EncryptionKey::new(secret("encryption")).public_key();
    let unsigned = AgentCertificate { encryption_key: Some(recipient), ..certificate(&kit.peer, &kit.agent_key, NOW) };
    let signature = kit.peer.sign(&unsigned.signed_bytes());
    kit.bytes("agent_encryption_private_key_pkcs8", [PKCS8_PREFIX, &secret("encryption")].concat());
    kit.bytes("agent_encryption_public_key_raw", recipient);
    kit.bytes("agent_certificate_with_encryption_unsigned_cbor", unsigned.signed_bytes());
    kit.bytes("agent_certificate_with_encryption_signature", signature);
    kit.cbor("agent_certificate_with_encryption", &AgentCertificate { peer_signature: Some(signature), ..unsigned });

    let binding = Binding {
        group: kit.group.clone(),
        holder: kit.other.id().clone(),
        requester: kit.peer.id().clone(),
        nonce: 7,
        epoch: Some(2),
        rotator: Some(kit.peer.id().to_string()),
        agent: Some(kit.agent.clone()),
    };
    let wrap = |it: Binding| epoch.key.wrap(&recipient, &it.to_bytes(), &mut rng("wrap")).context("a weak key");
    let (sound, offered) = (wrap(binding.clone())?, |wrapped: &Wrapped| step("wrap", wrapped.to_bytes()));
    kit.cbor("wrap_binding_v2", &binding);
    kit.cbor("key_wrap_v2", &sound);
    for (form, hostile) in [
        ("forged", Wrapped { sealed: altered(&sound.sealed), ..sound.clone() }),
        ("replayed", wrap(Binding { nonce: 6, ..binding.clone() })?),
        ("transplanted", wrap(Binding { group: elsewhere(), ..binding })?),
    ] {
        kit.trial(&format!("key_wrap_{form}"), "does not open", &[], &[&offered(&sound)], &[&offered(&hostile)]);
    }
    Ok(())
}

fn mint(rotator: &Identity, group: &GroupId, number: i64) -> Epoch {
    Epoch::mint(rotator, group, number, NOW, &mut rng(&format!("epoch {number}")))
}

fn altered(sealed: &[u8]) -> Bytes {
    sealed.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == sealed.len() / 2)).collect()
}
