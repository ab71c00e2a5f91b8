//! Counts and times, by the second and by the minute.

use std::collections::VecDeque;
use std::time::Duration;

use as_space::EventKind;
use as_wire::Millis;
use serde::Serialize;

use super::Load;

/// Times fall in buckets, this many to each doubling, from a millisecond to twelve days.
const PER_DOUBLING: usize = 4;
const BUCKETS: usize = 30 * PER_DOUBLING + 1;

/// The time between a series' points.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Kept for 15 minutes.
    Second,
    /// Kept for a day.
    Minute,
}

/// How many events of each kind there were. The fabric's own entries are left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Flow {
    /// Entries written, results among them.
    pub written: u64,
    /// Attempts begun.
    pub taken: u64,
    /// Tasks completed, dead letters and cancellations among them.
    pub completed: u64,
    /// Tasks that came back after an attempt.
    pub retried: u64,
    /// Dead letters.
    pub dead: u64,
    /// Entries that expired, or were withdrawn or superseded.
    pub expired: u64,
}

/// What happened in some span of time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The events.
    pub flow: Flow,
    /// The times from a task's writing to its completion.
    pub latency: Times,
    /// The times from a task's writing to each take.
    pub wait: Times,
}

/// A histogram of times.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Times {
    buckets: [u64; BUCKETS],
    millis: u64,
}

/// Milliseconds, each rounded up by less than a fifth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Quantiles {
    /// The median.
    pub p50: u32,
    /// The 95th percentile.
    pub p95: u32,
    /// The 99th percentile.
    pub p99: u32,
}

/// One step of a series.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Point {
    /// When it ended.
    pub at_millis: Millis,
    /// Its events.
    #[serde(flatten)]
    pub flow: Flow,
    /// [`Load::queued`] at its end.
    pub queued: u64,
    /// [`Load::backlog`] at its end.
    pub backlog: u64,
    /// [`Load::in_progress`] at its end.
    pub in_progress: u64,
    /// Of [`Tally::latency`].
    pub latency: Option<Quantiles>,
    /// Of [`Tally::wait`].
    pub wait: Option<Quantiles>,
}

/// All that is kept of one space, or of all together.
#[derive(Default)]
pub(super) struct Record {
    /// The second that is running.
    pub(super) current: Tally,
    /// The seconds of the minute that is running, and how many they are.
    minute: (Tally, u32),
    earlier: Tally,
    points: [VecDeque<Point>; 2],
}

impl Step {
    /// Its length.
    pub fn duration(self) -> Duration {
        Duration::from_secs([1, 60][self as usize])
    }

    fn kept(self) -> usize {
        [15 * 60, 24 * 60][self as usize]
    }
}

impl Record {
    /// Ends the running second.
    pub(super) fn close(&mut self, at_millis: Millis, &Load { queued, backlog, in_progress, .. }: &Load) {
        let mut plot = |step: Step, Tally { flow, latency, wait }: &Tally| {
            let (points, latency, wait) = (&mut self.points[step as usize], latency.quantiles(), wait.quantiles());
            if points.len() == step.kept() {
                points.pop_front();
            }
            points.push_back(Point { at_millis, flow: *flow, queued, backlog, in_progress, latency, wait });
        };
        let second = std::mem::take(&mut self.current);
        plot(Step::Second, &second);
        self.earlier.add(&second);
        self.minute.0.add(&second);
        self.minute.1 += 1;
        if self.minute.1 == 60 {
            plot(Step::Minute, &std::mem::take(&mut self.minute).0);
        }
    }

    pub(super) fn points(&self, step: Step, since: Millis) -> Vec<Point> {
        self.points[step as usize].iter().filter(|point| point.at_millis > since).cloned().collect()
    }

    pub(super) fn total(&self) -> Tally {
        let mut total = self.earlier.clone();
        total.add(&self.current);
        total
    }
}

impl Tally {
    /// Counts an event of an entry that is `age` old, or a dead letter.
    pub(super) fn count(&mut self, kind: Option<EventKind>, dead: bool, age: Millis) {
        let Self { flow, latency, wait } = self;
        flow.dead += u64::from(dead);
        match kind {
            Some(EventKind::Written) => flow.written += 1,
            Some(EventKind::Taken) => (flow.taken += 1, wait.count(age)).1,
            Some(EventKind::Completed) => (flow.completed += 1, latency.count(age)).1,
            Some(EventKind::Reappeared) => flow.retried += 1,
            Some(EventKind::Expired) => flow.expired += 1,
            None => {}
        }
    }

    fn add(&mut self, Self { flow, latency, wait }: &Self) {
        self.flow.written += flow.written;
        self.flow.taken += flow.taken;
        self.flow.completed += flow.completed;
        self.flow.retried += flow.retried;
        self.flow.dead += flow.dead;
        self.flow.expired += flow.expired;
        self.latency.add(latency);
        self.wait.add(wait);
    }
}

impl Default for Times {
    fn default() -> Self {
        Self { buckets: [0; BUCKETS], millis: 0 }
    }
}

impl Times {
    /// Their sum.
    pub fn sum(&self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// How many there are up to 1 ms, from there to 2 ms, to 4 ms and so on, each with its bound in seconds. The last
    /// bound is infinite.
    pub fn by_doubling(&self) -> Vec<(f64, u64)> {
        let groups = [&self.buckets[..1]].into_iter().chain(self.buckets[1..].chunks(PER_DOUBLING));
        let bound = |place| if place * PER_DOUBLING + 1 == BUCKETS { f64::INFINITY } else { (1 << place) as f64 / 1e3 };
        groups.enumerate().map(|(place, group)| (bound(place), group.iter().sum())).collect()
    }

    fn count(&mut self, time: Millis) {
        let bucket = ((time.max(1) as f64).log2() * PER_DOUBLING as f64).ceil() as usize;
        self.buckets[bucket.min(BUCKETS - 1)] += 1;
        self.millis = self.millis.saturating_add(time.max(0).unsigned_abs());
    }

    fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, other)| *own += other);
        self.millis = self.millis.saturating_add(other.millis);
    }

    fn quantiles(&self) -> Option<Quantiles> {
        let all: u64 = self.buckets.iter().sum();
        let at = |percent: u64| {
            let mut seen = 0;
            let bucket = self.buckets.iter().position(|count| (seen += count, seen * 100 >= all * percent).1);
            (bucket.unwrap_or_default() as f64 / PER_DOUBLING as f64).exp2() as u32
        };
        (all > 0).then(|| Quantiles { p50: at(50), p95: at(95), p99: at(99) })
    }
}
