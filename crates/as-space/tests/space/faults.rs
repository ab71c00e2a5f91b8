//! The promises, under the faults that break them elsewhere.

use as_node::Dropped;
use as_sim::Image;
use as_space::{AttemptEnd, Failure, Outcome};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::*;

const HOUR: Duration = Duration::from_hours(1);

#[test]
fn thirty_two_workers_start_each_of_ten_thousand_tasks_once_while_peers_join_and_leave() {
    Sim::run(1, async |sim| {
        sim.attest_links();
        // The visitor is the eldest, so its leaving moves the dispatcher's role too.
        let [mut visitor, b, c, d, e] = Peer::fleet(sim, ["a", "b", "c", "d", "e"]).await;
        let workers = [&b, &c, &d, &e].map(|peer| [(); 8].map(|()| peer.serve(jobs(1), Duration::from_millis(20))));
        for round in 0..10 {
            b.post(1000 * round..1000 * (round + 1)).await;
            sleep(SECOND / 2).await;
            if round < 3 {
                visitor.node.stop().await;
                sim.scrap("a");
                visitor = Peer::start(sim, "a").await;
            }
        }
        assert!(e.wait_for(&Template::<Done>::new(), 10_000, MINUTE).await.unwrap());
        sleep(MINUTE).await;
        assert_eq!((total(workers.as_flattened()), e.done().await), (10_000, (0..10_000).collect()));
        assert!(workers.as_flattened().iter().all(|starts| starts.load(Ordering::Relaxed) > 100), "{workers:?}");
    });
}

#[test]
fn nothing_is_lost_with_the_disk_of_a_writer_or_a_worker_just_after_its_acknowledgement() {
    for seed in 0..10 {
        Sim::run(seed, async |sim| {
            let [a, writer, worker] = Peer::fleet(sim, ["a", "writer", "worker"]).await;
            let id = writer.post(0..1).await[0];
            drop(writer);
            let taken = worker.take(&tasks(), MINUTE, MINUTE).await.unwrap().unwrap();
            taken.complete(Done { number: 0, by: "worker".into() }).await.unwrap();
            drop((a, worker));
            let a = Peer::start(sim, "a").await;
            assert!(matches!(a.outcome(id, NOW).await, Ok(Some(Outcome::Done(results))) if results.len() == 1));
        });
    }
}

#[test]
fn a_task_waits_an_hour_runs_for_three_starts_once_and_its_result_is_there_the_next_day() {
    Sim::run(2, async |sim| {
        sim.attest_links();
        let [a, b, writer] = Peer::fleet(sim, ["a", "b", "writer"]).await;
        let id = writer.post(7..8).await[0];
        writer.node.stop().await;
        sleep(HOUR).await;
        let starts = [&a, &b].map(|worker| worker.serve(jobs(2), 3 * HOUR));
        sleep(27 * HOUR).await;
        let results = Outcome::into_results(Peer::start(sim, "writer").await.outcome(id, NOW).await.unwrap()).unwrap();
        assert_eq!((results[0].to::<Done>().unwrap().number, total(&starts)), (7, 1));
    });
}

