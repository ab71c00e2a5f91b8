//! Vectors of discovery: what a cache that holds two ads sends, and ads that it must refuse.

use std::time::Duration;

use agentspaces::wire::ad::*;
use agentspaces::wire::message::{Query, QueryHit};
use agentspaces::wire::{EntryId, GroupId, Name, TextMap, Timestamp, record, sha256};

use super::{HOUR, Kit, NOW, flipped, hex_of, now};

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
    let (elsewhere, at) = (GroupId::of(b"elsewhere"), Timestamp::from_millis);
    let others = Name::capability(&space.group, "echo", kit.other.id());
    let sound = stored(kit, &space);
    for (name, ad) in [
        ("bad_signature", StoredAd { signature: flipped(sound.signature), ..sound }),
        (
            "other_group",
            stored(kit, &SpaceAd { id: Name::space(&elsewhere, "tasks"), group: elsewhere, ..space.clone() }),
        ),
        ("wrong_id", stored(kit, &SpaceAd { name: "other".into(), ..space.clone() })),
        ("other_peers_id", stored(kit, &CapabilityAd { id: others, ..capability.clone() })),
        ("expired", stored(kit, &SpaceAd { issued: at(NOW - HOUR), ..space.clone() })),
        ("from_the_future", stored(kit, &SpaceAd { issued: at(NOW + HOUR), ..space.clone() })),
        ("eternal", stored(kit, &SpaceAd { ttl: Duration::from_hours(31 * 24), ..space.clone() })),
    ] {
        kit.hostile(&format!("ads_{name}_cbor"), "not cached", hex_of(&ad));
    }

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
