//! DER: channel certificates, an authority's certificates and revocation lists, and OCSP answers.

use std::sync::LazyLock;
use std::time::Duration;

use as_auth::Question;
use as_identity::channel::{ChannelCertificate, attested_peer, named_peer};
use as_identity::{Authority, Identity};
use as_wire::ad::Evidence;
use as_wire::{Bytes, multibase};
use rcgen::{BasicConstraints, CertificateParams, CertificateRevocationListParams, DnType, ExtendedKeyUsagePurpose};
use rcgen::{IsCa, Issuer, KeyIdMethod, KeyPair, RevocationReason, RevokedCertParams, date_time_ymd};
use x509_cert::Certificate;
use x509_cert::der::asn1::{BitString, GeneralizedTime, OctetString};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode, Header, Reader, SliceReader};
use x509_ocsp::{BasicOcspResponse, CertStatus, OcspGeneralizedTime, OcspRequest, OcspResponse, OcspResponseStatus};
use x509_ocsp::{ResponderId, ResponseBytes, ResponseData, RevokedInfo, SingleResponse};

use crate::golden::{self, NOW, OTHER, PEER};

/// `OTHER` is the authority, and has certified and then revoked `PEER`.
struct Issued {
    root: Bytes,
    leaf: Bytes,
    list: Bytes,
    question: Question,
}

static ISSUED: LazyLock<Issued> = LazyLock::new(|| issue().expect("the parameters are sound"));

pub(crate) fn run(input: &[u8]) {
    let Issued { root, leaf, list, question } = &*ISSUED;
    let (roots, input) = (std::slice::from_ref(root), Bytes::copy_from_slice(input));
    assert!(attested_peer(&input).is_none_or(|peer| Some(peer) == named_peer(&input)));
    _ = (question.judge(&input, NOW), Authority::new(vec![input.clone()]));

    let (authority, signed) = (Authority::new(roots.into()).expect("the root is sound"), signed_by(&OTHER, &input));
    let forged = signed_by(&PEER, &input);
    attested_peer(&forged);
    assert!(authority.attest(std::slice::from_ref(&forged), NOW).is_err());
    assert!(
        question.judge(&answer(&forged), NOW).is_err()
            || BasicOcspResponse::from_der(&forged).is_ok_and(|it| it.certs.is_some())
    );
    assert!(!authority.proves(&Evidence { chain: vec![leaf.clone()], crl: Some(forged) }, PEER.id(), NOW));

    assert!(question.judge(&answer(&signed), NOW).ok().is_none_or(|until| until > NOW));
    for chain in [vec![signed.clone()], vec![leaf.clone(), signed.clone()]] {
        assert!(authority.attest(&chain, NOW).ok().is_none_or(|peer| Some(peer) == named_peer(&chain[0])));
        Question::new(&chain[..1], roots).as_ref().map(Question::encode);
        authority.proves(&Evidence { chain, crl: Some(list.clone()) }, PEER.id(), NOW);
    }
    if authority.set_lists(vec![signed]).is_ok()
        && let Some((peer, evidence)) = authority.evidence_against(std::slice::from_ref(leaf), NOW)
    {
        assert!(authority.proves(&evidence, &peer, NOW) && authority.attest(&evidence.chain, NOW).is_err());
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let Issued { root, leaf, list, question } = &*ISSUED;
    let own = ChannelCertificate::issue(&PEER, NOW, &mut golden::rng()).expect("the time is sound").certificate;
    let answers = answers().expect("the parameters are sound");
    assert!(question.judge(&answer(&answers[0]), NOW).is_ok());
    [own, root.to_vec(), leaf.to_vec(), list.to_vec(), answer(&answers[0])].into_iter().chain(answers).collect()
}

/// Certificates, lists and answers all start with what is signed, the algorithm, and then the signature.
fn signed_by(signer: &Identity, der: &Bytes) -> Bytes {
    let sign = || {
        let mut reader = SliceReader::new(der).ok()?;
        Header::decode(&mut reader).ok()?;
        let (signed, _, _) = (reader.tlv_bytes().ok()?, reader.tlv_bytes().ok()?, reader.tlv_bytes().ok()?);
        let end = usize::try_from(reader.position()).ok()?;
        Some([&der[..end.checked_sub(64)?], &signer.sign(signed), &der[end..]].concat().into())
    };
    sign().unwrap_or_default()
}

fn answer(basic: &[u8]) -> Vec<u8> {
    let bytes = |response| ResponseBytes { response_type: BasicOcspResponse::OID, response };
    let response_bytes = OctetString::new(basic).ok().map(bytes);
    OcspResponse { response_status: OcspResponseStatus::Successful, response_bytes }.to_der().unwrap_or_default()
}

fn issue() -> Result<Issued, rcgen::Error> {
    let key = |identity: &Identity| KeyPair::try_from(identity.to_pkcs8());
    let (mut root, mut leaf) = (CertificateParams::default(), CertificateParams::default());
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    leaf.distinguished_name.push(DnType::CommonName, multibase(PEER.public_key()));
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::OcspSigning];
    leaf.serial_number = Some(7.into());
    let (issuer, since) = (Issuer::from_params(&root, key(&OTHER)?), date_time_ymd(2026, 1, 1));
    let reason_code = Some(RevocationReason::KeyCompromise);
    let revoked =
        RevokedCertParams { serial_number: 7.into(), revocation_time: since, reason_code, invalidity_date: None };
    let list = CertificateRevocationListParams {
        this_update: since,
        next_update: date_time_ymd(2028, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![revoked],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    let list = Bytes::copy_from_slice(list.signed_by(&issuer)?.der());
    let leaf = Bytes::copy_from_slice(leaf.signed_by(&key(&PEER)?, &issuer)?.der());
    let root = Bytes::copy_from_slice(root.self_signed(&key(&OTHER)?)?.der());
    let question = Question::new(&[leaf.clone(), root.clone()], &[]).expect("the root issued the leaf");
    Ok(Issued { root, leaf, list, question })
}

/// Good, revoked, and good by the word of a delegate.
fn answers() -> x509_cert::der::Result<Vec<Vec<u8>>> {
    let time = OcspGeneralizedTime(GeneralizedTime::from_unix_duration(Duration::from_millis(NOW.unsigned_abs()))?);
    let (leaf, asked) = (Certificate::from_der(&ISSUED.leaf)?, OcspRequest::from_der(&ISSUED.question.encode())?);
    let revoked = CertStatus::revoked(RevokedInfo { revocation_time: time, revocation_reason: None });
    let basic = |(cert_status, signer, certs): (_, &Identity, _)| {
        let cert_id = asked.tbs_request.request_list[0].req_cert.clone();
        let tbs_response_data = ResponseData {
            version: Default::default(),
            responder_id: ResponderId::ByName(leaf.tbs_certificate.issuer.clone()),
            produced_at: time,
            responses: vec![SingleResponse {
                cert_id,
                cert_status,
                this_update: time,
                next_update: None,
                single_extensions: None,
            }],
            response_extensions: None,
        };
        let signature = BitString::from_bytes(&signer.sign(&tbs_response_data.to_der()?))?;
        BasicOcspResponse { tbs_response_data, signature_algorithm: leaf.signature_algorithm.clone(), signature, certs }
            .to_der()
    };
    let cases = [
        (CertStatus::good(), &*OTHER, None),
        (revoked, &OTHER, None),
        (CertStatus::good(), &PEER, Some(vec![leaf.clone()])),
    ];
    cases.into_iter().map(basic).collect()
}
