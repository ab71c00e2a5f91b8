//! The CBOR dialect of wire 3, on top of `minicbor`'s tokens.

use std::borrow::Cow;
use std::cell::Cell;
use std::convert::Infallible;

use bytes::Bytes;
use minicbor::data::Type;
use minicbor::{Decoder, Encoder};

use crate::Error;

/// The deepest that containers may nest.
pub const MAX_DEPTH: usize = 64;
/// Text of more UTF-16 units than this is written in chunks.
const CHUNK_UNITS: usize = 3996;
/// The head of text of no bytes. Up to 23 are counted in the head itself.
const SHORT_TEXT: u8 = 0x60;
pub(crate) const NULL: u8 = 0xf6;
const BREAK: u8 = 0xff;
const SCRATCH_BYTES: usize = 16 << 10;

/// A value with one wire-3 encoding.
pub trait Wire: Sized {
    /// Appends the encoding.
    fn write(&self, writer: &mut Writer);

    /// Reads one value.
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error>;

    /// What a record's field holds when its key is left out, if that is allowed.
    fn absent() -> Option<Self> {
        None
    }

    /// The encoding.
    fn to_bytes(&self) -> Bytes {
        Writer::collect(|writer| self.write(writer))
    }

    /// Reads a value that fills `bytes`. Byte strings in it share that buffer.
    fn from_bytes(bytes: &Bytes) -> Result<Self, Error> {
        let mut reader = Reader { source: bytes, decoder: Decoder::new(bytes), depth: 0 };
        let value = Self::read(&mut reader)?;
        if reader.decoder.position() < bytes.len() {
            return Err(Error::Trailing);
        }
        Ok(value)
    }
}

/// Writes wire-3 CBOR into memory.
pub struct Writer(Encoder<Vec<u8>>);

type Written<'a> = Result<&'a mut Encoder<Vec<u8>>, minicbor::encode::Error<Infallible>>;

impl Writer {
    /// The bytes that `write` writes.
    pub fn collect(write: impl FnOnce(&mut Self)) -> Bytes {
        // Growing a buffer and then trimming it costs several copies; a kept one costs one, of the exact size.
        thread_local! {
            static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
        }
        let mut writer = Self(Encoder::new(SCRATCH.take()));
        write(&mut writer);
        let mut buffer = writer.0.into_writer();
        if buffer.capacity() > SCRATCH_BYTES {
            return buffer.into();
        }
        let bytes = Bytes::copy_from_slice(&buffer);
        buffer.clear();
        SCRATCH.set(buffer);
        bytes
    }

    /// Opens a record or a map, to be closed by [`end`](Self::end).
    pub fn begin(&mut self) -> &mut Self {
        self.put(Encoder::begin_map)
    }

    /// Writes a key and its value.
    #[inline]
    pub fn field(&mut self, key: &str, value: &impl Wire) -> &mut Self {
        self.text(key);
        value.write(self);
        self
    }

    /// Writes a key and its value, or neither.
    pub fn optional(&mut self, key: &str, value: &Option<impl Wire>) -> &mut Self {
        match value {
            Some(value) => self.field(key, value),
            None => self,
        }
    }

    /// Writes a key and its value, or null.
    pub(crate) fn nullable(&mut self, key: &str, value: Option<&impl Wire>) -> &mut Self {
        match value {
            Some(value) => self.field(key, value),
            None => self.field(key, &None::<bool>),
        }
    }

    /// Closes a record or a map.
    pub fn end(&mut self) {
        self.put(Encoder::end);
    }

    /// Writes text, in chunks if it is long.
    #[inline]
    pub fn text(&mut self, text: &str) {
        self.joined(&[text]);
    }

    /// Writes parts as one text. Most text is a key or an id; inlined, a key's head and length are constants.
    #[inline]
    pub(crate) fn joined(&mut self, parts: &[&str]) {
        match u8::try_from(parts.iter().map(|part| part.len()).sum::<usize>()) {
            Ok(len @ ..24) => self.raw(&[SHORT_TEXT + len]),
            Ok(len) => self.raw(&[SHORT_TEXT + 24, len]),
            Err(_) => return self.long_text(&parts.concat()),
        }
        parts.iter().for_each(|part| self.raw(part.as_bytes()));
    }

    /// Writes a byte string, with room for the fields after it, which would otherwise make a long one move again.
    pub(crate) fn bytes(&mut self, bytes: &[u8]) {
        self.0.writer_mut().reserve(bytes.len() + 256);
        self.put(|e| e.bytes(bytes));
    }

