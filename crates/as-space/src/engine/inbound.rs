//! Members' items: vetted, verified together on every core, merged in order, and passed on.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use as_identity::Unverified;
use as_node::{Dropped, Event, Rumors};
use as_wire::space::{Delta, SyncDelta};
use as_wire::{Bytes, EntryId, PeerId, Wire};

use super::acks::Due;
use super::{Engine, STREAM};
use crate::check::{Checks, Item};
use crate::replica::decode;
use crate::sync::{ANSWER_PIPE, Answer};
use crate::{Error, Refused};

/// A turn's signatures are verified in parts of about this many, each in a task of its own.
const PART: usize = 448;
const PAGE_BYTES: usize = 1 << 20;

/// Items for one space that came together.
struct Delivery {
    space: String,
    items: Vec<Result<Item, Refused>>,
    source: Source,
    /// The positions of the items that are being verified.
    vetted: Vec<usize>,
    whole: bool,
}

enum Source {
    /// They may have further to go.
    Pushed(Rumors),
    /// A wire-3 member's answer to a digest, and whether it is large enough to be one page of several.
    Digest(PeerId, bool),
    RangeSync,
}

impl Engine {
    /// Merges the items that `events` bring. Gives the other events.
    pub(super) async fn absorb(&mut self, events: Vec<Event>) -> Result<Vec<Event>, Error> {
        let (mut deliveries, others) = self.unpack(events);
        if self.fault.is_some() {
            // They would only pile up in memory. A pull fetches them once the disk has room.
            deliveries.iter_mut().for_each(|delivery| (delivery.items, delivery.whole) = (Vec::new(), false));
        }
        let parts = self.vet(&mut deliveries)?;

        let mut parts = parts.into_iter();
        let first = parts.next();
        let rest: Vec<_> = parts.map(|part| tokio::spawn(async { part.verify() })).collect();
        let mut verdicts = first.map(Checks::verify).unwrap_or_default();
        for part in rest {
            verdicts.extend(part.await.map_err(|_| as_node::Error::Stopped)?);
        }

        let (mut verdicts, now) = (verdicts.into_iter(), self.group.local().wall());
        for mut delivery in deliveries {
            let mut fresh = Vec::new();
            let mut checked: Vec<_> = std::mem::take(&mut delivery.vetted).into_iter().zip(&mut verdicts).collect();
            if self.spaces.get(delivery.space.as_str()).is_some_and(|space| !space.shard.is_empty()) {
                // A shard keeps a result if it holds its task, so tasks go first. Its copy cannot be counted on.
                checked.sort_by_key(|(_, verdict)| verdict.as_ref().is_ok_and(|it| it.item().is_result()));
                delivery.whole = false;
            }
            for (position, verdict) in checked {
                let id = verdict.as_ref().map_or(EntryId::MIN, |it| it.item().id);
                let merged = verdict.map_err(Error::from).and_then(|it| self.open(&delivery.space)?.absorb(&it, now));
                if self.tolerate(merged, &mut delivery)? {
                    fresh.push((position, id));
                }
            }
            fresh.sort_unstable();
            match delivery.source {
                Source::Pushed(rumors) => {
                    if fresh.len() == rumors.items.len() {
                        self.group.forward(&rumors, rumors.items.clone());
                    } else {
                        self.forward_some(&delivery.space, &rumors, fresh)?;
                    }
                    if let Some(receipt) = rumors.receipt {
                        self.acks.after_flush(Due::Receipt(receipt, delivery.whole));
                    }
                }
                Source::Digest(from, large) => {
                    let more = large && !fresh.is_empty();
                    self.pulls.handle_plain_answer(&from, more);
                    if more {
                        self.send_digest(&from, &delivery.space)?;
                    }
                }
                Source::RangeSync => {}
            }
        }
        Ok(others)
    }

