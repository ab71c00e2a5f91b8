//! One item of a pack, as bytes. Numbers are big-endian, and recurring text is an index into the pack's tables.

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use as_wire::space::Claim;
use as_wire::{AgentId, Bytes, EntryId, Error, SpaceId, Stamp, Symbol};
use bytes::BufMut;

use crate::item::{Cause, Dots, Item, Life, Record, Row, Status, Take};

const MALFORMED: Error = Error::Invalid("pack");

pub(super) struct Output<'a> {
    pub(super) bytes: &'a mut Vec<u8>,
    pub(super) names: &'a mut Vec<Symbol>,
    pub(super) agents: &'a mut Vec<AgentId>,
}

pub(super) fn write(mut out: Output<'_>, id: EntryId, Row { record, status, merged, take }: &Row) {
    out.bytes.put_slice(&id.bytes());
    out.flags([record.is_some(), status.is_some(), take.is_some(), merged.is_some()]);
    if let Some(Record {
        schema,
        payload,
        payload_ref,
        issuer,
        issued,
        expires,
        tags,
        cause,
        key_epoch,
        attested,
        seal,
        ..
    }) = record.as_deref()
    {
        out.flags([
            payload.is_some(),
            payload_ref.is_some(),
            cause.is_some(),
            !seal.is_empty(),
            *attested,
            key_epoch.is_some(),
        ]);
        put_index(out.bytes, out.names, schema);
        put_index(out.bytes, out.agents, issuer);
        out.stamp(issued);
        out.bytes.put_i64(*expires);
        payload.iter().for_each(|payload| put_bytes(out.bytes, payload));
        payload_ref.iter().for_each(|cid| put_bytes(out.bytes, cid.as_bytes()));
        out.bytes.put_u32(tags.len() as u32);
        tags.iter().flat_map(|(key, value)| [key, value]).for_each(|text| put_bytes(out.bytes, text.as_bytes()));
        if let Some(Cause { task, epoch, bid, stamp }) = cause {
            out.bytes.put_slice(&task.bytes());
            out.rank(*epoch, *bid, stamp);
        }
        key_epoch.iter().for_each(|&epoch| out.bytes.put_i64(epoch));
        out.seal(seal);
    }
    if let Some(Status { life, completed, seal }) = status.as_deref() {
        out.flags([*completed, !seal.is_empty()]);
        out.life(life);
        out.seal(seal);
    }
    if let Some(Take { claim, completed, seal }) = take.as_deref() {
        out.flags([*completed, !seal.is_empty()]);
        out.rank(claim.epoch, claim.bid, &claim.stamp);
        put_index(out.bytes, out.agents, &claim.holder);
        out.bytes.put_i64(claim.expires);
        out.seal(seal);
    }
    merged.iter().for_each(|life| out.life(life));
}

pub(super) fn read(cursor: Cursor<'_>, names: &[Symbol], agents: &[AgentId], space: &SpaceId) -> Result<Item, Error> {
    let mut input = Input { cursor, names, agents };
    let (id, [record, status, take, merged]) = (input.cursor.array()?.into(), input.cursor.flags()?);
    let parts = Row {
        record: record.then(|| input.record(id)).transpose()?,
        status: status.then(|| input.status()).transpose()?,
        take: take.then(|| input.take(id, space)).transpose()?,
        merged: merged.then(|| input.life().map(Arc::new)).transpose()?,
    };
    input.cursor.end().map(|()| Item { id, parts })
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

pub(super) fn put_table<'a>(out: &mut Vec<u8>, table: impl ExactSizeIterator<Item = &'a str>) {
    out.put_u16(table.len() as u16);
    table.for_each(|text| put_bytes(out, text.as_bytes()));
}

fn put_index<T: Clone + PartialEq>(out: &mut Vec<u8>, table: &mut Vec<T>, value: &T) {
    let index = table.iter().position(|known| known == value).unwrap_or(table.len());
    if index == table.len() {
        table.push(value.clone());
    }
    out.put_u16(index as u16);
}

impl Output<'_> {
    fn flags<const N: usize>(&mut self, flags: [bool; N]) {
        self.bytes.put_u8(flags.iter().rev().fold(0, |byte, &flag| byte << 1 | u8::from(flag)));
    }

    fn stamp(&mut self, stamp: &Stamp) {
        self.bytes.put_i64(stamp.millis);
        self.bytes.put_u32(stamp.counter);
        put_index(self.bytes, self.names, &stamp.node);
    }

    fn rank(&mut self, epoch: i64, bid: f64, stamp: &Stamp) {
        self.bytes.put_i64(epoch);
        self.bytes.put_f64(bid);
        self.stamp(stamp);
    }

    fn life(&mut self, Life { adds, removes, lease_stamp, expires }: &Life) {
        for dots in [adds, removes] {
            self.bytes.put_u32(dots.len() as u32);
            dots.iter().for_each(|&dot| self.bytes.put_i64(dot));
        }
        self.stamp(lease_stamp);
        self.bytes.put_i64(*expires);
    }

    fn seal(&mut self, seal: &[u8]) {
        if !seal.is_empty() {
            put_bytes(self.bytes, seal);
        }
    }
}

