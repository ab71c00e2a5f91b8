//! A handler on the far side of a door, which reads and writes JSON.

use std::sync::Arc;

use as_ops::queue::{Receiver, Sender};
use as_ops::{Far, Input, Reply};
use as_space::{Failure, Job, WorkOptions};
use as_wire::ad::AgentCard;
use serde_json::Value;
use serde_json::value::to_raw_value;

use super::{Output, Request};
use crate::protocol::read_json;
use crate::{Cell, Error, Skill, Turn};

impl Cell {
    /// Like [`serve`](Self::serve). Each task holds the whole [`Request`] if `json`, and otherwise its message's text.
    pub(crate) async fn serve_far(
        &self,
        (card, skill, json): (AgentCard, Skill, bool),
        options: WorkOptions,
        inputs: Receiver<Input>,
        replies: Sender<Reply>,
    ) -> Result<(), Error> {
        let (desk, template, _advertised) = self.open_desk(card, &skill).await?;
        if skill.hidden {
            let note = format!("skill {0} is hidden; `aspace a2a expose {0}` puts it on the card", skill.name);
            replies.send(Reply::Note(note)).await?;
        }
        let (space, shared) = (desk.space.clone(), Arc::new((desk, skill)));
        let attend = move |job: Job<Turn>, far: Far| {
            let shared = shared.clone();
            async move { shared.0.attend(&job, Some(&shared.1), |request| run(&job, far, request, json)).await }
        };
        Ok(self.ops.work_far(space, template, options, inputs, replies, attend).await?)
    }
}

async fn run(job: &Job<Turn>, far: Far, request: Request, json: bool) -> Result<Output, Failure> {
    let entry = if json { to_raw_value(&request) } else { to_raw_value(&request.message.text()) }?;
    let Request { caller, context_id, .. } = &request;
    let variables = [("CALLER", &caller.name), ("WORKSPACE", &caller.workspace), ("CONTEXT", context_id)];
    let variables = variables.map(|(name, value)| (format!("ASPACE_{name}"), value.clone())).into();
    parse(&far.run(job, entry, variables, |update| request.emit(parse(&update)?)).await?)
}

/// An object with the fields of an [`Output`], or text alone.
fn parse(json: &str) -> Result<Output, Failure> {
    let output = read_json(json.as_bytes()).and_then(|value| match value {
        Value::String(text) => Ok(Output::text(text)),
        other => serde_json::from_value(other).map_err(|error| error.to_string()),
    });
    output.map_err(|error| Failure::Retry(format!("its output is no answer: {error}")))
}
