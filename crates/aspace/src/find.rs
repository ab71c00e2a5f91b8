//! The arguments of `find`, which are a question, or a kind and its fields.

use std::num::NonZeroUsize;
use std::time::Duration;

use agentspaces::discovery::AdType;
use agentspaces::ops::Request;
use agentspaces::semantic::Question;
use anyhow::{Result, bail, ensure};

use crate::parsers::{pair, positive};

#[derive(clap::Args)]
pub(crate) struct Find {
    /// A question in plain words; or a kind, and any number of FIELD=TEXT
    #[arg(value_name = "QUESTION|KIND", required = true)]
    words: Vec<String>,
    /// Answer the question only with agent, asset, capability or space advertisements
    #[arg(long)]
    kind: Option<String>,
    /// Give the question at most this many answers [default: 10]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// First ask other members, and wait this long for their answers
    #[arg(long, value_name = "DURATION", value_parser = positive)]
    ask: Option<Duration>,
}

impl Find {
    pub(crate) fn request(self) -> Result<Request> {
        let Self { words, kind, limit, ask } = self;
        let Some((first, rest)) = words.split_first() else { bail!("give a question, or a kind") };
        match rest.iter().map(|word| pair(word)).collect::<Result<Vec<_>, _>>() {
            Ok(fields) if kind.is_none() && (!fields.is_empty() || first.parse::<AdType>().is_ok()) => {
                ensure!(limit.is_none(), "--limit goes with a question; leave it out to list a kind");
                Ok(Request::Find { ad_type: first.clone(), fields, ask })
            }
            _ => {
                let Question { text, limit: usual, .. } = Question::new(words.join(" "));
                Ok(Request::Search { question: text, ad_type: kind, limit: limit.map_or(usual, usize::from), ask })
            }
        }
    }
}
