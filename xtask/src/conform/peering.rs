//! Vectors of identities, frames, foundings, advertisements and certificates.

use agentspaces::identity::revocation::{Revocations, Stream};
use agentspaces::identity::{authenticate, certified_key, verify_ad, verify_founding};
use agentspaces::node::{Credential, Founding, Ticket};
use agentspaces::wire::ad::{Advertisement, AgentCard, AssetCard, CapabilityAd, CredentialRevocation, GroupAd, PeerAd};
use agentspaces::wire::ad::{Revocation, SignedAd, SignedGroupAd, SpaceAd, StoredAd};
use agentspaces::wire::credential::AgentCertificate;
use agentspaces::wire::message::{Digest, Message, Ping, RelayFrame, Rumor};
use agentspaces::wire::{
    Bytes, Envelope, Frame, GroupId, MAX_FRAME_BYTES, Name, Stamp, Timestamp, VERSION, Wire, content_id,
};
use anyhow::{Context, Result, bail, ensure};

use super::Vectors;

/// The text behind the published kit's `group_id`.
const PUBLISHED_FOUNDING: &str = "research-fleet-demo-v1";

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    Ok(identities(v, name)?
        || frames(v, name)?
        || foundings(v, name)?
        || advertisements(v, name)?
        || certificates(v, name)?)
}

fn identities(v: &Vectors, name: &str) -> Result<bool> {
    match name {
        "wire_version" => ensure!(*v.json(name)? == VERSION),
        "max_frame_bytes" => ensure!(*v.json(name)? == MAX_FRAME_BYTES),
        "private_key_pkcs8" => v.is(name, &v.peer()?.to_pkcs8()).and(v.is("public_key_raw", v.peer()?.public_key()))?,
        "agent_private_key_pkcs8" => v.is("agent_public_key_raw", v.agent()?.public_key())?,
        "public_key_raw" => v.is(name, v.peer()?.public_key())?,
        "agent_public_key_raw" => v.is(name, v.agent()?.public_key())?,
        "peer_id" => v.reads(name, v.peer()?.id().as_str())?,
        "group_id" | "group_text" => {
            let founding = Founding::Text(v.text("group_text").unwrap_or(PUBLISHED_FOUNDING).into());
            v.reads("group_id", founding.id().as_str())?;
        }
        "hlc_encoded" => v.reads(name, &v.text(name)?.parse::<Stamp>()?.to_string())?,
        _ => return Ok(false),
    }
    Ok(true)
}

fn frames(v: &Vectors, name: &str) -> Result<bool> {
    match name {
        "ping_body_cbor" => v.is(name, &Ping::new(v.decode::<Ping>(name)?.nonce).to_bytes())?,
        "digest_body_cbor" => {
            v.is(name, &Message::digests(v.decode::<Digest>(name)?.digests.context("no digests")?).to_bytes())?
        }
        "intro_rumor_body_cbor" => {
            let rumor: Rumor = v.decode(name)?;
            let ad = verify_ad::<PeerAd>(&SignedAd::from_bytes(&rumor.payload)?)?;
            ensure!(rumor.item == format!("peer:{}:{}", ad.issuer, ad.issued.millis()));
        }
        "relay_frame_body_cbor" => signed_frame(v, &v.decode::<RelayFrame>(name)?.frame)?,
        "ping_envelope_signature" => {
            v.is(name, &v.peer()?.sign(&v.decode::<Envelope>("ping_envelope_cbor")?.to_bytes()))?
        }
        _ if name.ends_with("_envelope_cbor") => body(&v.decode(name)?)?,
        _ if name.ends_with("_frame_cbor") && !name.starts_with("aggregate_") => signed_frame(v, &v.bytes(name)?)?,
        _ => return Ok(false),
    }
    Ok(true)
}

fn signed_frame(v: &Vectors, bytes: &Bytes) -> Result<()> {
    let envelope = authenticate(vec![Frame::decode(bytes)?], None).remove(0)?.into_inner();
    body(&envelope)?;
    ensure!(v.peer()?.sign_frame(envelope).to_bytes() == bytes, "signing its envelope gives another frame");
    Ok(())
}

fn body(envelope: &Envelope) -> Result<()> {
    let message = envelope.message()?;
    ensure!(message.to_bytes() == envelope.body, "its body is built differently");
    if let Message::PipeData(data) = message { super::pipes::datagram(&data) } else { Ok(()) }
}

