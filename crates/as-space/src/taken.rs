//! A won take, and the ways in which it ends.

use std::ops::Deref;
use std::time::Duration;

use as_wire::payload::Value;
use as_wire::space::Claim;
use as_wire::{Bytes, Millis, Wire, millis};

use crate::engine::Operation;
use crate::outcome::TASK_TAG;
use crate::replica::Row;
use crate::{Attempt, DeadLetter, Draft, Entry, Error, Found, IntoDrafts, Space, Written};

/// Other peers refuse a claim that ends over a day ahead by their own clocks.
pub(crate) const MAX_TAKE: Duration = Duration::from_hours(23);
/// The results of one task travel in one frame.
const MAX_RESULT_BYTES: usize = 4 << 20;
const MAX_ERROR_CHARS: usize = 1_000;
const ATTEMPTS_IN_LETTER: usize = 20;

/// An entry that this agent has taken. It reads as its [`Found`]. Dropped, it stays claimed until its lease lapses.
pub struct Taken<T> {
    found: Found<T>,
    hold: Hold,
}

/// The claim behind a [`Taken`], apart from the entry.
pub struct Hold {
    space: Space,
    row: Row,
    claim: Claim,
    history: Vec<Attempt>,
}

/// A take on its way to its caller. If it never arrives, it is handed back.
pub(crate) struct Grant(Option<Hold>);

impl Grant {
    pub(crate) fn new(space: Space, row: Row, claim: Claim, history: Vec<Attempt>) -> Self {
        Self(Some(Hold { space, row, claim, history }))
    }

    pub(crate) fn open<T>(mut self, decode: fn(&Bytes) -> Result<T, as_wire::Error>) -> Result<Taken<T>, Error> {
        let hold = self.0.take().expect("a grant is opened once");
        Ok(Taken { found: Found::of(&hold.row, decode)?, hold })
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Some(hold) = self.0.take() {
            drop(hold.release(None, Duration::ZERO));
        }
    }
}

impl<T> Taken<T> {
    /// The claim, for its epoch, attempt and expiry.
    pub fn hold(&self) -> &Hold {
        &self.hold
    }

    /// See [`Hold::renew`].
    pub async fn renew(&mut self, lease: Duration) -> Result<(), Error> {
        self.hold.renew(lease).await
    }

    /// See [`Hold::complete`].
    pub async fn complete(self, results: impl IntoDrafts) -> Result<Written, Error> {
        self.hold.complete(results).await
    }

    /// The entry and the claim, apart. The claim can also be failed or handed back.
    pub fn into_parts(self) -> (Found<T>, Hold) {
        (self.found, self.hold)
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
        self.history.iter().rev().take_while(|attempt| attempt.error.is_none()).count() as u32
    }

    /// How long the take has left.
    pub fn remaining(&self) -> Duration {
        self.space.signer.local.until(self.claim.expires)
    }

    /// Makes the take last `lease` from now. Fails once it has lapsed or is lost.
    pub async fn renew(&mut self, lease: Duration) -> Result<(), Error> {
        check_lease(lease)?;
        let claim = Claim { expires: self.claim.expires.max(self.now() + millis(lease)), ..self.claim.clone() };
        let signer = self.space.signer.clone();
        self.space.ask(|reply| Operation::RenewTake { signer, claim: claim.clone(), reply }).await?;
        self.claim = claim;
        Ok(())
    }

    /// Completes the task. Its results are tagged with its id, and are stored and sent together with the completion.
    ///
    /// Returns as a [write](Space::write) does. Fails, writing nothing, once the take has lapsed or is lost.
    pub async fn complete(&self, results: impl IntoDrafts) -> Result<Written, Error> {
        let (drafts, signer) = (results.into_drafts()?, &self.space.signer);
        let stamps = signer.local.stamps(drafts.len()).await?;
        let sign = |(draft, stamp): (Draft, _)| signer.write(draft.caused_by(&self.claim), stamp);
        let results: Vec<_> = drafts.into_iter().zip(stamps).map(sign).collect();
        if results.iter().filter_map(|it| it.item().state.as_ref()).map(|it| it.bytes().len()).sum::<usize>()
            > MAX_RESULT_BYTES
        {
            return Err(Error::Invalid(format!("one task's results cannot take over {MAX_RESULT_BYTES} bytes")));
        }
        let id = self.claim.entry;
        let (claim, completion) =
            (self.claim.clone(), signer.complete(self.row.state.as_deref().ok_or(Error::NotLive(id))?));
        Ok(Written {
            id,
            copies: self.space.ask(|reply| Operation::Complete { claim, results, completion, reply }).await?,
        })
    }

    /// Records a failed attempt, and frees the task after `retry_in`.
    pub async fn fail(self, error: &str, retry_in: Duration) -> Result<(), Error> {
        self.release(Some(error), retry_in).await
    }

    /// Frees the task after `retry_in`, without spending an attempt.
    pub async fn hand_back(self, retry_in: Duration) -> Result<(), Error> {
        self.release(None, retry_in).await
    }

    /// Ends the task for good, with a [`DeadLetter`] as its result.
    pub async fn bury(self, error: &str) -> Result<Written, Error> {
        let task = Found::of(&self.row, Value::from_bytes)?;
        let failures = self.history.iter().filter(|attempt| attempt.error.is_some()).cloned();
        let mut attempts: Vec<_> = failures.chain([self.record(Some(error))]).collect();
        attempts.drain(..attempts.len().saturating_sub(ATTEMPTS_IN_LETTER));
        let (schema, error) = (task.schema.to_string(), shorten(error));
        let mut letter = DeadLetter { task: task.id, schema, entry: task.entry, tags: task.tags, error, attempts };
        let draft = Draft::unlimited(DeadLetter::SCHEMA, &Value::of(&letter)?).or_else(|_| {
            // An entry at the nesting limit does not fit inside another, so the letter keeps its bytes.
            letter.entry = Value::Bytes(letter.entry.to_bytes());
            Draft::unlimited(DeadLetter::SCHEMA, &Value::of(&letter)?)
        });
        self.complete(draft?).await
    }

    /// Sends the release at once, so that it happens even if the future is dropped.
    fn release(self, error: Option<&str>, retry_in: Duration) -> impl Future<Output = Result<(), Error>> + use<> {
        let mut record = Draft::new(&self.record(error)).expect("a record is small and flat");
        // Without its records, each of a task's epochs would count as an attempt.
        record.lease += self.space.signer.local.until(self.row.expires());
        record.tags.insert(TASK_TAG.into(), self.claim.entry.to_string());
        let (until, signer) = (self.now() + millis(retry_in.min(MAX_TAKE)), self.space.signer.clone());
        let released =
            self.space.ask(move |reply| Operation::Release { signer, claim: self.claim, until, record, reply });
        async { released.await.map(drop) }
    }

    fn record(&self, error: Option<&str>) -> Attempt {
        let (spent, worker) = (self.attempt() - u32::from(error.is_none()), self.claim.holder.to_string());
        Attempt { epoch: self.claim.epoch, spent, worker, error: error.map(shorten) }
    }

    fn now(&self) -> Millis {
        self.space.signer.local.wall()
    }
}

fn shorten(error: &str) -> String {
    error.chars().take(MAX_ERROR_CHARS).collect()
}

pub(crate) fn check_lease(lease: Duration) -> Result<(), Error> {
    let valid = (Duration::from_millis(10)..=MAX_TAKE).contains(&lease);
    valid
        .then_some(())
        .ok_or_else(|| Error::Invalid("a take's lease is from 10ms to 23h; longer work renews it".into()))
}
