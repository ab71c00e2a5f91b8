//! Instants and durations, in the spellings that signatures cover.

use std::fmt::Write;
use std::time::Duration;

use jiff::SignedDuration;

use crate::{Error, Reader, Wire, Writer};

/// Milliseconds since the Unix epoch, or a span of them.
pub type Millis = i64;

/// A duration in milliseconds, capped so that adding it to any real time cannot overflow.
pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().min(1 << 50) as Millis
}

/// An instant with nanoseconds, written as `2027-01-05T12:00:00.250Z`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(jiff::Timestamp);

impl Timestamp {
    /// The instant at `millis`, or the nearest that can be written.
    pub fn from_millis(millis: Millis) -> Self {
        let nearest = if millis < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        Self(jiff::Timestamp::from_millisecond(millis).unwrap_or(nearest))
    }

    /// Rounded down to the millisecond.
    pub fn millis(self) -> Millis {
        self.0.as_nanosecond().div_euclid(1_000_000) as Millis
    }
}

impl std::fmt::Display for Timestamp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = match self.0.subsec_nanosecond() {
            0 => 0,
            nanos if nanos % 1_000_000 == 0 => 3,
            nanos if nanos % 1_000 == 0 => 6,
            _ => 9,
        };
        write!(f, "{:.digits$}", self.0)
    }
}

impl std::str::FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse().map(Self).map_err(|_| Error::Invalid("instant"))
    }
}

impl Wire for Timestamp {
    fn write(&self, writer: &mut Writer) {
        writer.text(&self.to_string());
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        reader.text()?.parse()
    }
}

impl Wire for Duration {
    fn write(&self, writer: &mut Writer) {
        let (seconds, nanos) = (self.as_secs(), self.subsec_nanos());
        let mut text = String::from("PT");
        for (count, unit) in [(seconds / 3600, 'H'), (seconds / 60 % 60, 'M')] {
            if count > 0 {
                _ = write!(text, "{count}{unit}");
            }
        }
        if seconds % 60 > 0 || nanos > 0 || seconds == 0 {
            let exact = format!("{}.{nanos:09}", seconds % 60);
            _ = write!(text, "{}S", exact.trim_end_matches('0').trim_end_matches('.'));
        }
        writer.text(&text);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let signed = reader.text()?.parse::<SignedDuration>().ok();
        signed.and_then(|signed| signed.try_into().ok()).ok_or(Error::Invalid("duration"))
    }
}
