//! The real driver, in the simulator.

mod scale;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use as_identity::Identity;
use as_node::*;
use as_sim::Sim;
use as_wire::ad::Endpoint;
use as_wire::message::{Message, Ping, Rumor};
use as_wire::{Bytes, Envelope, Frame, MAX_FRAME_BYTES, Stamp, Wire};
use parking_lot::Mutex;
use tokio::time::sleep;

const SOON: Duration = Duration::from_secs(3);

/// A protocol that passes on what it hears on the stream `news`, and keeps it.
#[derive(Clone, Default)]
struct Board(Arc<Mutex<Vec<Bytes>>>);

impl Protocol for Board {
    fn routes(&self) -> Vec<Route> {
        vec![Route::Stream("news".into()), Route::Pipe("test:echo".into())]
    }

    async fn run(self, group: Group, mut inbox: Inbox) {
        while let Some(event) = inbox.next().await {
            match event {
                Event::Rumors(rumors) => {
                    self.0.lock().extend(rumors.items.clone());
                    group.forward(&rumors, rumors.items.clone());
                }
                Event::Pipe { payload, .. } => self.0.lock().push(payload),
                _ => {}
            }
        }
    }
}

fn board(group: &Group) -> Board {
    let board = Board::default();
    group.register(board.clone());
    board
}

async fn enter(node: &Node, join: Join) -> Result<Group, Error> {
    let group = node.join(join).await?;
    group.admitted(SOON).await.map(|()| group)
}

/// Listening peers in one text group, each seeded with the first.
async fn fleet(sim: &Sim, hosts: &[&str]) -> Vec<(Node, Group)> {
    let mut fleet = Vec::new();
    for host in hosts {
        let node = sim.node(host).await;
        let group = node.join(Join::text("g").seed(sim.endpoint(hosts[0]))).await.unwrap();
        fleet.push((node, group));
    }
    sleep(SOON).await;
    fleet
}

async fn linked(group: &Group) -> usize {
    group.members().await.unwrap().iter().filter(|member| member.linked).count()
}

fn refusal(result: Result<Group, Error>) -> Option<Refusal> {
    if let Err(Error::Join(Trouble::Refused(_, refusal))) = result { Some(refusal) } else { None }
}

#[test]
fn a_group_forms_from_one_seed_and_holds_when_idle() {
    Sim::run(1, async |sim| {
        let fleet = fleet(sim, &["a", "b", "c", "d", "e"]).await;
        for _ in 0..40 {
            for (node, group) in &fleet {
                assert_eq!((linked(group).await, node.local().dropped()), (4, [].into()));
            }
            sleep(Duration::from_secs(20)).await;
        }
        assert_eq!(fleet[0].1.sample(2).await.unwrap().len(), 2);
    });
}

#[test]
fn a_silent_member_is_dropped_and_an_hour_long_partition_heals_without_the_seed() {
    Sim::run(2, async |sim| {
        let mut fleet = fleet(sim, &["a", "b", "c", "d", "e"]).await;
        sim.partition(&["b", "c"]);
        drop(fleet.remove(0));
        sleep(Duration::from_secs(15)).await;
        assert_eq!(fleet[0].1.members().await.unwrap().len(), 1);
        sleep(Duration::from_hours(1)).await;
        sim.partition(&[]);
        sleep(Duration::from_secs(45)).await;
        for (_, group) in &fleet {
            assert_eq!(linked(group).await, 3);
        }
    });
}

#[test]
fn two_dial_only_peers_hear_each_other_through_a_listener_and_neither_flaps() {
    for plain in [false, true] {
        Sim::run(3, async |sim| {
            let _hub = fleet(sim, &["hub"]).await;
            let config = Config { plain, ..Config::default() };
            let (x, y) = (sim.node_with("x", config.clone()).await, sim.node_with("y", config).await);
            let join = Join::text("g").seed(sim.endpoint("hub"));
            let (x, y) = (enter(&x, join.clone()).await.unwrap(), enter(&y, join).await.unwrap());
            let heard = board(&y);
            x.publish("news", vec!["one".into(), "two".into()]);
            for _ in 0..120 {
                sleep(Duration::from_secs(1)).await;
                assert_eq!((x.members().await.unwrap().len(), y.members().await.unwrap().len()), (2, 2));
            }
            assert_eq!(*heard.0.lock(), ["one", "two"]);
        });
    }
}

