//! An HTTP server on loopback, standing in for a webhook, an identity provider or a remote agent.

use std::convert::Infallible;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{HeaderMap, Response};
use parking_lot::Mutex;

use super::*;

#[derive(Clone)]
pub(super) struct Heard {
    pub(super) path: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Value,
}

pub(super) struct Server {
    pub(super) url: String,
    heard: Arc<Mutex<Vec<Heard>>>,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// `answer` is given the server's own URL too. With a redirection, its body is the location.
    pub(super) async fn start(answer: impl Fn(&Heard, &str) -> (u16, Value) + Send + Sync + 'static) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, heard) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let shared = Arc::new((answer, heard.clone(), url.clone()));
        let service = hyper::service::service_fn(move |request: hyper::Request<Incoming>| {
            let shared = shared.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
                let heard = Heard { path: head.uri.path().into(), headers: head.headers, body };
                let (status, body) = shared.0(&heard, &shared.2);
                shared.1.lock().push(heard);
                let response = Response::builder().status(status).header("location", body.as_str().unwrap_or("/"));
                Ok::<_, Infallible>(response.body(Full::<Bytes>::from(body.to_string())).unwrap())
            }
        });
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let stream = hyper_util::rt::TokioIo::new(stream);
                tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(stream, service.clone()));
            }
        });
        Self { url, heard, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn host(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    pub(super) fn heard(&self) -> Vec<Heard> {
        self.heard.lock().clone()
    }
}

#[tokio::test]
async fn a_task_and_its_answer_last_as_long_as_the_cell_keeps_them() {
    let rig = Rig::start("keep = '5m'").await;
    let (caller, _worker) = (rig.caller("acme").await, rig.serve().await);
    let id = caller.say("hello").await["id"].as_str().unwrap().parse().unwrap();
    let space = rig.gateway.cell().space(WORKSPACE).unwrap();
    let turn = space.inspect(id).await.unwrap().unwrap().task.unwrap();
    let answer = space.outcome(id, Duration::ZERO).await.unwrap();
    let answer = agentspaces::space::Outcome::into_results(answer).unwrap().remove(0);
    assert_eq!([turn, answer].map(|found| (found.expires - found.issued.millis + 500) / 1000), [300, 300]);

    let refused = Gateway::start(rig.peer.ops(), settings("keep = '8d'"), Plugins::default()).await;
    assert!(refused.err().unwrap().to_string().contains("`keep` is from 1m to 7d"));
}
