//! Following a task, stepping in, and picking a batch up again.

use as_space::{Batch, Error, Failure, Outcome, TaskState};
use futures_util::TryStreamExt;
use tokio::time::sleep;

use super::*;

#[test]
fn a_dead_letter_is_listed_and_retried_from_any_peer_and_its_callers_follow() {
    Sim::run(1, async |sim| {
        let [a, b, c] = Peer::fleet(sim, ["a", "b", "c"]).await;
        let id = a.write_draft(Draft::new(&Task { number: 1 }).unwrap().tag("team", "x").unwrap()).await.unwrap().id;
        assert!(matches!(c.retry(id).await, Err(Error::NotFailed(..))));
        let options = WorkOptions { attempts: 2, max_tasks: Some(2), ..jobs(1) };
        let fail = async |job: Job<Task>| Err::<(), _>(Failure::Retry(format!("error {}", job.attempt)));
        b.work(&tasks(), options, fail).await.unwrap();
        sleep(SECOND).await;
        let dead = async || c.dead_letters().map_ok(|letter| letter.entry).try_collect::<Vec<_>>().await.unwrap();
        let [letter] = &dead().await[..] else { panic!("there is not one dead letter") };
        let errors: Vec<_> = letter.attempts.iter().map(|attempt| attempt.error.as_deref().unwrap()).collect();
        assert_eq!((letter.task, errors), (id, vec!["error 1", "error 2"]));

        let retry = c.retry(id).await.unwrap().id;
        sleep(SECOND).await;
        assert_eq!((a.retry(id).await.unwrap().id, dead().await), (retry, Vec::new()));
        let taken = b.take(&tasks().tag("team", "x"), MINUTE, MINUTE).await.unwrap().unwrap();
        assert_eq!((taken.id, taken.hold().attempt()), (retry, 1));
        taken.complete(Done { number: 1, by: "b".into() }).await.unwrap();
        assert!(matches!(a.outcome(id, MINUTE).await, Ok(Some(Outcome::Done(_)))));
        assert!(matches!(a.retry(id).await, Err(Error::NotFailed(..))));
    });
}

#[test]
fn a_cancel_from_a_third_peer_stops_the_handler_and_tells_the_caller() {
    Sim::run(2, async |sim| {
        let [a, b, c] = Peer::fleet(sim, ["a", "b", "c"]).await;
        let (id, starts) = (a.post(0..1).await[0], [b.serve(jobs(1), 60 * MINUTE)]);
        sleep(MINUTE).await;
        c.cancel(id).await.unwrap();
        assert_eq!(a.outcome(id, SECOND).await, Ok(Some(Outcome::Cancelled)));
        a.post(1..2).await;
        sleep(SECOND).await;
        assert_eq!(total(&starts), 2, "its one job is free again");
    });
}

#[test]
fn the_next_attempt_resumes_from_saved_progress_on_another_peer() {
    Sim::run(3, async |sim| {
        let [a, b, c] = Peer::fleet(sim, ["a", "b", "c"]).await;
        let count = async |job: Job<Task>| {
            let from = job.progress()?.unwrap_or(0);
            for step in from..10 {
                sleep(MINUTE).await;
                job.save(&(step + 1)).await?;
            }
            Ok(Done { number: from, by: String::new() })
        };
        let (id, space) = (a.post(0..1).await[0], b.space.clone());
        tokio::spawn(async move { space.work(&tasks(), jobs(1), count).await });
        sleep(4 * MINUTE + 10 * SECOND).await;
        drop(b);
        assert_eq!(a.inspect(id).await.unwrap().unwrap().progress.unwrap().to(), Ok(4));
        c.work(&tasks(), WorkOptions { max_tasks: Some(1), ..jobs(1) }, count).await.unwrap();
        assert_eq!(c.done().await, [4]);
    });
}

#[test]
fn a_report_says_why_a_task_waits_and_who_signed_each_step() {
    Sim::run(4, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        let id = a.post(0..1).await[0];
        let stands = async |state, why: &str| {
            let report = a.inspect(id).await.unwrap().unwrap();
            assert!(report.state == state && report.why.as_deref().unwrap_or("").contains(why), "{report:?}");
            report
        };
        stands(TaskState::Available, "no worker").await;
        let (_, hold) = b.take(&tasks(), MINUTE, NOW).await.unwrap().unwrap().into_parts();
        sleep(SECOND).await;
        stands(TaskState::Running, b.agent().to_string().as_str()).await;
        hold.fail("flaky", MINUTE).await.unwrap();
        stands(TaskState::Waiting, "next attempt").await;
        b.serve(jobs(1), NOW);
        sleep(2 * MINUTE).await;
        let report = stands(TaskState::Done, "").await;
        let steps: Vec<_> = report.history.iter().map(|step| (step.event, &step.by)).collect();
        let worker = b.agent();
        assert_eq!(steps, [("written", a.agent()), ("failed", worker), ("claimed", worker), ("result", worker)]);
        assert_eq!((report.attempts, a.inspect(EntryId::MIN).await), (2, Ok(None)));
        assert_eq!(b.spaces.locate(id).await.unwrap().unwrap().name(), "work");
    });
}

