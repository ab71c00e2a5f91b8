//! Making the records, statuses and claims that this peer signs.

use std::sync::Arc;

use as_node::Local;
use as_wire::space::{self as wire, Claim, Delta, Dot, Lease, LeaseKind, SignedClaim, State};
use as_wire::{AgentId, Bytes, EntryId, Kept, Millis, SpaceId, Stamp, Wire, millis};
use rand::RngExt;

use crate::Draft;
use crate::item::{Item, Life, Record, Row, Single, Status, Take};
use crate::replica::Link;
use crate::tags::DUE_TAG;

/// An item of this peer's own, which need not be verified. It has its signatures, or is to be signed in a pack.
#[derive(Debug, Clone)]
pub(crate) struct Own {
    item: Item,
    state: Option<Bytes>,
    batched: bool,
}

/// Signs as one agent in one space.
#[derive(Clone)]
pub(crate) struct Signer {
    pub(crate) local: Arc<Local>,
    pub(crate) name: Arc<str>,
    pub(crate) space: SpaceId,
    pub(crate) agent: AgentId,
    /// Whether new entries are signed in batches.
    pub(crate) batched: bool,
}

impl Own {
    pub(crate) fn item(&self) -> &Item {
        &self.item
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        self.item.parts.record()
    }

    pub(crate) fn into_item(self) -> Item {
        self.item
    }

    pub(crate) fn may_be_duplicate(&self) -> bool {
        self.record().and_then(Link::identity).is_some()
    }

    pub(crate) fn is_batched(&self) -> bool {
        self.batched
    }

    /// Its rumor's payload, if it has signatures of its own.
    pub(crate) fn delta(&self) -> Option<Bytes> {
        let claim = self.item.parts.take.as_ref().and_then(|take| take.signed());
        (!self.batched).then(|| Delta::encode_parts(self.state.as_ref(), claim.as_ref()))
    }

    /// About how many bytes it takes on the wire.
    pub(crate) fn weight(&self) -> usize {
        let tags = |record: &Record| record.tags.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
        let record = self.record().map(|record| record.payload.as_ref().map_or(0, Bytes::len) + tags(record));
        self.state.as_ref().map_or(128 + record.unwrap_or(0), |state| 512 + state.len())
    }

    /// Has a completion go with the claim that is `held`.
    pub(crate) fn under(mut self, held: &Row) -> Self {
        self.item.parts.take = held.take.as_deref().map(|take| Arc::new(Take { completed: true, ..take.clone() }));
        self
    }

    fn batched(id: EntryId, parts: Row) -> Self {
        Self { item: Item { id, parts }, state: None, batched: true }
    }
}

impl Signer {
    pub(crate) fn write(&self, draft: Draft, issued: Stamp, batched: bool) -> Own {
        let (Draft { schema, payload, mut tags, lease, delay, block, cause }, now) = (draft, self.local.wall());
        if !delay.is_zero() {
            tags.insert(DUE_TAG.into(), (now + millis(delay)).to_string());
        }
        let (id, issuer) = (self.new_id(&issued), self.agent.clone());
        let (payload, payload_ref, expires) = (block.is_none().then_some(payload), block, now + millis(lease));
        if batched {
            let record =
                Record { id, schema, payload, payload_ref, issuer, issued, expires, tags, cause, seal: Bytes::new() };
            return Own::batched(id, Row { record: Some(Arc::new(record)), ..Row::default() });
        }

        cause.inspect(|cause| cause.add_tags(&mut tags));
        let (identity, lease) =
            (self.local.identity(), Lease { holder: issuer.clone(), expires, kind: LeaseKind::Write });
        let mut record = wire::Record {
            id,
            space: self.space.clone(),
            schema,
            payload,
            payload_ref,
            issuer,
            issued: issued.clone(),
            lease: lease.clone(),
            tags,
            signature: [0; 64],
            key_epoch: None,
        };
        record.signature = identity.sign(&record.signed_bytes());
        let state = self.transition(State {
            record,
            issuer_key: *identity.public_key(),
            adds: vec![Dot { replica: identity.id().clone(), counter: self.local.counter(&issued) }],
            removes: Vec::new(),
            lease_stamp: issued,
            lease,
            completed: false,
            signature: [0; 64],
            record_certificate: None,
            state_certificate: None,
            signer: None,
            signed_at: None,
        });
        let bytes = state.bytes().clone();
        Own { item: Single { id, state: Some(state), claim: None }.to_item(), state: Some(bytes), batched }
    }

    pub(crate) fn renew(&self, id: EntryId, row: &Row, expires: Millis, lease_stamp: Stamp) -> Own {
        self.restate(id, row, false, |life| Life { expires, lease_stamp, ..life })
    }

    pub(crate) fn cancel(&self, id: EntryId, row: &Row) -> Own {
        self.restate(id, row, false, |life| Life { removes: life.adds.clone(), ..life })
    }

    /// It has yet to be put [`under`](Own::under) its claim.
    pub(crate) fn complete(&self, id: EntryId, row: &Row) -> Own {
        if row.is_batched() { Own::batched(id, Row::default()) } else { self.restate(id, row, true, |life| life) }
    }

    pub(crate) fn claim(&self, claim: Claim, batched: bool) -> Own {
        let (id, identity) = (claim.entry, self.local.identity());
        let take = if batched {
            Take { claim, completed: false, seal: Bytes::new() }
        } else {
            let (holder_key, signature) = (*identity.public_key(), identity.sign(&claim.to_bytes()));
            Take::sealed(&SignedClaim { claim, holder_key, signature, certificate: None }, false)
        };
        Own { batched, ..Own::batched(id, Row { take: Some(Arc::new(take)), ..Row::default() }) }
    }

    /// The counter takes the UUID's next twelve bits, as RFC 9562 allows, so replicas mostly get ids in rising order.
    fn new_id(&self, issued: &Stamp) -> EntryId {
        let mut rest: [u8; 10] = self.local.random(|rng| rng.random());
        rest[..2].copy_from_slice(&issued.counter.min(0xfff).to_be_bytes()[2..]);
        EntryId::new(issued.millis, rest)
    }

    /// A new status for an entry, signed in the way that its record was.
    fn restate(&self, id: EntryId, row: &Row, completed: bool, change: impl FnOnce(Life) -> Life) -> Own {
        let life = row.status.as_ref().map(|status| status.life.clone()).or_else(|| row.record().map(Life::first));
        let status = life.map(|life| Arc::new(Status { life: change(life), completed, seal: Bytes::new() }));
        let Some(state) = status.as_ref().and_then(|status| row.state_with(status, &self.space)) else {
            return Own::batched(id, Row { status, ..Row::default() });
        };
        let state = self.transition(state);
        let parts = Row { status: Some(Arc::new(Status::sealed(&state))), ..Row::default() };
        Own { item: Item { id, parts }, state: Some(state.bytes().clone()), batched: false }
    }

    fn transition(&self, mut state: State) -> Kept<State> {
        state.signature = self.local.identity().sign(&state.signed_bytes());
        Kept::new(state)
    }
}
