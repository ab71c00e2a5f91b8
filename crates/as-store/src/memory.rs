use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{Batch, Error, Flush, Scan, Store};

/// A store that lasts as long as the process.
#[derive(Debug, Default)]
pub struct MemoryStore(Mutex<BTreeMap<Bytes, Bytes>>);

impl Store for MemoryStore {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Error> {
        Ok(self.0.lock().get(key).cloned())
    }

    fn scan(&self, prefix: &[u8]) -> Scan<'_> {
        let map = self.0.lock();
        let from_prefix = map.range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded));
        let found = from_prefix.take_while(|(key, _)| key.starts_with(prefix));
        Box::new(found.map(|(key, value)| Ok((key.clone(), value.clone()))).collect::<Vec<_>>().into_iter())
    }

    fn commit(&self, batch: Batch) -> Flush {
        let mut map = self.0.lock();
        for (key, value) in batch.changes {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        Box::pin(std::future::ready(Ok(())))
    }

    fn is_durable(&self) -> bool {
        false
    }
}
