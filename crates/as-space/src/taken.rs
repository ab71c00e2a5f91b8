//! A won take, and the ways in which it ends.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use as_node::Departure;
use as_wire::payload::Value;
use as_wire::space::Claim;
use as_wire::{EntryId, Millis, Wire, millis};
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use crate::engine::{Across, Command, Operation, Tether};
use crate::item::Row;
use crate::results::Results;
use crate::sign::{Own, Signer};
use crate::{Attempt, AttemptEnd, DeadLetter, Draft, Entry, Error, Found, IntoDrafts, Space, Template, Trace, Written};

/// A wait until a completion is stored, which says on how many disks.
pub(crate) type Copies = BoxFuture<'static, Result<u8, Error>>;

/// Other peers refuse a claim that ends over a day ahead by their own clocks.
pub(crate) const MAX_TAKE: Duration = Duration::from_hours(23);
/// The results of one task travel in one frame.
const MAX_RESULT_BYTES: usize = 4 << 20;
const ATTEMPTS_IN_LETTER: usize = 100;
/// When an entry is offered again whose block its taker could not fetch or use.
const UNUSABLE: Duration = Duration::from_secs(30);

/// An entry that this agent has taken. It reads as its [`Found`]. Dropped, it stays claimed until its lease lapses.
pub struct Taken<T> {
    found: Found<T>,
    hold: Box<Hold>,
}

/// The claim behind a [`Taken`], apart from the entry.
pub struct Hold {
    pub(crate) space: Space,
    pub(crate) claim: Claim,
    pub(crate) progress: Option<Value>,
    row: Row,
    history: Vec<Attempt>,
    tether: Arc<Tether>,
}

/// A take on its way to its caller. If it never arrives, it is handed back.
pub(crate) struct Grant(Option<Box<Hold>>, Option<Departure>);

pub(crate) enum Opened<T> {
    Taken(Taken<T>),
    /// Its block is not what the taker can use.
    Unusable(EntryId),
    Nothing,
}

impl Grant {
    pub(crate) fn new(
        space: Space,
        row: Row,
        claim: Claim,
        history: Vec<Attempt>,
        progress: Option<Value>,
        tether: Arc<Tether>,
        departure: Option<Departure>,
    ) -> Self {
        Self(Some(Box::new(Hold { space, row, claim, history, progress, tether })), departure)
    }

    /// The take, once its claim has left the process and its payload is here.
    pub(crate) async fn open<T>(mut self, template: &Template<T>) -> Result<Opened<T>, Error> {
        let hold = self.0.as_ref().expect("a grant is opened once");
        let ready = async {
            if let Some(departure) = &self.1 {
                departure.wait().await;
            }
            hold.space.open(&hold.row, template, UNUSABLE).await
        };
        let found = tokio::select! {
            biased;
            found = ready => found?,
            () = hold.over() => None,
        };
        let hold = self.0.take().expect("it is still there");
        let Some(found) = found else {
            // What wants only its block or its key may yet be of use.
            let (entry, unusable) = (hold.claim.entry, !hold.is_over() && hold.space.is_legible(&hold.row));
            drop(hold.release(AttemptEnd::Returned, None, UNUSABLE));
            return Ok(if unusable { Opened::Unusable(entry) } else { Opened::Nothing });
        };
        Ok(Opened::Taken(Taken { found, hold }))
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Some(hold) = self.0.take() {
            drop(hold.release(AttemptEnd::Returned, None, Duration::ZERO));
        }
    }
}

impl<T> Taken<T> {
    /// The claim, for its epoch, attempt and expiry.
    pub fn hold(&self) -> &Hold {
        &self.hold
    }

    /// See [`Hold::renew`].
    pub async fn renew(&self, lease: Duration) -> Result<(), Error> {
        self.hold.renew(lease).await
    }

    /// See [`Hold::complete`].
    pub async fn complete(self, results: impl IntoDrafts) -> Result<Written, Error> {
        self.hold.complete(results).await
    }

    /// The entry and the claim, apart. The claim can also be failed or handed back.
    pub fn into_parts(self) -> (Found<T>, Hold) {
        (self.found, *self.hold)
    }

    pub(crate) fn into_boxed_parts(self) -> (Found<T>, Box<Hold>) {
        (self.found, self.hold)
    }

