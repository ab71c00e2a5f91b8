use std::io;

use rustix::process::Signal as Raw;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C and SIGTERM. From the moment that this exists they no longer end the process by themselves.
pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    has_come: bool,
}

impl StopSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            has_come: false,
        })
    }

    /// Waits for either. Cancel safe.
    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
        self.has_come = true;
    }

    /// Whether [`next`](Self::next) has ever returned.
    pub(crate) fn has_come(&self) -> bool {
        self.has_come
    }
}

/// Has a write past the limit on file sizes fail, as on a full disk, rather than end the process.
pub(crate) fn survive_file_limit() -> io::Result<()> {
    signal(SignalKind::from_raw(Raw::XFSZ.as_raw())).map(drop)
}
