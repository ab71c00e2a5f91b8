use as_discovery::Refused;
use as_discovery::limits::*;

use super::*;

/// `count` cards of `issuer`, each with a description of `bytes` bytes.
fn cards(like: &Peer, issuer: &Identity, count: usize, bytes: usize) -> Vec<StoredAd> {
    let card = |n: usize| AgentCard { description: "x".repeat(bytes), ..like.card_of(issuer, &n.to_string()) };
    (0..count).map(|n| sign(issuer, &card(n))).collect()
}

#[test]
fn one_member_cannot_fill_the_cache_under_its_own_key_or_made_up_ones() {
    Sim::run(40, async |sim| {
        let (a, b, raw) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await, Raw::start(sim, "raw").await);
        raw.publish(cards(&a, raw.identity(), SHARE_ADS + 10, 0)).await;
        raw.publish((0..10).flat_map(|n| cards(&a, &Identity::from_seed(&[n; 32]), SHARE_ADS / 8, 0))).await;
        assert_eq!(a.all::<AgentCard>().await.len(), 2 * SHARE_ADS);

        let _held = b.discovery.advertise(b.card("x", "honest")).unwrap();
        sleep(SOON).await;
        assert_eq!(a.discovery.find::<AgentCard>(|card| card.description == "honest").await.len(), 1);
    });
}

#[test]
fn a_full_cache_takes_refreshes_and_its_own_ads_and_has_room_again_after_a_lapse() {
    Sim::run(41, async |sim| {
        let (a, mut members) = (Peer::start(sim, "a").await, Vec::new());
        for n in 0..=CACHE_ADS / SHARE_ADS {
            members.push(Raw::start(sim, &n.to_string()).await);
        }
        let offer = async |raw: &Raw, ads| {
            let deltas = [("ads".into(), Delta { ads }.to_bytes())].into();
            raw.send(&a, Message::PullResp(as_wire::message::PullResp { deltas })).await;
        };
        for raw in &members {
            offer(raw, cards(&a, raw.identity(), SHARE_ADS, 0)).await;
        }
        assert_eq!((a.all::<AgentCard>().await.len(), a.dropped(Dropped::Overflow)), (CACHE_ADS, SHARE_ADS));

        let own = a.discovery.advertise(a.card("x", "x")).unwrap();
        offer(&members[0], cards(&a, members[0].identity(), 1, 1)).await;
        assert_eq!(a.discovery.find::<AgentCard>(|card| card.description == "x").await.len(), 2);

        drop(own);
        sleep(Duration::from_mins(16)).await;
        let last = members.last().unwrap();
        offer(last, cards(&a, last.identity(), 5, 0)).await;
        assert_eq!(a.all::<AgentCard>().await.len(), 5);
    });
}

#[test]
fn large_ads_are_bounded_by_bytes_and_travel_in_pages() {
    Sim::run(42, async |sim| {
        let a = Peer::start(sim, "a").await;
        let advertise = |n: usize| a.discovery.advertise(a.card(&n.to_string(), &"x".repeat(100_000)));
        let held: Vec<_> = (0..100).map_while(|n| advertise(n).ok()).collect();
        assert_eq!((held.len(), advertise(100).err()), (SHARE_BYTES / 100_500, Some(Refused::Full.into())));

        let late = Peer::start(sim, "late").await;
        sleep(Duration::from_mins(1)).await;
        assert_eq!(late.all::<AgentCard>().await.len(), held.len());

        let raw = Raw::start(sim, "raw").await;
        assert!((DELTA_BYTES / 2..DELTA_BYTES).contains(&raw.pull(&a, Bytes::new()).await.unwrap().len()));
        raw.send(&a, Message::Query(raw.query("AgentCard", TextMap::new()))).await;
        assert_eq!(raw.heard(|heard| heard.hits[0].hits.len()), ANSWER_BYTES / 100_500);
    });
}

#[test]
fn a_flood_of_queries_is_answered_only_in_part() {
    Sim::run(43, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let _held = a.discovery.advertise(a.card("x", "")).unwrap();
        (0..1000).for_each(|_| raw.group.send(a.id(), Message::Query(raw.query("AgentCard", TextMap::new()))));
        sleep(SOON).await;
        let answers = raw.heard(|heard| heard.hits.len());
        assert!((QUERY_BURST as usize..2 * QUERY_BURST as usize).contains(&answers), "{answers}");
        assert_eq!(a.dropped(Dropped::Overflow), 1000 - answers);
    });
}
