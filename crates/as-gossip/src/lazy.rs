//! Lazy push: some members are only told that an item exists (HAVE), and ask for it (GRAFT) if it does not come.
//!
//! It serves two kinds of item. Rumors among wire-3 members with the hint [`TREE`] go to all at first, and each
//! duplicate PRUNEs the edge that brought it. Casts follow the routes, and are announced in case those were changing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use as_wire::message::{Graft, Have, Item, Message};
use as_wire::{Bytes, Millis, PeerId, sha256};

use crate::{CAST_PIPE, HOPS};

/// The hint of a member that speaks HAVE, GRAFT and PRUNE.
pub const TREE: &str = "wire.tree";
/// What is remembered of recent items, by count, size and age.
const KEPT: usize = 8192;
const KEPT_BYTES: usize = 8 << 20;
const KEPT_FOR: Millis = 15_000;
/// How long an announced item may take to come by itself, and then from each announcer.
const FIRST_WAIT: Millis = 500;
const NEXT_WAIT: Millis = 1_000;
const ANNOUNCERS: usize = 4;
/// Casts are seldom missed, so a few wait for company rather than pay for a frame each.
const FEW_CASTS: usize = 8;
const FEW_CASTS_WAIT: Millis = 1_000;
const ITEMS_PER_HAVE: usize = 256;
/// The most GRAFTs in a tick, for rumors and for casts.
const RUMOR_GRAFTS: usize = 16;
const CAST_GRAFTS: usize = 1024;

/// One group's recent items, and who is to hear of them.
#[derive(Debug, Default)]
pub struct Lazy {
    /// By the hash of their payloads.
    seen: BTreeMap<Bytes, Seen>,
    order: VecDeque<(Millis, Bytes)>,
    bytes: usize,
    pruned: BTreeSet<PeerId>,
    /// With when the first of each was kept.
    unannounced: BTreeMap<PeerId, (Millis, Vec<Item>)>,
    missing: BTreeMap<Bytes, Missing>,
}

#[derive(Debug, Default)]
struct Seen {
    /// Who brought the first copy of a rumor, or one by a much shorter way, with how many hops left.
    first: Option<(PeerId, i32)>,
    /// What answers a GRAFT, and its size.
    kept: Option<(Message, usize)>,
    grafted: BTreeSet<PeerId>,
}

#[derive(Debug)]
struct Missing {
    stream: String,
    announcers: VecDeque<PeerId>,
    due: Millis,
}

impl Lazy {
    /// How HAVE, GRAFT and PRUNE name a payload.
    pub fn item(stream: &str, payload: &[u8]) -> Item {
        Item { stream: stream.into(), hash: sha256(payload).to_vec().into() }
    }

    /// Whether an item has come lately.
    pub fn has(&self, item: &Item) -> bool {
        self.seen.contains_key(&item.hash)
    }

    /// Whether a member is only told of rumors.
    pub(crate) fn is_pruned(&self, member: &PeerId) -> bool {
        self.pruned.contains(member)
    }

