//! Runs the target named by `FUZZ_TARGET` under libFuzzer, after writing its seeds to `FUZZ_CORPUS` if that is set.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use as_fuzz::{TARGETS, Target, mutate};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use rand::SeedableRng;
use rand::rngs::StdRng;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});
static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| (TARGET.seeds)());

fn start() {
    // libFuzzer's hook aborts even on a panic of the storage engine's that the store catches and repairs.
    drop(std::panic::take_hook());
    let Some(corpus) = std::env::var_os("FUZZ_CORPUS") else { return };
    for (number, seed) in SEEDS.iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("the corpus is writable");
    }
}

fuzz_target!(init: start(), |input: &[u8]| (TARGET.run)(input));

fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    if seed.is_multiple_of(2) {
        return fuzzer_mutate(buffer, size, most);
    }
    let mutant = mutate(&buffer[..size], &SEEDS, &mut StdRng::seed_from_u64(seed.into()));
    let size = mutant.len().min(most);
    buffer[..size].copy_from_slice(&mutant[..size]);
    size
});
