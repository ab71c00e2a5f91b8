//! Choosing what goes wrong.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use agentspaces::node::{Clock, SystemClock};
use agentspaces::wire::Timestamp;
use anyhow::Result;
use rand::RngExt;
use rand::rngs::StdRng;
use rustix::process::Signal;

use super::fleet::Process;

/// The chance of a fault in each tick.
const CHANCE: f64 = 0.25;
/// Longer than a take's lease, so that some faults lapse takes and some do not.
const LONGEST: Duration = Duration::from_secs(7);
const VICTIMS: [&str; 6] = ["peer", "peer", "peer", "worker", "visitor", "writer"];
const SIGNALS: [(&str, Signal); 5] = [
    ("SIGKILL", Signal::KILL),
    ("SIGKILL", Signal::KILL),
    ("SIGSTOP", Signal::STOP),
    ("SIGSTOP", Signal::STOP),
    ("SIGTERM", Signal::TERM),
];

pub(super) struct Faults {
    rng: StdRng,
    log: File,
    counts: BTreeMap<&'static str, u64>,
}

impl Faults {
    pub(super) fn new(rng: StdRng, dir: &Path) -> Result<Self> {
        Ok(Self { rng, log: File::create(dir.join("faults.log"))?, counts: BTreeMap::new() })
    }

    /// It draws the same numbers whatever state the processes are in.
    pub(super) fn strike<'a>(&mut self, processes: impl Iterator<Item = &'a mut Process>) -> Result<()> {
        let (strikes, pick) = (self.rng.random_bool(CHANCE), usize::from(self.rng.random::<u16>()));
        let (victim, (name, signal)) =
            (VICTIMS[self.rng.random_range(..VICTIMS.len())], SIGNALS[self.rng.random_range(..SIGNALS.len())]);
        let length = LONGEST.mul_f64(self.rng.random::<f64>().powi(2));
        let mut sound: Vec<_> = processes.filter(|it| it.name.starts_with(victim) && it.is_sound()).collect();
        if strikes && !sound.is_empty() {
            let process = sound.swap_remove(pick % sound.len());
            process.strike(signal, length);
            *self.counts.entry(name).or_default() += 1;
            writeln!(
                self.log,
                "{} {name} {} for {length:.1?}",
                Timestamp::from_millis(SystemClock.now()),
                process.name
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.counts.iter().map(|(name, count)| format!("{count} {name}")).collect();
        write!(f, "{} faults ({})", self.counts.values().sum::<u64>(), counts.join(", "))
    }
}
