//! Handing out and rotating content keys, in the simulator.

use std::sync::Arc;
use std::time::Duration;

use as_auth::Grants;
use as_cap::Capabilities;
use as_cap_keywrap::*;
use as_discovery::Discovery;
use as_identity::revocation::Reason;
use as_identity::{Epoch, Operation};
use as_node::{Group, Join, Node, Rules};
use as_sim::{Sim, Weather};
use as_space::{Draft, Settings, Space, Spaces, Template, Value};
use as_wire::ad::CapabilityAd;
use tokio::time::sleep;

const SOON: Duration = Duration::from_secs(10);
const MINUTE: Duration = Duration::from_mins(1);

/// A peer of a sealed group whose founder is host `a`.
struct Peer {
    _node: Node,
    group: Group,
    discovery: Discovery,
    capabilities: Capabilities,
    keys: Keys,
    space: Space,
}

impl Peer {
    async fn start(sim: &Sim, host: &str) -> Self {
        Self::start_with(sim, host, &Grants::default(), Rotation::default()).await
    }

    async fn start_with(sim: &Sim, host: &str, grants: &Grants, rotation: Rotation) -> Self {
        let peer = Self::join(sim, host, grants, rotation).await;
        sleep(SOON).await;
        peer
    }

    async fn join(sim: &Sim, host: &str, grants: &Grants, rotation: Rotation) -> Self {
        let (node, founder) = (sim.node(host).await, Some(sim.identity("a").id().clone()));
        let rules = Rules { founder, sealed: true, authorizer: Some(Arc::new(grants.clone())), ..Rules::default() };
        let seeds = ["a", "b"].into_iter().take_while(|&seed| seed != host).map(|seed| sim.endpoint(seed));
        let group = node.join(seeds.fold(Join::text("g"), Join::seed).rules(rules)).await.unwrap();
        let discovery = Discovery::start(&group);
        let (capabilities, provider) = (Capabilities::new(discovery.clone(), None), KeyWrap::new(&group, rotation));
        let (keys, space) = (provider.keys(), Spaces::start(&group, Settings::default()).unwrap().open("s").unwrap());
        capabilities.register(provider).unwrap();
        Self { _node: node, group, discovery, capabilities, keys, space }
    }

    fn epochs(&self) -> Vec<i64> {
        self.group.trust().keys().epochs().iter().map(|epoch| epoch.number).collect()
    }

    async fn post(&self) {
        self.space.write_draft(Draft::named("test.Note#v1", &Value::Text("note".into())).unwrap()).await.unwrap();
    }

    /// The epoch of each note that it can read.
    async fn notes(&self) -> Vec<i64> {
        let found = self.space.read_all(&Template::named("test.Note#v1"), 1000).await.unwrap();
        let mut epochs: Vec<_> = found.iter().filter_map(|note| note.key_epoch).collect();
        epochs.sort_unstable();
        epochs
    }
}

#[test]
fn a_revocation_rotates_the_key_and_the_others_read_on_without_the_founder() {
    Sim::run(1, async |sim| {
        let (a, b, c) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await, Peer::start(sim, "c").await);
        c.post().await;
        sleep(SOON).await;
        a.group.revoke_peer(c.group.local().id(), Reason::PrivilegeWithdrawn, None).await.unwrap();
        sleep(SOON).await;
        let offers = b.discovery.find::<CapabilityAd>(|_| true).await;
        assert!(offers.len() == 2 && offers.iter().all(|ad| ad.issuer != *c.group.local().id()));
        b.post().await;
        sleep(SOON).await;
        drop(a);
        let late = Peer::start(sim, "d").await;
        assert_eq!([b.notes().await, late.notes().await, c.notes().await], [vec![1, 2], vec![1, 2], vec![1]]);
        assert_eq!(c.epochs(), [1]);

        let a = Peer::start(sim, "a").await;
        sleep(MINUTE).await;
        assert_eq!(a.epochs(), [1, 2], "a restart is no reason to rotate");
    });
}