#[test]
fn a_peer_in_two_groups_keeps_them_apart_and_can_leave_one() {
    Sim::run(4, async |sim| {
        let (a, b) = (sim.node("a").await, sim.node("b").await);
        let (a1, a2) = (a.join(Join::text("one")).await.unwrap(), a.join(Join::text("two")).await.unwrap());
        let b1 = enter(&b, Join::text("one").seed(sim.endpoint("a"))).await.unwrap();
        let b2 = enter(&b, Join::text("two").seed(sim.endpoint("a"))).await.unwrap();
        let (in_one, in_two) = (board(&b1), board(&b2));
        a1.publish("news", vec!["first".into()]);
        sleep(SOON).await;

        b1.leave().await.unwrap();
        sleep(Duration::from_secs(15)).await;
        a1.publish("news", vec!["missed".into()]);
        a2.send(b.local().id().clone(), Message::pipe("test:echo", &true));
        sleep(SOON).await;
        assert_eq!((in_one.0.lock().clone(), in_two.0.lock().clone()), (vec!["first".into()], vec![true.to_bytes()]));
        assert_eq!((linked(&a1).await, linked(&a2).await), (0, 1));
        assert_eq!((b1.members().await, b.remembered()), (Err(Error::Stopped), Ok(vec![Founding::Text("two".into())])));
    });
}

#[test]
fn a_signed_group_is_joined_by_id_with_the_founders_credential_where_it_needs_one() {
    Sim::run(5, async |sim| {
        let (a, b) = (sim.node("a").await, sim.node("b").await);
        let (open, closed) = (a.join(Join::found_open("o")).await.unwrap(), a.join(Join::found("c")).await.unwrap());
        let by_id = |group: &Group| Join::id(group.id().clone()).seed(sim.endpoint("a"));
        assert_eq!(enter(&b, by_id(&open)).await.unwrap().founding(), open.founding());
        assert_eq!(refusal(enter(&b, by_id(&closed)).await), Some(Refusal::NoCredential));
        let credential = Credential::issue(a.local().identity(), closed.id(), b.local().id());
        assert_eq!(linked(&enter(&b, by_id(&closed).credential(credential)).await.unwrap()).await, 1);
    });
}

#[test]
fn a_refused_peer_is_told_why_and_sent_nothing_else() {
    Sim::run(6, async |sim| {
        sim.record();
        let (a, b, stranger) = (sim.node("a").await, sim.node("b").await, sim.node("stranger").await);
        let (group, mut notices) = (a.join(Join::found("g")).await.unwrap(), a.local().notices());
        let ticket = group.invite(Invitation::default()).await.unwrap();
        let _member = enter(&b, Join::ticket(ticket.clone())).await.unwrap();

        assert_eq!(refusal(enter(&stranger, Join::ticket(ticket)).await), Some(Refusal::Used));
        assert_eq!(
            refusal(enter(&stranger, Join::text("other").seed(sim.endpoint("a"))).await),
            Some(Refusal::WrongGroup)
        );
        group.publish("news", vec!["secret".into()]);
        sleep(Duration::from_secs(40)).await;
        assert!(notices.recv().await.unwrap().contains("has been used"));
        assert_eq!(stranger.remembered(), Ok(Vec::new()));
        for sent in sim.trace().iter().filter(|sent| sent.to == "stranger") {
            let message = Frame::decode(&sent.frame).unwrap().envelope.message().unwrap();
            assert!(matches!(message, Message::PipeData(pipe) if pipe.capability == "aspace:cap/refusal"));
        }
    });
}

