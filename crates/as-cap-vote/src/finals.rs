//! Final decisions: the first count with a winner that the log's leader makes is kept for good, and is everyone's.

use std::sync::Arc;

use as_cap_raft::{Log, Machine, Table, async_trait};
use as_discovery::Discovery;
use as_space::{EntryId, Spaces};
use as_wire::{Bytes, Millis, PeerId, Wire, payload, record, sha256};
use rand::RngExt;

use crate::{Electorate, Error, Tally, Votes};

const NAME: &str = "aspace:finals";
const MAX_TALLY_BYTES: usize = 512 << 10;

/// The log's machine that keeps final decisions.
pub struct Finals {
    discovery: Discovery,
    spaces: Spaces,
}

record! {
    /// With `absent`, voters that have no fresh card count too. `voters` is how many the asker counts.
    struct Request { space: String = "space", proposal: String = "proposalId", absent: bool = "absent", voters: i64 = "voters" }
    /// With no decision, it only asks for one.
    struct Command { key: [u8; 32] = "key", decision: Option<Bytes> = "decision" optional }
    /// The tally is sealed as its proposal's entry is. `until` is when that ends.
    struct Decision {
        entry: EntryId = "entryId",
        until: Millis = "until",
        tally: Bytes = "tally",
        key_epoch: Option<i64> = "keyEpoch" optional,
    }
}

impl Finals {
    /// The machine, for the log's settings on every voter.
    pub fn machine(discovery: &Discovery, spaces: &Spaces) -> Arc<dyn Machine> {
        Arc::new(Self { discovery: discovery.clone(), spaces: spaces.clone() })
    }

    async fn decide(&self, request: &Request) -> Result<Option<Decision>, Error> {
        let (group, electorate) =
            (self.discovery.group(), if request.absent { Electorate::Anyone } else { Electorate::Present });
        let votes = Votes::counting(&self.discovery, self.spaces.open(&request.space)?).among(electorate);
        let Some(proposal) = votes.find(&request.proposal).await? else { return Ok(None) };
        let tally = votes.count(proposal.entry).await?;
        // A decision must not rest on fewer ballots than its asker has seen.
        if tally.winner.is_none() || (tally.voters.len() as i64) < request.voters {
            return Ok(None);
        }
        let (plain, keys, local) =
            (payload::encode(&tally).map_err(as_space::Error::from)?, group.trust().keys(), group.local());
        let (tally, key_epoch) = match keys.is_sealed() {
            _ if plain.len() > MAX_TALLY_BYTES => return Err(Error::Invalid("the count takes over 512 KiB".into())),
            true => {
                let (space, nonce) = (group.id().space(&request.space), local.random(|rng| rng.random()));
                keys.seal(&space, proposal.id, &plain, local.wall(), nonce).map_err(as_space::Error::from)?
            }
            false => (plain, None),
        };
        Ok(Some(Decision { entry: proposal.id, until: proposal.expires, tally, key_epoch }))
    }
}

#[async_trait]
impl Machine for Finals {
    fn name(&self) -> &str {
        NAME
    }

    async fn admit(&self, _: &PeerId, request: Bytes) -> Result<Bytes, String> {
        let request = Request::from_bytes(&request).map_err(|error| error.to_string())?;
        let decision =
            self.decide(&request).await.map_err(|error| format!("the log's leader cannot count: {error}"))?;
        let key = sha256(&vec![request.space, request.proposal].to_bytes());
        Ok(Command { key, decision: decision.map(|it| it.to_bytes()) }.to_bytes())
    }

    fn apply(&self, command: &Bytes, table: &mut Table<'_>) -> Bytes {
        let Ok(Command { key, decision }) = Command::from_bytes(command) else { return Bytes::new() };
        let earlier = table.get(&key);
        earlier.or_else(|| decision.inspect(|first| table.put(&key, first, Millis::MAX))).unwrap_or_default()
    }
}

impl Votes {
    /// The proposal's final decision, which is made now if it has none and the log's leader counts a quorum.
    ///
    /// No two members ever get different ones, whatever is cast or revoked later. It costs one command in the log, and
    /// waits for as long as most of that one's voters are out of reach.
    pub async fn finalize(&self, log: &Log, id: &str) -> Result<Option<Tally>, Error> {
        let (group, space) = (self.discovery.group(), self.space.name());
        let known = self.find(id).await?;
        let voters = if let Some(it) = &known { self.count(it.entry.clone()).await?.voters.len() as i64 } else { 0 };
        let request =
            Request { space: space.into(), proposal: id.into(), absent: self.electorate == Electorate::Anyone, voters };
        let Ok(Decision { entry, until, tally, key_epoch }) =
            Wire::from_bytes(&log.ask(NAME, request.to_bytes()).await?)
        else {
            return Ok(None);
        };
        // An earlier question's answer must not pass for this one's.
        if known.is_some_and(|proposal| proposal.issued.millis >= until) {
            return Err(Error::Taken(id.into()));
        }
        let keys = group.trust().keys();
        let plain =
            if keys.is_sealed() { keys.open(&group.id().space(space), entry, key_epoch, &tally) } else { Ok(tally) };
        let tally = payload::decode(&plain.map_err(as_space::Error::from)?).map_err(as_space::Error::from)?;
        Ok(Some(Tally { is_final: true, ..tally }))
    }

    /// Waits until the proposal has a [final](Self::finalize) decision.
    pub async fn finalized(&self, log: &Log, id: &str) -> Result<Tally, Error> {
        loop {
            let ballots = self.next_ballot(id);
            if let Some(tally) = self.finalize(log, id).await? {
                return Ok(tally);
            }
            ballots.await;
        }
    }
}
