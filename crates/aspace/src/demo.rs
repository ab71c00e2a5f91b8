//! `aspace demo`: four real peers count primes, and one of them crashes in the middle of a task.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use agentspaces::{Draft, Failure, Invitation, Job, Join, Peer, Template, WorkOptions};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::{client, note};

const SLICES: u32 = 12;
const SLICE: u32 = 100_000;
const LEASE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Slice {
    from: u32,
    to: u32,
}

#[derive(Serialize, Deserialize)]
struct Primes {
    from: u32,
    to: u32,
    primes: usize,
    worker: String,
    attempt: u32,
}

agentspaces::entry!(Slice = "demo.Slice#v1", Primes = "demo.Primes#v1");

pub(crate) async fn run() -> Result<()> {
    let (homes, started) = (tempfile::tempdir()?, Instant::now());
    let writer = Peer::builder().home(homes.path().join("writer")).start().await?;
    note(&format!("writer founds an invite-only group at {}", writer.listening()[0]));
    let (doomed, steady) =
        (join(&writer, homes.path(), "worker-1").await?, join(&writer, homes.path(), "worker-2").await?);

    let slices = (0..SLICES).map(|slice| Draft::new(&Slice { from: slice * SLICE, to: (slice + 1) * SLICE }));
    let written = writer.space("primes")?.write_all(slices.collect::<Result<_, _>>()?).await?;
    note(&format!("writer posts {} signed tasks, each flushed on {} disks", written.len(), written[0].copies));

    let stuck = Arc::new(Notify::new());
    work(&doomed, "worker-1", Some((3, stuck.clone())))?;
    stuck.notified().await;
    drop(doomed);
    note("worker-1 crashes in the middle of its fourth task; worker-2 starts, and gets that one when its lease lapses");
    work(&steady, "worker-2", None)?;

    let reader = join(&writer, homes.path(), "reader").await?;
    let (space, results) = (reader.space("primes")?, Template::<Primes>::new());
    ensure!(space.wait_for(&results, SLICES as usize, Duration::from_secs(60)).await?, "the results did not come");
    let results = space.read_all(&results, usize::MAX).await?;
    results.iter().try_for_each(|result| client::print(&serde_json::to_string(&result.entry)?))?;
    let total: usize = results.iter().map(|result| result.entry.primes).sum();
    note(&format!(
        "reader has {} results: {total} primes below {}, in {:.1?}",
        results.len(),
        SLICES * SLICE,
        started.elapsed()
    ));

    for peer in [reader, steady, writer] {
        peer.stop().await;
    }
    Ok(())
}

async fn join(founder: &Peer, homes: &Path, name: &str) -> Result<Peer> {
    let ticket = founder.invite(Invitation::default()).await?;
    let peer = Peer::builder().home(homes.join(name)).join(Join::ticket(ticket)).start().await?;
    note(&format!("{name} joins by ticket at {}", peer.listening()[0]));
    Ok(peer)
}

/// Starts a worker. With `stall`, it hangs on that slice and says so.
fn work(peer: &Peer, name: &'static str, stall: Option<(u32, Arc<Notify>)>) -> Result<()> {
    let count = move |job: Job<Slice>| {
        let (Slice { from, to }, stall) = (job.task.entry, stall.clone());
        async move {
            if let Some((_, stuck)) = stall.filter(|(slice, _)| from == slice * SLICE) {
                stuck.notify_one();
                std::future::pending::<()>().await;
            }
            let is_prime = |&number: &u32| number > 1 && (2..=number.isqrt()).all(|divisor| number % divisor != 0);
            let primes = tokio::task::spawn_blocking(move || (from..to).filter(is_prime).count()).await?;
            Ok::<_, Failure>(Primes { from, to, primes, worker: name.into(), attempt: job.attempt })
        }
    };
    let (space, options) = (peer.space("primes")?, WorkOptions { lease: LEASE, ..WorkOptions::default() });
    tokio::spawn(async move { space.work(&Template::new(), options, count).await });
    Ok(())
}
