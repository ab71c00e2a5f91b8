//! Sealing and opening one space's payloads with the group's content keys.

use std::sync::Arc;
use std::time::Duration;

use as_identity::{KeyError, KeyRing};
use as_node::{Local, Trust};
use as_wire::{Bytes, EntryId, SpaceId};
use rand::RngExt;

use crate::item::Record;
use crate::tags::CREDENTIAL;
use crate::{Cancellation, Entry, Limit};

/// How long a holder gets to hand over a key that is needed.
pub(crate) const KEY_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Cipher {
    pub(crate) trust: Arc<Trust>,
    pub(crate) space: SpaceId,
}

impl Cipher {
    pub(crate) fn keys(&self) -> &KeyRing {
        self.trust.keys()
    }

    /// Whether entries of this type are sealed.
    pub(crate) fn covers(&self, schema: &str) -> bool {
        self.keys().is_sealed() && !is_clear(schema)
    }

    /// The payload to sign, with its record's `keyEpoch`.
    pub(crate) fn seal(
        &self,
        schema: &str,
        id: EntryId,
        plain: Bytes,
        local: &Local,
    ) -> Result<(Bytes, Option<i64>), KeyError> {
        if !self.covers(schema) {
            return Ok((plain, None));
        }
        self.keys().seal(&self.space, id, &plain, local.wall(), local.random(|rng| rng.random()))
    }

    /// A record's payload or block, in the clear.
    pub(crate) fn open(&self, record: &Record, payload: &Bytes) -> Result<Bytes, KeyError> {
        if record.key_epoch.is_none() && !self.covers(record.schema.as_str()) {
            return Ok(payload.clone());
        }
        self.keys().open(&self.space, record.id, record.key_epoch, payload)
    }

    /// Like [`open`](Self::open), after waiting up to `patience` for a key that is on its way. That may be a second
    /// key of an epoch, since two rotators can mint one number.
    pub(crate) async fn open_within(
        &self,
        record: &Record,
        payload: &Bytes,
        patience: Duration,
    ) -> Result<Bytes, KeyError> {
        match self.open(record, payload) {
            Err(error) if error == KeyError::Missing || record.key_epoch.is_some() => {
                Box::pin(self.trust.wait_for(patience, |_| self.open(record, payload).is_ok())).await;
                self.open(record, payload)
            }
            opened => opened,
        }
    }

    /// Whether a record is sealed with a key that this peer lacks and has not heard of, so that none may ever come.
    pub(crate) fn is_strange(&self, record: &Record) -> bool {
        record.key_epoch.is_some_and(|epoch| match &record.payload {
            Some(payload) if self.keys().holds(epoch) => self.open(record, payload).is_err(),
            _ => !self.keys().knows_of(epoch),
        })
    }

    /// Waits until this peer has some key, if entries of this type need one.
    pub(crate) async fn readable(&self, schema: &str) -> Result<(), KeyError> {
        let ready = |_: &Trust| !self.covers(schema) || self.keys().newest().is_some();
        let came = ready(&self.trust) || Box::pin(self.trust.wait_for(KEY_PATIENCE, ready)).await;
        came.then_some(()).ok_or(KeyError::Missing)
    }

    /// Waits until this peer has a key that it may seal with.
    pub(crate) async fn writable(&self, local: &Local) -> Result<(), KeyError> {
        let check = || self.keys().check(local.wall());
        if check().is_err() {
            Box::pin(self.trust.wait_for(KEY_PATIENCE, |_| check().is_ok())).await;
            return check();
        }
        Ok(())
    }
}

/// What every replica must be able to read, key or no key. None of it holds a user's data.
fn is_clear(schema: &str) -> bool {
    [Limit::SCHEMA, Cancellation::SCHEMA, CREDENTIAL].contains(&schema)
}
