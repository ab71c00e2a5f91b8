//! The provider: it offers the votes in one space, and lets go of the cards of voters whose ballots have all ended.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::Duration;

use as_cap::{Context, Offer, Provider};
use as_discovery::Advertised;
use as_wire::{AgentId, Millis};
use parking_lot::Mutex;

use crate::CAPABILITY;

const SWEEP: Duration = Duration::from_mins(5);

/// The cards that keep this peer's voters in the electorate, each with when its voter's last ballot ends.
pub(crate) type Cards = Mutex<BTreeMap<AgentId, (Advertised, Millis)>>;

pub(crate) struct Offered {
    pub(crate) space: String,
    pub(crate) cards: Weak<Cards>,
}

impl Provider for Offered {
    const CAPABILITY: &str = CAPABILITY;

    fn space(&self) -> Option<String> {
        Some(self.space.clone())
    }

    fn offer(&self) -> Option<Offer> {
        Some(Offer { parameters: [("modes".into(), "QUORUM,MAJORITY_GOSSIP".into())].into(), ..Offer::default() })
    }

    fn period(&self) -> Option<Duration> {
        Some(SWEEP)
    }

    async fn tick(&mut self, context: &Context) {
        if let Some(cards) = self.cards.upgrade() {
            let now = context.group().local().wall();
            cards.lock().retain(|_, (_, until)| now < *until);
        }
    }
}
