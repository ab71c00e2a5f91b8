//! The recovery layer's messages, one to a DTLS record.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};

const VERSION: u8 = 1;
const DATA: u8 = 1;
const ACK: u8 = 2;
const PING: u8 = 3;
const PONG: u8 = 4;
const CLOSE: u8 = 5;
const HAS_ACK: u8 = 1;

pub(crate) const DATA_HEADER_BYTES: usize = 16;
/// The most ranges in one [`Ack`], the first included.
pub(crate) const MAX_RANGES: usize = 33;
/// How many frames a receiver holds ahead of the next that it will deliver, and how many bytes.
pub(crate) const HELD_FRAMES: usize = 64;
pub(crate) const HELD_BYTES: usize = 16 << 20;

/// What one record holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pdu {
    /// A fragment, and perhaps what has come the other way.
    Data(Data, Option<Ack>),
    /// What has come.
    Ack(Ack),
    /// Asks for a sign of life.
    Ping,
    /// Gives one.
    Pong,
    /// Ends the link.
    Close(Reason),
}

/// One transmission of one fragment of a frame.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Data {
    pub(crate) packet: u32,
    pub(crate) frame: u32,
    pub(crate) index: u16,
    pub(crate) count: u16,
    pub(crate) bytes: Bytes,
}

/// The packets that have come.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ack {
    /// Packet numbers, highest first. There is at least one range, and none touches the next.
    pub(crate) ranges: Vec<RangeInclusive<u32>>,
    /// How long ago the highest came.
    pub(crate) delay: Duration,
}

/// Why a link ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// One end has finished with it.
    Normal = 0,
    /// A record could not be read.
    Protocol = 1,
    /// The sender ran too far ahead.
    Bound = 2,
    /// Nothing has been heard for too long.
    Idle = 3,
}

impl Pdu {
    /// One of another version is no error, and gives nothing.
    pub fn decode(mut bytes: &[u8]) -> Result<Option<Self>, Reason> {
        if bytes.try_get_u8() != Ok(VERSION) {
            return Ok(None);
        }
        Self::read(bytes).map(Some).ok_or(Reason::Protocol)
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let (&[kind, first, second], mut rest) = bytes.split_first_chunk()?;
        Some(match kind {
            DATA => {
                let (packet, frame) = (rest.try_get_u32().ok()?, rest.try_get_u32().ok()?);
                let (index, count) = (rest.try_get_u16().ok()?, rest.try_get_u16().ok()?);
                let ack = if first & HAS_ACK == 0 { None } else { Some(Ack::read(&mut rest)?) };
                let data = Data { packet, frame, index, count, bytes: Bytes::copy_from_slice(rest) };
                (second == 0 && index < count).then_some(Self::Data(data, ack))?
            }
            ACK => Self::Ack(Ack::read(&mut rest)?),
            PING => Self::Ping,
            PONG => Self::Pong,
            CLOSE => {
                let known = [Reason::Normal, Reason::Bound, Reason::Idle].into_iter().find(|&it| it as u8 == first);
                Self::Close(known.unwrap_or(Reason::Protocol))
            }
            _ => return None,
        })
    }

    /// Appends its bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Data(Data { packet, frame, index, count, bytes }, ack) => {
                out.put_slice(&[VERSION, DATA, if ack.is_some() { HAS_ACK } else { 0 }, 0]);
                out.put_u32(*packet);
                out.put_u32(*frame);
                out.put_u16(*index);
                out.put_u16(*count);
                ack.iter().for_each(|ack| ack.write(out));
                out.put_slice(bytes);
            }
            Self::Ack(ack) => {
                out.put_slice(&[VERSION, ACK, 0, 0]);
                ack.write(out);
            }
            Self::Ping => out.put_slice(&[VERSION, PING, 0, 0]),
            Self::Pong => out.put_slice(&[VERSION, PONG, 0, 0]),
            Self::Close(reason) => out.put_slice(&[VERSION, CLOSE, *reason as u8, 0]),
        }
    }
}

impl Ack {
    pub(crate) fn largest(&self) -> u32 {
        *self.ranges[0].end()
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (largest, delay) = (bytes.try_get_u32().ok()?, Duration::from_micros(bytes.try_get_u32().ok()?.into()));
        let mut short = || bytes.try_get_u16().ok().map(u32::from);
        let further = short().filter(|&count| (count as usize) < MAX_RANGES)?;
        let mut low = largest.checked_sub(short()?)?;
        let mut ranges = vec![low..=largest];
        for _ in 0..further {
            let high = low.checked_sub(short()? + 2)?;
            low = high.checked_sub(short()?)?;
            ranges.push(low..=high);
        }
        Some(Self { ranges, delay })
    }

    /// What 16 bits cannot reach is left out.
    fn write(&self, out: &mut Vec<u8>) {
        let (mut shorts, mut last_low) = (Vec::new(), None::<u32>);
        for range in &self.ranges {
            let Ok(gap) = last_low.map(|low| u16::try_from(low - range.end() - 2)).transpose() else { break };
            let length = u16::try_from(range.end() - range.start()).unwrap_or(u16::MAX);
            shorts.extend(gap.into_iter().chain([length]));
            last_low = Some(range.end() - u32::from(length));
        }
        out.put_u32(self.largest());
        out.put_u32(self.delay.as_micros().try_into().unwrap_or(u32::MAX));
        out.put_u16(shorts.len() as u16 / 2);
        shorts.into_iter().for_each(|short| out.put_u16(short));
    }
}
