//! What our peers add to aggregation.

use agentspaces::aggregate::wire::{Frame, Parcel, Share};

use super::Kit;

pub(super) fn add(kit: &mut Kit) {
    let share = Frame { share: Some(Share { epoch: "golden".into(), value: 1.5, weight: 0.25 }), ..Frame::default() };
    kit.cbor("aggregate_share_frame", &share);
    kit.cbor("aggregate_parcel", &Parcel { serial: -7, frames: Some(vec![share]) });
    kit.cbor("aggregate_receipt", &Parcel { serial: -7, frames: None });
}
