//! Whom a door believes, as a settings file spells it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Error, check_name};

/// The workspace of a credential that is given no other.
pub const DEFAULT_WORKSPACE: &str = "default";

/// The credentials that count, beside the door's own workload tokens, and who holds them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Whether API keys count.
    pub api_keys: bool,
    /// Which verified callers are let in.
    pub mode: Mode,
    /// The directory, by name.
    pub known: BTreeMap<String, Known>,
    /// Identity providers, by a name of the operator's choice. With none, their tokens are off.
    pub providers: BTreeMap<String, Provider>,
    /// Other parties' pinned SPIFFE bundles, by trust domain.
    pub bundles: BTreeMap<String, Bundle>,
    /// Issuers of client certificates, by a name of the operator's choice.
    pub authorities: BTreeMap<String, Authority>,
}

/// Which verified callers are let in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// All of them. One that is not in the directory goes by the name that its credential proves.
    #[default]
    Permissive,
    /// Only those in the directory.
    Allowlist,
}

/// A caller in the directory. The API keys that have its name are its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Known {
    /// What its other credentials prove: `oidc:PROVIDER:SUBJECT`, `x509:AUTHORITY:NAME`, or a SPIFFE id.
    pub principals: Vec<String>,
    /// A JWKS file of the keys with which it may sign messages.
    pub signing_keys: Option<PathBuf>,
}

/// An OpenID Connect identity provider.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Provider {
    /// Its URL, exactly as its tokens give it.
    pub issuer: String,
    /// What a token's `aud` must include.
    pub audience: String,
    /// Where its keys are, if it has no discovery document.
    pub jwks_url: Option<String>,
    /// The workspace of its tokens.
    #[serde(default = "default_workspace")]
    pub workspace: String,
    /// Or the claim in which each token must name its own.
    pub workspace_claim: Option<String>,
}

/// The keys of another party's trust domain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    /// A file with the bundle.
    pub file: PathBuf,
    /// The workspace of its workloads.
    #[serde(default = "default_workspace")]
    pub workspace: String,
}

/// An issuer of client certificates.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Authority {
    /// A PEM file of its root certificates.
    pub roots: PathBuf,
    /// A PEM file of its revocation lists.
    pub crls: Option<PathBuf>,
    /// The workspace of its certificates.
    #[serde(default = "default_workspace")]
    pub workspace: String,
}

impl Default for Settings {
    fn default() -> Self {
        let (mode, known, providers, bundles, authorities) = Default::default();
        Self { api_keys: true, mode, known, providers, bundles, authorities }
    }
}

impl Settings {
    /// Checks the names, so that none can pass for another's principal.
    pub fn check(&self) -> Result<(), Error> {
        self.known.keys().try_for_each(|name| check_name("a caller", name))?;
        self.providers.keys().chain(self.authorities.keys()).try_for_each(|name| check_name("an issuer", name))
    }

    /// Makes relative paths start from `base`.
    pub fn anchor(&mut self, base: &Path) {
        let of_known = self.known.values_mut().flat_map(|it| &mut it.signing_keys);
        let of_bundles = self.bundles.values_mut().map(|it| &mut it.file);
        let of_authorities = self.authorities.values_mut().flat_map(|it| it.crls.iter_mut().chain([&mut it.roots]));
        of_known.chain(of_bundles).chain(of_authorities).for_each(|path| *path = base.join(&*path));
    }
}

fn default_workspace() -> String {
    DEFAULT_WORKSPACE.into()
}
