//! `revoke`, `permit` and `rotate`.

use std::time::Duration;

use as_identity::revocation::Reason;
use as_node::Ticket;
use as_space::Scope;
use as_wire::ad::Target;
use as_wire::{AgentId, PeerId, parse_id, parse_multibase};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::session::Output;
use crate::{Error, Ops};

/// What is to be revoked.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Revocable {
    /// A peer, by its id; with the id of the peer that takes its place.
    Peer(String, Option<String>),
    /// An agent, by its id.
    Agent(String),
    /// An agent's key: the one given, or else the one that this peer's own agent has now.
    AgentKey(String, Option<String>),
    /// A ticket. It is closed to newcomers; if compromised, those who came on it are put out too.
    Ticket(String),
    /// A channel certificate, in DER.
    Certificate(Vec<u8>),
}

impl Ops {
    pub(crate) async fn revoke(&self, what: Revocable, compromised: bool, out: &Output) -> Result<(), Error> {
        let (group, reason) =
            (&self.group, if compromised { Reason::KeyCompromise } else { Reason::PrivilegeWithdrawn });
        let revoke = async |target: Target| {
            let text = target.text().unwrap_or_default();
            group.revoke(target, reason, None).await.map(|()| text)
        };
        let revoked = match what {
            Revocable::Peer(id, successor) => {
                let (peer, successor) = (peer_id(&id)?, successor.as_deref().map(peer_id).transpose()?);
                let present = group.members().await?.iter().any(|member| member.ad.issuer == peer);
                group.revoke_peer(&peer, reason, successor).await?;
                if !present {
                    out.note(format!("{peer} was not in this peer's view; it is revoked all the same")).await?;
                }
                id
            }
            Revocable::Agent(id) => revoke(Target::agent(&agent_id(&id)?)).await?,
            Revocable::AgentKey(id, key) => {
                let agent = agent_id(&id)?;
                let own = (agent.peer() == *group.local().id()).then(|| *group.trust().agent_key(&agent).public_key());
                let key = key.map_or(own, |key| parse_multibase(&key)).ok_or_else(|| {
                    Error::Incomplete(
                        "give the key as `z` and its 32 bytes in base58, or run this on the agent's own peer".into(),
                    )
                })?;
                revoke(Target::agent_key(&agent, &key)).await?
            }
            Revocable::Certificate(der) => revoke(Target::certificate(&der)).await?,
            Revocable::Ticket(text) => {
                let ticket = text.parse::<Ticket>().map_err(|error| Error::Incomplete(error.to_string()))?;
                let target = Target::join_credential(&ticket.hash());
                match compromised {
                    _ if ticket.founding().id() != *group.id() => {
                        Err(as_node::Error::Unfit("the ticket is for another group"))
                    }
                    true => revoke(target).await,
                    false => group.close_ticket(&ticket).await.map(|()| target.text().unwrap_or_default()),
                }?
            }
        };
        if group.sample(1).await?.is_empty() {
            out.note("no member is in reach; each learns of it when it next meets this peer").await?;
        }
        let epoch = match self.keys.rotate_if_exposed().await {
            Err(as_cap_keywrap::Error::NotRotator) => None,
            rotated => rotated?.or(group.trust().keys().newest().map(|(epoch, _)| epoch)),
        };
        out.data(&json!({ "revoked": revoked, "keyEpoch": epoch })).await
    }

    pub(crate) async fn permit(
        &self,
        space: &str,
        agent: &str,
        [write, take]: [bool; 2],
        validity: Duration,
        out: &Output,
    ) -> Result<(), Error> {
        let (space, agent) = (self.space(space)?, agent_id(agent)?);
        let scopes: Vec<_> = write.then_some(Scope::Write).into_iter().chain(take.then_some(Scope::Take)).collect();
        if scopes.is_empty() {
            return out.data(&json!({ "agent": agent, "withdrawn": space.forbid(&agent).await? })).await;
        }
        out.data(&json!({ "agent": agent, "id": space.permit(&agent, &scopes, validity).await?.id })).await
    }

    pub(crate) async fn rotate(&self, out: &Output) -> Result<(), Error> {
        out.data(&json!({ "keyEpoch": self.keys.rotate(Duration::ZERO).await? })).await
    }
}

impl std::fmt::Debug for Revocable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Revocable").finish_non_exhaustive()
    }
}

/// What is revoked stays so, which is why a mistyped id is not taken for one.
fn peer_id(text: &str) -> Result<PeerId, Error> {
    parse_id(text).ok_or_else(|| Error::Incomplete(format!("{text:?} is not a peer's id; `aspace status` lists them")))
}

fn agent_id(text: &str) -> Result<AgentId, Error> {
    let agent = text.parse::<AgentId>().map_err(|error| Error::Incomplete(format!("{text:?} is {error}")))?;
    peer_id(agent.peer().as_str()).map(|_| agent)
}
