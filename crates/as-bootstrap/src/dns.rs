//! Asking DNS, and the names that groups have in it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use as_transport::async_trait;
use as_wire::ad::Endpoint;
use as_wire::sha256;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolverConfig, ResolverOpts};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::dnssec::TrustAnchors;
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use hickory_resolver::system_conf::read_system_conf;
use hickory_resolver::{Resolver, TokioResolver};
use tokio::time::timeout;

use crate::{Error, Settings};

/// The DNS-SD service, under which each group is an instance.
pub(crate) const SERVICE: &str = "_agentspaces._tcp";
/// The name whose TXT record points to a domain's beacon.
pub(crate) const POINTER: &str = "agentspaces";
const MAX_LABEL: usize = 63;
const MAX_ADDRESS: usize = 300;
const MAX_DOMAINS: usize = 6;
const MAX_ALIASES: usize = 9;
/// Just within a locator's deadline, so that a silent server is named as the cause.
const PATIENCE: Duration = Duration::from_millis(2_900);
/// Short enough for a lost datagram to be sent again within a locator's deadline.
const TRY_PATIENCE: Duration = Duration::from_secs(1);

/// A resolver that keeps nothing, so that a false answer lasts no longer than its source repeats it.
pub(crate) struct Dns {
    /// The name server, if not the system's.
    server: Option<SocketAddr>,
    /// What DNSSEC validates from, if it does.
    anchors: Option<Arc<TrustAnchors>>,
    /// Made on first use, so that a machine with no name server fails only the locators that need one.
    resolvers: OnceLock<Result<Resolvers, Error>>,
}

struct Resolvers {
    records: TokioResolver,
    /// It never validates: an address only suggests, and its name may be in any zone.
    addresses: TokioResolver,
}

/// A group's name as one DNS label: `Weekend Hack!` gives `weekend-hack`.
pub fn label(name: &str) -> String {
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut label = words.join("-").to_ascii_lowercase();
    label.truncate(MAX_LABEL);
    match label.trim_end_matches('-') {
        "" => format!("g-{}", hex::encode(&sha256(name.as_bytes())[..8])),
        label => label.into(),
    }
}

/// A domain in ASCII and lower case, with no final dot.
pub(crate) fn domain(text: &str) -> Result<String, Error> {
    let name = Name::from_utf8(text.trim()).ok().map(|name| name.to_ascii().trim_end_matches('.').to_lowercase());
    name.filter(|name| is_name(name))
        .ok_or_else(|| Error::Setting(format!("{text:?} is not a domain like example.org")))
}

/// The domains that this host searches.
pub(crate) fn search_list() -> Vec<String> {
    let listed: Vec<_> = match std::env::var("LOCALDOMAIN") {
        Ok(list) => list.split_whitespace().map(String::from).collect(),
        Err(_) => read_system_conf().iter().flat_map(|(config, _)| config.search()).map(Name::to_ascii).collect(),
    };
    listed.iter().filter_map(|text| domain(text).ok()).take(MAX_DOMAINS).collect()
}

/// The parts of a well-formed `host:port[/path]`.
pub(crate) fn parts(endpoint: &Endpoint) -> Option<(&str, u16, &str)> {
    let Endpoint { transport, address, .. } = endpoint;
    let (socket, path) = address.split_at(address.find('/').unwrap_or(address.len()));
    let (host, port) = socket.rsplit_once(':')?;
    let is_sound = is_name(transport)
        && address.len() <= MAX_ADDRESS
        && path.bytes().all(|byte| byte.is_ascii_graphic())
        && (socket.parse::<SocketAddr>().is_ok() || is_name(host.strip_suffix('.').unwrap_or(host)));
    is_sound.then_some((host.trim_matches(['[', ']']), port.parse().ok()?, path))
}

fn is_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    text.len() <= 253
        && text.split('.').all(|label| (1..=MAX_LABEL).contains(&label.len()) && label.bytes().all(is_plain))
}

/// For how long all of some records hold.
pub(crate) fn lifetime<'a>(records: impl IntoIterator<Item = &'a Record>) -> Option<Duration> {
    records.into_iter().map(|record| Duration::from_secs(record.ttl.into())).min()
}

impl Dns {
    pub(crate) fn new(settings: &Settings) -> Result<Self, Error> {
        let server = settings.dns_server.as_deref().map(server).transpose()?;
        let read = |path: &std::path::Path| {
            let zone = as_identity::files::text(path).map_err(Error::file(path))? + "\n";
            zone.parse::<TrustAnchors>().map_err(Error::file(path))
        };
        let anchors = settings.trust_anchor.as_deref().map(read).transpose()?;
        let anchors = settings.dnssec.then(|| Arc::new(anchors.unwrap_or_default()));
        Ok(Self { server, anchors, resolvers: OnceLock::new() })
    }