#[test]
fn of_a_hundred_tasks_the_one_that_kills_its_workers_dies_and_the_rest_finish() {
    for jobs in [1, 8] {
        Sim::run(3, async |sim| {
            sim.attest_links();
            let (a, (killed, mut deaths)) = (Peer::start(sim, "a").await, mpsc::unbounded_channel());
            let boot = async |host: &'static str| {
                let (peer, killed) = (Peer::start(sim, host).await, killed.clone());
                let handler = move |job: Job<Task>| {
                    let poison = job.entry.number == 13 && killed.send(host).is_ok();
                    async move {
                        sleep(if poison { HOUR } else { 20 * SECOND }).await;
                        Ok(Done { number: job.entry.number, by: host.into() })
                    }
                };
                let space = peer.space.clone();
                tokio::spawn(async move { space.work(&tasks(), super::jobs(jobs), handler).await });
                (host, peer)
            };
            let mut workers = std::collections::BTreeMap::from([boot("b").await, boot("c").await]);
            let (ids, mut kills) = (a.post(0..100).await, 0);
            let supervise = async {
                while let Some(host) = deaths.recv().await {
                    (kills, _) = (kills + 1, workers.remove(host));
                    workers.extend([boot(host).await]);
                }
            };
            _ = tokio::time::timeout(HOUR, supervise).await;
            let Ok(Some(Outcome::Dead(letter))) = a.outcome(ids[13], NOW).await else { panic!("it is not dead") };
            let ends: Vec<_> = letter.attempts.iter().map(|attempt| attempt.end).collect();
            assert_eq!((kills, ends), (5, vec![AttemptEnd::Lapsed; 5]));
            assert_eq!(a.done().await, (0..100).filter(|&number| number != 13).collect::<Vec<_>>());
        });
    }
}

#[test]
fn a_worker_that_fails_everything_pauses_says_why_buries_nothing_and_resumes_when_mended() {
    for (seed, broken_jobs) in [(0, 1), (1, 16)] {
        Sim::run(seed, async |sim| {
            sim.attest_links();
            let [a, b, c, broken] = Peer::fleet(sim, ["a", "b", "c", "broken"]).await;
            let (space, mended) = (broken.space.clone(), Instant::now() + 30 * MINUTE);
            let handler = move |job: Job<Task>| async move {
                let done = Done { number: job.entry.number, by: "mended".into() };
                if Instant::now() < mended { Err(Failure::Retry("the API key has expired".into())) } else { Ok(done) }
            };
            tokio::spawn(async move { space.work(&tasks(), jobs(broken_jobs), handler).await });
            _ = [&a, &b, &c].map(|worker| worker.serve(jobs(1), 30 * SECOND));
            a.post(0..100).await;
            sleep(25 * MINUTE).await;
            assert_eq!(a.done().await, (0..100).collect::<Vec<_>>());
            let paused = async || a.spaces.overview().await.unwrap().workers.into_iter().find_map(|it| it.paused);
            assert_eq!(paused().await.as_deref(), Some("the API key has expired"));

            sleep(5 * MINUTE).await;
            a.post(100..200).await;
            sleep(2 * MINUTE).await;
            assert_eq!((paused().await, a.done().await.len() > 190), (None, true));
        });
    }
}

#[test]
fn six_peers_split_for_an_hour_become_one_group_without_their_first_seed() {
    Sim::run(4, async |sim| {
        sim.attest_links();
        let [seed, peers @ ..] = Peer::fleet(sim, ["a", "b", "c", "d", "e", "f", "g"]).await;
        let mut ids = seed.post(0..60).await;
        seed.node.stop().await;
        sim.partition(&["b", "c", "d"]);
        let starts = peers.each_ref().map(|peer| peer.serve(jobs(1), MINUTE));
        for minute in 0..60 {
            ids.extend(peers[minute as usize % 6].post(60 + minute..61 + minute).await);
            sleep(MINUTE).await;
        }
        sim.partition(&[]);
        sleep(MINUTE).await;
        assert!(total(&starts) > 150, "both sides have worked on the older tasks");
        let results = peers[0].all::<Done>().await;
        for peer in &peers {
            assert_eq!(peer.group.members().await.unwrap().iter().filter(|member| member.linked).count(), 5);
            assert_eq!((peer.done().await, &peer.all::<Done>().await), ((0..120).collect(), &results));
            assert_eq!(peer.node.local().dropped().get(&Dropped::RefusedItem), None);
        }
    });
}

