//! What could still be restored if this node died now. No I/O happens here.

use jiff::Timestamp;
use serde::Serialize;

use super::health::Answers;
use crate::changelog::{LogPosition, RestorePlan};
use crate::model::{SnapshotName, StoreName};
use crate::repo::index::Reconciled;
use crate::repo::{Choice, Chooser, Filter, Selector};
use crate::settings::Settings;

/// The newest state of the cluster that a blank machine could restore from one store.
#[derive(Debug, Serialize)]
pub struct RecoveryPoint {
    pub store: StoreName,
    /// The snapshot that the restore starts from.
    pub snapshot: SnapshotName,
    pub revision: u64,
    /// When etcd was last known to be at that revision.
    pub at: Timestamp,
    /// Whether the change log is replayed onto the snapshot.
    #[serde(rename = "usesChangelog")]
    pub uses_log: bool,
    /// Whether the restore needs a private key.
    pub encrypted: bool,
    /// Why this may not be the cluster's current data, or not what `latest` gives on a new machine.
    pub warnings: Vec<String>,
}

impl RecoveryPoint {
    /// The best of the remote stores, or why each has none. Those `on_this_disk` do not count.
    pub fn find(
        settings: &Settings,
        found: &Reconciled,
        (answers, on_this_disk): (&Answers, &[StoreName]),
        now: Timestamp,
    ) -> Result<Self, Vec<String>> {
        let (mut points, mut reasons) = (Vec::new(), Vec::new());
        for store in settings.stores.keys() {
            let point = if on_this_disk.contains(store) {
                Err("is a folder on this node's own disk")
            } else if found.error_of(store).is_some() {
                Err("cannot be listed, so what it holds is not known")
            } else {
                let logs: Vec<_> = answers.logs.get(store).into_iter().flatten().collect();
                let live = answers.etcd.as_ref();
                Self::choose(
                    &Chooser { settings, found, from: Some(store), logs: &logs, live },
                    now,
                )
                .ok_or("has no good snapshot that is known to be of this cluster")
            };
            match point {
                Ok(point) => points.push(point),
                Err(why) => reasons.push(format!("Store {store} {why}.")),
            }
        }
        let best = points.into_iter().max_by_key(|(rank, point)| {
            (*rank, point.revision, point.warnings.is_empty(), point.at)
        });
        best.map(|(_, point)| point).ok_or(reasons)
    }

    /// What `restore latest --to-revision end` would choose, and the rank of its history.
    fn choose(chooser: &Chooser<'_>, now: Timestamp) -> Option<(usize, Self)> {
        let latest = Selector::Latest(Filter::default());
        let Choice { copy: newest, mut warnings } = chooser.choose(&latest).ok()?;
        let coverage = chooser.coverage(&latest, newest);
        let plans = coverage.plans_to_the_end().unwrap_or_default();
        let plan = plans.first().filter(|plan| plan.flaw().is_none());
        let (base, LogPosition { revision, at }) = match plan {
            Some(plan) => (plan.base, coverage.end_of(plan, now)),
            None => (newest, LogPosition { revision: newest.info.revision?, at: newest.started() }),
        };
        let mut failed = chooser.found.index.failed_drills(chooser.settings);
        if failed.any(|report| report.details.store.as_ref() == Some(&base.store)) {
            warnings.push("a drill from this store has failed".to_owned());
        }
        if base.archived {
            warnings.push(format!("{} is archived, and must be retrieved first", base.name));
        }
        let point = Self {
            store: base.store.clone(),
            snapshot: base.name.clone(),
            revision,
            at,
            uses_log: Some(revision) != base.info.revision,
            encrypted: base.name.is_encrypted() || plan.is_some_and(RestorePlan::is_log_encrypted),
            warnings,
        };
        Some((newest.standing.rank, point))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Record, Status};
    use crate::repo::fixtures::{hour, listed, settings, snapshot, with_status};

    #[test]
    fn only_a_good_copy_in_a_store_that_answers_counts() {
        let (settings, local) = (settings(""), [1, 2, 3].map(snapshot));
        let find = |stored: Option<&[Record]>| {
            let found = listed(&settings, &local, stored);
            RecoveryPoint::find(&settings, &found, (&Answers::default(), &[]), hour(24))
                .ok()
                .map(|point| point.at)
        };
        assert_eq!(find(Some(&local[..2])), Some(hour(2)));
        assert_eq!(
            find(Some(&[snapshot(1), with_status(snapshot(2), Status::Suspect)])),
            Some(hour(1))
        );
        assert_eq!(find(Some(&[])), None);
        assert_eq!(find(None), None);
    }
}
