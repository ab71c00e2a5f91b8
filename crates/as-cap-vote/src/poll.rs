//! MAJORITY_GOSSIP: a show of hands that leaves no entries. It is approximate, and any member can sway it.

use as_cap_aggregate::{Aggregates, Error, Function};

/// One show of hands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Poll {
    /// Its name.
    pub id: String,
    /// The answers to choose among.
    pub options: Vec<String>,
}

impl Poll {
    /// Gives this peer's one choice.
    pub fn prefer(&self, aggregates: &Aggregates, choice: &str) -> Result<(), Error> {
        if !self.options.iter().any(|option| option == choice) {
            return Err(Error::Invalid("the choice is not among the options"));
        }
        let report = |option: &String| aggregates.report(&self.epoch(option), Function::Avg, (option == choice).into());
        self.options.iter().try_for_each(report)
    }

    /// Waits until at least this many peers' choices have settled, and gives the option that leads, with its share.
    pub async fn leader(&self, aggregates: &Aggregates, voters: usize) -> Result<(&str, f64), Error> {
        let mut leader = None;
        for option in &self.options {
            let share = aggregates.settled(&self.epoch(option), Function::Avg, voters).await?.value;
            leader = leader.filter(|&(_, most)| most >= share).or(Some((option.as_str(), share)));
        }
        leader.ok_or(Error::Invalid("a poll needs options"))
    }

    fn epoch(&self, option: &str) -> String {
        format!("vote:{}:{option}", self.id)
    }
}
