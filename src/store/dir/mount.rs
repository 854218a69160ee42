//! Calls to a filesystem that may be gone, or may never answer.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::Semaphore;

use crate::store::Fault;
use crate::sys::text;

/// A thread that hangs on a dead mount cannot be ended. Without this limit, run after run would
/// add one, until none was left for the local disk.
const MAX_THREADS: usize = 8;
/// The thread limit of each path. It outlives each store, as the threads do.
static THREADS: Mutex<BTreeMap<PathBuf, Arc<Semaphore>>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct Mount {
    path: PathBuf,
    timeout: Duration,
    threads: Arc<Semaphore>,
}

impl Mount {
    pub fn new(path: PathBuf, timeout: Duration) -> Self {
        let mut all = THREADS.lock().unwrap_or_else(PoisonError::into_inner);
        let threads = all.entry(path.clone()).or_insert_with(|| Semaphore::new(MAX_THREADS).into());
        Self { threads: Arc::clone(threads), path, timeout }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        self.with_timeout(self.start(work).await?).await?
    }

    /// Gives `work` a thread, and returns its outcome to come.
    pub async fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<impl Future<Output = Result<T, Fault>>, Fault> {
        let permit = self.with_timeout(Arc::clone(&self.threads).acquire_owned()).await?;
        let path = self.path.clone();
        let thread = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            require(&path)?;
            let result = work();
            // Had it been unmounted meanwhile, every file would have seemed to be gone.
            require(&path)?;
            result.map_err(|error| explain(error, &path))
        });
        Ok(thread.map(|joined| joined.map_err(|error| Fault::other(error.to_string()))?))
    }

    pub async fn with_timeout<T>(&self, step: impl Future<Output = T>) -> Result<T, Fault> {
        tokio::time::timeout(self.timeout, step).await.map_err(|_| {
            let (timeout, path) = (text::duration(self.timeout), self.path.display());
            Fault::stalled(format!(
                "timed out: no progress for {timeout} (check the mount of {path})"
            ))
        })
    }
}

/// Fails unless `path` is a folder, but never as `NotFound`, which would mean one missing file.
fn require(path: &Path) -> Result<(), Fault> {
    let problem = match path.metadata() {
        Ok(metadata) if metadata.is_dir() => return Ok(()),
        Ok(_) => "is not a folder (check `path`)".to_owned(),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            "does not exist (mount it, or create it)".to_owned()
        }
        Err(error) => format!("cannot be reached: {error}"),
    };
    Err(Fault::other(format!("{} {problem}", path.display())))
}

fn explain(error: io::Error, path: &Path) -> Fault {
    if error.kind() != ErrorKind::ReadOnlyFilesystem {
        return error.into();
    }
    Fault::other(format!(
        "{error} (check the mount; under systemd, the unit needs ReadWritePaths=-{})",
        path.display()
    ))
}
