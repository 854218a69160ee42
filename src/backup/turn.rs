//! One run at a time, across the daemon and every command.
//!
//! Whoever waits for `run.lock` holds `queue.lock` meanwhile. So a busy daemon cannot jump ahead of
//! a waiting command, and housekeeping can see that it should give way.

use std::io;
use std::path::{Path, PathBuf};

use tracing::warn;

use crate::durable::{Lock, blocking};

pub struct Turn {
    _run: Lock,
    queue: PathBuf,
}

impl Turn {
    /// Waits for as long as it takes. Dropping the future leaves the queue.
    pub async fn wait(state_dir: &Path) -> io::Result<Self> {
        let queue = state_dir.join("queue.lock");
        let _first_in_line = Lock::poll_for(&queue).await?;
        Ok(Self { _run: Lock::poll_for(&state_dir.join("run.lock")).await?, queue })
    }

    /// Resolves once somebody else waits.
    pub(super) async fn wanted(&self) {
        loop {
            tokio::time::sleep(Lock::POLL).await;
            let queue = self.queue.clone();
            match blocking(move || Lock::is_held(&queue)).await {
                Ok(false) => {}
                Ok(true) => return,
                Err(error) => return warn!("giving way, in case somebody waits: {error}"),
            }
        }
    }
}
