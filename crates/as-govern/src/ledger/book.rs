//! One replica's chain as it is stored, and the sums that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use as_space::EntryId;
use as_store::{Batch, Store};
use as_wire::Millis;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::line::hash;
use super::shared::EVERYONE;
use super::{Account, Event, Line, VOID};
use crate::{Action, Actor, Error, Proposal, Tally};

/// Where one ledger's parts are in the store. The first number is the version of the format.
#[derive(Clone)]
pub(super) struct Keys(String);

pub(super) struct Book {
    keys: Keys,
    pub(super) seq: u64,
    pub(super) hash: String,
    /// How many lines have been dropped from the start.
    pub(super) trimmed: u64,
    pub(super) tallies: BTreeMap<Account, Tally>,
    /// The accounts that have changed since the last snapshot that was shared.
    pub(super) changed: BTreeSet<Account>,
}

impl Keys {
    pub(super) fn new(group: &str, name: &str) -> Self {
        Self(format!("ledger/1/{group}/{name}"))
    }

    pub(super) fn line(&self, seq: u64) -> String {
        format!("{}/line/{seq:016x}", self.0)
    }

    /// Of work that has yet to be settled; or with no task, what all those keys start with.
    pub(super) fn open(&self, task: Option<EntryId>) -> String {
        format!("{}/open/{}", self.0, task.map(|task| task.to_string()).unwrap_or_default())
    }

    fn tip(&self) -> String {
        format!("{}/tip", self.0)
    }

    fn trimmed(&self) -> String {
        format!("{}/trimmed", self.0)
    }

    fn tallies(&self) -> String {
        format!("{}/tally/", self.0)
    }
}

impl Book {
    /// Reads the last snapshot, and the lines after it.
    pub(super) fn load(store: &dyn Store, keys: Keys, replica: &str) -> Result<Self, Error> {
        let tip = store.get(keys.tip().as_bytes())?.map(|bytes| decode(&bytes)).transpose()?;
        let (seq, last) = tip.unwrap_or((0, replica.into()));
        let tallies = store.scan(keys.tallies().as_bytes()).map(|pair| decode(&pair?.1)).collect::<Result<_, _>>()?;
        let trimmed = store.get(keys.trimmed().as_bytes())?.map(|bytes| decode::<u64>(&bytes)).transpose()?;
        // A chain whose snapshot is lost starts again.
        let trimmed = trimmed.filter(|&trimmed| trimmed < seq).unwrap_or(0);
        let mut book = Self { keys, seq, hash: last, trimmed, tallies, changed: BTreeSet::new() };
        while let Some(text) = store.get(book.keys.line(book.seq + 1).as_bytes())? {
            // A line that cannot be read is for an audit to report.
            _ = decode(&text).inspect(|line| book.count(line));
            (book.seq, book.hash) = (book.seq + 1, hash(&text));
        }
        Ok(book)
    }

    /// Gives the batch that stores the line. Commit it before the next is appended.
    pub(super) fn append(&mut self, event: Event, at: Millis) -> Batch {
        let line = Line { seq: self.seq + 1, prev: std::mem::take(&mut self.hash), at, event };
        let (text, mut batch) = (encode(&line), Batch::default());
        (self.seq, self.hash) = (line.seq, hash(&text));
        self.count(&line);
        batch.put(self.keys.line(line.seq), text);
        batch
    }

    /// Like [`append`](Self::append), for dropping the lines up to `through`, which a flushed snapshot must be past.
    pub(super) fn trim(&mut self, through: u64, at: Millis) -> Batch {
        let mut batch = self.append(Event::Trimmed { through }, at);
        (self.trimmed + 1..=through).for_each(|seq| batch.delete(self.keys.line(seq)));
        batch.put(self.keys.trimmed(), encode(&through));
        self.trimmed = through;
        batch
    }

    /// The batch that saves a later start from reading the lines so far.
    pub(super) fn snapshot(&self) -> Batch {
        let mut batch = Batch::default();
        batch.put(self.keys.tip(), encode(&(self.seq, &self.hash)));
        for account @ (workspace, actor) in &self.changed {
            batch
                .put(format!("{}{workspace}/{actor}", self.keys.tallies()), encode(&(account, &self.tallies[account])));
        }
        batch
    }

    fn count(&mut self, line: &Line) {
        let (mut change, mut undone) = (Tally::default(), 0);
        let tasks = |it: &Proposal| matches!(it.action, Action::Task | Action::Delegate).into();
        let proposal = match &line.event {
            Event::Admitted { proposal, cost } => {
                change.tasks = tasks(proposal);
                change.charge(*cost, line.at);
                proposal
            }
            Event::Refused { proposal, .. } => {
                change.refused = 1;
                proposal
            }
            Event::Settled { proposal, admitted, outcome, correction, usage } => {
                undone = if outcome == VOID { tasks(proposal) } else { 0 };
                change.usage = *usage;
                change.charge(*correction, *admitted);
                proposal
            }
            Event::Broken { .. } | Event::Trimmed { .. } => return,
        };
        for account in accounts(&proposal.actor).into_iter().filter(|_| change != Tally::default() || undone > 0) {
            let tally = self.tallies.entry(account.clone()).or_default();
            tally.merge(&change);
            tally.tasks = tally.tasks.saturating_sub(undone);
            self.changed.insert(account);
        }
    }
}

/// The actor's own, and its workspace's.
pub(super) fn accounts(actor: &Actor) -> [Account; 2] {
    [&actor.name, EVERYONE].map(|name: &str| (actor.workspace.clone(), name.into()))
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the ledger's values have only text keys")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|error| as_store::Error::Damaged(format!("in the ledger: {error}")).into())
}
