//! Reading the files that settings name. No error quotes what they hold.

use std::fs;
use std::path::Path;

use as_identity::ContentKey;
use as_node::Ticket;
use as_wire::Bytes;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use super::Error;
use super::home::unusable;

/// The text of a file, without the byte-order mark and the white space that editors add.
pub(super) fn text(path: &Path) -> Result<String, Error> {
    Ok(fs::read_to_string(path).map_err(unusable(path))?.trim_start_matches('\u{feff}').trim().into())
}

/// The text of a file that holds a key.
pub(super) fn secret(path: &Path) -> Result<String, Error> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).map_err(unusable(path))?) & 0o007 != 0 {
        return Err(unusable(path)("it holds a key, and every user can open it; run `chmod 600` on it"));
    }
    text(path)
}

pub(super) fn ticket(path: &Path) -> Result<Ticket, Error> {
    text(path)?.parse().map_err(unusable(path))
}

pub(super) fn content_key(path: &Path) -> Result<ContentKey, Error> {
    let raw = STANDARD.decode(secret(path)?).ok().and_then(|bytes| bytes.try_into().ok());
    raw.map(ContentKey::new)
        .ok_or_else(|| unusable(path)("it must hold 32 bytes in base64, as `openssl rand -base64 32` prints"))
}

/// The certificates in a PEM file, in DER.
pub fn certificates(path: &Path) -> Result<Vec<Bytes>, Error> {
    let found =
        CertificateDer::pem_slice_iter(text(path)?.as_bytes()).map(|der| der.map(|der| der.to_vec().into())).collect();
    Result::ok(found)
        .filter(|found: &Vec<_>| !found.is_empty())
        .ok_or_else(|| unusable(path)("it holds no certificate in PEM"))
}
