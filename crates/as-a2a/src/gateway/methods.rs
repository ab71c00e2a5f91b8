//! What each JSON-RPC method does for a verified caller.

use std::sync::Arc;
use std::time::Duration;

use as_govern::connect::{self, FaultKind};
use as_govern::data::Request;
use as_govern::{Actor, Refusal};
use as_space::Trace;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep, sleep_until};

use super::Replica;
use crate::protocol::rpc::{Code, Fault, Method, Version};
use crate::protocol::{Event, Message, PushConfig, State};
use crate::to_json;
use crate::view::{Follower, View};

/// Any caller can ask for a task that is not here, so the pulls that look for those are shared and spaced.
const BETWEEN_PULLS: Duration = Duration::from_millis(100);

/// Who is calling, and how.
#[derive(Clone)]
pub(super) struct Calling {
    pub(super) caller: Actor,
    pub(super) version: Version,
    /// Its idempotency key.
    pub(super) once: Option<String>,
    pub(super) trace: Option<Trace>,
}

pub(super) enum Answered {
    Result(Value),
    Stream(Box<Streaming>),
}

pub(super) struct Streaming {
    pub(super) follower: Follower,
    /// What to send first.
    pub(super) events: Vec<Event>,
    /// Whether the stream closes at a state.
    pub(super) ends: fn(State) -> bool,
}

