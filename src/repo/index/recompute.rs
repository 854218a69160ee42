//! Brings the index in line with a listing, with the settings, and with itself.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Index, RecordedError, pending, pins};
use crate::model::{Owner, Pin, Record, Scope, SnapshotName, Status, StoreName};
use crate::repo::scan::{Scan, Scans};
use crate::settings::Settings;

/// Enough to see a pattern. Good snapshots are never displaced by failures.
const MAX_FAILURES_FOR_A_JOB: usize = 10;
const MAX_FAILURES: usize = 50;

impl Index {
    /// Takes in what the stores answered. Returns a warning for each from which something vanished.
    pub(super) fn merge_scans(
        &mut self,
        settings: &Settings,
        scans: &Scans,
        now: Timestamp,
    ) -> Vec<String> {
        let (mut vanished, mut warnings) = (Vec::new(), Vec::new());
        for (store, scan) in scans {
            match scan {
                Ok(scan) => {
                    let missed = self.merge_scan(settings, store, scan);
                    warnings.extend(describe_vanished(store, &missed));
                    vanished.extend(missed);
                }
                Err(error) if self.expects(error) => self.store_mut(store).error = None,
                Err(error) => {
                    self.store_mut(store).error = Some(RecordedError::now(&error.to_string()));
                }
            }
        }
        // These go by a listing, since the records of a lost index show nothing on the disk.
        if let Some((_, Ok(local))) = scans.iter().find(|(store, _)| store.is_local()) {
            let on_disk: BTreeSet<_> = local.records.iter().map(|copy| &copy.name).collect();
            for state in self.stores.values_mut() {
                state.withdrawn.retain(|name| on_disk.contains(name));
                state.taken.retain(|name| on_disk.contains(name));
            }
        }
        self.note_losses(settings, &vanished, now);
        warnings
    }

    /// Replaces what is known of a store's files with what a complete listing found. Returns those
    /// of ours that are no longer there.
    fn merge_scan(&mut self, settings: &Settings, store: &StoreName, scan: &Scan) -> Vec<Record> {
        let mut vanished: Vec<_> = self
            .in_store(store)
            .filter(|record| record.status.has_file() && settings.owns(&record.info))
            .filter(|record| record.standing.owner == Owner::ThisCluster)
            .filter(|record| {
                scan.expected.contains(&record.name)
                    && !scan.fingerprints.contains_key(&record.name)
            })
            .cloned()
            .collect();
        if !settings.may_prune(store) {
            // The bucket's own rules removed these, and uploading them again would fight it.
            self.store_mut(store).withdrawn.extend(vanished.drain(..).map(|copy| copy.name));
        }
        self.records.retain(|record| record.store != *store || record.status == Status::Failed);
        let begun = &mut self.stores.entry(store.clone()).or_default().unconfirmed;
        let is_partial_upload =
            |copy: &Record| copy.status == Status::Damaged && begun.contains(&copy.name);
        self.records.extend(scan.records.iter().filter(|copy| !is_partial_upload(copy)).cloned());
        begun.retain(|name| {
            !scan.records.iter().any(|copy| copy.name == *name && copy.status.is_intact())
        });
        let state = self.store_mut(store);
        (state.error, state.put_only) = (None, false);
        state.pins.clone_from(&scan.pins);
        state.held.retain(|name, _| scan.fingerprints.contains_key(name));
        let is_same_file = |name: &SnapshotName| {
            scan.fingerprints
                .get(name)
                .is_some_and(|now| state.fingerprints.get(name).is_none_or(|then| then == now))
        };
        state.damaged.retain(|name, _| is_same_file(name));
        state.fingerprints.clone_from(&scan.fingerprints);
        state.drills_seen.clone_from(&scan.drills_seen);
        for (name, damage, cause) in &scan.corrupt {
            self.mark_damaged(store, name, *damage, cause);
        }
        for mut report in scan.new_drills.iter().cloned() {
            // Another host may have another name for the store.
            if !store.is_local() {
                report.details.store = Some(store.clone());
            }
            self.record_drill(settings, report);
        }
        vanished
    }

    /// Forgets the stores that were removed from the settings, or that have moved.
    pub fn align(&mut self, settings: &Settings) {
        self.stores.retain(|store, state| settings.place_of(store).as_ref() == Some(&state.place));
        self.records.retain(|record| {
            self.stores.contains_key(&record.store) || record.status == Status::Failed
        });
        self.drills.retain(|report| {
            report.details.store.iter().all(|store| settings.place_of(store).is_some())
        });
        for store in settings.store_names() {
            self.store_mut(&store).place = settings.place_of(&store).unwrap_or_default();
        }
    }

