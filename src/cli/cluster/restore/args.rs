//! The flags of `cluster restore`.

use std::path::PathBuf;
use std::time::Duration;

use crate::cli::restore::peer;
use crate::cli::snapshot_arg::SnapshotArg;
use crate::cli::target_arg::TargetArg;
use crate::cluster::restore::{Host, Options, Phase, Reach, Ssh};
use crate::db::HashCheck;
use crate::model::PeerUrl;
use crate::restore::OldRevisions;
use crate::sys::text;

const NODES: &str = "The nodes";
const CHECKS: &str = "Checks";
const BY_HAND: &str = "One node at a time";
/// The flags that go on with a plan that exists.
const CONTINUING: [&str; 4] = ["resume", "undo", "plan", "serve"];
/// The arguments that only make a new plan.
const PLANNING: [&str; 13] = [
    "snapshot",
    "to_time",
    "to_revision",
    "job",
    "node",
    "cluster_id",
    "compact",
    "initial_cluster",
    "api_servers",
    "allow_suspect",
    "skip_hash_check",
    "dry_run",
    "write_plan",
];

#[derive(clap::Args)]
#[command(mut_arg("snapshot", |snapshot| {
    snapshot.required(false).required_unless_present_any(CONTINUING).default_value("latest").hide_default_value(true)
}))]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    #[command(flatten)]
    pub snapshot: SnapshotArg,
    #[command(flatten)]
    pub target: TargetArg,
    /// Check the backup and every node, show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
    /// Go on with the restore that was interrupted
    #[arg(long, conflicts_with_all = PLANNING, conflicts_with_all = ["undo", "plan"])]
    pub resume: bool,
    /// Return to the data from before the last restore
    #[arg(long, conflicts_with_all = PLANNING)]
    pub undo: bool,
    /// Keep only the live keys, without their history, so that the database fits etcd's quota
    #[arg(long)]
    compact: bool,
    /// How long to wait for each step, such as for etcd to start
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = text::parse_duration)]
    pub timeout: Duration,
    /// Where ssh finds a member [default: the host in its peer URL]
    #[arg(long, value_name = "NAME=HOST,...", value_delimiter = ',', value_parser = node, help_heading = NODES)]
    pub nodes: Vec<(String, Host)>,
    /// Leave out these members, which cannot be reached
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = NODES)]
    pub without: Vec<String>,
    /// The members, if their addresses differ from the backup's
    #[arg(long, value_name = "NAME=URL,...", value_delimiter = ',', value_parser = peer, help_heading = NODES)]
    initial_cluster: Vec<(String, PeerUrl)>,
    /// The machines that run an API server but no member
    #[arg(long, value_name = "HOST,...", value_delimiter = ',', conflicts_with = "write_plan", help_heading = NODES)]
    api_servers: Vec<Host>,
    /// The command that takes a host and a command to run there, such as "ssh -i KEY" [default: ssh]
    #[arg(long, value_name = "COMMAND", value_parser = words, help_heading = NODES)]
    ssh: Option<Words>,
    /// This program on the other nodes, such as "sudo etcd-snapshotd" [default: etcd-snapshotd]
    #[arg(long, value_name = "COMMAND", value_parser = words, help_heading = NODES)]
    remote_command: Option<Words>,
    /// Write the plan to a file, without ssh, and change nothing
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run", group = "by_hand", help_heading = BY_HAND)]
    pub write_plan: Option<PathBuf>,
    /// The plan for --phase or --undo, on this node alone
    #[arg(long, value_name = "FILE", conflicts_with_all = PLANNING, conflicts_with_all = ["without", "nodes"], group = "by_hand", help_heading = BY_HAND)]
    pub plan: Option<PathBuf>,
    /// The phase to run; finish each on every node before you begin the next
    #[arg(long, value_enum, requires = "plan", conflicts_with = "undo", help_heading = BY_HAND)]
    pub phase: Option<Phase>,
    /// The unencrypted database: --write-plan writes it, and the phase stage reads it instead of a store
    #[arg(long, value_name = "FILE", requires = "by_hand", help_heading = BY_HAND)]
    pub data: Option<PathBuf>,
    /// Run the phase swap or release without looking at the other members
    #[arg(long, requires = "phase", help_heading = BY_HAND)]
    pub skip_peer_check: bool,
    /// Take a snapshot that is marked suspect
    #[arg(long, help_heading = CHECKS)]
    allow_suspect: bool,
    /// Take a stopped member's member/snap/db, which has no hash; the structure is still checked
    #[arg(long, help_heading = CHECKS)]
    skip_hash_check: bool,
    /// Be the agent of a `cluster restore` on another node
    #[arg(long, hide = true)]
    pub serve: bool,
}

/// A command, split as a shell would split it. No shell runs it.
#[derive(Clone)]
struct Words(Vec<String>);

fn words(text: &str) -> Result<Words, &'static str> {
    let words = shlex::split(text).ok_or("a quote is not closed")?;
    if words.is_empty() { Err("it names no program") } else { Ok(Words(words)) }
}

fn node(text: &str) -> Result<(String, Host), String> {
    let (name, host) = text.split_once('=').ok_or("write it as NAME=HOST")?;
    Ok((name.trim().to_owned(), host.parse()?))
}

impl Args {
    pub fn ssh(&self) -> Ssh {
        let words = |given: &Option<Words>| given.clone().map(|Words(words)| words);
        Ssh { command: words(&self.ssh), remote_command: words(&self.remote_command) }
    }

    pub fn options(&self) -> Options {
        Options {
            from: self.snapshot.from.clone(),
            as_of: self.snapshot.as_of,
            history: OldRevisions::for_a_bump(self.compact),
            hash: HashCheck::unless(self.skip_hash_check),
            allow_suspect: self.allow_suspect,
            initial_cluster: self.initial_cluster.clone(),
            hosts: self.nodes.clone(),
            without: self.without.clone(),
            api_servers: self.api_servers.clone(),
            reach: if self.write_plan.is_some() { Reach::ThisNode } else { Reach::EveryNode },
            database: self.data.clone(),
        }
    }
}
