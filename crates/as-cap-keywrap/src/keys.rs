//! Minting keys.

use std::sync::Arc;
use std::time::Duration;

use as_identity::{Epoch, MAX_EPOCHS, NONCE_BOUND};
use as_node::Group;
use as_store::Batch;
use as_wire::{Wire, millis};
use tokio::sync::Mutex;

use crate::Error;
use crate::holder::may_rotate;

/// When a rotator mints the next key of its own accord. It always does after a revocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rotation {
    /// The longest that one key is used.
    pub every: Duration,
    /// How many payloads one key may seal, across the group. Writers stop at twice the default.
    pub after_seals: u64,
    /// How long members get to fetch a key before writers use it. After a revocation they get no time.
    pub notice: Duration,
}

/// A peer's keys to one group, for changing them. Clones share them.
#[derive(Clone)]
pub struct Keys {
    group: Group,
    /// Held by whoever changes the ring.
    turn: Arc<Mutex<()>>,
}

impl Default for Rotation {
    fn default() -> Self {
        Self { every: Duration::from_hours(7 * 24), after_seals: NONCE_BOUND / 2, notice: Duration::from_secs(32) }
    }
}

impl Keys {
    pub(crate) fn new(group: Group) -> Self {
        Self { group, turn: Arc::default() }
    }

    /// Mints the next key, for writers to use after `notice`. Gives its epoch.
    pub async fn rotate(&self, notice: Duration) -> Result<i64, Error> {
        self.group.trust().keys().newest().ok_or(Error::NoKey)?;
        self.mint(notice).await
    }

    /// Mints the next key, unless the newest is younger than every revocation. Gives its epoch if it does.
    pub async fn rotate_if_exposed(&self) -> Result<Option<i64>, Error> {
        let _turn = self.turn.lock().await;
        let exposed = self.group.trust().keys().newest().is_some() && self.is_exposed()?;
        if exposed { self.mint_in_turn(Duration::ZERO).await.map(Some) } else { Ok(None) }
    }

    pub(crate) async fn mint(&self, notice: Duration) -> Result<i64, Error> {
        let _turn = self.turn.lock().await;
        self.mint_in_turn(notice).await
    }

    pub(crate) async fn install(&self, epochs: Vec<Epoch>) -> Result<(), Error> {
        let _turn = self.turn.lock().await;
        Ok(self.group.install_keys(epochs).await?)
    }

    pub(crate) fn group(&self) -> &Group {
        &self.group
    }

    async fn mint_in_turn(&self, notice: Duration) -> Result<i64, Error> {
        let (group, local, trust) = (&self.group, self.group.local(), self.group.trust());
        if !may_rotate(group, local.id()) {
            return Err(Error::NotRotator);
        } else if trust.keys().count() >= MAX_EPOCHS {
            return Err(Error::Exhausted);
        }
        let (number, removals) =
            (trust.keys().newest().map_or(0, |(newest, _)| newest) + 1, trust.revocations().removals());
        let cutover = local.wall() + millis(notice);
        group
            .install_keys(vec![local.random(|rng| Epoch::mint(local.identity(), group.id(), number, cutover, rng))])
            .await?;
        if notice.is_zero() {
            let mut batch = Batch::default();
            batch.put(self.settled_key(), (removals as i64).to_bytes());
            drop(local.store()?.commit(batch));
        }
        Ok(number)
    }

    /// Whether someone has been removed since this peer last minted a key for use at once.
    fn is_exposed(&self) -> Result<bool, Error> {
        let removals = self.group.trust().revocations().removals() as i64;
        let stored = self.group.local().store()?.get(self.settled_key().as_bytes()).map_err(as_node::Error::from)?;
        Ok(removals > stored.and_then(|bytes| i64::from_bytes(&bytes).ok()).unwrap_or(0))
    }

    fn settled_key(&self) -> String {
        format!("removals/{}", self.group.id())
    }
}
