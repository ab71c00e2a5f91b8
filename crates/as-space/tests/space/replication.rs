use as_sim::Sent;
use as_space::{Error, Outcome, Value};
use as_wire::Frame;
use as_wire::message::Kind;
use tokio::time::{Instant, sleep};

use super::*;

/// Three peers do a batch of work through a crash, a partition and a restart.
fn eventful_run(seed: u64) -> Vec<Sent> {
    Sim::run(seed, async |sim| {
        sim.record();
        let [a, b, c] = Peer::fleet(sim, ["a", "b", "c"]).await;
        for worker in [&b, &c] {
            worker.serve(jobs(4), Duration::from_millis(40));
        }
        a.post(0..60).await;
        sleep(Duration::from_millis(150)).await;
        drop(b);
        sim.partition(&["c"]);
        sleep(20 * SECOND).await;
        sim.partition(&[]);
        let b = Peer::start(sim, "b").await;
        sleep(2 * MINUTE).await;
        for peer in [&a, &b, &c] {
            assert_eq!((peer.done().await, peer.all::<Task>().await), ((0..60).collect(), Vec::new()), "seed {seed}");
        }
        sim.trace()
    })
}

#[test]
fn one_seed_gives_one_trace() {
    let trace = eventful_run(1);
    assert!(trace.len() > 500);
    assert!(trace == eventful_run(1));
    assert!(trace != eventful_run(2));
}

#[test]
fn every_task_ends_in_one_result_through_faults() {
    (3..12).for_each(|seed| drop(eventful_run(seed)));
}

#[test]
fn a_healthy_fleet_starts_each_task_once_even_while_peers_join() {
    for seed in 0..6 {
        Sim::run(seed, async |sim| {
            let mut peers = Vec::from(Peer::fleet(sim, ["a", "b", "c"]).await);
            let mut starts: Vec<_> = peers.iter().map(|peer| peer.serve(jobs(8), Duration::from_millis(30))).collect();
            peers[0].post(0..400).await;
            for host in ["d", "e"] {
                peers.push(Peer::start(sim, host).await);
                starts.push(peers.last().unwrap().serve(jobs(8), NOW));
                sleep(Duration::from_millis(200)).await;
            }
            sleep(MINUTE).await;
            assert_eq!((total(&starts), peers[4].done().await), (400, (0..400).collect()), "seed {seed}");
            assert!(starts.iter().all(|count| count.load(Ordering::Relaxed) > 0), "seed {seed}: {starts:?}");
        });
    }
}

#[test]
fn a_take_waits_out_the_settle_window_only_for_a_member_that_cannot_confirm() {
    Sim::run(1, async |sim| {
        let settings = Settings { settle: MINUTE, ..Settings::default() };
        let a =
            Peer::start_with(sim, "a", Config { listen: vec![sim.endpoint("a")], ..Config::default() }, settings).await;
        let _b = Peer::fleet(sim, ["b"]).await;
        a.post(0..2).await;
        let settled = async || {
            let began = Instant::now();
            a.take(&tasks(), 10 * MINUTE, NOW).await.unwrap().unwrap();
            began.elapsed() >= MINUTE
        };
        assert!(!settled().await);
        let plain =
            Peer::start_with(sim, "plain", Config { plain: true, ..Config::default() }, Settings::default()).await;
        plain.group.admitted(SECOND).await.unwrap();
        assert!(settled().await);
    });
}

#[test]
fn an_acknowledged_write_survives_a_power_cut_and_the_loss_of_its_writer() {
    Sim::run(2, async |sim| {
        let a = Peer::start(sim, "a").await;
        assert_eq!(a.write(&Task { number: 0 }).await.unwrap().copies, 1);
        let [b] = Peer::fleet(sim, ["b"]).await;
        assert_eq!(a.write(&Task { number: 1 }).await.unwrap().copies, 2);
        let done = Done { number: 0, by: "a".into() };
        assert_eq!(a.take(&tasks(), MINUTE, NOW).await.unwrap().unwrap().complete(done).await.unwrap().copies, 2);
        drop((a, b));

        let b = Peer::start(sim, "b").await;
        assert_eq!((b.all::<Task>().await, b.done().await), (vec![Task { number: 1 }], vec![0]));
        let newcomer = sim.node("c").await;
        let group = newcomer.join(Join::text("g").seed(sim.endpoint("b"))).await.unwrap();
        let spaces = Spaces::start(&group, Settings::default()).unwrap();
        sleep(SECOND).await;
        assert_eq!(spaces.status().await, b.spaces.status().await, "what comes off the disk still verifies");
    });
}

