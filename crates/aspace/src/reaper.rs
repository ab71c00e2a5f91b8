//! Making sure that no task's program outlives its run, even if this process is killed.
//!
//! A survivor would still be working when its task is started again elsewhere. So `work` tells a small process of its
//! own which process groups are running, and when the pipe to it closes, it kills them.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

pub(crate) struct Reaper(Child);

/// Kills a process group when dropped.
pub(crate) struct Guard<'a>(&'a Reaper, u32);

impl Reaper {
    pub(crate) fn start() -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own, so that what the terminal sends this process does not reach it.
        command.arg("reap").process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().map(Self)
    }

    pub(crate) fn guard(&self, leader: u32) -> Guard<'_> {
        self.toggle(leader);
        Guard(self, leader)
    }

    fn toggle(&self, leader: u32) {
        _ = self.0.stdin.as_ref().map(|mut pipe| pipe.write_all(format!("{leader}\n").as_bytes()));
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        kill(self.1);
        self.0.toggle(self.1);
    }
}

/// The reaper process. Each group is named once when it starts, and again when it has ended.
pub(crate) fn run() -> io::Result<()> {
    let mut running = BTreeSet::new();
    for line in io::stdin().lines() {
        let leader = line?.parse().map_err(io::Error::other)?;
        _ = running.remove(&leader) || running.insert(leader);
    }
    running.into_iter().for_each(kill);
    Ok(())
}

/// To the system, group 1 means every process.
fn kill(leader: u32) {
    let leader = i32::try_from(leader).ok().filter(|&leader| leader > 1).and_then(Pid::from_raw);
    _ = leader.map(|leader| kill_process_group(leader, Signal::KILL));
}
