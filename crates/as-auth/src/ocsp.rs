//! Asking an authority's OCSP responder whether a channel certificate is still good.

use std::collections::BTreeMap;
use std::sync::Arc;

use as_fetch::Fetcher;
use as_identity::{Authority, Untrusted};
use as_wire::{Bytes, Millis, millis};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use parking_lot::Mutex;
use rustls_pki_types::CertificateDer;
use x509_cert::Certificate;
use x509_cert::der::asn1::{Null, ObjectIdentifier, OctetString};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::ExtendedKeyUsage;
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_ocsp::{BasicOcspResponse, CertId, CertStatus, OcspRequest, OcspResponse, Request, TbsRequest};

use crate::Error;

const SHA1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.14.3.2.26");
const OCSP_SIGNING: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.9");
const ANSWER_BYTES: usize = 64 << 10;
/// How far the responder's clock may differ, and how long an answer that names no next update holds.
const LEEWAY: Millis = 300_000;
const REMEMBERED: usize = 4096;

/// One responder, and the certificates that it has called good.
pub struct Responder {
    url: String,
    fetcher: Fetcher,
    authority: Arc<Authority>,
    /// By leaf: its chain, and until when the answer holds.
    good: Mutex<BTreeMap<Bytes, (Vec<Bytes>, Millis)>>,
}

/// The question about one certificate.
pub struct Question {
    id: CertId,
    issuer: Certificate,
}

impl Responder {
    /// The responder at `url`, for certificates under `authority`.
    pub fn new(url: &str, fetcher: Fetcher, authority: Arc<Authority>) -> Self {
        Self { url: url.into(), fetcher, authority, good: Mutex::default() }
    }

    /// Fails unless the responder calls a chain's leaf good, now or in an answer that still holds.
    pub async fn check(&self, chain: &[Bytes], now: Millis) -> Result<(), Error> {
        let holds = chain.first().and_then(|leaf| Some(self.good.lock().get(leaf)?.1)).is_some_and(|until| now < until);
        if holds { Ok(()) } else { self.ask(chain, now).await }
    }

    /// Asks again about every certificate that was good. The authority learns of each that is revoked.
    pub async fn refresh(&self, now: Millis) -> Result<(), Error> {
        let chains: Vec<_> = {
            let mut good = self.good.lock();
            good.retain(|_, (chain, _)| {
                !matches!(self.authority.attest(chain, now), Err(Untrusted::Expired | Untrusted::Revoked))
            });
            good.values().map(|(chain, _)| chain.clone()).collect()
        };
        for chain in chains {
            if let Err(unreachable @ Error::Fetch(_)) = self.ask(&chain, now).await {
                return Err(unreachable);
            }
        }
        Ok(())
    }

    async fn ask(&self, chain: &[Bytes], now: Millis) -> Result<(), Error> {
        let question =
            Question::new(chain, self.authority.roots()).ok_or(Error::Responder("cannot be asked about it"))?;
        let answer = self.fetcher.post(&self.url, "application/ocsp-request", question.encode(), ANSWER_BYTES).await?;
        let (verdict, good) = (question.judge(&answer, now), &mut *self.good.lock());
        if verdict == Err(Untrusted::Revoked.into()) {
            self.authority.withdraw(&chain[0]);
        }
        if good.len() >= REMEMBERED && !good.contains_key(&chain[0]) {
            good.pop_first();
        }
        verdict.map(|until| _ = good.insert(chain[0].clone(), (chain.into(), until)))
    }
}

