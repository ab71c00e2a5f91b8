//! A minimal wire-3 client, as another language would have: one TCP socket that it dialled, no hints, `to` always
//! null, and pulls with empty digests. It uses the record types, and none of the node or the space.

use agentspaces::identity::{Identity, authenticate};
use agentspaces::node::{Clock, SystemClock};
use agentspaces::transport::{Link, Transport};
use agentspaces::wire::ad::PeerAd;
use agentspaces::wire::message::{Ack, Message, Rumor};
use agentspaces::wire::space::*;
use agentspaces::wire::*;
use agentspaces::{Job, Outcome, WorkOptions};

use super::*;

const STREAM: &str = "space:work";

struct Client {
    key: Identity,
    group: GroupId,
    clock: HybridClock,
    link: Link,
    inbox: std::collections::VecDeque<Message>,
}

impl Client {
    async fn join(text: &str, address: &str) -> Self {
        let (key, group) = (Identity::from_seed(&[7; 32]), GroupId::of(text.as_bytes()));
        let ad = PeerAd {
            id: Name::peer(&group, key.id()),
            issuer: key.id().clone(),
            group: group.clone(),
            issued: Timestamp::from_millis(SystemClock.now()),
            ttl: Duration::from_mins(10),
            endpoints: Vec::new(),
            roles: Vec::new(),
            hints: TextMap::new(),
        };
        let (ad, link) = (key.sign_ad(&ad).to_bytes(), as_transport_tcp::Tcp.dial(address).await.unwrap());
        let mut client = Self { clock: HybridClock::new(key.id().clone().into()), key, group, link, inbox: [].into() };
        client.gossip("peers", ad).await;
        client
    }

    async fn send(&mut self, message: &Message) {
        let envelope = Envelope::new(
            self.group.clone(),
            self.key.id().clone(),
            None,
            self.clock.issue(SystemClock.now()),
            message,
        );
        self.link.writer.write(&[self.key.sign_frame(envelope).to_bytes()]).await.unwrap();
    }

    async fn gossip(&mut self, stream: &str, payload: Bytes) {
        self.send(&Message::Rumor(Rumor { stream: stream.into(), item: "x".into(), hops: 6, payload })).await;
    }

    /// The next message that `pick` wants. It reads as strictly as the newest peers do.
    async fn next<T>(&mut self, pick: impl Fn(Message) -> Option<T>) -> T {
        loop {
            match self.inbox.pop_front() {
                Some(Message::Ping(ping)) => self.send(&Message::Ack(Ack::new(ping.nonce, None))).await,
                Some(message @ (Message::Rumor(_) | Message::Digest(_) | Message::PullResp(_))) => {
                    match pick(message) {
                        Some(picked) => return picked,
                        None => continue,
                    }
                }
                Some(other) => panic!("a client with no hints was sent {other:?}"),
                None => {
                    let frames = tokio::time::timeout(PATIENCE, self.link.reader.read()).await.unwrap().unwrap();
                    assert!(!frames.is_empty(), "the peer hung up");
                    for bytes in frames {
                        let frame = Frame::decode(&bytes).unwrap();
                        assert_eq!(frame.to_bytes(), bytes);
                        self.inbox.push_back(authenticate(vec![frame], None).remove(0).unwrap().message().unwrap());
                    }
                }
            }
        }
    }

    async fn next_delta(&mut self) -> Delta {
        let pick = |message| {
            if let Message::Rumor(rumor) = message { Some(rumor).filter(|it| it.stream == STREAM) } else { None }
        };
        Delta::from_bytes(&self.next(pick).await.payload).unwrap()
    }

    fn signed(&self, state: State) -> Kept<State> {
        Kept::new(State { signature: self.key.sign(&state.signed_bytes()), ..state })
    }

