//! What an item does to an entry, who does it, and what that takes.

use as_wire::space::Scope;
use as_wire::{AgentId, Millis, PublicKey};

use crate::item::{Record, Row};
use crate::worker::PROGRESS;
use crate::{Attempt, Cancellation, DeadLetter, Entry};

/// One signed change.
pub(crate) struct Act<'a> {
    pub(crate) agent: &'a AgentId,
    /// The date that its signer gave it.
    pub(crate) at: Millis,
    pub(crate) needs: &'static [Scope],
    /// The entry, if it is known.
    pub(crate) record: Option<&'a Record>,
    /// The key that signed it, where that is an agent's and the part has its own signature.
    pub(super) key: Option<PublicKey>,
    /// It only holds the entry for a while.
    pub(super) passing: bool,
}

impl Record {
    /// What writing it takes. A result ends its task, and the records of a take are part of that take.
    pub(crate) fn needs(&self) -> &'static [Scope] {
        match self.schema.as_str() {
            Attempt::SCHEMA | PROGRESS | DeadLetter::SCHEMA | Cancellation::SCHEMA => &[Scope::Take],
            _ if self.cause.is_some() => &[Scope::Write, Scope::Take],
            _ => &[Scope::Write],
        }
    }
}

/// The acts behind the `changed` parts of a row, which was `old`. With `keyed` they say which agent keys signed them.
pub(super) fn acts<'a>(old: &Row, row: &'a Row, changed: [bool; 3], keyed: bool) -> [Option<Act<'a>>; 3] {
    let record = row.record();
    let act = |agent, at, needs, key: &dyn Fn() -> Option<PublicKey>| Act {
        agent,
        at,
        needs,
        record,
        key: keyed.then(key).flatten(),
        passing: false,
    };
    let written =
        record.filter(|_| changed[0]).map(|it| act(&it.issuer, it.issued.millis, it.needs(), &|| it.agent_key()));
    let restated =
        record.zip(row.status.as_deref()).filter(|(_, it)| changed[1] && !it.completed).map(|(record, status)| {
            // A withdrawal needs nothing.
            let needs: &[_] = if !changed[0] && row.leased() > old.leased() { &[Scope::Write] } else { &[] };
            let at = if keyed { status.signed_at() } else { status.life.lease_stamp.millis };
            act(&record.issuer, at, needs, &|| status.agent_key())
        });
    let taken = row.take.as_deref().filter(|_| changed[2]).map(|take| {
        let completion = row.status.as_deref().filter(|status| keyed && take.completed && status.completed);
        let at = completion.map_or(0, |status| status.signed_at()).max(take.claim.stamp.millis);
        Act { passing: !take.completed, ..act(&take.claim.holder, at, &[Scope::Take], &|| take.agent_key()) }
    });
    [written, restated, taken]
}
