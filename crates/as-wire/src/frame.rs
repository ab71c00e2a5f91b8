//! What a link carries.

use bytes::Bytes;

use crate::message::{Kind, Message};
use crate::{Error, GroupId, PeerId, PublicKey, Stamp, Wire, record};

/// The wire version.
pub const VERSION: i32 = 3;
/// The most bytes in a frame.
pub const MAX_FRAME_BYTES: usize = 8 << 20;

record! {
    /// An envelope and the proof of who sent it. With neither key nor signature it is *bare*, and the link must
    /// attest the sender.
    pub struct Frame {
        envelope: Envelope = "envelope",
        sender_key: Option<PublicKey> = "senderPublicKey",
        signature: Option<Bytes> = "signature",
    }

    /// One message, addressed and stamped. A frame's signature covers its encoding.
    pub struct Envelope {
        version: i32 = "ver",
        group: GroupId = "group",
        kind: Kind = "kind",
        from: PeerId = "from",
        /// `None` is for whoever reads it.
        to: Option<PeerId> = "to",
        stamp: Stamp = "stamp",
        body: Bytes = "body",
    }

    struct AnyFrame { envelope: AnyEnvelope = "envelope" }
    struct AnyEnvelope { version: i32 = "ver" }
}

impl Frame {
    /// A frame that relies on its link's attestation.
    pub fn bare(envelope: Envelope) -> Self {
        Self { envelope, sender_key: None, signature: None }
    }

    /// Reads a frame from a link. One of another version is named as such, whatever else it holds.
    pub fn decode(bytes: &Bytes) -> Result<Self, Error> {
        if bytes.len() > MAX_FRAME_BYTES {
            return Err(Error::TooLarge);
        }
        match Self::from_bytes(bytes) {
            Ok(frame) if frame.envelope.version == VERSION => Ok(frame),
            other => match AnyFrame::from_bytes(bytes) {
                Ok(AnyFrame { envelope: AnyEnvelope { version } }) if version != VERSION => {
                    Err(Error::Version(version))
                }
                _ => other,
            },
        }
    }
}

impl Envelope {
    /// An envelope around `message`.
    pub fn new(group: GroupId, from: PeerId, to: Option<PeerId>, stamp: Stamp, message: &Message) -> Self {
        Self { version: VERSION, group, kind: message.kind(), from, to, stamp, body: message.to_bytes() }
    }

    /// The decoded body.
    pub fn message(&self) -> Result<Message, Error> {
        Message::from_bytes(self.kind, &self.body)
    }
}
