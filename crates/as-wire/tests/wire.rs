//! The encoding rules, the clock and payloads. `cargo xtask conform` covers each record's exact bytes.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use as_wire::message::{Message, Ping, Rumor};
use as_wire::payload::{self, Value};
use as_wire::space::Delta;
use as_wire::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

fn read<T: Wire>(hex: &str) -> Result<T, Error> {
    T::from_bytes(&hex::decode(hex).unwrap().into())
}

fn text_of(value: &impl Wire) -> String {
    String::from_bytes(&value.to_bytes()).unwrap()
}

#[test]
fn maps_are_indefinite_with_shorter_keys_first() {
    let map: TextMap<i64> = [("b".into(), 1), ("aa".into(), -1), ("a".into(), 24)].into();
    assert_eq!(hex::encode(map.to_bytes()), "bf6161181861620162616120ff");
    assert_eq!(hex::encode(TextMap::<i64>::new().to_bytes()), "bfff");
}

#[test]
fn doubles_always_take_eight_bytes() {
    assert_eq!(hex::encode(0.0.to_bytes()), "fb0000000000000000");
    assert_eq!(hex::encode((-f64::NAN).to_bytes()), "fb7ff8000000000000");
}

#[test]
fn text_has_the_shortest_head() {
    for (len, head) in [(0, "60"), (23, "77"), (24, "7818"), (255, "78ff"), (256, "790100"), (3996, "790f9c")] {
        assert_eq!(hex::encode("a".repeat(len).to_bytes()), format!("{head}{}", "61".repeat(len)));
    }
}

#[test]
fn long_text_is_chunked_without_splitting_a_surrogate_pair() {
    let text = format!("{}\u{1f680}b", "a".repeat(3995));
    let bytes = text.to_bytes();
    assert_eq!(hex::encode(&bytes), format!("7f790f9b{}65f09f9a8062ff", "61".repeat(3995)));
    assert_eq!(String::from_bytes(&bytes).unwrap(), text);
    assert_eq!("\u{e9}".repeat(3996).to_bytes()[0], 0x79, "the limit counts UTF-16 units, not bytes");
}

#[test]
fn durations_and_instants_have_one_spelling() {
    for (millis, text) in
        [(0, "PT0S"), (250, "PT0.25S"), (10_000, "PT10S"), (3_660_000, "PT1H1M"), (2_592_000_000, "PT720H")]
    {
        assert_eq!(text_of(&Duration::from_millis(millis)), text);
        assert_eq!(Duration::from_bytes(&text.to_owned().to_bytes()), Ok(Duration::from_millis(millis)));
    }
    for text in [
        "2027-01-05T01:02:03Z",
        "2027-01-05T01:02:03.100Z",
        "2027-01-05T01:02:03.000010Z",
        "2027-01-05T01:02:03.000000001Z",
    ] {
        assert_eq!(text_of(&text.parse::<Timestamp>().unwrap()), text);
    }
}

#[test]
fn records_are_read_leniently() {
    let ping = Ping::new(42);
    assert_eq!(read("a1656e6f6e6365182a"), Ok(ping.clone()), "a definite map");
    assert_eq!(read("bf617882bfff01656e6f6e63651a0000002aff"), Ok(ping.clone()), "an unknown key, and a long head");
    assert_eq!(read("bf64726f6f74f678056e6f6e6365182aff"), Ok(ping), "null in an optional field, and a long key head");
}

#[test]
fn broken_records_name_their_fault() {
    assert_eq!(read::<Ping>("bfff"), Err(Error::Missing("nonce")));
    assert_eq!(read::<Ping>("bf656e6f6e636501656e6f6e636502ff"), Err(Error::DuplicateKey));
    assert_eq!(read::<Ping>("bf656e6f6e636501ff00"), Err(Error::Trailing));
    assert!(matches!(read::<Vec<i64>>("9bffffffffffffffff01"), Err(Error::Cbor(_))), "a length that lies");
    assert_eq!(Frame::decode(&vec![0; MAX_FRAME_BYTES + 1].into()), Err(Error::TooLarge));
}

#[test]
fn nesting_stops_at_sixty_four() {
    assert!(read::<Value>(&format!("{}00", "81".repeat(64))).is_ok());
    assert_eq!(read::<Value>(&format!("{}00", "81".repeat(65))), Err(Error::TooDeep));
    assert_eq!(read::<Ping>(&format!("bf6178{}", "9f".repeat(100_000))), Err(Error::TooDeep));
    assert_eq!((0..65).fold(Value::Null, |inner, _| Value::Array(vec![inner])).encode(), Err(Error::TooDeep));
}

