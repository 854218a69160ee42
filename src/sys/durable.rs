//! Files that survive a crash whole or not at all, and that only their owner can read; and the locks
//! that tell a live one from what a crash left.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::task::blocking;

const TEMP_PREFIX: &str = ".etcd-snapshotd-tmp-";

/// Adds the operation and the path to an error, and keeps its kind.
pub trait IoContext<T> {
    fn cannot(self, verb: &str, path: &Path) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn cannot(self, verb: &str, path: &Path) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
        })
    }
}

/// Turns "not found" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Creates a folder and its missing parents with mode 0700.
pub fn create_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_dir(parent(path))?;
    DirBuilder::new().recursive(true).mode(0o700).create(path).cannot("create the folder", path)?;
    sync_parent(path)
}

/// Makes the creation, renaming or removal of `path` last.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let folder = parent(path);
    File::open(folder).and_then(|folder| folder.sync_all()).cannot("sync", folder)
}

/// Replaces a small file atomically.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut staged = Staged::new(path)?;
    staged.write_all(contents)?;
    staged.publish()
}

/// A file in `folder` that vanishes when it is closed, so that nothing can be left behind.
pub fn nameless(folder: &Path) -> io::Result<File> {
    create_dir(folder)?;
    tempfile::tempfile_in(folder).cannot("write in", folder)
}

/// Removes a file for good. One that is already gone counts as removed.
pub fn remove(path: &Path) -> io::Result<()> {
    match if_present(fs::remove_file(path)).cannot("delete", path)? {
        // Whoever emptied the folder may have removed it too.
        Some(()) => if_present(sync_parent(path)).map(drop),
        None => Ok(()),
    }
}

/// Like [`remove`] for each path in order, but each folder is synced only once.
pub fn remove_all(paths: &[PathBuf]) -> io::Result<()> {
    let mut by_folder = BTreeMap::new();
    for path in paths {
        if if_present(fs::remove_file(path)).cannot("delete", path)?.is_some() {
            by_folder.insert(parent(path), path);
        }
    }
    by_folder.into_values().try_for_each(|path| sync_parent(path))
}

/// A file that appears under its name only when it is whole. Dropping it removes it.
pub struct Staged {
    temp: NamedTempFile,
    target: PathBuf,
}

impl Staged {
    pub fn new(target: &Path) -> io::Result<Self> {
        let folder = parent(target);
        create_dir(folder)?;
        loop {
            let temp = tempfile::Builder::new().prefix(TEMP_PREFIX).tempfile_in(folder);
            let temp = temp.cannot("write in", folder)?;
            // The lock tells `sweep` that the file is alive. A sweep that came first removes the file.
            let is_locked = was_taken(temp.as_file().try_lock(), temp.path())?;
            if is_locked && temp.as_file().metadata()?.nlink() > 0 {
                return Ok(Self { temp, target: target.to_owned() });
            }
        }
    }

    pub fn file(&self) -> &File {
        self.temp.as_file()
    }

    /// Syncs the file, renames it into place, and syncs its folder.
    pub fn publish(self) -> io::Result<()> {
        self.file().sync_all().cannot("sync", &self.target)?;
        self.temp.persist(&self.target).cannot("create", &self.target)?;
        sync_parent(&self.target)
    }

    /// Renames the file into place without syncing, so a power cut may lose it.
    pub fn publish_unsynced(self) -> io::Result<()> {
        self.temp.persist(&self.target).map(drop).cannot("create", &self.target)
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file().write(bytes).cannot("write", &self.target)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file().sync_data().cannot("sync", &self.target)
    }
}

/// Removes the staged files in `folder` whose writers died, and returns how many there were.
pub fn sweep(folder: &Path) -> io::Result<usize> {
    let mut removed = 0;
    for entry in if_present(fs::read_dir(folder)).cannot("list", folder)?.into_iter().flatten() {
        let entry = entry.cannot("list", folder)?;
        if !entry.file_name().as_encoded_bytes().starts_with(TEMP_PREFIX.as_bytes()) {
            continue;
        }
        let path = entry.path();
        if let Some(Some(_dead)) = if_present(Probe::unless_held(&path))? {
            remove(&path)?;
            removed += 1;
        }
    }
    Ok(removed)
}

/// An exclusive lock between processes. The kernel frees it when its holder dies.
pub struct Lock {
    _file: File,
}

impl Lock {
    pub const POLL: Duration = Duration::from_millis(50);

