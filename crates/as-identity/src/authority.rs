//! An organisation's certificate authority: which channel certificates it stands behind, and proof that it has
//! withdrawn one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use as_wire::ad::Evidence;
use as_wire::{Bytes, Millis, PeerId, sha256};
use parking_lot::RwLock;
use rustls_pki_types::{CertificateDer, TrustAnchor, UnixTime};
use webpki::{
    CertRevocationList, EndEntityCert, ExpirationPolicy, KeyUsage, OwnedCertRevocationList, RevocationCheckDepth,
    RevocationOptionsBuilder, RevocationReason,
};

use crate::channel::named_peer;

const MAX_CHAIN: usize = 4;
const EVIDENCE_LIST_BYTES: usize = 64 << 10;

/// The roots that a peer trusts, with their revocation lists as last loaded.
pub struct Authority {
    roots: Vec<Bytes>,
    anchors: Vec<TrustAnchor<'static>>,
    lists: RwLock<Vec<List>>,
    /// By issuer, the date of the newest list whose signature has held.
    newest: RwLock<BTreeMap<Vec<u8>, i64>>,
    /// The hashes of certificates that a responder has reported revoked.
    withdrawn: RwLock<BTreeSet<[u8; 32]>>,
    version: AtomicU64,
}

struct List {
    der: Bytes,
    parsed: CertRevocationList<'static>,
    made: i64,
}

/// Why a certificate or a list is not trusted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Untrusted {
    /// The authority has revoked the certificate.
    #[error("it has been revoked")]
    Revoked,
    /// The certificate is outside its dates.
    #[error("it has expired, or is not yet valid")]
    Expired,
    /// A list is past its next update, so it may lack a revocation.
    #[error("the revocation list is out of date")]
    StaleList,
    /// A list is older than one that has been used, so it may lack a revocation.
    #[error("the revocation list is older than the last one")]
    OlderList,
    /// The certificate does not name a peer.
    #[error("its common name is not a peer's key")]
    Unnamed,
    /// Anything else, in the verifier's words.
    #[error("it does not verify ({0})")]
    Invalid(String),
}

impl Authority {
    /// Trusts these root certificates, in DER.
    pub fn new(roots: Vec<Bytes>) -> Result<Self, Untrusted> {
        let anchor = |der: &Bytes| Ok(webpki::anchor_from_trusted_cert(&der[..].into())?.to_owned());
        let anchors = roots.iter().map(anchor).collect::<Result<_, Untrusted>>()?;
        let (lists, newest, withdrawn, version) = Default::default();
        Ok(Self { roots, anchors, lists, newest, withdrawn, version })
    }

    /// The root certificates.
    pub fn roots(&self) -> &[Bytes] {
        &self.roots
    }

    /// Replaces the revocation lists. With any, each issuer in a chain must have one, and it must be up to date.
    pub fn set_lists(&self, lists: Vec<Bytes>) -> Result<(), Untrusted> {
        if !self.lists.read().iter().map(|list| &list.der).eq(&lists) {
            let lists: Vec<_> = lists.into_iter().map(List::read).collect::<Result<_, _>>()?;
            if lists.iter().any(|list| self.newest.read().get(list.parsed.issuer()) > Some(&list.made)) {
                return Err(Untrusted::OlderList);
            }
            *self.lists.write() = lists;
            self.version.fetch_add(1, Ordering::Release);
        }
        Ok(())
    }

    /// Treats a certificate as revoked, as a responder has said it is.
    pub fn withdraw(&self, certificate: &[u8]) {
        self.version.fetch_add(self.withdrawn.write().insert(sha256(certificate)).into(), Ordering::Release);
    }

    /// Rises whenever a verdict may have changed for a reason other than time.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// The peer that a chain attests, leaf first, once a handshake has proved the leaf's key.
    pub fn attest(&self, chain: &[Bytes], now: Millis) -> Result<PeerId, Untrusted> {
        if chain.first().is_some_and(|leaf| self.withdrawn.read().contains(&sha256(leaf))) {
            return Err(Untrusted::Revoked);
        }
        let lists = self.lists.read();
        let parsed: Vec<_> = lists.iter().map(|list| &list.parsed).collect();
        let peer = self.verify(chain, &parsed, RevocationCheckDepth::Chain, now)?;
        let leaf = CertificateDer::from(&chain[0][..]);
        let leaf = EndEntityCert::try_from(&leaf)?;
        if let Some(used) = lists.iter().find(|list| list.parsed.issuer() == leaf.issuer()) {
            self.newest.write().insert(leaf.issuer().into(), used.made);
        }
        Ok(peer)
    }

