//! What every authenticated frame goes through, whether it came on its sender's link or was carried.

use as_identity::{Verified, unbatch};
use as_membership::{Now, Refusal};
use as_wire::message::{Batch, Kind};
use as_wire::{DRIFT, Envelope, Millis, PeerId};

use super::circle::Circle;
use super::replay::{MAX_AGE, Replay};
use crate::{Dropped, Local};

/// Why a frame is not acted on, though its sender wrote it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Barred(Refusal),
    Clock,
    Replayed,
}

impl From<Fault> for Dropped {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Barred(_) => Self::Barred,
            Fault::Clock => Self::Clock,
            Fault::Replayed => Self::Replayed,
        }
    }
}

/// The first that a frame has.
pub(super) fn fault(envelope: &Envelope, circle: &Circle, replay: &Replay, me: &PeerId, now: Now) -> Option<Fault> {
    let from = &envelope.from;
    match circle.view.bars(from, now).filter(|_| from != me) {
        Some(refusal) => Some(Fault::Barred(refusal)),
        None if !is_recent(envelope, now.wall) => Some(Fault::Clock),
        None => replay.has_seen(from, &envelope.stamp).then_some(Fault::Replayed),
    }
}

pub(super) fn is_recent(envelope: &Envelope, wall: Millis) -> bool {
    (wall - MAX_AGE..=wall + DRIFT).contains(&envelope.stamp.millis)
}

/// Notes a member's frame, which is a replay from now on.
pub(super) fn note(envelope: &Envelope, replay: &mut Replay, local: &Local) {
    // A batch is stamped later than the frames that queue behind it, and those in it are each noted.
    if envelope.kind != Kind::Batch {
        replay.note(&envelope.from, &envelope.stamp);
    }
    local.observe(&envelope.stamp);
}

/// The frames in a batch, each of which is screened in its turn.
pub(super) fn unpack(envelope: &Verified<Envelope>, batch: Batch) -> Result<Vec<Verified<Envelope>>, Dropped> {
    unbatch(envelope, batch).map_err(|error| Dropped::from(&error))
}