#[test]
fn a_failed_join_names_its_likely_cause() {
    Sim::run(7, async |sim| {
        let _seed = fleet(sim, &["seed"]).await;
        let plain = sim
            .node_with("plain", Config { listen: vec![sim.endpoint("plain")], plain: true, ..Config::default() })
            .await;
        let _group = plain.join(Join::text("another")).await.unwrap();
        let attempt = async |host: &str, seed: &str, skew| {
            sim.step_clock(host, skew);
            enter(&sim.node(host).await, Join::text("g").seed(sim.endpoint(seed))).await
        };
        assert_eq!(refusal(attempt("slow", "seed", -400_000).await), Some(Refusal::Clock));
        assert_eq!(refusal(attempt("fast", "seed", 700_000).await), Some(Refusal::Clock));
        assert!(attempt("a little fast", "seed", 400_000).await.is_ok());
        assert!(matches!(attempt("lost", "nowhere", 0).await, Err(Error::Join(Trouble::Unreachable(..)))));
        assert!(matches!(attempt("ignored", "plain", 0).await, Err(Error::Join(Trouble::Silent(_)))));
    });
}

#[test]
fn members_outlast_their_tickets_and_a_delegate_can_invite() {
    Sim::run(8, async |sim| {
        let (a, b, c, d) = (sim.node("a").await, sim.node("b").await, sim.node("c").await, sim.node("d").await);
        let founder = a.join(Join::found("g")).await.unwrap();
        let brief = Invitation { expires: Duration::from_mins(1), delegate: true, ..Invitation::default() };
        let delegate = enter(&b, Join::ticket(founder.invite(brief).await.unwrap())).await.unwrap();
        let guest = enter(&c, Join::ticket(delegate.invite(Invitation::default()).await.unwrap())).await.unwrap();
        assert_eq!(guest.invite(brief).await.err(), Some(InviteError::NotPermitted.into()));

        sleep(Duration::from_mins(30)).await;
        assert_eq!(delegate.invite(brief).await.err(), Some(InviteError::Expired.into()));
        let newcomer = enter(&d, Join::ticket(founder.invite(Invitation::default()).await.unwrap())).await.unwrap();
        drop(c);
        let c = sim.node("c").await;
        let guest = enter(&c, Join::id(founder.id().clone())).await.unwrap();
        sleep(SOON).await;
        assert_eq!((linked(&newcomer).await, linked(&guest).await), (3, 3));
    });
}

#[test]
fn endpoints_are_tried_by_priority_and_need_not_be_the_bound_ones() {
    Sim::run(9, async |sim| {
        sim.record();
        let at = |host, priority| Endpoint { priority, ..sim.endpoint(host) };
        let listen = vec![at("a", 0), at("a-slow", 0), at("a-private", 0)];
        let a = sim
            .node_with(
                "a",
                Config { listen, advertise: vec![at("a-slow", 9), at("a", 2), at("a-down", 1)], ..Config::default() },
            )
            .await;
        let (group, b) = (a.join(Join::found("g")).await.unwrap(), sim.node("b").await);
        let joined = enter(&b, Join::ticket(group.invite(Invitation::default()).await.unwrap())).await.unwrap();
        assert_eq!(joined.members().await.unwrap()[0].ad.endpoints.len(), 3);
        assert!(sim.trace().iter().filter(|sent| sent.from == "b").all(|sent| sent.to == "a"));
    });
}

