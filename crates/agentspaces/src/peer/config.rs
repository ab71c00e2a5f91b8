//! A peer's settings, as `aspace.toml` spells them.

use std::collections::BTreeMap;

use as_space::{Settings, SpaceSettings};
use as_store::{Batch, Store, VITAL};
use as_wire::payload;
use serde::{Deserialize, Serialize};

use super::Error;

const DEFAULT_LISTEN: &str = "tls://127.0.0.1:0";

/// What a new home's `aspace.toml` holds.
pub(super) const TEMPLATE: &str = r#"# This peer's settings. Options of `aspace up` override them.
# Addresses set in neither place are those of the last run.

# listen = ["tls://127.0.0.1:0"]     # [] listens nowhere
# advertise = ["tls://host:7460"]    # what others dial, where that differs
# open = false                       # serve a text-founded group beyond loopback
# plain = false                      # speak wire 3 with no extensions
# settle = "200ms"                   # a take's wait for rivals, where there can be any
# dispatch = true                    # grant the group's takes when this peer's turn comes

# [spaces.tasks]
# index = ["region"]                 # fields that filters look up rather than scan
# shard = ["region=eu"]              # hold only the entries with these tags
# auction = false                    # give each take to the lowest bid
# signing = "single"                 # "batched" is faster, and only our own peers can verify it
# read-only = false                  # refuse this peer's own writes and takes
"#;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config {
    pub(super) listen: Option<Vec<String>>,
    pub(super) advertise: Option<Vec<String>>,
    pub(super) open: Option<bool>,
    pub(super) plain: Option<bool>,
    pub(super) settle: Option<String>,
    pub(super) dispatch: Option<bool>,
    #[serde(skip)]
    pub(super) thin: bool,
    pub(super) spaces: BTreeMap<String, SpaceSettings>,
}

/// Kept so that a bare restart listens where the members expect it.
#[derive(Serialize, Deserialize)]
struct LastRun {
    listen: Option<Vec<String>>,
    advertise: Option<Vec<String>>,
    open: Option<bool>,
}

impl Config {
    /// These settings, with `weaker` filling the gaps.
    pub(super) fn or(self, mut weaker: Self) -> Self {
        weaker.spaces.extend(self.spaces);
        Self {
            listen: self.listen.or(weaker.listen),
            advertise: self.advertise.or(weaker.advertise),
            open: self.open.or(weaker.open),
            plain: self.plain.or(weaker.plain),
            settle: self.settle.or(weaker.settle),
            dispatch: self.dispatch.or(weaker.dispatch),
            thin: self.thin,
            spaces: weaker.spaces,
        }
    }

    /// What was advertised or opened belongs to the addresses that it was said of, so it all returns or none does.
    pub(super) fn or_last_run(self, store: &dyn Store) -> Result<Self, Error> {
        let stored =
            store.get(last_run_key().as_bytes()).map_err(as_node::Error::from)?.filter(|_| self.listen.is_none());
        let Some(bytes) = stored else { return Ok(self) };
        let damaged = |error: as_wire::Error| as_node::Error::from(as_store::Error::Damaged(error.to_string()));
        let LastRun { listen, advertise, open } = payload::decode(&bytes).map_err(damaged)?;
        Ok(self.or(Self { listen, advertise, open, ..Self::default() }))
    }

    pub(super) async fn save_as_last_run(&self, store: &dyn Store) -> Result<(), Error> {
        let last_run = LastRun { listen: self.listen.clone(), advertise: self.advertise.clone(), open: self.open };
        let mut batch = Batch::default();
        batch.put(last_run_key(), payload::encode(&last_run).expect("lists of text always encode"));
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
        let listen = endpoints(self.listen.as_deref().unwrap_or(&[DEFAULT_LISTEN.into()]))?;
        let advertise = endpoints(self.advertise.as_deref().unwrap_or_default())?;
        if listen.is_empty() && !advertise.is_empty() {
            return Err(Error::Setting(
                "a peer that listens nowhere has nothing to advertise; give it an address to listen on".into(),
            ));
        }
        Ok(as_node::Config { listen, advertise, plain: self.plain == Some(true), ..as_node::Config::default() })
    }

    pub(super) fn settings(&self) -> Result<Settings, Error> {
        let unreadable = |error| Error::Setting(format!("`settle` is not a duration like 200ms: {error}"));
        let settle = self.settle.as_deref().map(humantime::parse_duration).transpose().map_err(unreadable)?;
        let usual = Settings::default();
        let (settle, dispatch) = (settle.unwrap_or(usual.settle), self.dispatch.unwrap_or(usual.dispatch));
        Ok(Settings { settle, dispatch, thin: self.thin, spaces: self.spaces.clone(), ..usual })
    }
}

fn last_run_key() -> String {
    format!("{VITAL}last-run")
}
