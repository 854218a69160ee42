//! The command line: a file for each command, and the only code that prints.

mod changes;
mod check_config;
mod cluster;
mod confirm;
mod delete;
mod diff;
mod doctor;
mod drill;
mod exec_child;
mod exit;
mod export;
mod fleet;
mod get;
mod hash_arg;
mod help;
mod history;
mod import;
mod keys;
mod keyspace_arg;
mod list;
mod logging;
mod manuals;
mod output;
mod period_arg;
mod pin;
mod point_arg;
mod progress;
mod prune;
mod recover;
mod report;
mod restore;
mod save;
mod scope_arg;
mod selection_arg;
mod session;
mod snapshot_arg;
mod status;
mod target_arg;
mod undelete;
mod verify;
mod verify_all;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{FromArgMatches, Parser, Subcommand};

use self::exit::Exit;
use self::logging::Audience;
use self::output::{Layout, Output};
use self::progress::Bars;
use self::session::Session;
use crate::model::PinState;
use crate::sys::{Instance, heap};
use crate::{config, supervisor};

const GLOBAL: &str = "Global options";

/// Scheduled, verified etcd snapshots, kept on disk and off-site.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[arg(long, short, global = true, help_heading = GLOBAL, env = "ETCD_SNAPSHOTD_CONFIG", value_name = "FILE")]
    #[arg(help = format!("The configuration file [default: {}]", config::DEFAULT_PATH))]
    config: Option<PathBuf>,
    /// Act for `etcd-snapshotd@NAME`, which backs up another etcd on this host
    #[arg(long, global = true, help_heading = GLOBAL, value_name = "NAME")]
    instance: Option<Instance>,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = GLOBAL)]
    json: bool,
    /// Also log each etcd member's answer, and each retry
    #[arg(long, short, global = true, help_heading = GLOBAL)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon, which takes snapshots on each job's schedule
    Run,
    /// Take one snapshot now
    Save(save::Args),
    /// Check older snapshots of any name, and copy them into a series
    Import(import::Args),
    /// Show what you would lose now; exit 1 if a backup is failing
    Status(status::Args),
    /// List the snapshots on disk and in every store
    List(list::Args),
    /// Test etcd, the disk and each store, and say how to fix a fault
    Doctor(Layout),
    /// Check the configuration offline, and show the settings in effect
    CheckConfig,
    /// Check a snapshot's hash and structure
    Verify(verify::Args),
    /// Test a restore, by starting a private etcd on a copy
    Drill(drill::Args),
    /// Sum up a period: recovery points, drills, and who did what
    Report(report::Args),
    /// Show every cluster in a store; exit 1 if one is stale
    Fleet(fleet::Args),
    /// Write an etcd data directory, from a snapshot or a point in time
    Restore(Box<restore::Args>),
    /// Put deleted or overwritten keys back into the running cluster
    Recover(recover::Args),
    /// Write a plain snapshot, as `etcdctl snapshot save` does
    Export(export::Args),
    /// Print Kubernetes objects as they were, with no API server
    Get(get::Args),
    /// List the keys of a snapshot, or sum them up by prefix
    Keys(keys::Args),
    /// Show which keys differ between two snapshots, revisions or times
    Diff(diff::Args),
    /// Show when keys were written or deleted, and who writes most
    Changes(changes::Args),
    /// Show when a key was created, changed and deleted
    History(history::Args),
    /// Protect a snapshot from retention, on every node
    Pin(pin::Args),
    /// Remove a snapshot's protection from retention
    Unpin(pin::Args),
    /// Apply retention, and say why each snapshot stays or goes
    Prune(prune::Args),
    /// Delete snapshots by name, or a whole series
    Delete(delete::Args),
    /// Put back what was deleted from a bucket that keeps versions
    Undelete(undelete::Args),
    /// Show, replace or restore etcd's members, or rebuild a node
    Cluster(cluster::Args),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manuals { folder: PathBuf },
    /// Keep a copy of the running member's executable for drills, if they need one
    #[command(hide = true)]
    KeepEtcd,
    /// Tell the unit's daemon to reload, and fail if it refuses
    #[command(hide = true)]
    AskToReload { pid: i32 },
    #[command(hide = true, alias = "tether")]
    ExecChild(exec_child::Args),
}

