//! Push notifications: their configurations, which are sealed entries, and their delivery, which is an errand.

use as_govern::Actor;
use as_space::{Draft, EntryId, Failure, Space, Template, entry};
use hyper::header::HeaderValue;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Replica;
use super::errands::{Chore, cancel_if_live};
use super::methods::Calling;
use crate::protocol::rpc::{Code, Fault, Method, Version};
use crate::protocol::{Authentication, Event, PushConfig, legacy};
use crate::turn::TASK_TAG;
use crate::view::View;
use crate::{Error, to_json};

/// Each setting sends a request to a URL of the caller's choice, so those that are replaced or deleted count too.
const MAX_CONFIGS: usize = 32;
const MAX_FIELD_BYTES: usize = 8 << 10;
const TOKEN_HEADER: &str = "X-A2A-Notification-Token";

/// One configuration. Its URL may be a secret as much as its token is, so all of it is sealed.
#[derive(Serialize, Deserialize)]
struct Hook {
    version: Version,
    sealed: String,
}
entry!(Hook = "agentspaces.a2a.Hook#v1");

impl Replica {
    pub(super) async fn configure_push(
        &self,
        calling: &Calling,
        method: Method,
        asked: PushConfig,
    ) -> Result<Value, Fault> {
        self.check_pushing()?;
        let task = self.view(&calling.caller, &asked.task_id).await?.envelope.task;
        if method == Method::SetPush {
            self.check_push(&asked).await?;
            return Ok(shown(self.set_push(calling, task, asked).await?));
        }
        let space = self.cell.space(&calling.caller.workspace)?;
        let mut hooks = self.hooks(&space, task).await?.into_iter();
        match method {
            Method::ListPush => {
                Ok(json!({ "configs": hooks.map(|it| shown(it.1)).collect::<Value>(), "nextPageToken": "" }))
            }
            Method::GetPush => {
                let found = hooks.find(|(_, config)| asked.id.is_empty() || config.id == asked.id);
                found.map(|it| shown(it.1)).ok_or(Code::TaskNotFound.because("the task has no such configuration"))
            }
            _ => Ok(remove(&space, hooks, &asked.id).await.map(|()| json!({}))?),
        }
    }

    pub(super) async fn check_push(&self, config: &PushConfig) -> Result<(), Fault> {
        self.check_pushing()?;
        let headers = headers(config);
        let mut fields = headers.iter().map(|(_, value)| value).chain([&config.id, &config.url]);
        if !fields.all(|text| text.len() <= MAX_FIELD_BYTES && HeaderValue::from_str(text).is_ok()) {
            return Err(Code::InvalidParams.because("each field of a push configuration is one line of up to 8 KiB"));
        }
        let refusal = "a webhook's URL must be an https one that is reached at a public address";
        self.fetcher.check(&config.url).await.map_err(|_| Code::InvalidParams.because(refusal))
    }

    /// Keeps a checked configuration in place of any with its id, and has its notifications sent.
    pub(super) async fn set_push(
        &self,
        calling: &Calling,
        task: EntryId,
        mut config: PushConfig,
    ) -> Result<PushConfig, Fault> {
        let space = self.cell.space(&calling.caller.workspace)?;
        if space.batch(&label(task)).await?.len() >= MAX_CONFIGS {
            return Err(
                Code::InvalidParams.because(format!("a task's push configurations can be set {MAX_CONFIGS} times"))
            );
        }
        let (hook, earlier) = (space.new_id(), self.hooks(&space, task).await?);
        if config.id.is_empty() {
            // In 0.3 a task's one usual configuration goes by the task's id.
            config.id = if calling.version == Version::Legacy { task } else { hook }.to_string();
        }
        config.task_id = task.to_string();
        let sealed = self.vault.seal(&label(task), to_json(&config).to_string().as_bytes())?;
        let kept =
            Draft::new(&Hook { version: calling.version, sealed })?.with_id(hook).tag(TASK_TAG, &config.task_id)?;
        let errand = self.chore(&space, &Chore::Push { hook, task, caller: calling.caller.name.clone() })?;
        space.write_all(vec![kept.lease(self.cell.lease).listed(&label(task))?, errand]).await?;
        remove(&space, earlier, &config.id).await?;
        Ok(config)
    }

