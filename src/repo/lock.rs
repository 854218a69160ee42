//! The run lock: one run at a time, across the daemon and every command.
//!
//! Whoever waits for `run.lock` holds `queue.lock` meanwhile. So a busy daemon cannot jump ahead of
//! a waiting command, and work that can wait sees when to yield.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::sys::durable::Lock;
use crate::sys::signals;
use crate::sys::task::blocking;

/// After this, the queue is no longer respected: its head may have been suspended with Ctrl-Z.
const MAX_QUEUEING: Duration = Duration::from_millis(1500);
/// Housekeeping yields within this time, so only a real run counts as something to wait for.
const MOMENT: Duration = Duration::from_millis(500);
/// A store that stays silent for longer than this yields to a run that waits.
pub const PREEMPTION_GRACE: Duration = Duration::from_secs(5);

/// What the daemon tells the task that holds the run lock.
#[derive(Clone, Default)]
pub struct Preemption {
    /// A job is due.
    pub due: CancellationToken,
    /// The settings that the task works with have been replaced.
    pub reloaded: CancellationToken,
}

/// Held by whoever writes, pins or deletes a snapshot. Dropping it releases the lock.
pub struct RunLock {
    _run: Lock,
    queue: PathBuf,
    pub preemption: Preemption,
}

impl RunLock {
    /// Waits for as long as it takes. Dropping the future leaves the queue.
    pub async fn wait(state_dir: &Path) -> io::Result<Self> {
        Self::acquire(state_dir, &CancellationToken::new()).await
    }

    /// Like [`Self::wait`], for a command: it says so if it has to wait, and can be interrupted.
    pub async fn wait_aloud(state_dir: &Path, stop: &CancellationToken) -> anyhow::Result<Self> {
        let busy = CancellationToken::new();
        let wait =
            signals::unless_stopped(stop, async { Ok(Self::acquire(state_dir, &busy).await?) });
        tokio::pin!(wait);
        if let Some(run_lock) = busy.run_until_cancelled(&mut wait).await {
            return run_lock;
        }
        info!("waiting for the run that is under way");
        wait.await
    }

    /// `None` if a run is under way.
    pub async fn unless_busy(state_dir: &Path) -> io::Result<Option<Self>> {
        let busy = CancellationToken::new();
        busy.run_until_cancelled(Self::acquire(state_dir, &busy)).await.transpose()
    }

    /// Cancels `busy` once another process has held a lock for a moment. A timer would do that on a
    /// slow disk too.
    async fn acquire(state_dir: &Path, busy: &CancellationToken) -> io::Result<Self> {
        let (queue, run) = (state_dir.join("queue.lock"), state_dir.join("run.lock"));
        let take = async |path: &Path| {
            if let Some(lock) = Lock::unless_held(path, MOMENT).await? {
                return Ok(lock);
            }
            busy.cancel();
            Lock::poll_for(path).await
        };
        let in_order = async {
            let _first_in_line = take(&queue).await?;
            take(&run).await
        };
        let out_of_order = async {
            busy.cancelled().await;
            tokio::time::sleep(MAX_QUEUEING).await;
            Lock::poll_for(&run).await
        };
        let run = tokio::select! {
            run = in_order => run?,
            run = out_of_order => run?,
        };
        Ok(Self { _run: run, queue, preemption: Preemption::default() })
    }

    /// Resolves once a job is due or a command waits.
    pub async fn wanted(&self) {
        while self
            .preemption
            .due
            .run_until_cancelled(tokio::time::sleep(Lock::POLL))
            .await
            .is_some()
        {
            let queue = self.queue.clone();
            match blocking(move || Lock::is_held(&queue)).await {
                Ok(false) => {}
                Ok(true) => return,
                Err(error) => return warn!("yielding, in case another run is waiting: {error}"),
            }
        }
    }

    /// Gives up on `work` once it has taken [`PREEMPTION_GRACE`] and somebody wants the lock.
    pub async fn unless_preempted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let preempted = async {
            tokio::time::sleep(PREEMPTION_GRACE).await;
            self.wanted().await;
        };
        tokio::select! {
            result = work => Some(result),
            () = preempted => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_machine_is_not_taken_for_another_run() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().max_blocking_threads(1).build().unwrap();
        let folder = tempfile::tempdir().unwrap();
        runtime.block_on(async {
            // Every call to the disk has to wait for this one.
            tokio::task::spawn_blocking(|| std::thread::sleep(MOMENT * 2));
            let first = RunLock::unless_busy(folder.path()).await.unwrap();
            assert!(first.is_some());
            assert!(RunLock::unless_busy(folder.path()).await.unwrap().is_none());
        });
    }
}
