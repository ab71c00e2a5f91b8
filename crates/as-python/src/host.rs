//! A peer on threads of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use agentspaces::ops::queue::{Receiver, Sender};
use agentspaces::ops::{Input, Reply, Request};
use agentspaces::space::SpaceSettings;
use agentspaces::{Builder, Join, Ops, Peer, Security};
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tokio::runtime::Handle;

use crate::fork::{Running, Unforked};
use crate::invalid;
use crate::session::{Far, Fault, Session};

/// How long a stopped peer's threads get to end.
const PATIENCE: Duration = Duration::from_secs(2);

/// The way to a peer's operations, for as long as it runs.
#[pyclass(frozen, module = "agentspaces._native")]
pub(crate) struct Host(Arc<Slot>);

type Slot = Unforked<Option<(Ops, Handle)>>;

/// The arguments of Python's `Peer`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    home: Option<PathBuf>,
    join: Option<String>,
    founding: Option<String>,
    seeds: Vec<String>,
    listen: Option<Vec<String>>,
    advertise: Vec<String>,
    thin: bool,
    spaces: BTreeMap<String, SpaceSettings>,
    security: Option<Security>,
    settings: Option<PathBuf>,
}

/// Starts a peer, whose life is the session. That replies once the peer is ready, and then with its notices. Any input
/// stops the peer, and the last reply is how many changes exist only there.
#[pyfunction]
pub(crate) fn start(options: &str) -> PyResult<(Host, Session)> {
    let builder = serde_json::from_str::<Options>(options).map_err(invalid)?.builder()?;
    let (running, slot) = (Running::begin()?, Arc::new(Slot::new(None)));
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("agentspaces").enable_all().build()?;
    let (host, (session, Far { inputs, replies, ended }, feed)) = (Host(slot.clone()), Session::open());
    std::thread::Builder::new().name("agentspaces".into()).spawn(move || {
        runtime.spawn(feed);
        let lived = runtime.block_on(live(builder, &slot, inputs, replies));
        runtime.shutdown_timeout(PATIENCE);
        drop(running);
        _ = ended.send(lived.map_err(|error| Fault::Error(error.to_string())));
    })?;
    Ok((host, session))
}

#[pymethods]
impl Host {
    /// Starts a request, which is given as JSON.
    fn run(&self, agent: Option<&str>, request: &str) -> PyResult<Session> {
        let request: Request = serde_json::from_str(request).map_err(invalid)?;
        let (session, Far { inputs, replies, ended }, feed) = Session::open();
        // Without its other end, the session says that the peer has stopped.
        let Some((ops, runtime)) = self.0.get()?.and_then(|slot| slot.clone()) else { return Ok(session) };
        let ops = agent.map(|agent| ops.as_agent(agent)).unwrap_or(ops);
        let is_watch = matches!(request, Request::Watch { .. });
        let mut operation =
            Box::pin(async move { _ = ended.send(ops.run(request, inputs, replies).await.map_err(Fault::from)) });
        let _entered = runtime.enter();
        // A watch subscribes in its first step, which must come before whatever its caller does next.
        if !is_watch || operation.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            runtime.spawn(async { tokio::join!(biased; feed, operation) });
        }
        Ok(session)
    }
}

impl Options {
    fn builder(self) -> PyResult<Builder> {
        let mut builder = Peer::builder().environment().thin(self.thin);
        let join = match (self.join.as_deref(), self.founding.as_deref()) {
            (Some(_), Some(_)) => return Err(invalid("a peer joins with a ticket or by founding text, not both")),
            (Some(given), None) => {
                Some(Join::ticket(aspace::ticket(given).map_err(|error| invalid(format!("{error:#}")))?))
            }
            (None, text) => text.map(Join::text),
        };
        if join.is_none() && !self.seeds.is_empty() {
            return Err(invalid("seeds go with a ticket or a founding text"));
        }
        let seed = |url: &String| url.parse().map_err(|error| invalid(format!("`{url}` is {error}")));
        let seeds = self.seeds.iter().map(seed).collect::<PyResult<Vec<_>>>()?;
        builder = join.map(|join| seeds.into_iter().fold(join, Join::seed)).into_iter().fold(builder, Builder::join);
        builder = self.join.iter().filter_map(|it| it.strip_prefix('@')).fold(builder, Builder::ticket_file);
        if self.thin || self.listen.as_ref().is_some_and(Vec::is_empty) {
            builder = builder.dial_only();
        }
        if self.thin {
            builder = builder.dispatch(false);
        }
        builder = self.listen.iter().flatten().fold(builder, |builder, url| builder.listen(url));
        builder = self.advertise.iter().fold(builder, |builder, url| builder.advertise(url));
        builder = self.spaces.into_iter().fold(builder, |builder, (name, settings)| builder.space(&name, settings));
        builder = self.security.into_iter().fold(builder, Builder::security);
        builder = self.settings.into_iter().fold(builder, Builder::settings_file);
        Ok(self.home.into_iter().fold(builder, Builder::home))
    }
}

async fn live(
    builder: Builder,
    slot: &Slot,
    mut inputs: Receiver<Input>,
    replies: Sender<Reply>,
) -> Result<(), agentspaces::Error> {
    let peer = tokio::select! {
        biased;
        started = builder.start() => started?,
        _ = inputs.next() => return Ok(()),
    };
    let data = |value| Reply::Data(serde_json::value::to_raw_value::<serde_json::Value>(&value).expect("it is JSON"));
    let (ops, mut notices) = (peer.ops().clone(), peer.ops().group().local().notices());
    let listen: Vec<_> = peer.listening().iter().map(ToString::to_string).collect();
    let ready = json!({ "peer": peer.id(), "group": ops.group().id(), "listen": listen });
    if let Ok(Some(mut slot)) = slot.get() {
        *slot = Some((ops, Handle::current()));
    }
    _ = replies.send(data(ready)).await;
    if let Some(note) = peer.repair_note() {
        _ = replies.send(Reply::Note(format!("the store has been repaired: {note}"))).await;
    }
    let lived = loop {
        tokio::select! {
            biased;
            _ = inputs.next() => break Ok(()),
            failure = peer.failed() => break Err(failure),
            notice = notices.recv() => {
                _ = replies.send(Reply::Note(notice.unwrap_or_else(|_| "some notices were missed".into()))).await;
            }
        }
    };
    slot.close();
    _ = replies.send(data(json!({ "uncopied": peer.stop().await }))).await;
    lived
}
