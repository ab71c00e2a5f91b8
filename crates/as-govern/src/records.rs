//! A small map that every peer holds in memory, kept in a space. The latest write to a key holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use as_node::Group;
use as_space::{Draft, EntryId, EventKind, Space, Subscription, Template, Value, entry};
use as_wire::{Millis, millis};
use futures_util::future::join_all;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::Error;

const FOR_EVER: Duration = Duration::from_hours(24 * 365 * 100);
/// An entry is collected only after its lease, even once replaced. So records that change often get a short one.
const BRIEF: Duration = Duration::from_hours(7 * 24);
/// A brief record that has stood for this long is kept for ever.
const STANDING: Duration = Duration::from_hours(1);

/// The records of one space. Whoever may write to that space may set them. Clones share them.
#[derive(Clone)]
pub struct Records {
    shared: Arc<Shared>,
    _follower: Arc<AbortOnDropHandle<()>>,
}

struct Shared {
    group: Group,
    space: Space,
    slots: RwLock<BTreeMap<String, Slot>>,
    changes: watch::Sender<()>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    key: String,
    /// The milliseconds and counter of its writer's clock.
    version: (Millis, u32),
    /// Null once it is removed.
    value: Value,
}
entry!(Record = "agentspaces.govern.Record#v1");

struct Slot {
    record: Record,
    id: EntryId,
    expires: Millis,
}

impl Records {
    /// Loads the records in `space`, and follows them from then on.
    pub async fn open(group: &Group, space: Space) -> Result<Self, Error> {
        let (slots, changes) = Default::default();
        let shared = Arc::new(Shared { group: group.clone(), space, slots, changes });
        let follower = tokio::spawn(shared.clone().follow(shared.load().await?));
        Ok(Self { shared, _follower: Arc::new(AbortOnDropHandle::new(follower)) })
    }

    /// The group that holds them.
    pub fn group(&self) -> &Group {
        &self.shared.group
    }

    /// Pulls from every member in reach, so that what those held is then seen here.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.shared.space.refresh().await?;
        self.shared.load().await.map(drop)
    }

    /// The value under `key`, if it is a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.shared.slots.read().get(key)?.record.value.to().ok()?
    }

    /// Each `T` whose key starts with `prefix`, with the rest of its key, in order of key.
    pub fn list<T: DeserializeOwned>(&self, prefix: &str) -> Vec<(String, T)> {
        let slots = self.shared.slots.read();
        let under = slots.range(prefix.to_owned()..).map_while(|(key, slot)| Some((key.strip_prefix(prefix)?, slot)));
        under.filter_map(|(rest, slot)| Some((rest.into(), slot.record.value.to::<Option<T>>().ok()??))).collect()
    }

    /// Sets a key, as durably as a [write](Space::write).
    pub async fn put(&self, key: &str, value: &(impl Serialize + Sync)) -> Result<(), Error> {
        self.set(vec![(key.into(), Value::of(value)?)], FOR_EVER).await
    }

    /// Removes a key.
    pub async fn remove(&self, key: &str) -> Result<(), Error> {
        self.put(key, &Value::Null).await
    }

    /// Marks a change after each new record.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.shared.changes.subscribe()
    }

    /// Sets keys that change often. They last only while somebody [preserves](Self::preserve) them.
    pub(crate) async fn put_brief(&self, pairs: Vec<(String, Value)>) -> Result<(), Error> {
        self.set(pairs, BRIEF).await
    }

    /// Makes the brief records that have stopped changing last for ever.
    pub(crate) async fn preserve(&self) -> Result<(), Error> {
        let due = self.group().local().wall() + millis(BRIEF - STANDING);
        let standing =
            self.shared.slots.read().values().filter(|it| it.expires < due).map(|it| it.record.clone()).collect();
        self.write(standing, FOR_EVER).await
    }

    async fn set(&self, pairs: Vec<(String, Value)>, lease: Duration) -> Result<(), Error> {
        let stamp = self.group().local().stamp().await?;
        let next = |(key, value): (String, Value)| {
            let last = self.shared.slots.read().get(&key).map(|slot| slot.record.version);
            let after = last.map(|(millis, counter)| (millis, counter.saturating_add(1)));
            Record { key, version: after.unwrap_or_default().max((stamp.millis, stamp.counter)), value }
        };
        self.write(pairs.into_iter().map(next).collect(), lease).await
    }

    async fn write(&self, records: Vec<Record>, lease: Duration) -> Result<(), Error> {
        let (space, expires) = (self.shared.space.clone(), self.group().local().wall() + millis(lease));
        let replaced: Vec<_> =
            records.iter().filter_map(|it| Some(self.shared.slots.read().get(&it.key)?.id)).collect();
        let drafts = records.iter().map(|record| Ok(Draft::new(record)?.lease(lease))).collect::<Result<_, Error>>()?;
        for (record, written) in records.into_iter().zip(space.write_all(drafts).await?) {
            self.shared.merge(Slot { record, id: written.id, expires });
        }
        tokio::spawn(async move { join_all(replaced.into_iter().map(|id| space.cancel(id))).await });
        Ok(())
    }
}

impl Shared {
    /// Reads every record, and gives the events from before it began.
    async fn load(&self) -> Result<Subscription<Record>, Error> {
        let events = self.space.notify(&Template::new(), Duration::MAX);
        for found in self.space.read_all(&Template::new(), usize::MAX).await? {
            self.merge(Slot { record: found.entry, id: found.id, expires: found.expires });
        }
        Ok(events)
    }

    async fn follow(self: Arc<Self>, mut events: Subscription<Record>) {
        loop {
            match events.next().await {
                Ok(Some(event)) if event.kind == EventKind::Written => {
                    self.merge(Slot { record: event.found.entry, id: event.found.id, expires: event.found.expires });
                }
                Ok(Some(_)) => {}
                Err(as_space::Error::Node(_)) => return,
                // A record that is missed may be a revocation, so nothing short of the peer's end stops this.
                Ok(None) | Err(_) => loop {
                    match self.load().await {
                        Ok(fresh) => break events = fresh,
                        Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                    }
                },
            }
        }
    }

    fn merge(&self, slot: Slot) {
        let (mut slots, rank) = (self.slots.write(), |slot: &Slot| (slot.record.version, slot.id));
        if slots.get(&slot.record.key).is_none_or(|held| rank(held) < rank(&slot)) {
            slots.insert(slot.record.key.clone(), slot);
            self.changes.send_replace(());
        }
    }
}
