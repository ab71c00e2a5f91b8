//! Listing a caller's tasks.

use std::collections::HashMap;
use std::sync::Arc;

use as_govern::Actor;
use as_space::EntryId;
use as_wire::{Millis, Timestamp};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Replica;
use crate::protocol::State;
use crate::protocol::rpc::{Code, Fault};
use crate::turn::tasks_of;
use crate::view::View;
use crate::{Error, to_json};

const USUAL_PAGE: usize = 50;
const MAX_PAGE: usize = 100;
const AT_ONCE: usize = 64;
const CACHED: usize = 250_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Listing {
    #[serde(alias = "context_id")]
    context_id: String,
    status: Option<State>,
    #[serde(alias = "page_size")]
    page_size: Option<usize>,
    #[serde(alias = "page_token")]
    page_token: String,
    #[serde(alias = "history_length")]
    history_length: Option<usize>,
    #[serde(alias = "status_timestamp_after")]
    status_timestamp_after: Option<String>,
    #[serde(alias = "include_artifacts")]
    include_artifacts: bool,
}

/// What a list is filtered and sorted by, kept for tasks that have ended.
#[derive(Default)]
pub(super) struct Summaries(Mutex<HashMap<EntryId, Summary>>);

#[derive(Clone)]
struct Summary {
    /// When its status last changed, and its id.
    place: (Millis, EntryId),
    state: State,
    context: Arc<str>,
}

impl Replica {
    pub(super) async fn list(&self, caller: &Actor, listing: Listing) -> Result<Value, Fault> {
        let invalid = |what| Code::InvalidParams.because(what);
        let size = Some(listing.page_size.unwrap_or(USUAL_PAGE)).filter(|size| (1..=MAX_PAGE).contains(size));
        let size = size.ok_or(invalid("pageSize is from 1 to 100"))?;
        let after = listing.status_timestamp_after.map(|text| text.parse().map(Timestamp::millis)).transpose();
        let after = after.map_err(|_| invalid("statusTimestampAfter is not an instant"))?;
        let cursor = match listing.page_token.as_str() {
            "" => Some((Millis::MAX, EntryId::MAX)),
            token => token.split_once('_').and_then(|(at, id)| at.parse().ok().zip(id.parse().ok())),
        };
        let cursor = cursor.ok_or(invalid("pageToken is not one that a list has given"))?;

        let ids = self.cell.space(&caller.workspace)?.batch(&tasks_of(caller)).await?;
        let summaries = stream::iter(ids).map(|id| self.summarise(caller, id)).buffer_unordered(AT_ONCE);
        let wanted = |it: &Summary| {
            (listing.context_id.is_empty() || *it.context == listing.context_id)
                && listing.status.is_none_or(|state| state == it.state || state == State::Unspecified)
                && after.is_none_or(|after| it.place.0 >= after)
        };
        let summaries: Vec<_> = summaries.try_collect().await?;
        let mut places: Vec<_> = summaries.into_iter().flatten().filter(wanted).map(|it| it.place).collect();
        let total = places.len();
        places.retain(|&place| place < cursor);
        places.sort_unstable_by(|a, b| b.cmp(a));

        let mut tasks = Vec::new();
        for &(_, id) in places.iter().take(size) {
            let Some(view) = View::load(&self.cell, caller, id).await? else { continue };
            let mut task = view.task.with_history(listing.history_length);
            task.artifacts.retain(|_| listing.include_artifacts);
            tasks.push(to_json(&task));
        }
        let next = places.get(size).map(|_| places[size - 1]).map(|(at, id)| format!("{at}_{id}")).unwrap_or_default();
        Ok(json!({ "tasks": tasks, "nextPageToken": next, "pageSize": size, "totalSize": total }))
    }

    async fn summarise(&self, caller: &Actor, id: EntryId) -> Result<Option<Summary>, Error> {
        if let Some(known) = self.summaries.0.lock().get(&id) {
            return Ok(Some(known.clone()));
        }
        let Some(view) = View::load(&self.cell, caller, id).await? else { return Ok(None) };
        let summary = Summary { place: (view.changed, id), state: view.state(), context: view.task.context_id.into() };
        if summary.state.is_final() {
            let mut known = self.summaries.0.lock();
            if known.len() >= CACHED {
                known.clear();
            }
            known.insert(id, summary.clone());
        }
        Ok(Some(summary))
    }
}
