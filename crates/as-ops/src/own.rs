//! The names that are the fabric's own.
//!
//! A door's caller acts as this peer. Were it to write or take such entries, it could direct workers, forge the audit
//! log, or give itself a key to the gateway.

use as_space::CONTROL_SPACE;

use crate::AUDIT_SPACE;

/// The space in which peers share the heads and sums of their MCP ledgers.
pub const MCP_LEDGER_SPACE: &str = "mcp.ledger";

/// Whether a space holds directives, the audit log, a ledger's sums, or a gateway's keys and tasks.
pub fn is_reserved_space(name: &str) -> bool {
    [CONTROL_SPACE, AUDIT_SPACE, MCP_LEDGER_SPACE].contains(&name) || name.split('/').any(|it| it.starts_with("a2a."))
}

/// Whether entries of a type steer a space, or are a door's records.
pub fn is_reserved_type(schema: &str) -> bool {
    as_space::is_own_type(schema) || schema.starts_with("agentspaces.")
}
