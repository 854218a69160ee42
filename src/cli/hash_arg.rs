//! `--skip-hash-check`

use super::exit::Usage;
use super::snapshot_arg::{SnapshotArg, SnapshotRef};
use crate::db::HashCheck;

#[derive(Clone, Copy, clap::Args)]
pub struct HashArg {
    /// Take a file without etcd's SHA-256, such as a copy of member/snap/db
    #[arg(long)]
    skip_hash_check: bool,
}

impl HashArg {
    pub fn check(self) -> HashCheck {
        HashCheck::unless(self.skip_hash_check)
    }

    /// For a command whose verdict is relied on. A stored snapshot always has a hash to check.
    pub fn only_for_a_path(self, snapshot: &SnapshotArg) -> Result<HashCheck, Usage> {
        if self.skip_hash_check && matches!(snapshot.reference()?, SnapshotRef::Stored(_)) {
            let advice =
                "--skip-hash-check is for a path here, since a stored snapshot must have its hash";
            return Err(Usage(advice.to_owned()));
        }
        Ok(self.check())
    }
}
