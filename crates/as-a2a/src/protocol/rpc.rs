//! JSON-RPC: versions, methods and errors.

use as_govern::{Literal, Refusal};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::read_json;

/// The error code of a refusal by a rule of governance. A2A claims the rest of JSON-RPC's server-defined range.
pub const GOVERNANCE_REFUSAL: i64 = -32000;
/// Data that a request can hold then also fits in an entry, within an answer.
const MAX_DEPTH: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Version {
    #[serde(rename = "1.0")]
    Current,
    #[serde(rename = "0.3")]
    Legacy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    SetPush,
    GetPush,
    ListPush,
    DeletePush,
    ExtendedCard,
    Query,
    Exec,
}

/// Each method's names in 1.0 and in 0.3.
const METHODS: [(Method, [&str; 2]); 13] = [
    (Method::Send, ["SendMessage", "message/send"]),
    (Method::Stream, ["SendStreamingMessage", "message/stream"]),
    (Method::Get, ["GetTask", "tasks/get"]),
    (Method::List, ["ListTasks", "tasks/list"]),
    (Method::Cancel, ["CancelTask", "tasks/cancel"]),
    (Method::Subscribe, ["SubscribeToTask", "tasks/resubscribe"]),
    (Method::SetPush, ["CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"]),
    (Method::GetPush, ["GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"]),
    (Method::ListPush, ["ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"]),
    (Method::DeletePush, ["DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"]),
    (Method::ExtendedCard, ["GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"]),
    (Method::Query, ["structures/query"; 2]),
    (Method::Exec, ["structures/exec"; 2]),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    Refused = GOVERNANCE_REFUSAL as isize,
    TaskNotFound = -32001,
    TaskNotCancelable = -32002,
    PushNotSupported = -32003,
    Unsupported = -32004,
    ContentType = -32005,
    BadAnswer = -32006,
    Version = -32009,
    InvalidRequest = -32600,
    MethodNotFound = -32601,
    InvalidParams = -32602,
    Internal = -32603,
    Parse = -32700,
}

/// An error for a caller.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) code: Code,
    pub(crate) message: String,
    /// The HTTP status that it travels under.
    pub(crate) status: u16,
}

/// A request, with its id apart.
pub(crate) struct Call {
    pub(crate) method: Method,
    pub(crate) params: Value,
}

impl Version {
    /// The version that `A2A-Version`, or a card, states. A patch number makes no difference.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.trim().split('.').collect::<Vec<_>>()[..] {
            [""] | ["0", "3", ..] => Some(Self::Legacy),
            ["1", "0", ..] => Some(Self::Current),
            _ => None,
        }
    }

    pub(crate) fn as_str(self) -> &'static str {
        ["1.0", "0.3"][self as usize]
    }
}

impl Method {
    pub(crate) fn name(self, version: Version) -> &'static str {
        METHODS[self as usize].1[version as usize]
    }
}

impl Call {
    /// The request's id, as far as it can be told, and the request.
    pub(crate) fn parse(body: &[u8], version: Version) -> (Value, Result<Self, Fault>) {
        let mut request = match read_json(body) {
            Ok(Value::Object(request)) => request,
            Ok(_) => return (Value::Null, Err(Code::InvalidRequest.because("a request is one JSON object"))),
            Err(why) => return Self::refuse(body, &why),
        };
        let Some(id) = request.remove("id").filter(|id| id.is_string() || id.is_number() || id.is_null()) else {
            return (
                Value::Null,
                Err(Code::InvalidRequest.because("a request needs an `id` that is text or a number")),
            );
        };
        let params = request.remove("params").unwrap_or(json!({}));
        let name =
            request.get("method").and_then(Value::as_str).filter(|_| request.get("jsonrpc") == Some(&json!("2.0")));
        let call = match name.map(|name| (name, METHODS.iter().find(|(_, names)| names.contains(&name)))) {
            None => Err(Code::InvalidRequest.because("a request needs `jsonrpc` set to \"2.0\", and a `method`")),
            Some((name, None)) => Err(Code::MethodNotFound.because(format!("there is no method {name:.80?}"))),
            Some((name, Some((method, _)))) if method.name(version) != name => Err(Code::MethodNotFound.because(
                format!("version {} has no {name}; name the other in the A2A-Version header", version.as_str()),
            )),
            Some(_) if !params.is_object() => Err(Code::InvalidParams.because("`params` must be an object")),
            Some(_) if !fits(&params, MAX_DEPTH) => {
                Err(Code::InvalidParams.because(format!("`params` has over {MAX_DEPTH} levels")))
            }
            Some((_, Some(&(method, _)))) => Ok(Self { method, params }),
        };
        (id, call)
    }

