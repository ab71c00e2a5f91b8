//! JSON to payloads and back, without loss. What the other side cannot hold is refused.

use std::collections::HashSet;
use std::fmt;

use as_space::Value;
use as_wire::{Error, MAX_DEPTH};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// `serde_json` passes on no text in which this key leads an object, so it could cross no door.
pub const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// Reads one JSON value, keeping its keys in order.
///
/// It refuses an integer outside 64 bits, a decimal that a double would alter, a repeated key and [`RESERVED_KEY`].
pub fn parse(text: &str) -> Result<Value, Error> {
    let whole = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(not_json)?;
    convert(whole, MAX_DEPTH)
}

/// Like [`parse`], for JSON that stays JSON.
pub fn parse_plain(text: &str) -> Result<serde_json::Value, Error> {
    serde_json::to_value(parse(text)?).map_err(|error| Error::Payload(error.to_string()))
}

/// Prints a payload as JSON.
pub fn print(value: &Value) -> Result<Box<RawValue>, Error> {
    check(value)?;
    serde_json::value::to_raw_value(value).map_err(|error| Error::Payload(error.to_string()))
}

/// Whether JSON can hold a payload.
pub fn check(value: &Value) -> Result<(), Error> {
    let lacks = |what: &str| Err(Error::Payload(format!("it holds {what}, which JSON cannot")));
    match value {
        Value::Bytes(_) => lacks("a byte string"),
        Value::Float(number) if !number.is_finite() => lacks(&number.to_string()),
        Value::Array(items) => items.iter().try_for_each(check),
        Value::Map(pairs) => pairs.iter().try_for_each(|(key, item)| match key {
            Value::Text(key) if key == RESERVED_KEY => Err(reserved()),
            Value::Text(_) => check(item),
            _ => lacks("a key that is not text"),
        }),
        _ => Ok(()),
    }
}

/// Goes level by level over raw text, which is the only way that `serde_json` shows a number as it was written.
fn convert(raw: &RawValue, depth: usize) -> Result<Value, Error> {
    let text = raw.get();
    let inner = |raw| convert(raw, depth - 1);
    match text.as_bytes().first() {
        Some(b'[' | b'{') if depth == 0 => Err(Error::TooDeep),
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(not_json)?;
            items.into_iter().map(inner).collect::<Result<_, _>>().map(Value::Array)
        }
        Some(b'{') => {
            let pairs = serde_json::Deserializer::from_str(text).deserialize_map(Pairs).map_err(not_json)?;
            let mut keys = HashSet::new();
            if let Some((key, _)) = pairs.iter().find(|(key, _)| !keys.insert(key)) {
                return Err(Error::Payload(format!("the key {key:?} appears twice")));
            } else if pairs.iter().any(|(key, _)| key == RESERVED_KEY) {
                return Err(reserved());
            }
            pairs
                .into_iter()
                .map(|(key, raw)| Ok((Value::Text(key), inner(raw)?)))
                .collect::<Result<_, _>>()
                .map(Value::Map)
        }
        Some(b'-' | b'0'..=b'9') => number(text),
        _ => serde_json::from_str(text).map_err(not_json),
    }
}

fn number(text: &str) -> Result<Value, Error> {
    let refuse = |why| Error::Payload(format!("the number {text:.40} {why}; put it in a string"));
    if !text.contains(['.', 'e', 'E']) && text != "-0" {
        return text
            .parse()
            .map(Value::Unsigned)
            .or_else(|_| text.parse().map(Value::Negative))
            .map_err(|_| refuse("is outside 64 bits"));
    }
    // A decimal is kept if the nearest double, printed in its shortest form or to as many digits, spells it again.
    let digits = |text: &str| {
        text.split(['e', 'E']).take(1).collect::<String>().replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    let (double, written) = (text.parse().unwrap_or(f64::NAN), digits(text));
    let precision = written.len().clamp(1, 800) - 1;
    let exact = [format!("{double:e}"), format!("{double:.precision$e}")].iter().any(|again| digits(again) == written);
    if exact { Ok(Value::Float(double)) } else { Err(refuse("does not fit a 64-bit float")) }
}

fn reserved() -> Error {
    Error::Payload(format!("the key {RESERVED_KEY:?} is reserved"))
}

fn not_json(error: serde_json::Error) -> Error {
    // The caller knows which line of its input this is; a "line 1" here would contradict it.
    Error::Payload(format!("not JSON: {}", error.to_string().replace(" at line 1 column ", " at column ")))
}

struct Pairs;

impl<'de> Visitor<'de> for Pairs {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
