//! Keeping a revoked party's signatures out of a replica, and its earlier work in.
//!
//! What it signed from its revocation on counts nowhere: it is refused, and purged where it came before the news did.
//! What is dated earlier stays, and reaches late joiners unless the key was compromised. Its claims hold nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use as_identity::revocation::{Cutoff, Revocations};
use as_wire::{AgentId, EntryId, Millis, PublicKey};

use super::acts::{Act, acts};
use super::ledger::Line;
use super::log::Place;
use super::{Change, Link, Phase, Replica, changed_parts};
use crate::check::{Checked, Origin};
use crate::item::{Record, Row};
use crate::{Error, Refused};

const MAX_DECLINED: usize = 1 << 18;

/// What was authentic and refused, with the mark that each entry would have with it. Anti-entropy counts it as held,
/// so that members who do hold it stop offering it.
pub(super) type Declined = BTreeMap<EntryId, (Row, u64)>;

/// The tasks whose results have been refused in one delivery, with who wrote those. Their completions must go too,
/// or the tasks would end with nothing to show.
pub(crate) type Spoilt = BTreeSet<(EntryId, AgentId)>;

impl Replica {
    /// Has the replica heed a group's revocations.
    pub fn heeding(self, revocations: Arc<Revocations>) -> Self {
        Self { revocations: Some(revocations), ..self }
    }

    /// Refuses a member's item if it is a revoked party's, or is not `allowed`. Records must come before claims.
    pub(crate) fn screen(
        &mut self,
        checked: &Checked,
        spoilt: &mut Spoilt,
        allowed: impl Fn(&Act<'_>) -> bool,
    ) -> Result<(), Error> {
        let (id, pack) =
            (checked.item().id, if let Origin::Pack(pack, _) = checked.origin() { Some(pack) } else { None });
        let old = self.row(id)?;
        let Ok(Some(row)) = self.join(&old, &checked.item().parts) else { return Ok(()) };
        let (changed, key) =
            (changed_parts(&old, &row), pack.and_then(|pack| pack.certificate()).map(|it| it.agent_key));
        let acts = acts(&old, &row, changed, self.revoking().is_some());
        let barred = |act: &Act<'_>| {
            self.cutoff(act, key).is_some_and(|it| act.at >= if act.passing { it.issued } else { it.frozen })
        };
        // An earlier claim is taken in so that epochs agree, but must not end another's running take. It comes again.
        let running = || self.phase(id) == Phase::Claimed;
        if acts[2].as_ref().is_some_and(|act| act.passing && self.cutoff(act, key).is_some() && running()) {
            return Err(Refused::Revoked.into());
        }
        let bare = |act: &Act<'_>| !spoilt.is_empty() && !act.passing && spoilt.contains(&(id, act.agent.clone()));
        let refusal = if acts.iter().flatten().any(barred)
            || acts[2].as_ref().is_some_and(|act| bare(act) && self.cutoff(act, key).is_some())
        {
            Refused::Revoked
        } else if let Some(act) =
            acts.iter().flatten().find(|act| !allowed(act)).or(acts[2].as_ref().filter(|act| bare(act)))
        {
            Refused::NotAdmitted(act.agent.clone())
        } else {
            return Ok(());
        };
        spoilt.extend(row.record().filter(|_| changed[0]).and_then(|it| Some((it.task()?, it.issuer.clone()))));
        pack.inspect(|pack| self.log.distrust(pack));
        if refusal == Refused::Revoked && self.declined.len() < MAX_DECLINED {
            let parts = Row { record: row.record().map(|record| record.without_payload().into()), ..row.clone() };
            let known = self
                .declined
                .remove(&id)
                .and_then(|(earlier, _)| earlier.join(&parts).ok().map(|it| it.unwrap_or(earlier)));
            self.declined.insert(id, (known.unwrap_or(parts), 0));
            self.remark(id, &old);
            self.digest = None;
        }
        Err(refusal.into())
    }

    /// Frees what revoked parties hold, and purges what they signed too late. Call it when the revocations change.
    pub(crate) fn enforce(&mut self, now: Millis) -> Result<(), Error> {
        let Some(revocations) = self.revoking().cloned() else { return Ok(()) };
        self.timers.held().into_iter().try_for_each(|id| self.refile(id, now))?;
        let mut void = BTreeMap::new();
        for number in self.log.numbers() {
            let pack = self.log.pack(number)?;
            if pack.agents().iter().any(|agent| revocations.concerns(agent)) {
                for id in pack.ids() {
                    void.extend(Some(self.too_late(id)?).filter(|late| late.contains(&true)).map(|late| (id, late)));
                }
            }
            self.trim_cache();
        }
        self.purge(&void, now)
    }

