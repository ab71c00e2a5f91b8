//! Agent keys, and what a revocation does to a party's work.

use as_identity::revocation::Reason;
use as_space::{Attestation, Error, Signing};
use as_wire::ad::{CredentialRevocation, Target};
use as_wire::{Name, Timestamp, Wire};
use tokio::time::sleep;

use super::*;

/// Each way of signing, with the peer's key and with the agent's.
fn each_signing(seed: u64, scenario: impl AsyncFn(&Sim, &Settings)) {
    for (signing, agent_keys) in
        [Signing::Batched, Signing::Single].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let settings = Settings { agent_keys, ..settings(SpaceSettings { signing, ..SpaceSettings::default() }) };
        println!("{signing:?}, agent keys: {agent_keys}");
        Sim::run(seed, async |sim| scenario(sim, &settings).await);
    }
}

async fn start(sim: &Sim, host: &str, settings: &Settings) -> Peer {
    Peer::ruled(sim, host, settings.clone(), Rules::default()).await
}

async fn three(sim: &Sim, settings: &Settings) -> [Peer; 3] {
    [start(sim, "a", settings).await, start(sim, "b", settings).await, start(sim, "c", settings).await]
}

async fn finish(peer: &Peer, number: u32) {
    let taken = peer.take(&tasks().eq("number", number), MINUTE, MINUTE).await.unwrap().unwrap();
    taken.complete(Done { number, by: peer.host.clone() }).await.unwrap();
}

#[test]
fn entries_say_whose_key_signed_them_long_after_the_certificate_has_lapsed() {
    each_signing(1, async |sim, settings| {
        let unkeyed = Settings { agent_keys: false, ..settings.clone() };
        let (a, b) = (start(sim, "a", settings).await, start(sim, "b", &unkeyed).await);
        a.post(0..3).await;
        drop((a, b));
        // Two certificates on.
        ["a", "b", "c"].iter().for_each(|host| sim.step_clock(host, 30 * 3_600_000));
        let (a, b) = (start(sim, "a", settings).await, start(sim, "b", &unkeyed).await);
        a.post(3..6).await;
        finish(&a, 0).await;
        b.post(6..7).await;
        let c = start(sim, "c", settings).await;
        let found = c.read_all(&tasks(), 10).await.unwrap();
        assert_eq!((found.len(), c.done().await), (6, vec![0]));
        for found in found {
            let attested = settings.agent_keys && found.entry.number != 6;
            assert_eq!(
                found.attestation,
                if attested { Attestation::AgentAttested } else { Attestation::PeerAsserted }
            );
        }
    });
}

#[test]
fn a_revoked_peer_can_do_nothing_running_or_restarted_and_its_earlier_work_stays() {
    each_signing(2, async |sim, settings| {
        let [a, b, c] = three(sim, settings).await;
        c.post(0..3).await;
        finish(&c, 0).await;
        let held = c.take(&tasks().eq("number", 1), 60 * MINUTE, MINUTE).await.unwrap().unwrap();
        assert!(b.group.revoke_peer(&id(sim, "c"), Reason::PrivilegeWithdrawn, None).await.is_err());
        a.group.revoke_peer(&id(sim, "c"), Reason::PrivilegeWithdrawn, None).await.unwrap();
        sleep(5 * SECOND).await;
        b.post(3..4).await;
        finish(&b, 1).await;
        assert!(held.complete(Done { number: 99, by: "c".into() }).await.is_err());

        let is_shut_out = async |c: &Peer| {
            sleep(MINUTE).await;
            assert!(matches!(c.write(&Task { number: 9 }).await, Err(Error::Revoked(_))));
            assert!(matches!(c.take(&tasks(), MINUTE, SECOND).await, Err(Error::Revoked(_))));
            assert!(!c.live().await.contains(&3) && c.done().await == [0]);
        };
        is_shut_out(&c).await;
        drop((a, c));
        let (a, c) = (start(sim, "a", settings).await, start(sim, "c", settings).await);
        is_shut_out(&c).await;
        let late = start(sim, "d", settings).await;
        for peer in [&a, &b, &late] {
            assert_eq!((peer.live().await, peer.done().await), (vec![2, 3], vec![0, 1]), "on {}", peer.host);
            assert!(peer.group.members().await.unwrap().iter().all(|member| member.ad.issuer != id(sim, "c")));
        }
    });
}

