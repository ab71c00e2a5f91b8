//! Vectors of gossip learning.

use agentspaces::learn::wire::Exchange;
use agentspaces::learn::{Evaluation, Exchanger, Model, Outgoing, Weights};
use agentspaces::wire::Wire;
use anyhow::{Context, Result, bail};

use super::Vectors;

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    match name {
        "learn_model_encoding" => v.is(name, &model(v)?.encode())?,
        "learn_content_id" => v.reads(name, &holder(v, "any")?.snapshot("any")?.content_id)?,
        "learn_exchange_busy_cbor" => v.is(name, &answer(v, &mut Exchanger::default())?.to_bytes())?,
        "learn_exchange_accept_cbor" => {
            // A model that is merged with itself stays the same, and only its round rises.
            let Exchange { model, round, .. } = v.decode(name)?;
            let mut holder = holder(v, &model)?;
            (0..round.min(1_000)).try_for_each(|_| answer(v, &mut holder).map(drop))?;
            v.is(name, &answer(v, &mut holder)?.to_bytes())?;
        }
        "learn_evaluation_cbor" => _ = v.entry::<Evaluation>(name)?,
        _ if name.starts_with("learn_exchange_") => _ = v.decode::<Exchange>(name)?,
        _ => return Ok(false),
    }
    Ok(true)
}

fn model(v: &Vectors) -> Result<Weights> {
    Weights::decode(&v.bytes("learn_model_encoding")?).context("the model does not decode")
}

fn holder(v: &Vectors, name: &str) -> Result<Exchanger<Weights>> {
    let mut holder = Exchanger::default();
    holder.share(name, model(v)?)?;
    Ok(holder)
}

/// What a peer says to the offer among the vectors.
fn answer(v: &Vectors, peer: &mut Exchanger<Weights>) -> Result<Exchange> {
    match peer.handle_exchange(v.peer()?.id(), v.decode("learn_exchange_offer_cbor")?, 0) {
        Some(Outgoing::Exchange(answer)) => Ok(answer),
        other => bail!("the offer is answered with {other:?}"),
    }
}