#[test]
fn damaged_bytes_never_panic() {
    let vectors: BTreeMap<String, serde_json::Value> =
        serde_json::from_str(include_str!("../../../golden/wire-v3.json")).unwrap();
    let samples: Vec<_> =
        vectors.values().filter_map(|it| hex::decode(it.as_str()?).ok()).filter(|it| it.len() > 64).collect();
    let (mut rng, mut still_sound) = (StdRng::seed_from_u64(1), 0);
    for sample in samples.iter().cycle().take(50_000) {
        let mut bytes = sample.clone();
        for _ in 0..rng.random_range(1..4) {
            let at = rng.random_range(0..bytes.len());
            bytes[at] = rng.random();
        }
        let bytes = Bytes::from(bytes);
        _ = (Value::from_bytes(&bytes), Delta::from_bytes(&bytes));
        if let Ok(frame) = Frame::decode(&bytes) {
            _ = frame.envelope.message();
            assert_eq!(Frame::decode(&frame.to_bytes()), Ok(frame));
            still_sound += 1;
        }
    }
    assert!(still_sound > 100, "the damage reaches past the first check");
}

#[test]
fn decoded_bytes_share_their_buffer() {
    let rumor = Rumor { stream: "s".into(), item: "i".into(), hops: 1, payload: vec![7; 100].into() };
    let bytes = Message::Rumor(rumor).to_bytes();
    assert!(bytes.as_ptr_range().contains(&Rumor::from_bytes(&bytes).unwrap().payload.as_ptr()));
}

#[test]
fn ids_and_names_keep_their_rules() {
    let (peer, group) = (PeerId::of(&[1; 32]), GroupId::of(b"g"));
    assert_eq!(peer.agent("scribe").unwrap().peer(), peer);
    for name in ["", "a/b", "a:b"] {
        assert!(peer.agent(name).is_err(), "{name}");
    }
    assert_eq!(format!("aspace://{group}/peer/{peer}").parse(), Ok(Name::peer(&group, &peer)));
    assert!("https://g".parse::<Name>().is_err());
    assert!(EntryId::new(1, [0xff; 10]) < EntryId::new(2, [0; 10]));
    assert!(compare_text("\u{1f680}", "\u{ff5e}").is_lt(), "UTF-16 order, not UTF-8 order");
}

#[test]
fn the_clock_rises_and_follows_others_only_so_far() {
    let stamp = |text: &str| text.parse::<Stamp>().unwrap();
    let mut clock = HybridClock::new("me".parse().unwrap());
    assert_eq!(
        [clock.issue(1000), clock.issue(1000), clock.issue(900)],
        ["1000:0:me", "1000:1:me", "1000:2:me"].map(stamp)
    );
    clock.observe(&stamp("5000:9:you"), 1000);
    assert_eq!(clock.issue(1000), stamp("5000:10:me"));
    clock.observe(&stamp("5000:2147483647:you"), 1000);
    assert_eq!(clock.issue(1000), stamp("5001:0:me"), "a full counter carries");
    clock.observe(&stamp("99999999:0:you"), 1000);
    assert_eq!(clock.issue(1000).millis, 1000 + DRIFT - 1);
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Dot,
    Circle(f64),
    Line(i8, i8),
    Box { wide: u64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Marker;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Everything {
    text: String,
    shapes: Vec<Shape>,
    by_number: HashMap<u32, char>,
    address: std::net::IpAddr,
    nothing: (Option<i64>, Marker, ()),
    #[serde(flatten)]
    rest: BTreeMap<String, i64>,
}

#[test]
fn any_serde_type_is_a_payload() {
    let value = Everything {
        text: "\u{1f680}\0".repeat(5000),
        shapes: vec![Shape::Dot, Shape::Circle(0.1), Shape::Line(-1, 1), Shape::Box { wide: u64::MAX }],
        by_number: [(7, 'x')].into(),
        address: [127, 0, 0, 1].into(),
        nothing: (None, Marker, ()),
        rest: [("least".into(), i64::MIN)].into(),
    };
    assert_eq!(Value::of(&value).unwrap().field("address"), Some(&Value::Text("127.0.0.1".into())));
    assert_eq!(payload::decode(&payload::encode(&value).unwrap()), Ok(value));
}

#[test]
fn payloads_from_other_languages_fit_rust_types() {
    assert_eq!(payload::decode(&3i64.to_bytes()), Ok(3.0f64));
    assert_eq!(payload::decode(&Bytes::from_static(b"ab").to_bytes()), Ok(vec![97u8, 98]));
    assert!(payload::decode::<u8>(&256i64.to_bytes()).unwrap_err().to_string().contains("256"));
}
