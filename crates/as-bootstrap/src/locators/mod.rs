//! The locators that settings can name.

mod documents;
mod multicast;
mod records;

use as_transport::async_trait;
use as_wire::ad::Endpoint;
use as_wire::{GroupId, parse_id};

pub(crate) use self::documents::{File, Url, Web};
pub(crate) use self::multicast::Multicast;
pub(crate) use self::records::{Records, Shape};
use crate::{Answer, Error, Locator, Query};

pub(crate) const SEEDS: &str = "seeds";
pub(crate) const DNS_SD: &str = "dns-sd";
pub(crate) const DNS_TXT: &str = "dns-txt";
pub(crate) const URL: &str = "url";
pub(crate) const DOCUMENT: &str = "document";
pub(crate) const MULTICAST: &str = "multicast";
pub(crate) const SEALED_MULTICAST: &str = "sealed-multicast";

/// What precedes a group's id in records and documents.
pub(crate) const ID_PREFIX: &str = "aspace://";

/// Addresses that the user has listed.
#[derive(Debug)]
pub(crate) struct Seeds(pub(crate) Vec<Endpoint>);

#[async_trait]
impl Locator for Seeds {
    fn name(&self) -> &str {
        SEEDS
    }

    async fn locate(&self, _: &Query) -> Result<Answer, Error> {
        Ok(Answer { seeds: self.0.clone(), ..Answer::default() })
    }
}

fn group_id(text: &str) -> Option<GroupId> {
    parse_id(text.strip_prefix(ID_PREFIX).unwrap_or(text))
}
