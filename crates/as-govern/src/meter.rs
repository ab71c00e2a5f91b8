//! Amounts, budgets, and the sums of what has been used.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use as_wire::{Millis, Timestamp};
use serde::{Deserialize, Serialize};

const MILLIONTHS: f64 = 1e6;

/// A cost or a value, in whatever unit the operator chooses. It is exact to a millionth, so sums do not drift.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Amount(i64);

/// A limit on spending.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    /// The limit.
    pub most: Amount,
    /// When it starts afresh.
    pub per: Period,
}

/// A span of the calendar, in UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    /// A day.
    Day,
    /// A month.
    Month,
    /// All time.
    #[default]
    Total,
}

/// What a piece of work used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// The size of its input.
    pub bytes_in: u64,
    /// The size of its output.
    pub bytes_out: u64,
    /// The time from its admission to its end.
    pub millis: u64,
}

/// The sums for one actor.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// Tasks and delegations admitted.
    pub tasks: u64,
    /// Proposals of any kind refused.
    pub refused: u64,
    /// What it has been charged.
    pub cost: Amount,
    /// What its work has used.
    pub usage: Usage,
    /// The latest day and month in which it was charged, as `2027-01-05` and `2027-01`, with their charges.
    recent: [(String, Amount); 2],
}

impl Amount {
    /// Nothing.
    pub const ZERO: Self = Self(0);
    /// One unit.
    pub const ONE: Self = Self(MILLIONTHS as i64);
}

impl From<f64> for Amount {
    /// What is no number is the lowest amount.
    fn from(units: f64) -> Self {
        Self((units * MILLIONTHS).round().max(f64::MIN) as i64)
    }
}

impl From<Amount> for f64 {
    fn from(amount: Amount) -> Self {
        amount.0 as f64 / MILLIONTHS
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.bytes_in = self.bytes_in.saturating_add(other.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(other.bytes_out);
        self.millis = self.millis.saturating_add(other.millis);
    }
}

impl Tally {
    /// What has been charged in the period that holds `now`.
    pub fn spent(&self, per: Period, now: Millis) -> Amount {
        let Some((span, spent)) = self.recent.get(per as usize) else { return self.cost };
        if *span >= spans(now)[per as usize] { *spent } else { Amount::ZERO }
    }

    /// Charges work that was admitted `at` some time. A correction may be negative.
    pub(crate) fn charge(&mut self, amount: Amount, at: Millis) {
        if amount != Amount::ZERO {
            self.merge(&Self { cost: amount, recent: spans(at).map(|span| (span, amount)), ..Self::default() });
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        (self.tasks, self.refused) =
            (self.tasks.saturating_add(other.tasks), self.refused.saturating_add(other.refused));
        self.cost = self.cost + other.cost;
        self.usage += other.usage;
        for (own, other) in self.recent.iter_mut().zip(&other.recent) {
            if own.0 == other.0 {
                own.1 = own.1 + other.1;
            } else if own.0 < other.0 {
                own.clone_from(other);
            }
        }
    }
}

fn spans(at: Millis) -> [String; 2] {
    let instant = Timestamp::from_millis(at).to_string();
    ["2027-01-05".len(), "2027-01".len()].map(|length| instant[..length].into())
}