#[test]
fn bad_frames_are_dropped_and_counted_and_the_peer_carries_on() {
    Sim::run(10, async |sim| {
        sim.record();
        let fleet = fleet(sim, &["a", "b"]).await;
        let ((a, group), (b, from_b), stranger) = (&fleet[0], &fleet[1], Identity::from_seed(&[9; 32]));
        let heard = board(group);
        let rumor =
            Message::Rumor(Rumor { stream: "news".into(), item: String::new(), hops: 1, payload: "forged".into() });
        let envelope = |from: &Identity, age: i64| {
            let stamp = Stamp { millis: a.local().wall() - age, counter: 999, node: from.id().clone().into() };
            Envelope::new(group.id().clone(), from.id().clone(), None, stamp, &rumor)
        };
        let member = b.local().identity();
        let frames = [
            (Dropped::Malformed, Bytes::from_static(b"\xff\x00rubbish")),
            (Dropped::TooDeep, [&b"\xbf\x61x"[..], &[0x81; 9000]].concat().into()),
            (Dropped::WrongVersion, member.sign_frame(Envelope { version: 2, ..envelope(member, 0) }).to_bytes()),
            (Dropped::BadSignature, stranger.sign_frame(envelope(member, 0)).to_bytes()),
            (Dropped::Clock, member.sign_frame(envelope(member, 301_000)).to_bytes()),
            (Dropped::Stranger, stranger.sign_frame(envelope(&stranger, 0)).to_bytes()),
            (Dropped::Replayed, sim.trace().iter().find(|sent| sent.from == "b").unwrap().frame.clone()),
            (Dropped::Oversized, vec![0; MAX_FRAME_BYTES + 1].into()),
        ];
        let mut link = sim.env("stranger").transports[0].dial("a").await.unwrap();
        for (_, frame) in &frames {
            _ = link.writer.write(std::slice::from_ref(frame)).await;
        }
        from_b.publish("news", vec!["real".into()]);
        sleep(SOON).await;
        assert_eq!(a.local().dropped(), frames.map(|(cause, _)| (cause, 1)).into());
        assert_eq!(*heard.0.lock(), ["real"]);
    });
}

#[test]
fn a_replay_is_refused_after_any_number_of_frames() {
    Sim::run(11, async |sim| {
        sim.record();
        let fleet = fleet(sim, &["a", "b"]).await;
        let early = sim.trace().into_iter().rfind(|sent| sent.from == "b").unwrap().frame;
        (0..1500).for_each(|nonce| fleet[1].1.send(fleet[0].0.local().id().clone(), Message::Ping(Ping::new(nonce))));
        sleep(SOON).await;
        let mut link = sim.env("stranger").transports[0].dial("a").await.unwrap();
        link.writer.write(&[early]).await.unwrap();
        sleep(SOON).await;
        assert_eq!(fleet[0].0.local().dropped(), [(Dropped::Replayed, 1)].into());
    });
}

#[test]
fn stamps_and_counters_are_never_reused_after_a_crash_with_the_clock_set_back() {
    Sim::run(12, async |sim| {
        let issue = async || {
            let node = sim.node("a").await;
            let stamp = node.local().stamp().await.unwrap();
            (node.local().counter(&stamp), stamp)
        };
        let before = issue().await;
        sim.step_clock("a", -60_000);
        let after = issue().await;
        assert!(after.0 > before.0 && after.1 > before.1, "{before:?} {after:?}");
    });
}

#[test]
fn whoever_takes_over_a_members_address_is_sent_no_items() {
    Sim::run(13, async |sim| {
        sim.record();
        let mut fleet = fleet(sim, &["a", "b"]).await;
        fleet.pop();
        sleep(Duration::from_millis(1)).await;
        let (_squatter, before) = (sim.env("b").transports[0].listen("b").await.unwrap(), sim.trace().len());
        for _ in 0..100 {
            fleet[0].1.publish("news", vec!["secret".into()]);
            fleet[0].1.send(sim.identity("b").id().clone(), Message::pipe("test:echo", &String::from("secret")));
            sleep(Duration::from_millis(100)).await;
        }
        let sent = &sim.trace()[before..];
        assert!(!sent.is_empty() && sent.iter().all(|sent| !sent.frame.windows(6).any(|it| it == b"secret")));
    });
}

#[test]
fn a_caller_that_stalls_while_reserving_stamps_holds_up_no_other() {
    Sim::run(14, async |sim| {
        let node = sim.node("a").await;
        let mut stalled = std::pin::pin!(node.local().stamp());
        assert!(tokio::time::timeout(Duration::ZERO, &mut stalled).await.is_err());
        assert!(tokio::time::timeout(SOON, node.local().stamp()).await.is_ok());
    });
}

