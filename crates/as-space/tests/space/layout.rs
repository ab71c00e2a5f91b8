//! Where entries live: blocks, shards, fresh reads, read-only spaces and advertisements.

use as_discovery::Discovery;
use as_space::{Error, Outcome, Value};
use as_wire::ad::SpaceAd;
use tokio::time::sleep;

use super::*;

fn bulk(length: usize) -> Value {
    Value::Bytes((0..length).map(|at| (at % 251) as u8).collect())
}

#[test]
fn a_payload_of_256_mib_is_still_there_after_its_writer_has_gone() {
    Sim::run(1, async |sim| {
        sim.attest_links();
        let ([a, writer], payload) = (Peer::fleet(sim, ["a", "writer"]).await, bulk(256 << 20));
        assert_eq!(writer.write_draft(Draft::named("big", &payload).unwrap()).await.unwrap().copies, 2);
        drop((a, writer));
        sim.scrap("writer");
        let [_a, c] = Peer::fleet(sim, ["a", "c"]).await;
        assert!(c.take(&Template::named("big"), MINUTE, MINUTE).await.unwrap().unwrap().entry == payload);
    });
}

#[test]
fn large_tasks_and_results_are_matched_reach_a_plain_peer_and_are_collected() {
    Sim::run(2, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        let plain =
            Peer::start_with(sim, "plain", Config { plain: true, ..Config::default() }, Settings::default()).await;
        let big = |number| Draft::new(&Done { number, by: "x".repeat(700_000) }).unwrap().lease(10 * MINUTE);
        let id = a.write_all(vec![big(1), big(2)]).await.unwrap()[1].id;
        let taken = b.take(&Template::<Done>::new().eq("number", 2), MINUTE, MINUTE).await.unwrap().unwrap();
        assert_eq!(taken.complete(big(3)).await.unwrap().id, id);
        let results = Outcome::into_results(plain.outcome(id, MINUTE).await.unwrap()).unwrap();
        assert_eq!((results[0].to::<Done>().unwrap().by.len(), plain.done().await), (700_000, vec![1, 3]));
        let parts = || [&a, &b].map(|peer| peer.node.local().store().unwrap().scan(b"part/").count());
        sleep(25 * MINUTE).await;
        assert_eq!(parts(), [9, 9]);
        sleep(10 * MINUTE).await;
        assert_eq!(parts(), [0, 0]);
    });
}

#[test]
fn a_shard_holds_and_works_only_its_own_tags_and_is_no_second_copy() {
    Sim::run(3, async |sim| {
        sim.record();
        let shard = settings(SpaceSettings { shard: vec!["region=eu".into()], ..SpaceSettings::default() });
        let (a, eu) = (Peer::start(sim, "a").await, Peer::start_with(sim, "eu", listening(sim, "eu"), shard).await);
        sleep(SECOND).await;
        let draft = |number| Draft::new(&Task { number }).unwrap().tag("region", ["eu", "us"][number as usize % 2]);
        let written = a.write_all((0..200).map(|number| draft(number).unwrap()).collect()).await.unwrap();
        assert_eq!((written[0].copies, eu.all::<Task>().await.len()), (1, 100));
        eu.serve(jobs(4), NOW);
        sleep(MINUTE).await;
        a.serve(jobs(4), NOW);
        sleep(MINUTE).await;
        assert_eq!((a.done().await.len(), eu.done().await), (200, (0..200).step_by(2).collect()));

        let settled = sim.trace().len();
        sleep(MINUTE).await;
        assert!(sim.trace()[settled..].iter().all(|sent| sent.frame.len() < 2000), "nothing is offered again");
    });
}

#[test]
fn a_shards_word_is_not_enough_to_run_older_tasks_on() {
    Sim::run(6, async |sim| {
        let shard = settings(SpaceSettings { shard: vec!["region=eu".into()], ..SpaceSettings::default() });
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        let _eu = Peer::start_with(sim, "eu", listening(sim, "eu"), shard).await;
        let starts = [b.serve(jobs(1), MINUTE)];
        a.post(0..2).await;
        sleep(SECOND).await;
        drop(a);
        sleep(3 * MINUTE).await;
        drop(b);
        let a = Peer::start(sim, "a").await;
        let again = [a.serve(jobs(1), NOW)];
        sleep(3 * MINUTE).await;
        assert_eq!((total(&starts), total(&again)), (2, 0));
    });
}

#[test]
fn a_fresh_read_sees_what_a_rumor_failed_to_bring() {
    Sim::run(4, async |sim| {
        let [a, b, _c] = Peer::fleet(sim, ["a", "b", "c"]).await;
        sim.partition(&["b"]);
        a.post(0..1).await;
        sleep(Duration::from_millis(20)).await;
        sim.partition(&[]);
        assert_eq!(b.all::<Task>().await, []);
        b.refresh().await.unwrap();
        assert_eq!(b.all::<Task>().await, [Task { number: 0 }]);
    });
}

#[test]
fn a_space_is_advertised_until_its_founder_lease_lapses_and_is_then_read_only() {
    Sim::run(5, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        a.spaces.advertise(Discovery::start(&a.group));
        let discovery = Discovery::start(&b.group);
        a.found(MINUTE).await.unwrap();
        a.post(0..1).await;
        sleep(50 * SECOND).await;
        let ads = discovery.find::<SpaceAd>(|_| true).await;
        assert_eq!(ads.iter().map(|ad| &ad.schema_hints).collect::<Vec<_>>(), [&["test.Task#v1"]]);
        a.found(MINUTE).await.unwrap();
        sleep(50 * SECOND).await;
        a.post(1..2).await;

        sleep(60 * MINUTE).await;
        let read_only = Error::ReadOnly("work".into());
        assert_eq!(a.write(&Task { number: 2 }).await, Err(read_only.clone()));
        assert_eq!(a.take(&tasks(), MINUTE, NOW).await.err(), Some(read_only));
        assert_eq!((a.all::<Task>().await.len(), discovery.find::<SpaceAd>(|_| true).await), (2, Vec::new()));
    });
}
