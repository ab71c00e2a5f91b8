//! A signed, leased, replicated tuple space.
//!
//! Peers [write](Space::write) entries, [read](Space::read) them by [`Template`], and [take](Space::take) them to
//! work on. A take is a leased claim: completed, it leaves a result linked to its task; left to lapse, it frees the
//! task for another. [`Space::local`] gives a space in one process, and [`Spaces`] gives a group's replicated ones.

pub mod blocks;
pub mod dispatch;
pub mod ordered;
pub mod sync;

mod batch;
mod browse;
mod check;
mod cipher;
mod credentials;
mod directive;
mod engine;
mod entry;
mod error;
mod events;
mod item;
mod outcome;
mod pack;
mod payloads;
mod replica;
mod report;
mod results;
mod settings;
mod sign;
mod space;
mod spaces;
mod tags;
mod taken;
mod tasks;
mod template;
mod trace;
mod worker;

pub use as_wire::EntryId;
pub use as_wire::ad::Strategy;
pub use as_wire::payload::Value;
pub use as_wire::space::Scope;
pub use batch::Batch;
pub use browse::{Browsed, Search};
pub use check::Refused;
pub use directive::{CONTROL_SPACE, Direction, Directive};
pub use entry::{Attestation, Draft, Entry, Found, IntoDrafts, MAX_PAYLOAD_BYTES, Written};
pub use error::Error;
pub use events::{Event, EventKind, Sighting, Subscription};
pub use outcome::{Attempt, AttemptEnd, Cancellation, DeadLetter, Outcome};
pub use replica::{Counts, Replica};
pub use report::{Report, Step, TaskState};
pub use settings::{Admission, Settings, Signing, SpaceSettings};
pub use space::{Pages, Space};
pub use spaces::{Overview, SpaceStatus, Spaces, WorkerStatus};
pub use tags::{CAUSE_TAG, RETRY_TAG, is_own_type};
pub use taken::{Hold, Taken};
pub use tasks::Limit;
pub use template::{Clause, Template};
pub use trace::Trace;
pub use worker::{Failure, Job, WorkOptions, Worked};
