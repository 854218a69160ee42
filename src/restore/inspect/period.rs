//! A range of revisions of which every change is known: from the change log, or without one from a
//! snapshot's own old versions.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use tracing::warn;

use super::{Decoder, Objects, OpenKeyspace};
use crate::archive::Keys;
use crate::changelog::{HistoryLog, Refusal, RestorePlan, SegmentReader, TimelineId};
use crate::db::{HashCheck, KeyFilter};
use crate::model::{KeyValue, NodeName, Record, StoreName, Target};
use crate::repo::{Repository, Selector};
use crate::restore::point::caution;
use crate::restore::resolve::{Place, ResolvedSnapshot};
use crate::restore::{Finder, LogAfterBase, OldRevisions, Purpose, RestorePoints};
use crate::settings::Settings;
use crate::sys::Progress;
use crate::sys::task::blocking;

/// So many segments are fetched before they are searched, which bounds the scratch space.
pub(super) const SEGMENTS_AT_ONCE: usize = 32;
/// A log that ends this soon before the newest snapshot is only waiting for its next upload.
const NORMAL_LAG: SignedDuration = SignedDuration::from_mins(1);
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// One end of a period.
#[derive(Clone)]
pub enum Point {
    Snapshot(Box<Record>),
    Target(Target),
}

/// Where a period should begin.
#[derive(Clone)]
pub enum Since {
    /// As early as it can.
    Start,
    /// About a day before it ends, if it can.
    LastDay,
    Point(Point),
}

/// Where the change log is, and how to open its snapshots.
pub struct Log {
    pub settings: Arc<Settings>,
    pub repo: Repository,
    pub keys: Arc<Keys>,
    pub selector: Selector,
    pub from: Option<StoreName>,
    /// Whose log is read, if several have the period. By default this node's.
    pub node: Option<NodeName>,
    pub allow_suspect: bool,
    pub encryption_config: Option<PathBuf>,
}

/// The revisions after `since`, up to and including `until`.
pub struct Period {
    pub since: u64,
    pub until: u64,
    /// Roughly. A snapshot's revisions have no times.
    pub duration: Option<SignedDuration>,
    /// Whether the log goes back further.
    pub can_begin_earlier: bool,
    pub limits: Limits,
    source: Source,
}

/// How a period may lack changes that were meant.
#[derive(Clone, Default)]
pub struct Limits {
    /// Why it does not reach a point that was asked for. It has been logged.
    pub shortfall: Option<String>,
    /// Whether the log has an earlier part that this one does not join: a period reads one timeline.
    pub has_an_earlier_part: bool,
    /// When the backup ends, if the period was to reach its end.
    pub open_end: Option<Timestamp>,
}

enum Source {
    Log { log: Box<Log>, base: Box<Record>, timeline: TimelineId },
    Snapshot(Arc<Objects>),
}

/// One write to a key, or its deletion.
pub struct Change {
    pub revision: u64,
    pub at: Option<Timestamp>,
    pub value: KeyValue,
}

impl Log {
    fn finder<'a>(&'a self, progress: &'a dyn Progress) -> Finder<'a> {
        Finder { repo: &self.repo, keys: &self.keys, from: self.from.as_ref(), progress }
    }

    async fn resolved(
        &self,
        base: Record,
        after_base: Option<LogAfterBase>,
    ) -> anyhow::Result<ResolvedSnapshot> {
        let place = Place::Stored(base.into(), Repository::open(Arc::clone(&self.settings)).await?);
        Ok(ResolvedSnapshot { place, keys: Arc::clone(&self.keys), after_base })
    }
}