#[test]
fn a_new_key_that_outruns_the_revocation_is_not_passed_to_the_revoked() {
    let mut outran = 0;
    for seed in 0..24 {
        Sim::run(seed, async |sim| {
            let (a, b, c) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await, Peer::start(sim, "c").await);
            let revoked = c.group.local().id();
            sim.partition(&["a"]);
            a.group.revoke_peer(revoked, Reason::PrivilegeWithdrawn, None).await.unwrap();
            // It stays cut off from the founder, so that it cannot learn of this and stop asking.
            sim.partition(&[]);
            sim.block("a", "c");
            sim.weather(Weather { loss: 0.3, ..Weather::default() });
            assert!(b.group.trust().wait_for(30 * MINUTE, |trust| trust.keys().holds(2)).await);
            outran += usize::from(!b.group.trust().revocations().has_peer(revoked));
            sleep(2 * MINUTE).await;
            assert_eq!(c.epochs(), [1], "seed {seed}");
        });
    }
    assert!(outran > 0, "no seed has the key arrive first");
}

#[test]
fn a_founder_back_with_only_its_identity_reads_on_under_the_members_keys() {
    Sim::run(2, async |sim| {
        let blank = sim.image("a");
        let (a, b) = (Peer::start(sim, "a").await, Peer::start(sim, "b").await);
        a.post().await;
        assert_eq!(a.keys.rotate(Duration::ZERO).await, Ok(2));
        assert_eq!(b.keys.rotate(Duration::ZERO).await, Err(Error::NotRotator));
        sleep(SOON).await;
        drop(a);
        sim.restore("a", &blank);
        let a = Peer::start(sim, "a").await;
        sleep(3 * MINUTE).await;
        a.post().await;
        sleep(SOON).await;
        assert_eq!([a.notes().await, b.notes().await], [[1, 2], [1, 2]]);
    });
}

#[test]
fn keys_go_only_to_the_peers_and_agents_that_are_granted_them() {
    Sim::run(3, async |sim| {
        let [b, c] = ["b", "c"].map(|host| sim.identity(host).id().to_string());
        let grants = Grants::default().grant(Operation::KeyHolder, None, &b).grant(
            Operation::KeyHolder,
            None,
            &format!("{c}/reader"),
        );
        let start = async |host| Peer::start_with(sim, host, &grants, Rotation::default()).await;
        let (_a, b, c) = (start("a").await, start("b").await, start("c").await);
        b.post().await;
        sleep(MINUTE).await;
        assert_eq!((b.notes().await, c.epochs()), (vec![1], vec![]));

        let holder = c.capabilities.find::<Holder>(SOON).await.remove(0);
        let key = |name| c.group.trust().agent_key(c.space.as_agent(name).unwrap().agent());
        assert_eq!(holder.keys_for(&key("reader")).await.map(|ring| ring.holds(1)), Ok(true));
        assert_eq!(holder.keys_for(&key("other")).await.err(), Some(Error::Denied));
        assert!(c.epochs().is_empty());
    });
}

#[test]
fn a_key_minted_without_the_grant_is_taken_up_by_nobody() {
    Sim::run(4, async |sim| {
        let grants = Grants::default().grant(Operation::KeyRotate, None, sim.identity("b").id().as_str());
        let start = async |host| Peer::start_with(sim, host, &grants, Rotation::default()).await;
        let (a, b, c) = (start("a").await, start("b").await, start("c").await);
        assert_eq!(b.keys.rotate(Duration::ZERO).await, Ok(2));
        sleep(SOON).await;
        let local = c.group.local();
        let own = local.random(|rng| Epoch::mint(local.identity(), c.group.id(), 3, local.wall(), rng));
        c.group.install_keys(vec![own]).await.unwrap();
        sleep(MINUTE).await;
        a.post().await;
        assert_eq!([a.epochs(), b.epochs(), a.notes().await], [vec![1, 2], vec![1, 2], vec![2]]);
    });
}

#[test]
fn a_key_is_replaced_when_it_has_sealed_enough_or_grown_old() {
    Sim::run(5, async |sim| {
        let (grants, rotation) =
            (Grants::default(), Rotation { every: 60 * MINUTE, after_seals: 20, ..Rotation::default() });
        let (a, b) = (Peer::start_with(sim, "a", &grants, rotation).await, Peer::start(sim, "b").await);
        for _ in 0..25 {
            b.post().await;
        }
        sleep(MINUTE).await;
        b.post().await;
        sleep(SOON).await;
        assert_eq!((a.notes().await.len(), a.notes().await.last()), (26, Some(&2)));
        sleep(61 * MINUTE).await;
        assert_eq!(b.epochs(), [1, 2, 3]);
    });
}

