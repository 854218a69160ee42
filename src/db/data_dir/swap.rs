//! The swap, in steps after any of which a kill is harmless.
//!
//! With no `member` etcd would start an empty cluster, and with a separate WAL it could mix old and
//! new. So for the length of the swap `member` is a plain file, on which etcd refuses to start.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{DataDir, Kept, Owner, Replace, entries};
use crate::sys::durable::{self, IoContext};

/// The suffix of new data during a swap without atomic exchange. Old data never gets it.
pub(super) const PARKED: &str = ".parked";
/// The text of the blocker, which is the plain file that stands in for `member`.
const BLOCKER: &str = "etcd-snapshotd was interrupted while it restored this member.\n\
    Run the restore again. Old data is kept in folders whose names end in:\n";

pub(super) fn install(
    target: &DataDir,
    member: &Path,
    wal: &Path,
    owner: Owner,
) -> anyhow::Result<Vec<Kept>> {
    let live = target.member();
    let suffix = match interrupted_suffix(&live)? {
        Some(suffix) => suffix,
        None => block(target, owner)?,
    };
    let finish = || {
        if let Some(live_wal) = &target.wal {
            if live_wal.exists() {
                // If the old WAL is already kept, this one is from the restore that was interrupted.
                let is_kept = with_suffix(live_wal, &suffix).exists();
                let ending =
                    if is_kept { unused_suffix(target, "interrupted") } else { suffix.clone() };
                rename(live_wal, &with_suffix(live_wal, &ending))?;
            }
            rename(wal, live_wal)?;
        }
        exchange(member, &live)
    };
    finish().context("etcd will not start here until this restore is run again")?;
    Ok(kept(target, &suffix))
}

impl DataDir {
    /// Moves the member out of etcd's way, so that it starts without data.
    pub fn set_aside(&self, replace: Replace) -> anyhow::Result<Vec<Kept>> {
        self.check(replace)?;
        let suffix = unused_suffix(self, "before-join");
        if interrupted_suffix(&self.member())?.is_some() {
            durable::remove(&self.member())?;
        }
        // The WAL goes first: without it, etcd does not take the database for a member's.
        for live in self.parts().iter().rev().filter(|live| live.exists()) {
            rename(live, &with_suffix(live, &suffix))?;
        }
        Ok(kept(self, &suffix))
    }

    /// The member folder, and the WAL if it is separate.
    pub fn parts(&self) -> Vec<PathBuf> {
        [self.member()].into_iter().chain(self.wal.clone()).collect()
    }
}

/// Puts the blocker in place and the old member at its lasting name, in one step.
fn block(target: &DataDir, owner: Owner) -> io::Result<String> {
    let (live, suffix) = (target.member(), unused_suffix(target, "before-restore"));
    let aside = with_suffix(&live, &suffix);
    durable::write(&aside, format!("{BLOCKER}{suffix}\n").as_bytes())?;
    // A second attempt learns the owner from it.
    owner.chown(&aside)?;
    if live.symlink_metadata().is_ok() { exchange(&aside, &live) } else { rename(&aside, &live) }?;
    Ok(suffix)
}

fn kept(target: &DataDir, suffix: &str) -> Vec<Kept> {
    let moves =
        target.parts().into_iter().map(|from| Kept { to: with_suffix(&from, suffix), from });
    moves.filter(|kept| kept.to.exists()).collect()
}

/// The suffix that an interrupted swap was using, if `path` is its blocker.
pub(super) fn interrupted_suffix(path: &Path) -> io::Result<Option<String>> {
    if !path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() < 1024) {
        return Ok(None);
    }
    let text = fs::read(path).cannot("read", path)?;
    let suffix = text.strip_prefix(BLOCKER.as_bytes()).and_then(|rest| str::from_utf8(rest).ok());
    Ok(suffix.map(str::trim).filter(|suffix| !suffix.contains('/')).map(str::to_owned))
}

/// Removes the blockers that a killed restore wrote but did not put in place.
pub(super) fn remove_stray_blockers(data_dir: &Path) -> io::Result<()> {
    durable::sweep(data_dir)?;
    for path in entries(data_dir)? {
        if !path.ends_with("member") && interrupted_suffix(&path)?.is_some() {
            durable::remove(&path)?;
        }
    }
    Ok(())
}

/// A suffix that no kept folder has, so that none is ever overwritten.
fn unused_suffix(target: &DataDir, reason: &str) -> String {
    let base = format!(".{reason}-{}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
    let (mut suffix, mut number) = (base.clone(), 1);
    while target.parts().iter().any(|live| with_suffix(live, &suffix).symlink_metadata().is_ok()) {
        number += 1;
        suffix = format!("{base}-{number}");
    }
    suffix
}

pub(super) fn with_suffix(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to).cannot("rename", from)?;
    durable::sync_parent(to)
}

/// Afterwards `live` is what `new` was, and `new` what `live` was.
fn exchange(new: &Path, live: &Path) -> io::Result<()> {
    match renameat_with(CWD, new, CWD, live, RenameFlags::EXCHANGE) {
        // NFS and older ZFS cannot. There `live` is absent for an instant, but nothing is lost.
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => {
            let parked = with_suffix(new, PARKED);
            rename(new, &parked)?;
            rename(live, new)?;
            rename(&parked, live)
        }
        result => result.cannot("replace", live).and_then(|()| durable::sync_parent(live)),
    }
}
