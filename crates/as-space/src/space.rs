//! The operations on one space.

use std::sync::Arc;
use std::time::Duration;

use as_identity::Identity;
use as_node::{Config, Env, Join, Node};
use as_wire::ad::Strategy;
use as_wire::payload::Value;
use as_wire::{AgentId, EntryId, Millis, millis};
use futures_util::future::try_join_all;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::engine::{Command, Operation, Taker, deadline};
use crate::replica::Order;
use crate::sign::{Own, Signer};
use crate::spaces::Reply;
use crate::taken::{Opened, check_lease};
use crate::{Direction, Draft, Entry, Error, Found, Scope, Settings, Spaces, Subscription, Taken, Template, Written};

/// How many entries of a bulk write one task signs, and about how many bytes.
const CHUNK: usize = 64;
const CHUNK_BYTES: usize = 512 << 10;
const PAGE: usize = 1024;

/// A handle on one space, acting as one agent. It is cheap to clone, and to use from many tasks at once.
#[derive(Clone)]
pub struct Space {
    pub(crate) spaces: Spaces,
    pub(crate) signer: Arc<Signer>,
}

impl std::fmt::Debug for Space {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Space").field("name", &self.name()).field("agent", self.agent()).finish()
    }
}

/// The available entries that match a template, most urgent and then oldest first, a page at a time.
pub struct Pages<T> {
    space: Space,
    template: Template<T>,
    after: Option<Order>,
    left: usize,
}

impl Space {
    /// A space in this process alone, kept in memory.
    pub async fn local(name: &str) -> Result<Self, Error> {
        let mut env = Env::default();
        let node = Node::start(Identity::generate(&mut env.rng), env, Config::default()).await?;
        let group = node.join(Join::found("local")).await?;
        Spaces::start_on(&group, Settings::default(), Some(node))?.open(name)
    }

    /// The space's name.
    pub fn name(&self) -> &str {
        &self.signer.name
    }

    /// The agent that this handle acts as.
    pub fn agent(&self) -> &AgentId {
        &self.signer.agent
    }

    /// The same space, acting as another of this peer's agents.
    pub fn as_agent(&self, name: &str) -> Result<Self, Error> {
        let agent = self.signer.local.id().agent(name)?;
        Ok(Self { signer: Arc::new(Signer { agent, ..Signer::clone(&self.signer) }), spaces: self.spaces.clone() })
    }

    /// The same handle, signing with the agent's own certified key whatever [`Settings::agent_keys`] says, and at
    /// that setting's cost.
    pub fn attested(&self) -> Self {
        Self { signer: Arc::new(Signer { attested: true, ..Signer::clone(&self.signer) }), spaces: self.spaces.clone() }
    }

    /// Whether it signs with the agent's own key.
    pub fn is_attested(&self) -> bool {
        self.signer.attested
    }

    /// The same handle, signing in [batches](crate::Signing::Batched) unless this peer speaks wire 3 alone.
    pub fn batched(&self) -> Self {
        let batched = !self.spaces.group().is_plain();
        Self { signer: Arc::new(Signer { batched, ..Signer::clone(&self.signer) }), spaces: self.spaces.clone() }
    }

    /// Whether this peer holds all of the space, which a thin one or a shard does not.
    pub fn is_whole(&self) -> bool {
        self.spaces.holds_all(self.name())
    }

    /// An id that no entry has, for [`Draft::with_id`].
    pub fn new_id(&self) -> EntryId {
        self.signer.new_id(&self.signer.local.passing_stamp())
    }

    /// Fails unless this agent may do all of `scopes` here now.
    pub async fn check_access(&self, scopes: &'static [Scope]) -> Result<(), Error> {
        let agent = self.agent().clone();
        self.ask(|reply| Operation::Access { agent, scopes, reply }).await
    }

    /// Writes an entry that lasts seven days.
    ///
    /// Returns once it is flushed here and on one other durable member, or here alone if none is in reach.
    pub async fn write<T: Entry>(&self, entry: &T) -> Result<Written, Error> {
        self.write_draft(Draft::new(entry)?).await
    }

    /// Writes an entry with its own tags and lease.
    pub async fn write_draft(&self, draft: Draft) -> Result<Written, Error> {
        self.write_signed(draft, self.signer.batched).await
    }

    pub(crate) async fn write_signed(&self, mut draft: Draft, batched: bool) -> Result<Written, Error> {
        let most = self.prepare(std::slice::from_mut(&mut draft)).await?;
        let stamp = self.signer.local.stamp().await?;
        let written = self.commit(vec![self.signer.write(draft, stamp, batched)?]).await?[0];
        Ok(Written { copies: written.copies.min(most), ..written })
    }

