//! Which segments no kept snapshot needs. No I/O happens here.

use std::time::Duration;

use jiff::Timestamp;

use super::chart::mark_of;
use super::{Chart, Line, Mark, SegmentName, TimelineId};
use crate::model::{NodeName, Origin, Record, Status};

pub struct Policy<'a> {
    pub node: &'a NodeName,
    /// The timeline that is being written. Its first snapshot may be on its way.
    pub current: Option<TimelineId>,
    pub window: Duration,
    pub now: Timestamp,
    /// Whether a store has yet to get it from here.
    pub is_owed: &'a (dyn Fn(&SegmentName) -> bool + Sync),
}

impl Policy<'_> {
    /// `chart` is of one store. Oldest first, so that deleting them never leaves a hole.
    pub fn expired(&self, chart: &Chart) -> Vec<SegmentName> {
        let (own, others): (Vec<_>, Vec<_>) =
            chart.lines.iter().partition(|line| line.timeline.node_name == *self.node);
        // Counted from the newest record, so that an outage empties nothing.
        let newest = own.iter().map(|line| line.end().at).max().unwrap_or(self.now).min(self.now);
        let horizon = |from: Timestamp| from.checked_sub(self.window).unwrap_or(Timestamp::MIN);
        let own = own.into_iter().flat_map(|line| self.expired_in(line, horizon(newest)));
        // A retired node prunes nothing any more.
        let is_dead = |line: &&Line| line.bases.is_empty() && line.end().at < horizon(self.now);
        own.chain(others.into_iter().filter(is_dead).flat_map(|line| line.segments.clone()))
            .collect()
    }

    fn expired_in(&self, line: &Line, horizon: Timestamp) -> Vec<SegmentName> {
        let is_current = self.current == Some(line.timeline.id);
        let first = self.first_base(line, horizon);
        let is_needed = |name: &SegmentName| match first {
            _ if line.end().at < horizon => false,
            Some(base) => name.end.revision > base.revision || name.end.at >= base.at,
            None => is_current && name.end.at >= horizon,
        };
        let stays = |name: &&SegmentName| {
            is_needed(name)
                || (name.end.at >= horizon && (self.is_owed)(name))
                || (is_current && name.end == line.end())
        };
        line.segments.iter().take_while(|name| !stays(name)).copied().collect()
    }

    /// The window's first moment is restored from the last good snapshot before it. One that is kept
    /// from long ago, such as a pinned one, does not hold the log, or that would grow for ever.
    fn first_base(&self, line: &Line, horizon: Timestamp) -> Option<Mark> {
        let is_good = |base: &&Record| base.status == Status::Successful;
        let is_routine = |base: &&Record| base.facts.origin == Some(Origin::Job) && !base.pinned;
        // On a schedule that is slower than the window, these two are all that it has.
        let good = || line.bases.iter().rev().filter(is_good);
        let newest: Vec<_> = good().filter(is_routine).take(2).chain(good().take(1)).collect();
        let is_near = |base: &Record| {
            base.name
                .taken()
                .duration_until(horizon)
                .try_into()
                .is_ok_and(|before: Duration| before <= self.window)
        };
        let counts =
            |base: &&Record| base.name.taken() > horizon || is_near(base) || newest.contains(base);
        let bases = || line.bases.iter().filter(counts);
        let before = bases().filter(is_good).rfind(|base| base.name.taken() <= horizon);
        before.or_else(|| bases().next()).map(mark_of)
    }
}
