use as_wire::ad::{Action, AssetCard, CapabilityAd, PeerAd, SpaceAd};
use as_wire::message::{PullResp, Rumor};

use super::*;

#[test]
fn a_member_cannot_displace_anothers_ad_by_reusing_its_id() {
    Sim::run(50, async |sim| {
        let (a, b, raw) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await, Raw::start(sim, "raw").await);
        let (here, thief) = (&a.discovery, raw.identity());
        let (card, capability, peer) = (a.card("x", ""), here.capability_ad("vote", "1", "pipe"), here.peer_ad());
        let asset = here.asset_card("notes", "");
        let unbound = AssetCard { id: Name::space(&asset.group, "asset/logs"), ..here.asset_card("logs", "") };
        let _held = [
            here.advertise(card.clone()),
            here.advertise(capability.clone()),
            here.advertise(peer.clone()),
            here.advertise(asset.clone()),
            here.advertise(unbound.clone()),
        ];
        let (issuer, issued) = (|| thief.id().clone(), a.time(1000));
        let space = here.space_ad(card.id.path.as_ref().unwrap());
        raw.publish([
            sign(thief, &AgentCard { id: card.id.clone(), issued, ..a.card_of(thief, "x") }),
            sign(thief, &SpaceAd { issuer: issuer(), issued, ..space }),
            sign(thief, &CapabilityAd { issuer: issuer(), issued, ..capability.clone() }),
            sign(thief, &PeerAd { issuer: issuer(), issued, ..peer.clone() }),
            sign(thief, &AssetCard { issuer: issuer(), issued, ..asset.clone() }),
            sign(thief, &AssetCard { issuer: issuer(), issued, ..unbound.clone() }),
        ])
        .await;
        assert_eq!((b.all().await, b.all().await, b.all::<SpaceAd>().await), (vec![card], vec![capability], vec![]));
        assert_eq!(b.discovery.find::<PeerAd>(|ad| ad.id == peer.id).await, [peer]);
        let assets = b.all::<AssetCard>().await;
        assert!(assets.len() == 3 && assets.contains(&asset) && assets.contains(&unbound));
    });
}

#[test]
fn unsound_ads_are_counted_and_neither_cached_nor_passed_on() {
    Sim::run(51, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let (watcher, tap) = (join(sim, "watcher", Config::default()).await, Tap::default());
        watcher.1.register(tap.clone());
        sleep(SOON).await;

        let (me, other) = (raw.identity(), "other".parse().unwrap());
        let card = || a.card_of(me, "x");
        let action = Action {
            name: "act".into(),
            description: String::new(),
            consumes: Vec::new(),
            produces: Vec::new(),
            space: None,
            kind: "take".into(),
        };
        let signed = [
            AgentCard { id: Name::agent(&other, &card().agent), ..card() },
            AgentCard { group: other, ..card() },
            AgentCard { agent: a.card("x", "").agent, ..card() },
            AgentCard { issued: a.time(-3_600_000), ..card() },
            AgentCard { issued: a.time(3_600_000), ..card() },
            AgentCard { issued: Timestamp::from_millis(i64::MAX), ..card() },
            AgentCard { issued: Timestamp::from_millis(i64::MIN), ..card() },
            AgentCard { ttl: Duration::from_hours(31 * 24), ..card() },
            AgentCard { description: "x".repeat(200_000), ..card() },
            AgentCard { actions: Some(vec![action; 65]), ..card() },
            a.card_of(me, "x=1\ny"),
            a.card_of(me, &"x".repeat(600)),
            a.card("x", "signed by another"),
        ];
        let misnamed = SpaceAd { issuer: me.id().clone(), name: "other".into(), ..a.discovery.space_ad("tasks") };
        let mut ads = Vec::from(signed.map(|card| sign(me, &card)));
        ads.extend([
            sign(me, &misnamed),
            StoredAd { signature: [0; 64], ..sign(me, &card()) },
            StoredAd { ad_type: "AssetCard".into(), ..sign(me, &card()) },
            StoredAd { ad_type: "RevocationAdvertisement".into(), ..sign(me, &card()) },
            StoredAd { ad: "rubbish".into(), ..sign(me, &card()) },
        ]);
        let (count, sound) = (ads.len(), sign(me, &card()));
        for ad in ads.iter().chain([&sound]) {
            let rumor = Rumor { stream: "ads".into(), item: String::new(), hops: 6, payload: ad.to_bytes() };
            raw.group.send(a.id(), Message::Rumor(rumor));
        }
        sleep(SOON).await;
        assert_eq!((a.all::<AgentCard>().await.len(), a.dropped(Dropped::RefusedItem)), (1, count));
        assert_eq!(tap.0.lock().ads, [sound]);
    });
}

#[test]
fn an_older_issue_does_not_roll_an_ad_back() {
    Sim::run(52, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let new = a.card_of(raw.identity(), "x");
        let old = AgentCard { issued: a.time(-1), ..new.clone() };
        let tied = AgentCard { description: "tied".into(), ..new.clone() };
        raw.publish([&new, &old, &tied].map(|card| sign(raw.identity(), card))).await;
        assert_eq!(a.all::<AgentCard>().await, [new]);
    });
}

#[test]
fn no_answer_goes_to_a_stranger_or_to_whom_a_frame_falsely_names() {
    Sim::run(53, async |sim| {
        let (a, raw, third) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await, Raw::start(sim, "c").await);
        let _held = a.discovery.advertise(a.card("x", "")).unwrap();
        let outsider = sim.node("outsider").await;
        let (group, tap) = (outsider.join(Join::text("g")).await.unwrap(), Tap::default());
        group.register(tap.clone());

        let query = raw.query("AgentCard", TextMap::new());
        raw.group.publish("ad-query", vec![Query { asker: outsider.local().id().clone(), ..query }.to_bytes()]);
        raw.send(&a, Message::Query(third.query("AgentCard", TextMap::new()))).await;
        assert_eq!([&tap, &raw.tap, &third.tap].map(|tap| tap.0.lock().hits.len()), [0; 3]);
        assert_eq!(a.dropped(Dropped::RefusedItem), 1);
    });
}

#[test]
fn damaged_bytes_on_any_route_leave_discovery_working() {
    Sim::run(54, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let card = a.card_of(raw.identity(), "x");
        let ad = sign(raw.identity(), &card);
        let samples = [
            ad.to_bytes(),
            Delta { ads: vec![ad] }.to_bytes(),
            raw.query("AgentCard", [("goals".into(), "[]".into())].into()).to_bytes(),
            format!("{:32}{}=99999999999999999999\n=\n", "", card.id).into(),
        ];
        for sample in samples {
            for at in (0..sample.len()).step_by(3) {
                let mut flipped = sample.to_vec();
                flipped[at] ^= 0x81;
                for bytes in [sample.slice(..at), flipped.into()] {
                    ["ads", "ad-query"].iter().for_each(|stream| raw.group.publish(stream, vec![bytes.clone()]));
                    let by_stream: TextMap<Bytes> = ["ads", "ad-query"].map(|it| (it.into(), bytes.clone())).into();
                    raw.group.send(a.id(), Message::digests(by_stream.clone()));
                    raw.group.send(a.id(), Message::PullResp(PullResp { deltas: by_stream }));
                }
                sleep(Duration::from_millis(5)).await;
            }
        }
        sleep(SOON).await;
        assert_eq!(a.all::<AgentCard>().await, []);
        raw.publish([sign(raw.identity(), &card)]).await;
        assert_eq!(a.all::<AgentCard>().await, [card]);
    });
}
