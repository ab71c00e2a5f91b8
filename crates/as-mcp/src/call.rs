//! One use of a tool: its way past the authorizer and the gate, and to the operations.

use std::ops::ControlFlow;
use std::time::Duration;

use as_govern::ledger::{Admitted, Settlement};
use as_govern::{Action, Proposal, Refusal};
use as_ops::own::{is_reserved_space, is_reserved_type};
use as_ops::{Input, Ops, Reply, Request, queue};
use as_space::{EntryId, Scope, Trace};
use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::handler::Connection;
use crate::room::clip;
use crate::settings::LONGEST_WAIT;
use crate::tools::Standing;

const MAX_NOTES: usize = 5;
/// The most of a name or a note that is shown or recorded.
const MAX_TEXT_BYTES: usize = 400;

/// Why a tool has done nothing, in words for the model.
pub(crate) struct Fault(pub(crate) String);

pub(crate) struct Call<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) tool: &'a str,
    /// JSON text.
    pub(crate) arguments: &'a str,
    context: &'a RequestContext<RoleServer>,
    pub(crate) state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) admitted: Option<Admitted>,
    /// The entry that it has written, whatever has gone wrong since.
    pub(crate) written: Option<EntryId>,
    pub(crate) notes: Vec<String>,
    /// How the task stands that it reports on.
    pub(crate) standing: Option<Standing>,
}

/// What a call is about to do.
#[derive(Default)]
pub(crate) struct Intent<'a> {
    pub(crate) starts_work: bool,
    pub(crate) space: Option<&'a str>,
    pub(crate) schema: Option<&'a str>,
    /// What the authorizer must let it do there.
    pub(crate) scopes: &'static [Scope],
}

impl<'a> Intent<'a> {
    pub(crate) fn on(space: &'a str, schema: Option<&'a str>, scopes: &'static [Scope]) -> Self {
        Self { starts_work: false, space: Some(space), schema, scopes }
    }
}

impl<'a> Call<'a> {
    pub(crate) fn new(
        connection: &'a Connection,
        context: &'a RequestContext<RoleServer>,
        tool: &'a str,
        arguments: &'a str,
    ) -> Self {
        Self { connection, tool, arguments, context, state: Mutex::default() }
    }

    /// Asks the authorizer and then the gate, and returns once their decision is on the ledger.
    pub(crate) async fn admit(&self, intent: Intent<'_>) -> Result<(), Fault> {
        let Connection { server, actor, ledger, .. } = self.connection;
        let action = if intent.starts_work { Action::Task } else { Action::Tool };
        let forbidden = self.forbidden(&intent).await?;
        let [space, schema] = [intent.space, intent.schema].map(|name| name.map(String::from));
        let bytes = self.arguments.len() as u64;
        let proposal = Proposal { space, schema, bytes, ..Proposal::new(actor.clone(), action, self.tool) };
        let decision = match forbidden {
            Some(reason) => ledger.decide(proposal, Err(Refusal(reason))).await?,
            None => ledger.admit(&*server.gate, proposal).await?,
        };
        self.state.lock().admitted = Some(decision.map_err(|reason| Fault(format!("refused: {reason}")))?);
        Ok(())
    }

    /// Meters a call that has given `bytes`, or has failed. One that has done nothing is not charged.
    pub(crate) fn settle(&self, bytes: Option<usize>) {
        let State { admitted, written, .. } = &mut *self.state.lock();
        let Some(mut admitted) = admitted.take() else { return };
        admitted.proposal.task = *written;
        let settlement = match bytes.or(written.map(|_| 0)) {
            Some(bytes) => Settlement { outcome: "answered".into(), cost: None, bytes: bytes as u64 },
            None => Settlement::void(),
        };
        if let Err(error) = self.connection.ledger.settle(admitted, settlement) {
            self.connection.ops.group().local().notice(format!("MCP: cannot meter a call: {error}"));
        }
    }

    /// Runs a request that has one answer.
    pub(crate) async fn ask<T: DeserializeOwned>(&self, request: Request, line: Option<String>) -> Result<T, Fault> {
        let mut answer = None;
        let keep = |json| (answer = Some(json), ControlFlow::Continue(())).1;
        self.each(request, line, keep).await?;
        Ok(serde_json::from_str(answer.ok_or(Fault("the peer gave no answer".into()))?.get())?)
    }