    /// Writes many entries in order, signing on every core. If it fails, any of them may have been written.
    pub async fn write_all(&self, mut drafts: Vec<Draft>) -> Result<Vec<Written>, Error> {
        let most = self.prepare(&mut drafts).await?;
        let stamps = self.signer.local.stamps(drafts.len()).await?;
        let (mut chunks, mut bytes) = (Vec::<Vec<_>>::new(), 0);
        for (draft, stamp) in drafts.into_iter().zip(stamps) {
            bytes += if draft.block.is_some() { 0 } else { draft.payload.len() };
            match chunks.last_mut().filter(|chunk| chunk.len() < CHUNK && bytes < CHUNK_BYTES) {
                Some(chunk) => chunk.push((draft, stamp)),
                None => (bytes, _) = (0, chunks.push(vec![(draft, stamp)])),
            }
        }
        let sign = |chunk: Vec<_>| {
            let (signer, batched) = (self.signer.clone(), self.signer.batched);
            move || {
                chunk
                    .into_iter()
                    .map(|(draft, stamp)| signer.write(draft, stamp, batched))
                    .collect::<Result<Vec<_>, _>>()
            }
        };
        let mut chunks = chunks.into_iter();
        let first = chunks.next().map(sign);
        let others: Vec<_> = chunks.map(sign).map(|sign| tokio::spawn(async { sign() })).collect();
        let mut commits: Vec<_> =
            first.map(|sign| sign()).transpose()?.map(|own| self.commit(own)).into_iter().collect();
        for signed in others {
            commits.push(self.commit(signed.await.map_err(|_| as_node::Error::Stopped)??));
        }
        let written = try_join_all(commits).await?.concat();
        Ok(written.into_iter().map(|written| Written { copies: written.copies.min(most), ..written }).collect())
    }

    /// Makes an entry that this peer wrote last `lease` from now. It never shortens a lease.
    pub async fn renew(&self, id: EntryId, lease: Duration) -> Result<Written, Error> {
        let (signer, expires) = (self.signer.clone(), self.signer.local.wall() + millis(lease));
        Ok(Written { id, copies: self.ask(|reply| Operation::Renew { signer, id, expires, reply }).await? })
    }

    /// The first available match, waiting up to `timeout` for one. An entry under a running take is not available.
    pub async fn read<T>(&self, template: &Template<T>, timeout: Duration) -> Result<Option<Found<T>>, Error> {
        let deadline = deadline(timeout);
        loop {
            let found = self.read_all(template, 1).await?.pop();
            if found.is_some() || !self.wait_until(template, 1, deadline).await? {
                return Ok(found);
            }
        }
    }

    /// Up to `limit` available matches, most urgent and then oldest first, without waiting for any.
    pub async fn read_all<T>(&self, template: &Template<T>, limit: usize) -> Result<Vec<Found<T>>, Error> {
        let (mut pages, mut all) = (Pages { left: limit, ..self.pages(template) }, Vec::new());
        while let Some(page) = pages.next().await? {
            all.extend(page);
        }
        Ok(all)
    }

    /// Every available match, for when they may not fit in memory.
    pub fn pages<T>(&self, template: &Template<T>) -> Pages<T> {
        Pages { space: self.clone(), template: template.clone(), after: Some(Order::FIRST), left: usize::MAX }
    }

    /// Waits up to `timeout` until `count` matches are available, and says whether they are.
    pub async fn wait_for<T>(&self, template: &Template<T>, count: usize, timeout: Duration) -> Result<bool, Error> {
        self.wait_until(template, count, deadline(timeout)).await
    }

    /// Claims an available match for `lease`, waiting up to `timeout` for one. Urgent and then older entries go first.
    ///
    /// The take ends when it is completed or released, or when its lease lapses. [`work`](Self::work) does all that
    /// for a handler. Cancel safe: an entry won for a caller that has gone is handed back. It wins nothing
    /// while its agent is [told](Self::direct) to pause or drain.
    pub async fn take<T>(
        &self,
        template: &Template<T>,
        lease: Duration,
        timeout: Duration,
    ) -> Result<Option<Taken<T>>, Error> {
        Ok(self.take_renewing(template, lease, timeout).await?.map(Taken::unkept))
    }

    /// Like [`take`](Self::take), but the peer renews the take for as long as it is not dropped.
    pub async fn take_renewing<T>(
        &self,
        template: &Template<T>,
        lease: Duration,
        timeout: Duration,
    ) -> Result<Option<Taken<T>>, Error> {
        check_lease(lease)?;
        let (deadline, mut orders) = (deadline(timeout), self.orders());
        loop {
            if orders.now() != Direction::Resume {
                let resumed = Box::pin(timeout_at(deadline, orders.until(|it| it == Direction::Resume))).await;
                let Some(_) = resumed.ok().transpose()? else { return Ok(None) };
            }
            tokio::select! {
                biased;
                Ok(_) = orders.until(|it| it != Direction::Resume) => {}
                taken = self.win(template, lease, deadline, false) => return taken,
            }
        }
    }

    /// How its takes are decided here.
    pub async fn strategy(&self) -> Result<Strategy, Error> {
        self.ask(Operation::Strategy).await
    }

