//! `aspace://` names, which are the ids of advertisements.

use std::fmt;
use std::str::FromStr;

use crate::ad::TargetKind;
use crate::{AgentId, Error, GroupId, PeerId, Reader, Wire, Writer};

/// `aspace://GROUP`, or `aspace://GROUP/PATH` for something in the group.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    /// The group.
    pub group: GroupId,
    /// What follows the group and its slash.
    pub path: Option<String>,
}

impl Name {
    /// The group itself.
    pub fn group(group: &GroupId) -> Self {
        Self { group: group.clone(), path: None }
    }

    /// A space.
    pub fn space(group: &GroupId, name: &str) -> Self {
        Self::within(group, name.into())
    }

    /// A peer.
    pub fn peer(group: &GroupId, peer: &PeerId) -> Self {
        Self::within(group, format!("peer/{peer}"))
    }

    /// An agent.
    pub fn agent(group: &GroupId, agent: &AgentId) -> Self {
        Self::within(group, format!("agent/{agent}"))
    }

    /// One peer's offer of a capability.
    pub fn capability(group: &GroupId, name: &str, peer: &PeerId) -> Self {
        Self::within(group, format!("cap/{name}/{peer}"))
    }

    /// The revocation of a credential, whose target reads as `text`.
    pub fn credential_revocation(group: &GroupId, kind: TargetKind, text: &str) -> Self {
        Self::revocation(group, &format!("{}/{text}", kind.as_str().to_ascii_lowercase()))
    }

    /// A revocation: of a peer, or of `kind/target` for a credential.
    pub fn revocation(group: &GroupId, target: &str) -> Self {
        Self::within(group, format!("revocation/{target}"))
    }

    fn within(group: &GroupId, path: String) -> Self {
        Self { group: group.clone(), path: Some(path) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "aspace://{}", self.group)?;
        self.path.iter().try_for_each(|path| write!(f, "/{path}"))
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let rest = text.strip_prefix("aspace://").ok_or(Error::Invalid("aspace:// name"))?;
        let (group, path) = rest.split_once('/').map_or((rest, None), |(group, path)| (group, Some(path.into())));
        Ok(Self { group: group.parse()?, path })
    }
}

impl Wire for Name {
    fn write(&self, writer: &mut Writer) {
        writer.text(&self.to_string());
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        reader.text()?.parse()
    }
}
