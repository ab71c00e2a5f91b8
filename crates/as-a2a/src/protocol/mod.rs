//! A2A's objects, in the shapes of version 1.0. Version 0.3 is translated to and from them at the edge.

pub(crate) mod legacy;
pub(crate) mod rpc;

use as_govern::Literal;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

pub use self::rpc::GOVERNANCE_REFUSAL;

/// One piece of a message or an artifact. It has exactly one of `text`, `raw`, `url` and `data`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Part {
    /// Text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// A file's bytes, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<String>,
    /// Where a file is. The gateway never fetches it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Any JSON.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "even_null")]
    pub data: Option<Value>,
    /// A file's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filename: Option<String>,
    /// Its media type.
    #[serde(skip_serializing_if = "Option::is_none", alias = "media_type")]
    pub media_type: Option<String>,
    /// Anything else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
}

/// Who sent a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The caller.
    #[default]
    #[serde(rename = "ROLE_USER")]
    User,
    /// The agent.
    #[serde(rename = "ROLE_AGENT")]
    Agent,
}

/// One thing said.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    /// Its sender's name for it.
    #[serde(alias = "message_id")]
    pub message_id: String,
    /// The conversation.
    #[serde(skip_serializing_if = "Option::is_none", alias = "context_id")]
    pub context_id: Option<String>,
    /// The task.
    #[serde(skip_serializing_if = "Option::is_none", alias = "task_id")]
    pub task_id: Option<String>,
    /// Who sent it.
    pub role: Role,
    /// What it says.
    pub parts: Vec<Part>,
    /// Anything else. `skill` here picks one of the agent's skills.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
    /// The extensions that it uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extensions: Option<Vec<String>>,
    /// Tasks that its sender thinks relevant.
    #[serde(skip_serializing_if = "Option::is_none", alias = "reference_task_ids")]
    pub reference_task_ids: Option<Vec<String>>,
}

/// One output of a task.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Artifact {
    /// Its id within the task.
    pub artifact_id: String,
    /// Its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its content.
    pub parts: Vec<Part>,
}

/// Where a task stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// A remote agent does not say.
    #[serde(rename = "TASK_STATE_UNSPECIFIED", alias = "TASK_STATE_UNKNOWN")]
    Unspecified,
    /// No worker has taken it yet.
    #[serde(rename = "TASK_STATE_SUBMITTED")]
    Submitted,
    /// It is under way.
    #[serde(rename = "TASK_STATE_WORKING")]
    Working,
    /// It waits for its caller's follow-up.
    #[serde(rename = "TASK_STATE_INPUT_REQUIRED")]
    InputRequired,
    /// It waits for a credential. Only remote agents ask for one.
    #[serde(rename = "TASK_STATE_AUTH_REQUIRED")]
    AuthRequired,
    /// It has its answer.
    #[serde(rename = "TASK_STATE_COMPLETED")]
    Completed,
    /// It has ended with none.
    #[serde(rename = "TASK_STATE_FAILED")]
    Failed,
    /// It was cancelled.
    #[serde(rename = "TASK_STATE_CANCELED")]
    Canceled,
    /// The gate or the agent has refused it.
    #[serde(rename = "TASK_STATE_REJECTED")]
    Rejected,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<Message>,
    pub(crate) timestamp: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Task {
    pub(crate) id: String,
    #[serde(default)]
    pub(crate) context_id: String,
    pub(crate) status: Status,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) artifacts: Vec<Artifact>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) history: Vec<Message>,
}

/// The result of a send, or one event of a stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Event {
    Task(Task),
    Message(Message),
    StatusUpdate { task_id: String, context_id: String, status: Status },
    ArtifactUpdate { task_id: String, context_id: String, artifact: Artifact, append: bool, last_chunk: bool },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PushConfig {
    pub(crate) id: String,
    #[serde(alias = "task_id")]
    pub(crate) task_id: String,
    pub(crate) url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) authentication: Option<Authentication>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Authentication {
    pub(crate) scheme: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) credentials: Option<String>,
}

impl Part {
    /// A part of text.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }

    /// A part of JSON.
    pub fn data(data: Value) -> Self {
        Self { data: Some(data), ..Self::default() }
    }

    /// The media type that it has, or that its kind implies, without parameters.
    pub fn media_type(&self) -> &str {
        match self.media_type.as_deref().and_then(|stated| stated.split(';').next()).map(str::trim) {
            Some(stated) if !stated.is_empty() => stated,
            _ if self.text.is_some() => "text/plain",
            _ if self.data.is_some() => "application/json",
            _ => "application/octet-stream",
        }
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let kinds = [self.text.is_some(), self.raw.is_some(), self.url.is_some(), self.data.is_some()];
        let is_base64 =
            |raw| STANDARD_PAD_INDIFFERENT.decode(raw).or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(raw)).is_ok();
        match kinds.into_iter().filter(|&has| has).count() {
            1 if self.raw.as_ref().is_none_or(is_base64) => Ok(()),
            1 => Err("a file's bytes must be in base64"),
            _ => Err("a part has exactly one of text, a file's bytes, a file's URL and data"),
        }
    }
}

impl Message {
    /// The size of all in it that its sender may make large.
    pub(crate) fn size(&self) -> u64 {
        size(&self.parts)
            + json_size(&self.metadata)
            + json_size(&self.extensions)
            + json_size(&self.reference_task_ids)
    }

    /// The text of its parts, one to a line.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(|part| part.text.as_deref()).collect::<Vec<_>>().join("\n")
    }
}

impl Task {
    /// The task with only the latest of its messages, if there is a `most`.
    pub(crate) fn with_history(mut self, most: Option<usize>) -> Self {
        self.history.drain(..most.map_or(0, |most| self.history.len().saturating_sub(most)));
        self
    }
}

impl State {
    /// Whether the task can change no more.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the task has ended, or waits for its caller.
    pub fn is_at_rest(self) -> bool {
        self.is_final() || matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Its name in version 0.3, such as `input-required`.
    pub fn word(self) -> String {
        legacy::state_word(crate::to_json(&self).as_str().unwrap_or_default())
    }
}

/// The size of the content of some parts, as it is metered.
pub(crate) fn size<'a>(parts: impl IntoIterator<Item = &'a Part>) -> u64 {
    let of = |part: &Part| {
        let texts = [&part.text, &part.raw, &part.url, &part.filename, &part.media_type].into_iter().flatten();
        texts.map(|text| text.len() as u64).sum::<u64>() + json_size(&part.data) + json_size(&part.metadata)
    };
    parts.into_iter().map(of).sum()
}

pub(crate) fn json_size(value: &Option<impl Serialize>) -> u64 {
    value.as_ref().and_then(|value| serde_json::to_vec(value).ok()).map_or(0, |json| json.len() as u64)
}

pub(crate) fn even_null<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(field).map(Some)
}

/// Reads JSON as every door does: what would not pass unchanged, such as an integer beyond 64 bits, is refused by name.
pub(crate) fn read_json(json: &[u8]) -> Result<Value, String> {
    let text = str::from_utf8(json).map_err(|_| "the text is not UTF-8")?;
    as_ops::json::parse_plain(text).map_err(|error| {
        // Where the reserved key leads an object, the error is `serde_json`'s, which does not name it.
        let reserved = serde_json::from_str::<Literal>(text).ok().and_then(|literal| literal.stable().err());
        reserved.unwrap_or_else(|| error.to_string())
    })
}