    /// Indexes a top-level field until the peer stops, as [`SpaceSettings::index`](crate::SpaceSettings::index) does.
    pub fn index(&self, field: &str) {
        self.tell(Operation::Index(field.into()));
    }

    /// Another of the group's spaces, as the same agent.
    pub fn sibling(&self, name: &str) -> Result<Self, Error> {
        let other = self.spaces.open(name)?.as_agent(self.agent().name())?;
        Ok(if self.signer.attested { other.attested() } else { other })
    }

    /// Pulls from every member in reach, so that later reads here see whatever those held when this was called.
    ///
    /// It costs a round trip to each member in turn, 750 ms beside one without the extensions, and 5 s for one that is
    /// silent.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.spaces.ask(|reply| Command::Refresh(self.signer.name.clone(), reply)).await
    }

    /// Has the space turn read-only on this peer after `lease`, unless this is called again before then.
    pub async fn found(&self, lease: Duration) -> Result<(), Error> {
        let until = self.signer.local.wall() + millis(lease);
        self.ask(|reply| Operation::Found { until, reply }).await
    }

    /// Refuses this peer's writes, takes and results until it restarts, and lets the space's advertisement lapse.
    pub async fn mark_read_only(&self) -> Result<(), Error> {
        self.ask(|reply| Operation::Found { until: Millis::MIN, reply }).await
    }

    /// Subscribes, for `lease`, to the events of entries that match. Earlier entries are not replayed.
    pub fn notify<T>(&self, template: &Template<T>, lease: Duration) -> Subscription<T> {
        let (subscription, subscriber) = Subscription::new(self.clone(), template.clone(), lease);
        self.tell(Operation::Subscribe(subscriber));
        subscription
    }

    /// Subscribes to the events of every entry.
    pub fn notify_all(&self, lease: Duration) -> Subscription<Value> {
        self.notify(&Template::untyped(None), lease)
    }

    /// Takes, whatever the directives say. The peer renews the take for as long as it is not dropped.
    pub(crate) async fn win<T>(
        &self,
        template: &Template<T>,
        lease: Duration,
        deadline: Instant,
        alone: bool,
    ) -> Result<Option<Taken<T>>, Error> {
        self.readable(template).await?;
        let mut unusable = Vec::new();
        loop {
            let wanted = (!unusable.is_empty()).then(|| template.clone().except(unusable.iter().copied()));
            let (space, pattern) = (self.clone(), wanted.as_ref().unwrap_or(template).pattern.clone());
            let take = |reply| Operation::Take(Box::new(Taker { space, pattern, lease, deadline, alone, reply }));
            let Some(grant) = self.ask(take).await? else { return Ok(None) };
            match grant.open(template).await? {
                Opened::Taken(taken) => return Ok(Some(taken)),
                Opened::Unusable(entry) => unusable.push(entry),
                Opened::Nothing => {}
            }
        }
    }

    pub(crate) fn tell(&self, operation: Operation) {
        self.spaces.tell(Command::Space(self.signer.name.clone(), operation));
    }

    pub(crate) fn ask<T, O: FnOnce(Reply<T>) -> Operation>(
        &self,
        operation: O,
    ) -> impl Future<Output = Result<T, Error>> + use<T, O> {
        let name = self.signer.name.clone();
        self.spaces.ask(move |reply| Command::Space(name, operation(reply)))
    }

    async fn wait_until<T>(&self, template: &Template<T>, count: usize, deadline: Instant) -> Result<bool, Error> {
        self.readable(template).await?;
        let pattern = template.pattern.clone();
        self.ask(|reply| Operation::Wait { pattern, count, deadline, reply }).await
    }

    fn commit(&self, entries: Vec<Own>) -> impl Future<Output = Result<Vec<Written>, Error>> + use<> {
        let own: Vec<_> = entries.iter().map(|entry| entry.item().id).collect();
        let (ids, told) = entries.iter().any(Own::may_be_duplicate).then(oneshot::channel).unzip();
        let copies = self.ask(|reply| Operation::Write { entries, ids, reply });
        async {
            let copies = copies.await?;
            let ids = told.and_then(|mut told| told.try_recv().ok()).unwrap_or(own);
            Ok(ids.into_iter().map(|id| Written { id, copies }).collect())
        }
    }
}

impl<T> Pages<T> {
    /// The next page, which may be empty, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<Found<T>>>, Error> {
        let Some(after) = self.after.filter(|_| self.left > 0) else { return Ok(None) };
        self.space.readable(&self.template).await?;
        let (pattern, limit) = (self.template.pattern.clone(), self.left.min(PAGE));
        let (rows, next) = self.space.ask(|reply| Operation::Page { pattern, after, limit, reply }).await?;
        let mut page = Vec::new();
        for row in &rows {
            page.extend(self.space.open(row, &self.template, Duration::ZERO).await?);
        }
        (self.after, self.left) = (next, self.left - page.len());
        Ok(Some(page))
    }
}
