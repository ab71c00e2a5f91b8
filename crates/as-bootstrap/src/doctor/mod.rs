//! Finding out why a peer cannot join its group, or reach another.

mod probe;

use std::sync::Arc;
use std::time::Duration;

use as_membership::{Contact, Credential, JOIN_HINT, Refusal, TRIAL};
use as_node::{BUNDLES, Group, Join, Local, MemberStatus, Node, Standing};
use as_transport::Transport;
use as_wire::ad::{Endpoint, PeerAd, Policy};
use as_wire::{Bytes, GroupId, Name, PeerId, Timestamp, Wire, parse_id};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use self::probe::Probe;
use crate::locators::{MULTICAST, SEALED_MULTICAST};
use crate::{Chain, Error, Query};

/// How many addresses are tried when none is named.
const MAX_ADDRESSES: usize = 48;
/// A little over the time between a member's datagrams.
const LISTENING: Duration = Duration::from_secs(6);
const AD_TTL: Duration = Duration::from_mins(1);

/// Tries what a peer would, one step at a time.
#[derive(Clone)]
pub struct Doctor {
    local: Arc<Local>,
    transports: Arc<[Arc<dyn Transport>]>,
    requires_attestation: bool,
    chain: Arc<Chain>,
    join: Join,
    group: Option<Group>,
}

/// The steps, in the order in which they are taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Check {
    /// A locator has addresses for the group.
    Locator,
    /// A name leads to an address.
    Name,
    /// Something answers there.
    Port,
    /// The transport's handshake ends well, with the right peer.
    Tls,
    /// That peer is in the group.
    Group,
    /// The two clocks are near enough.
    Clock,
    /// It admits this peer.
    Ticket,
}

/// What came of one step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// The address, locator or peer that it is about.
    pub subject: String,
    /// The step.
    pub check: Check,
    /// Whether it went well.
    pub ok: bool,
    /// What was seen, and for a failure the remedy.
    pub detail: String,
}

/// All that was found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// Each step, by subject.
    pub findings: Vec<Finding>,
    /// If the peer cannot get through, the failure that came furthest.
    pub cause: Option<Finding>,
}

/// What the peer has to go by.
struct Case {
    id: Option<GroupId>,
    standing: Option<Standing>,
    /// What it introduces itself with.
    ad: Bytes,
    members: Vec<MemberStatus>,
}

impl Doctor {
    /// For a peer that would make `join`. Our members only say whether they would admit it, so no ticket is used up.
    pub fn new(node: &Node, chain: Arc<Chain>, join: Join) -> Self {
        let (local, transports) = (node.local().clone(), node.transports().clone());
        Self { local, transports, requires_attestation: node.requires_attestation(), chain, join, group: None }
    }

    /// For a peer that has made the join, and is running.
    pub fn within(self, group: Group) -> Self {
        Self { join: self.join.founded(group.founding().clone()), group: Some(group), ..self }
    }

    /// Tries each target, which is an address or a member's id, and all must work. With none it tries every address
    /// that the peer knows or its locators give, and one must.
    pub async fn examine(&self, targets: &[String]) -> Result<Diagnosis, Error> {
        let standing = self.join.standing(&self.local)?;
        let query = match &self.group {
            Some(group) => self.chain.query_in(group),
            None => self.chain.query(&self.local, &self.join, standing.as_ref().map(|it| it.founding.clone())),
        };
        let mut findings = Vec::new();
        let asks = targets.is_empty() || query.id.is_none();
        let (id, suggested) = if asks { self.locate(&query, &mut findings).await } else { (query.id, Vec::new()) };
        findings.extend(standing.as_ref().and_then(|standing| self.check_ticket(standing)));
        let (ad, members) = match (&self.group, &id) {
            (Some(group), _) => (group.advertisement().await?, group.members().await?),
            (None, Some(id)) => (self.ad(id, standing.as_ref()), Vec::new()),
            (None, None) => Default::default(),
        };
        let case = Case { id, standing, ad, members };

        if targets.is_empty() {
            let (works, more) = self.try_all(&case, suggested, &findings).await;
            findings.extend(more);
            return Ok(Diagnosis { cause: furthest(&findings).filter(|_| !works), findings });
        }
        let mut cause = None;
        for target in targets {
            let (works, more) = self.try_target(&case, target).await?;
            cause = cause.or(furthest(&more).filter(|_| !works));
            findings.extend(more);
        }
        Ok(Diagnosis { findings, cause })
    }

