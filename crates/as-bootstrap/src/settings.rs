//! The `[bootstrap]` table of a peer's settings.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use as_fetch::Targets;
use as_wire::ad::Endpoint;
use as_wire::{PeerId, parse_id};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::dns::{self, Dns};
use crate::locators::{
    DNS_SD, DNS_TXT, DOCUMENT, File, MULTICAST, Multicast, Records, SEALED_MULTICAST, SEEDS, Seeds, Shape, URL, Url,
    Web,
};
use crate::search::Pace;
use crate::{Error, Locator};

/// The environment variable that names the network's domain.
pub const DOMAIN_VARIABLE: &str = "AGENTSPACES_DOMAIN";

/// How a peer finds one group. By default it does not look.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The group's name. By default that in its founding, or `fleet`.
    pub name: Option<String>,
    /// The domain of its records. By default `AGENTSPACES_DOMAIN`, or else the host's search list.
    pub domain: Option<String>,
    /// The chain, in order. By default the locators that the other settings call for, which is never multicast.
    pub locators: Option<Vec<String>>,
    /// How their answers are put together.
    pub mode: Mode,
    /// For `seeds`: addresses, in which a name stands for all that it resolves to.
    pub seeds: Vec<String>,
    /// For `url`: where a beacon document is served, over HTTPS.
    pub url: Option<String>,
    /// For `document`: a file that holds one.
    pub document: Option<PathBuf>,
    /// The id of the peer that must have signed any document.
    pub beacon_peer: Option<String>,
    /// The locators that may say which group has the name. By default `url` and `document`.
    pub accept_group_id_from: Option<Vec<String>>,
    /// Lets that list name DNS that is not validated.
    pub allow_plain_dns: bool,
    /// Goes only by the records that DNSSEC validates.
    pub dnssec: bool,
    /// A file of DNSKEY records to validate from, in place of the root's.
    pub trust_anchor: Option<PathBuf>,
    /// The address of the name server to ask, in place of the system's.
    pub dns_server: Option<String>,
    /// A PEM file of the roots of a beacon's HTTPS certificate, if they are not the system's.
    pub roots: Option<PathBuf>,
    /// The private hosts and ranges from which a document may be fetched.
    pub allow_targets: Vec<String>,
    /// Transports that prove nobody, such as `tcp`, on which suggested addresses may be dialled all the same.
    pub allow_transports: Vec<String>,
    /// Where datagrams go. By default `239.255.42.99:7787`.
    pub multicast_address: Option<SocketAddrV4>,
    /// The address of the interface for them. By default the system chooses.
    pub multicast_interface: Option<Ipv4Addr>,
    /// The least time between two askings. By default `30s`.
    pub min_interval: Option<String>,
    /// The most, while no member is in reach. By default `10m`.
    pub max_interval: Option<String>,
    /// How long a first join keeps trying. By default `90s`.
    pub join_timeout: Option<String>,
    /// Locators of your own. `locators` may place them by name; by default they come last.
    #[serde(skip)]
    pub custom: Vec<Arc<dyn Locator>>,
}

/// How a chain puts its locators' answers together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Asks all at once, and merges their answers in order.
    #[default]
    Merge,
    /// Asks each in turn, and goes by the first that gives enough to join with.
    FirstWins,
}

impl Settings {
    /// Makes relative paths start from `base`.
    pub fn anchor(&mut self, base: &Path) {
        let paths = [&mut self.document, &mut self.trust_anchor, &mut self.roots];
        paths.into_iter().flatten().for_each(|path| *path = base.join(&*path));
    }

