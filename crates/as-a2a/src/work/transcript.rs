//! What a handler has to say, and how that adds up to an answer.

use std::collections::BTreeSet;

use as_govern::Amount;
use as_space::Failure;
use serde::Deserialize;
use serde_json::Value;

use crate::protocol::{Artifact, Part, State, even_null, size};
use crate::turn::{Answer, Change};

const USUAL_ARTIFACT: &str = "answer";
const MAX_BYTES: u64 = 64 << 20;
/// What each output counts as, beside its content.
const OVERHEAD_BYTES: u64 = 256;

/// Something that a handler says, while it works or as it ends. The task is completed unless one says otherwise.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Output {
    /// Adds text to an artifact.
    pub text: Option<String>,
    /// Adds JSON to it.
    #[serde(deserialize_with = "even_null")]
    pub data: Option<Value>,
    /// Adds any parts to it.
    pub parts: Vec<Part>,
    /// Which artifact; by default, `answer`.
    pub artifact: Option<String>,
    /// Nothing more will be added to it.
    pub last: bool,
    /// Tells the caller how the work is going.
    pub status: Option<String>,
    /// Completes the task with this message.
    pub message: Option<String>,
    /// The same, and where nothing else was said the caller gets the message in place of a task.
    pub reply: Option<String>,
    /// Asks the caller this, and waits for a follow-up.
    pub ask: Option<String>,
    /// Ends the task as failed, for this reason.
    pub fail: Option<String>,
    /// Ends it as rejected, for this reason.
    pub reject: Option<String>,
    /// What the turn really cost, in place of what the gate expected.
    pub cost: Option<Amount>,
}

/// One attempt's outputs so far.
pub(super) struct Transcript {
    answer: Answer,
    artifacts: BTreeSet<String>,
    /// How many changes have gone out as updates.
    shown: usize,
    bytes: u64,
}

impl Output {
    /// Text for the usual artifact.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }

    /// A question for the caller.
    pub fn ask(question: impl Into<String>) -> Self {
        Self { ask: Some(question.into()), ..Self::default() }
    }
}

impl Transcript {
    pub(super) fn new(epoch: i64) -> Self {
        let answer =
            Answer { epoch, changes: Vec::new(), state: State::Completed, message: None, direct: false, cost: None };
        Self { answer, artifacts: BTreeSet::new(), shown: 0, bytes: 0 }
    }

    pub(super) fn add(&mut self, output: Output) -> Result<(), Failure> {
        let Output { text, data, mut parts, artifact, last, status, message, reply, ask, fail, reject, cost } = output;
        parts.splice(..0, text.map(Part::text).into_iter().chain(data.map(Part::data)));
        parts.iter().try_for_each(Part::check).map_err(|fault| Failure::Retry(format!("in its output, {fault}")))?;
        let texts = [&artifact, &status, &message, &reply, &ask, &fail, &reject].into_iter().flatten();
        self.bytes += OVERHEAD_BYTES + size(&parts) + texts.map(|text| text.len() as u64).sum::<u64>();
        if self.bytes > MAX_BYTES {
            return Err(Failure::Fatal(format!(
                "its output is over {MAX_BYTES} bytes; answer with a file's URL instead"
            )));
        }
        let answer = &mut self.answer;
        answer.changes.extend(status.map(Change::Status));
        let name = artifact.unwrap_or(USUAL_ARTIFACT.into());
        if last && parts.is_empty() && self.artifacts.contains(&name) {
            // An update must have a part.
            parts.push(Part::text(""));
        }
        if !parts.is_empty() {
            let append = !self.artifacts.insert(name.clone());
            let artifact = Artifact { artifact_id: name.clone(), name: Some(name), parts };
            answer.changes.push(Change::Artifact { artifact, append, last });
        }
        let direct = reply.is_some();
        let endings = [
            (State::Completed, message.or(reply)),
            (State::InputRequired, ask),
            (State::Failed, fail),
            (State::Rejected, reject),
        ];
        if let Some((state, text)) = endings.into_iter().rfind(|(_, text)| text.is_some()) {
            (answer.state, answer.message, answer.direct) = (state, text, direct && state == State::Completed);
        }
        answer.cost = cost.or(answer.cost);
        Ok(())
    }

    /// The changes that have yet to go out, and how many came before them.
    pub(super) fn show(&mut self) -> (usize, Vec<Change>) {
        let from = std::mem::replace(&mut self.shown, self.answer.changes.len());
        (from, self.answer.changes[from..].to_vec())
    }

    /// The answer, with each artifact's last change marked so, unless that has gone out already.
    pub(super) fn finish(&mut self) -> Answer {
        let mut answer = std::mem::replace(&mut self.answer, Self::new(0).answer);
        for change in answer.changes[std::mem::take(&mut self.shown)..].iter_mut().rev() {
            if let Change::Artifact { artifact, last, .. } = change {
                *last |= self.artifacts.remove(&artifact.artifact_id);
            }
        }
        answer
    }
}
