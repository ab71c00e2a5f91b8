//! The pipe through which a program saves its progress. It costs no file, and nothing more until it is written to.

use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;

use agentspaces::ops::Input;
use agentspaces::ops::queue::Sender;
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;

use crate::note;

/// The most JSON text in one save. It has to fit in a variable of the next attempt's environment.
pub(crate) const MAX_BYTES: usize = 64 << 10;

/// The program's end. Its path is good for as long as this lives.
pub(crate) struct Inlet(PipeWriter);

/// The worker's end.
pub(crate) struct Outlet(Receiver);

pub(crate) fn pipe() -> io::Result<(Inlet, Outlet)> {
    let (reader, writer) = io::pipe()?;
    Ok((Inlet(writer), Outlet(Receiver::from_owned_fd(reader.into())?)))
}

impl Inlet {
    /// Calls `spawn` with the path. On Linux it works in any process of this user; elsewhere the pipe is inherited.
    pub(crate) fn lend<T>(&self, spawn: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
        let number = self.0.as_raw_fd();
        if cfg!(target_os = "linux") {
            return spawn(format!("/proc/{}/fd/{number}", std::process::id()));
        }
        fcntl_setfd(&self.0, FdFlags::empty())?;
        let spawned = spawn(format!("/dev/fd/{number}"));
        _ = fcntl_setfd(&self.0, FdFlags::CLOEXEC);
        spawned
    }
}

impl Outlet {
    /// Passes each line on to the peer, until every writer has gone.
    pub(crate) async fn relay(self, serial: u64, peer: &Sender<Input>) {
        let (mut reader, mut overlong) = (BufReader::with_capacity(1024, self.0), false);
        loop {
            let mut line = Vec::new();
            let Ok(1..) = (&mut reader).take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut line).await else { return };
            let cut = line.len() > MAX_BYTES && !line.ends_with(b"\n");
            match String::from_utf8(line) {
                _ if std::mem::replace(&mut overlong, cut) => {}
                _ if cut => note(&format!("progress is not saved, since its line is over {MAX_BYTES} bytes")),
                Ok(text) if text.trim().is_empty() => {}
                Ok(text) => _ = peer.send(Input::Save(serial, text)).await,
                Err(_) => note("progress is not saved, since its line is not UTF-8"),
            }
        }
    }
}