    /// Waits for the lock by polling, because a blocked thread could not be told to stop.
    pub async fn poll_for(path: &Path) -> io::Result<Self> {
        loop {
            if let Some(lock) = Self::try_once(path).await? {
                return Ok(lock);
            }
            tokio::time::sleep(Self::POLL).await;
        }
    }

    async fn try_once(path: &Path) -> io::Result<Option<Self>> {
        let path = path.to_owned();
        blocking(move || Self::try_on(open_for_lock(&path)?, &path)).await
    }

    /// Blocks its thread until the lock is free.
    pub fn wait(path: &Path) -> io::Result<Self> {
        let file = open_for_lock(path)?;
        file.lock().cannot("lock", path)?;
        Ok(Self { _file: file })
    }

    /// Locks the folder itself, and so leaves nothing in it.
    pub fn try_lock_folder(path: &Path) -> io::Result<Option<Self>> {
        Self::try_on(File::open(path).cannot("open", path)?, path)
    }

    /// Takes the lock, unless it is still held after `timeout`. A [`Probe`] only delays this.
    pub async fn unless_held(path: &Path, timeout: Duration) -> io::Result<Option<Self>> {
        let start = tokio::time::Instant::now();
        // No attempt is abandoned, since it could still get the lock, and pass for another holder.
        loop {
            if let Some(lock) = Self::try_once(path).await? {
                return Ok(Some(lock));
            }
            let path = path.to_owned();
            if start.elapsed() >= timeout && blocking(move || Self::is_held(&path)).await? {
                return Ok(None);
            }
            tokio::time::sleep(Self::POLL).await;
        }
    }

    /// Whether somebody holds the lock. Others who only ask the same do not count.
    pub fn is_held(path: &Path) -> io::Result<bool> {
        Ok(matches!(if_present(Probe::unless_held(path))?, Some(None)))
    }

    fn try_on(file: File, path: &Path) -> io::Result<Option<Self>> {
        Ok(was_taken(file.try_lock(), path)?.then_some(Self { _file: file }))
    }
}

/// Proof that nobody holds the exclusive lock of a file or folder, for as long as it lives.
///
/// `flock` cannot be asked without being taken. This takes it shared, so probes never see each other.
pub struct Probe {
    _file: File,
}

impl Probe {
    /// Takes the shared lock, unless somebody holds the exclusive one.
    pub fn unless_held(path: &Path) -> io::Result<Option<Self>> {
        let file = File::open(path).cannot("open", path)?;
        Ok(was_taken(file.try_lock_shared(), path)?.then_some(Self { _file: file }))
    }
}

fn was_taken(attempt: Result<(), TryLockError>, path: &Path) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).cannot("lock", path),
    }
}

fn open_for_lock(path: &Path) -> io::Result<File> {
    create_dir(parent(path))?;
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(false).mode(0o600).open(path).cannot("open", path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sweep_removes_only_dead_staged_files() {
        let folder = tempfile::tempdir().unwrap();
        let dead = folder.path().join(format!("{TEMP_PREFIX}dead"));
        let other = folder.path().join("other.part");
        fs::write(&dead, "x").unwrap();
        fs::write(&other, "x").unwrap();
        let _other_sweep = Probe::unless_held(&dead).unwrap().unwrap();
        let mut alive = Staged::new(&folder.path().join("alive")).unwrap();
        alive.write_all(b"whole").unwrap();

        assert_eq!(sweep(folder.path()).unwrap(), 1);
        alive.publish().unwrap();

        assert!(!dead.exists() && other.exists());
        assert_eq!(fs::read(folder.path().join("alive")).unwrap(), b"whole");
    }

    #[tokio::test]
    async fn a_probe_is_no_holder_and_only_delays_a_taker() {
        let file = NamedTempFile::new().unwrap();
        let (path, timeout) = (file.path(), Duration::from_millis(1));
        let probe = Probe::unless_held(path).unwrap().unwrap();
        assert!(!Lock::is_held(path).unwrap());

        let mut taker = Box::pin(Lock::unless_held(path, Lock::POLL));
        assert!(tokio::time::timeout(4 * Lock::POLL, &mut taker).await.is_err());
        drop(probe);
        let _lock = taker.await.unwrap().unwrap();
        assert!(Lock::is_held(path).unwrap());
        assert!(Lock::unless_held(path, timeout).await.unwrap().is_none());
    }
}
