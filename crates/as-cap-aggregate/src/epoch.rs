//! One peer's part of one aggregate.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::wire::{Extremum, Frame, Histogram, Roster, Share};

const BUCKETS: usize = 100;
const MAX_BUCKETS: usize = 4_096;
const MAX_ROSTER: usize = 8_192;
/// The share of itself by which an estimate may move in a round, and still count as steady.
const TOLERANCE: f64 = 1e-3;
/// An estimate near zero is judged against this share of the largest that it has been.
const FLOOR: f64 = 1e-6;
/// How many steady rounds settle an estimate, beside one for each doubling of the fleet.
const STEADY: u32 = 8;
/// After as many rounds with no movement, nothing more is sent.
const QUIET: u32 = 40;

/// What is asked of the values.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Function {
    /// Their sum.
    Sum,
    /// Their mean.
    Avg,
    /// How many there are.
    Count,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The value below which the fraction `q` of them lie, to within a hundredth of the range from `lo` to `hi`.
    Quantile {
        /// From 0 to 1.
        q: f64,
        /// The range's low end. A value below it counts as there.
        lo: f64,
        /// Its high end. A value above it counts as there.
        hi: f64,
    },
}

#[derive(Default)]
pub(crate) struct Epoch {
    value: f64,
    weight: f64,
    /// The least and the most.
    extremes: [Option<f64>; 2],
    histogram: Option<Histogram>,
    pub(crate) roster: BTreeSet<i64>,
    /// The function with which this peer has reported.
    pub(crate) reported: Option<Function>,
    /// How many rounds have brought it news, or had no partner to bring any.
    pub(crate) news: u64,
    /// Someone here waits for more than it has, so it asks in each round until it moves or goes quiet.
    asking: bool,
    /// Something has come since the last round.
    heard: bool,
    /// Its estimates at the last round, and the largest that the first of them has been.
    last: (Vec<f64>, f64),
    /// Rounds since it last moved: all of them, and those in which it had news to be moved by.
    still: u32,
    steady: u32,
}

impl Epoch {
    /// Adds this peer's values. `token` stands for them in the roster, and they count as one report's.
    pub(crate) fn report(&mut self, function: Function, values: &[f64], token: i64) {
        let (sum, count) = (values.iter().sum::<f64>(), values.len() as f64);
        let mut frame =
            Frame { roster: Some(Roster { epoch: String::new(), members: vec![token] }), ..Frame::default() };
        let share = |value| Some(Share { epoch: String::new(), value, weight: 1.0 });
        let extreme = |max, pick: fn(f64, f64) -> f64| {
            values.iter().copied().reduce(pick).map(|value| Extremum { epoch: String::new(), max, value })
        };
        match function {
            Function::Sum => frame.share = share(sum),
            Function::Avg => frame.share = share(sum / count),
            Function::Count => frame.share = share(count),
            Function::Min => frame.extremum = extreme(false, f64::min),
            Function::Max => frame.extremum = extreme(true, f64::max),
            Function::Quantile { lo, hi, .. } => {
                let mut buckets = vec![0.0; BUCKETS];
                let place = |value: f64| (((value - lo) / ((hi - lo) / BUCKETS as f64)) as usize).min(BUCKETS - 1);
                values.iter().for_each(|&value| buckets[place(value)] += 1.0);
                frame.histogram = Some(Histogram { epoch: String::new(), lo, hi, buckets });
            }
        }
        self.absorb(frame);
        (self.reported, self.still, self.steady) = (Some(function), 0, 0);
    }

    /// Has it ask the others again, if it has gone quiet.
    pub(crate) fn ask(&mut self) {
        if self.is_quiet() {
            (self.asking, self.still) = (true, 0);
        }
    }

    /// Whether a quantile over this range can be added to what is here.
    pub(crate) fn fits(&self, function: Function) -> bool {
        let Function::Quantile { lo, hi, .. } = function else { return true };
        self.histogram.as_ref().is_none_or(|own| (own.lo, own.hi) == (lo, hi))
    }

    /// Takes in whatever of a frame is sound.
    pub(crate) fn absorb(&mut self, Frame { share, extremum, histogram, roster }: Frame) {
        self.heard = true;
        if let Some(Share { value, weight, .. }) = share
            && weight >= 0.0
            && (self.value + value + self.weight + weight).is_finite()
        {
            (self.value, self.weight) = (self.value + value, self.weight + weight);
            // An empty share is from a peer that asks.
            if weight == 0.0 && !self.is_empty() {
                self.still = 0;
            }
        }
        if let Some(Extremum { max, value, .. }) = extremum.filter(|it| it.value.is_finite()) {
            let own = &mut self.extremes[usize::from(max)];
            *own = Some(own.map_or(value, |own| if max { own.max(value) } else { own.min(value) }));
        }
        let sound = |it: &Histogram| {
            let counts = it.buckets.iter().all(|count| (0.0..1e18).contains(count));
            it.lo < it.hi && (it.hi - it.lo).is_finite() && (1..=MAX_BUCKETS).contains(&it.buckets.len()) && counts
        };
        match (&mut self.histogram, histogram.filter(sound)) {
            (Some(own), Some(more))
                if (own.lo, own.hi, own.buckets.len()) == (more.lo, more.hi, more.buckets.len()) =>
            {
                own.buckets.iter_mut().zip(more.buckets).for_each(|(own, more)| *own += more);
            }
            (own @ None, first) => *own = first,
            _ => {}
        }
        for token in roster.into_iter().flat_map(|roster| roster.members) {
            if self.roster.len() < MAX_ROSTER {
                self.roster.insert(token);
            }
        }
    }

