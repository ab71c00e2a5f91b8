//! Anti-entropy for the spaces, and whether this peer has caught up since it started.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use as_node::{Event, Group};
use as_wire::message::Message;
use as_wire::{Bytes, EntryId, PeerId, TextMap, Wire};
use tokio::time::Instant;

use super::{Engine, STREAM, deadline};
use crate::Error;
use crate::replica::FRAME_ROOM;
use crate::sync::{ANSWER_PIPE, ASK_PIPE, Answering, Ask, Range};

/// How long a starting peer expects a member to turn up, and how long a wire-3 member gets to answer a digest.
/// Wire 3 has no answer for "nothing differs".
const BRIEF: Duration = Duration::from_millis(750);
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);
/// How long the other takers get to turn up after a start. One that is alone redials every two seconds.
const REUNION: Duration = Duration::from_secs(3);
/// Under load the newest entries always differ, and finding them reads every line. Routine pulls are spaced by
/// this much for each entry, which holds that to a small share of the time at any size.
const REST_PER_ENTRY: Duration = Duration::from_micros(20);
const RANGES_PER_ASK: usize = 64;

pub(super) struct Pulls {
    group: Group,
    /// The members in reach, and whether each speaks range sync.
    partners: BTreeMap<PeerId, bool>,
    /// One pull runs at a time, so that a newcomer does not fetch everything from everyone.
    current: Option<Pull>,
    queue: VecDeque<PeerId>,
    /// Routine pulls are skipped until then.
    rested: Instant,
    serial: i64,
    /// Whether some member has told this peer all that it knows, since the start.
    synced: bool,
    /// Whether a member has left a question unanswered, as one that runs no spaces does. Reads wait no longer.
    ignored: bool,
    /// Those who had claimed here before the start and have not been pulled from since. The first member to answer
    /// may have been away as long as this peer, so they are waited for until `reunion`.
    unheard: BTreeSet<PeerId>,
    reunion: Option<Instant>,
    /// Reads wait until then for an answer that may come; and whether silence then counts as one.
    expecting: Option<(Instant, bool)>,
    /// Where the next page for a wire-3 member starts, by member and space.
    cursors: BTreeMap<(PeerId, String), EntryId>,
}

struct Pull {
    partner: PeerId,
    open: Vec<Range>,
    /// When to give up on the question that is out.
    asked: Option<Instant>,
}

impl Pulls {
    pub(super) fn new(group: Group) -> Self {
        let (partners, queue, unheard, cursors) = Default::default();
        Self {
            group,
            partners,
            current: None,
            queue,
            rested: Instant::now(),
            serial: 0,
            synced: false,
            ignored: false,
            unheard,
            reunion: None,
            expecting: None,
            cursors,
        }
    }

    pub(super) fn start_waiting(&mut self, takers: BTreeSet<PeerId>) {
        self.unheard = takers;
        self.expecting = self.group.expects_company().then(|| (deadline(BRIEF), false));
    }

    /// Whether others may have finished tasks, since this peer last ran, that it has yet to hear of.
    pub(super) fn may_be_stale(&self, contested: bool) -> bool {
        !self.synced && self.is_catching_up() || contested && (!self.synced || self.reunion.is_some())
    }

    /// Whether that is about to be settled, so that a take should not give up yet.
    pub(super) fn is_settling(&self) -> bool {
        self.is_catching_up() || self.reunion.is_some()
    }

    /// Whether reads should wait, because what this peer holds is about to be brought up to date.
    pub(super) fn is_catching_up(&self) -> bool {
        self.expecting.is_some() || !self.synced && !self.ignored && self.current.is_some()
    }

    pub(super) fn has_plain_partner(&self) -> bool {
        self.partners.values().any(|extended| !extended)
    }

    pub(super) fn handle_answer(&mut self, from: &PeerId, serial: i64, open: Vec<Range>) {
        if let Some(pull) = self.current.as_mut().filter(|pull| pull.partner == *from && serial == self.serial) {
            pull.open.extend(open.into_iter().rev());
            pull.asked = None;
        }
    }

    pub(super) fn handle_plain_answer(&mut self, from: &PeerId, more: bool) {
        if self.expecting.take_if(|(_, asked)| *asked).is_some() {
            if more { self.expect_plain_answer() } else { self.note_synced(Some(from)) }
        }
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.current
            .iter()
            .filter_map(|pull| pull.asked)
            .chain(self.expecting.map(|(until, _)| until))
            .chain(self.reunion)
            .min()
    }

    fn note_synced(&mut self, partner: Option<&PeerId>) {
        partner.map(|partner| self.unheard.remove(partner));
        if !std::mem::replace(&mut self.synced, true) {
            self.reunion = Some(deadline(REUNION));
        }
        self.reunion.take_if(|_| self.unheard.is_empty());
    }

    fn ask(&mut self, partner: PeerId, open: Vec<Range>, all: bool, ranges: Vec<Range>) {
        self.serial += 1;
        self.group.send(partner.clone(), Message::pipe(ASK_PIPE, &Ask { serial: self.serial, all, ranges }));
        self.current = Some(Pull { partner, open, asked: Some(deadline(ANSWER_PATIENCE)) });
    }

    fn expect_plain_answer(&mut self) {
        if !self.partners.values().any(|&extended| extended) {
            self.expecting = Some((deadline(BRIEF), true));
        }
    }
}

