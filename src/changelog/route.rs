//! The way from a snapshot to a target, or why there is none. No I/O happens here.

use jiff::{SignedDuration, Timestamp};

use super::chart::mark_of;
use super::{Cause, Chart, Doubt, Line, Mark, SegmentName};
use crate::model::{Record, Target};

/// A node whose log ends this soon before another's was recording until the end too.
const SAME_TIME: SignedDuration = SignedDuration::from_mins(1);

pub struct Route<'a> {
    pub base: &'a Record,
    /// `None` if the snapshot is the target.
    pub line: Option<&'a Line>,
    pub to: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("cannot reach {target}: {why}; {nearest}")]
    Unreachable { target: Target, why: String, nearest: String },
    #[error(
        "{target} is ambiguous, since it is on several timelines: {}; name a snapshot of the one that you mean instead of `latest`",
        timelines.join(", and ")
    )]
    Ambiguous { target: Target, timelines: Vec<String> },
}

impl Chart {
    /// Best first. Each node that recorded the revision gives one.
    pub fn routes_to(&self, revision: u64) -> Result<Vec<Route<'_>>, Refusal> {
        let target = Target::Revision(revision);
        let lines = self.one_history(target)?;
        let mut routes = routes(&lines, revision);
        if lines.is_empty() {
            let base = self.snapshots.iter().rfind(|copy| copy.facts.revision == Some(revision));
            routes.extend(base.map(Route::alone));
        }
        self.unless_empty(routes, target, &lines)
    }

    pub fn routes_to_the_end(&self) -> Result<Vec<Route<'_>>, Refusal> {
        // A history goes on across a gap, but not across a restore.
        let goes_on = |line: &&Line| line.timeline.cause != Cause::Restored;
        let mut newest = self.meant().max_by_key(|line| line.end().at);
        while self.is_narrowed
            && let Some(next) = newest.and_then(|line| self.after(line)).filter(goes_on)
        {
            newest = Some(next);
        }
        let newest = newest.or_else(|| self.lines.iter().max_by_key(|line| line.end().at));
        let is_beyond_the_log = |snapshot: &&Record| {
            newest.is_none_or(|line| {
                mark_of(snapshot).at > line.end().at && !line.bases.contains(snapshot)
            })
        };
        if let Some(snapshot) = self.snapshots.last().filter(is_beyond_the_log) {
            return Ok(vec![Route::alone(snapshot)]);
        }
        let is_current = |line: &&Line| {
            newest.is_some_and(|newest| {
                line.agrees_with(newest)
                    && line.end().at.duration_until(newest.end().at) <= SAME_TIME
            })
        };
        let mut lines: Vec<_> = self.lines.iter().filter(is_current).collect();
        let end = lines.iter().map(|line| line.end().revision).max().unwrap_or(0);
        lines.retain(|line| line.end().revision == end);
        self.unless_empty(routes(&lines, end), Target::End, &lines)
    }

    /// The segments that say which revision was current at `time`, one for each node that knows.
    pub fn witnesses(&self, time: Timestamp) -> Result<Vec<(&Line, SegmentName)>, Refusal> {
        let target = Target::Time(time);
        let lines = self.one_history(target)?;
        let witness = |line: &&'_ Line| {
            line.segments
                .iter()
                .rfind(|name| (name.after.at..=name.end.at).contains(&time))
                .copied()
        };
        let found = lines.iter().filter_map(|line| Some((*line, witness(line)?))).collect();
        self.unless_empty(found, target, &lines)
    }

    /// For the `revision` that `witnesses` gave for `time`.
    pub fn routes_along<'a>(
        &'a self,
        witnesses: &[(&'a Line, SegmentName)],
        time: Timestamp,
        revision: u64,
    ) -> Result<Vec<Route<'a>>, Refusal> {
        let lines: Vec<_> = witnesses.iter().map(|(line, _)| *line).collect();
        self.unless_empty(routes(&lines, revision), Target::Time(time), &lines)
    }

    /// The snapshot most likely to hold `revision` in its own history, since etcd was last rolled back.
    pub fn first_after(&self, revision: u64) -> Option<&Record> {
        let mut ceiling = u64::MAX;
        let has_passed = |copy: &&Record| {
            let own = mark_of(copy).revision;
            (revision..=std::mem::replace(&mut ceiling, own)).contains(&own)
        };
        self.snapshots.iter().rev().take_while(has_passed).last()
    }

    fn meant(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(|line| !self.is_narrowed || !line.bases.is_empty())
    }

    /// The same node's next timeline.
    pub fn after(&self, line: &Line) -> Option<&Line> {
        let later = self.lines.iter().skip_while(|other| other.timeline.id != line.timeline.id);
        later.skip(1).find(|other| other.timeline.node_name == line.timeline.node_name)
    }

    fn one_history(&self, target: Target) -> Result<Vec<&Line>, Refusal> {
        let lines: Vec<_> = self.meant().filter(|line| line.spans(target)).collect();
        if lines.iter().all(|line| lines.iter().all(|other| line.agrees_with(other))) {
            return Ok(lines);
        }
        let describe = |line: &&Line| {
            let has_passed = |base: &&Record| match target {
                Target::Revision(revision) => base.facts.revision <= Some(revision),
                Target::Time(time) => mark_of(base).at <= time,
                Target::End => true,
            };
            let base = line.bases.iter().rfind(has_passed);
            let base = base.map_or("no snapshot".to_owned(), |base| base.name.to_string());
            format!("{} from {} to {}, with {base}", line.timeline.id, line.start(), line.end())
        };
        Err(Refusal::Ambiguous { target, timelines: lines.iter().map(describe).collect() })
    }

    fn unless_empty<T>(
        &self,
        found: Vec<T>,
        target: Target,
        lines: &[&Line],
    ) -> Result<Vec<T>, Refusal> {
        if !found.is_empty() {
            return Ok(found);
        }
        // The order in which the target counts.
        let rank = |mark: &Mark| match target {
            Target::Revision(_) => (i128::from(mark.revision), mark.at.as_nanosecond()),
            Target::Time(_) | Target::End => (mark.at.as_nanosecond(), mark.revision.into()),
        };
        let is_before = |mark: &Mark| match target {
            Target::Revision(revision) => mark.revision < revision,
            Target::Time(time) => mark.at <= time,
            Target::End => true,
        };
        let ranges = self.lines.iter().flat_map(Line::ranges).flat_map(<[Mark; 2]>::from);
        let (before, after): (Vec<_>, Vec<_>) =
            ranges.chain(self.snapshots.iter().map(mark_of)).partition(is_before);
        let (before, after) =
            (before.into_iter().max_by_key(rank), after.into_iter().min_by_key(rank));

        let hole = |line: &&Line| {
            Some(line.ranges().map(|(_, end)| end).filter(is_before).last()?.revision)
        };
        let next = self
            .lines
            .iter()
            .filter(|line| !is_before(&line.start()))
            .min_by_key(|line| rank(&line.start()));
        let has_begun = self.lines.iter().any(|line| is_before(&line.start()));
        let why = match (lines.iter().filter_map(hole).max(), next) {
            _ if self.is_narrowed && self.snapshots.is_empty() => {
 "no manifest gives that snapshot's revision; if it was copied here, copy its file in .manifests too".to_owned()
 }
 (Some(last), _) => {
                format!("it lies beyond a gap: the segment after revision {last} is missing")
            }
            _ if self.is_narrowed
                && self.lines.iter().any(|line| line.bases.is_empty() && line.spans(target)) =>
            {
                "a gap lies between it and that snapshot".to_owned()
            }
            _ if lines
                .iter()
                .any(|line| line.bases.iter().any(|base| is_before(&mark_of(base)))) =>
            {
                "the segments that follow the snapshot before it are gone".to_owned()
            }
            _ if !lines.is_empty() => "no snapshot of its timeline comes before it".to_owned(),
            _ if self.lines.is_empty() => "no change log follows the snapshots".to_owned(),
            (_, Some(next)) if has_begun => {
                format!("it lies in a gap, since {}", next.timeline.cause)
            }
            (_, Some(_)) => "the change log starts after it".to_owned(),
            (_, None) => "the change log ends before it".to_owned(),
        };
        let nearest = match (before, after) {
            (Some(before), Some(after)) if before.revision != after.revision => {
                format!("the nearest points that can be reached are {before} and {after}")
            }
            (Some(only), _) | (None, Some(only)) => {
                format!("the nearest point that can be reached is {only}")
            }
            (None, None) => "`etcd-snapshotd status` shows what can be reached".to_owned(),
        };
        Err(Refusal::Unreachable { target, why, nearest })
    }
}

