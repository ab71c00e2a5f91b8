//! What a remote find asks for: a type, and fields that must equal some texts.

use as_wire::payload::Value;
use as_wire::{Bytes, TextMap, Wire};

use crate::check::Checked;
use crate::{AdType, Error};

/// A predicate whose fields are all its type's.
#[derive(Debug, Clone)]
pub(crate) struct Predicate {
    ad_type: AdType,
    field_equals: TextMap,
}

impl Predicate {
    pub(crate) fn new(
        ad_type: AdType,
        field_equals: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self, Error> {
        let field_equals: TextMap = field_equals.into_iter().map(|(field, text)| (field.into(), text.into())).collect();
        let known = ad_type.fields();
        match field_equals.keys().find(|field| !known.contains(&field.as_str())) {
            Some(field) => Err(Error::UnknownField { ad_type, field: field.clone() }),
            None => Ok(Self { ad_type, field_equals }),
        }
    }

    pub(crate) fn any(ad_type: AdType) -> Self {
        Self { ad_type, field_equals: TextMap::new() }
    }

    pub(crate) fn ad_type(&self) -> AdType {
        self.ad_type
    }

    pub(crate) fn field_equals(&self) -> &TextMap {
        &self.field_equals
    }

    pub(crate) fn matches(&self, ad: &Checked) -> bool {
        ad.ad_type() == self.ad_type && self.matches_fields(&ad.stored().ad)
    }

    /// Whether an encoded ad, taken to be of the right type, has the fields asked for.
    pub(crate) fn matches_fields(&self, ad: &Bytes) -> bool {
        let all_equal = |ad: Value| {
            self.field_equals.iter().all(|(field, wanted)| ad.field(field).and_then(text).as_ref() == Some(wanted))
        };
        self.field_equals.is_empty() || Value::from_bytes(ad).is_ok_and(all_equal)
    }
}

/// A field as Java prints it.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::Text(text) => Some(text.clone()),
        Value::Array(items) => Some(format!("[{}]", items.iter().map(text).collect::<Option<Vec<_>>>()?.join(", "))),
        Value::Map(pairs) => {
            let pairs = pairs.iter().map(|(key, value)| Some(format!("{}={}", text(key)?, text(value)?)));
            Some(format!("{{{}}}", pairs.collect::<Option<Vec<_>>>()?.join(", ")))
        }
        _ => None,
    }
}
