//! The tasks, and the record of what became of them. A task is a number, which no other task has.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

/// The numbers of the faulty phase start here.
pub(super) const FIRST_FAULTY: u64 = 1_000_000;

/// Records its start and squares the number. A few tasks outlast a lease, a few are bad, and in the faulty phase a
/// few fail once. The rest of the result tells two runs of one task apart.
pub(super) const HANDLER: &str = r#"read n || exit 75
echo "[$n,\"$ASPACE_TASK\",$ASPACE_EPOCH,$ASPACE_ATTEMPT]" >> starts
case $((n % 200)) in
    13) sleep 4;;
    49|149) exit 65;;
    *7) [ $n -ge 1000000 ] && [ $ASPACE_ATTEMPT = 1 ] && exit 1;;
    *) sleep 0.02;;
esac
echo "[$n,$((n * n)),\"$ASPACE_TASK\",$ASPACE_EPOCH,$$]""#;

#[derive(Default)]
pub(super) struct History {
    /// The id that `write` acknowledged for each task.
    pub(super) written: BTreeMap<u64, Value>,
    /// The lines that `call` printed for each task.
    pub(super) printed: BTreeMap<u64, Vec<Value>>,
    pub(super) starts: BTreeMap<u64, Vec<Start>>,
}

#[derive(Debug)]
pub(super) struct Start {
    pub(super) id: String,
    pub(super) epoch: i64,
    pub(super) attempt: u32,
}

impl History {
    pub(super) fn note_printed(&mut self, number: u64, called: bool, line: Value) {
        if called {
            self.printed.entry(number).or_default().push(line);
        } else {
            self.written.insert(number, line["id"].clone());
        }
    }

    pub(super) fn read_starts(&mut self, dir: &Path) -> Result<()> {
        self.starts.clear();
        for line in std::fs::read_to_string(dir.join("starts")).context("no handler has started")?.lines() {
            let (number, id, epoch, attempt) =
                serde_json::from_str(line).with_context(|| format!("the start {line:?}"))?;
            self.starts.entry(number).or_default().push(Start { id, epoch, attempt });
        }
        Ok(())
    }

    /// Whether a line is what a recorded run of a task gave: its result, or for a bad task its `{"error", "id"}`.
    pub(super) fn is_right(&self, number: u64, line: &Value) -> bool {
        self.starts.get(&number).into_iter().flatten().any(|Start { id, epoch, .. }| match number % 100 {
            49 => line["id"] == *id && line["error"] == "exit status: 65",
            _ => line[0] == number && line[1] == number * number && line[2] == *id && line[3] == *epoch,
        })
    }
}
