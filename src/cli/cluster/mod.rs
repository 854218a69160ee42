//! `cluster`

mod join;
mod members;
mod rebuild;
mod remove_dead;
mod restore;
mod update_peer_urls;

use std::path::Path;
use std::time::Duration;

use tracing::warn;

use self::members::View;
use super::exit::{Exit, Usage};
use super::session::Session;
use crate::etcd::Endpoint;
use crate::monitor::wrong_cluster;
use crate::repo::Repository;
use crate::settings::Settings;
use crate::sys::{Instance, PROGRAM, text};

#[derive(clap::Args)]
pub struct Args {
    /// Ask these members instead of the configured ones
    #[arg(long, global = true, value_name = "URL,...", value_delimiter = ',')]
    endpoints: Vec<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each member's health; exit 1 if one is unhealthy or an alarm is raised
    Health {
        /// Wait up to this long for every member to be healthy
        #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
        wait: Option<Duration>,
    },
    /// Show each member, with its ID and addresses
    Members,
    /// Bring this node back as a new member of a cluster that has a quorum
    Join(join::Args),
    /// Restore every member, from one terminal
    Restore(Box<restore::Args>),
    /// Make this blank machine the first control-plane node again
    Rebuild(Box<rebuild::Args>),
    /// On the leader, remove members that are not expected and stay unreachable
    RemoveDead(remove_dead::Args),
    /// Change a member's peer URLs, for a move to TLS or a new address
    UpdatePeerUrls(update_peer_urls::Args),
}

impl Args {
    pub fn may_restore(&self) -> bool {
        matches!(self.command, Command::Restore(_) | Command::Rebuild(_))
    }
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let controls_etcd =
        args.may_restore() || matches!(&args.command, Command::Join(it) if it.apply);
    if controls_etcd && Instance::current().is_some() {
        return Err(Usage(format!(
            "this would stop and start the host's main etcd, and not the instance's; stop that one yourself, and use `{PROGRAM} restore` or `cluster join` without --apply"
        )).into());
    }
    let config = session.config()?;
    // A blank machine has no certificates yet.
    if !matches!(args.command, Command::Rebuild(_)) {
        config.check_etcd_files()?;
    }
    let mut etcd = config.settings.etcd.clone();
    if !args.endpoints.is_empty() {
        let endpoints =
            Endpoint::parse_all(&args.endpoints, etcd.default_security(), Path::new("."));
        etcd.endpoints = endpoints.map_err(|problem| Usage(format!("--endpoints: {problem}")))?;
    }
    match args.command {
        Command::Health { wait } => {
            if let Some(time) = wait {
                members::wait_until_healthy(&etcd, time).await;
            }
            // Other endpoints may well be of another cluster.
            let wrong = if args.endpoints.is_empty() {
                check_the_cluster(config.settings).await
            } else {
                None
            };
            members::run(View::Health, &etcd, wrong, session).await
        }
        Command::Members => members::run(View::Members, &etcd, None, session).await,
        Command::Join(args) => Box::pin(join::run(args, &config.settings, &etcd, session)).await,
        Command::Restore(_) | Command::Rebuild(_) if !args.endpoints.is_empty() => {
            Err(Usage("this command takes no --endpoints: it finds the members itself".to_owned())
                .into())
        }
        Command::Restore(args) => Box::pin(restore::run(*args, config.settings, session)).await,
        Command::Rebuild(args) => Box::pin(rebuild::run(*args, &config.settings, session)).await,
        Command::RemoveDead(args) => remove_dead::run(args, &etcd, session).await,
        Command::UpdatePeerUrls(args) => update_peer_urls::run(args, &etcd, session).await,
    }
}

/// Goes by the index and the local folder, so that no store has to be up.
async fn check_the_cluster(settings: Settings) -> Option<String> {
    let repo = Repository::open(settings.into()).await;
    let repo =
        repo.inspect_err(|error| warn!("cannot compare etcd with its backups: {error:#}")).ok()?;
    let sign = wrong_cluster::check(repo.settings(), &repo.with_local_listing().await).await?;
    Some(format!("{sign}; {}", wrong_cluster::fix()))
}
