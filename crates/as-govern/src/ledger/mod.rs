//! The hash-chained record of decisions and consumption: one chain for each replica, with its head shared.

mod book;
mod line;
mod report;
mod shared;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use as_node::Local;
use as_space::EntryId;
use as_store::Store;
use as_wire::{Bytes, Millis};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use self::book::{Book, Keys, accounts, decode, encode};
use self::line::Heading;
pub use self::line::{Audit, Event, Fault, Line};
pub use self::report::{Used, Verified};
use self::shared::Share;
pub use self::shared::{Account, Head, usage};
use crate::{Amount, Budget, Error, Gate, Proposal, Records, Refusal, Tally, Terms, Usage};

/// The least time between two heads, unless a budget needs one sooner.
const REST: Duration = Duration::from_millis(500);
/// Each head stays on every peer for days, so a ledger that never rests shares one only this often.
const PACE: Duration = Duration::from_secs(30);
/// How many heads it may be ahead of that pace.
const BURST: u32 = 20;
const VOID: &str = "void";
const UPKEEP: Duration = Duration::from_hours(1);
/// The most lines that are dropped between two heads.
const MAX_TRIM: u64 = 50_000;

/// This replica's ledger.
pub struct Ledger {
    records: Records,
    keys: Keys,
    book: Mutex<Book>,
    /// The last line that has been shared. It is locked while the next is.
    shared: tokio::sync::Mutex<u64>,
    grown: Notify,
    /// A cost has changed, which other replicas' budgets must see soon, or trimming is behind.
    urgent: Notify,
    /// Each export holds a clone, and nothing is trimmed meanwhile.
    exports: Arc<()>,
}

/// Proof that a proposal is on the ledger. [Settle](Ledger::settle) it once its work has ended.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Admitted {
    /// The proposal.
    pub proposal: Proposal,
    cost: Amount,
    at: Millis,
}

/// How admitted work ended.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Settlement {
    /// One word, such as `completed`.
    pub outcome: String,
    /// What it really cost, if that is known. Otherwise the expected cost stands.
    pub cost: Option<Amount>,
    /// The size of its output.
    pub bytes: u64,
}

impl Settlement {
    /// That of work which never began.
    pub fn void() -> Self {
        Self { outcome: VOID.into(), cost: Some(Amount::ZERO), bytes: 0 }
    }
}

impl Ledger {
    /// Opens the ledger called `name` in this peer's store. If it has lost what it shared, it records that in its chain.
    pub fn open(records: Records, name: &str) -> Result<Self, Error> {
        let (local, keys) = (records.group().local().clone(), Keys::new(records.group().id().as_str(), name));
        let (store, replica) = (local.store()?, local.id().as_str());
        let mut book = Book::load(&*store, keys.clone(), replica)?;
        let head = Head::all(&records).into_iter().find(|head| head.replica == replica);
        if let Some(Head { seq, hash, .. }) = head
            && store.get(keys.line(seq).as_bytes())?.is_none_or(|text| line::hash(&text) != hash)
        {
            local.notice(Fault::Broken(book.seq + 1, seq).to_string());
            let shares = Share::all(&records, None).filter(|share| share.replica == replica);
            book.tallies.extend(shares.map(|share| (share.account, share.tally)));
            store.stage(book.append(Event::Broken { shared_seq: seq, shared_hash: hash }, local.wall()));
        }
        // What was saved may not have been shared.
        book.changed = book.tallies.keys().cloned().collect();
        let (grown, urgent, exports) = Default::default();
        Ok(Self { records, keys, book: book.into(), shared: 0.into(), grown, urgent, exports })
    }

    /// Has the gate judge a proposal, holds it to its budgets, and returns once the decision is flushed.
    ///
    /// A charge against a budget has by then been shared with the other replicas too.
    pub async fn admit(&self, gate: &dyn Gate, proposal: Proposal) -> Result<Result<Admitted, Refusal>, Error> {
        let spent = self.spent(&self.book.lock(), &accounts(&proposal.actor)[0]);
        let verdict = gate.judge(&proposal, &spent).await;
        self.decide(proposal, verdict).await
    }

