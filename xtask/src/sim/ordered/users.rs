//! A peer of an ordered run, and the users on it.

use std::sync::Arc;
use std::time::Duration;

use agentspaces::cap::Capabilities;
use agentspaces::log::{self, Log, Role, Takes};
use agentspaces::node::Node;
use agentspaces::space::{CAUSE_TAG, Error, Settings, Signing, SpaceSettings, Spaces};
use agentspaces::wire::Wire;
use agentspaces::{Discovery, Join, Space, Template};
use as_sim::Sim;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::history::{Host, Shared};
use super::register::Register;

#[derive(Serialize, Deserialize)]
struct Task;
/// With the epoch of its take.
#[derive(Serialize, Deserialize)]
struct Done(i64);
agentspaces::entry!(Task = "sim.Task#v1", Done = "sim.Done#v1");

/// Dropping it is a power cut.
pub(super) struct Peer {
    _node: Node,
    user: User,
    users: JoinSet<()>,
}

#[derive(Clone)]
struct User {
    host: Host,
    log: Log,
    space: Space,
    history: Shared,
}

impl Peer {
    pub(super) async fn start(
        sim: &Sim,
        hosts: &[Host],
        host: Host,
        mut log: log::Settings,
        mut rng: StdRng,
        history: Shared,
    ) -> Self {
        let (node, seeds) = (sim.node(host).await, hosts.iter().map(|seed| sim.endpoint(seed)));
        let group = node.join(seeds.fold(Join::text("sim"), Join::seed)).await.expect("its disk has room");
        let signing = if rng.random() { Signing::Batched } else { Signing::Single };
        let work = SpaceSettings { ordered: Some(true), signing, ..SpaceSettings::default() };
        let settings = Settings { spaces: [("work".into(), work)].into(), ..Settings::default() };
        let spaces = Spaces::start(&group, settings).expect("its store is sound");
        log.voters.retain(|_| hosts.last() != Some(&host));
        log.machines = vec![Takes::machine(&group, &spaces), Arc::new(Register)];
        let log =
            Log::start(&Capabilities::new(Discovery::start(&group), None), &group, log).expect("the settings hold");
        Takes::coordinate(&log, &spaces);

        let (user, mut users) =
            (User { host, log, space: spaces.open("work").expect("the name is valid"), history }, JoinSet::new());
        let (history, mut notices) = (user.history.clone(), node.local().notices());
        users.spawn(async move {
            while let Ok(notice) = notices.recv().await {
                history.get().note(format_args!("{host} says: {notice}"));
                history.get().require(!notice.contains("stopped"), || format!("{host} says: {notice}"));
            }
        });
        if let Ok(listener) = user.log.listen() {
            users.spawn(user.clone().listen(listener));
        }
        users.spawn(user.clone().watch());
        users.spawn(user.clone().swap(StdRng::from_rng(&mut rng)));
        users.spawn(user.clone().work(rng));
        Self { _node: node, user, users }
    }

    pub(super) fn leads(&self) -> bool {
        self.user.log.status().is_some_and(|status| status.role == Role::Leader)
    }

    pub(super) fn post(&mut self) {
        let User { host, space, history, .. } = self.user.clone();
        self.users.spawn(async move {
            if let Ok(written) = space.write(&Task).await {
                history.get().note(format_args!("{host} wrote {}", written.id));
                history.get().tasks.entry(written.id).or_default().written = Some((written.copies < 2).then_some(host));
            }
        });
    }

    /// Fails until every task that was acknowledged or completed has its one result here.
    pub(super) async fn audit(&self) -> Result<(), String> {
        let User { host, space, history, .. } = &self.user;
        let results = space.read_all(&Template::<Done>::new(), usize::MAX).await.map_err(|error| error.to_string())?;
        for (id, task) in
            history.get().tasks.iter().filter(|(_, task)| task.written.is_some() || task.completed.is_some())
        {
            let of_task = results.iter().filter(|it| it.tags.get(CAUSE_TAG) == Some(&id.to_string()));
            let epochs: Vec<_> = of_task.map(|result| Some(result.entry.0)).collect();
            if epochs != [task.completed] {
                return Err(format!("{host} has results of {id} from epochs {epochs:?}, and not {:?}", task.completed));
            }
        }
        Ok(())
    }
}

impl User {
    async fn listen(self, mut listener: log::Listener) {
        loop {
            match listener.next().await {
                Ok(command) => self.history.get().hear(self.host, command),
                Err(log::Error::Missed(_)) => {
                    self.history.get().note(format_args!("{} was sent a snapshot", self.host))
                }
                Err(_) => return,
            }
        }
    }

    async fn watch(self) {
        let mut events = self.space.notify(&Template::<Done>::new(), Duration::MAX);
        while let Ok(Some(event)) = events.next().await {
            let task = event.found.tags.get(CAUSE_TAG).and_then(|id| id.parse().ok()).expect("a result has its task");
            self.history.get().complete(task, event.found.entry.0);
        }
    }

    async fn swap(self, mut rng: StdRng) {
        loop {
            sleep(Duration::from_millis(rng.random_range(0..1_000))).await;
            let (call, new) = self.history.get().call(rng.random());
            if let Ok(Ok(old)) = timeout(Duration::from_secs(3), self.log.ask(Register::NAME, new.to_bytes())).await {
                self.history.get().answer(self.host, call, i64::from_bytes(&old).expect("it holds a number"));
            }
        }
    }

    /// Takes are short, and until the run closes they are often outlasted, so that they are fought over.
    async fn work(self, mut rng: StdRng) {
        let Self { host, space, history, .. } = &self;
        loop {
            let (lease, asked) = (Duration::from_millis(rng.random_range(200..2_000)), history.get().now());
            let Ok(Some(taken)) = space.take(&Template::<Task>::new(), lease, Duration::from_secs(1)).await else {
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            let (id, hold) = (taken.id, taken.into_parts().1);
            let (epoch, calm) = (hold.epoch(), history.get().closing);
            history.get().succeed(host, asked, format_args!("took {id} at epoch {epoch}"));
            history.get().take(host, id, epoch, hold.remaining());
            sleep(lease.mul_f64(if calm { 0.0 } else { rng.random() })).await;
            if !calm && rng.random_bool(0.4) {
                let asked = history.get().now();
                if hold.renew(lease).await.is_ok() {
                    history.get().succeed(host, asked, format_args!("renewed {id}"));
                    history.get().hold(id, epoch, hold.remaining());
                }
                sleep(lease.mul_f64(rng.random_range(0.0..1.5))).await;
            }
            if !calm && rng.random_bool(0.2) {
                history.get().hold(id, epoch, Duration::ZERO);
                _ = hold.hand_back(Duration::ZERO).await;
                continue;
            }
            let asked = history.get().now();
            match hold.complete(Done(epoch)).await {
                Ok(_) => {
                    history.get().succeed(host, asked, format_args!("completed {id}"));
                    history.get().complete(id, epoch);
                }
                Err(Error::TakeLost(_)) => history.get().refuse(id, epoch),
                Err(error) => history.get().note(format_args!("{host}: {error}")),
            }
        }
    }
}
