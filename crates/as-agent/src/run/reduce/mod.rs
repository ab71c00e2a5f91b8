//! Reduces. Each key has one *token*, which a step takes, and completes with the next. It is the accumulator, or a ticket
//! until there is one.
//!
//! A step also writes a [`Folded`], which names the elements that it has dealt with, those that failed, and the step
//! before it. What an accumulator holds is therefore exactly its own ancestry, and attempts count across the group. Where
//! a partition forks a key, one branch supersedes the other, and then folds whatever only that one had.
//!
//! A key's *name* is the key as its tag has it.

mod fold;
mod step;

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use as_space::{Draft, EntryId, EventKind, Found, Space, Taken, TaskState, Template, Value};
use as_wire::Millis;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use self::fold::Fold;
use self::step::{Step, last_step};
use super::Runner;
use super::feed::{RESCAN, feed};
use super::pool::{Cue, Seen};
use crate::handler::Run;
use crate::inject::About;
use crate::parts::{Shape, readable};
use crate::wire::{Folded, JoinTicket};
use crate::{Error, Failure};

/// A step ends once it has tried this many elements, or has run this long.
const STEP: usize = 256;
const STEP_TIME: Duration = Duration::from_secs(1);
/// When a token that was there, and could not be taken, is looked for again.
const MISSED: Millis = 250;
/// On all that a reduce writes: the binding's name, and the key's.
const REDUCE_TAG: &str = "reduce";
const KEY_TAG: &str = "key";

struct Reducer<T, E> {
    runner: Runner,
    run: Run<(Option<T>, E), (Option<T>,)>,
    accumulator: Shape,
    element: Shape,
    /// By name, for each key that has live elements.
    folds: Mutex<BTreeMap<String, Fold>>,
}

pub(crate) async fn reduce<T: Serialize + DeserializeOwned + Send + 'static, E: DeserializeOwned + Send + 'static>(
    runner: Runner,
    run: Run<(Option<T>, E), (Option<T>,)>,
    accumulator: Shape,
    element: Shape,
) -> Result<impl Future<Output = Result<(), Error>>, Error> {
    runner.options.key.check()?;
    runner.check_tickets().await?;
    if accumulator.schema == element.schema && runner.results.name() == runner.space().name() {
        let fault = "it would fold its own accumulators; give them another type, or set `results`";
        return Err(Error::Lacking(fault.into()));
    }
    let reducer = Arc::new(Reducer { runner: runner.clone(), run, accumulator, element, folds: Mutex::default() });
    let cues = reducer.clone().cues()?;
    Ok(async move { runner.attend(cues, move |cue, _| reducer.clone().see(cue.name)).await })
}

impl<T: Serialize + DeserializeOwned + Send + 'static, E: DeserializeOwned + Send + 'static> Reducer<T, E> {
    /// A key's name, whenever something happens to its elements or its token.
    fn cues(self: Arc<Self>) -> Result<impl Stream<Item = Result<Cue<()>, Error>>, Error> {
        let tokens = self.tokens().map(|template| {
            feed(&self.runner.results, template).map_ok(|(_, token)| token.tags.get(KEY_TAG).cloned()).boxed()
        });
        let sweeps = stream::unfold(self.clone(), |reducer| async move {
            sleep(RESCAN).await;
            reducer.sweep().await;
            Some((Ok(None), reducer))
        });
        let elements = feed(self.runner.space(), self.runner.options.filter.narrow(self.element.template.clone())?);
        let elements = elements.and_then(move |(kind, element)| ready(self.note(kind, &element))).boxed();
        let cue = |name| Cue { name, until: Millis::MAX, payload: () };
        let names = stream::select_all(tokens.into_iter().chain([elements, sweeps.boxed()]));
        Ok(names.err_into().try_filter_map(move |name| ready(Ok(name.map(cue)))))
    }

    /// Notes an element's coming or going, and gives its key's name.
    fn note(&self, kind: EventKind, element: &Found<Value>) -> Result<Option<String>, as_space::Error> {
        let Some(key) = self.runner.options.key.needed(element, &self.runner) else { return Ok(None) };
        let name = self.runner.blind(&key)?;
        match kind {
            EventKind::Expired => self.forget(&name, element.id),
            _ => self.folds.lock().entry(name.clone()).or_insert_with(|| Fold::new(key)).add(element.id),
        }
        Ok(Some(name))
    }

    /// Makes a step if one is due. A token is out of sight while it is held, so it is taken only once a job is free.
    async fn see(self: Arc<Self>, name: String) -> Result<Seen, Failure> {
        let (runner, _job) = (&self.runner, self.runner.job().await?);
        let Some(key) = self.folds.lock().get(&name).map(|fold| fold.key.clone()) else { return Ok(Seen::Open) };
        for template in self.tokens().map(|template| template.tag(KEY_TAG, &name)) {
            let Some(token) = runner.results.read(&template, Duration::ZERO).await? else { continue };
            self.follow(&name, &token).await?;
            let now = runner.local().wall();
            match self.folds.lock().get(&name).and_then(|fold| fold.next_due(now)) {
                None => return Ok(Seen::Open),
                Some(due) if due > now => return Ok(Seen::Until(due)),
                Some(_) => {}
            }
            return match runner.results.take_renewing(&template, runner.options.work.lease, Duration::ZERO).await? {
                Some(token) => self.see_through(&name, key, token).await,
                None => Ok(Seen::Until(now + MISSED)),
            };
        }
        // Some peer holds the token, unless there has never been one.
        self.begin(&name, key).await.map_err(|_| Failure::Defer)?;
        Ok(Seen::Open)
    }

