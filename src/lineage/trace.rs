//! Which history each timeline of the change log is on.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::branch::{position, provenance, revision};
use super::{History, HistoryRef};
use crate::model::{Position, Record, TimelineId};

/// What a timeline shows of its history.
#[derive(Debug, Clone)]
pub struct Trace<'a> {
    pub id: TimelineId,
    pub cluster_id: &'a str,
    pub began: Position,
    pub began_at: Timestamp,
    /// The last revision on record.
    pub end: u64,
    pub ended_at: Timestamp,
    /// The same node's timeline before it.
    pub previous: Option<TimelineId>,
    /// True if its node found that etcd was no longer on the history of `previous`.
    pub follows_a_restore: bool,
    /// True if its node has begun no other timeline since.
    pub is_last: bool,
}

/// Where a timeline lies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Placement {
    On(HistoryRef),
    /// No snapshot ties it to a history. It is on one of these, or on one that has no snapshot.
    Perhaps(BTreeSet<HistoryRef>),
}

impl Placement {
    pub fn history(&self) -> Option<HistoryRef> {
        if let Self::On(history) = self { Some(*history) } else { None }
    }

    /// Whether the timeline is on `history`, or may be.
    pub fn allows(&self, history: HistoryRef) -> bool {
        match self {
            Self::On(own) => *own == history,
            Self::Perhaps(any) => any.contains(&history),
        }
    }
}

impl Trace<'_> {
    /// Whether the node that took `snapshot` was recording this timeline of the same etcd.
    pub fn is_claimed_by(&self, snapshot: &Record) -> bool {
        provenance(snapshot).is_some_and(|history| history.timeline == Some(self.id))
    }

    /// Whether the clocks say that `snapshot` was taken of the same etcd, since this timeline began.
    pub fn admits(&self, snapshot: &Record) -> bool {
        snapshot.info.cluster_id.as_deref() == Some(self.cluster_id)
            && position(snapshot).can_follow(&self.began)
            && match snapshot.info.started_at {
                Some(started) => started >= self.began_at,
                None => snapshot.name.taken().as_second() >= self.began_at.as_second(),
            }
    }

    /// The same, and before it ended. A later one may be of a restore that nobody watched.
    pub fn saw_taken(&self, snapshot: &Record) -> bool {
        self.admits(snapshot)
            && (snapshot.started() <= self.ended_at
                || (self.is_last && revision(snapshot) == self.end))
    }
}

/// Those of `traces` that are known to be on `history`.
pub(super) fn on<'t, 'a>(
    traces: &'t [(Trace<'a>, Placement)],
    history: HistoryRef,
) -> impl Iterator<Item = &'t Trace<'a>> {
    let own = traces.iter().filter(move |(_, placement)| *placement == Placement::On(history));
    own.map(|(trace, _)| trace)
}

/// A snapshot's own word comes first. Failing that, as for a node that takes none, the clocks must
/// agree with raft on exactly one history.
pub(super) fn place<'a>(
    traces: &[Trace<'a>],
    histories: &[History<'_>],
) -> Vec<(Trace<'a>, Placement)> {
    let all = || (0..histories.len()).map(HistoryRef);
    let snapshots = |history: HistoryRef| histories[history.0].snapshots.iter();
    let claimant = |trace: &Trace<'_>| {
        let first = |history| {
            let claims = snapshots(history).filter(|copy| trace.is_claimed_by(copy));
            Some((claims.map(|copy| copy.sequence()).min()?, history))
        };
        all().filter_map(first).min().map(|(_, history)| history)
    };
    let locate = |trace: &Trace<'_>, not_on: &BTreeSet<HistoryRef>| {
        let fits = |history: &HistoryRef| {
            histories[history.0].cluster_id() == Some(trace.cluster_id)
                && !not_on.contains(history)
                && snapshots(*history).all(|copy| position(copy).fits(&trace.began))
        };
        let possible: BTreeSet<_> = all().filter(fits).collect();
        let saw = |history: &HistoryRef| snapshots(*history).any(|copy| trace.saw_taken(copy));
        match possible.iter().copied().filter(saw).collect::<Vec<_>>()[..] {
            [only] => Placement::On(only),
            _ => Placement::Perhaps(possible),
        }
    };
    let claims: Vec<_> = traces.iter().map(claimant).collect();
    let first_guess = |(trace, claim): (_, &Option<_>)| {
        claim.map_or_else(|| locate(trace, &BTreeSet::new()), Placement::On)
    };
    let guesses: Vec<_> = traces.iter().zip(&claims).map(first_guess).collect();

    // A restore lies between a timeline and its neighbour, so they are on different histories.
    let across_a_restore =
        |a: &Trace<'_>, b: &Trace<'_>| a.follows_a_restore && a.previous == Some(b.id);
    let settle = |(trace, claim): (&Trace<'a>, &Option<HistoryRef>)| {
        let neighbours = (traces.iter().zip(&guesses))
            .filter(|(other, _)| across_a_restore(trace, other) || across_a_restore(other, trace));
        let not_on = neighbours.filter_map(|(_, guess)| guess.history()).collect();
        (trace.clone(), claim.map_or_else(|| locate(trace, &not_on), Placement::On))
    };
    traces.iter().zip(&claims).map(settle).collect()
}
