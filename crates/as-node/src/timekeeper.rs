//! The time by which a peer judges leases: steady whatever the system's clock does, and agreed with its members.
//!
//! A step of the system's clock is not followed, since it would lapse every running claim. A peer whose time differs
//! from a member's takes that if more members share it, or as many and it has been steady for longer. And all of
//! them drift, never by much in one lease, towards what most of their system clocks say.

use std::collections::BTreeMap;

use as_wire::{Millis, PeerId, record};

/// The pipe that carries [`Reading`]s.
pub const CLOCK_PIPE: &str = "aspace:cap/clock";
/// Smaller differences are noise.
pub(crate) const TOLERANCE: Millis = 1_000;
/// A longer gap between ticks means that the process was stopped, or the machine slept.
const STALL: Millis = 2_000;
/// The time drifts by one part in this many.
const DRIFT_RATE: Millis = 10;
const READING_TTL: Millis = 45_000;

record! {
    /// One peer's clocks. Without `echo` it asks for the other's.
    pub struct Reading {
        /// Random, and the same for as long as the process runs.
        run: i64 = "run",
        /// The sender's steady clock.
        sent: Millis = "sent",
        /// The `sent` of the reading that this one answers.
        echo: Option<Millis> = "echo" optional,
        wall: Millis = "wall",
        system: Millis = "system",
        /// How long the sender has run without a step or a stall.
        unbroken: Millis = "unbroken",
        /// How many of its members keep the same time.
        company: i64 = "company",
    }
}

/// Every time is kept as its distance from the steady clock, which is the argument `now`.
#[derive(Debug)]
pub(crate) struct Timekeeper {
    wall: Millis,
    system: Millis,
    ticked: Millis,
    unbroken_since: Millis,
    wakes: u64,
    /// Each member's system clock, and when it was read.
    members: BTreeMap<PeerId, (Millis, Millis)>,
    /// The time that each of them keeps.
    walls: BTreeMap<PeerId, Millis>,
}

impl Timekeeper {
    pub(crate) fn new(system: Millis, now: Millis) -> Self {
        let (system, members) = (system - now, BTreeMap::new());
        Self { wall: system, system, ticked: now, unbroken_since: now, wakes: 0, members, walls: BTreeMap::new() }
    }

    pub(crate) fn wall(&self, now: Millis) -> Millis {
        now + self.wall
    }

    /// Rises with each stall and each jump in the time.
    pub(crate) fn wakes(&mut self, now: Millis) -> u64 {
        if now - self.ticked > STALL {
            (self.wakes, self.ticked, self.unbroken_since) = (self.wakes + 1, now, now);
        }
        self.wakes
    }

    /// Gives how far the system's clock has been stepped since the last tick, if it has.
    pub(crate) fn tick(&mut self, system: Millis, now: Millis) -> Option<Millis> {
        self.wakes(now);
        let step = system - now - std::mem::replace(&mut self.system, system - now);
        self.members.retain(|_, (_, read)| now - *read < READING_TTL);
        self.walls.retain(|member, _| self.members.contains_key(member));
        let own = |clock: Millis| if (clock - self.system).abs() <= TOLERANCE { self.system } else { clock };
        let mut clocks: Vec<_> = self.members.values().map(|&(clock, _)| own(clock)).chain([self.system]).collect();
        clocks.sort_unstable();
        let most = self.wall.clamp(clocks[(clocks.len() - 1) / 2], clocks[clocks.len() / 2]);
        let room = (now - std::mem::replace(&mut self.ticked, now)) / DRIFT_RATE;
        self.wall += (most - self.wall).clamp(-room, room);
        Some(step).filter(|step| step.abs() > TOLERANCE).inspect(|_| self.unbroken_since = now)
    }

    pub(crate) fn reading(&self, run: i64, echo: Option<Millis>, now: Millis) -> Reading {
        let (wall, system) = (self.wall(now), now + self.system);
        Reading { run, sent: now, echo, wall, system, unbroken: now - self.unbroken_since, company: self.company() }
    }

    /// Takes in a member's answer. One that was slow to come says nothing.
    pub(crate) fn handle_reading(&mut self, from: &PeerId, reading: &Reading, now: Millis) {
        let Some(asked) = reading.echo.filter(|asked| (now - TOLERANCE..=now).contains(asked)) else { return };
        let then = asked.midpoint(now);
        self.note_member(from, reading.system, then);
        let wall = reading.wall.clamp(0, 1 << 53) - then;
        self.walls.insert(from.clone(), wall);
        if (reading.company, reading.unbroken) > (self.company(), now - self.unbroken_since)
            && (wall - self.wall).abs() > TOLERANCE
        {
            (self.wall, self.wakes) = (wall, self.wakes + 1);
        }
    }

    fn company(&self) -> i64 {
        self.walls.values().filter(|&&wall| (wall - self.wall).abs() <= 2 * TOLERANCE).count() as i64
    }

    pub(crate) fn note_member(&mut self, member: &PeerId, system: Millis, now: Millis) {
        self.members.insert(member.clone(), (system.clamp(0, 1 << 53) - now, now));
    }

    /// Takes the system's time at once. Says whether that is a change.
    pub(crate) fn trust_system(&mut self) -> bool {
        let changed = (std::mem::replace(&mut self.wall, self.system) - self.system).abs() > TOLERANCE;
        self.wakes += u64::from(changed);
        changed
    }

    /// How far a member's system clock, or this peer's own, is ahead of the time kept here.
    pub(crate) fn skew(&self, member: Option<&PeerId>) -> Millis {
        let system = member.map_or(Some(self.system), |member| self.members.get(member).map(|it| it.0));
        system.map(|system| system - self.wall).filter(|skew| skew.abs() > 2 * TOLERANCE).unwrap_or(0)
    }
}

/// A difference between clocks, in words.
pub(crate) fn describe(skew: Millis) -> String {
    let (seconds, way) = ((skew.abs() + 500) / 1000, if skew > 0 { "ahead of" } else { "behind" });
    if seconds < 120 { format!("{seconds} s {way}") } else { format!("{} min {way}", (seconds + 30) / 60) }
}
