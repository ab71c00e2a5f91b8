//! A process of strangers, who call the listeners of a benchmark's own peers until their time is up.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use agentspaces::identity::Identity;
use agentspaces::identity::channel::ChannelCertificate;
use agentspaces::transport::{Bytes, Transport};
use agentspaces::wire::message::{Message, Ping};
use agentspaces::wire::{Envelope, Stamp, Wire, millis};
use agentspaces::{Join, Ticket};
use anyhow::{Context, Result, ensure};
use as_transport_tls::Tls;
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::load::within;
use super::piped::Piped;
use super::probe::Probe;
use super::workload::noise;

/// More than a peer caches the keys of.
const IDENTITIES: usize = 1100;
const RUBBISH_BYTES: usize = 1024;
/// How many frames a stranger sends on one link, which is more than a peer reads.
const FRAMES: usize = 80;
/// First calls are spread over this. In one instant, the kernel would repeat them in bursts, with calm between.
const ARRIVAL: Duration = Duration::from_secs(1);
/// A call that a full listener has lost would otherwise take its stranger out of the flood.
const LONGEST_CALL: Duration = Duration::from_secs(5);

/// What each stranger does, until the peer hangs up.
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Conduct {
    /// Connects, and says nothing
    Idle,
    /// Sends noise in place of a handshake
    Rubbish,
    /// Completes a handshake, and says nothing
    TlsIdle,
    /// Completes a handshake, and sends frames of noise
    TlsRubbish,
    /// Completes a handshake, and sends well-signed frames for the group
    TlsSigned,
}

#[derive(Clone, Copy, clap::Args, Serialize, Deserialize)]
pub(super) struct Crowd {
    /// Strangers, spread over the peers. All call in the first second, and each has one connection at a time
    #[arg(long, default_value_t = 10_000, value_parser = within::<usize>(1, 25_000))]
    pub(super) strangers: usize,
    /// How many of them call again in a second, at most, once a call has ended
    #[arg(long, default_value_t = 2_000, value_parser = within::<u32>(1, 100_000))]
    pub(super) pace: u32,
}

/// Dropping it kills the process.
pub(super) struct Flood(Piped);

#[derive(Serialize, Deserialize)]
struct Plan {
    crowd: Crowd,
    conduct: Conduct,
    listeners: Vec<SocketAddr>,
    group: String,
    longest: Duration,
}

struct Strangers {
    plan: Plan,
    /// Each throwaway identity, with the frame that it sends.
    guises: Vec<(Tls, Bytes)>,
    next_call: Mutex<Instant>,
    made: AtomicU64,
}

impl Conduct {
    pub(super) fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

impl Flood {
    /// Sets strangers on the peers that a ticket names. They are not given the ticket.
    pub(super) async fn start(
        crowd: Crowd,
        conduct: Conduct,
        ticket: &Ticket,
        longest: Duration,
        dir: &Path,
    ) -> Result<Self> {
        let endpoints = ticket.contacts().iter().flat_map(|contact| &contact.endpoints);
        let listeners = endpoints.map(|endpoint| endpoint.address.parse()).collect::<Result<_, _>>()?;
        let group = Join::ticket(ticket.clone()).group().context("a ticket names no group")?.to_string();
        let mut process = Piped::start("flood", dir)?;
        process.exchange::<u64>(&Plan { crowd, conduct, listeners, group, longest }).await?;
        Ok(Self(process))
    }

    /// How many connections have been made so far, with their handshakes if they have any.
    pub(super) async fn made(&mut self) -> Result<u64> {
        self.0.exchange(&()).await
    }

    pub(super) fn probe(&self) -> Result<Probe> {
        self.0.probe()
    }

