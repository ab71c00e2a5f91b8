//! Keys, signatures and certificates.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use as_identity::channel::{ChannelCertificate, attested_peer};
use as_identity::{Identity, SignatureBatch, Unverified, authenticate, keystore, verify};
use as_wire::message::Message;
use as_wire::{Bytes, Envelope, Frame, GroupId, multibase};

fn identity(seed: u8) -> Identity {
    Identity::from_seed(&[seed; 32])
}

#[test]
fn a_keystore_keeps_its_identity_private() {
    let dir = tempfile::tempdir().unwrap();
    let open = || keystore::open(&dir.path().join("keys"), &mut rand::rng()).unwrap();
    assert_eq!(open().id(), open().id());
    assert_eq!(fs::metadata(dir.path().join("keys/peer.key")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_damaged_keystore_is_named_and_left_alone() {
    let damage: [(&str, Option<&[u8]>, &str); 4] = [
        ("peer.key", Some(b"junk"), "not an Ed25519 key"),
        ("peer.pub", Some(&[1; 32]), "does not match"),
        ("peer.key", None, "peer.key is missing"),
        ("peer.pub", None, "peer.pub is missing"),
    ];
    for (file, content, words) in damage {
        let dir = tempfile::tempdir().unwrap();
        let (keys, path) = (dir.path().join("keys"), dir.path().join("keys").join(file));
        keystore::open(&keys, &mut rand::rng()).unwrap();
        content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
        let error = keystore::open(&keys, &mut rand::rng()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert_eq!(fs::read(&path).ok().as_deref(), content);
    }
}

#[test]
fn a_batch_condemns_only_the_bad_signatures() {
    let (keys, mut batch) = ([identity(1), identity(2)], SignatureBatch::default());
    let sound = |number: usize| ![3, 1500].contains(&number);
    for number in 0..2100 {
        let (key, message) = (&keys[number % 2], Bytes::from(number.to_string()));
        batch.push(*key.public_key(), message.clone(), key.sign(if sound(number) { &message } else { b"other" }));
    }
    assert_eq!(batch.verify(), (0..2100).map(sound).collect::<Vec<_>>());
}

#[test]
fn a_key_of_small_order_signs_nothing() {
    // Under the neutral point as a key, the neutral point and a zero scalar satisfy the equation for any message.
    let (key, signature) = (std::array::from_fn(|at| u8::from(at == 0)), std::array::from_fn(|at| u8::from(at == 0)));
    let mut batch = SignatureBatch::default();
    (0..2).for_each(|_| batch.push(key, Bytes::new(), signature));
    assert!(!verify(&key, b"", &signature));
    assert_eq!(batch.verify(), [false, false]);
}

#[test]
fn a_bare_frame_is_believed_only_from_the_attested_peer() {
    let (sender, other) = (identity(1), identity(2));
    let envelope =
        Envelope::new(GroupId::of(b"g"), sender.id().clone(), None, "1:0:n".parse().unwrap(), &Message::GroupAdWant);
    let frames = vec![Frame::bare(envelope.clone()), other.sign_frame(envelope.clone()), sender.sign_frame(envelope)];
    let verdicts = |attested| authenticate(frames.clone(), attested).into_iter().map(Result::err).collect::<Vec<_>>();
    assert_eq!(verdicts(Some(sender.id())), [None, Some(Unverified::WrongKey), None]);
    assert_eq!(verdicts(Some(other.id())), [Some(Unverified::Unattested), Some(Unverified::WrongKey), None]);
}

#[test]
fn a_channel_certificate_has_the_published_form_and_attests_only_its_signer() {
    let peer = identity(1);
    let der = ChannelCertificate::issue(&peer, 1_798_761_600_000, &mut rand::rng()).unwrap().certificate;
    let (_, parsed) = x509_parser::parse_x509_certificate(&der).unwrap();
    assert_eq!(parsed.subject().to_string(), format!("CN={}", multibase(peer.public_key())));
    assert_eq!((parsed.issuer(), parsed.extensions().len(), parsed.raw_serial().len()), (parsed.subject(), 0, 9));
    assert_eq!(parsed.public_key().algorithm.algorithm.to_id_string(), "1.2.840.10045.2.1");
    assert_eq!(attested_peer(&der).as_ref(), Some(peer.id()));

    let subject_key = parsed.public_key().raw;
    let mut swapped = der.clone();
    swapped[der.windows(subject_key.len()).position(|it| it == subject_key).unwrap() + subject_key.len() - 1] ^= 1;
    assert_eq!(attested_peer(&swapped), None);
}
