//! The `[a2a]` table of a peer's settings.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use as_govern::callers::{self, DEFAULT_WORKSPACE};
use as_govern::data::{AssetGrant, Grant};
use as_govern::listener::Tls;
use as_govern::{Rules, check_name};
use serde::{Deserialize, Serialize};

use crate::Error;

/// A turn that lasted longer could outlive the key that signed it.
pub(crate) const LONGEST_KEEP: Duration = Duration::from_hours(7 * 24);
const SHORTEST_KEEP: Duration = Duration::from_mins(1);

/// How a cell runs. Give every replica the same, but for its own addresses and files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Where this replica listens, as `HOST:PORT`. Without it the peer is no replica.
    pub listen: Option<String>,
    /// The URL that callers use, where that differs.
    pub public_url: Option<String>,
    /// A proxy at `public_url` ends TLS, so plain HTTP may be served beyond loopback.
    pub behind_proxy: bool,
    /// Serves HTTPS.
    pub tls: Option<Tls>,
    /// The cell's name within its fleet.
    pub cell: String,
    /// Where the cell is, for the workspaces that must stay somewhere.
    pub region: Option<String>,
    /// The published agent's name.
    pub name: String,
    /// What it does.
    pub description: String,
    /// Its version.
    pub version: String,
    /// The SPIFFE trust domain of the cell's own issuer. By default it is made from the cell's name and the group's id.
    pub trust_domain: Option<String>,
    /// Whether callers may ask for push notifications.
    pub push: bool,
    /// Whom it believes.
    pub callers: callers::Settings,
    /// The rules of the value gate.
    pub rules: Rules,
    /// How long a task may wait for a worker, and can be read.
    #[serde(with = "humantime_serde")]
    pub keep: Duration,
    /// How many records this replica's ledger keeps, if not all.
    pub ledger_records: Option<NonZeroU64>,
    /// The tenants. With none listed there is one, called `default`.
    pub workspaces: BTreeMap<String, Workspace>,
    /// The most unfinished tasks that this replica accepts.
    pub max_open: usize,
    /// The most that it accepts from one caller.
    pub max_open_per_caller: usize,
    /// The largest request.
    pub max_request_bytes: usize,
    /// How many delegations run at once before new ones are slowed.
    pub outbound_ease: usize,
    /// The private or plain-HTTP targets that webhooks and remote agents may have: `HOST`, `HOST:PORT` or a CIDR range.
    pub allow_targets: Vec<String>,
    /// A PEM file of the roots of those targets' certificates, if they are not the system's.
    pub target_roots: Option<PathBuf>,
}

/// One tenant.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Workspace {
    /// It is resident only on a cell in this region.
    pub residency: Option<String>,
    /// The skill of a message that names none. By default it is the first that was exposed.
    pub default_skill: Option<String>,
    /// What callers may do with its data.
    pub grants: Vec<Grant>,
    /// What they may do with the fleet's assets.
    pub assets: Vec<AssetGrant>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: None,
            public_url: None,
            behind_proxy: false,
            tls: None,
            cell: "main".into(),
            region: None,
            name: "AgentSpaces agent".into(),
            description: "An agent served by an AgentSpaces fleet".into(),
            version: "1.0.0".into(),
            trust_domain: None,
            push: true,
            callers: callers::Settings::default(),
            rules: Rules::default(),
            keep: LONGEST_KEEP,
            ledger_records: None,
            workspaces: BTreeMap::new(),
            max_open: 10_000,
            max_open_per_caller: 2_000,
            max_request_bytes: 16 << 20,
            outbound_ease: 32,
            allow_targets: Vec::new(),
            target_roots: None,
        }
    }
}

impl Settings {
    /// Makes relative paths start from `base`.
    pub fn anchor(&mut self, base: &Path) {
        self.callers.anchor(base);
        self.tls.iter_mut().for_each(|tls| tls.anchor(base));
        self.target_roots.iter_mut().for_each(|path| *path = base.join(&*path));
    }

    /// The workspaces that this cell hosts.
    pub(crate) fn resident(&self) -> BTreeMap<String, Workspace> {
        if self.workspaces.is_empty() {
            return [(DEFAULT_WORKSPACE.into(), Workspace::default())].into();
        }
        let mut resident = self.workspaces.clone();
        resident.retain(|_, workspace| workspace.residency.is_none() || workspace.residency == self.region);
        resident
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.workspaces.keys().try_for_each(|name| check_name("a workspace", name))?;
        self.callers.check()?;
        let is_domain =
            |text: &str| text.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_'));
        let listed: Vec<_> = self.workspaces.keys().map(String::as_str).collect();
        let rules = self.rules.fault(if listed.is_empty() { &[DEFAULT_WORKSPACE] } else { &listed });
        let fault = match self.public_url.as_deref().map(str::parse::<hyper::Uri>) {
            Some(url) if !url.as_ref().is_ok_and(|it| matches!(it.scheme_str(), Some("http" | "https"))) => {
                "`public-url` is not an http or https URL"
            }
            None if self.behind_proxy => "`behind-proxy` needs `public-url`, which is where the proxy is",
            _ if self.tls.is_none() && !self.callers.authorities.is_empty() => {
                "client certificates can be checked only where the gateway itself serves HTTPS; add [a2a.tls]"
            }
            _ if !(SHORTEST_KEEP..=LONGEST_KEEP).contains(&self.keep) => "`keep` is from 1m to 7d",
            _ if self.resident().is_empty() => "no workspace is resident on this cell; check `region`",
            _ if !self.trust_domain.as_deref().is_none_or(is_domain) => {
                "`trust-domain` may hold only lower-case letters, digits, `.`, `-` and `_`"
            }
            _ if [&self.name, &self.description, &self.version].iter().any(|text| text.is_empty()) => {
                "`name`, `description` and `version` cannot be empty"
            }
            _ => match &rules {
                Some(fault) => fault,
                None => return Ok(()),
            },
        };
        Err(Error::Invalid(format!("in [a2a], {fault}")))
    }
}