impl Question {
    /// The question about a chain's leaf, whose issuer is in the chain or among `roots`.
    pub fn new(chain: &[Bytes], roots: &[Bytes]) -> Option<Self> {
        let (leaf, rest) = chain.split_first()?;
        let leaf = Certificate::from_der(leaf).ok()?;
        let issuer =
            rest.iter().chain(roots).flat_map(|der| Certificate::from_der(der)).find(|it| has_issued(it, &leaf))?;
        let hash = |bytes: &[u8]| OctetString::new(digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref()).ok();
        let id = CertId {
            hash_algorithm: AlgorithmIdentifierOwned { oid: SHA1, parameters: Some(Null.into()) },
            issuer_name_hash: hash(&leaf.tbs_certificate.issuer.to_der().ok()?)?,
            issuer_key_hash: hash(issuer.tbs_certificate.subject_public_key_info.subject_public_key.raw_bytes())?,
            serial_number: leaf.tbs_certificate.serial_number,
        };
        Some(Self { id, issuer })
    }

    /// The request, in DER.
    pub fn encode(&self) -> Vec<u8> {
        let request_list = vec![Request { req_cert: self.id.clone(), single_request_extensions: None }];
        let request =
            OcspRequest { tbs_request: TbsRequest { request_list, ..Default::default() }, optional_signature: None };
        request.to_der().expect("a request is a few small fields")
    }

    /// Until when the certificate is good, by an answer that the issuer or its delegate has signed.
    pub fn judge(&self, answer: &[u8], now: Millis) -> Result<Millis, Error> {
        let read = || {
            let basic =
                BasicOcspResponse::from_der(OcspResponse::from_der(answer).ok()?.response_bytes?.response.as_bytes())
                    .ok()?;
            Some((basic.tbs_response_data.to_der().ok()?, basic))
        };
        let (signed, basic) = read().ok_or(Error::Responder("gives no answer that can be read"))?;
        let delegates = basic.certs.iter().flatten().take(4).filter(|it| self.is_delegate(it, now));
        if ![&self.issuer]
            .into_iter()
            .chain(delegates)
            .any(|signer| has_signed(signer, &signed, basic.signature.raw_bytes()))
        {
            return Err(Error::Responder("is not one that its issuer has appointed"));
        }
        let about = |id: &CertId| (id.issuer_name_hash.clone(), id.issuer_key_hash.clone(), id.serial_number.clone());
        let single = basic.tbs_response_data.responses.iter().find(|it| about(&it.cert_id) == about(&self.id));
        let single = single.ok_or(Error::Responder("answers about another certificate"))?;
        let made = millis(single.this_update.0.to_unix_duration());
        let until = single.next_update.map_or(made + LEEWAY, |next| millis(next.0.to_unix_duration()));
        match single.cert_status {
            CertStatus::Revoked(_) => Err(Untrusted::Revoked.into()),
            CertStatus::Unknown(_) => Err(Error::Responder("does not know it")),
            CertStatus::Good(_) if (made - LEEWAY..until).contains(&now) => Ok(until),
            CertStatus::Good(_) => Err(Error::Responder("gives an answer that is out of date")),
        }
    }

    fn is_delegate(&self, signer: &Certificate, now: Millis) -> bool {
        let (fields, dates) = (&signer.tbs_certificate, signer.tbs_certificate.validity);
        fields.get::<ExtendedKeyUsage>().is_ok_and(|usage| usage.is_some_and(|(_, it)| it.0.contains(&OCSP_SIGNING)))
            && (millis(dates.not_before.to_unix_duration())..=millis(dates.not_after.to_unix_duration())).contains(&now)
            && has_issued(&self.issuer, signer)
    }
}

fn has_issued(issuer: &Certificate, subject: &Certificate) -> bool {
    issuer.tbs_certificate.subject == subject.tbs_certificate.issuer
        && subject
            .tbs_certificate
            .to_der()
            .is_ok_and(|signed| has_signed(issuer, &signed, subject.signature.raw_bytes()))
}

fn has_signed(signer: &Certificate, message: &[u8], signature: &[u8]) -> bool {
    let der = CertificateDer::from(signer.to_der().unwrap_or_default());
    webpki::EndEntityCert::try_from(&der).is_ok_and(|signer| {
        webpki::ALL_VERIFICATION_ALGS
            .iter()
            .any(|&algorithm| signer.verify_signature(algorithm, message, signature).is_ok())
    })
}