    /// Sends the task as it stands, and then each change, until it ends.
    pub(super) async fn deliver(&self, hook: EntryId, task: EntryId, caller: &Actor) -> Result<(), Failure> {
        let space = self.cell.space(&caller.workspace)?;
        let kept = space.inspect(hook).await?.and_then(|report| report.task);
        let Hook { version, sealed } =
            kept.ok_or(Failure::Retry("its configuration has yet to arrive".into()))?.to()?;
        let config = self.unseal(task, &sealed)?;
        let view = View::load(&self.cell, caller, task).await?;
        let mut follower = view.ok_or(Failure::Retry("its task has yet to arrive".into()))?.follow();
        let mut events = Vec::new();
        loop {
            if events.is_empty() || version == Version::Legacy {
                events = vec![Event::Task(follower.view.task.clone().with_history(Some(0)))];
            }
            for event in events {
                let body = if version == Version::Legacy {
                    legacy::write_event(to_json(&event), false)
                } else {
                    to_json(&event)
                };
                self.post(&config, &body).await?;
            }
            if follower.view.state().is_final() {
                return Ok(());
            }
            events = follower.next().await?;
        }
    }

    async fn post(&self, config: &PushConfig, body: &Value) -> Result<(), Failure> {
        match self.fetcher.send(&config.url, &headers(config), Some(body.to_string().into()), 0).await {
            Ok(_) | Err(as_fetch::Error::TooLarge(..)) => Ok(()),
            // The record of an attempt is an entry, so it must not quote the URL.
            Err(as_fetch::Error::Status { status, .. }) => Err(Failure::Retry(format!("the webhook answers {status}"))),
            Err(as_fetch::Error::Failed(_, cause)) => Err(Failure::Retry(format!("the webhook failed: {cause}"))),
            Err(_) => Err(Failure::Retry("the webhook's address is not allowed".into())),
        }
    }

    fn check_pushing(&self) -> Result<(), Fault> {
        self.settings.push.then_some(()).ok_or(Code::PushNotSupported.because("this agent sends no push notifications"))
    }

    async fn hooks(&self, space: &Space, task: EntryId) -> Result<Vec<(EntryId, PushConfig)>, Error> {
        let hooks = space.read_all(&Template::<Hook>::new().tag(TASK_TAG, &task.to_string()), usize::MAX).await?;
        hooks.iter().map(|found| Ok((found.id, self.unseal(task, &found.entry.sealed)?))).collect()
    }

    fn unseal(&self, task: EntryId, sealed: &str) -> Result<PushConfig, Error> {
        let opened = self.vault.open(&label(task), sealed)?;
        serde_json::from_slice(&opened).map_err(|_| Error::Invalid("a push configuration cannot be read".into()))
    }
}

async fn remove(space: &Space, hooks: impl IntoIterator<Item = (EntryId, PushConfig)>, id: &str) -> Result<(), Error> {
    for (hook, _) in hooks.into_iter().filter(|(_, config)| config.id == id) {
        cancel_if_live(space, hook).await?;
    }
    Ok(())
}

fn headers(PushConfig { token, authentication, .. }: &PushConfig) -> Vec<(&'static str, String)> {
    let authorization = authentication.iter().filter_map(|Authentication { scheme, credentials }| {
        Some(("authorization", format!("{scheme} {}", credentials.as_ref()?)))
    });
    let token = token.iter().filter(|token| !token.is_empty()).map(|token| (TOKEN_HEADER, token.clone()));
    authorization.chain(token).chain([("content-type", "application/json".into())]).collect()
}

/// A configuration as its caller is shown it, which is without its credentials.
fn shown(mut config: PushConfig) -> Value {
    config.authentication.iter_mut().for_each(|it| it.credentials = None);
    to_json(&config)
}

fn label(task: EntryId) -> String {
    format!("push/{task}")
}
