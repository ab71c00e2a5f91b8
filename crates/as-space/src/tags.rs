//! The tags that are the fabric's own.

/// Tags that start so cannot be set by users.
pub(crate) const RESERVED: &str = "aspace:";
/// The tag on a result whose value is its task's id.
pub const CAUSE_TAG: &str = "aspace:cause";
/// On a result: the claim that it was made under, as `epoch:bid:stamp`.
pub(crate) const CLAIM_TAG: &str = "aspace:claim";
/// On a result that is not in its task's space: the name of that.
pub(crate) const FROM_TAG: &str = "aspace:from";
/// On the record of an attempt or of progress: its task's id.
pub(crate) const TASK_TAG: &str = "aspace:task";
pub(crate) const PRIORITY_TAG: &str = "aspace:priority";
/// When a delayed entry becomes available, in milliseconds since the Unix epoch.
pub(crate) const DUE_TAG: &str = "aspace:due";
pub(crate) const KEY_TAG: &str = "aspace:key";
pub(crate) const BATCH_TAG: &str = "aspace:batch";
/// The tag on a retry whose value is the id of the task that it runs again.
pub const RETRY_TAG: &str = "aspace:retry";
pub(crate) const TRACEPARENT_TAG: &str = "aspace:traceparent";
pub(crate) const TRACESTATE_TAG: &str = "aspace:tracestate";

/// The type of the entries that admit agents to a space.
pub(crate) const CREDENTIAL: &str = "ai.badmonkey.agentspaces.space.replicated.SpaceCredential#v1";

/// Whether a type is one of the fabric's own, which every shard holds and no advertisement names.
pub fn is_own_type(schema: &str) -> bool {
    schema.starts_with("aspace.") || schema == CREDENTIAL
}
