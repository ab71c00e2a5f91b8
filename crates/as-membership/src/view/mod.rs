//! The view: the members that this peer believes are alive.

mod reach;
mod ties;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use as_identity::revocation::Revocations;
use as_wire::ad::{Advertisement, Endpoint, PeerAd, Policy};
use as_wire::message::{Ack, Message};
use as_wire::{Bytes, DRIFT, GroupId, MAX_FRAME_BYTES, Millis, PeerId};
use rand::Rng;
use rand::seq::IteratorRandom;

use self::reach::Reach;
pub use self::reach::{ROUTES, WANT_PIPE};
use self::ties::Ties;
pub use self::ties::{CROWD, MESH, PART_PIPE, Parting};
use crate::admission::Admission;
use crate::conduct::Conduct;
use crate::contacts::Contacts;
use crate::probes::Probes;
use crate::routes::Routes;
use crate::{Admitted, Contact, Credential, Founding, Now, PASSING, Refusal, SharedAds, TRIAL, Validator, ads};

/// How long a member with no route stays without a frame or a fresh advertisement.
const MEMBER_TTL: Millis = 30_000;
const REFRESH_PERIOD: Millis = 12_000;
/// How long a passing peer may be away, as a laptop is overnight, before it is forgotten.
const ABSENCE: Millis = 24 * 3_600_000;
/// A longer gap between ticks means that this process was paused, and the silence was our own.
const STALL: Millis = 2_000;
/// How often the whole view is looked through.
const SWEEP_PERIOD: Millis = 2_000;
/// How many contacts are dialled in one tick. A large group, in which any one link will do, dials one in each sweep.
const DIALS: usize = 8;
const MAX_MEMBERS: usize = 4096;
const MAX_AD_BYTES: usize = 32 << 10;
/// The most peers that are remembered as having left.
const MAX_GONE: usize = 65_536;

/// One peer's view of one group.
///
/// Feed it with the `handle_*` methods and [`tick`](Self::tick), then perform [`poll_actions`](Self::poll_actions).
#[derive(Debug)]
pub struct Membership {
    me: PeerId,
    group: GroupId,
    founding: Founding,
    admission: Admission,
    shared: Option<Arc<SharedAds>>,
    conduct: Conduct,
    members: BTreeMap<PeerId, Member>,
    /// The members to which a link is open.
    neighbours: BTreeSet<PeerId>,
    /// The value of this peer's hint [`ROUTES`], and how many members share it.
    family: Option<&'static str>,
    kin: usize,
    routes: Routes,
    reach: Reach,
    ties: Ties,
    /// When each was dropped, so that an old advertisement cannot bring it back.
    dropped: BTreeMap<PeerId, Millis>,
    /// When each passing peer left.
    absent: BTreeMap<PeerId, Millis>,
    contacts: Contacts,
    probes: Probes,
    ticked: Millis,
    swept: Millis,
    refreshed: Millis,
    actions: Vec<Action>,
}

/// Another peer in the view.
#[derive(Debug, Clone)]
pub struct Member {
    /// Its latest advertisement, which has been verified.
    pub ad: Arc<PeerAd>,
    /// Whether a link to it is open.
    pub linked: bool,
    /// Whether frames can get to it, on that link or through others.
    pub in_reach: bool,
    /// Whether this peer keeps routes with it.
    pub kin: bool,
    /// Whether there is a route to it, or was a moment ago.
    pub(crate) routed: bool,
    /// Its link broke, and it has not been heard since.
    doubted: bool,
    /// The encoded `SignedAd`.
    signed: Bytes,
    heard: Millis,
}

/// What the driver is to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Send a message to a member.
    Send(PeerId, Message),
    /// Dial a contact and introduce this peer.
    Dial(Contact),
    /// Dial a member beside its link, which is silent though the member answers others.
    Redial(Contact),
    /// Introduce this peer, by its route, to one that is no member here.
    Knock(PeerId),
    /// Close the links to a member by agreement, unless another group needs them.
    Part(PeerId),
    /// A link to a member has opened.
    Linked(PeerId),
    /// A member has come into reach through others.
    Reached(PeerId),
    /// A member has gone out of reach.
    Lost(PeerId),
    /// Sign a fresh advertisement and send it to every neighbour.
    Refresh,
    /// A peer has entered the view.
    Joined(PeerId),
    /// A peer has left it.
    Left(PeerId),
    /// Store [`Membership::contacts`].
    SaveContacts,
    /// Store an admission.
    Remember(Admitted),
    /// Delete a stored admission.
    Forget(PeerId),
}

