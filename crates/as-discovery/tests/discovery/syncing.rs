use as_wire::ad::AssetCard;
use as_wire::sha256;

use super::*;

fn digest(lines: &str) -> Bytes {
    [&sha256(lines.as_bytes()), lines.as_bytes()].concat().into()
}

#[test]
fn late_joiners_catch_up_whether_plain_or_dial_only_and_pass_on_their_own() {
    Sim::run(20, async |sim| {
        let a = Peer::start(sim, "a").await;
        let mut held = vec![a.discovery.advertise(a.card("x", "a")).unwrap()];
        let plain = Peer::start_with(sim, "plain", Config { plain: true, ..Config::default() }).await;
        held.push(plain.discovery.advertise(plain.card("x", "plain")).unwrap());
        let late = Peer::start_with(sim, "late", Config::default()).await;
        held.push(late.discovery.advertise(late.card("x", "late")).unwrap());
        sleep(SOON).await;
        for peer in [a, plain, late].iter() {
            assert_eq!(peer.descriptions().await, ["a", "late", "plain"]);
        }
    });
}

#[test]
fn ads_made_on_both_sides_of_a_partition_meet_when_it_heals() {
    Sim::run(21, async |sim| {
        let peers = [Peer::start(sim, "a").await, Peer::start(sim, "b").await];
        sim.partition(&["b"]);
        let _held = peers.each_ref().map(|peer| peer.discovery.advertise(peer.card("x", "")).unwrap());
        sleep(Duration::from_mins(1)).await;
        assert_eq!(peers[0].all::<AgentCard>().await.len(), 1);
        sim.partition(&[]);
        sleep(Duration::from_mins(1)).await;
        assert_eq!((peers[0].all::<AgentCard>().await.len(), peers[1].all::<AgentCard>().await.len()), (2, 2));
    });
}

#[test]
fn rumor_digest_and_delta_are_wire_3s_and_an_equal_digest_gets_no_answer() {
    Sim::run(22, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        // In UTF-16 order, which is not that of their bytes.
        let cards = ["\u{10000}", "\u{ff5e}"].map(|name| a.card(name, ""));
        let _held = cards.clone().map(|card| a.discovery.advertise(card).unwrap());
        let stored = cards.each_ref().map(|card| sign(a.node.local().identity(), card));
        let lines = cards.map(|card| format!("{}={}\n", card.id, card.issued.millis()));
        sleep(SOON).await;
        assert_eq!(raw.heard(|heard| heard.ads.clone()), stored);
        assert_eq!(raw.heard(|heard| heard.digests.pop()), Some(digest(&lines.concat())));

        let second = [&b"\xbf\x63ads\x81"[..], &stored[1].to_bytes(), b"\xff"].concat();
        assert_eq!(raw.pull(&a, digest(&lines[0])).await, Some(second.into()));
        assert_eq!(raw.pull(&a, Bytes::new()).await, Some(Delta { ads: stored.into() }.to_bytes()));
        assert_eq!(raw.pull(&a, digest(&lines.concat())).await, None);
    });
}

#[test]
fn a_member_that_keeps_one_ad_for_an_id_is_not_sent_the_older_of_two() {
    Sim::run(23, async |sim| {
        let (a, b, raw) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await, Raw::start(sim, "raw").await);
        let id = Name::space(raw.group.id(), "asset/notes");
        let serve = |peer: &Peer| {
            peer.discovery.advertise(AssetCard { id: id.clone(), ..peer.discovery.asset_card("notes", "") }).unwrap()
        };
        let _older = serve(&a);
        sleep(SOON).await;
        let (_newer, line) = (serve(&b), format!("{id}={}\n", b.time(0).millis()));
        sleep(SOON).await;
        assert_eq!(raw.pull(&a, digest(&line)).await, None);
        assert_eq!(Peer::start(sim, "late").await.all::<AssetCard>().await.len(), 2);
    });
}

#[test]
fn an_ad_of_an_unknown_type_is_not_pulled_every_round() {
    Sim::run(24, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let [known, unknown] = ["known", "unknown"].map(|name| a.card_of(raw.identity(), name));
        let model = StoredAd { ad_type: "ModelCard".into(), ..sign(raw.identity(), &unknown) };
        raw.heard(|heard| heard.offers = vec![(known.id.clone(), sign(raw.identity(), &known)), (unknown.id, model)]);
        sleep(Duration::from_mins(4)).await;
        assert_eq!((a.all::<AgentCard>().await, raw.heard(|heard| heard.offered)), (vec![known], 2));
    });
}
