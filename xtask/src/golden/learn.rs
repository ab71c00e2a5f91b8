//! Gossip learning.

use agentspaces::learn::wire::{Exchange, Kind};
use agentspaces::learn::{Evaluation, Model, Weights};
use agentspaces::wire::content_id;
use anyhow::Result;

use super::Kit;

pub(super) fn add(kit: &mut Kit) -> Result<()> {
    let encoding = Weights(vec![0.5, -8.0, 1e-3]).encode();
    let (model, cid, inline) = ("golden".to_owned(), content_id(&encoding), Some(encoding.clone()));
    kit.bytes("learn_model_encoding", &encoding);
    kit.json("learn_content_id", cid.clone());

    let busy = Exchange { model: model.clone(), token: 1 << 40, kind: Kind::Busy, round: 0, inline: None, cid: None };
    let offer = Exchange { kind: Kind::Offer, round: 5, ..busy.clone() };
    kit.cbor("learn_exchange_offer", &Exchange { inline: inline.clone(), ..offer.clone() });
    kit.cbor("learn_exchange_block_offer", &Exchange { cid: Some(cid.clone()), ..offer });
    kit.cbor("learn_exchange_accept", &Exchange { kind: Kind::Accept, round: 1, inline, ..busy.clone() });
    kit.cbor("learn_exchange_busy", &busy);

    kit.entry("learn_evaluation", &Evaluation { model, epoch: 3, loss: 0.25, content_id: cid })
}
