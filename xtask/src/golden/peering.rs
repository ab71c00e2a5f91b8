//! Vectors of identities, foundings, advertisements and every kind of frame.

use std::time::Duration;

use agentspaces::identity::verify_founding;
use agentspaces::node::{Contact, Credential, Invitation, Ticket};
use agentspaces::wire::ad::*;
use agentspaces::wire::message::*;
use agentspaces::wire::{
    Bytes, Envelope, Frame, MAX_FRAME_BYTES, Name, TextMap, Timestamp, VERSION, Wire, content_id, sha256,
};
use anyhow::Result;
use as_gossip::BUNDLES;

use super::{GROUP_TEXT, Kit, NOW, flipped, now, rng};

/// An advertisement of the kit's peer.
macro_rules! ad {
    ($kit:ident, $type:ident, $id:expr, $($field:ident: $value:expr),* $(,)?) => {
        $type { id: $id, issuer: $kit.peer.id().clone(), group: $kit.group.clone(), issued: now(), ttl: Duration::from_mins(15), $($field: $value),* }
    };
}

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    kit.json("wire_version", VERSION);
    kit.json("max_frame_bytes", MAX_FRAME_BYTES);
    kit.bytes("private_key_pkcs8", kit.peer.to_pkcs8());
    kit.bytes("public_key_raw", *kit.peer.public_key());
    kit.json("peer_id", kit.peer.id().to_string());
    kit.json("group_text", GROUP_TEXT);
    kit.json("group_id", kit.group.to_string());
    kit.json("hlc_encoded", kit.stamp().to_string());
    let (founding, ad) = (founding(kit)?, advertisements(kit)?);
    frames(kit, founding, &ad);
    Ok(())
}

fn founding(kit: &mut Kit) -> Result<SignedGroupAd> {
    let ad = ad!(kit, GroupAd, Name::group(&kit.group), name: "golden".into(), policy: Policy::Invite, strategy: Strategy::LeaseRace, gossip: GossipSettings::default());
    let signed = kit.peer.sign_founding(GroupAd {
        issued: Timestamp::from_millis(NOW + 250),
        ttl: Duration::from_hours(24),
        ..ad
    });
    let (group, candidate) = (signed.ad.group.clone(), kit.other.id().clone());
    kit.bytes("founding_fields_cbor", signed.ad.founding_fields());
    kit.bytes("founding_signature", signed.signature);
    kit.bytes("founding_document_cbor", signed.ad.founding_document(&signed.signature));
    kit.json("founding_group_id", group.to_string());
    kit.json("founding_ad_id", signed.ad.id.to_string());
    kit.cbor("group_ad", &signed.ad);
    kit.cbor("signed_group_ad", &signed);

    let with = |ad| hex::encode(SignedGroupAd { ad, ..signed.clone() }.to_bytes());
    let renamed = GroupAd { id: Name::group(&kit.group), group: kit.group.clone(), ..signed.ad.clone() };
    kit.hostile("group_ad_wrong_id_cbor", "not the founding's", with(renamed));
    kit.hostile("group_ad_opened_cbor", "signature", with(GroupAd { policy: Policy::Open, ..signed.ad.clone() }));

    let contacts =
        vec![Contact { peer: Some(kit.peer.id().clone()), endpoints: vec!["tls://127.0.0.1:7460".parse()?] }];
    let founding = verify_founding(signed.clone())?.into();
    let ticket = Ticket::issue(&kit.peer, &founding, contacts, Invitation::default(), NOW, &mut rng("invite"))?;
    kit.json("ticket", ticket.to_string());
    kit.json("ticket_sealed", ticket.clone().sealed(true).to_string());
    kit.bytes("join_candidate_pkcs8", kit.other.to_pkcs8());
    kit.json("join_candidate", candidate.to_string());
    kit.json("join_credential_founder", Credential::issue(&kit.peer, &group, &candidate).to_string());
    kit.json("join_credential_delegated", ticket.credential(&candidate).to_string());
    let mut extended = ticket.credential(&candidate);
    if let Credential::Delegated(credential) = &mut extended {
        credential.delegation.not_after += 1;
    }
    for (name, credential) in [
        ("self_issued", Credential::issue(&kit.other, &group, &candidate)),
        ("other_group", Credential::issue(&kit.peer, &kit.group, &candidate)),
        ("other_peer", ticket.credential(kit.agent_key.id())),
        ("extended", extended),
    ] {
        kit.hostile(&format!("join_credential_{name}"), "does not admit", credential.to_string());
    }
    Ok(signed)
}