impl Engine {
    pub(super) fn handle_sync(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Round { partner, extended } => {
                let new = self.pulls.partners.insert(partner.clone(), extended).is_none();
                if !extended {
                    if !self.pulls.synced && self.pulls.expecting.is_none_or(|(_, asked)| !asked) {
                        self.pulls.expect_plain_answer();
                    }
                    let names: Vec<_> = self.spaces.keys().cloned().collect();
                    names.iter().try_for_each(|name| self.send_digest(&partner, name))?;
                } else if !self.pulls.queue.contains(&partner) && (new || self.pulls.rested <= Instant::now()) {
                    self.pulls.queue.push_back(partner);
                }
            }
            Event::Lost(peer) => {
                self.pulls.partners.remove(&peer);
                self.pulls.queue.retain(|partner| *partner != peer);
                self.pulls.current.take_if(|pull| pull.partner == peer);
                self.pulls.cursors.retain(|(asker, _), _| *asker != peer);
            }
            Event::Digests { from, digests, reply } => _ = reply.send(self.answer_digests(&from, digests)?),
            Event::Pipe { from, payload, .. } => match Ask::from_bytes(&payload) {
                Ok(ask) => self.answer_ask(from, ask)?,
                Err(error) => self.group.local().count(&error),
            },
            _ => {}
        }
        Ok(())
    }

    /// Asks the current pull's next question, or starts the next pull.
    pub(super) fn advance_pulls(&mut self) {
        let now = Instant::now();
        if let Some((_, true)) = self.pulls.expecting.take_if(|(until, _)| *until <= now) {
            self.pulls.note_synced(None);
        }
        if self.pulls.reunion.is_some_and(|until| until <= now) {
            // One that has turned up is heard out.
            let mut pulling = self.pulls.queue.iter().chain(self.pulls.current.iter().map(|pull| &pull.partner));
            let awaited = pulling.any(|partner| self.pulls.unheard.contains(partner));
            self.pulls.reunion = awaited.then(|| deadline(BRIEF));
        }
        self.pulls.ignored |=
            self.pulls.current.take_if(|pull| pull.asked.is_some_and(|patience| patience <= now)).is_some();
        if let Some(Pull { partner, mut open, .. }) = self.pulls.current.take_if(|pull| pull.asked.is_none()) {
            if open.is_empty() {
                self.pulls.expecting = None;
                self.pulls.note_synced(Some(&partner));
            } else {
                let next = open.split_off(open.len().saturating_sub(RANGES_PER_ASK));
                let refine = |range: Range| {
                    self.open(&range.space).map(|space| range.refine(&space.replica)).unwrap_or_default()
                };
                let ranges = next.into_iter().rev().flat_map(refine).collect();
                self.pulls.ask(partner, open, false, ranges);
            }
        }
        if self.pulls.current.is_none()
            && let Some(partner) = self.pulls.queue.pop_front()
        {
            let ranges = self.spaces.iter().map(|(name, space)| Range::whole(name).summed(&space.replica)).collect();
            let entries: usize = self.spaces.values().map(|space| space.replica.len()).sum();
            self.pulls.rested = deadline(REST_PER_ENTRY.mul_f64(entries as f64));
            self.pulls.ask(partner, Vec::new(), true, ranges);
        }
    }

    /// A wire-3 member answers only for the spaces that it is asked about, so a newly used one is asked for now.
    pub(super) fn pull_new_space(&mut self, name: &str) -> Result<(), Error> {
        let plain = self.pulls.partners.iter().filter(|(_, extended)| !**extended);
        for partner in plain.map(|(partner, _)| partner.clone()).take(3).collect::<Vec<_>>() {
            self.send_digest(&partner, name)?;
            self.pulls.expect_plain_answer();
        }
        Ok(())
    }

    pub(super) fn send_digest(&mut self, partner: &PeerId, name: &str) -> Result<(), Error> {
        match self.open(name)?.replica.digest()? {
            Some(digest) => {
                self.group.send(partner.clone(), Message::digests([(format!("{STREAM}{name}"), digest)].into()))
            }
            None => self.group.local().notice(format!(
                "space {name:?} is too large for a wire-3 digest, so what {partner} writes arrives only by rumor"
            )),
        }
        Ok(())
    }

    fn answer_digests(&mut self, from: &PeerId, digests: TextMap<Bytes>) -> Result<TextMap<Bytes>, Error> {
        // A page may overrun by one task and its results.
        let (mut deltas, mut room) = (TextMap::new(), FRAME_ROOM / 2);
        for (stream, digest) in digests {
            let key = (from.clone(), stream[STREAM.len()..].to_owned());
            let start = self.pulls.cursors.remove(&key).unwrap_or(EntryId::MIN);
            let Ok(space) = self.open(&key.1) else { continue };
            let (delta, next) = space.replica.lacking(&digest, start, room)?;
            self.pulls.cursors.extend(next.map(|next| (key, next)));
            room = room.saturating_sub(delta.len());
            deltas.extend((!delta.is_empty()).then_some((stream, delta)));
        }
        Ok(deltas)
    }

    fn answer_ask(&mut self, from: PeerId, mut ask: Ask) -> Result<(), Error> {
        if ask.all {
            let named: BTreeSet<_> = ask.ranges.iter().map(|range| range.space.clone()).collect();
            ask.ranges
                .extend(self.spaces.keys().filter(|name| !named.contains(&***name)).map(|name| Range::whole(name)));
        }
        let mut answering = Answering::default();
        for range in &ask.ranges {
            if let Some(space) = self.spaces.get_mut(range.space.as_str()) {
                answering.add(range, &mut space.replica)?;
            }
        }
        answering.answer.serial = ask.serial;
        self.group.send(from, Message::pipe(ANSWER_PIPE, &answering.answer));
        Ok(())
    }
}
