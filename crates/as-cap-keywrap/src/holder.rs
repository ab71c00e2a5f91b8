//! One exchange, from both ends: what a holder answers, and what the asker makes of it.

use std::time::Duration;

use as_cap::{Client, Remote};
use as_identity::{AgentKey, EncryptionKey, Epoch, KeyRing, Operation, Subject, Wrapped, certified_key};
use as_node::Group;
use as_wire::ad::CapabilityAd;
use as_wire::{PeerId, PublicKey, Wire};
use rand::RngExt;

use crate::wire::{Agent, Binding, EpochKey, Request, Response};
use crate::{CAPABILITY, Error};

/// The most epochs in one request, and in an advertisement's list.
pub(crate) const PAGE: usize = 64;
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

/// A member that holds the group's keys.
pub struct Holder(Remote);

/// A request that is out.
pub(crate) struct Asking {
    holder: PeerId,
    pub(crate) request: Request,
    key: EncryptionKey,
}

impl Client for Holder {
    const CAPABILITY: &str = CAPABILITY;

    fn connect(remote: Remote) -> Self {
        Self(remote)
    }
}

impl Holder {
    /// The holder's id.
    pub fn peer(&self) -> &PeerId {
        &self.0.ad.issuer
    }

    /// Fetches the keys for one agent alone. The holder judges that agent, and the peer's own ring gains nothing.
    pub async fn keys_for(&self, agent: &AgentKey) -> Result<KeyRing, Error> {
        let (group, ring) = (self.0.context.group(), KeyRing::default());
        for epochs in held(&self.0.ad).collect::<Vec<_>>().chunks(PAGE) {
            let asking = Asking::new(group, self.peer(), epochs.into(), Some(agent));
            let ours = |response: Response| (response.nonce == asking.request.nonce).then_some(response);
            let response = self.0.ask(&asking.request, PATIENCE, ours).await?;
            asking.open(group, response).ok_or(Error::Denied)?.into_iter().for_each(|epoch| _ = ring.install(epoch));
        }
        Ok(ring)
    }
}

impl Asking {
    pub(crate) fn new(group: &Group, holder: &PeerId, epochs: Vec<i64>, agent: Option<&AgentKey>) -> Self {
        let local = group.local();
        let (key, agent) = match agent.map(|agent| agent.encryption(local.wall())) {
            Some((key, certificate)) => {
                let peer_key = *local.identity().public_key();
                (key, Some(Agent { agent: certificate.agent.clone(), certificate, peer_key }))
            }
            None => (local.random(EncryptionKey::generate), None),
        };
        let nonce = local.random(|rng| rng.random());
        let request = Request { nonce, encryption_key: key.public_key(), epochs: Some(epochs), agent };
        Self { holder: holder.clone(), request, key }
    }

    /// The keys in a response that were asked for and can be believed; `None` for a denial.
    pub(crate) fn open(&self, group: &Group, response: Response) -> Option<Vec<Epoch>> {
        let binding = Binding::new(group.id(), &self.holder, group.local().id(), &self.request);
        let asked = |key: &EpochKey| self.request.epochs.iter().flatten().any(|&epoch| epoch == key.epoch);
        let open = |EpochKey { epoch, rotator, cutover, proof, ephemeral_key, sealed }| {
            let key =
                self.key.unwrap(&Wrapped { ephemeral_key, sealed }, &binding.of_key(epoch, &rotator).to_bytes())?;
            let minted = |rotator| Epoch { number: epoch, rotator: Some(rotator), cutover, proof, key: key.clone() };
            let epoch = rotator.parse().map(minted).ok().or((epoch == 0).then(|| Epoch::configured(key)))?;
            (epoch.is_proved(group.id()) && self.is_believed(group, &epoch)).then_some(epoch)
        };
        response.granted.then(|| response.keys.into_iter().flatten().filter(asked).filter_map(open).collect())
    }

