//! Entries' own data: any serde type, or a [`Value`], as wire-3 CBOR.

mod de;
mod ser;

use bytes::Bytes;
use minicbor::Encoder;
use minicbor::data::{Int, Type};
use serde::{Deserialize, Serialize};

use crate::{Error, MAX_DEPTH, Reader, Wire, Writer};

/// Encodes a payload. Structs become records with their fields in declared order.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Bytes, Error> {
    Value::of(value)?.encode()
}

/// Decodes a payload, in any spelling that wire 3 allows.
pub fn decode<T: serde::de::DeserializeOwned>(bytes: &Bytes) -> Result<T, Error> {
    Value::from_bytes(bytes)?.to()
}

/// A payload of any shape.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// Null.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer below zero.
    Negative(i64),
    /// An integer from zero up.
    Unsigned(u64),
    /// A double.
    Float(f64),
    /// Text.
    Text(String),
    /// A byte string.
    Bytes(Bytes),
    /// An array.
    Array(Vec<Value>),
    /// A record or a map, in the order written.
    Map(Vec<(Value, Value)>),
}

impl Value {
    /// The value that `value` serializes as.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Result<Self, Error> {
        value.serialize(ser::ToValue::default())
    }

    /// Reads the value as a `T`.
    pub fn to<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        T::deserialize(self)
    }

    /// The payload's bytes, unless it nests too deeply for a peer to read.
    pub fn encode(&self) -> Result<Bytes, Error> {
        if self.fits(MAX_DEPTH) { Ok(self.to_bytes()) } else { Err(Error::TooDeep) }
    }

    /// A record's field, if this is a record and has it.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Map(pairs) = self else { return None };
        pairs.iter().find(|(key, _)| matches!(key, Self::Text(key) if key == name)).map(|(_, value)| value)
    }

    fn fits(&self, depth: usize) -> bool {
        match self {
            Self::Array(items) => depth > 0 && items.iter().all(|item| item.fits(depth - 1)),
            Self::Map(pairs) => {
                depth > 0 && pairs.iter().all(|(key, item)| key.fits(depth - 1) && item.fits(depth - 1))
            }
            _ => true,
        }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        u64::try_from(number).map_or(Self::Negative(number), Self::Unsigned)
    }
}

impl Wire for Value {
    fn write(&self, writer: &mut Writer) {
        match self {
            Self::Null => _ = writer.put(Encoder::null),
            Self::Bool(value) => value.write(writer),
            Self::Negative(value) => value.write(writer),
            Self::Unsigned(value) => _ = writer.put(|e| e.u64(*value)),
            Self::Float(value) => value.write(writer),
            Self::Text(value) => value.write(writer),
            Self::Bytes(value) => value.write(writer),
            Self::Array(items) => items.write(writer),
            Self::Map(pairs) => {
                writer.begin();
                pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|item| item.write(writer));
                writer.end();
            }
        }
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(match reader.decoder.datatype()? {
            Type::Null | Type::Undefined => reader.skip().map(|()| Self::Null)?,
            Type::Bool => Self::Bool(Wire::read(reader)?),
            Type::F16 | Type::F32 | Type::F64 => Self::Float(Wire::read(reader)?),
            Type::String | Type::StringIndef => Self::Text(Wire::read(reader)?),
            Type::Bytes | Type::BytesIndef => Self::Bytes(Wire::read(reader)?),
            Type::Array | Type::ArrayIndef => Self::Array(Wire::read(reader)?),
            Type::Map | Type::MapIndef => {
                let mut pairs = Vec::new();
                reader.map(|reader| {
                    pairs.push((Self::read(reader)?, Self::read(reader)?));
                    Ok(())
                })?;
                Self::Map(pairs)
            }
            Type::Tag => return Err(Error::Invalid("payload (it has a CBOR tag)")),
            _ => integer(reader.decoder.int()?)?,
        })
    }
}

fn integer(number: Int) -> Result<Value, Error> {
    let fitted = u64::try_from(number).map(Value::Unsigned).or_else(|_| i64::try_from(number).map(Value::Negative));
    fitted.map_err(|_| Error::Invalid("64-bit integer"))
}
