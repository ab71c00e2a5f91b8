//! Fetching the keys that holders advertise and this peer lacks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use as_cap::Context;
use as_identity::Epoch;
use as_node::Group;
use as_wire::ad::CapabilityAd;
use as_wire::{PeerId, Timestamp, content_id};
use tokio::time::Instant;

use crate::holder::{Asking, PAGE, PATIENCE, held, may_rotate};
use crate::wire::Response;

/// The parameter that stands for a holder's whole ring, since two rotators may each mint a key with one number.
pub(crate) const RING: &str = "aspace.ring";
/// The parameter that says how many revocations a peer must know of before it passes those keys on.
pub(crate) const REMOVALS: &str = "aspace.removals";
/// How long one holder has to answer before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(250);
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(16);

#[derive(Default)]
pub(crate) struct Follower {
    asking: BTreeMap<PeerId, Out>,
    holders: BTreeMap<PeerId, Tried>,
    /// Some holder in reach has keys that this peer has yet to get.
    pub(crate) lacking: bool,
    /// A rotator in reach has a newer key.
    pub(crate) behind: bool,
    /// The most revocations that a holder knew of when it gave this peer a key.
    pub(crate) removals: usize,
}

/// A request that awaits its answer.
struct Out {
    asking: Asking,
    sent: Instant,
    /// How many epochs it leaves to be looked through for twins.
    left: usize,
}

struct Tried {
    /// What it advertised then.
    ring: String,
    removals: usize,
    /// When to ask again, unless it has nothing more to give.
    again: Option<Instant>,
    delay: Duration,
    /// How many of the epochs that both hold, from the oldest, have yet to be looked through for twins.
    left: Option<usize>,
}

impl Follower {
    /// Asks one holder for what this peer lacks, unless another has only just been asked.
    pub(crate) async fn pursue(&mut self, context: &Context) {
        let (group, now) = (context.group(), Instant::now());
        let (keys, mut offers) = (group.trust().keys(), context.offers().await);
        offers.retain(|ad| {
            ad.issuer != *group.local().id() && ad.parameters.get("holder").is_some_and(|it| it == "true")
        });
        offers.sort_by_cached_key(|ad| !may_rotate(group, &ad.issuer));
        let announced = offers.iter().take_while(|ad| may_rotate(group, &ad.issuer)).filter_map(newest).max();
        announced.inspect(|&(epoch, cutover)| keys.announce(epoch, cutover));
        self.behind = announced.map(|it| it.0) > keys.newest().map(|it| it.0);
        self.holders.retain(|holder, _| offers.iter().any(|ad| ad.issuer == *holder));
        self.asking.retain(|holder, out| now < out.sent + PATIENCE && self.holders.contains_key(holder));

        let own = (!offers.is_empty()).then(|| fingerprint(group));
        let ring =
            |ad: &CapabilityAd| ad.parameters.get(RING).or(ad.parameters.get("epochs")).cloned().unwrap_or_default();
        let tried = |ad: &CapabilityAd| self.holders.get(&ad.issuer).filter(|tried| tried.ring == ring(ad));
        offers.retain(|ad| Some(ring(ad)) != own && tried(ad).is_none_or(|tried| tried.again.is_some()));
        self.lacking = !offers.is_empty();
        offers.retain(|ad| !self.asking.contains_key(&ad.issuer));
        let due = offers.iter().find(|ad| tried(ad).is_none_or(|tried| tried.again <= Some(now)));
        let Some(ad) = due.filter(|_| self.asking.values().all(|out| out.sent + HEAD_START <= now)) else { return };

        let delay = tried(ad).map_or(FIRST_DELAY, |tried| (2 * tried.delay).min(LONGEST_DELAY));
        let removals = ad.parameters.get(REMOVALS).and_then(|count| count.parse().ok()).unwrap_or(0);
        let left = tried(ad).and_then(|tried| tried.left);
        let tried = Tried { ring: ring(ad), removals, again: Some(now + delay), delay, left };
        self.holders.insert(ad.issuer.clone(), tried);
        let (mut known, mut epochs): (Vec<_>, Vec<_>) = held(ad).partition(|&epoch| keys.holds(epoch));
        // Work needs the newest keys, and the earliest, which blinds tags and is of epoch 0 or 1.
        epochs.sort_by_key(|&epoch| (epoch > 1, Reverse(epoch)));
        epochs.truncate(PAGE);
        // Any room is for twins of the keys that it holds. Those are nearly always among the newest few.
        known.truncate(left.unwrap_or(usize::MAX));
        let room = left.map_or(PAGE / 8, |_| PAGE).min(PAGE - epochs.len());
        epochs.extend(known.drain(known.len().saturating_sub(room)..));
        let asking = Asking::new(group, &ad.issuer, epochs, None);
        context.send(&ad.issuer, &asking.request);
        self.asking.insert(ad.issuer.clone(), Out { asking, sent: now, left: known.len() });
    }

    /// The keys that a response brings and this peer lacks.
    pub(crate) fn handle_response(&mut self, group: &Group, from: &PeerId, response: Response) -> Vec<Epoch> {
        let Out { asking, left, .. } = match self.asking.entry(from.clone()) {
            Entry::Occupied(out) if out.get().asking.request.nonce == response.nonce => out.remove(),
            _ => return Vec::new(),
        };
        let (offered, ring) = (response.keys.as_ref().map_or(0, Vec::len), group.trust().keys().epochs());
        let mut epochs = asking.open(group, response).unwrap_or_default();
        let whole = offered > 0 && epochs.len() == offered;
        epochs.retain(|epoch| !ring.iter().any(|held| held.key.raw() == epoch.key.raw()));
        if let Some(tried) = self.holders.get_mut(from) {
            self.removals = self.removals.max(if epochs.is_empty() { 0 } else { tried.removals });
            if whole {
                tried.left = epochs.is_empty().then_some(left);
                tried.again = if epochs.is_empty() { tried.again.filter(|_| left > 0) } else { Some(Instant::now()) };
            }
        }
        epochs
    }
}

/// What stands for the keys that this peer holds, and says nothing of them.
pub(crate) fn fingerprint(group: &Group) -> String {
    let digests = group.trust().keys().epochs().into_iter().flat_map(|epoch| epoch.commitment(group.id()).key_digest);
    content_id(&digests.collect::<Vec<_>>())
}

fn newest(ad: &CapabilityAd) -> Option<(i64, i64)> {
    Some((ad.parameters.get("epoch")?.parse().ok()?, ad.parameters.get("cutover")?.parse::<Timestamp>().ok()?.millis()))
}
