//! Client certificates.

use std::sync::Arc;
use std::time::Duration;

use as_identity::files;
use as_wire::Millis;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use x509_parser::extensions::GeneralName;

use super::settings::Authority;
use crate::Error;

/// What a TLS server should ask of clients: a certificate from any of these authorities, or none.
pub(crate) fn client_verifier<'a>(
    authorities: impl IntoIterator<Item = &'a Authority>,
) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let (mut roots, mut lists) = (RootCertStore::empty(), Vec::new());
    for authority in authorities {
        for root in files::pem(&authority.roots, "certificate").map_err(Error::file(&authority.roots))? {
            roots.add(root).map_err(Error::file(&authority.roots))?;
        }
        if let Some(path) = &authority.crls {
            lists.extend(files::pem(path, "revocation list").map_err(Error::file(path))?);
        }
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