    /// Ends a round, in which this peer had `partners` to hear from.
    pub(crate) fn end_round(&mut self, partners: usize) {
        let quantiles = [0.01, 0.25, 0.5, 0.75, 0.99].map(|q| self.quantile(q));
        let estimates = [self.mean(), self.extremes[0], self.extremes[1]].into_iter().chain(quantiles);
        let now: Vec<_> = estimates.flatten().chain([self.roster.len() as f64]).collect();
        let (last, peak) = (&self.last.0, self.last.1.max(now[0].abs()));
        let near = |(a, b): (&f64, &f64)| (a - b).abs() <= TOLERANCE * a.abs().max(b.abs()).max(FLOOR * peak);
        let had_news = std::mem::take(&mut self.heard) || partners == 0;
        self.news += u64::from(had_news);
        // Measured from where it last moved, so that a slow drift adds up.
        if now.len() == last.len() && now.last() == last.last() && now.iter().zip(last).all(near) {
            (self.still, self.steady) = (self.still.saturating_add(1), self.steady.saturating_add(had_news.into()));
        } else {
            (self.last, self.still, self.steady) = ((now, peak), 0, 0);
        }
        self.asking &= (1..QUIET).contains(&self.still);
    }

    /// Gives up half of its mass, and says all else that it knows.
    pub(crate) fn split(&mut self, name: &str) -> Vec<Frame> {
        let (epoch, none) = (|| name.to_owned(), Frame::default);
        (self.value, self.weight) = (self.value / 2.0, self.weight / 2.0);
        self.histogram.iter_mut().flat_map(|it| &mut it.buckets).for_each(|count| *count /= 2.0);
        let share = (self.weight > 0.0).then(|| Share { epoch: epoch(), value: self.value, weight: self.weight });
        let question = (self.asking || self.is_empty()).then(|| Share { epoch: epoch(), value: 0.0, weight: 0.0 });
        let extremes = [false, true].into_iter().zip(self.extremes);
        let extremes = extremes.filter_map(|(max, value)| Some(Extremum { epoch: epoch(), max, value: value? }));
        let histogram = self.histogram.clone().map(|it| Histogram { epoch: epoch(), ..it });
        let roster = (!self.roster.is_empty())
            .then(|| Roster { epoch: epoch(), members: self.roster.iter().copied().collect() });
        let frames = [Frame { share, ..none() }, Frame { histogram, ..none() }, Frame { roster, ..none() }].into_iter();
        frames
            .chain(extremes.map(|it| Frame { extremum: Some(it), ..none() }))
            .chain([Frame { share: question, ..none() }])
            .filter(|frame| *frame != none())
            .collect()
    }

    pub(crate) fn estimate(&self, function: Function) -> Option<f64> {
        let reports = (!self.roster.is_empty()).then_some(self.roster.len() as f64);
        match function {
            Function::Sum => Some(self.mean()? * reports?),
            Function::Avg => self.mean(),
            // Other implementations count themselves by the roster alone.
            Function::Count => Some(self.mean().unwrap_or(1.0) * reports?),
            Function::Min => self.extremes[0],
            Function::Max => self.extremes[1],
            Function::Quantile { q, .. } => self.quantile(q).filter(|_| self.fits(function)),
        }
    }

    pub(crate) fn is_settled(&self, partners: usize) -> bool {
        self.is_quiet() || self.steady >= STEADY + (partners + 1).ilog2()
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.still >= QUIET
    }

    /// Whether a round could change anything.
    pub(crate) fn is_active(&self) -> bool {
        self.heard || !self.is_quiet()
    }

    fn is_empty(&self) -> bool {
        self.weight == 0.0 && self.extremes == [None; 2] && self.histogram.is_none() && self.roster.is_empty()
    }

    fn mean(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.value / self.weight).filter(|mean| mean.is_finite())
    }

    fn quantile(&self, q: f64) -> Option<f64> {
        let Histogram { lo, hi, buckets, .. } = self.histogram.as_ref()?;
        let (total, mut below) = (buckets.iter().sum::<f64>(), 0.0);
        for (place, share) in buckets.iter().map(|count| count / total).enumerate() {
            if share > 0.0 && below + share >= q - 1e-9 {
                return Some(
                    lo + (hi - lo) / buckets.len() as f64 * (place as f64 + ((q - below) / share).clamp(0.0, 1.0)),
                );
            }
            below += share;
        }
        None
    }
}