#[derive(Deserialize)]
pub(super) struct Sending {
    pub(super) message: Message,
    pub(super) configuration: Option<Configuration>,
    pub(super) metadata: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Configuration {
    #[serde(alias = "task_push_notification_config")]
    pub(super) task_push_notification_config: Option<PushConfig>,
    #[serde(alias = "history_length")]
    history_length: Option<usize>,
    #[serde(alias = "return_immediately")]
    return_immediately: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Naming {
    id: String,
    #[serde(alias = "history_length")]
    history_length: Option<usize>,
}

impl Replica {
    pub(super) async fn perform(
        self: &Arc<Self>,
        calling: Calling,
        method: Method,
        mut params: Value,
    ) -> Result<Answered, Fault> {
        let caller = &calling.caller;
        let tenant = params.as_object_mut().and_then(|params| params.remove("tenant")).unwrap_or_default();
        if tenant.as_str().is_some_and(|tenant| !tenant.is_empty() && tenant != caller.workspace) {
            return Err(self.turn_away(caller, "the tenant is not the credential's workspace", 403).await);
        }
        let result = match method {
            Method::Send | Method::Stream => return self.send(calling, method, parse(params)?).await,
            Method::Get => {
                let Naming { id, history_length } = parse(params)?;
                to_json(&self.view(caller, &id).await?.task.with_history(history_length))
            }
            Method::Subscribe => {
                let view = self.view(caller, &parse::<Naming>(params)?.id).await?;
                if view.state().is_final() {
                    return Err(Code::Unsupported.because("the task has ended; get it instead"));
                }
                return Ok(streaming(view, None, State::is_final));
            }
            Method::Cancel => {
                let view = self.view(caller, &parse::<Naming>(params)?.id).await?;
                to_json(&self.cancel(view).await?.task)
            }
            Method::List => self.list(caller, parse(params)?).await?,
            Method::SetPush | Method::GetPush | Method::ListPush | Method::DeletePush => {
                self.configure_push(&calling, method, parse(params)?).await?
            }
            Method::ExtendedCard => return Err(Code::Unsupported.because("there is no extended card")),
            Method::Query if params.get("asset").is_some() => {
                self.forward(caller, Request::AssetQuery(parse(params)?)).await?
            }
            Method::Exec if params.get("asset").is_some() => {
                self.forward(caller, Request::Invoke(parse(params)?)).await?
            }
            Method::Query => self.forward(caller, Request::Query(parse(params)?)).await?,
            Method::Exec => self.forward(caller, Request::Exec(parse(params)?)).await?,
        };
        Ok(Answered::Result(result))
    }

    /// A task of this caller's. One that is not known here may have been written through another replica just now.
    pub(super) async fn view(&self, caller: &Actor, id: &str) -> Result<View, Fault> {
        let absent = || Code::TaskNotFound.because("there is no such task");
        let (id, asked) = (id.parse().map_err(|_| absent())?, Instant::now());
        if let Some(view) = View::load(&self.cell, caller, id).await? {
            return Ok(view);
        }
        let mut pulled = self.pulled.lock().await;
        if pulled.is_none_or(|began| began < asked) {
            sleep_until(pulled.map_or(asked, |began| began + BETWEEN_PULLS)).await;
            let began = Instant::now();
            self.cell.space(&caller.workspace)?.refresh().await?;
            *pulled = Some(began);
        }
        drop(pulled);
        View::load(&self.cell, caller, id).await?.ok_or_else(absent)
    }

    async fn send(self: &Arc<Self>, calling: Calling, method: Method, sending: Sending) -> Result<Answered, Fault> {
        let configured = sending.configuration.as_ref().map(|it| (it.history_length, it.return_immediately));
        let (history, at_once) = configured.unwrap_or_default();
        let (mut view, outcome) = self.admit(calling, sending).await?;
        if method == Method::Stream {
            return Ok(streaming(view, history, State::is_at_rest));
        }
        if !at_once && let Ok(outcome) = outcome.await {
            view.end(&outcome, self.cell.ops.group().local().wall());
        }
        if !at_once && !view.state().is_at_rest() {
            let mut follower = view.follow();
            while !follower.view.state().is_at_rest() {
                follower.next().await?;
            }
            view = follower.view;
        }
        Ok(Answered::Result(to_json(&view.into_event(history))))
    }

    async fn cancel(&self, mut view: View) -> Result<View, Fault> {
        let space = self.cell.space(&view.envelope.caller.workspace)?;
        let mut tried = false;
        loop {
            match view.state() {
                State::Canceled if tried => return Ok(view),
                state if state.is_final() => return Err(Code::TaskNotCancelable.because("the task has ended")),
                // No entry is live while the task waits for input, so it is ended by the turn that would have come next.
                state if state.is_at_rest() => {
                    let mut envelope = view.next_envelope(space.new_id());
                    envelope.ending = Some((State::Canceled, "the caller cancelled the task".into()));
                    space.write_draft(envelope.draft(&*self.signers.current()?, "", self.cell.lease)?).await?;
                }
                _ => match space.cancel(view.envelope.entry).await {
                    // It has just ended, and its result is being flushed.
                    Err(as_space::Error::NotLive(_)) => sleep(Duration::from_millis(10)).await,
                    other => _ = other?,
                },
            }
            (_, tried) = (view.advance(None).await?, true);
        }
    }

    /// The bridge to the data surface. It passes on who the caller is, and has no rights of its own to lend.
    async fn forward(&self, caller: &Actor, request: Request) -> Result<Value, Fault> {
        let (channel, token) = self.data.as_ref().ok_or(Code::Unsupported.because("this agent serves no data"))?;
        match channel.forward(&self.ledger, token, Some(caller), request).await {
            Err(as_govern::Error::Invalid(why) | as_govern::Error::Space(as_space::Error::Invalid(why))) => {
                Err(Code::InvalidParams.because(why))
            }
            Err(as_govern::Error::Space(as_space::Error::Data(why))) => {
                Err(Code::InvalidParams.because(why.to_string()))
            }
            Err(as_govern::Error::Asset(error)) => Err(asset_fault(error)),
            answer => answer?.map_err(|refusal: Refusal| refusal.into()),
        }
    }
}

fn asset_fault(error: connect::Error) -> Fault {
    match &error {
        connect::Error::Fault(fault) => match fault.kind {
            FaultKind::UnknownOperation | FaultKind::BadParams => Code::InvalidParams.because(error.to_string()),
            FaultKind::RefusedScope => {
                Code::Refused.because("the asset's connector does not let this gateway invoke it")
            }
            FaultKind::TargetError | FaultKind::Timeout => Code::BadAnswer.because(error.to_string()),
        },
        connect::Error::Invalid(why) => Code::InvalidParams.because(why.clone()),
        _ => Code::Internal.because(error.to_string()),
    }
}

fn streaming(view: View, history: Option<usize>, ends: fn(State) -> bool) -> Answered {
    let mut events = vec![Event::Task(view.task.clone().with_history(history))];
    events.extend(ends(view.state()).then(|| view.status_event()));
    Answered::Stream(Box::new(Streaming { follower: view.follow(), events, ends }))
}

fn parse<T: DeserializeOwned>(params: Value) -> Result<T, Fault> {
    serde_json::from_value(params).map_err(|error| Code::InvalidParams.because(format!("{:.300}", error.to_string())))
}