impl Cli {
    /// The commands that fit their results into 80 columns do the same with their messages.
    fn audience(&self) -> Audience {
        Audience::Person(match &self.command {
            Command::Run => return Audience::Log,
            _ if self.json => Layout::WIDE,
            Command::Status(status::Args { layout, .. })
            | Command::List(list::Args { layout, .. })
            | Command::Prune(prune::Args { layout, .. })
            | Command::Report(report::Args { layout, .. })
            | Command::Fleet(fleet::Args { layout, .. })
            | Command::Diff(diff::Args { layout, .. })
            | Command::Doctor(layout) => *layout,
            _ => Layout::WIDE,
        })
    }
}

impl Command {
    /// The commands that only read write to no store, not even the evidence that is waiting.
    fn may_change_something(&self) -> bool {
        match self {
            Self::Status(args) => args.acknowledge,
            Self::Verify(args) => args.repair,
            Self::Import(args) => !args.dry_run,
            Self::Cluster(args) => args.may_restore(),
            Self::Save(_)
            | Self::Drill(_)
            | Self::Restore(_)
            | Self::Recover(_)
            | Self::Pin(_)
            | Self::Unpin(_)
            | Self::Prune(_)
            | Self::Delete(_)
            | Self::Undelete(_) => true,
            _ => false,
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    heap::tune();
    let matches = help::grouped().get_matches();
    let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Some(instance) = cli.instance.take() {
        // A variable in the operator's shell names the plain service's file.
        if matches.value_source("config") != Some(ValueSource::CommandLine) {
            cli.config = Some(instance.config_path());
        }
        instance.make_current();
    }
    let bars = Bars::default();
    logging::install(cli.audience(), cli.verbose, bars.clone());

    let session = Session {
        config_path: cli.config,
        bars,
        output: if cli.json { Output::Json } else { Output::Text },
        evidence: OnceLock::new(),
    };
    let run = async {
        let sends_evidence = cli.command.may_change_something();
        let result = Box::pin(dispatch(cli.command, &session)).await;
        if let Some(evidence) = session.evidence.get().filter(|_| sends_evidence) {
            evidence.finish_command().await;
        }
        result
    };
    block_on(run).unwrap_or_else(|error| exit::report(&error)).into()
}

async fn dispatch(command: Command, session: &Session) -> anyhow::Result<Exit> {
    match command {
        Command::Run => {
            supervisor::supervise(session.config_path.clone()).await.map(|()| Exit::Done)
        }
        Command::Save(args) => save::run(args, session).await,
        Command::Import(args) => Box::pin(import::run(args, session)).await,
        Command::Fleet(args) => Box::pin(fleet::run(args, session)).await,
        Command::List(args) => list::run(args, session).await,
        Command::Prune(args) => prune::run(args, session).await,
        Command::Delete(args) => delete::run(args, session).await,
        Command::Undelete(args) => undelete::run(args, session).await,
        Command::Pin(args) => pin::run(args, PinState::Pinned, session).await,
        Command::Unpin(args) => pin::run(args, PinState::Unpinned, session).await,
        Command::Verify(args) => verify::run(args, session).await,
        Command::Drill(args) => Box::pin(drill::run(args, session)).await,
        Command::Report(args) => Box::pin(report::run(args, session)).await,
        Command::KeepEtcd => drill::keep_etcd(session),
        Command::AskToReload { pid } => supervisor::ask_to_reload(pid).await.map(|()| Exit::Done),
        Command::ExecChild(args) => exec_child::run(&args),
        Command::Status(args) => status::run(args, session).await,
        Command::CheckConfig => check_config::run(session),
        Command::Doctor(layout) => Box::pin(doctor::run(layout, session)).await,
        Command::Manuals { folder } => manuals::run(&folder),
        Command::Restore(args) => Box::pin(restore::run(*args, session)).await,
        Command::Export(args) => Box::pin(export::run(args, session)).await,
        Command::Get(args) => Box::pin(get::run(args, session)).await,
        Command::Keys(args) => Box::pin(keys::run(args, session)).await,
        Command::Diff(args) => Box::pin(diff::run(args, session)).await,
        Command::Changes(args) => Box::pin(changes::run(args, session)).await,
        Command::History(args) => Box::pin(history::run(args, session)).await,
        Command::Recover(args) => Box::pin(recover::run(args, session)).await,
        Command::Cluster(args) => Box::pin(cluster::run(args, session)).await,
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<Exit>>) -> anyhow::Result<Exit> {
    // The heavy work has threads of its own, so more of these would only cost memory.
    // An idle thread holds its stack and its share of the heap, so it ends soon.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_keep_alive(Duration::from_millis(100))
        .enable_all()
        .build()?;
    let result = runtime.block_on(Box::pin(command));
    // A thread that hangs on a dead disk or resolver must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}
