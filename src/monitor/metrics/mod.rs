//! Prometheus metrics, by HTTP and as a textfile. They are read from the index, so they survive
//! restarts, and count what commands did too.

mod listener;
mod render;

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use anyhow::ensure;
use jiff::Timestamp;

pub use self::listener::serve;
use super::health::Report;
use crate::repo::{IndexState, Repository};
use crate::settings::Settings;
use crate::sys::durable::{self, IoContext, Staged};
use crate::sys::task::blocking;

/// What the daemon knows that the index file does not.
#[derive(Clone)]
pub struct View {
    pub settings: Arc<Settings>,
    pub index: IndexState,
    pub is_daemon_running: bool,
}

struct Sample {
    report: Report,
    text: String,
}

impl View {
    async fn sample(&self) -> anyhow::Result<Sample> {
        self.sample_of(&Repository::open(Arc::clone(&self.settings)).await?).await
    }

    async fn sample_of(&self, repo: &Repository) -> anyhow::Result<Sample> {
        let index = repo.with_local_listing().await;
        let report = Report::new(&index, self.index, &self.settings, Timestamp::now());
        Ok(Sample { text: render::render(&report, &index, self)?, report })
    }

    /// Does nothing unless one is configured. A repository that is open saves reading the index again.
    pub async fn write_textfile(&self, open: Option<&Repository>) -> anyhow::Result<()> {
        let Some(path) = self.settings.metrics.textfile.clone() else { return Ok(()) };
        let text = match open {
            Some(repo) => self.sample_of(repo).await?.text,
            None => self.sample().await?.text,
        };
        blocking(move || {
            // One that we made would be closed to node_exporter.
            let folder = durable::parent(&path);
            ensure!(
                folder.is_dir(),
                "cannot write the metrics: {} does not exist; create it",
                folder.display()
            );
            let mut staged = Staged::new(&path)?;
            staged.write_all(text.as_bytes())?;
            staged.file().set_permissions(Permissions::from_mode(0o644)).cannot("write", &path)?;
            Ok(staged.publish()?)
        })
        .await
    }
}
