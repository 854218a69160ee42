//! Finds an etcd to boot.

use std::fmt;
use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::fs::Access;
use tokio::io::AsyncReadExt;

use crate::node::member_process;
use crate::settings::Settings;
use crate::sys::durable::{IoContext, Staged};
use crate::sys::program::Program;
use crate::sys::task::blocking;

/// What to say when [`find`] gives nothing.
pub const NOT_FOUND: &str = "found no etcd on the PATH or as the running member; install one, or set \
    etcd_binary. If etcd runs in a container, the service copies it within ten minutes while it is up";
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

/// A release of etcd, such as 3.5. Its patches all read the same databases.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(u32, u32);

impl Release {
    /// The major and minor number of a version such as `3.5.16`.
    pub fn of(version: &str) -> Option<Self> {
        let mut numbers = version.split('.').map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Why the etcd at `path` will not do, if it is known to be older than the snapshot's release.
///
/// 3.6 and later refuse a newer database. Older ones boot it unchecked, which proves nothing.
pub fn too_old(path: &Path, found: Option<Release>, needed: Option<Release>) -> Option<String> {
    let (found, needed) = found.zip(needed).filter(|(found, needed)| found < needed)?;
    Some(format!(
        "the snapshot is of etcd {needed}, but {} is etcd {found}, which is older; install etcd \
         {needed} or later, or set etcd_binary to one. After an upgrade of etcd in a container, \
         the service copies the new one within ten minutes while it is up",
        path.display()
    ))
}

/// Unless one was `chosen`: the first that is as new as `needed`, or else the first.
pub async fn find(
    settings: &Settings,
    chosen: Option<PathBuf>,
    needed: Option<Release>,
) -> Option<PathBuf> {
    if chosen.is_some() {
        return chosen;
    }
    let (endpoints, kept) = (settings.etcd.endpoints.clone(), kept_copy(settings));
    let search = move || {
        let candidates = on_path().into_iter().chain(member_process::executable(&endpoints));
        candidates.chain(Some(kept).filter(|path| can_run(path))).collect::<Vec<_>>()
    };
    let candidates = blocking(search).await;
    if candidates.len() > 1 {
        for candidate in &candidates {
            if release_of(candidate).await >= needed {
                return Some(candidate.clone());
            }
        }
    }
    candidates.into_iter().next()
}

/// The unit's sandbox hides other processes, so this runs outside it: as the service starts or
/// reloads, and from a timer. A copy that is still the same is left alone.
pub fn keep_the_members(settings: &Settings) -> io::Result<()> {
    let is_needed = settings.etcd_binary.is_none()
        && settings.jobs.values().any(|job| job.drill_schedule.is_some());
    let Some(running) =
        is_needed.then(|| member_process::executable(&settings.etcd.endpoints)).flatten()
    else {
        return Ok(());
    };
    let (mut original, target) =
        (File::open(&running).cannot("read", &running)?, kept_copy(settings));
    if can_run(&target) && is_copy_of(&original, &target).cannot("compare", &target)? {
        return Ok(());
    }
    original.rewind()?;
    let mut copy = Staged::new(&target)?;
    settings.min_free_space.admit(copy.file(), &settings.state_dir, original.metadata()?.len())?;
    io::copy(&mut original, &mut copy)?;
    copy.file().set_permissions(Permissions::from_mode(0o700)).cannot("write", &target)?;
    copy.publish()
}

/// Goes by the contents, since container images often give every file the same time.
fn is_copy_of(original: &File, copy: &Path) -> io::Result<bool> {
    let (mut original, mut copy) = (BufReader::new(original), File::open(copy)?);
    if original.get_ref().metadata()?.len() != copy.metadata()?.len() {
        return Ok(false);
    }
    let mut copied = Vec::new();
    while let block @ [_, ..] = original.fill_buf()? {
        copied.resize(block.len(), 0);
        copy.read_exact(&mut copied)?;
        if block != copied {
            return Ok(false);
        }
        original.consume(copied.len());
    }
    Ok(true)
}

fn kept_copy(settings: &Settings) -> PathBuf {
    settings.state_dir.join("drill-etcd")
}

fn on_path() -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    let mut files = std::env::split_paths(&folders).map(|folder| folder.join("etcd"));
    files.find(|file| file.is_absolute() && can_run(file))
}

pub fn can_run(file: &Path) -> bool {
    file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok()
}

/// Asks the program for its version. `None` if it does not tell.
pub async fn release_of(etcd: &Path) -> Option<Release> {
    let program = Program::tied_to_us(etcd, ["--version".to_owned()], Path::new("/"));
    let mut running = program.start(None::<(&str, &str)>, Stdio::null(), Stdio::piped()).ok()?;
    let (mut answer, mut text) = (running.stdout()?.take(1024), String::new());
    tokio::time::timeout(VERSION_TIMEOUT, answer.read_to_string(&mut text)).await.ok()?.ok()?;
    Release::of(text.strip_prefix("etcd Version: ")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_etcd_that_is_known_to_be_of_an_older_release_is_refused() {
        let will_do = |found, needed| {
            too_old(Path::new("etcd"), Release::of(found), Release::of(needed)).is_none()
        };
        assert!(!will_do("3.6.14", "3.7.0") && !will_do("3.9.0", "3.10.0"));
        for (found, needed) in
            [("3.5.0", "3.5.9"), ("4.0.0", "3.7.0"), ("", "3.7.0"), ("3.4.1", "")]
        {
            assert!(will_do(found, needed), "{found} for {needed}");
        }
    }
}
