//! A peer's settings, as `aspace.toml` spells them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use as_cap_keywrap::Rotation;
use as_space::{Admission, Settings, SpaceSettings};
use as_store::{Batch, Store, VITAL};
use as_wire::ad::Role;
use as_wire::payload;
use serde::{Deserialize, Serialize};

use super::backup::RESTORED;
use super::finding::Finding;
use super::home::unusable;
use super::spelling::{Fault, Variables};
use super::{Error, Profile, Security};

/// What a new home's `aspace.toml` holds.
pub(super) const TEMPLATE: &str = r#"# This peer's settings. Options of `aspace up` override them, and so do variables such as ASPACE__SECURITY__PROFILE.
# Addresses set in neither place are those of the last run.

# listen = ["tls://127.0.0.1:0"]     # [] listens nowhere
# advertise = ["tls://host:7460"]    # what others dial, where that differs
# roles = []                         # "relay", "rendezvous": what it offers the group
# open = false                       # serve a text-founded group beyond loopback
# plain = false                      # speak wire 3 with no extensions
# settle = "200ms"                   # a take's wait for rivals, where there can be any
# dispatch = true                    # grant the group's takes when this peer's turn comes

# The table `bootstrap` finds the group through DNS, a beacon or multicast; see docs/bootstrap.md.

# [security]
# profile = "mtls"                   # or dev-local, mtls-oidc, zero-trust
# agent-keys = false                 # each agent signs with a certified key of its own
# seal = false                       # encrypt payloads; set it on the founder
# rotate-every = "7d"                # the longest that one content key is used

# [spaces.tasks]
# admission = "group"                # or allowlist, credential, authorizer
# index = ["region"]                 # fields that filters look up rather than scan
# shard = ["region=eu"]              # hold only the entries with these tags
# auction = false                    # give each take to the lowest bid
# ordered = false                    # have the log decide each take; unset, it follows the members
# signing = "single"                 # "batched" is faster, and only our own peers can verify it
# read-only = false                  # refuse this peer's own writes and takes

# [log]
# voters = []                        # the same three or five peers' ids on each of them; see `aspace id`
# election-timeout = "250ms"         # raise it where a round trip between voters takes over 60ms

# [find]
# embedder = "stems"                 # or hashing, as peers in other languages rank; or set `model` to a folder

# Tables such as `assets.orders.sqlite` serve a database or a web service to the fleet; see docs/connectors.md.

# [http]
# listen = "127.0.0.1:7470"          # serve the HTTP API and the console here
# read-only = false                  # refuse whatever would change anything

# [mcp]
# patience = "5s"                    # how long a model's call waits before it gets a task's id; see docs/mcp.md

# [a2a]
# listen = "127.0.0.1:8080"          # serve the A2A gateway here
# name = "AgentSpaces agent"         # what its card calls it
"#;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config {
    pub(super) listen: Option<Vec<String>>,
    pub(super) advertise: Option<Vec<String>>,
    pub(super) roles: Option<Vec<String>>,
    pub(super) open: Option<bool>,
    pub(super) plain: Option<bool>,
    pub(super) settle: Option<String>,
    pub(super) dispatch: Option<bool>,
    #[serde(skip)]
    pub(super) thin: bool,
    pub(super) bootstrap: Option<as_bootstrap::Settings>,
    pub(super) security: Option<Security>,
    /// In place of the one in `security`.
    #[serde(skip)]
    pub(super) profile: Option<Profile>,
    pub(super) spaces: BTreeMap<String, SpaceSettings>,
    pub(super) log: Option<Log>,
    pub(super) find: Option<Finding>,
    pub(super) assets: BTreeMap<String, as_connect::sources::Settings>,
    #[cfg(feature = "a2a")]
    pub(super) a2a: Option<as_a2a::Settings>,
    #[cfg(feature = "http")]
    pub(super) http: Option<as_http::Settings>,
    #[cfg(feature = "mcp")]
    pub(super) mcp: Option<as_mcp::Settings>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Log {
    voters: Vec<String>,
    generation: u32,
    election_timeout: Option<String>,
}

/// Kept so that a bare restart listens where the members expect it.
#[derive(Serialize, Deserialize)]
struct LastRun {
    listen: Option<Vec<String>>,
    advertise: Option<Vec<String>>,
    roles: Option<Vec<String>>,
    open: Option<bool>,
    profile: Option<Profile>,
}

