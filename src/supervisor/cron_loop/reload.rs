//! Takes up a configuration: at the start, on a reload, and when another etcd is found.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use jiff::Timestamp;
use tokio::time::Instant;
use tracing::{error, info};

use super::Daemon;
use crate::config::Config;
use crate::durable::blocking;
use crate::index::Catalog;
use crate::model::StoreName;
use crate::settings::Settings;
use crate::supervisor::backoff::Backoff;
use crate::supervisor::timetable;

pub(super) async fn load(path: Option<PathBuf>) -> anyhow::Result<Config> {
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

impl Daemon {
    async fn adopt(&mut self, config: Config) -> anyhow::Result<()> {
        self.plan(Arc::new(config.settings)).await?;
        self.document = config.document;
        Ok(())
    }

    /// Looks only at the local folder, so that a dead store cannot delay a start or a reload.
    pub(super) async fn plan(&mut self, settings: Arc<Settings>) -> anyhow::Result<()> {
        if let Some(local) = settings.discovered() {
            info!("using the etcd at {}, going by {}", local.endpoint, local.source);
        }
        let local = StoreName::local();
        let catalog = Catalog::open(Arc::clone(&settings)).await?;
        let index = catalog.reconcile_unless_changed(std::slice::from_ref(&local)).await.index;
        let now = Timestamp::now();
        let jobs = settings.jobs.iter().map(|(name, job)| {
            let stores = settings
                .stores_of(name)
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(", ");
            info!(job = %name, "job {name}: \"{}\", {}, to {stores}", job.schedule, job.keep);
            let newest =
                index.newest_good(&settings, name, &local, now).map(|record| record.name.taken());
            timetable::Job { name: name.clone(), schedule: job.schedule.clone(), newest }
        });
        self.timetable.set_jobs(jobs.collect(), now);
        self.drills.plan(&settings, &index).await;
        self.chores = Backoff::default();
        self.chores.retry_at = Some(Instant::now());
        self.changelog.adopt(&settings);
        self.settings = settings;
        self.read_index().await;
        Ok(())
    }

    pub(super) async fn reload(&mut self) {
        self.systemd.reloading();
        let reload = async {
            let config = load(self.config_path.clone()).await?;
            ensure!(
                config.settings.state_dir == self.settings.state_dir,
                "state_dir can only change with a restart"
            );
            self.adopt(config).await
        };
        self.refused_reload = reload.await.err().map(|error| format!("{error:#}"));
        if let Some(error) = &self.refused_reload {
            error!("refused to reload, and keeping the old configuration: {error}");
        } else {
            self.flight.cues.reloaded.cancel();
            info!("reloaded the configuration");
        }
        self.systemd.ready();
    }

    /// The service may have been enabled before `kubeadm init` gave it anything to find.
    pub(super) async fn rediscover(&mut self) -> anyhow::Result<()> {
        let Some(known) = self.settings.discovered() else { return Ok(()) };
        // Not the file, which somebody may be in the middle of editing.
        let document = self.document.clone();
        let config = blocking(move || Config::from_document(document)).await?;
        let found = &config.settings.local_etcd;
        // Another source may be another etcd, whose snapshots would push out the real ones.
        if found != known && (found.source == known.source || !self.has_snapshots) {
            self.adopt(config).await?;
        }
        Ok(())
    }
}
