//! The SNAPSHOT argument: a path, an exact name, or `latest`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use tracing::warn;

use super::exit::Usage;
use super::session::{self, Session};
use super::target_arg;
use crate::archive::Keys;
use crate::config;
use crate::db::Membership;
use crate::model::{JobName, NodeName, StoreName, Target};
use crate::repo::{Filter, Repository, Selector};
use crate::restore::resolve::{Place, ResolvedSnapshot, resolve_path};
use crate::restore::{Finder, Purpose};
use crate::sys::{signals, text};

const WHICH: &str = "Which snapshot";

#[derive(Clone, clap::Args)]
pub struct SnapshotArg {
    /// A path, an exact name, or "latest": this cluster's newest successful snapshot from any node
    pub snapshot: PathBuf,
    /// The store whose copy to read; the snapshot folder is called "local"
    #[arg(long, value_name = "STORE", help_heading = WHICH)]
    pub from: Option<StoreName>,
    /// Read only buckets with versions, as they were at this time
    #[arg(long, value_name = "TIME", value_parser = target_arg::timestamp, help_heading = WHICH)]
    pub as_of: Option<Timestamp>,
    /// With "latest": only this job's snapshots
    #[arg(long, help_heading = WHICH)]
    job: Option<JobName>,
    /// With "latest": only this node's snapshots
    #[arg(long, help_heading = WHICH)]
    pub node: Option<NodeName>,
    /// With "latest": which of several clusters in one folder, as `status` names them
    #[arg(long, value_name = "ID", help_heading = WHICH)]
    cluster_id: Option<String>,
    /// A file of age or SSH private keys, beside the configured ones; may be repeated
    #[arg(long, short, value_name = "FILE", help_heading = WHICH)]
    pub identity: Vec<PathBuf>,
    /// Read once, since the file may be a pipe.
    #[arg(skip)]
    keys: Arc<OnceLock<Arc<Keys>>>,
}

/// What the SNAPSHOT argument refers to.
pub enum SnapshotRef {
    File(PathBuf),
    Stored(Selector),
}

/// Turns SNAPSHOT into `--snapshot`, for a command whose own argument is something else.
pub fn as_option(snapshot: clap::Arg) -> clap::Arg {
    snapshot.long("snapshot").required(false).default_value("latest")
}

impl SnapshotArg {
    pub fn is_latest(&self) -> bool {
        self.snapshot.as_os_str() == "latest"
    }

    /// The snapshot that a plan names, with the keys and any store that this command was given.
    pub fn exactly(
        &self,
        snapshot: &str,
        from: Option<&StoreName>,
        as_of: Option<Timestamp>,
    ) -> Self {
        Self {
            snapshot: snapshot.into(),
            from: self.from.as_ref().or(from).cloned(),
            as_of: self.as_of.or(as_of),
            job: None,
            node: None,
            cluster_id: None,
            identity: self.identity.clone(),
            keys: Arc::clone(&self.keys),
        }
    }

    /// The arguments that give a suggested command the same private keys.
    pub fn identity_words(&self) -> impl Iterator<Item = String> {
        self.identity.iter().flat_map(|file| ["--identity".into(), text::absolute_path(file)])
    }

    /// The same, and the same backups to choose from.
    pub fn words(&self) -> impl Iterator<Item = String> {
        let flags = [
            self.from.as_ref().map(|store| format!("--from={store}")),
            self.as_of.map(|time| format!("--as-of={time}")),
            self.job.as_ref().map(|job| format!("--job={job}")),
            self.node.as_ref().map(|node| format!("--node={node}")),
            self.cluster_id.as_ref().map(|id| format!("--cluster-id={id}")),
        ];
        self.identity_words().chain(flags.into_iter().flatten())
    }

    /// Refuses `member/snap/db` for several members, since every host has a different file there.
    pub fn check_it_can_be_shared(&self, membership: &Membership) -> Result<(), Usage> {
        if membership.members().len() > 1 && self.snapshot.ends_with("member/snap/db") {
            let advice = "each member has its own member/snap/db, so they would diverge; copy this one to a path of its own, the same on every member, and restore that";
            return Err(Usage(advice.to_owned()));
        }
        Ok(())
    }

