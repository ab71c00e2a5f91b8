use crate::{MAX_DEPTH, MAX_FRAME_BYTES};

/// Why bytes or text are not what wire 3 allows.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Not CBOR, or not the CBOR type that belongs there.
    #[error("malformed CBOR: {0}")]
    Cbor(String),
    /// Containers nest past [`MAX_DEPTH`].
    #[error("nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// A frame is longer than [`MAX_FRAME_BYTES`].
    #[error("frame is over {MAX_FRAME_BYTES} bytes")]
    TooLarge,
    /// An envelope of another wire version.
    #[error("wire version {0} is not 3")]
    Version(i32),
    /// A record lacks a field.
    #[error("field `{0}` is missing")]
    Missing(&'static str),
    /// A record or map has one key twice.
    #[error("a key appears twice")]
    DuplicateKey,
    /// Bytes follow the value.
    #[error("bytes follow the value")]
    Trailing,
    /// A value breaks its own type's rule.
    #[error("not a valid {0}")]
    Invalid(&'static str),
    /// A payload and a Rust type do not fit each other.
    #[error("{0}")]
    Payload(String),
}

impl From<minicbor::decode::Error> for Error {
    fn from(error: minicbor::decode::Error) -> Self {
        Self::Cbor(error.to_string())
    }
}
