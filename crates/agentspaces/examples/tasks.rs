//! A task's whole life, in one process: progress, a dead letter, a retry, a cancellation and a batch.
use std::time::Duration;

use agentspaces::space::{Batch, Limit, TaskState};
use agentspaces::{Draft, Failure, Job, Outcome, Space, Template, WorkOptions};
use anyhow::{Context, Result};

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    items: u32,
}
#[derive(serde::Serialize, serde::Deserialize)]
struct Receipt {
    packed: u32,
}
agentspaces::entry!(Order = "shop.Order#v1", Receipt = "shop.Receipt#v1");

const MINUTE: Duration = Duration::from_secs(60);

async fn pack(job: Job<Order>) -> Result<Receipt, Failure> {
    if job.entry.items == 0 {
        return Err(Failure::Fatal("the order is empty".into()));
    }
    for item in job.progress()?.unwrap_or(0)..job.entry.items {
        job.save(&(item + 1)).await?;
    }
    Ok(Receipt { packed: job.entry.items })
}

#[tokio::main]
async fn main() -> Result<()> {
    let space = Space::local("orders").await?;
    space.limit(&Limit { running: Some(4), per_minute: Some(600), ..Limit::default() }).await?;
    let (worker, options) = (space.clone(), WorkOptions { jobs: 8, ..WorkOptions::default() });
    tokio::spawn(async move { worker.work(&Template::new(), options, pack).await });

    let receipt: Receipt = space.call(&Order { items: 3 }, MINUTE).await?;
    println!("packed {}", receipt.packed);

    let task = space.write_draft(Draft::new(&Order { items: 0 })?.key("order-17")?.priority(5)).await?.id;
    if let Some(Outcome::Dead(letter)) = space.outcome(task, MINUTE).await? {
        println!("dead: {}; retried as {}", letter.error, space.retry(task).await?.id);
    }

    let task = space.write_draft(Draft::new(&Order { items: 1 })?.delay(MINUTE)).await?.id;
    let report = space.inspect(task).await?.context("the task is unknown")?;
    assert_eq!(report.state, TaskState::Waiting);
    println!("waiting: {}", report.why.unwrap_or_default());
    space.cancel(task).await?;
    assert_eq!(space.outcome(task, MINUTE).await?, Some(Outcome::Cancelled));

    let mut batch = Batch::new("nightly")?;
    let drafts = (1..=3).map(|items| Draft::new(&Order { items }).map(|draft| batch.enrol(draft)));
    space.write_all(drafts.collect::<Result<_, _>>()?).await?;
    for task in space.batch("nightly").await? {
        let results = Outcome::into_results(space.outcome(task, MINUTE).await?).map_err(anyhow::Error::msg)?;
        println!("batch: packed {}", results[0].to::<Receipt>()?.packed);
    }
    Ok(())
}
