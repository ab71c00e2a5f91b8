//! The encodings of the plain types that records are made of.

use std::collections::BTreeMap;
use std::ops::Deref;

use bytes::Bytes;
use minicbor::Encoder;

use crate::cbor::NULL;
use crate::{Error, Reader, Wire, Writer};

/// A raw Ed25519 or X25519 public key.
pub type PublicKey = [u8; 32];
/// An Ed25519 signature.
pub type Signature = [u8; 64];
/// A text-keyed map. On the wire its keys go shortest first.
pub type TextMap<V = String> = BTreeMap<String, V>;

/// A value together with the bytes it arrived as, which is how it is written again.
#[derive(Debug, Clone, PartialEq)]
pub struct Kept<T> {
    value: T,
    bytes: Bytes,
}

impl<T: Wire> Kept<T> {
    /// Encodes `value` once.
    pub fn new(value: T) -> Self {
        Self { bytes: value.to_bytes(), value }
    }

    /// The value's encoding.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl<T> Deref for Kept<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Wire> Wire for Kept<T> {
    fn write(&self, writer: &mut Writer) {
        writer.raw(&self.bytes);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        reader.kept().map(|(value, bytes)| Self { value, bytes })
    }
}

macro_rules! scalars {
    ($($name:ident),*) => {$(
        impl Wire for $name {
            fn write(&self, writer: &mut Writer) {
                writer.put(|e| e.$name(*self));
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
                Ok(reader.decoder.$name()?)
            }
        }
    )*};
}
scalars!(bool, i32, i64);

impl Wire for f64 {
    fn write(&self, writer: &mut Writer) {
        writer.put(|e| e.f64(if self.is_nan() { Self::from_bits(0x7ff8 << 48) } else { *self }));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(reader.decoder.f64()?)
    }
}

impl Wire for String {
    fn write(&self, writer: &mut Writer) {
        writer.text(self);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(reader.text()?.into_owned())
    }
}

impl Wire for Bytes {
    fn write(&self, writer: &mut Writer) {
        writer.bytes(self);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        reader.bytes()
    }
}

impl<const N: usize> Wire for [u8; N] {
    fn write(&self, writer: &mut Writer) {
        writer.put(|e| e.bytes(self));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        reader.decoder.bytes()?.try_into().map_err(|_| Error::Invalid("length for a key, hash or signature"))
    }
}

impl<T: Wire> Wire for Option<T> {
    fn write(&self, writer: &mut Writer) {
        match self {
            Some(value) => value.write(writer),
            None => _ = writer.put(Encoder::null),
        }
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        if reader.eat(NULL) { Ok(None) } else { T::read(reader).map(Some) }
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

impl<T: Wire> Wire for Box<T> {
    fn write(&self, writer: &mut Writer) {
        T::write(self, writer);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        T::read(reader).map(Self::new)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn write(&self, writer: &mut Writer) {
        writer.put(|e| e.array(self.len() as u64));
        self.iter().for_each(|item| item.write(writer));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let mut items = Self::new();
        reader.array(|reader| T::read(reader).map(|item| items.push(item)))?;
        Ok(items)
    }
}

impl<V: Wire> Wire for TextMap<V> {
    fn write(&self, writer: &mut Writer) {
        let mut pairs: Vec<_> = self.iter().collect();
        pairs.sort_by_key(|(key, _)| key.len());
        pairs.into_iter().fold(writer.begin(), |writer, (key, value)| writer.field(key, value)).end();
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let mut map = Self::new();
        reader.map(|r| map.insert(String::read(r)?, V::read(r)?).map_or(Ok(()), |_| Err(Error::DuplicateKey)))?;
        Ok(map)
    }
}
