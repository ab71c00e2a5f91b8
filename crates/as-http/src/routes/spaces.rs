//! Writing, reading and calling, and looking at tasks.

use std::time::Duration;

use as_ops::own::{is_reserved_space, is_reserved_type};
use as_ops::{Awaited, Key, Request, Selection, Writing};
use as_space::{EntryId, Search, Trace};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::ROOT;
use crate::call::{Call, Links, traced};
use crate::exchange::Run;
use crate::problem::{Answer, Problem};

pub(super) async fn write(call: Call) -> Answer {
    #[derive(Deserialize)]
    struct Written {
        id: EntryId,
    }
    let request = Request::Write(writing(&call)?);
    if call.sends_lines() {
        return Ok(traced(call.lines(call.run_on_lines(request)).await?, call.trace().as_ref()));
    }
    let written = call.run_on(request, call.entry().await?).await?.single().await?;
    let task = format!("{ROOT}/tasks/{}", written.read::<Written>()?.id);
    let response = written.show(&Links::default().with("self", &task), StatusCode::CREATED);
    Ok(traced(([(header::LOCATION, task)], response).into_response(), call.trace().as_ref()))
}

pub(super) async fn read(call: Call) -> Answer {
    let (query, selection) = (&call.query, selection(&call)?);
    let (wait, limit, fresh) = (query.duration("wait")?, query.number("limit")?, query.flag("fresh")?);
    let min = query.number("min")?.unwrap_or(usize::from(wait.is_some()));
    call.many("entries", call.run(Request::Read { selection, min, wait: wait.unwrap_or_default(), limit, fresh })).await
}

pub(super) async fn call(call: Call) -> Answer {
    let (of, timeout) = (Awaited::Written(writing(&call)?.into()), call.query.duration("timeout")?);
    let request = Request::Outcomes { of, timeout };
    if call.sends_lines() {
        return Ok(traced(call.lines(call.run_on_lines(request)).await?, call.trace().as_ref()));
    }
    outcome(&call, call.run_on(request, call.entry().await?).await?).await
}

pub(super) async fn results(call: Call) -> Answer {
    let of = Awaited::Batch { space: call.name(0), name: call.query.required("batch")? };
    call.many("results", call.run(Request::Outcomes { of, timeout: call.query.duration("timeout")? })).await
}

pub(super) async fn result(call: Call) -> Answer {
    let timeout = call.query.duration("wait")?.or(Some(Duration::ZERO));
    outcome(&call, call.run(Request::Outcomes { of: Awaited::Task(call.task()?), timeout })).await
}

pub(super) async fn show(call: Call) -> Answer {
    call.one(Request::Show(call.task()?)).await
}

pub(super) async fn browse(call: Call) -> Answer {
    #[derive(Deserialize)]
    struct Page<'a> {
        #[serde(borrow)]
        entries: &'a RawValue,
        next: Option<String>,
    }
    let (query, given) = (&call.query, |name| call.query.text(name).filter(|text| !text.is_empty()));
    let states = "available, waiting, running, done, dead, cancelled, expired or superseded";
    let state = query.read("state", states, |text| serde_json::from_value(text.into()).ok())?;
    let search =
        Search { schema: given("type"), state, text: given("q"), before: query.cursor()?, limit: query.page()? };
    let page = call.run(Request::Browse { space: call.name(0), search }).single().await?;
    let Page { entries, next } = page.read()?;
    Ok(call.page("entries", entries, next))
}

pub(super) async fn dead(call: Call) -> Answer {
    let (space, query) = (call.name(0), &call.query);
    if call.wants_lines() && query.text("limit").or(query.text("cursor")).is_none() {
        return call.lines(call.run(Request::Dead { space })).await;
    }
    let page = call.ops.dead_page(&space, query.cursor()?, query.page()?).await?;
    Ok(call.page("dead", page.letters, page.next.map(|next| next.to_string())))
}

pub(super) async fn watch(call: Call) -> Answer {
    call.endless_lines(call.run(Request::Watch { space: call.name(0) })).await
}

pub(super) async fn limits(call: Call) -> Answer {
    call.many("limits", call.run(Request::Limit { space: call.name(0), set: None })).await
}

pub(super) fn selection(call: &Call) -> Result<Selection, Problem> {
    let query = &call.query;
    Ok(Selection {
        space: call.name(0),
        schema: query.required("type")?,
        tags: query.all("tag"),
        clauses: query.all("where"),
    })
}

/// No token writes or takes what is [the fabric's own](as_ops::own).
pub(super) fn check_ordinary(space: &str, schema: &str) -> Result<(), Problem> {
    let what = if is_reserved_space(space) {
        format!("the space {space:.80?}")
    } else if is_reserved_type(schema) {
        format!("the type {schema:.80?}")
    } else {
        return Ok(());
    };
    Err(Problem::new(
        StatusCode::FORBIDDEN,
        format!("{what} is the fabric's own, and can only be read through this API"),
    ))
}

fn writing(call: &Call) -> Result<Writing, Problem> {
    let (space, schema, query) = (call.name(0), call.query.required("type")?, &call.query);
    check_ordinary(&space, &schema)?;
    let key = match (query.text("key"), query.text("keyField")) {
        (Some(_), Some(_)) => return Err(Problem::invalid("give `key` or `keyField`, not both")),
        (Some(_), None) if call.sends_lines() => {
            return Err(Problem::invalid("`key` names one entry; for several, use `keyField`"));
        }
        (given, field) => given.map(Key::Given).or(field.map(Key::Field)),
    };
    let (tags, lease, priority, delay) =
        (query.pairs("tag")?, query.lease()?, query.number("priority")?, query.duration("delay")?);
    Ok(Writing { space, schema, tags, lease, key, priority, delay, batch: query.text("batch"), trace: call.trace() })
}

async fn outcome(call: &Call, run: Run) -> Answer {
    #[derive(Deserialize)]
    struct Outcome {
        id: EntryId,
        state: String,
        traceparent: Option<String>,
    }
    let single = run.single().await?;
    let Outcome { id, state, traceparent } = single.read()?;
    let status = match &single.problem {
        None => StatusCode::OK,
        Some(_) if state == "pending" => StatusCode::ACCEPTED,
        Some(_) => StatusCode::FAILED_DEPENDENCY,
    };
    let links = Links::default().with("self", format!("{ROOT}/tasks/{id}/result"));
    let trace = Trace::from_headers(traceparent.as_deref(), None).or(call.trace());
    Ok(traced(single.show(&links.with("task", format!("{ROOT}/tasks/{id}")), status), trace.as_ref()))
}
