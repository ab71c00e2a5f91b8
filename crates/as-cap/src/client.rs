//! Finding providers, and talking to one.

use std::time::Duration;

use as_node::{Event, Route};
use as_wire::Wire;
use as_wire::ad::CapabilityAd;
use tokio::time::timeout;

use crate::{Capabilities, Context, Error, SPACE};

/// The typed way to use a capability.
pub trait Client {
    /// The capability's type.
    const CAPABILITY: &str;

    /// A client of one provider.
    fn connect(remote: Remote) -> Self;
}

/// One provider, as its client sees it.
#[derive(Clone)]
pub struct Remote {
    /// Its advertisement.
    pub ad: CapabilityAd,
    /// The way to its pipe and its space.
    pub context: Context,
}

impl Capabilities {
    /// A client of each provider in reach, this peer's own included, waiting up to `patience` for the first.
    pub async fn find<C: Client>(&self, patience: Duration) -> Vec<C> {
        let context = Context { discovery: self.discovery.clone(), capability: C::CAPABILITY, space: None };
        let search = async {
            let mut members = context.group().listen(Vec::new());
            loop {
                let offered = self.discovery.next_offer();
                if !context.offers().await.is_empty() {
                    return;
                }
                tokio::select! {
                    biased;
                    () = offered => {}
                    event = members.next() => if event.is_none() { return },
                }
            }
        };
        _ = timeout(patience, search).await;
        let connect = |ad: CapabilityAd| {
            let space = ad.binding.strip_prefix(SPACE).map(|name| self.space(name)).transpose().ok()?;
            Some(C::connect(Remote { ad, context: Context { space, ..context.clone() } }))
        };
        context.offers().await.into_iter().filter_map(connect).collect()
    }
}

impl Remote {
    /// Sends a request once, and gives the first of the provider's datagrams that decodes and that `pick` wants.
    ///
    /// Pipes have no ids of their own, so `pick` must tell this request's answer from any other's.
    pub async fn ask<A: Wire, T>(
        &self,
        request: &impl Wire,
        patience: Duration,
        mut pick: impl FnMut(A) -> Option<T>,
    ) -> Result<T, Error> {
        let (provider, pipe) = (&self.ad.issuer, Route::Pipe(self.context.capability.into()));
        let mut inbox = self.context.group().listen(vec![pipe]);
        self.context.send(provider, request);
        let answer = async {
            loop {
                if let Event::Pipe { from, payload, .. } = inbox.next().await?
                    && from == *provider
                    && let Some(answer) = A::from_bytes(&payload).ok().and_then(&mut pick)
                {
                    return Some(answer);
                }
            }
        };
        timeout(patience, answer).await.ok().flatten().ok_or_else(|| Error::Silent(provider.clone()))
    }
}
