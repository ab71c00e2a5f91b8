use as_discovery::{Error, Refused};
use as_identity::Unverified;
use as_wire::ad::*;
use as_wire::credential::AgentCertificate;

use super::*;

#[test]
fn every_type_reaches_every_member_and_is_there_throughout_many_leases() {
    Sim::run(1, async |sim| {
        let (a, b) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await);
        let plain = Peer::start_with(sim, "plain", listening(sim, "plain", true)).await;
        let (ttl, here) = (Duration::from_mins(1), &a.discovery);
        let _held = [
            here.advertise(SpaceAd { ttl, ..here.space_ad("tasks") }),
            here.advertise(CapabilityAd { ttl, ..here.capability_ad("aspace:cap/vote", "1", "pipe") }),
            here.advertise(AgentCard { ttl, ..a.card("scribe", "") }),
            here.advertise(AssetCard { ttl, ..here.asset_card("notes", "sqlite:notes") }),
            here.advertise(GroupAd { ttl, ..here.group_ad() }),
            here.advertise(PeerAd { ttl, hints: [("zone".into(), "1".into())].into(), ..here.peer_ad() }),
        ]
        .map(Result::unwrap);
        for _ in 0..100 {
            sleep(SOON).await;
            for peer in [&a, &b, &plain] {
                let counts = [
                    peer.discovery.find::<SpaceAd>(|ad| ad.name == "tasks").await.len(),
                    peer.discovery.find::<CapabilityAd>(|ad| ad.capability == "aspace:cap/vote").await.len(),
                    peer.all::<AgentCard>().await.len(),
                    peer.all::<AssetCard>().await.len(),
                    peer.all::<GroupAd>().await.len(),
                    peer.discovery.find::<PeerAd>(|ad| ad.has_hint("zone")).await.len(),
                ];
                assert_eq!((counts, peer.node.local().dropped()), ([1; 6], [].into()));
            }
        }
    });
}

#[test]
fn an_ad_lapses_everywhere_once_it_is_dropped_or_its_issuer_dies() {
    Sim::run(2, async |sim| {
        let (a, b, raw) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await, Raw::start(sim, "raw").await);
        let dropped = a.discovery.advertise(a.card("x", "dropped")).unwrap();
        let _orphaned = b.discovery.advertise(b.card("x", "orphaned")).unwrap();
        sleep(SOON).await;
        drop((dropped, b));
        sleep(Duration::from_mins(14)).await;
        assert_eq!(a.descriptions().await, ["dropped", "orphaned"]);

        sleep(Duration::from_mins(3)).await;
        assert_eq!(raw.heard(|heard| heard.digests.pop()).unwrap()[..], as_wire::sha256(b""));
        assert_eq!((a.all::<AgentCard>().await, raw.pull(&a, Bytes::new()).await), (Vec::new(), None));
    });
}

#[test]
fn of_two_ads_under_one_id_the_later_is_refreshed_while_it_is_held() {
    Sim::run(3, async |sim| {
        let (a, b) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await);
        let [_first, second] = ["first", "second"].map(|it| a.discovery.advertise(a.card("x", it)).unwrap());
        for _ in 0..20 {
            sleep(Duration::from_mins(1)).await;
            assert_eq!(b.descriptions().await, ["second"]);
        }
        drop(second);
        sleep(SOON).await;
        assert_eq!(b.descriptions().await, ["first"]);
    });
}

#[test]
fn one_replica_announces_a_space_and_another_takes_over_before_it_lapses() {
    Sim::run(4, async |sim| {
        let mut peers = Vec::new();
        for host in ["a", "b", "c", "d"] {
            peers.push(Peer::start(sim, host).await);
        }
        let raw = Raw::start(sim, "raw").await;
        let announce = |peer: &Peer| peer.discovery.advertise(peer.discovery.space_ad("tasks")).unwrap();
        let _held: Vec<_> = peers.iter().map(announce).collect();
        let mut gone = None;
        for _ in 0..2 {
            for minute in 0..45 {
                sleep(Duration::from_mins(1)).await;
                assert_eq!(peers[0].all::<SpaceAd>().await.len(), 1);
                if minute == 15 {
                    raw.heard(|heard| heard.ads.clear());
                }
            }
            let issuer = peers[0].all::<SpaceAd>().await.remove(0).issuer;
            let signers: Vec<_> = raw.heard(|heard| heard.ads.iter().map(|ad| PeerId::of(&ad.key)).collect());
            assert!(!signers.is_empty() && signers.iter().all(|signer| *signer == issuer), "{signers:?}");
            assert_ne!(gone.replace(issuer.clone()), Some(issuer.clone()));
            peers.retain(|peer| peer.id() != issuer);
        }
    });
}