    fn long_text(&mut self, text: &str) {
        if text.len() <= CHUNK_UNITS || first_chunk(text).len() == text.len() {
            self.put(|e| e.str(text));
            return;
        }
        self.put(Encoder::begin_str);
        let mut rest = text;
        while !rest.is_empty() {
            let chunk = first_chunk(rest);
            self.put(|e| e.str(chunk));
            rest = &rest[chunk.len()..];
        }
        self.end();
    }

    #[inline]
    pub(crate) fn raw(&mut self, encoded: &[u8]) {
        self.0.writer_mut().extend_from_slice(encoded);
    }

    pub(crate) fn put(&mut self, token: impl FnOnce(&mut Encoder<Vec<u8>>) -> Written<'_>) -> &mut Self {
        token(&mut self.0).expect("writing to memory does not fail");
        self
    }
}

fn first_chunk(text: &str) -> &str {
    let mut units = 0;
    let overflow = text.char_indices().find(|(_, c)| {
        units += c.len_utf16();
        units > CHUNK_UNITS
    });
    overflow.map_or(text, |(at, _)| &text[..at])
}

/// Reads wire-3 CBOR from a shared buffer.
pub struct Reader<'a> {
    source: &'a Bytes,
    pub(crate) decoder: Decoder<'a>,
    depth: usize,
}

impl<'a> Reader<'a> {
    /// Reads text, whole or chunked.
    pub fn text(&mut self) -> Result<Cow<'a, str>, Error> {
        Ok(match self.decoder.datatype()? {
            Type::StringIndef => Cow::Owned(self.decoder.str_iter()?.collect::<Result<_, _>>()?),
            _ => Cow::Borrowed(self.decoder.str()?),
        })
    }

    /// Reads a record's key, as bytes: one that equals a known key needs no other check.
    #[inline]
    pub fn key(&mut self) -> Result<Cow<'a, [u8]>, Error> {
        let (input, at) = (self.decoder.input(), self.decoder.position());
        let len = input.get(at).map(|head| usize::from(head.wrapping_sub(SHORT_TEXT))).filter(|&len| len < 24);
        let Some(key) = len.and_then(|len| input.get(at + 1..at + 1 + len)) else {
            return Ok(self.text()?.into_owned().into_bytes().into());
        };
        self.decoder.set_position(at + 1 + key.len());
        Ok(key.into())
    }

    /// Calls `pair` at each key of a map, definite or not. It must read the key and its value.
    pub fn map(&mut self, pair: impl FnMut(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        let len = self.decoder.map()?;
        self.container(len, pair)
    }

    /// Passes over one value of any type.
    pub fn skip(&mut self) -> Result<(), Error> {
        match self.decoder.datatype()? {
            Type::Map | Type::MapIndef => self.map(|reader| reader.skip().and_then(|()| reader.skip())),
            Type::Array | Type::ArrayIndef => self.array(Self::skip),
            Type::Tag | Type::Break => Err(Error::Invalid("protocol value")),
            _ => Ok(self.decoder.skip()?),
        }
    }

    /// Reads a record's field into its slot, which must be empty.
    pub fn fill<T: Wire>(&mut self, slot: &mut Option<T>) -> Result<(), Error> {
        slot.replace(T::read(self)?).map_or(Ok(()), |_| Err(Error::DuplicateKey))
    }

    pub(crate) fn array(&mut self, item: impl FnMut(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        let len = self.decoder.array()?;
        self.container(len, item)
    }

    pub(crate) fn bytes(&mut self) -> Result<Bytes, Error> {
        Ok(match self.decoder.datatype()? {
            Type::BytesIndef => self.decoder.bytes_iter()?.collect::<Result<Vec<_>, _>>()?.concat().into(),
            _ => self.source.slice_ref(self.decoder.bytes()?),
        })
    }

    /// Reads a value, and gives its bytes too.
    pub(crate) fn kept<T: Wire>(&mut self) -> Result<(T, Bytes), Error> {
        let start = self.decoder.position();
        let value = T::read(self)?;
        Ok((value, self.source.slice(start..self.decoder.position())))
    }

    /// Consumes the next byte if it is `token`.
    #[inline]
    pub(crate) fn eat(&mut self, token: u8) -> bool {
        let found = self.decoder.input().get(self.decoder.position()) == Some(&token);
        self.decoder.set_position(self.decoder.position() + usize::from(found));
        found
    }

    fn container(
        &mut self,
        len: Option<u64>,
        mut item: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.depth == MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        self.depth += 1;
        match len {
            Some(len) => (0..len).try_for_each(|_| item(self))?,
            None => {
                while !self.eat(BREAK) {
                    item(self)?;
                }
            }
        }
        self.depth -= 1;
        Ok(())
    }
}
