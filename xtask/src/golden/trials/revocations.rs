//! Trials of the revocations of peers and of credentials.

use std::time::Duration;

use agentspaces::identity::Identity;
use agentspaces::wire::ad::{Advertisement, CredentialRevocation, Revocation, SignedAd, Target};
use agentspaces::wire::{GroupId, Millis, Name, Timestamp, Wire};

use super::{Step, elsewhere, scribe, step};
use crate::golden::{HOUR, Kit, NOW};

pub(super) const PEERS: &str = "revocations";
pub(super) const CREDENTIALS: &str = "credential-revocations";
const TTL: Duration = Duration::from_hours(30 * 24);

pub(super) fn add(kit: &mut Kit) {
    let (other, key) = (kit.other.clone(), Target::agent_key(&kit.agent, kit.agent_key.public_key()));
    trials(kit, "peer_revocation", PEERS, |by, group, at| of_peer(by, group, &other, at));
    trials(kit, "credential_revocation", CREDENTIALS, |by, group, at| {
        of_credential(by, group, Target::agent(&scribe(&other)), at)
    });
    for (name, target) in [
        ("agent_key", key),
        ("x509_leaf", Target::certificate(b"golden certificate")),
        ("join_credential", Target::join_credential(&[7; 32])),
    ] {
        let ad = of_credential(&kit.peer, &kit.group, target, NOW);
        kit.cbor(&format!("credential_revocation_{name}"), &ad);
        kit.cbor(&format!("signed_credential_revocation_{name}"), &kit.peer.sign_ad(&ad));
    }
}

/// The founder's revocation of a peer.
pub(in crate::golden) fn revoked_peer(kit: &Kit, peer: &Identity, reason: &str) -> Step {
    let ad = Revocation { reason: reason.into(), ..of_peer(&kit.peer, &kit.group, peer, NOW + 1) };
    step(PEERS, kit.peer.sign_ad(&ad).to_bytes())
}

/// A peer's word that the kit's agent key, as its scribe's, is in other hands.
pub(in crate::golden) fn revoked_key(kit: &Kit, peer: &Identity) -> Step {
    let ad = of_credential(peer, &kit.group, Target::agent_key(&scribe(peer), kit.agent_key.public_key()), NOW + 1);
    step(CREDENTIALS, peer.sign_ad(&CredentialRevocation { reason: "key-compromise".into(), ..ad }).to_bytes())
}

pub(super) fn of_peer(by: &Identity, group: &GroupId, peer: &Identity, issued: Millis) -> Revocation {
    Revocation {
        id: Name::revocation(group, peer.id().as_str()),
        issuer: by.id().clone(),
        group: group.clone(),
        issued: Timestamp::from_millis(issued),
        ttl: TTL,
        revoked: peer.id().clone(),
        reason: "retired".into(),
        successor: None,
        evidence: None,
    }
}

pub(super) fn of_credential(by: &Identity, group: &GroupId, target: Target, issued: Millis) -> CredentialRevocation {
    CredentialRevocation {
        id: Name::credential_revocation(group, target.kind, &target.text().unwrap_or_default()),
        issuer: by.id().clone(),
        group: group.clone(),
        issued: Timestamp::from_millis(issued),
        ttl: TTL,
        target,
        reason: "retired".into(),
        effective_from: None,
        evidence: None,
    }
}

fn trials<A: Advertisement>(
    kit: &mut Kit,
    structure: &str,
    stream: &'static str,
    make: impl Fn(&Identity, &GroupId, Millis) -> A,
) {
    let ((founder, _, stranger), group, foreign) = (kit.cast(), kit.group.clone(), elsewhere());
    let by = |issuer: &Identity, group, issued| step(stream, issuer.sign_ad(&make(issuer, group, issued)).to_bytes());
    let (ad, name) = (make(&founder, &group, NOW), |form| format!("{structure}_{form}"));
    let (sound, newer) = (by(&founder, &group, NOW), by(&founder, &group, NOW + 1));
    let forged = step(stream, SignedAd { key: *founder.public_key(), ..stranger.sign_ad(&ad) }.to_bytes());
    let redated = SignedAd { ad: make(&founder, &group, NOW - HOUR).to_bytes(), ..founder.sign_ad(&ad) };
    kit.trial(&name("forged"), "only the founder", &[], &[&sound], &[&forged, &by(&stranger, &group, NOW)]);
    kit.trial(&name("replayed"), "changes nothing", &[&sound, &newer], &[], &[&sound]);
    kit.trial(&name("back_dated"), "signature", &[], &[&sound], &[&step(stream, redated.to_bytes())]);
    kit.trial(&name("transplanted"), "another group", &[], &[&sound], &[&by(&founder, &foreign, NOW)]);
}
