//! The arguments of the commands that write, read and steer entries.

use std::time::Duration;

use agentspaces::ops::{Key, Request, Selection, Targets, Writing};
use agentspaces::space::{self, EntryId};
use clap::ArgGroup;

use crate::parsers::{duration, entry_id, pair, positive};

#[derive(clap::Args)]
pub(crate) struct Entries {
    /// The space's name
    space: String,
    /// The entries' schema name
    #[arg(value_name = "TYPE")]
    schema: String,
    /// One entry [default: one per line of standard input]
    #[arg(allow_negative_numbers = true)]
    pub(crate) json: Option<String>,
    /// Tag the entries; repeatable
    #[arg(long, value_name = "K=V", value_parser = pair)]
    tag: Vec<(String, String)>,
    /// How long the entries last [default: 7d]
    #[arg(long, value_parser = positive)]
    lease: Option<Duration>,
    /// If an entry of this type has this key already, add nothing and use that one. Beside other members, a task with
    /// a key starts 200ms later
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Take each entry's key from this field
    #[arg(long, value_name = "F", conflicts_with = "key")]
    key_field: Option<String>,
    /// Higher ones are taken first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Keep the entries from reads and workers for this long
    #[arg(long, value_parser = duration)]
    delay: Option<Duration>,
    /// Name the set, so that giving the same lines again picks up the same tasks. Each gets a key, as with --key
    #[arg(long, value_name = "NAME")]
    batch: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Tasks {
    /// One task's id [default: one per line of standard input, bare or as `write`, `read` and `dead` print it]
    #[arg(value_parser = entry_id)]
    id: Option<EntryId>,
    /// Every task of this batch to which it can be done
    #[arg(long, value_name = "NAME", conflicts_with = "id")]
    batch: Option<String>,
    /// The batch's space, if several have one of that name
    #[arg(long, requires = "batch", conflicts_with = "id")]
    space: Option<String>,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").args(["running", "per_minute", "lift"]).multiple(true))]
pub(crate) struct Limit {
    /// The space's name
    space: String,
    /// The type to limit. A new limit replaces its last [default: all of the space's together]
    #[arg(value_name = "TYPE", requires = "change")]
    schema: Option<String>,
    /// The most tasks running at once; 0 pauses the queue
    #[arg(long, value_name = "N")]
    running: Option<u32>,
    /// The most starts in any minute
    #[arg(long, value_name = "N")]
    per_minute: Option<u32>,
    /// Remove the limit
    #[arg(long, conflicts_with_all = ["running", "per_minute"])]
    lift: bool,
}

#[derive(Clone, clap::Args)]
pub(crate) struct Matching {
    /// The space's name
    space: String,
    /// The entries' schema name
    #[arg(value_name = "TYPE")]
    schema: String,
    /// Only entries whose field satisfies a clause such as 'size>=3' or 'region in eu,us'; repeatable
    #[arg(long = "where", value_name = "CLAUSE")]
    clauses: Vec<String>,
    /// Only entries with this tag, or with any value for K; repeatable
    #[arg(long = "tag", value_name = "K[=V]")]
    tags: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Read {
    #[command(flatten)]
    matching: Matching,
    /// Fail unless at least this many match [default: 1 with --wait, else 0]
    #[arg(long, value_name = "N")]
    min: Option<usize>,
    /// How long to wait for them
    #[arg(long, value_parser = duration)]
    wait: Option<Duration>,
    /// Print at most this many, most urgent and then oldest first
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// First pull from every member in reach, which costs a round trip to each in turn
    #[arg(long)]
    fresh: bool,
}

impl Entries {
    pub(crate) fn writing(&self) -> Writing {
        Writing {
            space: self.space.clone(),
            schema: self.schema.clone(),
            tags: self.tag.clone(),
            lease: self.lease,
            key: self.key.clone().map(Key::Given).or(self.key_field.clone().map(Key::Field)),
            priority: self.priority,
            delay: self.delay,
            batch: self.batch.clone(),
            trace: inherited_trace(),
        }
    }
}

impl Tasks {
    pub(crate) fn targets(self) -> Targets {
        let batch = self.batch.map(|name| Targets::Batch { space: self.space, name });
        self.id.map(Targets::One).or(batch).unwrap_or(Targets::Lines)
    }
}

impl Limit {
    pub(crate) fn request(self) -> Request {
        let Self { space, schema, running, per_minute, lift } = self;
        let changes = lift || running.or(per_minute).is_some();
        Request::Limit { space, set: changes.then_some(space::Limit { schema, running, per_minute }) }
    }
}

impl Matching {
    pub(crate) fn selection(&self) -> Selection {
        let Self { space, schema, clauses, tags } = self.clone();
        Selection { space, schema, tags, clauses }
    }
}

impl Read {
    pub(crate) fn request(self) -> Request {
        let (min, wait) = (self.min.unwrap_or(self.wait.is_some().into()), self.wait.unwrap_or_default());
        Request::Read { selection: self.matching.selection(), min, wait, limit: self.limit, fresh: self.fresh }
    }
}

/// The trace that this process was started in.
pub(crate) fn inherited_trace() -> Option<space::Trace> {
    let [parent, state] = ["TRACEPARENT", "TRACESTATE"].map(|name| std::env::var(name).ok());
    space::Trace::from_headers(parent.as_deref(), state.as_deref())
}
