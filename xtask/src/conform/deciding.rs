//! Vectors of votes and aggregates.

use agentspaces::aggregate::PushSum;
use agentspaces::aggregate::wire::{Frame, Parcel, token};
use agentspaces::space::Attestation;
use agentspaces::vote::{Cast, Granularity, Proposal, Tally};
use agentspaces::wire::payload;
use anyhow::{Context, Result, ensure};

use super::Vectors;

pub(super) fn check(v: &Vectors, name: &str) -> Result<bool> {
    match name {
        "aggregate_roster_token" => v.reads(name, &token(v.peer()?.id()).to_string())?,
        "aggregate_parcel_cbor" | "aggregate_receipt_cbor" => {
            v.decode::<Parcel>(name)?;
            let answer = PushSum::default().handle_datagram(v.peer()?.id(), &v.bytes("aggregate_parcel_cbor")?);
            v.is("aggregate_receipt_cbor", &answer.unwrap_or_default())?;
        }
        "vote_three_names_one_peer_proposal" => {
            let cast = |number| {
                let delta = super::space::delta(v, &format!("vote_three_names_one_peer_delta_{number}"))?;
                let record = delta.state.context("it has no state")?.record.clone();
                let ballot = payload::decode(&record.payload.context("it has no payload")?)?;
                Ok(Cast {
                    ballot,
                    issuer: record.issuer,
                    issued: record.issued,
                    attestation: Attestation::PeerAsserted,
                })
            };
            let ballots: Vec<_> = (1..=3).map(cast).collect::<Result<_>>()?;
            let options = vec![ballots[0].ballot.option.clone(), "another".into()];
            let proposal = Proposal { id: v.text(name)?.into(), question: String::new(), options, quorum: 1 };
            let voters = [Granularity::Peer, Granularity::Agent]
                .map(|it| Tally::count(proposal.clone(), &ballots, it, |_| true).voters.len());
            ensure!(voters == [1, 0], "by peer and by agent they count as {voters:?}");
        }
        _ if name.starts_with("aggregate_") => _ = v.decode::<Frame>(name)?,
        _ => return Ok(false),
    }
    Ok(true)
}