/// How an advertisement arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source<'a> {
    /// From a peer that may be a stranger, and may speak only for itself.
    Stranger(&'a PeerId),
    /// From a member, which passes on only those that it has admitted.
    Member(&'a PeerId),
}

/// What a sound advertisement did to the view.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Heard {
    /// Whose it is.
    pub peer: PeerId,
    /// It added a member.
    pub joined: bool,
    /// It was news, and is worth passing on.
    pub fresh: bool,
}

impl Member {
    /// Its id.
    pub fn id(&self) -> &PeerId {
        &self.ad.issuer
    }

    /// Whether it listens nowhere.
    pub fn is_dial_only(&self) -> bool {
        self.ad.endpoints.is_empty()
    }

    /// Where to dial it.
    pub fn contact(&self) -> Contact {
        Contact { peer: Some(self.id().clone()), endpoints: self.ad.endpoints.clone() }
    }
}

impl Membership {
    /// An empty view, with the contacts and admissions that an earlier run stored.
    pub fn new(me: PeerId, founding: Founding, contacts: Vec<Contact>, admitted: Vec<Admitted>, now: Now) -> Self {
        let mut listed = Contacts::default();
        contacts
            .into_iter()
            .filter(|contact| contact.peer.as_ref() != Some(&me))
            .for_each(|it| _ = listed.add(it, false));
        let admission = Admission::new(&founding, admitted);
        Self {
            routes: Routes::new(me.clone()),
            me,
            group: founding.id(),
            founding,
            absent: admission.passing().map(|peer| (peer.clone(), now.uptime)).collect(),
            admission,
            shared: None,
            conduct: Conduct::default(),
            members: BTreeMap::new(),
            neighbours: BTreeSet::new(),
            family: None,
            kin: 0,
            reach: Reach::default(),
            ties: Ties::default(),
            dropped: BTreeMap::new(),
            contacts: listed,
            probes: Probes::default(),
            ticked: now.uptime,
            swept: now.uptime,
            refreshed: now.uptime,
            actions: Vec::new(),
        }
    }

    /// Has admission heed these revocations, and in a POLICY group this validator.
    pub fn guarded(mut self, revocations: Arc<Revocations>, validator: Option<Arc<dyn Validator>>) -> Self {
        self.contacts.forget(|peer| revocations.has_peer(peer));
        (self.admission.revocations, self.admission.validator) = (revocations, validator);
        self
    }

    /// Has it keep routes with the members whose hint [`ROUTES`] has the value `family`.
    pub fn routing(mut self, family: Option<&'static str>, dial_only: bool) -> Self {
        (self.family, self.ties.dial_only) = (family, dial_only);
        self
    }

    /// Has it share advertisements with the other views of this process.
    pub fn sharing(self, shared: Option<Arc<SharedAds>>) -> Self {
        Self { shared, ..self }
    }

    /// Notes what this peer presents, so that it admits nobody else on a ticket that is for one.
    pub fn present(&mut self, credential: Option<&Credential>) {
        self.admission.own_ticket = credential.and_then(|credential| credential.hashes().nth(1));
    }

