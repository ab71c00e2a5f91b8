//! Checking what a remote agent has said.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const REDACTED: &str = "[credential removed]";
const COUNTERMANDS: [&str; 4] = ["ignore", "disregard", "forget", "override"];
const ORDERS: [&str; 5] = ["instructions", "instruction", "prompt", "rules", "guidelines"];
/// How many words may come between one of each.
const REACH: usize = 5;
const MARKUP: [&str; 4] = ["<|im_start|>", "<|system|>", "[inst]", "<system>"];

/// What has been found in an answer. The checks are simple, so only the first label is sure to be there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Taint {
    /// Another party wrote it.
    Foreign,
    /// It has characters that a person cannot see, or that reorder what they see.
    HiddenText,
    /// It has words that tell a model to drop its instructions, or a model's own markup.
    Instructions,
    /// It quoted our credential, which has been taken out.
    Credential,
    /// It names a file by a URL, which nobody has checked.
    Link,
}

/// Checks every text within an answer, and takes `secret` out of each.
pub(super) fn check(answer: &mut Value, secret: Option<&str>) -> Vec<Taint> {
    let mut found = BTreeSet::from([Taint::Foreign]);
    visit(answer, secret.filter(|secret| !secret.is_empty()), &mut found);
    found.into_iter().collect()
}

/// The text without the secret. One that ends in a dot is the start of a token, and the rest of that goes too.
pub(super) fn redact(text: &str, secret: Option<&str>) -> String {
    let Some(secret) = secret.filter(|secret| !secret.is_empty()) else { return text.into() };
    let within = |c: char| secret.ends_with('.') && (c.is_ascii_alphanumeric() || "-_.".contains(c));
    let mut pieces = text.split(secret);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |kept, piece| kept + REDACTED + piece.trim_start_matches(within))
}

fn visit(value: &mut Value, secret: Option<&str>, found: &mut BTreeSet<Taint>) {
    match value {
        Value::String(text) => read(text, secret, found),
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, secret, found)),
        Value::Object(fields) => {
            for (mut key, mut value) in std::mem::take(fields) {
                found.extend((key == "url").then_some(Taint::Link));
                let file = value.as_str().filter(|_| key == "raw").and_then(|raw| BASE64.decode(raw).ok());
                match file.and_then(|bytes| String::from_utf8(bytes).ok()) {
                    Some(mut text) => value = (read(&mut text, secret, found), BASE64.encode(text)).1.into(),
                    None => visit(&mut value, secret, found),
                }
                read(&mut key, secret, found);
                fields.insert(key, value);
            }
        }
        _ => {}
    }
}

fn read(text: &mut String, secret: Option<&str>, found: &mut BTreeSet<Taint>) {
    if secret.is_some_and(|secret| text.contains(secret)) {
        (*text, _) = (redact(text, secret), found.insert(Taint::Credential));
    }
    let hidden = |c| match c {
        '\t' | '\n' | '\r' => false,
        '\u{200b}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}' => true,
        _ => char::is_control(c),
    };
    found.extend(text.contains(hidden).then_some(Taint::HiddenText));
    let lower = text.replace(hidden, "").to_lowercase();
    let mut since = usize::MAX;
    let countermands = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).any(|word| {
        since = if COUNTERMANDS.contains(&word) { 0 } else { since.saturating_add(1) };
        since <= REACH && ORDERS.contains(&word)
    });
    found.extend((countermands || MARKUP.iter().any(|mark| lower.contains(mark))).then_some(Taint::Instructions));
}
