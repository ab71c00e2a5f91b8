//! What a group has revoked: peers, agents, agent keys, channel certificates and join credentials.

mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use as_wire::ad::{Target, TargetKind};
use as_wire::{AgentId, Bytes, GroupId, Millis, PeerId, PublicKey, sha256, text_enum};
use parking_lot::RwLock;

use self::record::{Court, Rank};
pub use self::record::{Rejected, Revoked};
use crate::Authority;

/// How many a stream holds of each rank, so that no member can leave the founder without room; and how many of its own
/// agents and keys one peer may revoke.
const PER_RANK: usize = 4096;
const PER_PEER: usize = 256;
const PAGE_BYTES: usize = 2 << 20;
/// What stands for one peer in a [closure](closure), and how many it may list.
const MARK_BYTES: usize = 16;
const MAX_MARKS: usize = 4096;

text_enum! {
    /// The two streams that carry revocations.
    pub enum Stream { Peers = "revocations", Credentials = "credential-revocations" }

    /// Why something is revoked.
    pub enum Reason {
        /// Its key may be in other hands, which could back-date. No signature of its that is newly seen counts.
        KeyCompromise = "key-compromise",
        Retired = "retired",
        Superseded = "superseded",
        PrivilegeWithdrawn = "privilege-withdrawn",
        Unspecified = "unspecified",
    }
}

/// One group's revocations, one for each target. They never expire.
#[derive(Debug)]
pub struct Revocations {
    group: GroupId,
    founder: Option<PeerId>,
    authority: Option<Arc<Authority>>,
    streams: RwLock<[BTreeMap<String, Revoked>; 2]>,
    /// The peers that each successor has replaced.
    replaced: RwLock<BTreeMap<PeerId, BTreeSet<PeerId>>>,
    version: AtomicU64,
}

/// From when a revoked party's signatures do not count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cutoff {
    /// When it was revoked.
    pub issued: Millis,
    /// What is dated from then on is removed even where it is held. A peer's word on its own agents removes nothing,
    /// or it could take back finished work.
    pub void: Millis,
    /// What is dated from then on is refused when newly seen. What a replica already holds stays.
    pub frozen: Millis,
}

impl Stream {
    /// Both, in the order in which they are applied.
    pub const ALL: [Self; 2] = [Self::Peers, Self::Credentials];
}

impl Revocations {
    /// None so far. With an `authority`, its evidence lets any member revoke a peer.
    pub fn new(group: GroupId, founder: Option<PeerId>, authority: Option<Arc<Authority>>) -> Self {
        Self { group, founder, authority, streams: RwLock::default(), replaced: RwLock::default(), version: 0.into() }
    }

    /// Whose word revokes anything.
    pub fn founder(&self) -> Option<&PeerId> {
        self.founder.as_ref()
    }

    /// Rises with each change. It is zero while nothing is revoked.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Judges an encoded `SignedAd`, and gives it if it is now the one that holds for its target.
    pub fn accept(&self, stream: Stream, signed: &Bytes, now: Millis) -> Result<Option<Revoked>, Rejected> {
        self.add(stream, signed, Some(now))
    }

    /// Takes back one that this peer accepted and stored.
    pub fn restore(&self, stream: Stream, signed: &Bytes) -> Result<(), Rejected> {
        self.add(stream, signed, None).map(drop)
    }

