//! What each replica tells the fleet of its ledger: its signed head, and its sums.

use std::collections::BTreeMap;

use as_identity::Identity;
use as_space::Value;
use as_wire::{PeerId, parse_multibase};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use crate::{Error, Records, Tally};

const HEAD: &str = "head/";
const TALLY: &str = "tally/";
/// The actor under which a workspace's actors are summed.
pub(super) const EVERYONE: &str = "*";

/// A workspace, and the name of an actor in it.
pub type Account = (String, String);

/// The end of one replica's chain, signed by that replica.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Head {
    /// The replica's peer id.
    pub replica: String,
    /// The number of the last line.
    pub seq: u64,
    /// That line's hash.
    pub hash: String,
    key: String,
    signature: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Share {
    pub(super) replica: String,
    pub(super) account: Account,
    pub(super) tally: Tally,
}

impl Head {
    /// The latest head of each replica whose signature holds.
    pub fn all(records: &Records) -> Vec<Self> {
        records.list::<Self>(HEAD).into_iter().map(|(_, head)| head).filter(Self::is_signed).collect()
    }

    pub(super) fn sign(identity: &Identity, seq: u64, hash: String) -> Self {
        let (replica, key) = (identity.id().to_string(), as_wire::multibase(identity.public_key()));
        let head = Self { replica, seq, hash, key, signature: String::new() };
        Self { signature: BASE64.encode(identity.sign(head.statement().as_bytes())), ..head }
    }

    pub(super) fn record(&self) -> Result<(String, Value), Error> {
        Ok((format!("{HEAD}{}", self.replica), Value::of(self)?))
    }

    pub(super) fn is_signed(&self) -> bool {
        let signature = BASE64.decode(&self.signature).ok().and_then(|bytes| bytes.try_into().ok());
        parse_multibase(&self.key).zip(signature).is_some_and(|(key, signature)| {
            PeerId::of(&key).as_str() == self.replica
                && as_identity::verify(&key, self.statement().as_bytes(), &signature)
        })
    }

    fn statement(&self) -> String {
        format!("aspace-ledger-head-v1|{}|{}", self.seq, self.hash)
    }
}

impl Share {
    /// Every replica's share of one account, or of all.
    pub(super) fn all(records: &Records, account: Option<&Account>) -> impl Iterator<Item = Self> {
        let shares = records.list::<Self>(&account.map_or(TALLY.into(), prefix)).into_iter().map(|(_, share)| share);
        shares.filter(move |share| account.is_none_or(|account| share.account == *account))
    }

    pub(super) fn record(&self) -> Result<(String, Value), Error> {
        Ok((prefix(&self.account) + &self.replica, Value::of(self)?))
    }
}

/// What each actor has used, summed over the replicas as far as they have shared it.
pub fn usage(records: &Records) -> BTreeMap<Account, Tally> {
    let mut sums = BTreeMap::<_, Tally>::new();
    for share in Share::all(records, None).filter(|share| share.account.1 != EVERYONE) {
        sums.entry(share.account).or_default().merge(&share.tally);
    }
    sums
}

fn prefix((workspace, actor): &Account) -> String {
    format!("{TALLY}{workspace}/{actor} ")
}
