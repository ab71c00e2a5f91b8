//! Vectors of a session, whose key is derived from the specification, and trials of the frames on a link.

use agentspaces::identity::session::Session;
use agentspaces::wire::message::{Message, Ping, Rumor, SessionHello};
use agentspaces::wire::{Bytes, Envelope, Frame, PeerId, Stamp, Wire};
use anyhow::{Result, anyhow};
use hkdf::Hkdf;
use sha2::Sha256;
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use super::trials::{Step, elsewhere, peer_ad, step};
use super::{Kit, NOW, secret};

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    let (a, b) = (kit.peer.id().clone(), kit.other.id().clone());
    let (hello, answer) = (side(kit, "a", &b), side(kit, "b", &a));
    let mut sides = [(a.as_str(), &hello.nonce), (b.as_str(), &answer.nonce)];
    sides.sort();
    let ([(low, first), (high, second)], mut key) = (sides, [0; 32]);
    let info = [format!("agentspaces session v1{low}\0{high}\0").as_bytes(), first, second].concat();
    let shared = x25519(secret("session a"), answer.ephemeral_key);
    Hkdf::<Sha256>::new(None, &shared).expand(&info, &mut key).map_err(|error| anyhow!("{error}"))?;

    let ping = Envelope::new(kit.group.clone(), a, Some(b.clone()), kit.stamp(), &Message::Ping(Ping::new(1)));
    let tagged = Session::new(b, &key).tag(ping);
    kit.cbor("session_hello", &hello);
    kit.cbor("session_answer", &SessionHello { echo: Some(hello.nonce.clone()), ..answer });
    kit.bytes("session_key", key);
    kit.cbor("session_envelope", &tagged.envelope);
    kit.cbor("session_frame", &tagged);
    trials(kit, &hello, &tagged);
    Ok(())
}

fn side(kit: &mut Kit, side: &str, remote: &PeerId) -> SessionHello {
    let (scalar, nonce) = (secret(&format!("session {side}")), secret(&format!("nonce {side}")));
    let ephemeral_key = x25519(scalar, X25519_BASEPOINT_BYTES);
    kit.bytes(&format!("session_{side}_scalar"), scalar);
    kit.bytes(&format!("session_{side}_public"), ephemeral_key);
    kit.bytes(&format!("session_{side}_nonce"), nonce);
    SessionHello { ephemeral_key, nonce: Bytes::copy_from_slice(&nonce), remote: remote.clone(), echo: None }
}

/// The receiver agrees a key of its own, so `tagged` is of another session.
fn trials(kit: &mut Kit, hello: &SessionHello, tagged: &Frame) {
    let ((peer, _, stranger), ping) = (kit.cast(), &tagged.envelope);
    let third = stranger.id();
    let envelope = |counter, message| {
        let stamp = Stamp { counter, ..ping.stamp.clone() };
        Envelope::new(ping.group.clone(), ping.from.clone(), None, stamp, &message)
    };
    let aged = |it: &Envelope, age| Envelope { stamp: Stamp { millis: NOW - age, ..it.stamp.clone() }, ..it.clone() };
    let signed = |it: &Envelope| step("frame", peer.sign_frame(it.clone()).to_bytes());
    let forged = |it: &Envelope| -> Step {
        let frame = Frame { sender_key: Some(*peer.public_key()), ..stranger.sign_frame(it.clone()) };
        step("frame", frame.to_bytes())
    };
    let payload = peer.sign_ad(&peer_ad(&peer, &ping.group, NOW)).to_bytes();
    let rumor = Rumor { stream: "peers".into(), item: format!("peer:{}:{NOW}", peer.id()), hops: 6, payload };
    let joined = signed(&envelope(1, Message::Rumor(rumor)));

    let (sound, foreign) = (signed(ping), signed(&Envelope { group: elsewhere(), ..ping.clone() }));
    let redirected = signed(&Envelope { to: Some(third.clone()), ..ping.clone() });
    kit.trial("signed_frame_forged", "bad_signature", &[&joined], &[&sound], &[&forged(ping)]);
    kit.trial("signed_frame_replayed", "replayed", &[&joined, &sound], &[], &[&sound]);
    kit.trial("signed_frame_back_dated", "clock", &[&joined], &[&sound], &[&signed(&aged(ping, 301_000))]);
    kit.trial("signed_frame_transplanted", "misaddressed", &[&joined], &[&sound], &[&foreign, &redirected]);

    let offer = envelope(2, Message::SessionHello(hello.clone()));
    let astray = signed(&envelope(2, Message::SessionHello(SessionHello { remote: third.clone(), ..hello.clone() })));
    let agreed = signed(&offer);
    kit.trial("session_hello_forged", "bad_signature", &[&joined], &[&agreed], &[&forged(&offer)]);
    kit.trial("session_hello_replayed", "replayed", &[&joined, &agreed], &[], &[&agreed]);
    kit.trial("session_hello_back_dated", "not answered", &[&joined], &[&agreed], &[&signed(&aged(&offer, 31_000))]);
    kit.trial("session_hello_transplanted", "not answered", &[&joined], &[&agreed], &[&astray]);

    let (given, tag) = ([&joined, &agreed], |it: &Envelope| step("tagged", it.to_bytes()));
    let (sound, posing) = (tag(ping), tag(&Envelope { from: third.clone(), ..ping.clone() }));
    let untagged = step("frame", Frame { signature: Some(Bytes::new()), ..tagged.clone() }.to_bytes());
    kit.trial("tagged_frame_forged", "bad_signature", &given, &[&sound], &[&untagged, &posing]);
    kit.trial("tagged_frame_replayed", "replayed", &[&joined, &agreed, &sound], &[], &[&sound]);
    kit.trial("tagged_frame_back_dated", "clock", &given, &[&sound], &[&tag(&aged(ping, 301_000))]);
    kit.trial("tagged_frame_transplanted", "bad_signature", &given, &[&sound], &[&step("frame", tagged.to_bytes())]);
}
