//! What must hold once the fleet has healed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::fleet::{Fleet, PEERS};
use super::history::History;

/// How many violations an account describes.
const DESCRIBED: usize = 5;

/// The outcomes that a peer shows for each task: the task's id, and the line that `call` would print.
pub(super) type View = BTreeMap<u64, Vec<(Value, Value)>>;

/// A task, and what is wrong with it.
pub(super) type Violation = (u64, String);

/// The view that every peer has, once no task is left to run; or why there is none yet.
pub(super) async fn settled(fleet: &Fleet, writers: usize) -> Result<View> {
    for peer in 0..PEERS {
        let status = fleet.ask(peer, "status --json").await?.pop().unwrap_or_default();
        let tasks = &status["spaces"][0]["types"]["Task"];
        if ["available", "claimed", "waiting"].iter().any(|state| tasks[state] != 0) {
            let first = fleet.ask(peer, "read chaos Task --limit 1").await?.pop().unwrap_or_default();
            let shown = fleet.ask(peer, &format!("show {}", first["id"])).await.unwrap_or_default();
            return Err(anyhow!("peer-{peer} has tasks left: {tasks}, such as {}\nits status: {status}", json!(shown)));
        }
    }
    ensure!(writers == 0, "{writers} writers or callers are still waiting");
    let first = view(fleet, 0).await?;
    for peer in 1..PEERS {
        let other = view(fleet, peer).await?;
        if let Some(number) = first.keys().chain(other.keys()).find(|it| first.get(it) != other.get(it)) {
            let (ours, theirs) = (json!(first.get(number)), json!(other.get(number)));
            return Err(anyhow!(
                "the replicas differ: for task {number}, peer-0 has {ours} and peer-{peer} has {theirs}"
            ));
        }
    }
    Ok(first)
}

/// A summary, if nothing is wrong.
pub(super) fn check(history: &History, view: &View, faulty: bool) -> Result<String, Vec<Violation>> {
    let acknowledged: BTreeSet<_> = history.written.keys().chain(history.printed.keys()).collect();
    let tasks: BTreeSet<_> = acknowledged.iter().copied().chain(history.starts.keys()).chain(view.keys()).collect();
    let fault = |&number: &u64| {
        let (printed, starts) = (history.printed.get(&number), history.starts.get(&number).map_or(0, Vec::len));
        Some(match view.get(&number).map_or(&[][..], Vec::as_slice) {
            [] if acknowledged.contains(&number) => "it was acknowledged, and is lost".into(),
            [] => return None,
            outcomes @ [_, _, ..] => format!("it has several outcomes: {}", json!(outcomes)),
            [(id, _)] if history.written.get(&number).is_some_and(|written| written != id) => {
                format!("its outcome is that of another task, {id}")
            }
            [(_, line)] if !history.is_right(number, line) => format!("no run of it gave its outcome, {line}"),
            _ if printed.into_iter().flatten().any(|line| !history.is_right(number, line)) => {
                format!("its caller was given what no run of it gave: {}", json!(printed))
            }
            _ if !faulty && starts != 1 => format!("it started {starts} times, with no faults"),
            _ => return None,
        })
    };
    let violations: Vec<_> = tasks.into_iter().filter_map(|number| Some((*number, fault(number)?))).collect();
    if !violations.is_empty() {
        return Err(violations);
    }
    let dead = view.values().flatten().filter(|(_, line)| line.is_object()).count();
    let starts: usize = history.starts.values().map(Vec::len).sum();
    let stands = |number, line| view.get(number).into_iter().flatten().any(|(_, last)| last == line);
    let superseded =
        history.printed.iter().filter(|(number, lines)| !lines.iter().all(|it| stands(*number, it))).count();
    Ok(format!(
        "{} tasks acknowledged, {starts} starts, {} results, {dead} dead letters, {superseded} printed results superseded",
        acknowledged.len(),
        view.len() - dead,
    ))
}

/// The first few violations, each with its task's starts and what a peer knows of it.
pub(super) async fn account(fleet: &Fleet, history: &History, violations: &[Violation]) -> anyhow::Error {
    let mut text = format!("{} violations", violations.len());
    for (number, what) in violations.iter().take(DESCRIBED) {
        _ = write!(text, "\ntask {number}: {what}");
        let mut ids: BTreeSet<_> = history.written.get(number).and_then(Value::as_str).into_iter().collect();
        for start in history.starts.get(number).into_iter().flatten() {
            _ = write!(text, "\n  started as {}, epoch {}, attempt {}", start.id, start.epoch, start.attempt);
            ids.insert(&start.id);
        }
        for id in ids {
            let shown = fleet.ask(0, &format!("show {id}")).await;
            _ = write!(text, "\n  {}", shown.map_or_else(|error| error.to_string(), |shown| json!(shown).to_string()));
        }
    }
    anyhow!(text)
}

async fn view(fleet: &Fleet, peer: usize) -> Result<View> {
    let mut view = View::new();
    let mut add = |number: &Value, id: &Value, line| {
        let number = number.as_u64().with_context(|| format!("peer-{peer} shows an outcome of no task: {line}"))?;
        view.entry(number).or_default().push((id.clone(), line));
        anyhow::Ok(())
    };
    for result in fleet.ask(peer, "read chaos Done").await? {
        add(&result["entry"][0], &result["tags"]["aspace:cause"], result["entry"].clone())?;
    }
    for letter in fleet.ask(peer, "dead chaos").await? {
        add(&letter["entry"], &letter["id"], json!({ "error": letter["error"], "id": letter["id"] }))?;
    }
    Ok(view)
}
