//! Trying one address, on a link opened for that alone.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::time::Duration;

use as_identity::authenticate;
use as_membership::{REFUSAL_PIPE, Refusal};
use as_transport::Link;
use as_wire::ad::Endpoint;
use as_wire::message::{Message, Ping, Rumor};
use as_wire::{Envelope, Frame, GroupId, Millis, PeerId, Wire};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{Case, Check, Doctor, Finding};
use crate::dns::parts;

const PATIENCE: Duration = Duration::from_secs(5);
/// Frames from a clock that is this far behind are dropped.
const MAX_SKEW: Millis = 300_000;
/// How many of a name's addresses are tried.
const MAX_ADDRESSES: usize = 8;
const PEERS: &str = "peers";

pub(super) struct Probe<'a> {
    doctor: &'a Doctor,
    case: &'a Case,
    endpoint: Endpoint,
    expected: Option<PeerId>,
    findings: Vec<Finding>,
}

/// What the far end has answered.
#[derive(Default)]
struct Heard {
    /// How far its clock is ahead, once it has said anything.
    skew: Option<Millis>,
    verdict: Option<Result<(), Refusal>>,
}

impl<'a> Probe<'a> {
    /// The steps taken for each address that the endpoint stands for. Each list ends at its first failure.
    pub(super) async fn run(
        doctor: &'a Doctor,
        case: &'a Case,
        endpoint: Endpoint,
        expected: Option<PeerId>,
    ) -> Vec<Vec<Finding>> {
        let failed = |why: &dyn ToString| vec![vec![Finding::bad(&endpoint, Check::Name, why.to_string())]];
        let Some((host, ..)) = parts(&endpoint) else { return failed(&"it is not SCHEME://HOST:PORT") };
        let is_name = host.parse::<IpAddr>().is_err();
        let addresses = match (doctor.chain.look_up(host).await, doctor.chain.addresses(&endpoint).await) {
            (Ok(_), Ok((addresses, _))) => addresses,
            (Err(error), _) | (_, Err(error)) => {
                return failed(&format!("{error}; check the name, and this machine's DNS"));
            }
        };
        let probe = async |endpoint: Endpoint| {
            let named = is_name.then(|| Finding::good(&endpoint, Check::Name, format!("{host} leads here")));
            let mut probe =
                Probe { doctor, case, endpoint, expected: expected.clone(), findings: named.into_iter().collect() };
            if let Err((check, why)) = probe.steps().await {
                probe.findings.push(Finding::bad(&probe.endpoint, check, why));
            }
            probe.findings
        };
        join_all(addresses.into_iter().take(MAX_ADDRESSES).map(probe)).await
    }

    async fn steps(&mut self) -> Result<(), (Check, String)> {
        let mut link = self.open().await?;
        let is_own = |group: &as_node::Group| match &link.attested {
            Some(peer) => peer == group.local().id(),
            None => group.endpoints().iter().any(|own| self.is_at(own)),
        };
        if self.doctor.group.as_ref().is_some_and(is_own) {
            self.findings.clear();
            return Ok(());
        }
        self.judge_channel(&link)?;
        let Some(id) = &self.case.id else { return Ok(()) };

        // A knock would draw a running peer's traffic onto this link.
        let is_there = |member: &&as_node::MemberStatus| match &link.attested {
            Some(peer) => *peer == member.ad.issuer,
            None => member.ad.endpoints.iter().any(|its| self.is_at(its)),
        };
        let mut heard = Heard::default();
        match self.case.members.iter().filter(|member| member.linked).find(is_there) {
            Some(member) => heard = Heard { skew: Some(member.skew), verdict: Some(Ok(())) },
            None => _ = timeout(PATIENCE, self.knock(&mut link, id, &mut heard)).await,
        }
        self.judge_answer(id, &heard)
    }

    async fn open(&mut self) -> Result<Link, (Check, String)> {
        let Endpoint { transport: scheme, address, .. } = &self.endpoint;
        let Some(transport) = self.doctor.transports.iter().find(|it| it.scheme() == scheme) else {
            let known: Vec<_> = self.doctor.transports.iter().map(|transport| transport.scheme()).collect();
            return Err((Check::Port, format!("this peer does not speak {scheme}, only {}", known.join(", "))));
        };
        let silent = || {
            let why = "nothing answers; a firewall may drop it, the host may be down, or what listens may not speak";
            (Check::Port, format!("{why} {scheme}"))
        };
        let dialled = timeout(PATIENCE, transport.dial(address)).await.map_err(|_| silent())?;
        let link = dialled.map_err(|error| match error.kind() {
            ErrorKind::TimedOut => silent(),
            ErrorKind::ConnectionRefused => {
                (Check::Port, "nothing listens there; check that the peer runs, and on which address and port".into())
            }
            ErrorKind::HostUnreachable
            | ErrorKind::NetworkUnreachable
            | ErrorKind::NetworkDown
            | ErrorKind::AddrNotAvailable
            | ErrorKind::PermissionDenied => {
                (Check::Port, format!("{error}; check the address, the routes and the firewall"))
            }
            _ => (Check::Tls, format!("the handshake fails ({error}); check that a peer listens there for {scheme}")),
        })?;
        self.pass(Check::Port, "it is open");
        Ok(link)
    }