/// Gives the peer's own signed advertisement.
fn advertisements(kit: &mut Kit) -> Result<SignedAd> {
    fn both(kit: &mut Kit, name: &str, ad: &impl Advertisement) {
        kit.cbor(name, ad);
        kit.cbor(&format!("signed_{name}"), &kit.peer.sign_ad(ad));
    }
    let (group, me, other) = (kit.group.clone(), kit.peer.id().clone(), kit.other.id().clone());
    let map =
        |pairs: &[(&str, &str)]| pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect::<TextMap>();
    let endpoints = vec!["tls://127.0.0.1:7460".parse()?, "tcp://127.0.0.1:7461?priority=5".parse()?];
    let peer = ad!(kit, PeerAd, Name::peer(&group, &me), endpoints: endpoints, roles: vec![Role::Relay], hints: map(&[(BUNDLES, "1"), ("zone", "a")]));
    both(kit, "peer_ad", &peer);
    let space = ad!(kit, SpaceAd, Name::space(&group, "tasks"), name: "tasks".into(), schema_hints: vec!["golden.Task#v1".into()], strategy: Strategy::Auction, admission: Admission::Group, replication: Replication::Full);
    both(kit, "space_ad", &space);
    kit.json("space_ad_space_id", content_id(&space.to_bytes()));
    let capability = ad!(kit, CapabilityAd, Name::capability(&group, "echo", &me), capability: "aspace:cap/echo".into(), version: "0.1".into(), binding: "pipe".into(), parameters: map(&[("limit", "8")]), cost_hints: map(&[]));
    both(kit, "capability_ad", &capability);
    let card = ad!(kit, AgentCard, Name::agent(&group, &kit.agent), agent: kit.agent.clone(), description: "Takes notes".into(), goals: vec![], consumes: space.schema_hints.clone(), produces: vec![], cost_hints: map(&[]), space_bindings: map(&[("golden.Task#v1", "tasks")]), agent_key: None, actions: None, certificate: None);
    both(kit, "agent_card", &card);
    let asset = ad!(kit, AssetCard, Name::space(&group, "asset/notes"), asset: "notes".into(), uri: "sqlite:notes".into(), description: "Notes".into(), shape: "rows".into(), freshness: "PT1M".into(), cost_hints: map(&[]), access: map(&[]));
    both(kit, "asset_card", &asset);
    let revocation = ad!(kit, Revocation, Name::revocation(&group, other.as_str()), revoked: other.clone(), reason: "retired".into(), successor: None, evidence: None);
    both(kit, "revocation", &revocation);
    let target = Target {
        kind: TargetKind::Agent,
        agent: Some(kit.agent.clone()),
        key_fingerprint: None,
        x509_issuer: None,
        x509_serial: None,
        certificate_fingerprint: None,
        credential_hash: None,
    };
    let withdrawal = ad!(kit, CredentialRevocation, Name::revocation(&group, &format!("agent/{}", kit.agent)), target: target, reason: "retired".into(), effective_from: Some(now()), evidence: None);
    both(kit, "credential_revocation_agent", &withdrawal);

    let signed = kit.peer.sign_ad(&peer);
    let moved = SignedAd { ad: PeerAd { endpoints: Vec::new(), ..peer.clone() }.to_bytes(), ..signed.clone() };
    kit.hostile("peer_ad_altered_cbor", "signature", hex::encode(moved.to_bytes()));
    kit.hostile("peer_ad_other_key_cbor", "not the named peer's", hex::encode(kit.other.sign_ad(&peer).to_bytes()));
    Ok(signed)
}

