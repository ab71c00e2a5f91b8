//! Echo round trips through the A2A gateway, and through the official Python server, in turns.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::aspace::Up;
use super::load::within;
use super::report::{Report, Target, median};

const WARM_UP: Duration = Duration::from_millis(500);
/// Gives each envelope's entry back as its result.
const ECHO: &str = r#"--stream -- stdbuf -oL sed s/"entry"/"result"/"#;
const SETTINGS: &str = "[a2a]\nlisten = '127.0.0.1:0'\n[[a2a.rules]]\ncaller = 'bench'\ncost = 0.01\nvalue = 1\n";

#[derive(clap::Args)]
pub(super) struct Options {
    /// Connections, each with one blocking send at a time
    #[arg(long, default_value_t = 64, value_parser = within::<usize>(1, 2_000))]
    connections: usize,
    /// The length of each message's text
    #[arg(long, default_value_t = 256, value_parser = within::<usize>(20, 8 << 20))]
    bytes: usize,
    /// Peers in the gateway's fleet. With more than one, each write waits for a second copy
    #[arg(long, default_value_t = 1, value_parser = within::<usize>(1, 5))]
    peers: usize,
    /// Gives the caller a budget, so that each charge is shared before its task is written
    #[arg(long)]
    budget: bool,
    /// Starts `cat` for each task, in place of one program for all
    #[arg(long)]
    spawn: bool,
    /// How many times to run each
    #[arg(long, default_value_t = 5, value_parser = within::<usize>(1, 100))]
    rounds: usize,
    /// Seconds to measure each time
    #[arg(long, default_value_t = 3, value_parser = within::<u64>(1, 600))]
    secs: u64,
}

/// What one run did.
struct Run {
    per_second: f64,
    median_ms: f64,
    /// With those of the warm-up.
    trips: usize,
}

pub(super) async fn run(options: Options, aspace: &Path, dir: &Path, report: &mut Report) -> Result<()> {
    let Options { connections, bytes, peers, budget, spawn, rounds, secs } = options;
    let settings =
        json!({ "connections": connections, "bytes": bytes, "peers": peers, "budget": budget, "spawn": spawn });
    report.begin("a2a", settings);
    let group =
        Up::group(aspace, dir, peers, &format!("{SETTINGS}{}", if budget { "budget = 1e9" } else { "" })).await?;
    let (gateway, last) = (&group[0], &group[peers - 1]);
    let key = super::output(&mut gateway.command("a2a key add bench")).await?;
    let line = format!("a2a work --jobs {connections} {}", if spawn { "-- cat" } else { ECHO });
    let _worker = last.command(&line).stderr(Stdio::null()).spawn()?;
    gateway.wait_until("served", |status| status["workers"].to_string().matches("a2a.Turn").count() > peers).await?;
    let ours = [gateway.ready["a2a"].as_str().context("no gateway")?.to_owned()];

    let (mut runs, mut all) = ([(); 3].map(|()| Vec::<Run>::new()), 0);
    for _ in 0..rounds {
        let load = async |urls: &[String]| load(urls, key.trim(), connections, bytes, Duration::from_secs(secs)).await;
        let own = load(&ours).await?;
        all += own.trips;
        runs[0].push(own);
        // The rival keeps every task in memory, so each round has fresh ones.
        let (_rivals, urls): (Vec<_>, Vec<String>) = try_join_all([rival(), rival()]).await?.into_iter().unzip();
        runs[1].push(load(&urls[..1]).await?);
        runs[2].push(load(&urls).await?);
    }
    let used: Value = super::figures(&mut gateway.command("a2a usage")).await?;
    // Beside two records for each task it has the key's, and the skill's if the worker is on the same peer.
    let chain: Value = super::figures(&mut gateway.command("a2a ledger verify")).await?;
    ensure!(
        used["tasks"] == all && chain["records"] == 2 * all + 1 + usize::from(peers == 1),
        "the ledger does not hold all {all} tasks: {used} {chain}"
    );

    let rates = runs.each_ref().map(|runs| median(runs.iter().map(|run| run.per_second)));
    let names = [("gateway", "the gateway"), ("python", "the Python server"), ("two_pythons", "two Python servers")];
    for ((key, name), (runs, rate)) in names.into_iter().zip(runs.iter().zip(rates)) {
        report.figure(&format!("{key}_per_s"), &format!("{name}: round trips a second"), rate, Target::None);
        report.series(&format!("{key}_runs"), "  in each round", runs.iter().map(|run| run.per_second));
        report.figure(&format!("{key}_ms"), "  ms for one", median(runs.iter().map(|run| run.median_ms)), Target::None);
    }
    report.figure("ratio", "times the Python server's rate", rates[0] / rates[1], Target::AtLeast(5.0));
    report.figure("ratio_to_two", "times that of two, one for each core", rates[0] / rates[2], Target::None);
    report.figure(
        "peak_mib",
        "MiB in the gateway's peer, at its peak",
        gateway.probe()?.take_peak_mib()?,
        Target::None,
    );
    Ok(())
}

