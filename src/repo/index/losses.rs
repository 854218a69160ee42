//! Snapshots that should still exist, and of which something else removed the last copy.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Index;
use crate::lineage::Lineage;
use crate::model::{Record, Sha256, SnapshotName, Status, StoreName};
use crate::policy::retention::{self, Reason};
use crate::settings::Settings;
use crate::sys::{PROGRAM, text};

/// The snapshots that were lost. Each stays until it is acknowledged, or a copy comes back.
pub type Losses = BTreeMap<SnapshotName, Loss>;

/// When a snapshot was missed, and where its last copy had been.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub at: Timestamp,
    pub store: StoreName,
    pub sha256: Option<Sha256>,
}

impl Index {
    /// Of `vanished`, notes those that were the last copy of a snapshot that retention would keep.
    pub(super) fn note_losses(&mut self, settings: &Settings, vanished: &[Record], now: Timestamp) {
        let has_copy = |lost: &Record| {
            self.records.iter().any(|copy| copy.is_copy_of(lost) && copy.status.is_intact())
        };
        // A pinned one has an error of its own, which `unpin` clears.
        let is_last =
            |lost: &&Record| lost.status == Status::Successful && !lost.pinned && !has_copy(lost);
        let gone: Vec<_> = vanished.iter().filter(is_last).collect();
        if gone.is_empty() {
            return;
        }
        let mut before = self.clone();
        before.records.extend_from_slice(vanished);
        before.recompute(settings, now);
        // In cluster scope, other nodes prune by the same rules.
        let would_stay = |lost: &&Record| {
            let job = lost.info.job.as_ref().filter(|job| settings.is_in_series(lost, job));
            let Some((name, job)) = job.and_then(|job| settings.jobs.get_key_value(job)) else {
                return true;
            };
            let series = || before.series(settings, name, &lost.store);
            // One of them may have a clock that is ahead of this node's.
            let of_others = series().filter(|copy| !copy.is_of_node(&settings.node_name));
            let now = of_others.map(|copy| copy.name.taken()).fold(now, Timestamp::max);
            retention::plan(series(), job.keep_in(&lost.store), now, None).iter().any(
                |(copy, why)| {
                    copy.name == lost.name && matches!(why, Reason::Kept(_) | Reason::KeepsAll)
                },
            )
        };
        for lost in gone.into_iter().filter(would_stay) {
            self.losses.insert(
                lost.name.clone(),
                Loss { at: now, store: lost.store.clone(), sha256: lost.info.sha256 },
            );
        }
    }

    /// What to tell the operator, if anything is lost.
    pub fn describe_losses(&self) -> Option<String> {
        let (newest, Loss { at, store, .. }) = self.losses.last_key_value()?;
        let what = match self.losses.len() - 1 {
            0 => format!("{newest} is"),
            others => format!("{newest} and {others} more are"),
        };
        Some(format!(
            "{what} lost: something else removed the last copy from store {store}, as was noticed at {}; find out what did, and then run `{PROGRAM} status --acknowledge`",
            text::time(*at)
        ))
    }
}

/// What stays wrong until an operator acts: another cluster in the folder, a rollback, and lost snapshots.
pub fn lasting_errors(index: &Index, lineage: &Lineage<'_>) -> Vec<String> {
    let conflict = lineage.conflict().map(|(what, fix)| format!("{what}; {fix}"));
    conflict.into_iter().chain(lineage.rollback()).chain(index.describe_losses()).collect()
}
