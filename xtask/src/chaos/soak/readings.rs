//! What is measured as the run goes on, and whether it levels off.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::bench::report;

pub(super) const MEMORY: &str = "memory, MiB";
pub(super) const DISK: &str = "disk, MiB";
const WINDOWS: usize = 12;
/// A reading has levelled off if the last third of the run exceeds the middle one by no more than this share.
const GROWTH: f64 = 0.25;

/// The readings of each thing, in each window.
pub(super) struct Readings {
    began: Instant,
    length: Duration,
    all: RefCell<BTreeMap<String, [Vec<f64>; WINDOWS]>>,
    /// How many windows have been printed.
    printed: Cell<usize>,
}

impl Readings {
    pub(super) fn new(length: Duration) -> Self {
        Self { began: Instant::now(), length, all: RefCell::default(), printed: Cell::new(0) }
    }

    pub(super) fn time_left(&self) -> Duration {
        self.length.saturating_sub(self.began.elapsed())
    }

    /// Notes a reading unless the run is over, after printing the medians of any window that has ended.
    pub(super) fn add(&self, name: &str, reading: f64) {
        let now = WINDOWS.min((self.began.elapsed().div_duration_f64(self.length) * WINDOWS as f64) as usize);
        let mut all = self.all.borrow_mut();
        for ended in self.printed.replace(now)..now {
            let row: Vec<_> =
                all.iter().map(|(name, it)| format!("{name} {:.0}", median(&it[ended..=ended]))).collect();
            println!("window {} of {WINDOWS}: {}", ended + 1, row.join("; "));
        }
        if now < WINDOWS {
            all.entry(name.into()).or_default()[now].push(reading);
        }
    }

    /// Gives the names of those whose level is well above the middle third's in the last third.
    pub(super) fn print_table(&self) -> Vec<String> {
        let (mut growing, window) = (Vec::new(), self.length / WINDOWS as u32);
        println!("medians of {WINDOWS} windows of {window:?}, then the levels of the middle third and the last");
        for (name, windows) in self.all.borrow().iter() {
            let row: String = windows.chunks(1).map(|window| format!("{:6.0}", median(window))).collect();
            let level = if [MEMORY, DISK].contains(&name.as_str()) { crest } else { median };
            let (middle, last) = (level(&windows[WINDOWS / 3..WINDOWS * 2 / 3]), level(&windows[WINDOWS * 2 / 3..]));
            println!("{name:12}{row}  {middle:6.0}{last:6.0}");
            growing.extend((last > middle * (1.0 + GROWTH)).then(|| name.clone()));
        }
        growing
    }
}

/// The 90th percentile. A store's disk and memory rise and fall in a saw-tooth of many minutes, whose median over a
/// third of the run depends on where that begins.
fn crest(windows: &[Vec<f64>]) -> f64 {
    let mut readings = windows.concat();
    readings.sort_by(f64::total_cmp);
    readings.get(readings.len() * 9 / 10).copied().unwrap_or(f64::NAN)
}

fn median(windows: &[Vec<f64>]) -> f64 {
    report::median(windows.concat())
}
