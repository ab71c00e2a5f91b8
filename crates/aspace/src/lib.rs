//! The `aspace` command. `up` runs a peer; the other commands reach it through a socket in its home.

mod a2a;
mod args;
mod backup;
mod beacon;
mod client;
mod control;
mod deciding;
mod demo;
mod doctor;
mod entries;
mod find;
mod lines;
mod mcp;
mod messages;
mod parsers;
mod program;
mod progress;
mod reaper;
mod signals;
mod socket;
mod status;
mod stream;
mod token;
mod trust;
mod up;
mod visit;
mod work;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};

use agentspaces::ops::{Request, Targets};
use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;

use crate::args::{Args, Command};
use crate::program::Dialect;
use crate::socket::Caller;
pub use crate::up::ticket;
use crate::work::Work;

/// Runs the command, whose name is the first of `args`, and gives its exit code. It takes over the process's signals.
///
/// Where the process is not `aspace` itself, `launcher` is the program and arguments that run this command again.
pub fn main(args: Vec<OsString>, launcher: Vec<OsString>) -> u8 {
    _ = reaper::LAUNCHER.set(launcher);
    let args = match Args::try_parse_from(&args) {
        Ok(args) => args,
        Err(error) if !error.use_stderr() || args.len() == 1 => error.exit(),
        Err(error) => {
            let text = error.to_string();
            let cause =
                text.split("\nUsage:").flat_map(|it| it.split("\nFor more information")).next().unwrap_or_default();
            note(&format!(
                "{}; see `aspace --help`",
                cause.trim_start_matches("error: ").split_whitespace().collect::<Vec<_>>().join(" ")
            ));
            return 2;
        }
    };
    match run(args) {
        Ok(()) => 0,
        // Whoever read our output has had enough, as `head` does.
        Err(error) if error.downcast_ref::<client::OutputClosed>().is_some() => 141,
        Err(error) => {
            note(&format!("{error:#}"));
            1
        }
    }
}

fn run(Args { home, agent, command }: Args) -> Result<()> {
    let default_home = || Some(directories::ProjectDirs::from("", "", "aspace")?.data_dir().into());
    let home = home.or_else(default_home).context("this system has no data directory; give one with --home");
    let caller = home.map(|home| Caller { home, agent: agent.clone() });
    let hosts_peer = matches!(command, Command::Up(_) | Command::Demo | Command::Work(Work { join: Some(_), .. }));
    let runtime =
        if hosts_peer { Builder::new_multi_thread() } else { Builder::new_current_thread() }.enable_all().build()?;
    let done = runtime.block_on(async {
        match command {
            Command::Up(up) => up::run(&caller?.home, up).await,
            Command::Wait { timeout } => socket::wait(&caller?.home, timeout).await,
            Command::Reap { mark } => {
                reaper::run(&mark);
                Ok(())
            }
            Command::Deciding(deciding) => client::stream(&caller?, deciding.request()?, None).await,
            Command::Control(control) => client::stream(&caller?, control.request(), None).await,
            Command::A2a(a2a) => a2a::run(&caller?, a2a).await,
            Command::Mcp(mcp) => mcp.run(&caller?).await,
            Command::Beacon(beacon) => beacon.run(&caller?).await,
            Command::Doctor(doctor) => doctor.run(&caller?).await,
            Command::Backup { file } => backup::back_up(&caller?, &file).await,
            Command::Restore { file } => backup::restore(&caller?.home, &file).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Args::command(), "aspace", &mut script);
                client::print(&String::from_utf8(script)?)
            }
            Command::Token(token) => token.run(&caller?).await,
            Command::Demo => demo::run().await,
            Command::Invite { expires, fleet, delegate, peer } => {
                let ticket: String = client::ask(&caller?, Request::Invite { expires, fleet, delegate }).await?;
                match peer {
                    Some(peer) => client::print(&up::ticket(&ticket)?.credential(&peer)),
                    None => trust::print_secret(&ticket),
                }
            }
            Command::Revoke(revoke) => client::stream(&caller?, revoke.request()?, None).await,
            Command::Permit(permit) => client::stream(&caller?, permit.request(), None).await,
            Command::Rotate => client::stream(&caller?, Request::Rotate, None).await,
            Command::Id => trust::identify(&caller?.home),
            Command::Write(entries) => {
                client::stream(&caller?, Request::Write(entries.writing()), Some(entries.json)).await
            }
            Command::Call { entries, timeout } => {
                client::stream(&caller?, Request::Call { writing: entries.writing(), timeout }, Some(entries.json))
                    .await
            }
            Command::Read(read) => client::stream(&caller?, read.request(), None).await,
            Command::Watch { space } => client::stream(&caller?, Request::Watch { space }, None).await,
            Command::Work(mut work) => match work.join.take() {
                Some(ticket) => visit::run(&ticket, agent, work).await,
                None => work::run(&caller?, Request::Work(work.working()), work.running, Dialect::Json).await,
            },
            Command::Results { space, batch, timeout } => {
                client::stream(&caller?, Request::Results { space, batch, timeout }, None).await
            }
            Command::Show { id } => client::stream(&caller?, Request::Show(id), None).await,
            Command::Dead { space } => client::stream(&caller?, Request::Dead { space }, None).await,
            Command::Cancel(tasks) => steer(&caller?, Request::Cancel, tasks.targets()).await,
            Command::Retry(tasks) => steer(&caller?, Request::Retry, tasks.targets()).await,
            Command::Limit(limit) => client::stream(&caller?, limit.request(), None).await,
            Command::Find(find) => client::stream(&caller?, find.request()?, None).await,
            Command::Status { json: true } => client::stream(&caller?, Request::Status, None).await,
            Command::Status { json: false } => {
                client::print(&client::ask::<status::Status>(&caller?, Request::Status).await?)
            }
        }
    });
    // A read of standard input cannot be interrupted, and must not keep the process alive.
    runtime.shutdown_background();
    done
}

async fn steer(caller: &Caller, request: fn(Targets) -> Request, targets: Targets) -> Result<()> {
    let from_input = targets == Targets::Lines;
    ensure!(
        !from_input || !std::io::stdin().is_terminal(),
        "name the tasks: an id, --batch NAME, or ids on standard input"
    );
    client::stream(caller, request(targets), from_input.then_some(None)).await
}

/// Tells the person one line. Control characters in it, which may be a peer's, are shown and not obeyed.
fn note(text: &str) {
    _ = std::io::stderr().write_all(format!("aspace: {}\n", printable(&trust::redact(text))).as_bytes());
}

fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}
