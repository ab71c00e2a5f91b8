//! This peer's token from its identity provider, kept fresh.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use as_auth::Oidc;
use as_fetch::Fetcher;
use as_node::{Clock, Local, SystemClock};
use as_wire::{Millis, PeerId};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Error, OidcSettings, files};

const LOOK: Duration = Duration::from_secs(2);
const COMMAND_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Tokens {
    pub(super) oidc: Arc<Oidc>,
    settings: OidcSettings,
    peer: PeerId,
    /// It also counts as changed when the provider's keys have.
    pub(super) own: watch::Sender<Option<String>>,
}

impl Tokens {
    pub(super) async fn start(settings: OidcSettings, peer: &PeerId) -> Result<Self, Error> {
        let roots = settings.roots.as_deref().map(files::certificates).transpose()?.unwrap_or_default();
        let fetcher = Fetcher::new(&roots).map_err(as_auth::Error::from).map_err(failed)?;
        let oidc = Oidc::discover(&settings.issuer, &settings.audience, settings.jwks_url.as_deref(), fetcher).await;
        let tokens =
            Self { oidc: oidc.map_err(failed)?.into(), settings, peer: peer.clone(), own: watch::Sender::new(None) };
        tokens.renew().await.map(|_| tokens)
    }

    /// Follows the provider's keys, and this peer's token, for ever.
    pub(super) async fn keep(self: Arc<Self>, local: Arc<Local>) {
        let keys = self.oidc.follow(|fetched| match fetched {
            Ok(changed) => _ = self.own.send_if_modified(|_| changed),
            Err(error) => local.notice(failed(error).to_string()),
        });
        let token = async {
            let mut due = self.half_life();
            loop {
                sleep(LOOK).await;
                if self.settings.token_file.is_some() || SystemClock.now() >= due || self.expires().is_none() {
                    match self.renew().await {
                        Ok(()) => due = self.half_life(),
                        Err(error) => local.notice(error.to_string()),
                    }
                }
            }
        };
        tokio::join!(keys, token);
    }

    async fn renew(&self) -> Result<(), Error> {
        let Some(token) = self.obtain().await? else { return Ok(()) };
        let check = || self.oidc.check(&token, &self.peer, SystemClock.now());
        if matches!(check(), Err(as_auth::Error::UnknownKey)) && self.oidc.refresh().await.map_err(failed)? {
            self.own.send_modify(|_| {});
        }
        check().map_err(|error| {
            Error::Setting(format!("{error}; it must be one for {} from [security.oidc]", self.peer))
        })?;
        self.own.send_if_modified(|own| own.replace(token.clone()) != Some(token));
        Ok(())
    }

    async fn obtain(&self) -> Result<Option<String>, Error> {
        let Some(words) = &self.settings.token_command else {
            return self.settings.token_file.as_deref().map(files::text).transpose();
        };
        let failed = |cause: &dyn std::fmt::Display| Error::Setting(format!("`token-command` gives no token: {cause}"));
        let (program, arguments) = words.split_first().ok_or_else(|| failed(&"it is empty"))?;
        let mut command = Command::new(program);
        command.args(arguments).env("ASPACE_PEER", self.peer.as_str()).kill_on_drop(true);
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().map_err(|error| failed(&error))?;
        let output =
            timeout(COMMAND_PATIENCE, child.wait_with_output()).await.map_err(|_| failed(&"it took over 30 s"))?;
        match output.map_err(|error| failed(&error))? {
            output if output.status.success() => Ok(Some(String::from_utf8_lossy(&output.stdout).trim().into())),
            output => Err(failed(&output.status)),
        }
    }

    /// When this peer's token expires, if it is valid.
    fn expires(&self) -> Option<Millis> {
        Some(self.oidc.check(self.own.borrow().as_ref()?, &self.peer, SystemClock.now()).ok()?.expires())
    }

    fn half_life(&self) -> Millis {
        self.expires().unwrap_or(0).midpoint(SystemClock.now())
    }
}

fn failed(error: as_auth::Error) -> Error {
    Error::Setting(format!("{error}; check [security.oidc]"))
}
