//! Training one model across a fleet by gossip, while each peer's data stays where it is.
//!
//! Peers [share](Learner::share) a [`Model`] under a name that they agree on. In each round a peer offers its copy to a
//! random partner, and both merge the pair. Between merges each [updates](Learner::update) its copy from its own data.
//! Models are not authenticated: any member can move one as it likes.

pub mod wire;

mod exchanger;
mod model;
mod provider;
mod slot;

use std::sync::Arc;
use std::time::Duration;

use as_cap::{Capabilities, TICK};
use as_node::Group;
use as_space::{Draft, Space};
use tokio::sync::watch;

pub use self::exchanger::{Exchanger, Outgoing};
pub use self::model::{Model, Weights};
use self::provider::{Courier, Rounds, Shared};
use self::slot::Version;
pub use self::wire::Evaluation;

/// The capability's type, and its pipe.
pub const CAPABILITY: &str = "aspace:cap/gossip-learn";

/// This peer's part in the group's learning. Clones share it.
#[derive(Clone)]
pub struct Learner<M = Weights> {
    shared: Arc<Shared<M>>,
    stepped: watch::Receiver<()>,
}

/// A model, as one peer has it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Snapshot<M> {
    /// The model.
    pub model: M,
    /// How many merges it has had on this peer.
    pub round: i64,
    /// The hash of its encoding.
    pub content_id: String,
}

/// Why a model cannot be shared, read, updated or evaluated. The model stays as it was.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is outside what is allowed.
    #[error("{0}")]
    Invalid(&'static str),
    /// No partner would take the model.
    #[error("the model does not decode from its own encoding; look for a weight that is not finite")]
    Unsound,
    /// Its encoding is over [`MAX_MODEL_BYTES`](wire::MAX_MODEL_BYTES).
    #[error("the model takes over 7.5 MiB; share it in parts, each under its own name")]
    TooLarge,
    /// No model has the name.
    #[error("this peer shares no model called {0:?}")]
    Unknown(String),
    /// A model has the name already.
    #[error("this peer already shares a model called {0:?}; withdraw that one first")]
    Shared(String),
    /// Another call is updating the model, or waiting to.
    #[error("an update of {0:?} is under way")]
    Updating(String),
    /// The provider cannot start.
    #[error(transparent)]
    Capability(#[from] as_cap::Error),
    /// An evaluation cannot be written, or the peer has stopped.
    #[error(transparent)]
    Space(#[from] as_space::Error),
}

/// Frees a model however its update ends.
struct Reservation<'a, M: Model> {
    shared: &'a Shared<M>,
    name: &'a str,
    updated: Option<Version<M>>,
}

impl<M: Model> Learner<M> {
    /// Registers this peer's provider. Call it once for a group, and after the group's spaces have started.
    pub fn start(capabilities: &Capabilities, group: &Group) -> Result<Self, Error> {
        let (shared, (sender, stepped)) = (Arc::new(Shared::new(group.clone())), watch::channel(()));
        capabilities.register(Rounds { shared: shared.clone(), stepped: sender, period: TICK })?;
        group.register(Courier(shared.clone()));
        Ok(Self { shared, stepped })
    }

    /// Starts to merge a model with those that other members share under the same name.
    pub fn share(&self, name: &str, model: M) -> Result<(), Error> {
        self.shared.exchanger.lock().share(name, model)?;
        self.shared.wake();
        Ok(())
    }

    /// Stops sharing a model, and gives it as it stands.
    pub fn withdraw(&self, name: &str) -> Result<Snapshot<M>, Error> {
        self.shared.exchanger.lock().withdraw(name)
    }

    /// A model as it stands here.
    pub fn snapshot(&self, name: &str) -> Result<Snapshot<M>, Error> {
        self.shared.exchanger.lock().snapshot(name)
    }

    /// Waits for a model's next merge, and replaces it with what `step` makes of it. Call it in a loop to train.
    ///
    /// `step` runs in the caller's task. Meanwhile offers of this model are declined, and all else goes on. If it
    /// panics, or this future is dropped, the merged model stays. A peer with no partner waits only for the next round.
    /// One whose partners all run a learner without this model waits until one of them shares it, or all have gone.
    pub async fn update<F: Future<Output = M>>(&self, name: &str, step: impl FnOnce(M) -> F) -> Result<(), Error> {
        let (shared, mut stepped) = (&*self.shared, self.stepped.clone());
        shared.exchanger.lock().reserve(name)?;
        let mut reservation = Reservation { shared, name, updated: None };
        let merged = loop {
            stepped.changed().await.map_err(|_| as_space::Error::from(as_node::Error::Stopped))?;
            if let Some(merged) = shared.exchanger.lock().held(name) {
                break merged;
            }
        };
        reservation.updated.replace(Version::checked(step(merged).await)?);
        Ok(())
    }

    /// Writes an [`Evaluation`] of each model to a space, where it lasts for `lease`. `loss` is given each with its name.
    pub async fn end_epoch(
        &self,
        epoch: i64,
        (space, lease): (&Space, Duration),
        mut loss: impl FnMut(&str, &M) -> f64,
    ) -> Result<Vec<Evaluation>, Error> {
        let names: Vec<_> = self.shared.exchanger.lock().names().map(str::to_owned).collect();
        let evaluate = |name: String| {
            let Snapshot { model, content_id, .. } = self.snapshot(&name).ok()?;
            Some(Evaluation { loss: loss(&name, &model), model: name, epoch, content_id })
        };
        let evaluations: Vec<_> = names.into_iter().filter_map(evaluate).collect();
        if !evaluations.iter().all(|it| it.loss.is_finite()) {
            return Err(Error::Invalid("a loss must be a finite number"));
        }
        let drafts = evaluations.iter().map(|it| Draft::new(it).map(|draft| draft.lease(lease)));
        space.write_all(drafts.collect::<Result<_, _>>()?).await?;
        Ok(evaluations)
    }
}

impl<M: Model> Drop for Reservation<'_, M> {
    fn drop(&mut self) {
        self.shared.exchanger.lock().release(self.name, self.updated.take());
    }
}
