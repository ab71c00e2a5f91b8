//! Text as the other implementations order and print it.

use std::cmp::Ordering;

/// Orders text by UTF-16 code unit, as every "sorted" and "lower" of wire 3 does.
pub fn compare_text(a: &str, b: &str) -> Ordering {
    // UTF-8 orders the same way, unless the first characters to differ both lie past the surrogates.
    match a.bytes().zip(b.bytes()).find(|(a, b)| a != b) {
        Some((0xee.., 0xee..)) => a.encode_utf16().cmp(b.encode_utf16()),
        Some((a, b)) => a.cmp(&b),
        None => a.len().cmp(&b.len()),
    }
}

/// Prints a double as Java does, which is how digests and filters spell one.
pub fn double_text(value: f64) -> String {
    if value.to_bits() == 0 {
        return "0.0".into();
    }
    if value.is_infinite() {
        return if value > 0.0 { "Infinity" } else { "-Infinity" }.into();
    }
    if value == 0.0 || value.is_nan() || (1e-3..1e7).contains(&value.abs()) {
        return format!("{value:?}");
    }
    // Java prints at least two digits, and of those the nearest: 4.9E-324 where the shortest is 5E-324.
    let shortest = format!("{value:E}");
    if shortest.contains('.') { shortest } else { format!("{value:.1E}") }
}
