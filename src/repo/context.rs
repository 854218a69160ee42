//! What every stage of a run, and every command that changes a store, works with.

use tokio_util::sync::CancellationToken;

use super::{Repository, RunLock};
use crate::sys::{Progress, signals};

/// What is needed to change the stores.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub repo: &'a Repository,
    /// Proof that nothing else is changing the stores.
    pub run_lock: &'a RunLock,
    pub progress: &'a dyn Progress,
    pub stop: &'a CancellationToken,
}

impl Repository {
    /// Runs a command's `work` under the run lock. The index is saved even if a signal interrupts it.
    pub async fn with_run_lock<T>(
        &self,
        progress: &dyn Progress,
        work: impl AsyncFnOnce(Context<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let stop = &signals::cancel_on_termination()?;
        let run_lock = &RunLock::wait_aloud(&self.settings().state_dir, stop).await?;
        let context = Context { repo: self, run_lock, progress, stop };
        let result = signals::unless_stopped(stop, work(context)).await;
        self.save().await;
        result
    }
}
