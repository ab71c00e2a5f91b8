//! A capability of your own, on public APIs alone: peers gossip how busy they are, and any member asks who is idlest.

use std::collections::BTreeMap;
use std::time::Duration;

use agentspaces::cap::{Capabilities, Client, Context, Provider, Remote};
use agentspaces::wire::{Bytes, Millis, PeerId, Wire, record};
use agentspaces::{Invitation, Join, Peer};
use anyhow::{Context as _, Result};

const PATIENCE: Duration = Duration::from_secs(5);
/// A peer that has said nothing for this long is taken to be gone.
const FRESH: Millis = 5_000;

record! {
    /// One datagram: gossip, a question with a number of its own, or the answer that repeats the number.
    #[derive(Default)]
    struct Datagram {
        loads: Option<Vec<Load>> = "loads" optional,
        question: Option<i64> = "question" optional,
        answers: Option<i64> = "answers" optional,
        idlest: Option<PeerId> = "idlest" optional,
    }
    struct Load { peer: PeerId = "peer", tasks: i64 = "tasks", at: Millis = "at" }
}

/// The provider. Loads that others pass on are believed, so they are only as true as the members are honest.
struct Gauge {
    tasks: i64,
    known: BTreeMap<PeerId, Load>,
}

impl Provider for Gauge {
    const CAPABILITY: &str = "example:cap/idlest";

    async fn tick(&mut self, context: &Context) {
        let local = context.group().local();
        let (peer, now) = (local.id().clone(), local.wall());
        self.known.retain(|_, load| (now - FRESH..now + FRESH).contains(&load.at));
        self.known.insert(peer.clone(), Load { peer, tasks: self.tasks, at: now });
        // A datagram may be lost, so each round says everything again.
        for partner in context.group().sample(2).await.unwrap_or_default() {
            context.send(
                &partner,
                &Datagram { loads: Some(self.known.values().cloned().collect()), ..Datagram::default() },
            );
        }
    }

    async fn handle_message(&mut self, context: &Context, from: PeerId, payload: Bytes) {
        let Ok(Datagram { loads, question, .. }) = Datagram::from_bytes(&payload) else { return };
        for load in loads.into_iter().flatten() {
            if self.known.get(&load.peer).is_none_or(|known| known.at < load.at) {
                self.known.insert(load.peer.clone(), load);
            }
        }
        if question.is_some() {
            // Until it has heard of every provider, it could answer only for part of the fleet.
            let informed = context.offers().await.iter().all(|offer| self.known.contains_key(&offer.issuer));
            let idlest =
                self.known.values().filter(|_| informed).min_by_key(|load| load.tasks).map(|load| load.peer.clone());
            context.send(&from, &Datagram { answers: question, idlest, ..Datagram::default() });
        }
    }
}

/// The client, which needs no provider on its own peer.
struct Asker(Remote);

impl Client for Asker {
    const CAPABILITY: &str = Gauge::CAPABILITY;

    fn connect(remote: Remote) -> Self {
        Self(remote)
    }
}

impl Asker {
    /// `None` if the provider does not know yet, or a datagram is lost.
    async fn idlest(&self) -> Option<PeerId> {
        let local = self.0.context.group().local();
        let question = Some(local.counter(&local.passing_stamp()));
        let pick = |answer: Datagram| (answer.answers == question).then_some(answer.idlest);
        self.0.ask(&Datagram { question, ..Datagram::default() }, Duration::from_secs(1), pick).await.ok()?
    }
}

async fn find_idlest(capabilities: &Capabilities) -> Result<PeerId> {
    for _ in 0..20 {
        for asker in capabilities.find::<Asker>(PATIENCE).await {
            if let Some(idlest) = asker.idlest().await {
                return Ok(idlest);
            }
        }
        tokio::time::sleep(agentspaces::cap::TICK).await;
    }
    None.context("no provider knows")
}

#[tokio::main]
async fn main() -> Result<()> {
    let (asking, mut gauged) = (Peer::builder().start().await?, Vec::new());
    for tasks in [7, 2, 5] {
        let peer = Peer::builder().join(Join::ticket(asking.invite(Invitation::default()).await?)).start().await?;
        peer.ops().capabilities().register(Gauge { tasks, known: BTreeMap::new() })?;
        println!("{} has {tasks} tasks", peer.id());
        gauged.push(peer);
    }
    // Time for the three offers to reach every peer.
    tokio::time::sleep(Duration::from_secs(1)).await;
    println!("{} is idlest", find_idlest(asking.ops().capabilities()).await?);
    Ok(())
}

#[test]
fn the_idlest_is_found_through_loss_and_is_replaced_when_it_crashes() {
    as_sim::Sim::run(7, async |sim| {
        let mut peers = Vec::new();
        for (host, tasks) in [("asking", None), ("a", Some(7)), ("b", Some(5)), ("c", Some(2))] {
            let node = sim.node(host).await;
            let seed = (host != "asking").then(|| sim.endpoint("asking"));
            let group = node.join(seed.into_iter().fold(Join::text("fleet"), Join::seed)).await.unwrap();
            let capabilities = Capabilities::new(agentspaces::Discovery::start(&group), None);
            tasks.map(|tasks| capabilities.register(Gauge { tasks, known: BTreeMap::new() }).unwrap());
            peers.push((node, capabilities));
        }
        sim.weather(as_sim::Weather { delay: 1..20, loss: 0.1, reordering: 0.1 });
        for idlest in ["c", "b"] {
            tokio::time::sleep(Duration::from_secs(30)).await;
            assert_eq!(&find_idlest(&peers[0].1).await.unwrap(), sim.identity(idlest).id());
            peers.pop();
        }
    });
}
