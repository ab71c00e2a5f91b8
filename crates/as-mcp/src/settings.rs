//! The `[mcp]` table of a peer's settings.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::time::Duration;

use as_govern::Rules;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::tools;

/// Most clients give up on a call after a minute.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(50);

/// How the server treats models.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The rules of the value gate.
    #[serde(deserialize_with = "rules")]
    pub rules: Rules,
    /// How long a call waits for its result before it gives the task's id instead.
    #[serde(deserialize_with = "patience")]
    pub patience: Duration,
    /// How long a model's take outlasts a peer that dies. The peer renews it within each third of this.
    #[serde(deserialize_with = "lease")]
    pub lease: Duration,
    /// About how much of the fleet's data one tool result holds.
    #[serde(deserialize_with = "max_output_bytes")]
    pub max_output_bytes: usize,
    /// The most remote actions that are listed as tools.
    pub max_actions: usize,
    /// How many records this peer's ledger keeps. A call makes two.
    pub ledger_records: NonZeroU64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rules: Rules::default(),
            patience: Duration::from_secs(5),
            lease: Duration::from_secs(30),
            max_output_bytes: 20_000,
            max_actions: 100,
            ledger_records: NonZeroU64::new(1_000_000).expect("it is not zero"),
        }
    }
}

fn rules<'de, D: Deserializer<'de>>(from: D) -> Result<Rules, D::Error> {
    let rules = Rules::deserialize(from)?;
    // A misspelt tool would leave allowed what its rule was to refuse.
    let mut named = rules.0.iter().filter_map(|rule| rule.tool.as_deref()).filter(|name| !name.contains(['*', '_']));
    let unknown = named.find(|name| tools::named(name).is_none()).map(|name| format!("no tool is called {name:?}"));
    match rules.tool_fault().or(unknown) {
        Some(fault) => Err(Error::custom(format!("in [mcp], {fault}"))),
        None => Ok(rules),
    }
}

fn patience<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    duration(from, Duration::ZERO..=LONGEST_WAIT)
}

fn lease<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    duration(from, Duration::from_secs(1)..=Duration::from_hours(1))
}

fn max_output_bytes<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    Some(usize::deserialize(from)?).filter(|&bytes| bytes >= 2_000).ok_or(Error::custom("it must be 2000 or more"))
}

fn duration<'de, D: Deserializer<'de>>(from: D, range: RangeInclusive<Duration>) -> Result<Duration, D::Error> {
    let [least, most] = [*range.start(), *range.end()].map(humantime::format_duration);
    let duration = humantime_serde::deserialize::<Duration, _>(from).ok().filter(|it| range.contains(it));
    duration.ok_or_else(|| Error::custom(format!("it must be a duration from {least} to {most}")))
}
