//! `propose`, `vote`, `decision` and `aggregate`. A peer offers each capability from when it first uses it.

use std::time::Duration;

use as_cap_aggregate::{Aggregates, Function};
use as_cap_vote::{Ballot, Electorate, Proposal, Tally, Votes};
use as_space::{Entry, SpaceStatus, Template};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;

use crate::session::Output;
use crate::{Error, Ops, Selection};

const LOG_PATIENCE: Duration = Duration::from_secs(5);

/// What to do about a vote.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Voting {
    /// Puts a question for this long, and replies with its entry's id.
    Propose(Proposal, Duration),
    /// Casts a ballot on the proposal with this id, for this option, and replies with the count.
    Cast(String, String),
    /// Replies with a count.
    Count {
        /// The proposal.
        id: String,
        /// Waits this long for a winner, and fails if there is none.
        wait: Option<Duration>,
        /// Counts voters that have no fresh card too.
        absent: bool,
        /// Has a winner only once the log has made the decision final, which costs a commit.
        finally: bool,
    },
}

/// One question about an aggregate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Aggregating {
    /// The name that its peers agree on.
    pub name: String,
    /// What is asked of the values.
    pub function: Function,
    /// This peer's value, if it has one to report.
    pub value: Option<f64>,
    /// Or the entries that it reports, and their field.
    pub entries: Option<(Selection, String)>,
    /// How many peers' reports to wait for.
    pub reports: usize,
    /// How long to wait for those to settle.
    pub wait: Duration,
}

impl Ops {
    /// The votes in one of its spaces.
    pub async fn votes(&self, space: &str) -> Result<Votes, Error> {
        Ok(self.site.votes(space).await?.as_agent(self.space(space)?.agent().name())?)
    }

    /// The count of each open proposal, with its space: up to `limit`, the oldest of each space first.
    pub async fn tallies(&self, limit: usize) -> Result<Vec<(String, Tally)>, Error> {
        let mut tallies = Vec::new();
        for SpaceStatus { name, types, .. } in self.spaces.status().await? {
            if types.iter().any(|(schema, counts)| schema.as_str() == Proposal::SCHEMA && counts.available > 0) {
                let (space, room) = (self.space(&name)?, limit - tallies.len());
                let votes = Votes::counting(&self.discovery, space.clone());
                for proposal in space.read_all(&Template::<Proposal>::new(), room).await? {
                    // It may have expired just now.
                    tallies.extend(votes.tally(&proposal.entry.id).await.ok().map(|tally| (name.clone(), tally)));
                }
            }
        }
        Ok(tallies)
    }

    /// Its part in the group's aggregates.
    pub async fn aggregates(&self) -> Result<Aggregates, Error> {
        Ok(self.site.aggregates().await?)
    }

    /// Starts the votes of each space in which this peer has voted, so that its voters are in the electorate again.
    pub(crate) async fn resume_votes(self) {
        for SpaceStatus { name, types, .. } in self.spaces.status().await.unwrap_or_default() {
            if types.iter().any(|(schema, counts)| schema.as_str() == Ballot::SCHEMA && counts.available > 0)
                && let Err(error) = self.resume_votes_in(&name).await
            {
                self.group.local().notice(format!("this peer's ballots in {name:?} may not count: {error}"));
            }
        }
    }

    async fn resume_votes_in(&self, space: &str) -> Result<(), Error> {
        let (mut ballots, own) = (self.space(space)?.pages(&Template::<Ballot>::new()), self.group.local().id());
        while let Some(page) = ballots.next().await? {
            if page.iter().any(|ballot| ballot.issuer.peer() == *own) {
                return self.votes(space).await.map(drop);
            }
        }
        Ok(())
    }

    pub(crate) async fn vote(&self, space: &str, voting: Voting, out: &Output) -> Result<(), Error> {
        // A space's provider runs until the peer stops, so a mere question, or a mistaken ballot, must start none.
        let counting = Votes::counting(&self.discovery, self.space(space)?);
        let votes = match &voting {
            Voting::Propose(..) => self.votes(space).await?,
            Voting::Cast(id, _) => {
                counting.tally(id).await?;
                self.votes(space).await?
            }
            Voting::Count { .. } => counting,
        };
        let (id, wait, absent, finally) = match voting {
            Voting::Propose(proposal, lease) => {
                return out.data(&json!({ "id": votes.propose(&proposal, lease).await?.id })).await;
            }
            Voting::Cast(id, option) => (votes.cast(&id, &option).await.map(|()| id)?, None, false, false),
            Voting::Count { id, wait, absent, finally } => (id, wait, absent, finally),
        };
        let votes = votes.among(if absent { Electorate::Anyone } else { Electorate::Present });
        let tally = match finally {
            true => self.finalize(&votes, &id, wait.unwrap_or_default()).await?,
            false => match timeout(wait.unwrap_or_default(), votes.decided(&id)).await {
                Ok(decided) => decided?,
                Err(_) => votes.tally(&id).await?,
            },
        };
        out.data(&tally).await?;
        if wait.is_some() && tally.winner.is_none() {
            let (voters, quorum) = (tally.voters.len(), tally.proposal.quorum);
            return Err(Error::Incomplete(format!(
                "only {voters} of the {quorum} votes that decide it have come; wait longer"
            )));
        }
        Ok(())
    }

    /// With no final decision, the count as it stands here but with no winner.
    async fn finalize(&self, votes: &Votes, id: &str, wait: Duration) -> Result<Tally, Error> {
        if !wait.is_zero()
            && let Ok(decided) = timeout(wait, votes.finalized(&self.log, id)).await
        {
            return Ok(decided?);
        }
        let silent =
            "a final decision needs the log, which has not answered; check `[log] voters`, and that most are up";
        match timeout(LOG_PATIENCE, votes.finalize(&self.log, id))
            .await
            .map_err(|_| Error::Incomplete(silent.into()))??
        {
            Some(decided) => Ok(decided),
            None => {
                let mut open = votes.tally(id).await?;
                open.winner = None;
                Ok(open)
            }
        }
    }

    pub(crate) async fn aggregate(&self, aggregating: Aggregating, out: &Output) -> Result<(), Error> {
        let (Aggregating { name, function, value, entries, reports, wait }, aggregates) =
            (aggregating, self.aggregates().await?);
        value.map_or(Ok(()), |value| aggregates.report(&name, function, value))?;
        if let Some((selection, field)) = entries {
            let (space, template) =
                (self.space(&selection.space)?, selection.narrow(Template::named(&selection.schema))?);
            aggregates.report_entries(&name, function, (&space, &template), &field).await?;
        }
        match timeout(wait, aggregates.settled(&name, function, reports)).await {
            Ok(estimate) => out.data(&estimate?).await,
            Err(_) => {
                let heard = aggregates.estimate(&name, function).ok().flatten().map_or(0, |estimate| estimate.reports);
                Err(Error::Incomplete(format!(
                    "{name:?} has not settled with {reports} reports in time, and has values from {heard}; check that the \
                     others use the same name and function, or wait longer"
                )))
            }
        }
    }
}