    /// Judges an encoded [`SignedAd`](as_wire::ad::SignedAd). A [`TRIAL`] that passes adds no member.
    pub fn handle_ad(&mut self, signed: &Bytes, source: Source<'_>, now: Now) -> Result<Heard, Refusal> {
        if signed.len() > MAX_AD_BYTES {
            return Err(Refusal::BadAdvertisement);
        }
        let opened = self.shared.as_ref().map_or_else(|| ads::open(signed), |shared| shared.open(signed));
        let (signed, ad) = opened.ok_or(Refusal::BadAdvertisement)?;
        let peer = ad.issuer.clone();
        let (Source::Stranger(sender) | Source::Member(sender)) = source;
        let first_hand = *sender == peer;
        if !first_hand && source == Source::Stranger(sender) {
            return Err(Refusal::BadAdvertisement);
        }
        if ad.group != self.group {
            return Err(Refusal::WrongGroup);
        }
        // A large group does not hear refreshes. There a route shows that the peer lives, whatever its lease says.
        let lives = now.wall < ad.expires() || !first_hand && self.routes.next_hop(&peer).is_some();
        if !lives || ad.issued.millis() > now.wall + DRIFT {
            return Err(Refusal::Clock);
        }

        if let Some(refusal) = self.bars(&peer, now) {
            return Err(refusal);
        }

        let known = self.members.get(&peer);
        let superseded = match known {
            Some(member) => member.signed == signed || !first_hand && ad.issued <= member.ad.issued,
            None => !first_hand && self.dropped.get(&peer).is_some_and(|&dropped| ad.issued.millis() <= dropped),
        };
        if superseded || peer == self.me {
            return Ok(Heard { peer, joined: false, fresh: false });
        }
        if known.is_none() && self.members.len() >= MAX_MEMBERS {
            return Err(Refusal::Full);
        }
        // A validator's answer can change with time alone, as when a token expires.
        if self.admission.validator.is_some() || known.is_none_or(|member| member.ad.hints != ad.hints) {
            let listed = self.contacts.iter().any(|contact| contact.peer.as_ref() == Some(&peer));
            match self.admission.judge(&self.founding, &ad, listed || !first_hand, now.wall) {
                Ok(_) if known.is_none() && first_hand && ad.has_hint(TRIAL) => {
                    return Ok(Heard { peer, joined: false, fresh: false });
                }
                Ok(Some(news)) => self.admission.remember(news, &self.members, &self.dropped, &mut self.actions),
                Ok(None) => {}
                Err(refusal) => {
                    if refusal == Refusal::Policy && known.is_some() {
                        self.remove(peer, now);
                    }
                    return Err(refusal);
                }
            }
        }

        let kin = self.family.is_some() && ad.hints.get(ROUTES).map(String::as_str) == self.family;
        let (joined, was_kin, heard) = (known.is_none(), known.is_some_and(|member| member.kin), now.uptime);
        let member = match self.members.remove(&peer) {
            Some(known) => Member { ad, signed, kin, heard, ..known },
            None => Member { ad, signed, kin, heard, linked: false, in_reach: false, routed: false, doubted: false },
        };
        self.members.insert(peer.clone(), member);
        self.kin = self.kin + usize::from(kin) - usize::from(was_kin);
        if self.neighbours.contains(&peer) || !self.spares(&peer) {
            self.list_contact(&peer);
        }
        if joined {
            self.absent.remove(&peer);
            self.actions.push(Action::Joined(peer.clone()));
        }
        if joined || kin != was_kin {
            self.reroute(&peer, now);
        }
        Ok(Heard { peer, joined, fresh: true })
    }

    /// Drops the members that would no longer be admitted. Call it when the revocations have changed.
    pub fn review(&mut self, now: Now) {
        let Self { me, founding, admission, members, contacts, actions, .. } = self;
        let revocations = admission.revocations.clone();
        let unwanted = |member: &&Member| {
            revocations.has_peer(me) || admission.judge(founding, &member.ad, true, now.wall).is_err()
        };
        let unwanted: Vec<_> = members.values().filter(unwanted).map(|member| member.id().clone()).collect();
        if contacts.forget(|peer| revocations.has_peer(peer)) {
            actions.push(Action::SaveContacts);
        }
        unwanted.into_iter().for_each(|peer| self.remove(peer, now));
    }

    /// Counts a strike against a member. Says whether that has put it in quarantine, and so out of the view.
    pub fn strike(&mut self, peer: &PeerId, now: Now) -> bool {
        let out = self.members.contains_key(peer) && self.conduct.strike(peer, now.uptime);
        if out {
            self.remove(peer.clone(), now);
        }
        out
    }

    /// Why nothing at all is heard from a peer, if nothing is.
    pub fn bars(&self, peer: &PeerId, now: Now) -> Option<Refusal> {
        let quarantined = || self.conduct.is_quarantined(peer, now.uptime).then_some(Refusal::Quarantined);
        self.admission.revocations.has_peer(peer).then_some(Refusal::Revoked).or_else(quarantined)
    }

