//! Votes among real peers, in the simulator.

use std::sync::Arc;
use std::time::Duration;

use as_auth::Grants;
use as_cap::Capabilities;
use as_cap_aggregate::Aggregates;
use as_cap_raft::Log;
use as_cap_vote::*;
use as_discovery::Discovery;
use as_identity::Operation;
use as_identity::revocation::Reason;
use as_node::{Group, Join, Node, Rules};
use as_sim::Sim;
use as_space::{Draft, Settings, Space, Spaces, Template};
use as_wire::ad::AgentCard;
use tokio::time::{sleep, timeout};

const MINUTE: Duration = Duration::from_mins(1);
const DAY: Duration = Duration::from_hours(24);

struct Peer {
    _node: Node,
    group: Group,
    discovery: Discovery,
    capabilities: Capabilities,
    space: Space,
    votes: Votes,
    log: Log,
}

impl Peer {
    /// Host `a` is the founder, and every other's seed.
    async fn start(sim: &Sim, host: &str, grants: Option<Grants>) -> Self {
        Self::start_with(sim, host, grants, &[], false).await
    }

    async fn start_with(sim: &Sim, host: &str, grants: Option<Grants>, voters: &[&str], sealed: bool) -> Self {
        let authorizer = grants.map(|grants| Arc::new(grants) as _);
        let rules = Rules { founder: Some(sim.identity("a").id().clone()), authorizer, ..Rules::default() };
        let rules = Rules { content_key: sealed.then(|| as_identity::ContentKey::new([7; 32])), ..rules };
        let (node, seed) = (sim.node(host).await, (host != "a").then(|| sim.endpoint("a")));
        let group = node.join(seed.into_iter().fold(Join::text("g").rules(rules), Join::seed)).await.unwrap();
        let (discovery, spaces) = (Discovery::start(&group), Spaces::start(&group, Settings::default()).unwrap());
        let (voters, machines) = (
            voters.iter().map(|it| sim.identity(it).id().clone()).collect(),
            vec![Finals::machine(&discovery, &spaces)],
        );
        let (space, capabilities) = (spaces.open("hall").unwrap(), Capabilities::new(discovery.clone(), Some(spaces)));
        let votes = Votes::start(&capabilities, &discovery, space.clone()).await.unwrap();
        let log = Log::start(&capabilities, &group, as_cap_raft::Settings { voters, machines, ..Default::default() })
            .unwrap();
        Self { _node: node, group, discovery, capabilities, space, votes, log }
    }

    /// Writes a ballot as a peer might that does not keep the rules.
    async fn stuff(&self, agent: &str, voter: Option<&str>, option: &str) {
        let space = self.space.as_agent(agent).unwrap();
        let voter = voter.map_or(space.agent().to_string(), String::from);
        space
            .write_draft(Draft::new(&Ballot { proposal: "p".into(), option: option.into(), voter }).unwrap())
            .await
            .unwrap();
    }

    /// The votes for `no` and for `yes`, present or not, and the winner.
    async fn count(&self) -> (u64, u64, Option<String>) {
        let tally = self.votes.among(Electorate::Anyone).tally("p").await.unwrap();
        (tally.votes["no"], tally.votes["yes"], tally.winner)
    }
}

fn proposal(quorum: i64) -> Proposal {
    Proposal { id: "p".into(), question: "ship?".into(), options: vec!["yes".into(), "no".into()], quorum }
}

/// Three peers, the first of which has put the question.
async fn hall(sim: &Sim, quorum: i64, grants: Option<Grants>) -> [Peer; 3] {
    let a = Peer::start(sim, "a", grants.clone()).await;
    let peers = [a, Peer::start(sim, "b", grants.clone()).await, Peer::start(sim, "c", grants).await];
    sleep(MINUTE).await;
    peers[0].votes.propose(&proposal(quorum), DAY).await.unwrap();
    peers
}

