//! From a credential to the actor that it stands for.

mod certificates;
mod keys;
mod settings;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use as_auth::{KeySet, Oidc};
use as_fetch::Fetcher;
use futures_util::future::join_all;
use rustls::pki_types::CertificateDer;
use rustls::server::danger::ClientCertVerifier;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub(crate) use self::certificates::client_verifier;
pub use self::keys::ApiKey;
pub use self::settings::{Authority, Bundle, DEFAULT_WORKSPACE, Known, Mode, Provider, Settings};
use crate::{Error, PublishedKey, Records, check_name};

const MAX_PRINCIPAL_BYTES: usize = 400;

/// An entity of the directory, acting in one workspace.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Actor {
    /// Its name in the directory, or what its credential proves.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// The workspace that its credential names.
    pub workspace: String,
}

/// The kinds of entity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Another party's agent.
    Agent,
    /// One of the fleet's own agents, or an operator who acts as one.
    Member,
}

/// What a request shows.
#[derive(Clone, Copy)]
pub enum Credential<'a> {
    /// An API key.
    ApiKey(&'a str),
    /// An identity provider's token, or a JWT-SVID.
    Token(&'a str),
    /// A client's certificates, leaf first, whose key a handshake has proved.
    Certificates(&'a [CertificateDer<'static>]),
}

/// Why a request has no actor.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Denied {
    /// Its credential proves nothing, for the reason given.
    Unverified(String),
    /// Its caller is verified, and is not in the directory.
    Unlisted(Actor),
}

/// The chain of verifiers, and the directory.
pub struct Callers {
    settings: Settings,
    records: Records,
    trust_domain: String,
    /// What the `aud` of a workload token may be.
    audiences: [String; 2],
    providers: Vec<Oidc>,
    bundles: BTreeMap<String, KeySet>,
    authorities: Vec<Arc<dyn ClientCertVerifier>>,
    signing_keys: BTreeMap<String, KeySet>,
}

/// What a credential proves, and the workspace that it names.
type Proof = (String, String);

impl Callers {
    /// Builds every verifier, or none. The door is at `url`, and issues workload tokens in `trust_domain`.
    pub async fn build(settings: Settings, records: Records, trust_domain: &str, url: &str) -> Result<Self, Error> {
        let mut providers = Vec::new();
        for Provider { issuer, audience, jwks_url, .. } in settings.providers.values() {
            let fetcher = Fetcher::new(&[]).map_err(as_auth::Error::from)?;
            providers.push(Oidc::discover(issuer, audience, jwks_url.as_deref(), fetcher).await?);
        }
        let keys = |name: &String, path: &Path| {
            let keys = KeySet::parse(as_identity::files::text(path).map_err(Error::file(path))?.as_bytes());
            Ok::<_, Error>((
                name.clone(),
                keys.ok_or_else(|| Error::file(path)("it is no key set with a signing key"))?,
            ))
        };
        let signers = settings.known.iter().filter_map(|(name, it)| Some(keys(name, it.signing_keys.as_ref()?)));
        Ok(Self {
            signing_keys: signers.collect::<Result<_, _>>()?,
            bundles: settings.bundles.iter().map(|(domain, it)| keys(domain, &it.file)).collect::<Result<_, _>>()?,
            authorities: settings.authorities.values().map(|it| client_verifier([it])).collect::<Result<_, _>>()?,
            audiences: [url.into(), format!("spiffe://{trust_domain}")],
            trust_domain: trust_domain.into(),
            providers,
            records,
            settings,
        })
    }

    /// Follows the identity providers' keys, for as long as there are any.
    pub async fn follow(&self) {
        let report = |fetched: Result<bool, as_auth::Error>| {
            _ = fetched.inspect_err(|error| self.records.group().local().notice(error.to_string()));
        };
        join_all(self.providers.iter().map(|provider| provider.follow(report))).await;
    }