    /// The records of one type at a full name, which may be none.
    pub(crate) async fn records(&self, name: &str, kind: RecordType) -> Result<Vec<Record>, Error> {
        let failed =
            |cause: &dyn std::fmt::Display| Error::Unanswered(format!("cannot look up {kind} {name}: {cause}"));
        let full = Name::from_ascii(format!("{}.", name.trim_end_matches('.'))).map_err(|error| failed(&error))?;
        let asked = timeout(PATIENCE, self.resolvers()?.records.lookup(full.clone(), kind)).await;
        let found = match asked.map_err(|_| failed(&"the name server does not answer"))? {
            Err(error) if error.is_no_records_found() => return Ok(Vec::new()),
            found => found.map_err(|error| failed(&error))?,
        };
        let answers = found.answers().iter().filter(|record| record.record_type() != RecordType::RRSIG);
        // A validating resolver also passes on what comes from a zone that is not signed.
        if self.anchors.is_some() && !answers.clone().all(|record| record.proof.is_secure()) {
            return Err(failed(&"DNSSEC does not validate it"));
        }
        // An answer may also hold records that are sound, and another name's.
        let alias = |owner: &Name| {
            answers.clone().find_map(|record| match &record.data {
                RData::CNAME(target) if record.name == *owner => Some(target.0.clone()),
                _ => None,
            })
        };
        let owner = std::iter::successors(Some(full), alias).take(MAX_ALIASES).last();
        Ok(answers.filter(|it| it.record_type() == kind && Some(&it.name) == owner.as_ref()).cloned().collect())
    }

    /// Every address of a host, and for how long they hold.
    pub(crate) async fn expand(&self, host: &str) -> Result<(Vec<IpAddr>, Option<Duration>), Error> {
        if let Ok(address) = host.parse() {
            return Ok((vec![address], None));
        }
        let asked = async {
            let found = self.resolvers()?.addresses.lookup_ip(host).await.map_err(|error| {
                Error::Unanswered(match error.is_no_records_found() {
                    true => format!("the name {host} has no address"),
                    false => format!("cannot look up {host}: {error}"),
                })
            })?;
            Ok((found.iter().collect(), lifetime(found.as_lookup().answers())))
        };
        match asked.await {
            // The system has other sources of names than DNS.
            Err(error) if self.server.is_none() => match tokio::net::lookup_host((host, 0)).await {
                Ok(found) => Ok((found.map(|socket| socket.ip()).collect(), None)),
                Err(_) => Err(error),
            },
            asked => asked,
        }
    }

    fn resolvers(&self) -> Result<&Resolvers, Error> {
        let make = || {
            resolver(self.server, self.anchors.clone())
                .and_then(|records| Ok(Resolvers { records, addresses: resolver(self.server, None)? }))
                .map_err(|error| Error::Unanswered(format!("this machine has no usable name server ({error})")))
        };
        self.resolvers.get_or_init(make).as_ref().map_err(Error::clone)
    }
}

impl std::fmt::Debug for Dns {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dns").field("server", &self.server).finish_non_exhaustive()
    }
}

#[async_trait]
impl as_fetch::Names for Dns {
    async fn addresses(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        Ok(self.expand(host).await.map_err(io::Error::other)?.0)
    }
}

fn server(text: &str) -> Result<SocketAddr, Error> {
    let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53)));
    address
        .map_err(|_| Error::Setting(format!("`dns-server` is {text:?}; give an address like 10.0.0.2 or 10.0.0.2:53")))
}

fn resolver(server: Option<SocketAddr>, anchors: Option<Arc<TrustAnchors>>) -> Result<TokioResolver, NetError> {
    let (config, mut options) = match server {
        None => read_system_conf()?,
        Some(address) => {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server.connections.iter_mut().for_each(|connection| connection.port = address.port());
            (ResolverConfig::from_name_servers(vec![server]), ResolverOpts::default())
        }
    };
    (options.timeout, options.cache_size, options.ip_strategy) = (TRY_PATIENCE, 0, LookupIpStrategy::Ipv4AndIpv6);
    options.edns0 |= anchors.is_some();
    let builder = Resolver::builder_with_config(config, TokioRuntimeProvider::default()).with_options(options);
    anchors.into_iter().fold(builder, |builder, anchors| builder.with_trust_anchor(anchors)).build()
}
