//! Priorities, delays, keys, limits and auctions.

use as_space::{Error, Limit, Outcome};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::*;

fn draft(number: u32) -> Draft {
    Draft::new(&Task { number }).unwrap()
}

#[test]
fn urgent_tasks_go_first_and_a_delayed_one_waits() {
    Sim::run(1, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        let delayed = draft(4).priority(9).delay(MINUTE);
        a.write_all(vec![draft(3).priority(-1), draft(1), delayed, draft(0).priority(5), draft(2)]).await.unwrap();
        for number in 0..4 {
            assert_eq!(b.take(&tasks(), 9 * MINUTE, NOW).await.unwrap().unwrap().entry.number, number);
        }
        assert!(b.take(&tasks(), MINUTE, 58 * SECOND).await.unwrap().is_none());
        assert_eq!(b.take(&tasks(), MINUTE, 3 * SECOND).await.unwrap().unwrap().entry.number, 4);
        assert!(matches!(a.write_draft(draft(5).lease(SECOND).delay(MINUTE)).await, Err(Error::Invalid(_))));
    });
}

#[test]
fn entries_under_one_key_are_one_task_whenever_and_wherever_they_are_written() {
    for seed in 0..10 {
        Sim::run(seed, async |sim| {
            let [a, b, c] = Peer::fleet(sim, ["a", "b", "c"]).await;
            let starts = [&a, &b, &c].map(|peer| peer.serve(jobs(2), SECOND));
            let write = async |peer: &Peer, number| peer.write_draft(draft(number).key("k").unwrap()).await.unwrap().id;
            let (first, second) = tokio::join!(write(&b, 1), write(&c, 2));
            let outcome = b.outcome(first, MINUTE).await.unwrap();
            assert!(matches!(outcome, Some(Outcome::Done(_))));
            assert_eq!(c.outcome(second, MINUTE).await.unwrap(), outcome);
            assert!([first, second].contains(&write(&a, 3).await));
            sleep(MINUTE).await;
            assert_eq!((total(&starts), a.done().await.len()), (1, 1));
        });
    }
}

#[test]
fn a_duplicate_that_outlasts_its_original_never_runs() {
    Sim::run(6, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        sim.partition(&["b"]);
        for (peer, lease) in [(&a, 2 * MINUTE), (&b, 5 * MINUTE)] {
            peer.write_draft(draft(1).lease(lease).key("k").unwrap()).await.unwrap();
        }
        sim.partition(&[]);
        sleep(MINUTE).await;
        a.take(&tasks(), MINUTE, MINUTE).await.unwrap().unwrap().complete(()).await.unwrap();
        for _ in 0..20 {
            sleep(MINUTE).await;
            sim.scrap("new");
            assert_eq!(Peer::start(sim, "new").await.all::<Task>().await, []);
        }
    });
}

/// Runs forty tasks of ten seconds on three peers, and gives when each started.
async fn starts_under(sim: &Sim, limit: Limit) -> Vec<Instant> {
    let [a, peers @ ..] = Peer::fleet(sim, ["a", "b", "c", "d"]).await;
    peers[0].limit(&limit).await.unwrap();
    assert_eq!(a.limits().await, Ok(vec![limit]));
    let starts = Arc::new(Mutex::new(Vec::new()));
    for peer in &peers {
        let (space, starts) = (peer.space.clone(), starts.clone());
        let handler = move |_| {
            starts.lock().push(Instant::now());
            async {
                sleep(10 * SECOND).await;
                Ok(())
            }
        };
        tokio::spawn(async move { space.work(&tasks(), jobs(8), handler).await });
    }
    a.post(0..40).await;
    sleep(15 * SECOND).await;
    // The next dispatcher has to know what the last one has started.
    drop(a);
    sleep(10 * MINUTE).await;
    starts.lock().clone()
}

fn most_within(starts: &[Instant], span: Duration) -> usize {
    starts
        .iter()
        .map(|&first| starts.iter().filter(|start| (first..first + span).contains(start)).count())
        .max()
        .unwrap()
}

#[test]
fn limits_hold_across_the_fleet_and_across_a_change_of_dispatcher() {
    let running = Sim::run(2, async |sim| starts_under(sim, Limit { running: Some(3), ..Limit::default() }).await);
    assert_eq!((running.len(), most_within(&running, 10 * SECOND)), (40, 3));
    let limit = Limit { schema: Some("test.Task#v1".into()), per_minute: Some(7), ..Limit::default() };
    let rated = Sim::run(3, async |sim| starts_under(sim, limit).await);
    assert_eq!((rated.len(), most_within(&rated, 59 * SECOND)), (40, 7));
}

#[test]
fn a_limit_of_none_pauses_the_queue_until_it_is_lifted() {
    Sim::run(4, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        a.limit(&Limit { running: Some(0), ..Limit::default() }).await.unwrap();
        let (id, starts) = (a.post(0..1).await[0], [b.serve(jobs(1), NOW)]);
        sleep(MINUTE).await;
        assert!(total(&starts) == 0 && b.inspect(id).await.unwrap().unwrap().why.unwrap().contains("limit"));
        b.limit(&Limit::default()).await.unwrap();
        assert!(a.outcome(id, SECOND).await.unwrap().is_some());
    });
}

#[test]
fn an_auction_gives_each_task_to_its_lowest_bidder() {
    for seed in 0..5 {
        Sim::run(seed, async |sim| {
            let auction = settings(SpaceSettings { auction: true, ..SpaceSettings::default() });
            let mut peers = Vec::new();
            for (host, likes) in [("a", 0), ("b", 1), ("c", 2)] {
                let peer = Peer::start_with(sim, host, listening(sim, host), auction.clone()).await;
                let (space, bids) = (peer.space.clone(), tasks().bid(move |task| f64::from(task.number % 3 != likes)));
                let handler =
                    move |job: Job<Task>| async move { Ok(Done { number: job.entry.number, by: host.into() }) };
                tokio::spawn(async move { space.work(&bids, jobs(2), handler).await });
                peers.push(peer);
            }
            sleep(SECOND).await;
            for number in 0..9 {
                let done: Done = peers[0].call(&Task { number }, MINUTE).await.unwrap();
                assert_eq!(done.by, ["a", "b", "c"][number as usize % 3]);
            }
            assert!(matches!(peers[0].take(&tasks(), MINUTE, NOW).await, Err(Error::Invalid(_))));
        });
    }
}

#[test]
fn a_task_that_one_taker_declines_goes_to_another() {
    Sim::run(5, async |sim| {
        let [a, b, c] = Peer::fleet(sim, ["a", "b", "c"]).await;
        let odd = Draft::named("test.Task#v1", &as_space::Value::Text("no number".into())).unwrap();
        let id = a.write_draft(odd).await.unwrap().id;
        b.serve(jobs(2), NOW);
        assert_eq!(a.call::<_, Done>(&Task { number: 1 }, MINUTE).await.unwrap().by, "b");
        assert_eq!(c.take(&Template::named("test.Task#v1"), MINUTE, SECOND).await.unwrap().unwrap().id, id);
    });
}