    /// Of a body that is not JSON, or that holds what would not pass unchanged.
    fn refuse(body: &[u8], why: &str) -> (Value, Result<Self, Fault>) {
        match serde_json::from_slice(body) {
            Ok(Literal(request)) => {
                let id = request.get("id").filter(|id| id.is_string() || id.is_i64() || id.is_u64());
                (id.cloned().unwrap_or_default(), Err(Code::InvalidParams.because(format!("{why:.300}"))))
            }
            Err(error) => (Value::Null, Err(Code::Parse.because(format!("not JSON: {error}")))),
        }
    }
}

impl Code {
    pub(crate) fn because(self, message: impl Into<String>) -> Fault {
        Fault { code: self, message: message.into(), status: if self == Self::Internal { 503 } else { 200 } }
    }

    /// Its reason and domain in an `ErrorInfo`. JSON-RPC's own codes have none.
    fn info(self) -> Option<(&'static str, &'static str)> {
        let reason = match self {
            Self::Refused => return Some(("GOVERNANCE_REFUSAL", "agentspaces")),
            Self::TaskNotFound => "TASK_NOT_FOUND",
            Self::TaskNotCancelable => "TASK_NOT_CANCELABLE",
            Self::PushNotSupported => "PUSH_NOTIFICATION_NOT_SUPPORTED",
            Self::Unsupported => "UNSUPPORTED_OPERATION",
            Self::ContentType => "CONTENT_TYPE_NOT_SUPPORTED",
            Self::BadAnswer => "INVALID_AGENT_RESPONSE",
            Self::Version => "VERSION_NOT_SUPPORTED",
            _ => return None,
        };
        Some((reason, "a2a-protocol.org"))
    }
}

impl Fault {
    pub(crate) fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }
}

impl From<Refusal> for Fault {
    fn from(Refusal(reason): Refusal) -> Self {
        Code::Refused.because(reason)
    }
}

/// What went wrong inside is kept for the operator, and [`response`] does not pass it on.
impl<E: Into<crate::Error> + Inner> From<E> for Fault {
    fn from(error: E) -> Self {
        Code::Internal.because(error.into().to_string())
    }
}

/// The errors that are no fault of the caller's.
pub(crate) trait Inner {}
impl Inner for crate::Error {}
impl Inner for as_govern::Error {}
impl Inner for as_space::Error {}

fn fits(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth > 0 && items.iter().all(|item| fits(item, depth - 1)),
        Value::Object(fields) => depth > 0 && fields.values().all(|field| fits(field, depth - 1)),
        _ => true,
    }
}

pub(crate) fn response(id: &Value, result: Result<Value, Fault>) -> Value {
    let (key, value) = match result {
        Ok(result) => ("result", result),
        Err(Fault { code, message, .. }) => {
            let message =
                if code == Code::Internal { "the gateway cannot do that now; try again later" } else { &message };
            let mut error = json!({ "code": code as i64, "message": message });
            if let Some((reason, domain)) = code.info() {
                error["data"] = json!([{ "@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": domain }]);
            }
            ("error", error)
        }
    };
    [("jsonrpc", "2.0".into()), ("id", id.clone()), (key, value)].into_iter().collect()
}
