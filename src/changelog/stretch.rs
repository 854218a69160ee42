//! The ranges that a change log can restore and the gaps between them, as `status` shows them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Chart, Line, Mark, TimelineId};
use crate::model::{NodeName, Owner};

/// A range that can be restored, or a gap.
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

impl Chart {
    /// Node by node: the ranges that can be restored, and the gaps after each.
    pub fn stretches(&self) -> Vec<Stretch> {
        let nodes: BTreeSet<_> = self.lines.iter().map(|line| &line.timeline.node_name).collect();
        nodes.into_iter().flat_map(|node| self.stretches_of(node)).collect()
    }

    fn stretches_of(&self, node: &NodeName) -> Vec<Stretch> {
        let mut stretches = Vec::<Stretch>::new();
        let is_shown = |line: &&Line| {
            line.timeline.node_name == *node && self.owner(line) != Some(Owner::OtherCluster)
        };
        let lines: Vec<_> = self.lines.iter().filter(is_shown).collect();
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
