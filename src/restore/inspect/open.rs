//! Unpacks a snapshot, so that its keys can be read.

use anyhow::ensure;

use crate::db::{self, Entries, HashCheck, Keyspace};
use crate::model::Target;
use crate::restore::resolve::ResolvedSnapshot;
use crate::restore::{OldRevisions, Reading};
use crate::sys::Progress;
use crate::sys::task::blocking;

/// An unpacked snapshot, and the revision at which its keys are read.
pub struct OpenKeyspace {
    pub keyspace: Keyspace,
    pub revision: u64,
    pub resolved: ResolvedSnapshot,
}

impl OpenKeyspace {
    /// Unpacks the snapshot. Without a change log, `target` may be an old revision that it still holds.
    pub async fn new(
        resolved: ResolvedSnapshot,
        (target, history): (Option<Target>, OldRevisions),
        (hash, allow_suspect): (HashCheck, bool),
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        let folder = resolved
            .repo()
            .map_or_else(std::env::temp_dir, |repo| repo.settings().scratch_dir.clone());
        let unpack = move |reading: Reading| {
            let keyspace = Reading { history, ..reading }.unpack_to_scratch(&folder)?;
            Ok((keyspace.oldest_revision()?, db::revision_of(&keyspace.0)?, keyspace))
        };
        let (oldest, newest, keyspace) =
            resolved.read(progress, "read", hash, allow_suspect, unpack).await?;
        let revision =
            if let Some(Target::Revision(revision)) = target { revision } else { newest };
        ensure!(
            (oldest..=newest).contains(&revision),
            "cannot reach revision {revision}: no change log has it, and {resolved} holds revisions {oldest} to {newest}"
        );
        Ok(Self { keyspace, revision, resolved })
    }

    /// The live keys that begin with `prefix`, and the keyspace that has their values.
    pub async fn entries(self, prefix: &[u8]) -> anyhow::Result<(Keyspace, Entries)> {
        let (Self { keyspace, revision, .. }, prefix) = (self, prefix.to_vec());
        blocking(move || {
            Ok(keyspace
                .entries(revision, |key| key.starts_with(&prefix))
                .map(|entries| (keyspace, entries))?)
        })
        .await
    }
}
