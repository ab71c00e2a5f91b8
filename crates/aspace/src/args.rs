//! The command line: its commands, and the options of `up`. Other commands have theirs in their own modules.

use std::path::PathBuf;
use std::time::Duration;

use agentspaces::space::EntryId;
use agentspaces::wire::ad::Endpoint;
use agentspaces::wire::{GroupId, PeerId};
use agentspaces::{Profile, Role};
use clap::{ArgGroup, Parser, Subcommand};

use crate::a2a::A2a;
use crate::beacon::Beacon;
use crate::control::Control;
use crate::deciding::Deciding;
use crate::doctor::Doctor;
use crate::entries::{Entries, Limit, Read, Tasks};
use crate::find::Find;
use crate::mcp::Mcp;
use crate::parsers::{duration, entry_id, group_id, peer_id, positive, role};
use crate::token::Token;
use crate::trust::{Permit, Revoke};
use crate::work::Work;

/// A peer-to-peer fabric for agents' work: post tasks, do them and read the results, with no broker.
///
/// Data goes to standard output as JSON Lines. Durations read 500ms, 10m, 7d.
#[derive(Parser)]
#[command(name = "aspace", version)]
pub(crate) struct Args {
    /// The directory that holds the peer's keys, store and aspace.toml [default: the platform's data directory]
    #[arg(long, global = true, env = "ASPACE_HOME", value_name = "DIR")]
    pub(crate) home: Option<PathBuf>,
    /// Act as this agent of the peer [default: main]
    #[arg(long, global = true, env = "ASPACE_AGENT", value_name = "NAME")]
    pub(crate) agent: Option<String>,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a peer. A new home founds an invite-only group; a used one resumes its group
    Up(Up),
    /// Wait until the home's peer is ready, as a script must after `aspace up &`
    Wait {
        /// Give up after this long
        #[arg(long, default_value = "2m", value_parser = duration)]
        timeout: Duration,
    },
    /// Print a ticket with which one peer can join
    Invite {
        /// How long the ticket admits newcomers
        #[arg(long, default_value = "24h", value_parser = positive)]
        expires: Duration,
        /// Admit any number of peers
        #[arg(long)]
        fleet: bool,
        /// Let the holder invite others
        #[arg(long)]
        delegate: bool,
        /// Print a credential for the peer with this id instead. It holds no address, and is no secret
        #[arg(long = "for", value_name = "PEER", conflicts_with_all = ["fleet", "delegate"], value_parser = peer_id)]
        peer: Option<PeerId>,
    },
    /// Remove a member for good, and close its ticket to newcomers; or revoke an agent, a key, a ticket or a certificate
    Revoke(Revoke),
    /// Admit an agent to a space whose admission is by credential
    Permit(Permit),
    /// Mint a new content key, and have the members seal with it
    Rotate,
    /// Print the home's peer id, its public key and its DID, making the keys if it has none
    Id,
    /// Write entries, and print each one's id once it is durable
    Write(Entries),
    /// Print every available entry that matches
    Read(Read),
    /// Run a program once per task: the entry on standard input, the result on standard output
    ///
    /// Exit 0 completes the task, 75 defers it, 65 fails it for good, and any other spends an attempt.
    /// The program gets ASPACE_HOME, ASPACE_TASK, ASPACE_ATTEMPT and ASPACE_EPOCH. It saves its progress by writing a
    /// line of JSON to the path in ASPACE_SAVE, and its next attempt gets the last such line in ASPACE_PROGRESS.
    ///
    /// With --stream the program starts once, and prints and flushes one line of JSON for each line that it reads.
    Work(Work),
    /// Write tasks and print their results, one line out for each line in
    Call {
        #[command(flatten)]
        entries: Entries,
        /// Give up waiting for a result after this long [default: never]
        #[arg(long, value_parser = duration)]
        timeout: Option<Duration>,
    },
    /// Print a batch's outcomes as `call` would, from any peer
    Results {
        /// The space's name
        space: String,
        /// The batch's name
        #[arg(long, value_name = "NAME")]
        batch: String,
        /// Give up waiting for unfinished tasks after this long [default: never]
        #[arg(long, value_parser = duration)]
        timeout: Option<Duration>,
    },
    /// Print a task's state, why it waits, and its signed history
    Show {
        /// The task's id
        #[arg(value_parser = entry_id)]
        id: EntryId,
    },
    /// Cancel tasks, and stop the programs that run them
    Cancel(Tasks),
    /// Print the dead letters that have not been retried, with each attempt's error
    Dead {
        /// The space's name
        space: String,
    },
    /// Run dead, cancelled or expired tasks again
    Retry(Tasks),
    /// Print a space's fleet-wide limits, after setting one
    Limit(Limit),
    #[command(flatten)]
    Control(Control),
    /// Print the advertisements that best answer a question, or those of a kind
    ///
    /// `aspace find "who can summarise PDFs?"` ranks agents, assets, capabilities and spaces by meaning.
    ///
    /// `aspace find KIND [FIELD=TEXT]...` lists those whose fields have these texts. A kind is one of peer, group,
    /// space, capability, agent, asset.
    Find(Find),
    /// Print a space's events as they happen
    Watch {
        /// The space's name
        space: String,
    },
    /// Show the members, spaces and workers
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Serve the signed document through which others find the group, and print its DNS records
    ///
    /// It publishes the running peer's live view until it is stopped. It never changes DNS.
    Beacon(Beacon),
    /// Say why this home's peer cannot join its group, or reach a member or an address
    ///
    /// It checks locators, name, port, TLS, group, clock and ticket. For a peer that cannot start, give the options that
    /// `up` was given. It uses up no ticket.
    Doctor(Doctor),
    #[command(flatten)]
    Deciding(Deciding),
    /// Print a bearer token for the HTTP API, with which its holder can read, write, take and complete
    ///
    /// Its holder acts as this peer's agent, or the one named with --agent. It outlasts a restart.
    Token(Token),
    /// Serve other parties' agents, and call theirs
    A2a(A2a),
    /// Write the home's keys, settings and store to one file, whether or not its peer is running
    Backup {
        /// The file, or - for standard output. It holds the peer's secret key
        file: PathBuf,
    },
    /// Make a new home from a backup
    Restore {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Print a script that completes these commands in a shell
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
    /// Let a model use the fleet: an MCP server on standard input and output, which acts as the agent `mcp` by default
    Mcp(Mcp),
    /// Run a whole fleet on this machine, with nothing to set up
    Demo,
    /// Kill the processes that a `work` command leaves behind
    #[command(hide = true)]
    Reap { mark: String },
}

#[derive(clap::Args)]
pub(crate) struct Up {
    /// Listen here; repeatable [default: as last time, or tls://127.0.0.1:0]
    #[arg(long, value_name = "URL")]
    pub(crate) listen: Vec<String>,
    /// Have others dial this address in place of those listened on; repeatable
    #[arg(long, value_name = "URL")]
    pub(crate) advertise: Vec<String>,
    /// Offer the group this service, relay or rendezvous; repeatable
    #[arg(long, value_name = "ROLE", value_parser = role)]
    pub(crate) role: Vec<Role>,
    /// Listen nowhere
    #[arg(long, conflicts_with_all = ["listen", "advertise", "role"])]
    pub(crate) dial_only: bool,
    #[command(flatten)]
    pub(crate) way_in: WayIn,
    /// In a new home, found a group of this name, whatever locators are set [default: fleet]
    #[arg(long, value_name = "NAME", conflicts_with = "sought")]
    pub(crate) found: Option<String>,
    /// Let a text-founded group, which anyone can join, listen beyond loopback
    #[arg(long)]
    pub(crate) open: bool,
    /// Speak wire 3 with no extensions, as peers in other languages do
    #[arg(long)]
    pub(crate) plain: bool,
    /// dev-local, mtls, mtls-oidc or zero-trust [default: as last time]
    #[arg(long, value_name = "NAME")]
    pub(crate) profile: Option<Profile>,
    /// Also serve the HTTP API and the console here, such as 127.0.0.1:7470
    #[arg(long, value_name = "ADDR")]
    pub(crate) http: Option<String>,
    /// The HTTP API is behind a proxy, which callers reach at this URL
    #[arg(long, value_name = "URL")]
    pub(crate) http_proxy: Option<String>,
    /// Have the HTTP API refuse whatever would change anything
    #[arg(long)]
    pub(crate) http_read_only: bool,
    /// Also serve the A2A gateway here, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDR")]
    pub(crate) a2a: Option<String>,
    /// The gateway is behind a proxy, which callers reach at this URL
    #[arg(long, value_name = "URL")]
    pub(crate) a2a_proxy: Option<String>,
}

/// Which group to join, and where to look for it.
#[derive(Default, PartialEq, clap::Args)]
#[command(group = ArgGroup::new("known").args(["join", "founding", "group"]))]
#[command(group = ArgGroup::new("sought").args(["join", "founding", "group", "locate", "credential"]).multiple(true))]
pub(crate) struct WayIn {
    /// Join with a ticket from `aspace invite`, or with the one in @FILE, which may be replaced later
    #[arg(long, value_name = "TICKET")]
    pub(crate) join: Option<String>,
    /// Join the open group founded by this text
    #[arg(long, value_name = "TEXT")]
    pub(crate) founding: Option<String>,
    /// Join a signed group by its id: an open one, one that admits by token, or one that --credential is for
    #[arg(long, value_name = "ID", value_parser = group_id)]
    pub(crate) group: Option<GroupId>,
    /// Look for the group of this name, in DNS or with the locators in aspace.toml, and join it
    #[arg(long, value_name = "NAME")]
    pub(crate) locate: Option<String>,
    /// Look in this domain's DNS [default: as last time, AGENTSPACES_DOMAIN, or the host's search list]
    #[arg(long)]
    pub(crate) domain: Option<String>,
    /// Present this credential from `aspace invite --for`, or the one in @FILE
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["join", "founding"])]
    pub(crate) credential: Option<String>,
    /// An address at which a member listens; repeatable
    #[arg(long, value_name = "URL", requires = "sought")]
    pub(crate) seed: Vec<Endpoint>,
}
