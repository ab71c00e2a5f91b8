//! The arguments of `propose`, `vote`, `decision` and `aggregate`.

use std::time::Duration;

use agentspaces::aggregate::Function;
use agentspaces::ops::{Aggregating, Request, Selection, Voting};
use agentspaces::vote::Proposal;
use anyhow::{Result, bail};
use clap::{Subcommand, ValueEnum};

use crate::parsers::positive;

#[derive(Subcommand)]
pub(crate) enum Deciding {
    /// Put a question to a vote
    Propose {
        #[command(flatten)]
        named: Named,
        /// The question
        question: String,
        /// An answer to choose; repeatable
        #[arg(long = "option", value_name = "TEXT", default_values = ["yes", "no"])]
        options: Vec<String>,
        /// How many voters decide it
        #[arg(long, value_name = "N")]
        quorum: u32,
        /// How long it and its ballots last
        #[arg(long, default_value = "7d", value_parser = positive)]
        lease: Duration,
    },
    /// Cast this peer's one ballot, and print the count
    Vote {
        #[command(flatten)]
        named: Named,
        /// The choice
        option: String,
    },
    /// Print a proposal's count, with its winner once there is a quorum
    Decision {
        #[command(flatten)]
        named: Named,
        /// Wait this long for a winner, and fail if there is none
        #[arg(long, value_parser = positive)]
        wait: Option<Duration>,
        /// Also count voters whose peers have gone
        #[arg(long)]
        absent: bool,
        /// Have the log decide, once and for good, so that no member can ever see another winner
        #[arg(long = "final")]
        finally: bool,
    },
    /// Print a sum, average, count, extreme or quantile across the fleet, after reporting this peer's part
    Aggregate(Aggregate),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The space's name
    space: String,
    /// The proposal's name
    id: String,
}

#[derive(clap::Args)]
pub(crate) struct Aggregate {
    /// The name that the peers agree on. Each reports to it once
    name: String,
    function: Kind,
    /// This peer's value
    #[arg(allow_negative_numbers = true, conflicts_with = "entries", value_parser = finite)]
    value: Option<f64>,
    /// Report the available entries of a type instead
    #[arg(long, num_args = 2, value_names = ["SPACE", "TYPE"], action = clap::ArgAction::Set)]
    entries: Vec<String>,
    /// The entries' field that holds their value
    #[arg(long, value_name = "F", requires = "entries")]
    field: Option<String>,
    /// Only entries whose field satisfies a clause such as 'size>=3'; repeatable
    #[arg(long = "where", value_name = "CLAUSE", requires = "entries")]
    clauses: Vec<String>,
    /// For a quantile: the fraction, and the range that the values lie in
    #[arg(long, num_args = 3, value_names = ["Q", "LOW", "HIGH"], allow_negative_numbers = true, value_parser = finite)]
    at: Vec<f64>,
    /// Wait for the reports of this many peers
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "entries")]
    peers: usize,
    /// Fail if it has not settled after this long
    #[arg(long, default_value = "1m", value_parser = positive)]
    wait: Duration,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Sum,
    Avg,
    Count,
    Min,
    Max,
    Quantile,
}

impl Deciding {
    pub(crate) fn request(self) -> Result<Request> {
        let (space, voting) = match self {
            Self::Propose { named: Named { space, id }, question, options, quorum, lease } => {
                (space, Voting::Propose(Proposal { id, question, options, quorum: quorum.into() }, lease))
            }
            Self::Vote { named: Named { space, id }, option } => (space, Voting::Cast(id, option)),
            Self::Decision { named: Named { space, id }, wait, absent, finally } => {
                (space, Voting::Count { id, wait, absent, finally })
            }
            Self::Aggregate(aggregate) => return aggregate.request(),
        };
        Ok(Request::Vote { space, voting })
    }
}

impl Aggregate {
    fn request(self) -> Result<Request> {
        let Self { name, function: kind, value, entries, field, clauses, at, peers, wait } = self;
        let function = match (kind, &at[..]) {
            (Kind::Sum, []) => Function::Sum,
            (Kind::Avg, []) => Function::Avg,
            (Kind::Count, []) => Function::Count,
            (Kind::Min, []) => Function::Min,
            (Kind::Max, []) => Function::Max,
            (Kind::Quantile, &[q, lo, hi]) => Function::Quantile { q, lo, hi },
            _ => bail!("a quantile, and nothing else, needs --at Q LOW HIGH"),
        };
        let entries = match <[String; 2]>::try_from(entries) {
            Ok(_) if field.is_none() && kind != Kind::Count => {
                bail!("name the entries' field that holds their value, with --field")
            }
            Ok([space, schema]) => {
                Some((Selection { space, schema, tags: Vec::new(), clauses }, field.unwrap_or_default()))
            }
            Err(_) => None,
        };
        Ok(Request::Aggregate(Aggregating { name, function, value, entries, reports: peers, wait }))
    }
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("give a finite number")
}