    /// Like [`admit`](Self::admit), for a verdict that was reached elsewhere.
    pub async fn decide(
        &self,
        proposal: Proposal,
        verdict: Result<Terms, Refusal>,
    ) -> Result<Result<Admitted, Refusal>, Error> {
        let (store, at) = (self.store()?, self.local().wall());
        store.fault().map_or(Ok(()), Err)?;
        let budgeted = verdict.as_ref().is_ok_and(|terms| terms.budget.or(terms.workspace_budget).is_some());
        let (decision, flushed) = {
            let mut book = self.book.lock();
            let verdict = verdict.and_then(|terms| self.afford(&book, &proposal, terms, at));
            let decision = verdict.map(|cost| Admitted { proposal: proposal.clone(), cost, at });
            let mut batch = match &decision {
                Ok(admitted) => book.append(Event::Admitted { proposal, cost: admitted.cost }, at),
                Err(Refusal(reason)) => book.append(Event::Refused { proposal, reason: reason.clone() }, at),
            };
            if let Some(admitted) = decision.as_ref().ok().filter(|it| it.proposal.task.is_some()) {
                batch.put(self.keys.open(admitted.proposal.task), encode(admitted));
            }
            (decision, store.commit(batch))
        };
        self.grown.notify_one();
        let recorded =
            if budgeted && decision.is_ok() { self.share().await } else { flushed.await.map_err(Into::into) };
        match (recorded, decision) {
            (Err(error), Ok(admitted)) => self.settle(admitted, Settlement::void()).and(Err(error)),
            (recorded, decision) => recorded.map(|()| decision),
        }
    }

    /// Records what admitted work consumed. If a crash loses that, the work is [unsettled](Self::unsettled) again.
    pub fn settle(&self, Admitted { proposal, cost, at }: Admitted, ended: Settlement) -> Result<(), Error> {
        let (store, now, task) = (self.store()?, self.local().wall(), proposal.task);
        let usage = Usage { bytes_in: proposal.bytes, bytes_out: ended.bytes, millis: (now - at).max(0) as u64 };
        let correction = ended.cost.map_or(Amount::ZERO, |real| real.max(Amount::ZERO) - cost);
        let mut book = self.book.lock();
        let mut batch =
            book.append(Event::Settled { proposal, admitted: at, outcome: ended.outcome, correction, usage }, now);
        task.inspect(|_| batch.delete(self.keys.open(task)));
        store.stage(batch);
        self.grown.notify_one();
        if correction != Amount::ZERO {
            self.urgent.notify_one();
        }
        Ok(())
    }

    /// The work that earlier runs of this replica admitted and did not settle. Ask before anything is admitted.
    pub fn unsettled(&self) -> Result<Vec<Admitted>, Error> {
        self.store()?.scan(self.keys.open(None).as_bytes()).map(|pair| decode(&pair?.1)).collect()
    }

    /// Whether this replica has admitted the task, and has yet to settle it.
    pub fn is_open(&self, task: EntryId) -> Result<bool, Error> {
        Ok(self.store()?.get(self.keys.open(Some(task)).as_bytes())?.is_some())
    }

    /// The signed head, and then each line kept up to it: what an [`Audit`] reads. An empty ledger gives nothing.
    pub async fn export(&self) -> Result<impl Iterator<Item = Result<Bytes, Error>> + Send + use<>, Error> {
        let reading = self.exports.clone();
        let first = self.book.lock().trimmed + 1;
        self.share().await?;
        let head = Head::all(&self.records).into_iter().find(|head| head.replica == self.local().id().as_str());
        let (store, keys, last) = (self.store()?, self.keys.clone(), head.as_ref().map_or(0, |head| head.seq));
        let lines = (first..=last).filter_map(move |seq| {
            let _reading = &reading;
            store.get(keys.line(seq).as_bytes()).map_err(Into::into).transpose()
        });
        Ok(head.map(|head| Ok(encode(&Heading { head }).into())).into_iter().chain(lines))
    }

