//! Which revisions and times can be restored, going by names alone. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::listing::contiguous;
use super::{FailedRange, Listing, LogPosition, Refusal, SegmentName, Timeline, TimelineId};
use crate::lineage::{HistoryRef, Lineage, Placement, Trace, Viewpoint};
use crate::model::{Owner, Record, SnapshotName};

/// The snapshots and timelines of some stores, each on its history.
pub struct Coverage {
    /// The timelines that have a segment, oldest first.
    pub timelines: Vec<TimelineCoverage>,
    pub(super) histories: BTreeMap<HistoryRef, HistoryCoverage>,
    /// The history that is asked about. Those before it count too, unless the coverage is narrowed.
    pub(super) subject: Option<HistoryRef>,
    /// The operator named the one snapshot, and so its history.
    pub is_narrowed: bool,
    /// Where each timeline that no store describes ends, and why none does. It may be any cluster's.
    pub undescribed: Vec<(LogPosition, String)>,
}

/// What is known of one history.
pub(super) struct HistoryCoverage {
    pub cluster_id: Option<String>,
    pub owner: Owner,
    /// The histories that may have come before it.
    pub ancestors: BTreeSet<HistoryRef>,
    /// The lowest and the highest revision that it may have written.
    pub revisions: (u64, u64),
    /// Of the histories that may be this one under another name, the one whose log goes furthest:
    /// where that ends, and its last snapshot.
    pub furthest_alias: Option<(u64, SnapshotName)>,
    /// The earliest and the latest time on its snapshots.
    pub dates: (Timestamp, Timestamp),
    /// Every snapshot in any store with its revision, oldest first.
    pub all_snapshots: Vec<(SnapshotName, u64)>,
    /// One copy of each that a restore may start from, oldest first.
    pub snapshots: Vec<Record>,
}

/// A timeline, with what is left of it.
pub struct TimelineCoverage {
    pub info: Timeline,
    pub(super) placement: Placement,
    /// Its segments, in order. They may overlap.
    pub segments: Vec<SegmentName>,
    /// Where each unbroken sequence of segments starts and ends.
    pub contiguous: Vec<(LogPosition, LogPosition)>,
    /// The snapshots of its history that lie within it, by revision.
    pub bases: Vec<Record>,
    pub failed_ranges: Vec<FailedRange>,
}

pub(super) fn position_of(snapshot: &Record) -> LogPosition {
    LogPosition { revision: snapshot.info.revision.unwrap_or(0), at: snapshot.started() }
}

/// The histories of `records`, with the timelines of `listings` placed on them.
pub fn lineage<'a>(
    listings: &[&'a Listing],
    records: impl IntoIterator<Item = &'a Record>,
    viewpoint: Viewpoint<'a>,
) -> Lineage<'a> {
    let mut ends = BTreeMap::<_, LogPosition>::new();
    for name in listings.iter().flat_map(|listing| listing.names()) {
        ends.entry(name.timeline).and_modify(|end| *end = name.end.max(*end)).or_insert(name.end);
    }
    let all: Vec<_> = timelines(listings, viewpoint).into_values().collect();
    let trace = |timeline: &&'a Timeline| Some(timeline.trace(*ends.get(&timeline.id)?, &all));
    Lineage::new(records, &all.iter().filter_map(trace).collect::<Vec<_>>(), viewpoint)
}

fn timelines<'a>(
    listings: &[&'a Listing],
    viewpoint: Viewpoint<'a>,
) -> BTreeMap<TimelineId, &'a Timeline> {
    let all = listings.iter().flat_map(|listing| listing.timelines_of(viewpoint.cluster));
    all.map(|timeline| (timeline.id, timeline)).collect()
}

