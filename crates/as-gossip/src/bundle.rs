//! The bundle extension: many rumors in one frame, with receipts.

use as_wire::{Bytes, PeerId, record, text_enum};

/// The hint of a member that speaks bundles, receipts and range sync.
pub const BUNDLES: &str = "aspace.bundles";
/// The hint of a member whose flushes survive a power cut.
pub const DURABLE: &str = "aspace.durable";
/// The pipe that carries [`Bundle`]s.
pub const BUNDLE_PIPE: &str = "aspace:cap/bundle";
/// The pipe that carries [`Receipt`]s.
pub const RECEIPT_PIPE: &str = "aspace:cap/receipt";

record! {
    /// Rumor payloads of one stream, delivered together and in order.
    pub struct Bundle {
        stream: String = "streamId",
        hops: i32 = "hopsRemaining",
        /// Who has been sent these items already, so that nobody forwards to them.
        reached: Vec<PeerId> = "reached",
        items: Vec<Bytes> = "items",
        /// The sender's number for this bundle, if it wants receipts.
        serial: Option<i64> = "serial" optional,
        wants: Option<Wants> = "wants" optional,
    }

    /// Which receipts a publisher wants.
    #[derive(Copy, Default)]
    pub struct Wants {
        /// From every member, once it has applied the items.
        seen: bool = "seen",
        /// From durable members, once they have flushed them.
        stored: bool = "stored",
    }

    /// What became of a bundle at one member.
    pub struct Receipt { serial: i64 = "serial", stage: Stage = "stage" }
}

text_enum! {
    /// How far a member has come with a bundle.
    pub enum Stage {
        /// It has applied the items, and every member that it knows is in `reached`.
        Seen = "SEEN",
        /// It has applied the items, but knows a member that the publisher did not reach.
        SeenByPart = "SEEN_BY_PART",
        /// It has flushed every item.
        Stored = "STORED",
        /// It will not hold every item.
        NotStored = "NOT_STORED",
    }
}
