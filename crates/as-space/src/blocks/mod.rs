//! Payloads over 64 KiB, which an entry names by their content id.
//!
//! A block is on two disks before its entry is written, and every full member then fetches it, so it outlives its
//! writer. Our peers pass it in parts; a wire-3 member gets it in one frame if it fits.

mod keeper;
mod shelf;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use as_node::{BUNDLES, DURABLE, Group, MemberStatus};
use as_wire::message::{BlockWant, Message};
use as_wire::{Bytes, PeerId, multibase, parse_multibase, record};
use aws_lc_rs::digest::{Context, SHA256};
use futures_util::future::try_join;
use futures_util::stream::{self, FuturesUnordered, Stream, StreamExt};
use parking_lot::Mutex;
use rand::RngExt;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::keeper::Keeper;
use self::shelf::{PART_BYTES, Shelf};
use crate::{Error, MAX_PAYLOAD_BYTES};

/// The pipe that carries [`BlockAsk`]s.
pub const BLOCK_ASK_PIPE: &str = "aspace:cap/block-ask";
/// The pipe that carries [`BlockAnswer`]s.
pub const BLOCK_ANSWER_PIPE: &str = "aspace:cap/block-answer";
/// The most bytes of a payload that travel in its entry.
pub(crate) const INLINE_BYTES: usize = 65_536;
/// A dead letter holds a whole payload, and a little more.
const MAX_BLOCK_BYTES: usize = MAX_PAYLOAD_BYTES + (1 << 20);
/// How many parts are on their way at once, and how many are stored while as many are being flushed.
const WINDOW: usize = 16;
const PART_PATIENCE: Duration = Duration::from_secs(15);
/// Wire 3 has no answer for a block that is not there.
const PLAIN_PATIENCE: Duration = Duration::from_secs(3);

record! {
    /// Asks for one part of a block; or without `part`, asks the member to fetch the block and flush it.
    pub struct BlockAsk { serial: i64 = "serial", cid: String = "cid", part: Option<i64> = "part" optional }

    /// The answer to the ask with the same serial.
    pub struct BlockAnswer {
        serial: i64 = "serial",
        /// The whole block's length, if the member has it.
        length: Option<i64> = "length" optional,
        bytes: Bytes = "bytes",
    }
}

/// One group's blocks.
pub(crate) struct Blocks {
    group: Group,
    shelf: Shelf,
    /// It fetches every block that an entry names, and not only those that it is about to use.
    eager: bool,
    /// It holds every entry, and so a member may count on its copy.
    full: bool,
    arrived: Box<dyn Fn() + Send + Sync>,
    state: Mutex<State>,
    window: Semaphore,
    stirred: Notify,
}

#[derive(Default)]
struct State {
    asked: BTreeMap<i64, Asked>,
    /// What to fetch in the background, and when to try next.
    wanted: BTreeMap<String, Instant>,
    /// Held by whoever is storing a block.
    turns: BTreeMap<String, Weak<tokio::sync::Mutex<()>>>,
    /// The blocks that are being put, which members may fetch before they are flushed here.
    offered: BTreeMap<String, Weak<Bytes>>,
}

struct Asked {
    member: PeerId,
    cid: String,
    answer: oneshot::Sender<(usize, Bytes)>,
}