impl Coverage {
    /// All `records` tell the histories apart, but a restore may start only from those that `is_base`.
    pub fn new(
        listings: &[&Listing],
        records: &[&Record],
        viewpoint: Viewpoint<'_>,
        is_base: impl Fn(&Record) -> bool,
    ) -> Self {
        let lineage = lineage(listings, records.iter().copied(), viewpoint);
        let mut histories: BTreeMap<_, _> = lineage
            .all()
            .map(|history| (history, HistoryCoverage::new(&lineage, history)))
            .collect();
        let mut bases: Vec<_> =
            records.iter().filter(|copy| copy.info.revision.is_some() && is_base(copy)).collect();
        bases.sort_by_key(|copy| {
            (copy.info.revision, copy.sequence(), &copy.name, !copy.store.is_local())
        });
        bases.dedup_by(|later, first| later.is_copy_of(first));
        for copy in bases {
            if let Some(covered) =
                lineage.history_of(copy).and_then(|history| histories.get_mut(&history))
            {
                let mut base = (*copy).clone();
                base.standing = lineage.standing(copy);
                covered.snapshots.push(base);
            }
        }

        let mut segments = BTreeMap::<_, BTreeSet<_>>::new();
        for name in listings.iter().flat_map(|listing| listing.names()) {
            segments.entry(name.timeline).or_default().insert(*name);
        }
        let mut undescribed: BTreeMap<_, _> =
            listings.iter().flat_map(|listing| listing.undescribed()).collect();
        undescribed
            .retain(|id, _| Listing::description_in(listings.iter().copied(), *id).is_none());
        let with_its_end = |(id, why)| Some((segments.get(&id)?.last()?.end, why));
        let undescribed = undescribed.into_iter().filter_map(with_its_end).collect();
        let failed_ranges: BTreeSet<_> =
            listings.iter().flat_map(|listing| &listing.failed_ranges).collect();
        let descriptions = timelines(listings, viewpoint);
        let timeline = |(trace, placement): &(Trace<'_>, Placement)| {
            let segments: Vec<_> = segments.remove(&trace.id)?.into_iter().collect();
            let snapshots =
                placement.history().into_iter().flat_map(|history| &histories[&history].snapshots);
            // Without a word on its history, only the clocks can show that a snapshot belongs here.
            let is_inside = |copy: &&Record| {
                (trace.began.revision..=trace.end).contains(&position_of(copy).revision)
                    && (copy.info.history.is_some() || trace.saw_taken(copy))
            };
            Some(TimelineCoverage {
                info: (*descriptions.get(&trace.id)?).clone(),
                placement: placement.clone(),
                contiguous: contiguous(&segments),
                segments,
                bases: snapshots.filter(is_inside).cloned().collect(),
                failed_ranges: failed_ranges
                    .iter()
                    .filter(|failed_range| failed_range.timeline == trace.id)
                    .map(|failed_range| **failed_range)
                    .collect(),
            })
        };
        let timelines = in_order(lineage.traces().iter().filter_map(timeline).collect(), &lineage);
        Self { timelines, histories, subject: lineage.current(), is_narrowed: false, undescribed }
    }

    /// Makes it about the history of `snapshot`, and drops what is another cluster's.
    pub fn about(mut self, snapshot: &Record, is_narrowed: bool) -> Self {
        let holds = |covered: &HistoryCoverage| {
            covered.snapshots.iter().any(|copy| copy.is_copy_of(snapshot))
        };
        self.subject =
            self.histories.iter().find(|(_, covered)| holds(covered)).map(|(history, _)| *history);
        self.is_narrowed = is_narrowed;
        self.about_this_cluster()
    }

    /// Drops what is of another cluster than the one that it is about.
    pub fn about_this_cluster(mut self) -> Self {
        let is_related = |(history, covered): &(&HistoryRef, &HistoryCoverage)| {
            self.subject.is_some_and(|subject| {
                **history == subject
                    || self.histories[&subject].ancestors.contains(history)
                    || (self.is_narrowed && covered.ancestors.contains(&subject))
            })
        };
        let related: BTreeSet<_> =
            self.histories.iter().filter(is_related).map(|(history, _)| *history).collect();
        self.histories.retain(|history, _| related.contains(history));
        let cluster_ids: BTreeSet<_> =
            self.histories.values().filter_map(|covered| covered.cluster_id.as_ref()).collect();
        // One without a snapshot is ours if it is of our etcd, or next to one of ours on its node.
        let is_ours = |timeline: &TimelineCoverage| match timeline.placement.history() {
            Some(history) => related.contains(&history),
            None => cluster_ids.contains(&timeline.info.cluster_id),
        };
        let mut kept: Vec<_> = self
            .timelines
            .iter()
            .filter(|timeline| is_ours(timeline))
            .map(|timeline| &timeline.info)
            .collect();
        while let Some(neighbour) =
            self.timelines.iter().find(|TimelineCoverage { info: timeline, placement, .. }| {
                placement.history().is_none()
                    && kept.iter().all(|ours| ours.id != timeline.id)
                    && kept
                        .iter()
                        .any(|ours| timeline.comes_after(ours) || ours.comes_after(timeline))
            })
        {
            kept.push(&neighbour.info);
        }
        let kept: BTreeSet<_> = kept.iter().map(|timeline| timeline.id).collect();
        self.timelines.retain(|timeline| kept.contains(&timeline.info.id));
        self
    }

    /// The highest revision on record, which a client may remember.
    pub fn highest_revision(&self) -> u64 {
        self.timelines.iter().map(|timeline| timeline.end().revision).max().unwrap_or(0)
    }

    /// Fails if a timeline that no store describes may reach beyond all that is known.
    pub fn check_undescribed(&self) -> Result<(), Refusal> {
        let time = self.timelines.iter().map(|timeline| timeline.end().at).max();
        let revision = self.highest_revision().max(self.newest_saved_revision().unwrap_or(0));
        let beyond =
            self.undescribed.iter().find(|(end, _)| Some(end.at) > time || end.revision > revision);
        beyond.map_or(Ok(()), |(_, why)| Err(Refusal::UnknownEnd { why: why.clone() }))
    }

    /// The same node's next timeline.
    pub fn after(&self, timeline: &TimelineCoverage) -> Option<&TimelineCoverage> {
        self.timelines.iter().find(|next| next.info.comes_after(&timeline.info))
    }

