//! Command and control. Everything here that changes anything lands on the audit log first.

use as_ops::{Action, Command, Error, Request, Targets};
use as_space::{Direction, EntryId, Limit};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::ROOT;
use crate::call::{Call, Links, json};
use crate::panels::BUILT_IN;
use crate::problem::{Answer, Problem};

#[derive(Deserialize)]
struct Named {
    id: EntryId,
}

pub(super) async fn directives(call: Call) -> Answer {
    call.many("directives", call.run(Request::Directives)).await
}

pub(super) async fn audit(call: Call) -> Answer {
    let (before, limit) = (call.query.cursor()?, call.query.page()?);
    let mut records = call.run(Request::Audit { before, limit: limit + 1 }).all().await?;
    let more = records.len() > limit;
    records.truncate(limit);
    let last = records.last().filter(|_| more).and_then(|last| serde_json::from_str(last.get()).ok());
    Ok(call.page("audit", &records, last.map(|Named { id }| id.to_string())))
}

pub(super) async fn catalogue(call: Call) -> Answer {
    let shown = |id: &str, title: &str, args: Value| {
        let links = Links::default().with("self", format!("{ROOT}/commands/{id}"));
        json!({ "id": id, "title": title, "args": args, "_links": links })
    };
    let added =
        call.api.panels.iter().flat_map(|panel| &panel.commands).map(|it| shown(&it.id, &it.title, json!(it.args)));
    let commands = BUILT_IN.iter().map(|(id, title, args)| shown(id, title, json!(args))).chain(added);
    Ok(call.list("commands", Vec::from_iter(commands), ()))
}

pub(super) async fn direct(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Order {
        action: Direction,
        target: String,
    }
    let Order { action, target } = call.object().await?;
    let verb = match action {
        Direction::Pause => "pause",
        Direction::Resume => "resume",
        Direction::Drain => "drain",
    };
    let whom = if target == "*" { "all workers".into() } else { format!("the workers of {target:?}") };
    command(&call, Command::Direct(action, target)).await?;
    Ok(call.hal(&done(&call, format!("{whom} are told to {verb}"))))
}

pub(super) async fn cancel(call: Call) -> Answer {
    steer(&call, Action::Cancel).await
}

pub(super) async fn retry(call: Call) -> Answer {
    steer(&call, Action::Retry).await
}

pub(super) async fn limit(call: Call) -> Answer {
    /// A misspelt member would lift the limit.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Given {
        r#type: Option<String>,
        running: Option<u32>,
        per_minute: Option<u32>,
    }
    let (space, Given { r#type: schema, running, per_minute }) = (call.name(0), call.object().await?);
    let limit = Limit { schema, running, per_minute };
    let set = async { Ok(call.ops.space(&space)?.limit(&limit).await?) };
    call.ops.audited(["limit", &json(&limit), &space, &call.claims.name], set).await?;
    Ok(call.list("limits", call.run(Request::Limit { space, set: None }).all().await?, ()))
}

pub(super) async fn custom(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Given {
        args: Option<Box<RawValue>>,
    }
    let id = call.name(0);
    let command = call.api.panels.iter().flat_map(|panel| &panel.commands).find(|command| command.id == id);
    let command = command.ok_or_else(|| Problem::missing(format!("there is no command {id:.64?}")))?;
    let Given { args } = call.object().await?;
    let args = as_ops::json::parse_plain(args.as_deref().map_or("{}", RawValue::get));
    let Value::Object(args) =
        args.map_err(|error| Problem::invalid(format!("in `args`, {:.300}", error.to_string())))?
    else {
        return Err(Problem::invalid("the command's `args` are one object"));
    };
    if args.len() != command.args.len() || !command.args.iter().all(|name| args.contains_key(name)) {
        return Err(Problem::invalid(format!("the command's `args` are exactly {:?}", command.args)));
    }
    // It has a task of its own, so that a caller who goes does not leave it half done.
    let (ops, run, operator) = (call.ops.clone(), command.run.clone(), call.claims.name.clone());
    let running = tokio::spawn(async move {
        let (target, act) = (json(&args), async { run(args).await.map_err(Error::Incomplete) });
        ops.audited(["command", &id, &target, &operator], act).await
    });
    let message = running.await.unwrap_or_else(|_| Err(Error::Incomplete("the command has crashed".into())))?;
    Ok(call.hal(&done(&call, message)))
}

async fn steer(call: &Call, action: Action) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Target {
        entry_id: EntryId,
    }
    let request = |targets| Request::Steer { action, targets, operator: call.claims.name.clone() };
    match (call.query.text("batch"), call.query.text("space")) {
        (Some(name), space) => return call.lines(call.run(request(Targets::Batch { space, name }))).await,
        (None, Some(_)) => return Err(Problem::invalid("`space` goes with `batch`")),
        _ if call.sends_lines() => return call.lines(call.run_on_lines(request(Targets::Lines))).await,
        _ => {}
    }
    let Target { entry_id } = call.object().await?;
    let (id, message) = match action {
        Action::Cancel => (command(call, Command::Cancel(entry_id)).await?, "is cancelled"),
        Action::Retry => (command(call, Command::Retry(entry_id)).await?, "will run again"),
    };
    let mut done = done(call, format!("task {entry_id} {message}"));
    done["entryId"] = json!(id);
    Ok(call.hal(&done))
}

/// Gives the id of what it has written or cancelled.
async fn command(call: &Call, command: Command) -> Result<EntryId, Problem> {
    Ok(call.run(Request::Command { command, operator: call.claims.name.clone() }).single().await?.read::<Named>()?.id)
}

fn done(call: &Call, message: String) -> Value {
    json!({ "ok": true, "message": message, "operator": call.claims.name })
}
