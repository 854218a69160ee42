//! Every change to one key that a snapshot and the change log hold.

use std::sync::Arc;

use jiff::Timestamp;
use tracing::warn;

use super::period::SEGMENTS_AT_ONCE;
use crate::changelog::{Gone, LogPosition, SegmentReader, TimelineCoverage, TimelineId};
use crate::db::Keyspace;
use crate::model::{KeyValue, NodeName};
use crate::repo::Selector;
use crate::restore::{Finder, RestorePoints};
use crate::sys::task::blocking;

/// The search starts again if the log is pruned under it.
const MAX_ATTEMPTS: usize = 3;

/// One write to a key, or its deletion.
pub struct Change {
    pub revision: u64,
    pub value: KeyValue,
    /// When and where it was recorded. Only the change log knows this.
    pub seen: Option<Seen>,
}

/// Where and when the change log recorded a [`Change`].
#[derive(Clone, Copy)]
pub struct Seen {
    pub timeline: TimelineId,
    pub at: Timestamp,
    /// True if it came with a backlog, so that it may have been written long before.
    pub is_late: bool,
    began: Timestamp,
}

/// The known changes to one key.
#[derive(Default)]
pub struct KeyHistory {
    /// Oldest first.
    pub changes: Vec<Change>,
    /// The ranges of the log that were searched.
    pub searched: Vec<(TimelineId, LogPosition, LogPosition)>,
}

impl KeyHistory {
    /// The key's changes in one node's log: that of `node`, or else the one that goes furthest.
    pub async fn in_log(
        finder: &Finder<'_>,
        selector: &Selector,
        node: Option<&NodeName>,
        key: &Arc<[u8]>,
    ) -> anyhow::Result<Self> {
        let mut attempts = 1;
        loop {
            let points = finder.points(selector).await?;
            match Self::search_all(finder, &points, node, key).await {
                Err(error) if error.is::<Gone>() && attempts < MAX_ATTEMPTS => attempts += 1,
                history => {
                    for error in &points.listings.unlisted {
                        warn!(
                            "a part of the change log cannot be read, so changes may be missing here: {error}"
                        );
                    }
                    return history;
                }
            }
        }
    }

    async fn search_all(
        finder: &Finder<'_>,
        RestorePoints { listings, coverage }: &RestorePoints<'_>,
        node: Option<&NodeName>,
        key: &Arc<[u8]>,
    ) -> anyhow::Result<Self> {
        let last = coverage.timelines.last();
        let current = coverage
            .timelines
            .iter()
            .filter(|timeline| last.is_some_and(|last| last.is_on_the_history_of(timeline)));
        let newest = current.max_by_key(|timeline| timeline.end());
        let node = node.or(newest.map(|timeline| &timeline.info.node_name));
        let mut history = Self::default();
        for timeline in
            coverage.timelines.iter().filter(|timeline| Some(&timeline.info.node_name) == node)
        {
            for &(start, end) in &timeline.contiguous {
                for (from, to) in timeline.steps((start.revision, end.revision), SEGMENTS_AT_ONCE) {
                    let way = (timeline, from, to);
                    let log_reader =
                        SegmentReader::fetch(listings, way, finder.keys, finder.progress).await?;
                    let found = search(log_reader, timeline, Arc::clone(key)).await?;
                    history
                        .changes
                        .extend(found.into_iter().filter(|change| change.revision > from));
                }
                history.searched.push((timeline.info.id, start, end));
            }
        }
        Ok(history)
    }

    /// Adds what only the snapshot has. It was `taken` on whichever timeline had begun by then. Blocks.
    pub fn add(
        &mut self,
        snapshot: &Keyspace,
        taken: Timestamp,
        key: &[u8],
    ) -> std::io::Result<()> {
        let mut own = Vec::new();
        snapshot.changes(|revision, value| {
            let is_logged = |change: &Change| change.revision == revision && change.value == value;
            if value.key == key && !self.changes.iter().any(is_logged) {
                own.push(Change { revision, value, seen: None });
            }
        })?;
        for change in own {
            let comes_first = |other: &Change| {
                other.revision <= change.revision
                    && other.seen.is_none_or(|seen| seen.began <= taken)
            };
            let position = self.changes.iter().rposition(comes_first).map_or(0, |last| last + 1);
            self.changes.insert(position, change);
        }
        Ok(())
    }
}

async fn search(
    log_reader: SegmentReader,
    timeline: &TimelineCoverage,
    key: Arc<[u8]>,
) -> anyhow::Result<Vec<Change>> {
    let (timeline, began) = (timeline.info.id, timeline.info.began.at);
    blocking(move || {
        let mut changes = Vec::new();
        log_reader.read(|revision| {
            let seen = Some(Seen {
                timeline,
                at: revision.received_at(),
                is_late: revision.is_late,
                began,
            });
            let own = revision.changes.into_iter().filter(|value| *value.key == *key);
            changes.extend(own.map(|value| Change { revision: revision.number, value, seen }));
            Ok(())
        })?;
        Ok(changes)
    })
    .await
}