    /// Whether the snapshot is of an earlier history than the one that is asked about.
    pub fn is_of_an_earlier_history(&self, snapshot: &Record) -> bool {
        let subject = self.subject.map(|subject| &self.histories[&subject]);
        subject
            .is_some_and(|covered| covered.snapshots.iter().all(|copy| !copy.is_copy_of(snapshot)))
    }

    /// The newest snapshot of the history that is asked about.
    pub fn newest_snapshot(&self) -> Option<&Record> {
        self.histories.get(&self.subject?)?.snapshots.last()
    }

    /// The highest revision of any snapshot of that history, also one that may not be started from.
    pub fn newest_saved_revision(&self) -> Option<u64> {
        Some(self.histories.get(&self.subject?)?.all_snapshots.last()?.1)
    }

    /// The history that the timeline is on, or all those that it may be on.
    pub(super) fn histories_of(
        &self,
        timeline: &TimelineCoverage,
    ) -> impl Iterator<Item = &HistoryCoverage> {
        let possible =
            self.histories.iter().filter(|(history, _)| timeline.placement.allows(**history));
        possible.map(|(_, covered)| covered)
    }

    pub(super) fn owner(&self, timeline: &TimelineCoverage) -> Option<Owner> {
        Some(self.histories.get(&timeline.placement.history()?)?.owner)
    }
}

/// By history and revision. One that is on no history comes just before its node's next, or last.
fn in_order(mut timelines: Vec<TimelineCoverage>, lineage: &Lineage<'_>) -> Vec<TimelineCoverage> {
    timelines.sort_by_key(|timeline| std::cmp::Reverse(timeline.info.number));
    let mut keyed = Vec::<((usize, u64, u64), TimelineCoverage)>::new();
    for timeline in timelines {
        let next = keyed.iter().find(|(_, next)| next.info.comes_after(&timeline.info));
        let (rank, revision) = match (timeline.placement.history(), next) {
            (Some(history), _) => (lineage.rank(history), timeline.info.began.revision),
            (None, Some(((rank, revision, _), _))) => (*rank, *revision),
            (None, None) => (usize::MAX, timeline.info.began.revision),
        };
        keyed.push(((rank, revision, timeline.info.number), timeline));
    }
    keyed.sort_by_key(|(key, _)| *key);
    keyed.into_iter().map(|(_, timeline)| timeline).collect()
}

impl HistoryCoverage {
    fn new(lineage: &Lineage<'_>, history: HistoryRef) -> Self {
        let own = &lineage[history];
        let widen = |(low, high): (u64, u64), trace: &Trace<'_>| {
            (low.min(trace.began.revision), high.max(trace.end))
        };
        let log_end = |alias| {
            Some((
                lineage.traces_on(alias).map(|trace| trace.end).max()?,
                lineage[alias].last().name.clone(),
            ))
        };
        Self {
            cluster_id: own.cluster_id().map(str::to_owned),
            owner: lineage.owner(history),
            ancestors: lineage.possible_ancestors(history),
            revisions: lineage
                .traces_on(history)
                .fold((own.lowest_revision(), own.head().revision), widen),
            furthest_alias: lineage.possible_aliases(history).filter_map(log_end).max(),
            dates: own.dates(),
            all_snapshots: own
                .snapshots
                .iter()
                .map(|copy| (copy.name.clone(), position_of(copy).revision))
                .collect(),
            snapshots: Vec::new(),
        }
    }
}

impl TimelineCoverage {
    pub fn start(&self) -> LogPosition {
        self.contiguous.first().map_or(self.info.began, |(start, _)| *start)
    }

    pub fn end(&self) -> LogPosition {
        self.contiguous.last().map_or(self.info.began, |(_, end)| *end)
    }

    pub fn is_on_the_history_of(&self, other: &Self) -> bool {
        self.placement == other.placement
    }

    /// Its time is only as exact as the names of the segments.
    pub(super) fn position_at(&self, revision: u64) -> LogPosition {
        let holder = self.segments.iter().find(|name| name.end.revision >= revision);
        LogPosition { revision, at: holder.map_or(self.end().at, |name| name.end.at) }
    }

    /// When a snapshot was taken, kept within the time that this log had its revision.
    pub(super) fn time_of(&self, base: &Record) -> Timestamp {
        let LogPosition { revision, at } = position_of(base);
        let reaching = self.segments.iter().filter(|name| name.end.revision >= revision);
        let begun = self.segments.iter().filter(|name| name.after.revision <= revision);
        match reaching.map(|name| name.after.at).min().zip(begun.map(|name| name.end.at).max()) {
            // In a hole they are the other way round.
            Some((from, until)) => at.clamp(from.min(until), from.max(until)),
            None => at,
        }
    }

    /// The ranges that can be restored: in each unbroken sequence of segments, from its first snapshot to its end.
    pub fn ranges(&self) -> impl Iterator<Item = (LogPosition, LogPosition)> {
        self.contiguous.iter().filter_map(|(start, end)| {
            let is_inside =
                |base: &LogPosition| (start.revision..=end.revision).contains(&base.revision);
            let base = self.bases.iter().map(position_of).find(is_inside)?;
            Some((LogPosition { at: base.at.clamp(start.at.min(end.at), end.at), ..base }, *end))
        })
    }
}
