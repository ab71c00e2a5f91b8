//! One peer asks, and another answers.
use agentspaces::{Invitation, Job, Join, Peer, Template, WorkOptions};
use std::time::Duration;

#[derive(serde::Serialize, serde::Deserialize)]
struct Ask(String);
#[derive(serde::Serialize, serde::Deserialize)]
struct Answer(String);
agentspaces::entry!(Ask = "demo.Ask#v1", Answer = "demo.Answer#v1");

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let caller = Peer::builder().start().await?;
    let worker = Peer::builder().join(Join::ticket(caller.invite(Invitation::default()).await?)).start().await?;
    let (tasks, shout) = (worker.space("tasks")?, async |job: Job<Ask>| Ok(Answer(job.entry.0.to_uppercase())));
    tokio::spawn(async move { tasks.work(&Template::new(), WorkOptions::default(), shout).await });
    let answer: Answer = caller.space("tasks")?.call(&Ask("hello".into()), Duration::from_secs(10)).await?;
    println!("{}", answer.0);
    Ok(())
}