    fn judge_channel(&mut self, link: &Link) -> Result<(), (Check, String)> {
        let must_attest = self.doctor.requires_attestation || self.expected.is_some() && link.certificates.is_some();
        let fault = match (&link.attested, &self.expected) {
            (Some(peer), _) if peer == self.doctor.local.id() => Refusal::Duplicate.to_string(),
            (Some(peer), Some(expected)) if peer != expected => {
                format!("it is {peer}, not {expected}; that member has moved or been replaced")
            }
            (None, _) if must_attest => {
                "its certificate is not one that this peer trusts; check that both have the same authority, or none, \
                 and that it is neither expired nor revoked"
                    .into()
            }
            (attested, _) => {
                attested.iter().for_each(|peer| self.pass(Check::Tls, format!("it proves that it is {peer}")));
                return Ok(());
            }
        };
        Err((Check::Tls, fault))
    }

    /// Any peer answers a stranger's ping if the group and the clock are right. Only ours say why they refuse a knock.
    async fn knock(&self, link: &mut Link, id: &GroupId, heard: &mut Heard) -> Option<()> {
        let local = &self.doctor.local;
        let item = format!("peer:{}:{}", local.id(), local.wall());
        let knock = Rumor { stream: PEERS.into(), item, hops: 2, payload: self.case.ad.clone() };
        let frames = [Message::Ping(Ping::new(1)), Message::Rumor(knock)].map(|message| {
            let envelope = Envelope::new(id.clone(), local.id().clone(), None, local.passing_stamp(), &message);
            local.identity().sign_frame(envelope).to_bytes()
        });
        link.writer.write(&frames).await.ok()?;
        while heard.verdict.is_none() {
            let frames = link.reader.read().await.ok().filter(|frames| !frames.is_empty())?;
            let frames = frames.iter().filter_map(|bytes| Frame::decode(bytes).ok()).collect();
            for envelope in authenticate(frames, link.attested.as_ref()).into_iter().flatten() {
                heard.skew.get_or_insert(envelope.stamp.millis.saturating_sub(local.wall()));
                let verdict = match envelope.message() {
                    Ok(Message::PipeData(pipe)) if pipe.capability == REFUSAL_PIPE => {
                        Refusal::from_bytes(&pipe.payload).ok().map(Err)
                    }
                    Ok(Message::Rumor(rumor)) if rumor.stream == PEERS && envelope.group == *id => Some(Ok(())),
                    _ => None,
                };
                heard.verdict = heard.verdict.or(verdict);
            }
        }
        Some(())
    }

    fn judge_answer(&mut self, id: &GroupId, &Heard { skew, verdict }: &Heard) -> Result<(), (Check, String)> {
        let refused = |check, refusal: Refusal| Err((check, format!("it refuses this peer: {refusal}")));
        let Some(skew) = skew else {
            let why = "it says nothing; it may be no peer, speak another transport, be in another group, or have a clock \
                       five minutes or more from this one";
            return Err((Check::Group, why.into()));
        };
        match verdict {
            Some(Err(refusal @ Refusal::WrongGroup)) => return refused(Check::Group, refusal),
            Some(Err(refusal @ Refusal::Unattested)) => return refused(Check::Tls, refusal),
            _ => self.pass(Check::Group, format!("it is in {id}")),
        }
        let apart = humantime::format_duration(Duration::from_secs(skew.unsigned_abs() / 1000));
        let clock = match skew {
            -999..=999 => "its clock is within a second of this one".into(),
            ..-999 => format!("its clock is {apart} behind this one"),
            _ => format!("its clock is {apart} ahead of this one"),
        };
        if skew.saturating_abs() >= MAX_SKEW || verdict == Some(Err(Refusal::Clock)) {
            return Err((Check::Clock, format!("{clock}, and they must be within five minutes; set them right")));
        }
        self.pass(Check::Clock, clock);
        match verdict {
            Some(Ok(())) => self.pass(
                Check::Ticket,
                if self.doctor.group.is_some() { "it admits this peer" } else { "it would admit this peer" },
            ),
            Some(Err(refusal)) => return refused(Check::Ticket, refusal),
            None => {
                return Err((
                    Check::Ticket,
                    "it does not admit this peer, nor say why; check the ticket or token".into(),
                ));
            }
        }
        Ok(())
    }

    fn is_at(&self, other: &Endpoint) -> bool {
        (&other.transport, &other.address) == (&self.endpoint.transport, &self.endpoint.address)
    }

    fn pass(&mut self, check: Check, detail: impl ToString) {
        self.findings.push(Finding::good(&self.endpoint, check, detail));
    }
}
