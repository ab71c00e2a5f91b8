//! Client certificates.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use as_wire::Millis;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use x509_parser::extensions::GeneralName;

use super::settings::Authority;
use crate::{Error, read_file};

/// Everything of one kind in a PEM file, which must have some.
pub fn read_pem<T: PemObject>(path: &Path) -> Result<Vec<T>, Error> {
    let found = T::pem_slice_iter(read_file(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| Error::file(path)("it lacks what it should hold, in PEM"))
}

/// What a TLS server should ask of clients: a certificate from any of these authorities, or none.
pub(crate) fn client_verifier<'a>(
    authorities: impl IntoIterator<Item = &'a Authority>,
) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let (mut roots, mut lists) = (RootCertStore::empty(), Vec::new());
    for authority in authorities {
        for root in read_pem(&authority.roots)? {
            roots.add(root).map_err(Error::file(&authority.roots))?;
        }
        lists.extend(authority.crls.as_deref().map(read_pem).transpose()?.unwrap_or_default());
    }
    if roots.is_empty() {
        return Ok(WebPkiClientVerifier::no_client_auth());
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).with_crls(lists);
    let verifier =
        builder.allow_unknown_revocation_status().enforce_revocation_expiration().allow_unauthenticated().build();
    verifier.map_err(|error| Error::Invalid(format!("client certificates cannot be checked: {error}")))
}

/// The first URI of a chain that `verifier` accepts, or else its common name. A handshake has proved its key.
pub(super) fn name(verifier: &dyn ClientCertVerifier, chain: &[CertificateDer<'_>], now: Millis) -> Option<String> {
    let (leaf, intermediates) = chain.split_first()?;
    let now = UnixTime::since_unix_epoch(Duration::from_millis(now.unsigned_abs()));
    verifier.verify_client_cert(leaf, intermediates, now).ok()?;
    let (_, leaf) = x509_parser::parse_x509_certificate(leaf).ok()?;
    let names = leaf.subject_alternative_name().ok()?.into_iter().flat_map(|it| &it.value.general_names);
    let uri = names.into_iter().find_map(|name| if let GeneralName::URI(uri) = name { Some(*uri) } else { None });
    uri.or_else(|| leaf.subject().iter_common_name().next()?.as_str().ok()).map(String::from)
}
