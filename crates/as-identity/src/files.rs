//! Reading keys, certificates and secrets from the files that settings name. No error quotes what they hold.

use std::path::Path;
use std::{fs, io};

use as_wire::Bytes;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};

/// The text of a file, without the byte-order mark and the white space that editors add.
pub fn text(path: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(path)?.trim_start_matches('\u{feff}').trim().into())
}

/// Like [`text`], and it refuses a file that every user can open.
pub fn secret(path: &Path) -> io::Result<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path)?) & 0o007 != 0 {
        return Err(io::Error::other("it holds a secret, and every user can open it; run `chmod 600` on it"));
    }
    text(path)
}

/// The first private key in a PEM file, which is a [`secret`].
pub fn private_key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(secret(path)?.as_bytes()).map_err(|_| io::Error::other("it holds no key in PEM"))
}

/// Everything of one kind in a PEM file, which must have some. `kind` names it in the error.
pub fn pem<T: PemObject>(path: &Path, kind: &str) -> io::Result<Vec<T>> {
    let found = T::pem_slice_iter(text(path)?.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| io::Error::other(format!("it holds no {kind} in PEM")))
}

/// The certificates in a PEM file, in DER.
pub fn certificates(path: &Path) -> io::Result<Vec<Bytes>> {
    Ok(pem::<CertificateDer>(path, "certificate")?.iter().map(|der| der.to_vec().into()).collect())
}