    /// Flushes the lines so far, and then gives the fleet their signed head and their sums.
    pub async fn share(&self) -> Result<(), Error> {
        let (wanted, local) = (self.book.lock().seq, self.local());
        let mut shared = self.shared.lock().await;
        if *shared >= wanted {
            return Ok(());
        }
        let (head, shares, flushed) = {
            let book = self.book.lock();
            let share = |account: &Account| Share {
                replica: local.id().to_string(),
                account: account.clone(),
                tally: book.tallies[account].clone(),
            };
            let shares: Vec<_> = book.changed.iter().map(share).collect();
            (Head::sign(local.identity(), book.seq, book.hash.clone()), shares, self.store()?.commit(book.snapshot()))
        };
        flushed.await?;
        let records = shares.iter().map(Share::record).chain([head.record()]).collect::<Result<_, _>>()?;
        self.records.put_brief(records).await?;
        let mut book = self.book.lock();
        for Share { account, tally, .. } in shares {
            if book.tallies[&account] == tally {
                book.changed.remove(&account);
            }
        }
        *shared = head.seq;
        Ok(())
    }

    /// Shares the ledger as it grows, for ever. With `lines`, it drops all but that many once it has a tenth more.
    pub async fn keep(&self, lines: Option<NonZeroU64>) {
        let (mut preserved, mut paced) = (None, Instant::now());
        loop {
            let (mut kept, now) = (self.share().await, Instant::now());
            if kept.is_ok() && preserved.is_none_or(|at| now - at >= UPKEEP) {
                (kept, preserved) = (self.records.preserve().await, Some(now));
            }
            if let (Ok(()), Some(lines)) = (&kept, lines) {
                kept = self.trim(lines.get()).await;
            }
            paced = (paced.max(now) + PACE).min(now + (BURST + 1) * PACE);
            sleep(REST).await;
            let ahead = paced.saturating_duration_since(Instant::now() + BURST * PACE);
            _ = timeout(ahead, self.urgent.notified()).await;
            match kept {
                Ok(()) => _ = timeout(UPKEEP, self.grown.notified()).await,
                Err(error) => self.local().notice(format!("cannot share the ledger's head: {error}")),
            }
        }
    }

    /// Drops the shared lines before the latest `kept`, once there are enough of them.
    async fn trim(&self, kept: u64) -> Result<(), Error> {
        let shared = *self.shared.lock().await;
        let (store, now, mut book) = (self.store()?, self.local().wall(), self.book.lock());
        let excess = shared.saturating_sub(book.trimmed).saturating_sub(kept);
        // Trimming adds a line, which alone must not call for more.
        if excess < (kept / 10).max(2) {
            return Ok(());
        }
        if Arc::strong_count(&self.exports) == 1 {
            let through = book.trimmed + excess.min(MAX_TRIM);
            store.stage(book.trim(through, now));
            if excess > MAX_TRIM {
                self.urgent.notify_one();
            }
        }
        self.grown.notify_one();
        Ok(())
    }

    fn afford(&self, book: &Book, proposal: &Proposal, terms: Terms, now: Millis) -> Result<Amount, Refusal> {
        let budgets = [(terms.budget, "the caller's"), (terms.workspace_budget, "the workspace's")];
        for ((budget, whose), account) in budgets.into_iter().zip(accounts(&proposal.actor)) {
            if let Some(Budget { most, per }) = budget
                && self.spent(book, &account).spent(per, now) + terms.cost > most
            {
                return Err(Refusal(format!("{whose} remaining budget does not cover it")));
            }
        }
        Ok(terms.cost)
    }

    fn spent(&self, book: &Book, account: &Account) -> Tally {
        let mut sum = book.tallies.get(account).cloned().unwrap_or_default();
        let others = Share::all(&self.records, Some(account)).filter(|it| it.replica != self.local().id().as_str());
        others.for_each(|share| sum.merge(&share.tally));
        sum
    }

    fn local(&self) -> &Local {
        self.records.group().local()
    }

    fn store(&self) -> Result<Arc<dyn Store>, Error> {
        Ok(self.local().store()?)
    }
}
