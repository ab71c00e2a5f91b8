//! Vectors of content keys: a sealed payload, an epoch's proof, and a wrap.

use agentspaces::identity::{Commitment, ContentKey, EncryptionKey, Epoch, KeyRing, seal_context};
use agentspaces::keywrap::wire::Binding;
use agentspaces::wire::space::Record;
use agentspaces::wire::{Bytes, PublicKey, Signature, Wire, record};
use anyhow::{Context, Result, ensure};

use super::Vectors;

record! {
    struct Proof { rotator_key: PublicKey = "rotatorKey", signature: Signature = "signature" }
}

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    let entry = || v.decode::<Record>("entry_record_key_epoch_cbor");
    match name {
        "content_key_aad_epoch_2" => {
            let Record { space, id, key_epoch, .. } = entry()?;
            v.reads(name, &seal_context(&space, id, key_epoch.context("the entry names no epoch")?))?;
        }
        "content_key_epoch_2" | "key_epoch_sealed_payload" => {
            let (entry, sealed) = (entry()?, v.bytes("key_epoch_sealed_payload")?);
            let (plain, nonce) = (open(v, &entry)?, *sealed.first_chunk().context("it has no nonce")?);
            v.is("task_payload_cbor", &plain)?;
            let built = ring(v)?.seal(&entry.space, entry.id, &plain, entry.issued.millis, nonce)?;
            ensure!(built == (sealed, entry.key_epoch), "sealing it again gives other bytes");
        }
        "epoch_commitment_cbor" => v.is(name, &epoch(v)?.commitment(&v.text("group_id")?.parse()?).to_bytes())?,
        "epoch_proof_signature" => ensure!(epoch(v)?.is_proved(&v.text("group_id")?.parse()?), "it proves nothing"),
        "agent_encryption_private_key_pkcs8" => v.is("agent_encryption_public_key_raw", &recipient(v)?.public_key())?,
        "wrap_binding_v2_cbor" | "key_wrap_v2_cbor" => {
            v.is("content_key_epoch_2", unwrap(v, &v.bytes("key_wrap_v2_cbor")?)?.raw())?
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// An entry's payload, as a holder of the vectors' key reads it.
pub(super) fn open(v: &Vectors, entry: &Record) -> Result<Bytes> {
    Ok(ring(v)?.open(&entry.space, entry.id, entry.key_epoch, entry.payload.as_ref().context("no payload")?)?)
}

/// The key in a wrap, as the vectors' agent finds it in the vectors' exchange.
pub(super) fn unwrap(v: &Vectors, wrapped: &Bytes) -> Result<ContentKey> {
    let binding = v.decode::<Binding>("wrap_binding_v2_cbor")?.to_bytes();
    recipient(v)?.unwrap(&Wire::from_bytes(wrapped)?, &binding).context("the wrap does not open")
}

/// Why a wrap for another exchange is refused in the vectors' own. It must open in the one that it was made for.
pub(super) fn misbound(v: &Vectors, name: &str) -> Result<Option<String>> {
    let stem = name.trim_end_matches("_cbor").trim_end_matches("_binding");
    let (wrapped, binding) = (v.bytes(&format!("{stem}_cbor"))?, v.decode::<Binding>(&format!("{stem}_binding_cbor"))?);
    recipient(v)?.unwrap(&Wire::from_bytes(&wrapped)?, &binding.to_bytes()).context("it opens nowhere")?;
    Ok(unwrap(v, &wrapped).err().map(|it| it.to_string()))
}

fn recipient(v: &Vectors) -> Result<EncryptionKey> {
    Ok(EncryptionKey::new(*v.bytes("agent_encryption_private_key_pkcs8")?.last_chunk().context("it is too short")?))
}

fn ring(v: &Vectors) -> Result<KeyRing> {
    let ring = KeyRing::default();
    ring.install(epoch(v)?);
    Ok(ring)
}

fn epoch(v: &Vectors) -> Result<Epoch> {
    let (Commitment { epoch, cutover, .. }, rotator) = (v.decode("epoch_commitment_cbor")?, v.peer()?);
    let proof = Proof { rotator_key: *rotator.public_key(), signature: v.array("epoch_proof_signature")? };
    let key = ContentKey::new(v.array("content_key_epoch_2")?);
    Ok(Epoch { number: epoch, rotator: Some(rotator.id().clone()), cutover, proof: Some(proof.to_bytes()), key })
}
