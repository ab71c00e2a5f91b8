//! A task as A2A shows it, projected from its entries. No other status is kept anywhere.

use std::time::Duration;

use as_govern::Actor;
use as_space::{EntryId, Outcome, Report, Space, Subscription, TaskState, Template};
use as_wire::{Millis, Timestamp};

use crate::protocol::{Event, Message, State, Status, Task};
use crate::turn::{Answer, Change, PLACE_TAG, TASK_TAG, Update, turn_of};
use crate::{Cell, Envelope, Error, Turn};

/// How long a result that is here gets to be flushed.
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

/// A task as far as its entries have been read. Every view of a task gives its events in one order.
pub(crate) struct View {
    cell: Cell,
    space: Space,
    /// That of the latest turn.
    pub(crate) envelope: Envelope,
    pub(crate) task: Task,
    /// When the status last changed.
    pub(crate) changed: Millis,
    /// The agent's last message is its whole answer.
    direct: bool,
    /// The attempt whose changes are being read, and how many have been.
    seen: (i64, usize),
    events: Vec<Event>,
}

/// A view that waits for what happens next.
pub(crate) struct Follower {
    pub(crate) view: View,
    turns: Subscription<Turn>,
    updates: Subscription<Update>,
    /// Something may have happened before the subscriptions began.
    behind: bool,
}

impl View {
    /// The task as its first turn leaves it, which was written `at` some time.
    pub(crate) fn new(cell: &Cell, space: Space, envelope: Envelope, at: Millis) -> Self {
        let status = Status { state: State::Submitted, message: None, timestamp: None };
        let (id, context_id) = (envelope.task.to_string(), envelope.context.clone());
        let task = Task { id, context_id, status, artifacts: Vec::new(), history: Vec::new() };
        let (direct, seen, events) = Default::default();
        let mut view = Self { cell: cell.clone(), space, envelope, task, changed: at, direct, seen, events };
        view.open_turn(State::Submitted, at);
        view.events.clear();
        view
    }

    /// The task as it stands, if it is this caller's. Another's looks absent.
    pub(crate) async fn load(cell: &Cell, caller: &Actor, mut id: EntryId) -> Result<Option<Self>, Error> {
        let space = cell.space(&caller.workspace)?;
        let mut report = space.inspect(id).await?;
        // Of two sends with one idempotency key, the later stands for the earlier.
        if let Some(original) =
            report.as_ref().filter(|it| it.state == TaskState::Superseded).and_then(|it| it.continued_as)
        {
            (id, report) = (original, space.inspect(original).await?);
        }
        let Some(report) = report else { return Ok(None) };
        let own = open(cell, caller, &report).filter(|(envelope, _)| envelope.task == id);
        let Some(mut view) = own.map(|(envelope, at)| Self::new(cell, space, envelope, at)) else { return Ok(None) };
        view.advance(Some(report)).await?;
        view.events.clear();
        Ok(Some(view))
    }

    pub(crate) fn state(&self) -> State {
        self.task.status.state
    }

    /// What the next turn's envelope starts from.
    pub(crate) fn next_envelope(&self, entry: EntryId) -> Envelope {
        let (number, history) = (self.envelope.number + 1, self.task.history.clone());
        Envelope { entry, number, history, metadata: None, ..self.envelope.clone() }
    }

    pub(crate) fn status_event(&self) -> Event {
        let Task { id, context_id, status, .. } = &self.task;
        Event::StatusUpdate { task_id: id.clone(), context_id: context_id.clone(), status: status.clone() }
    }

    /// What a send answers with.
    pub(crate) fn into_event(self, history: Option<usize>) -> Event {
        match self.task.status.message.clone().filter(|_| self.direct && self.envelope.number == 0) {
            Some(message) => Event::Message(Message { task_id: None, ..message }),
            None => Event::Task(self.task.with_history(history)),
        }
    }

    /// Goes on to the task's next turn.
    pub(crate) fn begin(&mut self, envelope: Envelope, at: Millis) {
        (self.envelope, self.seen) = (envelope, (0, 0));
        self.open_turn(State::Working, at);
    }

