//! Deciding together: by a quorum of signed ballots in a space, or by a [`Poll`] that is only gossiped.
//!
//! A [`Tally`] is worked out afresh each time, by any member, from the ballots and from who may vote now. So a decision
//! is not final: later ballots can change it, and it reopens when a voter is revoked or has gone. For one that is,
//! [`Votes::finalize`] asks the group's ordered log.

#[cfg(feature = "final")]
mod finals;
mod poll;
mod provider;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use as_cap::Capabilities;
use as_discovery::Discovery;
use as_identity::Operation;
use as_space::{Draft, Entry, Found, Space, Template, Trace, Written};
use as_wire::ad::AgentCard;
use as_wire::{AgentId, Millis};
use tokio::time::timeout;

#[cfg(feature = "final")]
pub use self::finals::Finals;
pub use self::poll::Poll;
use self::provider::{Cards, Offered};
pub use self::tally::{Ballot, Cast, Granularity, Proposal, Tally};

/// The capability's type.
pub const CAPABILITY: &str = "aspace:cap/vote";
/// Who may vote can change with no event in the space, so one who waits counts again this often.
const RECOUNT: Duration = Duration::from_secs(1);
/// The tag on a ballot that says which of the proposals with one id it answers.
const QUESTION_TAG: &str = "question";

/// The votes in one space. Clones share them.
#[derive(Clone)]
pub struct Votes {
    discovery: Discovery,
    space: Space,
    electorate: Electorate,
    trace: Option<Trace>,
    cards: Arc<Cards>,
}

/// Whose ballots count, of those whom the authorizer permits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Electorate {
    /// Agents with a fresh AgentCard. A voter's lapses within 15 minutes of its peer's stopping.
    #[default]
    Present,
    /// Every agent, as other implementations count by default.
    Anyone,
}

