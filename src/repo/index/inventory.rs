//! What may be deleted from a store that has just been listed. No I/O happens here.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::Index;
use crate::changelog::expiry::{self, Expired, Policy};
use crate::changelog::{Coverage, Listing, SegmentName};
use crate::model::{Clock, JobName, Record, SnapshotName, Status, StoreName};
use crate::policy::retention::clock::{self, SnapshotTime};
use crate::policy::retention::{self, Keep, Reason};
use crate::settings::Settings;

/// By then a segment's hour is over, and a pass has merged it.
const MERGED_WITHIN: Duration = Duration::from_mins(90);

/// All that one store holds. Only a complete listing makes one, and every deletion needs one.
#[derive(Clone, Copy)]
pub struct Inventory<'a> {
    index: &'a Index,
    store: &'a StoreName,
}

/// The policy to apply to one series.
#[derive(Clone, Copy)]
pub struct Retention<'a> {
    pub job: &'a JobName,
    pub keep: &'a Keep,
    /// The snapshot of the run that prunes.
    pub just_taken: Option<&'a Record>,
}

impl<'a> Inventory<'a> {
    pub(super) fn new(index: &'a Index, store: &'a StoreName) -> Self {
        Self { index, store }
    }

    pub fn index(&self) -> &'a Index {
        self.index
    }

    pub fn store(&self) -> &'a StoreName {
        self.store
    }

    /// Why each copy of the series stays or goes, newest first.
    pub fn judge(
        &self,
        settings: &Settings,
        retention: Retention<'_>,
        now: Timestamp,
    ) -> Vec<(&'a Record, Reason)> {
        let Retention { job, keep, just_taken } = retention;
        // A suspect run is a failed one. All that it may replace is the suspect snapshot before it.
        let only_suspect = just_taken.is_some_and(|record| record.status == Status::Suspect);
        let series = self.index.series(settings, job, self.store);
        let series = series.filter(|copy| !only_suspect || copy.status == Status::Suspect);
        let mut plan = retention::plan(series, keep, now, just_taken.map(|record| &record.name));

        // Imported files cannot be taken again, and no more of them come while a store is down.
        for (copy, reason) in plan.iter_mut().filter(|(_, reason)| !reason.stays()) {
            if copy.info.imported.is_some() && self.pending_stores(copy).next().is_some() {
                *reason = Reason::UploadPending;
            }
        }
        // A store that works again gets its backlog before that is pruned, up to `keep` more files.
        // For one that is still down nothing is held, or the outage would fill the disk.
        let is_awaited = |copy: &Record| {
            self.pending_stores(copy).any(|store| !self.index.is_failing(job, store))
        };
        let spared = plan.iter_mut().filter(|(copy, reason)| !reason.stays() && is_awaited(copy));
        spared.take(keep.count()).for_each(|(_, reason)| *reason = Reason::UploadPending);
        plan
    }

    /// The stores that have yet to get this copy, if it is the local one.
    pub fn pending_stores(&self, copy: &Record) -> impl Iterator<Item = &'a StoreName> {
        let is_pending = |record: &&Record| {
            copy.store.is_local() && record.status == Status::Pending && record.name == copy.name
        };
        self.index.records.iter().filter(is_pending).map(|record| &record.store)
    }

    /// What can go of the store's change log, which is `listing`, once `deleted` are gone.
    pub fn expired_log(
        &self,
        settings: &Settings,
        listings: (&Listing, &Listing),
        deleted: &BTreeSet<&SnapshotName>,
        (now, clock): (Timestamp, Option<Clock>),
    ) -> Expired {
        self.expired_log_as_of(now, settings, listings, deleted, (now, clock))
    }

    /// No more than a run would have pruned after the job's last snapshot, whichever node took that.
    /// Only a run notices that etcd was restored or wiped, and pins what must stay.
    pub fn expired_log_between_runs(
        &self,
        settings: &Settings,
        listings: (&Listing, &Listing),
        (now, clock): (Timestamp, Option<Clock>),
    ) -> Expired {
        let is_of_the_job = |copy: &&Record| {
            copy.is_a_good_run()
                && settings.changelog().is_some_and(|(job, _)| settings.is_in_series(copy, job))
        };
        let last = self.index.records.iter().filter(is_of_the_job).max_by_key(|copy| copy.order());
        last.map_or_else(Expired::default, |last| {
            let then = last.started().min(now);
            self.expired_log_as_of(then, settings, listings, &BTreeSet::new(), (now, clock))
        })
    }

    fn expired_log_as_of(
        &self,
        as_of: Timestamp,
        settings: &Settings,
        (listing, local): (&Listing, &Listing),
        deleted: &BTreeSet<&SnapshotName>,
        (now, clock): (Timestamp, Option<Clock>),
    ) -> Expired {
        let index = self.index;
        if index.unreadable_in(settings, self.store).is_some() {
            return Expired::default();
        }
        let stores =
            settings.changelog().map(|(job, _)| settings.stores_of(job)).unwrap_or_default();
        let is_pending = |name: &SegmentName| {
            let lacks = |other: &StoreName| {
                // A put-only store's hour can only be merged from this disk.
                let awaits_merge = index.stores.get(other).is_some_and(|state| state.put_only)
                    && name.after.at.duration_until(now).unsigned_abs() < MERGED_WITHIN;
                awaits_merge
                    || index.log.stores.get(other).is_none_or(|place| !place.was_sent(name))
            };
            self.store.is_local() && stores.iter().any(|other| !other.is_local() && lacks(other))
        };
        let present = SnapshotTime { at: now, clock, stored_at: None };
        let readings = index.clock_readings(settings, present);
        let policy = index.log_policy(settings, local, as_of);
        let clock_error = clock::error_within(policy.window, &readings);
        let coverage = index.coverage_for_expiry(settings, listing, |copy| {
            copy.store == *self.store && !deleted.contains(&copy.name)
        });
        Policy { clock_error, is_pending: &is_pending, ..policy }.expired(listing, &coverage)
    }
}