/// Reads a part of a shared buffer.
pub(super) struct Cursor<'a> {
    source: &'a Bytes,
    rest: &'a [u8],
    end: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(source: &'a Bytes, span: Range<usize>) -> Self {
        Self { source, end: span.end, rest: &source[span] }
    }

    pub(super) fn position(&self) -> usize {
        self.end - self.rest.len()
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(MALFORMED)?;
        self.rest = rest;
        Ok(*array)
    }

    pub(super) fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_be_bytes)
    }

    pub(super) fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_be_bytes)
    }

    /// Passes over a length and that many bytes, and says where those are.
    pub(super) fn span(&mut self) -> Result<Range<usize>, Error> {
        let (length, start) = (self.u32()? as usize, self.position());
        self.rest.split_off(..length).map(|_| start..start + length).ok_or(MALFORMED)
    }

    pub(super) fn table<T: FromStr<Err = Error>>(&mut self) -> Result<Vec<T>, Error> {
        (0..self.u16()?).map(|_| self.text()?.parse()).collect()
    }

    pub(super) fn end(&self) -> Result<(), Error> {
        self.rest.is_empty().then_some(()).ok_or(Error::Trailing)
    }

    fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_be_bytes)
    }

    fn i64(&mut self) -> Result<i64, Error> {
        self.array().map(i64::from_be_bytes)
    }

    fn flags<const N: usize>(&mut self) -> Result<[bool; N], Error> {
        let byte = Some(self.u8()?).filter(|byte| byte >> N == 0).ok_or(MALFORMED)?;
        Ok(std::array::from_fn(|bit| byte >> bit & 1 == 1))
    }

    fn text(&mut self) -> Result<&'a str, Error> {
        str::from_utf8(&self.source[self.span()?]).map_err(|_| MALFORMED)
    }

    fn bytes(&mut self, present: bool) -> Result<Option<Bytes>, Error> {
        present.then(|| self.span().map(|span| self.source.slice(span))).transpose()
    }

    fn index<T: Clone>(&mut self, table: &[T]) -> Result<T, Error> {
        table.get(usize::from(self.u16()?)).cloned().ok_or(MALFORMED)
    }

    fn dots(&mut self) -> Result<Dots, Error> {
        (0..self.u32()?).map(|_| self.i64()).collect()
    }
}

struct Input<'a> {
    cursor: Cursor<'a>,
    names: &'a [Symbol],
    agents: &'a [AgentId],
}

impl Input<'_> {
    fn record(&mut self, id: EntryId) -> Result<Arc<Record>, Error> {
        let [inline, block, result, sealed, attested, keyed] = self.cursor.flags()?;
        let (schema, issuer) = (self.cursor.index(self.names)?, self.cursor.index(self.agents)?);
        let (issued, expires, payload) = (self.stamp()?, self.cursor.i64()?, self.cursor.bytes(inline)?);
        let payload_ref = block.then(|| self.cursor.text().map(String::from)).transpose()?;
        let mut tags = as_wire::TextMap::new();
        for _ in 0..self.cursor.u32()? {
            tags.insert(self.cursor.text()?.into(), self.cursor.text()?.into());
        }
        let cause = result.then(|| self.cause()).transpose()?;
        let key_epoch = keyed.then(|| self.cursor.i64()).transpose()?;
        let seal = self.cursor.bytes(sealed)?.unwrap_or_default();
        Ok(Arc::new(Record {
            id,
            schema,
            payload,
            payload_ref,
            issuer,
            issued,
            expires,
            tags,
            cause,
            key_epoch,
            attested,
            seal,
        }))
    }

    fn cause(&mut self) -> Result<Cause, Error> {
        let (task, (epoch, bid, stamp)) = (self.cursor.array()?.into(), self.rank()?);
        Ok(Cause { task, epoch, bid, stamp })
    }

    fn status(&mut self) -> Result<Arc<Status>, Error> {
        let ([completed, sealed], life) = (self.cursor.flags()?, self.life()?);
        Ok(Arc::new(Status { life, completed, seal: self.cursor.bytes(sealed)?.unwrap_or_default() }))
    }

    fn take(&mut self, entry: EntryId, space: &SpaceId) -> Result<Arc<Take>, Error> {
        let ([completed, sealed], (epoch, bid, stamp)) = (self.cursor.flags()?, self.rank()?);
        let (holder, expires) = (self.cursor.index(self.agents)?, self.cursor.i64()?);
        let claim = Claim { entry, space: space.clone(), epoch, stamp, holder, bid, expires };
        Ok(Arc::new(Take { claim, completed, seal: self.cursor.bytes(sealed)?.unwrap_or_default() }))
    }

    fn life(&mut self) -> Result<Life, Error> {
        let (adds, removes) = (self.cursor.dots()?, self.cursor.dots()?);
        Ok(Life { adds, removes, lease_stamp: self.stamp()?, expires: self.cursor.i64()? })
    }

    fn rank(&mut self) -> Result<(i64, f64, Stamp), Error> {
        Ok((self.cursor.i64()?, f64::from_be_bytes(self.cursor.array()?), self.stamp()?))
    }

    fn stamp(&mut self) -> Result<Stamp, Error> {
        let (millis, counter) = (self.cursor.i64()?, self.cursor.u32()?);
        let sound = (0..=1 << 53).contains(&millis) && i32::try_from(counter).is_ok();
        let node = self.cursor.index(self.names)?;
        sound.then_some(Stamp { millis, counter, node }).ok_or(Error::Invalid("stamp"))
    }
}
