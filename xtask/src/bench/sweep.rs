//! The cycle with one setting changed at a time, to show any cliff.

use std::path::Path;

use agentspaces::space::Signing;
use anyhow::Result;
use serde_json::json;

use super::cycle::Figures;
use super::load::within;
use super::report::{Report, Target};
use super::workload::signing;

const RANGES: [(&str, &[usize]); 4] =
    [("payload", &[16, 256, 4096, 65_536]), ("workers", &[1, 8, 64]), ("peers", &[5, 8, 16]), ("spaces", &[10, 100])];

#[derive(clap::Args)]
pub(super) struct Options {
    /// How the producer signs: single or batched
    #[arg(long, default_value = "batched", value_parser = signing)]
    signing: Signing,
    /// Tasks in flight
    #[arg(long, default_value_t = 1024, value_parser = within::<u64>(1, 65_536))]
    window: u64,
    /// Seconds to measure each
    #[arg(long, default_value_t = 2, value_parser = within::<u64>(1, 3600))]
    secs: u64,
}

pub(super) async fn run(Options { signing, window, secs }: Options, dir: &Path, report: &mut Report) -> Result<()> {
    report.begin("sweep", json!({ "signing": signing, "window": window, "secs": secs }));
    let signing = format!("{signing:?}").to_lowercase();
    for (setting, values) in RANGES {
        for value in values {
            let line = format!(
                "cycle --json --no-floor --signing {signing} --window {window} --secs {secs} --{setting} {value}"
            );
            let Figures { cycles_per_s, .. } = super::figures(&mut super::apart(&line, dir)?).await?;
            let (key, what) =
                (format!("{setting}_{value}_cycles_per_s"), format!("cycles a second, {setting} {value}"));
            report.figure(&key, &what, cycles_per_s, Target::None);
        }
    }
    Ok(())
}
