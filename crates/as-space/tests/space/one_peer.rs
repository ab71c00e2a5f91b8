use as_space::{CAUSE_TAG, Error, EventKind, Outcome, Value};
use tokio::time::sleep;

use super::*;

#[tokio::test]
async fn a_local_space_serves_oldest_first_and_hides_what_is_taken() {
    let space = Space::local("work").await.unwrap();
    for number in 0..3 {
        assert_eq!(space.write(&Task { number }).await.unwrap().copies, 0);
    }
    let first = space.take(&tasks(), MINUTE, NOW).await.unwrap().unwrap();
    assert_eq!((first.entry.number, first.hold().epoch(), first.hold().attempt()), (0, 1, 1));
    assert_eq!(space.read(&tasks(), NOW).await.unwrap().unwrap().entry.number, 1);
    assert_eq!(space.read_all(&tasks(), 9).await.unwrap().len(), 2);

    let task = first.complete(Done { number: 0, by: "me".into() }).await.unwrap().id;
    let result = space.read(&Template::<Done>::new().tag(CAUSE_TAG, &task.to_string()), NOW).await.unwrap().unwrap();
    assert_eq!(result.issuer, *space.agent());
}

#[tokio::test]
async fn reads_keep_their_order_however_entries_come_and_go() {
    use rand::{RngExt, SeedableRng};
    let (space, mut rng) = (Space::local("work").await.unwrap(), rand::rngs::StdRng::seed_from_u64(1));
    let mut expected = std::collections::BTreeMap::new();
    for round in 0..6 {
        let tasks: Vec<_> =
            (500 * round..500 * (round + 1)).map(|number| (rng.random_range(-20..20), number)).collect();
        let drafts =
            tasks.iter().map(|&(rank, number)| Draft::new(&Task { number }).unwrap().priority(-rank)).collect();
        expected.extend(tasks.into_iter().zip(space.write_all(drafts).await.unwrap()));
        for (_, written) in expected.extract_if(.., |_, _| rng.random_bool(if round == 4 { 0.97 } else { 0.2 })) {
            space.cancel(written.id).await.unwrap();
        }
        let read = space.read_all(&Template::<Task>::new(), usize::MAX).await.unwrap();
        assert!(read.iter().map(|found| found.id).eq(expected.values().map(|written| written.id)));
    }
}

#[test]
fn a_waiting_read_or_take_gets_what_comes_and_otherwise_nothing() {
    Sim::run(1, async |sim| {
        let a = Peer::start(sim, "a").await;
        assert!(a.read(&tasks(), MINUTE).await.unwrap().is_none());
        assert!(a.take(&tasks(), MINUTE, MINUTE).await.unwrap().is_none());
        let (template, later) = (tasks(), async {
            sleep(SECOND).await;
            a.post(0..2).await
        });
        let (read, taken, _) = tokio::join!(a.read(&template, MINUTE), a.take(&template, MINUTE, Duration::MAX), later);
        assert_eq!((taken.unwrap().unwrap().entry.number, read.unwrap().unwrap().entry.number), (0, 1));
        assert_eq!(
            (a.wait_for(&template, 1, NOW).await, a.wait_for(&template, 2, SECOND).await),
            (Ok(true), Ok(false))
        );
    });
}

#[test]
fn all_five_events_are_raised_while_the_subscription_lasts() {
    Sim::run(2, async |sim| {
        let a = Peer::start(sim, "a").await;
        a.write(&Task { number: 9 }).await.unwrap();
        let mut events = a.notify(&tasks().lt("number", 5), MINUTE);
        let (worker, first) = (a.as_agent("worker").unwrap(), tasks().eq("number", 1));
        a.write(&Task { number: 1 }).await.unwrap();
        drop(worker.take(&first, SECOND, NOW).await.unwrap());
        worker.take(&first, MINUTE, MINUTE).await.unwrap().unwrap().complete(()).await.unwrap();
        a.write_draft(Draft::new(&Task { number: 2 }).unwrap().lease(SECOND)).await.unwrap();

        let mut seen = Vec::new();
        while let Some(event) = events.next().await.unwrap() {
            seen.push((event.kind, event.found.entry.number, event.actor == *worker.agent()));
        }
        use EventKind::*;
        let first =
            [(Written, 1, false), (Taken, 1, true), (Reappeared, 1, false), (Taken, 1, true), (Completed, 1, true)];
        assert_eq!(seen, [&first[..], &[(Written, 2, false), (Expired, 2, false)]].concat());
        assert!(!events.renew(MINUTE));
    });
}

#[test]
fn a_write_lease_can_be_renewed_but_never_shortened_and_then_it_ends() {
    Sim::run(3, async |sim| {
        let a = Peer::start(sim, "a").await;
        let id = a.write_draft(Draft::new(&Task { number: 1 }).unwrap().lease(2 * SECOND)).await.unwrap().id;
        a.renew(id, MINUTE).await.unwrap();
        a.renew(id, SECOND).await.unwrap();
        sleep(MINUTE - SECOND).await;
        assert_eq!(a.all::<Task>().await.len(), 1);
        assert_eq!(a.outcome(id, MINUTE).await, Ok(Some(Outcome::Expired)));
        assert_eq!((a.renew(id, MINUTE).await, a.all::<Task>().await), (Err(Error::NotLive(id)), Vec::new()));
    });
}