#[test]
fn a_batch_is_picked_up_again_from_another_peer_and_starts_nothing_twice() {
    Sim::run(5, async |sim| {
        let [a, laptop] = Peer::fleet(sim, ["a", "laptop"]).await;
        let post = async |peer: &Peer, name, numbers: &[u32]| {
            let mut batch = Batch::new(name).unwrap();
            let drafts = numbers.iter().map(|&number| batch.enrol(Draft::new(&Task { number }).unwrap())).collect();
            peer.write_all(drafts).await.unwrap().iter().map(|written| written.id).collect::<Vec<_>>()
        };
        let (starts, first) = ([a.serve(jobs(1), MINUTE)], post(&laptop, "night", &[1, 1, 2]).await);
        drop(laptop);
        sleep(90 * SECOND).await;
        let other = Peer::start(sim, "other").await;
        let again = post(&other, "night", &[1, 1, 2, 3]).await;
        assert_eq!((&again[..3], other.batch("night").await.unwrap()), (&first[..], again.clone()));
        assert_ne!(post(&other, "day", &[1]).await[0], first[0]);
        sleep(10 * MINUTE).await;
        assert_eq!((total(&starts), other.done().await), (5, vec![1, 1, 1, 2, 3]));
    });
}

#[test]
fn a_batchs_task_and_its_result_are_collected_together_whichever_lasts_longer() {
    for (lease, keep) in [(MINUTE, 60 * MINUTE), (60 * MINUTE, MINUTE)] {
        Sim::run(5, async |sim| {
            let [a] = Peer::fleet(sim, ["a"]).await;
            let draft = Batch::new("night").unwrap().enrol(Draft::new(&Task { number: 1 }).unwrap().lease(lease));
            let task = a.write_draft(draft).await.unwrap().id;
            a.serve(WorkOptions { keep: Some(keep), ..jobs(1) }, SECOND);
            // The longer lease is an hour, and twice that follows it.
            sleep(170 * MINUTE).await;
            let late = Peer::start(sim, "late").await;
            sleep(MINUTE).await;
            for peer in [&a, &late] {
                assert_eq!(peer.batch("night").await.unwrap(), [task]);
                assert_eq!(Outcome::into_results(peer.outcome(task, NOW).await.unwrap()).unwrap().len(), 1);
            }
            sleep(20 * MINUTE).await;
            for peer in [&a, &late] {
                assert_eq!(peer.spaces.status().await.unwrap(), []);
            }
        });
    }
}

#[test]
fn results_in_another_space_share_their_completions_flush_and_outcome() {
    Sim::run(21, async |sim| {
        let [a, b] = Peer::fleet(sim, ["a", "b"]).await;
        let (done, tasks) = (|number| Done { number, by: "b".into() }, a.post(0..2).await);
        let results =
            |number| vec![Draft::new(&done(number)).unwrap().to("other"), Draft::new(&done(number + 10)).unwrap()];
        let lapsed = b.take(&Template::<Task>::new(), SECOND, MINUTE).await.unwrap().unwrap();
        let held = b.take(&Template::<Task>::new(), MINUTE, MINUTE).await.unwrap().unwrap();
        tokio::time::sleep(2 * SECOND).await;
        assert_eq!(lapsed.complete(results(0)).await, Err(as_space::Error::TakeLost(tasks[0])));
        assert!(b.write_draft(results(0).remove(0)).await.is_err());
        assert_eq!(held.complete(results(1)).await.unwrap().copies, 2);
        drop((a, b));

        let a = Peer::start(sim, "a").await;
        let outcome = as_space::Outcome::into_results(a.outcome(tasks[1], MINUTE).await.unwrap()).unwrap();
        assert_eq!(Vec::from_iter(outcome.iter().map(|found| found.to::<Done>().unwrap())), [done(11), done(1)]);
        let other = a.sibling("other").unwrap().read_all(&Template::<Done>::new(), 10).await.unwrap();
        assert_eq!(Vec::from_iter(other.into_iter().map(|found| found.entry)), [done(1)]);
    });
}
