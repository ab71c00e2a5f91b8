//! How messages travel on the socket. Each is a line with a length and then JSON.
//!
//! A payload's text is left out of its message and follows the line as it is, with that length. Escaping it and
//! reading it back would cost several copies, and it may be half a gigabyte.

use std::io::{self, Write};
use std::mem::{replace, take};

use agentspaces::a2a::Command;
use agentspaces::mcp;
use agentspaces::ops::{Input, Reply, Request, Task};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use crate::beacon::Beacon;
use crate::token::Token;

const BUFFER_BYTES: usize = 64 << 10;

/// The first message: the name of the agent to act as, if not the usual one, and what it asks.
pub(crate) type Opening = (Option<String>, Asked);

#[derive(Serialize, Deserialize)]
pub(crate) enum Asked {
    Fleet(Request),
    Cell(Command),
    Mcp(mcp::Command),
    Beacon(Beacon),
    Token(Token),
    /// With what is to be reached.
    Doctor(Vec<String>),
    /// With the home, as the caller names it.
    Backup(std::path::PathBuf),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Reply(Reply),
    /// The last message: how the request ended.
    End(Result<(), String>),
}

pub(crate) trait Message: Serialize + DeserializeOwned {
    /// Where its payload's text goes, if it has one.
    fn slot(&mut self) -> Option<Slot<'_>>;
}

pub(crate) enum Slot<'a> {
    Text(&'a mut String),
    Json(&'a mut Box<RawValue>),
}

/// What the other end sends.
pub(crate) struct Messages {
    reader: BufReader<OwnedReadHalf>,
    line: Vec<u8>,
    text: Vec<u8>,
}

impl Messages {
    pub(crate) fn new(reader: OwnedReadHalf) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER_BYTES, reader), line: Vec::new(), text: Vec::new() }
    }

    /// The next message, or `None` once the other end has gone. Cancel safe.
    pub(crate) async fn next<T: Message>(&mut self) -> Option<T> {
        if !self.line.ends_with(b"\n") {
            self.reader.read_until(b'\n', &mut self.line).await.ok()?;
        }
        let (length, json) = self.line.split_at(self.line.iter().position(|byte| !byte.is_ascii_digit())?);
        let length: usize = str::from_utf8(length).ok()?.parse().ok()?;
        while let left @ 1.. = length - self.text.len() {
            self.text.try_reserve_exact(left).ok()?;
            (&mut self.reader).take(left as u64).read_buf(&mut self.text).await.ok().filter(|&read| read > 0)?;
        }
        let (message, text) = (serde_json::from_slice::<T>(json), String::from_utf8(take(&mut self.text)));
        self.line.clear();
        let mut message = message.ok()?;
        match message.slot() {
            Some(Slot::Text(slot)) => *slot = text.ok()?,
            Some(Slot::Json(slot)) => *slot = RawValue::from_string(text.ok()?).ok()?,
            None => {}
        }
        Some(message)
    }

    /// Whether everything that has arrived has been read.
    pub(crate) fn is_drained(&self) -> bool {
        self.reader.buffer().is_empty()
    }
}

/// Sends messages, in one write unless some text is long.
pub(crate) async fn send(
    writer: &mut OwnedWriteHalf,
    messages: impl IntoIterator<Item = impl Message>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    for mut message in messages {
        let text = match message.slot() {
            Some(Slot::Text(slot)) => take(slot),
            Some(Slot::Json(slot)) => Box::<str>::from(replace(slot, RawValue::NULL.to_owned())).into(),
            None => String::new(),
        };
        write!(bytes, "{} ", text.len())?;
        serde_json::to_writer(&mut bytes, &message)?;
        bytes.push(b'\n');
        if text.len() <= BUFFER_BYTES {
            bytes.extend_from_slice(text.as_bytes());
        } else {
            writer.write_all(&take(&mut bytes)).await?;
            writer.write_all(text.as_bytes()).await?;
        }
    }
    writer.write_all(&bytes).await
}

impl From<Request> for Asked {
    fn from(request: Request) -> Self {
        Self::Fleet(request)
    }
}

impl From<Command> for Asked {
    fn from(command: Command) -> Self {
        Self::Cell(command)
    }
}

impl From<mcp::Command> for Asked {
    fn from(command: mcp::Command) -> Self {
        Self::Mcp(command)
    }
}

impl Message for Opening {
    fn slot(&mut self) -> Option<Slot<'_>> {
        None
    }
}

impl Message for Input {
    fn slot(&mut self) -> Option<Slot<'_>> {
        let (Self::Line(text) | Self::Update(_, text) | Self::Verdict(_, Ok(text))) = self else { return None };
        Some(Slot::Text(text))
    }
}

impl Message for Answer {
    fn slot(&mut self) -> Option<Slot<'_>> {
        let Self::Reply(Reply::Data(json) | Reply::Task(Task { entry: json, .. })) = self else { return None };
        Some(Slot::Json(json))
    }
}
