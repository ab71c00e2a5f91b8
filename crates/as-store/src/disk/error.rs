//! Tells a disk that takes no writes from damaged files, and both from other failures.

use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};

use crate::Error;

/// Whatever stops a write, short of damage, may pass.
pub(super) fn unwritable(error: Error) -> Error {
    match error {
        Error::Unwritable(_) | Error::Damaged(_) => error,
        Error::Failed(reason) => Error::Unwritable(reason),
        other => Error::Unwritable(other.to_string()),
    }
}

/// The engine asserts things about what it reads.
pub(super) fn catch_panic<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::Damaged("the engine panicked".into())))
}

/// The engine only follows its own references, so one that leads nowhere is damage.
fn engine_io(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::UnexpectedEof | ErrorKind::InvalidData | ErrorKind::InvalidInput => {
            Error::Damaged(format!("an engine file is missing, short or garbled ({error})"))
        }
        _ => error.into(),
    }
}

impl From<fjall::Error> for Error {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Locked => Self::Locked,
            fjall::Error::Io(error) => engine_io(error),
            fjall::Error::Storage(error) => error.into(),
            fjall::Error::Poisoned => Self::Failed(error.to_string()),
            other => Self::Damaged(format!("the engine reports {other:?}")),
        }
    }
}

impl From<lsm_tree::Error> for Error {
    fn from(error: lsm_tree::Error) -> Self {
        match error {
            lsm_tree::Error::Io(error) => engine_io(error),
            lsm_tree::Error::ChecksumMismatch { .. } => Self::Damaged("a table fails its checksum".into()),
            other => Self::Damaged(format!("a table is missing or garbled ({other:?})")),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use ErrorKind::{FileTooLarge, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge | ReadOnlyFilesystem => Self::Unwritable(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}
