//! What Ed25519 alone allows.

use std::hint::black_box;
use std::time::Instant;

use agentspaces::identity::{Identity, SignatureBatch};
use agentspaces::wire::Bytes;

const SAMPLE: usize = 2048;
/// A task and its result are a record and a state each, then there is a claim and a completion.
const SIGNATURES_PER_CYCLE: f64 = 6.0;
const OTHER_REPLICAS: f64 = 2.0;

/// Microseconds for one signature, with the product's own code at its best batch size.
pub(super) struct Floor {
    pub(super) sign: f64,
    pub(super) verify: f64,
}

impl Floor {
    pub(super) fn measure() -> Self {
        let (key, mut batch) = (Identity::from_seed(&[1; 32]), SignatureBatch::default());
        let messages: Vec<Bytes> = (0..SAMPLE).map(|number| format!("{number:400}").into()).collect();
        messages.iter().for_each(|message| batch.push(*key.public_key(), message.clone(), key.sign(message)));
        Self {
            sign: best_of(|| messages.iter().for_each(|message| _ = black_box(key.sign(message)))),
            verify: best_of(|| _ = black_box(batch.verify())),
        }
    }

    pub(super) fn cycles_per_second(&self, cores: usize) -> f64 {
        cores as f64 * 1e6 / (SIGNATURES_PER_CYCLE * (self.sign + OTHER_REPLICAS * self.verify))
    }
}

fn best_of(work: impl Fn()) -> f64 {
    let time = |_| {
        let started = Instant::now();
        work();
        started.elapsed().as_secs_f64() * 1e6 / SAMPLE as f64
    };
    (0..5).map(time).fold(f64::INFINITY, f64::min)
}
