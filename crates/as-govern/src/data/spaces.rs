//! A workspace's spaces as a data surface, with grants by caller and a classification on each entry.

use std::collections::BTreeMap;

use as_space::{Draft, Space, Spaces, Template};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{DataSurface, Exec, Query, Request, size};
use crate::{Actor, Error, Literal, Refusal, check_name, matches};

/// The tag that holds an entry's [`Classification`].
pub const CLASSIFICATION_TAG: &str = "classification";
/// On what a caller has written: who that was.
pub const CALLER_TAG: &str = "caller";
/// On an entry that holds what another party wrote.
pub const TAINT_TAG: &str = "taint";
const USUAL_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1_000;
const MAX_ANSWER_BYTES: u64 = 16 << 20;

/// How secret an entry is, from the least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Classification {
    /// The lowest, which every grant clears.
    Public,
    /// That of an entry with no tag.
    #[default]
    Internal,
    /// Above the clearance of a grant that names none.
    Confidential,
    /// The highest.
    Restricted,
}

/// What a caller may do with one structure. Each name may end in `*`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// The caller's name.
    pub caller: String,
    /// The structure.
    pub structure: String,
    /// The one type that it covers, if not all.
    #[serde(rename = "type")]
    pub schema: Option<String>,
    /// It may write, and remove what it wrote, as well as read.
    #[serde(default)]
    pub write: bool,
    /// The highest classification that it may see or give.
    #[serde(default)]
    pub clearance: Classification,
}

/// The structure `NAME` of a workspace is the space `WORKSPACE/NAME`. Without a grant, a caller reaches nothing.
pub struct SpaceSurface {
    spaces: Spaces,
    grants: BTreeMap<String, Vec<Grant>>,
}

#[async_trait::async_trait]
impl DataSurface for SpaceSurface {
    async fn judge(&self, actor: &Actor, request: &Request) -> Result<(), Refusal> {
        let clearance = self.clearance(actor, request).ok_or(Refusal("no grant covers the request".into()))?;
        match request {
            Request::Exec(Exec { tags, .. }) if !clears(clearance, tags.get(CLASSIFICATION_TAG), clearance) => {
                Err(Refusal("the classification is unknown, or above the caller's clearance".into()))
            }
            _ => Ok(()),
        }
    }

    async fn perform(&self, actor: &Actor, request: Request) -> Result<Value, Error> {
        let clearance = self.clearance(actor, &request).ok_or(Error::Invalid("no grant covers the request".into()))?;
        let open = |structure| self.spaces.open(&format!("{}/{structure}", actor.workspace));
        match request {
            Request::Query(query) => read(&open(query.structure.clone())?, query, clearance).await,
            Request::Exec(exec) => change(&open(exec.structure.clone())?, exec, actor, clearance).await,
            _ => Err(Error::Invalid("this surface has no assets".into())),
        }
    }
}

impl SpaceSurface {
    /// A surface with these grants for each workspace.
    pub fn new(spaces: Spaces, grants: BTreeMap<String, Vec<Grant>>) -> Self {
        Self { spaces, grants }
    }

    fn clearance(&self, actor: &Actor, request: &Request) -> Option<Classification> {
        let (Request::Query(Query { structure, schema, .. }) | Request::Exec(Exec { structure, schema, .. })) = request
        else {
            return None;
        };
        // The fabric's own types steer a space, and a dead letter holds a copy of an entry without its tags.
        let reachable = check_name("a structure", structure).is_ok() && !as_space::is_own_type(schema);
        let covers = |grant: &&Grant| {
            matches(&grant.caller, &actor.name)
                && matches(&grant.structure, structure)
                && grant.schema.iter().all(|pattern| matches(pattern, schema))
                && (grant.write || matches!(request, Request::Query(_)))
        };
        self.grants.get(&actor.workspace).filter(|_| reachable)?.iter().filter(covers).map(|it| it.clearance).max()
    }
}

/// A label that is not known is above every clearance.
pub(super) fn clears(clearance: Classification, label: Option<&String>, unlabelled: Classification) -> bool {
    label.map_or(Ok(unlabelled), |label| serde_json::from_value(json!(label))).is_ok_and(|level| level <= clearance)
}

async fn read(space: &Space, query: Query, clearance: Classification) -> Result<Value, Error> {
    let tagged =
        query.tags.iter().fold(Template::named(&query.schema), |template, (key, value)| template.tag(key, value));
    let template =
        query.clauses.iter().try_fold(tagged, |it, clause| clause.parse().map(|clause| it.filter(clause)))?;
    let limit = query.limit.unwrap_or(USUAL_LIMIT).min(MAX_LIMIT);
    let (mut pages, mut entries, mut bytes) = (space.pages(&template), Vec::new(), 0);
    while let Some(page) = pages.next().await? {
        for found in page {
            if !clears(clearance, found.tags.get(CLASSIFICATION_TAG), Classification::default()) {
                continue;
            }
            if entries.len() >= limit || bytes >= MAX_ANSWER_BYTES {
                return Ok(json!({ "entries": entries, "more": true }));
            }
            let tags: BTreeMap<_, _> = found.tags.iter().filter(|(key, _)| !key.starts_with("aspace:")).collect();
            // An entry that JSON cannot hold is listed without its payload.
            entries.push(json!({ "id": found.id, "entry": found.to().ok().map(|Literal(entry)| entry), "tags": tags }));
            bytes += entries.last().map_or(0, size);
        }
    }
    Ok(json!({ "entries": entries, "more": false }))
}

async fn change(space: &Space, exec: Exec, actor: &Actor, clearance: Classification) -> Result<Value, Error> {
    match exec {
        Exec { operation, schema, entry: Some(entry), mut tags, id: None, .. } if operation == "write" => {
            tags.entry(CLASSIFICATION_TAG.into()).or_insert(json!(clearance).as_str().unwrap_or_default().into());
            tags.extend([(CALLER_TAG.into(), actor.name.clone()), (TAINT_TAG.into(), "foreign".into())]);
            let draft = Draft::named(&schema, &as_space::Value::of(&entry)?)?;
            let draft = tags.into_iter().try_fold(draft, |draft, (key, value)| draft.tag(key, value))?;
            Ok(json!({ "id": space.write_draft(draft).await?.id }))
        }
        Exec { operation, schema, entry: None, id: Some(id), .. } if operation == "remove" => {
            let found = space.inspect(id).await?.and_then(|report| report.task);
            let own = found.filter(|it| it.schema.as_str() == schema && it.tags.get(CALLER_TAG) == Some(&actor.name));
            own.ok_or(Error::Invalid("the caller has written no such entry".into()))?;
            Ok(json!({ "id": space.cancel(id).await?.id }))
        }
        _ => Err(Error::Invalid("the operation is `write` with an `entry`, or `remove` with an `id`".into())),
    }
}
