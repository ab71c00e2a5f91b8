//! A stream of cycles. In one, the producer writes a task; a worker on another peer takes it and completes it with a
//! 64-byte result; and the producer sees the result, flushed. The producer keeps a window of them in flight.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use agentspaces::space::{EntryId, Signing};
use agentspaces::{Outcome, Peer, Security, Space, Value};
use anyhow::{Result, bail, ensure};
use clap::builder::RangedU64ValueParser;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::PATIENCE;
use super::member::{Member, Setup};
use super::orders::Order;
use super::probe::Probe;
use super::safeguards::follows;
use super::workload::{RESULT, TASK, answer, draft, noise, signing, space_names};

const WARM_UP: Duration = Duration::from_secs(1);
/// Times are counted by the top bits of their `f32`, so to 0.2%, in memory that does not grow with the run.
const DROPPED_BITS: u32 = 14;

#[derive(Clone, clap::Args)]
pub(super) struct Shape {
    /// How the producer signs: single or batched
    #[arg(long, default_value = "single", value_parser = signing)]
    pub(super) signing: Signing,
    /// Tasks in flight. The workers together wait with twice as many takes
    #[arg(long, default_value_t = 1024, value_parser = within::<usize>(1, 65_536))]
    pub(super) window: usize,
    /// The size of a task
    #[arg(long, value_name = "BYTES", default_value_t = 256, value_parser = within::<usize>(8, 1 << 24))]
    pub(super) payload: usize,
    /// Peers, the producer's among them
    #[arg(long, default_value_t = 3, value_parser = within::<usize>(2, 256))]
    pub(super) peers: usize,
    /// Worker loops in each space, spread over the other peers [default: one on each]
    #[arg(long, value_parser = within::<usize>(1, 4096))]
    pub(super) workers: Option<usize>,
    /// Spaces, which get the tasks in turn
    #[arg(long, default_value_t = 1, value_parser = within::<usize>(1, 4096))]
    pub(super) spaces: usize,
    /// How long tasks, results and takes last at most, so that old entries are collected during the run
    #[arg(long, value_parser = humantime::parse_duration)]
    pub(super) lease: Option<Duration>,
}

pub(super) struct Load {
    pub(super) peer: Peer,
    members: Vec<Member>,
    producer: Arc<Producer>,
    places: JoinSet<Result<Option<(String, EntryId)>>>,
}

struct Producer {
    shape: Shape,
    security: Security,
    spaces: Vec<Space>,
    began: Instant,
    stopping: AtomicBool,
    written: AtomicU64,
    ended: AtomicU64,
    times: Vec<AtomicU64>,
    /// In microseconds: when the last cycle ended, and the longest wait for the next.
    last_end: AtomicU64,
    longest_pause: AtomicU64,
}

/// What the cycles since the warm-up came to.
pub(super) struct Tally {
    pub(super) longest_pause: Duration,
    times: Vec<u64>,
}

impl Load {
    /// Starts the producer's peer in this process and the others in theirs, and returns once they are warm.
    pub(super) async fn start(shape: Shape, setup: Setup) -> Result<Self> {
        let setup = Setup { spaces: shape.spaces, ..setup };
        let (peer, ticket) = setup.start().await?;
        let (ticket, mut members) = (ticket.or(setup.ticket.clone()), Vec::new());
        for number in 1..shape.peers {
            members.push(Member::start(&setup.joiner(number, &ticket)).await?);
        }
        let workers = shape.workers.unwrap_or(members.len());
        let (jobs, lease) = ((2 * shape.window).div_ceil(workers * shape.spaces).min(shape.window), shape.lease);
        let loops = space_names(shape.spaces).flat_map(|space| std::iter::repeat_n(space, workers));
        for (space, member) in loops.zip((0..members.len()).cycle()) {
            members[member].ask::<()>(Order::Work { space, jobs, lease }).await?;
        }

        let spaces = space_names(shape.spaces).map(|name| peer.space(&name)).collect::<Result<_, _>>()?;
        let times = (0..1 << (31 - DROPPED_BITS)).map(|_| AtomicU64::default()).collect();
        let ((stopping, written, ended, last_end, longest_pause), began) = (Default::default(), Instant::now());
        let security = setup.security;
        let producer = Arc::new(Producer {
            shape,
            security,
            spaces,
            began,
            stopping,
            written,
            ended,
            times,
            last_end,
            longest_pause,
        });
        let places = (0..producer.shape.window).map(|_| producer.clone().produce()).collect();
        sleep(WARM_UP).await;
        producer.times.iter().chain([&producer.longest_pause]).for_each(|count| count.store(0, Relaxed));
        Ok(Self { peer, members, producer, places })
    }

