//! Secrets that every replica can open, and that no space shows.
//!
//! A replica asks for the vault's keys by publishing an encryption key among the records. Any replica that holds a key
//! answers with a record of it, wrapped for that one. Two replicas that each mint a key end up holding both.

use std::collections::BTreeMap;
use std::sync::Arc;

use as_identity::{ContentKey, EncryptionKey, Identity, Wrapped};
use as_wire::{Bytes, PeerId, Wire, multibase, parse_multibase};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use parking_lot::RwLock;
use rand::RngExt;

use crate::{Error, Records};

const REPLICA: &str = "replica/";

/// Seals and opens the secrets of one set of [`Records`]. Clones share their keys.
#[derive(Clone)]
pub struct Vault {
    records: Records,
    own: EncryptionKey,
    keys: Arc<RwLock<BTreeMap<String, Identity>>>,
}

impl Vault {
    /// This replica's vault. It holds no key until it is [tended](Self::tend).
    pub fn new(records: Records) -> Self {
        let secret = blake3::derive_key("AgentSpaces vault replica 1", records.group().local().identity().seed());
        Self { records, own: EncryptionKey::new(secret), keys: Arc::default() }
    }

    /// Asks for the keys, takes those that have come, and hands them to the replicas that lack them.
    pub async fn tend(&self) -> Result<(), Error> {
        let (group, own) = (self.records.group(), multibase(&self.own.public_key()));
        let (local, asking) = (group.local(), format!("{REPLICA}{}", group.local().id()));
        if self.records.get(&asking).as_ref() != Some(&own) {
            self.records.put(&asking, &own).await?;
        }
        let prefix = wraps(local.id().as_str());
        for (id, text) in self.records.list::<String>(&prefix) {
            if !self.keys.read().contains_key(&id) {
                let wrapped = BASE64.decode(text).ok().and_then(|bytes| Wrapped::from_bytes(&bytes.into()).ok());
                let key = wrapped.and_then(|wrapped| self.own.unwrap(&wrapped, prefix.as_bytes()));
                self.keys.write().extend(key.map(|key| (id, Identity::from_seed(key.raw()))));
            }
        }
        let keys = self.keys.read().clone();
        for (replica, recipient) in self.records.list::<String>(REPLICA) {
            if replica.parse::<PeerId>().is_ok_and(|peer| !group.trust().revocations().has_peer(&peer)) {
                for (id, key) in &keys {
                    self.hand(id, key, &replica, &recipient).await?;
                }
            }
        }
        Ok(())
    }

    /// Mints a key, with which secrets are sealed from now on. A revoked replica is never handed it.
    pub async fn mint(&self) -> Result<(), Error> {
        let local = self.records.group().local();
        let key = Identity::from_seed(&local.random(|rng| rng.random()));
        let id = format!("{:016}-{:.12}", local.wall(), key.id().as_str());
        self.hand(&id, &key, local.id().as_str(), &multibase(&self.own.public_key())).await?;
        self.tend().await
    }

    /// Seals a secret, as text. Only the same `label` opens it.
    pub fn seal(&self, label: &str, secret: &[u8]) -> Result<String, Error> {
        let keys = self.keys.read();
        let (id, key) = keys.last_key_value().ok_or(Error::Unresolved)?;
        let sealed = self.records.group().local().random(|rng| key.seal_at_rest(label, secret, rng));
        Ok(format!("{id}.{}", BASE64.encode(sealed)))
    }

    /// Opens what [`seal`](Self::seal) gave on any replica.
    pub fn open(&self, label: &str, sealed: &str) -> Result<Bytes, Error> {
        let (id, text) = sealed.split_once('.').unwrap_or_default();
        let key = self.keys.read().get(id).cloned().ok_or(Error::Unresolved)?;
        let secret = BASE64.decode(text).ok().and_then(|bytes| key.open_at_rest(label, &bytes));
        secret.ok_or_else(|| Error::Invalid("a sealed secret does not open where it is used".into()))
    }

    async fn hand(&self, id: &str, key: &Identity, replica: &str, recipient: &str) -> Result<(), Error> {
        let (prefix, local) = (wraps(replica), self.records.group().local());
        let name = format!("{prefix}{id}");
        let wrap = |to| local.random(|rng| ContentKey::new(*key.seed()).wrap(&to, prefix.as_bytes(), rng));
        match self.records.get::<String>(&name).is_none().then(|| parse_multibase(recipient).and_then(wrap)).flatten() {
            Some(wrapped) => self.records.put(&name, &BASE64.encode(wrapped.to_bytes())).await,
            None => Ok(()),
        }
    }
}

fn wraps(replica: &str) -> String {
    format!("wrap/{replica}/")
}
