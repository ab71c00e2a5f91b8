//! The authorizer that goes by an identity provider's tokens.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use as_fetch::Fetcher;
use as_identity::{Authorizer, Operation, Subject};
use as_membership::Validator;
use as_wire::ad::PeerAd;
use as_wire::{Millis, PeerId};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::jwt::{Claims, KeySet, Unread, verify};

/// The hint under which a peer's advertisement carries its token.
pub const TOKEN_HINT: &str = "aspace:oidc";
const DOCUMENT_BYTES: usize = 256 << 10;
const CACHED_TOKENS: usize = 8192;
/// The keys are fetched this often; and for a token under an unknown one, no more often than `REST`.
const PERIOD: Duration = Duration::from_mins(5);
const REST: Duration = Duration::from_secs(2);

/// Permits a peer what the scopes of its token say: `aspace:OPERATION`, or `aspace:OPERATION:SCOPE` for one scope.
///
/// A token counts only for the peer that its `agentspaces_peer` claim names, so showing it gives nothing away. As a
/// [`Validator`] it admits every peer with a valid token.
pub struct Oidc {
    issuer: String,
    audience: String,
    source: Option<(Fetcher, String)>,
    state: Mutex<State>,
    wanted: Notify,
}

#[derive(Default)]
struct State {
    published: serde_json::Value,
    keys: KeySet,
    verdicts: HashMap<String, Result<Arc<Token>, Error>>,
}

/// A token whose signature, issuer and audience hold.
#[derive(Debug)]
pub struct Token(Claims<Grant>);

#[derive(Debug, Deserialize)]
struct Grant {
    agentspaces_peer: Option<String>,
    #[serde(default)]
    scope: String,
}

impl Oidc {
    /// Fetches the provider's keys: from `jwks_url`, or else from where its discovery document says.
    pub async fn discover(
        issuer: &str,
        audience: &str,
        jwks_url: Option<&str>,
        fetcher: Fetcher,
    ) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Document {
            issuer: String,
            jwks_uri: String,
        }
        let url = match jwks_url {
            Some(url) => url.into(),
            None => {
                let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
                let document: Document = serde_json::from_slice(&fetcher.get(&url, DOCUMENT_BYTES).await?)
                    .map_err(|_| Error::Provider(format!("has no discovery document at {url}")))?;
                if document.issuer != issuer {
                    return Err(Error::Provider(format!(
                        "calls itself {:?}; set `issuer` to exactly that",
                        document.issuer
                    )));
                }
                document.jwks_uri
            }
        };
        let oidc = Self { source: Some((fetcher, url)), ..Self::new(issuer, audience) };
        oidc.refresh().await.map(|_| oidc)
    }

    /// One that has no keys until it is [given](Self::set_keys) some.
    pub fn new(issuer: &str, audience: &str) -> Self {
        Self {
            issuer: issuer.into(),
            audience: audience.into(),
            source: None,
            state: Mutex::default(),
            wanted: Notify::new(),
        }
    }

    /// Replaces the keys with those of a JSON Web Key Set, and says whether that is a change.
    pub fn set_keys(&self, jwks: &[u8]) -> Result<bool, Error> {
        let keys = KeySet::parse(jwks).ok_or(Error::Provider("publishes no signing key that can be used".into()))?;
        let published: serde_json::Value = serde_json::from_slice(jwks).unwrap_or_default();
        let state = &mut *self.state.lock();
        let changed = state.published != published;
        if changed {
            *state = State { published, keys, verdicts: HashMap::new() };
        }
        Ok(changed)
    }

    /// Fetches the keys again, and says whether they have changed.
    pub async fn refresh(&self) -> Result<bool, Error> {
        let Some((fetcher, url)) = &self.source else { return Ok(false) };
        self.set_keys(&fetcher.get(url, DOCUMENT_BYTES).await?)
    }

    /// Follows the provider's key rotations for ever, and `report`s each fetch. While fetches fail the old keys hold.
    pub async fn follow(&self, report: impl Fn(Result<bool, Error>)) {
        loop {
            _ = timeout(PERIOD, self.wanted.notified()).await;
            report(self.refresh().await);
            sleep(REST).await;
        }
    }

    /// Checks that a token is `peer`'s, and valid at `now`.
    pub fn check(&self, token: &str, peer: &PeerId, now: Millis) -> Result<Arc<Token>, Error> {
        let State { keys, verdicts, .. } = &mut *self.state.lock();
        let verdict = verdicts.get(token).cloned().unwrap_or_else(|| {
            let verdict =
                verify(token, keys.keys(), Some(&self.issuer), &[&self.audience]).map(|it| Arc::new(Token(it)));
            if verdicts.len() >= CACHED_TOKENS {
                verdicts.retain(|_, verdict| verdict.as_ref().is_ok_and(|token| now < token.expires()));
            }
            verdicts.extend(
                (verdicts.len() < CACHED_TOKENS && token.len() <= 4096).then(|| (token.into(), verdict.clone())),
            );
            verdict
        });
        let token = verdict.inspect_err(|error| self.heed(error))?;
        match &token.0.rest.agentspaces_peer {
            Some(named) if named == peer.as_str() => token.0.check_dates(now).map(|()| token.clone()),
            Some(_) => Err(Error::Token("is for another peer")),
            None => Err(Error::Token("has no `agentspaces_peer` claim")),
        }
    }

    /// Checks that a token is the provider's, for this audience, and valid at `now`, whoever shows it.
    pub fn verify(&self, token: &str, now: Millis) -> Result<(), Error> {
        let keys = self.state.lock().keys.clone();
        let claims = verify::<Unread>(token, keys.keys(), Some(&self.issuer), &[&self.audience]);
        claims.inspect_err(|error| self.heed(error))?.check_dates(now)
    }

    fn heed(&self, error: &Error) {
        if *error == Error::UnknownKey {
            self.wanted.notify_one();
        }
    }
}

impl Token {
    /// When it expires.
    pub fn expires(&self) -> Millis {
        self.0.expires()
    }

    /// Whether its scopes cover an operation.
    pub fn allows(&self, operation: Operation, scope: &str) -> bool {
        let tails =
            self.0.rest.scope.split(' ').filter_map(|it| it.strip_prefix("aspace:")?.strip_prefix(operation.word()));
        tails.into_iter().any(|tail| tail.is_empty() || tail.strip_prefix(':') == Some(scope))
    }
}

impl Authorizer for Oidc {
    fn permits(&self, subject: &Subject<'_>, operation: Operation, scope: &str, now: Millis) -> bool {
        let token = subject.hints.get(TOKEN_HINT).and_then(|token| self.check(token, subject.peer, now).ok());
        token.is_some_and(|token| token.allows(operation, scope))
    }

    fn rule(&self, _: Operation, _: &str) -> String {
        format!("oidc {:?} {:?}", self.issuer, self.audience)
    }
}

impl Validator for Oidc {
    fn admits(&self, ad: &PeerAd, now: Millis) -> bool {
        ad.hints.get(TOKEN_HINT).is_some_and(|token| self.check(token, &ad.issuer, now).is_ok())
    }
}

impl fmt::Debug for Oidc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Oidc").field("issuer", &self.issuer).field("audience", &self.audience).finish_non_exhaustive()
    }
}
