//! The part of the record that is still on this disk. All of this blocks.
//!
//! `open/` has a small file for each addition, so that adding needs no lock. `unsent/STORE/` has the
//! sealed files that a store lacks. `last` holds the name of the last sealed file.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use tracing::warn;

use super::{Entry, File, FileName, SEAL_INTERVAL};
use crate::model::versioned::FormatError;
use crate::model::{ClusterName, Fingerprint, StoreName};
use crate::sys::durable::{self, IoContext, Lock, Staged, if_present};

/// When to seal the waiting entries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seal {
    /// If one is of a manual act, or if [`SEAL_INTERVAL`] has passed.
    IfDue,
    Now,
}

/// The folder in `state_dir`.
pub struct Outbox(PathBuf);

impl Outbox {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("evidence"))
    }

    pub fn add(&self, entries: &[Entry]) -> io::Result<()> {
        entries.chunks(File::MAX_ENTRIES).try_for_each(|entries| {
            let kind = if entries.iter().any(Entry::is_manual) { MANUAL } else { "routine" };
            let path = self.0.join(format!("open/{}.{kind}", Fingerprint(rand::random())));
            durable::write(&path, &File::new(entries.to_vec()).to_json())
        })
    }

    /// It does not sync, since it is called for each upload and etcd may share the disk.
    pub fn replace(&self, label: &str, entry: Entry) -> io::Result<()> {
        let mut staged = Staged::new(&self.0.join(format!("open/{label}.span")))?;
        staged.write_all(&File::new(vec![entry]).to_json())?;
        staged.publish_unsynced()
    }

    /// The name of the last file that was sealed here. Without it, the node becomes a new writer.
    pub fn last(&self) -> io::Result<Option<FileName>> {
        let name = read(&self.0.join("last"))?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&name).parse().ok())
    }

    /// The entries that are not sealed yet, in order, and the files that they came from.
    pub fn waiting(&self) -> io::Result<(Vec<Entry>, Vec<PathBuf>)> {
        let (mut entries, mut paths) = (Vec::new(), Vec::new());
        for path in files_in(&self.0.join("open"))? {
            match read(&path)?.map(|json| File::from_json(&json)) {
                Some(Ok(file)) => entries.extend(file.entries),
                Some(Err(FormatError::Newer(_))) | None => continue,
                Some(Err(damaged)) => warn!("the evidence in {} {damaged}", path.display()),
            }
            paths.push(path);
        }
        entries.sort();
        Ok((entries, paths))
    }

    /// After a crash the same entries are sealed again, and a reader drops those that it has twice.
    pub fn seal(
        &self,
        when: Seal,
        cluster: Option<&ClusterName>,
        stores: &[StoreName],
        now: Timestamp,
    ) -> io::Result<()> {
        let open = files_in(&self.0.join("open"))?;
        // Either way round, since the clock may have been set back.
        let is_due =
            |last: FileName| last.until.duration_until(now).unsigned_abs() >= SEAL_INTERVAL;
        let has_manual = open.iter().any(|path| path.extension().is_some_and(|it| it == MANUAL));
        if open.is_empty() || !(when == Seal::Now || has_manual || self.last()?.is_none_or(is_due))
        {
            return Ok(());
        }
        let _lock = Lock::wait(&self.0.join("lock"))?;
        let (entries, paths) = self.waiting()?;
        for entries in entries.chunks(File::MAX_ENTRIES) {
            let name = FileName::after(self.last()?, entries, now).to_string();
            for store in stores {
                let json = File::new(entries.to_vec()).addressed(cluster, store).to_json();
                durable::write(&self.unsent_folder(store).join(&name), &json)?;
            }
            durable::write(&self.0.join("last"), name.as_bytes())?;
        }
        durable::remove_all(&paths)?;
        let unsent = stores.iter().map(|store| self.unsent_folder(store));
        for folder in unsent.chain([self.0.join("open"), self.0.clone()]) {
            durable::sweep(&folder)?;
        }
        Ok(())
    }

    /// The sealed files that `store` lacks, oldest first.
    pub fn unsent(&self, store: &StoreName) -> io::Result<Vec<(FileName, PathBuf)>> {
        let named = |path: PathBuf| Some((path.file_name()?.to_str()?.parse().ok()?, path));
        let mut files: Vec<_> =
            files_in(&self.unsent_folder(store))?.into_iter().filter_map(named).collect();
        files.sort();
        Ok(files)
    }

    fn unsent_folder(&self, store: &StoreName) -> PathBuf {
        self.0.join(format!("unsent/{store}"))
    }
}

/// The extension of an addition that makes sealing due at once.
const MANUAL: &str = "manual";

/// Reads a file that another process may just have removed.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).cannot("read", path)
}

/// Leaves out the hidden files, which are still being written.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in if_present(fs::read_dir(folder)).cannot("list", folder)?.into_iter().flatten() {
        let entry = entry.cannot("list", folder)?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::{Fact, User};

    #[test]
    fn routine_entries_wait_for_six_hours_by_any_clock_and_manual_ones_do_not() {
        let folder = tempfile::tempdir().unwrap();
        let (outbox, stores) = (Outbox::new(folder.path()), [StoreName::local()]);
        let seals = |hour: i64, user: Option<User>| {
            let at = Timestamp::from_second(1_800_000_000 + hour * 3602).unwrap();
            let fact = Fact::RestoreUndone { snapshot: String::new() };
            outbox.add(&[Entry { at, node: "a".parse().unwrap(), user, fact }]).unwrap();
            outbox.seal(Seal::IfDue, None, &stores, at).unwrap();
            outbox.waiting().unwrap().0.is_empty()
        };
        let sealed_at: Vec<_> = (0..24).filter(|hour| seals(*hour, None)).collect();
        assert_eq!(sealed_at, [0, 6, 12, 18]);
        assert!(seals(23, Some(User { name: "root".to_owned(), login: None })));
        assert!(seals(-100, None) && !seals(-99, None));

        let files = outbox.unsent(&stores[0]).unwrap();
        let count = |path| File::from_json(&fs::read(path).unwrap()).unwrap().entries.len();
        let counts: Vec<_> = files.iter().map(|(name, path)| (name.number, count(path))).collect();
        assert_eq!(counts, [(6, 1), (1, 1), (2, 6), (3, 6), (4, 6), (5, 6)]);
    }
}
