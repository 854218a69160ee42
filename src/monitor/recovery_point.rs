//! What could still be restored if this node died now. No I/O happens here.

use jiff::Timestamp;
use serde::Serialize;

use super::health::Answers;
use crate::changelog::LogPosition;
use crate::model::{SnapshotName, StoreName};
use crate::repo::index::Reconciled;
use crate::repo::{Chooser, Filter, Selector};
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
}

impl RecoveryPoint {
    /// The best of the remote stores that were just listed, chosen as `restore latest` chooses.
    pub fn find(settings: &Settings, found: &Reconciled, answers: &Answers) -> Option<Self> {
        let latest = Selector::Latest(Filter::default());
        let in_store = |store: &StoreName| {
            let logs: Vec<_> = answers.logs.get(store).into_iter().flatten().collect();
            let live = answers.etcd.as_ref();
            let chooser = Chooser { settings, found, from: Some(store), logs: &logs, live };
            let newest = chooser.choose(&latest).ok()?.copy;
            let coverage = chooser.coverage(&latest, newest);
            let plans = coverage.plans_to_the_end().unwrap_or_default();
            let plan = plans
                .first()
                .filter(|plan| plan.failed_range().is_none() && plan.recorded_twice().is_none());
            let (base, LogPosition { revision, at }) = match plan {
                Some(plan) => (plan.base, coverage.end_of(plan)),
                None => {
                    (newest, LogPosition { revision: newest.info.revision?, at: newest.started() })
                }
            };
            let uses_log = Some(revision) != base.info.revision;
            let point =
                Self { store: store.clone(), snapshot: base.name.clone(), revision, at, uses_log };
            Some(((newest.standing.rank, revision, at), point))
        };
        let points = found.listed().iter().filter(|store| !store.is_local()).filter_map(in_store);
        points.max_by_key(|(order, _)| *order).map(|(_, point)| point)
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
            RecoveryPoint::find(&settings, &found, &Answers::default()).map(|point| point.at)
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