    /// Writes a key's first token, unless it has had a step.
    async fn begin(&self, name: &str, key: String) -> Result<(), as_space::Error> {
        let runner = &self.runner;
        let steps = Template::<Folded>::new().tag(REDUCE_TAG, &runner.name).tag(KEY_TAG, name);
        if runner.results.read(&steps, Duration::ZERO).await?.is_none() {
            let once = runner.key(&[&key]);
            let ticket = Draft::new(&JoinTicket { join: runner.name.clone(), key })?.key(&once)?;
            runner.results.write_draft(self.tag(ticket, name)?.lease(runner.lease())).await?;
        }
        Ok(())
    }

    /// What becomes of the take shows in the space, which brings the key round again.
    async fn see_through(&self, name: &str, key: String, token: Taken<Value>) -> Result<Seen, Failure> {
        let (token, hold) = token.into_parts();
        let stepped = tokio::select! {
            biased;
            stepped = self.step(name, key, token) => stepped,
            () = hold.over() => return Ok(Seen::Open),
        };
        match stepped {
            Ok(results) => match hold.complete(results).await {
                Ok(_) | Err(as_space::Error::TakeLost(_) | as_space::Error::Undecided(_)) => Ok(Seen::Open),
                Err(error) => Err(error.into()),
            },
            Err(failure) => {
                _ = hold.hand_back(Duration::ZERO).await;
                Err(failure)
            }
        }
    }

    /// Folds the elements that are due into a token, and gives the results that complete it.
    async fn step(&self, name: &str, key: String, token: Found<Value>) -> Result<Vec<Draft>, Failure> {
        self.follow(name, &token).await?;
        let (runner, now, began) = (&self.runner, self.runner.local().wall(), Instant::now());
        let due: Vec<_> = self.folds.lock().get(name).into_iter().flat_map(|fold| fold.due(now)).take(STEP).collect();
        let (mut step, mut trace) = (Step::new(runner, token), None);
        for before in due {
            match live(runner.space(), before.element).await? {
                Some(element) => {
                    let expires = element.expires;
                    trace = element.trace().or(trace);
                    let handled = self.call(step.accumulator.as_ref(), element, before.spent.saturating_add(1)).await;
                    step.note(before, expires, handled);
                }
                None => self.forget(name, before.element),
            }
            if began.elapsed() >= STEP_TIME || runner.stop.is_cancelled() {
                break;
            }
        }
        step.finish(&self.accumulator.schema, key)?
            .into_iter()
            .map(|draft| Ok(self.tag(trace.iter().fold(draft, Draft::trace), name)?))
            .collect()
    }

    async fn call(
        &self,
        so_far: Option<&Value>,
        element: Found<Value>,
        attempt: u32,
    ) -> Result<Option<Value>, Failure> {
        let (element, meta) = element.split();
        let cue = (so_far.map(Value::to).transpose()?, element.to()?);
        let (next,) = self.runner.guarded(&self.run, cue, About::Entry(meta), attempt).await?;
        Ok(next.as_ref().map(Value::of).transpose()?)
    }

    /// Brings a key's fold up to a token. Defers while some of its steps have yet to reach this peer.
    async fn follow(&self, name: &str, token: &Found<Value>) -> Result<(), Failure> {
        let known = self.folds.lock().get(name).and_then(Fold::head);
        let (last, now) = (last_step(token), self.runner.local().wall());
        let (mut base, mut steps, mut walked) = (last, Vec::new(), BTreeSet::new());
        while let Some((id, _)) = base.filter(|&(id, until)| Some(id) != known && until > now) {
            let report = self.runner.results.inspect(id).await?;
            let step: Folded = report.and_then(|report| report.task).ok_or(Failure::Defer)?.to()?;
            // A member could make the steps go round.
            base = step.previous.filter(|_| walked.insert(id));
            steps.push(step);
        }
        // The fold may have been dropped and begun again meanwhile, and would then lack the earlier steps.
        let mut folds = self.folds.lock();
        let fold = folds.get_mut(name).filter(|fold| fold.head() == known).ok_or(Failure::Defer)?;
        fold.advance(base.map(|(id, _)| id), steps.into_iter().rev(), last.map(|(id, _)| id));
        Ok(())
    }

    /// Forgets the elements that their space no longer knows. One that a worker has completed ends with no event.
    async fn sweep(&self) {
        let known: Vec<_> = self.folds.lock().iter().map(|(name, fold)| (name.clone(), fold.elements())).collect();
        for (name, elements) in known {
            for element in elements {
                if matches!(self.runner.space().inspect(element).await, Ok(None)) {
                    self.forget(&name, element);
                }
            }
        }
    }

    fn forget(&self, name: &str, element: EntryId) {
        let mut folds = self.folds.lock();
        let Some(fold) = folds.get_mut(name) else { return };
        fold.forget(element);
        if fold.is_empty() {
            folds.remove(name);
        }
    }

    fn tokens(&self) -> [Template<Value>; 2] {
        [self.accumulator.template.clone(), readable::<JoinTicket>()]
            .map(|template| template.tag(REDUCE_TAG, &self.runner.name))
    }

    fn tag(&self, draft: Draft, name: &str) -> Result<Draft, as_space::Error> {
        draft.tag(REDUCE_TAG, &self.runner.name)?.tag(KEY_TAG, name)
    }
}

/// An element, unless it has been withdrawn, has expired or is superseded.
async fn live(space: &Space, id: EntryId) -> Result<Option<Found<Value>>, as_space::Error> {
    let ended = [TaskState::Cancelled, TaskState::Expired, TaskState::Superseded];
    Ok(space.inspect(id).await?.filter(|report| !ended.contains(&report.state)).and_then(|report| report.task))
}