    /// Keeps the message that carries an item of `bytes` bytes, and has the item announced to `listeners`.
    pub fn keep<'a>(
        &mut self,
        item: Item,
        (message, bytes): (Message, usize),
        listeners: impl IntoIterator<Item = &'a PeerId>,
        uptime: Millis,
    ) {
        let replaced = self.note(&item, uptime).kept.replace((message, bytes));
        self.bytes = self.bytes + bytes - replaced.map_or(0, |(_, bytes)| bytes);
        self.trim(uptime);
        for listener in listeners {
            let (_, waiting) = self.unannounced.entry(listener.clone()).or_insert((uptime, Vec::new()));
            waiting.extend((waiting.len() < KEPT).then(|| item.clone()));
        }
    }

    /// Notes a copy of a rumor from a member with the hint. If it is a duplicate and the group `is_roomy` enough for
    /// pruning, gives the member that is to be sent a PRUNE.
    pub fn handle_rumor(
        &mut self,
        from: &PeerId,
        item: &Item,
        hops: i32,
        is_roomy: bool,
        uptime: Millis,
    ) -> Option<PeerId> {
        let Some(seen) = self.seen.get_mut(&item.hash) else {
            self.note(item, uptime).first = Some((from.clone(), hops));
            self.trim(uptime);
            self.pruned.retain(|member| hops <= 1 || member != from);
            return None;
        };
        let (first, first_hops) = seen.first.clone().filter(|(first, _)| hops > 1 && is_roomy && first != from)?;
        let lazy = if hops >= HOPS || hops >= first_hops.saturating_add(2) {
            seen.first = Some((from.clone(), hops));
            self.pruned.remove(from);
            first
        } else {
            from.clone()
        };
        self.pruned.insert(lazy.clone());
        Some(lazy)
    }

    /// Notes what a member has.
    pub fn handle_have(&mut self, from: &PeerId, items: Vec<Item>, uptime: Millis) {
        for Item { stream, hash } in items.into_iter().take(ITEMS_PER_HAVE) {
            if hash.len() == 32 && stream.len() <= 1024 && !self.seen.contains_key(&hash) && self.missing.len() < KEPT {
                let new = || Missing { stream, announcers: VecDeque::new(), due: uptime + FIRST_WAIT };
                let Missing { announcers, .. } = self.missing.entry(Bytes::copy_from_slice(&hash)).or_insert_with(new);
                announcers.extend((announcers.len() < ANNOUNCERS && !announcers.contains(from)).then(|| from.clone()));
            }
        }
    }

    /// Restores the edge to a member, and gives the message that it asks for if that is kept: once.
    pub fn handle_graft(&mut self, from: &PeerId, graft: &Graft) -> Option<Message> {
        self.pruned.remove(from);
        let Seen { kept, grafted, .. } = self.seen.get_mut(graft.hash.as_ref()?)?;
        Some(kept.as_ref().filter(|_| grafted.insert(from.clone()))?.0.clone())
    }

    /// Has a member only told of rumors from now on.
    pub fn handle_prune(&mut self, from: &PeerId) {
        self.pruned.insert(from.clone());
    }

    /// Restores every edge, since the tree may have run through a member that is lost. Gives the GRAFTs that say so.
    pub fn handle_lost(&mut self, lost: &PeerId) -> Vec<(PeerId, Message)> {
        let restore = |member| (member, Message::Graft(Graft { stream: None, hash: None }));
        std::mem::take(&mut self.pruned).into_iter().filter(|member| member != lost).map(restore).collect()
    }

    /// The HAVEs and GRAFTs that are due.
    pub fn tick(&mut self, uptime: Millis) -> Vec<(PeerId, Message)> {
        self.trim(uptime);
        let mut messages = Vec::new();
        let due = |(since, items): &(Millis, Vec<Item>)| {
            uptime - since >= FEW_CASTS_WAIT || items.len() > FEW_CASTS || items.iter().any(|it| it.stream != CAST_PIPE)
        };
        for (member, (_, items)) in self.unannounced.extract_if(.., |_, waiting| due(waiting)) {
            let haves = items.chunks(ITEMS_PER_HAVE).map(|items| Message::Have(Have { items: items.to_vec() }));
            messages.extend(haves.map(|have| (member.clone(), have)));
        }
        let (mut rumors, mut casts) = (RUMOR_GRAFTS, CAST_GRAFTS);
        self.missing.retain(|hash, Missing { stream, announcers, due }| {
            let left = if stream == CAST_PIPE { &mut casts } else { &mut rumors };
            if uptime < *due || *left == 0 {
                return uptime < *due + KEPT_FOR;
            }
            let Some(announcer) = announcers.pop_front() else { return false };
            (*left, *due) = (*left - 1, uptime + NEXT_WAIT);
            self.pruned.remove(&announcer);
            messages
                .push((announcer, Message::Graft(Graft { stream: Some(stream.clone()), hash: Some(hash.clone()) })));
            true
        });
        messages
    }

    fn note(&mut self, item: &Item, uptime: Millis) -> &mut Seen {
        self.missing.remove(&item.hash);
        self.seen.entry(item.hash.clone()).or_insert_with(|| {
            self.order.push_back((uptime, item.hash.clone()));
            Seen::default()
        })
    }

    fn trim(&mut self, uptime: Millis) {
        while let Some((noted, hash)) = self.order.front()
            && (self.order.len() > KEPT || self.bytes > KEPT_BYTES || uptime - noted >= KEPT_FOR)
        {
            self.bytes -= self.seen.remove(hash).and_then(|seen| seen.kept).map_or(0, |(_, bytes)| bytes);
            self.order.pop_front();
        }
    }
}