impl Blocks {
    /// `arrived` is called whenever a block has been fetched.
    pub(crate) fn load(
        group: &Group,
        full: bool,
        arrived: impl Fn() + Send + Sync + 'static,
    ) -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self {
            shelf: Shelf::load(group.local().clone(), group.id().clone())?,
            eager: group.local().store()?.is_durable() || !group.endpoints().is_empty(),
            group: group.clone(),
            full,
            arrived: Box::new(arrived),
            state: Mutex::default(),
            window: Semaphore::new(WINDOW),
            stirred: Notify::new(),
        }))
    }

    /// Stores a block. Gives its content id, and whether another durable member has flushed it too.
    pub(crate) async fn put(&self, block: &Bytes) -> Result<(String, bool), Error> {
        self.group.local().store()?.fault().map_or(Ok(()), Err)?;
        let mut hash = Context::new(&SHA256);
        for part in block.chunks(PART_BYTES) {
            hash.update(part);
            tokio::task::yield_now().await;
        }
        let cid = multibase(hash.finish().as_ref());
        let _offered = self.offer(&cid, block);
        self.shelf.expect(&cid);
        let stored = async {
            let _turn = self.turn(&cid).await;
            if !self.has(&cid) {
                self.store(&cid, block.len(), stream::iter(parts(block)).map(Some)).await?;
                self.shelf.seal(&cid, block.len()).await?;
            }
            Ok::<_, Error>(())
        };
        let copied = async {
            let members = self.group.members().await?;
            let durable = members.into_iter().filter(|member| member.linked && member.ad.has_hint(DURABLE));
            let (near, far): (Vec<_>, Vec<_>) = durable.partition(|member| member.via.is_none());
            let durable = if near.is_empty() { far } else { near }.into_iter();
            let patience = PART_PATIENCE * block.len().div_ceil(WINDOW * PART_BYTES) as u32;
            let keep = |member: MemberStatus| self.ask(member.ad.issuer, &cid, Question::Keep, patience);
            Ok(durable.map(keep).collect::<FuturesUnordered<_>>().any(async |answer| answer.is_some()).await)
        };
        let ((), copied) = try_join(stored, copied).await?;
        Ok((cid, copied))
    }

    /// A block, from here or from a member. It goes on trying for `patience`.
    pub(crate) async fn get(&self, cid: &str, patience: Duration) -> Result<Option<Bytes>, Error> {
        let began = Instant::now();
        loop {
            let block = if self.fetch(cid, None).await? { self.read(cid)? } else { None };
            if block.is_some() || began.elapsed() >= patience {
                return Ok(block);
            }
            sleep(began.elapsed().max(Duration::from_millis(50))).await;
        }
    }

    pub(crate) fn has(&self, cid: &str) -> bool {
        self.shelf.length(cid).is_some()
    }

    /// A block that is here.
    pub(crate) fn read(&self, cid: &str) -> Result<Option<Bytes>, Error> {
        Ok(self.shelf.read(cid)?)
    }

    /// Notes that one more entry names a block, or one fewer.
    pub(crate) fn count_use(&self, cid: &str, used: bool) {
        self.shelf.count_use(cid, used);
        if used && self.eager {
            self.want(cid);
        }
    }

    /// Has a block fetched in the background.
    pub(crate) fn want(&self, cid: &str) {
        if !self.has(cid) {
            self.state.lock().wanted.entry(cid.into()).or_insert_with(Instant::now);
            self.stirred.notify_one();
        }
    }

    /// Whether every block that it wants is here.
    pub(crate) fn is_complete(&self) -> bool {
        self.state.lock().wanted.is_empty()
    }

    /// Makes sure that a block is flushed here, and says whether it is. `likely` is asked first.
    async fn fetch(&self, cid: &str, likely: Option<&PeerId>) -> Result<bool, Error> {
        if parse_multibase(cid).is_none() {
            return Ok(false);
        }
        let _turn = self.turn(cid).await;
        if self.has(cid) {
            return Ok(true);
        }
        self.group.local().store()?.fault().map_or(Ok(()), Err)?;
        let mut members = self.group.members().await?;
        members.retain(|member| member.linked);
        let extended = |member: &MemberStatus| !self.group.is_plain() && member.ad.has_hint(BUNDLES);
        members.sort_by_key(|it| {
            (Some(&it.ad.issuer) != likely, it.suspect, !extended(it), !it.ad.has_hint(DURABLE), it.via.is_some())
        });
        for member in members {
            if self.fetch_from(&member.ad.issuer, extended(&member), cid).await? {
                (self.arrived)();
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn fetch_from(&self, member: &PeerId, extended: bool, cid: &str) -> Result<bool, Error> {
        if !extended {
            let Some((length, block)) = self.ask(member.clone(), cid, Question::Whole, PLAIN_PATIENCE).await else {
                return Ok(false);
            };
            return self.accept(cid, length, stream::iter(parts(&block)).map(Some)).await;
        }
        let part = async |number| {
            let _room = self.window.acquire().await;
            self.ask(member.clone(), cid, Question::Part(number), PART_PATIENCE).await
        };
        let Some((length, first)) = part(0).await.filter(|(length, _)| *length <= MAX_BLOCK_BYTES) else {
            return Ok(false);
        };
        let rest = stream::iter(1..length.div_ceil(PART_BYTES) as i64).map(part).buffered(WINDOW);
        self.accept(cid, length, stream::iter([Some(first)]).chain(rest.map(|it| Some(it?.1)))).await
    }

    /// Stores a block from a member's parts, and says whether they all came and are what `cid` names.
    async fn accept(&self, cid: &str, length: usize, parts: impl Stream<Item = Option<Bytes>>) -> Result<bool, Error> {
        let mut hash = Context::new(&SHA256);
        let whole = self.store(cid, length, parts.inspect(|part| part.iter().for_each(|it| hash.update(it)))).await?;
        if !whole || length == 0 || multibase(hash.finish().as_ref()) != cid {
            return Ok(false);
        }
        self.shelf.seal(cid, length).await?;
        Ok(true)
    }

    /// Stores a block's parts, and says whether they all came. The block is not here until it is sealed.
    async fn store(&self, cid: &str, length: usize, parts: impl Stream<Item = Option<Bytes>>) -> Result<bool, Error> {
        let (mut parts, mut flushing) = (std::pin::pin!(parts), None);
        for number in 0..length.div_ceil(PART_BYTES) {
            let fits = |part: &Bytes| part.len() == PART_BYTES.min(length - number * PART_BYTES);
            let Some(part) = parts.next().await.flatten().filter(fits) else { return Ok(false) };
            let flushed = self.shelf.put_part(cid, length, number, part)?;
            if number % WINDOW == WINDOW - 1
                && let Some(earlier) = flushing.replace(flushed)
            {
                earlier.await?;
            }
        }
        Ok(true)
    }

    /// Serves a block from memory, for as long as the result is kept.
    fn offer(&self, cid: &str, block: &Bytes) -> Arc<Bytes> {
        let offered = &mut self.state.lock().offered;
        offered.retain(|_, block| block.strong_count() > 0);
        let block = offered.get(cid).and_then(Weak::upgrade).unwrap_or_else(|| block.clone().into());
        offered.insert(cid.into(), Arc::downgrade(&block));
        block
    }

    /// A block's length and one of its parts, if it is here or offered.
    fn part(&self, cid: &str, number: usize) -> Result<Option<(usize, Bytes)>, Error> {
        let offered = self.state.lock().offered.get(cid).and_then(Weak::upgrade);
        Ok(match (offered, self.shelf.length(cid)) {
            (Some(block), _) => block.chunks(PART_BYTES).nth(number).map(|part| (block.len(), block.slice_ref(part))),
            (None, Some(length)) => self.shelf.part(cid, number)?.map(|part| (length, part)),
            (None, None) => None,
        })
    }

    /// The block's length and the bytes asked for, if the member has it and says so in time.
    async fn ask(&self, member: PeerId, cid: &str, question: Question, patience: Duration) -> Option<(usize, Bytes)> {
        let (serial, (answer, answered)) = (self.group.local().random(|rng| rng.random()), oneshot::channel());
        self.state.lock().asked.insert(serial, Asked { member: member.clone(), cid: cid.into(), answer });
        let ours = |part| Message::pipe(BLOCK_ASK_PIPE, &BlockAsk { serial, cid: cid.into(), part });
        self.group.send(
            member,
            match question {
                Question::Whole => Message::BlockWant(BlockWant { cid: cid.into() }),
                Question::Part(number) => ours(Some(number)),
                Question::Keep => ours(None),
            },
        );
        timeout(patience, answered).await.ok()?.ok()
    }

    async fn turn(&self, cid: &str) -> tokio::sync::OwnedMutexGuard<()> {
        self.shelf.touch(cid);
        let turn = {
            let turns = &mut self.state.lock().turns;
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(cid).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(cid.into(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }
}

enum Question {
    Whole,
    Part(i64),
    Keep,
}

fn parts(block: &Bytes) -> Vec<Bytes> {
    block.chunks(PART_BYTES).map(|part| block.slice_ref(part)).collect()
}
