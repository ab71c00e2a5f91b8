//! Sealed payloads.

use as_identity::{ContentKey, Epoch};
use as_space::{Error, Failure};
use futures_util::TryStreamExt;
use tokio::time::sleep;

use super::*;

const SECRET: &str = "the-quiet-part";

fn keyed() -> Rules {
    Rules { content_key: Some(ContentKey::new([7; 32])), ..Rules::default() }
}

fn tells(bytes: &[u8]) -> bool {
    bytes.windows(SECRET.len()).any(|window| window == SECRET.as_bytes())
}

/// Sends a secret by every road: a payload, a block, a key, a filter, progress, an error and a dead letter.
async fn whisper(sim: &Sim, rules: Rules) -> (Peer, Peer) {
    sim.record();
    let a = Peer::ruled(sim, "a", Settings::default(), rules.clone()).await;
    let keyless = Peer::ruled(sim, "k", Settings::default(), Rules { content_key: None, ..rules.clone() }).await;
    let b = Peer::ruled(sim, "b", Settings::default(), rules).await;
    a.write_draft(Draft::new(&Done { number: 0, by: SECRET.into() }).unwrap().key(SECRET).unwrap()).await.unwrap();
    a.write(&Done { number: 1, by: SECRET.repeat(20_000) }).await.unwrap();
    let fail = async |job: Job<Done>| {
        job.save(&SECRET).await?;
        Err::<(), _>(Failure::Retry(SECRET.into()))
    };
    let options = WorkOptions { attempts: 2, max_tasks: Some(2), ..jobs(1) };
    b.work(&Template::new().eq("by", SECRET), options, fail).await.unwrap();
    sleep(2 * MINUTE).await;
    let letters: Vec<_> = a.dead_letters().try_collect().await.unwrap();
    assert_eq!(letters[0].entry.attempts[1].error.as_deref(), Some(SECRET));
    assert_eq!(b.done().await, [1]);
    (a, keyless)
}

#[test]
fn a_member_without_the_key_stores_and_forwards_and_nothing_crosses_in_the_clear() {
    Sim::run(1, async |sim| {
        whisper(sim, Rules::default()).await;
        assert!(sim.trace().iter().any(|sent| tells(&sent.frame)), "the search finds what is not sealed");
    });
    Sim::run(1, async |sim| {
        let blank = sim.image("a");
        let (a, keyless) = whisper(sim, Rules { sealed: true, ..keyed() }).await;
        assert!(!sim.trace().iter().any(|sent| tells(&sent.frame)));
        assert!(matches!(keyless.read_all(&Template::<Done>::new(), 9).await, Err(Error::Key(_))));
        assert!(matches!(keyless.dead_letters().try_collect::<Vec<_>>().await, Err(Error::Key(_))));
        assert!(matches!(keyless.write(&Task { number: 1 }).await, Err(Error::Key(_))));

        // The founder loses its disk, and has only the keyless member to get its work back from.
        a.write(&Done { number: 2, by: SECRET.into() }).await.unwrap();
        sleep(MINUTE).await;
        drop(a);
        sim.restore("a", &blank);
        let a = Peer::ruled(sim, "a", Settings::default(), keyed()).await;
        sleep(3 * MINUTE).await;
        assert!(a.done().await.contains(&2));
        assert_eq!(a.dead_letters().try_collect::<Vec<_>>().await.unwrap().len(), 1);
    });
}

#[test]
fn a_waiting_worker_gets_an_entry_once_its_key_comes_and_old_epochs_stay_open() {
    Sim::run(2, async |sim| {
        let start = async |host| Peer::ruled(sim, host, Settings::default(), keyed()).await;
        let (a, b) = (start("a").await, start("b").await);
        a.post(0..1).await;
        let local = a.group.local();
        let epoch = local.random(|rng| Epoch::mint(local.identity(), a.group.id(), 1, local.wall() + 60_000, rng));
        a.group.install_keys(vec![epoch.clone()]).await.unwrap();
        a.post(1..2).await;
        sleep(2 * MINUTE).await;
        a.post(2..3).await;
        let mut epochs: Vec<_> = a.read_all(&tasks(), 9).await.unwrap().iter().map(|it| it.key_epoch).collect();
        epochs.sort();
        assert_eq!(epochs, [None, None, Some(1)]);

        let starts = [b.serve(jobs(4), SECOND)];
        sleep(MINUTE).await;
        assert_eq!(total(&starts), 2);
        b.group.install_keys(vec![epoch]).await.unwrap();
        sleep(MINUTE).await;
        drop(a);
        assert_eq!(start("a").await.done().await, [0, 1, 2]);
    });
}

#[test]
fn a_worker_and_a_caller_that_hold_the_other_key_of_an_epoch_go_on_once_they_have_both() {
    Sim::run(2, async |sim| {
        let start = async |host| Peer::ruled(sim, host, Settings::default(), keyed()).await;
        let (a, b) = (start("a").await, start("b").await);
        let [of_a, of_b] = [&a, &b].map(|peer| {
            let local = peer.group.local();
            local.random(|rng| Epoch::mint(local.identity(), a.group.id(), 1, local.wall() - 1_000, rng))
        });
        a.group.install_keys(vec![of_a.clone()]).await.unwrap();
        b.group.install_keys(vec![of_b.clone()]).await.unwrap();
        let (task, starts) = (a.post(0..1).await[0], [b.serve(jobs(1), SECOND)]);
        sleep(MINUTE).await;
        assert_eq!(total(&starts), 0);

        let other = b.sibling("other").unwrap();
        let asked = other.write(&Task { number: 1 }).await.unwrap().id;
        let taken = other.take(&tasks(), MINUTE, MINUTE).await.unwrap().unwrap();
        taken.complete(Done { number: 1, by: "b".into() }).await.unwrap();
        let (caller, late_key) = (a.sibling("other").unwrap(), async {
            sleep(2 * SECOND).await;
            a.group.install_keys(vec![of_b]).await.unwrap();
        });
        assert!(tokio::join!(caller.outcome(asked, MINUTE), late_key).0.unwrap().is_some());

        sleep(MINUTE).await;
        b.group.install_keys(vec![of_a]).await.unwrap();
        assert!(a.outcome(task, MINUTE).await.unwrap().is_some());
    });
}