    /// Leaves the renewing to its holder.
    pub(crate) fn unkept(self) -> Self {
        self.hold.tether.kept.store(false, Ordering::Relaxed);
        self
    }
}

impl<T> Deref for Taken<T> {
    type Target = Found<T>;

    fn deref(&self) -> &Found<T> {
        &self.found
    }
}

impl Hold {
    /// The fencing token: each later take of the entry has a higher one.
    pub fn epoch(&self) -> i64 {
        self.claim.epoch
    }

    /// Which attempt this is, from 1, across the whole group. Failures and lapses count; hand-backs do not.
    pub fn attempt(&self) -> u32 {
        Attempt::number(self.claim.epoch, &self.history)
    }

    /// How many takes in a row, just before this one, were handed back.
    pub(crate) fn deferrals(&self) -> u32 {
        self.history.iter().rev().take_while(|attempt| attempt.end == AttemptEnd::Returned).count() as u32
    }

    /// Whether the last attempt ended with the death of its worker.
    pub(crate) fn follows_crash(&self) -> bool {
        self.history.iter().rfind(|attempt| attempt.end.spends()).is_some_and(|it| it.end != AttemptEnd::Failed)
    }

    /// Waits until the take is over: lapsed, lost, or its task cancelled or completed.
    pub async fn over(&self) {
        self.tether.over().await;
    }

    pub(crate) fn is_over(&self) -> bool {
        self.tether.is_over()
    }

    /// How long the take has left.
    pub fn remaining(&self) -> Duration {
        self.space.signer.local.until(self.tether.expires.load(Ordering::Relaxed))
    }

    /// Makes the take last `lease` from now. Fails once it has lapsed or is lost.
    pub async fn renew(&self, lease: Duration) -> Result<(), Error> {
        check_lease(lease)?;
        let expires = self.tether.expires.load(Ordering::Relaxed).max(self.now() + millis(lease));
        let (signer, claim) = (self.space.signer.clone(), Claim { expires, ..self.claim.clone() });
        self.space.ask(|reply| Operation::RenewTake { signer, claim, reply }).await?;
        self.tether.expires.fetch_max(expires, Ordering::Relaxed);
        Ok(())
    }

    /// Completes the task. Its results are tagged with its id, and are stored and sent together with the completion.
    ///
    /// Returns as a [write](Space::write) does. Fails once the take has lapsed or is lost, and then writes nothing but
    /// what [`Draft::key`] says.
    pub async fn complete(&self, results: impl IntoDrafts) -> Result<Written, Error> {
        let mut results = Results::sort(self, results.into_drafts()?)?;
        let most = results.prepare(self).await?;
        Ok(Written { id: self.claim.entry, copies: self.complete_prepared(results).await?.await?.min(most) })
    }

    /// It returns once the engine has the completion, with a wait for its copies.
    pub(crate) async fn complete_prepared(&self, Results { here, elsewhere }: Results) -> Result<Copies, Error> {
        let (signer, mut bytes) = (self.space.signer.clone(), 0);
        let results = self.sign(&signer, here, self.is_batched(), &mut bytes).await?;
        let (claim, completion) = (self.claim.clone(), Some(signer.complete(&self.claim, &self.row)));
        let complete = |reply| Operation::Complete { signer, claim, results, completion, reply };
        if elsewhere.is_empty() {
            return Ok(Box::pin(self.space.ask(complete)));
        }
        let (mut results, mut written) = (Vec::new(), Vec::new());
        for (Space { signer, .. }, drafts) in elsewhere {
            let (entries, (reply, copies)) =
                (self.sign(&signer, drafts, signer.batched, &mut bytes).await?, oneshot::channel());
            results.push((signer.name.clone(), Operation::Write { entries, ids: None, reply }));
            written.push(copies);
        }
        let (space, claim) = (self.space.signer.name.clone(), self.claim.clone());
        let across = |reply| Command::Across(Box::new(Across { space, claim, completion: complete(reply), results }));
        let completed = self.space.spaces.ask(across);
        Ok(Box::pin(async move {
            let mut least = completed.await?;
            for copies in written {
                least = least.min(copies.await.map_err(|_| as_node::Error::Stopped)??);
            }
            Ok(least)
        }))
    }

