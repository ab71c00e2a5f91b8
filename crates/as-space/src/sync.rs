//! Range sync: anti-entropy between our peers, whose cost follows what differs.
//!
//! The asker sends the sum of its marks over ranges of entry ids. The partner names the ranges where its own sum
//! differs. The asker splits those until it can list their entries, and the partner sends what the list lacks, a
//! page at a time. The partner keeps no state.

use std::collections::{BTreeSet, HashSet};

use as_wire::message::Message;
use as_wire::{Bytes, EntryId, TextMap, record};

use crate::Error;
use crate::replica::{FRAME_ROOM, Replica};

/// The pipe that carries [`Ask`]s.
pub const ASK_PIPE: &str = "aspace:cap/sync-ask";
/// The pipe that carries [`Answer`]s.
pub const ANSWER_PIPE: &str = "aspace:cap/sync-answer";
/// A range of up to this many entries is listed; a larger one is split.
const LISTED: usize = 32;
const PARTS: usize = 16;
/// What one answer holds, where an entry counts a kilobyte more than its payload and tags.
const PAGE_BYTES: usize = 3 << 20;
const PAGE_ENTRIES: usize = 4096;
const MESSAGE_BYTES: usize = FRAME_ROOM - (512 << 10);
const LINE_BYTES: usize = 24;

record! {
    /// The asker's questions.
    pub struct Ask {
        serial: i64 = "serial",
        /// The ranges name every space that the asker has, so it lacks any other whole.
        all: bool = "all",
        ranges: Vec<Range> = "ranges",
        /// The asker has flushed all that it pulled after the answer with this `lone`.
        copied: Option<i64> = "copied" optional,
    }

    /// The partner's answer to the ask with the same serial, or with serial 0, what it sends unasked.
    #[derive(Default)]
    pub struct Answer {
        serial: i64 = "serial",
        /// Deltas and packs, by space.
        deltas: TextMap<Vec<Bytes>> = "deltas",
        /// Ranges to ask about again.
        open: Vec<Range> = "open",
        /// Some changes are on the partner's disk alone; this is how many ever were.
        lone: Option<i64> = "lone" optional,
        /// The partner holds only some entries, so its silence on the others says nothing.
        partial: Option<bool> = "partial" optional,
        /// For each space of `deltas` that is not open to every member, the rule by which the partner admitted them.
        rules: Option<TextMap> = "rules" optional,
    }

    /// Entry ids from `low` to `high`, both included. In an ask it has a `sum` or `lines`.
    pub struct Range {
        space: String = "space",
        low: [u8; 16] = "low",
        high: [u8; 16] = "high",
        sum: Option<i64> = "sum" optional,
        /// Each entry's id, then its mark as eight big-endian bytes.
        lines: Option<Bytes> = "lines" optional,
    }
}

impl Answer {
    /// One message, unless its entries' proofs outgrow a frame. Then the first of them go ahead, as if unasked.
    pub(crate) fn into_messages(mut self) -> Vec<Message> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for (space, deltas) in std::mem::take(&mut self.deltas) {
            for delta in deltas {
                bytes += delta.len() + 8;
                if bytes > MESSAGE_BYTES {
                    let ahead =
                        Self { deltas: std::mem::take(&mut self.deltas), rules: self.rules.clone(), ..Self::default() };
                    messages.push(Message::pipe(ANSWER_PIPE, &ahead));
                    bytes = delta.len();
                }
                self.deltas.entry(space.clone()).or_default().push(delta);
            }
        }
        messages.push(Message::pipe(ANSWER_PIPE, &self));
        messages
    }
}

impl Range {
    pub(crate) fn whole(space: &str) -> Self {
        Self::new(space, EntryId::MIN, EntryId::MAX)
    }

    /// This range with the asker's sum.
    pub(crate) fn summed(self, replica: &mut Replica) -> Self {
        Self { sum: Some(replica.sum(self.low.into(), self.high.into()).cast_signed()), ..self }
    }

