//! The messages of granted takes.
//!
//! Takers tell the group's dispatcher what they want, and it hands each of them different entries. Every message
//! states the whole of what its sender wants or knows, so a later one makes up for one that was lost.

use as_wire::{EntryId, Millis, PeerId, record, text_enum};

/// The pipe that carries [`Standing`]s.
pub const STANDING_PIPE: &str = "aspace:cap/standing";
/// The pipe that carries [`Demand`]s.
pub const DEMAND_PIPE: &str = "aspace:cap/demand";
/// The pipe that carries [`Supply`].
pub const SUPPLY_PIPE: &str = "aspace:cap/supply";

record! {
    /// What every member is told about a peer's part in the work.
    #[derive(Default)]
    pub struct Standing {
        /// Since when it has been able to dispatch. The earliest does.
        since: Option<Millis> = "since" optional,
        /// Whose grants it takes.
        follows: Option<PeerId> = "follows" optional,
        /// It has a link to a member without the extensions.
        plain: bool = "plain",
        workers: Vec<Worker> = "workers",
        /// It has no standing of the receiver's, and asks for one.
        hello: bool = "hello",
    }

    /// A worker loop, busy or not.
    pub struct Worker {
        space: String = "space",
        template: Portable = "template",
        /// The error for which it has paused.
        paused: Option<String> = "paused" optional,
    }

    /// All that one peer's takers want from one space.
    pub struct Demand {
        space: String = "space",
        serial: i64 = "serial",
        /// The latest [`Supply`] that the counts allow for.
        handled: i64 = "handled",
        /// Asks for an answer even if there is nothing to grant.
        ask: bool = "ask",
        /// The taker may not have the entries that it is granted, so they are to be sent first.
        lacks: bool = "lacks",
        wants: Vec<Want> = "wants",
        returned: Vec<Returned> = "returned",
    }

    /// Takers that wait with one template.
    pub struct Want {
        id: i64 = "id",
        count: i64 = "count",
        /// They take even what a dispatcher that may be stale holds back.
        alone: bool = "alone",
        template: Portable = "template",
    }

    /// A grant that was not claimed.
    pub struct Returned { want: i64 = "want", entry: EntryId = "entryId", why: Why = "why" }

    /// Grants for one peer.
    pub struct Supply {
        space: String = "space",
        serial: i64 = "serial",
        /// The demand for which nothing more is to be had just now.
        answers: Option<i64> = "answers" optional,
        grants: Vec<Grant> = "grants",
    }

    /// An entry that nobody else is offered.
    pub struct Grant {
        want: i64 = "want",
        entry: EntryId = "entryId",
        /// What the dispatcher knows of it, as in range sync.
        mark: i64 = "mark",
    }

    /// The part of a template that any peer can test.
    pub struct Portable {
        schema: String = "type",
        tags: Vec<TagTest> = "tags",
        fields: Vec<FieldTest> = "fields",
        except: Vec<EntryId> = "except",
    }

    /// A tag that must be there, with this value if one is given.
    pub struct TagTest { key: String = "key", value: Option<String> = "value" optional }

    /// A condition on a top-level field.
    pub struct FieldTest { field: String = "field", operator: Operator = "op", operands: Vec<Literal> = "operands" }

    /// What a field is compared with. Without `text`, nothing equals it.
    pub struct Literal { text: Option<String> = "text" optional, number: bool = "number" }
}

text_enum! {
    /// Why a grant was not claimed.
    pub enum Why {
        /// Its taker has gone.
        Unused = "UNUSED",
        /// The taker knows less of the entry than the dispatcher, or more.
        Missed = "MISSED",
        /// The taker cannot serve it.
        Declined = "DECLINED",
    }

    /// How a [`FieldTest`] compares.
    pub enum Operator {
        Eq = "EQ", Ne = "NE", Gt = "GT", Gte = "GTE", Lt = "LT", Lte = "LTE", In = "IN", Contains = "CONTAINS",
        Null = "NULL", NotNull = "NOT_NULL",
    }
}