    async fn locate(&self, query: &Query, findings: &mut Vec<Finding>) -> (Option<GroupId>, Vec<Endpoint>) {
        let listens = self.chain.locators.iter().any(|locator| [MULTICAST, SEALED_MULTICAST].contains(&locator.name()));
        if listens && self.group.is_none() {
            _ = timeout(LISTENING, self.chain.overhear(query)).await;
        }
        let located = self.chain.locate(query).await;
        for report in located.reports {
            findings.push(match (report.problems.is_empty(), report.seeds) {
                (false, _) => Finding::bad(report.source, Check::Locator, report.problems.join(", and ")),
                (true, 0) => Finding::good(report.source, Check::Locator, "it answers, with no address of its own"),
                (true, 1) => Finding::good(report.source, Check::Locator, "it gives 1 address"),
                (true, count) => Finding::good(report.source, Check::Locator, format!("it gives {count} addresses")),
            });
        }
        if located.id.is_none() && !self.chain.is_empty() {
            let why = "no locator whose word counts says which group that is; give a ticket, a credential or its id, or pin `beacon-peer`";
            let is_all = located.seeds.is_empty() && furthest(findings).is_some();
            findings.extend((!is_all).then(|| Finding::bad(&query.name, Check::Group, why)));
        }
        (located.id, located.seeds)
    }

    /// What can be told without asking anybody.
    fn check_ticket(&self, Standing { founding, credential, is_remembered, .. }: &Standing) -> Option<Finding> {
        let me = self.local.id();
        let founder = founding.founder().filter(|founder| founding.policy() == Policy::Invite && *founder != me)?;
        let refusal = match credential {
            None => Refusal::NoCredential,
            Some(credential) if !credential.holds(founder, &founding.id(), me) => Refusal::BadCredential,
            Some(Credential::Delegated(it)) if !is_remembered && it.delegation.not_after < self.local.wall() => {
                let at = Timestamp::from_millis(it.delegation.not_after);
                let why = format!("the ticket expired at {at} by this machine's clock; ask for a new one");
                return Some(Finding::bad("this peer", Check::Ticket, why));
            }
            Some(_) => return Some(Finding::good("this peer", Check::Ticket, "its credential is the founder's")),
        };
        Some(Finding::bad("this peer", Check::Ticket, refusal))
    }

    /// It has the hints for which our peers say why they refuse, and admit nobody.
    fn ad(&self, group: &GroupId, standing: Option<&Standing>) -> Bytes {
        let credential = standing.and_then(|it| it.credential.as_ref()).or(self.join.given_credential());
        let mut hints = self.join.given_rules().hints.clone();
        hints.extend([BUNDLES, TRIAL].map(|hint| (hint.into(), "1".into())));
        hints.extend(credential.map(|credential| (JOIN_HINT.into(), credential.to_string())));
        let ad = PeerAd {
            id: Name::peer(group, self.local.id()),
            issuer: self.local.id().clone(),
            group: group.clone(),
            issued: Timestamp::from_millis(self.local.wall()),
            ttl: AD_TTL,
            endpoints: Vec::new(),
            roles: Vec::new(),
            hints,
        };
        self.local.identity().sign_ad(&ad).to_bytes()
    }

