//! What Ed25519 alone allows.

use std::hint::black_box;
use std::time::Instant;

use agentspaces::identity::{Identity, SignatureBatch};
use agentspaces::wire::Bytes;

const SAMPLE: usize = 2048;
const ROUNDS: usize = 20;
/// A task and its result are a record and a state each, then there is a claim and a completion.
const SIGNATURES_PER_CYCLE: f64 = 6.0;

/// Microseconds for one signature, with the product's own code at its best batch size and every core busy.
pub(super) struct Floor {
    pub(super) cores: usize,
    pub(super) sign: f64,
    pub(super) verify: f64,
}

impl Floor {
    pub(super) fn measure() -> std::io::Result<Self> {
        let (key, mut batch) = (Identity::from_seed(&[1; 32]), SignatureBatch::default());
        let messages: Vec<Bytes> = (0..SAMPLE).map(|number| format!("{number:400}").into()).collect();
        messages.iter().for_each(|message| batch.push(*key.public_key(), message.clone(), key.sign(message)));
        let cores = std::thread::available_parallelism()?.get();
        Ok(Self {
            cores,
            sign: time_each(cores, || messages.iter().for_each(|message| _ = black_box(key.sign(message)))),
            verify: time_each(cores, || _ = black_box(batch.verify())),
        })
    }

    pub(super) fn cycles_per_second(&self, peers: usize) -> f64 {
        self.cores as f64 * 1e6 / (SIGNATURES_PER_CYCLE * (self.sign + (peers - 1) as f64 * self.verify))
    }
}

/// The mean, not the best: it is compared with a mean rate, on a machine that may be shared.
fn time_each(cores: usize, work: impl Fn() + Sync) -> f64 {
    let started = Instant::now();
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(|| (0..ROUNDS).for_each(|_| work()))));
    started.elapsed().as_secs_f64() * 1e6 / (ROUNDS * SAMPLE) as f64
}
