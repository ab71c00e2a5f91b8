//! Who gets into a group, who is put out, and what shows who sent a frame.

use as_identity::revocation::Reason;
use as_membership::Validator;
use as_wire::Millis;
use as_wire::ad::{PeerAd, Target};

use super::*;

const MINUTE: Duration = Duration::from_mins(1);

async fn fleet_ticket(group: &Group) -> Ticket {
    group.invite(Invitation { fleet: true, ..Invitation::default() }).await.unwrap()
}

/// How a new peer on `host` is refused, if it is.
async fn knock(sim: &Sim, host: &str, ticket: &Ticket) -> Option<Refusal> {
    refusal(enter(&sim.node(host).await, Join::ticket(ticket.clone())).await)
}

#[test]
fn a_revoked_peer_cannot_return_on_its_ticket_with_a_new_key_and_its_fellows_stay() {
    Sim::run(1, async |sim| {
        let (a, b, c) = (sim.node("a").await, sim.node("b").await, sim.node("c").await);
        let founder = a.join(Join::found("g")).await.unwrap();
        let ticket = fleet_ticket(&founder).await;
        let stays = enter(&b, Join::ticket(ticket.clone())).await.unwrap();
        let heard = board(&enter(&c, Join::ticket(ticket.clone())).await.unwrap());
        assert!(founder.revoke_peer(a.local().id(), Reason::PrivilegeWithdrawn, None).await.is_err());
        founder.revoke_peer(c.local().id(), Reason::PrivilegeWithdrawn, None).await.unwrap();
        sleep(SOON).await;
        stays.publish("news", vec!["secret".into()]);
        assert_eq!(knock(sim, "c with a new key", &ticket).await, Some(Refusal::Withdrawn));

        // The member that stays bars the door too, after a restart and with the founder away.
        let (group, fresh) = (founder.id().clone(), fleet_ticket(&founder).await);
        drop((a, b));
        let (b, d, e) = (sim.node("b").await, sim.node("d").await, sim.node("e").await);
        let stays = b.join(Join::id(group)).await.unwrap();
        let at_b = |ticket| Join::ticket(ticket).seed(sim.endpoint("b"));
        assert_eq!(refusal(enter(&d, at_b(ticket)).await), Some(Refusal::Withdrawn));
        let newcomer = enter(&e, at_b(fresh)).await.unwrap();
        sleep(2 * MINUTE).await;
        assert!(newcomer.trust().revocations().has_peer(c.local().id()));
        assert_eq!((linked(&newcomer).await, linked(&stays).await, heard.0.lock().len()), (1, 1, 0));
    });
}

#[test]
fn a_fleet_moves_to_a_new_ticket_and_the_old_one_puts_out_whoever_kept_it() {
    Sim::run(2, async |sim| {
        let (a, b, c) = (sim.node("a").await, sim.node("b").await, sim.node("c").await);
        let founder = a.join(Join::found("g")).await.unwrap();
        let (old, new) = (fleet_ticket(&founder).await, fleet_ticket(&founder).await);
        let moves = enter(&b, Join::ticket(old.clone())).await.unwrap();
        let _thief = enter(&c, Join::ticket(old.clone())).await.unwrap();
        founder.close_ticket(&old).await.unwrap();
        assert_eq!(knock(sim, "d", &old).await, Some(Refusal::Withdrawn));
        moves.renew(new).unwrap();
        sleep(MINUTE).await;
        assert_eq!(linked(&founder).await, 2);
        founder.revoke(Target::join_credential(&old.hash()), Reason::KeyCompromise, None).await.unwrap();
        sleep(MINUTE).await;
        assert_eq!((linked(&founder).await, linked(&moves).await), (1, 1));
    });
}

#[test]
fn a_ticket_names_lasting_members_before_passing_ones() {
    Sim::run(7, async |sim| {
        let a = sim.node("a").await;
        let founder = a.join(Join::found("g")).await.unwrap();
        let (ticket, mut nodes) = (fleet_ticket(&founder).await, vec![sim.node("b").await, sim.node("c").await]);
        for host in ["u", "v", "w", "x", "y", "z"] {
            let env = Env { store: Env::default().store, ..sim.env(host) };
            let config = Config { listen: vec![sim.endpoint(host)], ..Config::default() };
            nodes.push(Node::start(sim.identity(host), env, config).await.unwrap());
        }
        for node in &nodes {
            enter(node, Join::ticket(ticket.clone())).await.unwrap();
        }
        sleep(SOON).await;
        let ticket = fleet_ticket(&founder).await;
        let mut named: Vec<_> = ticket.contacts().iter().map(|it| it.endpoints[0].address.as_str()).collect();
        named.sort_unstable();
        assert_eq!(named, ["a", "b", "c"]);
    });
}

