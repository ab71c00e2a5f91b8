use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use as_bootstrap::{Diagnosis, Doctor, USUAL_NAME};
use as_cap_semantic::Embedder;
use as_connect::Assets;
use as_identity::Identity;
use as_node::{Env, Founding, Join, Node, Ticket};
use as_space::SpaceSettings;
use as_wire::ad::Role;
use tokio::sync::watch;

use super::config::Config;
use super::guard::Guard;
use super::home::Home;
use super::locating::Locating;
use super::spelling::Variables;
use super::watched::Watched;
use super::{Error, Host, Peer, Profile, Security, files};

/// A peer's settings. By default it founds an invite-only group, listens on loopback over TLS, and keeps nothing.
///
/// What is set here overrides the home's `aspace.toml`. Addresses set in neither are those of the home's last run.
#[derive(Debug, Clone, Default)]
pub struct Builder {
    home: Option<PathBuf>,
    join: Option<Join>,
    ticket_file: Option<PathBuf>,
    settings_file: Option<PathBuf>,
    variables: Variables,
    embedder: Option<Arc<dyn Embedder>>,
    log: Option<as_cap_raft::Settings>,
    /// The name and the domain that are given apart from the rest of `[bootstrap]`.
    sought: as_bootstrap::Settings,
    auctions: Vec<String>,
    config: Config,
}

impl Builder {
    /// Keeps the keys and the store in a directory, made if need be. A used one resumes its groups.
    pub fn home(mut self, path: impl Into<PathBuf>) -> Self {
        self.home = Some(path.into());
        self
    }

    /// Joins a group, rather than founding one.
    pub fn join(mut self, join: Join) -> Self {
        self.join = Some(join);
        self
    }

    /// Looks for the group of this name, in DNS or with the locators that are set. With no join given, it joins that.
    pub fn locate(mut self, name: &str) -> Self {
        self.sought.name = Some(name.into());
        self
    }

    /// Looks for the group in this domain's DNS records. A home keeps the name and the domain until others are given.
    pub fn domain(mut self, domain: &str) -> Self {
        self.sought.domain = Some(domain.into());
        self
    }

    /// Sets how the group is found, in place of all of `[bootstrap]`.
    pub fn bootstrap(mut self, settings: as_bootstrap::Settings) -> Self {
        self.config.bootstrap = Some(settings);
        self
    }

