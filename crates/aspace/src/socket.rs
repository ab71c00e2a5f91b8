//! The socket in a peer's home: one request per connection.
//!
//! The caller sends an [`Opening`] and then [`Input`]s. The peer sends [`Answer`]s. Closing it ends the request.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agentspaces::a2a::Gateway;
use agentspaces::bootstrap::Doctor;
use agentspaces::http::Server;
use agentspaces::ops::queue::{Receiver, Sender};
use agentspaces::ops::{Input, Reply, Request, queue};
use agentspaces::{Ops, mcp};
use anyhow::{Context, Result};
use serde::Serialize;
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};

use crate::messages::{Answer, Asked, Messages, Opening, send};

const NAME: &str = "aspace.sock";

/// Which peer a command is for, and which of its agents it acts as.
pub(crate) struct Caller {
    pub(crate) home: PathBuf,
    pub(crate) agent: Option<String>,
}

/// What answers the commands.
#[derive(Clone)]
pub(crate) struct Services {
    pub(crate) ops: Ops,
    pub(crate) doctor: Doctor,
    /// The cell that `a2a` commands are about, and this peer's replica of it.
    pub(crate) cell: String,
    pub(crate) gateway: Option<Arc<Gateway>>,
    pub(crate) http: Option<Arc<Server>>,
    pub(crate) mcp: mcp::Server,
}

/// The peer's end. Dropping it removes the socket.
pub(crate) struct Door {
    listener: UnixListener,
    path: PathBuf,
}

impl Door {
    /// Call it only while holding the home's lock, since it replaces a socket that a crash has left.
    pub(crate) fn open(home: &Path) -> Result<Self> {
        let path = home.join(NAME);
        _ = fs::remove_file(&path);
        let listener = at_socket(home, |path| UnixListener::bind(path));
        let listener = listener.with_context(|| format!("cannot make the socket {}", path.display()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(Self { listener, path })
    }

    pub(crate) async fn serve(&self, services: &Services) {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|it| is_owner(it.uid())) => {
                    _ = tokio::spawn(attend(services.clone(), stream))
                }
                Ok(_) => {}
                Err(error) => {
                    services.ops.group().local().notice(format!("cannot accept a command: {error}"));
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Whether a peer answers in this home.
pub(crate) fn is_served(home: &Path) -> bool {
    at_socket(home, |path| std::os::unix::net::UnixStream::connect(path)).is_ok()
}

/// Waits until one does. A peer opens its socket once it is ready.
pub(crate) async fn wait(home: &Path, timeout: Duration) -> Result<()> {
    let served = async {
        while !is_served(home) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(timeout, served).await.ok().with_context(|| {
        let (home, timeout) = (home.display(), humantime::format_duration(timeout));
        format!("no peer was ready in {home} within {timeout}; see what `aspace up --home {home}` printed")
    })
}

/// Opens the caller's end, and sends the request.
pub(crate) async fn connect(Caller { home, agent }: &Caller, asked: Asked) -> Result<(Messages, OwnedWriteHalf)> {
    let stream = at_socket(home, |path| std::os::unix::net::UnixStream::connect(path)).map_err(|error| {
        let home = home.display();
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                anyhow::anyhow!("no peer is running in {home}; start one with `aspace up --home {home}`")
            }
            _ => anyhow::anyhow!("cannot reach the peer in {home}: {error}; run this as the home's owner"),
        }
    })?;
    stream.set_nonblocking(true)?;
    begin(UnixStream::from_std(stream)?, (agent.clone(), asked)).await
}

/// Like [`connect`], to a peer in this process.
pub(crate) async fn connect_within(ops: &Ops, doctor: &Doctor, request: Request) -> Result<(Messages, OwnedWriteHalf)> {
    let (ours, theirs) = UnixStream::pair()?;
    tokio::spawn(attend(
        Services {
            ops: ops.clone(),
            doctor: doctor.clone(),
            cell: String::new(),
            gateway: None,
            http: None,
            mcp: mcp::Server::new(ops, mcp::Settings::default()),
        },
        theirs,
    ));
    begin(ours, (None, request.into())).await
}

async fn begin(stream: UnixStream, opening: Opening) -> Result<(Messages, OwnedWriteHalf)> {
    let (reader, mut writer) = stream.into_split();
    send(&mut writer, [opening]).await?;
    Ok((Messages::new(reader), writer))
}

impl Services {
    async fn run(self, (agent, asked): Opening, inputs: Receiver<Input>, replies: Sender<Reply>) -> Result<()> {
        let ops = agent.as_ref().map_or(self.ops.clone(), |agent| self.ops.as_agent(agent));
        match asked {
            Asked::Fleet(request) => ops.run(request, inputs, replies).await?,
            Asked::Mcp(command) => command.run(&self.mcp, inputs, replies).await?,
            Asked::Beacon(beacon) => beacon.serve(ops.group(), replies).await?,
            Asked::Token(token) => token.serve(&ops, self.http.as_deref(), agent, replies).await?,
            Asked::Doctor(targets) => {
                let diagnosis = self.doctor.examine(&targets).await?;
                answer(&replies, &diagnosis).await?;
            }
            Asked::Backup(home) => crate::backup::serve(&ops, home, replies).await?,
            Asked::Cell(command) => command.run(&ops, &self.cell, self.gateway.as_deref(), inputs, replies).await?,
        }
        Ok(())
    }
}

/// Gives the caller one value.
pub(crate) async fn answer(replies: &Sender<Reply>, value: &impl Serialize) -> Result<()> {
    Ok(replies.send(Reply::Data(serde_json::value::to_raw_value(value)?)).await?)
}

async fn attend(services: Services, stream: UnixStream) -> io::Result<()> {
    let (reader, mut writer) = stream.into_split();
    let mut messages = Messages::new(reader);
    let Some(opening) = messages.next().await else {
        let end = Answer::End(Err("the running peer is another version of aspace; restart it".into()));
        return send(&mut writer, [end]).await;
    };
    let ((inputs, input_queue), (reply_queue, mut replies)) = (queue::new::<Input>(), queue::new());
    let mut operation = tokio::spawn(services.run(opening, input_queue, reply_queue));
    let listen = async {
        while let Some(input) = messages.next().await {
            _ = inputs.send(input).await;
        }
        Ok(())
    };
    let answer = async {
        loop {
            tokio::select! {
                biased;
                Some(batch) = replies.next_batch() => send(&mut writer, batch.into_iter().map(Answer::Reply)).await?,
                ended = &mut operation => {
                    let end = Answer::End(ended?.map_err(|error| error.to_string()));
                    let last = std::iter::from_fn(|| replies.waiting()).map(Answer::Reply);
                    return send(&mut writer, last.chain([end])).await;
                }
            }
        }
    };
    tokio::select! {
        gone = listen => gone,
        answered = answer => answered,
    }
}

fn is_owner(uid: u32) -> bool {
    uid == rustix::process::geteuid().as_raw() || uid == 0
}

/// A socket's path holds about a hundred bytes, so a longer home is named by an open handle on it.
fn at_socket<T>(home: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if SocketAddr::from_pathname(home.join(NAME)).is_ok() || !cfg!(target_os = "linux") {
        return open(&home.join(NAME));
    }
    let handle = File::open(home)?;
    open(format!("/proc/self/fd/{}/{NAME}", handle.as_raw_fd()).as_ref())
}