#[test]
fn a_datagram_that_comes_before_its_protocol_starts_is_kept_for_it() {
    Sim::run(15, async |sim| {
        let fleet = fleet(sim, &["a", "b"]).await;
        fleet[0].1.send(sim.identity("b").id().clone(), Message::pipe("test:echo", &true));
        sleep(SOON).await;
        let heard = board(&fleet[1].1);
        sleep(SOON).await;
        assert_eq!(*heard.0.lock(), [true.to_bytes()]);
    });
}

/// The first event that `pick` makes something of.
async fn first<T>(inbox: &mut Inbox, pick: impl Fn(Event) -> Option<T>) -> T {
    loop {
        if let Some(picked) = pick(inbox.next().await.unwrap()) {
            return picked;
        }
    }
}

#[test]
fn an_empty_answer_to_a_digest_does_not_hold_up_the_next() {
    Sim::run(17, async |sim| {
        let fleet = fleet(sim, &["a", "b"]).await;
        let [mut asker, mut asked] = [0, 1].map(|place| fleet[place].1.listen(vec![Route::Stream("news".into())]));
        let digest = Message::digests([("news".into(), Bytes::new())].into());
        let reply = |event: Event| if let Event::Digests { reply, .. } = event { Some(reply) } else { None };
        for _ in 0..10 {
            (0..2).for_each(|_| fleet[0].1.send(sim.identity("b").id().clone(), digest.clone()));
            let (empty, full) = (first(&mut asked, reply).await, first(&mut asked, reply).await);
            drop(empty);
            sleep(Duration::from_millis(1)).await;
            full.send([("news".into(), Bytes::from_static(b"lacking"))].into()).unwrap();
            // Simulated time: a few trips, and well under one of the driver's ticks.
            let delta = first(&mut asker, |event| matches!(event, Event::Delta { .. }).then_some(()));
            assert!(tokio::time::timeout(Duration::from_millis(60), delta).await.is_ok());
        }
    });
}

/// A protocol that greets every member as it ends.
struct Farewell;

impl Protocol for Farewell {
    fn routes(&self) -> Vec<Route> {
        Vec::new()
    }

    async fn run(self, group: Group, mut inbox: Inbox) {
        while inbox.next().await.is_some() {}
        for member in group.members().await.unwrap() {
            group.send(member.ad.issuer, Message::pipe("test:echo", &true));
        }
    }
}

#[test]
fn a_stopping_node_answers_its_protocols_until_they_have_ended() {
    Sim::run(18, async |sim| {
        let fleet = fleet(sim, &["a", "b"]).await;
        let heard = board(&fleet[1].1);
        fleet[0].1.register(Farewell);
        fleet[0].0.stop().await;
        sleep(SOON).await;
        assert_eq!(*heard.0.lock(), [true.to_bytes()]);
    });
}

#[test]
fn groups_are_remembered_in_the_order_joined_whatever_the_clock_does() {
    Sim::run(16, async |sim| {
        let (node, texts) = (sim.node("a").await, ["one", "two", "three", "four"]);
        for text in texts {
            node.join(Join::text(text)).await.unwrap();
            sim.step_clock("a", -1000);
        }
        assert_eq!(node.remembered().unwrap(), texts.map(|text| Founding::Text(text.into())));
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn timers_run_on_while_a_task_hogs_one_worker() {
    let _node = Node::start(Identity::from_seed(&[1; 32]), Env::default(), Config::default()).await.unwrap();
    let (done, wait) = std::sync::mpsc::channel();
    let hog = tokio::spawn(async move {
        sleep(Duration::from_millis(100)).await;
        wait.recv_timeout(Duration::from_secs(30))
    });
    tokio::spawn(async move {
        sleep(Duration::from_millis(700)).await;
        done.send(())
    });
    assert_eq!(hog.await.unwrap(), Ok(()));
}
