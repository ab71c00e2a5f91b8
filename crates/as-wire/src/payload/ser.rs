//! Turning Rust types into a [`Value`], and a `Value` into any format.
//!
//! Types take their human-readable form (a UUID is text), because that is what peers in other languages read.

use bytes::Bytes;
use serde::ser::{self, Serialize, Serializer};

use super::Value;
use crate::Error;

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Negative(value) => serializer.serialize_i64(*value),
            Self::Unsigned(value) => serializer.serialize_u64(*value),
            Self::Float(value) => serializer.serialize_f64(*value),
            Self::Text(value) => serializer.serialize_str(value),
            Self::Bytes(value) => serializer.serialize_bytes(value),
            Self::Array(items) => serializer.collect_seq(items),
            Self::Map(pairs) => serializer.serialize_newtype_struct(ORDERED, &Pairs(pairs)),
        }
    }
}

/// The name of a newtype around a map whose keys are to keep their order.
const ORDERED: &str = "$as_wire::Ordered";

struct Pairs<'a>(&'a [(Value, Value)]);

impl Serialize for Pairs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl ser::Error for Error {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::Payload(message.to_string())
    }
}

type Made = Result<Value, Error>;
type Name = &'static str;

#[derive(Default)]
pub(super) struct ToValue {
    ordered: bool,
}

macro_rules! scalars {
    ($($($method:ident($type:ty))* => $make:expr;)*) => {$($(
        fn $method(self, value: $type) -> Made {
            Ok($make(value.into()))
        }
    )*)*};
}

impl Serializer for ToValue {
    type Ok = Value;
    type Error = Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    scalars! {
        serialize_bool(bool) => Value::Bool;
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) => <Value as From<i64>>::from;
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) => Value::Unsigned;
        serialize_f32(f32) serialize_f64(f64) => Value::Float;
        serialize_char(char) serialize_str(&str) => Value::Text;
    }

    fn serialize_bytes(self, value: &[u8]) -> Made {
        Ok(Value::Bytes(Bytes::copy_from_slice(value)))
    }

    fn serialize_none(self) -> Made {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Made {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Made {
        Ok(Value::Null)
    }

    fn serialize_unit_struct(self, _: Name) -> Made {
        Ok(Value::Null)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Made {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Made {
        value.serialize(Self { ordered: name == ORDERED })
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: Name, _: u32, variant: Name, value: &T) -> Made {
        Ok(tagged(Some(variant), value.serialize(self)?))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts, Error> {
        Ok(Parts::default())
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts, Error> {
        Ok(Parts::default())
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Parts, Error> {
        Ok(Parts::default())
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Parts, Error> {
        Ok(Parts { variant: Some(variant), ..Parts::default() })
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts, Error> {
        Ok(Parts { ordered: self.ordered, ..Parts::default() })
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Parts, Error> {
        Ok(Parts::default())
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Parts, Error> {
        Ok(Parts { variant: Some(variant), ..Parts::default() })
    }
}

/// A container being filled: an array's items, or a map's pairs and the key that awaits its value.
#[derive(Default)]
pub(super) struct Parts {
    variant: Option<Name>,
    ordered: bool,
    items: Vec<Value>,
    pairs: Vec<(Value, Value)>,
}

macro_rules! containers {
    ($($kind:ident::$method:ident($($key:ident)?) $list:ident => $make:expr;)*) => {$(
        impl ser::$kind for Parts {
            type Ok = Value;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), Error> {
                let part = Value::of(value)?;
                $(let part = (Value::Text($key.into()), part);)?
                self.$list.push(part);
                Ok(())
            }

            fn end(self) -> Made {
                Ok(tagged(self.variant, $make(self.$list)))
            }
        }
    )*};
}

containers! {
    SerializeSeq::serialize_element() items => Value::Array;
    SerializeTuple::serialize_element() items => Value::Array;
    SerializeTupleStruct::serialize_field() items => Value::Array;
    SerializeTupleVariant::serialize_field() items => Value::Array;
    SerializeStruct::serialize_field(key) pairs => Value::Map;
    SerializeStructVariant::serialize_field(key) pairs => Value::Map;
}

impl ser::SerializeMap for Parts {
    type Ok = Value;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        ser::SerializeSeq::serialize_element(self, key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.pairs.extend(self.items.pop().zip(Some(Value::of(value)?)));
        Ok(())
    }

    fn end(mut self) -> Made {
        self.pairs.sort_by(|(a, _), (b, _)| match (a, b) {
            _ if self.ordered => std::cmp::Ordering::Equal,
            (Value::Text(a), Value::Text(b)) => (a.len(), a).cmp(&(b.len(), b)),
            _ => matches!(a, Value::Text(_)).cmp(&matches!(b, Value::Text(_))),
        });
        Ok(Value::Map(self.pairs))
    }
}

fn tagged(variant: Option<Name>, value: Value) -> Value {
    match variant {
        Some(variant) => Value::Map(vec![(Value::Text(variant.into()), value)]),
        None => value,
    }
}