    /// How many cycles have ended so far.
    pub(super) fn cycles(&self) -> u64 {
        self.producer.ended.load(Relaxed)
    }

    /// The producer's process, and then the others.
    pub(super) fn probes(&self) -> Result<Vec<Probe>> {
        [Ok(Probe::own())].into_iter().chain(self.members.iter().map(Member::probe)).collect()
    }

    /// Lets the cycles under way end, and checks the run.
    ///
    /// The producer has seen each task's right result, so each started; as many starts as tasks means once each.
    pub(super) async fn finish(mut self) -> Result<Tally> {
        self.producer.stopping.store(true, Relaxed);
        let mut last = Vec::new();
        while let Some(place) = self.places.join_next().await {
            last.extend(place??);
        }
        let (tasks, mut starts) = (self.producer.written.load(Relaxed), 0);
        for member in &mut self.members {
            member.ask::<()>(Order::Outcomes(last.clone())).await?;
            if self.producer.shape.lease.is_none() {
                member.wait_for(RESULT, tasks).await?;
            }
            starts += member.ask::<u64>(Order::Starts).await?;
        }
        ensure!(starts == tasks, "{tasks} tasks were started {starts} times");
        for member in self.members {
            member.stop().await?;
        }
        self.peer.stop().await;
        let times = self.producer.times.iter().map(|count| count.load(Relaxed)).collect();
        Ok(Tally { longest_pause: Duration::from_micros(self.producer.longest_pause.load(Relaxed)), times })
    }
}

impl Producer {
    /// One place in the window. Gives its last task.
    async fn produce(self: Arc<Self>) -> Result<Option<(String, EntryId)>> {
        let mut last = None;
        while !self.stopping.load(Relaxed) {
            let number = self.written.fetch_add(1, Relaxed);
            let space = &self.spaces[number as usize % self.spaces.len()];
            let (task, began) = (Value::Bytes(noise(number, self.shape.payload).into()), Instant::now());
            let written = space.write_draft(draft(TASK, &task, self.shape.lease)?).await?;
            ensure!(written.copies == 2, "a task was acknowledged with one copy");
            let right = answer(task);
            match space.outcome(written.id, PATIENCE).await? {
                Some(Outcome::Done(results)) if results.iter().map(|it| &it.entry).eq([&right]) => {
                    ensure!(follows(&self.security, &results[0]), "a result is not signed and sealed as was set");
                }
                other => bail!("task {} ended as {other:?}", written.id),
            }
            self.count(began, Instant::now());
            last = Some((space, written.id));
        }
        Ok(last.map(|(space, id)| (space.name().into(), id)))
    }

    fn count(&self, began: Instant, ended: Instant) {
        let now = (ended - self.began).as_micros() as u64;
        self.longest_pause.fetch_max(now.saturating_sub(self.last_end.fetch_max(now, Relaxed)), Relaxed);
        self.times[((ended - began).as_secs_f32().to_bits() >> DROPPED_BITS) as usize].fetch_add(1, Relaxed);
        self.ended.fetch_add(1, Relaxed);
    }
}

impl Tally {
    /// The time within which this share of the cycles ended.
    pub(super) fn quantile_ms(&self, share: f64) -> f64 {
        let mut left = (self.times.iter().sum::<u64>() as f64 * share).ceil() as u64;
        let reached = self.times.iter().position(|&count| {
            left = left.saturating_sub(count);
            left == 0
        });
        f64::from(f32::from_bits((reached.unwrap_or(0) as u32) << DROPPED_BITS | 1 << (DROPPED_BITS - 1))) * 1e3
    }
}

pub(super) fn within<T: TryFrom<u64>>(least: u64, most: u64) -> RangedU64ValueParser<T> {
    RangedU64ValueParser::new().range(least..=most)
}
