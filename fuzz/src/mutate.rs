//! Mutations that keep CBOR well formed, also inside byte strings, and that favour values at the edge of their range.

use as_wire::payload::Value;
use as_wire::{Bytes, Wire};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::golden::NOW;

const NUMBERS: &[i64] = &[i64::MIN, i32::MIN as i64, -1, 0, 1, 2, 256, i32::MAX as i64, NOW, 1 << 53, i64::MAX];
const TEXTS: &[&str] = &[
    "",
    "/",
    "é\u{10000}",
    "-1",
    "2147483647",
    "9223372036854775807",
    "-9223372036854775808",
    "1e9223372036854775807",
    "NaN",
    "PT0S",
    "PT2562047788015215H",
    "9999-12-30T22:00:00Z",
    "-009999-01-02T01:59:59Z",
    "1969-12-31T23:59:59.9995Z",
    "0:0:a",
    "9007199254740992:2147483647:a",
];

/// `input` with one change, which may bring in part of one of `seeds`.
pub fn mutate(input: &[u8], seeds: &[Vec<u8>], rng: &mut StdRng) -> Vec<u8> {
    let donor = pick(seeds, rng);
    change_bytes(input, donor, rng)
}

fn change_bytes(input: &[u8], donor: &[u8], rng: &mut StdRng) -> Vec<u8> {
    if let Some(mut value) = decode(input).filter(|_| rng.random_ratio(15, 16)) {
        change_value(&mut value, donor, rng);
        return value.to_bytes().into();
    }
    let at = rng.random_range(0..=input.len());
    let (new, replaced) = match rng.random_range(0..7) {
        0 => (vec![input.get(at).unwrap_or(&0) ^ 1 << rng.random_range(0..8)], 1),
        1 => (vec![rng.random()], rng.random_range(0..2)),
        2 => (pick(NUMBERS, rng).to_be_bytes().into(), 8),
        3 => (pick(TEXTS, rng).as_bytes().into(), rng.random_range(0..4)),
        4 => (donor[rng.random_range(0..=donor.len())..].iter().take(32).copied().collect(), 0),
        5 => (Vec::new(), rng.random_range(1..16)),
        _ => (Vec::new(), input.len()),
    };
    [&input[..at], &new, input.get(at + replaced..).unwrap_or_default()].concat()
}

fn change_value(value: &mut Value, donor: &[u8], rng: &mut StdRng) {
    let (deeper, at) = (rng.random_ratio(7, 8), |len, rng: &mut StdRng| rng.random_range(0..len));
    match value {
        Value::Map(pairs) if !pairs.is_empty() => match at(pairs.len(), rng) {
            at if deeper => change_value(&mut pairs[at].1, donor, rng),
            at => _ = pairs.remove(at),
        },
        Value::Array(items) if !items.is_empty() => {
            match (at(items.len(), rng), rng.random_range(0..12), decode(donor)) {
                (at, 0, _) => _ = items.remove(at),
                (at, 1, _) => items.push(items[at].clone()),
                (at, 2 | 3, Some(Value::Array(more))) => _ = items.splice(at..at, more),
                (at, ..) => change_value(&mut items[at], donor, rng),
            }
        }
        Value::Bytes(bytes) if deeper => *bytes = change_bytes(bytes, donor, rng).into(),
        Value::Text(text) if rng.random() => {
            *text = String::from_utf8_lossy(&change_bytes(text.as_bytes(), donor, rng)).into()
        }
        Value::Text(text) if deeper => *text = (*pick(TEXTS, rng)).into(),
        Value::Negative(_) | Value::Unsigned(_) if deeper => *value = (*pick(NUMBERS, rng)).into(),
        Value::Float(number) if deeper => *number = *pick(&[f64::NAN, f64::INFINITY, f64::MIN, -0.0, 5e-324], rng),
        Value::Bool(flag) => *flag ^= true,
        _ => {
            *value =
                pick(&[Value::Null, Value::Bool(true), (*pick(NUMBERS, rng)).into(), Value::Array(Vec::new())], rng)
                    .clone()
        }
    }
}

fn decode(bytes: &[u8]) -> Option<Value> {
    Value::from_bytes(&Bytes::copy_from_slice(bytes)).ok()
}

fn pick<'a, T>(among: &'a [T], rng: &mut StdRng) -> &'a T {
    among.choose(rng).expect("there is something to pick")
}
