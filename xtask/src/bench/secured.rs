//! The cycle with and without agent keys, grants and sealing, in turns, so that both meet the same machine.

use std::path::Path;

use agentspaces::space::Signing;
use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::load::within;
use super::report::{Report, Target, median};
use super::workload::signing;

#[derive(clap::Args)]
pub(super) struct Options {
    /// How the producer signs: single, batched or both
    #[arg(long, default_value = "batched,single", value_delimiter = ',', value_parser = signing)]
    signing: Vec<Signing>,
    /// The sizes of a task
    #[arg(long, value_name = "BYTES", default_value = "256,4096,65536", value_delimiter = ',')]
    payload: Vec<usize>,
    /// How many pairs of runs to make of each
    #[arg(long, default_value_t = 5, value_parser = within::<u64>(1, 100))]
    rounds: u64,
    /// Seconds to measure each time
    #[arg(long, default_value_t = 3, value_parser = within::<u64>(1, 3600))]
    secs: u64,
}

#[derive(Deserialize)]
struct Figures {
    cycles_per_s: f64,
    cpu_us_per_cycle: f64,
}

pub(super) async fn run(options: Options, dir: &Path, report: &mut Report) -> Result<()> {
    let Options { signing, payload, rounds, secs } = options;
    report.begin("secured", json!({ "rounds": rounds, "secs": secs }));
    for (signing, payload) in signing.iter().flat_map(|signing| payload.iter().map(move |bytes| (signing, bytes))) {
        let signing = format!("{signing:?}").to_lowercase();
        let line = format!("cycle --json --no-floor --signing {signing} --payload {payload} --secs {secs}");
        let measure = async |flag| super::figures::<Figures>(&mut super::apart(&format!("{line}{flag}"), dir)?).await;
        let mut pairs = Vec::new();
        for _ in 0..rounds {
            pairs.push([measure("").await?, measure(" --secured").await?]);
        }

        let key = |key: &str| format!("{signing}_{payload}_{key}");
        let what = |what: &str| format!("{signing}, {payload} B: {what}");
        for (side, name) in ["plain", "secured"].into_iter().enumerate() {
            let middle = |read: fn(&Figures) -> f64| median(pairs.iter().map(|pair| read(&pair[side])));
            for (unit, words, value) in [
                ("cycles_per_s", "cycles a second", middle(|it| it.cycles_per_s)),
                ("cpu_us_per_cycle", "us of CPU for one cycle", middle(|it| it.cpu_us_per_cycle)),
            ] {
                report.figure(&key(&format!("{name}_{unit}")), &what(&format!("{words}, {name}")), value, Target::None);
            }
        }
        let shares = pairs.iter().map(|[plain, secured]| secured.cycles_per_s / plain.cycles_per_s);
        report.figure(&key("share"), &what("share of the plain rate"), median(shares.clone()), Target::AtLeast(0.8));
        report.series(&key("shares"), "the same in each round", shares);
        let costs = pairs.iter().map(|[plain, secured]| secured.cpu_us_per_cycle / plain.cpu_us_per_cycle);
        report.figure(&key("cpu_ratio"), &what("times the plain CPU"), median(costs), Target::None);
    }
    Ok(())
}
