//! `find`.

use std::time::Duration;

use as_space::Value;
use as_wire::multibase;

use crate::session::Output;
use crate::{Error, Ops};

impl Ops {
    pub(crate) async fn find(
        &self,
        ad_type: &str,
        fields: Vec<(String, String)>,
        ask: Option<Duration>,
        out: &Output,
    ) -> Result<(), Error> {
        let ads = match ask {
            Some(wait) => self.discovery.query_values(ad_type, fields, wait).await?,
            None => self.discovery.find_values(ad_type, fields).await?,
        };
        for ad in ads {
            out.data(&spell_bytes(ad)).await?;
        }
        Ok(())
    }
}

/// An advertisement's byte strings are keys and signatures, which read well as multibase text.
fn spell_bytes(value: Value) -> Value {
    match value {
        Value::Bytes(bytes) => Value::Text(multibase(&bytes)),
        Value::Array(items) => Value::Array(items.into_iter().map(spell_bytes).collect()),
        Value::Map(pairs) => Value::Map(pairs.into_iter().map(|(key, item)| (key, spell_bytes(item))).collect()),
        other => other,
    }
}
