//! Which revisions and times can be restored, going by names alone. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Doubt, Listing, Mark, SegmentName, Timeline, TimelineId};
use crate::model::{ClusterName, NodeName, Record};

pub struct Chart {
    /// Oldest first. Each has at least one segment.
    pub lines: Vec<Line>,
    /// One copy of each, oldest first. All have a revision.
    pub snapshots: Vec<Record>,
    /// The operator named the one snapshot, and so its history.
    pub is_narrowed: bool,
}

/// A timeline, with what is left of it.
pub struct Line {
    pub timeline: Timeline,
    /// In order. They may overlap.
    pub segments: Vec<SegmentName>,
    /// Where each row of segments without a hole starts and ends.
    pub runs: Vec<(Mark, Mark)>,
    /// The snapshots of its history, by revision.
    pub bases: Vec<Record>,
    pub doubts: Vec<Doubt>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stretch {
    pub node_name: NodeName,
    pub timeline: TimelineId,
    pub from: Mark,
    pub to: Mark,
    /// Why it cannot be restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
}

pub(super) fn mark_of(snapshot: &Record) -> Mark {
    let at = snapshot.facts.started_at.unwrap_or(snapshot.name.taken());
    Mark { revision: snapshot.facts.revision.unwrap_or(0), at }
}

impl Chart {
    pub fn new<'s, 'r>(
        listings: impl IntoIterator<Item = &'s Listing>,
        cluster: Option<&ClusterName>,
        snapshots: impl IntoIterator<Item = &'r Record>,
    ) -> Self {
        let mut snapshots: Vec<_> = (snapshots.into_iter())
            .filter(|copy| copy.facts.revision.is_some() && copy.facts.is_of_cluster(cluster))
            .cloned()
            .collect();
        snapshots.sort_by_key(|copy| (copy.name.clone(), !copy.store.is_local()));
        snapshots.dedup_by(|later, first| later.name == first.name);

        let (mut timelines, mut segments) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        let mut doubts = BTreeSet::<Doubt>::new();
        for listing in listings {
            doubts.extend(&listing.doubts);
            timelines.extend(listing.timelines_of(cluster).map(|timeline| (timeline.id, timeline)));
            for name in listing.names() {
                segments.entry(name.timeline).or_default().insert(*name);
            }
        }
        let line = |(id, segments): (TimelineId, BTreeSet<SegmentName>)| {
            let timeline = *timelines.get(&id)?;
            let has_ended = timelines.values().any(|other| {
                other.node_name == timeline.node_name && other.began.at > timeline.began.at
            });
            let mut line = Line::new(timeline.clone(), segments.into_iter().collect());
            // A later snapshot may be of a history that was restored while nobody watched.
            let end = line.end();
            let is_in_time =
                |base: Mark| base.at <= end.at || (!has_ended && base.revision == end.revision);
            let bases =
                snapshots.iter().filter(|copy| timeline.admits(copy) && is_in_time(mark_of(copy)));
            line.bases = bases.cloned().collect();
            line.bases.sort_by_key(mark_of);
            line.doubts.extend(doubts.iter().filter(|doubt| doubt.timeline == id));
            Some(line)
        };
        let mut lines: Vec<_> = segments.into_iter().filter_map(line).collect();
        lines.sort_by_key(|line| line.timeline.began.at);
        Self { lines, snapshots, is_narrowed: false }
    }

    /// Node by node: the ranges that can be restored, and the gaps after each.
    pub fn stretches(&self) -> Vec<Stretch> {
        let nodes: BTreeSet<_> = self.lines.iter().map(|line| &line.timeline.node_name).collect();
        nodes.into_iter().flat_map(|node| self.stretches_of(node)).collect()
    }

    fn stretches_of(&self, node: &NodeName) -> Vec<Stretch> {
        let mut stretches = Vec::<Stretch>::new();
        let lines: Vec<_> =
            self.lines.iter().filter(|line| line.timeline.node_name == *node).collect();
        let stretch = |line: &Line, from, to, gap| Stretch {
            node_name: node.clone(),
            timeline: line.timeline.id,
            from,
            to,
            gap,
        };
        let gap = |before: Option<&Stretch>, line: &Line, to: Mark| {
            let why = match before {
                Some(range) if range.timeline == line.timeline.id => {
                    format!("the segment after revision {} is missing", range.to.revision)
                }
                Some(_) => format!("a new timeline begins, since {}", line.timeline.cause),
                None => "it has no snapshot to start from".to_owned(),
            };
            stretch(line, before.map_or(line.start(), |range| range.to), to, Some(why))
        };
        for line in &lines {
            for (from, to) in line.ranges() {
                stretches.extend(stretches.last().map(|before| gap(Some(before), line, from)));
                stretches.push(stretch(line, from, to, None));
            }
        }
        if let Some(newest) = lines.last()
            && stretches.last().is_none_or(|range| range.to != newest.end())
        {
            stretches.push(gap(stretches.last(), newest, newest.end()));
        }
        for (line, doubt) in
            lines.iter().flat_map(|line| line.doubts.iter().map(move |doubt| (line, doubt)))
        {
            let [from, to] = [doubt.from, doubt.to].map(|revision| line.mark_at(revision));
            stretches.push(stretch(line, from, to, Some(doubt.to_string())));
        }
        stretches
    }
}

impl Line {
    fn new(timeline: Timeline, segments: Vec<SegmentName>) -> Self {
        let mut runs = Vec::<(Mark, Mark)>::new();
        for name in &segments {
            match runs.last_mut() {
                // A lost segment without revisions leaves no hole.
                Some((_, end)) if name.after.revision <= end.revision => *end = name.end.max(*end),
                _ => runs.push((name.after, name.end)),
            }
        }
        Self { timeline, segments, runs, bases: Vec::new(), doubts: Vec::new() }
    }

    pub fn start(&self) -> Mark {
        self.runs.first().map_or(self.timeline.began, |(start, _)| *start)
    }

    pub fn end(&self) -> Mark {
        self.runs.last().map_or(self.timeline.began, |(_, end)| *end)
    }

    /// Its time is only as exact as the names of the segments.
    fn mark_at(&self, revision: u64) -> Mark {
        let holder = self.segments.iter().find(|name| name.end.revision >= revision);
        Mark { revision, at: holder.map_or(self.end().at, |name| name.end.at) }
    }

    /// From the first snapshot in each run to its end.
    pub fn ranges(&self) -> impl Iterator<Item = (Mark, Mark)> {
        self.runs.iter().filter_map(|(start, end)| {
            let is_inside = |base: &Mark| (start.revision..=end.revision).contains(&base.revision);
            let base = self.bases.iter().map(mark_of).find(is_inside)?;
            Some((Mark { at: base.at.clamp(start.at.min(end.at), end.at), ..base }, *end))
        })
    }

    /// Two unbroken records of one etcd that were both alive at some time are of the same history.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.timeline, &other.timeline);
        ours.id == theirs.id
            || (ours.cluster_id == theirs.cluster_id
                && ours.node_name != theirs.node_name
                && ours.began.at <= other.end().at
                && theirs.began.at <= self.end().at)
    }
}
