//! Wire 3's own anti-entropy: a digest that lists every entry, for members without range sync.

use std::collections::HashSet;
use std::fmt::Write;
use std::ops::Bound::{Included, Unbounded};

use as_wire::space::SyncDelta;
use as_wire::{Bytes, EntryId, MAX_FRAME_BYTES, Wire};

use super::{Line, Phase, Replica};
use crate::Error;

/// What a digest, or all the deltas of one answer, may take of a frame.
pub(crate) const FRAME_ROOM: usize = MAX_FRAME_BYTES - (512 << 10);
const SHORTEST_LINE: usize = 41;

impl Replica {
    /// The exact wire-3 digest, or `None` if it would not fit in a frame.
    pub fn digest(&mut self) -> Result<Option<Bytes>, Error> {
        if self.digest.is_none() && self.ledger.len() * SHORTEST_LINE <= FRAME_ROOM {
            let (mut claims, mut states) = (String::new(), String::new());
            for (id, line) in self.ledger.iter().map(|(&id, &line)| (id, line)).collect::<Vec<_>>() {
                self.claim_line(id, line)?.iter().for_each(|line| _ = writeln!(claims, "{line}"));
                state_line(id, line).iter().for_each(|line| _ = writeln!(states, "{line}"));
            }
            self.digest = Some((claims + &states).into());
        }
        Ok(self.digest.clone().filter(|digest| digest.len() <= FRAME_ROOM))
    }

    /// What `digest` lacks, from entry `from` on, in about `room` bytes. Also gives where the next page starts.
    pub(crate) fn lacking(
        &mut self,
        digest: &[u8],
        from: EntryId,
        room: usize,
    ) -> Result<(Bytes, Option<EntryId>), Error> {
        let listed: HashSet<_> =
            digest.split(|&byte| byte == b'\n').map(|line| line.strip_prefix(b"a:").unwrap_or(line)).collect();
        let lacks = |line: Option<String>| line.is_some_and(|line| !listed.contains(line.as_bytes()));
        let (mut delta, mut sent, mut used, mut next) = (SyncDelta::default(), HashSet::new(), 0, None);
        for task in self.ledger.range((Included(from), Unbounded)).map(|(&id, _)| id).collect::<Vec<_>>() {
            if used >= room {
                next = Some(task);
                break;
            }
            for id in self.with_results(task).into_iter().filter(|&id| sent.insert(id)) {
                let line = self.ledger[&id];
                if lacks(self.claim_line(id, line)?) {
                    delta.claims.extend(self.row(id)?.claim.map(|claim| (id.to_string(), (*claim).clone())));
                    used += 1024;
                }
                if lacks(state_line(id, line)) {
                    delta.states.extend(self.row(id)?.state.map(|state| (*state).clone()));
                    used += delta.states.last().map_or(0, |state| state.bytes().len());
                }
            }
        }
        Ok((if used == 0 { Bytes::new() } else { delta.to_bytes() }, next))
    }

    fn claim_line(&mut self, id: EntryId, line: Line) -> Result<Option<String>, Error> {
        let row = line.claimed.then(|| self.row(id)).transpose()?;
        Ok(row.and_then(|row| Some(format!("c:{id}={}", row.claim()?.digest_text()))))
    }
}

fn state_line(id: EntryId, line: Line) -> Option<String> {
    (line.phase != Phase::Unwritten).then(|| format!("e:{id}={:x}", line.state_hash))
}