    /// The names of the chain's locators, in order. With none, the peer does not look.
    pub fn chain(&self) -> Vec<&str> {
        if let Some(listed) = &self.locators {
            return listed.iter().map(String::as_str).collect();
        }
        let set = [(SEEDS, !self.seeds.is_empty()), (DOCUMENT, self.document.is_some()), (URL, self.url.is_some())];
        let mut names: Vec<_> = set.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name).collect();
        let only_dns = names.is_empty() && self.custom.is_empty();
        if self.domain.is_some() || self.name.is_some() && (only_dns || self.chosen_domain().is_some()) {
            names.extend([DNS_SD, DNS_TXT]);
        }
        names.into_iter().chain(self.custom.iter().map(|locator| locator.name())).collect()
    }

    pub(crate) fn locators(&self, dns: &Arc<Dns>) -> Result<Vec<Arc<dyn Locator>>, Error> {
        let names = self.chain();
        if names.contains(&MULTICAST) && names.contains(&SEALED_MULTICAST) {
            return Err(setting("`multicast` would send in the clear what `sealed-multicast` hides; keep one"));
        }
        if self.trust_anchor.is_some() && !self.dnssec {
            return Err(setting("`trust-anchor` counts only with `dnssec = true`"));
        }
        names.into_iter().map(|name| self.locator(name, dns)).collect()
    }

    /// The names of the locators whose word on a group's id counts.
    pub(crate) fn trusted(&self) -> Result<Vec<String>, Error> {
        let listed = self.accept_group_id_from.clone().unwrap_or(vec![URL.into(), DOCUMENT.into()]);
        for name in &listed {
            match name.as_str() {
                DNS_SD | DNS_TXT if !self.dnssec && !self.allow_plain_dns => {
                    return Err(setting(format!(
                        "`accept-group-id-from` names {name}, so whoever can forge a DNS answer could choose this peer's \
                         group; remove it, set `dnssec = true`, or accept that with `allow-plain-dns = true`"
                    )));
                }
                DNS_SD | DNS_TXT | URL | DOCUMENT => {}
                _ if self.custom.iter().any(|locator| locator.name() == name) => {}
                _ => {
                    return Err(setting(format!(
                        "`accept-group-id-from` names {name:?}; the locators that give an id are url, document, dns-sd and dns-txt"
                    )));
                }
            }
        }
        Ok(listed)
    }

    pub(crate) fn web(&self, dns: &Arc<Dns>) -> Result<Web, Error> {
        let roots = self.roots.as_deref().map(certificates).transpose()?.unwrap_or_default();
        Ok(Web {
            roots: roots.iter().map(|der| der.to_vec().into()).collect(),
            targets: Targets::new(&self.allow_targets)?.looked_up_by(dns.clone()),
            signer: self.signer()?,
            fetcher: OnceLock::new(),
        })
    }

    pub(crate) fn pace(&self) -> Result<Pace, Error> {
        let duration = |key: &str, text: &Option<String>, usual| match text.as_deref().map(humantime::parse_duration) {
            None => Ok(Duration::from_secs(usual)),
            Some(Ok(duration)) if (1..=365 * 86_400).contains(&duration.as_secs()) => Ok(duration),
            Some(_) => Err(setting(format!("`{key}` is not a duration like 30s or 10m, from a second to a year"))),
        };
        let pace = Pace {
            least: duration("min-interval", &self.min_interval, 30)?,
            most: duration("max-interval", &self.max_interval, 600)?,
            joining: duration("join-timeout", &self.join_timeout, 90)?,
        };
        if pace.least > pace.most { Err(setting("`min-interval` is over `max-interval`")) } else { Ok(pace) }
    }

    pub(crate) fn endpoints(&self) -> Result<Vec<Endpoint>, Error> {
        let read = |url: &String| {
            let seed = url.parse().ok().filter(|seed| dns::parts(seed).is_some());
            seed.ok_or_else(|| setting(format!("the seed {url:?} is not an address like tls://fleet.example.org:7460")))
        };
        self.seeds.iter().map(read).collect()
    }

    fn locator(&self, name: &str, dns: &Arc<Dns>) -> Result<Arc<dyn Locator>, Error> {
        let unset = || setting(format!("`locators` names {name}, so set `{name}` too"));
        Ok(match name {
            SEEDS if self.seeds.is_empty() => return Err(unset()),
            SEEDS => Arc::new(Seeds(self.endpoints()?)),
            URL => Arc::new(Url(https(self.url.as_deref().ok_or_else(unset)?)?.into())),
            DOCUMENT => Arc::new(File { path: self.document.clone().ok_or_else(unset)?, signer: self.signer()? }),
            DNS_SD | DNS_TXT => {
                let chosen = self.chosen_domain().as_deref().map(dns::domain).transpose()?;
                let (is_chosen, domains) = (chosen.is_some(), chosen.map_or_else(dns::search_list, |it| vec![it]));
                let shape = if name == DNS_SD { Shape::Service } else { Shape::Pointer };
                Arc::new(Records { shape, dns: dns.clone(), domains, is_chosen })
            }
            MULTICAST | SEALED_MULTICAST => Arc::new(Multicast::new(self, name == SEALED_MULTICAST)?),
            _ => self.custom.iter().find(|locator| locator.name() == name).cloned().ok_or_else(|| {
                setting(format!(
                    "{name:?} is not a locator; they are seeds, dns-sd, dns-txt, url, document, multicast and sealed-multicast"
                ))
            })?,
        })
    }

    fn chosen_domain(&self) -> Option<String> {
        self.domain.clone().or_else(|| std::env::var(DOMAIN_VARIABLE).ok().filter(|domain| !domain.is_empty()))
    }

    fn signer(&self) -> Result<Option<PeerId>, Error> {
        let read = |id: &String| {
            parse_id::<PeerId>(id)
                .ok_or_else(|| setting("`beacon-peer` is not a peer's id; `aspace id` on the beacon prints it"))
        };
        self.beacon_peer.as_ref().map(read).transpose()
    }
}

pub(crate) fn https(url: &str) -> Result<as_fetch::Url, Error> {
    let is_fit = |url: &as_fetch::Url| url.scheme() == "https" && url.username().is_empty() && url.password().is_none();
    let url = as_fetch::Url::parse(url).ok().filter(is_fit);
    url.ok_or_else(|| setting("a beacon's URL must be like https://beacon.example.org, with no user or password"))
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    as_identity::files::pem(path, "certificate").map_err(Error::file(path))
}

fn setting(text: impl Into<String>) -> Error {
    Error::Setting(text.into())
}
