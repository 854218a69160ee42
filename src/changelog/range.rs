//! The ranges that a change log can restore and the gaps between them, as `status` shows them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Coverage, LogPosition, TimelineCoverage, TimelineId};
use crate::model::{NodeName, Owner};

/// A range that can be restored, or a gap.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogRange {
    pub node_name: NodeName,
    pub timeline: TimelineId,
    pub from: LogPosition,
    pub to: LogPosition,
    /// Why it cannot be restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
}

impl Coverage {
    /// Node by node: the ranges that can be restored, and the gaps after each.
    pub fn ranges_and_gaps(&self) -> Vec<LogRange> {
        let nodes: BTreeSet<_> =
            self.timelines.iter().map(|timeline| &timeline.info.node_name).collect();
        nodes.into_iter().flat_map(|node| self.ranges_of(node)).collect()
    }

    fn ranges_of(&self, node: &NodeName) -> Vec<LogRange> {
        let mut all = Vec::<LogRange>::new();
        let is_shown = |timeline: &&TimelineCoverage| {
            timeline.info.node_name == *node && self.owner(timeline) != Some(Owner::OtherCluster)
        };
        let timelines: Vec<_> = self.timelines.iter().filter(is_shown).collect();
        let range = |timeline: &TimelineCoverage, from, to, gap| LogRange {
            node_name: node.clone(),
            timeline: timeline.info.id,
            from,
            to,
            gap,
        };
        let gap = |before: Option<&LogRange>, timeline: &TimelineCoverage, to: LogPosition| {
            let why = match before {
                Some(range) if range.timeline == timeline.info.id => {
                    format!("the segment after revision {} is missing", range.to.revision)
                }
                Some(_) => format!("a new timeline begins, since {}", timeline.info.cause),
                None => "it has no snapshot to start from".to_owned(),
            };
            range(timeline, before.map_or(timeline.start(), |range| range.to), to, Some(why))
        };
        for timeline in &timelines {
            for (from, to) in timeline.ranges() {
                all.extend(all.last().map(|before| gap(Some(before), timeline, from)));
                all.push(range(timeline, from, to, None));
            }
        }
        if let Some(newest) = timelines.last()
            && all.last().is_none_or(|range| range.to != newest.end())
        {
            all.push(gap(all.last(), newest, newest.end()));
        }
        for (timeline, failed_range) in timelines.iter().flat_map(|timeline| {
            timeline.failed_ranges.iter().map(move |failed_range| (timeline, failed_range))
        }) {
            let [from, to] =
                [failed_range.from, failed_range.to].map(|revision| timeline.position_at(revision));
            all.push(range(timeline, from, to, Some(failed_range.to_string())));
        }
        all
    }
}
