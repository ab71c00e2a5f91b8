//! One replica of a cell: what it is made of, and how it starts and stops.

mod acceptance;
mod admission;
mod door;
pub(crate) mod errands;
mod listener;
mod listing;
mod metering;
mod methods;
mod push;
mod relay;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use as_fetch::Fetcher;
use as_govern::connect::Assets;
use as_govern::data::{AssetSurface, Channel, SpaceSurface, SystemToken};
use as_govern::ledger::Admitted;
use as_govern::listener::Listener;
use as_govern::{Action, Actor, Callers, DataSurface, Gate, Ledger, Proposal, Signer, Signers, Vault, check_name};
use as_ops::Ops;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::acceptance::Acceptance;
use self::listener::Door;
use self::listing::Summaries;
use crate::cell::RESIDENTS;
use crate::outbound::Throttle;
use crate::{Cell, Error, Settings, Workspace};

/// How long a new replica waits for the cell's identity before it serves without.
const IDENTITY_PATIENCE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// One replica of a cell, serving on one address. Dropping it ends it at once; see [`stop`](Self::stop).
pub struct Gateway {
    pub(crate) replica: Arc<Replica>,
    base_url: String,
}

/// What a program supplies in place of the usual parts.
#[derive(Clone, Default)]
pub struct Plugins {
    /// In place of the settings' rules.
    pub gate: Option<Arc<dyn Gate>>,
    /// In place of the workspaces' spaces and their grants.
    pub surface: Option<Arc<dyn DataSurface>>,
}

pub(crate) struct Replica {
    pub(crate) cell: Cell,
    pub(crate) vault: Vault,
    pub(crate) signers: Signers,
    pub(crate) ledger: Ledger,
    pub(crate) gate: Arc<dyn Gate>,
    pub(crate) fetcher: Fetcher,
    pub(crate) throttle: Throttle,
    pub(crate) resident: BTreeMap<String, Workspace>,
    settings: Settings,
    /// The URL on the card.
    url: String,
    trust_domain: String,
    /// Empty until the whole chain of verifiers has been built.
    callers: OnceLock<Callers>,
    data: Option<(Channel, SystemToken)>,
    acceptance: Arc<Acceptance>,
    summaries: Summaries,
    /// When the last pull for an unknown task began.
    pulled: tokio::sync::Mutex<Option<tokio::time::Instant>>,
    closing: CancellationToken,
    /// The workers, which hand back their errands as they end.
    workers: TaskTracker,
}

impl Gateway {
    /// Starts a replica on this peer, at the address in `settings`.
    pub async fn start(ops: &Ops, settings: Settings, plugins: Plugins) -> Result<Self, Error> {
        settings.check()?;
        let (listener, cell) = (listener::bind(&settings).await?, Cell::open(ops, &settings.cell).await?);
        let cell = Cell { lease: settings.keep, ..cell };
        let gateway =
            Self { base_url: listener.url(), replica: Arc::new(Replica::new(cell, settings, plugins, &listener)?) };
        gateway.replica.resolve().await?;
        gateway.replica.resume()?;
        for workspace in gateway.replica.resident.keys() {
            gateway.replica.start_workers(workspace)?;
        }
        gateway.replica.spawn(|replica| async move { replica.ledger.keep(replica.settings.ledger_records).await });
        gateway.replica.spawn(|replica| listener.serve(Door(replica)));
        Ok(gateway)
    }

    /// The base URL at which this replica itself listens, with the real port.
    pub fn url(&self) -> &str {
        &self.base_url
    }

    /// Its cell.
    pub fn cell(&self) -> &Cell {
        &self.replica.cell
    }

    /// Its ledger.
    pub fn ledger(&self) -> &Ledger {
        &self.replica.ledger
    }

    /// The identity that the cell signs as, once this replica has it.
    pub fn signer(&self) -> Result<Arc<Signer>, Error> {
        Ok(self.replica.signers.current()?)
    }

    /// Stops serving, hands back its deliveries and delegations, and shares its ledger's head. Tasks go on.
    pub async fn stop(&self) {
        self.replica.closing.cancel();
        self.replica.workers.close();
        _ = timeout(STOP_PATIENCE, async { tokio::join!(self.replica.workers.wait(), self.replica.ledger.share()) })
            .await;
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.replica.closing.cancel();
    }
}

