//! Judges with the parts of a peer that need no network: its revocations, its view, a replica and its keys.

use std::sync::Arc;

use agentspaces::auth::{Credentials, Oidc};
use agentspaces::identity::channel::attested_peer;
use agentspaces::identity::did::KeyResolver;
use agentspaces::identity::revocation::{Revocations, Stream};
use agentspaces::identity::{Authority, verify_founding};
use agentspaces::space::Replica;
use agentspaces::store::MemoryStore;
use agentspaces::wire::ad::SignedAd;
use agentspaces::wire::{Bytes, PeerId, Stamp, Wire};
use anyhow::{Context, Result, bail, ensure};
use as_membership::{Founding, Membership, Now, Source, Validator};
use serde::Deserialize;

use super::{Step, Verdict};
use crate::conform::space::SPACE;
use crate::conform::{Hex, Vectors, keys};

/// What the peer is started with.
#[derive(Clone)]
struct Setting {
    founding: Founding,
    founder: PeerId,
    authority: Option<Arc<Authority>>,
    validator: Option<Arc<dyn Validator>>,
    now: Now,
}

struct Parts {
    setting: Setting,
    revocations: Arc<Revocations>,
    view: Membership,
    replica: Replica,
}

#[derive(Deserialize)]
struct Provider {
    issuer: String,
    audience: String,
}

pub(super) fn judge(v: &Vectors, steps: &[&Step]) -> Result<Vec<Verdict>> {
    let now = Now { wall: v.text("hlc_encoded")?.parse::<Stamp>()?.millis + 60_000, uptime: 0 };
    let (founding, founder) = (Founding::Text(v.text("group_text")?.into()), v.peer()?.id().clone());
    let mut parts = Parts::new(Setting { founding, founder, authority: None, validator: None, now });
    Ok(steps.iter().map(|step| parts.take(v, step).err().map(|refusal| refusal.to_string())).collect())
}

impl Parts {
    fn new(setting: Setting) -> Self {
        let Setting { founding, founder, authority, validator, now } = setting.clone();
        let revocations = Arc::new(Revocations::new(founding.id(), Some(founder.clone()), authority));
        let replica = Replica::new(Arc::new(MemoryStore::default()), &founding.id(), SPACE, Vec::new());
        let view = Membership::new(founder, founding, Vec::new(), Vec::new(), now);
        let (view, replica) = (view.guarded(revocations.clone(), validator), replica.heeding(revocations.clone()));
        Self { setting, revocations, view, replica }
    }

    fn take(&mut self, v: &Vectors, Step(kind, Hex(bytes)): &Step) -> Result<()> {
        let Setting { founder, authority, now, .. } = self.setting.clone();
        let authority = || authority.context("no authority is set");
        let changed = match kind.as_str() {
            "delta" | "pack" => self.replica.accept(bytes, now.wall)?,
            "revocations" => self.revocations.accept(Stream::Peers, bytes, now.wall)?.is_some(),
            "credential-revocations" => self.revocations.accept(Stream::Credentials, bytes, now.wall)?.is_some(),
            "introduction" => {
                let sender = PeerId::of(&SignedAd::from_bytes(bytes)?.key);
                self.view.handle_ad(bytes, Source::Stranger(&sender), now)?.fresh
            }
            "passed-on" => self.view.handle_ad(bytes, Source::Member(&founder), now)?.fresh,
            "channel-certificate" => return attested_peer(bytes).map(drop).context("it attests nobody"),
            "issued-certificate" => return Ok(authority()?.attest(std::slice::from_ref(bytes), now.wall).map(drop)?),
            "list" => return Ok(authority()?.set_lists(vec![bytes.clone()])?),
            "wrap" => return keys::unwrap(v, bytes).map(drop),
            "sealed" => return keys::open(v, &Wire::from_bytes(bytes)?).map(drop),
            _ => return self.setting.clone().with(kind, bytes).map(|setting| *self = Self::new(setting)),
        };
        ensure!(changed, "it changes nothing");
        Ok(())
    }
}

impl Setting {
    fn with(mut self, kind: &str, bytes: &Bytes) -> Result<Self> {
        match kind {
            "founding" => self.founding = verify_founding(Wire::from_bytes(bytes)?)?.into(),
            "root" => self.authority = Some(Arc::new(Authority::new(vec![bytes.clone()])?)),
            "provider" => {
                let Provider { issuer, audience } = serde_json::from_slice(bytes)?;
                let oidc = Oidc::new(&issuer, &audience);
                oidc.set_keys(bytes)?;
                self.validator = Some(Arc::new(oidc));
            }
            "issuer" => {
                let (issuers, kind) = (vec![str::from_utf8(bytes)?.into()], "FleetMember".into());
                self.validator = Some(Arc::new(Credentials { issuers, kind, resolver: Arc::new(KeyResolver) }));
            }
            _ => bail!("no step is called {kind}"),
        }
        Ok(self)
    }
}
