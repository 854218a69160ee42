//! A new member that waits beside the old one, and the renames that swap it in or out again.
//!
//! Each rename can be told from the folders that exist, so a step that was killed is simply repeated.
//! Between two renames there is no member, so the caller must keep etcd from starting.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::swap::{rename, with_suffix};
use super::{DataDir, Kept};
use crate::sys::durable::{self, IoContext, if_present};

/// The replacement of one member. `label` is in the name of each folder that it makes.
pub struct Replacement {
    pub target: DataDir,
    pub label: String,
}

/// The names that the member folder, or a separate WAL, has at different times.
pub(super) struct Part {
    live: PathBuf,
    pub staged: PathBuf,
    kept: PathBuf,
    undone: PathBuf,
}

impl Replacement {
    pub(super) fn parts(&self) -> Vec<Part> {
        let part = |live: PathBuf| {
            let name = |state| with_suffix(&live, &format!(".{state}-{}", self.label));
            Part {
                staged: name("staged"),
                kept: name("before-restore"),
                undone: name("undone"),
                live,
            }
        };
        self.target.parts().into_iter().map(part).collect()
    }

    /// Fails unless the new member is waiting.
    pub fn check_it_is_staged(&self) -> anyhow::Result<()> {
        for Part { staged, .. } in self.parts() {
            ensure!(staged.is_dir(), "the staged data in {} is gone", staged.display());
        }
        Ok(())
    }

    /// The old data, and where a swap will keep it.
    pub fn old_data(&self) -> Vec<Kept> {
        let present = self.parts().into_iter().filter(|part| exists(&part.live));
        present.map(|part| Kept { from: part.live, to: part.kept }).collect()
    }

    pub fn swap(&self) -> io::Result<()> {
        for Part { live, staged, kept, .. } in self.parts() {
            if exists(&staged) {
                if exists(&live) {
                    rename(&live, &kept)?;
                }
                rename(&staged, &live)?;
            }
        }
        Ok(())
    }

    /// Reverses a swap, even one that is half done. The new member is kept too.
    pub fn swap_back(&self) -> io::Result<()> {
        for Part { live, staged, kept, undone } in self.parts() {
            if !exists(&undone) {
                match [&staged, &live].into_iter().find(|new| exists(new)) {
                    Some(new) => rename(new, &undone)?,
                    None => durable::create_dir(&undone)?,
                }
            }
            if exists(&kept) {
                rename(&kept, &live)?;
            }
        }
        Ok(())
    }

    /// Removes a new member that was never swapped in.
    pub fn discard(&self) -> io::Result<()> {
        for Part { staged, .. } in self.parts() {
            if_present(fs::remove_dir_all(&staged)).cannot("remove", &staged)?;
        }
        Ok(())
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A kill may follow any rename of the swap, and then any rename of the way back.
    #[test]
    fn a_swap_that_stopped_after_any_rename_can_be_finished_or_reversed() {
        for (renames, is_finished) in (0..=4).flat_map(|count| [(count, true), (count, false)]) {
            let root = tempfile::tempdir().unwrap();
            let target = DataDir::new(&root.path().join("data"), Some(&root.path().join("wal")));
            let replacement = Replacement { target: target.unwrap(), label: "x".to_owned() };
            let parts = replacement.parts();
            for (folder, text) in parts.iter().flat_map(|p| [(&p.live, "old"), (&p.staged, "new")])
            {
                fs::create_dir_all(folder).unwrap();
                fs::write(folder.join("file"), text).unwrap();
            }
            let all = parts.iter().flat_map(|p| [(&p.live, &p.kept), (&p.staged, &p.live)]);
            all.take(renames).for_each(|(from, to)| fs::rename(from, to).unwrap());
            let read = |folder: &Path| fs::read_to_string(folder.join("file")).unwrap();

            for _ in 0..2 * usize::from(is_finished) {
                replacement.swap().unwrap();
                assert!(parts.iter().all(|p| read(&p.live) == "new" && read(&p.kept) == "old"));
            }
            for _ in 0..2 {
                replacement.swap_back().unwrap();
                assert!(parts.iter().all(|p| read(&p.live) == "old" && read(&p.undone) == "new"));
            }
        }
    }
}
