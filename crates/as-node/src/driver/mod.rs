//! The task that holds a node's state. It performs what membership and gossip decide.

mod ads;
mod batch;
mod callers;
mod channels;
mod circle;
mod clocks;
mod digests;
mod gossip;
mod link;
mod links;
mod members;
mod receive;
mod relay;
mod replay;
mod revocations;
mod screen;
mod sessions;

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use as_gossip::{Bucket, Trail};
use as_identity::revocation::Rejected;
use as_membership::Ticket;
use as_store::{Batch, Flush, Store};
use as_wire::ad::Endpoint;
use as_wire::message::{Digest, Message};
use as_wire::{Bytes, GroupId, Millis, PeerId};
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{MissedTickBehavior, interval, timeout};

use self::circle::Circle;
pub(crate) use self::circle::Entrance;
use self::link::Input;
use self::links::Links;
use self::replay::Replay;
pub(crate) use self::revocations::Revoking;
use crate::listen::{Listening, Transports};
use crate::protocol::{Escort, Outlet};
use crate::saved::seat_key;
use crate::{Config, Error, Local, MemberStatus, Trouble};

const TICK: Duration = Duration::from_millis(250);
/// How long a stopping node waits for its protocols, and then for its links.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
/// How many reads may wait for the driver before links stop reading.
const INPUTS: usize = 64;

pub(crate) enum Command {
    Join(Box<Entrance>, oneshot::Sender<Result<(), Error>>),
    Leave(GroupId, oneshot::Sender<Flush>),
    Group(GroupId, GroupCommand),
    Stop(oneshot::Sender<()>),
}

pub(crate) enum GroupCommand {
    Register(Outlet, Option<Pin<Box<dyn Future<Output = ()> + Send>>>),
    Publish {
        stream: String,
        items: Vec<Bytes>,
        token: Option<u64>,
        escort: Option<Escort>,
    },
    Forward {
        stream: String,
        items: Vec<Bytes>,
        trail: Trail,
    },
    Send(PeerId, Message),
    Broadcast(Message),
    Pin(Vec<PeerId>),
    Probe(PeerId),
    Strike(PeerId),
    Revoke(Revoking, oneshot::Sender<Result<(), Rejected>>),
    /// Sets one of this peer's hints.
    Hint(String, String),
    Renew(Ticket),
    Suggest(Vec<Endpoint>),
    Advertisement(oneshot::Sender<Bytes>),
    Ticket(oneshot::Sender<Option<Ticket>>),
    /// Something about trust has changed outside the driver.
    Stir,
    Admitted {
        deadline: Millis,
        reply: oneshot::Sender<Result<(), Trouble>>,
    },
    Members(oneshot::Sender<Vec<MemberStatus>>),
    Sample(usize, oneshot::Sender<Vec<PeerId>>),
}

/// The way to the driver. It handles each command at once, so the queue stays short without a bound.
#[derive(Clone)]
pub(crate) struct Mailbox(pub(crate) mpsc::UnboundedSender<Command>);

impl Mailbox {
    pub(crate) fn tell(&self, command: Command) {
        _ = self.0.send(command);
    }

    pub(crate) async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.tell(command(reply));
        answer.await.map_err(|_| Error::Stopped)
    }
}

pub(crate) struct Driver {
    circles: BTreeMap<GroupId, Circle>,
    host: Host,
    replay: Replay,
    strangers: Bucket,
    authority_version: u64,
    protocols: JoinSet<()>,
    /// The callers of `Node::stop`.
    stoppers: Vec<oneshot::Sender<()>>,
}

/// What all of a node's groups share.
struct Host {
    local: Arc<Local>,
    store: Arc<dyn Store>,
    rng: StdRng,
    links: Links,
    advertised: Vec<Endpoint>,
    config: Config,
    /// How many groups the node is in.
    groups: usize,
    /// When the certificates on open links are next judged.
    channels_due: Millis,
    /// Tells this process from any other with the same key.
    run: i64,
    /// Answers to digests, which the protocols are still putting together.
    answers: JoinSet<Option<(GroupId, PeerId, Message)>>,
}

