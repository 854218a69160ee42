//! Which segments no kept snapshot needs. No I/O happens here.

use std::time::Duration;

use jiff::Timestamp;

use super::chart::mark_of;
use super::{Chart, Line, SegmentName, TimelineId};
use crate::model::NodeName;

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
        // The window's first moment is restored from the last snapshot before it.
        let bases = || line.bases.iter().map(mark_of);
        let first = bases().rfind(|base| base.at <= horizon).or_else(|| bases().next());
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
}
