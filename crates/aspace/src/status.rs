//! `aspace status`, for people.

use std::collections::BTreeMap;
use std::fmt;

use agentspaces::space::{DeadLetter, Entry, is_own_type};
use serde::Deserialize;

use crate::printable;

const COLUMNS: [&str; 5] = ["available", "claimed", "waiting", "completed", "ended"];

#[derive(Deserialize)]
pub(crate) struct Status {
    peer: String,
    group: String,
    members: Vec<Member>,
    spaces: Vec<Space>,
    workers: Vec<Worker>,
    dispatcher: Option<String>,
    log: Option<Log>,
    uncopied: u64,
    disk: Option<String>,
    dropped: BTreeMap<String, u64>,
    sealed: bool,
    #[serde(rename = "keyEpoch")]
    key_epoch: Option<i64>,
    revoked: Vec<Revocation>,
}

#[derive(Deserialize)]
struct Log {
    role: String,
    term: u64,
    position: u64,
}

#[derive(Deserialize)]
struct Revocation {
    target: String,
    reason: String,
    at: String,
}

#[derive(Deserialize)]
struct Member {
    peer: String,
    endpoints: Vec<String>,
    link: String,
    skew: i64,
}

#[derive(Deserialize)]
struct Worker {
    peer: String,
    space: String,
    #[serde(rename = "type")]
    schema: String,
    paused: Option<String>,
}

#[derive(Deserialize)]
struct Space {
    name: String,
    ordered: bool,
    types: BTreeMap<String, BTreeMap<String, u64>>,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer        {}\ngroup       {}", self.peer, self.group)?;
        write!(f, "\ndispatcher  {}", self.dispatcher.as_deref().unwrap_or("none in reach"))?;
        if let Some(Log { role, term, position }) = &self.log {
            write!(f, "\nlog         {role} in term {term}, at position {position}")?;
        }
        match self.key_epoch {
            Some(epoch) => write!(f, "\nsealed      with the content key of epoch {epoch}")?,
            None if self.sealed => write!(f, "\nsealed      with a content key that this peer lacks")?,
            None => {}
        }
        if self.uncopied > 0 {
            write!(f, "\nuncopied    {} of this peer's changes, which no other disk has yet", self.uncopied)?;
        }
        if let Some(fault) = &self.disk {
            write!(f, "\ndisk        {}", printable(fault))?;
        }
        let member = |it: &Member| {
            let address = if it.endpoints.is_empty() { "dial-only".into() } else { it.endpoints.join(" ") };
            let clock = if it.skew == 0 { "in step".into() } else { format!("{:+.0}s", it.skew as f64 / 1000.0) };
            vec![it.peer.clone(), it.link.clone(), clock, address]
        };
        table(f, &["member", "link", "clock", "address"], self.members.iter().map(member).collect())?;

        let mut types = Vec::new();
        for space in &self.spaces {
            let name = if space.ordered { format!("{} (ordered)", space.name) } else { space.name.clone() };
            for (schema, counts) in space.types.iter().filter(|(schema, _)| is_shown(schema)) {
                let counts = COLUMNS.map(|column| counts.get(column).unwrap_or(&0).to_string());
                types.push([name.clone(), schema.clone()].into_iter().chain(counts).collect());
            }
        }
        table(f, &[&["space", "type"][..], &COLUMNS].concat(), types)?;
        let worker = |it: &Worker| {
            let state = it.paused.as_ref().map_or("ready".into(), |error| format!("paused: {error}"));
            vec![it.peer.clone(), it.space.clone(), it.schema.clone(), state]
        };
        table(f, &["worker on", "space", "type", "state"], self.workers.iter().map(worker).collect())?;
        let revocation = |it: &Revocation| vec![it.target.clone(), it.reason.clone(), it.at.clone()];
        table(f, &["revoked", "reason", "at"], self.revoked.iter().map(revocation).collect())?;
        table(
            f,
            &["dropped", "count"],
            self.dropped.iter().map(|(cause, count)| vec![cause.clone(), count.to_string()]).collect(),
        )
    }
}

/// The fabric's own records, such as attempts, would read as work that waits. Dead letters do wait, for a person.
fn is_shown(schema: &str) -> bool {
    !is_own_type(schema) || schema == DeadLetter::SCHEMA
}

fn table(f: &mut fmt::Formatter<'_>, headings: &[&str], rows: Vec<Vec<String>>) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    let headings = headings.iter().map(|heading| heading.to_uppercase()).collect();
    let rows: Vec<Vec<_>> =
        [headings].into_iter().chain(rows).map(|row| row.iter().map(|it| printable(it)).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(80);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    writeln!(f)?;
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        write!(f, "\n{}", cells.join("  ").trim_end())
    })
}
