//! `read` and `watch`.

use std::time::Duration;

use as_space::{Attestation, EntryId, EventKind, Found, Template, Value};
use as_wire::{AgentId, Symbol, TextMap};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::session::Output;
use crate::{Error, Ops, Selection, json};

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<EventKind>,
    id: EntryId,
    #[serde(rename = "type")]
    schema: &'a Symbol,
    entry: Box<RawValue>,
    tags: &'a TextMap,
    issuer: &'a AgentId,
    attestation: Attestation,
    #[serde(skip_serializing_if = "Option::is_none")]
    actor: Option<&'a AgentId>,
}

impl Ops {
    pub(crate) async fn read(
        &self,
        selection: &Selection,
        min: usize,
        wait: Duration,
        limit: Option<usize>,
        fresh: bool,
        out: &Output,
    ) -> Result<(), Error> {
        let (space, template) = (self.space(&selection.space)?, selection.narrow(Template::named(&selection.schema))?);
        if fresh {
            space.refresh().await?;
        }
        let enough = min == 0 || space.wait_for(&template, min, wait).await?;
        let (mut pages, mut found, mut unshown) = (space.pages(&template), 0, 0);
        let limit = limit.unwrap_or(usize::MAX);
        while found < limit
            && let Some(page) = pages.next().await?
        {
            for entry in page.iter().take(limit - found) {
                found += 1;
                unshown += usize::from(!show(entry, None, out).await?);
            }
        }
        if !enough && found < min {
            let count = if found < limit { format!("only {found} of") } else { "fewer than".into() };
            let cause = format!("{count} {min} entries came; check that a worker runs, or allow more time with --wait");
            return Err(Error::Incomplete(cause));
        }
        if unshown > 0 {
            return Err(Error::Incomplete(format!("{unshown} entries have no JSON form; read them from a program")));
        }
        Ok(())
    }

    pub(crate) async fn watch(&self, space: &str, out: &Output) -> Result<(), Error> {
        let mut events = self.space(space)?.notify_all(Duration::MAX);
        while let Some(event) = events.next().await? {
            show(&event.found, Some((event.kind, &event.actor)), out).await?;
        }
        Ok(())
    }
}

/// Sends an entry, or names it if JSON cannot hold it. Says which.
async fn show(found: &Found<Value>, event: Option<(EventKind, &AgentId)>, out: &Output) -> Result<bool, Error> {
    let (Found { id, schema, tags, issuer, .. }, (event, actor)) = (found, event.unzip());
    match json::print(&found.entry) {
        Ok(entry) => out
            .data(&Shown { event, id: *id, schema, entry, tags, issuer, attestation: found.attestation, actor })
            .await
            .map(|()| true),
        Err(cause) => out.note(format!("cannot show entry {id}: {cause}")).await.map(|()| false),
    }
}