#[test]
fn a_write_does_not_wait_for_ever_on_a_member_that_has_gone_silent() {
    Sim::run(3, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        sim.partition(&["b"]);
        assert_eq!(a.write(&Task { number: 1 }).await.unwrap().copies, 1);
        sim.partition(&[]);
        assert!(b.read(&tasks(), MINUTE).await.unwrap().is_some());
    });
}

#[test]
fn only_the_writers_peer_renews_but_any_cancels_and_every_replica_follows() {
    Sim::run(4, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        let ids = a.post(0..2).await;
        assert_eq!(b.renew(ids[0], MINUTE).await, Err(Error::NotIssuer(ids[0])));
        for (id, canceller, other) in [(ids[0], &a, &b), (ids[1], &b, &a)] {
            canceller.cancel(id).await.unwrap();
            assert_eq!(other.outcome(id, NOW).await, Ok(Some(Outcome::Cancelled)));
            assert_eq!(other.cancel(id).await, Err(Error::NotLive(id)));
        }
    });
}

#[test]
fn a_late_joiner_gets_every_space_and_then_sync_costs_little() {
    Sim::run(5, async |sim| {
        sim.record();
        let a = Peer::start(sim, "a").await;
        a.post(0..6000).await;
        let bulky = Draft::named("bulky", &Value::Text("x".repeat(60_000))).unwrap();
        a.spaces.open("other").unwrap().write_all(vec![bulky; 200]).await.unwrap();
        let b = Peer::start(sim, "b").await;
        assert_eq!(b.all::<Task>().await.len(), 6000, "a first read waits for the catch-up");
        assert_eq!(b.spaces.status().await, a.spaces.status().await);

        b.node.stop().await;
        a.post(6000..6003).await;
        let before = sim.trace().len();
        assert_eq!(Peer::start(sim, "b").await.all::<Task>().await.len(), 6003);
        let bytes: usize = sim.trace()[before..].iter().map(|sent| sent.frame.len()).sum();
        assert!(bytes < 40_000, "{bytes} bytes to find three entries");
    });
}

#[test]
fn after_a_partition_one_result_stands_everywhere_and_what_came_of_the_other_is_gone() {
    Sim::run(6, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        let id = a.post(0..1).await[0];
        sim.partition(&["b"]);
        sleep(20 * SECOND).await;
        for peer in [&a, &b] {
            let done = Done { number: 0, by: peer.host.clone() };
            peer.take(&tasks(), MINUTE, NOW).await.unwrap().unwrap().complete(done).await.unwrap();
            sleep(20 * MINUTE).await;
        }
        let second_stage = b.take(&Template::<Done>::new(), MINUTE, NOW).await.unwrap().unwrap();
        second_stage.complete(Task { number: 77 }).await.unwrap();
        sim.partition(&[]);
        sleep(MINUTE).await;
        drop(b);

        for peer in [&a, &Peer::start(sim, "b").await, &Peer::start(sim, "c").await] {
            assert_eq!(
                (peer.all::<Done>().await, peer.all::<Task>().await),
                (vec![Done { number: 0, by: "a".into() }], Vec::new())
            );
            assert_eq!(peer.outcome(id, NOW).await, a.outcome(id, NOW).await);
        }
    });
}

#[test]
fn a_restarted_peer_that_reaches_nobody_holds_older_tasks_back_until_told() {
    Sim::run(7, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        a.post(0..2).await;
        b.take(&tasks(), MINUTE, NOW).await.unwrap().unwrap().complete(()).await.unwrap();
        drop((a, b));

        let a = Peer::start(sim, "a").await;
        let mut notices = a.node.local().notices();
        a.serve(jobs(1), NOW);
        a.post(2..3).await;
        sleep(MINUTE).await;
        assert_eq!(a.done().await, [2]);
        assert!(notices.try_recv().unwrap().contains("holding back"));
        a.serve(WorkOptions { alone: true, ..jobs(1) }, NOW);
        sleep(SECOND).await;
        assert_eq!(a.done().await, [1, 2]);
    });
}

#[test]
fn a_returning_peer_does_not_rerun_what_was_finished_without_it() {
    Sim::run(8, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        a.post(0..50).await;
        drop(b);
        a.serve(jobs(8), NOW);
        sleep(MINUTE).await;
        let b = Peer::start(sim, "b").await;
        let starts = b.serve(jobs(8), NOW);
        sleep(MINUTE).await;
        assert_eq!((total(&[starts]), b.done().await.len()), (0, 50));
    });
}

