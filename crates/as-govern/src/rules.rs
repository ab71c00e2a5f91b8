//! The gate that a settings file describes.

use serde::{Deserialize, Serialize};

use crate::{Action, Amount, Budget, Gate, Period, Proposal, Refusal, Tally, Terms, matches};

/// Rules, in order. For each setting, the first rule that matches a proposal and has that setting decides.
///
/// With none, everything is admitted, and each task or delegation costs 1.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rules(pub Vec<Rule>);

/// What holds for the proposals that match. A name that is left out matches all, and one may end in `*`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Rule {
    /// The kind of proposal; by default, tasks.
    pub action: Action,
    /// The actor's name.
    pub caller: Option<String>,
    /// The skill, or the remote agent.
    #[serde(alias = "peer")]
    pub skill: Option<String>,
    /// The workspace.
    pub workspace: Option<String>,
    /// Whether they may go ahead at all.
    pub allow: Option<bool>,
    /// What the actor is told when `allow` is false.
    pub reason: Option<String>,
    /// The expected cost of one.
    pub cost: Option<Amount>,
    /// The expected value of one. One that is worth less than it costs is refused.
    pub value: Option<Amount>,
    /// The most that each actor may spend.
    pub budget: Option<Amount>,
    /// The most that a workspace's actors may spend together.
    pub workspace_budget: Option<Amount>,
    /// When this rule's budgets start afresh.
    pub per: Period,
}

#[async_trait::async_trait]
impl Gate for Rules {
    async fn judge(&self, proposal: &Proposal, _: &Tally) -> Result<Terms, Refusal> {
        let rules = || self.0.iter().filter(|rule| rule.covers(proposal));
        if let Some(rule) = rules().find(|rule| rule.allow.is_some()).filter(|rule| rule.allow == Some(false)) {
            return Err(Refusal(rule.reason.clone().unwrap_or("a rule does not allow it".into())));
        }
        let usual = if matches!(proposal.action, Action::Task | Action::Delegate) { Amount::ONE } else { Amount::ZERO };
        let cost = rules().find_map(|rule| rule.cost).unwrap_or(usual);
        if rules().find_map(|rule| rule.value).is_some_and(|value| value < cost) {
            return Err(Refusal("it is expected to cost more than it is worth".into()));
        }
        Ok(Terms {
            cost,
            budget: rules().find_map(|rule| Some(Budget { most: rule.budget?, per: rule.per })),
            workspace_budget: rules().find_map(|rule| Some(Budget { most: rule.workspace_budget?, per: rule.per })),
        })
    }
}

impl Rules {
    /// What is wrong with them, if anything.
    pub fn fault(&self) -> Option<&'static str> {
        self.0.iter().find_map(|rule| match rule.action {
            Action::FollowUp | Action::Data | Action::Access => {
                Some("a rule's action is task, delegate, register or administer")
            }
            _ => [rule.cost, rule.value, rule.budget, rule.workspace_budget]
                .into_iter()
                .flatten()
                .any(|amount| amount < Amount::ZERO)
                .then_some("a rule's amounts cannot be negative"),
        })
    }
}

impl Rule {
    fn covers(&self, Proposal { actor, action, subject, .. }: &Proposal) -> bool {
        let names = [(&self.caller, &actor.name), (&self.skill, subject), (&self.workspace, &actor.workspace)];
        self.action == *action && names.iter().all(|(pattern, name)| pattern.iter().all(|it| matches(it, name)))
    }
}
