//! Brings the index in line with a listing, with the settings, and with itself.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::survey::Survey;
use super::{Index, owed, pins};
use crate::model::{Pin, Record, Scope, SnapshotName, Status, StoreName};
use crate::settings::Settings;

/// Enough to see a pattern. Good snapshots are never displaced by failures.
const MAX_FAILURES_FOR_A_JOB: usize = 10;
const MAX_FAILURES: usize = 50;

impl Index {
    /// Replaces what is known of a store's files with what a complete listing found. Returns those
    /// of ours that should still have been there.
    pub(super) fn absorb(
        &mut self,
        settings: &Settings,
        store: &StoreName,
        survey: &Survey,
    ) -> Vec<SnapshotName> {
        let mut vanished: Vec<_> = self
            .in_store(store)
            .filter(|record| record.status.has_file() && settings.owns(&record.facts))
            // In cluster scope, another node may have pruned it.
            .filter(|record| {
                record.facts.scope == Scope::Node || store.is_local() || !settings.may_prune(store)
            })
            .map(|record| record.name.clone())
            .filter(|name| !survey.stamps.contains_key(name))
            .collect();
        if !settings.may_prune(store) {
            // The bucket's own rules removed these, and uploading them again would fight it.
            self.store_mut(store).withdrawn.extend(vanished.drain(..));
        }
        self.records.retain(|record| record.store != *store || record.status == Status::Failed);
        let begun = &mut self.stores.entry(store.clone()).or_default().unconfirmed;
        let is_stump = |copy: &Record| copy.status == Status::Damaged && begun.contains(&copy.name);
        self.records.extend(survey.records.iter().filter(|copy| !is_stump(copy)).cloned());
        begun.retain(|name| {
            !survey.records.iter().any(|copy| copy.name == *name && copy.status.is_intact())
        });
        let state = self.store_mut(store);
        (state.error, state.put_only) = (None, false);
        state.pins.clone_from(&survey.pins);
        state.held.retain(|name, _| survey.stamps.contains_key(name));
        let is_same_file = |name: &SnapshotName| {
            survey
                .stamps
                .get(name)
                .is_some_and(|now| state.stamps.get(name).is_none_or(|then| then == now))
        };
        state.damaged.retain(|name, _| is_same_file(name));
        state.stamps.clone_from(&survey.stamps);
        state.drills_seen.clone_from(&survey.drills_seen);
        for (name, damage, cause) in &survey.condemned {
            self.mark_damaged(store, name, *damage, cause);
        }
        for mut report in survey.new_drills.iter().cloned() {
            // Another host may have another name for the store.
            if !store.is_local() {
                report.details.store = Some(store.clone());
            }
            self.record_drill(settings, report);
        }
        vanished
    }

    /// Forgets the stores that were removed from the settings, or that have moved.
    pub(super) fn align(&mut self, settings: &Settings) {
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
    pub fn settle(&mut self, settings: &Settings, now: Timestamp) {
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
            state.withdrawn.retain(|name| on_disk.contains(name));
            state.unconfirmed.retain(|name| on_disk.contains(name));
        }
        // No listing will ever say that these are gone, so they would pile up.
        self.records.retain(|copy| {
            let is_unseen = self.stores.get(&copy.store).is_some_and(|state| state.put_only);
            !is_unseen || on_disk.contains(&copy.name)
        });

        self.pins = pins::in_force(self, settings, now);
        for record in &mut self.records {
            record.pinned = self.pins.get(&record.name).is_some_and(Pin::holds);
        }
        self.records.extend(owed::uploads(self, settings, now));
        self.records.sort_by(|a, b| {
            (&a.name, !a.store.is_local(), &a.store).cmp(&(&b.name, !b.store.is_local(), &b.store))
        });
        self.bound_failures();
        self.settle_jobs(settings, now);
    }

    fn bound_failures(&mut self) {
        let (mut in_all, mut by_job) = (0, BTreeMap::new());
        self.records.reverse();
        self.records.retain(|record| {
            if record.status != Status::Failed {
                return true;
            }
            let of_job = by_job.entry(record.facts.job.clone()).or_insert(0);
            *of_job += 1;
            in_all += usize::from(*of_job <= MAX_FAILURES_FOR_A_JOB);
            *of_job <= MAX_FAILURES_FOR_A_JOB && in_all <= MAX_FAILURES
        });
        self.records.reverse();
    }

    fn settle_jobs(&mut self, settings: &Settings, now: Timestamp) {
        let own = || self.records.iter().filter(|record| settings.owns(&record.facts));
        let series: BTreeSet<_> = own().filter_map(|record| record.facts.job.as_ref()).collect();
        self.jobs.retain(|job, _| settings.jobs.contains_key(job) || series.contains(job));
        for job in series {
            let state = self.jobs.entry(job.clone()).or_default();
            let of_job = || own().filter(|record| record.is_of_job(job));
            // This is what brings the last success back after the index was lost.
            let newest = of_job()
                .rfind(|record| record.status == Status::Successful && record.name.taken() <= now);
            if let Some(newest) =
                newest.filter(|newest| Some(newest.name.taken()) > state.last_success)
            {
                state.succeeded(newest);
            }
            let is_owed = |store: &StoreName| {
                of_job().any(|record| record.status == Status::Pending && record.store == *store)
            };
            state.upload_errors.retain(|store, _| is_owed(store));
        }
        for (job, state) in &mut self.jobs {
            // Only a configured job's prune is tried again, so only its errors can ever clear.
            let pruned =
                if settings.jobs.contains_key(job) { settings.stores_of(job) } else { Vec::new() };
            state
                .prune_errors
                .retain(|store, _| pruned.contains(store) && settings.may_prune(store));
        }
    }
}
