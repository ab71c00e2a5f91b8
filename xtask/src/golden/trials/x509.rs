//! Trials of channel certificates, self-issued and an authority's, and of an authority's evidence against a peer.

use agentspaces::identity::Identity;
use agentspaces::wire::ad::{Evidence, Revocation};
use agentspaces::wire::{Bytes, Millis, Wire, multibase};
use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName, DnType, IsCa, Issuer,
    KeyIdMethod, PublicKeyData, RevocationReason, RevokedCertParams, SignatureAlgorithm, SigningKey, date_time_ymd,
};

use super::revocations::{PEERS, of_peer};
use super::step;
use crate::golden::{HOUR, Kit, NOW, secret};

const AUTHORITY: &str = "golden authority";

/// An Ed25519 key. Its signatures, unlike those of P-256, are the same each time.
struct Key<'a>(&'a Identity);

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    let (_, other, stranger) = kit.cast();
    let (name, handshake) = (multibase(other.public_key()), Key(&kit.agent_key));
    let own = |subject: &Key<'_>, signer| {
        let params = params(&name, 1, 2028);
        anyhow::Ok(params.signed_by(subject, &Issuer::from_params(&params, Key(signer)))?.der().to_vec())
    };
    let (sound, forged) = (own(&handshake, &other)?, own(&handshake, &stranger)?);
    let moved = under_signature_of(&sound, &own(&Key(&stranger), &stranger)?);
    let [sound, forged, moved] = [sound.into(), forged.into(), moved].map(|der| step("channel-certificate", der));
    kit.trial("channel_certificate_forged", "attests nobody", &[], &[&sound], &[&forged]);
    kit.trial("channel_certificate_transplanted", "attests nobody", &[], &[&sound], &[&moved]);
    issued(kit)
}

fn issued(kit: &mut Kit) -> Result<()> {
    let ((founder, other, stranger), group, handshake) = (kit.cast(), kit.group.clone(), kit.agent_key.clone());
    let key = Identity::from_seed(&secret("authority"));
    let mut root = params(AUTHORITY, 1, 2030);
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (authority, impostor) = (Issuer::from_params(&root, Key(&key)), Issuer::from_params(&root, Key(&stranger)));
    let leaf = |issuer, peer: &Identity, serial, until| {
        let certificate = params(&multibase(peer.public_key()), serial, until).signed_by(&Key(&handshake), issuer)?;
        anyhow::Ok(Bytes::copy_from_slice(certificate.der()))
    };
    let (own, third) = (leaf(&authority, &other, 2, 2028)?, leaf(&authority, &stranger, 3, 2028)?);
    let (trusted, list) = (step("root", root.self_signed(&Key(&key))?.der()), listing(2, 31, &authority)?);
    let shown = |der: &Bytes| step("issued-certificate", der);
    let (given, sound) = ([&trusted], shown(&own));
    let (forged, moved) = (shown(&leaf(&impostor, &other, 2, 2028)?), shown(&under_signature_of(&own, &third)));
    let (lapsed, listed) = (shown(&leaf(&authority, &other, 2, 2027)?), step("list", &list));
    kit.trial("issued_certificate_forged", "does not verify", &given, &[&sound], &[&forged]);
    kit.trial("issued_certificate_replayed", "been revoked", &[&trusted, &listed], &[&shown(&third)], &[&sound]);
    kit.trial("issued_certificate_back_dated", "expired", &given, &[&sound], &[&lapsed]);
    kit.trial("issued_certificate_transplanted", "does not verify", &given, &[&sound], &[&moved]);
    let [newer, older] = [31, 26].map(|day| listing(9, day, &authority).map(|list| step("list", list)));
    kit.trial("list_rolled_back", "older than", &[&trusted, &listed, &shown(&third)], &[&newer?], &[&older?]);

    let accuse = |peer, list: &Bytes, issued: Millis| {
        let evidence = Some(Evidence { chain: vec![own.clone()], crl: Some(list.clone()) }.to_bytes());
        step(PEERS, stranger.sign_ad(&Revocation { evidence, ..of_peer(&stranger, &group, peer, issued) }).to_bytes())
    };
    let (sound, forged) = (accuse(&other, &list, NOW), accuse(&other, &listing(2, 31, &impostor)?, NOW));
    let (early, astray) = (accuse(&other, &list, NOW - 48 * HOUR), accuse(&handshake, &list, NOW));
    let founders = step(PEERS, founder.sign_ad(&of_peer(&founder, &group, &other, NOW - 1)).to_bytes());
    kit.trial("evidence_forged", "only the founder", &given, &[&sound], &[&forged]);
    kit.trial("evidence_replayed", "changes nothing", &[&trusted, &sound, &founders], &[], &[&sound]);
    let [earlier, later] = [NOW - 1, NOW + 300_000].map(|issued| accuse(&other, &list, issued));
    kit.trial("evidence_redated", "changes nothing", &[&trusted, &sound], &[&earlier], &[&later]);
    kit.trial("evidence_back_dated", "only the founder", &given, &[&sound], &[&early]);
    kit.trial("evidence_transplanted", "only the founder", &given, &[&sound], &[&astray]);
    Ok(())
}

/// Valid from 2026 until the start of the year `until`.
fn params(name: &str, serial: u64, until: i32) -> CertificateParams {
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (date_time_ymd(2026, 1, 1), date_time_ymd(until, 1, 1));
    (params.serial_number, params.distinguished_name) = (Some(serial.into()), DistinguishedName::new());
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// A list, made on a day in December, that has revoked one certificate since the day before the vectors' time.
fn listing(serial: u64, day: u8, issuer: &Issuer<'_, Key<'_>>) -> Result<Bytes> {
    let revoked = RevokedCertParams {
        serial_number: serial.into(),
        revocation_time: date_time_ymd(2026, 12, 31),
        reason_code: Some(RevocationReason::KeyCompromise),
        invalidity_date: None,
    };
    let list = CertificateRevocationListParams {
        this_update: date_time_ymd(2026, 12, day),
        next_update: date_time_ymd(2027, 1, 7),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![revoked],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    Ok(Bytes::copy_from_slice(list.signed_by(issuer)?.der()))
}

/// A certificate ends with its signature.
fn under_signature_of(signed: &[u8], other: &[u8]) -> Bytes {
    [&other[..other.len() - 64], &signed[signed.len() - 64..]].concat().into()
}

impl PublicKeyData for Key<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.public_key()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

impl SigningKey for Key<'_> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(self.0.sign(message).into())
    }
}