    /// Takes in how the latest turn ended.
    pub(crate) fn end(&mut self, outcome: &Outcome, at: Millis) {
        let answer = if let Outcome::Done(results) = outcome { Answer::among(results) } else { None };
        let Some((Answer { epoch, changes, state, message, direct, .. }, at)) = answer else {
            // What a program printed as it failed is for the operator, and not for another party.
            return match outcome {
                Outcome::Cancelled => self.set_status(State::Canceled, None, at),
                Outcome::Expired => self.finish(State::Failed, Some("no worker took the task in time".into()), at),
                _ => self.finish(State::Failed, Some("the agent could not do the task".into()), at),
            };
        };
        self.start(at);
        let from = if epoch == self.seen.0 { self.seen.1 } else { 0 };
        self.take_in(epoch, from, changes.into_iter().skip(from), at);
        self.direct = direct && self.task.artifacts.is_empty();
        self.finish(if state.is_at_rest() { state } else { State::Failed }, message, at);
    }

    /// Reads whatever is new, starting from the latest turn's `report` if that is at hand.
    pub(crate) async fn advance(&mut self, mut report: Option<Report>) -> Result<(), Error> {
        while !self.state().is_final() {
            if self.state().is_at_rest() {
                let Some((envelope, at, next)) = self.next_turn().await? else { break };
                (_, report) = (self.begin(envelope, at), Some(next));
                continue;
            }
            let entry = self.envelope.entry;
            let report = if report.is_some() { report.take() } else { self.space.inspect(entry).await? };
            let (state, attempts, history) =
                report.map_or((TaskState::Expired, 0, Vec::new()), |it| (it.state, it.attempts, it.history));
            let at = history.last().map_or(0, |step| step.at);
            if state == TaskState::Running || attempts > 0 {
                self.start(history.iter().find(|step| step.event != "written").map_or(0, |step| step.at));
            }
            match state {
                TaskState::Available | TaskState::Waiting | TaskState::Running => return self.read_updates().await,
                TaskState::Done | TaskState::Superseded => match self.space.outcome(entry, FLUSH_PATIENCE).await? {
                    Some(outcome) => self.end(&outcome, at),
                    None => break,
                },
                TaskState::Dead => self.end(&Outcome::Done(Vec::new()), at),
                TaskState::Expired => self.end(&Outcome::Expired, at),
                _ => self.end(&Outcome::Cancelled, at),
            }
        }
        Ok(())
    }

    /// Starts following the task. Its events so far are dropped, since a stream begins with the task as it stands.
    pub(crate) fn follow(mut self) -> Follower {
        self.events.clear();
        let turns = self.space.notify(&Template::new().tag(TASK_TAG, &self.task.id), Duration::MAX);
        let updates = self.space.notify(&Template::new().tag(TASK_TAG, &self.task.id), Duration::MAX);
        Follower { view: self, turns, updates, behind: true }
    }

    async fn next_turn(&self) -> Result<Option<(Envelope, Millis, Report)>, Error> {
        let (task, number) = (self.envelope.task, self.envelope.number + 1);
        for id in self.space.batch(&turn_of(task, number)).await? {
            let Some(report) = self.space.inspect(id).await? else { continue };
            let opened = open(&self.cell, &self.envelope.caller, &report);
            if let Some((envelope, at)) = opened.filter(|(it, _)| (it.task, it.number) == (task, number)) {
                return Ok(Some((envelope, at, report)));
            }
        }
        Ok(None)
    }

    async fn read_updates(&mut self) -> Result<(), Error> {
        let turn = self.envelope.entry;
        let at = |epoch, from| Template::<Update>::new().tag(PLACE_TAG, &Update::place(turn, epoch, from));
        let firsts = self.space.read_all(&at(0, 0), usize::MAX).await?.into_iter();
        let mut next =
            firsts.filter(|it| it.entry.epoch > self.seen.0).max_by_key(|it| it.entry.epoch).map(|it| (0, it));
        loop {
            if let Some((from, found)) = next.take() {
                self.start(found.issued.millis);
                self.take_in(found.entry.epoch, from, found.entry.changes, found.issued.millis);
            }
            let (epoch, from @ 1..) = self.seen else { return Ok(()) };
            let found = self.space.read_all(&at(epoch, from), 1).await?.pop();
            let Some(found) = found.filter(|it| it.entry.epoch == epoch && !it.entry.changes.is_empty()) else {
                return Ok(());
            };
            next = Some((from, found));
        }
    }

