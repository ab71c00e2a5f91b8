//! Payloads on their way in and out, where a large one is a block.

use std::time::Duration;

use as_wire::{Bytes, Wire};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::blocks::INLINE_BYTES;
use crate::item::Row;
use crate::{Draft, Error, Found, Space, Template, Value};

/// How many blocks of one write are stored at once.
const AT_ONCE: usize = 8;
/// How long a member gets to turn up with a block that is needed.
const PATIENCE: Duration = Duration::from_secs(30);

impl Space {
    /// Checks drafts, and stores their large payloads. Gives the most copies that can then be claimed for them.
    pub(crate) async fn prepare(&self, drafts: &mut [Draft]) -> Result<u8, Error> {
        drafts.iter().try_for_each(Draft::check)?;
        let all_small = drafts.iter().all(|draft| draft.payload.len() <= INLINE_BYTES);
        if all_small { Ok(u8::MAX) } else { Box::pin(self.store_blocks(drafts)).await }
    }

    async fn store_blocks(&self, drafts: &mut [Draft]) -> Result<u8, Error> {
        let large = drafts.iter().enumerate().filter(|(_, draft)| draft.payload.len() > INLINE_BYTES);
        let large: Vec<_> = large.map(|(position, draft)| (position, draft.payload.clone())).collect();
        let put = |(position, payload)| async move {
            Ok::<_, Error>((position, self.spaces.judge().blocks.put(&payload).await?))
        };
        let (mut stored, mut most) = (stream::iter(large).map(put).buffered(AT_ONCE), u8::MAX);
        while let Some((position, (cid, copied))) = stored.try_next().await? {
            drafts[position].block = Some(cid);
            most = if copied { most } else { self.signer.local.store()?.is_durable().into() };
        }
        Ok(most)
    }

    /// Reads a row that matches `template` as far as the engine could tell. It does not look into blocks, so one is
    /// fetched and tested here, and `None` if it cannot be had within `patience` or does not match.
    pub(crate) async fn open<T>(
        &self,
        row: &Row,
        template: &Template<T>,
        patience: Duration,
    ) -> Result<Option<Found<T>>, Error> {
        let (record, judge) = (row.record().ok_or(as_wire::Error::Missing("state"))?, self.spaces.judge());
        let Some(cid) = &record.payload_ref else {
            return Found::of(row, (template.decode)(&self.payload(row).await?)?).map(Some);
        };
        let Some(block) = Box::pin(judge.blocks.get(cid, patience)).await? else {
            self.signer.local.notice(format!("skipping an entry: {}", Error::Missing(record.id)));
            return Ok(None);
        };
        let entry =
            template.pattern.price(&block).and_then(|price| price.map(|_| (template.decode)(&block)).transpose());
        entry
            .inspect_err(|error| judge.skip(record, error))
            .ok()
            .flatten()
            .map(|entry| Found::of(row, entry))
            .transpose()
    }

    pub(crate) async fn open_value(&self, row: &Row) -> Result<Found<Value>, Error> {
        Found::of(row, Value::from_bytes(&self.payload(row).await?)?)
    }

    pub(crate) async fn payload(&self, row: &Row) -> Result<Bytes, Error> {
        let record = row.record().ok_or(as_wire::Error::Missing("state"))?;
        let block = match &record.payload_ref {
            Some(cid) => Box::pin(self.spaces.judge().blocks.get(cid, PATIENCE)).await?,
            None => record.payload.clone(),
        };
        block.ok_or(Error::Missing(record.id))
    }
}
