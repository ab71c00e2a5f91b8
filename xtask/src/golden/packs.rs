//! Vectors of packs, put together from the specification and not by the product's own code.

use agentspaces::identity::Identity;
use agentspaces::wire::{EntryId, Wire, sha256};
use anyhow::Result;
use serde_json::json;

use super::{HOUR, Kit, NOW, flipped};

const TYPE: &str = "golden.Task#v1";

/// A pack's leaves and tables, and its signer.
struct Batch<'a> {
    signer: &'a Identity,
    space: String,
    agent: String,
    leaves: Vec<Vec<u8>>,
}

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    let (peer, other, space) = (kit.peer.clone(), kit.other.clone(), kit.group.space("tasks").to_string());
    let ids: Vec<_> = (0..6).map(|number| EntryId::new(NOW, [number; 10])).collect();
    let batch = |signer, agent: &Identity, leaves| Batch {
        signer,
        space: space.clone(),
        agent: format!("{}/scribe", agent.id()),
        leaves,
    };
    let written = batch(&peer, &peer, ids[..5].iter().map(|&id| record(id, None)).collect());
    let worked = batch(&other, &other, vec![take(ids[1], false), record(ids[5], Some(ids[0])), take(ids[0], true)]);
    let withdrawn = batch(&peer, &peer, vec![withdrawal(ids[2])]);
    let whole = |batch: &Batch<'_>| batch.pack(&Vec::from_iter(0..batch.leaves.len()));

    // How many entries are then available, claimed, completed and ended.
    for (name, packs, counts) in [
        ("whole", vec![whole(&written)], [5, 0, 0, 0]),
        ("one_leaf", vec![written.pack(&[2])], [1, 0, 0, 0]),
        ("two_parts", vec![written.pack(&[0, 4]), written.pack(&[1, 3])], [4, 0, 0, 0]),
        ("worked", vec![whole(&written), whole(&worked), whole(&withdrawn)], [3, 1, 1, 1]),
        ("worked_first", vec![whole(&worked), whole(&written)], [4, 1, 1, 0]),
    ] {
        kit.json(
            &format!("packs_{name}"),
            json!({ "packs": Vec::from_iter(packs.iter().map(hex::encode)), "counts": counts }),
        );
    }

    let mut forged = written.pack(&[2]);
    let (_, signature) = forged.split_last_chunk_mut::<64>().expect("a pack ends with its signature");
    *signature = flipped(*signature);
    let elsewhere =
        Batch { space: kit.group.space("other").to_string(), ..batch(&peer, &peer, written.leaves.clone()) };
    for (name, reason, packs) in [
        ("bad_signature", "signature does not hold", vec![forged]),
        ("other_space", "signature does not hold", vec![whole(&elsewhere)]),
        ("other_agent", "not the named peer's", vec![whole(&batch(&other, &peer, written.leaves.clone()))]),
        (
            "other_withdraws",
            "not the issuer's",
            vec![whole(&written), whole(&batch(&other, &other, vec![withdrawal(ids[2])]))],
        ),
    ] {
        kit.hostile(&format!("packs_{name}"), reason, Vec::from_iter(packs.iter().map(hex::encode)));
    }
    Ok(())
}

impl Batch<'_> {
    fn pack(&self, kept: &[usize]) -> Vec<u8> {
        let names = [sized(TYPE.as_bytes()), sized(self.signer.id().as_str().as_bytes())].concat();
        let head =
            [&[1], &count(self.leaves.len())[..], &count(2), &names, &count(1), &sized(self.agent.as_bytes())].concat();
        let leaves: Vec<_> = kept.iter().flat_map(|&at| [vec![at as u8], sized(&self.leaves[at])].concat()).collect();
        let hashes = self.proof(0, self.leaves.len(), kept);
        let signed = [b"aspace pack\0", self.space.as_bytes(), b"\0", &head, &hash(&self.leaves)].concat();
        let (key, signature) = (self.signer.public_key(), self.signer.sign(&signed));
        [&head, &count(kept.len())[..], &leaves, &count(hashes.len()), hashes.as_flattened(), key, &signature].concat()
    }

    fn proof(&self, from: usize, to: usize, kept: &[usize]) -> Vec<[u8; 32]> {
        match kept.iter().any(|at| (from..to).contains(at)) {
            false => vec![hash(&self.leaves[from..to])],
            true if to - from == 1 => Vec::new(),
            true => {
                [self.proof(from, from + left(to - from), kept), self.proof(from + left(to - from), to, kept)].concat()
            }
        }
    }
}

fn hash(leaves: &[Vec<u8>]) -> [u8; 32] {
    if let [leaf] = leaves {
        return sha256(&[&[0], &leaf[..]].concat());
    }
    let (first, second) = leaves.split_at(left(leaves.len()));
    sha256(&[&[1][..], &hash(first), &hash(second)].concat())
}

/// The largest power of two below `count`.
fn left(count: usize) -> usize {
    1 << (count - 1).ilog2()
}

fn record(id: EntryId, task: Option<EntryId>) -> Vec<u8> {
    let (flags, cause) = task.map_or((1, Vec::new()), |task| (5, [&task.bytes()[..], &rank()].concat()));
    let tags = [&1u32.to_be_bytes()[..], &sized(b"region"), &sized(b"eu")].concat();
    [&id.bytes()[..], &[1, flags], &count(0), &count(0), &stamp(), &later(), &sized(&true.to_bytes()), &tags, &cause]
        .concat()
}

fn take(id: EntryId, completed: bool) -> Vec<u8> {
    [&id.bytes()[..], &[4, completed.into()], &rank(), &count(0), &later()].concat()
}

fn withdrawal(id: EntryId) -> Vec<u8> {
    let dots = [&1u32.to_be_bytes()[..], &1i64.to_be_bytes()].concat();
    [&id.bytes()[..], &[2, 0], &dots, &dots, &stamp(), &later()].concat()
}

fn rank() -> Vec<u8> {
    [&1i64.to_be_bytes()[..], &0f64.to_be_bytes(), &stamp()].concat()
}

fn stamp() -> Vec<u8> {
    [&NOW.to_be_bytes()[..], &7u32.to_be_bytes(), &count(1)].concat()
}

fn later() -> [u8; 8] {
    (NOW + HOUR).to_be_bytes()
}

fn count(count: usize) -> [u8; 2] {
    (count as u16).to_be_bytes()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