#[test]
fn every_member_reaches_one_decision_which_reopens_when_a_voter_is_revoked() {
    Sim::run(1, async |sim| {
        let [a, b, c] = hall(sim, 3, None).await;
        assert!(b.votes.propose(&proposal(3), DAY).await.is_ok());
        assert_eq!(b.votes.propose(&proposal(1), DAY).await, Err(Error::Taken("p".into())));
        for (peer, option) in [(&a, "no"), (&b, "yes")] {
            peer.votes.cast("p", option).await.unwrap();
        }
        assert!(timeout(MINUTE, a.votes.decided("p")).await.is_err());
        c.votes.cast("p", "yes").await.unwrap();
        let decision = timeout(MINUTE, a.votes.decided("p")).await.unwrap().unwrap();
        assert_eq!((decision.winner.as_deref(), b.votes.decided("p").await), (Some("yes"), Ok(decision.clone())));

        a.group.revoke_peer(c.group.local().id(), Reason::Retired, None).await.unwrap();
        sleep(MINUTE).await;
        assert_eq!([a.count().await, b.count().await], [(1, 1, None), (1, 1, None)]);
    });
}

#[test]
fn no_name_moment_restart_or_withdrawal_gives_a_peer_a_second_vote() {
    Sim::run(2, async |sim| {
        let [a, b, c] = hall(sim, 2, None).await;
        let second = b.votes.as_agent("second").unwrap();
        let at_once = tokio::join!(biased; b.votes.cast("p", "yes"), second.cast("p", "no"));
        assert!(matches!(at_once, (Ok(()), Err(Error::Voted(..)))), "{at_once:?}");
        for agent in ["main", "third", "fourth"] {
            b.stuff(agent, None, "no").await;
            b.stuff(agent, Some(c.space.agent().as_str()), "no").await;
        }
        c.stuff("main", None, "perhaps").await;
        sim.partition(&["b"]);
        let first = b.space.read(&Template::<Ballot>::new().eq("option", "yes"), MINUTE).await.unwrap().unwrap();
        b.space.cancel(first.id).await.unwrap();
        drop(b);
        let b = Peer::start(sim, "b", None).await;
        assert!(matches!(b.votes.cast("p", "no").await, Err(Error::Voted(..))));
        sim.partition(&[]);
        sleep(2 * MINUTE).await;
        for peer in [&a, &b, &c] {
            assert_eq!(peer.count().await, (0, 1, None));
        }
    });
}

#[test]
fn a_ballot_that_another_member_takes_still_counts_and_a_tie_goes_to_the_first_in_order() {
    Sim::run(3, async |sim| {
        let [a, b, c] = hall(sim, 2, None).await;
        a.votes.cast("p", "yes").await.unwrap();
        b.votes.cast("p", "no").await.unwrap();
        let taken = c.space.take(&Template::<Ballot>::new().eq("option", "no"), MINUTE, MINUTE).await.unwrap();
        taken.unwrap().complete(()).await.unwrap();
        sleep(MINUTE).await;
        assert_eq!(a.count().await, (1, 1, Some("no".into())));
    });
}

#[test]
fn a_grant_by_agent_gives_a_vote_to_each_that_is_named_and_attested() {
    Sim::run(4, async |sim| {
        let named = ["one", "two", "three"].map(|name| format!("{}/{name}", sim.identity("b").id()));
        let grants = named.iter().fold(Grants::default(), |it, name| it.grant(Operation::Vote, Some("hall"), name));
        let [a, b, _c] = hall(sim, 2, Some(grants)).await;
        assert!(matches!(a.votes.cast("p", "no").await, Err(Error::NotPermitted(_))));
        a.stuff("main", None, "no").await;
        b.stuff("three", None, "no").await;
        for name in ["one", "two"] {
            b.votes.as_agent(name).unwrap().cast("p", "yes").await.unwrap();
        }
        sleep(MINUTE).await;
        assert_eq!(a.count().await, (0, 2, Some("yes".into())));
    });
}

#[test]
fn a_voter_leaves_the_electorate_with_its_card_and_is_back_after_a_restart() {
    Sim::run(5, async |sim| {
        let [a, b, _c] = hall(sim, 1, None).await;
        b.votes.cast("p", "yes").await.unwrap();
        let winner = async || (sleep(20 * MINUTE).await, a.votes.tally("p").await.unwrap().winner).1;
        assert!(winner().await.is_some());
        drop(b);
        assert!(winner().await.is_none() && a.count().await.2.is_some());
        let _b = Peer::start(sim, "b", None).await;
        assert!(winner().await.is_some());
    });
}

