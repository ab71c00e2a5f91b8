//! Vectors of discovery: what a cache that holds `ads_rumors` sends.

use agentspaces::identity::verify_ad;
use agentspaces::wire::ad::{Advertisement, CapabilityAd, SignedAd, SpaceAd, StoredAd};
use agentspaces::wire::message::{Query, QueryHit};
use agentspaces::wire::{Name, Timestamp, Wire, record, sha256};
use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{Hex, Vectors};

record! {
    struct Delta { ads: Vec<StoredAd> = "ads" }
}

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    match name {
        "ads_rumors" => ads(v)?.iter().try_for_each(|ad| verified(ad).map(drop))?,
        "ads_digest" => {
            let line = |ad| verified(ad).map(|(id, issued)| format!("{id}={}\n", issued.millis()));
            let ads = ads(v)?;
            let lines = ads.iter().map(line).collect::<Result<String>>()?;
            v.is(name, &[&sha256(lines.as_bytes())[..], lines.as_bytes()].concat())?;
        }
        "ads_pull_cbor" => v.is(name, &Delta { ads: ads(v)? }.to_bytes())?,
        "ads_query_cbor" | "ads_query_hit_cbor" => {
            let query: Query = v.decode("ads_query_cbor")?;
            let hits = ads(v)?.into_iter().filter(|ad| ad.ad_type == query.ad_type).collect();
            v.is("ads_query_hit_cbor", &QueryHit { id: query.id, hits }.to_bytes())?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn ads(v: &Vectors) -> Result<Vec<StoredAd>> {
    let rumors = Vec::<Hex>::deserialize(v.json("ads_rumors")?)?;
    ensure!(!rumors.is_empty(), "there are no ads");
    rumors.iter().map(|rumor| Ok(StoredAd::from_bytes(&rumor.0)?)).collect()
}

fn verified(stored: &StoredAd) -> Result<(Name, Timestamp)> {
    let signed = SignedAd { ad: stored.ad.clone(), key: stored.key, signature: stored.signature };
    Ok(match stored.ad_type.as_str() {
        CapabilityAd::TYPE => verify_ad::<CapabilityAd>(&signed).map(|ad| (ad.id.clone(), ad.issued))?,
        SpaceAd::TYPE => verify_ad::<SpaceAd>(&signed).map(|ad| (ad.id.clone(), ad.issued))?,
        other => bail!("no check knows a {other}"),
    })
}
