//! Payloads on their way in and out, where a large one is a block and any may be sealed.

use std::time::Duration;

use as_identity::{KeyError, SEAL_BYTES};
use as_wire::{Bytes, Wire};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::blocks::INLINE_BYTES;
use crate::cipher::KEY_PATIENCE;
use crate::engine::skip;
use crate::entry::Block;
use crate::item::{Record, Row};
use crate::{Draft, Error, Found, Space, Template, Value};

/// How many blocks of one write are stored at once.
const AT_ONCE: usize = 8;
/// How long a member gets to turn up with a block that is needed.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long after an entry was written the news of its key may still be on the way.
const KEY_LAG: i64 = 3_000;

impl Space {
    /// Checks drafts, and stores their large payloads. Gives the most copies that can then be claimed for them.
    pub(crate) async fn prepare(&self, drafts: &mut [Draft]) -> Result<u8, Error> {
        drafts.iter().try_for_each(Draft::check)?;
        if let Some(other) = drafts.iter().find_map(|draft| draft.destination().filter(|&name| name != self.name())) {
            return Err(Error::Invalid(format!(
                "the entry is for space {other:?}, and only a result can be sent there from here"
            )));
        }
        if drafts.iter().any(|draft| self.signer.cipher.covers(draft.schema.as_str())) {
            self.signer.cipher.writable(&self.signer.local).await?;
        }
        if drafts.iter().any(|draft| self.is_large(draft)) {
            Box::pin(self.store_blocks(drafts)).await
        } else {
            Ok(u8::MAX)
        }
    }

    /// Waits for a content key, if what `template` matches cannot be read without one.
    pub(crate) async fn readable<T>(&self, template: &Template<T>) -> Result<(), Error> {
        Ok(self.signer.cipher.readable(template.pattern.schema.as_deref().unwrap_or_default()).await?)
    }

    /// Reads a row that matches `template` as far as the engine could tell. It does not look into blocks, or wait for
    /// keys, so that is done here; `None` if the payload cannot be had within `patience` or does not match.
    pub(crate) async fn open<T>(
        &self,
        row: &Row,
        template: &Template<T>,
        patience: Duration,
    ) -> Result<Option<Found<T>>, Error> {
        let (record, local) = (row.record().ok_or(as_wire::Error::Missing("state"))?, &self.signer.local);
        let Some(stored) = self.stored(record, patience).await? else {
            local.notice(format!("skipping an entry: {}", Error::Missing(record.id)));
            return Ok(None);
        };
        let cipher = &self.signer.cipher;
        // The engine may have passed it on untested, for want of its key.
        let late = cipher.keys().is_sealed() || record.key_epoch.is_some();
        let opened = match cipher.open(record, &stored) {
            Ok(payload) => Ok(payload),
            Err(KeyError::Missing) if cipher.keys().knows_of(record.key_epoch.unwrap_or(0)) => {
                match cipher.open_within(record, &stored, KEY_PATIENCE.max(patience)).await {
                    Err(KeyError::Missing) => return Err(KeyError::Missing.into()),
                    opened => opened,
                }
            }
            // Anybody can seal with a key that is not known to exist, so that holds up no reader for long.
            Err(_) => {
                let lag = local.until(record.issued.millis.min(local.wall()) + KEY_LAG);
                cipher.open_within(record, &stored, lag).await
            }
        };
        let Ok(payload) = opened.inspect_err(|error| skip(local, record, error)) else { return Ok(None) };
        if record.payload.is_some() && !late {
            return Found::of(row, (template.decode)(&payload)?).map(Some);
        }
        let entry =
            template.pattern.price(&payload).and_then(|price| price.map(|_| (template.decode)(&payload)).transpose());
        let entry = entry.inspect_err(|error| skip(local, record, error)).ok().flatten();
        entry.map(|entry| Found::of(row, entry)).transpose()
    }

    /// Whether a row's payload is here, and opens.
    pub(crate) fn is_legible(&self, row: &Row) -> bool {
        row.record().is_some_and(|record| {
            let stored =
                record.payload.clone().or_else(|| self.spaces.blocks().read(record.payload_ref.as_ref()?).ok()?);
            stored.is_some_and(|stored| self.signer.cipher.open(record, &stored).is_ok())
        })
    }

    pub(crate) async fn open_value(&self, row: &Row) -> Result<Found<Value>, Error> {
        Found::of(row, Value::from_bytes(&self.payload(row).await?)?)
    }

    /// In the clear.
    pub(crate) async fn payload(&self, row: &Row) -> Result<Bytes, Error> {
        let record = row.record().ok_or(as_wire::Error::Missing("state"))?;
        let stored = self.stored(record, PATIENCE).await?.ok_or(Error::Missing(record.id))?;
        Ok(self.signer.cipher.open_within(record, &stored, KEY_PATIENCE).await?)
    }

    async fn stored(&self, record: &Record, patience: Duration) -> Result<Option<Bytes>, Error> {
        match &record.payload_ref {
            Some(cid) => Box::pin(self.spaces.blocks().get(cid, patience)).await,
            None => Ok(record.payload.clone()),
        }
    }

    fn is_large(&self, draft: &Draft) -> bool {
        let sealed =
            draft.payload.len() + SEAL_BYTES > INLINE_BYTES && self.signer.cipher.covers(draft.schema.as_str());
        sealed || draft.payload.len() > INLINE_BYTES
    }

    async fn store_blocks(&self, drafts: &mut [Draft]) -> Result<u8, Error> {
        let large = drafts.iter().enumerate().filter(|(_, draft)| self.is_large(draft));
        let large: Vec<_> =
            large.map(|(position, it)| (position, it.id, it.schema.clone(), it.payload.clone())).collect();
        let put = |(position, id, schema, payload): (_, Option<_>, as_wire::Symbol, _)| async move {
            let (signer, entry) = (&self.signer, id.unwrap_or_else(|| self.new_id()));
            let (payload, key_epoch) = signer.cipher.seal(schema.as_str(), entry, payload, &signer.local)?;
            let (cid, copied) = self.spaces.blocks().put(&payload).await?;
            Ok::<_, Error>((position, Block { entry, cid, key_epoch }, copied))
        };
        let (mut stored, mut most) = (stream::iter(large).map(put).buffered(AT_ONCE), u8::MAX);
        while let Some((position, block, copied)) = stored.try_next().await? {
            drafts[position].block = Some(block);
            most = if copied { most } else { self.signer.local.store()?.is_durable().into() };
        }
        Ok(most)
    }
}
