//! One large entry, from the start of its write on one peer to the end of its read on another.

use std::path::Path;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use agentspaces::identity::Identity;
use agentspaces::identity::channel::ChannelCertificate;
use agentspaces::space::Signing;
use agentspaces::transport::{Bytes, Transport};
use agentspaces::wire::millis;
use anyhow::{Result, ensure};
use as_transport_tls::Tls;
use serde_json::json;

use super::load::within;
use super::member::{Member, Setup};
use super::orders::Order;
use super::report::{Report, Target, median};
use super::workload::noise;

const FRAME_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The payload's size
    #[arg(long, default_value_t = 100, value_parser = within::<usize>(1, 511))]
    mib: usize,
    /// How many to take the median of
    #[arg(long, default_value_t = 3, value_parser = within::<u64>(1, 100))]
    rounds: u64,
}

pub(super) async fn run(Options { mib, rounds }: Options, dir: &Path, report: &mut Report) -> Result<()> {
    report.begin("payload", json!({ "mib": mib, "rounds": rounds }));
    let (setup, bytes) = (Setup::founder(dir, Signing::Single), mib << 20);
    let mut writer = Member::start(&setup).await?;
    let mut reader = Member::start(&setup.joiner("reader", &writer.ticket)).await?;
    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for seed in 0..rounds {
        plain.push(mib as f64 / copy(noise(seed, bytes).into()).await?);
        let (began, ended): (SystemTime, SystemTime) =
            tokio::try_join!(writer.ask(Order::Send { seed, bytes }), reader.ask(Order::Receive { seed, bytes }))?;
        ours.push(mib as f64 / ended.duration_since(began)?.as_secs_f64());
    }
    let (ours, plain) = (median(ours), median(plain));
    report.figure("mib_per_s", "MiB a second, hashed and flushed on both peers", ours, Target::None);
    report.figure("tls_mib_per_s", "MiB a second in a plain TLS copy, memory to memory", plain, Target::None);
    report.figure("ratio", "share of that", ours / plain, Target::AtLeast(0.5));
    for (who, member) in [("writer", writer), ("reader", reader)] {
        let peak = member.probe()?.take_peak_mib()?;
        report.figure(&format!("{who}_peak_mib"), &format!("MiB in the {who}, at its peak"), peak, Target::None);
    }
    Ok(())
}

/// Seconds to send bytes between two threads, on the transport that peers use.
async fn copy(payload: Bytes) -> Result<f64> {
    let certificate =
        ChannelCertificate::issue(&Identity::from_seed(&[1; 32]), millis(UNIX_EPOCH.elapsed()?), &mut rand::rng())?;
    let tls = Tls::new(certificate)?;
    let mut listener = tls.listen("127.0.0.1:0").await?;
    let address = listener.address();
    let (mut near, mut far) = tokio::try_join!(tls.dial(&address), async { listener.accept().await?.await })?;

    let (began, mut left) = (Instant::now(), payload.clone());
    let receiver = tokio::spawn(async move {
        while !left.is_empty() {
            let frames = far.reader.read().await?;
            ensure!(!frames.is_empty(), "the copy was cut short");
            for frame in frames {
                ensure!(left.starts_with(&frame), "the copy differs");
                left = left.slice(frame.len()..);
            }
        }
        Ok(())
    });
    for frame in payload.chunks(FRAME_BYTES) {
        near.writer.write(&[payload.slice_ref(frame)]).await?;
    }
    receiver.await?.map(|()| began.elapsed().as_secs_f64())
}