fn foundings(v: &Vectors, name: &str) -> Result<bool> {
    let built = || anyhow::Ok(v.peer()?.sign_founding(v.decode::<GroupAd>("group_ad_cbor")?));
    match name {
        "group_ad_cbor" => v.is(name, &built()?.ad.to_bytes())?,
        "founding_fields_cbor" => v.is(name, &built()?.ad.founding_fields())?,
        "founding_signature" => v.is(name, &built()?.signature)?,
        "founding_document_cbor" => v.is(name, &built()?.ad.founding_document(&built()?.signature))?,
        "founding_group_id" => v.reads(name, built()?.ad.group.as_str())?,
        "founding_ad_id" => v.reads(name, &built()?.ad.id.to_string())?,
        "signed_group_ad_cbor" => ensure!(*verify_founding(v.decode::<SignedGroupAd>(name)?)? == built()?),
        "join_credential_founder" | "join_credential_delegated" | "join_candidate" => {
            let (candidate, group) = (v.text("join_candidate")?.parse()?, built()?.ad.group);
            for name in ["join_credential_founder", "join_credential_delegated"] {
                let credential: Credential = v.text(name)?.parse()?;
                v.reads(name, &credential.to_string())?;
                ensure!(credential.holds(v.peer()?.id(), &group, &candidate), "{name} does not admit the candidate");
            }
        }
        "join_candidate_pkcs8" => v.reads("join_candidate", v.candidate()?.id().as_str())?,
        "ticket" | "ticket_sealed" => {
            let ticket: Ticket = v.text(name)?.parse()?;
            v.reads(name, &ticket.to_string())?;
            ensure!(ticket.is_sealed() == (name == "ticket_sealed"), "it is wrong about sealing");
            v.reads("join_credential_delegated", &ticket.credential(&v.text("join_candidate")?.parse()?).to_string())?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn advertisements(v: &Vectors, name: &str) -> Result<bool> {
    let stem = name.trim_start_matches("signed_").trim_end_matches("_cbor").trim_end_matches("_signature");
    let group = || anyhow::Ok(v.text("group_id")?.parse::<GroupId>()?);
    match stem {
        "peer_ad" => ensure!(advertisement::<PeerAd>(v, name, stem)?.id == Name::peer(&group()?, v.peer()?.id())),
        "space_ad" => {
            advertisement::<SpaceAd>(v, name, stem).and_then(|ad| named(&ad.id, &Name::space(&ad.group, &ad.name)))?
        }
        "space_ad_space_id" => v.reads(name, &content_id(&v.decode::<SpaceAd>("space_ad_cbor")?.to_bytes()))?,
        "capability_ad" => _ = advertisement::<CapabilityAd>(v, name, stem)?,
        "asset_card" => _ = advertisement::<AssetCard>(v, name, stem)?,
        "revocation" => {
            let ad = advertisement::<Revocation>(v, name, stem)?;
            named(&ad.id, &Name::revocation(&ad.group, ad.revoked.as_str()))?;
            ensure!(revocations_after(v, Stream::Peers, &ad, ad.issued)?.has_peer(&ad.revoked), "it revokes nobody");
        }
        _ if stem.starts_with("credential_revocation_") => {
            let ad = advertisement::<CredentialRevocation>(v, name, stem)?;
            let revocations = revocations_after(v, Stream::Credentials, &ad, ad.issued)?;
            ensure!(revocations.of_credential(&ad.target).is_some(), "it revokes nothing");
        }
        _ if stem.starts_with("agent_card") => {
            let card = advertisement::<AgentCard>(v, name, stem)?;
            named(&card.id, &Name::agent(&group()?, &card.agent))?;
            if let Some(certificate) = &card.certificate {
                let at = card.issued.millis();
                ensure!(
                    card.agent_key == Some(certified_key(certificate, v.peer()?.public_key(), &card.agent, at, at)?)
                );
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Checks an advertisement, or its signature, or its signed or stored form, as `name` says.
fn advertisement<A: Advertisement>(v: &Vectors, name: &str, stem: &str) -> Result<A> {
    let signed = v.peer()?.sign_ad(&v.decode::<A>(&format!("{stem}_cbor"))?);
    if name.ends_with("_signature") {
        v.is(name, &signed.signature)?;
    } else if name.starts_with("signed_") {
        let stored =
            StoredAd { ad_type: A::TYPE.into(), ad: signed.ad.clone(), key: signed.key, signature: signed.signature };
        v.is(name, &signed.to_bytes()).or_else(|_| v.is(name, &stored.to_bytes()))?;
    }
    Ok(verify_ad::<A>(&signed)?.into_inner())
}

/// The group's revocations, once they have accepted this one from their founder.
fn revocations_after(v: &Vectors, stream: Stream, ad: &impl Advertisement, now: Timestamp) -> Result<Revocations> {
    let revocations = Revocations::new(v.text("group_id")?.parse()?, Some(v.peer()?.id().clone()), None);
    revocations.accept(stream, &v.peer()?.sign_ad(ad).to_bytes(), now.millis())?;
    Ok(revocations)
}

fn named(id: &Name, built: &Name) -> Result<()> {
    if id != built {
        bail!("its id is {id}, and {built} was built");
    }
    Ok(())
}

fn certificates(v: &Vectors, name: &str) -> Result<bool> {
    let (stem, at) = match name {
        "renewed_agent_certificate_cbor" | "renewed_certificate_signed_at" => {
            ("renewed_agent_certificate", "renewed_certificate_signed_at")
        }
        "agent_encryption_public_key_raw" => ("agent_certificate_with_encryption", "certificate_verify_at"),
        _ if name.starts_with("agent_certificate_with_encryption") => {
            ("agent_certificate_with_encryption", "certificate_verify_at")
        }
        _ if name.starts_with("agent_certificate") || name == "certificate_verify_at" => {
            ("agent_certificate", "certificate_verify_at")
        }
        _ => return Ok(false),
    };
    let (certificate, at) =
        (v.decode::<AgentCertificate>(&format!("{stem}_cbor"))?, v.text(at)?.parse::<Timestamp>()?.millis());
    v.is("agent_public_key_raw", &certified_key(&certificate, v.peer()?.public_key(), &certificate.agent, at, at)?)?;
    match name {
        "agent_encryption_public_key_raw" => v.is(name, &certificate.encryption_key.context("no encryption key")?)?,
        _ if name.ends_with("_unsigned_cbor") => v.is(name, &certificate.signed_bytes())?,
        _ if name.ends_with("_signature") => v.is(name, &v.peer()?.sign(&certificate.signed_bytes()))?,
        _ => {}
    }
    Ok(true)
}