    /// The actor that a credential stands for.
    pub fn authenticate(&self, credential: Credential<'_>) -> Result<Actor, Denied> {
        let proof = match credential {
            Credential::ApiKey(secret) => ApiKey::find(&self.records, secret)
                .filter(|_| self.settings.api_keys)
                .map(|key| (key.name, key.workspace))
                .ok_or("the API key is unknown or revoked".into()),
            Credential::Token(token) => self.check_token(token),
            Credential::Certificates(chain) => self.check_certificates(chain),
        };
        let (principal, workspace) = proof.map_err(Denied::Unverified)?;
        if principal.len() > MAX_PRINCIPAL_BYTES || principal.contains(char::is_control) {
            return Err(Denied::Unverified("the credential's subject is not a usable name".into()));
        }
        check_name("a workspace", &workspace).map_err(|error| Denied::Unverified(error.to_string()))?;
        let mut known = self.settings.known.iter();
        let name = known.find(|(name, it)| **name == principal || it.principals.contains(&principal)).map(|it| it.0);
        let actor = Actor { name: name.cloned().unwrap_or(principal), kind: Kind::Agent, workspace };
        if name.is_none() && self.settings.mode == Mode::Allowlist { Err(Denied::Unlisted(actor)) } else { Ok(actor) }
    }

    /// Whether `signature`, a detached JWS, is of `message` by one of the actor's signing keys.
    pub fn has_signed(&self, actor: &Actor, message: &[u8], signature: &str) -> bool {
        let (keys, parts) = (self.signing_keys.get(&actor.name), signature.split_once(".."));
        keys.zip(parts).is_some_and(|(keys, (protected, signature))| keys.has_signed(protected, message, signature))
    }

    fn check_token(&self, token: &str) -> Result<Proof, String> {
        let stated: Map<_, _> = as_auth::unverified_claims(token).map_err(|error| error.to_string())?;
        let claim = |name: &str| stated.get(name).and_then(Value::as_str);
        let (subject, now) = (claim("sub").ok_or("the token has no subject")?, self.records.group().local().wall());
        let mut providers = self.settings.providers.iter().zip(&self.providers);
        if let Some(((name, provider), oidc)) = providers.find(|((_, it), _)| claim("iss") == Some(&it.issuer)) {
            oidc.verify(token, now).map_err(|error| error.to_string())?;
            let workspace = provider.workspace_claim.as_deref().map_or(Some(provider.workspace.as_str()), claim);
            return Ok((format!("oidc:{name}:{subject}"), workspace.ok_or("the token names no workspace")?.into()));
        }
        let unknown = "the token is from no issuer that is enabled here";
        let (domain, path) = subject.strip_prefix("spiffe://").and_then(|it| it.split_once('/')).ok_or(unknown)?;
        let (keys, workspace) = if domain == self.trust_domain {
            let keys: Vec<_> = PublishedKey::current(&self.records).iter().map(PublishedKey::workload_jwk).collect();
            (KeySet::parse(json!({ "keys": keys }).to_string().as_bytes()), path.split('/').next())
        } else {
            (self.bundles.get(domain).cloned(), self.settings.bundles.get(domain).map(|it| it.workspace.as_str()))
        };
        let (keys, workspace) = keys.zip(workspace).ok_or(unknown)?;
        keys.verify(token, &self.audiences.each_ref().map(String::as_str), now).map_err(|error| error.to_string())?;
        Ok((subject.into(), workspace.into()))
    }

    fn check_certificates(&self, chain: &[CertificateDer<'static>]) -> Result<Proof, String> {
        let (now, mut all) =
            (self.records.group().local().wall(), self.settings.authorities.iter().zip(&self.authorities));
        let proof = all.find_map(|((name, authority), verifier)| {
            Some((format!("x509:{name}:{}", certificates::name(&**verifier, chain, now)?), authority.workspace.clone()))
        });
        proof.ok_or("the client certificate is not trusted, or names nobody".into())
    }
}
