//! Version 0.3. Each `read_` function turns its JSON into that of 1.0, and each `write_` function does the reverse.
//!
//! Reading never fails: what is malformed stays so, for the 1.0 types to refuse.

use serde_json::{Value, json};

use super::rpc::Method;

/// A request's parameters.
pub(crate) fn read_params(method: Method, mut params: Value) -> Value {
    match method {
        Method::Send | Method::Stream => {
            edit(&mut params, "message", read_message);
            edit(&mut params, "configuration", |configuration| {
                let blocking = take(configuration, "blocking");
                set(configuration, "returnImmediately", (blocking == Some(false.into())).into());
                rename(configuration, "pushNotificationConfig", "taskPushNotificationConfig");
                edit(configuration, "taskPushNotificationConfig", read_config);
            });
        }
        Method::SetPush => {
            let task = take(&mut params, "taskId").unwrap_or_default();
            params = take(&mut params, "pushNotificationConfig").unwrap_or_default();
            read_config(&mut params);
            set(&mut params, "taskId", task);
        }
        Method::GetPush | Method::ListPush | Method::DeletePush => {
            rename(&mut params, "id", "taskId");
            rename(&mut params, "pushNotificationConfigId", "id");
        }
        _ => {}
    }
    params
}

/// The parameters of a request that we send.
pub(crate) fn write_params(method: Method, mut params: Value) -> Value {
    if method == Method::Send {
        edit(&mut params, "message", write_message);
        set(&mut params, "configuration", json!({ "blocking": false }));
    }
    params
}

/// The result of a request that we sent.
pub(crate) fn read_result(method: Method, mut result: Value) -> Value {
    if method == Method::Send && result["kind"] == "message" {
        read_message(&mut result);
        return json!({ "message": result });
    }
    edit(&mut result, "status", |status| {
        let word = status["state"].as_str().unwrap_or_default().to_uppercase().replace('-', "_");
        set(status, "state", format!("TASK_STATE_{word}").into());
        edit(status, "message", read_message);
    });
    each(&mut result, "artifacts", |artifact| each(artifact, "parts", read_part));
    take(&mut result, "history");
    if method == Method::Send { json!({ "task": result }) } else { result }
}

/// A request's result.
pub(crate) fn write_result(method: Method, mut result: Value) -> Value {
    match method {
        Method::Send => return write_event(result, true),
        Method::Get | Method::Cancel => write_task(&mut result),
        Method::SetPush | Method::GetPush => write_config(&mut result),
        Method::ListPush => {
            each(&mut result, "configs", write_config);
            return take(&mut result, "configs").unwrap_or_default();
        }
        Method::DeletePush => return Value::Null,
        _ => {}
    }
    result
}

/// One event, which may be the `last` of its stream.
pub(crate) fn write_event(event: Value, last: bool) -> Value {
    let Value::Object(wrapper) = event else { return event };
    let (kind, mut event) = wrapper.into_iter().next().unwrap_or_default();
    match kind.as_str() {
        "task" => write_task(&mut event),
        "message" => write_message(&mut event),
        "statusUpdate" => {
            edit(&mut event, "status", write_status);
            set(&mut event, "kind", "status-update".into());
            set(&mut event, "final", last.into());
        }
        _ => {
            edit(&mut event, "artifact", write_artifact);
            set(&mut event, "kind", "artifact-update".into());
        }
    }
    event
}

pub(super) fn state_word(state: &str) -> String {
    state.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-")
}

fn read_message(message: &mut Value) {
    edit(message, "role", |role| match role.as_str() {
        Some("user") => *role = "ROLE_USER".into(),
        Some("agent") => *role = "ROLE_AGENT".into(),
        _ => {}
    });
    each(message, "parts", read_part);
}

fn write_message(message: &mut Value) {
    edit(message, "role", |role| *role = if role == "ROLE_USER" { "user" } else { "agent" }.into());
    set(message, "kind", "message".into());
    each(message, "parts", write_part);
}

const FILE_FIELDS: [(&str, &str); 4] =
    [("bytes", "raw"), ("uri", "url"), ("name", "filename"), ("mimeType", "mediaType")];

fn read_part(part: &mut Value) {
    let mut file = take(part, "file").unwrap_or_default();
    for (old, new) in FILE_FIELDS {
        take(&mut file, old).into_iter().for_each(|value| set(part, new, value));
    }
}

fn write_part(part: &mut Value) {
    let file: Value = FILE_FIELDS.into_iter().filter_map(|(old, new)| Some((old, take(part, new)?))).collect();
    let kind = ["text", "data"].into_iter().find(|kind| part.get(kind).is_some()).unwrap_or("file");
    match kind {
        "file" => set(part, "file", file),
        // Only an object can be data in 0.3.
        "data" if !part["data"].is_object() => part["data"] = json!({ "value": part["data"].take() }),
        _ => {}
    }
    set(part, "kind", kind.into());
}

fn write_task(task: &mut Value) {
    set(task, "kind", "task".into());
    edit(task, "status", write_status);
    each(task, "artifacts", write_artifact);
    each(task, "history", write_message);
}

fn write_status(status: &mut Value) {
    edit(status, "state", |state| *state = state_word(state.as_str().unwrap_or_default()).into());
    edit(status, "message", write_message);
}

fn write_artifact(artifact: &mut Value) {
    each(artifact, "parts", write_part);
}

fn read_config(config: &mut Value) {
    config.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    edit(config, "authentication", |it| set(it, "scheme", it["schemes"][0].clone()));
}

fn write_config(config: &mut Value) {
    edit(config, "authentication", |it| {
        let scheme = take(it, "scheme");
        set(it, "schemes", json!([scheme]));
    });
    let task = take(config, "taskId");
    *config = json!({ "taskId": task, "pushNotificationConfig": config });
}

fn take(object: &mut Value, key: &str) -> Option<Value> {
    object.as_object_mut()?.remove(key).filter(|value| !value.is_null())
}

fn set(object: &mut Value, key: &str, value: Value) {
    object.as_object_mut().map(|fields| fields.insert(key.into(), value));
}

fn rename(object: &mut Value, from: &str, to: &str) {
    take(object, from).into_iter().for_each(|value| set(object, to, value));
}

fn edit(object: &mut Value, key: &str, change: impl FnOnce(&mut Value)) {
    object.get_mut(key).map(change);
}

fn each(object: &mut Value, key: &str, change: impl FnMut(&mut Value)) {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().for_each(change);
}
