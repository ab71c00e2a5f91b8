//! The HTTP API and the console of an AgentSpaces peer.
//!
//! A [`Server`] only translates: each route becomes an operation of [`as_ops`]. Callers show one of its [`Tokens`].

mod body;
mod call;
mod console;
mod exchange;
mod guard;
mod openapi;
mod panels;
mod problem;
mod query;
mod routes;
mod settings;
mod tokens;

use std::collections::BTreeMap;
use std::sync::Arc;

use as_govern::listener::{Answerer, Listener};
use as_ops::Ops;
use as_ops::activity::Activity;
use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hyper::Request;
use hyper::body::Incoming;
use parking_lot::Mutex;
use rustls_pki_types::CertificateDer;
use tokio_util::task::AbortOnDropHandle;
use tower_service::Service;

pub use as_govern::Error;
pub use as_govern::listener::Tls;

use crate::guard::Guard;
pub use crate::panels::Panel;
pub use crate::settings::Settings;
pub use crate::tokens::{Grant, Scope, Tokens};

/// The API and the console on one address. Dropping it closes every connection.
pub struct Server {
    url: String,
    tokens: Tokens,
    serving: AbortOnDropHandle<()>,
}

/// What every request shares.
struct Api {
    ops: Ops,
    settings: Settings,
    guard: Guard,
    tokens: Tokens,
    activity: Activity,
    panels: Vec<Panel>,
    /// How many answers have had each status.
    answers: Mutex<BTreeMap<u16, u64>>,
}

#[derive(Clone)]
struct Door(Arc<Api>, Router);

impl Server {
    /// Starts serving this peer's group, at the address in `settings`, with `panels` added to the console.
    pub async fn start(ops: &Ops, settings: Settings, panels: Vec<Panel>) -> Result<Self, Error> {
        panels::check(&panels)?;
        let (guard, listener) = (Guard::new(&settings)?, Listener::bind(settings.listening()?).await?);
        let (url, tokens, activity) = (listener.url(), Tokens::open(ops).await?, Activity::start(ops));
        let (ops, answers) = (ops.clone(), Mutex::default());
        let api = Arc::new(Api { ops, settings, guard, tokens: tokens.clone(), activity, panels, answers });
        let door = Door(api.clone(), routes::router(&api));
        Ok(Self { url, tokens, serving: AbortOnDropHandle::new(tokio::spawn(listener.serve(door))) })
    }

    /// The base URL at which it listens, with the real port.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The tokens that it accepts.
    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }

    /// Closes every connection, and frees the address.
    pub async fn stop(&self) {
        self.serving.abort();
        while !self.serving.is_finished() {
            tokio::task::yield_now().await;
        }
    }
}

impl Answerer for Door {
    type Body = Body;

    async fn answer(&self, request: Request<Incoming>, _: &[CertificateDer<'static>]) -> Response {
        let Self(api, router) = self;
        let mut response = match api.guard.admit(&request) {
            Ok(()) => router.clone().call(request).await.into_response(),
            Err(problem) => problem.into_response(),
        };
        guard::harden(response.headers_mut());
        *api.answers.lock().entry(response.status().as_u16()).or_default() += 1;
        response
    }

    fn notice(&self, text: String) {
        self.0.ops.group().local().notice(format!("HTTP API: {text}"));
    }
}