    /// The asker's next questions about a range that differs.
    pub(crate) fn refine(self, replica: &mut Replica) -> Vec<Self> {
        let marks = replica.marks(self.low.into(), self.high.into());
        let count = marks.clone().count();
        if count <= LISTED {
            return vec![Self { lines: Some(marks.flat_map(line).collect()), sum: None, ..self }];
        }
        let starts: Vec<_> =
            marks.step_by(count.div_ceil(PARTS)).skip(1).map(|(id, _)| u128::from_be_bytes(id.bytes())).collect();
        let lows = [self.low].into_iter().chain(starts.iter().map(|start| start.to_be_bytes()));
        let highs = starts.iter().map(|start| (start - 1).to_be_bytes()).chain([self.high]);
        lows.zip(highs).map(|(low, high)| Self::new(&self.space, low.into(), high.into()).summed(replica)).collect()
    }

    fn new(space: &str, low: EntryId, high: EntryId) -> Self {
        Self { space: space.into(), low: low.bytes(), high: high.bytes(), sum: None, lines: None }
    }
}

/// An answer being put together.
#[derive(Default)]
pub(crate) struct Answering {
    answer: Answer,
    bytes: usize,
    /// The entries to send, by space.
    entries: TextMap<(Vec<EntryId>, HashSet<EntryId>)>,
}

impl Answering {
    pub(crate) fn add(&mut self, range: &Range, replica: &mut Replica) -> Result<(), Error> {
        let (space, low, high) = (&range.space, range.low.into(), range.high.into());
        let Some(lines) = &range.lines else {
            if range.sum != Some(replica.sum(low, high).cast_signed()) && replica.marks(low, high).next().is_some() {
                self.answer.open.push(Range::new(space, low, high));
            }
            return Ok(());
        };
        let listed: BTreeSet<_> = lines.chunks(LINE_BYTES).collect();
        let lacking = replica.marks(low, high).filter(|&entry| !listed.contains(&line(entry)[..]));
        for (position, (task, _)) in lacking.take(PAGE_ENTRIES + 1).collect::<Vec<_>>().into_iter().enumerate() {
            if self.is_full() || position == PAGE_ENTRIES {
                self.answer.open.push(Range::new(space, task, high));
                break;
            }
            self.add_entry(space, task, replica)?;
        }
        Ok(())
    }

    pub(crate) fn add_entry(&mut self, space: &str, task: EntryId, replica: &mut Replica) -> Result<(), Error> {
        let (entries, listed) = self.entries.entry(space.into()).or_default();
        for id in replica.with_results(task).into_iter().filter(|&id| listed.insert(id)) {
            let row = replica.row(id)?;
            let tags =
                row.record().into_iter().flat_map(|record| &record.tags).map(|(key, value)| key.len() + value.len());
            self.bytes +=
                1024 + tags.sum::<usize>() + row.record().and_then(|it| it.payload.as_ref()).map_or(0, Bytes::len);
            entries.push(id);
        }
        Ok(())
    }

    /// Puts in the entries that were added for a space.
    pub(crate) fn export(
        &mut self,
        space: &str,
        replica: &mut Replica,
        rule: impl Fn() -> Option<String>,
    ) -> Result<(), Error> {
        if let Some((entries, _)) = self.entries.remove(space).filter(|(entries, _)| !entries.is_empty()) {
            self.answer.deltas.insert(space.into(), replica.export(entries)?);
            rule().map(|rule| self.answer.rules.get_or_insert_default().insert(space.into(), rule));
        }
        Ok(())
    }

    pub(crate) fn into_answer(self) -> Answer {
        self.answer
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= PAGE_BYTES
    }
}

fn line((id, mark): (EntryId, u64)) -> [u8; LINE_BYTES] {
    let mut line = [0; LINE_BYTES];
    line[..16].copy_from_slice(&id.bytes());
    line[16..].copy_from_slice(&mark.to_be_bytes());
    line
}