    /// Works out everything that follows from the records and the settings.
    pub fn recompute(&mut self, settings: &Settings, now: Timestamp) {
        self.records.retain(|record| record.status != Status::Pending);
        for record in self.records.iter_mut().filter(|record| record.status.has_file()) {
            let store = self.stores.get(&record.store);
            record.held = store.and_then(|store| store.held.get(&record.name)).cloned();
            if let Some(cause) = store.and_then(|store| store.damaged.get(&record.name)) {
                (record.status, record.message) = (Status::Damaged, Some(cause.clone()));
            }
        }

        let local = StoreName::local();
        let on_disk: BTreeSet<_> =
            self.in_store(&local).map(|record| record.name.clone()).collect();
        for state in self.stores.values_mut() {
            state.bad_structure.retain(|name| state.damaged.contains_key(name));
            state.unconfirmed.retain(|name| on_disk.contains(name));
        }
        // No listing will ever say that these are gone, so they would pile up.
        self.records.retain(|copy| {
            let is_unseen = self.stores.get(&copy.store).is_some_and(|state| state.put_only);
            !is_unseen || on_disk.contains(&copy.name)
        });

        self.recompute_histories(settings);
        self.recompute_store_times();
        let records = &self.records;
        self.losses.retain(|name, loss| {
            !records.iter().any(|copy| {
                copy.name == *name && copy.info.sha256 == loss.sha256 && copy.status.is_intact()
            })
        });
        self.records.extend(pending::uploads(self, settings, now));
        self.records.sort_by(|a, b| {
            (&a.name, !a.store.is_local(), &a.store).cmp(&(&b.name, !b.store.is_local(), &b.store))
        });
        self.bound_failures();
        self.recompute_jobs(settings, now);
    }

    /// Gives each record its standing, and its pin.
    fn recompute_histories(&mut self, settings: &Settings) {
        let lineage = self.lineage(settings, &[]);
        let pins = pins::in_force(self, &lineage, settings);
        // An operator who has looked at the end of a history has confirmed that it was this cluster's.
        let is_confirmed = |copy: &Record| {
            lineage.other_clusters().is_empty()
                && lineage
                    .history_of(copy)
                    .is_some_and(|history| pins::is_end_acknowledged(&pins, &lineage, history))
        };
        let standing = |copy: &Record| {
            let mut standing = lineage.standing(copy);
            if standing.owner == Owner::Unconfirmed && is_confirmed(copy) {
                standing.owner = Owner::ThisCluster;
            }
            standing
        };
        let standings: Vec<_> = self.records.iter().map(standing).collect();
        let shared = lineage.current().filter(|_| !lineage.other_clusters().is_empty());
        self.shared_at = shared.map(|current| lineage.rank(current));
        for (record, standing) in self.records.iter_mut().zip(standings) {
            record.standing = standing;
            record.pinned = pins.get(&record.name).is_some_and(Pin::holds);
        }
        self.pins = pins;
    }

    /// Gives every copy of a snapshot the time at which the first remote store got it.
    fn recompute_store_times(&mut self) {
        let mut earliest = BTreeMap::new();
        for copy in self.records.iter().filter(|copy| !copy.store.is_local()) {
            let fingerprint =
                self.stores.get(&copy.store).and_then(|state| state.fingerprints.get(&copy.name));
            if let Some(at) = fingerprint.and_then(crate::repo::scan::FileFingerprint::modified) {
                let known = earliest.entry((copy.name.taken(), copy.info.sha256)).or_insert(at);
                *known = at.min(*known);
            }
        }
        for copy in &mut self.records {
            copy.stored_at = earliest.get(&(copy.name.taken(), copy.info.sha256)).copied();
        }
    }

    fn bound_failures(&mut self) {
        let (mut in_all, mut by_job) = (0, BTreeMap::new());
        self.records.reverse();
        self.records.retain(|record| {
            if record.status != Status::Failed {
                return true;
            }
            let of_job = by_job.entry(record.info.job.clone()).or_insert(0);
            *of_job += 1;
            in_all += usize::from(*of_job <= MAX_FAILURES_FOR_A_JOB);
            *of_job <= MAX_FAILURES_FOR_A_JOB && in_all <= MAX_FAILURES
        });
        self.records.reverse();
    }

    fn recompute_jobs(&mut self, settings: &Settings, now: Timestamp) {
        let own = || self.records.iter().filter(|record| settings.owns(&record.info));
        let series: BTreeSet<_> = own().filter_map(|record| record.info.job.as_ref()).collect();
        self.jobs.retain(|job, _| settings.jobs.contains_key(job) || series.contains(job));
        for job in series {
            let state = self.jobs.entry(job.clone()).or_default();
            let of_job = || own().filter(|record| record.is_of_job(job));
            // This is what brings the last success back after the index was lost.
            let newest = of_job()
                .filter(|record| record.is_a_good_run() && record.name.taken() <= now)
                .max_by_key(|record| record.order());
            if let Some(newest) =
                newest.filter(|newest| Some(newest.name.taken()) > state.last_success)
            {
                state.succeeded(newest);
            }
        }
        for (job, state) in &mut self.jobs {
            let pending =
                own().filter(|copy| copy.is_of_job(job) && copy.status == Status::Pending);
            state.upload_errors.retain(|store, _| pending.clone().any(|copy| copy.store == *store));
            if let Some(job) = settings.jobs.get(job) {
                state.forget_removed_hooks(&job.options.hooks);
            }
            // Only a configured job's prune is tried again, so only its errors can ever clear.
            let pruned =
                if settings.jobs.contains_key(job) { settings.stores_of(job) } else { Vec::new() };
            state
                .prune_errors
                .retain(|store, _| pruned.contains(store) && settings.may_prune(store));
        }
    }
}

fn describe_vanished(store: &StoreName, vanished: &[Record]) -> Option<String> {
    // In cluster scope, another node may have pruned it.
    let is_unexpected = |copy: &&Record| copy.info.scope == Scope::Node || store.is_local();
    let names: Vec<&SnapshotName> =
        vanished.iter().filter(is_unexpected).map(|copy| &copy.name).collect();
    let (newest, others) = names.split_last()?;
    let more =
        if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    Some(format!("store {store}: something else removed {newest}{more}"))
}
