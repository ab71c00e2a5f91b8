//! Signs a mutant again, so that it reaches the code behind the signature's check.

use as_identity::Identity;
use as_wire::ad::{SignedAd, StoredAd};
use as_wire::credential::AgentCertificate;
use as_wire::space::Delta;
use as_wire::{Bytes, Kept, Wire, sha256};

use crate::golden::{GROUP, OTHER, PEER, SPACE};

/// An advertisement, a delta or a pack with signatures that hold. Anything else comes back as it is.
pub(crate) fn again(bytes: &Bytes) -> Bytes {
    if let Ok(ad) = StoredAd::from_bytes(bytes) {
        StoredAd { signature: holder(&ad.key).sign(&ad.ad), ..ad }.to_bytes()
    } else if let Ok(ad) = SignedAd::from_bytes(bytes) {
        SignedAd { signature: holder(&ad.key).sign(&ad.ad), ..ad }.to_bytes()
    } else {
        delta(bytes).or_else(|| pack(bytes)).unwrap_or_else(|| bytes.clone())
    }
}

/// Makes it certify the peer's own key, so that one key makes every signature.
pub(crate) fn certify(certificate: &mut AgentCertificate, peer: &Identity) {
    certificate.agent_key = *peer.public_key();
    certificate.peer_signature = Some(peer.sign(&certificate.signed_bytes()));
}

/// `bytes` with one bit changed, at a place that depends on all of them.
pub(crate) fn tampered(bytes: &[u8]) -> Bytes {
    let ([high, low, bit, ..], mut bytes) = (sha256(bytes), bytes.to_vec());
    let at = usize::from(u16::from_be_bytes([high, low])) % bytes.len();
    bytes[at] ^= 1 << (bit % 8);
    bytes.into()
}

fn holder(key: &[u8]) -> &'static Identity {
    if key == OTHER.public_key() { &OTHER } else { &PEER }
}

fn delta(bytes: &Bytes) -> Option<Bytes> {
    let mut delta = Delta::from_bytes(bytes).ok().filter(|it| it.state.is_some() || it.claim.is_some())?;
    let taker = delta.claim.as_mut().map(|signed| {
        let taker = holder(&signed.holder_key);
        signed.certificate.iter_mut().for_each(|it| certify(it, taker));
        signed.signature = taker.sign(&signed.claim.to_bytes());
        taker
    });
    delta.state = delta.state.map(|kept| {
        let (mut state, issuer) = ((*kept).clone(), holder(&kept.issuer_key));
        let party = taker.filter(|_| state.completed).unwrap_or(issuer);
        state.record_certificate.iter_mut().for_each(|it| certify(it, issuer));
        state.state_certificate.iter_mut().for_each(|it| certify(it, party));
        state.record.signature = issuer.sign(&state.record.signed_bytes());
        state.signature = party.sign(&state.signed_bytes());
        Kept::new(state)
    });
    Some(delta.to_bytes())
}

/// Only a pack that has all its leaves.
fn pack(bytes: &Bytes) -> Option<Bytes> {
    let rest = &mut &bytes[..];
    let certified = number(rest, 1).filter(|form| matches!(form, 1 | 2))? == 2;
    let count = number(rest, 2)?;
    for _table in 0..2 {
        (0..number(rest, 2)?).try_for_each(|_| field(rest).map(drop))?;
    }
    let head = &bytes[..bytes.len() - rest.len()];
    let leaves =
        (0..number(rest, 2)?).map(|_| number(rest, 1).and_then(|_| field(rest))).collect::<Option<Vec<_>>>()?;
    number(rest, 2).filter(|&hashes| hashes == 0 && leaves.len() == count && count > 0)?;
    let peer = holder(rest.split_off(..32)?);
    let signed = [b"aspace pack\0", GROUP.space(SPACE).as_str().as_bytes(), b"\0", head, &root(&leaves)].concat();
    let mut pack = [&bytes[..bytes.len() - rest.len()], &peer.sign(&signed)].concat();
    if certified {
        let mut certificate = AgentCertificate::from_bytes(&bytes.slice_ref(rest.get(64 + 4..)?)).ok()?;
        certify(&mut certificate, peer);
        let certificate = certificate.to_bytes();
        pack.extend((certificate.len() as u32).to_be_bytes().into_iter().chain(certificate));
    }
    Some(pack.into())
}

fn root(leaves: &[&[u8]]) -> [u8; 32] {
    if let [leaf] = leaves {
        return sha256(&[&[0], *leaf].concat());
    }
    let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
    sha256(&[&[1][..], &root(left), &root(right)].concat())
}

fn number(rest: &mut &[u8], width: usize) -> Option<usize> {
    Some(rest.split_off(..width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

fn field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = number(rest, 4)?;
    rest.split_off(..length)
}
