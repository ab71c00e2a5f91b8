use as_identity::Identity;
use as_space::{Error, Refused, Replica};
use as_store::MemoryStore;
use as_wire::space::{Claim, Delta, SignedClaim, State};
use as_wire::{Bytes, Kept, Stamp, Wire};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::*;

fn vector(name: &str) -> Bytes {
    hex::decode(text(name)).unwrap().into()
}

fn text(name: &str) -> String {
    let vectors: serde_json::Value = serde_json::from_str(include_str!("../../../../golden/wire-v3.json")).unwrap();
    vectors[name].as_str().unwrap().into()
}

fn written() -> State {
    State::clone(&Delta::from_bytes(&vector("delta_cbor")).unwrap().state.unwrap())
}

fn replica() -> Replica {
    Replica::new(Arc::new(MemoryStore::default()), &text("group_id").parse().unwrap(), "tasks", Vec::new())
}

/// A claim on the written entry, and its completion.
fn take(seed: u8, epoch: i64, bid: f64, late: i64, lasts: i64) -> (Claim, Bytes, Bytes) {
    let (key, state) = (Identity::from_seed(&[seed; 32]), written());
    let (entry, space, holder) = (state.record.id, state.record.space.clone(), key.id().agent("w").unwrap());
    let stamp = Stamp { millis: state.lease_stamp.millis + late, ..state.lease_stamp.clone() };
    let claim = Claim { entry, space, epoch, expires: stamp.millis + lasts, stamp, holder, bid };
    let signed = SignedClaim {
        signature: key.sign(&claim.to_bytes()),
        claim: claim.clone(),
        holder_key: *key.public_key(),
        certificate: None,
    };
    let completed = State { completed: true, ..state };
    let completed = Kept::new(State { signature: key.sign(&completed.signed_bytes()), ..completed });
    (claim, Delta::encode(None, Some(&signed)), Delta::encode(Some(&completed), Some(&signed)))
}

/// The one digest that every order of `deltas` gives.
fn converged(mut deltas: Vec<Bytes>) -> String {
    let (mut rng, now) = (StdRng::seed_from_u64(1), written().lease_stamp.millis);
    let mut digests = std::collections::BTreeSet::new();
    for _ in 0..60 {
        let mut replica = replica();
        deltas.shuffle(&mut rng);
        deltas.iter().for_each(|delta| _ = replica.accept(delta, now).unwrap());
        assert!(deltas.iter().all(|delta| replica.accept(delta, now) == Ok(false)), "merging twice changes nothing");
        digests.insert(replica.digest().unwrap().unwrap());
    }
    assert_eq!(digests.len(), 1, "{digests:?}");
    String::from_utf8(digests.pop_first().unwrap().into()).unwrap()
}

#[test]
fn the_lattice_ranks_by_epoch_then_bid_then_stamp_then_expiry() {
    let rising = [
        take(1, 1, -5.0, 0, 9),
        take(1, 2, 1.0, 0, 9),
        take(1, 2, 0.0, 0, 9),
        take(2, 2, -0.0, 5, 9),
        take(3, 2, -0.0, 4, 9),
        take(3, 2, -0.0, 4, 10),
    ];
    for count in 2..=rising.len() {
        let digest =
            converged(rising[..count].iter().map(|take| take.1.clone()).chain([vector("delta_cbor")]).collect());
        assert!(digest.contains(&rising[count - 1].0.digest_text()), "{digest}");
    }
}

#[test]
fn a_completion_stands_whatever_claim_comes_later_and_every_order_converges() {
    let (first, better, later) = (take(1, 1, 0.0, 9, 9), take(2, 1, 0.0, 3, 9), take(3, 7, 0.0, 0, 9));
    let states = ["delta_cbor", "delta_renew_cbor", "delta_cancel_cbor"].map(vector);
    let digest = converged([&states[..], &[first.1, first.2, better.2, later.1]].concat());
    assert!(digest.contains(&better.0.digest_text()), "{digest}");

    let (state, renewed) = (written(), Delta::from_bytes(&states[1]).unwrap().state.unwrap());
    let merged = as_wire::space::state_hash(&state.adds, &state.adds, &renewed.lease_stamp, true);
    assert!(digest.ends_with(&format!("={merged:x}\n")), "{digest}");
}

#[test]
fn another_record_cannot_take_over_an_id() {
    let (mut replica, key, mut state) =
        (replica(), Identity::from_pkcs8(&vector("private_key_pkcs8")).unwrap(), written());
    let now = state.lease_stamp.millis;
    replica.accept(&vector("delta_cbor"), now).unwrap();
    (state.record.payload, state.lease_stamp.counter) = (Some(true.to_bytes()), 99);
    (state.record.signature, state.signature) =
        (key.sign(&state.record.signed_bytes()), key.sign(&state.signed_bytes()));
    let refusal = replica.accept(&Delta::encode(Some(&Kept::new(state)), None), now);
    assert_eq!(refusal, Err(Error::Refused(Refused::Rule("another entry has that id"))));
}

#[test]
fn a_collectable_entry_is_not_taken_in_again() {
    let state = written();
    let horizon = state.lease.expires + 2 * (state.lease.expires - state.lease_stamp.millis);
    assert_eq!([horizon - 1, horizon].map(|now| replica().accept(&vector("delta_cbor"), now)), [Ok(true), Ok(false)]);
}
