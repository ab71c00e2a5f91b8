//! Trials of the six types of advertisement that discovery caches.

use std::time::Duration;

use agentspaces::identity::Identity;
use agentspaces::wire::ad::*;
use agentspaces::wire::{GroupId, Millis, Name, TextMap, Timestamp, Wire};

use super::{elsewhere, peer_ad, revoked_peer, scribe, step};
use crate::golden::{HOUR, Kit, NOW};

/// What makes an advertisement for an issuer, a group and a date.
macro_rules! maker {
    ($type:ident, |$by:ident, $group:ident| $id:expr, $($field:ident: $value:expr),*) => {
        |$by: &Identity, $group: &GroupId, issued| $type {
            id: $id, issuer: $by.id().clone(), group: $group.clone(), issued: Timestamp::from_millis(issued), ttl: Duration::from_mins(15), $($field: $value),*
        }
    };
}

pub(super) fn add(kit: &mut Kit) {
    let none = TextMap::new;
    let group = maker!(GroupAd, |by, group| Name::group(group), name: "golden".into(), policy: Policy::Open, strategy: Strategy::LeaseRace, gossip: GossipSettings::default());
    let space = maker!(SpaceAd, |by, group| Name::space(group, "tasks"), name: "tasks".into(), schema_hints: vec![], strategy: Strategy::LeaseRace, admission: Admission::Group, replication: Replication::Full);
    let capability = maker!(CapabilityAd, |by, group| Name::capability(group, "echo", by.id()), capability: "aspace:cap/echo".into(), version: "0.1".into(), binding: "pipe".into(), parameters: none(), cost_hints: none());
    let agent = maker!(AgentCard, |by, group| Name::agent(group, &scribe(by)), agent: scribe(by), description: "Takes notes".into(), goals: vec![], consumes: vec![], produces: vec![], cost_hints: none(), space_bindings: none(), agent_key: None, actions: None, certificate: None);
    let asset = maker!(AssetCard, |by, group| Name::space(group, &format!("asset/{}/notes", by.id())), asset: "notes".into(), uri: "sqlite:notes".into(), description: "Notes".into(), shape: "rows".into(), freshness: "PT1M".into(), cost_hints: none(), access: none());
    trials(kit, "peer_ad", peer_ad);
    trials(kit, "group_ad", group);
    trials(kit, "space_ad", space);
    trials(kit, "capability_ad", capability);
    trials(kit, "agent_card", agent);
    trials(kit, "asset_card", asset);
}

fn trials<A: Advertisement>(kit: &mut Kit, structure: &str, make: impl Fn(&Identity, &GroupId, Millis) -> A) {
    let ((peer, other, stranger), group) = (kit.cast(), kit.group.clone());
    let stored = |SignedAd { ad, key, signature }| {
        step("ad", StoredAd { ad_type: A::TYPE.into(), ad, key, signature }.to_bytes())
    };
    let by = |issuer: &Identity, group, issued| stored(issuer.sign_ad(&make(issuer, group, issued)));
    let (sound, lapsed, revoked) = (by(&peer, &group, NOW), by(&peer, &group, NOW - HOUR), by(&other, &group, NOW));
    let posing = stranger.sign_ad(&make(&peer, &group, NOW));
    let (forged, posing) = (stored(SignedAd { key: *peer.public_key(), ..posing.clone() }), stored(posing));
    let (newer, newest, foreign) = (by(&peer, &group, NOW + 1), by(&peer, &group, NOW + 2), elsewhere());
    let (name, retired) = (|form| format!("{structure}_{form}"), revoked_peer(kit, &other, "retired"));
    kit.trial(&name("forged"), "not cached", &[], &[&sound], &[&posing, &forged]);
    kit.trial(&name("replayed"), "not cached", &[&newer], &[&newest], &[&sound]);
    kit.trial(&name("back_dated"), "not cached", &[&retired], &[&sound], &[&lapsed, &revoked]);
    kit.trial(&name("transplanted"), "not cached", &[], &[&sound], &[&by(&peer, &foreign, NOW)]);
}
