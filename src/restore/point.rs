//! Finds the snapshot and the part of the change log that lead to a target, and fetches the latter.

use std::sync::Arc;

use anyhow::{Context, bail};
use tracing::{info, warn};

use crate::archive::Keys;
use crate::changelog::{
    Cause, Coverage, FailedRange, Listings, LogPosition, Refusal, RestorePlan, SegmentReader,
};
use crate::model::{Record, StoreName, Target};
use crate::repo::{Repository, Selector};
use crate::sys::task::blocking;
use crate::sys::{PROGRAM, Progress, Silent};

/// Finds the snapshot and the segments that lead to a target.
pub struct Finder<'a> {
    pub repo: &'a Repository,
    pub keys: &'a Arc<Keys>,
    pub from: Option<&'a StoreName>,
    pub progress: &'a dyn Progress,
}

/// What the stores hold, as far as one selector allows.
pub struct RestorePoints<'a> {
    pub listings: Listings<'a>,
    pub coverage: Coverage,
}

/// The snapshot to start from, and the log that leads from it to the target.
pub struct Found {
    pub base: Record,
    pub after_base: LogAfterBase,
}

/// What comes after the base.
pub struct LogAfterBase {
    /// `None` if the snapshot is the target.
    pub log_reader: Option<Arc<SegmentReader>>,
    pub reached: LogPosition,
    pub failed_range: Option<FailedRange>,
    /// The newest revision on record, which a client may remember.
    pub highest: u64,
    /// True if a needed segment is in no remote store, so only this node can restore to the target.
    pub is_local_only: bool,
}

/// Why a command wants a point in time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The database must end at the target.
    Restore,
    /// It only has to hold it.
    Look,
}

impl Purpose {
    /// The target's revision, if a later snapshot that still holds its old versions will do.
    pub fn old_revision(self, target: Target) -> Option<u64> {
        if let (Self::Look, Target::Revision(revision)) = (self, target) {
            Some(revision)
        } else {
            None
        }
    }
}

impl<'a> Finder<'a> {
    /// The snapshot to read for `target`, and the log to replay onto it.
    pub async fn base_for(
        &self,
        selector: &Selector,
        target: Target,
        purpose: Purpose,
    ) -> anyhow::Result<(Record, Option<LogAfterBase>)> {
        let points = self.points(selector).await?;
        match self.find(&points, target).await {
            Ok(Found { base, after_base }) => {
                info!("reading {}, from {} in store {}", after_base.reached, base.name, base.store);
                Ok((base, Some(after_base)))
            }
            Err(error) if matches!(error.downcast_ref(), Some(Refusal::Unreachable { .. })) => {
                let later =
                    purpose.old_revision(target).and_then(|at| points.coverage.first_after(at));
                Ok((later.ok_or(error)?.clone(), None))
            }
            Err(error) => Err(error),
        }
    }

