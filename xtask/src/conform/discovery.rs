//! Vectors of discovery: what a running peer sends once it has heard `ads_rumors`, and the ads that it must not cache.

use agentspaces::Discovery;
use agentspaces::node::{Event, Route};
use agentspaces::wire::ad::StoredAd;
use agentspaces::wire::message::{Kind, Message, Query};
use agentspaces::wire::{Bytes, Wire};
use anyhow::{Result, ensure};
use serde::Deserialize;

use super::rig::Rig;
use super::{Hex, Vectors};

const ADS: &str = "ads";

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    if !name.starts_with("ads_") {
        return Ok(false);
    }
    let rumors: Vec<_> = Vec::<Hex>::deserialize(v.json("ads_rumors")?)?.into_iter().map(|hex| hex.0).collect();
    // A digest without lines asks for everything.
    let (stream, pull) = (Route::Stream(ADS.into()), Message::digests([(ADS.into(), Bytes::new())].into()));
    Rig::run(v, async |rig| {
        let discovery = rig.discovery_after(rumors.clone()).await;
        match name {
            "ads_rumors" => {
                for rumor in &rumors {
                    ensure!(is_cached(&discovery, rumor).await?, "an ad is not cached");
                }
            }
            "ads_digest" => {
                let digest =
                    |event| if let Event::Digests { mut digests, .. } = event { digests.remove(ADS) } else { None };
                v.is(name, &rig.ask(pull, stream, digest).await?)?;
            }
            "ads_pull_cbor" => {
                let delta = |event| if let Event::Delta { delta, .. } = event { Some(delta) } else { None };
                v.is(name, &rig.ask(pull, stream, delta).await?)?;
            }
            "ads_query_cbor" | "ads_query_hit_cbor" => {
                let query = Message::Query(Query { asker: rig.member().clone(), ..v.decode("ads_query_cbor")? });
                let hit =
                    |event| if let Event::Frame { message, .. } = event { Some(message.to_bytes()) } else { None };
                v.is("ads_query_hit_cbor", &rig.ask(query, Route::Frames(Kind::QueryHit), hit).await?)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    })
}

pub(super) fn refusal(v: &Vectors, rumor: Bytes) -> Result<Option<String>> {
    let cached = Rig::run(v, async |rig| is_cached(&rig.discovery_after(vec![rumor.clone()]).await, &rumor).await)?;
    Ok((!cached).then(|| "it is not cached".into()))
}

pub(super) async fn is_cached(discovery: &Discovery, rumor: &Bytes) -> Result<bool> {
    let StoredAd { ad_type, ad, .. } = StoredAd::from_bytes(rumor)?;
    let cached = discovery.find_values(&ad_type, Vec::<(&str, &str)>::new()).await?;
    Ok(cached.contains(&Wire::from_bytes(&ad)?))
}