#[test]
fn what_a_revoked_peer_did_before_the_news_came_is_purged_and_done_again() {
    each_signing(3, async |sim, settings| {
        let [a, b, c] = three(sim, settings).await;
        c.post(0..2).await;
        sleep(SECOND).await;
        sim.partition(&["a"]);
        a.group.revoke_peer(&id(sim, "c"), Reason::PrivilegeWithdrawn, None).await.unwrap();
        sleep(MINUTE).await;
        c.post(2..4).await;
        finish(&c, 0).await;
        sleep(SECOND).await;
        assert_eq!((b.live().await, b.done().await), (vec![1, 2, 3], vec![0]));

        sim.partition(&[]);
        sleep(3 * MINUTE).await;
        drop(b);
        let b = start(sim, "b", settings).await;
        for peer in [&a, &b] {
            assert_eq!((peer.live().await, peer.done().await), (vec![0, 1], vec![]), "on {}", peer.host);
        }
        finish(&b, 0).await;
        sleep(SECOND).await;
        assert_eq!(a.all::<Done>().await, [Done { number: 0, by: "b".into() }]);
    });
}

#[test]
fn nothing_newly_seen_counts_from_a_compromised_key_whatever_its_date() {
    each_signing(4, async |sim, settings| {
        let [a, b, c] = three(sim, settings).await;
        c.post(0..1).await;
        sleep(SECOND).await;
        sim.partition(&["a"]);
        c.post(1..2).await;
        sleep(SECOND).await;
        a.group.revoke_peer(&id(sim, "c"), Reason::KeyCompromise, None).await.unwrap();
        sim.partition(&[]);
        sleep(5 * MINUTE).await;
        assert_eq!((a.live().await, b.live().await), (vec![0], vec![0, 1]));

        // The two differ for good, and must not keep sending each other the difference.
        drop(c);
        let traffic = async || {
            let before = sim.bytes_sent();
            sleep(10 * MINUTE).await;
            sim.bytes_sent() - before
        };
        let (first, second) = (traffic().await, traffic().await);
        assert!(second <= first + first / 4, "{first} then {second}");
    });
}

#[test]
fn one_agent_or_its_key_is_revoked_and_the_peer_carries_on() {
    Sim::run(5, async |sim| {
        let [a, b, c] = three(sim, &Settings { agent_keys: true, ..Settings::default() }).await;
        let [rogue, leaky] = ["rogue", "leaky"].map(|name| b.as_agent(name).unwrap());
        rogue.write(&Task { number: 0 }).await.unwrap();
        leaky.write(&Task { number: 1 }).await.unwrap();
        sleep(SECOND).await;
        let _held = leaky.take(&tasks().eq("number", 0), 60 * MINUTE, MINUTE).await.unwrap().unwrap();
        let key = || *b.group.trust().agent_key(leaky.agent()).public_key();
        let (old, agent) = (key(), Target::agent(rogue.agent()));
        assert!(c.group.revoke(agent.clone(), Reason::PrivilegeWithdrawn, None).await.is_err());
        a.group.revoke(agent, Reason::PrivilegeWithdrawn, None).await.unwrap();
        b.group.revoke(Target::agent_key(leaky.agent(), &old), Reason::KeyCompromise, None).await.unwrap();
        sleep(SECOND).await;

        assert_eq!(rogue.write(&Task { number: 9 }).await, Err(Error::Revoked(rogue.agent().clone())));
        leaky.write(&Task { number: 2 }).await.unwrap();
        b.post(3..4).await;
        sleep(SECOND).await;
        assert_ne!(key(), old);
        assert_eq!(c.live().await, [0, 1, 2, 3]);
    });
}

#[test]
fn a_peer_cannot_take_back_its_work_by_revoking_its_agent_as_of_earlier() {
    Sim::run(6, async |sim| {
        let [a, b, _c] = three(sim, &Settings::default()).await;
        let (group, local, target) = (b.group.id().clone(), b.group.local(), Target::agent(b.agent()));
        let revocation = CredentialRevocation {
            id: Name::credential_revocation(&group, target.kind, b.agent().as_str()),
            issuer: local.id().clone(),
            group,
            issued: Timestamp::from_millis(local.wall() - 60_000),
            ttl: 60 * MINUTE,
            target,
            reason: Reason::Retired.as_str().into(),
            effective_from: None,
            evidence: None,
        };
        b.post(0..2).await;
        finish(&b, 0).await;
        b.group.publish("credential-revocations", vec![local.identity().sign_ad(&revocation).to_bytes()]);
        sleep(MINUTE).await;
        assert!(a.group.trust().revocations().concerns(b.agent()));
        assert_eq!((a.live().await, a.done().await), (vec![1], vec![0]));
    });
}
