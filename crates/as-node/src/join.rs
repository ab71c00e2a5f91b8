//! The ways into a group.

use std::sync::Arc;
use std::time::Duration;

use as_identity::{Authorizer, ContentKey, authenticate, verify_founding};
use as_membership::{Contact, Credential, Founding, Ticket, Validator};
use as_wire::ad::{Endpoint, Policy};
use as_wire::message::Message;
use as_wire::{Envelope, Frame, GroupId, PeerId, TextMap, Wire};
use tokio::time::timeout;

use crate::listen::Transports;
use crate::{Error, Local, Trouble};

const FOUNDING_PATIENCE: Duration = Duration::from_secs(5);

/// Which group to be in, and how to get there.
#[derive(Debug, Clone)]
pub struct Join {
    pub(crate) origin: Origin,
    pub(crate) seeds: Vec<Endpoint>,
    pub(crate) credential: Option<Credential>,
    pub(crate) rules: Rules,
}

/// What this peer holds a group to. They are its own settings, so give every member the same.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// Decides what members may do. Without one they may do all but rotate the content key.
    pub authorizer: Option<Arc<dyn Authorizer>>,
    /// Decides who may be in a POLICY group. A group that is founded with one has that policy.
    pub validator: Option<Arc<dyn Validator>>,
    /// Who may revoke, and rotate keys, in a text-founded group.
    pub founder: Option<PeerId>,
    /// What this peer's advertisement carries for others to judge, such as a token.
    pub hints: TextMap,
    /// Payloads are sealed. A ticket says so too, and a peer that has once known it remembers.
    pub sealed: bool,
    /// The key of epoch 0, for a group that shares one with peers in other languages. It implies `sealed`.
    pub content_key: Option<ContentKey>,
}

#[derive(Debug, Clone)]
pub(crate) enum Origin {
    New(String, Policy),
    Text(String),
    Ticket(Ticket),
    Id(GroupId),
}

impl Join {
    /// Founds an invite-only group.
    pub fn found(name: &str) -> Self {
        Self::new(Origin::New(name.into(), Policy::Invite))
    }

    /// Founds a group that anyone who knows its id may join.
    pub fn found_open(name: &str) -> Self {
        Self::new(Origin::New(name.into(), Policy::Open))
    }

    /// Joins the open group whose id is the hash of `text`. The first peer needs no seed.
    pub fn text(text: &str) -> Self {
        Self::new(Origin::Text(text.into()))
    }

    /// Joins with a ticket.
    pub fn ticket(ticket: Ticket) -> Self {
        Self::new(Origin::Ticket(ticket))
    }

    /// Joins a signed group by its id: one that the store remembers, or else one whose founding a seed supplies.
    pub fn id(group: GroupId) -> Self {
        Self::new(Origin::Id(group))
    }

    /// Adds an address at which a member listens.
    pub fn seed(mut self, endpoint: Endpoint) -> Self {
        self.seeds.push(endpoint);
        self
    }

    /// Presents a credential that was issued to this peer.
    pub fn credential(mut self, credential: Credential) -> Self {
        self.credential = Some(credential);
        self
    }

    /// The rules that it has so far.
    pub fn given_rules(&self) -> &Rules {
        &self.rules
    }

    /// Sets the rules.
    pub fn rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    /// The group's id, unless it is yet to be founded.
    pub fn group(&self) -> Option<GroupId> {
        match &self.origin {
            Origin::New(..) => None,
            Origin::Text(text) => Some(GroupId::of(text.as_bytes())),
            Origin::Ticket(ticket) => Some(ticket.founding().id()),
            Origin::Id(group) => Some(group.clone()),
        }
    }

    /// Whether this is a text-founded group.
    pub fn is_text(&self) -> bool {
        matches!(self.origin, Origin::Text(_))
    }

    pub(crate) fn contacts(&self) -> Vec<Contact> {
        let listed = if let Origin::Ticket(ticket) = &self.origin { ticket.contacts() } else { &[] };
        listed.iter().cloned().chain(self.seeds.iter().cloned().map(Contact::seed)).collect()
    }

    fn new(origin: Origin) -> Self {
        Self { origin, seeds: Vec::new(), credential: None, rules: Rules::default() }
    }
}

/// Asks each seed in turn for a group's founding, on a link opened for that alone.
pub(crate) async fn fetch_founding(
    local: &Local,
    transports: &Transports,
    group: &GroupId,
    seeds: &[Endpoint],
) -> Result<Founding, Error> {
    let mut trouble = Trouble::NoSeed;
    for seed in seeds {
        let transport = transports.find(seed)?;
        let ask = async {
            let unreachable = |cause: std::io::Error| Trouble::Unreachable(seed.clone(), cause.to_string());
            let mut link = transport.dial(&seed.address).await.map_err(unreachable)?;
            let want =
                Envelope::new(group.clone(), local.id().clone(), None, local.passing_stamp(), &Message::GroupAdWant);
            link.writer.write(&[local.identity().sign_frame(want).to_bytes()]).await.map_err(unreachable)?;
            while let Some(frames) = link.reader.read().await.ok().filter(|frames| !frames.is_empty()) {
                let frames = frames.iter().filter_map(|bytes| Frame::decode(bytes).ok()).collect();
                for envelope in authenticate(frames, link.attested.as_ref()).into_iter().flatten() {
                    if let Ok(Message::GroupAd(signed)) = envelope.message()
                        && let Some(founding) = verify_founding(*signed).ok().filter(|it| it.ad.group == *group)
                    {
                        return Ok(founding.into());
                    }
                }
            }
            Err(Trouble::Closed(seed.clone()))
        };
        match timeout(FOUNDING_PATIENCE, ask).await.unwrap_or_else(|_| Err(Trouble::Silent(seed.clone()))) {
            Ok(founding) => return Ok(founding),
            Err(latest) => trouble = latest,
        }
    }
    Err(trouble.into())
}