#[test]
fn a_silent_holder_does_not_keep_a_member_from_the_next_key() {
    Sim::run(6, async |sim| {
        let grants = Grants::default().grant(Operation::KeyRotate, None, sim.identity("b").id().as_str());
        let start = async |host| Peer::start_with(sim, host, &grants, Rotation::default()).await;
        let (_a, b, c) = (start("a").await, start("b").await, start("c").await);
        sim.partition(&["a"]);
        for epoch in [2, 3] {
            assert_eq!(b.keys.rotate(Duration::ZERO).await, Ok(epoch));
            sleep(Duration::from_millis(1_800)).await;
            assert_eq!(c.epochs().last(), Some(&epoch));
        }
    });
}

#[test]
fn a_newcomer_to_many_epochs_gets_the_earliest_and_the_newest_first() {
    Sim::run(7, async |sim| {
        let a = Peer::start(sim, "a").await;
        for _ in 1..200 {
            a.keys.rotate(Duration::ZERO).await.unwrap();
        }
        sleep(SOON).await;
        let b = Peer::join(sim, "b", &Grants::default(), Rotation::default()).await;
        assert!(b.group.trust().wait_for(MINUTE, |trust| trust.keys().count() > 0).await);
        assert_eq!(b.epochs(), [1].into_iter().chain(139..=200).collect::<Vec<_>>());
        sleep(SOON).await;
        assert_eq!(b.epochs(), a.epochs());
    });
}

#[test]
fn a_twin_key_is_fetched_however_many_have_come_since() {
    Sim::run(8, async |sim| {
        let grants = Grants::default().grant(Operation::KeyRotate, None, sim.identity("b").id().as_str());
        let start = async |host| Peer::start_with(sim, host, &grants, Rotation::default()).await;
        let (a, b) = (start("a").await, start("b").await);
        sim.partition(&["a"]);
        assert_eq!(b.keys.rotate(Duration::ZERO).await, Ok(2));
        for _ in 2..=100 {
            a.keys.rotate(Duration::ZERO).await.unwrap();
        }
        let but_the_twin = a.group.trust().keys().epochs().into_iter().filter(|epoch| epoch.number != 2);
        b.group.install_keys(but_the_twin.collect()).await.unwrap();
        sim.partition(&[]);
        sleep(2 * MINUTE).await;
        assert_eq!([a.epochs().len(), b.epochs().len()], [101, 101]);
    });
}

#[test]
fn a_task_whose_key_comes_late_goes_to_a_taker_that_has_waited_all_along() {
    for (is_twin, bytes) in [(false, 10), (true, 10), (false, 100_000), (true, 100_000)] {
        Sim::run(9, async |sim| {
            let (_dispatcher, b, c) =
                (Peer::start(sim, "a").await, Peer::start(sim, "b").await, Peer::start(sim, "c").await);
            // Nobody believes a key of this one's, so the taker has it only once it is handed over.
            let local = b.group.local();
            let mint = || local.random(|rng| Epoch::mint(local.identity(), b.group.id(), 2, local.wall(), rng));
            let key = mint();
            b.group.install_keys(vec![key.clone()]).await.unwrap();
            b.space.write_draft(Draft::named("test.Task#v1", &Value::Text("x".repeat(bytes))).unwrap()).await.unwrap();
            c.group.install_keys(is_twin.then(mint).into_iter().collect()).await.unwrap();
            let hand_over = async {
                sleep(2 * SOON).await;
                c.group.install_keys(vec![key]).await.unwrap();
            };
            let template = Template::named("test.Task#v1");
            let (taken, ()) = tokio::join!(c.space.take(&template, MINUTE, MINUTE), hand_over);
            let taken = taken.unwrap().unwrap_or_else(|| panic!("{bytes} bytes; a twin: {is_twin}"));
            // Only a block must be claimed to find that it is sealed with a twin.
            assert_eq!(taken.hold().epoch() > 1, is_twin && bytes > 10);
        });
    }
}
