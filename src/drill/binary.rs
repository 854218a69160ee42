//! Finds an etcd to boot.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::fs::Access;
use tokio::io::AsyncReadExt;

use super::member_process;
use crate::durable::{IoContext, Staged, blocking};
use crate::program::Program;
use crate::settings::Settings;

pub const NOT_FOUND: &str = "found no etcd on the PATH or as the running member; install one, or set \
    etcd_binary. If etcd runs in a container, `systemctl reload etcd-snapshotd` while it is up";
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

/// Unless one was `chosen`: the first that is as new as the snapshot's cluster, or else the first.
pub async fn find(
    settings: &Settings,
    chosen: Option<PathBuf>,
    cluster_version: Option<&str>,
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
            let version = tokio::time::timeout(VERSION_TIMEOUT, version_of(candidate)).await;
            if version.is_ok_and(|version| version >= cluster_version.and_then(minor)) {
                return Some(candidate.clone());
            }
        }
    }
    candidates.into_iter().next()
}

/// The unit's sandbox hides other processes, so this runs outside it, as the service starts.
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
    let mut copy = Staged::new(&target)?;
    settings.min_free_space.admit(copy.file(), &settings.state_dir, original.metadata()?.len())?;
    io::copy(&mut original, &mut copy)?;
    copy.file().set_permissions(Permissions::from_mode(0o700)).cannot("write", &target)?;
    copy.publish()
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

/// One that does not tell counts as older than any.
async fn version_of(etcd: &Path) -> Option<(u32, u32)> {
    let program = Program::tethered(etcd, ["--version".to_owned()], Path::new("/"));
    let mut running = program.start(None::<(&str, &str)>, Stdio::null(), Stdio::piped()).ok()?;
    let mut text = String::new();
    running.stdout()?.take(1024).read_to_string(&mut text).await.ok()?;
    minor(text.strip_prefix("etcd Version: ")?)
}

fn minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