#[test]
fn a_lapsed_or_cancelled_take_can_neither_renew_nor_complete() {
    Sim::run(4, async |sim| {
        let a = Peer::start(sim, "a").await;
        let id = a.post(0..1).await[0];
        let stale = a.take(&tasks(), SECOND, NOW).await.unwrap().unwrap();
        stale.renew(3 * SECOND).await.unwrap();
        assert!(a.take(&tasks(), MINUTE, 2 * SECOND).await.unwrap().is_none());
        let current = a.take(&tasks(), MINUTE, MINUTE).await.unwrap().unwrap();
        assert_eq!((current.hold().epoch(), current.hold().attempt()), (2, 2));
        assert_eq!(stale.renew(SECOND).await, Err(Error::TakeLost(id)));
        assert_eq!(stale.complete(Done { number: 0, by: "stale".into() }).await, Err(Error::TakeLost(id)));

        a.cancel(id).await.unwrap();
        assert_eq!(current.complete(Done { number: 0, by: "late".into() }).await, Err(Error::TakeLost(id)));
        assert_eq!((a.outcome(id, NOW).await, a.done().await), (Ok(Some(Outcome::Cancelled)), Vec::new()));
    });
}

#[test]
fn a_task_does_not_expire_under_a_running_claim() {
    Sim::run(5, async |sim| {
        let a = Peer::start(sim, "a").await;
        a.write_draft(Draft::new(&Task { number: 1 }).unwrap().lease(SECOND)).await.unwrap();
        a.serve(jobs(1), 10 * MINUTE);
        sleep(11 * MINUTE).await;
        assert_eq!(a.done().await, [1]);
    });
}

#[test]
fn tombstones_are_collected_from_memory_and_from_the_store() {
    Sim::run(6, async |sim| {
        let a = Peer::start(sim, "a").await;
        let draft = Draft::new(&Task { number: 1 }).unwrap().lease(10 * SECOND);
        let written = a.write_all(vec![draft; 3]).await.unwrap();
        a.cancel(written[0].id).await.unwrap();
        a.take(&tasks(), SECOND, NOW).await.unwrap().unwrap().complete(()).await.unwrap();
        let stored = || a.node.local().store().unwrap().scan(b"space/").count();

        sleep(29 * SECOND).await;
        let counts = *a.spaces.status().await.unwrap()[0].types.values().next().unwrap();
        assert_eq!((counts.completed, counts.ended, stored()), (1, 2, 3), "kept for twice the longest lease");
        sleep(2 * SECOND).await;
        assert_eq!((a.spaces.status().await.unwrap(), stored()), (Vec::new(), 0));
    });
}

#[test]
fn an_entry_that_cannot_be_decoded_is_named_and_left_for_another() {
    Sim::run(7, async |sim| {
        let a = Peer::start(sim, "a").await;
        let mut notices = a.node.local().notices();
        let odd =
            a.write_draft(Draft::named("test.Task#v1", &Value::Text("no number".into())).unwrap()).await.unwrap().id;
        a.post(5..6).await;
        assert_eq!(a.take(&tasks(), MINUTE, NOW).await.unwrap().unwrap().entry.number, 5);
        assert!(notices.try_recv().unwrap().contains(&odd.to_string()));
        assert_eq!(a.take(&Template::named("test.Task#v1"), MINUTE, NOW).await.unwrap().unwrap().id, odd);
    });
}

#[test]
fn a_take_whose_caller_has_gone_costs_the_task_nothing() {
    Sim::run(8, async |sim| {
        let [a, _b] = Peer::fleet(sim, ["a", "b"]).await;
        a.post(0..1).await;
        // The claim is made, and has yet to leave the process.
        assert!(tokio::time::timeout(Duration::from_millis(1), a.take(&tasks(), 60 * MINUTE, NOW)).await.is_err());
        let taken = a.take(&tasks(), MINUTE, SECOND).await.unwrap().unwrap();
        assert_eq!((taken.hold().epoch(), taken.hold().attempt()), (3, 1));
    });
}

#[tokio::test]
async fn what_breaks_a_limit_is_refused_by_name() {
    let space = Space::local("work").await.unwrap();
    let too_large = Value::Bytes(vec![0; as_space::MAX_PAYLOAD_BYTES].into());
    assert!(matches!(Draft::named("t", &too_large), Err(Error::TooLarge(_))));
    assert!(matches!(Draft::new(&Task { number: 1 }).unwrap().tag(CAUSE_TAG, "x"), Err(Error::Invalid(_))));
    assert!(matches!(space.take(&tasks(), 24 * 60 * MINUTE, NOW).await, Err(Error::Invalid(_))));
    assert!(matches!(Space::local("a\0b").await, Err(Error::Invalid(_))));
    assert!(matches!(space.call::<_, Done>(&Task { number: 1 }, NOW).await, Err(Error::NoResult { .. })));
}

#[test]
fn a_subscriber_that_stops_reading_is_told_so_and_holds_up_nothing() {
    Sim::run(9, async |sim| {
        let a = Peer::start(sim, "a").await;
        let mut events = a.notify(&tasks(), Duration::MAX);
        for batch in 0..33 {
            a.post(1000 * batch..1000 * (batch + 1)).await;
        }
        let mut number = 0;
        let end = loop {
            match events.next().await {
                Ok(Some(event)) => assert_eq!(event.found.entry.number, number),
                end => break end,
            }
            number += 1;
        };
        assert_eq!((end, number > 30_000), (Err(Error::Lagged), true));
    });
}