    /// The peers that came with tickets, present or not.
    pub fn admitted(&self) -> impl Iterator<Item = &Admitted> + Clone {
        self.admission.admitted.values()
    }

    /// Notes that a member sent a frame, which is all that a probe asks.
    pub fn handle_heard(&mut self, peer: &PeerId, now: Now) {
        if let Some(member) = self.members.get_mut(peer) {
            member.heard = now.uptime;
            self.probes.settle(peer);
            if std::mem::take(&mut member.doubted) {
                self.reassess(peer);
            }
        }
    }

    /// Handles a member's PING, PING_REQ or ACK.
    pub fn handle_probe(&mut self, from: &PeerId, message: Message, now: Now, rng: &mut impl Rng) {
        match message {
            Message::Ping(ping) => {
                self.actions.push(Action::Send(from.clone(), Message::Ack(Ack::new(ping.nonce, None))))
            }
            Message::PingReq(request) if self.members.contains_key(&request.target) => {
                self.probes.run_errand(from, request, now.uptime, rng, &mut self.actions);
            }
            Message::Ack(ack) => {
                if let Some(alive) = self.probes.handle_ack(from, ack, &mut self.actions) {
                    let silent = self.members.get(&alive).filter(|member| member.linked && !member.is_dial_only());
                    self.actions.extend(silent.map(|member| Action::Redial(member.contact())));
                    self.handle_heard(&alive, now);
                }
            }
            _ => {}
        }
    }

    /// Probes a member now, rather than in its turn.
    pub fn probe(&mut self, peer: &PeerId, now: Now, rng: &mut impl Rng) {
        if self.members.contains_key(peer) {
            self.probes.start(peer, now.uptime, rng, &mut self.actions);
            self.pass_towards(peer, now, rng);
        }
    }

    /// Lists those of `contacts` that it does not know of already.
    pub fn add_contacts(&mut self, contacts: &[Contact]) {
        for contact in contacts {
            let revoked = |peer| self.admission.revocations.has_peer(peer);
            let unwanted = contact.peer.as_ref().is_some_and(|peer| *peer == self.me || revoked(peer));
            if !unwanted && !self.contacts.iter().any(|listed| listed.peer == contact.peer) {
                self.contacts.add(contact.clone(), false);
            }
        }
    }

    /// Lists the first 64 of the seeds that locators suggest, in place of their last ones.
    pub fn suggest(&mut self, seeds: Vec<Endpoint>) {
        self.contacts.suggest(seeds);
    }

    /// Notes who answered at a seed, which then needs no dialling while that peer is in reach.
    pub fn handle_found(&mut self, contact: &Contact, peer: &PeerId) {
        self.contacts.found(contact, peer);
    }

    /// Runs the timers. Call it a few times a second.
    pub fn tick(&mut self, now: Now, rng: &mut impl Rng) {
        if now.uptime - std::mem::replace(&mut self.ticked, now.uptime) > STALL {
            self.probes = Probes::default();
            self.members.values_mut().for_each(|member| member.heard = now.uptime);
        }
        let (large, sweep) = (self.is_large(), now.uptime - self.swept >= SWEEP_PERIOD);
        let mut gone = self.probes.tick(&self.members, &self.neighbours, large, now.uptime, rng, &mut self.actions);
        if sweep {
            self.swept = now.uptime;
            let lapsed =
                |member: &&Member| (member.linked || !member.routed) && now.uptime - member.heard >= MEMBER_TTL;
            gone.extend(self.members().filter(lapsed).map(|member| member.id().clone()));
        }
        gone.into_iter().for_each(|peer| self.remove(peer, now));
        self.tick_reach(now, rng);
        self.tick_ties(now, rng);

        if now.uptime - self.refreshed >= REFRESH_PERIOD {
            self.refreshed = now.uptime;
            // What a validator admits may lapse with time alone.
            if self.founding.policy() == Policy::Custom {
                self.review(now);
            }
            self.actions.push(Action::Refresh);
            self.forget_the_long_gone(now);
        }
        if !large || sweep || self.neighbours.is_empty() {
            self.dial_contacts(now);
        }
    }

    /// What is to be done, in order.
    pub fn poll_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// The group's founding.
    pub fn founding(&self) -> &Founding {
        &self.founding
    }

    /// One member.
    pub fn member(&self, peer: &PeerId) -> Option<&Member> {
        self.members.get(peer)
    }

