//! Counts skipped slots in the index, in a task of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::task::JoinSet;
use tracing::{error, warn};

use crate::model::JobName;
use crate::repo::Repository;
use crate::repo::index::Event;
use crate::settings::Settings;
use crate::sys::task::next_ended;

/// Counts skipped slots in the index. It makes one write at a time, so a locked index blocks only one
/// thread.
#[derive(Default)]
pub struct Skips {
    unwritten: BTreeMap<JobName, u64>,
    task: JoinSet<()>,
}

impl Skips {
    /// Logs a skipped slot, and leaves it for [`Self::write`].
    pub fn add(&mut self, job: JobName) {
        warn!(%job, "job {job}: skipped a slot, because its previous run has not finished");
        *self.unwritten.entry(job).or_default() += 1;
    }

    /// Starts to write what was added, unless an earlier write is still under way.
    pub fn write(&mut self, settings: &Arc<Settings>) {
        if self.task.is_empty() && !self.unwritten.is_empty() {
            self.task.spawn(count(Arc::clone(settings), std::mem::take(&mut self.unwritten)));
        }
    }

    /// Resolves when the write that is under way has ended, and never if there is none.
    pub async fn written(&mut self) {
        next_ended(&mut self.task).await;
    }

    /// Waits until all is written.
    pub async fn stop(&mut self, settings: &Arc<Settings>) {
        self.write(settings);
        while !self.task.is_empty() {
            self.written().await;
            self.write(settings);
        }
    }
}

async fn count(settings: Arc<Settings>, skips: BTreeMap<JobName, u64>) {
    let repo = match Repository::open(settings).await {
        Ok(repo) => repo,
        Err(error) => return error!("{error:#}"),
    };
    for (job, count) in skips {
        repo.note(Event::SlotsSkipped(job, count)).await;
    }
    repo.save().await;
}