#[test]
fn a_peer_back_after_days_or_from_an_old_image_runs_no_finished_task_again() {
    for (days, old_image) in [(0, true), (3, false), (6, true), (8, false), (30, true)] {
        Sim::run(5, async |sim| {
            let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
            b.post(0..20).await;
            a.take(&tasks(), MINUTE, MINUTE).await.unwrap().unwrap().complete(()).await.unwrap();
            let image: Image = sim.image("b");
            let b = old_image.then_some(b);
            let starts = [a.serve(jobs(4), NOW)];
            sleep(MINUTE).await;
            drop((a, b));
            sim.restore("b", &image);
            sleep(days * 24 * HOUR).await;

            // At first it is alone, with nobody to say what has been done.
            let b = Peer::start(sim, "b").await;
            let again = [b.serve(jobs(4), NOW)];
            sleep(10 * MINUTE).await;
            let a = Peer::start(sim, "a").await;
            let later = [a.serve(jobs(4), NOW)];
            sleep(10 * MINUTE).await;
            assert_eq!((total(&starts), total(&again) + total(&later)), (19, 0), "after {days} days");
        });
    }
}

#[test]
fn a_stepped_clock_neither_steals_tasks_nor_purges_entries_and_is_reported() {
    for (host, step) in ["a", "b", "c"].into_iter().flat_map(|host| [5, -5, 60, -60].map(|step| (host, step * 60_000)))
    {
        Sim::run(6, async |sim| {
            sim.attest_links();
            let peers = Peer::fleet(sim, ["a", "b", "c"]).await;
            let brief = Draft::new(&Done { number: 9, by: "brief".into() }).unwrap().lease(4 * MINUTE);
            peers[0].write_draft(brief).await.unwrap();
            peers[0].post(0..2).await;
            let starts = peers.each_ref().map(|peer| peer.serve(jobs(2), 3 * MINUTE));
            sleep(10 * SECOND).await;
            let mut notices = peers.iter().find(|peer| peer.host == host).unwrap().node.local().notices();
            sim.step_clock(host, step);
            sleep(200 * SECOND).await;
            for peer in &peers {
                assert_eq!((total(&starts), peer.done().await), (2, vec![0, 1, 9]));
                let skews = peer.group.members().await.unwrap().into_iter().map(|member| member.skew);
                let skew: i64 = skews.chain([peer.node.local().skew()]).sum();
                assert!((skew - step).abs() < 1000, "{} reports {skew} for {step} on {host}", peer.host);
            }
            assert!(notices.try_recv().unwrap().contains("clock has jumped"));
        });
    }
}

#[test]
fn a_peer_that_starts_with_a_wrong_clock_harms_nobody_and_rejoins_once_that_is_set_right() {
    for step in [3_600_000, -3_600_000, 240_000] {
        Sim::run(6, async |sim| {
            sim.attest_links();
            let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
            let brief = Draft::new(&Done { number: 9, by: "brief".into() }).unwrap().lease(3 * MINUTE);
            a.write_draft(brief).await.unwrap();
            a.post(0..1).await;
            let running = a.serve(jobs(1), 90 * SECOND);
            sleep(SECOND).await;
            drop(b);
            sim.step_clock("b", step);
            let b = Peer::start(sim, "b").await;
            let starts = [running, b.serve(jobs(1), NOW)];
            sleep(MINUTE).await;
            sim.step_clock("b", -step);
            sleep(MINUTE).await;
            b.write(&Done { number: 1, by: "b".into() }).await.unwrap();
            assert_eq!((total(&starts), a.done().await, b.done().await), (1, vec![0, 1, 9], vec![0, 1, 9]), "{step}");
        });
    }
}

#[test]
fn a_peer_that_has_long_run_alone_with_a_fast_clock_takes_the_time_of_the_group_that_it_joins() {
    Sim::run(6, async |sim| {
        sim.step_clock("fast", 240_000);
        sim.partition(&["fast"]);
        let fast = Peer::start(sim, "fast").await;
        sleep(10 * MINUTE).await;
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        a.post(0..1).await;
        let starts = [&a, &b, &fast].map(|peer| peer.serve(jobs(2), 3 * MINUTE));
        sleep(SECOND).await;
        sim.partition(&[]);
        sleep(4 * MINUTE).await;
        assert_eq!((total(&starts), fast.done().await, a.node.local().skew()), (1, vec![0], 0));
    });
}