    pub async fn points(&self, selector: &Selector) -> anyhow::Result<RestorePoints<'a>> {
        let (listings, coverage) = selector.coverage(self.repo, self.from).await?;
        Ok(RestorePoints { listings, coverage })
    }

    /// The ways to the target, best first.
    pub(super) async fn plans<'p>(
        &self,
        points: &'p RestorePoints<'_>,
        target: Target,
    ) -> anyhow::Result<Vec<RestorePlan<'p>>> {
        let RestorePoints { listings, coverage } = points;
        let mut unseen = listings.unlisted.iter().map(ToString::to_string);
        if target == Target::End {
            if let Some(why) = unseen.next() {
                bail!(Refusal::UnknownEnd { why });
            }
        } else {
            for why in unseen.chain(coverage.undescribed.iter().map(|(_, why)| why.clone())) {
                warn!(
                    "a part of the change log cannot be read, so only the rest is searched for the target: {why}"
                );
            }
        }
        let mut plans = match target {
            Target::Revision(revision) => coverage.plans_to(revision)?,
            Target::End => coverage.plans_to_the_end()?,
            Target::Time(time) => {
                let segments_at = self.segments_at(points, time).await?;
                let revision = self.revision_at(listings, &segments_at, time).await?;
                coverage.plans_along(&segments_at, time, revision)?
            }
        };

        let own_node = &self.repo.settings().node_name;
        RestorePlan::prefer_the_log_of(own_node, &mut plans);
        Ok(plans)
    }

    pub async fn find(&self, points: &RestorePoints<'_>, target: Target) -> anyhow::Result<Found> {
        let mut failure = None;
        for plan in self.plans(points, target).await? {
            match self.follow(points, &plan).await {
                Ok(after_base) => {
                    if let Some(error) = failure {
                        warn!("used another node's change log instead: {error:#}");
                    }
                    caution(&points.coverage, &plan, target);
                    return Ok(Found { base: plan.base.clone(), after_base });
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.context("found no snapshot and change log that lead to the target")?)
    }

    /// The first plan whose log the keys open after `since` and at its end, or else the first. While
    /// recipients change from node to node, they may open only some.
    pub(super) async fn first_that_opens<'p>(
        &self,
        points: &RestorePoints<'_>,
        plans: &'p [RestorePlan<'p>],
        since: u64,
    ) -> Option<&'p RestorePlan<'p>> {
        let opens = async |timeline, after: u64| {
            let way = (timeline, after, after + 1);
            let log = SegmentReader::fetch(&points.listings, way, self.keys, &Silent).await?;
            blocking(move || log.time()).await
        };
        if plans.len() > 1 && plans[0].is_log_encrypted() {
            for plan in plans.iter().filter(|plan| since < plan.to) {
                if let Some(timeline) = plan.timeline
                    && opens(timeline, since.max(plan.from())).await.is_ok()
                    && opens(timeline, plan.to - 1).await.is_ok()
                {
                    return Some(plan);
                }
            }
        }
        plans.first()
    }

    pub(super) async fn follow(
        &self,
        points: &RestorePoints<'_>,
        plan: &RestorePlan<'_>,
    ) -> anyhow::Result<LogAfterBase> {
        let highest = points.coverage.highest_revision();
        let taken = LogPosition { revision: plan.to, at: plan.base.name.taken() };
        let Some(timeline) = plan.timeline else {
            return Ok(LogAfterBase {
                log_reader: None,
                reached: taken,
                failed_range: None,
                highest,
                is_local_only: false,
            });
        };
        let (listings, way) = (&points.listings, (timeline, plan.from(), plan.to));
        let log_reader =
            Arc::new(SegmentReader::fetch(listings, way, self.keys, self.progress).await?);
        let is_local_only =
            !listings.are_in_remote_stores(timeline.info.id, (plan.from(), plan.to));
        let read = Arc::clone(&log_reader);
        let at = blocking(move || read.time()).await?.unwrap_or(taken.at);
        Ok(LogAfterBase {
            log_reader: Some(log_reader),
            reached: LogPosition { at, ..taken },
            failed_range: plan.failed_range(),
            highest,
            is_local_only,
        })
    }
}

/// What makes a target that can be reached perhaps not the one that was meant.
pub(super) fn caution(coverage: &Coverage, plan: &RestorePlan<'_>, target: Target) {
    if coverage.is_of_an_earlier_history(plan.base) {
        warn!("{target} is from before etcd was last restored or replaced");
    }
    if let Some(newer) =
        coverage.newest_saved_revision().filter(|newer| target == Target::End && plan.to < *newer)
    {
        warn!(
            "this ends at revision {}, but a snapshot that is left out here has revision {newer}; `{PROGRAM} list` shows it",
            plan.to
        );
    }
    match (plan.timeline.and_then(|timeline| coverage.after(timeline)), plan.timeline, target) {
        (Some(next), _, Target::End) => warn!(
            "this is the end of that snapshot's timeline: another begins at {}, since {}",
            next.info.began, next.info.cause
        ),
        (None, None, Target::End)
            if coverage.timelines.iter().all(|timeline| !timeline.bases.contains(plan.base)) =>
        {
            warn!("no change log goes beyond {}", plan.base.name);
        }
        (None, Some(timeline), Target::End)
            if timeline.info.cause == Cause::Restored && !coverage.is_narrowed =>
        {
            warn!(
                "this timeline began at {}, since {}; for the one before, name a snapshot of it",
                timeline.info.began, timeline.info.cause
            );
        }
        _ => {}
    }
}
