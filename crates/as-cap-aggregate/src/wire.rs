//! The messages of aggregation.

use as_wire::{PeerId, record, sha256};

record! {
    /// One part of one epoch. Exactly one field has a value.
    #[derive(Default)]
    pub struct Frame {
        share: Option<Share> = "share",
        extremum: Option<Extremum> = "extremum",
        histogram: Option<Histogram> = "histogram",
        roster: Option<Roster> = "roster",
    }

    /// Half of a sender's mass.
    pub struct Share { epoch: String = "epochId", value: f64 = "value", weight: f64 = "weight" }
    /// The most or the least that a sender has heard of.
    pub struct Extremum { epoch: String = "epochId", max: bool = "max", value: f64 = "value" }
    /// Half of a sender's counts, in equal buckets from `lo` to `hi`.
    pub struct Histogram { epoch: String = "epochId", lo: f64 = "lo", hi: f64 = "hi", buckets: Vec<f64> = "buckets" }
    /// The [`token`] of each peer that has reported, ascending.
    pub struct Roster { epoch: String = "epochId", members: Vec<i64> = "members" }

    /// Frames that are sent until they are acknowledged; or with none, that acknowledgement. Only our peers get these.
    pub struct Parcel { serial: i64 = "serial", frames: Option<Vec<Frame>> = "frames" }
}

/// What stands for a peer in a [`Roster`].
pub fn token(peer: &PeerId) -> i64 {
    i64::from_be_bytes(*sha256(peer.as_str().as_bytes()).first_chunk().expect("a hash has 32 bytes"))
}
