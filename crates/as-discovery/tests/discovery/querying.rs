use as_discovery::{AdType, Error};
use as_wire::ad::{PeerAd, Role};
use as_wire::message::Rumor;
use as_wire::payload::Value;

use super::*;

/// Has `raw` answer the query that is on its way.
async fn answer(raw: &Raw, hits: Vec<StoredAd>) {
    sleep(SOON / 3).await;
    let query = raw.heard(|heard| heard.queries.pop()).unwrap();
    raw.group.send(query.asker, Message::QueryHit(QueryHit { id: query.id, hits }));
}

#[test]
fn a_bad_predicate_is_refused_before_anything_is_sent() {
    Sim::run(30, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let error = a.discovery.query::<AgentCard>([("colour", "red")], SOON).await.unwrap_err();
        assert_eq!(error, Error::UnknownField { ad_type: AdType::Agent, field: "colour".into() });
        assert!(error.to_string().starts_with("AgentCard has no field `colour` to compare; use one of: id, issuer"));
        assert_eq!(a.discovery.find_values("agent", [("colour", "red")]).await, Err(error));
        assert_eq!(a.discovery.query_values("robot", ANY, SOON).await, Err(Error::UnknownType("robot".into())));
        let long = [("description", "x".repeat(20_000))];
        assert_eq!(a.discovery.query::<AgentCard>(long, SOON).await, Err(Error::QueryTooLarge));
        sleep(SOON).await;
        assert_eq!(raw.heard(|heard| heard.queries.len()), 0);
    });
}

#[test]
fn hits_are_verified_and_matched_before_they_are_returned_or_cached() {
    Sim::run(31, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let card = |name, text: &str| AgentCard { description: text.into(), ..a.card_of(raw.identity(), name) };
        let (wanted, unasked) = (card("wanted", "yes"), sign(raw.identity(), &card("unasked", "yes")));
        let hits = vec![
            sign(raw.identity(), &card("other", "no")),
            StoredAd { signature: [7; 64], ..sign(raw.identity(), &card("forged", "yes")) },
            sign(raw.identity(), &wanted),
        ];
        raw.send(&a, Message::QueryHit(QueryHit { id: "never asked".into(), hits: vec![unasked] })).await;
        let asking = a.discovery.query::<AgentCard>([("description", "yes")], SOON);
        let (found, ()) = tokio::join!(asking, answer(&raw, hits));
        assert_eq!((found, a.all::<AgentCard>().await), (Ok(vec![wanted.clone()]), vec![wanted]));
        assert_eq!(a.dropped(Dropped::RefusedItem), 2);
    });
}

#[test]
fn a_hit_is_returned_even_when_the_cache_has_no_room_for_it() {
    Sim::run(32, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let fill = (0..as_discovery::limits::SHARE_ADS).map(|n| a.card_of(raw.identity(), &n.to_string()));
        raw.publish(fill.map(|card| sign(raw.identity(), &card))).await;
        let extra = a.card_of(raw.identity(), "extra");
        let asking = a.discovery.query::<AgentCard>([("agent", extra.agent.as_str())], SOON);
        let (found, ()) = tokio::join!(asking, answer(&raw, vec![sign(raw.identity(), &extra)]));
        assert_eq!(a.discovery.find::<AgentCard>(|card| *card == extra).await, []);
        assert_eq!(found, Ok(vec![extra]));
    });
}

#[test]
fn a_query_is_answered_as_a_rumor_or_a_frame_and_only_with_matches() {
    Sim::run(33, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let (goals, cost_hints) = (vec!["read".into(), "write".into()], [("usd".into(), "1".into())].into());
        let card = AgentCard { goals, cost_hints, ..a.card("x", "yes") };
        let _held = [card.clone(), a.card("y", "no")].map(|card| a.discovery.advertise(card).unwrap());
        let hit = QueryHit { id: "q".into(), hits: vec![sign(a.node.local().identity(), &card)] };
        let cases = [
            ("AgentCard", "description", "yes", 2),
            ("AgentCard", "goals", "[read, write]", 2),
            ("AgentCard", "costHints", "{usd=1}", 2),
            ("AgentCard", "description", "maybe", 0),
            ("AgentCard", "colour", "yes", 0),
            ("AssetCard", "description", "yes", 0),
            ("ModelCard", "description", "yes", 0),
        ];
        for (ad_type, field, text, answers) in cases {
            let query = raw.query(ad_type, [(field.into(), text.into())].into());
            raw.group.publish("ad-query", vec![query.to_bytes()]);
            raw.send(&a, Message::Query(query)).await;
            assert_eq!(raw.heard(|heard| std::mem::take(&mut heard.hits)), vec![hit.clone(); answers], "{field}");
        }
    });
}

#[test]
fn every_comparable_field_of_every_type_finds_its_ad_by_type_name() {
    Sim::run(34, async |sim| {
        let (a, b) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await);
        let here = &a.discovery;
        let _held = [
            here.advertise(here.space_ad("tasks")),
            here.advertise(here.capability_ad("aspace:cap/vote", "1", "pipe")),
            here.advertise(a.card("scribe", "")),
            here.advertise(here.asset_card("notes", "sqlite:notes")),
            here.advertise(here.group_ad()),
            here.advertise(here.peer_ad()),
        ];
        for ad_type in AdType::ALL {
            let ads = b.discovery.query_values(ad_type.word(), [("issuer", a.id().as_str())], SOON).await.unwrap();
            assert_eq!(ads.len(), 1);
            let pairs = ad_type.fields().into_iter().map(|field| match ads[0].field(field).unwrap() {
                Value::Text(text) => (field, text.as_str()),
                Value::Array(_) => (field, "[]"),
                _ => (field, "{}"),
            });
            assert_eq!(b.discovery.find_values(ad_type.as_str(), pairs).await.as_ref(), Ok(&ads));
            assert_eq!(b.discovery.find_values(ad_type.as_str(), [("issuer", "nobody")]).await, Ok(Vec::new()));
        }
    });
}

#[test]
fn a_waiting_query_ends_when_the_peer_stops() {
    Sim::run(35, async |sim| {
        let a = Peer::start(sim, "a").await;
        let discovery = a.discovery.clone();
        let asking = tokio::spawn(async move { discovery.query::<AgentCard>(ANY, Duration::MAX).await });
        sleep(SOON).await;
        a.node.stop().await;
        assert_eq!(asking.await.unwrap(), Err(Error::Stopped));
    });
}

#[test]
fn a_rendezvous_is_asked_directly_as_well() {
    Sim::run(36, async |sim| {
        let (a, raw) = (Peer::start(sim, "a").await, Raw::start(sim, "raw").await);
        let ad = PeerAd { issued: a.time(60_000), roles: vec![Role::Rendezvous], ..a.all().await.remove(0) };
        a.discovery.query::<AgentCard>(ANY, SOON).await.unwrap();
        let payload = raw.identity().sign_ad(&ad).to_bytes();
        raw.send(&a, Message::Rumor(Rumor { stream: "peers".into(), item: String::new(), hops: 1, payload })).await;
        a.discovery.query::<AgentCard>(ANY, SOON).await.unwrap();
        raw.heard(|heard| assert_eq!((heard.queries.len(), &heard.direct_queries[..]), (2, &heard.queries[1..])));
    });
}