impl Replica {
    fn new(cell: Cell, settings: Settings, plugins: Plugins, listener: &Listener) -> Result<Self, Error> {
        let (resident, vault) = (settings.resident(), Vault::new(cell.records.clone()));
        let grants: BTreeMap<_, _> = resident.iter().map(|(name, it)| (name.clone(), it.grants.clone())).collect();
        let assets = resident.iter().map(|(name, it)| (name.clone(), it.assets.clone())).collect();
        let granted = resident.iter().any(|(_, it)| !it.grants.is_empty() || !it.assets.is_empty());
        let (spaces, discovery) = (cell.ops.spaces().clone(), cell.ops.discovery().clone());
        let surface =
            AssetSurface::new(Assets::new(discovery, spaces.clone()), assets, SpaceSurface::new(spaces, grants));
        let usual = || granted.then(|| Arc::new(surface) as _);
        let read = |path| as_identity::files::certificates(path).map_err(as_govern::Error::file(path));
        let roots = settings.target_roots.as_deref().map(read).transpose()?.unwrap_or_default();
        let own_domain = || format!("{}.{:.16}.aspace", cell.name, cell.ops.group().id().as_str()).to_lowercase();
        Ok(Self {
            signers: Signers::new(cell.records.clone(), vault.clone()),
            ledger: Ledger::open(cell.records.clone(), &cell.name)?,
            gate: plugins.gate.unwrap_or_else(|| Arc::new(settings.rules.clone())),
            data: plugins.surface.or_else(usual).map(Channel::new),
            fetcher: Fetcher::guarded(&roots, &settings.allow_targets)?,
            throttle: Throttle::new(settings.outbound_ease),
            url: settings.public_url.clone().unwrap_or_else(|| listener.url()),
            trust_domain: settings.trust_domain.clone().unwrap_or_else(own_domain),
            acceptance: Acceptance::new(settings.max_open, settings.max_open_per_caller),
            callers: OnceLock::new(),
            summaries: Summaries::default(),
            pulled: None.into(),
            closing: CancellationToken::new(),
            workers: TaskTracker::new(),
            cell,
            vault,
            resident,
            settings,
        })
    }

    /// Has the gate judge what an operator wants, and puts that on the ledger.
    pub(crate) async fn permit(&self, actor: &Actor, action: Action, subject: &str) -> Result<Admitted, Error> {
        Ok(self.ledger.admit(&*self.gate, Proposal::new(actor.clone(), action, subject)).await??)
    }

    /// A token from the cell's own issuer, for `audience` or else for this cell.
    pub(crate) fn workload_token(
        &self,
        workspace: &str,
        name: &str,
        audience: Option<&str>,
        validity: Duration,
    ) -> Result<String, Error> {
        check_name("a workload", name)?;
        let (domain, now) = (format!("spiffe://{}", self.trust_domain), self.cell.ops.group().local().wall());
        let (workload, expires) = (format!("{domain}/{workspace}/{name}"), now + as_wire::millis(validity));
        Ok(self.signers.current()?.workload_token(&workload, audience.unwrap_or(&domain), expires)?)
    }

    /// Runs something until it ends or the replica does.
    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, task: impl FnOnce(Arc<Self>) -> F) {
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(task(self.clone())));
    }

    pub(crate) fn notice(&self, text: impl std::fmt::Display) {
        self.cell.ops.group().local().notice(format!("A2A gateway: {text}"));
    }

    /// Gives the identity and the verifiers their first try, and keeps them from then on.
    async fn resolve(self: &Arc<Self>) -> Result<(), Error> {
        let (records, residents) = (&self.cell.records, Vec::from_iter(self.resident.keys().cloned()));
        let own = format!("{RESIDENTS}{}", records.group().local().id());
        if records.get(&own).as_ref() != Some(&residents) {
            records.put(&own, &residents).await?;
        }
        let mut changes = records.changes();
        self.signers.tend().await?;
        let resolved = async {
            while self.signers.tend().await.and_then(|()| self.signers.current()).is_err() {
                _ = changes.changed().await;
            }
        };
        if timeout(IDENTITY_PATIENCE, resolved).await.is_err() {
            self.notice(as_govern::Error::Unresolved);
        }
        self.spawn(|replica| async move {
            loop {
                match replica.signers.tend().await {
                    Ok(()) => _ = changes.changed().await,
                    Err(error) => (replica.notice(error), sleep(RETRY).await).1,
                }
            }
        });
        self.build_callers().await;
        self.spawn(|replica| async move {
            loop {
                match replica.callers.get() {
                    Some(callers) => return callers.follow().await,
                    None => (sleep(RETRY).await, replica.build_callers().await).1,
                }
            }
        });
        Ok(())
    }

    async fn build_callers(&self) {
        match Callers::build(self.settings.callers.clone(), self.cell.records.clone(), &self.trust_domain, &self.url)
            .await
        {
            Ok(callers) => _ = self.callers.set(callers),
            Err(error) => self.notice(format!("refusing every caller, since credentials cannot be checked: {error}")),
        }
    }
}