    /// Gives how many connections were made in all.
    pub(super) async fn stop(mut self) -> Result<u64> {
        let made = self.made().await?;
        ensure!(made > 0, "the strangers made no connection");
        self.0.stop().await.map(|()| made)
    }
}

/// Reads a [`Plan`], and answers it and each further line with the count of connections. It ends with its input.
pub(super) async fn run() -> Result<()> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let plan: Plan = serde_json::from_str(&lines.next_line().await?.context("no plan came")?)?;
    ensure!(plan.listeners.iter().all(|it| it.ip().is_loopback()), "strangers call only on loopback");
    let (maximum, needed) = (getrlimit(Resource::Nofile).maximum, plan.crowd.strangers as u64 + 64);
    setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum })
        .with_context(|| format!("cannot have {needed} files open; raise the hard limit, or lower --strangers"))?;

    let shakes_hands = !matches!(plan.conduct, Conduct::Idle | Conduct::Rubbish);
    let guises = (0..IDENTITIES).filter(|_| shakes_hands).map(|_| guise(&plan)).collect::<Result<_>>()?;
    let strangers = Arc::new(Strangers { plan, guises, next_call: Mutex::new(Instant::now()), made: 0.into() });
    let Plan { crowd, longest, .. } = strangers.plan;
    let _calls: JoinSet<_> = (0..crowd.strangers).map(|it| timeout(longest, strangers.clone().pester(it))).collect();
    let began = Instant::now();
    println!("0");
    while lines.next_line().await?.is_some() {
        ensure!(began.elapsed() < longest, "the strangers' time ran out");
        println!("{}", strangers.made.load(Relaxed));
    }
    Ok(())
}

impl Strangers {
    async fn pester(self: Arc<Self>, number: usize) {
        let listener = self.plan.listeners[number % self.plan.listeners.len()];
        sleep(ARRIVAL.mul_f64(rand::random())).await;
        loop {
            _ = match self.guises.get(number % IDENTITIES) {
                Some((tls, frame)) => timeout(LONGEST_CALL, self.call_with_tls(listener, tls, frame)).await,
                None => timeout(LONGEST_CALL, self.call(listener)).await,
            };
            let turn = {
                let mut next = self.next_call.lock().await;
                *next = Instant::now().max(*next + Duration::from_secs(1) / self.plan.crowd.pace);
                *next
            };
            sleep_until(turn).await;
        }
    }

    async fn call(&self, listener: SocketAddr) -> std::io::Result<()> {
        let mut socket = TcpStream::connect(listener).await?;
        let made = self.made.fetch_add(1, Relaxed);
        if self.plan.conduct == Conduct::Rubbish {
            socket.write_all(&noise(made, RUBBISH_BYTES)).await?;
        }
        while socket.read(&mut [0; 64]).await? > 0 {}
        Ok(())
    }

    async fn call_with_tls(&self, listener: SocketAddr, tls: &Tls, frame: &Bytes) -> std::io::Result<()> {
        let mut link = tls.dial(&listener.to_string()).await?;
        self.made.fetch_add(1, Relaxed);
        if self.plan.conduct != Conduct::TlsIdle {
            link.writer.write(&vec![frame.clone(); FRAMES]).await?;
        }
        while !link.reader.read().await?.is_empty() {}
        Ok(())
    }
}

fn guise(plan: &Plan) -> Result<(Tls, Bytes)> {
    let (identity, now) = (Identity::generate(&mut rand::rng()), millis(UNIX_EPOCH.elapsed()?));
    let tls = Tls::new(ChannelCertificate::issue(&identity, now, &mut rand::rng())?)?;
    if plan.conduct != Conduct::TlsSigned {
        return Ok((tls, noise(rand::random(), RUBBISH_BYTES).into()));
    }
    let (from, ping) = (identity.id().clone(), Message::Ping(Ping::new(1)));
    let stamp = Stamp { millis: now, counter: 0, node: from.clone().into() };
    Ok((tls, identity.sign_frame(Envelope::new(plan.group.parse()?, from, None, stamp, &ping)).to_bytes()))
}