#[test]
fn a_full_disk_refuses_writes_with_the_reason_loses_nothing_and_recovers() {
    Sim::run(7, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        a.post(0..2).await;
        let starts = [a.serve(jobs(1), MINUTE)];
        sleep(SECOND).await;
        sim.fill_disk("a", true);
        let refusal = a.write(&Task { number: 99 }).await.unwrap_err();
        assert!(refusal.is_unwritable() && refusal.to_string().contains("no space left"), "{refusal}");
        assert_eq!(b.write(&Task { number: 2 }).await.unwrap().copies, 1);
        sleep(5 * MINUTE).await;
        assert_eq!((b.done().await, a.spaces.overview().await.unwrap().disk.is_some()), (vec![0], true));

        sim.fill_disk("a", false);
        sleep(5 * MINUTE).await;
        assert_eq!(b.spaces.overview().await.unwrap().uncopied, 0);
        drop((a, b));
        assert_eq!((Peer::start(sim, "a").await.done().await, total(&starts)), (vec![0, 1, 2], 3));
    });
}

#[test]
fn a_peer_that_stops_reading_holds_up_no_other() {
    for stalled in ["b", "c"] {
        Sim::run(8, async |sim| {
            sim.attest_links();
            let [a, b, c, d] = Peer::fleet(sim, ["a", "b", "c", "d"]).await;
            d.serve(jobs(8), NOW);
            let round = async |numbers: std::ops::Range<u32>| {
                let began = Instant::now();
                for number in numbers {
                    a.call::<_, Done>(&Task { number }, MINUTE).await.unwrap();
                }
                began.elapsed()
            };
            let healthy = round(0..500).await;
            sim.stall(stalled, true);
            let beside_stalled = round(500..1000).await;
            assert!(beside_stalled < healthy.mul_f64(1.2), "simulated {beside_stalled:?} against {healthy:?}");
            sim.stall(stalled, false);
            sleep(MINUTE).await;
            assert_eq!((b.done().await.len(), c.done().await.len()), (1000, 1000));
        });
    }
}

#[test]
fn a_stopping_peer_hands_over_what_only_it_has_or_counts_it() {
    Sim::run(9, async |sim| {
        let a = Peer::start(sim, "a").await;
        a.post(0..3).await;
        assert_eq!(a.spaces.secure().await, Ok(3));
        a.node.stop().await;
        let [a, _b] = Peer::fleet(sim, ["a", "b"]).await;
        assert_eq!(a.spaces.secure().await, Ok(0));
    });
}

#[test]
fn a_take_times_out_though_its_dispatcher_answers_only_probes() {
    use as_space::dispatch::{STANDING_PIPE, Standing};
    Sim::run(1, async |sim| {
        let settings = Settings { dispatch: false, ..Settings::default() };
        let (peer, mute) = (Peer::start_with(sim, "a", listening(sim, "a"), settings).await, sim.node("b").await);
        let group = mute.join(Join::text("g").seed(sim.endpoint("a"))).await.unwrap();
        sleep(10 * SECOND).await;
        let standing = Standing { since: Some(0), follows: Some(id(sim, "b")), ..Standing::default() };
        group.send(id(sim, "a"), as_wire::message::Message::pipe(STANDING_PIPE, &standing));
        sleep(SECOND).await;
        assert_eq!(peer.spaces.overview().await.unwrap().dispatcher, Some(id(sim, "b")));
        let taken = tokio::time::timeout(HOUR, peer.take(&Template::<Task>::new(), MINUTE, SECOND)).await;
        assert!(matches!(taken, Ok(Ok(None))));
    });
}
