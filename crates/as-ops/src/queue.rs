//! The queues between a door and an operation. They are bounded in bytes, since one message may hold a whole payload.

use std::sync::Arc;

use futures_util::{Stream, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{Error, Input, Reply};

/// How many messages may wait, and how many bytes. A larger message waits alone.
const MESSAGES: usize = 1_024;
const BYTES: usize = 4 << 20;

/// What a queue can carry.
pub trait Message {
    /// About how much memory it holds.
    fn bytes(&self) -> usize;
}

/// The sending end of a queue.
pub struct Sender<T> {
    messages: mpsc::Sender<(T, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

/// The receiving end of a queue.
pub struct Receiver<T>(mpsc::Receiver<(T, OwnedSemaphorePermit)>);

/// A new queue.
pub fn new<T>() -> (Sender<T>, Receiver<T>) {
    let (messages, receiver) = mpsc::channel(MESSAGES);
    (Sender { messages, room: Arc::new(Semaphore::new(BYTES)) }, Receiver(receiver))
}

impl<T: Message> Sender<T> {
    /// Waits for room, and sends. It fails once the receiver has gone.
    pub async fn send(&self, message: T) -> Result<(), Error> {
        let room = self.room.clone().acquire_many_owned(message.bytes().min(BYTES) as u32).await;
        self.messages.send((message, room.map_err(|_| Error::CallerGone)?)).await.map_err(|_| Error::CallerGone)
    }

    /// Waits until the receiver has gone.
    pub async fn closed(&self) {
        self.messages.closed().await;
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { messages: self.messages.clone(), room: self.room.clone() }
    }
}

impl<T> Receiver<T> {
    /// The next message, or `None` once every sender has gone. Cancel safe.
    pub async fn next(&mut self) -> Option<T> {
        self.0.recv().await.map(|(message, _)| message)
    }

    /// Like [`next`](Self::next), with whatever else is waiting.
    pub async fn next_batch(&mut self) -> Option<Vec<T>> {
        let mut batch = Vec::new();
        (self.0.recv_many(&mut batch, MESSAGES).await > 0).then(|| batch.into_iter().map(|(it, _)| it).collect())
    }

    /// The next message, if one is waiting.
    pub fn waiting(&mut self) -> Option<T> {
        self.0.try_recv().ok().map(|(message, _)| message)
    }
}

impl Receiver<Input> {
    /// Each line up to the end. One that the door could not read comes as a replacement character.
    pub fn lines(self) -> impl Stream<Item = String> {
        stream::unfold(self, |mut inputs| async {
            match inputs.next().await? {
                Input::End => None,
                Input::Line(text) => Some((text, inputs)),
                _ => Some((char::REPLACEMENT_CHARACTER.into(), inputs)),
            }
        })
    }
}

impl Message for Input {
    fn bytes(&self) -> usize {
        match self {
            Self::Line(text) | Self::Save(_, text) | Self::Update(_, text) | Self::Verdict(_, Ok(text)) => text.len(),
            _ => 0,
        }
    }
}

impl Message for Reply {
    fn bytes(&self) -> usize {
        match self {
            Self::Data(json) => json.get().len(),
            Self::Task(task) => task.entry.get().len(),
            _ => 0,
        }
    }
}
