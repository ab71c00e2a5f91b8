//! The `[security]` table of a peer's settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// How a peer proves who it is, and whom it believes. Give every member the same, but for its own files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Security {
    /// With none it is as `mtls`, but also uses the `tcp` and `ws` addresses that it is given.
    pub profile: Option<Profile>,
    /// Gives each of this peer's agents a certified key of its own to sign with. What an agent signs then carries its
    /// certificate, which every replica checks. With `seal` and grants too, it costs up to a fifth of the task rate.
    pub agent_keys: bool,
    /// Seals payloads with a content key. Set it on the founder; its tickets tell the others.
    ///
    /// Each write and read then encrypts or decrypts, and the dispatcher cannot match on fields, so each worker does.
    pub seal: bool,
    /// A file with a content key in base64, to share with peers in other languages. It implies `seal`.
    pub content_key_file: Option<PathBuf>,
    /// The longest that one content key is used, such as `7d`.
    pub rotate_every: Option<String>,
    /// The id of the peer that may revoke and rotate in a text-founded group.
    pub founder: Option<String>,
    /// Under `operation` or `operation:scope`, the only peers and agents that may do it.
    pub grants: BTreeMap<String, Vec<String>>,
    /// The web pages, such as `https://app.example.com`, whose scripts may call a `ws` or `wss` listener.
    pub allowed_origins: Vec<String>,
    /// The identity provider of the `mtls-oidc` and `zero-trust` profiles.
    pub oidc: Option<OidcSettings>,
    /// The authority that issues every member's channel certificate.
    pub ca: Option<CaSettings>,
}

/// A transport, a proof for frames and an authorizer that go together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    /// Plain TCP on loopback with session tags, and grants.
    DevLocal,
    /// TLS that must attest the far end, and grants.
    Mtls,
    /// The same with an identity provider's tokens in place of grants.
    MtlsOidc,
    /// That, with every frame signed as well, which costs a signature and a check for each.
    ZeroTrust,
}

/// An OpenID Connect identity provider, and where this peer gets its token.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct OidcSettings {
    /// Its URL, exactly as its tokens give it.
    pub issuer: String,
    /// What a token's `aud` must include.
    pub audience: String,
    /// Where its keys are, if it has no discovery document.
    pub jwks_url: Option<String>,
    /// A PEM file of the roots of its HTTPS certificate, if they are not the system's.
    pub roots: Option<PathBuf>,
    /// A file that holds this peer's token. It is read again as it changes.
    pub token_file: Option<PathBuf>,
    /// Or a program and its arguments, which prints a token for the peer in `ASPACE_PEER`. It is run again at half-life.
    pub token_command: Option<Vec<String>>,
    /// A valid token, in place of a ticket, admits a peer to the group.
    #[serde(default)]
    pub admit: bool,
}

/// A certificate authority, and this peer's certificate from it. The files are read again as they change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct CaSettings {
    /// A PEM file of its root certificates.
    pub roots: PathBuf,
    /// A PEM file of this peer's certificate, and then any intermediates.
    pub certificate: PathBuf,
    /// A PEM file of that certificate's key.
    pub key: PathBuf,
    /// The files or URLs of its revocation lists.
    #[serde(default)]
    pub crls: Vec<String>,
    /// The URL of its OCSP responder.
    pub ocsp: Option<String>,
    /// How often the files, the lists and the responder are consulted: `1m` by default, and at least `1s`.
    pub refresh: Option<String>,
}

impl Security {
    /// Makes relative paths start from `base`.
    pub(super) fn anchor(&mut self, base: &Path) {
        let of_oidc = self.oidc.iter_mut().flat_map(|it| it.roots.iter_mut().chain(&mut it.token_file));
        self.content_key_file.iter_mut().chain(of_oidc).for_each(|path| *path = base.join(&*path));
        if let Some(CaSettings { roots, certificate, key, crls, .. }) = &mut self.ca {
            [roots, certificate, key].into_iter().for_each(|path| *path = base.join(&*path));
            crls.iter_mut()
                .filter(|list| !is_url(list))
                .for_each(|list| *list = base.join(&*list).display().to_string());
        }
    }

    /// What is wrong with them taken together, if anything.
    pub(super) fn contradiction(&self) -> Option<&'static str> {
        let by_token = matches!(self.profile, Some(Profile::MtlsOidc | Profile::ZeroTrust));
        Some(match &self.oidc {
            None if by_token => {
                "this profile needs an identity provider; add [security.oidc] with `issuer` and `audience`"
            }
            Some(_) if !by_token => "[security.oidc] counts only with the profile mtls-oidc or zero-trust; set one",
            Some(_) if !self.grants.is_empty() => {
                "tokens decide under this profile, so [security.grants] would not count; remove it"
            }
            Some(OidcSettings { token_file: Some(_), token_command: Some(_), .. }) => {
                "set `token-file` or `token-command`, not both"
            }
            _ if self.ca.is_some() && self.profile == Some(Profile::DevLocal) => {
                "dev-local uses no TLS, so [security.ca] would not count; use mtls"
            }
            _ => return None,
        })
    }

    /// Whether it speaks only the transports that attest, and hears only those whom they do.
    pub(super) fn requires_attestation(&self) -> bool {
        self.ca.is_some() || self.profile.is_some_and(|profile| profile != Profile::DevLocal)
    }
}

impl FromStr for Profile {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        as_wire::payload::Value::Text(name.into())
            .to()
            .map_err(|_| "the profiles are dev-local, mtls, mtls-oidc and zero-trust")
    }
}

pub(super) fn is_url(text: &str) -> bool {
    text.contains("://")
}