impl Index {
    /// How the change log expires if the clock is right and nothing waits for an upload.
    pub fn log_policy<'a>(
        &'a self,
        settings: &'a Settings,
        local: &'a Listing,
        now: Timestamp,
    ) -> Policy<'a> {
        let newest = local.newest(&settings.node_name, settings.cluster_name.as_ref());
        Policy {
            viewpoint: settings.viewpoint(),
            local,
            current: settings.changelog().and(newest).map(|timeline| timeline.id),
            window: settings.log_options().window,
            now,
            clock_error: Duration::ZERO,
            pins: &self.pins,
            is_pending: &|_| false,
        }
    }

    /// The revisions that the store's log has lost. See [`expiry::holes`].
    pub fn holes_in(
        &self,
        settings: &Settings,
        (store, listing): (&StoreName, &Listing),
        now: Timestamp,
    ) -> Vec<SegmentName> {
        let coverage = self.coverage_for_expiry(settings, listing, |copy| copy.store == *store);
        expiry::holes(&coverage, &self.pins, settings.log_options().window, now)
    }

    /// What shows whether this node's clock has jumped: the present, and its snapshots, newest first.
    /// In cluster scope it may have none from before the jump, so the others' older ones follow.
    fn clock_readings(&self, settings: &Settings, present: SnapshotTime) -> Vec<SnapshotTime> {
        let mut copies: Vec<_> = self.records.iter().filter(|it| it.status.has_file()).collect();
        copies.retain(|copy| copy.info.imported.is_none());
        copies.sort_by(|a, b| b.order().cmp(&a.order()));
        let oldest = copies.iter().rposition(|copy| settings.owns(&copy.info));
        let is_shared = |copy: &Record| {
            settings.changelog().is_some_and(|(job, _)| settings.is_in_series(copy, job))
        };
        let counts = |(place, copy): &(usize, &Record)| {
            settings.owns(&copy.info) || (Some(*place) > oldest && is_shared(copy))
        };
        let past = copies.into_iter().enumerate().filter(counts);
        std::iter::once(present).chain(past.map(|(_, copy)| SnapshotTime::of(copy))).collect()
    }

    /// The copies that `hold_it` keep their part of the log. One that is damaged or still pending may
    /// yet become a good one.
    pub fn coverage_for_expiry(
        &self,
        settings: &Settings,
        listing: &Listing,
        hold_it: impl Fn(&Record) -> bool,
    ) -> Coverage {
        let records: Vec<_> = self.records.iter().collect();
        let is_base = |copy: &Record| copy.status != Status::Failed && hold_it(copy);
        Coverage::new(&[listing], &records, settings.viewpoint(), is_base)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Fingerprint, Scope};
    use crate::repo::fixtures::{hour, settings, snapshot};

    #[test]
    fn the_other_nodes_snapshots_show_a_jump_before_this_nodes_first() {
        let settings = settings("scope = 'cluster'\nchangelog = true");
        let clock = |boot| Some(Clock { boot: Fingerprint([boot; 8]), booted_at: hour(0) });
        let copy = |(node, boot): (&str, u8), named, stored| {
            let mut copy = snapshot(named);
            (copy.info.node_name, copy.info.scope) = (node.parse().ok(), Scope::Cluster);
            (copy.info.clock, copy.stored_at) = (clock(boot), Some(hour(stored)));
            copy
        };
        for jump in [0, 100] {
            let records = vec![copy(("b", 2), 1, 1), copy(("a", 1), 2 + jump, 2)];
            let index = Index { records, ..Index::default() };
            let present =
                SnapshotTime { at: hour((3 + jump).into()), clock: clock(1), stored_at: None };
            let readings = index.clock_readings(&settings, present);
            let error = clock::error_within(Duration::from_hours(48), &readings);
            assert_eq!(error, Duration::from_hours(jump.into()));
        }
    }
}