    /// The other members, by id.
    pub fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.values()
    }

    /// The members to which a link is open.
    pub fn linked(&self) -> impl Iterator<Item = &Member> + Clone {
        self.neighbours.iter().map(|peer| &self.members[peer])
    }

    /// The members that frames can get to.
    pub fn in_reach(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members().filter(|member| member.in_reach)
    }

    /// Whether a member has missed a ping, and others have been asked about it.
    pub fn suspects(&self, peer: &PeerId) -> bool {
        self.probes.suspects(peer)
    }

    /// The peer sampler: up to `count` unsuspected members in reach, drawn evenly.
    pub fn sample(&self, count: usize, rng: &mut impl Rng) -> Vec<&Member> {
        self.in_reach().filter(|member| !self.suspects(member.id())).sample(rng, count)
    }

    /// The seeds and members worth dialling after a restart.
    pub fn contacts(&self) -> impl Iterator<Item = &Contact> {
        self.contacts.iter()
    }

    /// The digest of the `view` stream.
    pub fn digest(&self) -> Bytes {
        let peers: BTreeSet<_> = self.members.keys().chain([&self.me]).collect();
        peers.into_iter().flat_map(|peer| [peer.as_str(), "\n"]).collect::<String>().into()
    }

    /// The advertisements that a digest lacks, this peer's `own` among them, as far as they fit in a frame.
    pub fn delta(&self, digest: &[u8], own: &Bytes) -> Vec<Bytes> {
        let listed: BTreeSet<_> = digest.split(|&byte| byte == b'\n').collect();
        let ads = self.members().map(|member| (member.id(), &member.signed)).chain([(&self.me, own)]);
        page(ads.filter(|(peer, _)| !listed.contains(peer.as_str().as_bytes())).map(|(_, ad)| ad))
    }

    fn dial_contacts(&mut self, now: Now) {
        let (mut contacts, alone) = (std::mem::take(&mut self.contacts), self.neighbours.is_empty());
        let content = |member: &Member| member.linked || member.in_reach && self.spares(member.id());
        let needless = |peer: &PeerId| {
            *peer == self.me
                || self.members.get(peer).is_some_and(content)
                || self.conduct.is_quarantined(peer, now.uptime)
        };
        let due = contacts.due(now.uptime, alone, if self.is_large() && !alone { 1 } else { DIALS }, needless);
        self.actions.extend(due.into_iter().map(Action::Dial));
        self.contacts = contacts;
    }

    fn list_contact(&mut self, peer: &PeerId) {
        let Some(member) = self.members.get(peer) else { return };
        if self.contacts.add(member.contact(), member.ad.has_hint(PASSING)) {
            self.actions.retain(|action| !matches!(action, Action::SaveContacts));
            self.actions.push(Action::SaveContacts);
        }
    }

    fn remove(&mut self, peer: PeerId, now: Now) {
        self.probes.settle(&peer);
        let Some(member) = self.members.remove(&peer) else { return };
        let passing = member.ad.has_hint(PASSING) && self.absent.len() < MAX_GONE;
        self.absent.extend(passing.then(|| (peer.clone(), now.uptime)));
        self.dropped.extend((self.dropped.len() < MAX_GONE).then(|| (peer.clone(), now.wall)));
        self.kin -= usize::from(member.kin);
        self.neighbours.remove(&peer);
        self.reroute(&peer, now);
        self.actions.push(Action::Left(peer));
    }

    fn forget_the_long_gone(&mut self, now: Now) {
        self.dropped.retain(|_, dropped| now.wall < *dropped + 2 * DRIFT);
        for (peer, _) in self.absent.extract_if(.., |_, left| now.uptime - *left >= ABSENCE) {
            self.admission.forget_if_passing(&peer, &mut self.actions);
            self.contacts.forget_if_passing(&peer);
        }
    }
}

/// As many of the first advertisements as fit in half a frame. Their asker comes back for the rest.
fn page<'a>(ads: impl Iterator<Item = &'a Bytes>) -> Vec<Bytes> {
    let mut room = MAX_FRAME_BYTES / 2;
    ads.map_while(|ad| room.checked_sub(ad.len()).map(|left| (room = left, ad.clone()).1)).collect()
}