#[test]
fn a_peer_with_no_hints_shares_the_work_in_plain_wire_3() {
    Sim::run(9, async |sim| {
        sim.record();
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        a.post(0..20).await;
        let plain =
            Peer::start_with(sim, "plain", Config { plain: true, ..Config::default() }, Settings::default()).await;
        assert_eq!(plain.all::<Task>().await.len(), 20);
        plain.post(20..40).await;
        let starts = [plain.serve(jobs(2), SECOND), b.serve(jobs(2), SECOND)];
        sleep(MINUTE).await;
        for peer in [&a, &b, &plain] {
            assert_eq!(peer.done().await, (0..40).collect::<Vec<_>>());
        }
        assert!(total(&starts) == 40 && total(&starts[..1]) > 5, "{starts:?}");

        let settled = sim.trace().len();
        sleep(10 * MINUTE).await;
        let with_plain = |(_, sent): &(usize, Sent)| sent.to == "plain" || sent.from == "plain";
        for (position, sent) in sim.trace().into_iter().enumerate().filter(with_plain) {
            let kind = Frame::decode(&sent.frame).unwrap().envelope.kind;
            assert!(kind != Kind::PipeData, "it is sent no extension");
            assert!(kind != Kind::PullResp || position < settled, "equal digests need no answer");
        }
    });
}

#[test]
fn a_plain_peer_is_sent_more_than_fits_in_a_frame_page_by_page() {
    Sim::run(10, async |sim| {
        let a = Peer::start(sim, "a").await;
        a.write_all(vec![Draft::named("bulky", &Value::Text("x".repeat(60_000))).unwrap(); 200]).await.unwrap();
        let plain =
            Peer::start_with(sim, "plain", Config { plain: true, ..Config::default() }, Settings::default()).await;
        assert_eq!(plain.read_all(&Template::named("bulky"), 999).await.unwrap().len(), 200);
    });
}

#[test]
fn peers_that_were_away_together_wait_for_the_taker_that_stayed() {
    for seed in 0..8 {
        Sim::run(seed, async |sim| {
            let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
            let stayed = Peer::start_with(sim, "stayed", Config::default(), Settings::default()).await;
            sleep(SECOND).await;
            a.post(0..20).await;
            stayed.take(&tasks(), MINUTE, MINUTE).await.unwrap().unwrap().complete(()).await.unwrap();
            sleep(SECOND).await;
            drop((a, b));
            stayed.serve(jobs(4), NOW);
            sleep(MINUTE + seed as u32 * SECOND / 4).await;

            let (_b, a) = (Peer::start(sim, "b").await, Peer::start(sim, "a").await);
            let starts = a.serve(jobs(4), NOW);
            sleep(MINUTE).await;
            assert_eq!((total(&[starts]), a.done().await.len()), (0, 19), "seed {seed}");
        });
    }
}

#[test]
fn a_stale_taker_is_not_granted_a_task_that_is_done() {
    Sim::run(11, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        a.post(0..1).await;
        // Too brief for either to drop the other, so `b` simply misses the claim and the completion.
        sim.partition(&["b"]);
        let starts = [a.serve(jobs(1), NOW)];
        a.read(&Template::<Done>::new(), MINUTE).await.unwrap();
        sleep(Duration::from_millis(20)).await;
        sim.partition(&[]);
        assert!(b.take(&tasks(), MINUTE, NOW).await.unwrap().is_none());
        sleep(MINUTE).await;
        assert_eq!((total(&starts), b.done().await), (1, vec![0]));
    });
}

#[test]
fn a_member_that_runs_no_spaces_holds_up_neither_reads_nor_takes() {
    Sim::run(12, async |sim| {
        let node = sim.node("a").await;
        let chatty = node.join(Join::text("g")).await.unwrap();
        tokio::spawn(async move {
            loop {
                chatty.publish("news", vec![chatty.local().wall().to_string().into()]);
                sleep(SECOND / 2).await;
            }
        });
        let [b] = Peer::fleet(sim, ["b"]).await;
        b.post(0..2).await;
        assert_eq!(tokio::time::timeout(MINUTE, b.all::<Task>()).await.unwrap().len(), 2);
        assert!(b.take(&tasks(), MINUTE, NOW).await.unwrap().is_some());
    });
}
