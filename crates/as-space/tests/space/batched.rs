//! Signing in batches, and peers that work before or without holding a whole space.

use as_space::{Error, Failure, Outcome, Replica, Signing, Value};
use as_store::MemoryStore;
use as_wire::Bytes;
use tokio::time::sleep;

use super::*;

async fn batching(sim: &Sim, host: &str) -> Peer {
    let batched = settings(SpaceSettings { signing: Signing::Batched, ..SpaceSettings::default() });
    Peer::start_with(sim, host, listening(sim, host), batched).await
}

async fn thin(sim: &Sim, host: &str) -> Peer {
    let env = as_node::Env { store: Arc::new(MemoryStore::default()), ..sim.env(host) };
    let node = Node::start(sim.identity(host), env, Config::default()).await.unwrap();
    let group = node.join(Join::text("g").seed(sim.endpoint("a"))).await.unwrap();
    let spaces = Spaces::start(&group, Settings { thin: true, ..Settings::default() }).unwrap();
    Peer { space: spaces.open("work").unwrap(), node, group, spaces, host: host.into() }
}

#[test]
fn batched_entries_live_a_whole_life_and_still_verify_after_their_signers_have_gone() {
    Sim::run(1, async |sim| {
        let (a, [b, c]) = (batching(sim, "a").await, Peer::fleet(sim, ["b", "c"]).await);
        let brief = |number| Draft::new(&Task { number }).unwrap().lease(5 * MINUTE).tag("team", "x").unwrap();
        let ids: Vec<_> = a.write_all((0..600).map(brief).collect()).await.unwrap().iter().map(|it| it.id).collect();
        for result in [a.renew(ids[599], 60 * MINUTE).await, a.cancel(ids[1]).await, b.cancel(ids[2]).await] {
            assert_eq!(result.unwrap().copies, 2);
        }
        let taken = b.take(&tasks().tag("team", "x"), MINUTE, NOW).await.unwrap().unwrap();
        taken.complete(Done { number: 0, by: "b".into() }).await.unwrap();
        sleep(SECOND).await;
        let report = c.inspect(ids[0]).await.unwrap().unwrap();
        assert_eq!(report.history.iter().map(|step| step.event).collect::<Vec<_>>(), ["written", "claimed", "result"]);
        sleep(30 * MINUTE).await;
        drop((a, b, c));

        // All but one of its pack's entries have been collected, and it has passed through a disk and two hops.
        sim.scrap("a");
        let [_c, a] = Peer::fleet(sim, ["c", "a"]).await;
        sleep(MINUTE).await;
        sim.partition(&["c"]);
        let d = Peer::start(sim, "d").await;
        assert_eq!((d.all::<Task>().await, d.done().await), (vec![Task { number: 599 }], vec![0]));
        assert_eq!(d.outcome(ids[0], NOW).await, Ok(report.outcome));
        assert_eq!((d.outcome(ids[2], NOW).await, a.node.local().dropped().len()), (Ok(Some(Outcome::Cancelled)), 0));
    });
}

#[test]
fn a_member_without_the_extensions_is_sent_no_pack_and_one_that_signs_the_other_way_is_named() {
    Sim::run(2, async |sim| {
        let a = batching(sim, "a").await;
        let plain =
            Peer::start_with(sim, "plain", Config { plain: true, ..Config::default() }, Settings::default()).await;
        let mut notices = a.node.local().notices();
        sleep(SECOND).await;
        a.post(0..3).await;
        plain.post(3..4).await;
        sleep(MINUTE).await;
        assert_eq!((plain.all::<Task>().await, plain.node.local().dropped().len()), (vec![Task { number: 3 }], 0));
        assert!(notices.try_recv().unwrap().starts_with(&format!("{} writes to space", plain.node.local().id())));
        a.serve(jobs(4), NOW);
        sleep(MINUTE).await;
        assert_eq!((a.done().await, plain.done().await), (vec![0, 1, 2, 3], vec![3]));
    });
}

#[test]
fn no_change_to_a_pack_is_accepted_and_none_panics() {
    let (pack, group, now) = Sim::run(3, async |sim| {
        let a = batching(sim, "a").await;
        a.post(0..3).await;
        let (_, pack) = a.node.local().store().unwrap().scan(b"space/").next().unwrap().unwrap();
        (pack, a.group.id().clone(), a.node.local().wall())
    });
    let accept =
        |bytes: Bytes| Replica::new(Arc::new(MemoryStore::default()), &group, "work", Vec::new()).accept(&bytes, now);
    assert_eq!(accept(pack.clone()), Ok(true));
    for (at, bit) in (0..pack.len()).flat_map(|at| [0, 7].map(|bit| (at, bit))) {
        let mut changed = pack.to_vec();
        changed[at] ^= 1 << bit;
        for bytes in [changed.into(), pack.slice(..at)] {
            assert!(matches!(accept(bytes), Err(Error::Refused(_))), "byte {at}");
        }
    }
}

#[test]
fn a_thin_worker_holds_only_what_it_is_working_on_and_knows_each_tasks_past() {
    for batched in [false, true] {
        Sim::run(4, async |sim| {
            sim.attest_links();
            let a = if batched { batching(sim, "a").await } else { Peer::start(sim, "a").await };
            let ids = a.post(0..300).await;
            let options = WorkOptions { max_tasks: Some(1), ..jobs(1) };
            let fail = async |job: Job<Task>| {
                job.save(&7).await.map_err(Failure::from).and(Err::<(), _>(Failure::Retry("no".into())))
            };
            a.work(&tasks(), options, fail).await.unwrap();

            let worker = thin(sim, "thin").await;
            let handler = async |job: Job<Task>| {
                sleep(if job.entry.number == 9 { 60 * MINUTE } else { SECOND }).await;
                Ok(Done { number: job.entry.number, by: format!("{} {:?}", job.attempt, job.progress::<u32>()?) })
            };
            let (space, held) = (worker.space.clone(), || worker.node.local().store().unwrap().scan(b"space/").count());
            tokio::spawn(async move { space.work(&tasks(), jobs(4), handler).await });
            for _ in 0..20 {
                sleep(10 * SECOND).await;
                assert!(held() < 20, "it holds {} packs", held());
            }
            a.cancel(ids[9]).await.unwrap();
            sleep(5 * SECOND).await;
            assert_eq!((held(), worker.spaces.status().await.unwrap(), a.done().await.len()), (0, Vec::new(), 299));
            assert!(a.all::<Done>().await.contains(&Done { number: 0, by: "2 Some(7)".into() }));
        });
    }
}

#[test]
fn a_joining_worker_starts_before_it_has_the_whole_space() {
    Sim::run(5, async |sim| {
        sim.attest_links();
        // A founder catches up with its first member, and grants nothing meanwhile.
        let (a, _) = (batching(sim, "a").await, Peer::fleet(sim, ["first"]).await);
        sim.partition(&["first"]);
        sleep(MINUTE).await;
        a.write_all(vec![Draft::named("bulky", &Value::Text("x".repeat(60_000))).unwrap(); 2000]).await.unwrap();
        a.post(0..1).await;
        let b = Peer::start(sim, "b").await;
        b.take(&tasks(), MINUTE, MINUTE).await.unwrap().unwrap();
        let held: u64 = b.spaces.status().await.unwrap()[0].types.values().map(|counts| counts.available).sum();
        assert!(held < 500, "it has {held} already");
    });
}
