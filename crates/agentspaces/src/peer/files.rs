//! Reading the files that settings name. No error quotes what they hold.

use std::path::Path;

use as_identity::{ContentKey, files};
use as_node::Ticket;
use as_wire::Bytes;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Error;
use super::home::unusable;

pub(super) fn text(path: &Path) -> Result<String, Error> {
    files::text(path).map_err(unusable(path))
}

pub(super) fn ticket(path: &Path) -> Result<Ticket, Error> {
    text(path)?.parse().map_err(unusable(path))
}

pub(super) fn content_key(path: &Path) -> Result<ContentKey, Error> {
    let raw =
        STANDARD.decode(files::secret(path).map_err(unusable(path))?).ok().and_then(|bytes| bytes.try_into().ok());
    raw.map(ContentKey::new)
        .ok_or_else(|| unusable(path)("it must hold 32 bytes in base64, as `openssl rand -base64 32` prints"))
}

/// The certificates in a PEM file, in DER.
pub fn certificates(path: &Path) -> Result<Vec<Bytes>, Error> {
    files::certificates(path).map_err(unusable(path))
}
