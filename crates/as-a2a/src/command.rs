//! What an operator can ask of a cell, with JSON in and out, as [`as_ops`] has it for a fleet.

use std::time::Duration;

use as_govern::callers::ApiKey;
use as_govern::ledger::{Used, Verified};
use as_govern::{Action, Actor, Kind};
use as_ops::queue::{Receiver, Sender};
use as_ops::{Input, Ops, Reply};
use as_space::WorkOptions;
use as_wire::Timestamp;
use as_wire::ad::AgentCard;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::protocol::State;
use crate::{Cell, Delegation, Enrolment, Error, Gateway, Offer, to_json};

/// After this long, whoever waits for a delegation is told its id.
const SLOW: Duration = Duration::from_secs(3);

/// One operation on a cell. Those that change it, and those of the ledger, need a peer that is a replica.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Command {
    /// Replies with a new API key, as a JSON string.
    AddKey {
        /// The workspace.
        workspace: String,
        /// The caller's name.
        name: String,
    },
    /// Replies with each API key's id and owner.
    Keys,
    /// Revokes the key with this id, or all those with this name, and replies with each.
    RevokeKey {
        /// The workspace.
        workspace: String,
        /// A key's id, or a caller's name.
        name: String,
    },
    /// Replies with a token from the cell's own issuer, as a JSON string.
    Token {
        /// The workspace.
        workspace: String,
        /// The caller's name.
        name: String,
        /// How long it lasts.
        validity: Duration,
    },
    /// Replaces the cell's signing keys, and replies with the new id.
    Rotate,
    /// Replies with the skills.
    Skills {
        /// The workspace.
        workspace: String,
    },
    /// Exposes the AgentCards with this name or agent id, and replies with their skills.
    Expose {
        /// The workspace.
        workspace: String,
        /// A card's name, or an agent's id.
        agent: String,
    },
    /// Takes a skill off the card.
    Hide {
        /// The workspace.
        workspace: String,
        /// The skill's id.
        skill: String,
    },
    /// Replies with a [`Reply::Task`] for each turn: the whole [`Request`](crate::Request) if `json`, or else its text.
    /// Each [`Input::Update`] and [`Input::Verdict`] is an [`Output`](crate::Output), or text.
    Work {
        /// The skill that it serves.
        offer: Offer,
        /// Whether a task is the whole request.
        json: bool,
        /// How to work.
        options: WorkOptions,
    },
    /// Registers a remote agent.
    AddPeer {
        /// The workspace.
        workspace: String,
        /// Where it is, and how to call it.
        enrolment: Enrolment,
    },
    /// Replies with the remote agents.
    Peers {
        /// The workspace.
        workspace: String,
    },
    /// Accepts a remote agent's changed card.
    AcceptPeer {
        /// The workspace.
        workspace: String,
        /// The remote agent's name.
        name: String,
    },
    /// Removes a remote agent and its credential.
    RemovePeer {
        /// The workspace.
        workspace: String,
        /// The remote agent's name.
        name: String,
    },
    /// Replies with a remote agent's answer, and fails unless it is completed or needs input.
    Call(Delegation),
    /// Replies with this replica's signed head, and then each line of its ledger.
    Export,
    /// Checks this replica's ledger, or else the `exported` one whose lines are the inputs, and replies with its head.
    Verify {
        /// Whether the inputs are the ledger.
        exported: bool,
    },
    /// Replies with what each actor has used.
    Usage,
}

/// One command's surroundings.
struct Session<'a> {
    ops: &'a Ops,
    cell: Cell,
    gateway: Option<&'a Gateway>,
    replies: Sender<Reply>,
}

