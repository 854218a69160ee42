//! The verdict on one job, store by store.

use std::time::Duration;

use jiff::Timestamp;

use super::{State, StoreHealth};
use crate::model::{JobName, Pin, Record, Scope, Status, StoreName};
use crate::policy::retention::{self, Keep, Reason};
use crate::repo::index::{Index, PUT_ONLY, RecordedError};
use crate::settings::{Job, Settings};
use crate::sys::text;

/// One job's snapshots in the index, to be judged store by store.
pub struct Series<'a> {
    pub index: &'a Index,
    pub settings: &'a Settings,
    pub name: &'a JobName,
    pub job: &'a Job,
    pub now: Timestamp,
}

impl Series<'_> {
    pub fn assess(&self, store: StoreName) -> StoreHealth {
        let records: Vec<_> = self.index.series(self.settings, self.name, &store).collect();
        let count = |status| records.iter().filter(|record| record.status == status).count();
        let newest = self.index.newest_good(self.settings, self.name, &store, self.now);
        let first_pending = records
            .iter()
            .copied()
            .find(|record| record.status == Status::Pending && record.info.imported.is_none());
        let errors = self.errors(&store, &records);
        // In cluster scope, other nodes may take every snapshot.
        let is_expected = self.job.scope == Scope::Node || !store.is_local();
        let overdue = is_expected && self.is_overdue(&store, newest.or(first_pending));
        let state = match () {
            () if !errors.is_empty() => State::Failing,
            () if overdue => State::Overdue,
            () => State::Ok,
        };
        StoreHealth {
            state,
            last_success: newest.map(|record| record.name.taken()),
            last_snapshot: newest.map(|record| record.name.clone()),
            overdue,
            snapshots: count(Status::Successful),
            keep: self.job.keep_in(&store).count(),
            policy: self.job.keep_in(&store).to_string(),
            put_only: self.index.is_put_only(&store),
            pending: count(Status::Pending),
            damaged: count(Status::Damaged),
            pinned: records.iter().filter(|copy| copy.pinned && copy.status.has_file()).count(),
            errors,
            warnings: self.warnings(&store, &records),
            name: store,
        }
    }

    /// An alarm on a snapshot of no job here is shown with every job.
    pub fn alarms(&self) -> Vec<String> {
        let jobs = &self.settings.jobs;
        let is_shown = |copy: &Record| {
            copy.is_of_job(self.name) || !jobs.keys().any(|job| copy.is_of_job(job))
        };
        let alarms = self.index.alarms(self.settings);
        alarms.filter(|(copy, _)| is_shown(copy)).map(|(_, text)| text).collect()
    }

    fn failed_drill(&self, store: &StoreName) -> Option<RecordedError> {
        let report = self.index.failed_drills(self.settings).find(|report| {
            report.details.job.as_ref() == Some(self.name)
                && report.details.store.as_ref() == Some(store)
        })?;
        Some(RecordedError { at: report.started_at, message: report.to_string() })
    }

    /// Whether two of its slots have gone by without a drill that passed.
    pub fn is_drill_overdue(&self) -> bool {
        let is_a_run = |copy: &&Record| copy.is_of_job(self.name) && copy.info.imported.is_none();
        let first = self.index.records.iter().find(is_a_run);
        let since = self
            .index
            .drills_of(self.name)
            .find(|report| report.is_good())
            .map(|report| report.started_at);
        let Some(schedule) = &self.job.drill_schedule else { return false };
        let is_late =
            |since| schedule.slots_after(since).nth(1).is_some_and(|slot| slot < self.now);
        match (since, first) {
            (Some(since), _) => is_late(since),
            // Before the first good one, any drill that fell short counts.
            _ if self.index.drills_of(self.name).any(|report| !report.details.imported) => true,
            (None, Some(first)) => is_late(first.name.taken()),
            // A host that only drills has found nothing to drill.
            (None, None) => self.job.schedule.is_manual(),
        }
    }

    fn errors(&self, store: &StoreName, records: &[&Record]) -> Vec<RecordedError> {
        let job = self.index.jobs.get(self.name);
        let run = job
            .filter(|job| store.is_local() && job.failures > 0)
            .and_then(|job| job.last_error.as_ref());
        let upload = job.and_then(|job| job.upload_errors.get(store));
        let prune = job.and_then(|job| job.prune_errors.get(store));
        // A store that cannot be listed explains the other two.
        let listing = self.index.stores.get(store).and_then(|store| store.error.as_ref());
        let of_store = if listing.is_some() { [listing, None] } else { [upload, prune] };

        let newest = records
            .iter()
            .filter(|record| record.status.has_file())
            .max_by_key(|record| record.order());
        let damage =
            newest.filter(|record| record.status == Status::Damaged).map(|record| RecordedError {
                at: self.now,
                message: format!(
                    "{} is damaged: {}",
                    record.name,
                    record.message.as_deref().unwrap_or_default()
                ),
            });
        of_store
            .into_iter()
            .chain([run])
            .flatten()
            .cloned()
            .chain(damage)
            .chain(self.failed_drill(store))
            .collect()
    }

    /// Whether a slot after `since` should have given this store a copy by now.
    fn is_overdue(&self, store: &StoreName, since: Option<&Record>) -> bool {
        let schedule = &self.job.schedule;
        // The store has no copy at all, whatever the schedule.
        if let Some(pending) = since.filter(|record| record.status == Status::Pending) {
            return pending
                .name
                .taken()
                .duration_until(self.now)
                .try_into()
                .is_ok_and(|waited: Duration| waited > self.job.options.timeout);
        }
        let Some(since) = since else {
            // A manual job is due in a store once it has run, so a store that lost every copy fails.
            let local =
                self.index.newest_good(self.settings, self.name, &StoreName::local(), self.now);
            return !schedule.is_manual() || (local.is_some() && !self.index.is_put_only(store));
        };
        let taken = since.name.taken();
        let age = Duration::try_from(taken.duration_until(self.now)).unwrap_or_default();
        self.job.allowed_age(taken, store).is_some_and(|allowed| age > allowed)
    }

    fn warnings(&self, store: &StoreName, records: &[&Record]) -> Vec<String> {
        let files = || records.iter().filter(|record| record.status.has_file());
        let mut warnings = Vec::new();
        let keep = self.job.keep_in(store);
        let plan = retention::plan(files().copied(), keep, self.now, None);
        let by_rule = plan.iter().filter(|(_, why)| matches!(why, Reason::Kept(_))).count();
        let held = |reason: Reason| plan.iter().filter(|(_, why)| *why == reason).count();
        let (by_the_clock, unconfirmed) = (held(Reason::ClockJump), held(Reason::Unconfirmed));
        if by_the_clock > 0 {
            warnings.push(format!(
                "the clock has jumped, so retention holds {} that would be pruned by the new time",
                text::count(by_the_clock, "snapshot")
            ));
        }
        if unconfirmed > 0 {
            warnings.push(format!(
                "retention holds {} of an earlier cluster on other machines; if that cluster is gone, let them age out by running `pin` (to keep it) or `unpin` on its last snapshot, on this node", text::count(unconfirmed, "snapshot")
            ));
        }
        let records_the_log = self.settings.changelog().is_some_and(|(job, _)| job == self.name);
        if let Some(copy) =
            self.index.unreadable_in(self.settings, store).filter(|_| records_the_log)
        {
            warnings.push(format!(
                "the manifest of {} cannot be read, so the change log is not pruned here; make it readable, or remove that snapshot with the provider's tools",
                copy.name
            ));
        }
        let state = self.index.stores.get(store);
        let was_removed = |local: &Record| {
            state.is_some_and(|state| state.withdrawn.contains(&local.name))
                && files().all(|copy| copy.name != local.name)
        };
        for copy in self.index.series(self.settings, self.name, &StoreName::local()) {
            if copy.pinned && was_removed(copy) {
                warnings.push(format!(
                    "{} is pinned, but it was removed from this store and is not uploaded again; other machines cannot restore it from here",
                    copy.name
                ));
            }
        }
        let meant = keep.count().max(by_rule) + by_the_clock + unconfirmed;
        let prunable = files().filter(|copy| !copy.pinned && copy.held.is_none()).count();
        if self.index.is_put_only(store) {
            warnings.push(PUT_ONLY.to_owned());
        } else if *keep != Keep::All
            && self.settings.may_prune(store)
            && prunable > meant.saturating_mul(2)
        {
            warnings.push(format!(
                "{prunable} snapshots are more than twice the limit of {meant}; `prune --dry-run` says why they stay"
            ));
        }
        warnings.extend(
            files().filter(|record| record.status == Status::Damaged).rev().take(1).map(|record| {
                format!(
                    "{} is damaged, and does not count; see `verify --all --repair`",
                    record.name
                )
            }),
        );
        warnings.extend(
            files()
                .rfind(|record| record.name.taken() > self.now)
                .map(|record| format!("{} is dated in the future; check the clock", record.name)),
        );
        let written = self.index.stores.get(store).map(|state| &state.pins);
        let is_written = |copy: &Record| {
            written.is_some_and(|pins| pins.get(&copy.name).is_some_and(Pin::holds))
        };
        let unwritten = files().filter(|copy| copy.pinned && !is_written(copy));
        warnings.extend(
            unwritten.map(|copy| format!("the pin of {} is not written here yet", copy.name)),
        );
        if self.job.scope == Scope::Cluster && self.index.is_put_only(store) {
            warnings.push(
                "cluster scope needs credentials that can list; without them, every node takes every snapshot".to_owned(),
            );
        }
        let included = files().next_back().and_then(|record| record.info.included.as_ref());
        let left_out = included.and_then(|included| included.left_out.first());
        warnings.extend(left_out.filter(|_| store.is_local()).cloned());
        warnings
    }
}
