//! The hybrid logical clock.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Millis, Reader, Symbol, Wire, Writer};

/// How far ahead of the wall clock another peer's stamp can pull ours.
pub const DRIFT: Millis = 600_000;
/// The largest counter that every generation of peer accepts.
const MAX_COUNTER: u32 = 65_536;

/// A point in a group's causal order: `millis:counter:node`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp {
    /// The physical part.
    pub millis: Millis,
    /// Orders stamps within one millisecond.
    pub counter: u32,
    /// Who issued it. Opaque; it only breaks ties.
    pub node: Symbol,
}

/// Issues stamps that rise, stay near the wall clock, and follow every stamp seen.
#[derive(Debug)]
pub struct HybridClock {
    last: Stamp,
}

impl HybridClock {
    /// A clock that stamps as `node`.
    pub fn new(node: Symbol) -> Self {
        Self { last: Stamp { millis: 0, counter: 0, node } }
    }

    /// A stamp later than any issued or observed.
    pub fn issue(&mut self, wall: Millis) -> Stamp {
        let last = &mut self.last;
        (last.millis, last.counter) = if wall > last.millis {
            (wall, 0)
        } else if last.counter < MAX_COUNTER {
            (last.millis, last.counter + 1)
        } else {
            (last.millis + 1, 0)
        };
        last.clone()
    }

    /// Moves past `remote`, but never [`DRIFT`] or more ahead of `wall`.
    pub fn observe(&mut self, remote: &Stamp, wall: Millis) {
        let seen = (remote.millis, remote.counter.min(MAX_COUNTER)).min((wall + DRIFT - 1, 0));
        (self.last.millis, self.last.counter) = seen.max((self.last.millis, self.last.counter));
    }

    /// Comes back to `wall` from so far ahead of it that peers would refuse the stamps.
    pub fn rewind(&mut self, wall: Millis) {
        if self.last.millis >= wall + DRIFT / 2 {
            (self.last.millis, self.last.counter) = (wall, 0);
        }
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.millis, self.counter, self.node)
    }
}

impl FromStr for Stamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parts = text.splitn(3, ':');
        let mut number = |max: i64| parts.next()?.parse().ok().filter(|number| (0..=max).contains(number));
        let (millis, counter) = number(1 << 53).zip(number(i32::MAX.into())).ok_or(Error::Invalid("stamp"))?;
        Ok(Self { millis, counter: counter as u32, node: parts.next().ok_or(Error::Invalid("stamp"))?.parse()? })
    }
}

impl Wire for Stamp {
    fn write(&self, writer: &mut Writer) {
        let (mut millis, mut counter) = (itoa::Buffer::new(), itoa::Buffer::new());
        writer.joined(&[millis.format(self.millis), ":", counter.format(self.counter), ":", self.node.as_str()]);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        reader.text()?.parse()
    }
}