impl Driver {
    pub(crate) fn spawn(
        local: Arc<Local>,
        store: Arc<dyn Store>,
        mut rng: StdRng,
        transports: Transports,
        listening: Listening,
        config: Config,
        commands: mpsc::UnboundedReceiver<Command>,
    ) -> AbortHandle {
        let (sender, inputs) = mpsc::channel(INPUTS);
        let links = Links::new(local.clone(), transports, config.frames, listening.listeners, sender);
        let (run, advertised) = (rng.random(), listening.advertised);
        let host = Host {
            local,
            store,
            rng,
            links,
            advertised,
            config,
            groups: 0,
            channels_due: 0,
            run,
            answers: JoinSet::new(),
        };
        let strangers = Bucket::new(4_000, 4_000);
        let driver = Self {
            circles: BTreeMap::new(),
            host,
            replay: Replay::default(),
            strangers,
            authority_version: 0,
            protocols: JoinSet::new(),
            stoppers: Vec::new(),
        };
        tokio::spawn(driver.run(commands, inputs)).abort_handle()
    }

    async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>, mut inputs: mpsc::Receiver<Input>) {
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.stoppers.is_empty() {
            tokio::select! {
                biased;
                _ = tick.tick() => self.tick(),
                command = commands.recv() => match command {
                    Some(command) => self.handle_command(command),
                    None => return,
                },
                // Were an empty answer to fail the pattern, those behind it would wait for some other event.
                Some(answer) = self.host.answers.join_next() => {
                    if let Ok(Some((group, to, message))) = answer {
                        self.handle_command(Command::Group(group, GroupCommand::Send(to, message)));
                    }
                }
                Some(input) = inputs.recv() => self.handle_input(input),
            }
            self.settle();
            if self.host.local.halted.get().is_some() {
                // Its protocols say no more, since whatever they say is in another process's name.
                return;
            }
        }

        drop(inputs);
        _ = timeout(STOP_PATIENCE, self.end_protocols(&mut commands)).await;
        while let Ok(command) = commands.try_recv() {
            self.handle_command(command);
        }
        self.protocols.shutdown().await;
        _ = self.host.store.commit(Batch::default()).await;
        self.host.links.drain(STOP_PATIENCE).await;
        let stoppers = std::mem::take(&mut self.stoppers);
        drop(self);
        stoppers.into_iter().for_each(|stopper| _ = stopper.send(()));
    }

    /// Closes the protocols' inboxes, and does as they ask until they have ended.
    async fn end_protocols(&mut self, commands: &mut mpsc::UnboundedReceiver<Command>) {
        loop {
            self.circles.values_mut().for_each(|circle| circle.outlets.clear());
            tokio::select! {
                biased;
                ended = self.protocols.join_next() => {
                    if ended.is_none() {
                        return;
                    }
                }
                Some(command) = commands.recv() => self.handle_command(command),
            }
        }
    }

    fn handle_command(&mut self, command: Command) {
        let host = &mut self.host;
        match command {
            Command::Join(entrance, reply) if self.circles.contains_key(&entrance.seat.founding.id()) => {
                _ = reply.send(Err(Error::AlreadyJoined(entrance.seat.founding.id())));
            }
            Command::Join(entrance, reply) => {
                host.groups += 1;
                // One of the hints is only for a node in one group.
                self.circles.values_mut().for_each(|circle| circle.refresh_ad(host));
                let circle = Circle::new(host, *entrance);
                self.circles.entry(circle.id.clone()).or_insert(circle).tick(host);
                _ = reply.send(Ok(()));
            }
            Command::Leave(group, reply) => {
                let members = self.circles.remove(&group).into_iter().flat_map(|circle| circle.member_ids());
                self.host.groups = self.circles.len();
                members.for_each(|peer| self.release(&peer));
                let mut batch = Batch::default();
                batch.delete(seat_key(&group));
                _ = reply.send(self.host.store.commit(batch));
            }
            Command::Group(group, command) => {
                let Some(circle) = self.circles.get_mut(&group) else { return };
                match command {
                    GroupCommand::Register(outlet, task) => {
                        task.map(|task| self.protocols.spawn(task));
                        circle.register(host, outlet);
                    }
                    GroupCommand::Publish { stream, items, token, escort } => {
                        circle.publish(host, stream, items, token, escort)
                    }
                    GroupCommand::Forward { stream, items, trail } => {
                        circle.spread(host, stream, items, trail, None, None)
                    }
                    GroupCommand::Probe(member) => circle.view.probe(&member, host.local.now(), &mut host.rng),
                    GroupCommand::Pin(peers) => circle.view.pin(peers),
                    GroupCommand::Strike(member) => circle.strike(host, &member),
                    GroupCommand::Revoke(revoking, reply) => _ = reply.send(circle.revoke(host, revoking)),
                    GroupCommand::Hint(key, value) => {
                        circle.hints.insert(key, value);
                        circle.refresh_ad(host);
                    }
                    GroupCommand::Renew(ticket) => circle.renew(host, ticket),
                    GroupCommand::Suggest(seeds) => circle.view.suggest(seeds),
                    GroupCommand::Advertisement(reply) => _ = reply.send(circle.own_ad.clone()),
                    GroupCommand::Ticket(reply) => _ = reply.send(circle.seat.ticket.clone()),
                    GroupCommand::Stir => circle.stirred = true,
                    GroupCommand::Send(to, Message::PipeData(data)) if to == *host.local.id() => {
                        _ = circle.handle_pipe(to, data);
                    }
                    GroupCommand::Send(to, Message::Digest(Digest { digests: Some(digests), .. })) => {
                        circle.pull(host, &to, digests);
                    }
                    GroupCommand::Broadcast(message) => circle.broadcast(host, &message),
                    GroupCommand::Send(to, message) => circle.send(host, &to, &message),
                    GroupCommand::Admitted { deadline, reply } => circle.waiting.push((deadline, reply)),
                    GroupCommand::Members(reply) => _ = reply.send(circle.statuses(host)),
                    GroupCommand::Sample(count, reply) => {
                        let sample = circle.view.sample(count, &mut host.rng);
                        _ = reply.send(sample.into_iter().map(|member| member.id().clone()).collect());
                    }
                }
            }
            Command::Stop(stopper) => self.stoppers.push(stopper),
        }
    }

    fn tick(&mut self) {
        self.host.local.tick();
        let now = self.host.local.now();
        self.circles.values_mut().for_each(|circle| circle.tick(&mut self.host));
        self.replay.sweep(now.wall);
        self.review_channels();
        let circles = &self.circles;
        for twin in self.host.links.twins() {
            let keeps_routes = |circle: &&Circle| {
                self.host.links.peer(twin).and_then(|peer| circle.view.member(peer)).is_some_and(|member| member.kin)
            };
            circles.values().find(keeps_routes).inspect(|circle| self.host.links.part(twin, &circle.id));
        }
        self.host.links.sweep(now.uptime, |peer| circles.values().any(|circle| circle.view.member(peer).is_some()));
        while let Some(ended) = self.protocols.try_join_next() {
            if let Err(panic) = ended {
                self.host.local.notice(format!("a protocol has failed: {panic}"));
            }
        }
    }

    /// Performs whatever the last event has made due, until nothing is.
    fn settle(&mut self) {
        loop {
            let (relinked, now) = (self.host.links.poll_changes(), self.host.local.now());
            let (mut spare, mut parked) = (Vec::new(), Vec::new());
            for circle in self.circles.values_mut() {
                relinked.iter().for_each(|peer| circle.relink(&mut self.host, peer));
                circle.settle(&mut self.host, now, &mut spare);
                parked.extend(circle.parked.is_due(now.uptime).then(|| circle.id.clone()));
            }
            if spare.is_empty() && relinked.is_empty() && parked.is_empty() {
                return;
            }
            spare.iter().for_each(|peer| self.release(peer));
            parked.iter().for_each(|group| self.unpark(group));
        }
    }

    /// Closes the links to a peer that shares no group with this one, and parts from one that shares only large ones.
    fn release(&mut self, peer: &PeerId) {
        let mut shared = self.circles.values().filter(|circle| circle.view.member(peer).is_some()).peekable();
        let Some(group) = shared.peek().map(|circle| circle.id.clone()) else {
            return self.host.links.close_peer(peer);
        };
        if shared.all(|circle| circle.view.spares(peer)) {
            self.host.links.of_peer(peer).into_iter().for_each(|link| self.host.links.part(link, &group));
            self.note_parted(peer);
        }
    }

    fn note_parted(&mut self, peer: &PeerId) {
        if !self.host.links.is_open(peer) {
            self.circles.values_mut().for_each(|circle| circle.view.handle_parted(peer));
        }
    }
}
