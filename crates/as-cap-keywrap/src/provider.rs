//! The provider: it follows, serves and rotates.

use std::time::Duration;

use as_cap::{Context, Offer, Provider, TICK};
use as_node::Group;
use as_wire::{Bytes, PeerId, Timestamp, Wire, millis};
use tokio::time::Instant;

use crate::follow::{Follower, REMOVALS, RING, fingerprint};
use crate::holder::{PAGE, answer, denial, may_rotate};
use crate::wire::{Request, Response};
use crate::{CAPABILITY, Error, Keys, Rotation};

/// How long a rotator listens for holders after it starts, so that it does not mint a key that they already have.
const HEARING: Duration = Duration::from_secs(3);
/// How often a rotator looks at the age of its key and at how much that has sealed.
const LOOK: Duration = Duration::from_secs(10);
/// The count of seals is stored whenever it has grown by this much.
const SAVED_SEALS: u64 = 1 << 20;

/// The key-wrap provider of one peer in one group.
pub struct KeyWrap {
    keys: Keys,
    rotation: Rotation,
    follower: Follower,
    /// When it will have heard what the members hold. With no key of its own it must have reached one first.
    heard: Option<Instant>,
    saved_seals: u64,
    offer: Option<Offer>,
}

impl KeyWrap {
    /// A provider to register in `group`.
    pub fn new(group: &Group, rotation: Rotation) -> Self {
        let heard = match group.trust().keys().newest() {
            _ if !group.expects_company() => Some(Instant::now()),
            newest => newest.map(|_| Instant::now() + HEARING),
        };
        Self {
            keys: Keys::new(group.clone()),
            rotation,
            follower: Follower::default(),
            heard,
            saved_seals: 0,
            offer: None,
        }
    }

    /// The way to rotate its keys on demand.
    pub fn keys(&self) -> Keys {
        self.keys.clone()
    }

    async fn look(&mut self, context: &Context) {
        let group = context.group();
        let was_sealed = group.trust().keys().is_sealed();
        self.follower.pursue(context).await;
        if let Err(error) = self.maintain(group, was_sealed).await {
            group.local().notice(format!("cannot keep the content key up to date: {error}"));
        }
        self.offer = offer(group, self.follower.removals);
    }

    async fn maintain(&mut self, group: &Group, was_sealed: bool) -> Result<(), Error> {
        let (ring, local) = (group.trust().keys(), group.local());
        let (newest, Rotation { every, after_seals, notice }) = (ring.newest(), self.rotation);
        let seals = newest.map_or(0, |(epoch, _)| ring.uses(epoch));
        if ring.is_sealed() != was_sealed || seals.abs_diff(self.saved_seals) >= SAVED_SEALS {
            self.saved_seals = seals;
            self.keys.install(Vec::new()).await?;
        }
        if !ring.is_sealed() || !may_rotate(group, local.id()) {
            return Ok(());
        }
        if self.heard.is_none() && (newest.is_some() || !group.sample(1).await?.is_empty()) {
            self.heard = Some(Instant::now() + HEARING);
        }
        if self.heard.is_none_or(|heard| Instant::now() < heard)
            || self.follower.behind
            || newest.is_none() && self.follower.lacking
        {
            return Ok(());
        }
        // Epoch 0 has no date, so its age is this peer's guess.
        let since = |(epoch, cutover)| {
            if epoch == 0 { local.wall() - self.heard.map_or(0, |it| millis(it.elapsed())) } else { cutover }
        };
        match newest.map(since) {
            None => self.keys.mint(Duration::ZERO).await.map(drop),
            Some(since) if seals >= after_seals || local.wall() >= since + millis(every) => {
                self.keys.mint(notice).await.map(drop)
            }
            Some(_) => Ok(()),
        }?;
        self.keys.rotate_if_exposed().await.map(drop)
    }
}

impl Provider for KeyWrap {
    const CAPABILITY: &str = CAPABILITY;
    const VERSION: &str = "0.2";

    fn offer(&self) -> Option<Offer> {
        self.offer.clone()
    }

    fn period(&self) -> Option<Duration> {
        let sealed = self.keys.group().trust().keys().is_sealed();
        let listening = sealed && self.heard.is_some_and(|heard| Instant::now() < heard + TICK);
        if self.follower.lacking || listening { Some(TICK) } else { sealed.then_some(LOOK) }
    }

    async fn tick(&mut self, context: &Context) {
        self.look(context).await;
    }

    async fn handle_change(&mut self, context: &Context) {
        self.look(context).await;
    }

    async fn handle_message(&mut self, context: &Context, from: PeerId, payload: Bytes) {
        let group = context.group();
        if let Ok(request) = Request::from_bytes(&payload) {
            // A key can outrun the revocation that it answers, and the asker may be the one revoked.
            let informed = group.trust().revocations().removals() >= self.follower.removals;
            return context.send(&from, &if informed { answer(group, &from, &request) } else { denial(&request) });
        }
        let Ok(response) = Response::from_bytes(&payload).inspect_err(|error| group.local().count(error)) else {
            return;
        };
        let epochs = self.follower.handle_response(group, &from, response);
        if !epochs.is_empty()
            && let Err(error) = self.keys.install(epochs).await
        {
            group.local().notice(format!("cannot store the content key: {error}"));
        }
    }
}

/// A peer that keeps nothing and listens nowhere would leave an offer behind that nobody could take up.
fn offer(group: &Group, removals: usize) -> Option<Offer> {
    let lasting = !group.endpoints().is_empty() || group.local().store().is_ok_and(|store| store.is_durable());
    let (epoch, cutover) = group.trust().keys().newest().filter(|_| lasting)?;
    let mut epochs: Vec<_> = group.trust().keys().epochs().iter().map(|epoch| epoch.number.to_string()).collect();
    epochs.dedup();
    let parameters = [
        ("holder", "true".into()),
        ("epochs", epochs[epochs.len().saturating_sub(PAGE)..].join(",")),
        ("epoch", epoch.to_string()),
        ("cutover", Timestamp::from_millis(cutover).to_string()),
        (RING, fingerprint(group)),
        (REMOVALS, group.trust().revocations().removals().max(removals).to_string()),
    ];
    Some(Offer { parameters: parameters.map(|(key, value)| (key.into(), value)).into(), ..Offer::default() })
}
