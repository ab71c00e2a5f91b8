//! Who may write and take in one space, as this replica judges it.

use std::collections::BTreeMap;
use std::sync::Arc;

use as_identity::{Operation, Subject};
use as_node::Trust;
use as_wire::space::{Scope, SpaceCredential};
use as_wire::{AgentId, EntryId, PeerId, Wire, ad, content_id};

use crate::item::Row;
use crate::replica::{Act, Order, Replica};
use crate::tags::CREDENTIAL;
use crate::{Admission, Error, SpaceSettings, Template};

const MAX_CLEARED: usize = 16;

pub(super) struct Door {
    trust: Arc<Trust>,
    name: String,
    rule: Rule,
    /// The live credentials, unless they have changed.
    credentials: Option<BTreeMap<EntryId, SpaceCredential>>,
}

/// The agents that have been admitted so far in one delivery, each with the scope.
pub(super) type Cleared = Vec<(AgentId, Scope)>;

enum Rule {
    Group,
    Allowlist(Vec<String>),
    /// With its issuer.
    Credential(String),
    Authorizer,
}

impl Door {
    pub(super) fn new(trust: Arc<Trust>, name: &str, settings: &SpaceSettings) -> Self {
        let issuer = || settings.issuer.clone().or(trust.revocations().founder().map(PeerId::to_string));
        let rule = match settings.admission.unwrap_or_default() {
            Admission::Group => Rule::Group,
            Admission::Allowlist => Rule::Allowlist(settings.allow.clone()),
            Admission::Credential => Rule::Credential(issuer().unwrap_or_default()),
            Admission::Authorizer => Rule::Authorizer,
        };
        Self { trust, name: name.into(), rule, credentials: None }
    }

    /// Whether there is nothing to judge.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.rule, Rule::Group) && self.trust.revocations().version() == 0
    }

    pub(super) fn advertised(&self) -> ad::Admission {
        match self.rule {
            Rule::Group => ad::Admission::Group,
            Rule::Allowlist(_) => ad::Admission::Allowlist,
            Rule::Credential(_) => ad::Admission::Credential,
            Rule::Authorizer => ad::Admission::Authorizer,
        }
    }

    /// Text that is equal on two replicas exactly when they admit alike. An open space has none.
    pub(super) fn rule(&self) -> Option<String> {
        let parts = match &self.rule {
            Rule::Group => return None,
            Rule::Allowlist(names) => {
                names.iter().cloned().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
            }
            Rule::Credential(issuer) => vec![issuer.clone()],
            Rule::Authorizer => {
                let rule = |operation| Some(self.trust.authorizer()?.rule(operation, &self.name));
                [Operation::SpaceWrite, Operation::SpaceTake].into_iter().filter_map(rule).collect()
            }
        };
        Some(content_id(format!("{}\n{}", self.advertised().as_str(), parts.join("\n")).as_bytes()))
    }

    pub(super) fn invalidate(&mut self) {
        self.credentials = None;
    }

    /// Reads the credentials again if they have changed. Call it before judging.
    pub(super) fn load(&mut self, replica: &mut Replica) -> Result<(), Error> {
        if let (Rule::Credential(issuer), None) = (&self.rule, &self.credentials) {
            let mut live = BTreeMap::new();
            for order in replica.candidates(&Template::named(CREDENTIAL).pattern, Order::FIRST, usize::MAX)? {
                let row = replica.row(order.id)?;
                let issued = row.record().filter(|record| record.issuer.peer().as_str() == issuer);
                live.extend(
                    issued.and_then(|it| Some((it.id, SpaceCredential::from_bytes(it.payload.as_ref()?).ok()?))),
                );
            }
            self.credentials = Some(live);
        }
        Ok(())
    }

    /// Whether an agent, or with none some agent of its peer, may write or take now.
    pub(super) fn admits(&self, peer: &PeerId, agent: Option<&AgentId>, scope: Scope) -> bool {
        let covers = |subject: &Subject<'_>, it: &SpaceCredential| {
            it.scopes.contains(&scope) && subject.is_named(it.agent.as_str())
        };
        match &self.rule {
            Rule::Group => self.trust.judge(peer, agent, |_| true),
            Rule::Allowlist(names) => {
                self.trust.judge(peer, agent, |subject| names.iter().any(|it| subject.is_named(it)))
            }
            Rule::Credential(issuer) => self.trust.judge(peer, agent, |subject| {
                peer.as_str() == issuer
                    || self.credentials.iter().flat_map(BTreeMap::values).any(|it| covers(subject, it))
            }),
            Rule::Authorizer => {
                let operation = if scope == Scope::Write { Operation::SpaceWrite } else { Operation::SpaceTake };
                self.trust.permits(peer, agent, operation, &self.name)
            }
        }
    }

    /// Whether a member's act may be merged. Revocations are for the replica to judge, by the act's date.
    ///
    /// A `voucher` is a member that admitted it in its day, under the same rule. Its word stands in for a credential
    /// that has lapsed since, or a signer that has left; but never for its own acts.
    pub(super) fn allows(&self, act: &Act<'_>, voucher: Option<&PeerId>) -> bool {
        let peer = act.agent.peer();
        match &self.rule {
            Rule::Group => true,
            Rule::Credential(issuer) if self.touches_credential(act) => peer.as_str() == issuer,
            _ => {
                voucher.is_some_and(|it| *it != peer)
                    || act.needs.iter().all(|&scope| self.admits(&peer, Some(act.agent), scope))
            }
        }
    }

    /// Whether an item is plainly allowed whatever the replica holds, which spares working out what it changes.
    pub(super) fn clears(&self, parts: &Row, cleared: &mut Cleared) -> bool {
        let mut admits = |agent: &AgentId, scope| {
            let known = cleared.iter().any(|(known, its)| *its == scope && known == agent);
            let admitted = known || self.admits(&agent.peer(), Some(agent), scope);
            cleared.extend((admitted && !known && cleared.len() < MAX_CLEARED).then(|| (agent.clone(), scope)));
            admitted
        };
        let (record, restates) = (parts.record(), parts.status.as_deref().is_some_and(|status| !status.completed));
        !matches!(self.rule, Rule::Credential(_))
            && self.trust.revocations().version() == 0
            && record.is_none_or(|record| record.needs().iter().all(|&scope| admits(&record.issuer, scope)))
            && (!restates || record.is_some_and(|record| admits(&record.issuer, Scope::Write)))
            && parts.take.as_deref().is_none_or(|take| admits(&take.claim.holder, Scope::Take))
    }

    /// Whether a member's word counts, given the rule that it says it applies.
    pub(super) fn believes(&self, member: &PeerId, rule: &str) -> bool {
        let standing = self.trust.revocations().founder() == Some(member)
            || [Scope::Write, Scope::Take].into_iter().any(|scope| self.admits(member, None, scope));
        standing && self.rule().is_some_and(|own| own == rule)
    }

    /// Whether `peer` may issue credentials here.
    pub(super) fn is_issuer(&self, peer: &PeerId) -> bool {
        matches!(&self.rule, Rule::Credential(issuer) if peer.as_str() == issuer)
    }

    fn touches_credential(&self, act: &Act<'_>) -> bool {
        let listed = |id| self.credentials.as_ref().is_some_and(|live| live.contains_key(&id));
        act.record.is_some_and(|record| record.schema.as_str() == CREDENTIAL || record.task().is_some_and(listed))
    }
}