impl Config {
    /// Reads a settings file. Paths in it start from its directory.
    pub(super) fn read(path: &Path, variables: &Variables) -> Result<Self, Error> {
        Self::parse(&std::fs::read_to_string(path).map_err(unusable(path))?, path, variables)
    }

    pub(super) fn parse(text: &str, path: &Path, variables: &Variables) -> Result<Self, Error> {
        let mut config: Self = variables.over(text).map_err(|fault| match fault {
            Fault::Text(cause) => unusable(path)(cause),
            Fault::Variable(cause) => Error::Setting(cause),
        })?;
        let folder = path.parent().unwrap_or(path);
        config.security.iter_mut().for_each(|security| security.anchor(folder));
        config.bootstrap.iter_mut().for_each(|bootstrap| bootstrap.anchor(folder));
        config.find.iter_mut().for_each(|find| find.anchor(folder));
        config.assets.values_mut().for_each(|asset| asset.anchor(folder));
        #[cfg(feature = "a2a")]
        config.a2a.iter_mut().for_each(|a2a| a2a.anchor(folder));
        #[cfg(feature = "http")]
        config.http.iter_mut().for_each(|http| http.anchor(folder));
        Ok(config)
    }

    /// These settings, with `weaker` filling the gaps.
    pub(super) fn or(self, mut weaker: Self) -> Self {
        weaker.spaces.extend(self.spaces);
        weaker.assets.extend(self.assets);
        Self {
            listen: self.listen.or(weaker.listen),
            advertise: self.advertise.or(weaker.advertise),
            roles: self.roles.or(weaker.roles),
            open: self.open.or(weaker.open),
            plain: self.plain.or(weaker.plain),
            settle: self.settle.or(weaker.settle),
            dispatch: self.dispatch.or(weaker.dispatch),
            thin: self.thin,
            bootstrap: self.bootstrap.or(weaker.bootstrap),
            security: self.security.or(weaker.security),
            profile: self.profile,
            spaces: weaker.spaces,
            log: self.log.or(weaker.log),
            find: self.find.or(weaker.find),
            assets: weaker.assets,
            #[cfg(feature = "a2a")]
            a2a: self.a2a.or(weaker.a2a),
            #[cfg(feature = "http")]
            http: self.http.or(weaker.http),
            #[cfg(feature = "mcp")]
            mcp: self.mcp.or(weaker.mcp),
        }
    }

    /// What was advertised, offered or opened belongs to the addresses that it was said of, so it all returns or none does.
    /// The profile returns unless another is named, so that a bare restart is never a weaker one.
    pub(super) fn or_last_run(mut self, store: &dyn Store) -> Result<Self, Error> {
        let Some(bytes) = store.get(last_run_key().as_bytes()).map_err(as_node::Error::from)? else { return Ok(self) };
        let damaged = |error: as_wire::Error| as_node::Error::from(as_store::Error::Damaged(error.to_string()));
        let LastRun { listen, advertise, roles, open, profile } = payload::decode(&bytes).map_err(damaged)?;
        self.profile = self.security().profile.or(profile);
        Ok(if self.listen.is_some() {
            self
        } else {
            self.or(Self { listen, advertise, roles, open, ..Self::default() })
        })
    }

    pub(super) fn security(&self) -> Security {
        let security = self.security.clone().unwrap_or_default();
        Security { profile: self.profile.or(security.profile), ..security }
    }

    pub(super) async fn save_as_last_run(&self, store: &dyn Store) -> Result<(), Error> {
        let last_run = LastRun {
            listen: self.listen.clone(),
            advertise: self.advertise.clone(),
            roles: self.roles.clone(),
            open: self.open,
            profile: self.security().profile,
        };
        let mut batch = Batch::default();
        batch.put(last_run_key(), payload::encode(&last_run).expect("lists of text always encode"));
        batch.delete(RESTORED);
        match store.commit(batch).await {
            Ok(()) | Err(as_store::Error::Unwritable(_)) => Ok(()),
            Err(error) => Err(as_node::Error::from(error).into()),
        }
    }

