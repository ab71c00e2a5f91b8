//! What goes wrong in a run.

use std::collections::BTreeMap;
use std::time::Duration;

use as_sim::{Image, Weather};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::fleet::Fleet;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    /// A clean stop, which a healthy fleet has too.
    Leave,
    /// So it has these, which must change nothing.
    StepClock,
    Crash,
    PowerCut,
    Partition,
    OneWay,
    Stall,
    Weather,
    FullDisk,
    LoseDisk,
    OldImage,
    /// Long enough for members to drop each other and for takes to lapse.
    Lull,
}

const HARMLESS: [Fault; 2] = [Fault::Leave, Fault::StepClock];
const HARMFUL: [Fault; 10] = {
    use Fault::*;
    [Crash, PowerCut, Partition, OneWay, Stall, Weather, FullDisk, LoseDisk, OldImage, Lull]
};

/// Each run has its own few kinds of fault, which finds more than having them all in every run.
pub(super) struct Nemesis {
    kinds: Vec<Fault>,
    pub(super) strikes: u64,
    steps: BTreeMap<&'static str, i64>,
    image: Option<(&'static str, Image)>,
    /// The promise covers the loss of one disk.
    disk_lost: bool,
}

impl Nemesis {
    pub(super) fn draw(rng: &mut StdRng) -> Self {
        let share = if rng.random_bool(0.2) { 0.0 } else { 0.4 };
        let mut kinds: Vec<_> = HARMFUL.into_iter().filter(|_| rng.random_bool(share)).collect();
        kinds.extend(HARMLESS.into_iter().filter(|_| rng.random_bool(0.6)));
        Self { kinds, strikes: 0, steps: BTreeMap::new(), image: None, disk_lost: false }
    }

    pub(super) fn is_calm(&self) -> bool {
        self.kinds.iter().all(|kind| HARMLESS.contains(kind))
    }

    pub(super) async fn strike(&mut self, fleet: &mut Fleet<'_>) {
        let [host, other] = [(); 2].map(|()| fleet.hosts[fleet.rng.random_range(0..fleet.hosts.len())]);
        if !fleet.peers.contains_key(host) {
            return self.boot(fleet, host).await;
        }
        let Some(&fault) = self.kinds.choose(&mut fleet.rng).filter(|_| fleet.rng.random_bool(0.5)) else { return };
        // Half of all strikes end the last fault of their kind.
        let (sim, on) = (fleet.sim, fleet.rng.random_bool(0.5));
        fleet.history().note(format_args!("{fault:?} {} {host} {other}", if on { "on" } else { "off" }));
        self.strikes += 1;
        match fault {
            Fault::Leave if fleet.peers.len() == fleet.hosts.len() => {
                _ = tokio::time::timeout(Duration::from_mins(2), fleet.shut_down(host)).await;
            }
            Fault::StepClock => {
                let to = *[0, 300_000, -300_000, 3_600_000, -3_600_000].choose(&mut fleet.rng).unwrap_or(&0);
                // Most clocks must be right, or nothing says what the time is.
                self.set_clocks_right(fleet);
                sim.step_clock(host, to);
                self.steps.insert(host, to);
            }
            Fault::Crash => drop(fleet.peers.remove(host)),
            Fault::PowerCut if on => fleet.peers.clear(),
            Fault::Partition if on => sim.partition(&[host, other]),
            Fault::OneWay if on => sim.block(host, other),
            Fault::Partition | Fault::OneWay => sim.partition(&[]),
            Fault::Stall => fleet.hosts.iter().for_each(|&it| sim.stall(it, on && it == host)),
            Fault::Weather if on => {
                let (slowest, loss) = (fleet.rng.random_range(2..400), fleet.rng.random_range(0.0..0.2));
                sim.weather(Weather { delay: 1..slowest, loss, reordering: fleet.rng.random_range(0.0..0.2) });
            }
            Fault::Weather => sim.weather(Weather::default()),
            Fault::FullDisk => fleet.hosts.iter().for_each(|&it| sim.fill_disk(it, on && it == host)),
            Fault::LoseDisk if !self.disk_lost => {
                self.lose_disk(fleet, host);
                sim.scrap(host);
                self.steps.remove(host);
            }
            Fault::OldImage if !self.disk_lost => match self.image.take() {
                Some((host, image)) => {
                    self.lose_disk(fleet, host);
                    sim.restore(host, &image);
                }
                None => self.image = Some((host, sim.image(host))),
            },
            Fault::Lull => fleet.wait(Duration::from_mins(1)).await,
            _ => {}
        }
    }

    pub(super) async fn heal(&mut self, fleet: &mut Fleet<'_>) {
        fleet.history().note("healing");
        fleet.sim.partition(&[]);
        fleet.sim.weather(Weather::default());
        self.set_clocks_right(fleet);
        for host in fleet.hosts {
            fleet.sim.stall(host, false);
            fleet.sim.fill_disk(host, false);
            if !fleet.peers.contains_key(host) {
                self.boot(fleet, host).await;
            }
        }
    }

    async fn boot(&mut self, fleet: &mut Fleet<'_>, host: &'static str) {
        fleet.sim.fill_disk(host, false);
        // A peer that starts with its clock many minutes out is refused by name, and so is no part of the fleet.
        if let Some(step) = self.steps.get_mut(host) {
            let kept = if self.kinds.contains(&Fault::Crash) { *step / 30 } else { 0 };
            fleet.sim.step_clock(host, kept - std::mem::replace(step, kept));
        }
        fleet.boot(host).await;
        if self.is_calm() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn lose_disk(&mut self, fleet: &mut Fleet<'_>, host: &'static str) {
        fleet.peers.remove(host);
        fleet.lose_disk(host);
        self.disk_lost = true;
    }

    fn set_clocks_right(&mut self, fleet: &Fleet<'_>) {
        std::mem::take(&mut self.steps).into_iter().for_each(|(host, step)| fleet.sim.step_clock(host, -step));
    }
}