    /// Goes by each new ticket that this file comes to hold, and joins with the first unless a join is given.
    pub fn ticket_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ticket_file = Some(path.into());
        self
    }

    /// Reads settings from a file in the form of `aspace.toml`. They override the home's.
    pub fn settings_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings_file = Some(path.into());
        self
    }

    /// Has this process's variables, such as `ASPACE__SECURITY__PROFILE`, override the home's `aspace.toml`; or with no
    /// home, the [settings file](Self::settings_file).
    pub fn environment(mut self) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        self.variables = Variables::among(std::env::vars_os().map(|(name, value)| (text(name), text(value))));
        self
    }

    /// Sets how the peer proves who it is and whom it believes, in place of all of `[security]`.
    pub fn security(mut self, security: Security) -> Self {
        self.config.security = Some(security);
        self
    }

    /// Sets the security profile. A home keeps it until another is named.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.config.profile = Some(profile);
        self
    }

    /// Adds an address to listen on, such as `tls://0.0.0.0:7460` or `tcp://127.0.0.1:0`.
    pub fn listen(mut self, url: &str) -> Self {
        self.config.listen.get_or_insert_default().push(url.into());
        self
    }

    /// Adds an address for others to dial, in place of those listened on.
    pub fn advertise(mut self, url: &str) -> Self {
        self.config.advertise.get_or_insert_default().push(url.into());
        self
    }

    /// Listens nowhere. The peer is reached only on links that it opens.
    pub fn dial_only(mut self) -> Self {
        (self.config.listen, self.config.advertise) = (Some(Vec::new()), Some(Vec::new()));
        self
    }

    /// Adds a role that it offers its groups: to pass on others' frames, or to be the first that is asked.
    pub fn role(mut self, role: Role) -> Self {
        self.config.roles.get_or_insert_default().push(role.as_str().into());
        self
    }

    /// Allows a text-founded group, which anyone can join, to be served beyond loopback.
    pub fn open(mut self) -> Self {
        self.config.open = Some(true);
        self
    }

    /// Speaks wire 3 alone, with no hints, as peers in other languages do.
    pub fn plain(mut self) -> Self {
        self.config.plain = Some(true);
        self
    }

    /// Sets [`Settings::thin`](as_space::Settings::thin).
    pub fn thin(mut self, thin: bool) -> Self {
        self.config.thin = thin;
        self
    }

    /// Sets [`Settings::settle`](as_space::Settings::settle).
    pub fn settle(mut self, window: Duration) -> Self {
        self.config.settle = Some(humantime::format_duration(window).to_string());
        self
    }

    /// Sets [`Settings::dispatch`](as_space::Settings::dispatch).
    pub fn dispatch(mut self, dispatch: bool) -> Self {
        self.config.dispatch = Some(dispatch);
        self
    }

    /// Sets how one space runs, in place of all that `aspace.toml` says of it.
    pub fn space(mut self, name: &str, settings: SpaceSettings) -> Self {
        self.config.spaces.insert(name.into(), settings);
        self
    }

    /// Makes one space an [auction](SpaceSettings::auction), and keeps whatever else is set for it.
    pub fn auction(mut self, space: &str) -> Self {
        self.auctions.push(space.into());
        self
    }

    /// Sets the ordered log's voters and any machines of your own, in place of all of `[log]`.
    pub fn log(mut self, settings: as_cap_raft::Settings) -> Self {
        self.log = Some(settings);
        self
    }

    /// Sets what advertisements are ranked with, in place of all of `[find]`.
    pub fn embedder(mut self, embedder: impl Embedder) -> Self {
        self.embedder = Some(Arc::new(embedder));
        self
    }

    /// Starts the peer. On a first join it returns once a member has admitted it.
    ///
    /// A damaged store is repaired with what can still be read, and the members supply the rest.
    pub async fn start(self) -> Result<Peer, Error> {
        match self.clone().try_start().await {
            Err(error) if error.is_damage() => self.try_start().await,
            started => started,
        }
    }

    /// Says why a peer with these settings could not join, or reach `targets`, without starting it.
    ///
    /// See [`Doctor::examine`]. For a peer that runs, use [`Peer::doctor`].
    pub async fn diagnose(self, targets: &[String]) -> Result<Diagnosis, Error> {
        let (host, config) = self.clone().host(false).await?;
        let examined = async {
            let (join, locating) = self.way_in(&host, &config, self.ticket()?)?;
            let join = if join.is_new() { Join::located() } else { join };
            let (chain, rules) = (locating.chain(&host, &join)?, host.guard.rules(join.given_rules()));
            Ok(Doctor::new(&host.node, chain, join.rules(rules)).examine(targets).await?)
        };
        let diagnosis = examined.await;
        host.node.stop().await;
        diagnosis
    }

    async fn try_start(self) -> Result<Peer, Error> {
        let ticket = self.ticket()?;
        let (host, config) = self.clone().host(true).await?;
        let entered = async {
            let (join, locating) = self.way_in(&host, &config, ticket.clone())?;
            let ((first, doctor), mut others) = (host.enter(join, locating).await?, Vec::new());
            for group in host.node.remembered()?.iter().map(Founding::id).filter(|id| id != first.group().id()) {
                others.push(host.enter(Join::id(group.clone()), Locating::resumed(&host.node, &group)?).await?.0);
            }
            if let Some((path, ticket)) = self.ticket_file.clone().zip(ticket) {
                host.guard.follow_ticket(path, ticket.hash(), first.group().clone());
            }
            config.save_as_last_run(&*host.node.local().store()?).await?;
            let assets = Assets::new(first.discovery().clone(), first.spaces().clone());
            for (name, settings) in config.assets.iter().filter(|_| !config.thin) {
                assets.connect(name, settings.clone()).await?;
            }
            Ok((first, doctor, others, assets))
        };
        match entered.await {
            Ok((first, doctor, others, assets)) => Ok(Peer { first, doctor, others: Mutex::new(others), assets, host }),
            Err(error) => {
                host.node.stop().await;
                Err(error)
            }
        }
    }

    fn ticket(&self) -> Result<Option<Ticket>, Error> {
        self.ticket_file.as_deref().map(files::ticket).transpose()
    }

    /// The group asked for, or else the home's oldest, or else the one that locators name, or else a new one.
    fn way_in(&self, host: &Host, config: &Config, ticket: Option<Ticket>) -> Result<(Join, Locating), Error> {
        let (asked, remembered) = (self.join.clone().or(ticket.map(Join::ticket)), host.node.remembered()?);
        let locating = |join: &Join, is_guess| {
            let (table, given) = (config.bootstrap.clone().unwrap_or_default(), self.sought.clone());
            Locating::first(&host.node, join, is_guess, table, given)
        };
        let (join, is_guess) = match (asked.as_ref().and_then(Join::group), remembered.first()) {
            (Some(id), Some(oldest)) if remembered.iter().all(|founding| founding.id() != id) => {
                return Err(Error::OtherGroup(oldest.id()));
            }
            (None, Some(oldest)) => (asked.unwrap_or_else(Join::located).founded(oldest.clone()), true),
            _ if asked.is_none() && !locating(&Join::located(), false)?.looks() => (Join::found(USUAL_NAME), false),
            _ => (asked.unwrap_or_else(Join::located), false),
        };
        locating(&join, is_guess).map(|locating| (join, locating))
    }

    /// Opens the home and starts the node, in no group yet.
    async fn host(self, listens: bool) -> Result<(Host, Config), Error> {
        let (mut env, mut config) = (Env::default(), self.config);
        let (damage, mut repair_note) = (watch::Sender::new(None), None);
        let homeless = if self.home.is_none() { self.variables.clone() } else { Variables::default() };
        config = config.or(match &self.settings_file {
            Some(path) => Config::read(path, &homeless)?,
            None => Config::parse("", Path::new(""), &homeless)?,
        });
        let home = self.home.as_deref().map(Home::lock).transpose()?;
        let identity = match &home {
            Some(home) => {
                config = config.or(home.config(&self.variables)?);
                let (identity, store) = home.open(&mut env.rng)?;
                config = config.or_last_run(&store)?;
                repair_note = store.repair_note().map(String::from);
                env.store = Arc::new(Watched { store, damage: damage.clone() });
                identity
            }
            None => Identity::generate(&mut env.rng),
        };
        for space in self.auctions {
            config.spaces.entry(space).or_default().auction = true;
        }
        let embedder = match (self.embedder, &config.find) {
            (None, Some(find)) => find.embedder()?,
            (given, _) => given,
        };
        let (mut node, log) = (config.node()?, config.log(self.log)?);
        let guard = Guard::start(&config.security(), &identity, &mut env, &mut node).await?;
        let (settings, rotation) = (config.settings(guard.admission)?, config.rotation()?);
        let mut schemes: Vec<_> = node.listen.iter().map(|endpoint| endpoint.transport.clone()).collect();
        schemes.extend((config.security().profile == Some(Profile::DevLocal)).then(|| "tcp".into()));
        if !listens {
            (node.listen, node.advertise, node.roles) = Default::default();
        }
        let node = Node::start(identity, env, node).await?;
        guard.keep(node.local());
        if let Some(note) = &repair_note {
            node.local().notice(format!("the store has been repaired, and members will supply what it lost: {note}"));
        }
        let host = Host {
            node,
            guard,
            settings,
            rotation,
            log,
            embedder,
            schemes,
            open: config.open == Some(true),
            #[cfg(feature = "a2a")]
            a2a: config.a2a.take().unwrap_or_default(),
            #[cfg(feature = "http")]
            http: config.http.take().unwrap_or_default(),
            #[cfg(feature = "mcp")]
            mcp: config.mcp.take().unwrap_or_default(),
            damage,
            repair_note,
            _home: home,
        };
        Ok((host, config))
    }
}