    /// Passes on the items that were news. A completion never goes without its results, which may not have been.
    fn forward_some(&mut self, space: &str, rumors: &Rumors, fresh: Vec<(usize, EntryId)>) -> Result<(), Error> {
        let (mut items, mut sent) = (Vec::new(), HashSet::new());
        for (position, id) in fresh {
            let replica = &mut self.open(space)?.replica;
            sent.insert(id);
            for result in replica.with_results(id).into_iter().filter(|&result| sent.insert(result)) {
                items.push(replica.delta(result)?);
            }
            items.push(rumors.items[position].clone());
        }
        self.group.forward(rumors, items);
        Ok(())
    }

    fn unpack(&mut self, events: Vec<Event>) -> (Vec<Delivery>, Vec<Event>) {
        let (mut deliveries, mut others) = (Vec::new(), Vec::new());
        let mut deliver = |space: &str, items, source| {
            deliveries.push(Delivery { space: space.into(), items, source, vetted: Vec::new(), whole: true });
        };
        let decode_all = |deltas: &[Bytes]| deltas.iter().map(|delta| decode(delta)).collect();
        for event in events {
            match event {
                Event::Rumors(rumors) => {
                    deliver(&rumors.stream.clone()[STREAM.len()..], decode_all(&rumors.items), Source::Pushed(rumors))
                }
                Event::Delta { from, stream, delta } => {
                    deliver(
                        &stream[STREAM.len()..],
                        unpack_sync_delta(&delta),
                        Source::Digest(from, delta.len() >= PAGE_BYTES),
                    );
                }
                Event::Pipe { from, capability, payload } if capability == ANSWER_PIPE => {
                    match Answer::from_bytes(&payload) {
                        Ok(answer) => {
                            answer
                                .deltas
                                .iter()
                                .for_each(|(space, deltas)| deliver(space, decode_all(deltas), Source::RangeSync));
                            self.pulls.handle_answer(from, answer);
                        }
                        Err(error) => self.group.local().count(&error),
                    }
                }
                other => others.push(other),
            }
        }
        (deliveries, others)
    }

    fn vet(&mut self, deliveries: &mut [Delivery]) -> Result<Vec<Checks>, Error> {
        let (mut parts, mut part, now) = (Vec::new(), Checks::default(), self.group.local().wall());
        // A wire-3 completion may come apart from its claim, which may be in this very turn.
        let mut claims = HashMap::new();
        for delivery in deliveries {
            for (position, item) in std::mem::take(&mut delivery.items).into_iter().enumerate() {
                let vetted = item.map_err(Error::from).and_then(|mut item| {
                    match &item.claim {
                        Some(claim) => _ = claims.insert(item.id, Arc::clone(claim)),
                        None if item.completes() => item.claim = claims.get(&item.id).cloned(),
                        None => {}
                    }
                    self.open(&delivery.space)?.replica.vet(item, &mut part, now)
                });
                if self.tolerate(vetted, delivery)? {
                    delivery.vetted.push(position);
                }
                if part.signatures() >= PART {
                    parts.push(std::mem::take(&mut part));
                }
            }
        }
        parts.push(part);
        Ok(parts)
    }

    /// A bad item is counted and reported, and the rest go on. Only a failure of this peer's own is an error.
    fn tolerate(&self, result: Result<bool, Error>, delivery: &mut Delivery) -> Result<bool, Error> {
        match result {
            Err(refused @ (Error::Refused(_) | Error::Invalid(_))) => {
                self.group.local().count(Dropped::RefusedItem);
                self.group.local().notice(format!("refused an item for space {:?}: {refused}", delivery.space));
                delivery.whole = false;
                Ok(false)
            }
            other => other,
        }
    }
}

/// The claims go first, as wire 3 requires.
fn unpack_sync_delta(bytes: &Bytes) -> Vec<Result<Item, Refused>> {
    let SyncDelta { states, claims } = match SyncDelta::from_bytes(bytes) {
        Ok(delta) => delta,
        Err(error) => return vec![Err(Unverified::from(error).into())],
    };
    let claims = claims
        .into_iter()
        .map(|(id, claim)| Item::of(Delta { state: None, claim_entry: id.parse().ok(), claim: Some(claim) }));
    claims.chain(states.iter().map(|state| decode(&Delta::encode(Some(state), None)))).collect()
}
