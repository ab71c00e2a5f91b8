//! Discovery among real peers, in the simulator.

mod advertising;
mod bounds;
mod hostile;
mod querying;
mod syncing;

use std::sync::Arc;
use std::time::Duration;

use as_discovery::{Ad, Discovery};
use as_identity::Identity;
use as_node::{Config, Dropped, Event, Group, Inbox, Join, Node, Protocol, Route};
use as_sim::Sim;
use as_wire::ad::{AgentCard, SignedAd, StoredAd};
use as_wire::message::{Kind, Message, Query, QueryHit};
use as_wire::{Bytes, Name, PeerId, TextMap, Timestamp, Wire, record};
use parking_lot::Mutex;
use tokio::time::sleep;

const SOON: Duration = Duration::from_secs(3);
const ANY: [(&str, &str); 0] = [];

record! {
    struct Delta { ads: Vec<StoredAd> = "ads" }
}

/// A member that runs discovery.
struct Peer {
    node: Node,
    discovery: Discovery,
}

/// A member without extensions that runs none: a test sends for it, and reads what it was sent.
struct Raw {
    node: Node,
    group: Group,
    tap: Tap,
}

#[derive(Clone, Default)]
struct Tap(Arc<Mutex<Heard>>);

#[derive(Default)]
struct Heard {
    ads: Vec<StoredAd>,
    queries: Vec<Query>,
    direct_queries: Vec<Query>,
    digests: Vec<Bytes>,
    deltas: Vec<Bytes>,
    hits: Vec<QueryHit>,
    /// What it holds. It answers a digest with those whose id the digest lacks.
    offers: Vec<(Name, StoredAd)>,
    offered: usize,
}

/// Joins the group that the host `a` seeds.
async fn join(sim: &Sim, host: &str, config: Config) -> (Node, Group) {
    let node = sim.node_with(host, config).await;
    let group = node.join(Join::text("g").seed(sim.endpoint("a"))).await.unwrap();
    (node, group)
}

fn listening(sim: &Sim, host: &str, plain: bool) -> Config {
    Config { listen: vec![sim.endpoint(host)], plain, ..Config::default() }
}

impl Peer {
    async fn start(sim: &Sim, host: &str) -> Self {
        Self::start_with(sim, host, listening(sim, host, false)).await
    }

    async fn start_with(sim: &Sim, host: &str, config: Config) -> Self {
        let (node, group) = join(sim, host, config).await;
        let discovery = Discovery::start(&group);
        sleep(SOON).await;
        Self { node, discovery }
    }

    fn id(&self) -> PeerId {
        self.node.local().id().clone()
    }

    fn card(&self, name: &str, description: &str) -> AgentCard {
        AgentCard { description: description.into(), ..self.discovery.agent_card(name).unwrap() }
    }

    /// A card like this peer's own, but of another issuer.
    fn card_of(&self, issuer: &Identity, name: &str) -> AgentCard {
        let (agent, blank) = (issuer.id().agent(name).unwrap(), self.card(name, ""));
        AgentCard { id: Name::agent(&blank.group, &agent), issuer: issuer.id().clone(), agent, ..blank }
    }

    async fn all<A: Ad>(&self) -> Vec<A> {
        self.discovery.find::<A>(|_| true).await
    }

    async fn descriptions(&self) -> Vec<String> {
        let mut all: Vec<_> = self.all::<AgentCard>().await.into_iter().map(|card| card.description).collect();
        all.sort();
        all
    }

    fn dropped(&self, cause: Dropped) -> usize {
        self.node.local().dropped().get(&cause).map_or(0, |&count| count as usize)
    }

    fn time(&self, from_now: i64) -> Timestamp {
        Timestamp::from_millis(self.node.local().wall() + from_now)
    }
}

impl Raw {
    async fn start(sim: &Sim, host: &str) -> Self {
        let ((node, group), tap) = (join(sim, host, listening(sim, host, true)).await, Tap::default());
        group.register(tap.clone());
        sleep(SOON).await;
        Self { node, group, tap }
    }

    fn identity(&self) -> &Identity {
        self.node.local().identity()
    }

    fn heard<T>(&self, read: impl FnOnce(&mut Heard) -> T) -> T {
        read(&mut self.tap.0.lock())
    }

    async fn publish(&self, ads: impl IntoIterator<Item = StoredAd>) {
        self.group.publish("ads", ads.into_iter().map(|ad| ad.to_bytes()).collect());
        sleep(SOON).await;
    }

    async fn send(&self, to: &Peer, message: Message) {
        self.group.send(to.id(), message);
        sleep(SOON).await;
    }

    /// The ads that answer this digest.
    async fn pull(&self, from: &Peer, digest: Bytes) -> Option<Bytes> {
        self.send(from, Message::digests([("ads".into(), digest)].into())).await;
        self.heard(|heard| heard.deltas.pop())
    }

    fn query(&self, ad_type: &str, field_equals: TextMap) -> Query {
        Query { id: "q".into(), asker: self.identity().id().clone(), ad_type: ad_type.into(), field_equals }
    }
}

impl Protocol for Tap {
    fn routes(&self) -> Vec<Route> {
        vec![Route::Streams("ad".into()), Route::Frames(Kind::Query), Route::Frames(Kind::QueryHit)]
    }

    async fn run(self, _: Group, mut inbox: Inbox) {
        while let Some(event) = inbox.next().await {
            let mut heard = self.0.lock();
            match event {
                Event::Rumors(rumors) if rumors.stream == "ads" => {
                    heard.ads.extend(rumors.items.iter().map(|item| StoredAd::from_bytes(item).unwrap()));
                }
                Event::Rumors(rumors) => {
                    heard.queries.extend(rumors.items.iter().map(|item| Query::from_bytes(item).unwrap()));
                }
                Event::Digests { digests, reply, .. } => {
                    let text = String::from_utf8_lossy(&digests["ads"]);
                    let lacking = heard.offers.iter().filter(|(id, _)| !text.contains(&format!("{id}=")));
                    let ads: Vec<_> = lacking.map(|(_, ad)| ad.clone()).collect();
                    heard.offered += ads.len();
                    heard.digests.push(digests["ads"].clone());
                    let delta = (!ads.is_empty()).then(|| ("ads".into(), Delta { ads }.to_bytes()));
                    _ = reply.send(delta.into_iter().collect());
                }
                Event::Delta { delta, .. } => heard.deltas.push(delta),
                Event::Frame { message, .. } => match *message {
                    Message::QueryHit(hit) => heard.hits.push(hit),
                    Message::Query(query) => heard.direct_queries.push(query),
                    _ => {}
                },
                _ => {}
            }
        }
    }
}

fn sign<A: Ad>(signer: &Identity, ad: &A) -> StoredAd {
    let SignedAd { ad, key, signature } = signer.sign_ad(ad);
    StoredAd { ad_type: A::TYPE.into(), ad, key, signature }
}