    /// A rotator's word stands for an earlier one that has since left or been revoked. Epoch 0 has nothing else to go
    /// by, except in a group with no founder.
    fn is_believed(&self, group: &Group, epoch: &Epoch) -> bool {
        let trust = group.trust();
        may_rotate(group, &self.holder)
            || match &epoch.rotator {
                Some(rotator) => may_rotate(group, rotator),
                None => trust.revocations().founder().is_none() && trust.keys().is_sealed(),
            }
    }
}

/// Whether a peer, present or not, is the founder or is granted KEY_ROTATE.
pub(crate) fn may_rotate(group: &Group, peer: &PeerId) -> bool {
    let trust = group.trust();
    let granted = |subject: &Subject<'_>| {
        trust
            .authorizer()
            .is_some_and(|it| it.permits(subject, Operation::KeyRotate, group.id().as_str(), group.local().wall()))
    };
    trust.revocations().founder() == Some(peer) || trust.judge(peer, None, granted)
}

/// The epochs that a holder may have. It lists only its newest, and none is ever dropped.
pub(crate) fn held(ad: &CapabilityAd) -> impl Iterator<Item = i64> + use<> {
    let listed: Vec<i64> =
        ad.parameters.get("epochs").iter().flat_map(|it| it.split(',')).flat_map(str::parse).take(PAGE).collect();
    let first = if listed.len() == PAGE { 0 } else { listed.iter().copied().min().unwrap_or(0).max(0) };
    (first..=listed.into_iter().max().unwrap_or(-1)).take(as_identity::MAX_EPOCHS)
}

/// What this peer answers a member's request with.
pub(crate) fn answer(group: &Group, from: &PeerId, request: &Request) -> Response {
    let denial = denial(request);
    let Some(recipient) = recipient(group, from, request) else { return denial };
    let (local, ring) = (group.local(), group.trust().keys().epochs());
    let binding = Binding::new(group.id(), local.id(), from, request);
    let wrap =
        |epoch: &Epoch, binding: &Binding| local.random(|rng| epoch.key.wrap(&recipient, &binding.to_bytes(), rng));
    let Some(asked) = &request.epochs else {
        let wrapped = ring.first().filter(|first| first.number == 0).and_then(|first| wrap(first, &binding));
        let (ephemeral_key, sealed) = wrapped.map(|it| (it.ephemeral_key, it.sealed)).unzip();
        return Response { granted: sealed.is_some(), ephemeral_key, sealed, ..denial };
    };
    let key = |epoch: &Epoch| {
        let rotator = epoch.rotator.as_ref().map(PeerId::to_string).unwrap_or_default();
        let Wrapped { ephemeral_key, sealed } = wrap(epoch, &binding.of_key(epoch.number, &rotator))?;
        Some(EpochKey {
            epoch: epoch.number,
            rotator,
            cutover: epoch.cutover,
            proof: epoch.proof.clone(),
            ephemeral_key,
            sealed,
        })
    };
    let asked = &asked[..asked.len().min(PAGE)];
    let keys: Vec<_> = ring.iter().filter(|epoch| asked.contains(&epoch.number)).filter_map(key).collect();
    if keys.is_empty() { denial } else { Response { granted: true, keys: Some(keys), ..denial } }
}

pub(crate) fn denial(request: &Request) -> Response {
    Response { nonce: request.nonce, granted: false, ephemeral_key: None, sealed: None, keys: None }
}

/// The key to wrap for, if the asker may hold the content key.
fn recipient(group: &Group, from: &PeerId, request: &Request) -> Option<PublicKey> {
    let (trust, now) = (group.trust(), group.local().wall());
    let permits = |agent| trust.permits(from, agent, Operation::KeyHolder, group.id().as_str());
    let Some(Agent { agent, certificate, peer_key }) = &request.agent else {
        return permits(None).then_some(request.encryption_key);
    };
    let key = certified_key(certificate, peer_key, agent, now, now).ok()?;
    let sound =
        request.epochs.is_some() && agent.peer() == *from && trust.revocations().cutoff(agent, Some(&key)).is_none();
    certificate.encryption_key.filter(|_| sound && permits(Some(agent)))
}
