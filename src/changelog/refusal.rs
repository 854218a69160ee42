//! Why a target cannot be reached, and what can be instead. No I/O happens here.

use super::coverage::position_of;
use super::{Coverage, LogPosition, TimelineCoverage};
use crate::model::{SnapshotName, Target};
use crate::sys::PROGRAM;

const NO_MANIFEST: &str = "no manifest gives that snapshot's revision; an imported one has no change log, and for one that was copied here, copy its file in .manifests too";

/// Why there is no restore plan for a target.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("cannot reach {target}: {why}; {nearest}")]
    Unreachable {
        target: Target,
        why: String,
        nearest: String,
        /// The first point that the log reaches, if the target lies before that.
        log_start: Option<LogPosition>,
    },
    #[error(
        "{target} is ambiguous, since it is on several histories or timelines: {}; name a snapshot of the one that you mean instead of `latest`",
        timelines.join(", and ")
    )]
    Ambiguous { target: Target, timelines: Vec<String> },
    #[error(
        "cannot tell where this history ends: it reaches revision {known}, but it may be the same history as that of {snapshot}, which reaches revision {revision}; name that snapshot, or give --to-revision {known}"
    )]
    UncertainEnd { known: u64, revision: u64, snapshot: SnapshotName },
    #[error(
        "cannot tell where the change log ends: {why}; give a revision or a time, or pick a store with --from"
    )]
    UnknownEnd { why: String },
}

impl Coverage {
    /// `timelines` are those on which the target lies.
    pub(super) fn unreachable(&self, target: Target, timelines: &[&TimelineCoverage]) -> Refusal {
        // The order in which the target counts.
        let rank = |position: &LogPosition| match target {
            Target::Revision(_) => (i128::from(position.revision), position.at.as_nanosecond()),
            Target::Time(_) | Target::End => {
                (position.at.as_nanosecond(), position.revision.into())
            }
        };
        let is_before = |position: &LogPosition| match target {
            Target::Revision(revision) => position.revision < revision,
            Target::Time(time) => position.at <= time,
            Target::End => true,
        };
        let ranges = self
            .timelines
            .iter()
            .flat_map(TimelineCoverage::ranges)
            .flat_map(<[LogPosition; 2]>::from);
        let (before, after): (Vec<_>, Vec<_>) =
            ranges.chain(self.snapshots().map(position_of)).partition(is_before);
        let (before, after) =
            (before.into_iter().max_by_key(rank), after.into_iter().min_by_key(rank));

        let hole = |timeline: &&TimelineCoverage| {
            Some(timeline.ranges().map(|(_, end)| end).filter(is_before).last()?.revision)
        };
        let next = self
            .timelines
            .iter()
            .filter(|timeline| !is_before(&timeline.start()))
            .min_by_key(|timeline| rank(&timeline.start()));
        let has_begun = self.timelines.iter().any(|timeline| is_before(&timeline.start()));
        let why = match (timelines.iter().filter_map(hole).max(), next) {
            _ if self.is_narrowed && self.subject.is_none() => NO_MANIFEST.to_owned(),
            (Some(last), _) => {
                format!("it lies beyond a gap: the segment after revision {last} is missing")
            }
            _ if self.is_narrowed && timelines.iter().any(|timeline| timeline.bases.is_empty()) => {
                "the change log has a gap between that snapshot and it".to_owned()
            }
            _ if timelines.iter().any(|timeline| {
                timeline.bases.iter().any(|base| is_before(&position_of(base)))
            }) =>
            {
                "the segments that follow the snapshot before it are gone".to_owned()
            }
            _ if !timelines.is_empty() => "no snapshot of its timeline comes before it".to_owned(),
            _ if self.timelines.is_empty() => "no change log follows the snapshots".to_owned(),
            (_, Some(next)) if has_begun => {
                format!("it lies in a gap, since {}", next.info.cause)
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
            (None, None) => format!("`{PROGRAM} status` shows what can be reached"),
        };
        let ranges = self.timelines.iter().flat_map(TimelineCoverage::ranges);
        let log_start = ranges.map(|(start, _)| start).min_by_key(rank).filter(|it| !is_before(it));
        Refusal::Unreachable { target, why, nearest, log_start }
    }
}
