//! Trials of what lets a peer into a group: the founding, its own advertisement, credentials and tickets.

use std::time::Duration;

use agentspaces::identity::Identity;
use agentspaces::node::{Credential, Founding, Invitation, Ticket};
use agentspaces::wire::ad::{CredentialRevocation, GroupAd, PeerAd, Policy, SignedAd, SignedGroupAd, Target};
use agentspaces::wire::{GroupId, Millis, Name, Timestamp, Wire, sha256};
use anyhow::{Context, Result};
use as_membership::JOIN_HINT;

use super::revocations::{CREDENTIALS, of_credential};
use super::{Step, elsewhere, peer_ad, revoked_peer, step};
use crate::golden::{HOUR, Kit, NOW, rng};

/// An invite-only group.
struct Club {
    founder: Identity,
    founding: Founding,
    founded: Step,
}

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    let (club, rival) = (Club::new(&kit.peer, "golden")?, Club::new(&kit.peer, "rival")?);
    introductions(kit);
    foundings(kit, &club)?;
    founder_credentials(kit, &club, &rival)?;
    delegated_credentials(kit, &club, &rival)?;
    closures(kit, &club, &rival)
}

/// A peer's own advertisement, with one hint.
pub(super) fn introduction(peer: &Identity, group: &GroupId, issued: Millis, hint: &str, value: String) -> Step {
    let ad = PeerAd { hints: [(hint.into(), value)].into(), ..peer_ad(peer, group, issued) };
    step("introduction", peer.sign_ad(&ad).to_bytes())
}

fn introductions(kit: &mut Kit) {
    let ((_, other, stranger), group, foreign) = (kit.cast(), kit.group.clone(), elsewhere());
    let ad = |kind, by: &Identity, group, issued| step(kind, by.sign_ad(&peer_ad(by, group, issued)).to_bytes());
    let (sound, newer) = (ad("introduction", &other, &group, NOW), ad("introduction", &other, &group, NOW + 1));
    let forged = SignedAd { key: *other.public_key(), ..stranger.sign_ad(&peer_ad(&other, &group, NOW)) };
    let (retired, revoked) = (revoked_peer(kit, &stranger, "retired"), ad("introduction", &stranger, &group, NOW));
    let (lapsed, old) = (ad("introduction", &other, &group, NOW - HOUR), ad("passed-on", &other, &group, NOW));
    kit.trial("introduction_forged", "not signed by", &[], &[&sound], &[&step("introduction", forged.to_bytes())]);
    kit.trial("introduction_replayed", "changes nothing", &[&old, &newer], &[], &[&old]);
    kit.trial("introduction_back_dated", "been revoked", &[&retired], &[&sound], &[&lapsed, &revoked]);
    let astray = ad("introduction", &other, &foreign, NOW);
    kit.trial("introduction_transplanted", "not in that group", &[], &[&sound], &[&astray]);
}

fn foundings(kit: &mut Kit, club: &Club) -> Result<()> {
    let signed = club.founding.signed().context("it is not signed")?;
    let ad = || signed.ad.clone();
    for (form, reason, ad) in [
        ("forged", "signature", GroupAd { policy: Policy::Open, ..ad() }),
        ("back_dated", "signature", GroupAd { issued: Timestamp::from_millis(NOW - HOUR), ..ad() }),
        ("transplanted", "not the founding's", GroupAd { id: Name::group(&elsewhere()), group: elsewhere(), ..ad() }),
    ] {
        let hostile = step("founding", SignedGroupAd { ad, ..signed.clone() }.to_bytes());
        kit.trial(&format!("founding_{form}"), reason, &[], &[&club.founded], &[&hostile]);
    }
    Ok(())
}

fn founder_credentials(kit: &mut Kit, club: &Club, rival: &Club) -> Result<()> {
    let ((founder, other, stranger), group, given) = (kit.cast(), club.founding.id(), [&club.founded]);
    let [own, third] = [&other, &stranger].map(|peer| Credential::issue(&founder, &group, peer.id()));
    let (sound, invited) = (club.shown(&other, &own), club.shown(&stranger, &third));
    let forged = club.shown(&other, &Credential::issue(&other, &group, other.id()));
    let foreign = club.shown(&other, &Credential::issue(&founder, &rival.founding.id(), other.id()));
    let target = Target::join_credential(&own.hashes().next().context("it has no hash")?);
    let withdrawn = step(CREDENTIALS, founder.sign_ad(&of_credential(&founder, &group, target, NOW + 1)).to_bytes());
    let borrowed = club.shown(&other, &third);
    kit.trial("founder_credential_forged", "not the founder's", &given, &[&sound], &[&forged]);
    kit.trial("founder_credential_replayed", "withdrawn", &[&club.founded, &withdrawn], &[&invited], &[&sound]);
    kit.trial("founder_credential_transplanted", "another peer", &given, &[&sound], &[&foreign, &borrowed]);
    Ok(())
}

