//! What a peer with nothing to do costs, alone and in a group.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::time::sleep;

use super::aspace::{Up, linked};
use super::load::within;
use super::probe::{Probe, most};
use super::report::{Report, Target};

const SETTLING: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Options {
    /// Seconds to watch
    #[arg(long, default_value_t = 20, value_parser = within::<u64>(1, 86_400))]
    secs: u64,
}

pub(super) async fn run(Options { secs }: Options, aspace: &Path, dir: &Path, report: &mut Report) -> Result<()> {
    report.begin("idle", json!({ "secs": secs }));
    let watch = async |peers| {
        let group = Up::group(aspace, dir, peers, "").await?;
        let probes = group.iter().map(Up::probe).collect::<Result<Vec<_>>>()?;
        let wake_ups = || probes.iter().map(Probe::wake_ups).sum::<Result<f64>>();
        sleep(SETTLING).await;
        let before = wake_ups()?;
        sleep(Duration::from_secs(secs)).await;
        let woken = (wake_ups()? - before).max(0.0) / (secs as f64 * peers as f64);
        let figures = (most(&probes, Probe::resident_mib)?, most(&probes, Probe::anonymous_mib)?, woken);
        group[0].wait_until("linked", |status| linked(status) == peers).await.map(|()| figures)
    };
    let (alone, three) = tokio::try_join!(watch(1), watch(3))?;
    for (key, who, (resident, anonymous, woken)) in [("alone", "alone", alone), ("of_three", "one of three", three)] {
        report.figure(&format!("{key}_mib"), &format!("MiB resident, {who}"), resident, Target::Under(10.0));
        report.figure(&format!("{key}_anonymous_mib"), "MiB of that, without the mapped code", anonymous, Target::None);
        let (key, what) = (format!("{key}_wake_ups_per_s"), format!("wake-ups a second, {who}"));
        report.figure(&key, &what, woken, Target::Words("no busy ones"));
    }
    Ok(())
}
