//! The task that runs a group's spaces, in turns.
//!
//! A turn takes whatever is waiting: it verifies members' items together, applies them and the local operations,
//! serves the takers, then makes one commit and one publication per space. Nothing lingers to fill a batch; under
//! load the batches grow by themselves.

mod acks;
mod callers;
mod hosted;
mod inbound;
mod matches;
mod operations;
mod pulls;
mod rivals;
mod takes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use as_node::{Event, Group, Inbox, Protocol, Report, Route};
use as_store::{Batch, Store};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use self::acks::Acks;
use self::hosted::Hosted;
pub(crate) use self::operations::Operation;
use self::pulls::Pulls;
use self::takes::Races;
pub(crate) use self::takes::Taker;
use crate::replica::scan;
use crate::spaces::{Reply, check_name};
use crate::sync::{ANSWER_PIPE, ASK_PIPE};
use crate::{Error, Settings, SpaceStatus};

/// What precedes a space's name in the name of its stream.
const STREAM: &str = "space:";
const MAX_SPACES: usize = 4096;
/// The most events, and the most commands, in one turn.
const TURN: usize = 2048;
const CACHE_BYTES: usize = 24 << 20;
/// The wall clock may be stepped, so timers that follow it are looked at again at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

#[expect(clippy::large_enum_variant, reason = "nearly every command is the large one")]
pub(crate) enum Command {
    Space(Arc<str>, Operation),
    Status(Reply<Vec<SpaceStatus>>),
}

pub(crate) struct Engine {
    group: Group,
    settings: Settings,
    store: Arc<dyn Store>,
    commands: mpsc::UnboundedReceiver<Command>,
    failure: Arc<OnceLock<Error>>,
    spaces: BTreeMap<Arc<str>, Hosted>,
    acks: Acks,
    races: Races,
    pulls: Pulls,
    /// Reads that wait for the peer to catch up.
    deferred: Vec<Command>,
}

/// The time after `timeout`, which may be as long as `Duration::MAX`.
pub(crate) fn deadline(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(Duration::from_hours(24 * 365 * 25))
}

impl Protocol for Engine {
    fn routes(&self) -> Vec<Route> {
        vec![Route::Streams(STREAM.into()), Route::Pipe(ASK_PIPE.into()), Route::Pipe(ANSWER_PIPE.into())]
    }

    async fn run(mut self, _: Group, inbox: Inbox) {
        if let Err(error) = self.serve(inbox).await {
            self.group.local().notice(format!("the spaces have stopped: {error}"));
            _ = self.failure.set(error);
        }
    }
}

impl Engine {
    pub(crate) fn load(
        group: Group,
        settings: Settings,
        commands: mpsc::UnboundedReceiver<Command>,
        failure: Arc<OnceLock<Error>>,
    ) -> Result<Self, Error> {
        let (store, id, now) = (group.local().store()?, group.id().clone(), group.local().wall());
        let (acks, pulls) = (Acks::new(group.clone(), store.clone()), Pulls::new(group.clone()));
        let (spaces, races, deferred) = Default::default();
        let mut engine =
            Self { group, settings, store: store.clone(), commands, failure, spaces, acks, races, pulls, deferred };
        let (me, mut takers) = (engine.group.local().id().clone(), BTreeSet::new());
        scan(&*store, &id, |name, id, row| {
            let (space, other) = (engine.open(name)?, row.claim().map(|it| it.holder.peer()).filter(|it| *it != me));
            space.contested |= other.is_some();
            takers.extend(other);
            space.load(id, row, now)
        })?;
        engine.pulls.start_waiting(takers);
        Ok(engine)
    }

    async fn serve(&mut self, mut inbox: Inbox) -> Result<(), Error> {
        loop {
            let (mut events, mut commands, wake) = (Vec::new(), Vec::new(), self.next_wake());
            tokio::select! {
                biased;
                flushed = self.acks.next_flush() => {
                    flushed?;
                    continue;
                }
                event = inbox.next() => match event {
                    Some(event) => events.push(event),
                    None => return self.finish().await,
                },
                Some(command) = self.commands.recv() => commands.push(command),
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            }
            // Callers that are ready to run get their operations into this turn, and so share its frame and flush.
            tokio::task::yield_now().await;
            let mut items = 0;
            while let Some(event) = (items < TURN).then(|| inbox.waiting()).flatten() {
                items += if let Event::Rumors(rumors) = &event { rumors.items.len() } else { 1 };
                events.push(event);
            }
            commands.extend(std::iter::from_fn(|| self.commands.try_recv().ok()).take(TURN));
            self.turn(events, commands).await?;
        }
    }

