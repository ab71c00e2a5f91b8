//! SWIM's failure detector: ping one member a second; on silence ask two others to try; on silence again, give up.

use std::collections::BTreeMap;

use as_wire::message::{Ack, Message, Ping, PingReq};
use as_wire::{Millis, PeerId};
use rand::seq::{IteratorRandom, SliceRandom};
use rand::{Rng, RngExt};

use crate::{Action, Member};

const PERIOD: Millis = 1_000;
const ACK_WAIT: Millis = 2_000;
const INTERMEDIARIES: usize = 2;
const MAX_ERRANDS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Probes {
    /// Who is still to be probed in this pass.
    pass: Vec<PeerId>,
    next: Millis,
    open: BTreeMap<PeerId, Probe>,
    /// Pings sent for other members, by our nonce.
    errands: BTreeMap<i64, Errand>,
}

#[derive(Debug)]
struct Probe {
    nonce: i64,
    deadline: Millis,
    /// Not empty once the direct ping has gone unanswered.
    asked: Vec<PeerId>,
}

#[derive(Debug)]
struct Errand {
    asker: PeerId,
    request: PingReq,
    deadline: Millis,
}

impl Probes {
    pub(crate) fn start(&mut self, target: &PeerId, now: Millis, rng: &mut impl Rng, actions: &mut Vec<Action>) {
        self.open.entry(target.clone()).or_insert_with(|| {
            let nonce = rng.random();
            actions.push(Action::Send(target.clone(), Message::Ping(Ping::new(nonce))));
            Probe { nonce, deadline: now + ACK_WAIT, asked: Vec::new() }
        });
    }

    pub(crate) fn settle(&mut self, target: &PeerId) {
        self.open.remove(target);
    }

    pub(crate) fn suspects(&self, target: &PeerId) -> bool {
        self.open.get(target).is_some_and(|probe| !probe.asked.is_empty())
    }

    pub(crate) fn run_errand(
        &mut self,
        asker: &PeerId,
        request: PingReq,
        now: Millis,
        rng: &mut impl Rng,
        actions: &mut Vec<Action>,
    ) {
        if self.errands.len() < MAX_ERRANDS {
            let nonce = rng.random();
            actions.push(Action::Send(request.target.clone(), Message::Ping(Ping::new(nonce))));
            self.errands.insert(nonce, Errand { asker: asker.clone(), request, deadline: now + ACK_WAIT });
        }
    }

    /// Gives the member that an intermediary has found alive, if `ack` is such a report.
    pub(crate) fn handle_ack(&mut self, from: &PeerId, ack: Ack, actions: &mut Vec<Action>) -> Option<PeerId> {
        if self.errands.get(&ack.nonce).is_some_and(|errand| errand.request.target == *from) {
            let Errand { asker, request, .. } = self.errands.remove(&ack.nonce)?;
            actions.push(Action::Send(asker, Message::Ack(Ack::new(request.nonce, Some(request.target)))));
        }
        let answers = |probe: &Probe| probe.nonce == ack.nonce && probe.asked.contains(from);
        ack.on_behalf.clone().filter(|target| self.open.get(target).is_some_and(answers))
    }

    /// Gives the members that have failed their probes.
    pub(crate) fn tick(
        &mut self,
        members: &BTreeMap<PeerId, Member>,
        now: Millis,
        rng: &mut impl Rng,
        actions: &mut Vec<Action>,
    ) -> Vec<PeerId> {
        self.errands.retain(|_, errand| now < errand.deadline);
        let mut failed = Vec::new();
        for (target, probe) in self.open.iter_mut().filter(|(_, probe)| probe.deadline <= now) {
            let others = members.values().filter(|member| member.linked && member.id() != target);
            let asked = others.map(|member| member.id().clone()).sample(rng, INTERMEDIARIES);
            if asked.is_empty() || !probe.asked.is_empty() {
                failed.push(target.clone());
                continue;
            }
            let request = Message::PingReq(PingReq { target: target.clone(), nonce: probe.nonce });
            actions.extend(asked.iter().map(|other| Action::Send(other.clone(), request.clone())));
            (probe.asked, probe.deadline) = (asked, now + ACK_WAIT);
        }

        if now >= self.next {
            self.next = now + PERIOD;
            // A dial-only member with no link to us cannot be pinged. It stays while its advertisements arrive.
            let pingable = |member: &Member| member.linked || !member.is_dial_only();
            self.pass.retain(|peer| members.get(peer).is_some_and(pingable));
            if self.pass.is_empty() {
                self.pass.extend(members.values().filter(|member| pingable(member)).map(|member| member.id().clone()));
                self.pass.shuffle(rng);
            }
            if let Some(target) = self.pass.pop() {
                self.start(&target, now, rng, actions);
            }
        }
        failed
    }
}