impl Period {
    /// `None` if no log leads to `until`.
    pub async fn in_log(
        log: Log,
        (since, until): (&Since, &Point),
        progress: &dyn Progress,
    ) -> anyhow::Result<Option<Self>> {
        let finder = log.finder(progress);
        let points = finder.points(&log.selector).await?;
        let Some((history, until, mut limits)) = find_end(&finder, &points, until).await? else {
            return Ok(None);
        };
        let end = history.time_of(until);
        let asked = match since {
            Since::Start => None,
            Since::LastDay => end.and_then(|end| history.revision_before(end - DAY)),
            Since::Point(point) => find_start(&finder, &points, &history, point).await?,
        };
        let mut plans = history.plans_across(asked.unwrap_or(0), until);
        let node = log.node.as_ref().unwrap_or(&log.settings.node_name);
        RestorePlan::prefer_the_log_of(node, &mut plans);
        let plan = finder.first_that_opens(&points, &plans, asked.unwrap_or(0)).await;
        let Some((plan, timeline)) = plan.and_then(|plan| Some((plan, plan.timeline?))) else {
            return Ok(None);
        };
        let source = "the unbroken change log";
        let start = limits.check_start(since, asked, (plan.from(), until), source)?;
        limits.has_an_earlier_part = asked != Some(start) && history.has_a_range_before(start);
        let began =
            if start == plan.from() { Some(plan.base.started()) } else { history.time_of(start) };
        let duration = began.zip(end).map(|(began, end)| began.duration_until(end));
        let can_begin_earlier = history.plans_across(0, until).iter().any(|it| it.from() < start);
        let (base, timeline) = (Box::new(plan.base.clone()), timeline.info.id);
        drop(points);
        let source = Source::Log { log: log.into(), base, timeline };
        Ok(Some(Self { since: start, until, duration, can_begin_earlier, limits, source }))
    }

    /// `open_end` is as in [`Limits`].
    pub fn in_snapshot(
        objects: Objects,
        since: &Since,
        open_end: Option<Timestamp>,
    ) -> anyhow::Result<Self> {
        let asked = match since {
            Since::Start | Since::LastDay => None,
            Since::Point(Point::Snapshot(record)) => record.info.revision,
            Since::Point(Point::Target(Target::Revision(revision))) => Some(*revision),
            Since::Point(Point::Target(target)) => bail!(
                "cannot begin at {target}: no change log has this period, and a snapshot's own revisions have no times; give a revision"
            ),
        };
        let (oldest, until) = (objects.keyspace.oldest_revision()?, objects.revision);
        let mut limits = Limits { open_end, ..Limits::default() };
        let since =
            limits.check_start(since, asked, (oldest, until), "the snapshot's own history")?;
        let source = Source::Snapshot(objects.into());
        Ok(Self { since, until, duration: None, can_begin_earlier: false, limits, source })
    }

    /// Shows each change to `state`, oldest first, on a thread that may block.
    pub async fn scan<S: Send + 'static>(
        &self,
        mut state: S,
        see: fn(&mut S, Change),
        progress: &dyn Progress,
    ) -> anyhow::Result<S> {
        let (log, id) = match &self.source {
            Source::Log { log, timeline, .. } => (log, timeline),
            Source::Snapshot(objects) => {
                let (objects, revisions) = (Arc::clone(objects), self.since + 1..=self.until);
                return blocking(move || {
                    objects.keyspace.changes(|revision, value| {
                        if revisions.contains(&revision) {
                            see(&mut state, Change { revision, at: None, value });
                        }
                    })?;
                    Ok(state)
                })
                .await;
            }
        };
        let RestorePoints { listings, coverage } =
            log.finder(progress).points(&log.selector).await?;
        let pruned = "the change log was pruned while it was being read; try again";
        let timeline = coverage.timelines.iter().find(|it| it.info.id == *id).context(pruned)?;
        let steps = timeline.steps((self.since, self.until), SEGMENTS_AT_ONCE);
        ensure!(steps.last().map_or(self.since, |(_, to)| *to) == self.until, pruned);
        for (from, to) in steps {
            let way = (timeline, from, to);
            let reader = SegmentReader::fetch(&listings, way, &log.keys, progress).await?;
            state = blocking(move || {
                reader.read(|revision| {
                    let (number, at) = (revision.number, Some(revision.received_at()));
                    for value in revision.changes.into_iter().filter(|_| number > from) {
                        see(&mut state, Change { revision: number, at, value });
                    }
                    Ok(())
                })?;
                anyhow::Ok(state)
            })
            .await?;
        }
        Ok(state)
    }

    /// A database that has `revision`, and every version that the `spared` keys had until then.
    pub async fn open(
        &self,
        revision: u64,
        spared: Option<KeyFilter>,
        progress: &dyn Progress,
    ) -> anyhow::Result<Arc<Objects>> {
        let (log, base) = match &self.source {
            Source::Log { log, base, .. } => (log, base),
            Source::Snapshot(objects) => return Ok(Arc::clone(objects)),
        };
        let (named, target) = (Selector::Named(base.name.clone()), Target::Revision(revision));
        let (base, after_base) =
            log.finder(progress).base_for(&named, target, Purpose::Restore).await?;
        let (resolved, history) =
            (log.resolved(base, after_base).await?, OldRevisions::only_of(spared));
        let checks = (HashCheck::Required, log.allow_suspect);
        let opened = OpenKeyspace::new(resolved, (None, history), checks, progress);
        Ok(Objects::new(opened.await?, log.encryption_config.as_deref()).await?.into())
    }

    /// Decodes the period's values. No snapshot is unpacked for it.
    pub async fn decoder(&self) -> anyhow::Result<Arc<Decoder>> {
        match &self.source {
            Source::Snapshot(objects) => Ok(Arc::clone(&objects.decoder)),
            Source::Log { log, base, .. } => {
                let base = log.resolved(Record::clone(base), None).await?;
                Ok(Decoder::new(&base, log.encryption_config.as_deref()).await?.into())
            }
        }
    }
}

