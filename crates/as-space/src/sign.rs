//! Making the records, states and claims that this peer signs.

use std::sync::Arc;

use as_node::Local;
use as_wire::space::{Claim, Dot, Lease, LeaseKind, Record, SignedClaim, State};
use as_wire::{AgentId, EntryId, Kept, Millis, SpaceId, Stamp, Wire, millis};
use rand::RngExt;

use crate::Draft;
use crate::check::Item;
use crate::tags::DUE_TAG;

/// An item that this peer has just signed, and so need not verify.
#[derive(Debug, Clone)]
pub(crate) struct Own(Item);

/// Signs as one agent in one space.
#[derive(Clone)]
pub(crate) struct Signer {
    pub(crate) local: Arc<Local>,
    pub(crate) space: SpaceId,
    pub(crate) agent: AgentId,
}

impl Own {
    pub(crate) fn item(&self) -> &Item {
        &self.0
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        self.0.state.as_ref().map(|state| &state.record)
    }

    pub(crate) fn into_item(self) -> Item {
        self.0
    }

    /// Sends a completion with the stored claim, which was checked when it was stored.
    pub(crate) fn under(self, claim: Option<Arc<SignedClaim>>) -> Self {
        Self(Item { claim, ..self.0 })
    }
}

impl Signer {
    pub(crate) fn write(&self, mut draft: Draft, issued: Stamp) -> Own {
        let identity = self.local.identity();
        let now = self.local.wall();
        let lease = self.lease(now + millis(draft.lease));
        if !draft.delay.is_zero() {
            draft.tags.insert(DUE_TAG.into(), (now + millis(draft.delay)).to_string());
        }
        let mut record = Record {
            id: EntryId::new(issued.millis, self.local.random(|rng| rng.random())),
            space: self.space.clone(),
            schema: draft.schema,
            payload: draft.block.is_none().then_some(draft.payload),
            payload_ref: draft.block,
            issuer: self.agent.clone(),
            issued: issued.clone(),
            lease: lease.clone(),
            tags: draft.tags,
            signature: [0; 64],
            key_epoch: None,
        };
        record.signature = identity.sign(&record.signed_bytes());
        self.transition(State {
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
        })
    }

    pub(crate) fn renew(&self, state: &State, expires: Millis, lease_stamp: Stamp) -> Own {
        self.transition(State { lease: Lease { expires, ..state.lease.clone() }, lease_stamp, ..state.clone() })
    }

    pub(crate) fn cancel(&self, state: &State) -> Own {
        self.transition(State { removes: state.adds.clone(), ..state.clone() })
    }

    pub(crate) fn complete(&self, state: &State) -> Own {
        self.transition(State { completed: true, ..state.clone() })
    }

    pub(crate) fn claim(&self, claim: Claim) -> Own {
        let identity = self.local.identity();
        let (id, signature) = (claim.entry, identity.sign(&claim.to_bytes()));
        let signed = SignedClaim { claim, holder_key: *identity.public_key(), signature, certificate: None };
        Own(Item { id, state: None, claim: Some(Arc::new(signed)) })
    }

    fn transition(&self, mut state: State) -> Own {
        (state.state_certificate, state.signer, state.signed_at) = (None, None, None);
        state.signature = self.local.identity().sign(&state.signed_bytes());
        Own(Item { id: state.record.id, state: Some(Arc::new(Kept::new(state))), claim: None })
    }

    fn lease(&self, expires: Millis) -> Lease {
        Lease { holder: self.agent.clone(), expires, kind: LeaseKind::Write }
    }
}
