//! Admitting agents to a space whose admission is by credential.

use std::time::Duration;

use as_wire::space::{Scope, SpaceCredential};
use as_wire::{AgentId, Wire};

use crate::tags::CREDENTIAL;
use crate::{Draft, Error, Space, Template, Written};

impl Space {
    /// Lets an agent write, take or both, for `validity`. Only the space's issuer may.
    pub async fn permit(&self, agent: &AgentId, scopes: &[Scope], validity: Duration) -> Result<Written, Error> {
        let scopes: Vec<_> = [Scope::Write, Scope::Take].into_iter().filter(|it| scopes.contains(it)).collect();
        if scopes.is_empty() {
            return Err(Error::Invalid("a credential needs a scope: write, take or both".into()));
        }
        let draft = Draft::encoded(CREDENTIAL, SpaceCredential { agent: agent.clone(), scopes }.to_bytes())?;
        self.write_signed(draft.lease(validity), false).await
    }

    /// Withdraws an agent's credentials, and gives how many it had. The work that they admitted stays.
    pub async fn forbid(&self, agent: &AgentId) -> Result<usize, Error> {
        let credentials = self.read_all(&Template::named(CREDENTIAL).eq("agent", agent), usize::MAX).await?;
        for credential in &credentials {
            self.cancel(credential.id).await?;
        }
        Ok(credentials.len())
    }
}
