//! Wire 3's own anti-entropy, for members without range sync: a digest that lists every entry that they can verify.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use as_wire::space::SyncDelta;
use as_wire::{Bytes, EntryId, Kept, MAX_FRAME_BYTES, Wire};

use super::Replica;
use crate::Error;
use crate::item::Row;

/// What a digest, or all the deltas of one answer, may take of a frame.
pub(crate) const FRAME_ROOM: usize = MAX_FRAME_BYTES - (512 << 10);
const SHORTEST_LINE: usize = 41;

impl Replica {
    /// The exact wire-3 digest, or `None` if it would not fit in a frame.
    pub fn digest(&mut self) -> Result<Option<Bytes>, Error> {
        if self.digest.is_none() && self.ledger.len() * SHORTEST_LINE <= FRAME_ROOM {
            let (mut claims, mut states) = (String::new(), String::new());
            for id in self.ledger.from(EntryId::MIN).map(|&(id, _)| id).collect::<Vec<_>>() {
                let row = self.row(id)?;
                claim_line(id, &row).iter().for_each(|line| _ = writeln!(claims, "{line}"));
                state_line(id, &row).iter().for_each(|line| _ = writeln!(states, "{line}"));
            }
            let declined = self.declined.iter().flat_map(|(&id, (row, _))| [claim_line(id, row), state_line(id, row)]);
            let declined: BTreeSet<_> = declined.flatten().map(|line| format!("a:{line}\n")).collect();
            self.digest = Some([claims, states].into_iter().chain(declined).collect::<String>().into());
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
        for task in self.ledger.from(from).map(|&(id, _)| id).collect::<Vec<_>>() {
            if used >= room {
                next = Some(task);
                break;
            }
            for id in self.with_results(task).into_iter().filter(|&id| sent.insert(id)) {
                let row = self.row(id)?;
                if lacks(claim_line(id, &row)) {
                    delta.claims.extend(row.take.as_ref().and_then(|take| Some((id.to_string(), take.signed()?))));
                    used += 1024;
                }
                if lacks(state_line(id, &row)) {
                    delta.states.extend(row.state(self.id()).map(Kept::new));
                    used += delta.states.last().map_or(0, |state| state.bytes().len());
                }
            }
        }
        Ok((if used == 0 { Bytes::new() } else { delta.to_bytes() }, next))
    }
}

fn claim_line(id: EntryId, row: &Row) -> Option<String> {
    row.take.as_ref().filter(|take| !take.seal.is_empty()).map(|take| format!("c:{id}={}", take.claim.digest_text()))
}

fn state_line(id: EntryId, row: &Row) -> Option<String> {
    row.state_hash().map(|hash| format!("e:{id}={hash:x}"))
}