    /// Writes an entry of its own, by changing one that it has seen.
    async fn write(&mut self, like: &State, counter: u8, schema: &str, text: &str) {
        let (mut state, agent) = (like.clone(), self.key.id().agent("python").unwrap());
        state.record = Record {
            id: [counter; 16].into(),
            schema: schema.parse().unwrap(),
            payload: Some(text.to_owned().to_bytes()),
            issuer: agent.clone(),
            issued: self.clock.issue(SystemClock.now()),
            ..state.record
        };
        state.record.signature = self.key.sign(&state.record.signed_bytes());
        (state.issuer_key, state.lease.holder) = (*self.key.public_key(), agent);
        state.adds = vec![Dot { replica: self.key.id().clone(), counter: counter.into() }];
        self.gossip(STREAM, Delta::encode(Some(&self.signed(state)), None)).await;
    }
}

#[tokio::test]
async fn a_dial_only_tcp_client_with_no_hints_works_in_both_directions() {
    let hub = Peer::builder().join(Join::text("fleet")).listen("tcp://127.0.0.1:0").start().await.unwrap();
    let far = Peer::builder().join(Join::text("fleet").seed(hub.listening()[0].clone())).start().await.unwrap();
    let space = far.space("work").unwrap();
    let ours = space.write_draft(note("ours")).await.unwrap().id;

    // It pulls our task, takes it, and completes it with a result that nothing links to it.
    let mut client = Client::join("fleet", &hub.listening()[0].address).await;
    client.send(&Message::digests([(STREAM.into(), Bytes::new())].into())).await;
    let pulled =
        client.next(|it| if let Message::PullResp(mut it) = it { it.deltas.remove(STREAM) } else { None }).await;
    let task = State::clone(&SyncDelta::from_bytes(&pulled).unwrap().states[0]);
    let (stamp, holder) = (client.clock.issue(SystemClock.now()), client.key.id().agent("python").unwrap());
    let claim = Claim {
        entry: ours,
        space: task.record.space.clone(),
        epoch: 1,
        expires: stamp.millis + 60_000,
        stamp,
        holder,
        bid: 0.0,
    };
    let claim = SignedClaim {
        signature: client.key.sign(&claim.to_bytes()),
        claim,
        holder_key: *client.key.public_key(),
        certificate: None,
    };
    client.gossip(STREAM, Delta::encode(None, Some(&claim))).await;
    client.write(&task, 1, "Reply", "OURS").await;
    client
        .gossip(STREAM, Delta::encode(Some(&client.signed(State { completed: true, ..task.clone() })), Some(&claim)))
        .await;
    assert_eq!(space.outcome(ours, PATIENCE).await, Ok(Some(Outcome::Done(Vec::new()))));
    assert_eq!(
        space.read(&Template::named("Reply"), PATIENCE).await.unwrap().unwrap().entry,
        Value::Text("OURS".into())
    );

    // We take its task, on a peer that it has no link to. It hears the claim, then the result, then the completion.
    client.write(&task, 2, "Note", "theirs").await;
    let echo = async |job: Job<Value>| Ok(Draft::named("Reply", &job.entry)?);
    space
        .work(&Template::named("Note"), WorkOptions { max_tasks: Some(1), ..WorkOptions::default() }, echo)
        .await
        .unwrap();
    let (claimed, result, completion) =
        (client.next_delta().await, client.next_delta().await, client.next_delta().await);
    assert_eq!((claimed.claim_entry, claimed.state), (Some([2; 16].into()), None));
    assert_eq!(result.state.unwrap().record.payload, Some("theirs".to_owned().to_bytes()));
    assert!(completion.state.unwrap().completed && completion.claim == claimed.claim);

    // A result that names only its task is enough for a caller.
    let mut tagged = task.clone();
    let second = space.write_draft(note("again")).await.unwrap().id;
    tagged.record.tags.insert("aspace:cause".into(), second.to_string());
    client.write(&tagged, 3, "Reply", "AGAIN").await;
    let results = Outcome::into_results(space.outcome(second, PATIENCE).await.unwrap()).unwrap();
    assert_eq!(results[0].entry, Value::Text("AGAIN".into()));
    assert_eq!(hub.ops().status().await.unwrap().dropped, [].into());
}
