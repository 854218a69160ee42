//! How far the record is complete, since each node sends its own only now and then. No I/O happens here.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::Gap;
use crate::evidence::{Excerpt, Fact, Millis, SEAL_INTERVAL};
use crate::model::NodeName;
use crate::sys::text;

/// How late a working node's next file may be.
const SEAL_DELAY: Duration = Duration::from_mins(20);

/// The nodes that take backups and may have entries that no store has.
pub struct Horizon<'a> {
    /// The one that is furthest behind, of those whose next file is not due yet.
    behind: Option<(Timestamp, &'a NodeName)>,
    /// Those that have nothing to send, or cannot send it.
    silent: Vec<(Timestamp, &'a NodeName)>,
    now: Timestamp,
}

impl<'a> Horizon<'a> {
    pub fn of(excerpt: &'a Excerpt, now: Timestamp) -> Self {
        // A daemon sends all that it has as it stops, and again soon after it starts. An entry
        // in the future is from a wrong clock, and may well be older than the others.
        let mut is_working = BTreeMap::new();
        for entry in excerpt.entries.iter().filter(|entry| !entry.is_manual() && entry.at <= now) {
            if let Fact::DaemonStarted | Fact::DaemonStopped | Fact::Saved(_) | Fact::Logged(_) =
                entry.fact
            {
                is_working.insert(&entry.node, entry.fact != Fact::DaemonStopped);
            }
        }
        let ends = excerpt.ends.iter().filter(|(node, _)| is_working.get(node) == Some(&true));
        let (recent, silent): (Vec<_>, _) =
            ends.map(|(node, end)| (*end, node)).partition(|(end, _)| {
                Millis::between(*end, now).duration() < SEAL_INTERVAL + SEAL_DELAY
            });
        Self { behind: recent.into_iter().min(), silent, now }
    }

    /// The time up to which no entry is still to come.
    pub fn complete(&self) -> Timestamp {
        self.behind.map_or(self.now, |(end, _)| end)
    }

    pub fn warnings(&self, until: Timestamp, gaps: &[Gap]) -> Vec<String> {
        let behind = self.behind.filter(|(end, _)| *end < until.min(self.now)).map(|(end, node)| {
            let (end, interval) = (text::time(end), text::duration(SEAL_INTERVAL));
            format!("nothing is measured after {end}, when node {node} last sent its record; a node sends it every {interval}")
        });
        let begins_a_gap = |(end, _): &&(Timestamp, &NodeName)| {
            gaps.iter().any(|gap| {
                gap.until > *end && Millis::between(*end, gap.from).duration() <= SEAL_INTERVAL
            })
        };
        let silent = self.silent.iter().filter(begins_a_gap).map(|(end, node)| {
            let end = text::time(*end);
            format!("the record of node {node} ends at {end}; if the node was lost, so were its last entries")
        });
        behind.into_iter().chain(silent).collect()
    }
}