impl Command {
    /// Runs the command to its end on the cell called `cell`. `gateway` is this peer's replica of it, if it has one.
    pub async fn run(
        self,
        ops: &Ops,
        cell: &str,
        gateway: Option<&Gateway>,
        inputs: Receiver<Input>,
        replies: Sender<Reply>,
    ) -> Result<(), Error> {
        let operation = async {
            let cell = match gateway {
                Some(gateway) => Cell { ops: ops.clone(), ..gateway.cell().clone() },
                None => Cell::open(ops, cell).await?,
            };
            Session { ops, cell, gateway, replies: replies.clone() }.run(self, inputs).await
        };
        tokio::select! {
            biased;
            done = operation => done,
            () = replies.closed() => Err(as_ops::Error::CallerGone.into()),
        }
    }
}

impl Session<'_> {
    async fn run(&self, command: Command, inputs: Receiver<Input>) -> Result<(), Error> {
        let (cell, records) = (&self.cell, &self.cell.records);
        match command {
            Command::AddKey { workspace, name } => {
                as_govern::check_name("a caller", &name)?;
                cell.check_resident(&workspace)?;
                self.administer(&workspace, format!("add key {name}")).await?;
                self.reply([ApiKey::add(records, &name, &workspace).await?]).await
            }
            Command::Keys => self.reply(ApiKey::list(records).iter().map(shown)).await,
            Command::RevokeKey { workspace, name } => self.revoke_keys(&workspace, &name).await,
            Command::Token { workspace, name, validity } => {
                cell.check_resident(&workspace)?;
                let token = self.replica()?.replica.workload_token(&workspace, &name, None, validity)?;
                self.administer(&workspace, format!("issue token {name}")).await?;
                self.reply([token]).await
            }
            Command::Rotate => {
                let replica = &self.replica()?.replica;
                self.administer(replica.resident.keys().next().map_or("", String::as_str), "rotate".into()).await?;
                self.reply([json!({ "key": replica.signers.rotate().await?.id() })]).await
            }
            Command::Skills { workspace } => self.reply(cell.skills(&workspace)).await,
            Command::Expose { workspace, agent } => self.expose(&workspace, &agent).await,
            Command::Hide { workspace, skill } => {
                self.administer(&workspace, format!("hide {skill:.64}")).await?;
                self.reply([cell.hide(&workspace, &skill).await?]).await
            }
            Command::Work { offer, json, options } => {
                let (card, skill) = cell.translate_offer(&offer)?;
                if self.gateway.is_some() && cell.skill(&skill.workspace, &skill.name).as_ref() != Some(&skill) {
                    self.administer(&offer.workspace, format!("expose {}", skill.name)).await?;
                }
                cell.serve_far((card, skill, json), options, inputs, self.replies.clone()).await
            }
            Command::AddPeer { workspace, enrolment } => {
                let name = enrolment.name.clone();
                self.replica()?.replica.register(&self.actor(&workspace)?, enrolment).await?;
                self.reply(cell.registrations(&workspace).into_iter().filter(|it| it.name == name)).await
            }
            Command::Peers { workspace } => self.reply(cell.registrations(&workspace)).await,
            Command::AcceptPeer { workspace, name } => {
                self.replica()?.replica.accept_drift(&self.actor(&workspace)?, &name).await?;
                self.reply(cell.registrations(&workspace).into_iter().filter(|it| it.name == name)).await
            }
            Command::RemovePeer { workspace, name } => {
                self.replica()?.replica.unregister(&self.actor(&workspace)?, &name).await
            }
            Command::Call(delegation) => self.call(&delegation).await,
            Command::Export => self.export().await,
            Command::Verify { exported } => self.verify(exported.then_some(inputs)).await,
            Command::Usage => self.usage().await,
        }
    }

    async fn revoke_keys(&self, workspace: &str, name: &str) -> Result<(), Error> {
        let mut keys = ApiKey::list(&self.cell.records);
        keys.retain(|key| key.id == name || key.name == name && key.workspace == workspace);
        let Some(first) = keys.first() else {
            return Err(Error::Invalid(format!(
                "workspace {workspace:?} has no key {name:?}; see `aspace a2a key list`"
            )));
        };
        self.administer(&first.workspace, format!("revoke key {name}")).await?;
        for key in &keys {
            key.revoke(&self.cell.records).await?;
        }
        self.reply(keys.iter().map(shown)).await
    }

    async fn expose(&self, workspace: &str, agent: &str) -> Result<(), Error> {
        self.cell.check_resident(workspace)?;
        let cards =
            self.ops.discovery().find(|it: &AgentCard| it.agent.name() == agent || it.agent.as_str() == agent).await;
        let missing =
            || Error::Invalid(format!("no agent {agent:?} is advertised; start it, and see `aspace find agent`"));
        let card = cards.iter().max_by_key(|card| card.issued).ok_or_else(missing)?;
        self.administer(workspace, format!("expose {}", card.agent.name())).await?;
        self.reply(self.cell.expose(workspace, card).await?).await
    }

    async fn call(&self, delegation: &Delegation) -> Result<(), Error> {
        let errand = self.cell.order(delegation).await?;
        let mut answer = std::pin::pin!(self.cell.await_delegation(&delegation.workspace, errand));
        let answer = match tokio::time::timeout(SLOW, &mut answer).await {
            Ok(answer) => answer?,
            Err(_) => {
                self.replies.send(Reply::Note(format!("still waiting; `aspace cancel {errand}` ends it"))).await?;
                answer.await?
            }
        };
        let mut shown = to_json(&answer);
        shown["state"] = answer.state.word().into();
        self.reply([shown]).await?;
        match answer.state {
            State::Completed | State::InputRequired => Ok(()),
            state => Err(Error::Remote(format!("left the task {}", state.word()))),
        }
    }

    async fn export(&self) -> Result<(), Error> {
        for line in self.replica()?.ledger().export().await? {
            let json = serde_json::from_slice::<Box<RawValue>>(&line?);
            let damaged = |_| Error::Invalid("a line of the ledger is not JSON; see `aspace a2a ledger verify`".into());
            self.replies.send(Reply::Data(json.map_err(damaged)?)).await?;
        }
        Ok(())
    }

    async fn verify(&self, exported: Option<Receiver<Input>>) -> Result<(), Error> {
        self.catch_up().await?;
        let verified = match exported {
            Some(inputs) => Verified::export(&self.cell.records, inputs.lines()).await,
            None => self.replica()?.ledger().verify().await?,
        };
        self.reply([verified?]).await
    }

    async fn usage(&self) -> Result<(), Error> {
        self.catch_up().await?;
        self.reply(Used::all(&self.cell.records)).await
    }

    async fn catch_up(&self) -> Result<(), Error> {
        if let Some(gateway) = self.gateway {
            gateway.ledger().share().await?;
        }
        Ok(self.cell.records.refresh().await?)
    }

    async fn administer(&self, workspace: &str, what: String) -> Result<(), Error> {
        self.replica()?.replica.permit(&self.actor(workspace)?, Action::Administer, &what).await.map(drop)
    }

    fn actor(&self, workspace: &str) -> Result<Actor, Error> {
        Ok(Actor {
            name: self.cell.space(workspace)?.agent().to_string(),
            kind: Kind::Member,
            workspace: workspace.into(),
        })
    }

    fn replica(&self) -> Result<&Gateway, Error> {
        let remedy = "this peer runs no gateway; do that on one that does, or start it with `aspace up --a2a ADDR`";
        self.gateway.ok_or(Error::Invalid(remedy.into()))
    }

    async fn reply(&self, values: impl IntoIterator<Item = impl Serialize>) -> Result<(), Error> {
        let lines: Vec<_> =
            values.into_iter().filter_map(|value| serde_json::value::to_raw_value(&value).ok()).collect();
        for line in lines {
            self.replies.send(Reply::Data(line)).await?;
        }
        Ok(())
    }
}

fn shown(key: &ApiKey) -> Value {
    let created = Timestamp::from_millis(key.created).to_string();
    json!({ "id": key.id, "name": key.name, "workspace": key.workspace, "created": created })
}
