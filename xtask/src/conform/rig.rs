//! A real peer in the simulator, and a member beside it that sends it vectors and hears what comes back.

use std::time::Duration;

use agentspaces::node::{Event, Group, Inbox, Join, Protocol, Route, Rules};
use agentspaces::space::{Settings, Spaces};
use agentspaces::wire::message::Message;
use agentspaces::wire::{Bytes, PeerId};
use agentspaces::{Discovery, Space};
use anyhow::{Context, Result};
use as_sim::Sim;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::space::SPACE;
use super::{Hex, Vectors};

/// Long enough for the peer to give up pulling from the member, which answers nothing, and to dispatch.
pub(super) const SETTLED: Duration = Duration::from_secs(10);

/// Longer than the longest time between two rounds of anti-entropy.
const PATIENCE: Duration = Duration::from_mins(2);

pub(super) struct Rig {
    /// The group as the peer under test has it.
    pub(super) peer: Group,
    pub(super) member: Group,
}

struct Tap(Route, mpsc::UnboundedSender<Event>);

impl Rig {
    /// The simulator's clock starts at the time of the vectors, and their peer is the founder.
    pub(super) fn run<T>(v: &Vectors, check: impl AsyncFnOnce(&Self) -> Result<T>) -> Result<T> {
        let rules = Rules { founder: Some(v.peer()?.id().clone()), ..Rules::default() };
        let join = Join::text(v.text("group_text")?).rules(rules);
        Sim::run(0, async |sim| {
            let (peer, member) = (sim.node("peer").await, sim.node("member").await);
            let seeded = join.clone().seed(sim.endpoint("peer"));
            let rig = Self { peer: peer.join(join).await?, member: member.join(seeded).await? };
            rig.member.admitted(SETTLED).await?;
            check(&rig).await
        })
    }

    /// The peer's space, once it has been sent these deltas.
    pub(super) async fn space_after(&self, deltas: &[Hex]) -> Result<Space> {
        let space = Spaces::start(&self.peer, Settings::default())?.open(SPACE)?;
        self.publish(&format!("space:{SPACE}"), deltas.iter().map(|delta| delta.0.clone()).collect()).await;
        Ok(space)
    }

    /// The peer's discovery, once it has been sent these ads.
    pub(super) async fn discovery_after(&self, ads: Vec<Bytes>) -> Discovery {
        let discovery = Discovery::start(&self.peer);
        self.publish("ads", ads).await;
        discovery
    }

    pub(super) fn member(&self) -> &PeerId {
        self.member.local().id()
    }

    pub(super) async fn publish(&self, stream: &str, items: Vec<Bytes>) {
        self.member.publish(stream, items);
        sleep(SETTLED).await;
    }

    /// Sends the peer a message, and gives the first thing on `route` that `pick` wants.
    pub(super) async fn ask<T>(&self, message: Message, route: Route, pick: impl Fn(Event) -> Option<T>) -> Result<T> {
        let (heard, mut events) = mpsc::unbounded_channel();
        self.member.register(Tap(route, heard));
        self.member.send(self.peer.local().id().clone(), message);
        let answer = async {
            loop {
                if let Some(answer) = pick(events.recv().await?) {
                    return Some(answer);
                }
            }
        };
        timeout(PATIENCE, answer).await.ok().flatten().context("the peer does not answer")
    }
}

impl Protocol for Tap {
    fn routes(&self) -> Vec<Route> {
        vec![self.0.clone()]
    }

    async fn run(self, _: Group, mut inbox: Inbox) {
        while let Some(event) = inbox.next().await {
            _ = self.1.send(event);
        }
    }
}