    async fn try_all(&self, case: &Case, suggested: Vec<Endpoint>, so_far: &[Finding]) -> (bool, Vec<Finding>) {
        let seeds = self.join.given_seeds().iter().cloned().chain(suggested).map(Contact::seed);
        let (works, mut findings) = self.try_contacts(case, seeds.chain(case.contacts()).collect()).await;
        let is_member = self.group.is_some() || case.standing.as_ref().is_some_and(|it| it.is_remembered);
        let in_reach = case.members.iter().filter(|member| member.linked).count();
        let has_failed = furthest(so_far).is_some();
        if in_reach > 0 {
            findings.push(Finding::good("this peer", Check::Group, format!("members in reach: {in_reach}")));
        } else if findings.is_empty() && !has_failed && is_member {
            return (true, vec![Finding::good("this peer", Check::Group, "it knows of no other member that listens")]);
        } else if findings.is_empty() && !has_failed {
            let why = "it has no address to try; name one, or give --join, --seed or --locate as for `aspace up`";
            findings.push(Finding::bad("this peer", Check::Locator, why));
        }
        (in_reach > 0 || works && case.id.is_some(), findings)
    }

    async fn try_target(&self, case: &Case, target: &str) -> Result<(bool, Vec<Finding>), Error> {
        if let Ok(endpoint) = target.parse() {
            return Ok(self.try_contacts(case, vec![Contact::seed(endpoint)]).await);
        }
        let peer: PeerId = parse_id(target).ok_or_else(|| {
            Error::Setting(format!("`{target}` is neither a peer's id nor an address like tls://host:7460"))
        })?;
        let contacts = case.contacts().filter(|contact| contact.peer.as_ref() == Some(&peer)).collect();
        let (works, mut findings) = self.try_contacts(case, contacts).await;
        let member = case.members.iter().find(|member| member.ad.issuer == peer);
        let in_reach = member.is_some_and(|member| member.linked);
        if in_reach {
            findings.push(Finding::good(target, Check::Group, "it is a member, and in reach"));
        } else if findings.is_empty() {
            findings.push(Finding::bad(target, Check::Port, match member {
                Some(_) => "it listens nowhere, and has no link to this peer; one of the two must listen, or a member be a relay",
                None => "this peer knows no address of it; check that it runs and has joined, or name its address",
            }));
        }
        Ok((works || in_reach, findings))
    }

    /// Says whether any of them works. An address that is listed twice is tried once, as a member's if it is one.
    async fn try_contacts(&self, case: &Case, contacts: Vec<Contact>) -> (bool, Vec<Finding>) {
        let mut addresses: Vec<(Endpoint, Option<PeerId>)> = Vec::new();
        for Contact { peer, endpoints } in contacts {
            for endpoint in endpoints.into_iter().map(|endpoint| Endpoint { priority: 0, ..endpoint }) {
                match addresses.iter_mut().find(|(known, _)| *known == endpoint) {
                    Some((_, expected)) => *expected = expected.take().or(peer.clone()),
                    None => addresses.push((endpoint, peer.clone())),
                }
            }
        }
        addresses.truncate(MAX_ADDRESSES);
        let probes = addresses.into_iter().map(|(endpoint, expected)| Probe::run(self, case, endpoint, expected));
        let trails: Vec<_> = join_all(probes).await.into_iter().flatten().collect();
        (trails.iter().any(|trail| !trail.is_empty() && trail.iter().all(|finding| finding.ok)), trails.concat())
    }
}

impl Case {
    /// The members that are out of reach come first.
    fn contacts(&self) -> impl Iterator<Item = Contact> {
        let (near, far): (Vec<_>, Vec<_>) = self.members.iter().partition(|member| member.linked);
        let contact =
            |it: &MemberStatus| Contact { peer: Some(it.ad.issuer.clone()), endpoints: it.ad.endpoints.clone() };
        far.into_iter()
            .chain(near)
            .map(contact)
            .chain(self.standing.iter().flat_map(|it| it.contacts.iter().rev().cloned()))
    }
}

impl Finding {
    fn good(subject: impl ToString, check: Check, detail: impl ToString) -> Self {
        Self { subject: subject.to_string(), check, ok: true, detail: detail.to_string() }
    }

    fn bad(subject: impl ToString, check: Check, detail: impl ToString) -> Self {
        Self { ok: false, ..Self::good(subject, check, detail) }
    }
}

impl std::fmt::Display for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The first of the failures that came furthest.
fn furthest(findings: &[Finding]) -> Option<Finding> {
    findings.iter().rev().filter(|finding| !finding.ok).max_by_key(|finding| finding.check).cloned()
}
