//! The one identity that a door's replicas sign as, and the keys that are published for it.

use std::sync::Arc;
use std::time::Duration;

use as_identity::Identity;
use as_wire::{Millis, millis};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::RwLock;
use rand::RngExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Error, Records, Vault};

const PREFIX: &str = "signer/";
/// How long a retired key still vouches, within the fleet, for the work that it signed: as long as a task lasts.
const RETIREMENT: Duration = Duration::from_hours(7 * 24);

/// The public half of a [`Signer`], which any member can read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PublishedKey {
    id: String,
    /// Ed25519, in base64url, like the next.
    key: String,
    /// The two coordinates of a P-256 key.
    workload: (String, String),
    sealed: String,
    created: Millis,
    retired: Option<Millis>,
}

/// Signs documents with Ed25519, and workload tokens with P-256, since SPIFFE allows no EdDSA.
pub struct Signer {
    identity: Identity,
    workload: EncodingKey,
}

/// Finds, mints and rotates the [`Signer`]. Clones share it.
#[derive(Clone)]
pub struct Signers {
    records: Records,
    vault: Vault,
    current: Arc<RwLock<Option<Arc<Signer>>>>,
}

impl PublishedKey {
    /// The keys that are not retired, oldest first.
    pub fn current(records: &Records) -> Vec<Self> {
        let mut keys: Vec<Self> = records.list(PREFIX).into_iter().map(|(_, key)| key).collect();
        keys.retain(|key| key.retired.is_none());
        keys.sort_by_key(|key| key.created);
        keys
    }

    /// Whether the published key called `id` made `signature` of `message`.
    pub fn verifies(records: &Records, id: &str, message: &[u8], signature: &str) -> bool {
        let check = || {
            let published: Self = records.get(&format!("{PREFIX}{id}"))?;
            let valid = published.retired.is_none_or(|at| records.group().local().wall() - millis(RETIREMENT) < at);
            let key = BASE64.decode(published.key).ok()?.try_into().ok()?;
            Some(valid && as_identity::verify(&key, message, &BASE64.decode(signature).ok()?.try_into().ok()?))
        };
        check().unwrap_or(false)
    }

    /// The key that signs documents, as a JSON Web Key.
    pub fn jwk(&self) -> Value {
        json!({ "kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": self.id, "x": self.key })
    }

    /// The key that signs workload tokens, as in a SPIFFE bundle.
    pub fn workload_jwk(&self) -> Value {
        let (x, y) = &self.workload;
        json!({ "kty": "EC", "crv": "P-256", "use": "jwt-svid", "kid": self.id, "x": x, "y": y })
    }
}

impl Signer {
    /// The name of its keys.
    pub fn id(&self) -> &str {
        self.identity.id().as_str()
    }

    /// An Ed25519 signature, in base64url. The same message always gives the same one.
    pub fn sign(&self, message: &[u8]) -> String {
        BASE64.encode(self.identity.sign(message))
    }

    /// A JWT-SVID for the workload with this SPIFFE id.
    pub fn workload_token(&self, workload: &str, audience: &str, expires: Millis) -> Result<String, Error> {
        let header = Header { kid: Some(self.id().into()), ..Header::new(Algorithm::ES256) };
        let claims = json!({ "sub": workload, "aud": [audience], "exp": expires / 1000 });
        jsonwebtoken::encode(&header, &claims, &self.workload).map_err(unusable)
    }
}

impl Signers {
    /// Has no signer until it is [tended](Self::tend).
    pub fn new(records: Records, vault: Vault) -> Self {
        Self { records, vault, current: Arc::default() }
    }

    /// The signer, once this replica can open it.
    pub fn current(&self) -> Result<Arc<Signer>, Error> {
        self.current.read().clone().ok_or(Error::Unresolved)
    }

    /// Tends the vault and takes up the published key. If none has ever been published, it mints the first.
    pub async fn tend(&self) -> Result<(), Error> {
        self.vault.tend().await?;
        if self.records.list::<PublishedKey>(PREFIX).is_empty() {
            self.mint().await?;
        }
        self.take_up();
        Ok(())
    }

    /// Mints a key and retires the others. It needs none of the old secrets, so it also mends the loss of them all.
    pub async fn rotate(&self) -> Result<Arc<Signer>, Error> {
        let (old, retired) = (PublishedKey::current(&self.records), Some(self.records.group().local().wall()));
        self.mint().await?;
        for key in old {
            self.records.put(&format!("{PREFIX}{}", key.id), &PublishedKey { retired, ..key }).await?;
        }
        self.take_up();
        self.current()
    }

    fn take_up(&self) {
        let mut current = self.current.write();
        let published = PublishedKey::current(&self.records).into_iter().next();
        if current.as_ref().map(|signer| signer.id()) != published.as_ref().map(|key| key.id.as_str()) {
            *current = published.and_then(|key| {
                let secret = self.vault.open(&key.id, &key.sealed).ok()?;
                let (seed, workload) = secret.split_first_chunk()?;
                Some(Arc::new(Signer {
                    identity: Identity::from_seed(seed),
                    workload: EncodingKey::from_ec_der(workload),
                }))
            });
        }
    }

    async fn mint(&self) -> Result<(), Error> {
        self.vault.mint().await?;
        let local = self.records.group().local();
        let identity = Identity::from_seed(&local.random(|rng| rng.random()));
        let workload = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).map_err(unusable)?;
        let (id, (x, y)) = (identity.id().to_string(), workload.public_key().as_ref()[1..].split_at(32));
        let secret = [identity.seed(), workload.to_pkcs8v1().map_err(unusable)?.as_ref()].concat();
        let key = PublishedKey {
            key: BASE64.encode(identity.public_key()),
            workload: (BASE64.encode(x), BASE64.encode(y)),
            sealed: self.vault.seal(&id, &secret)?,
            created: local.wall(),
            retired: None,
            id,
        };
        self.records.put(&format!("{PREFIX}{}", key.id), &key).await
    }
}

fn unusable(error: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the workload key cannot be used: {error}"))
}