    pub(super) fn node(&self) -> Result<as_node::Config, Error> {
        let endpoints = |urls: &[String]| {
            let parse = |url: &String| url.parse().map_err(|error| Error::Setting(format!("`{url}` is {error}")));
            urls.iter().map(parse).collect::<Result<Vec<_>, _>>()
        };
        let dev_local = self.security().profile == Some(Profile::DevLocal);
        let usual = if dev_local { "tcp://127.0.0.1:0" } else { "tls://127.0.0.1:0" };
        let listen = endpoints(self.listen.as_deref().unwrap_or(&[usual.into()]))?;
        if let Some(exposed) = listen.iter().find(|it| dev_local && self.open != Some(true) && !as_ops::is_loopback(it))
        {
            return Err(Error::Setting(format!(
                "{exposed} is not loopback, and dev-local encrypts nothing; use mtls, or pass --open"
            )));
        }
        let advertise = endpoints(self.advertise.as_deref().unwrap_or_default())?;
        if listen.is_empty() && !advertise.is_empty() {
            return Err(Error::Setting(
                "a peer that listens nowhere has nothing to advertise; give it an address to listen on".into(),
            ));
        }
        let roles = self.roles.iter().flatten().map(|name| role(name)).collect::<Result<Vec<_>, _>>()?;
        if listen.is_empty() && !roles.is_empty() {
            return Err(Error::Setting(
                "a peer that listens nowhere cannot have a role; give it an address to listen on".into(),
            ));
        }
        Ok(as_node::Config { listen, advertise, roles, plain: self.plain == Some(true), ..as_node::Config::default() })
    }

    pub(super) fn settings(&self, admission: Admission) -> Result<Settings, Error> {
        let (usual, agent_keys) = (Settings::default(), self.security().agent_keys);
        let (settle, dispatch) =
            (duration("settle", &self.settle)?.unwrap_or(usual.settle), self.dispatch.unwrap_or(usual.dispatch));
        Ok(Settings { settle, dispatch, thin: self.thin, agent_keys, admission, spaces: self.spaces.clone() })
    }

    /// Those `given` in code, or else the table's.
    pub(super) fn log(&self, given: Option<as_cap_raft::Settings>) -> Result<as_cap_raft::Settings, Error> {
        let (Log { voters, generation, election_timeout }, usual) =
            (self.log.clone().unwrap_or_default(), as_cap_raft::Settings::default());
        let peer =
            |id: &String| id.parse().map_err(|_| Error::Setting(format!("`{id}`, under `voters`, is not a peer's id")));
        let voters = voters.iter().map(peer).collect::<Result<_, _>>()?;
        let election_timeout = duration("election-timeout", &election_timeout)?.unwrap_or(usual.election_timeout);
        let log = given.unwrap_or(as_cap_raft::Settings { voters, generation, election_timeout, ..usual });
        match self.spaces.iter().find(|(_, space)| space.ordered == Some(true) && log.voters.is_empty()) {
            Some((name, _)) => {
                Err(Error::Setting(format!("space {name:?} is ordered, so list the log's `voters` under `[log]`")))
            }
            None => Ok(log),
        }
    }

    pub(super) fn rotation(&self) -> Result<Rotation, Error> {
        match duration("rotate-every", &self.security().rotate_every)? {
            Some(every) if every < Duration::from_hours(1) => {
                Err(Error::Setting("`rotate-every` must be at least 1h, since a group can have only 4,096 keys".into()))
            }
            every => Ok(Rotation { every: every.unwrap_or(Rotation::default().every), ..Rotation::default() }),
        }
    }
}

pub(super) fn duration(key: &str, text: &Option<String>) -> Result<Option<Duration>, Error> {
    let unreadable = |error| Error::Setting(format!("`{key}` is not a duration like 200ms or 7d: {error}"));
    text.as_deref().map(humantime::parse_duration).transpose().map_err(unreadable)
}

fn role(name: &str) -> Result<Role, Error> {
    let known = [Role::Relay, Role::Rendezvous].into_iter().find(|role| role.as_str().eq_ignore_ascii_case(name));
    known.ok_or_else(|| Error::Setting(format!("`{name}` is not a role; the roles are relay and rendezvous")))
}

fn last_run_key() -> String {
    format!("{VITAL}last-run")
}
