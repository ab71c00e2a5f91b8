//! The `[http]` table of a peer's settings.

use std::path::Path;
use std::time::Duration;

use as_govern::listener::Listening;
use as_space::MAX_PAYLOAD_BYTES;
use serde::Deserialize;

use crate::{Error, Tls};

const MAX_CONNECTIONS: usize = 1 << 20;
const MAX_PATIENCE: Duration = Duration::from_hours(24);

/// Where and how the API is served.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Where it listens, as `HOST:PORT`.
    pub listen: Option<String>,
    /// The scheme, host and port that callers use, where that host is a name other than `localhost` and `listen`'s.
    pub public_url: Option<String>,
    /// A proxy at `public_url` ends TLS, so plain HTTP may be served beyond loopback.
    pub behind_proxy: bool,
    /// Serves HTTPS.
    pub tls: Option<Tls>,
    /// Refuses whatever would change anything, whatever the token.
    pub read_only: bool,
    /// The largest body, or in JSON Lines the longest line.
    pub max_entry_bytes: usize,
    /// The most connections at once; further ones wait. Keep it well under the process's limit on open files.
    pub max_connections: usize,
    /// How long a caller may be silent in the middle of a request, or leave an answer unread, or stay idle.
    #[serde(with = "humantime_serde")]
    pub patience: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: None,
            public_url: None,
            behind_proxy: false,
            tls: None,
            read_only: false,
            max_entry_bytes: 64 << 20,
            max_connections: 512,
            patience: Duration::from_secs(30),
        }
    }
}

impl Settings {
    /// The usual settings, for this address.
    pub fn on(address: &str) -> Self {
        Self { listen: Some(address.into()), ..Self::default() }
    }

    /// Makes relative paths start from `base`.
    pub fn anchor(&mut self, base: &Path) {
        self.tls.iter_mut().for_each(|tls| tls.anchor(base));
    }

    pub(crate) fn listening(&self) -> Result<Listening<'_>, Error> {
        let invalid = |fault: String| Err(Error::Invalid(format!("the HTTP API needs {fault}")));
        let Some(address) = &self.listen else { return invalid("an address to listen on; give --http ADDR".into()) };
        if self.behind_proxy && self.public_url.is_none() {
            return invalid("its proxy's URL; set `public-url` under [http]".into());
        } else if !(1..=MAX_CONNECTIONS).contains(&self.max_connections) {
            return invalid(format!("a `max-connections` from 1 to {MAX_CONNECTIONS}"));
        } else if !(1..=MAX_PAYLOAD_BYTES).contains(&self.max_entry_bytes) {
            return invalid(format!("a `max-entry-bytes` from 1 to {MAX_PAYLOAD_BYTES}"));
        } else if !(Duration::from_millis(1)..=MAX_PATIENCE).contains(&self.patience) {
            return invalid("a `patience` from 1ms to 24h".into());
        }
        Ok(Listening {
            door: "the HTTP API",
            table: "http",
            address,
            tls: self.tls.as_ref(),
            authorities: Vec::new(),
            behind_proxy: self.behind_proxy,
            connections: self.max_connections,
            patience: self.patience,
        })
    }
}