#[test]
fn a_voters_card_ends_with_the_last_of_its_ballots() {
    Sim::run(7, async |sim| {
        let [a, b, c] = hall(sim, 1, None).await;
        a.votes.propose(&Proposal { id: "brief".into(), ..proposal(1) }, 10 * MINUTE).await.unwrap();
        sleep(MINUTE).await;
        for (peer, id) in [(&b, "brief"), (&c, "p"), (&c, "brief")] {
            peer.votes.cast(id, "yes").await.unwrap();
        }
        let has_card =
            async |peer: &Peer| !a.discovery.find(|it: &AgentCard| it.agent == *peer.space.agent()).await.is_empty();
        sleep(MINUTE).await;
        assert_eq!((has_card(&b).await, has_card(&c).await), (true, true));
        sleep(35 * MINUTE).await;
        assert_eq!((has_card(&b).await, has_card(&c).await), (false, true));
    });
}

#[test]
fn a_poll_finds_the_majority_by_gossip_alone() {
    Sim::run(6, async |sim| {
        let (peers, poll) =
            (hall(sim, 1, None).await, Poll { id: "lunch".into(), options: vec!["soup".into(), "pie".into()] });
        let all = peers.each_ref().map(|peer| Aggregates::start(&peer.capabilities, &peer.group).unwrap());
        all.iter()
            .zip(["soup", "pie", "pie"])
            .for_each(|(aggregates, choice)| poll.prefer(aggregates, choice).unwrap());
        assert!(poll.prefer(&all[0], "pie").is_err());
        let (leader, share) = timeout(MINUTE, poll.leader(&all[0], 3)).await.unwrap().unwrap();
        assert!(leader == "pie" && (share - 2.0 / 3.0).abs() < 0.01, "{leader} {share}");
    });
}

#[test]
fn a_final_decision_is_the_same_on_both_sides_of_a_partition_and_after_a_revocation() {
    for sealed in [false, true] {
        Sim::run(9, async |sim| {
            let start = async |host| Peer::start_with(sim, host, None, &["a", "b", "c"], sealed).await;
            let (a, b, c, d) = (start("a").await, start("b").await, start("c").await, start("d").await);
            sim.record();
            a.votes.propose(&proposal(2), 10 * MINUTE).await.unwrap();
            assert_eq!(d.votes.finalize(&d.log, "p").await, Ok(None));
            sleep(MINUTE / 4).await;
            sim.partition(&["c", "d"]);
            for (peer, option) in [(&a, "yes"), (&b, "yes"), (&c, "no"), (&d, "no")] {
                peer.votes.cast("p", option).await.unwrap();
            }
            assert_eq!(c.votes.decided("p").await.unwrap().winner.as_deref(), Some("no"));
            assert!(timeout(MINUTE, c.votes.finalized(&c.log, "p")).await.is_err());
            let decision = b.votes.finalized(&b.log, "p").await.unwrap();
            assert_eq!((decision.winner.as_deref(), decision.is_final), (Some("yes"), true));

            sim.partition(&[]);
            sleep(MINUTE).await;
            a.group.revoke_peer(b.group.local().id(), Reason::KeyCompromise, None).await.unwrap();
            sleep(MINUTE).await;
            assert_eq!(c.count().await.2.as_deref(), Some("no"));
            for peer in [&a, &c, &d] {
                assert_eq!(peer.votes.finalize(&peer.log, "p").await, Ok(Some(decision.clone())));
            }
            assert_eq!(sim.trace().iter().any(|sent| sent.frame.windows(5).any(|it| it == b"ship?")), !sealed);

            sleep(10 * MINUTE).await;
            a.votes.propose(&Proposal { question: "sink?".into(), ..proposal(2) }, MINUTE).await.unwrap();
            assert_eq!(a.votes.finalize(&a.log, "p").await, Err(Error::Taken("p".into())));
        });
    }
}

#[test]
fn ballots_count_only_for_the_question_that_they_answered() {
    Sim::run(10, async |sim| {
        let (a, b) = (Peer::start(sim, "a", None).await, Peer::start(sim, "b", None).await);
        sleep(MINUTE).await;
        sim.partition(&["b"]);
        let earlier = b.votes.propose(&Proposal { question: "sink?".into(), ..proposal(1) }, DAY).await.unwrap();
        a.votes.propose(&proposal(1), DAY).await.unwrap();
        a.votes.cast("p", "yes").await.unwrap();
        sim.partition(&[]);
        sleep(MINUTE).await;
        assert_eq!(
            (a.votes.tally("p").await.unwrap().proposal.question.as_str(), a.count().await),
            ("sink?", (0, 0, None))
        );

        a.space.cancel(earlier.id).await.unwrap();
        assert_eq!(a.votes.propose(&proposal(1), DAY).await, Err(Error::Taken("p".into())));
    });
}
