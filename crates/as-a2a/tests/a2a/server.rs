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
