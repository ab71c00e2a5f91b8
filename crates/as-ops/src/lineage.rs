//! A task's chain of causes, and what has come of it.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use as_space::{CAUSE_TAG, EntryId, Outcome, RETRY_TAG, Report, TaskState};
use as_wire::Symbol;
use serde::Serialize;
use tokio::time::timeout;

use crate::Ops;

/// The most entries that are followed each way, and for how long. Each is opened, and some may have to be fetched.
const MOST: usize = 64;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Lineage {
    /// Nearest first.
    causes: Vec<Kin>,
    /// Breadth first.
    results: Vec<Kin>,
    /// Some have been left out.
    more_kin: bool,
}

#[derive(Serialize)]
struct Kin {
    id: EntryId,
    space: Option<String>,
    #[serde(rename = "type")]
    schema: Option<Symbol>,
    state: Option<TaskState>,
    cause: Option<EntryId>,
    retries: Option<EntryId>,
    #[serde(skip)]
    issue: Vec<EntryId>,
}

impl Ops {
    pub(crate) async fn lineage(&self, id: EntryId, report: &Report) -> Lineage {
        let (own, mut lineage, mut seen) = (Kin::of(id, None, Some(report)), Lineage::default(), BTreeSet::from([id]));
        let follow = async {
            let mut up = own.cause.or(own.retries);
            while let Some(id) = up.filter(|id| lineage.causes.len() < MOST && seen.insert(*id)) {
                let kin = self.kin(id).await;
                up = kin.cause.or(kin.retries);
                lineage.causes.push(kin);
            }
            let mut down = VecDeque::from(own.issue);
            while let Some(id) = down.pop_front_if(|_| lineage.results.len() < MOST) {
                if seen.insert(id) {
                    let kin = self.kin(id).await;
                    down.extend(&kin.issue);
                    lineage.results.push(kin);
                }
            }
            up.is_some_and(|id| !seen.contains(&id)) || !down.is_empty()
        };
        lineage.more_kin = timeout(PATIENCE, follow).await.unwrap_or(true);
        lineage
    }

    async fn kin(&self, id: EntryId) -> Kin {
        let Ok(Some(space)) = self.spaces.locate(id).await else { return Kin::of(id, None, None) };
        Kin::of(id, Some(space.name()), space.inspect(id).await.ok().flatten().as_ref())
    }
}

impl Kin {
    fn of(id: EntryId, space: Option<&str>, report: Option<&Report>) -> Self {
        let task = report.and_then(|report| report.task.as_ref());
        let named = |tag| task?.tags.get(tag)?.parse().ok();
        let results = match report.and_then(|report| report.outcome.as_ref()) {
            Some(Outcome::Done(results)) => &results[..],
            _ => &[],
        };
        Self {
            id,
            space: space.map(String::from),
            schema: task.map(|task| task.schema.clone()),
            state: report.map(|report| report.state),
            cause: named(CAUSE_TAG),
            retries: named(RETRY_TAG),
            issue: results.iter().map(|result| result.id).chain(report.and_then(|it| it.continued_as)).collect(),
        }
    }
}
