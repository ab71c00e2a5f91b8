//! Vectors of packs, put together from the specification and not by the product's own code.

use agentspaces::identity::Identity;
use agentspaces::wire::credential::AgentCertificate;
use agentspaces::wire::{EntryId, Wire, sha256};
use anyhow::Result;
use serde_json::json;

use super::trials::{certificate, revoked_key, revoked_peer, step};
use super::{HOUR, Kit, NOW, flipped};

const TYPE: &str = "golden.Task#v1";
/// Where a record's flags are in its leaf, and two of them.
const FLAGS: usize = 17;
const ATTESTED: u8 = 16;
const KEY_EPOCH: u8 = 32;

/// A pack's leaves and tables, and its signer.
#[derive(Clone)]
struct Batch<'a> {
    signer: &'a Identity,
    /// The agent's key, if that signs in its peer's place.
    certified: Option<(&'a Identity, AgentCertificate)>,
    space: String,
    agent: String,
    leaves: Vec<Vec<u8>>,
}

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    let (peer, other, space) = (kit.peer.clone(), kit.other.clone(), kit.group.space("tasks").to_string());
    let ids: Vec<_> = (0..6).map(|number| EntryId::new(NOW, [number; 10])).collect();
    let batch = |signer, agent: &Identity, leaves| Batch {
        signer,
        certified: None,
        space: space.clone(),
        agent: format!("{}/scribe", agent.id()),
        leaves,
    };
    let written = batch(&peer, &peer, ids[..5].iter().map(|&id| record(id, None)).collect());
    let worked = batch(&other, &other, vec![take(ids[1], false), record(ids[5], Some(ids[0])), take(ids[0], true)]);
    let withdrawn = batch(&peer, &peer, vec![withdrawal(ids[2])]);
    let (key, whole) = (kit.agent_key.clone(), |batch: &Batch<'_>| batch.whole());
    let certified = Batch {
        certified: Some((&key, certificate(&peer, &key, NOW))),
        ..batch(&peer, &peer, written.leaves.iter().map(|leaf| flagged(leaf, ATTESTED)).collect())
    };
    let sealed = [flagged(&record(ids[0], None), KEY_EPOCH), 2i64.to_be_bytes().into()].concat();

    // How many entries are then available, claimed, completed and ended.
    for (name, packs, counts) in [
        ("whole", vec![whole(&written)], [5, 0, 0, 0]),
        ("one_leaf", vec![written.pack(&[2])], [1, 0, 0, 0]),
        ("two_parts", vec![written.pack(&[0, 4]), written.pack(&[1, 3])], [4, 0, 0, 0]),
        ("worked", vec![whole(&written), whole(&worked), whole(&withdrawn)], [3, 1, 1, 1]),
        ("worked_first", vec![whole(&worked), whole(&written)], [4, 1, 1, 0]),
        ("certified", vec![whole(&certified), whole(&worked)], [4, 1, 1, 0]),
        ("certified_part", vec![certified.pack(&[1, 4])], [2, 0, 0, 0]),
        ("key_epoch", vec![whole(&batch(&peer, &peer, vec![sealed]))], [1, 0, 0, 0]),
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
        ("attested_by_peer", "one record", vec![whole(&Batch { certified: None, ..certified.clone() })]),
        ("peer_withdraws_attested", "not the issuer's", vec![whole(&certified), whole(&withdrawn)]),
        (
            "other_withdraws",
            "not the issuer's",
            vec![whole(&written), whole(&batch(&other, &other, vec![withdrawal(ids[2])]))],
        ),
    ] {
        kit.hostile(&format!("packs_{name}"), reason, Vec::from_iter(packs.iter().map(hex::encode)));
    }
    let plain = batch(&other, &other, vec![record(ids[0], None)]);
    let leaves = vec![flagged(&plain.leaves[0], ATTESTED)];
    let attested = Batch { certified: Some((&key, certificate(&other, &key, NOW))), leaves, ..plain.clone() };
    trials(kit, &plain, &written, ids[0]);
    trials(kit, &attested, &certified, ids[0]);
    Ok(())
}

/// `batch` writes the entry `id`, and `founders` is of the same form.
fn trials(kit: &mut Kit, batch: &Batch<'_>, founders: &Batch<'_>, id: EntryId) {
    let ((_, _, stranger), offer) = (kit.cast(), |batch: &Batch<'_>| step("pack", batch.whole()));
    let (sound, withdrawn) = (offer(batch), offer(&Batch { leaves: vec![withdrawal(id)], ..batch.clone() }));
    let foreign = offer(&Batch { space: kit.group.space("other").to_string(), ..batch.clone() });
    let (structure, stolen, forged) = match &batch.certified {
        None => {
            let posing = Batch { signer: &stranger, ..batch.clone() };
            ("pack", revoked_peer(kit, batch.signer, "key-compromise"), (offer(&posing), "not the named peer's"))
        }
        Some((_, certificate)) => {
            let certificate = AgentCertificate { agent_key: *stranger.public_key(), ..certificate.clone() };
            let posing = Batch { certified: Some((&stranger, certificate)), ..batch.clone() };
            ("certified_pack", revoked_key(kit, batch.signer), (offer(&posing), "signature"))
        }
    };
    let mut altered = batch.whole();
    let tag = altered.windows(6).position(|bytes| bytes == b"region").expect("a record has that tag");
    altered[tag] = b'l';
    let name = |form| format!("{structure}_{form}");
    kit.trial(&name("forged"), forged.1, &[], &[&sound], &[&step("pack", altered), &forged.0]);
    kit.trial(&name("replayed"), "changes nothing", &[&sound, &withdrawn], &[], &[&sound]);
    kit.trial(&name("back_dated"), "revoked", &[&stolen], &[&offer(founders)], &[&sound]);
    kit.trial(&name("transplanted"), "signature", &[], &[&sound], &[&foreign]);
}

impl Batch<'_> {
    fn whole(&self) -> Vec<u8> {
        self.pack(&Vec::from_iter(0..self.leaves.len()))
    }

    fn pack(&self, kept: &[usize]) -> Vec<u8> {
        let names = [sized(TYPE.as_bytes()), sized(self.signer.id().as_str().as_bytes())].concat();
        let (form, signer, certificate) = match &self.certified {
            Some((key, certificate)) => (2, *key, sized(&certificate.to_bytes())),
            None => (1, self.signer, Vec::new()),
        };
        let head =
            [&[form], &count(self.leaves.len())[..], &count(2), &names, &count(1), &sized(self.agent.as_bytes())]
                .concat();
        let leaves: Vec<_> = kept.iter().flat_map(|&at| [vec![at as u8], sized(&self.leaves[at])].concat()).collect();
        let hashes = self.proof(0, self.leaves.len(), kept);
        let signed = [b"aspace pack\0", self.space.as_bytes(), b"\0", &head, &hash(&self.leaves)].concat();
        let tail = [&self.signer.public_key()[..], &signer.sign(&signed), &certificate].concat();
        [&head, &count(kept.len())[..], &leaves, &count(hashes.len()), hashes.as_flattened(), &tail].concat()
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

fn flagged(record: &[u8], flag: u8) -> Vec<u8> {
    let mut record = record.to_vec();
    record[FLAGS] |= flag;
    record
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
