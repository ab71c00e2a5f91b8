//! API keys. Only their hashes are kept.

use as_wire::{Millis, multibase};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::{Error, Records, check_name};

const PREFIX: &str = "key/";
const ID_LENGTH: usize = 12;

/// What is known of an API key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ApiKey {
    /// The start of its hash.
    pub id: String,
    /// The caller whose key it is.
    pub name: String,
    /// Its workspace.
    pub workspace: String,
    /// When it was made, in milliseconds since the Unix epoch.
    pub created: Millis,
}

impl ApiKey {
    /// Makes a key, and gives the only copy of it.
    pub async fn add(records: &Records, name: &str, workspace: &str) -> Result<String, Error> {
        check_name("a caller", name).and(check_name("a workspace", workspace))?;
        let local = records.group().local();
        let secret = format!("ask_{}", multibase(&local.random(|rng| rng.random::<[u8; 32]>())));
        let hash = hash(&secret);
        let key = Self {
            id: hash[..ID_LENGTH].into(),
            name: name.into(),
            workspace: workspace.into(),
            created: local.wall(),
        };
        records.put(&format!("{PREFIX}{hash}"), &key).await.map(|()| secret)
    }

    /// The keys that have not been revoked, oldest first.
    pub fn list(records: &Records) -> Vec<Self> {
        let mut keys: Vec<Self> = records.list(PREFIX).into_iter().map(|(_, key)| key).collect();
        keys.sort_by_key(|key| key.created);
        keys
    }

    /// Revokes the key for good.
    pub async fn revoke(&self, records: &Records) -> Result<(), Error> {
        for (rest, _) in records.list::<Self>(&format!("{PREFIX}{}", self.id)) {
            records.remove(&format!("{PREFIX}{}{rest}", self.id)).await?;
        }
        Ok(())
    }

    pub(super) fn find(records: &Records, secret: &str) -> Option<Self> {
        records.get(&format!("{PREFIX}{}", hash(secret)))
    }
}

/// A key has 256 random bits, so a fast hash gives nothing away.
fn hash(secret: &str) -> String {
    blake3::hash(secret.as_bytes()).to_hex().as_str().into()
}
