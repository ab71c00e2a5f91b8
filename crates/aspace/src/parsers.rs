//! Reading the values of options. Each error says what to write.

use std::time::Duration;

use agentspaces::Role;
use agentspaces::space::EntryId;
use agentspaces::wire::{GroupId, PeerId, parse_id};

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "write a duration like 500ms, 10m or 7d")
}

pub(crate) fn positive(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|duration| duration.as_millis() > 0).ok_or("it must be at least 1ms")
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

pub(crate) fn role(text: &str) -> Result<Role, &'static str> {
    match text {
        "relay" => Ok(Role::Relay),
        "rendezvous" => Ok(Role::Rendezvous),
        _ => Err("the roles are relay and rendezvous"),
    }
}

pub(crate) fn entry_id(text: &str) -> Result<EntryId, &'static str> {
    text.trim().trim_matches('"').parse().map_err(|_| "give a task's id, as `write` prints it")
}

pub(crate) fn peer_id(text: &str) -> Result<PeerId, &'static str> {
    parse_id(text).ok_or("give the `peer` that `aspace id` prints in its home")
}

pub(crate) fn group_id(text: &str) -> Result<GroupId, agentspaces::wire::Error> {
    text.trim_start_matches("aspace://").parse()
}