    /// Runs a request, and gives `each` its answers until that has had enough.
    pub(crate) async fn each(
        &self,
        request: Request,
        line: Option<String>,
        mut each: impl FnMut(Box<RawValue>) -> ControlFlow<()>,
    ) -> Result<(), as_ops::Error> {
        let sort = |reply| match reply {
            Reply::Data(json) => each(json),
            Reply::Note(text) => (self.note(&text), ControlFlow::Continue(())).1,
            _ => ControlFlow::Continue(()),
        };
        match run(&self.connection.ops, request, line, sort).await {
            Err(as_ops::Error::BadLine { cause, .. }) => Err(as_ops::Error::Incomplete(cause)),
            ran => ran,
        }
    }

    /// Adds to what the model is told beside the tool's output.
    pub(crate) fn note(&self, text: &str) {
        let notes = &mut self.state.lock().notes;
        notes.extend((notes.len() < MAX_NOTES).then(|| clip(text, MAX_TEXT_BYTES)));
    }

    /// Gives up a wait if the client cancels the call, or has no more to say.
    pub(crate) async fn unless_left<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = wait => Some(done),
            () = self.context.ct.cancelled() => None,
            () = self.connection.closed.cancelled() => None,
        }
    }

    /// Whether the client has cancelled the call, and so will never see its answer.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.context.ct.is_cancelled() && !self.connection.closed.is_cancelled()
    }

    pub(crate) fn wants_progress(&self) -> bool {
        self.context.meta.get_progress_token().is_some()
    }

    pub(crate) async fn tell_progress(&self, waited: Duration, message: String) {
        if let Some(token) = self.context.meta.get_progress_token() {
            let progress = ProgressNotificationParam::new(token, waited.as_secs_f64()).with_message(message);
            _ = self.context.peer.notify_progress(progress).await;
        }
    }

    pub(crate) fn trace(&self) -> Option<Trace> {
        Trace::from_headers(self.context.meta.get_traceparent(), self.context.meta.get_tracestate())
    }

    /// How many bytes of the fleet's data its output may hold.
    pub(crate) fn limit(&self) -> usize {
        self.connection.server.settings.max_output_bytes
    }

    /// Why it may not be done whatever the gate says, if so.
    async fn forbidden(&self, &Intent { space, schema, scopes, .. }: &Intent<'_>) -> Result<Option<String>, Fault> {
        let Some(name) = space else { return Ok(None) };
        // Both names go on the ledger, so they must be names.
        let (space, _) = (self.connection.ops.space(name)?, schema.map(str::parse::<as_wire::Symbol>).transpose()?);
        if is_reserved_space(name) {
            return Ok(Some(format!("the space {name:?} governs the fleet, and no tool reaches it")));
        } else if let Some(schema) = schema.filter(|schema| is_reserved_type(schema) && !scopes.is_empty()) {
            return Ok(Some(format!("entries of {schema} are the fleet's own, and tools can only read them")));
        }
        match space.check_access(scopes).await {
            Err(refusal @ as_space::Error::NotPermitted { .. }) => Ok(Some(refusal.to_string())),
            checked => Ok(checked.map(|()| None)?),
        }
    }
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

/// Runs a request on these lines, and gives `each` its replies until that has had enough.
pub(crate) async fn run(
    ops: &Ops,
    request: Request,
    lines: impl IntoIterator<Item = String>,
    mut each: impl FnMut(Reply) -> ControlFlow<()>,
) -> Result<(), as_ops::Error> {
    let ((inputs, input_queue), (reply_queue, mut replies)) = (queue::new(), queue::new());
    let lines: Vec<_> = lines.into_iter().map(Input::Line).chain([Input::End]).collect();
    let feed = async move {
        for input in lines {
            _ = inputs.send(input).await;
        }
    };
    let hear = async move { while replies.next().await.is_some_and(|reply| each(reply).is_continue()) {} };
    match tokio::join!(biased; feed, Box::pin(ops.run(request, input_queue, reply_queue)), hear).1 {
        Err(as_ops::Error::CallerGone) => Ok(()),
        ran => ran,
    }
}

/// A tool's `wait_seconds`. One that is too long is cut, since the model can ask again.
pub(crate) fn wait(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT)
}
