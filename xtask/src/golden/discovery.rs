//! Vectors of discovery: what a cache that holds two ads sends.

use std::time::Duration;

use agentspaces::wire::ad::*;
use agentspaces::wire::message::{Query, QueryHit};
use agentspaces::wire::{EntryId, Name, TextMap, record, sha256};

use super::{Kit, NOW, hex_of, now};

record! {
    struct Delta { ads: Vec<StoredAd> = "ads" }
}

pub(super) fn add(kit: &mut Kit) {
    let (issuer, group, ttl) = (kit.peer.id().clone(), kit.group.clone(), Duration::from_mins(15));
    let capability = CapabilityAd {
        id: Name::capability(&group, "echo", &issuer),
        issuer: issuer.clone(),
        group: group.clone(),
        issued: now(),
        ttl,
        capability: "aspace:cap/echo".into(),
        version: "0.1".into(),
        binding: "pipe".into(),
        parameters: TextMap::new(),
        cost_hints: TextMap::new(),
    };
    let space = SpaceAd {
        id: Name::space(&group, "tasks"),
        issuer,
        group,
        issued: now(),
        ttl,
        name: "tasks".into(),
        schema_hints: vec!["golden.Answer#v1".into(), "golden.Task#v1".into()],
        strategy: Strategy::LeaseRace,
        admission: Admission::Group,
        replication: Replication::TagSharded,
    };
    let ads = vec![stored(kit, &capability), stored(kit, &space)];
    let lines = format!("{}={NOW}\n{}={NOW}\n", capability.id, space.id);
    let query = Query {
        id: EntryId::new(NOW, *b"golden ids").to_string(),
        asker: kit.other.id().clone(),
        ad_type: SpaceAd::TYPE.into(),
        field_equals: [("schemaHints".into(), "[golden.Answer#v1, golden.Task#v1]".into())].into(),
    };
    kit.json("ads_rumors", ads.iter().map(hex_of).collect::<Vec<_>>());
    kit.bytes("ads_digest", [&sha256(lines.as_bytes())[..], lines.as_bytes()].concat());
    kit.cbor("ads_query", &query);
    kit.cbor("ads_query_hit", &QueryHit { id: query.id, hits: vec![ads[1].clone()] });
    kit.cbor("ads_pull", &Delta { ads });
}

fn stored<A: Advertisement>(kit: &Kit, ad: &A) -> StoredAd {
    let SignedAd { ad, key, signature } = kit.peer.sign_ad(ad);
    StoredAd { ad_type: A::TYPE.into(), ad, key, signature }
}
