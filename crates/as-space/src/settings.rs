//! How this peer runs a group's spaces.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How this peer runs a group's spaces.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// How long a take waits for rival claims where there can be any: in an auction, beside a member without the
    /// extensions, or with no dispatcher in reach. A new dispatcher waits as long before it grants. Set it above the
    /// time that a rumor takes to cross the group, or two takers may both start.
    pub settle: Duration,
    /// Whether this peer may grant takes. One that may not takes nothing while no other that may is in reach.
    pub dispatch: bool,
    /// Holds only the tasks that it is granted, and forgets them once they have ended, so that its memory does not
    /// follow the size of a space. It is for a peer that only works: it reads nothing else, and never dispatches.
    pub thin: bool,
    /// What is particular to each space, by its name.
    pub spaces: BTreeMap<String, SpaceSettings>,
}

/// How this peer runs one space.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SpaceSettings {
    /// The top-level fields to index. A filter on any other field tests every entry of its type.
    pub index: Vec<String>,
    /// Holds only the entries that have all these tags, each `key=value` or `key`; their results; and this peer's own.
    /// A peer with a shard never dispatches for others, and is nobody's second copy of that space.
    pub shard: Vec<String>,
    /// Takes go to the lowest [bid](crate::Template::bid), and each waits out the settle window. Set it on every taker.
    pub auction: bool,
    /// Refuses this peer's own writes and takes.
    pub read_only: bool,
    /// How this peer signs the entries that it writes. Claims and results are signed as their task was.
    pub signing: Signing,
}

/// How entries are signed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signing {
    /// Each by itself, as wire 3 has it.
    #[default]
    Single,
    /// One signature for all that are waiting, which is several times as fast. Each still verifies alone, but members
    /// without the extensions cannot check that, and never see them.
    Batched,
}

impl Default for Settings {
    fn default() -> Self {
        Self { settle: Duration::from_millis(200), dispatch: true, thin: false, spaces: BTreeMap::new() }
    }
}

impl Settings {
    pub(crate) fn holds_everything(&self) -> bool {
        !self.thin && self.spaces.values().all(|space| space.shard.is_empty())
    }
}