    /// Every revocation, those of peers first.
    pub fn all(&self) -> Vec<Revoked> {
        self.streams.read().iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// The revocation of a peer, if it is revoked.
    pub fn of_peer(&self, peer: &PeerId) -> Option<Revoked> {
        self.streams.read()[Stream::Peers as usize].get(peer.as_str()).cloned()
    }

    /// The revocation of a credential, if it is revoked.
    pub fn of_credential(&self, target: &Target) -> Option<Revoked> {
        let credentials = &self.streams.read()[Stream::Credentials as usize];
        let text = (!credentials.is_empty()).then(|| target.text())??;
        credentials.get(&format!("{}:{text}", target.kind.as_str())).cloned()
    }

    /// Whether a peer is revoked.
    pub fn has_peer(&self, peer: &PeerId) -> bool {
        self.version() > 0 && self.streams.read()[Stream::Peers as usize].contains_key(peer.as_str())
    }

    /// The cutoff of an agent that signs with `key`, if it, that key or its peer is revoked.
    pub fn cutoff(&self, agent: &AgentId, key: Option<&PublicKey>) -> Option<Cutoff> {
        if self.version() == 0 {
            return None;
        }
        let of_key = key.and_then(|key| self.of_credential(&Target::agent_key(agent, key)));
        let revoked = [self.of_peer(&agent.peer()), self.of_credential(&Target::agent(agent)), of_key];
        let cutoff = |it: Revoked| {
            // Anybody can present evidence, with any reason.
            let compromised = it.reason == Reason::KeyCompromise.as_str() && it.rank != Rank::Evidence;
            let (issued, frozen) = (it.issued.millis(), if compromised { Millis::MIN } else { it.effective.millis() });
            Cutoff { issued, frozen, void: if it.rank == Rank::OwnPeer { Millis::MAX } else { issued } }
        };
        let earlier = |a: Cutoff, b: Cutoff| Cutoff {
            issued: a.issued.min(b.issued),
            frozen: a.frozen.min(b.frozen),
            void: a.void.min(b.void),
        };
        revoked.into_iter().flatten().map(cutoff).reduce(earlier)
    }

    /// Whether an agent, its peer or any of its keys is revoked.
    pub fn concerns(&self, agent: &AgentId) -> bool {
        self.frees(agent, Millis::MIN)
    }

    /// Whether a claim that an agent made at this time holds nothing: the agent or its peer is revoked, or one of its
    /// keys has been since.
    pub fn frees(&self, agent: &AgentId, claimed: Millis) -> bool {
        if self.version() == 0 {
            return false;
        }
        let keys = format!("{}:{agent}#", TargetKind::AgentKey.as_str());
        self.cutoff(agent, None).is_some() || {
            let credentials = &self.streams.read()[Stream::Credentials as usize];
            let mut own = credentials.range(keys.clone()..).take_while(|(target, _)| target.starts_with(&keys));
            own.any(|(_, key)| claimed < key.issued.millis())
        }
    }

    /// Whether the ticket with this hash is closed, and `peer` is not among those who were in by then.
    pub fn is_shut_out(&self, ticket: &[u8; 32], peer: &PeerId) -> bool {
        self.of_credential(&closure(ticket, [].into_iter()).0).is_some_and(|closed| {
            !closed.evidence.unwrap_or_default().chunks(MARK_BYTES).any(|listed| listed == mark(peer))
        })
    }

    /// The revoked peers whose place `peer` has taken, directly or in turn.
    pub fn predecessors(&self, peer: &PeerId) -> Vec<PeerId> {
        let (replaced, mut found, mut next) = (self.replaced.read(), Vec::new(), 0);
        found.extend(replaced.get(peer).into_iter().flatten().cloned());
        while let Some(earlier) = found.get(next).map(|peer| replaced.get(peer)) {
            let new: Vec<_> = earlier.into_iter().flatten().filter(|peer| !found.contains(peer)).cloned().collect();
            (_, next) = (found.extend(new), next + 1);
        }
        found
    }

    /// How many times the group has removed someone who may have held its content key.
    pub fn removals(&self) -> usize {
        let [peers, credentials] = &*self.streams.read();
        let removes = |it: &&Revoked| {
            it.rank == Rank::Founder && it.evidence.is_none() && !it.target.starts_with(TargetKind::X509Leaf.as_str())
        };
        peers.len() + credentials.values().filter(removes).count()
    }

    /// A stream's digest.
    pub fn digest(&self, stream: Stream) -> Bytes {
        self.streams.read()[stream as usize].values().map(|it| line(stream, it) + "\n").collect::<String>().into()
    }

    /// A page of the encoded `SignedAd`s that a digest lacks.
    pub fn delta(&self, stream: Stream, digest: &[u8]) -> Vec<Bytes> {
        let (listed, mut bytes) = (digest.split(|&byte| byte == b'\n').collect::<BTreeSet<_>>(), 0);
        let held = &self.streams.read()[stream as usize];
        let mut lacking: Vec<_> = held.values().filter(|it| !listed.contains(line(stream, it).as_bytes())).collect();
        // What the asker may refuse must not keep the founder's word from it.
        lacking.sort_by_key(|it| std::cmp::Reverse(it.rank));
        let fits = |signed: &Bytes| (bytes += signed.len(), bytes <= PAGE_BYTES).1;
        lacking.into_iter().map(|it| it.signed.clone()).take_while(fits).collect()
    }

    fn add(&self, stream: Stream, signed: &Bytes, now: Option<Millis>) -> Result<Option<Revoked>, Rejected> {
        let court = Court { group: &self.group, founder: self.founder(), authority: self.authority.as_deref() };
        let new = court.judge(stream, signed, now)?;
        let held = &mut self.streams.write()[stream as usize];
        match held.get(&new.target) {
            Some(old) if old.standing() >= new.standing() => return Ok(None),
            None if now.is_some() && !has_room(held, &new) => return Err(Rejected::Full),
            _ => _ = held.insert(new.target.clone(), new.clone()),
        }
        if let Ok(peer) = new.target.parse::<PeerId>() {
            let replaced = &mut *self.replaced.write();
            replaced.values_mut().for_each(|peers| _ = peers.remove(&peer));
            new.successor.clone().map(|successor| replaced.entry(successor).or_default().insert(peer));
        }
        self.version.fetch_add(1, Ordering::Release);
        Ok(Some(new))
    }
}

/// The target and the evidence of the revocation that closes a ticket to all but the first 4,096 who `stay`.
///
/// Revoking the ticket itself would evict them too. To other implementations this one names no credential.
pub fn closure<'a>(ticket: &[u8; 32], stay: impl Iterator<Item = &'a PeerId>) -> (Target, Bytes) {
    let target = Target::join_credential(&sha256(&[b"aspace closed\0", &ticket[..]].concat()));
    (target, stay.take(MAX_MARKS).flat_map(mark).collect())
}

fn mark(peer: &PeerId) -> [u8; MARK_BYTES] {
    let hash = sha256(peer.as_str().as_bytes());
    std::array::from_fn(|at| hash[at])
}

fn has_room(held: &BTreeMap<String, Revoked>, new: &Revoked) -> bool {
    let alike = held.values().filter(|it| it.rank == new.rank);
    alike.clone().count() < PER_RANK
        && (new.rank > Rank::OwnPeer || alike.filter(|it| it.issuer == new.issuer).count() < PER_PEER)
}

fn line(stream: Stream, revoked: &Revoked) -> String {
    format!("{}:{}={}", if stream == Stream::Peers { 'r' } else { 'c' }, revoked.target, hex::encode(revoked.hash))
}
