//! What local callers ask of a space.

use std::sync::Arc;

use as_wire::space::{Claim, State};
use as_wire::{EntryId, Kept, Millis};
use tokio::time::Instant;

use super::hosted::{Hosted, Reader};
use super::matches::{Matches, page};
use super::takes::Taker;
use crate::events::Subscriber;
use crate::replica::{Order, Phase, RELEASE_BID, Row};
use crate::sign::{Own, Signer};
use crate::spaces::Reply;
use crate::template::Pattern;
use crate::{Draft, Error, Outcome};

/// Those that change the space are answered with the number of flushed copies.
pub(crate) enum Operation {
    Write { entries: Vec<Own>, reply: Reply<u8> },
    Renew { signer: Signer, id: EntryId, expires: Millis, reply: Reply<u8> },
    Cancel { signer: Signer, id: EntryId, reply: Reply<u8> },
    Take(Box<Taker>),
    RenewTake { signer: Signer, claim: Claim, reply: Reply<()> },
    Complete { claim: Claim, results: Vec<Own>, completion: Own, reply: Reply<u8> },
    Release { signer: Signer, claim: Claim, until: Millis, record: Draft, reply: Reply<u8> },
    Page { pattern: Arc<Pattern>, after: Order, limit: usize, reply: Reply<(Vec<Row>, Option<Order>)> },
    Wait { pattern: Arc<Pattern>, count: usize, deadline: Instant, reply: Reply<bool> },
    Outcome { task: EntryId, wait: bool, reply: Reply<Option<Outcome>> },
    Subscribe(Subscriber),
}

impl Operation {
    pub(super) fn is_read(&self) -> bool {
        matches!(self, Self::Page { .. } | Self::Wait { .. } | Self::Outcome { .. })
    }

    pub(super) fn fail(self, error: Error) {
        match self {
            Self::Write { reply, .. }
            | Self::Renew { reply, .. }
            | Self::Cancel { reply, .. }
            | Self::Complete { reply, .. }
            | Self::Release { reply, .. } => _ = reply.send(Err(error)),
            Self::Take(taker) => _ = taker.reply.send(Err(error)),
            Self::RenewTake { reply, .. } => _ = reply.send(Err(error)),
            Self::Page { reply, .. } => _ = reply.send(Err(error)),
            Self::Wait { reply, .. } => _ = reply.send(Err(error)),
            Self::Outcome { reply, .. } => _ = reply.send(Err(error)),
            Self::Subscribe(_) => {}
        }
    }
}

impl Hosted {
    pub(super) async fn perform(&mut self, operation: Operation) -> Result<(), Error> {
        let local = self.group.local().clone();
        match operation {
            Operation::Write { entries, reply } => self.change(Ok(entries), reply)?,
            Operation::Renew { signer, id, expires, reply } => {
                let (state, stamp) = (self.own_entry(id)?, local.stamp().await?);
                self.change(state.map(|it| vec![signer.renew(&it, expires.max(it.lease.expires), stamp)]), reply)?;
            }
            Operation::Cancel { signer, id, reply } => {
                let state = self.own_entry(id)?;
                self.change(state.map(|state| vec![signer.cancel(&state)]), reply)?;
            }
            Operation::Complete { claim, results, completion, reply } => {
                let held = self.held(&claim)?;
                self.change(held.map(|row| results.into_iter().chain([completion.under(row.claim)]).collect()), reply)?;
            }
            Operation::Release { signer, claim, until, record, reply } => {
                let (written, stamp, held) = (local.stamp().await?, local.stamp().await?, self.held(&claim)?);
                let release = Claim { epoch: claim.epoch + 1, stamp, bid: RELEASE_BID, expires: until, ..claim };
                self.change(held.map(|_| vec![signer.write(record, written), signer.claim(release)]), reply)?;
            }
            Operation::RenewTake { signer, claim, reply } => {
                let held = self.held(&claim)?;
                if held.is_ok() {
                    self.transact(vec![signer.claim(claim)])?;
                }
                _ = reply.send(held.map(drop));
            }
            Operation::Take(taker) => self.park(*taker),
            Operation::Page { pattern, after, limit, reply } => {
                _ = reply.send(Ok(page(&mut self.replica, &pattern, after, limit, &local)?));
            }
            Operation::Wait { pattern, count, deadline, reply } => {
                self.readers.push(Reader {
                    matches: Matches::new(pattern, local, Order::FIRST),
                    count,
                    deadline,
                    reply,
                });
            }
            Operation::Outcome { task, wait, reply } => self.callers.add(task, wait, reply),
            Operation::Subscribe(subscriber) => {
                // What happened earlier in this turn is not for the new subscriber.
                self.spread_changes();
                self.subscribers.push(subscriber);
            }
        }
        Ok(())
    }

    fn change(&mut self, items: Result<Vec<Own>, Error>, reply: Reply<u8>) -> Result<(), Error> {
        match items {
            Ok(items) => self.transact(items)?.writers.push(reply),
            Err(refusal) => _ = reply.send(Err(refusal)),
        }
        Ok(())
    }

    /// The state of a live entry that this peer wrote. The inner error is the caller's, and the outer the store's.
    fn own_entry(&mut self, id: EntryId) -> Result<Result<Arc<Kept<State>>, Error>, Error> {
        Ok(match self.replica.row(id)?.state.filter(|_| self.replica.phase(id).is_live()) {
            Some(state) if state.record.issuer.peer() == *self.group.local().id() => Ok(state),
            Some(_) => Err(Error::NotIssuer(id)),
            None => Err(Error::NotLive(id)),
        })
    }

    /// The row of an entry that `claim` still holds.
    fn held(&mut self, claim: &Claim) -> Result<Result<Row, Error>, Error> {
        let row = self.replica.row(claim.entry)?;
        let running = row.claim().is_some_and(|it| it.is_same_take(claim) && self.group.local().wall() < it.expires);
        Ok(if running && self.replica.phase(claim.entry) == Phase::Claimed {
            Ok(row)
        } else {
            Err(Error::TakeLost(claim.entry))
        })
    }
}
