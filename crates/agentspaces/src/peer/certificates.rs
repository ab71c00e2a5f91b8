//! TLS under an organisation's certificate authority.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use as_auth::Responder;
use as_fetch::Fetcher;
use as_identity::channel::{ChannelCertificate, named_peer};
use as_identity::{Authority, Identity};
use as_node::{Clock, Local, SystemClock};
use as_transport::async_trait;
use as_transport_tls::{Attestor, Tls};
use as_wire::{Bytes, PeerId, multibase};
use rustls_pki_types::CertificateRevocationListDer;
use rustls_pki_types::pem::PemObject;

use super::config::duration;
use super::home::unusable;
use super::security::is_url;
use super::{CaSettings, Error, files};

const REFRESH: Duration = Duration::from_mins(1);
const LIST_BYTES: usize = 16 << 20;

pub(super) struct Certificates {
    pub(super) authority: Arc<Authority>,
    settings: CaSettings,
    refresh: Duration,
    identity: Identity,
    fetcher: Option<Fetcher>,
    responder: Option<Responder>,
    local: OnceLock<Arc<Local>>,
}

impl Certificates {
    /// Fails unless this peer's own certificate would be accepted.
    pub(super) async fn start(settings: CaSettings, identity: &Identity) -> Result<(Arc<Self>, Tls), Error> {
        let refresh = duration("refresh", &settings.refresh)?.unwrap_or(REFRESH);
        if refresh < Duration::from_secs(1) {
            return Err(failed("`refresh` must be at least 1s"));
        }
        let authority =
            Arc::new(Authority::new(files::certificates(&settings.roots)?).map_err(unusable(&settings.roots))?);
        let remote = settings.ocsp.is_some() || settings.crls.iter().any(|list| is_url(list));
        let fetcher = remote.then(|| Fetcher::new(&[]).map(Fetcher::allowing_plain)).transpose().map_err(failed)?;
        let responder =
            settings.ocsp.as_deref().zip(fetcher.clone()).map(|(url, it)| Responder::new(url, it, authority.clone()));
        let identity = identity.clone();
        let own = Arc::new(Self { authority, settings, refresh, identity, fetcher, responder, local: OnceLock::new() });
        own.load_lists().await?;
        let tls = Tls::new(own.load_own().await?).map_err(unusable(&own.settings.key))?;
        Ok((own.clone(), tls.attested_by(own)))
    }

    /// Reads the lists and this peer's certificate again, and asks the responder again, for ever.
    pub(super) async fn keep(self: Arc<Self>, tls: Tls, local: Arc<Local>) {
        _ = self.local.set(local.clone());
        loop {
            tokio::time::sleep(self.refresh).await;
            let mut outcomes = vec![self.load_lists().await];
            if let Some(responder) = &self.responder {
                outcomes.push(responder.refresh(SystemClock.now()).await.map_err(failed));
            }
            outcomes.push(self.load_own().await.and_then(|own| tls.present(own).map_err(unusable(&self.settings.key))));
            outcomes.into_iter().filter_map(Result::err).for_each(|error| local.notice(error.to_string()));
        }
    }

    async fn check(&self, chain: &[Bytes]) -> Result<PeerId, as_auth::Error> {
        let peer = self.authority.attest(chain, SystemClock.now())?;
        match &self.responder {
            Some(responder) => responder.check(chain, SystemClock.now()).await.map(|()| peer),
            None => Ok(peer),
        }
    }

    async fn load_own(&self) -> Result<ChannelCertificate, Error> {
        let CaSettings { certificate: path, key, .. } = &self.settings;
        let chain = files::certificates(path)?;
        if named_peer(&chain[0]).as_ref() != Some(self.identity.id()) {
            return Err(unusable(path)(format!("its common name must be {}", multibase(self.identity.public_key()))));
        }
        self.check(&chain).await.map_err(unusable(path))?;
        let secret = as_identity::files::private_key(key).map_err(unusable(key))?;
        let mut chain = chain.into_iter().map(Vec::from);
        let (certificate, key) = (chain.next().unwrap_or_default(), secret.secret_der().into());
        Ok(ChannelCertificate { certificate, intermediates: chain.collect(), key })
    }

    async fn load_lists(&self) -> Result<(), Error> {
        let mut lists = Vec::new();
        for source in &self.settings.crls {
            let bytes = match self.fetcher.as_ref().filter(|_| is_url(source)) {
                Some(fetcher) => fetcher.get(source, LIST_BYTES).await.map_err(failed)?,
                None => std::fs::read(source).map_err(unusable(Path::new(source)))?.into(),
            };
            // Authorities publish them in DER, and people keep them in PEM.
            let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            let pem: Vec<_> =
                CertificateRevocationListDer::pem_slice_iter(text).flatten().map(|der| der.to_vec().into()).collect();
            lists.extend(if pem.is_empty() { vec![bytes] } else { pem });
        }
        self.authority.set_lists(lists).map_err(|error| failed(format!("a revocation list cannot be used: {error}")))
    }
}

#[async_trait]
impl Attestor for Certificates {
    async fn attest(&self, chain: &[Bytes]) -> Option<PeerId> {
        let checked = self.check(chain).await;
        if let (Err(error), Some(local), Some(peer)) =
            (&checked, self.local.get(), chain.first().and_then(|it| named_peer(it)))
        {
            local.notice(format!("refused the certificate of {peer}: {error}"));
        }
        checked.ok()
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Setting(format!("{error}; check [security.ca]"))
}
