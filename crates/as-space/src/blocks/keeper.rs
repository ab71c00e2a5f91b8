//! The task that serves members' requests for blocks, and fetches those that this peer lacks.

use std::sync::Arc;
use std::time::Duration;

use as_node::{Event, Group, Inbox, Protocol, Route};
use as_wire::message::{Block, BlockWant, Kind, Message};
use as_wire::{Bytes, PeerId, Wire, parse_multibase};
use futures_util::stream::{self, StreamExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::{BLOCK_ANSWER_PIPE, BLOCK_ASK_PIPE, BlockAnswer, BlockAsk, Blocks};
use crate::Error;
use crate::replica::FRAME_ROOM;

const RETRY: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 4;
const MAX_KEEPS: usize = 4096;

pub(crate) struct Keeper(pub(crate) Arc<Blocks>);

impl Protocol for Keeper {
    fn routes(&self) -> Vec<Route> {
        let pipes = [BLOCK_ASK_PIPE, BLOCK_ANSWER_PIPE].map(|pipe| Route::Pipe(pipe.into()));
        pipes.into_iter().chain([Kind::BlockWant, Kind::Block].map(Route::Frames)).collect()
    }

    async fn run(self, group: Group, mut inbox: Inbox) {
        let mut tasks = JoinSet::new();
        tasks.spawn(self.0.clone().gather());
        while let Some(event) = inbox.next().await {
            while tasks.try_join_next().is_some() {}
            if let Err(error) = self.handle(event, &mut tasks) {
                group.local().notice(format!("cannot serve a large payload: {error}"));
            }
        }
    }
}

impl Keeper {
    fn handle(&self, event: Event, tasks: &mut JoinSet<()>) -> Result<(), Error> {
        let blocks = &self.0;
        match event {
            Event::Pipe { from, capability, payload } if capability == BLOCK_ASK_PIPE => {
                self.handle_ask(from, BlockAsk::from_bytes(&payload)?, tasks)?;
            }
            Event::Pipe { from, payload, .. } => {
                let BlockAnswer { serial, length, bytes } = BlockAnswer::from_bytes(&payload)?;
                let asked = blocks.state.lock().asked.extract_if(serial..=serial, |_, it| it.member == from).next();
                let length = length.and_then(|length| length.try_into().ok());
                asked.zip(length).map(|((_, asked), length)| asked.answer.send((length, bytes)));
            }
            Event::Frame { from, message } => match *message {
                Message::BlockWant(BlockWant { cid })
                    if blocks.shelf.length(&cid).is_some_and(|it| it <= FRAME_ROOM) =>
                {
                    if let Some(bytes) = blocks.read(&cid)? {
                        blocks.group.send(from, Message::Block(Block { cid, bytes }));
                    }
                }
                Message::Block(Block { cid, bytes }) => {
                    for (_, asked) in
                        blocks.state.lock().asked.extract_if(.., |_, it| it.member == from && it.cid == cid)
                    {
                        _ = asked.answer.send((bytes.len(), bytes.clone()));
                    }
                }
                _ => {}
            },
            Event::Lost(member) => blocks.state.lock().asked.retain(|_, asked| asked.member != member),
            _ => {}
        }
        Ok(())
    }

    fn handle_ask(
        &self,
        from: PeerId,
        BlockAsk { serial, cid, part }: BlockAsk,
        tasks: &mut JoinSet<()>,
    ) -> Result<(), Error> {
        let (group, asker) = (self.0.group.clone(), from.clone());
        let answer = move |found: Option<(usize, Bytes)>| {
            let (length, bytes) = found.map(|(length, bytes)| (length as i64, bytes)).unzip();
            let answer = BlockAnswer { serial, length, bytes: bytes.unwrap_or_default() };
            group.send(asker, Message::pipe(BLOCK_ANSWER_PIPE, &answer));
        };
        let blocks = self.0.clone();
        match part {
            Some(number) => answer(blocks.part(&cid, number as usize)?),
            None if blocks.full && tasks.len() < MAX_KEEPS && parse_multibase(&cid).is_some() => {
                blocks.shelf.expect(&cid);
                tasks.spawn(async move {
                    let kept = blocks.keep(&cid, &from).await == Ok(true);
                    answer(blocks.shelf.length(&cid).filter(|_| kept).map(|length| (length, Bytes::new())))
                });
            }
            _ => answer(None),
        }
        Ok(())
    }
}

impl Blocks {
    /// Says whether a block is flushed here, which one that is whole need not be after the disk was full.
    async fn keep(&self, cid: &str, holder: &PeerId) -> Result<bool, Error> {
        let fetched = self.fetch(cid, Some(holder)).await?;
        let flushed = self.group.local().store()?.commit(as_store::Batch::default());
        Ok(flushed.await.map(|()| fetched)?)
    }

    /// Fetches what is wanted and deletes what is not, for as long as the peer runs.
    async fn gather(self: Arc<Self>) {
        let mut swept = Instant::now();
        loop {
            let now = Instant::now();
            let due: Vec<_> =
                self.state.lock().wanted.iter().filter(|it| *it.1 <= now).map(|it| it.0.clone()).collect();
            let blocks = &*self;
            let fetch = |cid: String| async move {
                let done = !blocks.shelf.is_used(&cid) || blocks.fetch(&cid, None).await == Ok(true);
                let wanted = &mut blocks.state.lock().wanted;
                _ = if done { wanted.remove(&cid) } else { wanted.insert(cid, Instant::now() + RETRY) };
            };
            stream::iter(due).for_each_concurrent(AT_ONCE, fetch).await;
            if swept.elapsed() >= RETRY {
                swept = Instant::now();
                self.state.lock().asked.retain(|_, asked| !asked.answer.is_closed());
                _ = self.shelf.sweep();
            }
            _ = timeout(RETRY, self.stirred.notified()).await;
        }
    }
}