    /// Applies the operations that were asked before the peer began to stop, and answers their callers.
    async fn finish(&mut self) -> Result<(), Error> {
        self.commands.close();
        self.spaces.values_mut().for_each(|space| space.queues.clear());
        let waiting = std::iter::from_fn(|| self.commands.try_recv().ok());
        let commands = waiting.filter(|command| !matches!(command, Command::Space(_, Operation::Take(_)))).collect();
        self.turn(Vec::new(), commands).await?;
        self.acks.finish().await
    }

    async fn turn(&mut self, events: Vec<Event>, commands: Vec<Command>) -> Result<(), Error> {
        let (mut seen, others) = self.absorb(events).await?;
        for event in others {
            match event {
                Event::Report { token, report: Report::Stored(stored) } => self.acks.handle_stored(token, stored),
                Event::Report { token, report: Report::Seen { by_all } } => self.races.handle_seen(token, by_all),
                other => self.handle_sync(other)?,
            }
        }
        self.advance_pulls();

        let now = self.group.local().wall();
        self.spaces.values_mut().try_for_each(|space| space.replica.sweep(now))?;
        for command in std::mem::take(&mut self.deferred).into_iter().chain(commands) {
            self.handle_command(command).await?;
        }
        for race in self.races.poll_decided() {
            self.open(race.taker.space.name())?.decide(race)?;
        }
        let mut batch = Batch::default();
        for space in self.spaces.values_mut() {
            space.serve(&self.pulls, &mut self.acks, self.settings.settle).await?;
            space.replica.drain_changes(&mut batch);
            space.publish(&mut self.acks, &mut self.races, self.settings.settle);
        }
        // After the publications, so that a rival hears of our claims before it hears that we saw its own.
        seen.drain(..).for_each(|receipt| self.group.confirm_seen(&receipt));
        self.acks.commit(batch);

        if self.spaces.values().map(|space| space.replica.cached_bytes()).sum::<usize>() > CACHE_BYTES {
            self.spaces.values_mut().for_each(|space| space.replica.clear_cache());
        }
        Ok(())
    }

    async fn handle_command(&mut self, command: Command) -> Result<(), Error> {
        match command {
            Command::Status(reply) => {
                let held = self.spaces.iter().filter(|(_, space)| !space.replica.counts().is_empty());
                let status = |(name, space): (&Arc<str>, &Hosted)| SpaceStatus {
                    name: name.to_string(),
                    types: space.replica.counts().clone(),
                };
                _ = reply.send(Ok(held.map(status).collect()));
            }
            Command::Space(name, operation) => {
                let known = self.spaces.contains_key(&name);
                if let Err(error) = self.open(&name) {
                    operation.fail(error);
                    return Ok(());
                }
                if !known {
                    self.pull_new_space(&name)?;
                }
                if operation.is_read() && self.pulls.is_catching_up() {
                    self.deferred.push(Command::Space(name, operation));
                } else {
                    self.open(&name)?.perform(operation).await?;
                }
            }
        }
        Ok(())
    }

    /// The space called `name`, opened if this is the first that is heard of it.
    fn open(&mut self, name: &str) -> Result<&mut Hosted, Error> {
        if !self.spaces.contains_key(name) {
            check_name(name)?;
            if self.spaces.len() >= MAX_SPACES {
                self.spaces.retain(|_, space| !space.is_unused());
            }
            if self.spaces.len() >= MAX_SPACES {
                return Err(Error::Invalid(format!(
                    "a group can have {MAX_SPACES} spaces in use; use tags for finer parts"
                )));
            }
            let fields = self.settings.indexes.get(name).cloned().unwrap_or_default();
            self.spaces.insert(name.into(), Hosted::new(self.group.clone(), self.store.clone(), name, fields));
        }
        Ok(self.spaces.get_mut(name).expect("it is there by now"))
    }

    fn next_wake(&self) -> Option<Instant> {
        let settling = self.pulls.is_settling();
        let sweep = self.spaces.values().filter_map(|space| space.replica.next_sweep()).min();
        let sweep = sweep.map(|at| deadline(self.group.local().until(at).min(LONGEST_SLEEP)));
        let spaces = self.spaces.values().filter_map(|space| space.next_wake(settling));
        spaces.chain(sweep).chain(self.races.next_wake()).chain(self.pulls.next_wake()).min()
    }
}