fn routes<'a>(lines: &[&'a Line], to: u64) -> Vec<Route<'a>> {
    let route = |line: &&'a Line| {
        let base = line.bases.iter().rfind(|base| base.facts.revision <= Some(to))?;
        let from = mark_of(base).revision;
        let is_whole = |(start, end): &(Mark, Mark)| start.revision <= from && to <= end.revision;
        if from == to {
            return Some(Route::alone(base));
        }
        line.runs.iter().any(is_whole).then_some(Route { base, line: Some(line), to })
    };
    let mut routes: Vec<_> = lines.iter().filter_map(route).collect();
    routes.sort_by_key(|route| (route.doubt().is_some(), std::cmp::Reverse(route.from())));
    routes
}

impl Line {
    fn spans(&self, target: Target) -> bool {
        match target {
            Target::Revision(revision) => {
                (self.start().revision + 1..=self.end().revision).contains(&revision)
            }
            Target::Time(time) => (self.start().at..=self.end().at).contains(&time),
            Target::End => true,
        }
    }
}

impl<'a> Route<'a> {
    fn alone(base: &'a Record) -> Self {
        Self { base, line: None, to: mark_of(base).revision }
    }

    pub fn doubt(&self) -> Option<Doubt> {
        self.line?.doubts.iter().copied().find(|doubt| doubt.touches(self.from(), self.to))
    }

    pub fn from(&self) -> u64 {
        mark_of(self.base).revision
    }
}

/// Few of `segments`, which are in order, that lead from one revision towards another. They stop at a hole.
pub(super) fn cover(segments: &[SegmentName], mut reached: u64, to: u64) -> Vec<SegmentName> {
    let (mut chosen, mut rest) = (Vec::new(), segments);
    while reached < to {
        let (usable, later) =
            rest.split_at(rest.partition_point(|name| name.after.revision <= reached));
        let furthest = usable.iter().max_by_key(|name| name.end.revision);
        let Some(next) = furthest.filter(|name| name.end.revision > reached) else { break };
        (reached, rest) = (next.end.revision, later);
        chosen.push(*next);
    }
    chosen
}