    /// Forgets what was declined, once its holders will have collected it.
    pub(crate) fn sweep_declined(&mut self, now: Millis) {
        self.declined.retain(|_, (row, _)| !self.timers.is_collectable(row.ends(), now));
    }

    /// Whether the claim on an entry is a revoked agent's, or may be a revoked key's.
    pub(super) fn is_unheld(&self, row: &Row) -> bool {
        self.revoking()
            .zip(row.claim())
            .is_some_and(|(revoked, claim)| revoked.frees(&claim.holder, claim.stamp.millis))
    }

    /// Works out again the mark that an entry would have with what was declined of it.
    pub(super) fn remark(&mut self, id: EntryId, row: &Row) {
        if let Some((declined, mark)) = self.declined.get_mut(&id) {
            let more = Row { record: declined.record.clone().filter(|_| row.record.is_none()), ..declined.clone() };
            *mark = row.join(&more).ok().flatten().as_ref().unwrap_or(row).mark(id);
        }
    }

    fn revoking(&self) -> Option<&Arc<Revocations>> {
        self.revocations.as_ref().filter(|revocations| revocations.version() > 0)
    }

    fn cutoff(&self, act: &Act<'_>, pack_key: Option<PublicKey>) -> Option<Cutoff> {
        self.revoking()?.cutoff(act.agent, act.key.or(pack_key).as_ref())
    }

    /// Whether an entry's record, and its take, were signed after their signers were revoked.
    fn too_late(&mut self, id: EntryId) -> Result<[bool; 2], Error> {
        let (line, row) = self.find(id)?;
        let [record, _, take] = acts(&Row::default(), &row, [true, false, true], true);
        let mut late = |act: Option<Act<'_>>, place: Place| {
            let Some(act) = act else { return Ok::<_, Error>(false) };
            let key = self.log.pack(place.number())?.certificate().map(|it| it.agent_key);
            Ok(self.cutoff(&act, key).is_some_and(|cutoff| act.at >= cutoff.void))
        };
        Ok([late(record, line.places[0])?, late(take, line.places[2])?])
    }

    /// Forgets every entry that the `void` parts bear on, and files again what is left of them.
    fn purge(&mut self, void: &BTreeMap<EntryId, [bool; 2]>, now: Millis) -> Result<(), Error> {
        let (mut queue, mut spoilt, mut family) = (VecDeque::new(), Spoilt::new(), BTreeMap::new());
        for (&id, &[record, _]) in void {
            queue.push_back(id);
            if let Some(record) = self.row(id)?.record().filter(|_| record) {
                spoilt.extend(record.task().map(|task| (task, record.issuer.clone())));
                queue.extend(record.task());
                queue.extend(Link::identity(record).into_iter().flat_map(|link| self.links.entries(link)));
            }
        }
        while let Some(id) = queue.pop_front() {
            if family.insert(id, self.find(id)?).is_none() {
                queue.extend(self.outcomes.results_of(id));
            }
        }
        family.keys().try_for_each(|&id| self.forget(id))?;
        for (id, (line, row)) in family {
            let [record, take] = void.get(&id).copied().unwrap_or_default();
            let bare = row.is_completed() && row.claim().is_some_and(|it| spoilt.contains(&(id, it.holder.clone())));
            match record {
                true => self.changes.push(Change { id, row, from: line.phase, to: Phase::Superseded, retaken: false }),
                false => self.restore(id, line, !take && !bare, now)?,
            }
        }
        Ok(())
    }

    /// Files an entry again from the places of its parts, with its take or without.
    fn restore(&mut self, id: EntryId, Line { places, .. }: Line, taken: bool, now: Millis) -> Result<(), Error> {
        for (part, place) in places.into_iter().enumerate().filter(|(_, place)| *place != Place::default()) {
            let Row { record, status, merged, take } = self.log.read(place)?.parts;
            let status = status.filter(|status| part < 2 && (taken || !status.completed));
            let record: Option<Arc<Record>> = record.filter(|_| part == 0);
            let parts = Row {
                record,
                merged: merged.filter(|_| status.is_some()),
                status,
                take: take.filter(|_| part == 2 && taken),
            };
            let (line, old) = self.find(id)?;
            if let Ok(Some(row)) = old.join(&parts) {
                self.enter(id, line, &old, row, place, now)?;
            }
        }
        Ok(())
    }
}
