//! Which uploads are pending. They are worked out from what exists, never queued, so none can be lost.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Index;
use crate::model::{Origin, Record, Status, StoreName};
use crate::policy::retention;
use crate::settings::Settings;

/// A pending record for each local snapshot that a store lacks, would keep, and did not give up.
pub fn uploads(index: &Index, settings: &Settings, now: Timestamp) -> Vec<Record> {
    let local = StoreName::local();
    let mut records = Vec::new();
    for store in settings.stores.keys() {
        let present: BTreeMap<_, _> =
            index.in_store(store).map(|record| (&record.name, record)).collect();
        // Another node's or another cluster's snapshot may have the name.
        let is_present = |record: &Record| {
            present.get(&record.name).is_some_and(|there| {
                there.info.origin == Origin::NoManifest || there.is_copy_of(record)
            })
        };
        let withdrawn = index.stores.get(store).map(|state| &state.withdrawn);
        let is_missing = |record: &&Record| {
            record.status.is_intact()
                // What was saved before encryption was turned on does not leave the machine any more.
                && (record.name.is_encrypted() || settings.encryption.is_none())
                && !is_present(record)
                && !withdrawn.is_some_and(|names| names.contains(&record.name))
        };

        let mut pending: Vec<_> = index
            .in_store(&local)
            .filter(|record| settings.owns(&record.info) && record.info.origin == Origin::OnDemand)
            .filter(is_missing)
            .collect();
        for (name, job) in
            settings.jobs.iter().filter(|(_, job)| job.options.stores.contains(store))
        {
            // In cluster scope another node takes over from one whose upload fails.
            let filled: BTreeSet<_> = (index.series(settings, name, store))
                .filter(|record| record.status == Status::Successful)
                .map(|record| (record.info.slot_end, &record.info.cluster_id))
                .collect();
            let is_needed = |record: &&Record| {
                let slot = (record.info.slot_end, &record.info.cluster_id);
                record.pinned || slot.0.is_none() || !filled.contains(&slot)
            };
            let missing = index.series(settings, name, &local).filter(is_missing).filter(is_needed);
            let if_uploaded = index.series(settings, name, store).chain(missing);
            let plan = retention::plan(if_uploaded, &job.remote_keep, now, None).into_iter();
            pending.extend(
                plan.filter(|(copy, reason)| copy.store.is_local() && reason.stays())
                    .map(|(copy, _)| copy),
            );
        }

        records.extend(pending.into_iter().map(|record| {
            let state = record.info.job.as_ref().and_then(|job| index.jobs.get(job));
            let problem = state.and_then(|state| state.upload_errors.get(store));
            let (name, info) = (record.name.clone(), record.info.clone());
            let mut copy = Record::new(name, store.clone(), Status::Pending, info);
            (copy.pinned, copy.standing) = (record.pinned, record.standing);
            copy.with_message(problem.map_or("not uploaded yet", |problem| &problem.message))
        }));
    }
    records
}

#[cfg(test)]
mod tests {
    use crate::model::{Record, Status};
    use crate::repo::fixtures::{listed, offsite, settings, snapshot, with_status};

    /// The revisions of the pending uploads.
    fn pending(job: &str, local: &[Record], stored: &[Record]) -> Vec<u64> {
        let index = listed(&settings(job), local, Some(stored)).index;
        let store = offsite();
        let pending = index.in_store(&store).filter(|copy| copy.status == Status::Pending);
        pending.filter_map(|copy| copy.info.revision).collect()
    }

    #[test]
    fn an_upload_is_pending_if_the_store_lacks_it_and_would_keep_it() {
        let all = [1, 2, 3].map(snapshot);
        assert_eq!(pending("keep = 3", &all, &all[1..2]), [11, 13]);
        assert_eq!(pending("keep = 3\nremote_keep = 2", &all, &all[1..2]), [13]);
        assert!(pending("keep = 3", &all, &all).is_empty());
        assert!(pending("stores = []", &all, &[]).is_empty());
    }

    #[test]
    fn a_damaged_file_is_not_uploaded() {
        let damaged = with_status(snapshot(2), Status::Damaged);
        assert_eq!(pending("keep = 3", &[snapshot(1), damaged], &[]), [11]);
    }
}
