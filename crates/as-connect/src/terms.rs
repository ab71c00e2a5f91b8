//! How an asset is served, whatever its source.

use std::time::Duration;

use serde::Deserialize;

use crate::card::USUAL_SPACE;
use crate::{Outline, Row};

const MAX_NAME_BYTES: usize = 128;
const MAX_BYTES: usize = 64 << 20;
pub(crate) const MAX_TIMEOUT: Duration = Duration::from_hours(1);
/// The space itself tells of an id for this long.
const SHORTEST_MEMORY: Duration = Duration::from_hours(7 * 24);
const MAX_FRESHNESS: Duration = Duration::from_hours(365 * 24);

/// How an asset is served.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Terms {
    /// What it holds, for those who search by meaning.
    pub description: String,
    /// The space in which its requests, answers and changes travel.
    pub space: String,
    /// How long an answer may be given again without asking the source. By default it never is.
    #[serde(with = "humantime_serde")]
    pub freshness: Duration,
    /// The longest that the source may take.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// The most rows in an answer. One with more is an error, and is never cut short.
    pub max_rows: usize,
    /// The most bytes of names and values in an answer.
    pub max_bytes: usize,
    /// How many queries run at once, and how many operations.
    pub jobs: usize,
    /// The values of the query's parameters that a caller may leave out.
    pub defaults: Row,
    /// The ids of the peers or agents that may run its operations, if not all who may write in its space.
    pub invokers: Option<Vec<String>>,
    /// How long after its invocation an id is forgotten, and so can run again. By default it never is.
    #[serde(with = "humantime_serde")]
    pub forget_after: Option<Duration>,
    /// How secret it is, for a gateway to hold against a caller's clearance.
    pub classification: Option<String>,
    /// Finds its changes by running its query again and again.
    pub watch: Option<Watch>,
}

/// How to find an asset's changes.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    /// The column that tells rows apart.
    pub key: String,
    /// The wait between two runs of the query, which has its [defaults](Terms::defaults) for parameters.
    #[serde(with = "humantime_serde")]
    pub every: Duration,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            description: String::new(),
            space: USUAL_SPACE.into(),
            freshness: Duration::ZERO,
            timeout: Duration::from_secs(10),
            max_rows: 10_000,
            max_bytes: 4 << 20,
            jobs: 8,
            defaults: Row::new(),
            invokers: None,
            forget_after: None,
            classification: None,
            watch: None,
        }
    }
}

impl Terms {
    /// Says what keeps an asset of this name and outline from being served so.
    pub(crate) fn check(&self, name: &str, outline: &Outline) -> Result<(), String> {
        let parameters = outline.query.iter().chain(outline.operations.values()).flatten();
        let mut names = outline.operations.keys().chain(parameters).map(String::as_str).chain([name]);
        let require = |holds: bool, rule: &str| holds.then_some(()).ok_or_else(|| rule.to_string());
        if let Some(name) = names.find(|name| !is_name(name)) {
            return Err(format!("{name:?} is not 1 to {MAX_NAME_BYTES} letters, digits and `-_./`"));
        }
        if let Some(name) = self.defaults.keys().find(|name| !outline.query.iter().any(|it| it.contains(*name))) {
            return Err(format!("`{name}`, under `defaults`, is not a parameter of its query"));
        }
        if let Some(name) = self.invokers.iter().flatten().find(|name| !as_identity::is_name(name)) {
            return Err(format!("`{name}`, under `invokers`, is neither a peer's id nor an agent's"));
        }
        require(outline.query.is_some() || !outline.operations.is_empty(), "give it a query or an operation")?;
        require((Duration::from_millis(1)..=MAX_TIMEOUT).contains(&self.timeout), "`timeout` is from 1ms to 1h")?;
        require(self.freshness <= MAX_FRESHNESS, "`freshness` is at most 365d")?;
        require((1..=MAX_BYTES).contains(&self.max_bytes), "`max-bytes` is from 1 to 64 MiB")?;
        require(self.forget_after.is_none_or(|life| life >= SHORTEST_MEMORY), "`forget-after` is at least 7d")?;
        require(self.max_rows > 0, "`max-rows` is at least 1")?;
        require((1..=256).contains(&self.jobs), "`jobs` is from 1 to 256")?;
        let Some(watch) = &self.watch else { return Ok(()) };
        require(watch.every >= Duration::from_millis(10), "`watch.every` is at least 10ms")?;
        let complete = outline.query.as_ref().is_some_and(|names| names.iter().eq(self.defaults.keys()));
        require(complete, "`watch` needs a query with `defaults` for all of its parameters")
    }
}

fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_./".contains(&it))
}
