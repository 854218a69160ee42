//! Takes up a configuration: at the start, on a reload, and when another etcd is found.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;
use tracing::{error, info};

use super::Daemon;
use crate::model::StoreName;
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::supervisor::loader::{Loaded, Prepared};
use crate::supervisor::{job_queue, reload_answer};
use crate::sys::backoff::Backoff;
use crate::sys::text;

impl Daemon {
    /// Begins a reload, which ends in [`Self::on_loaded`]. The old settings hold until then.
    pub(super) fn reload(&mut self) {
        self.systemd.reloading();
        self.loader.reload(&self.settings);
    }

    pub(super) async fn on_loaded(&mut self, loaded: Loaded) {
        match loaded {
            Loaded::Reload(Ok(prepared)) => {
                self.adopt(prepared).await;
                self.refused_reload = None;
                info!("reloaded the configuration");
                self.systemd.ready();
                reload_answer::send(true);
            }
            Loaded::Reload(Err(error)) => {
                error!("refused to reload, and keeping the old configuration: {error:#}");
                self.refused_reload = Some(format!("{error:#}"));
                self.systemd.ready();
                reload_answer::send(false);
            }
            Loaded::Rediscovery(Ok(Some(prepared))) => self.adopt(prepared).await,
            Loaded::Rediscovery(Ok(None)) => {}
            Loaded::Rediscovery(Err(error)) => error!("{error:#}"),
        }
    }

    async fn adopt(&mut self, Prepared { document, settings, index }: Prepared) {
        self.document = document;
        self.flight.preemption.reloaded.cancel();
        self.plan(settings, &index).await;
    }

    pub(super) async fn plan(&mut self, settings: Arc<Settings>, index: &Index) {
        if let Some(local) = settings.discovered() {
            let endpoints: Vec<_> = local.endpoints.iter().map(ToString::to_string).collect();
            info!("using the etcd at {}, found in {}", endpoints.join(", "), local.source);
        }
        let (local, now) = (StoreName::local(), Timestamp::now());
        let jobs = settings.jobs.iter().map(|(name, job)| {
            let stores = text::list(settings.stores_of(name));
            info!(job = %name, "job {name}: \"{}\", {}, to {stores}", job.schedule, job.keep);
            let newest =
                index.newest_good(&settings, name, &local, now).map(|record| record.name.taken());
            job_queue::Job { name: name.clone(), schedule: job.schedule.clone(), newest }
        });
        self.queue.set_jobs(jobs.collect(), now);
        self.drills.plan(&settings, index);
        self.housekeeping = Backoff::default();
        self.housekeeping.retry_at = Some(Instant::now());
        self.changelog.adopt(&settings);
        self.evidence.adopt(&settings, index);
        // A run may have ended since `index` was read.
        self.index.refresh(&settings);
        self.settings = settings;
        self.on_index(index).await;
    }
}
