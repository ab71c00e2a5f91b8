//! The `write` and `call` commands that supply the tasks.

use std::fs::File;
use std::ops::Range;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::StdRng;

use super::fleet::{Fleet, PEERS, Process};
use super::history::{FIRST_FAULTY, History};

const TASKS_EACH: u64 = 10;
const MOST_AT_ONCE: usize = 64;

pub(super) struct Writers {
    rng: StdRng,
    next: u64,
    running: Vec<Writer>,
}

struct Writer {
    process: Process,
    numbers: Range<u64>,
    /// It waits for the results, and if it is cut short its batch is picked up again on any peer.
    calls: bool,
}

impl Writers {
    pub(super) fn new(rng: StdRng) -> Self {
        Self { rng, next: 0, running: Vec::new() }
    }

    pub(super) fn processes(&mut self) -> impl Iterator<Item = &mut Process> {
        self.running.iter_mut().map(|writer| &mut writer.process)
    }

    pub(super) fn start_one(&mut self, fleet: &Fleet, faulty: bool) -> Result<()> {
        let (first, calls) = (self.next.max(if faulty { FIRST_FAULTY } else { 0 }), self.rng.random_bool(0.5));
        self.next = first + TASKS_EACH;
        if self.running.len() < MOST_AT_ONCE { self.start(fleet, first..self.next, calls) } else { Ok(()) }
    }

    /// Records what the commands that have ended printed.
    pub(super) fn collect(&mut self, fleet: &Fleet, history: &mut History) -> Result<()> {
        for mut writer in std::mem::take(&mut self.running) {
            if writer.process.poll()?.is_none() {
                self.running.push(writer);
                continue;
            }
            let Writer { process, numbers, calls } = writer;
            let path = fleet.path(&process.name);
            let printed = std::fs::read_to_string(&path)?;
            std::fs::remove_file(path)?;
            // A kill may cut the last line short.
            let lines: Vec<_> = printed.split_inclusive('\n').filter(|line| line.ends_with('\n')).collect();
            for (number, line) in numbers.clone().zip(&lines) {
                history.note_printed(number, calls, serde_json::from_str(line)?);
            }
            if calls && (lines.len() as u64) < TASKS_EACH {
                self.start(fleet, numbers, calls)?;
            }
        }
        Ok(())
    }

    fn start(&mut self, fleet: &Fleet, numbers: Range<u64>, calls: bool) -> Result<()> {
        let (name, input) = (format!("writer-{}", numbers.start), fleet.path("input"));
        std::fs::write(&input, numbers.clone().map(|number| format!("{number}\n")).collect::<String>())?;
        let line = if calls { format!("call chaos Task --batch {name}") } else { "write chaos Task".into() };
        let mut command = fleet.command(self.rng.random_range(..PEERS), &line);
        command.stdin(File::open(&input)?).stdout(File::create(fleet.path(&name))?).stderr(fleet.log("writers")?);
        std::fs::remove_file(input)?;
        self.running.push(Writer { process: Process::start(name, command)?, numbers, calls });
        Ok(())
    }
}