    fn open_turn(&mut self, state: State, at: Millis) {
        self.task.history.clone_from(&self.envelope.history);
        match self.envelope.ending.clone() {
            Some((state, reason)) => self.finish(state, Some(reason), at),
            None => self.set_status(state, None, at),
        }
    }

    fn start(&mut self, at: Millis) {
        if self.state() == State::Submitted {
            self.set_status(State::Working, None, at);
        }
    }

    fn finish(&mut self, state: State, text: Option<String>, at: Millis) {
        let message = text.map(|text| self.envelope.reply("end", text));
        self.task.history.extend(message.clone());
        self.set_status(state, message, at);
    }

    fn take_in(&mut self, epoch: i64, from: usize, changes: impl IntoIterator<Item = Change>, at: Millis) {
        if epoch != self.seen.0 && self.seen.1 > 0 {
            let own = artifact_prefix(self.envelope.number);
            self.task.artifacts.retain(|artifact| !artifact.artifact_id.starts_with(&own));
        }
        self.seen = (epoch, from);
        for change in changes {
            self.seen.1 += 1;
            match change {
                Change::Status(text) => {
                    let message = self.envelope.reply(format!("{epoch}-{}", self.seen.1), text);
                    self.set_status(State::Working, Some(message), at);
                }
                Change::Artifact { mut artifact, append, last } => {
                    artifact.artifact_id.insert_str(0, &artifact_prefix(self.envelope.number));
                    match self.task.artifacts.iter_mut().rfind(|it| it.artifact_id == artifact.artifact_id) {
                        Some(whole) => whole.parts.extend_from_slice(&artifact.parts),
                        None => self.task.artifacts.push(artifact.clone()),
                    }
                    let (task_id, context_id) = (self.task.id.clone(), self.task.context_id.clone());
                    self.events.push(Event::ArtifactUpdate { task_id, context_id, artifact, append, last_chunk: last });
                }
            }
        }
    }

    fn set_status(&mut self, state: State, message: Option<Message>, at: Millis) {
        self.changed = self.changed.max(at);
        self.task.status = Status { state, message, timestamp: Some(Timestamp::from_millis(self.changed).to_string()) };
        self.events.push(self.status_event());
    }
}

impl Follower {
    /// Waits for events. Call it only while the task's state is not final.
    pub(crate) async fn next(&mut self) -> Result<Vec<Event>, Error> {
        let Self { view, turns, updates, behind } = self;
        while view.events.is_empty() {
            let (running, entry) = (!view.state().is_at_rest(), view.envelope.entry);
            let only_updates = tokio::select! {
                biased;
                () = async {}, if std::mem::take(behind) => false,
                update = updates.next() => update.map(|_| running)?,
                turn = turns.next() => turn.map(|_| false)?,
                outcome = view.space.outcome(entry, Duration::MAX), if running => outcome.map(|_| false)?,
            };
            if only_updates { view.read_updates().await? } else { view.advance(None).await? }
        }
        Ok(std::mem::take(&mut view.events))
    }
}

/// The envelope of a turn, if it is this caller's, and when it was written.
fn open(cell: &Cell, caller: &Actor, report: &Report) -> Option<(Envelope, Millis)> {
    let found = report.task.as_ref().filter(|_| report.state != TaskState::Superseded)?;
    let envelope = found.to::<Turn>().ok()?.open(found.id, cell, &caller.workspace).ok()?;
    (envelope.caller.name == caller.name).then_some((envelope, found.issued.millis))
}

/// Each turn's artifacts have ids of their own.
fn artifact_prefix(turn: u32) -> String {
    format!("{}-", turn + 1)
}
