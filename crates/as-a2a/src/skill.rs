//! Skills: what the operator has exposed of the fleet's AgentCards.

use as_govern::callers::DEFAULT_WORKSPACE;
use as_govern::check_name;
use as_space::Entry;
use as_wire::Millis;
use as_wire::ad::{Action, AgentCard};
use serde::{Deserialize, Serialize};

use crate::protocol::Part;
use crate::turn::Answer;
use crate::{Cell, Error, Turn};

pub(crate) const TEXT: &str = "text/plain";
pub(crate) const JSON: &str = "application/json";
/// The hint in an AgentCard that lists the media types that its agent takes.
const ACCEPTS_HINT: &str = "a2a:accepts";
const TAKE: &str = "take";

/// What a worker offers to the cell's callers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The workspace whose tasks it takes.
    pub workspace: String,
    /// The skill's name.
    pub skill: String,
    /// What it does. Without one, the skill keeps the description that it has.
    pub description: Option<String>,
    /// The media types that it takes, each of which may end in `/*`. `text/plain` alone means parts of text, and no files.
    pub accepts: Vec<String>,
}

/// One skill of the published agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skill {
    /// Its name, by which a message picks it.
    pub name: String,
    /// Its workspace.
    pub workspace: String,
    /// What it does.
    pub description: String,
    /// The media types that it takes.
    pub accepts: Vec<String>,
    /// For an agent that knows nothing of A2A: the space and the type of the entries that it takes.
    pub target: Option<(String, String)>,
    /// When it was first exposed, in milliseconds since the Unix epoch.
    pub exposed: Millis,
    /// The operator has taken it off the card.
    pub hidden: bool,
}

impl Offer {
    /// A skill that takes text, in the usual workspace.
    pub fn new(skill: &str) -> Self {
        Self { workspace: DEFAULT_WORKSPACE.into(), skill: skill.into(), description: None, accepts: vec![TEXT.into()] }
    }
}

impl Skill {
    /// Why it cannot take these parts, if it cannot.
    pub(crate) fn check(&self, parts: &[Part]) -> Result<(), String> {
        let fits = |part: &Part| match (&self.target, part.media_type().to_lowercase()) {
            (Some(_), _) => parts.len() == 1 && (part.text.is_some() || part.data.is_some()),
            (None, kind) if self.accepts == [TEXT] => part.text.is_some() && kind.starts_with("text/"),
            (None, kind) => self.accepts.iter().any(|mode| match mode.strip_suffix('*') {
                Some(start) => start == "*/" || kind.starts_with(start),
                None => *mode == kind,
            }),
        };
        let takes = match &self.target {
            _ if parts.iter().all(fits) => return Ok(()),
            Some(_) => "one part, of text or of data".into(),
            None if self.accepts == [TEXT] => "parts of text".into(),
            None => self.accepts.join(", "),
        };
        Err(format!("skill {} takes only {takes}", self.name))
    }
}

/// Where a skill stands among the cell's records. With no name, what the keys of a workspace's skills begin with.
fn key(workspace: &str, name: &str) -> String {
    format!("skill/{workspace}/{name}")
}

impl Cell {
    /// A workspace's skills, hidden ones included, in the order first exposed.
    pub fn skills(&self, workspace: &str) -> Vec<Skill> {
        let mut skills: Vec<Skill> = self.records.list(&key(workspace, "")).into_iter().map(|it| it.1).collect();
        skills.sort_by_key(|skill| skill.exposed);
        skills
    }

    /// Makes a skill of each take in an AgentCard. Nothing changes for one that is already so.
    pub async fn expose(&self, workspace: &str, card: &AgentCard) -> Result<Vec<Skill>, Error> {
        let skills = self.translate(workspace, card)?;
        for skill in &skills {
            self.keep(skill).await?;
        }
        Ok(skills)
    }