    /// The peer whose identity a list withdraws along with this chain, and the proof for other members.
    pub fn evidence_against(&self, chain: &[Bytes], now: Millis) -> Option<(PeerId, Evidence)> {
        self.lists.read().iter().find_map(|List { der, parsed, .. }| {
            let peer = self.expelled(chain, parsed, now)?;
            Some((peer, Evidence { chain: chain.into(), crl: (der.len() <= EVIDENCE_LIST_BYTES).then(|| der.clone()) }))
        })
    }

    /// Whether `evidence` shows that the authority had withdrawn the identity of `peer` by the time `at`.
    pub fn proves(&self, Evidence { chain, crl }: &Evidence, peer: &PeerId, at: Millis) -> bool {
        let carried = crl.as_ref().filter(|der| der.len() <= EVIDENCE_LIST_BYTES).and_then(|der| parse_list(der).ok());
        let held = self.lists.read();
        let mut lists = carried.iter().chain(held.iter().map(|list| &list.parsed));
        lists.any(|list| self.expelled(chain, list, at).as_ref() == Some(peer))
    }

    /// A certificate that was only replaced, or is on hold, says nothing against its peer.
    fn expelled(&self, chain: &[Bytes], list: &CertRevocationList<'_>, at: Millis) -> Option<PeerId> {
        use RevocationReason::{CaCompromise, CessationOfOperation, KeyCompromise, PrivilegeWithdrawn, Unspecified};
        let leaf = CertificateDer::from(&chain.first()?[..]);
        let entry = list.find_serial(EndEntityCert::try_from(&leaf).ok()?.serial()).ok()??;
        let final_word = matches!(
            entry.reason_code,
            None | Some(Unspecified | KeyCompromise | CaCompromise | PrivilegeWithdrawn | CessationOfOperation)
        );
        let verify = |lists| self.verify(chain, lists, RevocationCheckDepth::EndEntity, at);
        let lists = [list];
        let listed = final_word && entry.revocation_date <= unix(at) && verify(&lists[..]) == Err(Untrusted::Revoked);
        listed.then(|| verify(&[]).ok())?
    }

    fn verify(
        &self,
        chain: &[Bytes],
        lists: &[&CertRevocationList<'_>],
        depth: RevocationCheckDepth,
        at: Millis,
    ) -> Result<PeerId, Untrusted> {
        let chain: Vec<_> = chain.iter().take(MAX_CHAIN).map(|der| CertificateDer::from(&der[..])).collect();
        let (leaf, intermediates) = chain.split_first().ok_or(Untrusted::Unnamed)?;
        let revocation = RevocationOptionsBuilder::new(lists).ok();
        let revocation =
            revocation.map(|it| it.with_depth(depth).with_expiration_policy(ExpirationPolicy::Enforce).build());
        EndEntityCert::try_from(leaf)?.verify_for_usage(
            webpki::ALL_VERIFICATION_ALGS,
            &self.anchors,
            intermediates,
            unix(at),
            KeyUsage::client_auth(),
            revocation,
            None,
        )?;
        named_peer(leaf).ok_or(Untrusted::Unnamed)
    }
}

impl List {
    fn read(der: Bytes) -> Result<Self, Untrusted> {
        let parsed = parse_list(&der)?;
        let (_, fields) = x509_parser::parse_x509_crl(&der).map_err(|error| Untrusted::Invalid(error.to_string()))?;
        Ok(Self { made: fields.last_update().timestamp(), der: der.clone(), parsed })
    }
}

impl std::fmt::Debug for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Authority").field("roots", &self.roots.len()).finish_non_exhaustive()
    }
}

impl From<webpki::Error> for Untrusted {
    fn from(error: webpki::Error) -> Self {
        match error {
            webpki::Error::CertRevoked => Self::Revoked,
            webpki::Error::CertExpired { .. } | webpki::Error::CertNotValidYet { .. } => Self::Expired,
            webpki::Error::CrlExpired { .. } => Self::StaleList,
            other => Self::Invalid(other.to_string()),
        }
    }
}

fn parse_list(der: &[u8]) -> Result<CertRevocationList<'static>, Untrusted> {
    Ok(OwnedCertRevocationList::from_der(der)?.into())
}

fn unix(at: Millis) -> UnixTime {
    UnixTime::since_unix_epoch(Duration::from_millis(at.max(0).unsigned_abs()))
}
