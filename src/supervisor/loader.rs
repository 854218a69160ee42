//! Reads all that a configuration needs from the disk, so that the loop can take it up at once.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use tokio::task::JoinSet;
use tracing::{error, info, warn};

use crate::config::{Config, Document};
use crate::drill;
use crate::evidence::Actor;
use crate::model::StoreName;
use crate::repo::Repository;
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::sys::task::{blocking, next_ended};
use crate::sys::text;

/// After this, the index is taken as it was last written.
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(5);

/// A configuration, and the index as it sees it.
pub struct Prepared {
    pub document: Document,
    pub settings: Arc<Settings>,
    pub index: Index,
}

/// What a [`Loader`] has found.
pub enum Loaded {
    Reload(anyhow::Result<Prepared>),
    /// `None` if the etcd to use is still the same.
    Rediscovery(anyhow::Result<Option<Prepared>>),
}

/// Runs one reload or rediscovery at a time, in a task.
pub struct Loader {
    path: Option<PathBuf>,
    task: JoinSet<Loaded>,
}

impl Loader {
    /// `path` is the configuration file, unless that is the default one.
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, task: JoinSet::new() }
    }

    /// Starts to read the file again. Whatever was under way is dropped, since it read an older one.
    pub fn reload(&mut self, current: &Settings) {
        let (path, state_dir) = (self.path.clone(), current.state_dir.clone());
        let reload = async move {
            let config = load(path).await?;
            ensure!(
                config.settings.state_dir == state_dir,
                "state_dir can only change with a restart"
            );
            prepare(config).await
        };
        self.task = JoinSet::new();
        self.task.spawn(async { Loaded::Reload(reload.await) });
    }

    /// Starts to look for the local etcd again, if it was discovered and nothing is under way.
    /// The service may have been enabled before `kubeadm init` gave it anything to find.
    pub fn rediscover(&mut self, document: &Document, current: &Settings, has_snapshots: bool) {
        let Some(known) = current.discovered().filter(|_| self.task.is_empty()) else { return };
        // Not the file, which somebody may be in the middle of editing.
        let (document, known) = (document.clone(), known.clone());
        let rediscover = async move {
            let config = blocking(move || Config::from_document(document)).await?;
            let found = &config.settings.local_etcd;
            // Another source may be another etcd, whose snapshots would push out the real ones.
            if *found == known || (found.source != known.source && has_snapshots) {
                return Ok(None);
            }
            prepare(config).await.map(Some)
        };
        self.task.spawn(async { Loaded::Rediscovery(rediscover.await) });
    }

    /// Resolves when the task has ended, and never if there is none.
    pub async fn loaded(&mut self) -> Loaded {
        next_ended(&mut self.task).await
    }
}

/// Reads and checks the configuration, and logs its advice.
pub async fn load(path: Option<PathBuf>) -> anyhow::Result<Config> {
    blocking(move || {
        let config = Config::load(path.as_deref())?;
        config.check_files()?;
        config.check_sandbox()?;
        if let Err(error) = config.check_sandbox_for_extras() {
            error!("{error}");
        }
        // Advice, which must not fill `journalctl -p warning` on a node that works as it was told to.
        for warning in config.warnings(Timestamp::now()) {
            info!("note: {warning}");
        }
        Ok(config)
    })
    .await
}

/// Reconciles the index and removes what killed drills left. It looks only at the local folder, so
/// that a dead store cannot delay a start or a reload.
pub async fn prepare(config: Config) -> anyhow::Result<Prepared> {
    let settings = Arc::new(Settings { actor: Actor::Daemon, ..config.settings });
    let local = [StoreName::local()];
    let repo = Repository::open(Arc::clone(&settings)).await?;
    let reconcile = repo.reconcile_unless_changed(&local);
    let index = if let Ok(found) = tokio::time::timeout(RECONCILE_TIMEOUT, reconcile).await {
        found.index
    } else {
        warn!(
            "the index was not updated within {}; if a suspended command holds index.lock, resume or end it, since runs wait for it",
            text::duration(RECONCILE_TIMEOUT)
        );
        // Not the first `Repository`, whose reads wait for its write.
        Repository::open(Arc::clone(&settings)).await?.index().await
    };
    let folder = settings.scratch_dir.clone();
    if let Err(error) = blocking(move || drill::sweep(&folder)).await {
        warn!("{error}");
    }
    Ok(Prepared { document: config.document, settings, index })
}