    /// Signs results, and adds their size to `bytes`.
    async fn sign(
        &self,
        signer: &Signer,
        drafts: Vec<Draft>,
        batched: bool,
        bytes: &mut usize,
    ) -> Result<Vec<Own>, Error> {
        let stamps = signer.local.stamps(drafts.len()).await?;
        let caused = |draft: Draft| if draft.has_key() { draft } else { draft.caused_by(&self.claim) };
        let sign = |(draft, stamp)| signer.write(caused(draft), stamp, batched);
        let results: Vec<_> = drafts.into_iter().zip(stamps).map(sign).collect::<Result<_, _>>()?;
        *bytes += results.iter().map(Own::weight).sum::<usize>();
        if *bytes > MAX_RESULT_BYTES {
            return Err(Error::Invalid(format!(
                "one task's small results cannot together take over {MAX_RESULT_BYTES} bytes"
            )));
        }
        Ok(results)
    }

    /// Records a failed attempt, and frees the task after `retry_in`.
    pub async fn fail(self, error: &str, retry_in: Duration) -> Result<(), Error> {
        self.release(AttemptEnd::Failed, Some(error), retry_in).await
    }

    /// Frees the task after `retry_in`, without spending an attempt.
    pub async fn hand_back(self, retry_in: Duration) -> Result<(), Error> {
        self.release(AttemptEnd::Returned, None, retry_in).await
    }

    /// Ends the task for good, with a [`DeadLetter`] as its result.
    pub async fn bury(self, error: &str) -> Result<Written, Error> {
        self.bury_as(AttemptEnd::Failed, error).await
    }

    pub(crate) async fn bury_as(&self, end: AttemptEnd, error: &str) -> Result<Written, Error> {
        Box::pin(self.write_letter(Some(Attempt::new(&self.claim, &self.history, end, Some(error))))).await
    }

    /// Buries a task that had no attempt left for this take.
    pub(crate) async fn bury_spent(&self) -> Result<Written, Error> {
        Box::pin(self.write_letter(None)).await
    }

    /// Sends the release at once, so that it happens even if the future is dropped.
    pub(crate) fn release(
        self,
        end: AttemptEnd,
        error: Option<&str>,
        retry_in: Duration,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let left = self.space.signer.local.until(self.row.expires());
        let record = Attempt::new(&self.claim, &self.history, end, error).draft(self.claim.entry, left);
        let (until, signer) = (self.now() + millis(retry_in.min(MAX_TAKE)), self.space.signer.clone());
        let released = self.space.ask(move |reply| Operation::Release {
            signer,
            claim: self.claim,
            until,
            record: Box::new(record),
            reply,
        });
        async { released.await.map(drop) }
    }

    async fn write_letter(&self, last: Option<Attempt>) -> Result<Written, Error> {
        let task = self.space.open_value(&self.row).await?;
        let mut attempts: Vec<_> = self.history.iter().filter(|it| it.end.spends()).cloned().chain(last).collect();
        attempts.drain(..attempts.len().saturating_sub(ATTEMPTS_IN_LETTER));
        let error = attempts.last().and_then(|last| last.error.clone()).unwrap_or("its attempts are used up".into());
        let schema = task.schema.to_string();
        let mut letter = DeadLetter { task: task.id, schema, entry: task.entry, tags: task.tags, error, attempts };
        let draft = Draft::unlimited(DeadLetter::SCHEMA, &Value::of(&letter)?).or_else(|_| {
            // An entry at the nesting limit does not fit inside another, so the letter keeps its bytes.
            letter.entry = Value::Bytes(letter.entry.to_bytes());
            Draft::unlimited(DeadLetter::SCHEMA, &Value::of(&letter)?)
        });
        self.complete(draft?).await
    }

    pub(crate) fn trace(&self) -> Option<Trace> {
        Trace::of(&self.row.record()?.tags)
    }

    pub(crate) fn is_batched(&self) -> bool {
        self.row.is_batched()
    }

    fn now(&self) -> Millis {
        self.space.signer.local.wall()
    }
}

pub(crate) fn check_lease(lease: Duration) -> Result<(), Error> {
    let valid = (Duration::from_millis(10)..=MAX_TAKE).contains(&lease);
    valid
        .then_some(())
        .ok_or_else(|| Error::Invalid("a take's lease is from 10ms to 23h; longer work renews it".into()))
}
