//! Gossip learning, which only Rust can drive: two thin peers of this process join the fleet, and merge models.

use std::path::Path;
use std::time::Duration;

use agentspaces::Peer;
use agentspaces::learn::{Learner, Weights};
use anyhow::{Result, ensure};
use tokio::time::sleep;

const WEIGHTS: usize = 1_000;

pub(super) struct Learners([(Peer, Learner); 2]);

impl Learners {
    pub(super) async fn join(ticket: &Path) -> Result<Self> {
        let one = async || {
            let peer = Peer::builder().ticket_file(ticket).thin(true).dispatch(false).start().await?;
            let learner = Learner::start(peer.ops().capabilities(), peer.ops().group())?;
            anyhow::Ok((peer, learner))
        };
        Ok(Self([one().await?, one().await?]))
    }

    /// Each shares a model of its own, and they must meet between the two. A lost answer moves that from the mean.
    pub(super) async fn round(&self, number: u64) -> Result<()> {
        let ([(_, first), (_, second)], name) = (&self.0, format!("model-{number}"));
        first.share(&name, Weights(vec![0.0; WEIGHTS]))?;
        second.share(&name, Weights(vec![1.0; WEIGHTS]))?;
        while first.snapshot(&name)?.content_id != second.snapshot(&name)?.content_id {
            sleep(Duration::from_millis(20)).await;
        }
        for learner in [first, second] {
            let Weights(met) = learner.withdraw(&name)?.model;
            ensure!(met.len() == WEIGHTS && met.iter().all(|&it| 0.0 < it && it < 1.0), "they met at {met:?}");
        }
        Ok(())
    }
}
