//! What a node counts and tells its operator.

use std::collections::BTreeMap;

use as_gossip::Bucket;
use as_identity::Unverified;
use as_wire::{Millis, text_enum};
use parking_lot::Mutex;
use tokio::sync::broadcast;

/// The same notice is not repeated within this time.
const QUIET: Millis = 60_000;

text_enum! {
    /// Why a frame or an item was dropped. The peer carries on after each.
    #[non_exhaustive]
    pub enum Dropped {
        /// It does not decode.
        Malformed = "malformed",
        /// It is over the size limit. On a stream this also ends the link.
        Oversized = "oversized",
        /// Its containers nest too deeply.
        TooDeep = "too_deep",
        /// It is of another wire version.
        WrongVersion = "wrong_version",
        /// Its sender is not proved.
        BadSignature = "bad_signature",
        /// It is for a group that this peer is not in.
        WrongGroup = "wrong_group",
        /// It is for another peer.
        Misaddressed = "misaddressed",
        /// Its stamp is too old, or too far ahead.
        Clock = "clock",
        /// It was seen before.
        Replayed = "replayed",
        /// Its sender is not a member.
        Stranger = "stranger",
        /// Its sender, or this peer, is revoked or in quarantine.
        Barred = "barred",
        /// Its link had to prove its sender, and does not.
        Unattested = "unattested",
        /// A member sent so fast that its link was paused. Nothing was lost.
        Throttled = "throttled",
        /// An item's signer is revoked, or is not admitted to its space.
        NotPermitted = "not_permitted",
        /// Nothing here handles its kind or pipe.
        Unhandled = "unhandled",
        /// A queue was full. Anti-entropy repairs the gap.
        Overflow = "overflow",
        /// A member's frame held an item that fails its own checks.
        RefusedItem = "refused_item",
    }
}

impl From<&as_wire::Error> for Dropped {
    fn from(error: &as_wire::Error) -> Self {
        match error {
            as_wire::Error::TooDeep => Self::TooDeep,
            as_wire::Error::TooLarge => Self::Oversized,
            as_wire::Error::Version(_) => Self::WrongVersion,
            _ => Self::Malformed,
        }
    }
}

impl From<&Unverified> for Dropped {
    fn from(error: &Unverified) -> Self {
        if let Unverified::Malformed(error) = error { error.into() } else { Self::BadSignature }
    }
}

pub(crate) struct Tally {
    pub(crate) dropped: Mutex<BTreeMap<Dropped, u64>>,
    pub(crate) notices: broadcast::Sender<String>,
    /// Strangers can cause notices, so their rate is bounded, and with it this map.
    told: Mutex<(Bucket, BTreeMap<String, Millis>)>,
}

impl Tally {
    pub(crate) fn new() -> Self {
        let told = Mutex::new((Bucket::new(100, 2), BTreeMap::new()));
        Self { dropped: Mutex::default(), notices: broadcast::Sender::new(128), told }
    }

    pub(crate) fn notice(&self, text: String, uptime: Millis) {
        let (rate, told) = &mut *self.told.lock();
        told.retain(|_, at| uptime - *at < QUIET);
        if !told.contains_key(&text) && rate.take(1, uptime) {
            tracing::warn!("{text}");
            told.insert(text.clone(), uptime);
            _ = self.notices.send(text);
        }
    }
}