/// The history that `point` is on, and its revision.
async fn find_end<'a>(
    finder: &Finder<'_>,
    points: &'a RestorePoints<'_>,
    point: &Point,
) -> anyhow::Result<Option<(HistoryLog<'a>, u64, Limits)>> {
    let coverage = &points.coverage;
    let target = match point {
        Point::Snapshot(record) => {
            let found = coverage.log_of(record).zip(record.info.revision);
            return Ok(found.map(|(history, until)| (history, until, Limits::default())));
        }
        Point::Target(_) if coverage.timelines.is_empty() => return Ok(None),
        Point::Target(target) => *target,
    };
    let plans = match finder.plans(points, target).await {
        // A later snapshot may still hold it.
        Err(error) if is_unreachable(&error) && matches!(target, Target::Revision(_)) => Vec::new(),
        plans => plans?,
    };
    let Some((plan, history)) = plans.first().and_then(|it| Some((it, coverage.log_of(it.base)?)))
    else {
        return Ok(None);
    };
    let end = history.end().filter(|_| target == Target::End);
    let mut limits = Limits { open_end: end.map(|end| end.at), ..Limits::default() };
    let just_behind = end.filter(|end| end.at.duration_until(plan.base.started()) < NORMAL_LAG);
    let until = just_behind.map_or(plan.to, |end| end.revision.min(plan.to));
    if until < plan.to {
        let name = &plan.base.name;
        limits.fall_short(format!(
            "the change log ends at revision {until}, before {name} does; try again once it has caught up, or name that snapshot"
        ));
    } else {
        caution(coverage, plan, target);
    }
    Ok(Some((history, until, limits)))
}

/// The revision of `point`, or `None` if the log of this history does not have it.
async fn find_start(
    finder: &Finder<'_>,
    points: &RestorePoints<'_>,
    history: &HistoryLog<'_>,
    point: &Point,
) -> anyhow::Result<Option<u64>> {
    let end = history.end();
    let time = match point {
        Point::Snapshot(record) => {
            return Ok(record.info.revision.filter(|_| history.has_snapshot(record)));
        }
        Point::Target(Target::Revision(revision)) => return Ok(Some(*revision)),
        Point::Target(Target::Time(time)) if end.is_some_and(|end| *time <= end.at) => *time,
        Point::Target(_) => return Ok(end.map(|end| end.revision)),
    };
    let mut segments = match finder.segments_at(points, time).await {
        Err(error) if is_unreachable(&error) => Vec::new(),
        segments => segments?,
    };
    segments.retain(|(timeline, _)| history.has(timeline));
    if segments.is_empty() {
        return Ok(None);
    }
    finder.revision_at(&points.listings, &segments, time).await.map(Some)
}

fn is_unreachable(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Refusal::Unreachable { .. }))
}

impl Limits {
    fn fall_short(&mut self, why: String) {
        warn!("{why}");
        self.shortfall = Some(why);
    }

    /// Where the period begins, if `source` has the revisions from `oldest` on.
    fn check_start(
        &mut self,
        since: &Since,
        asked: Option<u64>,
        (oldest, until): (u64, u64),
        source: &str,
    ) -> anyhow::Result<u64> {
        let start = asked.unwrap_or(0).max(oldest);
        ensure!(
            start <= until,
            "the period would begin at revision {start}, after its end at revision {until}; give the earlier point first"
        );
        if let Since::Point(point) = since
            && asked != Some(start)
        {
            let point = match point {
                Point::Snapshot(record) => record.name.to_string(),
                Point::Target(target) => target.to_string(),
            };
            self.fall_short(format!(
                "{source} does not reach back to {point}, so the period begins at revision {start}"
            ));
        }
        Ok(start)
    }
}
