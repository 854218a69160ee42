//! The consistency check: replayed onto one snapshot, the log must give etcd's hash at the next.

use anyhow::{Context, ensure};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::point::RestorePoints;
use super::{Finder, OldRevisions, Reading, ReplayMismatch};
use crate::changelog::{Broken, Coverage, FailedRange, OpenError, RestorePlan, TimelineCoverage};
use crate::db::Expected;
use crate::model::{ConsistencyCheck, Record, Status, StoreName};
use crate::repo::source::Source;
use crate::sys::signals::fail_if_stopped;
use crate::sys::task::blocking;

#[derive(Debug, thiserror::Error)]
#[error("replaying it does not give etcd's own hash (HashKV gave {0})")]
struct WrongHash(u32);

/// There was nothing to compare the log with, which is nobody's fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Inconclusive(pub String);

impl Finder<'_> {
    /// Up to `snapshot`, or if the log does not reach that yet, up to the last before it. `None` if
    /// there is nothing to check. An error says nothing about the log. The log is the one in the
    /// finder's store, or else on this disk.
    pub async fn check_consistency(
        &self,
        snapshot: &Record,
        stop: &CancellationToken,
    ) -> anyhow::Result<Option<ConsistencyCheck>> {
        let (settings, index) = (self.repo.settings(), self.repo.index().await);
        let is_usable = |copy: &Record| {
            copy.status == Status::Successful
                && copy.info.revision <= snapshot.info.revision
                && self.from.is_none_or(|store| *store == copy.store)
        };
        let listings = self.repo.logs(&[self.from.cloned().unwrap_or_else(StoreName::local)]).await;
        if let Some(error) = listings.unlisted.first() {
            return Err(error.clone().into());
        }
        let (logs, records): (Vec<_>, Vec<_>) =
            (listings.iter().collect(), index.records.iter().collect());
        let coverage =
            Coverage::new(&logs, &records, settings.viewpoint(), is_usable).about(snapshot, true);
        let points = RestorePoints { listings, coverage };
        let Some((plan, goal)) = last_pair(&points.coverage, snapshot) else { return Ok(None) };
        ensure!(
            !self.keys.is_empty() || !(plan.base.name.is_encrypted() || plan.is_log_encrypted()),
            Inconclusive(format!(
                "its range from {} is encrypted, and there is no private key",
                plan.base.name
            ))
        );

        let error = self.compare(&points, &plan, goal, stop).await.err();
        let failure = error.as_ref().map(|error| {
            format!("the change log from {} to {} is wrong: {error:#}", plan.base.name, goal.name)
        });
        match (error, plan.timeline) {
            (Some(error), Some(timeline))
                if error.is::<WrongHash>() || error.is::<ReplayMismatch>() =>
            {
                let failed_range =
                    FailedRange { timeline: timeline.info.id, from: plan.from(), to: plan.to };
                self.record_failure(failed_range, goal).await;
            }
            // A restore would notice these by itself, and a repair may fix them.
            (Some(error), _)
                if error.is::<Broken>()
                    || matches!(error.downcast_ref(), Some(OpenError::Broken(_))) => {}
            (Some(error), _) => return Err(error),
            (None, _) => {}
        }
        Ok(Some(ConsistencyCheck { at: Timestamp::now(), from: plan.from(), to: plan.to, failure }))
    }

    async fn record_failure(&self, failed_range: FailedRange, goal: &Record) {
        let stores = goal.info.job.as_ref().map(|job| self.repo.settings().stores_of(job));
        for store in self.repo.stores_named(&stores.unwrap_or_default()) {
            if let Err(error) = failed_range.write_to(store).await {
                warn!("{error}; a later run will record in that store that {failed_range}");
            }
        }
    }

    async fn compare(
        &self,
        points: &RestorePoints<'_>,
        plan: &RestorePlan<'_>,
        goal: &Record,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let (settings, live) = (self.repo.settings(), goal.info.hash_kv.context("it has no hash")?);
        let log_reader = self.follow(points, plan).await?.log_reader;
        let source = Source::fetch(self.repo, plan.base, self.progress).await?.with_keys(self.keys);
        let (folder, meter) = (settings.scratch_dir.clone(), source.meter("check", self.progress));
        let reading = Reading {
            log_reader,
            // etcd's hash leaves out what it has compacted.
            history: OldRevisions::Needed {
                after: live.compact_revision.unwrap_or(0),
                of_keys: None,
            },
            ..Reading::new(source, settings.min_free_space, meter, stop.clone())
        };
        let stop = stop.clone();
        blocking(move || {
            let database = reading.unpack_to_scratch(&folder)?;
            // etcd may answer from a cache, for a compaction whose history is gone.
            ensure!(
                database.oldest_revision()? <= live.compact_revision.unwrap_or(1),
                Inconclusive(
                    "etcd's hash includes revisions that the older snapshot has compacted"
                        .to_owned()
                )
            );
            let expected =
                Expected::of(&database.0, live.compact_revision, || fail_if_stopped(&stop))?;
            // Without live keys, the hash covers whatever the last compaction happened to leave.
            ensure!(
                expected.keys > 0 || live.compact_revision.is_none(),
                Inconclusive("etcd had no keys to hash".to_owned())
            );
            ensure!(expected.allows(live), WrongHash(live.hash));
            Ok(())
        })
        .await
    }
}

/// Two snapshots of one timeline, of which the later has etcd's hash.
fn last_pair<'a>(
    coverage: &'a Coverage,
    snapshot: &Record,
) -> Option<(RestorePlan<'a>, &'a Record)> {
    let pair = |timeline: &'a TimelineCoverage| {
        let revisions = timeline.start().revision..=timeline.end().revision;
        let mut inside = timeline
            .bases
            .iter()
            .filter(|base| base.info.revision.is_some_and(|at| revisions.contains(&at)));
        let goal = inside.rfind(|goal| goal.info.hash_kv.is_some())?;
        let earlier = inside.filter(|base| base.info.revision < goal.info.revision);
        // Of two at one revision, the one on this disk needs no download.
        let base = earlier.max_by_key(|base| (base.info.revision, base.store.is_local()))?;
        Some((RestorePlan { base, timeline: Some(timeline), to: goal.info.revision? }, goal))
    };
    coverage.timelines.iter().filter_map(pair).max_by_key(|(plan, goal)| {
        let node = plan.timeline.map(|timeline| &timeline.info.node_name);
        (goal.order(), node == snapshot.info.node_name.as_ref())
    })
}
