//! Which task each line of the program's output belongs to, and which task pays when the program fails.
//!
//! Bare lines are matched by their order, which one missing line would shift. So they are held until the program has
//! printed as many as it was given, and are thrown away if its run ends before that.

use std::collections::VecDeque;

use agentspaces::Failure;
use agentspaces::ops::{Input, Task};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::envelope::{self, Answer};
use crate::progress;

#[derive(Default)]
pub(super) struct Roster {
    envelope: bool,
    waiting: VecDeque<Task>,
    /// What this run of the program has been given, in order, and has yet to be settled.
    given: VecDeque<Given>,
    /// The bare answers to the first of those.
    held: Vec<String>,
    answered: Option<Instant>,
    /// So many more tasks are given one at a time, to find the one that ended a run.
    suspects: usize,
    inputs: VecDeque<Input>,
}

struct Given {
    task: Task,
    at: Instant,
    wanted: bool,
}

/// Who is at fault for the end of a run.
pub(super) enum Blame {
    Nobody,
    Oldest(Failure),
    /// One of the tasks that it had.
    Unknown(Failure),
}

impl Roster {
    pub(super) fn new(envelope: bool) -> Self {
        Self { envelope, ..Self::default() }
    }

    pub(super) fn add(&mut self, task: Task) {
        self.waiting.push_back(task);
    }

    /// A task that has been given keeps its place, so that its answer is known for what it is.
    pub(super) fn withdraw(&mut self, serial: u64) {
        self.waiting.retain(|task| task.serial != serial);
        self.given.iter_mut().filter(|given| given.task.serial == serial).for_each(|given| given.wanted = false);
    }

    /// Writes the lines of the tasks that the program may have now.
    pub(super) fn give(&mut self, out: &mut VecDeque<u8>, at: Instant) {
        while (self.suspects == 0 || self.given.is_empty())
            && let Some(task) = self.waiting.pop_front()
        {
            if self.envelope {
                envelope::write(&task, out);
            } else {
                out.extend(task.entry.get().as_bytes());
                out.push_back(b'\n');
            }
            self.given.push_back(Given { task, at, wanted: true });
        }
    }

    /// With `more`, the program has printed something after this line. After an error its run must end.
    pub(super) fn handle_line(&mut self, line: String, more: bool, now: Instant) -> Result<(), String> {
        let text = line.trim_start_matches('\u{feff}').trim();
        let refuse = |why| format!("the program printed `{text:.100}`, {why}; anything else belongs on standard error");
        if self.envelope {
            let unfit =
                || refuse("and an answer is one line with an `id` and a `result`, `error`, `defer` or `progress`");
            let (id, answer) = envelope::parse(text).ok_or_else(unfit)?;
            let find = |wanted| self.given.iter().position(|given| given.task.id == id && given.wanted == wanted);
            let place = find(true).or_else(|| find(false)).ok_or_else(|| refuse("for a task that it does not have"))?;
            match answer {
                Answer::Verdict(verdict) => self.settle(place, verdict),
                Answer::Update(text) => {
                    self.inputs.push_back(Input::Update(self.given[place].task.serial, text));
                    return Ok(());
                }
                Answer::Progress(saved) => {
                    self.save(place, saved);
                    return Ok(());
                }
            }
        } else if serde_json::from_str::<IgnoredAny>(text).is_err() {
            return Err(refuse("and a result is one line of JSON"));
        } else if self.held.len() + 1 + usize::from(more) > self.given.len() {
            return Err(refuse("and more lines than it had tasks"));
        } else {
            self.held.push(line);
            if self.held.len() == self.given.len() {
                std::mem::take(&mut self.held).into_iter().for_each(|result| self.settle(0, Ok(result)));
            }
        }
        self.answered = Some(now);
        Ok(())
    }

    /// The run is over, and its tasks wait for the next. Gives what the person should know that no verdict will say.
    pub(super) fn handle_end(&mut self, blame: Blame) -> Option<String> {
        let (mut told, count) = (None, self.given.len());
        match blame {
            Blame::Nobody => {}
            Blame::Oldest(failure) => self.settle(0, Err(failure)),
            Blame::Unknown(failure) if count == 1 => (_, self.suspects) = (self.settle(0, Err(failure)), 0),
            Blame::Unknown(failure) => {
                let next = match count {
                    0 => "starts again with the next task".into(),
                    _ => format!("starts again, and gets its {count} tasks one at a time"),
                };
                let cause =
                    if let Failure::Retry(cause) | Failure::Fatal(cause) = &failure { cause } else { "it deferred" };
                (told, self.suspects) = (Some(format!("the program {next}: {cause}")), count);
            }
        }
        self.take_back();
        told
    }

    /// Defers every task. The program's run must be over.
    pub(super) fn hand_back(&mut self) {
        self.take_back();
        self.inputs.extend(self.waiting.drain(..).map(|task| Input::Verdict(task.serial, Err(Failure::Defer))));
    }

    /// The next thing to tell the peer.
    pub(super) fn poll_input(&mut self) -> Option<Input> {
        self.inputs.pop_front()
    }

    /// Since when the oldest unanswered task has been the program's to answer. A bare one first waits its turn.
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        let given = self.given.get(self.held.len())?.at;
        Some(self.answered.filter(|_| !self.envelope).map_or(given, |answered| answered.max(given)))
    }

    pub(super) fn owes_only_withdrawn(&self) -> bool {
        !self.given.is_empty() && self.given.range(self.held.len()..).all(|given| !given.wanted)
    }

    /// Whether this run has settled some task, and left no answer in doubt.
    pub(super) fn has_answered(&self) -> bool {
        self.answered.is_some() && self.held.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.given.is_empty()
    }

    fn settle(&mut self, place: usize, verdict: Result<String, Failure>) {
        let settled = self.given.remove(place).filter(|given| given.wanted);
        self.inputs.extend(settled.map(|given| Input::Verdict(given.task.serial, verdict)));
        self.suspects = self.suspects.saturating_sub(1);
    }

    fn save(&mut self, place: usize, saved: String) {
        let task = &mut self.given[place].task;
        if saved.len() <= progress::MAX_BYTES {
            task.progress = Some(saved.clone());
        }
        self.inputs.push_back(Input::Save(task.serial, saved));
    }

    fn take_back(&mut self) {
        self.given.drain(..).rev().filter(|given| given.wanted).for_each(|given| self.waiting.push_front(given.task));
        (self.held, self.answered) = (Vec::new(), None);
    }
}