/// The official server, with uvloop and httptools, no authentication, and its tasks in memory.
async fn rival() -> Result<(Child, String)> {
    let sdk: PathBuf = crate::root().join("crates/aspace/tests/sdk");
    let mut command = Command::new(sdk.join(".venv-1.0/bin/python"));
    let spawned = command.arg("-B").arg(sdk.join("server.py")).stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let mut child =
        spawned.with_context(|| format!("cannot start the rival; run {}", sdk.join("install").display()))?;
    let line = BufReader::new(child.stdout.take().context("no pipe")?).lines().next_line().await?;
    Ok((child, serde_json::from_str(&line.context("the rival has failed")?)?))
}

async fn load(urls: &[String], key: &str, connections: usize, bytes: usize, span: Duration) -> Result<Run> {
    let began = Instant::now() + WARM_UP;
    let calls = (0..connections)
        .map(|it| converse(urls[it % urls.len()].trim_start_matches("http://"), key, bytes, began + span));
    let trips = try_join_all(calls).await?.concat();
    let measured: Vec<_> = trips.iter().filter(|(_, ended)| (began..began + span).contains(ended)).collect();
    ensure!(!measured.is_empty(), "no round trip ended in time");
    let median_ms = median(measured.iter().map(|(sent, ended)| (*ended - *sent).as_secs_f64() * 1e3));
    Ok(Run { per_second: measured.len() as f64 / span.as_secs_f64(), median_ms, trips: trips.len() })
}

/// Sends one message after another, checks each echo, and gives when each began and ended.
async fn converse(address: &str, key: &str, bytes: usize, until: Instant) -> Result<Vec<(Instant, Instant)>> {
    let (mut stream, mut trips) = (BufReader::new(TcpStream::connect(address).await?), Vec::new());
    stream.get_ref().set_nodelay(true)?;
    while Instant::now() < until {
        let (sent, id) = (Instant::now(), rand::random::<u64>().to_string());
        let text = id.clone() + &"x".repeat(bytes - id.len());
        let message = json!({ "messageId": id, "role": "ROLE_USER", "parts": [{ "text": text }] });
        let body =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": { "message": message } }).to_string();
        let head = format!(
            "POST / HTTP/1.1\r\nHost: {address}\r\nA2A-Version: 1.0\r\nX-API-Key: {key}\r\nContent-Type: application/json"
        );
        stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;

        let (mut line, mut answer) = (String::new(), Vec::new());
        while stream.read_line(&mut line).await? > 2 {
            if let Some(length) = std::mem::take(&mut line).strip_prefix("content-length:") {
                answer.resize(length.trim().parse()?, 0);
            }
        }
        stream.read_exact(&mut answer).await?;
        let answer: Value = serde_json::from_slice(&answer)?;
        let task = &answer["result"]["task"];
        let echoed =
            task["status"]["state"] == "TASK_STATE_COMPLETED" && task["artifacts"][0]["parts"][0]["text"] == text;
        ensure!(echoed, "a wrong answer: {:.300}", answer.to_string());
        trips.push((sent, Instant::now()));
    }
    Ok(trips)
}