/// Why something about a vote cannot be done.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A proposal is not well formed, or a choice is not among its options.
    #[error("{0}")]
    Invalid(String),
    /// No proposal has the id.
    #[error("no proposal {0:?} is known here; check its id and its space, and that it has not expired")]
    Unknown(String),
    /// Another proposal has the id.
    #[error("another proposal is called {0:?}; choose a new id")]
    Taken(String),
    /// The voter has chosen otherwise already.
    #[error("{0} has already voted for {1:?}, and a vote cannot be changed")]
    Voted(AgentId, String),
    /// The authorizer is against it, or the agent is revoked.
    #[error("{0} may not vote here; check the `vote` grant")]
    NotPermitted(AgentId),
    /// The provider cannot start.
    #[error(transparent)]
    Capability(#[from] as_cap::Error),
    /// The voter's card cannot be advertised.
    #[error(transparent)]
    Discovery(#[from] as_discovery::Error),
    /// The log refused, or has not answered.
    #[cfg(feature = "final")]
    #[error(transparent)]
    Log(#[from] as_cap_raft::Error),
    /// The space refused, or has stopped.
    #[error(transparent)]
    Space(#[from] as_space::Error),
}

impl Votes {
    /// For counting only. It offers no capability, and leaves nothing running.
    pub fn counting(discovery: &Discovery, space: Space) -> Self {
        let (electorate, trace, cards) = Default::default();
        Self { discovery: discovery.clone(), space, electorate, trace, cards }
    }

    /// Offers votes in `space`, and puts back in the electorate those of this peer's agents that have voted there.
    /// Call it once for a space.
    pub async fn start(capabilities: &Capabilities, discovery: &Discovery, space: Space) -> Result<Self, Error> {
        let (votes, mut own) = (Self::counting(discovery, space), BTreeMap::<AgentId, Millis>::new());
        for ballot in votes.space.read_all(&Template::<Ballot>::new(), usize::MAX).await? {
            if ballot.issuer.peer() == *discovery.group().local().id() {
                let until = own.entry(ballot.issuer).or_default();
                *until = ballot.expires.max(*until);
            }
        }
        for (agent, until) in own {
            votes.enrol(&agent, until).await?;
        }
        capabilities.register(Offered { space: votes.space.name().into(), cards: Arc::downgrade(&votes.cards) })?;
        Ok(votes)
    }

    /// The same votes, acting as another of this peer's agents.
    pub fn as_agent(&self, name: &str) -> Result<Self, Error> {
        Ok(Self { space: self.space.as_agent(name)?, ..self.clone() })
    }

    /// The same votes, counted over another electorate.
    pub fn among(&self, electorate: Electorate) -> Self {
        Self { electorate, ..self.clone() }
    }

    /// The same votes, whose proposals and ballots are written in a trace.
    pub fn traced(&self, trace: Option<Trace>) -> Self {
        Self { trace, ..self.clone() }
    }

    /// Puts a question for `lease`. Putting the same one again adds nothing.
    pub async fn propose(&self, proposal: &Proposal, lease: Duration) -> Result<Written, Error> {
        proposal.check()?;
        if self.find(&proposal.id).await?.is_none_or(|it| it.entry == *proposal) {
            let draft = self.trace.iter().fold(Draft::new(proposal)?, Draft::trace);
            let written = self.space.write_draft(draft.key(&proposal.id)?.lease(lease)).await?;
            // One that has been cancelled keeps its id too.
            if self.find(&proposal.id).await?.is_some_and(|it| it.entry == *proposal) {
                return Ok(written);
            }
        }
        Err(Error::Taken(proposal.id.clone()))
    }

    /// Casts this agent's ballot, which lasts as long as the proposal. Casting the same one again adds nothing.
    pub async fn cast(&self, id: &str, option: &str) -> Result<(), Error> {
        let (proposal, agent, granularity) = (self.proposal(id).await?, self.space.agent(), self.granularity());
        if !proposal.entry.options.iter().any(|offered| offered == option) {
            return Err(Error::Invalid(format!("the options are {:?}", proposal.entry.options)));
        } else if !self.permits(agent) {
            return Err(Error::NotPermitted(agent.clone()));
        }
        let earlier = async || {
            let voters = self.among(Electorate::Anyone).count(proposal.entry.clone()).await?.voters;
            Ok::<_, Error>(voters.into_iter().find(|(other, _)| granularity.voter(other) == granularity.voter(agent)))
        };
        if earlier().await?.is_none() {
            let ballot = Ballot { proposal: id.into(), option: option.into(), voter: agent.to_string() };
            let draft = self
                .trace
                .iter()
                .fold(Draft::new(&ballot)?, Draft::trace)
                .tag(QUESTION_TAG, self.digest(&proposal.entry)?)?;
            let draft = draft.lease(self.discovery.group().local().until(proposal.expires));
            let space = if granularity == Granularity::Agent { self.space.attested() } else { self.space.clone() };
            space.write_draft(draft.listed(&ballots_of(id))?).await?;
        }
        match earlier().await? {
            Some((voter, chosen)) if chosen == option => self.enrol(&voter, proposal.expires).await,
            Some((voter, chosen)) => Err(Error::Voted(voter, chosen)),
            None => Err(Error::Unknown(id.into())),
        }
    }

    /// The count as it stands here.
    pub async fn tally(&self, id: &str) -> Result<Tally, Error> {
        self.count(self.proposal(id).await?.entry).await
    }

    /// Waits until the proposal has come and has a winner.
    pub async fn decided(&self, id: &str) -> Result<Tally, Error> {
        loop {
            let ballots = self.next_ballot(id);
            if let Some(proposal) = self.find(id).await?
                && let Some(tally) = Some(self.count(proposal.entry).await?).filter(|tally| tally.winner.is_some())
            {
                return Ok(tally);
            }
            ballots.await;
        }
    }

    /// Ends at the first ballot from now on, or when it is time to count again anyway.
    fn next_ballot(&self, id: &str) -> impl Future<Output = ()> + use<> {
        let mut ballots = self.space.notify(&Template::<Ballot>::new().eq("proposalId", id), Duration::MAX);
        async move { _ = timeout(RECOUNT, ballots.next()).await }
    }

    /// Of several proposals with one id, the earliest holds.
    async fn find(&self, id: &str) -> Result<Option<Found<Proposal>>, Error> {
        let named = self.space.read_all(&Template::<Proposal>::new().eq("proposalId", id), usize::MAX).await?;
        Ok(named.into_iter().min_by_key(|found| (found.issued.clone(), found.id)))
    }

    async fn proposal(&self, id: &str) -> Result<Found<Proposal>, Error> {
        if let Some(found) = self.find(id).await? {
            return Ok(found);
        }
        self.space.refresh().await?;
        self.find(id).await?.ok_or_else(|| Error::Unknown(id.into()))
    }

    async fn count(&self, proposal: Proposal) -> Result<Tally, Error> {
        let mut ballots =
            self.space.read_all(&Template::named(Ballot::SCHEMA).eq("proposalId", &proposal.id), usize::MAX).await?;
        // A ballot that somebody has taken or withdrawn is not available, and counts all the same.
        let (available, now) =
            (BTreeSet::from_iter(ballots.iter().map(|it| it.id)), self.discovery.group().local().wall());
        for id in self.space.batch(&ballots_of(&proposal.id)).await?.into_iter().filter(|id| !available.contains(id)) {
            let found = self.space.inspect(id).await?.and_then(|report| report.task).filter(|it| now < it.expires);
            ballots.extend(found);
        }
        let digest = self.digest(&proposal)?;
        ballots.retain(|ballot| ballot.tags.get(QUESTION_TAG).is_none_or(|its| *its == digest));
        let ballots: Vec<_> = ballots.into_iter().filter_map(Cast::of).collect();
        let present: BTreeSet<_> =
            self.discovery.find(|_: &AgentCard| true).await.into_iter().map(|it| it.agent).collect();
        let may_vote =
            |agent: &_| (self.electorate == Electorate::Anyone || present.contains(agent)) && self.permits(agent);
        Ok(Tally::count(proposal, &ballots, self.granularity(), may_vote))
    }

    /// Stands for all that a proposal says, and in a sealed group gives none of that away.
    fn digest(&self, proposal: &Proposal) -> Result<String, as_space::Error> {
        let (keys, digest) =
            (self.discovery.group().trust().keys(), as_wire::content_id(&as_wire::payload::encode(proposal)?));
        Ok(if keys.is_sealed() { keys.blind(&digest)? } else { digest })
    }

    fn granularity(&self) -> Granularity {
        let by_agent = self
            .discovery
            .group()
            .trust()
            .authorizer()
            .is_some_and(|it| it.names_agents(Operation::Vote, self.space.name()));
        if by_agent { Granularity::Agent } else { Granularity::Peer }
    }

    /// It does not ask whether the voter is in this peer's view, so that a brief absence reopens nothing.
    fn permits(&self, agent: &AgentId) -> bool {
        let (trust, now) = (self.discovery.group().trust(), self.discovery.group().local().wall());
        trust.judge(&agent.peer(), Some(agent), |subject| {
            trust.authorizer().is_none_or(|it| it.permits(subject, Operation::Vote, self.space.name(), now))
        })
    }

    /// Keeps the agent's card fresh until then: the one that it has, or else a blank one.
    async fn enrol(&self, agent: &AgentId, until: Millis) -> Result<(), Error> {
        let known = self.discovery.find(|card: &AgentCard| card.agent == *agent).await.pop();
        let mut cards = self.cards.lock();
        if let Some((_, kept)) = cards.get_mut(agent) {
            *kept = until.max(*kept);
        } else {
            let card = known.map_or_else(|| self.discovery.agent_card(agent.name()), Ok)?;
            cards.insert(agent.clone(), (self.discovery.advertise(card)?, until));
        }
        Ok(())
    }
}

fn ballots_of(proposal: &str) -> String {
    format!("ballots/{}", as_wire::content_id(proposal.as_bytes()))
}