    /// Takes a skill off the card, where it stays until it is [exposed](Self::expose) again.
    pub async fn hide(&self, workspace: &str, name: &str) -> Result<Skill, Error> {
        let missing =
            || Error::Invalid(format!("workspace {workspace:?} has no skill {name:?}; see `aspace a2a skills`"));
        let skill = Skill { hidden: true, ..self.skill(workspace, name).ok_or_else(missing)? };
        self.keep(&skill).await.map(|()| skill)
    }

    /// The AgentCard of a worker with this offer, and its skill, which stays hidden if the operator has hidden it.
    pub(crate) fn translate_offer(&self, offer: &Offer) -> Result<(AgentCard, Skill), Error> {
        check_name("a skill", &offer.skill)?;
        self.check_resident(&offer.workspace)?;
        if offer.accepts.is_empty() || offer.accepts.iter().any(|mode| !mode.contains('/') || mode.contains(',')) {
            return Err(Error::Invalid("a skill accepts one or more media types, such as image/png or image/*".into()));
        }
        let known = self.skill(&offer.workspace, &offer.skill);
        let description = offer.description.clone().or(known.as_ref().map(|it| it.description.clone()));
        let action = Action {
            name: offer.skill.clone(),
            description: description.unwrap_or_default(),
            consumes: vec![Turn::SCHEMA.into()],
            produces: vec![Answer::SCHEMA.into()],
            space: Some(self.space(&offer.workspace)?.name().into()),
            kind: TAKE.into(),
        };
        let card = AgentCard {
            description: action.description.clone(),
            consumes: action.consumes.clone(),
            produces: action.produces.clone(),
            cost_hints: [(ACCEPTS_HINT.into(), offer.accepts.join(",").to_lowercase())].into(),
            actions: Some(vec![action]),
            ..self.ops.discovery().agent_card(&offer.skill).map_err(as_ops::Error::from)?
        };
        let skill = self.translate(&offer.workspace, &card)?.remove(0);
        Ok((card, Skill { hidden: known.is_some_and(|it| it.hidden), ..skill }))
    }

    pub(crate) fn skill(&self, workspace: &str, name: &str) -> Option<Skill> {
        self.records.get(&key(workspace, name))
    }

    /// Gives at least one skill.
    fn translate(&self, workspace: &str, card: &AgentCard) -> Result<Vec<Skill>, Error> {
        let (own, mut skills) = (self.space(workspace)?, Vec::new());
        let now = self.ops.group().local().wall().max(self.skills(workspace).last().map_or(0, |last| last.exposed + 1));
        for action in card.actions.iter().flatten().filter(|action| action.kind.eq_ignore_ascii_case(TAKE)) {
            let (Some(space), [schema]) = (&action.space, &action.consumes[..]) else { continue };
            let (target, accepts) = match card.cost_hints.get(ACCEPTS_HINT).map_or(TEXT, String::as_str) {
                _ if schema != Turn::SCHEMA => (Some((space.clone(), schema.clone())), vec![JSON.into(), TEXT.into()]),
                modes if space == own.name() => (None, modes.split(',').map(String::from).collect()),
                _ => continue,
            };
            check_name("a skill", &action.name)?;
            let described = [&action.description, &card.description].into_iter().find(|text| !text.is_empty());
            skills.push(Skill {
                name: action.name.clone(),
                workspace: workspace.into(),
                description: described.cloned().unwrap_or("Answers a message".into()),
                exposed: self.skill(workspace, &action.name).map_or(now + skills.len() as Millis, |it| it.exposed),
                hidden: false,
                accepts,
                target,
            });
        }
        if skills.is_empty() {
            return Err(Error::Invalid(format!(
                "agent {} takes no entries that this workspace can give it",
                card.agent
            )));
        }
        Ok(skills)
    }

    pub(crate) async fn keep(&self, skill: &Skill) -> Result<(), Error> {
        let key = key(&skill.workspace, &skill.name);
        if self.records.get(&key).as_ref() != Some(skill) {
            self.records.put(&key, skill).await?;
        }
        Ok(())
    }
}