#[test]
fn a_space_ad_is_held_back_only_by_one_that_says_the_same() {
    Sim::run(5, async |sim| {
        let (a, b) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await);
        let _first = a.discovery.advertise(a.discovery.space_ad("tasks")).unwrap();
        for (strategy, issuer) in [(Strategy::LeaseRace, a.id()), (Strategy::Auction, b.id())] {
            sleep(SOON).await;
            let _held = b.discovery.advertise(SpaceAd { strategy, ..b.discovery.space_ad("tasks") }).unwrap();
            sleep(SOON).await;
            let found: Vec<_> = a.all::<SpaceAd>().await.into_iter().map(|ad| (ad.strategy, ad.issuer)).collect();
            assert_eq!(found, [(strategy, issuer)]);
        }
    });
}

#[test]
fn find_sees_the_members_and_the_founding_which_only_the_founder_may_advertise() {
    Sim::run(6, async |sim| {
        let (a, b) = (sim.node("a").await, sim.node("b").await);
        let founded = a.join(Join::found_open("lab")).await.unwrap();
        let joined = b.join(Join::id(founded.id().clone()).seed(sim.endpoint("a"))).await.unwrap();
        let (founder, member) = (Discovery::start(&founded), Discovery::start(&joined));
        sleep(SOON).await;
        assert_eq!(member.find::<PeerAd>(|ad| ad.issuer == *a.local().id()).await.len(), 1);
        assert_eq!(member.find::<GroupAd>(|_| true).await, [founded.founding().signed().unwrap().ad.clone()]);

        assert_eq!(member.advertise(member.group_ad()).err(), Some(Refused::NotIssuers.into()));
        let _held = founder.advertise(founder.group_ad()).unwrap();
        sleep(SOON).await;
        assert_eq!(member.find::<GroupAd>(|ad| ad.name == "lab").await.len(), 1);
    });
}

#[test]
fn an_ad_that_no_cache_would_take_is_an_error_and_is_not_sent() {
    Sim::run(7, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let card = || a.card("x", "");
        let cases = [
            (AgentCard { ttl: Duration::ZERO, ..card() }, Error::TtlTooShort),
            (AgentCard { ttl: Duration::MAX / 4, ..card() }, Refused::TtlTooLong.into()),
            (AgentCard { description: "x".repeat(200_000), ..card() }, Refused::TooLarge.into()),
            (AgentCard { group: "other".parse().unwrap(), ..card() }, Refused::WrongGroup.into()),
            (a.card("two\nlines", ""), Refused::BadId.into()),
            (a.card_of(raw.identity(), "x"), Refused::NotIssuers.into()),
        ];
        for (card, error) in cases {
            assert_eq!(a.discovery.advertise(card).err(), Some(error));
        }
        sleep(SOON).await;
        assert_eq!(raw.heard(|heard| heard.ads.len()), 0);
        a.node.stop().await;
        assert_eq!(a.discovery.advertise(card()).err(), Some(Error::Stopped));
    });
}

#[test]
fn a_certified_card_needs_its_own_key_and_ends_with_its_certificate() {
    Sim::run(8, async |sim| {
        let (a, b) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await);
        let (card, mut notices) = (a.card("x", "certified"), a.node.local().notices());
        let mut certificate = AgentCertificate {
            agent: card.agent.clone(),
            agent_key: [1; 32],
            issued: a.time(0),
            ttl: Duration::from_mins(10),
            peer_signature: None,
            encryption_key: None,
        };
        certificate.peer_signature = Some(a.node.local().identity().sign(&certificate.signed_bytes()));
        let with_key = |key| AgentCard { agent_key: Some(key), certificate: Some(certificate.clone()), ..card.clone() };
        let uncertified = Refused::Unverified(Unverified::Uncertified);
        assert_eq!(a.discovery.advertise(with_key([2; 32])).err(), Some(uncertified.into()));

        let _held = a.discovery.advertise(with_key([1; 32])).unwrap();
        sleep(SOON).await;
        assert_eq!(b.descriptions().await, ["certified"]);
        sleep(Duration::from_mins(30)).await;
        assert_eq!(b.all::<AgentCard>().await, []);
        assert!(notices.try_recv().unwrap().starts_with("cannot refresh"));
    });
}