fn frames(kit: &mut Kit, founding: SignedGroupAd, ad: &SignedAd) {
    let (group, me, other, stamp) = (kit.group.clone(), kit.peer.id().clone(), kit.other.id().clone(), kit.stamp());
    let envelope =
        |message: &Message| Envelope::new(group.clone(), me.clone(), Some(me.clone()), stamp.clone(), message);
    let (data, stream, ping) =
        (Bytes::from_static(b"golden"), String::from("space:tasks"), envelope(&Message::Ping(Ping::new(-7))));
    let item = Item { stream: stream.clone(), hash: sha256(&data).to_vec().into() };
    let intro = Rumor { stream: "peers".into(), item: format!("peer:{me}:{NOW}"), hops: 6, payload: ad.to_bytes() };
    let hit = StoredAd { ad_type: PeerAd::TYPE.into(), ad: ad.ad.clone(), key: ad.key, signature: ad.signature };
    let frame = kit.peer.sign_frame(ping.clone());
    kit.cbor("intro_rumor_body", &intro);
    kit.cbor("ping_envelope", &ping);
    kit.bytes("ping_envelope_signature", kit.peer.sign(&ping.to_bytes()));

    let kinds = [
        Message::Ping(Ping::new(-7)),
        Message::PingReq(PingReq { target: other.clone(), nonce: i64::MAX }),
        Message::Ack(Ack { have: Some(vec![item.clone()]), ..Ack::new(-7, None) }),
        Message::Rumor(intro),
        Message::digests([(stream.clone(), Bytes::new()), ("view".into(), format!("{me}\n").into())].into()),
        Message::PullResp(PullResp { deltas: [("view".into(), vec![ad.to_bytes()].to_bytes())].into() }),
        Message::Query(Query {
            id: "q".into(),
            asker: me.clone(),
            ad_type: AgentCard::TYPE.into(),
            field_equals: TextMap::new(),
        }),
        Message::QueryHit(QueryHit { id: "q".into(), hits: vec![hit] }),
        Message::BlockWant(BlockWant { cid: content_id(&data) }),
        Message::Block(Block { cid: content_id(&data), bytes: data.clone() }),
        Message::pipe("aspace:cap/echo", &"\u{1f680}".repeat(1999)),
        Message::Batch(Batch { frames: vec![ping.to_bytes()] }),
        Message::Have(Have { items: vec![item.clone()] }),
        Message::Graft(Graft { stream: None, hash: None }),
        Message::Prune(item),
        Message::RelayFrame(RelayFrame { target: other.clone(), frame: frame.to_bytes() }),
        Message::ChannelHello(ChannelHello { accepts_bare: true, attested_remote: other.clone() }),
        Message::SessionHello(SessionHello {
            ephemeral_key: [9; 32],
            nonce: vec![5; 32].into(),
            remote: other.clone(),
            echo: None,
        }),
        Message::GroupAd(Box::new(founding)),
        Message::GroupAdWant,
    ];
    kinds.iter().for_each(|message| kit.frame(&message.kind().as_str().to_lowercase(), message));

    let (sound, signed) = (frame.to_bytes(), |envelope| kit.peer.sign_frame(envelope).to_bytes());
    let forged = flipped(kit.peer.sign(&ping.to_bytes())).to_vec().into();
    let nested = [&b"\xbf\x61x"[..], &[0x81; 64], &[0], &sound[1..]].concat();
    for (name, reason, bytes) in [
        ("frame_bad_signature", "bad_signature", Frame { signature: Some(forged), ..frame }.to_bytes()),
        ("frame_other_key", "bad_signature", kit.other.sign_frame(ping.clone()).to_bytes()),
        ("frame_bare_unattested", "bad_signature", Frame::bare(ping.clone()).to_bytes()),
        ("frame_wrong_destination", "misaddressed", signed(Envelope { to: Some(other), ..ping.clone() })),
        ("frame_wrong_version", "wrong_version", signed(Envelope { version: 4, ..ping.clone() })),
        ("frame_wrong_body", "malformed", signed(Envelope { kind: Kind::Rumor, ..ping })),
        ("frame_truncated", "malformed", sound.slice(..sound.len() - 9)),
        ("frame_trailing_bytes", "malformed", [&sound[..], &[0]].concat().into()),
        ("deep_nesting_cbor", "too_deep", nested.into()),
    ] {
        kit.hostile(name, reason, hex::encode(bytes));
    }
}