fn delegated_credentials(kit: &mut Kit, club: &Club, rival: &Club) -> Result<()> {
    let ((_, other, stranger), given) = (kit.cast(), [&club.founded]);
    let ticket = club.ticket("single", Invitation::default())?;
    // It runs out after the advertisement's date, and before the trial's.
    let brief = club.ticket("brief", Invitation { expires: Duration::from_secs(1), ..Invitation::default() })?;
    let (sound, second) = (club.comes(&other, &ticket), club.comes(&stranger, &ticket));
    let mut widened = ticket.credential(other.id());
    if let Credential::Delegated(credential) = &mut widened {
        credential.delegation.label.clear();
    }
    let foreign = club.comes(&other, &rival.ticket("single", Invitation::default())?);
    let borrowed = club.shown(&other, &ticket.credential(stranger.id()));
    let invited = club.comes(&stranger, &club.ticket("second", Invitation::default())?);
    kit.trial("delegated_credential_forged", "not the founder's", &given, &[&sound], &[&club.shown(&other, &widened)]);
    kit.trial("delegated_credential_replayed", "been used", &[&club.founded, &sound], &[&invited], &[&second]);
    kit.trial("delegated_credential_back_dated", "expired", &given, &[&sound], &[&club.comes(&other, &brief)]);
    kit.trial("delegated_credential_transplanted", "another peer", &given, &[&sound], &[&foreign, &borrowed]);
    Ok(())
}

/// The closures are put together from the specification.
fn closures(kit: &mut Kit, club: &Club, rival: &Club) -> Result<()> {
    let ((founder, other, stranger), founded) = (kit.cast(), &club.founded);
    let ticket = club.ticket("fleet", Invitation { fleet: true, ..Invitation::default() })?;
    let target = Target::join_credential(&sha256(&[b"aspace closed\0", &ticket.hash()[..]].concat()));
    let closure = |club: &Club, issued, stay: &[&Identity]| {
        let marks = stay.iter().flat_map(|peer| sha256(peer.id().as_str().as_bytes()).into_iter().take(16));
        let ad = of_credential(&founder, &club.founding.id(), target.clone(), issued);
        founder.sign_ad(&CredentialRevocation { evidence: Some(marks.collect()), ..ad })
    };
    let (narrow, wide) = (closure(club, NOW + 2, &[&other]), closure(club, NOW + 1, &[&other, &stranger]));
    let widened = SignedAd { ad: closure(club, NOW + 2, &[&other, &stranger]).ad, ..narrow.clone() };
    let [closed, earlier, forged, foreign] =
        [narrow, wide, widened, closure(rival, NOW + 2, &[])].map(|signed| step(CREDENTIALS, signed.to_bytes()));
    let (stays, comes) = (club.comes(&other, &ticket), club.comes(&stranger, &ticket));
    kit.trial("ticket_closure_forged", "signature", &[founded], &[&closed], &[&forged]);
    kit.trial("ticket_closure_replayed", "withdrawn", &[founded, &earlier, &closed], &[&stays], &[&earlier, &comes]);
    kit.trial("ticket_closure_back_dated", "withdrawn", &[founded, &closed], &[&stays], &[&comes]);
    kit.trial("ticket_closure_transplanted", "another group", &[founded], &[&closed], &[&foreign]);
    Ok(())
}

impl Club {
    fn new(founder: &Identity, name: &str) -> Result<Self> {
        let founding = Founding::sign(founder, name, Policy::Invite, NOW);
        let founded = step("founding", founding.signed().context("it is not signed")?.to_bytes());
        Ok(Self { founder: founder.clone(), founding, founded })
    }

    fn ticket(&self, label: &str, invitation: Invitation) -> Result<Ticket> {
        Ok(Ticket::issue(&self.founder, &self.founding, Vec::new(), invitation, NOW, &mut rng(label))?)
    }

    fn comes(&self, peer: &Identity, ticket: &Ticket) -> Step {
        self.shown(peer, &ticket.credential(peer.id()))
    }

    fn shown(&self, peer: &Identity, credential: &Credential) -> Step {
        introduction(peer, &self.founding.id(), NOW, JOIN_HINT, credential.to_string())
    }
}
