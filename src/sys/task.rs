//! Work on other threads and tasks. A panic there is a bug, so it goes on in whoever waits.

use std::time::Duration;

use anyhow::anyhow;
use tokio::task::{JoinError, JoinSet};

use super::text;

/// Runs disk or CPU work off the async threads, so that it cannot starve the watchdog.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    result_of(Some(tokio::task::spawn_blocking(work).await)).await
}

/// The result of the next task to end. It never resolves while there is none, which suits `select!`.
pub async fn next_ended<T: 'static>(tasks: &mut JoinSet<T>) -> T {
    result_of(tasks.join_next().await).await
}

async fn result_of<T>(joined: Option<Result<T, JoinError>>) -> T {
    match joined {
        Some(Ok(value)) => return value,
        // Ending the process lets systemd start it afresh, and shows in its status.
        Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // A task is cancelled only as the runtime shuts down, which drops this future too.
        Some(Err(_)) | None => {}
    }
    std::future::pending().await
}

/// Waits for an answer, and fails if that takes longer than `limit`.
pub async fn within<T>(limit: Duration, answer: impl Future<Output = T>) -> anyhow::Result<T> {
    let late = |_| anyhow!("no answer within {}", text::duration(limit));
    tokio::time::timeout(limit, answer).await.map_err(late)
}