#[derive(Debug)]
struct Badge;

impl Validator for Badge {
    fn admits(&self, ad: &PeerAd, _: Millis) -> bool {
        ad.has_hint("badge")
    }
}

#[test]
fn a_policy_group_admits_whom_its_validator_does_and_for_as_long() {
    Sim::run(3, async |sim| {
        let rules = |badge: &str| Rules {
            validator: Some(Arc::new(Badge)),
            hints: [("badge".into(), badge.into())].into(),
            ..Rules::default()
        };
        let (a, b, c) = (sim.node("a").await, sim.node("b").await, sim.node("c").await);
        let founder = a.join(Join::found("g").rules(rules("1"))).await.unwrap();
        let by_id = || Join::id(founder.id().clone()).seed(sim.endpoint("a"));
        assert_eq!(refusal(enter(&c, by_id().rules(rules("0"))).await), Some(Refusal::Policy));
        assert!(matches!(b.join(by_id()).await, Err(Error::Unfit(_))), "it could not judge the others");
        let member = enter(&b, by_id().rules(rules("1"))).await.unwrap();
        assert_eq!(linked(&founder).await, 1);
        member.set_hint("badge", "0");
        sleep(5 * MINUTE).await;
        assert_eq!(linked(&founder).await, 0);
    });
}

#[test]
fn sixteen_strikes_close_together_bring_a_quarantine_that_ends() {
    Sim::run(4, async |sim| {
        let fleet = fleet(sim, &["a", "b"]).await;
        let (group, strike) = (&fleet[0].1, || fleet[0].1.strike(fleet[1].0.local().id().clone()));
        for _ in 0..20 {
            strike();
            sleep(2 * MINUTE).await;
        }
        assert_eq!(linked(group).await, 1);
        (0..16).for_each(|_| strike());
        sleep(9 * MINUTE).await;
        assert_eq!(linked(group).await, 0);
        sleep(6 * MINUTE).await;
        assert_eq!(linked(group).await, 1);
    });
}

#[test]
fn frames_are_bare_tagged_or_signed_as_configured() {
    let cases = [(Frames::Attested, true, None), (Frames::Sessions, false, Some(32)), (Frames::Signed, true, Some(64))];
    for (frames, attested, proof) in cases {
        Sim::run(5, async |sim| {
            attested.then(|| sim.attest_links());
            let start = async |host: &str| {
                let node =
                    sim.node_with(host, Config { listen: vec![sim.endpoint(host)], frames, ..Config::default() }).await;
                let group = node.join(Join::text("g").seed(sim.endpoint("a"))).await.unwrap();
                sleep(10 * SOON).await;
                (node, group)
            };
            let ((_a, here), first) = (start("a").await, start("b").await);
            // A session does not outlive either end.
            drop(first);
            let ((_b, there), heard) = (start("b").await, board(&here));
            sim.record();
            there.publish("news", vec!["hello".into()]);
            sleep(SOON).await;
            assert_eq!(*heard.0.lock(), ["hello"]);
            let sent = sim.trace().into_iter().find(|sent| sent.frame.windows(5).any(|it| it == b"hello")).unwrap();
            assert_eq!(Frame::decode(&sent.frame).unwrap().signature.map(|it| it.len()), proof, "{frames:?}");
        });
    }
}

#[test]
fn required_attestation_refuses_a_link_that_proves_nobody() {
    Sim::run(6, async |sim| {
        let config = Config { listen: vec![sim.endpoint("a")], require_attestation: true, ..Config::default() };
        let a = sim.node_with("a", config).await;
        let ticket = fleet_ticket(&a.join(Join::found("g")).await.unwrap()).await;
        assert_eq!(knock(sim, "b", &ticket).await, Some(Refusal::Unattested));
        sim.attest_links();
        assert!(enter(&sim.node("c").await, Join::ticket(ticket)).await.is_ok());
    });
}