    pub fn reference(&self) -> Result<SnapshotRef, Usage> {
        if self.is_latest() {
            return Ok(SnapshotRef::Stored(Selector::Latest(Filter {
                job: self.job.clone(),
                node: self.node.clone(),
                cluster_id: self.cluster_id.as_ref().map(|id| id.trim().to_lowercase()),
            })));
        }
        if self.job.is_some() || self.node.is_some() || self.cluster_id.is_some() {
            return Err(Usage("--cluster-id, --job and --node only narrow \"latest\"".to_owned()));
        }
        let flag = self.from.as_ref().map(|_| "--from").or(self.as_of.map(|_| "--as-of"));
        match (self.snapshot.to_str().unwrap_or_default().parse(), flag) {
            (Ok(name), flag) if flag.is_some() || !self.snapshot.exists() => {
                Ok(SnapshotRef::Stored(Selector::Named(name)))
            }
            (Err(error), Some(flag)) => {
                Err(Usage(format!("{flag} needs a name or \"latest\": {error}")))
            }
            _ => Ok(SnapshotRef::File(self.snapshot.clone())),
        }
    }

    pub fn keys(&self, repo: Option<&Repository>) -> Result<Arc<Keys>, Usage> {
        if let Some(keys) = self.keys.get() {
            return Ok(Arc::clone(keys));
        }
        let keys = session::keys(&self.identity, repo)?;
        Ok(Arc::clone(self.keys.get_or_init(|| keys)))
    }

    /// The stores, as they are or as `--as-of` asks. It fails if `--from` names none of them.
    pub async fn repo(&self, session: &Session) -> anyhow::Result<Repository> {
        session.repo_as_of(self.as_of, self.from.as_ref()).await
    }

    pub async fn resolve(&self, session: &Session) -> anyhow::Result<ResolvedSnapshot> {
        match self.reference()? {
            SnapshotRef::File(path) => {
                let repo = optional_repo(session).await;
                Ok(ResolvedSnapshot {
                    keys: self.keys(repo.as_ref())?,
                    place: resolve_path(&path, repo).await,
                    after_base: None,
                })
            }
            SnapshotRef::Stored(selector) => {
                let repo = self.repo(session).await?;
                let keys = self.keys(Some(&repo))?;
                let copy = selector.find(&repo, self.from.as_ref()).await?;
                Ok(ResolvedSnapshot {
                    place: Place::Stored(Box::new(copy), repo),
                    keys,
                    after_base: None,
                })
            }
        }
    }

    /// Finds the snapshot, and with a target also the part of the change log to replay onto it.
    pub async fn resolve_at(
        &self,
        target: Option<Target>,
        purpose: Purpose,
        session: &Session,
    ) -> anyhow::Result<ResolvedSnapshot> {
        let Some(target) = target else { return self.resolve(session).await };
        let local = StoreName::local();
        let (selector, from) = match self.reference()? {
            SnapshotRef::Stored(selector) => (selector, self.from.as_ref()),
            SnapshotRef::File(_) => {
                let resolved = self.resolve(session).await?;
                match resolved.record() {
                    Some(record) => (
                        Selector::Named(record.name.clone()),
                        resolved.store_if_ambiguous().await.and(Some(&local)),
                    ),
                    None if purpose.old_revision(target).is_some() => return Ok(resolved),
                    None => {
                        let advice = format!(
                            "a path has no change log to follow to {target}; give a snapshot's name, or \"latest\""
                        );
                        return Err(Usage(advice).into());
                    }
                }
            }
        };
        let repo = self.repo(session).await?;
        let keys = self.keys(Some(&repo))?;
        let finder = Finder { repo: &repo, keys: &keys, from, progress: &session.bars };
        let (stop, find) =
            (signals::cancel_on_termination()?, finder.base_for(&selector, target, purpose));
        let (base, after_base) = signals::unless_stopped(&stop, find).await?;
        Ok(ResolvedSnapshot { place: Place::Stored(Box::new(base), repo), keys, after_base })
    }
}

async fn optional_repo(session: &Session) -> Option<Repository> {
    if !session.config_path.as_deref().unwrap_or(Path::new(config::DEFAULT_PATH)).exists() {
        return None;
    }
    session
        .repo()
        .await
        .inspect_err(|error| {
            warn!("continuing without the configuration, which a path does not need: {error:#}");
        })
        .ok()
}
